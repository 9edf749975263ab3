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


class Gaps(NamedTuple):
    """The far ends of two gaps in each tail. They are the same gap unless much weight lies beyond the first."""

    detached: Array  # The first gap. The values beyond it are detached.
    stray: Array  # The first gap with little weight beyond it. Those values are strays.


class _Walk(NamedTuple):
    bound: Array  # The next one to try.
    last: Array  # The weight beyond the bound before it,
    second_last: Array  # and beyond the one before that.
    gaps: Gaps  # Each is 0 until it is found.


def find_gaps(weight_beyond: Callable[[Array], Array], start: Array, ratio: float, stray_weight: Array) -> Gaps:
    """Walk outwards along several tails at once, looking for an almost empty stretch from r to `ratio`·r.

    Every tail has both gaps, since there is one after its last value.

    Args:
        weight_beyond: Takes a bound for each tail, and gives the weight that lies beyond it.
        start: The first r of each tail, which is positive. It then grows in steps of √`ratio`.
        ratio: The length of a gap.
        stray_weight: The most weight that the strays of one tail may have.
    """

    def advance(old: _Walk) -> _Walk:
        beyond = weight_beyond(old.bound)
        gap_ends_here = old.second_last - beyond <= SPARSE * beyond
        end = jnp.where(gap_ends_here, old.bound, 0)
        end = jnp.where(beyond > 0, end, ratio * old.bound)
        gaps = Gaps(
            detached=jnp.where(old.gaps.detached == 0, end, old.gaps.detached),
            stray=jnp.where((old.gaps.stray == 0) & (beyond <= stray_weight), end, old.gaps.stray),
        )
        return _Walk(math.sqrt(ratio) * old.bound, beyond, old.last, gaps)

    unknown = jnp.full_like(start, jnp.inf)
    not_found = jnp.zeros_like(start)
    first = _Walk(start, unknown, unknown, Gaps(not_found, not_found))
    return loops.while_loop(lambda walk: (walk.gaps.stray == 0).any(), advance, first).gaps
