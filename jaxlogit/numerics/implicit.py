"""The implicit-derivative rule: how a root moves when its equations do."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from . import loops
from .blocks import batched_in_blocks
from .derivatives import jacobian
from .linalg import epsilon
from .status import FitError

type LinearSolver = Callable[[Callable[[Array], Array], Array], Array]

_RESTART, _CYCLES = 60, 5  # One cycle is usually enough. Each of its steps keeps a vector.
MOST_DENSE = 10_001  # Unknowns. Their Jacobian then takes 0.8 GB.


def require_dense(size: int) -> None:
    if size > MOST_DENSE:
        raise FitError(
            f"These derivatives need a dense Jacobian in {size} unknowns, and the limit is {MOST_DENSE}. Use fewer "
            "columns, or an estimator without a matrix among its unknowns."
        )


def dense(matvec: Callable[[Array], Array], target: Array) -> Array:
    """Solve a linear system by forming its matrix."""
    if target.ndim == 0:
        return target / matvec(jnp.ones_like(target))
    require_dense(len(target))
    return jnp.linalg.solve(jacobian(matvec, jnp.zeros_like(target)), target)


def matrix_free(matvec: Callable[[Array], Array], target: Array) -> Array:
    """Solve a well-conditioned system by GMRES. The solution is NaN if that does not converge."""

    def solve(apply: Callable[[Array], Array], rhs: Array) -> Array:
        size, accuracy = jnp.linalg.norm(rhs), epsilon(rhs)
        unit = rhs / jnp.where(size > 0, size, 1)  # The library takes a tiny vector for zero.
        options = {"restart": _RESTART, "maxiter": _CYCLES, "solve_method": "incremental"}
        solution = jax.scipy.sparse.linalg.gmres(apply, unit, tol=accuracy**0.7, **options)[0]
        return jnp.where(jnp.linalg.norm(apply(solution) - unit) <= accuracy**0.5, solution * size, jnp.nan)

    return lax.custom_linear_solve(matvec, target, solve, solve)


def search_without_derivatives[T](search: Callable[..., T], *args: Any, copies: int = 1) -> T:
    """Run a search outside differentiation, and keep what a failed one returns finite."""

    def finite(*args: Any) -> T:
        return jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, jnp.ones_like(leaf)), search(*args))

    args = lax.stop_gradient(args)
    if not args:  # Then the search may close over a batch, which blocks could not split.
        return lax.stop_gradient(finite(*args))
    # It is traced now, since `vmap` calls it later, outside the kernel's settings. Its constants become arguments,
    # since a `cond` under `vmap` batches even those.
    traced, result = jax.make_jaxpr(finite, return_shape=True)(*args)
    opened = traced.with_consts([])

    def evaluate(*leaves: Array) -> list[Array]:
        return jax.core.eval_jaxpr(opened, [], *leaves)

    leaves = batched_in_blocks(evaluate, copies)(*traced.consts, *jax.tree.leaves(args))
    return lax.stop_gradient(jax.tree.unflatten(jax.tree.structure(result), leaves))


def guarded(ok: ArrayLike, residual: Array, point: Array) -> Array:
    """The residual if `ok`, else the point itself, whose Jacobian is safe to invert.

    Products, unlike `where`, pass the NaN cotangent of a failed result on to the inputs.
    """
    return ok * residual + jnp.logical_not(ok) * point


def implicit(residual: Callable[[Array], Array], root: Array, solve: LinearSolver | None = None) -> Array:
    """Give a known root of `residual` its derivatives in everything that `residual` closes over.

    They are right to any order, in forward and reverse mode.
    """
    return lax.custom_root(residual, lax.stop_gradient(root), lambda _, known: known, solve or dense)


def bisect(residual: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The differentiable root of an increasing scalar function between two bounds."""

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle, half = bounds
        return middle - jnp.sign(residual(middle)) * half, half / 2

    first = lax.stop_gradient(((low + high) / 2, (high - low) / 4))
    root = loops.repeat(jnp.finfo(low.dtype).nmant + 4, halve, first, like=jax.eval_shape(residual, low))[0]
    return implicit(residual, root)


def inverse_square_root(matrix: Array) -> Array:
    """The symmetric inverse root, differentiable at repeated eigenvalues too."""
    values, vectors = jnp.linalg.eigh(lax.stop_gradient(matrix))
    roots = jnp.sqrt(jnp.maximum(values, jnp.finfo(matrix.dtype).eps ** 2))

    def sylvester(_: Callable[[Array], Array], target: Array) -> Array:
        return vectors @ (vectors.T @ target @ vectors / (roots + roots[:, None])) @ vectors.T

    def solve(matvec: Callable[[Array], Array], target: Array) -> Array:
        return lax.custom_linear_solve(matvec, target, sylvester, sylvester)

    return jnp.linalg.inv(implicit(lambda s: s @ s - matrix, vectors * roots @ vectors.T, solve))
