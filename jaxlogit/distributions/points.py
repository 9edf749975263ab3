"""Point masses, as a contaminating distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from ..numerics.pytree import Record
from ..numerics.status import Status, first_failure, require, valid_or, zero_if_invalid
from .base import Breakpoints, Distribution, under
from .rows import Rows, finite_rows
from .sample import Sample


class Points(Record, Distribution):
    """Rows whose weights sum to one. Unlike a sample, they may be of one class."""

    rows: Rows

    @property
    def width(self) -> int:
        return self.rows.X.shape[-1]

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        return under(breakpoints.rule, self.rows)

    def as_sample(self) -> Sample:
        return Sample.from_fields(**vars(self.rows))

    def checked(self) -> tuple[Self, Array]:
        rows, absent = self.rows, self.rows.weights == 0
        finite, possible = (absent | finite_rows(rows.X)).all(), (rows.weights >= 0).all()
        status = first_failure(
            require(finite, Status.NON_FINITE),
            require((absent | (rows.y == 0) | (rows.y == 1)).all(), Status.BAD_LABELS),
            require(possible, Status.NEGATIVE_WEIGHT),
        )
        y, weights = jnp.asarray(rows.y == 1, rows.X.dtype), valid_or(possible, rows.weights, 0.0)
        return self.replace(rows=rows.replace(X=zero_if_invalid(rows.X), y=y, weights=weights)), status

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        chosen = jax.random.choice(key, len(self.rows.y), (n,), p=self.rows.weights)
        return self.rows.X[chosen], self.rows.y[chosen] == 1
