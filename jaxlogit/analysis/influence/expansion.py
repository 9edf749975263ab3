"""The influence engine: both ε-derivatives of a functional at (1 − ε)H + εΔ(x, y), from one solve.

With Ψ = E ψ and J = ∂Ψ/∂θ, the unknowns θ move at the rate v = −J⁻¹ψ(x, y). For an output T with
adjoint λ = J⁻ᵀ∇T,

    IF = ∇T·v,    IF2 = vᵀ ∇²(T − λ·Ψ) v − 2 λ·(∂ψ/∂θ) v + 2 IF.

Every term comes from autodiff. Only ψ and its directional derivative depend on the point.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.base import Distribution
from ...distributions.empirical import PointMasses
from ...distributions.rows import Rows
from ...estimators.solve import Solution
from ...numerics.blocks import map_rows
from ...numerics.status import first_failure
from . import dense, wide
from .system import Expansion, Function, PointFunction, System, flattened


def expand(solution: Solution, of: Function | None, *, order: int = 2, stages: tuple[int, ...] = ()) -> Expansion:
    """The `Expansion` for `of(params)`. Other stages than those given, or else than those that move, stay fixed."""
    stages = stages or solution.moving_stages()
    if solution.at_sample:
        outputs = jax.eval_shape(lambda params: flattened(params if of is None else of(params)), solution.params())
        if wide.is_wide(System(solution, stages), len(outputs), order):
            return wide.expand(solution, of, order, stages)
    return dense.expand(solution, of, order, stages)


def expand_for(solution: Solution, of: Function | None, own_error_rate: bool) -> Expansion:
    """`expand`, with less work if the output is the error rate of the distribution itself.

    If the fit is the true params, that has no slope, and the earlier stages have no first-order effect. Then the IF
    of the last stage is all that it takes.
    """
    if own_error_rate and solution.found[-1].is_true_model:
        return expand(solution, None, order=1, stages=solution.moving_stages()[-1:])
    if own_error_rate:
        solution = solution.with_status(first_failure(solution.status, solution.rule_status()))
    return expand(solution, of)


def over_grid(function: PointFunction, x: Array, y: Array, offset: Array | None, width: int) -> Any:
    """Map over points (..., p), a block at a time. A scalar `y` or `offset` serves all of them."""
    grid, shared = x.shape[:-1], (y, offset)
    columns = [None if a is None or a.ndim == 0 else a.ravel() for a in shared]

    def one(x: Array, *own: Any) -> Any:
        return function(x, *(a if b is None else b for a, b in zip(shared, own, strict=True)))

    results = map_rows(lambda point: one(*point), (x.reshape(-1, x.shape[-1]), *columns), width)
    return jax.tree.map(lambda result: result.reshape(*grid, *result.shape[1:]), results)


def point_mass(sample: Distribution, row: Rows) -> PointMasses:
    """Return the distribution that has all its mass on one row of a sample."""
    single = jax.tree.map(lambda leaf: leaf[None], row.replace(weights=jnp.ones_like(row.weights)))
    return PointMasses(sample.with_hard_labels(single))


def over_rows(function: PointFunction, sample: Distribution, rows: Rows, width: int) -> Any:
    """Map over the rows of a sample as point masses, a block at a time."""
    return map_rows(lambda row: function(point_mass(sample, row)), rows, width)
