"""What an estimator decided about each row of a sample: its weight, and why it was set aside if it was.

A stage's search reports these decisions, and a `Fit` shows them to the user.
"""

import enum
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array


class Reason(enum.IntEnum):
    """Why a row was set aside. `Fit.reasons` holds one of these codes for each row.

    A row is *detached* if a gap separates it from the other rows. Only `robust()` looks for gaps.

    Attributes:
        KEPT: The row was not set aside.
        DETACHED_CELL: One of its cells is detached from the other values of that column.
        DETACHED_ROW: Its robust distance is detached from those of the other rows.
        BEYOND_CUTOFF: It lies beyond the cut-off of a leverage rule, or the one that `robust()` chose.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> X[0, 0] = 999
        >>> jaxlogit.Reason(jaxlogit.fit(X, y, jaxlogit.robust()).reasons[0]).name
        'DETACHED_CELL'
    """

    KEPT = 0
    DETACHED_CELL = 1
    DETACHED_ROW = 2
    BEYOND_CUTOFF = 3

    def describe(self, column: str) -> str:
        """Put the reason into words.

        Args:
            column: The name of the column that holds the detached cell. The other reasons ignore it.

        Returns:
            The phrase that `Fit.set_aside` shows.

        Example:
            >>> jaxlogit.Reason.DETACHED_CELL.describe("age")
            'age is detached from its other values'
        """
        return {
            Reason.KEPT: "kept",
            Reason.DETACHED_CELL: f"{column} is detached from its other values",
            Reason.DETACHED_ROW: "detached from the other rows in distance",
            Reason.BEYOND_CUTOFF: "beyond the cut-off",
        }[self]


class RowDecisions(NamedTuple):
    """The weight that a search gave each row of its sample, and why. Each field has shape (n,).

    Attributes:
        weights: The factor on the row's weight, which is 0 if the row is set aside.
        reasons: The `Reason` for which the row is set aside.
        detachment: The `Reason` for which the row is detached, whether or not it was kept.
        detached_column: The column of its detached cell.
    """

    weights: Array
    reasons: Array
    detachment: Array | None = None
    detached_column: Array | None = None

    @classmethod
    def of(cls, weights: Array) -> Self:
        """Return the decisions of a plain weighting, for which a row of weight zero is beyond the cut-off."""
        reasons = jnp.where(weights > 0, jnp.int8(Reason.KEPT), jnp.int8(Reason.BEYOND_CUTOFF))
        return cls(weights, reasons)
