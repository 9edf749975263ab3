"""Each column alone: its centre, its spread, and the range outside which a cell is detached."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ...distributions.rows import Rows
from ...numerics.blocks import sum_in_blocks
from ...numerics.ties import Ranges
from ...numerics.weighted import extent, median, select, share_of, total_weight
from .gaps import find_gaps

# Neighbouring values of real skewed columns are seldom this factor apart; a slip of units or a code is ten or more.
GAP = 4
# The walk to a gap starts this factor beyond a value, so that whole numbers and their squares never lie on a bound.
CLEARANCE = 1.1
# Codes can outnumber the real values of a mostly constant column, as long as they are this small a share of the rows.
CODES = 0.05


class Bounds(NamedTuple):
    """A range of values for each column."""

    low: Array
    high: Array

    def first_outside(self, X: Array) -> Array:
        """For each of the rows (n, p), the first column that is outside its range, or p if none is."""
        p = len(self.low)
        outside = (self.low > X) | (self.high < X)
        return jnp.where(outside, jnp.arange(p, dtype=jnp.int32), p).min(-1)


class ColumnSummary(NamedTuple):
    """Each array has shape (p,)."""

    centre: Array  # The median.
    spread: Array  # The upper quartile of the deviations from it that are more than rounding; lower if there are few.
    step: Array  # The least of those deviations, which is the unit of a column of whole numbers.
    attached: Bounds  # The cells outside it are detached.
    not_stray: Bounds  # The cells outside it are strays.


def describe_columns(rows: Rows, stray_weight: Array) -> ColumnSummary:
    """Describe each column. Detached cells on one side of it are strays if they weigh at most `stray_weight`."""
    total, p = rows.weights.sum(), rows.X.shape[1]
    values = sum_in_blocks(lambda X: X.T, rows.X, rows.weights, p)
    centre = median(values, total)

    rounding = Ranges.of(rows.X, rows.weights).tolerance(centre)
    deviations = sum_in_blocks(lambda X: jnp.abs(X - centre).T, rows.X, rows.weights, p)
    step, _ = extent(deviations, rounding, jnp.full_like(centre, jnp.inf))
    moved = total_weight(deviations, lambda size: size > rounding[:, None])
    # The weight beyond the spread: a quarter of the cells that moved, or in a sparse column up to three quarters.
    suspect = jnp.clip(CODES * total, moved / 4, 3 * moved / 4)
    spread = select(deviations, share_of(total - suspect, 1))
    spread = jnp.where(spread > rounding, spread, 1)

    def weight_beyond(bounds: Array) -> Array:
        below = total_weight(values, lambda x: x < (centre - bounds[0])[:, None])
        above = total_weight(values, lambda x: x > (centre + bounds[1])[:, None])
        return jnp.stack([below, above])

    gaps = find_gaps(weight_beyond, CLEARANCE * jnp.stack([spread, spread]), GAP, stray_weight)
    attached, not_stray = (Bounds(centre - down, centre + up) for down, up in gaps)
    return ColumnSummary(centre, spread, jnp.minimum(step, spread), attached, not_stray)
