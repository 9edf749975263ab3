"""Influence functions."""

import functools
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
from ..fits.fitting import roots_at, run_fit
from .contamination import contamination, query
from .directions import Directions, PointPairs, SinglePoints, WholeDistribution
from .expansion import expand_for
from .system import Expansion, Function


class Influence(NamedTuple):
    """IF and IF2, with the shape of the grid followed by the shape of the function's value."""

    first: Array
    second: Array
    status: Array
    error: Any = None  # Where the integrals are not exact, an estimate of the errors of `first` and `second`.


def _expansion(
    estimator: Estimator,
    distribution: Distribution,
    found: tuple[Found, ...],
    of: Function | None,
    *,
    traced: bool,
    own: bool,
) -> Expansion:
    return expand_for(solve(estimator, distribution, found, differentiable=traced), of, own)


def _influence(
    estimator: Estimator, distribution: Distribution, expansion: Expansion, of: Function | None, directions: Directions
) -> Influence:
    """The kernel that evaluates each direction, given the derivatives that they all share."""
    solution = solve(estimator, distribution, expansion.found, differentiable=False)
    terms = expansion.point_function(solution, of)
    return Influence(*directions.derivatives(solution, terms, expansion.work_per_point(solution)))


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
        other = contamination(distribution, x)
        return _derivatives(estimator, _unreduced(estimator, distribution), of, WholeDistribution(other.compiled()))
    if y is None:
        raise FitError("Give the points their labels y.")
    return _derivatives(estimator, distribution, of, SinglePoints(*query(distribution, x, y, offset)))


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
    (x1, y1, _), (x2, y2, _) = query(distribution, x1, y1, None), query(distribution, x2, y2, None)
    arrays: Any = jnp if is_tracing() or isinstance(x1, Array) or isinstance(x2, Array) else np
    pairs = arrays.concatenate(arrays.broadcast_arrays(x1, x2), -1)
    labels = (arrays.broadcast_to(y, pairs.shape[:-1]) for y in (y1, y2))
    return _derivatives(estimator, _unreduced(estimator, distribution), of, PointPairs(pairs, *labels))


def _unreduced(estimator: Estimator, distribution: UserDistribution) -> UserDistribution:
    """The same distribution. A mixture does not give way to reduced coordinates, which have room for only one point."""
    if isinstance(distribution, Sample) or distribution.width <= 2 or not estimator.estimates_scatter:
        return distribution
    return distribution.mixed(PointMasses(Rows(np.zeros((1, distribution.width)), np.zeros(1), np.ones(1))), 0.0)  # type: ignore[arg-type]


def _derivatives(
    estimator: Estimator, distribution: UserDistribution, of: Function | None, directions: Directions
) -> Influence:
    """Fit, compute the shared derivatives, then evaluate each direction. A new grid compiles only the last step."""
    function = optional_function(of)
    own = is_own_error_rate(of, distribution)
    # Here the second step is slow to compile. So it is done for the params, and a new `of` does not repeat it.
    is_slow = estimator.estimates_scatter and isinstance(distribution, Model) and distribution.width <= 3
    expanded = None if is_slow else function

    def at(compiled: Distribution, found: tuple[Found, ...]) -> Influence:
        expansion = run(_expansion, estimator, compiled, found, expanded, traced=is_tracing(), own=own)
        evaluate = functools.partial(run, _influence, estimator, compiled, expansion, function)
        if isinstance(directions, WholeDistribution) or not expansion.has_cheap_points:
            return evaluate(directions)
        return on_grid(lambda *padded: evaluate(type(directions)(*padded)), *vars(directions).values())

    compiled, fitted = run_fit(estimator, distribution, more_points=True)
    result = at(compiled, fitted.found)
    raise_failure(result.status)
    if fitted.exact:
        return result
    error = integration_error(result[:2], compiled, lambda other: at(other, roots_at(estimator, other))[:2])
    return result._replace(error=error)
