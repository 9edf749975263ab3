"""Point masses, as a contaminating distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from ..numerics.pytree import Record
from ..numerics.status import zero_if_invalid
from .base import Breakpoints, Distribution, under
from .rows import Rows


class Points(Record, Distribution):
    """Rows whose weights sum to one. Unlike a sample, they may be of one class."""

    rows: Rows

    @property
    def width(self) -> int:
        return self.rows.X.shape[-1]

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        return under(breakpoints.rule, self.rows)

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
