"""One centre, or one for each class, under one scatter matrix, and the robust distances that they define.

A scatter matrix S is held as its whitener W, the inverse of its Cholesky factor. The squared distance of x from a
centre m is then ‖W(x − m)‖², and W(x − m) is called the whitened residual. Compiled code cannot change a shape, so a
column that distances must ignore stays in place, with zeros in its row and column of W.

A scatter estimate consists of `parts`: one `Ellipsoids`, or one for each class if each has its own scatter matrix. The
functions at the end take such a sequence.
"""

from collections.abc import Callable, Sequence
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from ..numerics.linalg import identity, invert_lower, squared_norms
from ..numerics.pytree import Record, static
from ..numerics.special import ChiSquare
from .rows import Rows, measure

FAR = 1e8  # Whitened coordinates stop here, so that their fourth powers fit in float32.


class Ellipsoids(Record):
    """Centres and a scatter matrix. The whitened residual of x from centre g is whitener·(x − origin) − centres[g].

    Attributes:
        origin: A point (p,) in the units of x, from which the centres are measured.
        centres: The whitened centres. The shape is (1, p), or (K, p) with one for each class.
        whitener: A lower triangular matrix (p, p), which is zero in the rows and columns that are left out. For a
            diagonal scatter that only gives distances, it may be the diagonal (p,).
        dims: The number of dimensions (p,) that each coordinate stands for. It is 1 for an ordinary column, 0 for one
            that is left out, and `radial_dimensions` for a radius.
        variables: A matrix (p, p). If it is given, x is a row of X times this matrix.
        radial_dimensions: If it is not 0, the last coordinate is the length of a vector in this many dimensions. Such a
            radius has no centre and no correlations.
    """

    origin: Array
    centres: Array
    whitener: Array
    dims: Array
    variables: Array | None = None
    radial_dimensions: int = static(default=0)

    @property
    def df(self) -> Array:
        """The number of dimensions in which distances are measured."""
        return self.dims.sum()

    @property
    def width(self) -> int:
        """The number of coordinates, apart from a radial one."""
        return len(self.dims) - (self.radial_dimensions > 0)

    @property
    def chi_square(self) -> ChiSquare:
        """The law of the squared distances at the normal distribution."""
        return ChiSquare(jnp.maximum(self.df, 1), self.width + self.radial_dimensions)

    @property
    def used(self) -> Array:
        """Whether each column (p,) of X enters the distances."""
        return self.dims > 0 if self.variables is None else (self.variables != 0) @ (self.dims > 0)

    def measured(self, X: Array) -> Array:
        """Return the x (n, p) on which the distance of each row of X is measured."""
        return measure(X, self.variables)

    def columns(self, X: Array) -> Array:
        """Return x − origin for each row of X (n, p), as the columns of the array (p, n) that `residuals` takes."""
        return (self.measured(X) - self.origin).T

    def whitened(self, columns: Array) -> Array:
        """Multiply the `columns` (p, n) by the whitener."""
        return self.whitener @ columns if self.whitener.ndim == 2 else self.whitener[:, None] * columns

    def residuals(self, columns: Array, group: Array | int) -> Array:
        """Return whitened residuals (p, n) from the centre of class `group`, which is one label or one for each row."""
        return jnp.clip(self.whitened(columns) - of_own_class(self.centres, group), -FAR, FAR)

    def best_over_centres(self, X: Array, measure: Callable[[Array], Array], better: Callable[..., Array]) -> Array:
        """Apply `measure` to the whitened residuals (p, n) of X from each centre, and keep the `better` of each two."""
        whitened = self.whitened(self.columns(X))

        def from_centre(index: Array | int) -> Array:
            return measure(jnp.clip(whitened - self.centres[index][:, None], -FAR, FAR))

        def compare(index: Array, best: Array) -> Array:
            return better(best, from_centre(index))

        return lax.fori_loop(1, len(self.centres), compare, from_centre(0), unroll=len(self.centres) <= 2)

    def distances2(self, X: Array) -> Array:
        """Return the squared distance (n,) of each row of X (n, p) from the nearest centre."""
        return self.best_over_centres(X, squared_norms, jnp.minimum)

    def scaled(self, factor: Array) -> Self:
        """Return the ellipsoids with the same locations, whose scatter is `factor` times this one's."""
        return self.replace(centres=self.centres * lax.rsqrt(factor), whitener=self.whitener * lax.rsqrt(factor))

    def root(self) -> Array:
        """Return the Cholesky factor (p, p) of the scatter, with the identity in the columns that are left out."""
        return invert_lower(self.whitener + identity(self.whitener) * (self.dims == 0))

    @property
    def locations(self) -> Array:
        """The centres in the units of x, shape (1, p) or (K, p)."""
        return self.origin + self.centres @ self.root().T

    @property
    def scatter(self) -> Array:
        """The scatter matrix (p, p), with the identity in the columns that are left out."""
        root = self.root()
        return root @ root.T


def of_own_class(vectors: Array, y: Array | int) -> Array:
    """Give each row the vector of its class, as the columns (p, n), or (p, 1) if all have the same.

    `vectors` has the shape (K, p), or (1, p) if the classes share one. `y` is one label, or one for each row.
    """
    if len(vectors) == 1:
        return vectors.T
    if len(vectors) == 2:  # This fuses with its neighbours, which a look-up would not.
        return jnp.where(y == 1, vectors[1][:, None], vectors[0][:, None])
    return vectors.T[:, jnp.atleast_1d(y).astype(jnp.int32)]


def by_class(parts: Sequence[Ellipsoids], class_count: int = 2) -> tuple[Array, Array]:
    """Return the location (K, p) and the whitener (K, p, p) of each class. Whatever they share is repeated."""
    locations = jnp.concatenate([part.locations for part in parts])
    whiteners = jnp.stack([part.whitener for part in parts])
    return tuple(jnp.broadcast_to(each, (class_count, *each.shape[1:])) for each in (locations, whiteners))  # type: ignore[return-value]


def own_class(each: Sequence[Array], y: Array) -> Array:
    """Pick for each row the value under the part of its own class. `each` holds all rows' values under each part."""
    if y.ndim == 2:  # Of soft targets, the likeliest class counts.
        y = y.argmax(1)
    chosen = each[0]
    for label, values in list(enumerate(each))[1:]:
        chosen = jnp.where(y == label, values, chosen)
    return chosen


def distances2(parts: Sequence[Ellipsoids], rows: Rows) -> Array:
    """Return each row's squared distance (n,) under the only part, or under the part of its own class."""
    return own_class([part.distances2(rows.X) for part in parts], rows.y)
