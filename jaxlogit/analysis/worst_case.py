"""The contaminating point in a box that does the most harm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..distributions.ellipsoids import squared_norms
from ..distributions.rows import Empirical, Rows
from ..estimators.base import Distribution, Estimator, Solution, State, solve
from ..estimators.design import Design
from ..numerics import loops
from ..numerics.blocks import map_blocks
from ..numerics.implicit import frozen
from ..numerics.status import Status, first_failure, nan_unless, require
from .fitting import functional
from .influence import labels_of, point_influence, work_per_point

_ROUNDS, _STEPS = 6, 12


class WorstCase(NamedTuple):
    """The worst point found, its label, and the value there."""

    x: Array
    y: Array
    value: Array
    status: Array


def _ascend(harm: Callable[[Array, Array], Array], seeds: Array, width: int) -> tuple[Array, Array]:
    """Maximise `harm(u, y)` over u in the unit cube and both labels, from `seeds` and as many other starts.

    A cut-off makes the surface jump, and the maximum often lies on the jump, where gradients do
    not see it. So steps that lose are halved, and each round restarts ever closer to the best.
    """
    import optax  # Deferred: it would double the import time of the package.

    adam, dtype, starts, p = optax.scale_by_adam(b1=0.5), seeds.dtype, 2 * len(seeds), seeds.shape[1]

    def climb(u: Array, y: Array, rate: Array) -> tuple[Array, Array]:
        def step(_: int, carry: Any) -> Any:
            trial, best, height, state, rate = carry
            value, slope = jax.value_and_grad(harm)(trial, y)
            better = value > height
            direction, state = adam.update(jnp.nan_to_num(slope), state)
            best, rate = jnp.where(better, trial, best), jnp.where(better, 1.3, 0.4) * rate
            return jnp.clip(best + rate * direction, 0, 1), best, jnp.where(better, value, height), state, rate

        return loops.repeat(_STEPS, step, (u, u, jnp.full((), -jnp.inf, dtype), adam.init(u), rate))[1:3]

    labels = (jnp.arange(starts) % 2).astype(dtype)

    def round_(index: Array, best: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        radius = 0.55 * jnp.asarray(0.25, dtype) ** index
        noise = jax.random.uniform(jax.random.fold_in(jax.random.key(0), index), (starts, p), dtype, -1, 1)
        us = jnp.clip(best[0] + radius * noise, 0, 1)
        us = us.at[: len(seeds)].set(jnp.where(index == 0, seeds, us[: len(seeds)]))
        ys = jnp.where(index == 0, labels, best[1])
        us, heights = map_blocks(
            lambda block: jax.vmap(climb, (0, 0, None))(block[0], block[1], radius / 8), (us, ys), width
        )
        top = heights.argmax()
        return jax.tree.map(
            lambda a, b: jnp.where(heights[top] > best[2], a, b), (us[top], ys[top], heights[top]), best
        )

    first = jnp.full(p, 0.5, dtype), jnp.zeros((), dtype), jnp.full((), -jnp.inf, dtype)
    return loops.repeat(_ROUNDS, round_, first, like=seeds)[:2]


def _typical(distribution: Distribution, count: int) -> tuple[Design, Array]:
    checked = distribution.checked()[0]
    if isinstance(checked, Empirical):
        chance = checked.probabilities().weights
        points = checked.rows.X[jax.random.choice(jax.random.key(0), len(chance), (count,), p=chance)]
        return Design.of(checked.replace(intercept=True)), points
    return Design.of(checked), checked.model.draw(jax.random.key(0), count)[0]


def _follow_edge(solution: Solution, x: Array, y: Array, free: Array) -> Array:
    """`x` itself; but if it lies on the cut-off, it moves with the cut-off under differentiation."""
    _, parts, radius2 = solution.equations.seams(solution.theta)
    if radius2 is None:
        return x

    def excess(x: Array) -> Array:
        point = (x if solution.reduction is None else solution.reduction.split(x)[0])[None]
        d2 = [squared_norms(e.residuals(e.columns(point), g))[0] for e in parts for g in range(len(e.centres))]
        return (jnp.where(y == 1, d2[1], d2[0]) if len(parts) == 2 else jnp.stack(d2).min()) / radius2 - 1

    gap, normal = excess(x), lax.stop_gradient(jax.grad(excess)(x) * free)
    on_edge = (jnp.abs(gap) < 1e-2) & (normal @ normal > 0)
    return x - on_edge * normal / jnp.where(on_edge, normal @ normal, 1) * (gap - lax.stop_gradient(gap))


def worst_case(
    estimator: Estimator,
    distribution: Distribution,
    state: State,
    low: Array,
    high: Array,
    eps: Array | None,
    of: Callable[[Array], Array],
    *,
    starts: int,
) -> WorstCase:
    solution, labels = solve(estimator, distribution, state=state), labels_of(distribution, low.dtype)
    offset = (
        jnp.zeros_like(low[0]) if isinstance(distribution, Empirical) and distribution.rows.offset is not None else None
    )
    if eps is None:
        at, width = point_influence(solution, of), work_per_point(solution, of)

        def harm(x: Array, y: Array) -> Array:
            return at(x, y, offset)[1]
    else:
        width = 2**14

        def harm(x: Array, y: Array) -> Array:
            point = Rows.single(x, jnp.where(y == 1, labels[1], labels[0]), offset)
            return of(functional(estimator, distribution.contaminated(point, eps)).params)

    harm = jax.jit(harm)
    # The search is uniform in asinh of the standardised x, and half of it starts at typical points.
    # Otherwise, in a large box, it could miss the small region that a leverage rule keeps.
    design, typical = lax.stop_gradient(_typical(distribution, max(starts // 2, 1)))
    first, last = (jnp.arcsinh((bound - design.centre) / design.scale) for bound in (low, high))

    def point(u: Array) -> Array:
        return design.centre + design.scale * jnp.sinh(first + u * (last - first))

    def search() -> tuple[Array, Array]:
        seeds = (jnp.arcsinh(design.standardised(typical)) - first) / jnp.where(last > first, last - first, 1)
        return _ascend(lambda u, y: harm(point(u), y), jnp.clip(seeds, 0, 1), width)

    u, y = frozen(search)
    x = _follow_edge(solution, point(u), y, (u > 0) & (u < 1))
    value = harm(x, y)
    valid = jnp.isfinite(high - low).all() & (low <= high).all() & (True if eps is None else (eps >= 0) & (eps < 1))
    status = first_failure(
        solution.status, require(valid, Status.OUT_OF_RANGE), require(jnp.isfinite(value), Status.NO_FINITE_FIT)
    )
    label = jnp.where(y == 1, labels[1], labels[0])
    return WorstCase(*nan_unless(status == 0, (lax.stop_gradient(jnp.clip(x, low, high)), label, value)), status)
