"""The contaminating point in a box that does the most harm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ...distributions.accuracy import integration_error
from ...distributions.base import Distribution
from ...distributions.design import Design
from ...distributions.ellipsoids import distances2
from ...distributions.empirical import PointMasses
from ...distributions.model import Model, UserDistribution
from ...distributions.normal import NormalModel
from ...distributions.rows import Rows
from ...distributions.sample import Sample
from ...estimators.chain import Estimator
from ...estimators.solve import Solution, solve
from ...estimators.stage import Found
from ...host.boundary import is_tracing, run
from ...host.inputs import as_numbers, require_count
from ...host.user_functions import wrap_function
from ...numerics.ascent import ascend
from ...numerics.linalg import epsilon
from ...numerics.status import FitError, Status, first_failure, nan_unless, require
from ..arguments import is_own_error_rate, require_distribution, require_estimator, require_type
from ..failures import raise_failure
from ..fits.fitting import fit_at, roots_at, run_fit
from ..fits.result import Fit
from ..influence.contamination import check_share
from ..influence.dense import DenseExpansion
from ..influence.expansion import expand_for

type Harm = Callable[[Array, Array], Array]  # Of a point and its label, 0 or 1.

_REFIT_WIDTH = 2**18  # About how many numbers a refit holds. That fills a CPU's block, so refits take turns there.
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
    rows = distribution.checked()[0].representative_rows().probabilities()
    chosen = jax.random.choice(jax.random.key(0), len(rows.y), (count,), p=rows.weights)
    return Design.of_rows(rows, intercept=True), rows.X[chosen]


def _follow_edge(solution_at: Callable[[Array], Solution], x: Array, y: Array, free: Array) -> Array:
    """`x` itself; but if it lies on the cut-off, it moves with the cut-off under differentiation."""

    def excess(x: Array) -> Array:
        solution = solution_at(x)
        rule = solution.equations(solution.unknowns)[-1].breakpoints.rule
        if rule is None or not rule.hard or (edge := rule.edge) is None or edge.radii2 is None:
            return jnp.ones_like(y)
        point = x if solution.reduction is None else solution.reduction.towards(x)[0]
        return distances2(edge.parts, Rows.single(point, y))[0] / edge.radius2 - 1

    gap, slope = jax.value_and_grad(excess)(x)
    normal = lax.stop_gradient(slope * free)
    on_edge = (jnp.abs(gap) < _ON_EDGE) & (normal @ normal > 0)
    return x - on_edge * normal / jnp.where(on_edge, normal @ normal, 1) * (gap - lax.stop_gradient(gap))


class _Peak(NamedTuple):
    x: Array  # It moves with the sides of the box on which it lies.
    y: Array  # 0 or 1.
    value: Array  # Without derivatives.
    free: Array  # Which coordinates lie on no side.


def _peak(harm: Harm, distribution: Distribution, low: Array, high: Array, starts: int, width: int) -> _Peak:
    """The search is uniform in asinh of the standardised x, and half of it starts at typical points.

    Otherwise, in a large box, it could miss the small region that a leverage rule keeps.
    """
    design, typical = lax.stop_gradient(_typical(distribution, max(starts // 2, 1)))
    first, last = (jnp.arcsinh((bound - design.centre) / design.scale) for bound in (low, high))

    def point(u: Array) -> Array:
        return design.centre + design.scale * jnp.sinh(first + u * (last - first))

    seeds = (jnp.arcsinh(design.standardised(typical)) - first) / jnp.where(last > first, last - first, 1)
    u, y, value = lax.stop_gradient(ascend(lambda u, y: harm(point(u), y), jnp.clip(seeds, 0, 1), width))
    return _Peak(point(u), y, value, (u > 0) & (u < 1))


def _label(distribution: Distribution, y: Array) -> Array:
    other, event = distribution.labels()
    return jnp.where(y == 1, event, other)


def _result(
    peak: _Peak, distribution: Distribution, low: Array, high: Array, status: Array, order: Any, exact: bool
) -> WorstCase:
    """Unless the integrals are `exact`, its error is NaN until other nodes have been tried."""
    valid = jnp.isfinite(high - low).all() & (low <= high).all()
    found = jnp.isfinite(peak.value)
    status = first_failure(status, require(valid, Status.OUT_OF_RANGE), require(found, Status.NO_FINITE_FIT))
    x, label = lax.stop_gradient(jnp.clip(peak.x, low, high)), _label(distribution, peak.y)
    error = None if exact else jnp.nan * peak.y
    return WorstCase(*nan_unless(status == 0, (x, label, peak.value)), status, jnp.asarray(order), error)


def _worst_influence(
    estimator: Estimator,
    distribution: Distribution,
    found: tuple[Found, ...],
    low: Array,
    high: Array,
    of: Callable[[Array], Array],
    *,
    starts: int,
    own: bool,
    traced: bool,
) -> WorstCase:
    solution = solve(estimator, distribution, found, differentiable=traced)
    expansion, order = expand_for(solution, of, own), jnp.array(2)
    at, offset = expansion.point_function(solution, of), 0 * low[0] if distribution.has_offset else None
    if (
        own
        and not isinstance(distribution, NormalModel)
        and isinstance(expansion, DenseExpansion)
        and not expansion.outputs_are_params
    ):
        # In standardised units, a rule that is optimal leaves the error rate only the slope of its rounding.
        noise = epsilon(low) ** 0.35 if solution.exact else 1e-3
        order = jnp.where(jnp.abs(expansion.gradients).max() > noise, 1, 2)

    @jax.jit
    def harm(x: Array, y: Array) -> Array:
        terms = at(x, y, offset)
        return jnp.where(order == 1, terms.first, terms.second)

    peak = _peak(harm, distribution, low, high, starts, expansion.work_per_point(solution))
    if traced:
        peak = peak._replace(value=harm(_follow_edge(lambda _: solution, peak.x, peak.y, peak.free), peak.y))
    return _result(peak, distribution, low, high, expansion.status, order, solution.exact)


def _worst_refit(
    estimator: Estimator,
    distribution: Distribution,
    low: Array,
    high: Array,
    eps: Array,
    of: Callable[[Array], Array],
    *,
    starts: int,
    traced: bool,
) -> WorstCase:
    """Each step of the search is a whole refit."""

    def mixture(x: Array, y: Array) -> Distribution:
        offset = jnp.zeros_like(y) if distribution.has_offset else None
        return distribution.mixed(PointMasses(Rows.single(x, _label(distribution, y), offset)), eps)

    @jax.jit
    def refit(x: Array, y: Array) -> Fit:
        return fit_at(estimator, mixture(x, y))

    peak = _peak(lambda x, y: of(refit(x, y).params), distribution, low, high, starts, _REFIT_WIDTH)
    if traced:
        found = lax.stop_gradient(refit(*lax.stop_gradient((peak.x, peak.y))).found)
        x = _follow_edge(lambda x: solve(estimator, mixture(x, peak.y), found), peak.x, peak.y, peak.free)
        value = of(solve(estimator, mixture(x, peak.y), found).params())
        peak = peak._replace(value=value + 0 * peak.value)  # That is not finite if no refit exists.
    status = first_failure(distribution.checked()[1], require((eps >= 0) & (eps < 1), Status.OUT_OF_RANGE))
    fit = jax.eval_shape(refit, peak.x, peak.y)
    return _result(peak, distribution, low, high, status, 0, exact=fit.exact and fit.trimmed is None)


def worst_case(
    estimator: Estimator,
    distribution: UserDistribution,
    low: Any,
    high: Any,
    *,
    eps: ArrayLike | None = None,
    of: Callable[[Array], Array] | None = None,
    starts: int | None = None,
) -> WorstCase:
    """Find the point in a box, with either label, that raises the error rate the most when it is added to the data.

    The search is gradient ascent from many starts, so the value that it finds is a lower bound.

    Args:
        estimator: Any estimator, such as `robust()` or `ml()`.
        distribution: A `Sample`, a `NormalModel`, a `Population`, or a mixture of them.
        low: The lower corner of the box: a number, or one for each column.
        high: Its upper corner.
        eps: The point's share of the data, at which the exact value is maximised. Without it, IF2 is; or IF, where the
            distribution's own error rate has one, as it does off the normal model unless the rule is optimal.
        of: A scalar JAX function of the params to raise in place of the error rate. A sample needs one.
        starts: The number of starts, by default 512, or 16 with `eps`.

    Returns:
        A `WorstCase`, with the point `x`, its label `y` and the `value` there. The value has first derivatives.

    Raises:
        FitError: If the box is not finite, or the estimator has no fit. Under `jit`, `vmap` or differentiation, the
            result is NaN instead.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> print(jaxlogit.worst_case(jaxlogit.ml(), model, -3, 3).value.round(2))
        47.65
    """
    require_estimator(estimator)
    require_distribution(distribution)
    compiled = distribution.compiled(more_points=True)
    if of is None:
        require_type(distribution, Model, "a model or population, or a scalar function of the params as of=")
        of = distribution.error_rate  # type: ignore[union-attr]
    bounds = [as_numbers(bound, "low and high") for bound in (low, high)]
    if any(bound.shape not in ((), (compiled.width,)) for bound in bounds):
        raise FitError(f"low and high must be scalars or have shape ({compiled.width},).")
    low, high = (bound + np.zeros(compiled.width, bound.dtype) for bound in bounds)
    if not is_tracing() and not (np.isfinite(high - low) & (low <= high)).all():
        raise FitError("The box must be finite, with low at most high.")
    share = None if eps is None else check_share(eps)
    starts = (512 if eps is None else 16) if starts is None else starts
    require_count(starts, "starts")
    function, options = wrap_function(of), {"starts": starts, "traced": is_tracing()}
    own = is_own_error_rate(of, distribution)

    def at(nodes: Distribution) -> WorstCase:
        if eps is not None:
            return run(_worst_refit, estimator, nodes, low, high, share, function, **options)
        found = roots_at(estimator, nodes)
        return run(_worst_influence, estimator, nodes, found, low, high, function, own=own, **options)

    result = at(compiled)
    if not is_tracing() and result.status != Status.OK:
        run_fit(estimator, distribution)  # If the cause is in the distribution itself, this names it.
        raise_failure(result.status)
    if result.error is not None:
        result = result._replace(error=integration_error(result.value, compiled, lambda other: at(other).value))
    return (
        result._replace(y=distribution.data_labels.coding.decode(result.y))
        if isinstance(distribution, Sample)
        else result
    )


def worst_case_curve(
    estimator: Estimator, distribution: UserDistribution, low: Any, high: Any, eps: Any, **options: Any
) -> WorstCase:
    """Find the `worst_case` at each of several shares of contamination.

    Args:
        estimator: Any estimator, such as `robust()` or `ml()`.
        distribution: A `Sample`, a `NormalModel`, a `Population`, or a mixture of them.
        low: The lower corner of the box: a number, or one for each column.
        high: Its upper corner.
        eps: The shares (k,).
        **options: The `of` and `starts` of `worst_case`.

    Returns:
        A `WorstCase`, in which every field has a first axis of length k.

    Raises:
        FitError: If `eps` is no list of shares, or `worst_case` fails.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> jaxlogit.worst_case_curve(jaxlogit.ml(), model, -3, 3, [0.01, 0.05]).value.round(3)
        array([0.161, 0.203])
    """
    shares = as_numbers(eps, "eps")
    if shares.ndim != 1 or not len(shares):
        raise FitError(f"eps must be a list of shares, not {eps!r}.")
    cases = [worst_case(estimator, distribution, low, high, eps=share, **options) for share in shares]
    return jax.tree.map(lambda *each: (jnp if isinstance(each[0], Array) else np).stack(each), *cases)
