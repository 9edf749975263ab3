"""The two ways to read the y of a sample: as one of two labels for each row, or as a probability of the event.

Estimators see only rows with the labels 0 and 1. A `Response` makes those from the user's y in compiled code, and
checks it. Labels that are not numbers have been given numerical codes before that, on the host.
"""

import jax.numpy as jnp
from jax import Array

from ..numerics.pytree import Record
from ..numerics.status import Status, first_failure, require, valid_or
from .rows import Rows


class Response(Record):
    """How to read a sample's y."""

    def codes(self, rows: Rows) -> Array:
        """Return the values (2,) that stand for the two classes in `rows.y`. The second is the event."""
        raise NotImplementedError

    def events(self, y: Array, codes: Array) -> tuple[Array, Array]:
        """Return the share of the event in each value of y, and whether that value is valid."""
        raise NotImplementedError

    def status(self, rows: Rows, codes: Array) -> Array:
        """Return a failure unless both classes are present. The rows' y holds their `events` already."""
        raise NotImplementedError

    def with_hard_labels(self, rows: Rows) -> Rows:
        """Return rows with the same distribution, whose labels are all 0 or 1."""
        raise NotImplementedError


class Labels(Response):
    """A y that holds two numbers, of which the larger is the event."""

    def codes(self, rows: Rows) -> Array:
        present = rows.weights > 0
        lowest = jnp.where(present, rows.y, jnp.inf).min()
        highest = jnp.where(present, rows.y, -jnp.inf).max()
        return jnp.stack([lowest, highest])

    def events(self, y: Array, codes: Array) -> tuple[Array, Array]:
        other, event = codes
        return jnp.asarray(y == event, event.dtype), (y == other) | (y == event)

    def status(self, rows: Rows, codes: Array) -> Array:
        low, high = codes
        are_probabilities = (low >= 0) & (high <= 1) & ((low > 0) | (high < 1))  # The user forgot `soft=True`.
        return first_failure(require(low < high, Status.ONE_CLASS), require(~are_probabilities, Status.BAD_LABELS))

    def with_hard_labels(self, rows: Rows) -> Rows:
        return rows


class Probabilities(Response):
    """A y that holds probabilities. A row is an event with that share of its weight, and a non-event with the rest."""

    def codes(self, rows: Rows) -> Array:
        return jnp.arange(2, dtype=rows.X.dtype)

    def events(self, y: Array, codes: Array) -> tuple[Array, Array]:
        valid = (y >= 0) & (y <= 1)
        return valid_or(valid, y, 0.0), valid

    def status(self, rows: Rows, codes: Array) -> Array:
        class_weights = rows.weights @ rows.classes.T
        return require((class_weights > 0).all(), Status.ONE_CLASS)

    def with_hard_labels(self, rows: Rows) -> Rows:
        return rows.with_both_labels(rows.classes)


LABELS = Labels()
