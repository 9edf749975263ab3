"""The first step of the screening, which looks at each column alone to find its wild cells.

A cell's *deviation* is its distance from the column's median. A *gap* is an almost empty range of deviations on one
side of the median (see `gaps.py`). A cell beyond a gap is *detached*, and any other is *attached*. Detached cells that
have little weight are *strays*, such as a few codes for a missing value. The search for a gap starts just beyond the
column's *spread*, which is a robust scale that also works for dummies and counts.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from ...distributions.rows import Rows
from ...numerics.blocks import map_blocks, sum_in_blocks
from ...numerics.ties import Ranges
from ...numerics.weighted import extent, median, select, share_of, total_weight
from .gaps import find_gaps, no_bound

# A gap runs from some deviation to this multiple of it. Neighbouring values of real skewed columns are seldom so far
# apart, whereas a slip of units or a code is off by a factor of ten or more.
GAP_RATIO = 4
# The search for a gap starts at this multiple of the spread, so that whole numbers and their squares never lie on one
# of its bounds.
CLEARANCE = 1.1
# Codes may outnumber the real values of a mostly constant column, as long as they are at most this share of all rows.
CODE_SHARE = 0.05


class Bounds(NamedTuple):
    """A range of values for each column. Both ends have shape (p,)."""

    low: Array
    high: Array

    def first_outside(self, X: Array) -> Array:
        """Return, for each of the rows (n, p), the first column whose cell is outside its range, or p if none is."""
        p = len(self.low)
        outside = (self.low > X) | (self.high < X)
        return jnp.where(outside, jnp.arange(p, dtype=jnp.int32), p).min(-1)


class ColumnSummary(NamedTuple):
    """What the screening knows of each column. Each array has shape (p,).

    Attributes:
        centre: The median.
        spread: The upper quartile of the deviations that are more than rounding. It is a lower quantile if few cells
            deviate, and 1 if none does.
        step: The least of those deviations, which is the unit of a column of whole numbers. It is at most the spread.
        attached: The cells outside these bounds are detached.
        not_stray: The cells outside these bounds are strays.
    """

    centre: Array
    spread: Array
    step: Array
    attached: Bounds
    not_stray: Bounds

    def with_gaps_only_in(self, chosen: Array | bool) -> Self:
        """Return the summary by which no cell is detached, unless its column is `chosen` (p,)."""

        def opened(bounds: Bounds) -> Bounds:
            endless = no_bound(self.centre)
            return Bounds(jnp.where(chosen, bounds.low, -endless), jnp.where(chosen, bounds.high, endless))

        return self._replace(attached=opened(self.attached), not_stray=opened(self.not_stray))

    def first_detached_and_stray(self, X: Array) -> tuple[Array, Array]:
        """Return the column (n,) of each row's first detached cell, and that of its first stray. It is p for none."""

        def in_block(block: Array) -> tuple[Array, Array]:
            return self.attached.first_outside(block), self.not_stray.first_outside(block)

        return map_blocks(in_block, X, X.shape[1])


def describe_columns(rows: Rows, stray_weight: Array) -> ColumnSummary:
    """Find each column's median, spread and gaps.

    The detached cells on one side of a column are strays if together they weigh at most `stray_weight`.
    """
    p = rows.X.shape[1]
    values = sum_in_blocks(lambda X: X.T, rows.X, rows.weights, p)
    total = rows.weights.sum()
    centre = median(values, total)
    spread, step = _spread_and_step(rows, total, centre)

    def weight_beyond(deviations: Array) -> Array:
        """Weigh the cells beyond these deviations (2, p). The first are below the median, and the second above it."""
        below = total_weight(values, lambda x: x < (centre - deviations[0])[:, None])
        above = total_weight(values, lambda x: x > (centre + deviations[1])[:, None])
        return jnp.stack([below, above])

    def bounds_at(deviations: Array) -> Bounds:
        below, above = deviations
        return Bounds(centre - below, centre + above)

    gaps = find_gaps(weight_beyond, CLEARANCE * jnp.stack([spread, spread]), GAP_RATIO, stray_weight)
    return ColumnSummary(centre, spread, step, attached=bounds_at(gaps.detached), not_stray=bounds_at(gaps.stray))


def _spread_and_step(rows: Rows, total: Array, centre: Array) -> tuple[Array, Array]:
    """Return the `spread` and the `step` of a `ColumnSummary`, given the rows' total weight and the medians."""
    rounding = Ranges.of(rows.X, rows.weights).tolerance(centre)
    deviations = sum_in_blocks(lambda X: jnp.abs(X - centre).T, rows.X, rows.weights, len(centre))
    least_deviation, _ = extent(deviations, rounding, jnp.full_like(centre, jnp.inf))

    # Usually a quarter of the deviating weight lies beyond the spread. In a mostly constant column up to three quarters
    # of it does, so that codes do not set the spread.
    deviating_weight = total_weight(deviations, lambda deviation: deviation > rounding[:, None])
    weight_beyond_spread = jnp.clip(CODE_SHARE * total, deviating_weight / 4, 3 * deviating_weight / 4)
    spread = select(deviations, share_of(total - weight_beyond_spread, 1))
    spread = jnp.where(spread > rounding, spread, 1)
    return spread, jnp.minimum(least_deviation, spread)
