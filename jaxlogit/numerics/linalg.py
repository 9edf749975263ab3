"""Dense linear algebra: Gram products, and factorisations that say whether a matrix is singular.

Compiled code cannot raise, so `factor` and `factor_unsymmetric` return flags beside a result that is always finite.
They judge a matrix A by the variance inflation of its columns, Aⱼⱼ·(A⁻¹)ⱼⱼ, which does not depend on their units.
A matrix is called regular if no column is a combination of the others to working precision.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from .blocks import platform

_FEW_COLUMNS = 8  # A Gram product of so few is limited by memory, and not by arithmetic.
_JITTER = 16  # In epsilons of the diagonal. It is enough to keep the pivots of collinear columns positive.
_LEAST_EIGENVALUE = 1e-2  # In `definite_substitute`, this bounds a Newton step along a flat direction.


def epsilon(array: Array) -> float:
    """Return the machine epsilon of the array's dtype."""
    return float(jnp.finfo(array.dtype).eps)


def identity(like: Array) -> Array:
    """Return the identity matrix with the length and the dtype of `like`."""
    return jnp.eye(len(like), dtype=like.dtype)


def squared_norms(columns: Array) -> Array:
    """Return the squared length (n,) of each column of a (k, n) array."""
    return (columns * columns).sum(0)


def contract(a: Array, b: Array, axis: int) -> Array:
    """Multiply a matrix `a` by a vector `b` along one of its axes: −1 gives `a @ b`, and 0 gives `b @ a`.

    On a CPU the library's product is several times faster. On an accelerator, a plain sum of products fuses with the
    work that makes `a`, which then never has to be written to memory.
    """
    if platform() == "cpu":
        return a @ b if axis else b @ a
    return (a * (b if axis else b[:, None])).sum(axis)


def gram(columns: Array, weights: Array, dtype: DTypeLike | None = None) -> Array:
    """Return Σ wᵢ zᵢ zᵢᵀ over the columns zᵢ of a (k, n) array, with the products in `dtype` if it is given."""
    weighted = jnp.asarray(columns * weights, dtype)
    plain = jnp.asarray(columns, dtype)
    if platform() != "cpu" and len(columns) <= _FEW_COLUMNS:  # For the reason that `contract` gives.
        return (weighted[:, None] * plain).sum(-1).astype(columns.dtype)
    return (weighted @ plain.T).astype(columns.dtype)


class Factor(NamedTuple):
    """The factorisation of a symmetric matrix A.

    Attributes:
        whitener: The inverse W of the lower Cholesky factor, so that W A Wᵀ = I.
        definite: Whether the factorisation succeeded. If not, the whitener is the identity.
        regular: Whether, beyond that, no column is a combination of the others to working precision.
    """

    whitener: Array
    definite: Array
    regular: Array

    @property
    def inverse(self) -> Array:
        """The inverse of A, which is WᵀW."""
        return self.whitener.T @ self.whitener


def invert_lower(lower: Array) -> Array:
    """Return the inverse of a lower triangular matrix."""
    return lax.linalg.triangular_solve(lower, identity(lower), left_side=True, lower=True)


def whiten(matrix: Array) -> Array:
    """Return the inverse Cholesky factor of a symmetric matrix, of which only the lower triangle is read.

    The result is not finite unless the matrix is positive definite.
    """
    return invert_lower(lax.linalg.cholesky(matrix, symmetrize_input=False))


def inflation_limit(like: Array) -> float:
    """Return the variance inflation from which columns count as collinear, in the dtype of `like`.

    The rounding of a long sum can bring the infinite inflation of collinear columns down to about this.
    """
    return 1 / (200 * epsilon(like))


def factor(matrix: Array, *, jitter: bool = True, limit: float | None = None) -> Factor:
    """Factor a symmetric matrix, and find out whether it is positive definite and regular.

    Args:
        matrix: The matrix, (k, k).
        jitter: Whether to raise the diagonal by a few rounding errors, so that collinear columns can be factored too.
        limit: The variance inflation from which the matrix is not regular. The default is `inflation_limit`.
    """
    eye = identity(matrix)
    rounding = _JITTER * epsilon(matrix)
    whitener = whiten(matrix * (1 + rounding * eye) if jitter else matrix)
    diagonal = (matrix * eye).sum(0)
    # The variance inflation of a column does not depend on the order of the columns, unlike its pivot.
    inflations = ((whitener * jnp.sqrt(diagonal)) ** 2).sum(0)
    worst = jnp.where(jnp.isfinite(inflations), inflations, jnp.inf).max()
    definite = worst < jnp.inf
    regular = worst < (limit or inflation_limit(matrix))
    return Factor(jnp.where(definite, whitener, eye), definite, regular)


def factor_unsymmetric(matrix: Array) -> tuple[Array, Array, Array]:
    """Invert a square matrix that need not be symmetric.

    Returns:
        The inverse, or the identity if there is none; whether there is one; and whether the matrix is regular.
    """
    inverse = jnp.linalg.inv(matrix)
    worst = jnp.abs(inverse * matrix.T).sum(1).max()  # Like a variance inflation, this has no units.
    invertible = worst < jnp.inf
    regular = worst < inflation_limit(matrix)
    return jnp.where(invertible, inverse, identity(matrix)), invertible, regular


def definite_substitute(matrix: Array) -> Array:
    """Return a positive definite substitute for a symmetric matrix, such as a Hessian away from a minimum.

    The matrix is scaled to a diagonal of ±1, its eigenvalues are replaced by their absolute values and kept away from
    zero, and it is scaled back.
    """
    scale = jnp.sqrt(jnp.abs(jnp.diagonal(matrix)))
    scale = jnp.where(scale > 0, scale, 1)
    eigenvalues, vectors = jnp.linalg.eigh(matrix / scale / scale[:, None])
    vectors *= scale[:, None]
    return vectors * jnp.maximum(jnp.abs(eigenvalues), _LEAST_EIGENVALUE) @ vectors.T


def pack_lower(matrix: Array) -> Array:
    """Return the lower triangle of a square matrix as a vector, row by row."""
    return matrix[np.tril_indices(len(matrix))]


def unpack_lower(vector: Array, size: int) -> Array:
    """Return the lower triangular matrix (size, size) that `pack_lower` turns into this vector."""
    return jnp.zeros((size, size), vector.dtype).at[np.tril_indices(size)].set(vector)
