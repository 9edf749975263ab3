"""What deleting rows does to a fit: one at a time, or the few that overturn a conclusion."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..distributions.rows import Empirical, Rows
from ..estimators.base import Estimator, State, solve
from ..numerics import loops
from ..numerics.blocks import map_blocks
from ..numerics.linalg import matmul
from ..numerics.pytree import Record
from ..numerics.status import Status, first_failure, nan_unless, require
from .fitting import functional
from .inference import sandwich
from .influence import expand, over_grid, point_influence, work_per_point


def _reweighted(sample: Empirical, weights: Array) -> Empirical:
    return sample.replace(rows=sample.rows.replace(weights=weights))


def leave_one_out(
    estimator: Estimator, sample: Empirical, state: State, of: Callable[[Array], Array] | None, *, differentiable: bool
) -> Array:
    """Second-order expansion of `of(params)` in the weight of each row, evaluated at zero weight."""
    solution = solve(estimator, sample, differentiable=differentiable, state=state)
    assert isinstance(solution.distribution, Empirical)
    rows, expansion = solution.distribution.probabilities(), expand(solution, of)
    influence = point_influence(solution, of, expansion)

    def at(x: Array, y: Array, offset: Array | None) -> tuple[Array, ...]:
        def psi(theta: Array) -> Array:
            return solution.equations.total(theta, Rows.single(x, y, offset))

        own = psi(solution.theta)
        feedback = matmul(own, jax.jvp(psi, (solution.theta,), (matmul(expansion.inverse, own),))[1])
        size = matmul(own, own)
        return *influence(x, y, offset), feedback / jnp.where(size > 1e-30, size, 1)

    first, second, feedback = over_grid(at, rows.X, rows.y, rows.offset, 2 * work_per_point(solution, of))

    # Deleting is H + tΔ at t = −weight. The row's leverage h feeds its own change back, which gives
    # a geometric series in h; expanding in t/(1 − h) instead of t sums that series.
    def deleted(value: Array, first: Array, second: Array) -> Array:
        shape = (-1, *[1] * (first.ndim - 1))
        t, h = -rows.weights.reshape(shape), jnp.clip(rows.weights * feedback, -0.5, 0.8).reshape(shape)
        linear, quadratic = t * first, t**2 * (second / 2 - first)
        return value + jnp.where(t == 0, 0, linear / (1 - h) + (quadratic - h * linear) / (1 - h) ** 2)

    return nan_unless(
        solution.ok, jax.tree.map(deleted, solution.params if of is None else of(solution.params), first, second)
    )


def refits(estimator: Estimator, sample: Empirical, weights: Array) -> Array:
    """The params under each row of `weights`."""
    return jax.vmap(lambda row: functional(estimator, _reweighted(sample, row), differentiable=False).params)(weights)


def refit_without_each(
    estimator: Estimator, sample: Empirical, state: State, of: Callable[[Array], Array] | None
) -> Array:
    """`of(params)` after deleting each row and fitting again; NaN where that has no fit."""
    weights, rows = sample.rows.weights, jnp.arange(len(sample.rows.y))

    def refit(row: Array) -> Array:
        params = functional(estimator, _reweighted(sample, weights * (rows != row))).params
        return params if of is None else of(params)

    return nan_unless(state.status == 0, map_blocks(jax.vmap(refit), rows, sample.rows.X.size))


class Fragility(Record):
    """The rows whose removal overturns a conclusion, if `flipped`; else those that were tried."""

    count: Array
    removed: Array  # (n,), boolean
    flipped: Array  # A refit confirmed the change.
    params: Array  # Of that refit.
    status: Array


def fragility(
    estimator: Estimator, sample: Empirical, critical: Array, most: Array, *, index: int, sign: bool
) -> Fragility:
    """Remove the most influential rows, refit and rank again, until the conclusion changes."""
    weights, present = sample.rows.weights, sample.rows.weights > 0
    limit = jnp.floor(most * present.sum()).astype(jnp.int32)

    def statistic(kept: Array) -> tuple[Array, Array]:
        solution = solve(estimator, _reweighted(frozen[1], frozen[1].rows.weights * kept))
        value = solution.params[index]
        return (value if sign else value * lax.rsqrt(sandwich(solution)[0][index, index])), solution.status

    def round_(carry: Any) -> Any:
        kept, _, first, _, _, count = carry
        (value, status), slope = jax.value_and_grad(statistic, has_aux=True)(kept)
        first = jnp.where(count == 0, value, first)
        # A significant coefficient is pushed towards zero, and one that is not, away from it.
        outward = (not sign) & (jnp.abs(first) < critical)
        direction = jnp.sign(first) * jnp.where(outward, -1, 1)
        margin = direction * value + (0 if sign else jnp.where(outward, critical, -critical))
        flipped = (status == 0) & (margin < 0)
        gains = jnp.where(present & (kept > 0), direction * slope, -jnp.inf)
        order, spare = jnp.argsort(-gains), limit - (kept == 0).sum()
        # Take half of what the linear prediction needs, so that the last steps are single rows.
        needed = ((jnp.cumsum(gains[order]) < margin) & (gains[order] > 0)).sum()
        take = jnp.minimum(jnp.clip(needed // 2, 1, 1 + limit // 8), spare)
        done = flipped | (status != 0) | (spare <= 0) | ~(gains.max() > 0)
        rank = jnp.zeros_like(order).at[order].set(jnp.arange(len(order)))
        return jnp.where(~done & (rank < take), 0, kept), done, first, flipped, status, count + 1

    frozen = lax.stop_gradient((estimator, sample))
    given, estimator, no = estimator, frozen[0], jnp.array(False)
    start = jnp.ones_like(weights), no, 0 * critical, no, jnp.int32(0), jnp.int32(0)
    kept, _, _, flipped, status, rounds = lax.stop_gradient(loops.while_loop(lambda carry: ~carry[1], round_, start))
    valid = require((most > 0) & (most <= 1) & (critical > 0) & (critical < jnp.inf), Status.OUT_OF_RANGE)
    status = first_failure(jnp.where(rounds == 1, status, 0), valid)
    params = functional(given, _reweighted(sample, weights * kept)).params
    return Fragility((kept == 0).sum(), kept == 0, flipped, nan_unless(status == 0, params), status)
