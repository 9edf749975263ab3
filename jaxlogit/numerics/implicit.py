"""The implicit-derivative rule: how a root moves when its equations do."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from . import loops
from .blocks import batched_in_blocks

T = TypeVar("T")
LinearSolver = Callable[[Callable[[Array], Array], Array], Array]


def jacobian(function: Callable[[Array], Array], point: Array) -> Array:
    """The Jacobian in forward mode, a few columns at a time when there are many."""
    if len(point) <= 64:
        return jax.jacfwd(function)(point)
    basis = jnp.eye(len(point), dtype=point.dtype)
    return jnp.moveaxis(lax.map(jax.linearize(function, point)[1], basis, batch_size=32), 0, -1)


def taylor(function: Callable[[Array], Array], point: Array) -> tuple[Array, Array]:
    """The Jacobian (m, k) and the Hessians (m, k, k), from derivatives along k(k + 1)/2 lines."""

    def along(direction: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda at: jax.jvp(function, (at,), (direction,))[1], (point,), (direction,))

    k, eye = len(point), np.eye(len(point), dtype=point.dtype)
    rows, columns = np.tril_indices(k)
    line = np.zeros((k, k), int)
    line[rows, columns] = line[columns, rows] = np.arange(len(rows))
    first, second = jax.vmap(along, out_axes=-1)(jnp.asarray((eye[rows] + eye[columns]) / 2))
    own = second[:, np.diag(line)]
    return first[:, np.diag(line)], 2 * second[:, line] - (own[:, None] + own[..., None]) / 2


def dense(matvec: Callable[[Array], Array], target: Array) -> Array:
    """Solve a linear system by forming its matrix."""
    if target.ndim == 0:
        return target / matvec(jnp.ones_like(target))
    return jnp.linalg.solve(jacobian(matvec, jnp.zeros_like(target)), target)


def frozen(search: Callable[..., T], *args: Any) -> T:
    """Run a search outside differentiation, and keep what a failed one returns finite."""
    # Tracing first makes the values that a user's function closes over into arguments too.
    closed, shapes = jax.make_jaxpr(search, return_shape=True)(*args)

    def evaluate(constants: list[Array], leaves: list[Array]) -> list[Array]:
        found = jax.core.eval_jaxpr(closed.jaxpr, constants, *leaves)
        return [jnp.where(jnp.isfinite(leaf), leaf, jnp.ones_like(leaf)) for leaf in found]

    found = batched_in_blocks(evaluate)(*lax.stop_gradient((list(closed.consts), jax.tree.leaves(args))))
    return jax.tree.unflatten(jax.tree.structure(shapes), lax.stop_gradient(found))


def guarded(residual: Callable[[Array], Array], ok: ArrayLike) -> Callable[[Array], Array]:
    """The residual if `ok`, else the identity, whose Jacobian is safe to invert.

    Products, unlike `where`, pass the NaN cotangent of a failed result on to the inputs.
    """
    return lambda point: ok * residual(point) + jnp.logical_not(ok) * point


def implicit(residual: Callable[[Array], Array], root: Array, solve: LinearSolver = dense) -> Array:
    """Give a known root of `residual` its derivatives in everything that `residual` closes over.

    They are right to any order, in forward and reverse mode.
    """
    return lax.custom_root(residual, lax.stop_gradient(root), lambda _, known: known, solve)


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
