"""The influence engine where its matrices fit in memory. The formulas are in `expansion`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ...distributions.reduction import Reduction
from ...estimators.solve import Solution
from ...numerics.derivatives import jacobian, taylor
from ...numerics.implicit import require_dense
from ...numerics.pytree import static
from ...numerics.short_vectors import VectorFormat
from ...numerics.status import Status, first_failure, require
from .system import Expansion, Function, PointFunction, PointTerms, System

# Up to so many unknowns, all second derivatives in forward mode compile to the smallest program.
_FEW_UNKNOWNS = 12
_FEW_PRODUCTS = 256  # For each point. Up to so many are written out, and the time to trace them stays small.
_TEMPORARIES = 8  # About how many numbers of a ψ and its derivative XLA does not fuse away.
_FEW_ADJOINTS = 40  # Numbers in all the adjoints. Beyond, the outputs take turns, to bound memory.


class DenseExpansion(Expansion):
    """An expansion that holds its matrices."""

    inverse: Array  # J⁻¹
    gradients: Array  # ∇T for each output
    matrices: Array | None  # ∇²(T − λ·Ψ) for each output, if IF2 is wanted
    outputs_are_params: bool = (
        static()
    )  # The outputs are the params themselves, in reduced coordinates if there are any.

    @property
    def adjoints(self) -> Array:
        return self.gradients @ self.inverse

    @property
    def has_cheap_points(self) -> bool:
        return True

    def point_function(self, solution: Solution, of: Function | None) -> PointFunction:
        solution, reduction = solution._replace(found=self.found), solution.reduction
        params = solution.params()
        outer = _Quadratic.of(of, params) if of is not None and self.outputs_are_params else None
        if reduction is not None:
            terms = _lifted_terms(solution, self, reduction)
        elif outer is not None and self.matrices is not None:  # This leaves each point fewer outputs.
            return _terms(solution, outer.after_all(self), outer.value)
        else:
            terms = _terms(solution, self, params if self.outputs_are_params or of is None else of(params))
        return terms if outer is None else outer.after_each(terms)

    def work_per_point(self, solution: Solution) -> int:
        outputs, unknowns = self.gradients.shape
        columns = unknowns if solution.reduction is None else max(unknowns, len(solution.reduction.axis))
        return _TEMPORARIES + columns * outputs


def _flat(function: Function) -> Function:
    return lambda argument: ravel_pytree(function(argument))[0]


def _mean_derivatives(solution: Solution, stages: tuple[int, ...], order: int) -> tuple[Array, Function]:
    """For the last of the stages: ∂Ψ/∂θ, and the function from adjoints λ (m, k) to ∇²(λ·Ψ)."""
    theta, unknowns = System(solution, stages).as_vector()
    mean = jax.jit(lambda at: solution.mean(unknowns(at)))
    if order == 2 and len(theta) <= _FEW_UNKNOWNS and not solution.at_sample:
        matrix, tensor = taylor(mean, theta)
        return matrix, lambda adjoints: jnp.tensordot(adjoints, tensor, 1)

    def hessian(adjoint: Array) -> Array:
        return jacobian(jax.grad(lambda at: adjoint @ mean(at)), theta, low_memory=not solution.at_sample)

    def hessians(adjoints: Array) -> Array:
        return (
            jax.vmap(hessian)(adjoints)
            if adjoints.size <= _FEW_ADJOINTS and solution.at_sample
            else lax.map(hessian, adjoints)
        )

    return jacobian(mean, theta, low_memory=solution.low_memory), hessians


def _with_block_row(inverse: Array | None, row: Array) -> Array:
    """The inverse of a block triangular matrix after `row` is appended, from its `inverse` before."""
    own = jnp.linalg.inv(row[:, -len(row) :])
    if inverse is None:
        return own
    coupling = -own @ row[:, : len(inverse)] @ inverse
    return jnp.block([[inverse, jnp.zeros_like(coupling.T)], [coupling, own]])


def expand(solution: Solution, of: Function | None, order: int, stages: tuple[int, ...]) -> DenseExpansion:
    outputs_are_params = of is None or solution.reduction is not None
    theta, unknowns = System(solution, stages).as_vector()
    require_dense(len(theta))
    unreduced = solution._replace(reduction=None)

    @_flat
    def outputs(at: Array) -> Any:
        params = unreduced.params(unknowns(at))
        return params if outputs_are_params or of is None else of(params)

    inverse, curvatures = None, list[tuple[Function, int, int]]()
    for count in range(1, len(stages) + 1):
        row, hessians = _mean_derivatives(solution, stages[:count], order)
        inverse = _with_block_row(inverse, row)
        curvatures.append((hessians, len(row), row.shape[1]))
    assert inverse is not None
    status = first_failure(solution.status, require(solution.follows_all_edges, Status.TRIMMED))
    found = solution.with_status(status).found
    expansion = DenseExpansion(found, stages, inverse, jax.jacrev(outputs)(theta), None, outputs_are_params)
    if order == 1:
        return expansion
    matrices = jacobian(jax.jacrev(outputs), theta)
    for hessians, own, end in curvatures:
        matrices = matrices.at[:, :end, :end].subtract(hessians(expansion.adjoints[:, end - own : end]))
    return expansion.replace(matrices=matrices)


def params_gradient(solution: Solution, expansion: DenseExpansion) -> Array:
    """What `gradients` would be for the params themselves."""
    theta, unknowns = System(solution, expansion.stages).as_vector()
    return jax.jacrev(lambda at: solution.params(unknowns(at)))(theta)


class _Quadratic(NamedTuple):
    """The first two derivatives of a function of the params, for the chain rule."""

    slopes: Array
    curvatures: Array
    value: Any

    @classmethod
    def of(cls, function: Function, params: Any) -> _Quadratic:
        vector, as_params = ravel_pytree(params)
        flat = _flat(lambda at: function(as_params(at)))
        if len(vector) <= _FEW_UNKNOWNS:
            return cls(*taylor(flat, vector), function(params))
        return cls(jax.jacrev(flat)(vector), jax.hessian(flat)(vector), function(params))

    def after_all(self, expansion: DenseExpansion) -> DenseExpansion:
        """The expansion of the function, from that of the params."""
        inner = expansion.gradients
        assert expansion.matrices is not None
        matrices = jnp.tensordot(self.slopes, expansion.matrices, 1) + inner.T @ self.curvatures @ inner
        return expansion.replace(gradients=self.slopes @ inner, matrices=matrices)

    def after_each(self, terms: PointFunction) -> PointFunction:
        """The function's terms, from the params'. If those lack IF2, this IF2 is right where the slopes vanish."""
        vectors = VectorFormat(short=self.curvatures.size <= _FEW_PRODUCTS)

        def at(*point: Any) -> PointTerms:
            slopes, curvatures = vectors.matrix(self.slopes), vectors.matrix(self.curvatures)
            inner = terms(*point)
            first = vectors.vector(inner.first)
            second = curvatures @ first @ first
            if inner.second is not None:
                second = second + slopes @ vectors.vector(inner.second)
            return PointTerms(vectors.tree(slopes @ first, self.value), vectors.tree(second, self.value))

        return at


def _terms(solution: Solution, expansion: DenseExpansion, output: Any) -> PointFunction:
    """The function from a point to its terms, each a pytree like `output`."""
    system = System(solution, expansion.stages)
    vectors = VectorFormat(short=expansion.gradients.size * len(expansion.inverse) <= _FEW_PRODUCTS)
    all_adjoints, theta = expansion.adjoints, system.root
    # Each entry that is taken apart outside the points' loop compiles as a kernel. Only the inverse repays that: it
    # makes "IF2 of WBY's params" 1.7 times faster.
    inverse: Any = None if expansion.matrices is None else vectors.matrix(expansion.inverse)

    def at(*point: Any) -> PointTerms:
        adjoints = vectors.matrix(all_adjoints)
        psi = functools.partial(system.psi, contamination=system.contamination(*point))
        if expansion.matrices is None:
            return PointTerms(vectors.tree(-(adjoints @ vectors.vector(psi(theta))), output))
        matrices = vectors.matrix(expansion.matrices)
        value, derivative = jax.linearize(psi, theta)
        value = vectors.vector(value)
        first, v = -(adjoints @ value), -(inverse @ value)
        feedback = adjoints @ vectors.vector(derivative(vectors.tree(v, theta)))
        second = matrices @ v @ v + 2 * (first - feedback)
        return PointTerms(*(vectors.tree(term, output) for term in (first, second, feedback)))

    return at


def _lifted_terms(solution: Solution, expansion: DenseExpansion, reduction: Reduction) -> PointFunction:
    """Each point has its own reduced coordinates, but all share the one reduced problem."""
    reduced = solution._replace(reduction=None).params()
    terms = _terms(solution, expansion, reduced)

    def at(x: Array, y: Array, offset: Any) -> PointTerms:
        point, own = reduction.towards(x)
        lift = jax.linearize(lambda theta: solution.estimator.lift(theta, own), reduced)[1]
        return PointTerms(*(None if term is None else lift(term) for term in terms(point, y, offset)))

    return at
