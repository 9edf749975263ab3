"""What deleting one row does to a fit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..distributions.sample import Sample
from ..estimators.chain import Estimator
from ..estimators.solve import solve
from ..estimators.stage import Found
from ..host.boundary import run, tracing
from ..host.cells import listing
from ..host.padding import on_grid
from ..host.warning import warn
from ..numerics.blocks import map_rows
from ..numerics.loops import varying_like
from ..numerics.status import nan_unless
from .calls import expect_sample, optional_function
from .deletion_steps import DeletionSteps, deletion_steps
from .fitting import run_fit
from .refits import refit, refits
from .result import Fit
from .system import Function, flattened

# A traced call has room for so many refits for each param. Leverages sum to the number of params, so at most two rows
# for each are doubted for their leverage.
_REFITS_PER_PARAM = 4
_LEAST_REFITS = 48  # On a very small sample, most rows may need one.
# If no more rows than this are rejected, the case against them may rest on any one, and the rest return without it.
_FEW_REJECTED = 24
_WORK_OF_A_FUNCTION = 1024  # Numbers. A user's `of` is often a loss over about so many test rows.


def _steps(
    estimator: Estimator, sample: Sample, found: tuple[Found, ...], *, differentiable: bool, with_rejected: bool = True
) -> DeletionSteps:
    """The steps to the params without each row. With `with_rejected`, a few rejected rows are doubted too."""
    solution = solve(estimator, sample, found, differentiable=differentiable)
    steps = deletion_steps(solution, sample, flattened)
    rows = sample.checked()[0].rows
    rejected = (rows.weights > 0) & (solution.leverage_weights(rows) == 0)
    rechecked = with_rejected & rejected & (rejected.sum() <= _FEW_REJECTED)
    return steps._replace(doubt=jnp.where(rechecked, jnp.maximum(steps.doubt, 2), steps.doubt))


def _refit_without(estimator: Estimator, sample: Sample, row: Array) -> Array:
    weights = sample.rows.weights * (jnp.arange(len(sample.y)) != row)
    return refit(estimator, sample, weights, differentiable=True)


def _all_refitted(estimator: Estimator, sample: Sample, status: Array) -> Array:
    """The kernel of a traced call with `exact`."""
    rows = jnp.arange(len(sample.y))
    return nan_unless(status == 0, map_rows(lambda row: _refit_without(estimator, sample, row), rows, sample.X.size))


def _doubtful_refitted(estimator: Estimator, sample: Sample, found: tuple[Found, ...]) -> Array:
    """The kernel of any other traced call. A doubtful row for which there is no room gives NaN."""
    params, doubt = _steps(estimator, sample, found, differentiable=True)
    room = min(len(params), max(_LEAST_REFITS, _REFITS_PER_PARAM * params.shape[1]))
    worst, rows = lax.top_k(doubt, room)

    @jax.checkpoint  # Otherwise a gradient would keep a copy of the data for each refit, needed or not.
    def refit_if_needed(slot: tuple[Array, Array]) -> Array:
        needed, row = slot
        blank = varying_like(jnp.zeros(params.shape[1:], params.dtype), params)
        return lax.cond(needed, lambda: _refit_without(estimator, sample, row), lambda: blank)

    refitted = lax.map(refit_if_needed, (worst > 1, rows))
    params = params.at[rows].set(jnp.where(worst[:, None] > 1, refitted, params[rows]))
    return nan_unless((doubt.at[rows].set(0) <= 1)[:, None], params)


def _refits_on_the_host(estimator: Estimator, compiled: Sample, rows: np.ndarray, progress: bool) -> Any:
    weights = np.asarray(compiled.weights)

    def without(positions: np.ndarray) -> np.ndarray:
        return weights * (np.arange(len(weights)) != rows.take(positions, mode="clip")[:, None])

    return refits(estimator, compiled, without, len(rows), progress=progress)


def _with_refits(steps: DeletionSteps, estimator: Estimator, compiled: Sample, progress: bool) -> Any:
    """The params without each row, outside transformations."""
    params, doubt = steps
    rows = np.flatnonzero(np.asarray(doubt) > 1)
    if not rows.size:
        return params
    mended = np.array(params)
    mended[rows] = _refits_on_the_host(estimator, compiled, rows, progress)
    return jax.device_put(mended, params.sharding) if isinstance(params, Array) else mended


def without_each_row(fit: Fit, sample: Sample) -> np.ndarray:
    """`leave_one_out` of a fit that is at hand, for the rows that it kept."""
    estimator, compiled = fit.estimator_as_fitted, fit.compiled_sample(sample)
    steps = run(_steps, estimator, compiled, fit.found, differentiable=False, with_rejected=False)
    params = _with_refits(steps, estimator, compiled, progress=False)
    return np.asarray(params)[: len(sample.X), : sample.width + 1]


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

    Most rows take a second-order step from the one fit. For the same choice of rows, that is right to about 1% of the
    change. The few rows that move the fit too far for a step get a refit, and so do the rejected rows if there are only
    a few.

    Args:
        estimator: Any estimator. In a step, hard leverage weights stay as they are, and smooth ones follow the scatter.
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
    expect_sample(sample)
    function = optional_function(of)
    compiled, fitted = run_fit(estimator, sample)
    if tracing() and exact:
        params = run(_all_refitted, estimator, compiled, fitted.status)
    elif tracing():
        params = run(_doubtful_refitted, estimator, compiled, fitted.found)
    elif exact:
        params = _refits_on_the_host(estimator, compiled, np.arange(len(sample.X)), progress)
    else:
        steps = run(_steps, estimator, compiled, fitted.found, differentiable=False)
        params = _with_refits(steps, estimator, compiled, progress)
    params = params[: len(sample.X)]
    if not tracing() and (rows := np.flatnonzero(np.isnan(np.asarray(params[:, 0])))).size:
        warn(f"No fit exists without one of the rows {listing(rows)}; their results are NaN.")
    return params if function is None else on_grid(lambda each: run(_applied, function, each), params)
