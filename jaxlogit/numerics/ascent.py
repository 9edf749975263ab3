"""Maximising a function that may jump, over the unit cube and a label."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from . import loops
from .blocks import map_blocks

# Each round searches a quarter of the last one's radius, so six of them find a jump to 1e-4 of the cube.
_ROUNDS, _STEPS = 6, 12
_GROW, _SHRINK = 1.3, 0.4  # Of the step after a gain and after a loss. Their product is below 1, so it closes in.


def ascend(harm: Callable[[Array, Array], Array], seeds: Array, width: int) -> tuple[Array, Array]:
    """Maximise `harm(u, y)` over u in the unit cube and both labels, from `seeds` and as many other starts.

    A cut-off makes the surface jump, and the maximum often lies on the jump, where gradients do
    not see it. So steps that lose are shortened, and each round restarts ever closer to the best.
    """
    import optax  # Deferred: it would double the import time of the package.

    adam, dtype, starts, p = optax.scale_by_adam(b1=0.5), seeds.dtype, 2 * len(seeds), seeds.shape[1]

    def climb(u: Array, y: Array, rate: Array) -> tuple[Array, Array]:
        def step(_: int, carry: Any) -> Any:
            trial, best, height, state, rate = carry
            value, slope = jax.value_and_grad(harm)(trial, y)
            better = value > height
            direction, state = adam.update(jnp.nan_to_num(slope), state)
            best, rate = jnp.where(better, trial, best), jnp.where(better, _GROW, _SHRINK) * rate
            return jnp.clip(best + rate * direction, 0, 1), best, jnp.where(better, value, height), state, rate

        return loops.repeat(_STEPS, step, (u, u, jnp.full((), -jnp.inf, dtype), adam.init(u), rate))[1:3]

    labels = (jnp.arange(starts) % 2).astype(dtype)

    def round_(index: Array, best: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        radius = 0.55 * jnp.asarray(0.25, dtype) ** index  # The first round covers the cube, corners included.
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
