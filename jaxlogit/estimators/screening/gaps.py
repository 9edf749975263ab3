"""Where a tail of values breaks off from the rest."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ...numerics import loops

# A stretch is a gap if it holds at most this share of the weight beyond it. So a stray row does not bridge a gap,
# and no power tail has one: the sparsest that a cubic spline's basis gives is a fifth.
SPARSE = 0.05


class _Walk(NamedTuple):
    bound: Array  # The next one to try.
    last: Array  # The weight beyond the bound before it,
    second_last: Array  # and beyond the one before that.
    edge: Array  # 0 until it is found.


def far_edge(weight_beyond: Callable[[Array], Array], start: Array, ratio: float) -> Array:
    """The end of the first gap from r to `ratio`·r, trying r = `start` and then steps of √`ratio`.

    `start` holds a positive bound for each of several tails, and `weight_beyond` takes such bounds.
    Every tail has an edge, since there is a gap after its last value.
    """

    def advance(old: _Walk) -> _Walk:
        beyond = weight_beyond(old.bound)
        gap_ends = old.second_last - beyond <= SPARSE * beyond
        edge = jnp.where(beyond > 0, jnp.where(gap_ends, old.bound, 0), ratio * old.bound)
        return _Walk(math.sqrt(ratio) * old.bound, beyond, old.last, jnp.where(old.edge == 0, edge, old.edge))

    unknown = jnp.full_like(start, jnp.inf)
    first = _Walk(start, unknown, unknown, jnp.zeros_like(start))
    return loops.while_loop(lambda walk: (walk.edge == 0).any(), advance, first).edge
