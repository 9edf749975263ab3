"""The public functions `worst_case` and `worst_case_curve`, which find the point in a box that does the most harm.

The data are contaminated with one labelled point, and an output of the fit, usually its error rate, responds. The harm
of the point is measured in one of two ways, each with its own kernel, which is a function that `host.boundary.run`
compiles and calls:

- `_worst_influence_kernel` uses an influence function: IF or IF2, the first or second derivative of the output in the
  point's share of the data, at a share of zero.
- `_worst_refit_kernel` uses the output itself, after a refit in which the point has a given share `eps`.

Both find the maximum with `_search_box`, which is not differentiated. Under a JAX transformation, the harm is then
evaluated once more at the peak, with derivatives. At a smooth interior maximum, the motion of the peak has no
first-order effect on that value. But a peak on a side of the box, or on a cut-off of the estimator, must move with it.
"""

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
from ...estimators.solution import Solution
from ...estimators.solve import solve
from ...estimators.stage import Found
from ...host.boundary import is_tracing, run
from ...host.inputs import as_numbers, require_count
from ...host.user_functions import wrap_function
from ...numerics.ascent import ascend
from ...numerics.linalg import epsilon
from ...numerics.status import FitError, Status, first_failure, nan_unless, require
from ..arguments import is_own_error_rate, require_distribution, require_estimator, require_type
from ..failures import raise_failure
from ..fits.fitting import run_fit, run_fit_kernel
from ..fits.kernel import fit_at
from ..fits.result import Fit
from ..influence.contamination import check_share
from ..influence.dense import DenseExpansion
from ..influence.expansion import expand_for
from ..influence.system import Expansion

# The scalar to maximise, as a function of a point (p,) and its label, from 0 to K − 1.
type Harm = Callable[[Array, Array], Array]

# The default number of starts for each class when the harm is an influence function.
_INFLUENCE_STARTS = 256
# The default for each class when each step of the search is a whole refit.
_REFIT_STARTS = 8
# About how many numbers a refit holds. That fills a CPU's block, so refits take turns there.
_WORK_PER_REFIT = 2**18
# An ascent towards a cut-off ends within this share of its squared radius. So near a point counts as lying on it.
_ON_CUTOFF = 1e-2


class WorstCase(NamedTuple):
    """The result of `worst_case`: the most harmful contaminating point that was found.

    From `worst_case_curve`, each field has a further first axis, with one entry for each share.

    Attributes:
        x: The point (p,).
        y: Its label.
        value: The harm that it does, as `order` describes.
        status: The code of a `Status`, which is 0 unless something failed under a JAX transformation.
        order: 1 if the value is the influence function IF, 2 if it is the second-order IF2, and 0 if it is the error
            rate, or your function `of`, at the given `eps`.
        error: Where the integrals are not exact, an estimate of the error of the value. Else None.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> worst = jaxlogit.worst_case(jaxlogit.ml(), model, -3, 3)
        >>> print(abs(worst.x).round(1), worst.order)
        [3. 3.] 2
    """

    x: Array
    y: Array
    value: Array
    status: Array
    order: Array
    error: Array | None = None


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
    """Find the point in a box, with any label, that raises the error rate the most when it is added to the data.

    The search is gradient ascent from many starts, so the value that it finds is a lower bound.

    Args:
        estimator: Any estimator, such as `robust()` or `ml()`.
        distribution: A `Sample`, a `NormalModel`, a `Population`, or a mixture of them.
        low: The lower corner of the box: a number, or one for each column.
        high: Its upper corner.
        eps: The point's share of the data, at which the exact value is maximised. Without it, IF2 is; or IF, where the
            distribution's own error rate has one, as it does off the normal model unless the rule is optimal.
        of: A scalar JAX function of the params to raise in place of the error rate. A sample needs one.
        starts: The number of starts, by default 256 times the number of classes, or 8 times with `eps`.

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
    box = _read_box(low, high, compiled.width)
    share = None if eps is None else check_share(eps)
    if starts is None:
        starts = (_INFLUENCE_STARTS if eps is None else _REFIT_STARTS) * distribution.class_count
    require_count(starts, "starts")
    function = wrap_function(of)
    options = {"starts": starts, "differentiable": is_tracing()}
    own_error_rate = is_own_error_rate(of, distribution)

    def search_at(compiled: Distribution) -> WorstCase:
        if eps is not None:
            return run(_worst_refit_kernel, estimator, compiled, box, share, function, **options)
        found = run_fit_kernel(estimator, compiled).found
        return run(
            _worst_influence_kernel, estimator, compiled, found, box, function, own_error_rate=own_error_rate, **options
        )

    result = search_at(compiled)
    if not is_tracing() and result.status != Status.OK:
        run_fit(estimator, distribution)  # If the cause is in the distribution itself, this raises and names it.
        raise_failure(result.status)
    if result.error is not None:  # The integrals are not exact, so repeat the search on other quadrature nodes.
        error = integration_error(result.value, compiled, lambda other: search_at(other).value)
        result = result._replace(error=error)
    if isinstance(distribution, Sample):
        result = result._replace(y=distribution.data_labels.coding.decode(result.y))
    return result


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

    def stacked(*values: Any) -> Any:
        return jnp.stack(values) if isinstance(values[0], Array) else np.stack(values)

    cases = [worst_case(estimator, distribution, low, high, eps=share, **options) for share in shares]
    return jax.tree.map(stacked, *cases)


class _Box(NamedTuple):
    """The region in which the point is sought, by its two corners (p,)."""

    low: Array
    high: Array


def _read_box(low: Any, high: Any, p: int) -> _Box:
    """Check the corners that a user gave, and broadcast each to p coordinates."""
    corners = [as_numbers(corner, "low and high") for corner in (low, high)]
    if any(corner.shape not in ((), (p,)) for corner in corners):
        raise FitError(f"low and high must be scalars or have shape ({p},).")
    low, high = (corner + np.zeros(p, corner.dtype) for corner in corners)
    if not is_tracing() and not (np.isfinite(high - low) & (low <= high)).all():
        raise FitError("The box must be finite, with low at most high.")
    return _Box(low, high)


def _worst_influence_kernel(
    estimator: Estimator,
    distribution: Distribution,
    found: tuple[Found, ...],
    box: _Box,
    of: Callable[[Array], Array],
    *,
    starts: int,
    own_error_rate: bool,
    differentiable: bool,
) -> WorstCase:
    """Maximise IF2 of `of(params)`, at the roots that the fit has `found`.

    If `of` is the distribution's `own_error_rate`, and that has a first-order influence, IF is maximised instead.
    """
    solution = solve(estimator, distribution, found, differentiable=differentiable)
    expansion = expand_for(solution, of, own_error_rate)
    terms_at = expansion.point_function(solution, of)
    offset = 0 * box.low[0] if distribution.has_offset else None
    order = jnp.array(2)
    if own_error_rate and not isinstance(distribution, NormalModel):
        order = _leading_order(solution, expansion, box)

    @jax.jit
    def harm(x: Array, y: Array) -> Array:
        terms = terms_at(x, solution.distribution.events(y)[0], offset)
        return jnp.where(order == 1, terms.first, terms.second)

    peak = _search_box(harm, distribution, box, starts, expansion.work_per_point(solution))
    if differentiable:
        x = _moving_with_cutoff(lambda _: solution, peak)
        peak = peak._replace(value=harm(x, peak.y))
    return _result(peak, distribution, box, expansion.status, order, exact=solution.exact)


def _leading_order(solution: Solution, expansion: Expansion, box: _Box) -> Array:
    """Return 1 if the error rate has a gradient at the fit, so that its IF does not vanish, and else 2."""
    if not isinstance(expansion, DenseExpansion) or expansion.outputs_are_params:  # It does not hold that gradient.
        return jnp.array(2)
    # The gradient is in standardised units. At a rule that is optimal, it is no larger than its numerical error.
    noise = epsilon(box.low) ** 0.35 if solution.exact else 1e-3
    return jnp.where(jnp.abs(expansion.gradients).max() > noise, 1, 2)


def _worst_refit_kernel(
    estimator: Estimator,
    distribution: Distribution,
    box: _Box,
    eps: Array,
    of: Callable[[Array], Array],
    *,
    starts: int,
    differentiable: bool,
) -> WorstCase:
    """Maximise `of(params)` for the fit in which the point has the share `eps`. Each step of the search is a refit."""

    def mixture(x: Array, y: Array) -> Distribution:
        offset = jnp.zeros_like(y) if distribution.has_offset else None
        point = distribution.point(x, _label_code(distribution, y), offset)
        return distribution.mixed(PointMasses(point), eps)

    @jax.jit
    def refit(x: Array, y: Array) -> Fit:
        return fit_at(estimator, mixture(x, y))

    peak = _search_box(lambda x, y: of(refit(x, y).params), distribution, box, starts, _WORK_PER_REFIT)
    if differentiable:
        label = peak.y
        fit_at_peak = refit(*lax.stop_gradient((peak.x, label)))
        found = lax.stop_gradient(fit_at_peak.found)

        def solution_at(x: Array) -> Solution:
            return solve(estimator, mixture(x, label), found)

        value = of(solution_at(_moving_with_cutoff(solution_at, peak)).params())
        # If no refit exists, the search's value is not finite. Adding zero times it passes that on.
        peak = peak._replace(value=value + 0 * peak.value)

    _, input_status = distribution.checked()
    status = first_failure(input_status, require((eps >= 0) & (eps < 1), Status.OUT_OF_RANGE))
    abstract_fit = jax.eval_shape(refit, peak.x, peak.y)
    exact = abstract_fit.exact and abstract_fit.trimmed is None
    return _result(peak, distribution, box, status, order=0, exact=exact)


class _Peak(NamedTuple):
    """The most harmful point that a search found."""

    x: Array  # (p,). Under differentiation, it moves with the sides of the box on which it lies.
    y: Array  # From 0 to K − 1.
    value: Array  # The harm there. The search gives it no derivatives.
    interior: Array  # (p,), whether each coordinate lies strictly between its two bounds


def _search_box(harm: Harm, distribution: Distribution, box: _Box, starts: int, work_per_point: int) -> _Peak:
    """Maximise the harm over the box and the labels, by gradient ascent from many starts.

    In a large box, uniform starts could miss the small region that a leverage rule keeps. So the search runs in a unit
    cube that is uniform in asinh of the standardised x, and half of its starts are typical points of the distribution.
    """
    design, typical_points = lax.stop_gradient(_design_and_draws(distribution, max(starts // 2, 1)))
    low, high = (jnp.arcsinh((corner - design.centre) / design.scale) for corner in box)

    def point_at(in_cube: Array) -> Array:
        return design.centre + design.scale * jnp.sinh(low + in_cube * (high - low))

    def harm_in_cube(in_cube: Array, y: Array) -> Array:
        return harm(point_at(in_cube), y)

    seeds = (jnp.arcsinh(design.standardised(typical_points)) - low) / jnp.where(high > low, high - low, 1)
    best, y, value = lax.stop_gradient(
        ascend(harm_in_cube, jnp.clip(seeds, 0, 1), distribution.class_count, work_per_point)
    )
    return _Peak(point_at(best), y, value, interior=(best > 0) & (best < 1))


def _design_and_draws(distribution: Distribution, count: int) -> tuple[Design, Array]:
    """Return a `Design` with the centre and scale of each column, and points (count, p) drawn from the distribution."""
    checked, _ = distribution.checked()
    rows = checked.representative_rows().probabilities()
    chosen = jax.random.choice(jax.random.key(0), len(rows.y), (count,), p=rows.weights)
    return Design.of_rows(rows, intercept=True), rows.X[chosen]


def _moving_with_cutoff(solution_at: Callable[[Array], Solution], peak: _Peak) -> Array:
    """Return the peak's x. If it lies on the estimator's cut-off, give it the derivatives that keep it there.

    Args:
        solution_at: Gives the fit as a function of the contaminating point, on which the cut-off may depend.
        peak: The peak. Only its coordinates that lie on no side of the box are moved.
    """

    def beyond_cutoff(x: Array) -> Array:
        """Return how far x lies beyond the cut-off, as a share of its squared radius, or 1 if there is no cut-off."""
        solution = solution_at(x)
        rule = solution.equations(solution.unknowns)[-1].breakpoints.rule
        edge = rule.edge if rule is not None and rule.hard else None
        if edge is None or edge.radii2 is None:
            return jnp.ones_like(peak.y)
        point = x if solution.reduction is None else solution.reduction.towards(x)[0]
        return distances2(edge.parts, Rows.single(point, peak.y))[0] / edge.radius2 - 1

    gap, gap_gradient = jax.value_and_grad(beyond_cutoff)(peak.x)
    normal = lax.stop_gradient(gap_gradient * peak.interior)
    on_cutoff = (jnp.abs(gap) < _ON_CUTOFF) & (normal @ normal > 0)
    # This Newton step has the value zero. Its derivative undoes any change in the gap.
    change_in_gap = gap - lax.stop_gradient(gap)
    return peak.x - on_cutoff * normal / jnp.where(on_cutoff, normal @ normal, 1) * change_in_gap


def _label_code(distribution: Distribution, y: Array) -> Array:
    """Translate a label from 0 to K − 1 into the distribution's own code for that class."""
    return distribution.labels()[y.astype(jnp.int32)]


def _result(
    peak: _Peak, distribution: Distribution, box: _Box, status: Array, order: ArrayLike, *, exact: bool
) -> WorstCase:
    """Make a kernel's result from the peak. Unless the integrals are `exact`, its error is NaN, to be filled in."""
    is_valid_box = jnp.isfinite(box.high - box.low).all() & (box.low <= box.high).all()
    status = first_failure(
        status, require(is_valid_box, Status.OUT_OF_RANGE), require(jnp.isfinite(peak.value), Status.NO_FINITE_FIT)
    )
    x = lax.stop_gradient(jnp.clip(peak.x, box.low, box.high))
    label = _label_code(distribution, peak.y)
    error = None if exact else jnp.nan * peak.y
    return WorstCase(*nan_unless(status == 0, (x, label, peak.value)), status, jnp.asarray(order), error)
