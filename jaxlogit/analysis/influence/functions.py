"""The public functions `influence` and `interaction`.

Both give the first two derivatives, IF and IF2, of an estimator's result in the share ε of the data that a
contamination takes over. `expansion` has the formulas. This file checks the arguments and runs three kernels, which are
functions that `host.boundary.run` compiles and calls:

1. The fit, which is the same program as in `functional`.
2. `_expansion_kernel`, which computes the derivatives that all contaminating points share.
3. `_influence_kernel`, which evaluates IF and IF2 at each point.

They are separate so that a grid of a new size compiles only the last.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...distributions.accuracy import integration_error
from ...distributions.base import Distribution
from ...distributions.empirical import PointMasses
from ...distributions.model import Model, UserDistribution
from ...distributions.rows import Rows
from ...distributions.sample import Sample
from ...estimators.chain import Estimator
from ...estimators.solve import solve
from ...estimators.stage import Found
from ...host.boundary import is_tracing, run
from ...host.padding import on_grid
from ...numerics.status import FitError
from ..arguments import is_own_error_rate, optional_function, require_estimator
from ..failures import raise_failure
from ..fits.fitting import run_fit, run_fit_kernel
from .contamination import as_contamination, read_added_points
from .directions import Directions, PointPairs, SinglePoints, WholeDistribution
from .expansion import expand_for
from .system import Expansion, Function


class Influence(NamedTuple):
    """The result of `influence` or `interaction`: how a value moves as a share ε of the data is contaminated.

    For a small share, the value changes by about ε·first + ε²·second/2.

    Attributes:
        first: The influence function IF, which is the first derivative in ε. Its shape is that of the grid of points,
            followed by that of the value.
        second: The second-order influence function IF2, of the same shape. From `interaction`, it is the mixed
            derivative in the shares of the two points.
        status: The code of a `Status`, which is 0 unless something failed under a JAX transformation.
        error: Where the integrals are not exact, a pair with estimates of the errors of `first` and `second`. Else
            None.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> result = jaxlogit.influence(jaxlogit.ml(), model, [[-1, 0.5], [1, 0.5]], 1, of=model.error_rate)
        >>> result.second.round(2)
        array([4.64, 0.09])
    """

    first: Array
    second: Array
    status: Array
    error: Any = None


def influence(
    estimator: Estimator,
    distribution: UserDistribution,
    x: Any,
    y: Any = None,
    *,
    of: Callable[[Array], Array] | None = None,
    offset: Any = None,
    stage: str | None = None,
) -> Influence:
    """The influence functions IF and IF2, which say how a result moves when a point is added to the data.

    They are the first and the second derivative, at ε = 0, of the result at (1 − ε)·distribution + ε·Δ(x, y), where
    Δ(x, y) puts all its mass on the point x with the label y.

    Args:
        estimator: Any estimator, such as `robust()` or `ml()`.
        distribution: A `Sample`, a `NormalModel`, a `Population`, or a mixture of them.
        x: Points of shape (..., p), or else a distribution to contaminate with, as in `mix`.
        y: Their labels, broadcast against the points.
        of: A JAX function of the params, such as `model.error_rate`. By default it is the params themselves.
        offset: The points' offsets, if the sample has them.
        stage: The name of a stage, whose own result then takes the place of the params. "scatter" has a `location` and
            a `scatter`, and "fit" is the `theta` of a fit.

    Returns:
        An `Influence`, whose `first` (IF) and `second` (IF2) have the points' shape (...) followed by that of the value
        of `of`. Where the integrals are not exact, its `error` estimates the error of each.

    Raises:
        FitError: If the estimator has no fit at the distribution, or a point or a label is bad. Under `jit`, `vmap` or
            differentiation, the result is NaN instead.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> surface = jaxlogit.influence(jaxlogit.ml(), model, [-1, 0.5], 1, of=model.error_rate)
        >>> print(surface.second.round(4))
        4.6434
    """
    require_estimator(estimator)
    estimator = estimator.up_to_stage(stage)
    if isinstance(x, Sample | Model):
        other = as_contamination(distribution, x)
        distribution = _without_reduction(estimator, distribution)
        return _influence_along(estimator, distribution, of, WholeDistribution(other.compiled()))
    if y is None:
        raise FitError("Give the points their labels y.")
    points = SinglePoints(*read_added_points(distribution, x, y, offset))
    return _influence_along(estimator, distribution, of, points)


def interaction(
    estimator: Estimator,
    distribution: UserDistribution,
    x1: Any,
    y1: Any,
    x2: Any,
    y2: Any,
    *,
    of: Callable[[Array], Array] | None = None,
) -> Influence:
    """How two added points strengthen or cancel each other's influence.

    This is the mixed derivative in ε₁ and ε₂, at zero, of the result at (1 − ε₁ − ε₂)·distribution + ε₁·Δ(x1, y1) +
    ε₂·Δ(x2, y2). For a point with itself, it is IF2.

    Args:
        estimator: Any estimator, such as `robust()` or `ml()`.
        distribution: A `Sample`, a `NormalModel`, a `Population`, or a mixture of them.
        x1: The first points, of shape (..., p).
        y1: Their labels.
        x2: The second points. All points and labels are broadcast against each other.
        y2: Their labels.
        of: A JAX function of the params, such as `model.error_rate`. By default it is the params themselves.

    Returns:
        An `Influence`, whose `second` is the mixed derivative, and whose `first` is the sum of the two points' IF.

    Raises:
        FitError: If the estimator has no fit at the distribution, or a point or a label is bad. Under `jit`, `vmap` or
            differentiation, the result is NaN instead.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> pair = jaxlogit.interaction(jaxlogit.ml(), model, [-1, 0.5], 1, [1, 0.5], 0, of=model.error_rate)
        >>> print(pair.second.round(4))
        -4.6434
    """
    require_estimator(estimator)
    x1, y1, _ = read_added_points(distribution, x1, y1, None)
    x2, y2, _ = read_added_points(distribution, x2, y2, None)
    arrays: Any = jnp if is_tracing() or isinstance(x1, Array) or isinstance(x2, Array) else np
    side_by_side = arrays.concatenate(arrays.broadcast_arrays(x1, x2), -1)
    grid_shape = side_by_side.shape[:-1]
    distribution = _without_reduction(estimator, distribution)
    pairs = PointPairs(side_by_side, arrays.broadcast_to(y1, grid_shape), arrays.broadcast_to(y2, grid_shape))
    return _influence_along(estimator, distribution, of, pairs)


def _without_reduction(estimator: Estimator, distribution: UserDistribution) -> UserDistribution:
    """Return the same distribution, in a form that is solved in all its columns.

    For an estimator with a scatter estimate, the solver may reduce a normal model of over two columns to three
    coordinates. Those have room for only one contaminating point. Mixing in a point with a share of zero changes no
    value, but leaves no such room, so that the reduction is not made.
    """
    may_be_reduced = estimator.estimates_scatter and distribution.width > 2 and distribution.class_count == 2
    if isinstance(distribution, Sample) or not may_be_reduced:
        return distribution
    origin = Rows(np.zeros((1, distribution.width)), np.zeros(1), np.ones(1))  # type: ignore[arg-type]
    return distribution.mixed(PointMasses(origin), 0.0)  # type: ignore[arg-type]


def _influence_along(
    estimator: Estimator, distribution: UserDistribution, of: Function | None, directions: Directions
) -> Influence:
    """Fit, compute the shared derivatives, and evaluate each direction. Add an error if the integrals are not exact."""
    function = optional_function(of)
    own_error_rate = is_own_error_rate(of, distribution)
    # Where the shared derivatives are slow to compile, they are computed for the params, and the last kernel applies
    # `of` by the chain rule. Then a new `of` does not compile them again.
    is_slow_to_compile = estimator.estimates_scatter and isinstance(distribution, Model) and distribution.width <= 3
    expanded_function = None if is_slow_to_compile else function

    def influence_at(compiled: Distribution, found: tuple[Found, ...]) -> Influence:
        expansion = run(
            _expansion_kernel,
            estimator,
            compiled,
            found,
            expanded_function,
            differentiable=is_tracing(),
            own_error_rate=own_error_rate,
        )

        def evaluate(directions: Directions) -> Influence:
            return run(_influence_kernel, estimator, compiled, expansion, function, directions)

        if isinstance(directions, WholeDistribution) or not expansion.has_cheap_points:
            return evaluate(directions)
        # Pad the points and their other fields to a standard length, so that grids of similar sizes share a program.
        fields = vars(directions).values()
        return on_grid(lambda *padded_fields: evaluate(type(directions)(*padded_fields)), *fields)

    def derivatives_on_other_nodes(other: Distribution) -> tuple[Array, Array]:
        repeated = influence_at(other, run_fit_kernel(estimator, other).found)
        return repeated.first, repeated.second

    compiled, fitted = run_fit(estimator, distribution, more_points=True)
    result = influence_at(compiled, fitted.found)
    raise_failure(result.status)
    if fitted.exact:
        return result
    error = integration_error((result.first, result.second), compiled, derivatives_on_other_nodes)
    return result._replace(error=error)


def _expansion_kernel(
    estimator: Estimator,
    distribution: Distribution,
    found: tuple[Found, ...],
    of: Function | None,
    *,
    differentiable: bool,
    own_error_rate: bool,
) -> Expansion:
    """Compute the derivatives that all contaminating points share, at the roots that the fit has `found`."""
    solution = solve(estimator, distribution, found, differentiable=differentiable)
    return expand_for(solution, of, own_error_rate)


def _influence_kernel(
    estimator: Estimator, distribution: Distribution, expansion: Expansion, of: Function | None, directions: Directions
) -> Influence:
    """Evaluate IF and IF2 in each direction, given the derivatives that they all share."""
    # The roots in the expansion carry their derivatives already.
    solution = solve(estimator, distribution, expansion.found, differentiable=False)
    terms_at = expansion.point_function(solution, of)
    return Influence(*directions.derivatives(distribution, solution, terms_at, expansion.work_per_point(solution)))
