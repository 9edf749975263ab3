"""The two ways to read the y of a sample: as a label for each row, or as probabilities of the classes.

Estimators see only rows with the labels 0 to K − 1, for K classes. A `Response` makes those from the user's y in
compiled code, and checks it. Labels that are not numbers have been given numerical codes before that, on the host.
"""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from ..numerics.pytree import Record, static
from ..numerics.status import Status, first_failure, require, valid_or
from .rows import Rows, indicators

SUM_TOLERANCE = 5e-3  # A few probabilities that were rounded to three digits may miss a sum of one by this much.


class Response(Record):
    """How to read a sample's y."""

    def codes(self, rows: Rows) -> Array:
        """Return the values (K,) that stand for the classes in `rows.y`, in order. Of two, the event is second."""
        raise NotImplementedError

    def events(self, y: Array, codes: Array) -> tuple[Array, Array]:
        """Convert y to what estimators see, the labels 0 to K − 1 or else their shares, and say which are valid."""
        raise NotImplementedError

    def from_labels(self, y: Array, class_count: int) -> Array:
        """Return the y of added points, which is one number for each, in the form that the sample's own y has."""
        return y

    def status(self, rows: Rows, codes: Array) -> Array:
        """Return a failure unless every class is present. The rows' y holds their `events` already."""
        failure = Status.ONE_CLASS if rows.class_count == 2 else Status.MISSING_CLASS
        return require((rows.classes @ rows.weights > 0).all(), failure)

    @property
    def converted(self) -> Self:
        """The way to read y once it holds its `events`."""
        return self

    def with_hard_labels(self, rows: Rows) -> Rows:
        """Return rows with the same distribution, whose labels are all among 0 to K − 1."""
        raise NotImplementedError


class Labels(Response):
    """A y that holds one number for each class.

    Attributes:
        order: Those numbers in the order of the classes, if the user gave one. Otherwise they are in rising order.
    """

    order: tuple[float, ...] | None = static(default=None)

    def codes(self, rows: Rows) -> Array:
        if self.order is not None:
            return jnp.array(self.order, rows.y.dtype)
        present = rows.weights > 0
        y = lax.stop_gradient(rows.y)
        if rows.class_count == 2:
            return jnp.stack([jnp.where(present, y, jnp.inf).min(), jnp.where(present, y, -jnp.inf).max()])

        def next_code(last: Array, _: None) -> tuple[Array, Array]:
            code = jnp.where(present & (y > last), y, jnp.inf).min()
            return code, code

        # Nothing is sorted, so sharded rows stay put. If there are too few labels, the last codes are infinite.
        below_all = jnp.full_like(y.min(), -jnp.inf)
        return lax.scan(next_code, below_all, length=rows.class_count)[1]

    def events(self, y: Array, codes: Array) -> tuple[Array, Array]:
        if len(codes) == 2:
            other, event = codes
            return jnp.asarray(y == event, event.dtype), (y == other) | (y == event)
        positions = jnp.where(y[..., None] == codes, jnp.arange(len(codes), dtype=codes.dtype), -1).max(-1)
        return jnp.maximum(positions, 0), positions >= 0

    def status(self, rows: Rows, codes: Array) -> Array:
        if self.order is not None or rows.class_count > 2:
            return super().status(rows, codes)
        low, high = codes
        are_probabilities = (low >= 0) & (high <= 1) & ((low > 0) | (high < 1))  # The user forgot `soft=True`.
        return first_failure(require(low < high, Status.ONE_CLASS), require(~are_probabilities, Status.BAD_LABELS))

    @property
    def converted(self) -> Self:
        return self.replace(order=None)

    def with_hard_labels(self, rows: Rows) -> Rows:
        return rows


class Probabilities(Response):
    """A y that holds probabilities, which split each row's weight among the classes.

    With two classes, y (n,) holds the probability of the event. With more, y (n, K) holds that of each class.
    """

    def codes(self, rows: Rows) -> Array:
        return jnp.arange(rows.class_count, dtype=rows.X.dtype)

    def events(self, y: Array, codes: Array) -> tuple[Array, Array]:
        valid = (y >= 0) & (y <= 1)
        if len(codes) == 2:
            return valid_or(valid, y, 0.0), valid
        valid = valid.all(-1) & (jnp.abs(y.sum(-1) - 1) <= SUM_TOLERANCE)
        shares = valid_or(valid[..., None], y, 1.0)
        return shares / shares.sum(-1, keepdims=True), valid

    def from_labels(self, y: Array, class_count: int) -> Array:
        if class_count == 2:  # Then the one number is a soft target itself.
            return y
        return indicators(y.ravel(), class_count).T.reshape(*y.shape, class_count)

    def with_hard_labels(self, rows: Rows) -> Rows:
        return rows.with_each_label(rows.classes)


LABELS = Labels()
