"""Weighted, labelled points, which are the rows of a sample or the nodes of a quadrature rule.

Every expectation in the library is a weighted sum over `Rows`, so a stage's code is the same for data and for a model.
Compiled code cannot change a shape, so a row is removed by giving it the weight zero. Such a row is called absent.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from ..numerics.linalg import contract
from ..numerics.pytree import Record, static
from ..numerics.status import Status, largest_value, require, valid_or, zero_if_invalid
from ..numerics.thinning import thin
from .linear_rule import linear_scores, predicted_class

_PUBLIC = "X", "y", "weights", "offset", "class_count", "classes", "size", "probabilities", "scaled"


class Groups(NamedTuple):
    """For data that count successes out of trials, the group that each row stands for."""

    share: Any  # (n,), the share of the group's trials that are successes.
    trials: Any  # (n,), the number of its trials.


class Rows(Record, public=_PUBLIC):
    """Points with labels and weights, over which a stage sums its equations.

    They are the rows of a sample, or the quadrature nodes of a model. A row of weight zero may hold anything, NaN
    included. Some nodes of a model may have negative weights.

    Attributes:
        X: The covariates (n, p), without a column for the intercept.
        y: The labels (n,), as the floats 0 and 1, or with K classes 0 to K − 1.
        weights: The weight (n,) of each row.
        offset: What each row adds to its linear score (n,), or None.
        class_count: The number K of classes, which is 2 by default.

    Example:
        >>> X = jnp.array([[1.0], [2.0], [4.0]])
        >>> rows = jaxlogit.extend.Rows(X, y=jnp.array([0.0, 1.0, 1.0]), weights=jnp.array([2.0, 1.0, 1.0]))
        >>> print(rows.probabilities().weights @ rows.X)
        [2.]
        >>> print(rows.classes @ rows.weights)
        [2. 2.]
    """

    X: Array
    y: Array
    weights: Array
    offset: Array | None = None
    groups: Groups | None = None
    targets: Any = None  # What a loss needs of each row, if that is more than its label: a pytree of arrays (n,).
    # For quadrature nodes that do not follow a loss's kinks, the width (n,) in log odds to which it should blur them.
    blur: Array | None = None
    class_count: int = static(default=2)

    @classmethod
    def single(cls, x: Array, y: Array, offset: Array | None = None, class_count: int = 2) -> Self:
        """Return the point mass at x (p,) with the label y."""
        offsets = None if offset is None else offset[None]
        return cls(x[None], y[None], jnp.ones(1, x.dtype), offsets, class_count=class_count)

    @property
    def classes(self) -> Array:
        """The indicator of each class, shape (K, n)."""
        return indicators(self.y, self.class_count)

    @property
    def loss_targets(self) -> Any:
        """The second argument of a loss: the `targets`, or else the labels."""
        return self.y if self.targets is None else self.targets

    @property
    def size(self) -> Array:
        """The total weight. It is 1 if there is none, so it is safe to divide by."""
        total = self.weights.sum()
        return valid_or(total > 0, total, 1.0)

    def probabilities(self) -> Self:
        """Scale the weights so that they sum to one.

        Returns:
            The same points with the new weights.

        Example:
            >>> X, y = np.array([[1.0], [2.0]]), np.array([0.0, 1.0])
            >>> rows = jaxlogit.extend.Rows(X, y, weights=np.array([3.0, 1.0]))
            >>> print(rows.probabilities().weights)
            [0.75 0.25]
        """
        return self.replace(weights=self.weights / self.size)

    def scaled(self, factors: Array | float) -> Self:
        """Multiply the weights.

        Args:
            factors: One number, or one for each row (n,).

        Returns:
            The same points with the new weights.

        Example:
            >>> X, y = np.array([[1.0], [2.0]]), np.array([0.0, 1.0])
            >>> rows = jaxlogit.extend.Rows(X, y, weights=np.array([3.0, 1.0]))
            >>> print(rows.scaled(rows.y == 1).weights)
            [0. 1.]
        """
        return self.replace(weights=self.weights * factors)

    def join(self, other: Rows) -> Self:
        """Return these rows followed by the others. If either has `groups` or a `blur`, so has the result."""
        pair: list[Rows] = [self, other]
        if any(rows.groups is not None for rows in pair):
            pair = [rows.grouped() for rows in pair]
        if any(rows.blur is not None for rows in pair):
            pair = [rows.replace(blur=jnp.zeros_like(rows.weights)) if rows.blur is None else rows for rows in pair]
        return jax.tree.map(lambda first, second: jnp.concatenate([first, second]), *pair)

    def grouped(self) -> Self:
        """Return the rows with `groups`. If they had none, each row is a group of one trial."""
        return self if self.groups is not None else self.replace(groups=Groups(self.y, jnp.ones_like(self.y)))

    def with_each_label(self, chances: Array) -> Self:
        """Repeat each row with the labels 0 to K − 1 in turn, and split its weight by their `chances` (K, n)."""
        repeated = jax.tree.map(lambda leaf: jnp.repeat(leaf, self.class_count, 0), self)
        labels = jnp.tile(jnp.arange(self.class_count, dtype=self.y.dtype), len(self.y))
        return repeated.replace(y=labels).scaled(chances.T.ravel())

    def checked(self, events: Array, known: Array) -> tuple[Self, Array]:
        """Check a user's rows, and make the bad ones absent.

        Args:
            events: The labels as `Response.events` has converted them.
            known: Whether each original label (n,) was valid.

        Returns:
            The rows with `events` for labels and no weight on a bad row, and the status of the gravest fault.
        """
        present = self.weights > 0
        finite = finite_rows(self.X) & jnp.isfinite(self.y).reshape(len(self.y), -1).all(1)
        if self.offset is not None:
            finite &= finite_rows(self.offset[:, None])

        # Each row gets its gravest fault, which has the lowest code.
        no_fault = jnp.int32(max(Status) + 1)
        faults = jnp.where(present & ~known, jnp.int32(Status.BAD_LABELS), no_fault)
        faults = jnp.where(self.weights < 0, jnp.int32(Status.NEGATIVE_WEIGHT), faults)
        faults = jnp.where(~jnp.isfinite(self.weights) | (present & ~finite), jnp.int32(Status.NON_FINITE), faults)

        weights = valid_or(faults == no_fault, self.weights, 0.0)
        offset = None if self.offset is None else zero_if_invalid(self.offset)
        status = require(faults.min() == no_fault, faults.min())
        return self.replace(y=events, weights=weights, offset=offset), status

    def misclassified(self, params: Array) -> Array:
        """Return the weight of the rows that do not have the class with the highest score. Offsets are not used."""
        return self.weights @ (predicted_class(linear_scores(params, self.X), self.class_count) != self.y)

    def thinned(self, size: int) -> Self:
        """Return at most about `size` rows that stand for all, equally many from each class, which keeps its weight."""
        if len(self.y) <= size + self.class_count:
            return self
        per_class = size // self.class_count | 1  # Odd, so that it does not resonate with alternating rows.
        picks = jax.vmap(lambda in_class: thin(self.weights * in_class, per_class))(self.classes)
        index, weights = (by_class.ravel() for by_class in picks)
        return jax.tree.map(lambda leaf: leaf[index], self).replace(weights=weights)


def indicators(y: Array, class_count: int) -> Array:
    """Return the share (K, n) that each class has in each row, given the labels (n,) or else soft targets.

    The soft targets of two classes are the event's shares (n,). Those of more classes have the shape (n, K).
    """
    if class_count == 2:
        return jnp.stack([1 - y, y])
    if y.ndim == 2:
        return y.T
    return jnp.asarray(y == jnp.arange(class_count, dtype=y.dtype)[:, None], y.dtype)


def finite_rows(X: Array) -> Array:
    """Say which rows of X (..., p) hold only finite cells within the accepted range.

    One matrix product does it. The cells are multiplied by a factor that makes those beyond the range overflow.
    """
    factor = float(jnp.finfo(X.dtype).max) / largest_value(X.dtype)
    return jnp.isfinite(contract(X, jnp.full(X.shape[-1], factor, X.dtype), axis=-1))


def measure(X: Array, variables: Array | None) -> Array:
    """Return the values on which robust distances are measured: X (n, p), or X @ variables if that matrix is given.

    The matrix recovers the variables that underlie a formula's columns. Invalid cells of X count as zero.
    """
    return zero_if_invalid(X) if variables is None else zero_if_invalid(X) @ variables
