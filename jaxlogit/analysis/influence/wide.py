"""The influence engine for samples with so many unknowns that its matrices would not fit in memory.

The formulas are those of `expansion`. J⁻¹ is applied a stage at a time, and each point takes its own second
derivatives along v, in a pass over the rows.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ...estimators.solve import Solution
from ...numerics.derivatives import jacobian
from ...numerics.implicit import require_dense
from ...numerics.linalg import identity
from ...numerics.status import FitError
from .system import Expansion, Function, PointFunction, PointTerms, System

_MOST_NUISANCE = 1024  # Unknowns before the last stage's. Each costs a pass over the rows in a dense Jacobian.
_MOST_CURVATURES = 2**24  # Numbers in the matrices of all the outputs: 130 MB, and a few copies of that.
_VECTORS = 60  # That an iterative solver keeps.
_MOST_ADJOINTS = 2**26  # Numbers: 0.5 GB.


class WideExpansion(Expansion):
    """An expansion that holds no matrix in all the unknowns."""

    inverses: tuple[Array | None, ...]  # Of each stage's own block of J, unless it has a solver.
    stored_adjoints: Array | None  # If only IF is wanted.

    @property
    def adjoints(self) -> Array:
        assert self.stored_adjoints is not None
        return self.stored_adjoints

    @property
    def has_cheap_points(self) -> bool:
        return False

    def point_function(self, solution: Solution, of: Function | None) -> PointFunction:
        return _point_terms(solution._replace(found=self.found), of, self)

    def work_per_point(self, solution: Solution) -> int:
        return _VECTORS * _size(System(solution, self.stages).root) + solution.distribution.representative_rows().X.size


def _size(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def is_wide(system: System, outputs: int, order: int) -> bool:
    many = _size(system.root[:-1]) > _MOST_NUISANCE
    return many or (order == 2 and outputs * _size(system.root) ** 2 > _MOST_CURVATURES)


def _output(system: System, of: Function | None) -> Callable[[list[Any]], Any]:
    def output(theta: list[Any]) -> Any:
        params = system.solution.params(system.placed(theta))
        return params if of is None else of(params)

    return output


def _mean(system: System, theta: list[Any]) -> Array:
    """Of the last stage that `theta` reaches."""
    return system.solution.mean(system.placed(theta))


def _own_block(system: System, position: int) -> tuple[Function, Array, Function]:
    return system.solution.problem(system.stages[position])


def _solved(system: System, inverses: tuple[Array | None, ...], targets: list[Any]) -> list[Any]:
    """J⁻¹ `targets`, by forward substitution."""
    moves: list[Any] = []
    for position, (inverse, target) in enumerate(zip(inverses, targets, strict=True)):
        (mean, root, unravel), target = _own_block(system, position), ravel_pytree(target)[0]
        if moves:
            still = jax.tree.map(jnp.zeros_like, system.root[position])
            target -= jax.jvp(lambda at: _mean(system, at), (system.root[: position + 1],), ([*moves, still],))[1]
        solver = system.solution.estimator.stages[system.stages[position]].linear_solver(len(root))
        moves.append(unravel(inverse @ target if solver is None else solver(jax.linearize(mean, root)[1], target)))
    return moves


def expand(solution: Solution, of: Function | None, order: int, stages: tuple[int, ...]) -> WideExpansion:
    system, inverses = System(solution, stages), list[Array | None]()
    for position, index in enumerate(stages):
        mean, root, _ = _own_block(system, position)
        dense = solution.estimator.stages[index].linear_solver(len(root)) is None
        require_dense(dense * len(root))
        inverses.append(jnp.linalg.inv(jacobian(mean, root)) if dense else None)
    adjoints = _adjoints(system, tuple(inverses), of) if order == 1 else None
    return WideExpansion(solution.found, stages, tuple(inverses), adjoints)


def _adjoints(system: System, inverses: tuple[Array | None, ...], of: Function | None) -> Array:
    root, unravel = ravel_pytree(system.root)

    def response(target: Array) -> Array:
        return ravel_pytree(_along(_output(system, of), system.root, _solved(system, inverses, unravel(target))))[0]

    outputs, transposed = jax.vjp(response, jnp.zeros_like(root))
    if len(outputs) * len(root) > _MOST_ADJOINTS:
        raise FitError(
            f"The covariance of {len(outputs)} numbers that depend on {len(root)} unknowns takes too much memory. "
            "Use fewer columns, or the bootstrap."
        )
    return lax.map(lambda output: transposed(output)[0], identity(outputs))


def _along(function: Function, at: Any, direction: Any) -> Any:
    return jax.jvp(function, (at,), (direction,))[1]


def _point_terms(solution: Solution, of: Function | None, expansion: WideExpansion) -> PointFunction:
    """The function from a point to its terms."""
    system = System(solution, expansion.stages)
    root, output = system.root, _output(system, of)

    def solved(targets: list[Any]) -> list[Any]:
        return _solved(system, expansion.inverses, targets)

    def means(theta: list[Any]) -> list[Array]:
        return [_mean(system, theta[: count + 1]) for count in range(len(theta))]

    def at(*point: Any) -> PointTerms:
        other = system.contamination(*point)
        psi, derivative = jax.linearize(lambda theta: system.psi(theta, other), root)
        if expansion.stored_adjoints is not None:
            return PointTerms(ravel_pytree(output(root))[1](-expansion.adjoints @ ravel_pytree(psi)[0]))
        v = jax.tree.map(jnp.negative, solved(psi))
        fed = [ravel_pytree(part)[0] for part in derivative(v)]
        bent = _along(lambda theta: _along(means, theta, v), root, v)
        pulled = solved([bend + 2 * feed for bend, feed in zip(bent, fed, strict=True)])
        acceleration = jax.tree.map(lambda rate, pull: 2 * rate - pull, v, pulled)
        first, second = jax.jvp(lambda theta, rate: _along(output, theta, rate), (root, v), (v, acceleration))
        return PointTerms(first, second, _along(output, root, solved(fed)))

    return at
