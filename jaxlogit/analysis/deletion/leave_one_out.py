"""What deleting one row does to a fit."""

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
from .steps import DeletionSteps, deletion_steps

_WORK_OF_A_FUNCTION = 1024  # Numbers. A user's `of` is often a loss over about so many test rows.


def _steps(estimator: Estimator, sample: Empirical, found: tuple[Found, ...], *, differentiable: bool) -> DeletionSteps:
    """Return the steps to the params without each row."""
    solution = solve(estimator, sample, found, differentiable=differentiable)
    return with_changes_of_choice(deletion_steps(solution, sample, flattened), solution, sample)


def _has_no_steps(estimator: Estimator) -> bool:
    """Whether the params follow a scatter estimate that goes by ranks, and so jump a little with every deletion."""
    return any(isinstance(s, ScatterStage) and s.method.uses_ranks and not is_hard_rule(s) for s in estimator.stages)


def _refit_without(estimator: Estimator, sample: Empirical, row: Array) -> Array:
    weights = sample.rows.weights * (jnp.arange(len(sample.rows.y)) != row)
    return refit(estimator, sample, weights, differentiable=True)


def _all_refitted(estimator: Estimator, sample: Empirical, status: Array) -> Array:
    """The kernel of a traced call with `exact`."""
    rows = jnp.arange(len(sample.rows.y))
    return nan_unless(
        status == 0, map_rows(lambda row: _refit_without(estimator, sample, row), rows, sample.rows.X.size)
    )


def _doubtful_refitted(estimator: Estimator, sample: Empirical, found: tuple[Found, ...]) -> Array:
    """The kernel of any other traced call."""
    steps = _steps(estimator, sample, found, differentiable=True)
    return replace_where(steps.doubt > 1, lambda row: _refit_without(estimator, sample, row), steps.values)


def _refits_on_the_host(estimator: Estimator, compiled: Empirical, rows: np.ndarray, progress: bool) -> Any:
    weights = np.asarray(compiled.rows.weights)

    def without(positions: np.ndarray) -> np.ndarray:
        return weights * (np.arange(len(weights)) != rows.take(positions, mode="clip")[:, None])

    return refits(estimator, compiled, without, len(rows), progress=progress)


def _with_refits(steps: DeletionSteps, estimator: Estimator, compiled: Empirical, progress: bool) -> Any:
    """The params without each row, outside transformations."""
    params = steps.values
    rows = np.flatnonzero(np.asarray(steps.doubt) > 1)
    if not rows.size:
        return params
    mended = np.array(params)
    mended[rows] = _refits_on_the_host(estimator, compiled, rows, progress)
    return jax.device_put(mended, params.sharding) if isinstance(params, Array) else mended


def _without_each_row(
    estimator: Estimator, compiled: Empirical, fit: Fit, rows: int, *, exact: bool, progress: bool
) -> Any:
    """Return the params without each of the first `rows` of a compiled sample, given the `fit` to all of them."""
    exact = exact or _has_no_steps(estimator)
    if is_tracing() and exact:
        return run(_all_refitted, estimator, compiled, fit.status)
    if is_tracing():
        return run(_doubtful_refitted, estimator, compiled, fit.found)
    if exact:
        return _refits_on_the_host(estimator, compiled, np.arange(rows), progress)
    steps = run(_steps, estimator, compiled, fit.found, differentiable=False)
    return _with_refits(steps, estimator, compiled, progress)


def without_each_row(fit: Fit, sample: Sample, *, exact: bool = False, progress: bool = False) -> Any:
    """Return `leave_one_out` of a fit that is at hand."""
    compiled = fit.compiled_sample(sample)
    params = _without_each_row(fit.estimator_as_fitted, compiled, fit, len(sample.X), exact=exact, progress=progress)
    return params[: len(sample.X), : sample.width + 1]


def warn_of_missing_fits(params: np.ndarray, sample: Sample) -> None:
    """Name the rows without which there is no fit, if there are any."""
    if (rows := np.flatnonzero(np.isnan(params[:, 0]))).size:
        warn(f"No fit exists without one of the rows {sample.data_labels.rows.listing(rows)}; their results are NaN.")


def _applied(of: Function, params: Array) -> Any:
    return map_rows(lambda own: jax.tree.map(jnp.asarray, of(own)), params, _WORK_OF_A_FUNCTION)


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
    it moves the fit too far for a step, or may change which other rows are kept in a way that no step predicts.

    Args:
        estimator: Any estimator. One that follows `mcd` or `rocke` smoothly, as `mallows` does, refits for every row.
        sample: The data, as a `Sample`.
        of: A JAX function of the params, such as a test loss. It is applied to each deleted fit.
        exact: Whether to refit for every row, scatter and cut-off included.
        progress: Whether to show a bar for the refits, which needs tqdm.

    Returns:
        The params (n, p + 1), or else the values of `of` (n, ...). A row without which there is no fit gives NaN.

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
    params = _without_each_row(estimator, compiled, fitted, len(sample.X), exact=exact, progress=progress)
    params = params[: len(sample.X)]
    if not is_tracing():
        warn_of_missing_fits(np.asarray(params), sample)
    return params if function is None else on_grid(lambda each: run(_applied, function, each), params)
