"""Each column alone: its centre, its spread, and the range outside which a cell is detached."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ...distributions.rows import Rows
from ...numerics.blocks import BlockSum, sum_in_blocks
from ...numerics.weighted import extent, median, select, share_of, total_weight
from .gaps import find_gaps

# Neighbouring values of real skewed columns are seldom this factor apart; a slip of units or a code is ten or more.
GAP = 4
# The walk to a gap starts this factor beyond a value, so that whole numbers and their squares never lie on a bound.
CLEARANCE = 1.1
# Codes can outnumber the real values of a mostly constant column, as long as they are this small a share of the rows.
CODES = 0.05
# Where a spline basis should be zero, it may hold the rounding error of its large values: about 1e-16 of them.
ROUNDING = 1e-24, 1e-13
# Beside one huge outlier, the real values are as tiny. But a basis is within this factor of its largest value in
# over this share of the rows.
LARGE, LARGE_SHARE = 1e-4, 0.01


class Box(NamedTuple):
    """A range of values for each column."""

    low: Array
    high: Array

    def first_outside(self, X: Array) -> Array:
        """For each of the rows (n, p), the first column that is outside its range, or p if none is."""
        p = len(self.low)
        outside = (self.low > X) | (self.high < X)
        return jnp.where(outside, jnp.arange(p, dtype=jnp.int32), p).min(-1)


class Columns(NamedTuple):
    """Each array has shape (p,)."""

    centre: Array  # The median.
    spread: Array  # The upper quartile of the deviations from it that are not zero; lower if there are few.
    step: Array  # The least of those deviations, which is the unit of a column of whole numbers.
    attached: Box  # The cells outside it are detached.
    not_stray: Box  # The cells outside it are strays.


def _weight_moved(deviations: BlockSum, largest: Array, total: Array) -> Array:
    """The weight of the cells that differ from the median by more than a rounding error."""
    common = total_weight(deviations, lambda size: size > LARGE * largest[:, None]) > LARGE_SHARE * total
    low, high = (jnp.where(common, share * largest, 0)[:, None] for share in ROUNDING)
    return total_weight(deviations, lambda size: (size > high) | ((size > 0) & (size < low)))


def describe_columns(rows: Rows, stray_weight: Array) -> Columns:
    """Describe each column. Detached cells on one side of it are strays if they weigh at most `stray_weight`."""
    total, p = rows.weights.sum(), rows.X.shape[1]
    values = sum_in_blocks(lambda X: X.T, rows.X, rows.weights, p)
    centre = median(values, total)

    deviations = sum_in_blocks(lambda X: jnp.abs(X - centre).T, rows.X, rows.weights, p)
    step, largest = extent(deviations, jnp.zeros_like(centre), jnp.full_like(centre, jnp.inf))
    moved = _weight_moved(deviations, largest, total)
    # The weight beyond the spread: a quarter of the cells that moved, or in a sparse column up to three quarters.
    suspect = jnp.clip(CODES * total, moved / 4, 3 * moved / 4)
    spread = select(deviations, share_of(total - suspect, 1))
    spread = jnp.where(spread > 0, spread, 1)

    def weight_beyond(bounds: Array) -> Array:
        below = total_weight(values, lambda x: x < (centre - bounds[0])[:, None])
        above = total_weight(values, lambda x: x > (centre + bounds[1])[:, None])
        return jnp.stack([below, above])

    gaps = find_gaps(weight_beyond, CLEARANCE * jnp.stack([spread, spread]), GAP, stray_weight)
    attached, not_stray = (Box(centre - down, centre + up) for down, up in gaps)
    return Columns(centre, spread, jnp.minimum(step, spread), attached, not_stray)
