"""The distribution of weighted rows. It is the form in which compiled code gets a `Sample`."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from ..numerics.blocks import sum_in_blocks
from ..numerics.pytree import Record, static
from ..numerics.status import Status, first_failure, require, zero_if_invalid
from .base import Breakpoints, Distribution, apply_row_weights
from .design import Design
from .response import LABELS, Response
from .rows import Rows, measure


class Empirical(Record, Distribution):
    """Rows whose weights are counts, and what a fit needs to know about their columns."""

    rows: Rows
    response: Response = LABELS
    design_effect: Array | None = None  # The factor by which sampling weights inflate a variance.
    distance_columns: Array | None = None  # (p,), the columns that distances may use
    variables: Array | None = None  # (p, p); if given, leverage rules measure X @ variables in place of X
    padding_columns: Array | None = None  # (p,), the columns of zeros that only pad the table
    intercept: bool = static(default=True)
    continuous: bool = static(default=False)  # The rows stand for a continuous law, whatever their labels.
    radial_dimensions: int = static(default=0)

    @classmethod
    def standing_for(cls, distribution: Distribution) -> Empirical:
        """Return a sample with labels 0 and 1 on which to search: the data themselves, or else a model's lattice."""
        rows = distribution.representative_rows()
        if isinstance(distribution, Empirical):
            return distribution.replace(rows=rows, response=LABELS)
        return cls(rows, continuous=True, radial_dimensions=distribution.radial_dimensions)

    def with_rows(self, rows: Rows) -> Self:
        return self.replace(rows=rows)

    @property
    def width(self) -> int:
        return self.rows.X.shape[-1] - (self.radial_dimensions > 0)

    @property
    def has_offset(self) -> bool:
        return self.rows.offset is not None

    @property
    def size(self) -> Array:
        return self.rows.size

    def probabilities(self) -> Rows:
        return self.rows.probabilities()

    @property
    def effective_size(self) -> Array:
        """How many rows a test of significance may count on: `size`, or Kish's number if the weights are shares."""
        if self.design_effect is not None:
            return self.size / self.design_effect
        shares = self.probabilities().weights
        return jnp.maximum(self.size, 1 / jnp.maximum(shares @ shares, jnp.finfo(shares.dtype).tiny))

    def counts_status(self) -> Array:
        """A failure if the weights cannot be counts: enough rows for a fit, with too little weight for one."""
        least = (
            self.width + 2 - (0 if self.padding_columns is None else self.padding_columns.sum())
        )  # One more than the coefficients.
        shares = (self.size < least) & ((self.rows.weights > 0).sum() >= least)
        return require(~shares, Status.NOT_COUNTS)

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        return apply_row_weights(breakpoints.rule, self.representative_rows().probabilities())

    def expectation(self, total: Callable[[Rows], Any], breakpoints: Breakpoints) -> Any:
        """A block at a time, the rule's weights too, so that no derivative holds a copy of all the rows."""
        rows = self.representative_rows().probabilities()
        over = sum_in_blocks(lambda block: block, rows, rows.weights, self.width + 1)
        return over(lambda block, weights: total(apply_row_weights(breakpoints.rule, block.replace(weights=weights))))

    def representative_rows(self) -> Rows:
        return self.with_hard_labels(self.rows)

    def with_hard_labels(self, rows: Rows) -> Rows:
        return self.response.with_hard_labels(rows)

    def design(self) -> Design:
        return Design.of_rows(self.rows, self.intercept).replace(padding_columns=self.padding_columns)

    def measured(self) -> Self:
        """The sample as a leverage rule sees it."""
        if self.variables is None:
            return self
        rows = self.rows.replace(X=measure(self.rows.X, self.variables))
        return self.replace(rows=rows, distance_columns=None, variables=None)

    def labels(self) -> Array:
        return self.response.codes(self.rows)

    def events(self, y: Array) -> tuple[Array, Array]:
        return self.response.events(y, self.labels())

    def checked(self) -> tuple[Self, Array]:
        codes = self.labels()
        rows, status = self.rows.checked(*self.response.events(self.rows.y, codes))
        if not self.continuous:
            status = first_failure(status, self.response.status(rows, codes))
        return self.with_rows(rows), status

    def mixed(self, other: Distribution, share: Array) -> Self:
        """With `PointMasses`. The total count stays the same."""
        added = other.nodes(Breakpoints()).scaled(share * self.rows.weights.sum())
        return self.with_rows(self.rows.scaled(1 - share).join(added))


class PointMasses(Record, Distribution):
    """Rows whose weights sum to one. Unlike a sample, they may be of one class."""

    rows: Rows

    @property
    def width(self) -> int:
        return self.rows.X.shape[-1]

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        return apply_row_weights(breakpoints.rule, self.rows)

    @property
    def atoms(self) -> Rows:
        return self.rows

    def misclassified(self, params: Array) -> Array:
        return self.rows.misclassified(params)

    def representative_rows(self) -> Rows:
        return self.rows

    def checked(self) -> tuple[Self, Array]:
        y = self.rows.y
        rows, status = self.rows.checked(jnp.asarray(y == 1, self.rows.X.dtype), (y == 0) | (y == 1))
        return self.replace(rows=rows.replace(X=zero_if_invalid(rows.X))), status

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        chosen = jax.random.choice(key, len(self.rows.y), (n,), p=self.rows.weights)
        return self.rows.X[chosen], self.rows.y[chosen] == 1
