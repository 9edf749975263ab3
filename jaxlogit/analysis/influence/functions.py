"""Influence functions."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...distributions.base import Distribution
from ...distributions.model import Model, UserDistribution
from ...distributions.points import Points
from ...distributions.rows import Rows, finite_rows
from ...distributions.sample import Sample
from ...estimators.chain import Estimator
from ...estimators.solve import solve
from ...estimators.stage import Found
from ...host.accuracy import disagreement
from ...host.boundary import run, tracing
from ...host.padding import on_grid
from ...numerics.status import FitError, all_finite, first_failure, nan_unless, zero_if_invalid
from ..arguments import expect_estimator, is_own_error_rate, optional_function, raise_failure
from ..fits.fitting import refit_on_other_nodes, run_fit
from .contamination import contamination, query
from .expansion import Expansion, Function, expand_for, over_grid, point_influence, work_per_point
from .wide import WideExpansion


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


def _surface(
    estimator: Estimator,
    distribution: Distribution,
    expansion: Expansion,
    of: Function | None,
    x: Array,
    y: Array,
    offset: Array | None,
) -> Influence:
    solution = solve(estimator, distribution, expansion.found, differentiable=False)
    terms, status = point_influence(solution, of, expansion), expansion.status

    def at(x: Array, y: Array, offset: Any) -> Any:
        """Take a label in the distribution's coding, and give NaN at a bad point or after a failure."""
        event, valid = distribution.events(y)
        valid &= finite_rows(x) & (True if offset is None else finite_rows(offset[None]))
        return nan_unless(
            (status == 0) & valid, terms(x, event, None if offset is None else zero_if_invalid(offset))[:2]
        )

    first, second = over_grid(at, x, y, offset, work_per_point(solution, expansion))
    return Influence(first, second, first_failure(status, all_finite(second)))  # IF2 includes IF.


def _along(
    estimator: Estimator, distribution: Distribution, expansion: Expansion, of: Function | None, other: Distribution
) -> Influence:
    solution = solve(estimator, distribution, expansion.found, differentiable=False)
    if isinstance(other, Points) and solution.at_sample:  # Its labels are in the sample's coding.
        other = Points(other.rows.replace(y=distribution.events(other.rows.y)[0]))
    other, status = other.checked()
    first, second, _ = point_influence(solution, of, expansion)(other)
    status = first_failure(expansion.status, status, *solution.tails_under(other), all_finite(second))
    return Influence(nan_unless(status == 0, first), nan_unless(status == 0, second), status)


def _pair_surface(
    estimator: Estimator,
    distribution: Distribution,
    expansion: Expansion,
    of: Function | None,
    pairs: Array,
    y1: Array,
    y2: Array,
) -> Influence:
    """IF2 is a quadratic form in the contamination, so that of an even mixture gives the cross term."""
    solution = solve(estimator, distribution, expansion.found, differentiable=False)
    terms, status = point_influence(solution, of, expansion), expansion.status

    def at(pair: Array, y1: Array, y2: Array) -> Any:
        X, (events, valid) = pair.reshape(2, -1), distribution.events(jnp.stack([y1, y2]))

        def under_shares(shares: Array) -> Any:
            return terms(Points(distribution.with_hard_labels(Rows(zero_if_invalid(X), events, shares))))[:2]

        first, second = jax.vmap(under_shares)(jnp.array([[0.5, 0.5], [1, 0], [0, 1]], X.dtype))
        both = (
            jax.tree.map(lambda each: 2 * each[0], first),
            jax.tree.map(lambda s: 2 * s[0] - (s[1] + s[2]) / 2, second),
        )
        return nan_unless((status == 0) & (valid & finite_rows(X)).all(), both)

    first, second = over_grid(at, pairs, y1, y2, 6 * work_per_point(solution, expansion))
    return Influence(first, second, first_failure(status, all_finite(second)))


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
    expect_estimator(estimator)
    estimator = estimator.up_to(stage)
    if isinstance(x, Sample | Model):
        other = contamination(distribution, x)
        return _derivatives(estimator, _unreduced(estimator, distribution), of, _along, other)
    if y is None:
        raise FitError("Give the points their labels y.")
    return _derivatives(estimator, distribution, of, _surface, *query(distribution, x, y, offset))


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
    expect_estimator(estimator)
    (x1, y1, _), (x2, y2, _) = query(distribution, x1, y1, None), query(distribution, x2, y2, None)
    arrays: Any = jnp if tracing() or isinstance(x1, Array) or isinstance(x2, Array) else np
    pairs = arrays.concatenate(arrays.broadcast_arrays(x1, x2), -1)
    labels = (arrays.broadcast_to(y, pairs.shape[:-1]) for y in (y1, y2))
    return _derivatives(estimator, _unreduced(estimator, distribution), of, _pair_surface, pairs, *labels)


def _unreduced(estimator: Estimator, distribution: UserDistribution) -> UserDistribution:
    """The same distribution. A mixture does not give way to reduced coordinates, which have room for only one point."""
    if isinstance(distribution, Sample) or distribution.width <= 2 or not estimator.estimates_scatter:
        return distribution
    return distribution.mixed(Points(Rows(np.zeros((1, distribution.width)), np.zeros(1), np.ones(1))), 0.0)  # type: ignore[arg-type]


def _derivatives(
    estimator: Estimator,
    distribution: UserDistribution,
    of: Function | None,
    kernel: Callable[..., Influence],
    *where: Any,
) -> Influence:
    """Of the three kernels, a new grid compiles only the last. Where the second is costly, so does a new `of`."""
    function, own = optional_function(of), is_own_error_rate(of, distribution)
    inner = (
        None
        if estimator.estimates_scatter and isinstance(distribution, Model) and distribution.width <= 3
        else function
    )

    def at(compiled: Distribution, found: tuple[Found, ...]) -> Influence:
        expansion = run(_expansion, estimator, compiled, found, inner, traced=tracing(), own=own)
        call = functools.partial(run, kernel, estimator, compiled, expansion, function)
        if isinstance(where[0], Distribution):
            return call(where[0].compiled())
        return call(*where) if isinstance(expansion, WideExpansion) else on_grid(call, *where)  # There a point is dear.

    compiled, fitted = run_fit(estimator, distribution, more_points=True)
    result = at(compiled, fitted.found)
    raise_failure(result.status)
    if fitted.exact:
        return result
    second = at(*refit_on_other_nodes(estimator, compiled))
    return result._replace(error=disagreement(result[:2], second[:2]))
