"""Influence functions from stored matrices. This is the usual implementation; `wide` serves where they are too large.

The k unknowns θ of an estimator's stages solve Ψ(θ) = E ψ = 0, and J = ∂Ψ/∂θ. A contaminating point with the estimating
function ψ moves them at the velocity v = −J⁻¹ψ. For each of m outputs T, with the adjoint λ = J⁻ᵀ∇T,

    IF = ∇T·v,    IF2 = vᵀ ∇²(T − λ·Ψ) v − 2 λ·(∂ψ/∂θ) v + 2 IF.

`expand` computes J⁻¹, ∇T and ∇²(T − λ·Ψ) once. After that, the work for a point does not depend on the number of rows
or quadrature nodes.

The output that the caller wants is `of(params)`, where the params are the intercept and the slopes. Sometimes the
expansion is made for the params themselves, and `of` is applied afterwards by the chain rule. That is always so for a
solution in reduced coordinates: by symmetry, a normal model of many columns can give way to one of three dimensions,
from which each point has its own way back (see `Reduction`).
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ...distributions.reduction import Reduction
from ...estimators.solution import Solution
from ...numerics.derivatives import jacobian, jacobian_and_hessians
from ...numerics.implicit import require_dense
from ...numerics.pytree import static
from ...numerics.short_vectors import VectorFormat
from ...numerics.status import Status, first_failure, require
from .system import Expansion, Function, PointFunction, PointTerms, System, flattened

# Up to this many unknowns, taking all second derivatives in forward mode compiles to the smallest program.
_FEW_UNKNOWNS = 12
# Up to this many products for each point, `VectorFormat` writes them out one by one. That runs faster, and the time to
# trace them stays small.
_FEW_PRODUCTS = 256
# About how many numbers of a point's ψ and its derivative XLA does not fuse away.
_TEMPORARIES = 8
# Up to this many numbers in all the adjoints, the Hessians are computed at once. Beyond, they take turns to save
# memory.
_FEW_ADJOINT_ENTRIES = 40


class DenseExpansion(Expansion):
    """An expansion that holds its matrices.

    Attributes:
        inverse_jacobian: J⁻¹, shape (k, k).
        gradients: ∇T for each output, shape (m, k).
        hessians: ∇²(T − λ·Ψ) for each output, shape (m, k, k). It is None if only IF is wanted.
        outputs_are_params: Whether the outputs T are the params themselves, in reduced coordinates if there are any.
            Then `point_function` can apply any `of` to them.
    """

    inverse_jacobian: Array
    gradients: Array
    hessians: Array | None
    outputs_are_params: bool = static()

    @property
    def adjoints(self) -> Array:
        return self.gradients @ self.inverse_jacobian

    @property
    def has_cheap_points(self) -> bool:
        return True

    def point_function(self, solution: Solution, of: Function | None) -> PointFunction:
        solution = solution._replace(found=self.found)
        params = solution.params()
        chain_rule = _ChainRule.at(of, params) if of is not None and self.outputs_are_params else None
        if solution.reduction is not None:
            terms_at = _reduced_point_function(solution, self, solution.reduction)
        elif chain_rule is not None and self.hessians is not None:
            # Applying `of` once, to the matrices, leaves each point fewer outputs to compute.
            return _point_function(solution, chain_rule.applied_to_expansion(self), chain_rule.value)
        else:
            output = params if self.outputs_are_params or of is None else of(params)
            terms_at = _point_function(solution, self, output)
        return terms_at if chain_rule is None else chain_rule.applied_to_each_point(terms_at)

    def work_per_point(self, solution: Solution) -> int:
        output_count, numbers_per_output = self.gradients.shape
        if solution.reduction is not None:  # The way back from reduced coordinates works on all the original columns.
            numbers_per_output = max(numbers_per_output, len(solution.reduction.axis))
        return _TEMPORARIES + numbers_per_output * output_count


def expand(solution: Solution, of: Function | None, order: int, stages: tuple[int, ...]) -> DenseExpansion:
    """Compute what all points share for the output `of(params)`. The arguments are those of `expansion.expand`."""
    outputs_are_params = of is None or solution.reduction is not None
    theta, as_unknowns = System(solution, stages).as_vector()
    require_dense(len(theta))
    in_own_coordinates = solution._replace(reduction=None)  # Its params are not mapped back from reduced coordinates.

    def outputs(vector: Array) -> Array:
        params = in_own_coordinates.params(as_unknowns(vector))
        return flattened(params if outputs_are_params or of is None else of(params))

    each_stage = [_stage_derivatives(solution, stages[: position + 1], order) for position in range(len(stages))]
    inverse_jacobian = _block_triangular_inverse([stage.jacobian_rows for stage in each_stage])
    # If a cut-off trims a density where the quadrature nodes cannot follow it, the derivatives miss its motion.
    status = first_failure(solution.status, require(solution.follows_all_edges, Status.TRIMMED))
    found = solution.with_status(status).found
    gradients = jax.jacrev(outputs)(theta)
    expansion = DenseExpansion(found, stages, inverse_jacobian, gradients, None, outputs_are_params)
    if order == 1:
        return expansion

    hessians = jacobian(jax.jacrev(outputs), theta)  # ∇²T, from which each stage's share of ∇²(λ·Ψ) is taken.
    for stage in each_stage:
        own_count, end = stage.jacobian_rows.shape
        own_adjoints = expansion.adjoints[:, end - own_count : end]
        hessians = hessians.at[:, :end, :end].subtract(stage.weighted_hessians(own_adjoints))
    return expansion.replace(hessians=hessians)


def params_gradient(solution: Solution, expansion: DenseExpansion) -> Array:
    """Return the derivatives of the flattened params in θ. They are the `gradients` if the params are the outputs."""
    theta, as_unknowns = System(solution, expansion.stages).as_vector()
    return jax.jacrev(lambda vector: flattened(solution.params(as_unknowns(vector))))(theta)


class _StageDerivatives(NamedTuple):
    """The derivatives of one stage's Ψ, which has r equations, in the j unknowns of that stage and the earlier ones."""

    jacobian_rows: Array  # (r, j), the stage's rows of J, without the zeros for later stages
    weighted_hessians: Function  # From adjoints λ (m, r) to the Hessians ∇²(λ·Ψ), shape (m, j, j)


def _stage_derivatives(solution: Solution, stages: tuple[int, ...], order: int) -> _StageDerivatives:
    """Differentiate the Ψ of the last of the `stages` in the unknowns of them all."""
    theta, as_unknowns = System(solution, stages).as_vector()
    mean = jax.jit(lambda vector: solution.mean(as_unknowns(vector)))
    if order == 2 and len(theta) <= _FEW_UNKNOWNS and not solution.at_sample:
        jacobian_rows, hessian_of_each_equation = jacobian_and_hessians(mean, theta)
        return _StageDerivatives(jacobian_rows, lambda adjoints: jnp.tensordot(adjoints, hessian_of_each_equation, 1))

    def weighted_hessian(adjoint: Array) -> Array:
        gradient = jax.grad(lambda vector: adjoint @ mean(vector))
        return jacobian(gradient, theta, low_memory=not solution.at_sample)

    def weighted_hessians(adjoints: Array) -> Array:
        if adjoints.size <= _FEW_ADJOINT_ENTRIES and solution.at_sample:
            return jax.vmap(weighted_hessian)(adjoints)
        return lax.map(weighted_hessian, adjoints)

    return _StageDerivatives(jacobian(mean, theta, low_memory=solution.low_memory), weighted_hessians)


def _block_triangular_inverse(block_rows: list[Array]) -> Array:
    """Invert a lower block triangular matrix, given each block of its rows up to the end of its diagonal block."""

    def diagonal_inverse(rows: Array) -> Array:
        return jnp.linalg.inv(rows[:, -len(rows) :])

    inverse = diagonal_inverse(block_rows[0])
    for rows in block_rows[1:]:
        diagonal = diagonal_inverse(rows)
        coupling = -diagonal @ rows[:, : len(inverse)] @ inverse
        inverse = jnp.block([[inverse, jnp.zeros_like(coupling.T)], [coupling, diagonal]])
    return inverse


class _ChainRule(NamedTuple):
    """A function f of the params, with its first two derivatives, by which its influence follows from the params'.

    If IF and IF2 are those of the params, then those of f are ∇f·IF and ∇f·IF2 + IFᵀ ∇²f IF.
    """

    gradients: Array  # (m, params), ∇f for each number in f's value
    hessians: Array  # (m, params, params)
    value: Any  # The pytree f(params)

    @classmethod
    def at(cls, function: Function, params: Any) -> _ChainRule:
        """Differentiate the function twice at the params."""
        params_vector, as_params = ravel_pytree(params)

        def on_vectors(vector: Array) -> Array:
            return flattened(function(as_params(vector)))

        if len(params_vector) <= _FEW_UNKNOWNS:
            gradients, hessians = jacobian_and_hessians(on_vectors, params_vector)
        else:
            gradients = jax.jacrev(on_vectors)(params_vector)
            hessians = jax.hessian(on_vectors)(params_vector)
        return cls(gradients, hessians, function(params))

    def applied_to_expansion(self, of_params: DenseExpansion) -> DenseExpansion:
        """Return the expansion of f, given the second-order expansion of the params."""
        assert of_params.hessians is not None
        inner = of_params.gradients
        hessians = jnp.tensordot(self.gradients, of_params.hessians, 1) + inner.T @ self.hessians @ inner
        return of_params.replace(gradients=self.gradients @ inner, hessians=hessians)

    def applied_to_each_point(self, params_terms_at: PointFunction) -> PointFunction:
        """Return the point function of f, given that of the params.

        If the params come without IF2, the term ∇f·IF2 is left out. That is right where ∇f vanishes, as it does for the
        error rate at the best rule.
        """
        vectors = VectorFormat(short=self.hessians.size <= _FEW_PRODUCTS)

        def terms_at(*point: Any) -> PointTerms:
            gradients = vectors.matrix(self.gradients)
            hessians = vectors.matrix(self.hessians)
            of_params = params_terms_at(*point)
            params_if = vectors.vector(of_params.first)
            second = hessians @ params_if @ params_if
            if of_params.second is not None:
                second = second + gradients @ vectors.vector(of_params.second)
            first = gradients @ params_if
            return PointTerms(vectors.tree(first, self.value), vectors.tree(second, self.value))

        return terms_at


def _point_function(solution: Solution, expansion: DenseExpansion, output: Any) -> PointFunction:
    """Return the function from a contaminating point to its `PointTerms`, each of which is a pytree like `output`."""
    system = System(solution, expansion.stages)
    theta = system.root
    products_per_point = expansion.gradients.size * len(expansion.inverse_jacobian)
    vectors = VectorFormat(short=products_per_point <= _FEW_PRODUCTS)
    adjoints_array = expansion.adjoints
    # `vectors.matrix` may take a matrix apart into its entries. Outside the loop over points, XLA compiles each entry
    # as a separate operation. Only the inverse repays that: it makes "IF2 of WBY's params" 1.7 times faster.
    inverse_jacobian: Any = None if expansion.hessians is None else vectors.matrix(expansion.inverse_jacobian)

    def terms_at(*point: Any) -> PointTerms:
        adjoints = vectors.matrix(adjoints_array)
        psi_at = functools.partial(system.psi, contamination=system.contamination(*point))
        if expansion.hessians is None:
            first = -(adjoints @ vectors.vector(psi_at(theta)))
            return PointTerms(vectors.tree(first, output))

        hessians = vectors.matrix(expansion.hessians)
        psi_tree, psi_derivative = jax.linearize(psi_at, theta)
        psi = vectors.vector(psi_tree)
        first = -(adjoints @ psi)
        velocity = -(inverse_jacobian @ psi)
        psi_change = vectors.vector(psi_derivative(vectors.tree(velocity, theta)))  # (∂ψ/∂θ) v
        feedback = adjoints @ psi_change
        second = hessians @ velocity @ velocity + 2 * (first - feedback)
        return PointTerms(*(vectors.tree(term, output) for term in (first, second, feedback)))

    return terms_at


def _reduced_point_function(solution: Solution, expansion: DenseExpansion, reduction: Reduction) -> PointFunction:
    """Return the point function of the params in the original coordinates, for a solution in reduced ones.

    All points share the one reduced problem. But each has its own reduced coordinates, the second of which runs towards
    it, and so its own linear map back.
    """
    reduced_params = solution._replace(reduction=None).params()
    reduced_terms_at = _point_function(solution, expansion, reduced_params)

    def terms_at(x: Array, y: Array, offset: Array | None) -> PointTerms:
        reduced_x, own_reduction = reduction.towards(x)
        _, map_back = jax.linearize(lambda params: solution.estimator.lift(params, own_reduction), reduced_params)
        reduced_terms = reduced_terms_at(reduced_x, y, offset)
        return PointTerms(*(None if term is None else map_back(term) for term in reduced_terms))

    return terms_at
