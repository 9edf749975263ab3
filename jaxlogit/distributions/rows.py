"""The empirical distribution of weighted rows."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from ..numerics.pytree import Record, static
from ..numerics.status import Status, first_failure, largest_value, require, valid_or, zero_if_invalid
from ..numerics.weighted import thin


class Rows(Record):
    """Points with labels and counts. Cells of absent rows may hold anything: `zero_if_invalid` before use."""

    X: Array  # (n, p)
    y: Array  # (n,); 0 or 1 once checked
    weights: Array  # (n,)
    offset: Array | None = None  # (n,)

    @classmethod
    def single(cls, x: Array, y: Array, offset: Array | None = None) -> Self:
        """The point mass Δ(x, y)."""
        return cls(x[None], y[None], jnp.ones(1, x.dtype), None if offset is None else offset[None])

    def join(self, other: "Rows") -> Self:
        return jax.tree.map(lambda a, b: jnp.concatenate([a, b]), self, other)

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
    """The variables that underlie the columns of X; see `Empirical.variables`."""
    return zero_if_invalid(X) if variables is None else zero_if_invalid(X) @ variables


class Empirical(Record):
    """Rows, with the facts about them that the linear predictor and the distances need."""

    rows: Rows
    candidates: Array | None = None  # (p,), the columns that distances may use
    variables: Array | None = None  # (p, p); if given, leverage rules measure X @ variables in place of X
    intercept: bool = static(default=True)

    @property
    def width(self) -> int:
        return self.rows.X.shape[-1]

    @property
    def size(self) -> Array:
        total = self.rows.weights.sum()
        return valid_or(total > 0, total, 1.0)

    @property
    def evidence(self) -> Array:
        """How many rows a test of significance may count on: `size`, or Kish's number if the weights are shares."""
        shares = self.probabilities().weights
        return jnp.maximum(self.size, 1 / jnp.maximum(shares @ shares, jnp.finfo(shares.dtype).tiny))

    def counts_status(self) -> Array:
        """A failure if the weights cannot be counts: enough rows for a fit, with too little weight for one."""
        least = self.width + 2  # One more than the coefficients.
        shares = (self.size < least) & ((self.rows.weights > 0).sum() >= least)
        return require(~shares, Status.NOT_COUNTS)

    def probabilities(self) -> Rows:
        return self.rows.replace(weights=self.rows.weights / self.size)

    def measured(self) -> Self:
        """The sample as a leverage rule sees it."""
        if self.variables is None:
            return self
        return self.replace(
            rows=self.rows.replace(X=measure(self.rows.X, self.variables)), candidates=None, variables=None
        )

    def labels(self) -> Array:
        """The smaller and the larger label among the rows that are present."""
        y, present = self.rows.y, self.rows.weights > 0
        return jnp.stack([jnp.where(present, y, jnp.inf).min(), jnp.where(present, y, -jnp.inf).max()])

    def checked(self) -> tuple[Self, Array]:
        """The same rows with labels 0 and 1 and harmless weights, and what is wrong with them."""
        rows, (low, high) = self.rows, self.labels()
        present, finite = rows.weights > 0, finite_rows(rows.X) & jnp.isfinite(rows.y)
        if rows.offset is not None:
            finite &= finite_rows(rows.offset[:, None])
        third = present & (rows.y != low) & (rows.y != high)
        faults = jnp.where(third, jnp.int32(Status.BAD_LABELS), jnp.int32(Status.ONE_CLASS))
        faults = jnp.where(rows.weights < 0, jnp.int32(Status.NEGATIVE_WEIGHT), faults)
        faults = jnp.where(~jnp.isfinite(rows.weights) | (present & ~finite), jnp.int32(Status.NON_FINITE), faults)
        fault = faults.min()  # ONE_CLASS stands for no fault of a single row.
        soft = (low >= 0) & (high <= 1) & (low < high) & ((low > 0) | (high < 1))  # Probabilities, not labels.
        status = require((fault == Status.ONE_CLASS) & (low < high), fault)
        status = first_failure(status, require(~soft, Status.BAD_LABELS))
        clean = rows.replace(
            y=(rows.y == high).astype(rows.X.dtype),
            weights=valid_or(faults == Status.ONE_CLASS, rows.weights, 0.0),
            offset=None if rows.offset is None else zero_if_invalid(rows.offset),
        )
        return self.replace(rows=clean), status

    def contaminated(self, point: Rows, share: Array) -> Self:
        """(1 − share)·self + share·point, at the same total count."""
        kept = self.rows.replace(weights=self.rows.weights * (1 - share))
        added = point.replace(weights=point.weights * share * self.rows.weights.sum())
        return self.replace(rows=kept.join(added))
