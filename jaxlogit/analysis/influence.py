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

from ..distributions.rows import Empirical, Rows
from ..estimators.base import Distribution, Estimator, Solution, solve
from ..numerics.blocks import map_blocks
from ..numerics.implicit import jacobian
from ..numerics.linalg import matmul
from ..numerics.status import largest_value, poison, tame

Function = Callable[[Array], Array]
PointFunction = Callable[[Array, Array, Any], Any]  # Of x (p,), y and the offset.


class Influence(NamedTuple):
    """IF and IF2, with the shape of the grid followed by the shape of the function's value."""

    first: Array
    second: Array
    status: Array


def _quadratic(matrices: Array, v: Array) -> Array:
    return matmul(matmul(matrices, v), v)


def _expansion(solution: Solution, outputs: Function, order: int) -> PointFunction:
    """The derivatives of a vector `outputs(θ)` at a point in the solution's own coordinates."""
    theta, mean = solution.theta, jax.jit(solution.mean)
    inverse, gradients = jnp.linalg.inv(jacobian(mean, theta)), jax.jacrev(outputs)(theta)
    adjoints = gradients @ inverse

    def lagrangian(pair: tuple[Array, Array]) -> Array:
        return jacobian(jax.grad(lambda at: pair[0] @ outputs(at) - pair[1] @ mean(at)), theta)

    if order == 2:
        pairs = jnp.eye(len(adjoints), dtype=theta.dtype), adjoints
        matrices = jax.vmap(lagrangian)(pairs) if adjoints.size <= 40 else lax.map(lagrangian, pairs)

    def at(x: Array, y: Array, offset: Any) -> tuple[Array, Array]:
        psi, derivative = jax.linearize(lambda t: solution.equations.total(t, Rows.single(x, y, offset)), theta)
        first = -matmul(adjoints, psi)
        if order == 1:
            return first, first
        v = -matmul(inverse, psi)
        return first, _quadratic(matrices, v) + 2 * (first - matmul(adjoints, derivative(v)))

    return at


def point_influence(solution: Solution, of: Function | None = None, *, order: int = 2) -> PointFunction:
    """The function from a point, with label 0 or 1, to IF and IF2 of `of(params)`."""
    function = (lambda params: params) if of is None else lambda params: jnp.asarray(of(params))
    shape = jax.eval_shape(function, solution.params).shape
    params, reduction = solution.equations.params, solution.reduction

    def flat(params: Array) -> Array:
        return function(params).ravel()

    if reduction is None:
        expand = _expansion(solution, lambda theta: flat(params(theta)), order)
        return lambda *point: tuple(term.reshape(shape) for term in expand(*point))

    # Each point has its own reduced coordinates, but all share the one reduced problem.
    expand = _expansion(solution, params, order)
    if of is not None:
        gradients, hessians = jax.jacrev(flat)(solution.params), jax.hessian(flat)(solution.params)

    def at(x: Array, y: Array, offset: Any) -> tuple[Array, Array]:
        point, across = reduction.split(x)
        first, second = (reduction.lift(term, across) for term in expand(point, y, offset))
        if of is not None:
            first, second = matmul(gradients, first), _quadratic(hessians, first) + matmul(gradients, second)
        return first.reshape(shape), second.reshape(shape)

    return at


def over_grid(function: PointFunction, x: Array, y: Array, offset: Array | None, width: int) -> Any:
    """Map over points (..., p), a block at a time. A scalar `y` or `offset` serves all of them."""
    grid, shared = x.shape[:-1], (y, offset)
    columns = [None if a is None or a.ndim == 0 else a.ravel() for a in shared]

    def one(x: Array, *own: Array | None) -> Any:
        return function(x, *(a if b is None else b for a, b in zip(shared, own, strict=True)))

    points = x.reshape(-1, x.shape[-1]), *columns
    results = map_blocks(lambda block: jax.vmap(one)(*block), points, width)
    return jax.tree.map(lambda result: result.reshape(*grid, *result.shape[1:]), results)


def work_per_point(solution: Solution, of: Function | None) -> int:
    """About how many numbers the engine holds for each point."""
    outputs = len(solution.params) if of is None else jnp.size(jax.eval_shape(of, solution.params))
    return max(len(solution.theta), len(solution.params)) * max(outputs, 4)


def checked_points(function: PointFunction, ok: Array, labels: Array) -> PointFunction:
    """Take labels in the distribution's coding, and give NaN at a bad point or after a failure."""

    def at(x: Array, y: Array, offset: Any) -> Any:
        cells = x if offset is None else jnp.append(x, offset)
        valid = matmul(jnp.where(jnp.abs(cells) <= largest_value(x.dtype), 0 * labels[0], 1), jnp.ones_like(cells)) == 0
        valid &= (y == labels[0]) | (y == labels[1])
        event = (y == labels[1]).astype(x.dtype)
        return poison(ok & valid, function(tame(x), event, None if offset is None else tame(offset)))

    return at


def labels_of(distribution: Distribution, dtype: Any) -> Array:
    return distribution.labels() if isinstance(distribution, Empirical) else jnp.arange(2, dtype=dtype)


def influence(
    estimator: Estimator,
    distribution: Distribution,
    x: Array,
    y: Array,
    offset: Array | None,
    of: Function | None,
    *,
    differentiable: bool = True,
) -> Influence:
    solution = solve(estimator, distribution, differentiable=differentiable)
    at = checked_points(point_influence(solution, of), solution.ok, labels_of(distribution, x.dtype))
    first, second = over_grid(at, x, y, offset, work_per_point(solution, of))
    return Influence(first, second, solution.status)
