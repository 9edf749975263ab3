"""Dense linear algebra: Gram products, and factors that say whether a matrix is singular."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def epsilon(array: Array) -> float:
    return float(jnp.finfo(array.dtype).eps)


def identity(like: Array) -> Array:
    """The identity matrix of the length and dtype of `like`."""
    return jnp.eye(len(like), dtype=like.dtype)


def squared_norms(columns: Array) -> Array:
    return (columns * columns).sum(0)


def gram(columns: Array, weights: Array, dtype: Any = None) -> Array:
    """Return Σ wᵢ zᵢ zᵢᵀ over the columns zᵢ of a (k, n) array, with the products in `dtype` if it is given."""
    return (jnp.asarray(columns * weights, dtype) @ jnp.asarray(columns, dtype).T).astype(columns.dtype)


class Factor(NamedTuple):
    """The inverse Cholesky factor W of a symmetric matrix A, with W A Wᵀ = I."""

    whitener: Array
    definite: Array  # If not, the whitener is a finite stand-in.
    regular: Array  # No column is a combination of the others to working precision.

    @property
    def inverse(self) -> Array:
        return self.whitener.T @ self.whitener


def invert_lower(lower: Array) -> Array:
    return lax.linalg.triangular_solve(lower, identity(lower), left_side=True, lower=True)


def whiten(matrix: Array) -> Array:
    """The inverse Cholesky factor, from the lower triangle. It is not finite unless the matrix is positive definite."""
    return invert_lower(lax.linalg.cholesky(matrix, symmetrize_input=False))


def inflation_limit(like: Array) -> float:
    """The variance inflation that the rounding of a long sum can produce from collinear columns."""
    return 1 / (200 * epsilon(like))


def factor(matrix: Array, *, jitter: bool = True, limit: float | None = None) -> Factor:
    """Factor and classify a matrix. With `jitter`, a semidefinite one factors too. `limit` bounds the inflation."""
    eye = identity(matrix)
    rounding = 16 * epsilon(matrix)  # Enough to keep the pivots of collinear columns positive.
    whitener = whiten(matrix * (1 + rounding * eye) if jitter else matrix)
    # The variance inflation of a column does not depend on the pivot order, unlike its pivot.
    inflation = ((whitener * jnp.sqrt((matrix * eye).sum(0))) ** 2).sum(0)
    worst = jnp.where(jnp.isfinite(inflation), inflation, jnp.inf).max()
    regular = worst < (limit or inflation_limit(matrix))
    return Factor(jnp.where(worst < jnp.inf, whitener, eye), worst < jnp.inf, regular)


def factor_unsymmetric(matrix: Array) -> tuple[Array, Array, Array]:
    """The inverse or a finite stand-in, whether it exists, and whether the matrix is regular to working precision."""
    inverse = jnp.linalg.inv(matrix)
    worst = jnp.abs(inverse * matrix.T).sum(1).max()  # Like a variance inflation, this has no units.
    return jnp.where(worst < jnp.inf, inverse, identity(matrix)), worst < jnp.inf, worst < inflation_limit(matrix)


def absolute(matrix: Array) -> Array:
    """A positive definite stand-in for a symmetric matrix: at unit diagonal, its eigenvalues lose their signs."""
    scale = jnp.sqrt(jnp.abs(jnp.diagonal(matrix)))
    scale = jnp.where(scale > 0, scale, 1)
    values, vectors = jnp.linalg.eigh(matrix / scale / scale[:, None])
    vectors *= scale[:, None]
    return vectors * jnp.maximum(jnp.abs(values), 1e-2) @ vectors.T  # The floor bounds a step along a flat direction.


def pack_lower(matrix: Array) -> Array:
    """The lower triangle as a vector, row by row."""
    return matrix[np.tril_indices(len(matrix))]


def unpack_lower(vector: Array, size: int) -> Array:
    """The inverse of `pack_lower`."""
    return jnp.zeros((size, size), vector.dtype).at[np.tril_indices(size)].set(vector)
