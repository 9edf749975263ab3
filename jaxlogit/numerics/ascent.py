"""Maximising a function that may jump, over a point in the unit cube and a label.

This is the search for the contaminating point that harms an estimator most. An estimator's cut-off makes that harm
jump, and the maximum often lies on the jump, where gradients do not see it. So the search has two levels:

- A climb takes a few of Adam's steps from one start, and shortens its step whenever the value fails to rise.
- A round runs many climbs and keeps the best point so far. The first, wide rounds start all over the cube. The later,
  narrow rounds start ever closer to the best point.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
lazy import optax  # Lazy, since it would double the import time of the package.

from . import loops
from .blocks import map_rows

_WIDE_ROUNDS = 4  # The caller's starting points are divided among these.
_WIDE_RADIUS = 0.55  # Around the centre, this covers the cube, corners included.
_NARROW_ROUNDS = 5  # Enough to find a jump to 1e-4.
_NARROWING = 0.25  # Each narrow round searches this share of the last round's radius.
_STEPS_PER_CLIMB = 12
# The factors for the step size after a gain and after a loss. Their product is below 1, so a climb closes in.
_GROW = 1.3
_SHRINK = 0.4


class _Climb(NamedTuple):
    """The state of one climb."""

    trial: Array  # The point to evaluate next, (p,).
    best_point: Array
    best_value: Array
    adam_state: Any
    step_size: Array


class _Best(NamedTuple):
    """The best point that any climb has found."""

    point: Array
    label: Array
    value: Array


def ascend(
    harm: Callable[[Array, Array], Array], seeds: Array, label_count: int, width: int
) -> tuple[Array, Array, Array]:
    """Maximise `harm(u, y)` over u in the unit cube and the labels y. The search is deterministic.

    Args:
        harm: Takes one point (p,) and one label, and returns a scalar.
        seeds: Promising starting points, (m, p). About as many random ones are added.
        label_count: The labels run from 0 to one less than this.
        width: About how many numbers one evaluation of `harm` works on, which sets how many climbs run at once.

    Returns:
        The best point (p,), its label, and the value of `harm` there.
    """
    dtype = seeds.dtype
    p = seeds.shape[1]
    seeds_per_round = math.ceil(len(seeds) / _WIDE_ROUNDS)
    climbs_per_round = 2 * seeds_per_round

    def run_round(index: Array, best: _Best) -> _Best:
        is_wide = index < _WIDE_ROUNDS
        times_narrowed = jnp.maximum(index + 1 - _WIDE_ROUNDS, 0)
        radius = _WIDE_RADIUS * jnp.asarray(_NARROWING, dtype) ** times_narrowed
        key = jax.random.fold_in(jax.random.key(0), index)
        noise = jax.random.uniform(key, (climbs_per_round, p), dtype, -1, 1)
        centre = jnp.where(is_wide, 0.5, best.point)
        starts = jnp.clip(centre + radius * noise, 0, 1)

        # In a wide round, half of the climbs start from seeds, and the labels take turns.
        seed_numbers = index * seeds_per_round + jnp.arange(seeds_per_round)
        first_half = jnp.where(is_wide, seeds[seed_numbers % len(seeds)], starts[:seeds_per_round])
        starts = starts.at[:seeds_per_round].set(first_half)
        labels = jnp.where(is_wide, jnp.append(seed_numbers, seed_numbers + 1) % label_count, best.label)

        def climb_from(start: tuple[Array, Array]) -> tuple[Array, Array]:
            point, label = start
            return _climb(harm, point, label, step_size=radius / 8)

        points, values = map_rows(climb_from, (starts, labels), width)
        top = values.argmax()
        winner = _Best(points[top], labels[top], values[top])
        return jax.tree.map(lambda new, old: jnp.where(winner.value > best.value, new, old), winner, best)

    initial = _Best(point=jnp.full(p, 0.5, dtype), label=jnp.zeros((), dtype), value=jnp.full((), -jnp.inf, dtype))
    return loops.repeat(_WIDE_ROUNDS + _NARROW_ROUNDS, run_round, initial, like=seeds)


def _climb(harm: Callable[[Array, Array], Array], start: Array, label: Array, step_size: Array) -> tuple[Array, Array]:
    """Climb from one start with a fixed label, and return the best point that was met and its value."""
    adam = optax.scale_by_adam(b1=0.5)

    def take_step(_: int, old: _Climb) -> _Climb:
        value, gradient = jax.value_and_grad(harm)(old.trial, label)
        improved = value > old.best_value
        direction, adam_state = adam.update(jnp.nan_to_num(gradient), old.adam_state)
        best_point = jnp.where(improved, old.trial, old.best_point)
        new_size = jnp.where(improved, _GROW, _SHRINK) * old.step_size
        return _Climb(
            trial=jnp.clip(best_point + new_size * direction, 0, 1),
            best_point=best_point,
            best_value=jnp.where(improved, value, old.best_value),
            adam_state=adam_state,
            step_size=new_size,
        )

    initial = _Climb(start, start, jnp.full((), -jnp.inf, start.dtype), adam.init(start), step_size)
    last = loops.repeat(_STEPS_PER_CLIMB, take_step, initial)
    return last.best_point, last.best_value
