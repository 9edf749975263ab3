"""The influence engine: both ε-derivatives of a functional at (1 − ε)H + εΔ(x, y), from one solve.

With Ψ = E ψ and J = ∂Ψ/∂θ, the root moves at the rate v = −J⁻¹ψ(x, y). For an output T with
adjoint λ = J⁻ᵀ∇T,

    IF = ∇T·v,    IF2 = vᵀ ∇²(T − λ·Ψ) v − 2 λ·(∂ψ/∂θ) v + 2 IF.

Every term comes from autodiff. Only ψ and its directional derivative depend on the point.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ..distributions.normal import Population
from ..distributions.rows import Empirical, Rows
from ..estimators.base import Distribution, Estimator, Solution, State, solve
from ..numerics.blocks import map_blocks
from ..numerics.implicit import jacobian, taylor
from ..numerics.linalg import matmul
from ..numerics.status import all_finite, first_failure, largest_value, nan_unless, zero_if_invalid

Function = Callable[[Array], Any]
PointFunction = Callable[[Array, Any, Any], Any]  # Of x (p,), y and the offset.


class Influence(NamedTuple):
    """IF and IF2, with the shape of the grid followed by the shape of the function's value."""

    first: Array
    second: Array
    status: Array


class Expansion(NamedTuple):
    """The part of the derivatives that all points share."""

    theta: Array
    inverse: Array  # J⁻¹
    adjoints: Array  # λ for each output
    matrices: Array | None  # ∇²(T − λ·Ψ) for each output, if IF2 is wanted


def _flat(of: Function | None) -> Function:
    return (lambda params: params) if of is None else lambda params: ravel_pytree(of(params))[0]


def _quadratic(matrices: Array, v: Array) -> Array:
    return matmul(matmul(matrices, v), v)


def expand(solution: Solution, of: Function | None, *, order: int = 2) -> Expansion:
    """In reduced coordinates the outputs are the reduced params, and `of` is applied afterwards."""
    theta, mean, function = solution.theta, jax.jit(solution.mean), _flat(None if solution.reduction else of)

    def outputs(at: Array) -> Array:
        return function(solution.equations.params(at))

    # With few unknowns, all second derivatives in forward mode compile to the smallest program.
    tensor = None
    if order == 2 and len(theta) <= 12 and isinstance(solution.distribution, Population):
        matrix, tensor = taylor(mean, theta)
    else:
        matrix = jacobian(mean, theta)
    inverse = jnp.linalg.inv(matrix)
    adjoints = jax.jacrev(outputs)(theta) @ inverse
    if order == 1:
        return Expansion(theta, inverse, adjoints, None)
    if tensor is not None:
        return Expansion(theta, inverse, adjoints, taylor(outputs, theta)[1] - jnp.tensordot(adjoints, tensor, 1))

    def lagrangian(pair: tuple[Array, Array]) -> Array:
        return jacobian(jax.grad(lambda at: pair[0] @ outputs(at) - pair[1] @ mean(at)), theta)

    pairs = jnp.eye(len(adjoints), dtype=theta.dtype), adjoints
    matrices = jax.vmap(lagrangian)(pairs) if adjoints.size <= 40 else lax.map(lagrangian, pairs)
    return Expansion(theta, inverse, adjoints, matrices)


def point_influence(solution: Solution, of: Function | None, expansion: Expansion | None = None) -> PointFunction:
    """The function from a point, with label 0 or 1, to IF and IF2 of `of(params)`."""
    theta, inverse, adjoints, matrices = expansion or expand(solution, of)
    params, reduction = solution._replace(theta=theta).params, solution.reduction
    unravel = ravel_pytree(params if of is None else of(params))[1]

    def own(x: Array, y: Array, offset: Any) -> tuple[Array, Array]:
        def psi(at: Array) -> Array:
            return solution.equations.total(at, Rows.single(x, y, offset))

        first = -matmul(adjoints, psi(theta))
        if matrices is None:
            return first, first
        v = -matmul(inverse, psi(theta))
        return first, _quadratic(matrices, v) + 2 * (first - matmul(adjoints, jax.jvp(psi, (theta,), (v,))[1]))

    if reduction is None:
        return lambda *point: tuple(map(unravel, own(*point)))

    # Each point has its own reduced coordinates, but all share the one reduced problem.
    if of is not None:
        gradients, hessians = jax.jacrev(_flat(of))(params), jax.hessian(_flat(of))(params)

    def lifted(x: Array, y: Array, offset: Any) -> tuple[Array, Array]:
        point, across = reduction.split(x)
        first, second = (reduction.lift(term, across) for term in own(point, y, offset))
        if of is not None:
            first, second = matmul(gradients, first), _quadratic(hessians, first) + matmul(gradients, second)
        return unravel(first), unravel(second)

    return lifted


def over_grid(function: PointFunction, x: Array, y: Array, offset: Array | None, width: int) -> Any:
    """Map over points (..., p), a block at a time. A scalar `y` or `offset` serves all of them."""
    grid, shared = x.shape[:-1], (y, offset)
    columns = [None if a is None or a.ndim == 0 else a.ravel() for a in shared]

    def one(x: Array, *own: Any) -> Any:
        return function(x, *(a if b is None else b for a, b in zip(shared, own, strict=True)))

    points = x.reshape(-1, x.shape[-1]), *columns
    results = map_blocks(lambda block: jax.vmap(one)(*block), points, width)
    return jax.tree.map(lambda result: result.reshape(*grid, *result.shape[1:]), results)


def work_per_point(solution: Solution, of: Function | None) -> int:
    """About how many numbers the engine holds for each point."""
    outputs = jax.eval_shape(_flat(of), solution.params).size
    return max(len(solution.theta), len(solution.params)) * max(outputs, 4)


def checked_points(function: PointFunction, ok: Array, labels: Array) -> PointFunction:
    """Take labels in the distribution's coding, and give NaN at a bad point or after a failure."""

    def at(x: Array, y: Array, offset: Any) -> Any:
        cells = x if offset is None else jnp.append(x, offset)
        valid = jnp.where(jnp.abs(cells) <= largest_value(x.dtype), 0, jnp.ones_like(cells)).sum() == 0
        valid &= (y == labels[0]) | (y == labels[1])
        event = (y == labels[1]).astype(x.dtype)
        return nan_unless(ok & valid, function(x, event, None if offset is None else zero_if_invalid(offset)))

    return at


def labels_of(distribution: Distribution, dtype: Any) -> Array:
    return distribution.labels() if isinstance(distribution, Empirical) else jnp.arange(2, dtype=dtype)


def expansion_at(
    estimator: Estimator, distribution: Distribution, state: State, of: Function | None, *, differentiable: bool
) -> Expansion:
    return expand(solve(estimator, distribution, differentiable=differentiable, state=state), of)


def surface(
    estimator: Estimator,
    distribution: Distribution,
    state: State,
    expansion: Expansion,
    of: Function | None,
    x: Array,
    y: Array,
    offset: Array | None,
) -> Influence:
    solution = solve(estimator, distribution, differentiable=False, state=state)
    at = checked_points(point_influence(solution, of, expansion), state.status == 0, labels_of(distribution, x.dtype))
    first, second = over_grid(at, x, y, offset, work_per_point(solution, of))
    return Influence(first, second, first_failure(state.status, all_finite(second)))  # IF2 includes IF.
