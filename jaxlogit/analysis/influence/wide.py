"""Influence functions at samples with so many unknowns that the matrices of `dense` would not fit in memory.

The unknowns θ of an estimator's stages solve Ψ(θ) = E ψ = 0, and J = ∂Ψ/∂θ. When a share ε of the distribution moves to
a point with the estimating function ψ, the first two derivatives of θ in ε are

    velocity        v = −J⁻¹ψ,
    acceleration    a = 2v − J⁻¹(∇²Ψ[v, v] + 2 (∂ψ/∂θ) v).

For an output T, the chain rule then gives IF = ∇T·v and IF2 = ∇T·a + vᵀ∇²T v. These equal the formulas in `expansion`.

No matrix in all the unknowns is formed. A stage depends only on itself and on earlier ones, so J is block triangular,
and J⁻¹ is applied a stage at a time. The price is that each point needs passes over all the rows, for that and for its
own ∇²Ψ[v, v].

A `position` counts among the stages that make up θ, and an `index` among all the estimator's stages.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ...estimators.solution import Solution
from ...numerics.derivatives import jacobian
from ...numerics.implicit import require_dense
from ...numerics.linalg import identity
from ...numerics.status import FitError
from .system import Expansion, Function, PointFunction, PointTerms, System, flattened

# The most unknowns before the last stage's that `dense` is given. Each costs a pass over the rows in its Jacobian.
_MOST_NUISANCE = 1024
# The most numbers in the Hessians of all the outputs that `dense` is given. That is 130 MB, and it makes a few copies.
_MOST_HESSIAN_ENTRIES = 2**24
# The most unknowns that it is given if the last stage has a lasso, which leaves few of them active.
_MOST_WITH_LASSO = 600
# An iterative solver keeps about this many vectors of the size of θ.
_SOLVER_VECTORS = 60
# The most numbers in the adjoints of all the outputs: 0.5 GB.
_MOST_ADJOINT_ENTRIES = 2**26

# For each stage, the inverse of its diagonal block of J. It is None for a stage that has its own linear solver.
type BlockInverses = tuple[Array | None, ...]


class WideExpansion(Expansion):
    """An expansion that holds no square matrix in all the unknowns.

    Attributes:
        block_inverses: What is needed to apply J⁻¹, one stage at a time.
        stored_adjoints: If only IF is wanted, the adjoint λ = J⁻ᵀ∇T of each output, shape (outputs, unknowns). Then a
            point's IF is −λ·ψ, which needs no pass over the rows. If IF2 is wanted, this is None.
    """

    block_inverses: BlockInverses
    stored_adjoints: Array | None

    @property
    def adjoints(self) -> Array:
        assert self.stored_adjoints is not None
        return self.stored_adjoints

    @property
    def has_cheap_points(self) -> bool:
        return False

    def point_function(self, solution: Solution, of: Function | None) -> PointFunction:
        return _point_function(solution._replace(found=self.found), of, self)

    def work_per_point(self, solution: Solution) -> int:
        unknown_count = _size(System(solution, self.stages).root)
        return _SOLVER_VECTORS * unknown_count + solution.distribution.representative_rows().X.size


def is_wide(system: System, output_count: int, order: int) -> bool:
    """Return whether the matrices of `dense` would cost too much for this system, at this order of derivative."""
    if _size(system.root[:-1]) > _MOST_NUISANCE:
        return True
    if system.solution.estimator.has_lasso and _size(system.root[-1]) > _MOST_WITH_LASSO:
        return True
    return order == 2 and output_count * _size(system.root) ** 2 > _MOST_HESSIAN_ENTRIES


def expand(solution: Solution, of: Function | None, order: int, stages: tuple[int, ...]) -> WideExpansion:
    """Compute what all points share for the output `of(params)`. The arguments are those of `expansion.expand`."""
    inverses = tuple(_block_inverse(solution, index) for index in stages)
    adjoints = _adjoints(System(solution, stages), inverses, of) if order == 1 else None
    return WideExpansion(solution.found, stages, inverses, adjoints)


def _size(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def _derivative_along(function: Function, at: Any, direction: Any) -> Any:
    return jax.jvp(function, (at,), (direction,))[1]


def _output_function(system: System, of: Function | None) -> Callable[[list[Any]], Any]:
    """Return the output T as a function of θ."""

    def output(theta: list[Any]) -> Any:
        params = system.solution.params(system.all_unknowns(theta))
        return params if of is None else of(params)

    return output


def _last_mean(system: System, theta: list[Any]) -> Array:
    """Return Ψ, as a vector, of the last stage that `theta` covers."""
    return system.solution.mean(system.all_unknowns(theta))


def _block_inverse(solution: Solution, index: int) -> Array | None:
    """Invert the Jacobian of one stage's Ψ in its own unknowns. Return None if the stage has a solver for that."""
    mean, root, _ = solution.problem(index)
    if solution.estimator.stages[index].linear_solver(solution.found[index]) is not None:
        return None
    require_dense(len(root))
    return jnp.linalg.inv(jacobian(mean, root))


def _apply_inverse_jacobian(system: System, inverses: BlockInverses, targets: list[Any]) -> list[Any]:
    """Return J⁻¹·targets by forward substitution. The targets and the result have one entry for each stage."""
    moves: list[Any] = []
    for position, (index, inverse, target) in enumerate(zip(system.stages, inverses, targets, strict=True)):
        mean, root, unravel = system.solution.problem(index)
        remainder = flattened(target)
        if moves:  # Take away what the moves of the earlier stages do to this stage's Ψ.
            no_move = jax.tree.map(jnp.zeros_like, system.root[position])
            roots_so_far = system.root[: position + 1]
            remainder -= _derivative_along(lambda theta: _last_mean(system, theta), roots_so_far, [*moves, no_move])
        if inverse is not None:
            move = inverse @ remainder
        else:
            solver = system.solution.linear_solver(index)
            assert solver is not None
            _, times_own_block = jax.linearize(mean, root)
            move = solver(times_own_block, remainder)
        moves.append(unravel(move))
    return moves


def _adjoints(system: System, inverses: BlockInverses, of: Function | None) -> Array:
    """Return λ = J⁻ᵀ∇T for each output, shape (outputs, unknowns), by transposing the linear map t ↦ ∇T·J⁻¹t."""
    root, unravel = ravel_pytree(system.root)

    def change_of_outputs(target: Array) -> Array:
        move = _apply_inverse_jacobian(system, inverses, unravel(target))
        return flattened(_derivative_along(_output_function(system, of), system.root, move))

    outputs, transposed = jax.vjp(change_of_outputs, jnp.zeros_like(root))
    if len(outputs) * len(root) > _MOST_ADJOINT_ENTRIES:
        raise FitError(
            f"The covariance of {len(outputs)} numbers that depend on {len(root)} unknowns takes too much memory. "
            "Use fewer columns, or the bootstrap."
        )
    return lax.map(lambda unit_vector: transposed(unit_vector)[0], identity(outputs))


def _point_function(solution: Solution, of: Function | None, expansion: WideExpansion) -> PointFunction:
    """Return the function from a contaminating point to its `PointTerms`."""
    system = System(solution, expansion.stages)
    root = system.root
    output = _output_function(system, of)

    def apply_inverse(targets: list[Any]) -> list[Any]:
        return _apply_inverse_jacobian(system, expansion.block_inverses, targets)

    def means(theta: list[Any]) -> list[Array]:
        return [_last_mean(system, theta[: position + 1]) for position in range(len(theta))]

    def output_rate(theta: list[Any], velocity: list[Any]) -> Any:
        return _derivative_along(output, theta, velocity)

    def terms_at(*point: Any) -> PointTerms:
        contamination = system.contamination(*point)
        psi, psi_derivative = jax.linearize(lambda theta: system.psi(theta, contamination), root)
        if expansion.stored_adjoints is not None:
            _, as_output = ravel_pytree(output(root))
            return PointTerms(as_output(-expansion.adjoints @ flattened(psi)))

        velocity = jax.tree.map(jnp.negative, apply_inverse(psi))
        psi_changes = [flattened(change) for change in psi_derivative(velocity)]  # (∂ψ/∂θ) v
        curvatures = _derivative_along(lambda theta: _derivative_along(means, theta, velocity), root, velocity)
        second_order = [curvature + 2 * change for curvature, change in zip(curvatures, psi_changes, strict=True)]
        correction = apply_inverse(second_order)
        acceleration = jax.tree.map(lambda rate, corrected: 2 * rate - corrected, velocity, correction)

        first, second = jax.jvp(output_rate, (root, velocity), (velocity, acceleration))
        feedback = output_rate(root, apply_inverse(psi_changes))
        return PointTerms(first, second, feedback)

    return terms_at
