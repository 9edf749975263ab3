"""The contaminating point in a box that does the most harm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ..distributions.base import Distribution
from ..distributions.design import Design
from ..distributions.ellipsoids import distances2
from ..distributions.model import Model
from ..distributions.normal import NormalModel
from ..distributions.points import Points
from ..distributions.rows import Rows
from ..estimators.chain import Estimator
from ..estimators.solve import Solution, solve
from ..estimators.stage import Found
from ..host.boundary import run, tracing
from ..host.inputs import numbers, require_count
from ..numerics.ascent import ascend
from ..numerics.implicit import without_derivatives
from ..numerics.linalg import epsilon
from ..numerics.pytree import as_pytree
from ..numerics.status import FitError, Status, first_failure, nan_unless, require
from .accuracy import disagreement
from .calls import expect, is_own_error_rate, raise_failure
from .expansion import expand_for, point_influence, work_per_point
from .fitting import fit_at, refit_on_other_nodes, run_fit
from .points import check_share

_REFIT_WIDTH = 2**14  # About how many numbers a refit holds.
_ON_EDGE = 1e-2  # The ascent ends within this share of the squared radius of a cut-off.


class WorstCase(NamedTuple):
    """The worst point found, its label, and the value there."""

    x: Array
    y: Array
    value: Array
    status: Array
    order: Array  # 1 if the value is IF, 2 if it is IF2, and 0 if it is the output itself at a given `eps`.
    error: Array | None = None  # Where the integrals are not exact, an estimate of the error of the value.


def _typical(distribution: Distribution, count: int) -> tuple[Design, Array]:
    """Centred coordinates, and some points drawn from the distribution."""
    rows = distribution.checked()[0].as_sample().probabilities()
    chosen = jax.random.choice(jax.random.key(0), len(rows.y), (count,), p=rows.weights)
    return Design.of_rows(rows, intercept=True), rows.X[chosen]


def _follow_edge(solution: Solution, x: Array, y: Array, free: Array) -> Array:
    """`x` itself; but if it lies on the cut-off, it moves with the cut-off under differentiation."""
    rule = solution.equations(solution.unknowns)[-1].breakpoints.rule
    if rule is None or not rule.hard or (edge := rule.edge) is None or edge.radii2 is None:
        return x

    def excess(x: Array) -> Array:
        point = x if solution.reduction is None else solution.reduction.towards(x)[0]
        return distances2(edge.parts, Rows.single(point, y))[0] / edge.radius2 - 1

    gap, normal = excess(x), lax.stop_gradient(jax.grad(excess)(x) * free)
    on_edge = (jnp.abs(gap) < _ON_EDGE) & (normal @ normal > 0)
    return x - on_edge * normal / jnp.where(on_edge, normal @ normal, 1) * (gap - lax.stop_gradient(gap))


def _worst_case(
    estimator: Estimator,
    distribution: Distribution,
    found: tuple[Found, ...],
    low: Array,
    high: Array,
    eps: Array | None,
    of: Callable[[Array], Array],
    *,
    starts: int,
    own: bool,
) -> WorstCase:
    solution, labels = solve(estimator, distribution, found), distribution.labels()
    offset = None if distribution.offset is None else jnp.zeros_like(low[0])
    order = jnp.array(2 if eps is None else 0)
    if eps is None:
        expansion = expand_for(solution, of, own)
        solution = solution._replace(status=expansion.status)
        at, width = point_influence(solution, of, expansion), work_per_point(solution, expansion)

        if own and not isinstance(distribution, NormalModel) and not expansion.plain:
            # In standardised units, a rule that is optimal leaves the error rate only the slope of its rounding.
            noise = epsilon(low) ** 0.35 if solution.exact else 1e-3
            order = jnp.where(jnp.abs(expansion.gradients).max() > noise, 1, 2)

        def harm(x: Array, y: Array) -> Array:
            terms = at(x, y, offset)
            return jnp.where(order == 1, terms.first, terms.second)
    else:
        width = _REFIT_WIDTH

        def harm(x: Array, y: Array) -> Array:
            point = Rows.single(x, jnp.where(y == 1, labels[1], labels[0]), offset)
            return of(fit_at(estimator, distribution.mixed(Points(point), eps)).params)

    harm = jax.jit(harm)
    # The search is uniform in asinh of the standardised x, and half of it starts at typical points.
    # Otherwise, in a large box, it could miss the small region that a leverage rule keeps.
    design, typical = lax.stop_gradient(_typical(distribution, max(starts // 2, 1)))
    first, last = (jnp.arcsinh((bound - design.centre) / design.scale) for bound in (low, high))

    def point(u: Array) -> Array:
        return design.centre + design.scale * jnp.sinh(first + u * (last - first))

    def climb() -> tuple[Array, Array]:
        seeds = (jnp.arcsinh(design.standardised(typical)) - first) / jnp.where(last > first, last - first, 1)
        return ascend(lambda u, y: harm(point(u), y), jnp.clip(seeds, 0, 1), width)

    u, y = without_derivatives(climb)
    x = _follow_edge(solution, point(u), y, (u > 0) & (u < 1))
    value = harm(x, y)
    valid = jnp.isfinite(high - low).all() & (low <= high).all() & (True if eps is None else (eps >= 0) & (eps < 1))
    status = first_failure(
        solution.status, require(valid, Status.OUT_OF_RANGE), require(jnp.isfinite(value), Status.NO_FINITE_FIT)
    )
    label = jnp.where(y == 1, labels[1], labels[0])
    return WorstCase(*nan_unless(status == 0, (lax.stop_gradient(jnp.clip(x, low, high)), label, value)), status, order)


def worst_case(
    estimator: Estimator,
    distribution: Distribution,
    low: Any,
    high: Any,
    *,
    eps: ArrayLike | None = None,
    of: Callable[[Array], Array] | None = None,
    starts: int | None = None,
) -> WorstCase:
    """The point in the box from `low` to `high`, with either label, that raises `of` the most.

    Without `eps` it maximises IF2; with it, the exact value under that much contamination. `of` defaults to the model's
    error rate. Off the normal model that has an IF unless the rule is optimal, and IF is then what is maximised.

    The search is gradient ascent from `starts` points (512, or
    16 with `eps`), so `.value` is a lower bound. `.value` has first derivatives; `.x` has none.
    """
    compiled, fitted = run_fit(estimator, distribution, more_points=True)
    if of is None:
        expect(distribution, Model, "a model or population, or a scalar function of the params as of=")
        of = distribution.error_rate  # type: ignore[attr-defined]
    bounds = [numbers(bound, "low and high") for bound in (low, high)]
    if any(bound.shape not in ((), (compiled.width,)) for bound in bounds):
        raise FitError(f"low and high must be scalars or have shape ({compiled.width},).")
    low, high = (bound + np.zeros(compiled.width, bound.dtype) for bound in bounds)
    if not tracing() and not (np.isfinite(high - low) & (low <= high)).all():
        raise FitError("The box must be finite, with low at most high.")
    share = None if eps is None else check_share(eps)
    starts = (512 if eps is None else 16) if starts is None else starts
    require_count(starts, "starts")
    function, own = as_pytree(of), is_own_error_rate(of, distribution)

    def at(compiled: Distribution, found: tuple[Found, ...]) -> WorstCase:
        return run(_worst_case, estimator, compiled, found, low, high, share, function, starts=starts, own=own)

    result = at(compiled, fitted.found)
    raise_failure(result.status)
    if not fitted.exact:
        second = at(*refit_on_other_nodes(estimator, compiled))
        result = result._replace(error=disagreement(result.value, second.value))
    return result._replace(y=distribution.legend.coding.decode(result.y)) if distribution.discrete else result


def worst_case_curve(
    estimator: Estimator, distribution: Distribution, low: Any, high: Any, eps: Any, **options: Any
) -> WorstCase:
    """`worst_case` at each of the shares `eps` (k,). Every field gets a first axis of length k."""
    shares = numbers(eps, "eps")
    if shares.ndim != 1 or not len(shares):
        raise FitError(f"eps must be a list of shares, not {eps!r}.")
    cases = [worst_case(estimator, distribution, low, high, eps=share, **options) for share in shares]
    return jax.tree.map(lambda *each: (jnp if isinstance(each[0], Array) else np).stack(each), *cases)
