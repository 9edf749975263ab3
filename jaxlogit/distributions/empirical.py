"""The two distributions that consist of finitely many weighted rows, so that an expectation is a plain sum.

`Empirical` is a table of data whose weights are row counts. It is the form in which compiled code gets a `Sample`. It
also holds the lattice that stands for a model while an estimator searches for its start.

`PointMasses` is a contamination: rows whose weights are probabilities, which are mixed into another distribution.
"""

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
    """Rows whose weights are counts, and what a fit needs to know about their columns.

    Attributes:
        rows: The data. Until `checked` has been called, their y is in the user's coding.
        response: Whether y holds labels or probabilities.
        design_effect: The factor by which sampling weights inflate a variance, if there are any.
        distance_columns: Whether robust distances may use each column (p,). None allows all.
        variables: A matrix (p, p). If it is given, leverage rules measure X @ variables in place of X.
        padding_columns: Whether each column (p,) is one of zeros that only pads the table. None if none is.
        intercept: Whether the linear score has an intercept.
        continuous: Whether the rows are a lattice that stands for a model, and not data.
        radial_dimensions: If it is not 0, the last column is the length of a vector in this many dimensions.
    """

    rows: Rows
    response: Response = LABELS
    design_effect: Array | None = None
    distance_columns: Array | None = None
    variables: Array | None = None
    padding_columns: Array | None = None
    intercept: bool = static(default=True)
    continuous: bool = static(default=False)
    radial_dimensions: int = static(default=0)

    # Ways to make one.

    @classmethod
    def standing_for(cls, distribution: Distribution) -> Empirical:
        """Return a sample with hard labels on which to search: the data themselves, or else a model's lattice."""
        rows = distribution.representative_rows()
        if isinstance(distribution, Empirical):
            return distribution.replace(rows=rows, response=LABELS)
        return cls(rows, continuous=True, radial_dimensions=distribution.radial_dimensions)

    def with_rows(self, rows: Rows) -> Self:
        """Return a sample of other rows with the same columns."""
        return self.replace(rows=rows)

    def measured(self) -> Self:
        """Return the sample as a leverage rule sees it, with X @ variables in place of X."""
        if self.variables is None:
            return self
        rows = self.rows.replace(X=measure(self.rows.X, self.variables))
        return self.replace(rows=rows, distance_columns=None, variables=None)

    def mixed(self, other: Distribution, share: Array) -> Self:
        """Return the sample with the `PointMasses` in `other` added as rows. The total count stays the same."""
        added = other.nodes(Breakpoints()).scaled(share * self.rows.weights.sum())
        added = added.replace(y=self.response.from_labels(added.y, self.class_count))
        return self.with_rows(self.rows.scaled(1 - share).join(added))

    # What the sample is like.

    @property
    def width(self) -> int:
        return self.rows.X.shape[-1] - (self.radial_dimensions > 0)

    @property
    def class_count(self) -> int:
        return self.rows.class_count

    @property
    def size(self) -> Array:
        return self.rows.size

    @property
    def effective_size(self) -> Array:
        """How many rows a test of significance may count on.

        With sampling weights it is `size` over their design effect. Otherwise it is `size`, unless Kish's number
        1/Σ share² is larger, as it is if the weights are shares and not counts.
        """
        if self.design_effect is not None:
            return self.size / self.design_effect
        shares = self.probabilities().weights
        return jnp.maximum(self.size, 1 / jnp.maximum(shares @ shares, jnp.finfo(shares.dtype).tiny))

    @property
    def has_offset(self) -> bool:
        return self.rows.offset is not None

    def design(self) -> Design:
        return Design.of_rows(self.rows, self.intercept).replace(padding_columns=self.padding_columns)

    # Expectations.

    def probabilities(self) -> Rows:
        """Return the rows with weights that sum to one."""
        return self.rows.probabilities()

    def representative_rows(self) -> Rows:
        return self.with_hard_labels(self.rows)

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        return apply_row_weights(breakpoints.rule, self.representative_rows().probabilities())

    def expectation(self, total: Callable[[Rows], Any], breakpoints: Breakpoints) -> Any:
        """Sum a block of rows at a time, the rule's weights too, so that no derivative holds a copy of all the rows."""
        rows = self.representative_rows().probabilities()

        def block_total(block: Rows, weights: Array) -> Any:
            return total(apply_row_weights(breakpoints.rule, block.replace(weights=weights)))

        sum_over_blocks = sum_in_blocks(lambda block: block, rows, rows.weights, self.width + 1)
        return sum_over_blocks(block_total)

    # Labels and checks.

    def labels(self) -> Array:
        return self.response.codes(self.rows)

    def events(self, y: Array) -> tuple[Array, Array]:
        return self.response.events(self.response.from_labels(y, self.class_count), self.labels())

    def with_hard_labels(self, rows: Rows) -> Rows:
        return self.response.with_hard_labels(rows)

    def checked(self) -> tuple[Self, Array]:
        codes = self.labels()
        events, valid = self.response.events(self.rows.y, codes)
        rows, status = self.rows.checked(events, valid)
        if not self.continuous:
            status = first_failure(status, self.response.status(rows, codes))
        return self.replace(rows=rows, response=self.response.converted), status

    def counts_status(self) -> Array:
        """Return a failure if there are enough rows for a fit, but their weights add up to too few."""
        padding = 0 if self.padding_columns is None else self.padding_columns.sum()
        fewest = self.width + 2 - padding  # One more than the coefficients.
        look_like_shares = (self.size < fewest) & ((self.rows.weights > 0).sum() >= fewest)
        return require(~look_like_shares, Status.NOT_COUNTS)


class PointMasses(Record, Distribution):
    """Rows with the labels 0 to K − 1, whose weights sum to one. Unlike a sample, they may be of one class."""

    rows: Rows

    @property
    def width(self) -> int:
        return self.rows.X.shape[-1]

    @property
    def class_count(self) -> int:
        return self.rows.class_count

    @property
    def atoms(self) -> Rows:
        return self.rows

    def representative_rows(self) -> Rows:
        return self.rows

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        return apply_row_weights(breakpoints.rule, self.rows)

    def misclassified(self, params: Array) -> Array:
        return self.rows.misclassified(params)

    def labels(self) -> Array:
        return jnp.arange(self.class_count, dtype=self.rows.X.dtype)

    def checked(self) -> tuple[Self, Array]:
        rows, status = self.rows.checked(*self.events(self.rows.y))
        return self.replace(rows=rows.replace(X=zero_if_invalid(rows.X))), status

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        chosen = jax.random.choice(key, len(self.rows.y), (n,), p=self.rows.weights)
        return self.rows.X[chosen], self.rows.y[chosen].astype(jnp.int32)
