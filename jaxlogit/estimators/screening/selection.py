"""Which rows the default rule keeps, and why the others go."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from ...distributions.base import RowRule
from ...distributions.ellipsoids import Ellipsoids
from ...distributions.rows import Rows
from ...numerics.blocks import map_blocks
from ...numerics.pytree import Record
from ..stage import Reason


def no_bound(like: Array) -> Array:
    """A bound that nothing exceeds. It is finite, as all that a search returns must be."""
    return jnp.full_like(like, jnp.finfo(like.dtype).max)


def stray_columns(values: Array, low: Array, high: Array) -> Array:
    """For each of the rows (n, p), the first column that is outside its range, or p if none is."""
    p = len(low)
    return jnp.where((values < low) | (values > high), jnp.arange(p, dtype=jnp.int32), p).min(-1)


def reasons_for(detached_cell: Array, detached_row: Array, beyond_cutoff: Array) -> Array:
    """The first `Reason` that holds for each row."""
    reasons = jnp.where(beyond_cutoff, jnp.int8(Reason.BEYOND_CUTOFF), jnp.int8(Reason.KEPT))
    reasons = jnp.where(detached_row, jnp.int8(Reason.DETACHED_ROW), reasons)
    return jnp.where(detached_cell, jnp.int8(Reason.DETACHED_CELL), reasons)


class Selection(Record, RowRule):
    """A region of x: a box, and within it the points near either of two centres.

    It ignores the labels, which keeps a fit Fisher consistent.
    """

    low: Array  # (p,)
    high: Array
    ellipsoids: Ellipsoids
    cutoff2: Array  # The squared distance within which rows are kept.
    ml_fit: Array  # The coefficients of ML on those rows.

    hard = True

    def weights(self, rows: Rows) -> Array:
        def block(X: Array) -> Array:
            values = self.ellipsoids.measured(X)
            inside = ((self.low <= values) & (values <= self.high)).all(-1)
            return inside & (self.ellipsoids.distances2(X) <= self.cutoff2)

        return map_blocks(block, rows.X, rows.X.shape[1]).astype(rows.weights.dtype)

    def lifted(self, low: Array, high: Array, distance: Array) -> Self:
        """The region without its bounds wherever these masks hold."""
        return self.replace(
            low=jnp.where(low, -no_bound(self.low), self.low),
            high=jnp.where(high, no_bound(self.high), self.high),
            cutoff2=jnp.where(distance, no_bound(self.cutoff2), self.cutoff2),
        )

    def open_ended(self, nodes: Rows) -> Self:
        """Lift each bound that has no weight beyond it: it marks the end of the nodes, and their law has none."""
        present, beyond = nodes.weights > 0, self.ellipsoids.distances2(nodes.X) > self.cutoff2
        return self.lifted(~(present @ (self.low > nodes.X)), ~(present @ (self.high < nodes.X)), ~(present @ beyond))
