"""The region of x whose rows the default rule keeps."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from ...distributions.base import RowRule
from ...distributions.ellipsoids import Ellipsoids
from ...distributions.rows import Rows
from ...numerics.blocks import map_blocks
from ...numerics.pytree import Record


def no_bound(like: Array) -> Array:
    """A bound that nothing exceeds. It is finite, as all that a search returns must be."""
    return jnp.full_like(like, jnp.finfo(like.dtype).max)


class KeptRegion(Record, RowRule):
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
