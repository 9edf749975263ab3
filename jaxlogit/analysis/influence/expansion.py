"""The way in to influence functions: their formulas, the choice of an implementation, and maps over many points.

An estimator's unknowns θ solve Ψ(θ) = E ψ(θ; x, y) = 0, where the expectation is under a distribution H. An output T is
any function of the params, which are the intercept and slopes that θ gives. Contaminate H to (1 − ε)H + εΔ(x, y), where
Δ(x, y) puts all its mass on one point. IF and IF2 are the first two derivatives of T in ε, at ε = 0.

With the Jacobian J = ∂Ψ/∂θ, the unknowns move at the rate v = −J⁻¹ψ(x, y). With the adjoint λ = J⁻ᵀ∇T,

    IF = ∇T·v,    IF2 = vᵀ ∇²(T − λ·Ψ) v − 2 λ·(∂ψ/∂θ) v + 2 IF.

Every term comes from autodiff. Only ψ and its derivative along v depend on the point. So `expand` computes the rest
once, from one solve, as an `Expansion`. Its `point_function` then gives IF and IF2 at any point, and `over_grid` and
`over_rows` apply such a function to many points.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.base import Distribution
from ...distributions.empirical import PointMasses
from ...distributions.rows import Rows
from ...estimators.solution import Solution
from ...numerics.blocks import map_rows
from ...numerics.status import first_failure
from . import dense, wide
from .system import Expansion, Function, PointFunction, System, flattened


def expand(solution: Solution, of: Function | None, *, order: int = 2, stages: tuple[int, ...] = ()) -> Expansion:
    """Compute the part of an output's influence functions that all contaminating points share.

    Args:
        solution: The estimator's roots at the distribution that is to be contaminated.
        of: The output, as a function of the params. None stands for the params themselves.
        order: 1 if only IF is wanted, and 2 for IF2 as well.
        stages: The indices of the estimator's stages whose unknowns may move. The others stay fixed. By default, they
            are all those through which a small contamination reaches the params.

    Returns:
        An expansion that holds its matrices, unless the distribution is a sample and they would be too large.
    """
    stages = stages or solution.moving_stages()

    def output_vector(params: Any) -> Array:
        return flattened(params if of is None else of(params))

    if solution.at_sample:
        output_count = len(jax.eval_shape(output_vector, solution.params()))
        if wide.is_wide(System(solution, stages), output_count, order):
            return wide.expand(solution, of, order, stages)
    return dense.expand(solution, of, order, stages)


def expand_for(solution: Solution, of: Function | None, own_error_rate: bool) -> Expansion:
    """Call `expand`, with a short cut and a check for the case that `of` is the distribution's `own_error_rate`.

    The short cut applies if the fit is known to be the model's true params. Those minimise the error rate, so ∇T = 0,
    and the earlier stages have no first-order effect on them. Then IF2 = vᵀ∇²T v, which takes only the IF of the last
    stage. So the expansion is that of the params, to first order, and its `point_function` applies `of`.
    """
    if own_error_rate and solution.found[-1].is_true_model:
        return expand(solution, None, order=1, stages=solution.moving_stages()[-1:])
    if own_error_rate:  # An error rate assumes that a high score predicts the event, which a user's loss may not.
        solution = solution.with_status(first_failure(solution.status, solution.classifier_status()))
    return expand(solution, of)


def over_grid(function: PointFunction, x: Array, y: Array, offset: Array | None, work_per_point: int) -> Any:
    """Apply `function(x, y, offset)` to each point of a grid, a block of points at a time to bound the memory.

    Args:
        function: Takes one point, and returns a pytree of arrays.
        x: The points (..., p).
        y: Their labels (...), or one scalar for all of them.
        offset: Their offsets (...), one scalar for all of them, or None.
        work_per_point: About how many numbers `function` holds at once.

    Returns:
        The function's pytree, with the grid's axes (...) in front of each leaf.
    """

    def per_point(values: Array | None) -> Array | None:
        return None if values is None or values.ndim == 0 else values.ravel()

    def at_point(point: tuple[Array, Array | None, Array | None]) -> Any:
        own_x, own_y, own_offset = point
        return function(own_x, y if own_y is None else own_y, offset if own_offset is None else own_offset)

    points = x.reshape(-1, x.shape[-1]), per_point(y), per_point(offset)
    results = map_rows(at_point, points, work_per_point)
    return jax.tree.map(lambda result: result.reshape(*x.shape[:-1], *result.shape[1:]), results)


def point_mass(sample: Distribution, row: Rows) -> PointMasses:
    """Return the distribution that has all its mass on one row of a sample. The leaves of `row` have no row axis."""
    with_weight_one = row.replace(weights=jnp.ones_like(row.weights))
    table_of_one_row = jax.tree.map(lambda leaf: leaf[None], with_weight_one)
    return PointMasses(sample.with_hard_labels(table_of_one_row))


def over_rows(function: PointFunction, sample: Distribution, rows: Rows, work_per_point: int) -> Any:
    """Apply `function` to the `point_mass` of each of a sample's `rows`, a block at a time, and stack the results."""
    return map_rows(lambda row: function(point_mass(sample, row)), rows, work_per_point)
