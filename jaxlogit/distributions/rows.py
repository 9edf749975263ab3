"""Weighted, labelled points: the rows of a sample, or the nodes of a quadrature rule."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from ..numerics.pytree import Record
from ..numerics.status import Status, largest_value, require, valid_or, zero_if_invalid
from ..numerics.thinning import thin


class Groups(NamedTuple):
    """For successes out of trials, the group that each row belongs to. Both fields have shape (n,)."""

    share: Any  # Of its trials that are successes.
    trials: Any


class Rows(Record):
    """Points with labels and weights. A row of weight zero may hold anything, NaN included."""

    X: Array  # (n, p)
    y: Array  # (n,), 0 or 1
    weights: Array  # (n,)
    offset: Array | None = None  # (n,)
    groups: Groups | None = None
    targets: Any = None  # What a loss needs of each row, if that is more than its label: a pytree of arrays (n,).

    @classmethod
    def single(cls, x: Array, y: Array, offset: Array | None = None) -> Self:
        """The point mass Δ(x, y)."""
        return cls(x[None], y[None], jnp.ones(1, x.dtype), None if offset is None else offset[None])

    @property
    def classes(self) -> Array:
        """The indicators of class 0 and class 1, shape (2, n)."""
        return jnp.stack([1 - self.y, self.y])

    @property
    def loss_targets(self) -> Any:
        """The second argument of a loss: the `targets`, or else the labels."""
        return self.y if self.targets is None else self.targets

    @property
    def size(self) -> Array:
        """The total weight, or 1 if there is none."""
        total = self.weights.sum()
        return valid_or(total > 0, total, 1.0)

    def probabilities(self) -> Self:
        """The same points, with weights that sum to one."""
        return self.replace(weights=self.weights / self.size)

    def scaled(self, factors: Array | float) -> Self:
        """The same points, with their weights multiplied."""
        return self.replace(weights=self.weights * factors)

    def join(self, other: Rows) -> Self:
        pair = (self, other) if self.groups is None and other.groups is None else (self.grouped(), other.grouped())
        return jax.tree.map(lambda a, b: jnp.concatenate([a, b]), *pair)

    def grouped(self) -> Self:
        """With `groups`. Without them, each row is one trial."""
        return self if self.groups is not None else self.replace(groups=Groups(self.y, jnp.ones_like(self.y)))

    def with_both_labels(self, chances: Array) -> Self:
        """Each row twice in succession, with labels 0 and 1, and its weight split by the `chances` (2, n)."""
        twice = jax.tree.map(lambda leaf: jnp.repeat(leaf, 2, 0), self)
        return twice.replace(y=jnp.tile(jnp.arange(2, dtype=self.y.dtype), len(self.y))).scaled(chances.T.ravel())

    def checked(self, events: Array, known: Array) -> tuple[Self, Array]:
        """The rows with `events` for labels and no weight on a bad row, and their status. `known` marks good labels."""
        present, finite = self.weights > 0, finite_rows(self.X) & jnp.isfinite(self.y)
        if self.offset is not None:
            finite &= finite_rows(self.offset[:, None])

        # Each row gets its gravest fault, which has the lowest code.
        sound = jnp.int32(max(Status) + 1)
        faults = jnp.where(present & ~known, jnp.int32(Status.BAD_LABELS), sound)
        faults = jnp.where(self.weights < 0, jnp.int32(Status.NEGATIVE_WEIGHT), faults)
        faults = jnp.where(~jnp.isfinite(self.weights) | (present & ~finite), jnp.int32(Status.NON_FINITE), faults)
        weights = valid_or(faults == sound, self.weights, 0.0)
        offset = None if self.offset is None else zero_if_invalid(self.offset)
        return self.replace(y=events, weights=weights, offset=offset), require(faults.min() == sound, faults.min())

    def misclassified(self, params: Array) -> Array:
        """The weight of the rows whose label is not that of the rule "score above zero"."""
        return self.weights @ ((params[0] + self.X @ params[1:] > 0) != (self.y == 1))

    def thinned(self, size: int) -> Self:
        """At most about `size` rows that stand for all, half from each class."""
        if len(self.y) <= size + 2:
            return self
        half = size // 2 | 1  # Odd, so that it does not resonate with alternating rows.
        picks = [thin(self.weights * share, half) for share in (1 - self.y, self.y)]
        index, weights = (jnp.concatenate(parts) for parts in zip(*picks, strict=True))
        return jax.tree.map(lambda leaf: leaf[index], self).replace(weights=weights)


def finite_rows(X: Array) -> Array:
    """Which rows hold only finite cells within the accepted range, in one matrix product."""
    overflow = float(jnp.finfo(X.dtype).max) / largest_value(X.dtype)
    return jnp.isfinite(X @ jnp.full(X.shape[-1], overflow, X.dtype))


def measure(X: Array, variables: Array | None) -> Array:
    """The variables that underlie the columns of X; see `Sample.variables`."""
    return zero_if_invalid(X) if variables is None else zero_if_invalid(X) @ variables
