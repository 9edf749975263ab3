"""Maximising a function that may jump, over the unit cube and a label."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
lazy import optax  # Lazy, since it would double the import time of the package.

from . import loops
from .blocks import map_rows

# The wide rounds share the starts. Each narrow one searches a quarter of the last radius, to find a jump to 1e-4.
_WIDE_ROUNDS, _NARROW_ROUNDS, _STEPS = 4, 5, 12
_GROW, _SHRINK = 1.3, 0.4  # Of the step after a gain and after a loss. Their product is below 1, so it closes in.


def ascend(harm: Callable[[Array, Array], Array], seeds: Array, width: int) -> tuple[Array, Array, Array]:
    """Maximise `harm(u, y)` over u in the unit cube and both labels, from `seeds` and as many other starts.

    A cut-off makes the surface jump, and the maximum often lies on the jump, where gradients do
    not see it. So steps that lose are shortened, and each round restarts ever closer to the best.
    Returns that u, its label and the value there.
    """
    adam, dtype, p = optax.scale_by_adam(b1=0.5), seeds.dtype, seeds.shape[1]
    half = -(-len(seeds) // _WIDE_ROUNDS)  # Of the climbs in a round.

    def climb(u: Array, y: Array, rate: Array) -> tuple[Array, Array]:
        def step(_: int, carry: Any) -> Any:
            trial, best, height, state, rate = carry
            value, slope = jax.value_and_grad(harm)(trial, y)
            better = value > height
            direction, state = adam.update(jnp.nan_to_num(slope), state)
            best, rate = jnp.where(better, trial, best), jnp.where(better, _GROW, _SHRINK) * rate
            return jnp.clip(best + rate * direction, 0, 1), best, jnp.where(better, value, height), state, rate

        return loops.repeat(_STEPS, step, (u, u, jnp.full((), -jnp.inf, dtype), adam.init(u), rate))[1:3]

    def round_(index: Array, best: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        wide, narrowed = index < _WIDE_ROUNDS, jnp.maximum(index + 1 - _WIDE_ROUNDS, 0)
        radius = 0.55 * jnp.asarray(0.25, dtype) ** narrowed  # A wide round covers the cube, corners included.
        noise = jax.random.uniform(jax.random.fold_in(jax.random.key(0), index), (2 * half, p), dtype, -1, 1)
        us = jnp.clip(jnp.where(wide, 0.5, best[0]) + radius * noise, 0, 1)
        turn = index * half + jnp.arange(half)
        us = us.at[:half].set(jnp.where(wide, seeds[turn % len(seeds)], us[:half]))
        ys = jnp.where(wide, jnp.append(turn, turn + 1) % 2, best[1])
        us, heights = map_rows(lambda start: climb(start[0], start[1], radius / 8), (us, ys), width)
        top = heights.argmax()
        return jax.tree.map(
            lambda a, b: jnp.where(heights[top] > best[2], a, b), (us[top], ys[top], heights[top]), best
        )

    first = jnp.full(p, 0.5, dtype), jnp.zeros((), dtype), jnp.full((), -jnp.inf, dtype)
    return loops.repeat(_WIDE_ROUNDS + _NARROW_ROUNDS, round_, first, like=seeds)
