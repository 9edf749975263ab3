"""One or two centres under one scatter matrix, and the distances that they define."""

import functools
from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from ..numerics.linalg import identity, invert_lower, squared_norms
from ..numerics.pytree import Record, static
from ..numerics.special import ChiSquare
from .rows import Rows, measure

FAR = 1e8  # Whitened coordinates stop here, so that their fourth powers fit in float32.


class Ellipsoids(Record):
    """The whitened residual of x from centre g is `whitener @ (x - origin) - centres[g]`."""

    origin: Array  # (p,)
    centres: Array  # (1, p), or (2, p) with one for each class
    whitener: Array  # (p, p), lower triangular, and zero in the rows and columns left out
    dims: Array  # (p,), the dimensions that each coordinate stands for: 0 if it is left out
    variables: Array | None = None  # x is a row of the design times this matrix, if it is given
    radial_dimensions: int = static(default=0)  # See `Distribution`. A radius has no centre and no correlations.

    @property
    def df(self) -> Array:
        return self.dims.sum()

    @property
    def width(self) -> int:
        return len(self.dims) - (self.radial_dimensions > 0)

    @property
    def chi_square(self) -> ChiSquare:
        """The law of the squared distances at the normal distribution."""
        return ChiSquare(jnp.maximum(self.df, 1), self.width + self.radial_dimensions)

    @property
    def used(self) -> Array:
        """Which columns of the design enter the distances."""
        return self.dims > 0 if self.variables is None else (self.variables != 0) @ (self.dims > 0)

    def measured(self, X: Array) -> Array:
        return measure(X, self.variables)

    def columns(self, X: Array) -> Array:
        """Rows (n, p) as the (p, n) array that `residuals` takes."""
        return (self.measured(X) - self.origin).T

    def residuals(self, columns: Array, group: Array | int) -> Array:
        """Whitened residuals (p, n) from the centre of class `group`, one for all rows or one each."""
        centre = self.centres[0][:, None]
        if len(self.centres) == 2:
            centre = jnp.where(group == 1, self.centres[1][:, None], centre)
        return jnp.clip(self.whitener @ columns - centre, -FAR, FAR)

    def distances2(self, X: Array) -> Array:
        """The squared distances of rows (n, p) from the nearer centre."""
        columns = self.columns(X)
        each = (squared_norms(self.residuals(columns, group)) for group in range(len(self.centres)))
        return functools.reduce(jnp.minimum, each)

    def scaled(self, factor: Array) -> Self:
        """The ellipsoids whose scatter is `factor` times this one's."""
        return self.replace(centres=self.centres * lax.rsqrt(factor), whitener=self.whitener * lax.rsqrt(factor))

    def root(self) -> Array:
        """The Cholesky factor of the scatter, with the identity in the columns left out."""
        return invert_lower(self.whitener + identity(self.whitener) * (self.dims == 0))

    @property
    def locations(self) -> Array:
        return self.origin + self.centres @ self.root().T

    @property
    def scatter(self) -> Array:
        root = self.root()
        return root @ root.T


def by_class(parts: Sequence[Ellipsoids]) -> tuple[Array, Array]:
    """The location (2, p) and the whitener (2, p, p) that belong to each class."""
    first, last = parts[0], parts[-1]
    return jnp.stack([first.locations[0], last.locations[-1]]), jnp.stack([first.whitener, last.whitener])


def own_class(each: Sequence[Array], y: Array) -> Array:
    """From a value of each row under each of one or two parts, the one under the part of the row's own class."""
    return each[0] if len(each) == 1 else jnp.where(y == 1, each[1], each[0])


def distances2(parts: Sequence[Ellipsoids], rows: Rows) -> Array:
    return own_class([part.distances2(rows.X) for part in parts], rows.y)
