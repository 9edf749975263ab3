"""Influence functions."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from ..distributions.base import Distribution
from ..distributions.rows import finite_rows
from ..estimators.chain import Estimator
from ..estimators.solve import solve
from ..estimators.stage import Found
from ..host.boundary import run, tracing
from ..host.padding import on_grid
from ..numerics.status import all_finite, first_failure, nan_unless, zero_if_invalid
from .calls import expect_estimator, is_own_error_rate, optional_function, raise_failure
from .expansion import Expansion, Function, expand_for, over_grid, point_influence, work_per_point
from .fitting import run_fit
from .points import query


class Influence(NamedTuple):
    """IF and IF2, with the shape of the grid followed by the shape of the function's value."""

    first: Array
    second: Array
    status: Array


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
    terms, status = point_influence(solution, of, expansion), expansion.found[-1].status

    def at(x: Array, y: Array, offset: Any) -> Any:
        """Take a label in the distribution's coding, and give NaN at a bad point or after a failure."""
        event, valid = distribution.events(y)
        valid &= finite_rows(x) & (True if offset is None else finite_rows(offset[None]))
        return nan_unless(
            (status == 0) & valid, terms(x, event, None if offset is None else zero_if_invalid(offset))[:2]
        )

    first, second = over_grid(at, x, y, offset, work_per_point(solution, expansion))
    return Influence(first, second, first_failure(status, all_finite(second)))  # IF2 includes IF.


def influence(
    estimator: Estimator,
    distribution: Distribution,
    x: Any,
    y: Any,
    *,
    of: Callable[[Array], Array] | None = None,
    offset: Any = None,
    stage: str | None = None,
) -> Influence:
    """The first two ε-derivatives of the functional at (1 − ε)·distribution + ε·Δ(x, y), at ε = 0.

    Args:
        estimator: Any estimator.
        distribution: A `Sample` or a `NormalModel`.
        x: Points of shape (..., p).
        y: Their labels, broadcast against the points.
        of: A JAX function of the params, such as `model.error_rate`; by default the params
            themselves. Each new function object compiles once.
        offset: The points' offsets, if the sample has them.
        stage: The name of a stage, whose own result then takes the place of the params. "scatter" has a
            `.location` and a `.scatter`, and "fit" is the `theta` of a fit.

    Returns:
        `.first` (IF) and `.second` (IF2), of the grid's shape followed by that of `of`'s value.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> surface = jaxlogit.influence(jaxlogit.ml(), model, [-1, 0.5], 1, of=model.error_rate)
        >>> print(surface.second.round(4))
        4.6434
    """
    points, function = query(distribution, x, y, offset), optional_function(of)
    expect_estimator(estimator)
    estimator = estimator.up_to(stage)
    compiled, fitted = run_fit(estimator, distribution, more_points=True)
    # Compiled in three parts, a new grid compiles only the last. Where the second is costly, so does a new function.
    costly = estimator.has_ellipsoids and not distribution.discrete
    inner, own = None if costly else function, is_own_error_rate(of, distribution)
    expansion = run(_expansion, estimator, compiled, fitted.found, inner, traced=tracing(), own=own)
    result = on_grid(functools.partial(run, _surface, estimator, compiled, expansion, function), *points)
    raise_failure(result.status)
    return result
