"""Dense linear algebra that stays fast when the matrices are tiny and the batch is huge."""

import functools
import operator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_UNROLLED = 10  # Up to this length a written-out sum fuses with its neighbours; a dot does not.


def epsilon(array: Array) -> float:
    return float(jnp.finfo(array.dtype).eps)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` for a vector or matrix `b`, for code that runs once per row or grid point."""
    if not 0 < len(b) <= _UNROLLED:
        return a @ b
    left = a if b.ndim == 1 else a[..., None]
    terms = (
        lax.index_in_dim(left, j, a.ndim - 1, keepdims=False) * lax.index_in_dim(b, j, 0, keepdims=False)
        for j in range(len(b))
    )
    return functools.reduce(operator.add, terms)


def gram(columns: Array, weights: Array) -> Array:
    """Σ wᵢ zᵢ zᵢᵀ over the columns zᵢ of a (k, n) array."""
    weighted = columns * weights
    if len(columns) <= 5 or columns.shape[1] == 1:
        return (weighted[:, None] * columns).sum(-1)
    return weighted @ columns.T


class Factor(NamedTuple):
    """The inverse Cholesky factor W of a symmetric matrix A, with W A Wᵀ = I."""

    whitener: Array
    definite: Array  # If not, the whitener is a finite stand-in.
    regular: Array  # No column is a combination of the others to working precision.

    @property
    def inverse(self) -> Array:
        return self.whitener.T @ self.whitener


def factor(matrix: Array, *, jitter: bool = True) -> Factor:
    """Factor after scaling to a unit diagonal. With `jitter`, a semidefinite matrix factors too."""
    eps, eye = epsilon(matrix), jnp.eye(len(matrix), dtype=matrix.dtype)
    diagonal = (matrix * eye).sum(0)
    scale = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    unit = matrix * scale * scale[:, None] + (16 * eps * jitter) * eye
    lower = lax.linalg.cholesky(unit, symmetrize_input=False)
    inverse = lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True)
    # The variance inflation of a column does not depend on the pivot order, unlike its pivot.
    inflation = (inverse**2).sum(0)
    definite = jnp.isfinite(inflation.sum())
    regular = definite & (inflation.max() < 1 / (200 * eps))
    return Factor(jnp.where(definite, inverse * scale, eye), definite, regular)


def pack_lower(matrix: Array) -> Array:
    """The lower triangle as a vector, row by row."""
    if len(matrix) > _UNROLLED:
        return matrix[np.tril_indices(len(matrix))]
    return jnp.concatenate([matrix[i, : i + 1] for i in range(len(matrix))])


def unpack_lower(vector: Array, size: int) -> Array:
    """The inverse of `pack_lower`."""
    if size > _UNROLLED:
        return jnp.zeros((size, size), vector.dtype).at[np.tril_indices(size)].set(vector)
    rows = [vector[i * (i + 1) // 2 : (i + 1) * (i + 2) // 2] for i in range(size)]
    return jnp.stack([jnp.pad(row, (0, size - len(row))) for row in rows])
