"""The public function `leave_one_out`, which gives the fit without each row in turn.

Most rows need no refit. `steps` predicts their results from the one fit, by a second-order step, and `choice` corrects
that where a deletion changes which other rows a robust estimator keeps. Each prediction comes with a `doubt`, and a row
whose doubt is above 1 gets a refit. With `exact`, every row does. To delete a row is to give it weight zero.

Outside JAX transformations, the refits run in batches from a Python loop, which can show progress. Under a
transformation, it is not known which rows need one, so they run inside a kernel, which is a function that
`host.boundary.run` compiles and calls.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...distributions.empirical import Empirical
from ...distributions.sample import Sample
from ...estimators.chain import Estimator
from ...estimators.interfaces import is_hard_rule
from ...estimators.scatter.stage import ScatterStage
from ...estimators.solve import solve
from ...estimators.stage import Found
from ...host.boundary import is_tracing, run
from ...host.padding import on_grid
from ...host.warning import warn
from ...numerics.blocks import map_rows
from ...numerics.loops import replace_where
from ...numerics.status import nan_unless
from ..arguments import optional_function, require_sample
from ..fits.fitting import run_fit
from ..fits.refits import refit, refits
from ..fits.result import Fit
from ..influence.system import Function, flattened
from .choice import with_changes_of_choice
from .kinks import may_reach_a_kink
from .steps import DeletionSteps, deletion_steps

# A guess at how many numbers a user's `of` holds at once. It is often a loss over about this many test rows.
_WORK_OF_A_FUNCTION = 1024
# With a lasso on more unknowns, a step costs about as much as a refit, and most deletions change the active set.
_MOST_UNKNOWNS_WITH_LASSO = 256


def leave_one_out(
    estimator: Estimator,
    sample: Sample,
    *,
    of: Callable[[Array], Array] | None = None,
    exact: bool = False,
    progress: bool = False,
) -> Array:
    """Find the params after deleting each row in turn.

    Most rows take a second-order step from the one fit, which is right to about 1% of the change. A row gets a refit if
    it moves the fit too far for a step, or may change which other rows are kept in a way that no step predicts, or
    which slopes a lasso sets to zero.

    Args:
        estimator: Any estimator. One that follows `mcd` or `rocke` smoothly, as `mallows` does, refits for every row.
        sample: The data, as a `Sample`.
        of: A JAX function of the params, such as a test loss. It is applied to each deleted fit.
        exact: Whether to refit for every row, scatter and cut-off included.
        progress: Whether to show a bar for the refits, which needs tqdm.

    Returns:
        The params (n, p + 1), or with K > 2 classes (n, K − 1, p + 1), or else the values of `of` (n, ...). A row
        without which there is no fit gives NaN.

    Raises:
        FitError: If the whole sample has no fit. Under `jit`, `vmap` or differentiation, the result is NaN instead.

    Example:
        >>> sample = jaxlogit.Sample(*jaxlogit.datasets.vaso())
        >>> jaxlogit.leave_one_out(jaxlogit.ml(), sample)[3].round(3)
        array([-5.206,  8.468,  7.455])
    """
    require_sample(sample)
    function = optional_function(of)
    compiled, fitted = run_fit(estimator, sample)
    n = len(sample.X)
    params = _deleted_params(estimator, compiled, fitted, n, exact=exact, progress=progress)[:n]
    if not is_tracing():
        warn_of_missing_fits(np.asarray(params), sample)
    if function is None:
        return params
    shape = params.shape[1:]
    return on_grid(lambda padded: run(_function_kernel, function, padded, shape=shape), params.reshape(n, -1))


def without_each_row(fit: Fit, sample: Sample, *, exact: bool = False, progress: bool = False) -> Any:
    """Return the params of `leave_one_out`, for a caller that has the fit to the whole sample at hand."""
    n = len(sample.X)
    compiled = fit.compiled_sample(sample)
    params = _deleted_params(fit.estimator_as_fitted, compiled, fit, n, exact=exact, progress=progress)
    return params[:n, ..., : sample.width + 1]  # Any further rows or columns are padding.


def warn_of_missing_fits(params: np.ndarray, sample: Sample) -> None:
    """Warn of the rows without which there is no fit, given the params (n, ...) without each row."""
    rows = np.flatnonzero(np.isnan(params).reshape(len(params), -1).any(1))
    if rows.size:
        warn(f"No fit exists without one of the rows {sample.data_labels.rows.listing(rows)}; their results are NaN.")


def _deleted_params(estimator: Estimator, compiled: Empirical, fit: Fit, n: int, *, exact: bool, progress: bool) -> Any:
    """Return the params without each row, given the `fit` to all of them.

    The first n rows of the compiled sample are data, and any others are padding. The result may have rows for those.
    """
    refit_all = exact or _jumps_with_every_deletion(estimator) or _lasso_needs_refits(estimator, fit)
    if is_tracing():
        if refit_all:
            return run(_refit_all_kernel, estimator, compiled, fit.status)
        flattened = run(_refit_doubtful_kernel, estimator, compiled, fit.found)
    elif refit_all:
        return _refit_in_batches(estimator, compiled, np.arange(n), progress)
    else:
        steps = run(_steps_kernel, estimator, compiled, fit.found, differentiable=False)
        flattened = _refit_doubtful_in_batches(steps, estimator, compiled, progress)
    return flattened.reshape(len(flattened), *fit.params.shape[:-1], -1)  # Padded columns lengthen the last axis.


def _jumps_with_every_deletion(estimator: Estimator) -> bool:
    """Return whether the params depend smoothly on a scatter estimate that goes by ranks, such as the MCD.

    That estimate jumps a little with every deletion, which no step can predict.
    """
    return any(
        isinstance(stage, ScatterStage) and stage.method.uses_ranks and not is_hard_rule(stage)
        for stage in estimator.stages
    )


def _lasso_needs_refits(estimator: Estimator, fit: Fit) -> bool:
    """Return whether there is a lasso whose kinks are not watched: one in an earlier stage, or on many unknowns."""
    is_wide = estimator.last.has_lasso and fit.found[-1].unknowns.size > _MOST_UNKNOWNS_WITH_LASSO
    return is_wide or any(stage.has_lasso for stage in estimator.stages[:-1])


def _steps_kernel(
    estimator: Estimator, sample: Empirical, found: tuple[Found, ...], *, differentiable: bool
) -> DeletionSteps:
    """Predict the flattened params without each row, from the roots that the fit has `found`."""
    solution = solve(estimator, sample, found, differentiable=differentiable)
    steps = deletion_steps(solution, sample, flattened)
    corrected = with_changes_of_choice(steps, solution, sample)
    if not estimator.has_lasso:
        return corrected
    is_corrected = (corrected.values != steps.values).any(1) & solution.ok  # That move too may reach a kink.
    return corrected._replace(
        doubt=jnp.where(is_corrected | may_reach_a_kink(solution, sample), jnp.inf, corrected.doubt)
    )


def _refit_in_batches(estimator: Estimator, compiled: Empirical, rows: np.ndarray, progress: bool) -> Any:
    """Return the params (m, ...) of a refit without each of the m rows at the given positions."""
    weights = np.asarray(compiled.rows.weights)

    def weights_without(refit_indices: np.ndarray) -> np.ndarray:
        deleted = rows.take(refit_indices, mode="clip")  # The last batch may run past the end.
        return weights * (np.arange(len(weights)) != deleted[:, None])

    return refits(estimator, compiled, weights_without, len(rows), progress=progress)


def _refit_doubtful_in_batches(steps: DeletionSteps, estimator: Estimator, compiled: Empirical, progress: bool) -> Any:
    """Return the flattened predictions, with refits in place of the doubtful ones, in the same kind of array."""
    doubtful = np.flatnonzero(np.asarray(steps.doubt) > 1)
    if not doubtful.size:
        return steps.values
    params = np.array(steps.values)
    params[doubtful] = _refit_in_batches(estimator, compiled, doubtful, progress).reshape(len(doubtful), -1)
    return jax.device_put(params, steps.values.sharding) if isinstance(steps.values, Array) else params


def _refit_without(estimator: Estimator, sample: Empirical, row: Array) -> Array:
    """Return the params of a differentiable refit without the row at this position."""
    weights = sample.rows.weights * (jnp.arange(len(sample.rows.y)) != row)
    return refit(estimator, sample, weights, differentiable=True)


def _refit_all_kernel(estimator: Estimator, sample: Empirical, status: Array) -> Array:
    """Refit without each row. All the params are NaN if the `status` of the fit to the whole sample is a failure."""
    positions = jnp.arange(len(sample.rows.y))
    params = map_rows(lambda row: _refit_without(estimator, sample, row), positions, sample.rows.X.size)
    return nan_unless(status == 0, params)


def _refit_doubtful_kernel(estimator: Estimator, sample: Empirical, found: tuple[Found, ...]) -> Array:
    """Return the flattened predictions without each row, with refits in place of the doubtful ones."""
    steps = _steps_kernel(estimator, sample, found, differentiable=True)
    return replace_where(steps.doubt > 1, lambda row: _refit_without(estimator, sample, row).ravel(), steps.values)


def _function_kernel(of: Function, params: Array, *, shape: tuple[int, ...]) -> Any:
    """Apply a user's function to each row of the flattened params (n, k), in their own `shape`."""
    return map_rows(lambda row: jax.tree.map(jnp.asarray, of(row.reshape(shape))), params, _WORK_OF_A_FUNCTION)
