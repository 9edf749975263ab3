"""Where a tail of values breaks off from the rest.

A *tail* is a set of weighted, positive values, such as the distances of a column's cells below its median. A range from
r to a fixed multiple of r is a *gap* if it is almost empty, compared with what lies beyond it. The values beyond a gap
are *detached*. If they have little weight they are also *strays*, which the default estimator drops without any test.

The screening looks for gaps on both sides of each column, and in the rows' robust distances.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ...numerics import loops

# A range is a gap if it holds at most this share of the weight beyond it. So one stray row does not bridge a gap, and a
# tail that thins out like a power has none: in a cubic spline's basis, the sparsest range still holds a fifth.
GAP_WEIGHT_SHARE = 0.05


def no_bound(like: Array) -> Array:
    """Return a bound that nothing exceeds, shaped like `like`. It is finite, as all that a search returns must be."""
    return jnp.full_like(like, jnp.finfo(like.dtype).max)


class Gaps(NamedTuple):
    """The far ends of two gaps in each tail. They are the same gap unless much weight lies beyond the first.

    Attributes:
        detached: The end of the first gap. The values beyond it are detached.
        stray: The end of the first gap that has little weight beyond it. The values beyond it are strays.
    """

    detached: Array
    stray: Array


class _Search(NamedTuple):
    """The state of the search along each tail. Two steps of the bound span the length of a gap."""

    bound: Array  # The next bound to try.
    beyond_one_step_back: Array  # The weight beyond the previous bound.
    beyond_two_steps_back: Array  # The weight beyond the bound before that.
    gaps: Gaps  # Each end is 0 until it is found.


def find_gaps(weight_beyond: Callable[[Array], Array], start: Array, ratio: float, stray_weight: Array) -> Gaps:
    """Search outwards along several tails at once for an almost empty range from r to `ratio`·r.

    Args:
        weight_beyond: Takes a bound for each tail, and returns the weight that lies beyond it.
        start: The first r of each tail, which must be positive. It then grows by factors of √`ratio`.
        ratio: The far end of a gap over its near end.
        stray_weight: The most weight that the strays of one tail may have.

    Returns:
        The ends of both gaps, each shaped like `start`. They always exist, since there is a gap after the last value.
    """

    def advance(old: _Search) -> _Search:
        beyond = weight_beyond(old.bound)
        weight_in_range = old.beyond_two_steps_back - beyond  # The range from bound/ratio to the bound.
        gap_end = jnp.where(weight_in_range <= GAP_WEIGHT_SHARE * beyond, old.bound, 0)
        # If no weight is left, a gap starts at the bound.
        gap_end = jnp.where(beyond > 0, gap_end, ratio * old.bound)
        gaps = Gaps(
            detached=jnp.where(old.gaps.detached == 0, gap_end, old.gaps.detached),
            stray=jnp.where((old.gaps.stray == 0) & (beyond <= stray_weight), gap_end, old.gaps.stray),
        )
        return _Search(math.sqrt(ratio) * old.bound, beyond, old.beyond_one_step_back, gaps)

    # With infinite weights before the start, no gap can begin before it.
    infinite = jnp.full_like(start, jnp.inf)
    not_found = jnp.zeros_like(start)
    first = _Search(start, infinite, infinite, Gaps(not_found, not_found))
    return loops.while_loop(lambda search: (search.gaps.stray == 0).any(), advance, first).gaps
