"""What deleting one row does to a fit."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from ..distributions.base import Distribution
from ..distributions.sample import Sample
from ..estimators.chain import Estimator
from ..estimators.solve import solve
from ..estimators.stage import Found
from ..host.boundary import run, tracing
from ..host.cells import listing
from ..host.warning import warn
from ..numerics.blocks import map_rows
from ..numerics.status import nan_unless
from .calls import expect_sample, optional_function
from .expansion import Function, expand, over_rows, point_influence, work_per_point
from .fitting import run_fit
from .refits import refit, refits
from .result import Fit

_LEVERAGES = -0.5, 0.8  # Beyond these, summing the series would magnify the error of its first terms.


def _expanded(
    estimator: Estimator, sample: Sample, found: tuple[Found, ...], of: Function | None, *, traced: bool
) -> Array:
    """Second-order expansion of `of(params)` in the weight of each row, evaluated at zero weight."""
    solution = solve(estimator, sample, found, differentiable=traced)
    rows, expansion = sample.checked()[0].probabilities(), expand(solution, of)
    influence = point_influence(solution, of, expansion)

    def at(point: Distribution) -> tuple[Array, ...]:
        first, second, feedback = influence(point)
        own, fed_back = ravel_pytree(first)[0], ravel_pytree(feedback)[0]
        size = (own * own).sum()
        return first, second, (own * fed_back).sum() / jnp.where(size > 1e-30, size, 1)

    first, second, feedback = over_rows(at, sample, rows, work_per_point(solution, expansion))

    # Deleting is H + tΔ at t = −weight. The row's leverage h feeds its own change back, which gives
    # a geometric series in h; expanding in t/(1 − h) instead of t sums that series.
    def deleted(value: Array, first: Array, second: Array) -> Array:
        shape = (-1, *[1] * (first.ndim - 1))
        t, h = -rows.weights.reshape(shape), jnp.clip(rows.weights * feedback, *_LEVERAGES).reshape(shape)
        linear, quadratic = t * first, t**2 * (second / 2 - first)
        return value + jnp.where(t == 0, 0, linear / (1 - h) + (quadratic - h * linear) / (1 - h) ** 2)

    params = solution.params()
    return nan_unless(solution.ok, jax.tree.map(deleted, params if of is None else of(params), first, second))


def without_each_row(fit: Fit, sample: Sample) -> np.ndarray:
    """The approximate `leave_one_out` of a fit that is at hand."""
    compiled = fit.compiled_sample(sample)
    params = run(_expanded, fit.estimator, compiled, fit.found, None, traced=False)
    return np.asarray(params)[: len(sample.X), : sample.width + 1]


def _refitted(estimator: Estimator, sample: Sample, status: Array, of: Function | None) -> Array:
    """`of(params)` after deleting each row and fitting again, in one differentiable program."""
    rows = jnp.arange(len(sample.y))

    def without(row: Array) -> Array:
        return refit(estimator, sample, sample.rows.weights * (rows != row), of, differentiable=True)

    return nan_unless(status == 0, map_rows(without, rows, sample.X.size))


def leave_one_out(
    estimator: Estimator,
    sample: Sample,
    *,
    of: Callable[[Array], Array] | None = None,
    exact: bool = False,
    progress: bool = False,
) -> Array:
    """The params after deleting each row, shape (n, p + 1), or `of(params)`, shape (n, ...).

    By default they come from one fit, to second order in the row's weight. Hard leverage weights
    then stay as they are, and smooth ones follow the scatter estimate. With `exact`, every row gets
    a full refit, scatter and cut-off included, and a row without which there is no fit gives NaN.
    `progress` shows a bar for those refits outside transformations, and needs tqdm.
    """
    expect_sample(sample)
    compiled, fitted = run_fit(estimator, sample)
    if exact and not tracing():
        weights = np.asarray(compiled.weights)

        def without(rows: np.ndarray) -> np.ndarray:
            return weights * (np.arange(len(weights)) != rows[:, None])

        values = refits(estimator, compiled, without, len(sample.X), of=optional_function(of), progress=progress)
    elif exact:
        values = run(_refitted, estimator, compiled, fitted.status, optional_function(of))
    else:
        values = run(_expanded, estimator, compiled, fitted.found, optional_function(of), traced=tracing())
    values = jax.tree.map(lambda leaf: leaf[: len(sample.X)], values)
    first = jax.tree.leaves(values)[0]
    if exact and not tracing() and (rows := np.flatnonzero(np.isnan(first).reshape(len(first), -1).any(1))).size:
        warn(f"No fit exists without one of the rows {listing(rows)}; their results are NaN.")
    return values
