"""Which rows the default rule keeps, and why the others go."""

import enum
from typing import Self

import jax.numpy as jnp
from jax import Array

from ...distributions.ellipsoids import Ellipsoids, squared_norms
from ...numerics.blocks import map_blocks
from ...numerics.pytree import Record


class Reason(enum.IntEnum):
    """Why a row was set aside. `Fit.reasons` holds these codes."""

    KEPT = 0
    DETACHED_CELL = 1
    DETACHED_ROW = 2
    BEYOND_CUTOFF = 3

    def describe(self, column: str) -> str:
        return {
            Reason.KEPT: "kept",
            Reason.DETACHED_CELL: f"{column} is detached from its other values",
            Reason.DETACHED_ROW: "detached from the other rows in distance",
            Reason.BEYOND_CUTOFF: "beyond the cut-off",
        }[self]


def no_bound(like: Array) -> Array:
    """A bound that nothing exceeds. It is finite, as all that a search returns must be."""
    return jnp.full_like(like, jnp.finfo(like.dtype).max)


def stray_columns(values: Array, low: Array, high: Array) -> Array:
    """For each of the rows (n, p), the first column that is outside its range, or p if none is."""
    p = len(low)
    return jnp.where((values < low) | (values > high), jnp.arange(p, dtype=jnp.int32), p).min(-1)


def nearest_distances(ellipsoids: Ellipsoids, X: Array) -> Array:
    """Squared distances to the nearer centre. They ignore the labels, which keeps a fit Fisher consistent."""
    columns = ellipsoids.columns(X)
    return jnp.minimum(*(squared_norms(ellipsoids.residuals(columns, group)) for group in (0, 1)))


def reasons_for(detached_cell: Array, detached_row: Array, beyond_cutoff: Array) -> Array:
    """The first `Reason` that holds for each row."""
    reasons = jnp.where(beyond_cutoff, jnp.int8(Reason.BEYOND_CUTOFF), jnp.int8(Reason.KEPT))
    reasons = jnp.where(detached_row, jnp.int8(Reason.DETACHED_ROW), reasons)
    return jnp.where(detached_cell, jnp.int8(Reason.DETACHED_CELL), reasons)


class Selection(Record):
    """A region of x: a box, and within it the points near either of two centres."""

    low: Array  # (p,)
    high: Array
    ellipsoids: Ellipsoids
    cutoff2: Array  # The squared distance within which rows are kept.

    def keeps(self, X: Array) -> Array:
        def block(X: Array) -> Array:
            values = self.ellipsoids.measured(X)
            inside = ((self.low <= values) & (values <= self.high)).all(-1)
            return inside & (nearest_distances(self.ellipsoids, X) <= self.cutoff2)

        return map_blocks(block, X, X.shape[1])

    def widened(self, low: Array, high: Array, distance: Array) -> Self:
        """The region without its bounds wherever these masks hold."""
        return self.replace(
            low=jnp.where(low, -no_bound(self.low), self.low),
            high=jnp.where(high, no_bound(self.high), self.high),
            cutoff2=jnp.where(distance, no_bound(self.cutoff2), self.cutoff2),
        )


class Verdict(Record):
    """What the default estimator decided."""

    selection: Selection
    reasons: Array  # (n,), a `Reason` for each row
    stray: Array  # (n,), the column of a detached cell, or −1
    flat: Array | bool = False  # BY's loss has no regular minimum on the rows kept, so ML stands in.

    @property
    def kept(self) -> Array:
        return self.reasons == Reason.KEPT
