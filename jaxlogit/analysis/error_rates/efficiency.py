"""Classification efficiency, and tuning for it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ...distributions.accuracy import integration_error
from ...distributions.base import Edge
from ...distributions.integrals.tails import tails_status
from ...distributions.model import Model
from ...distributions.normal import NormalModel
from ...distributions.reduction import Reduction
from ...distributions.rows import Rows
from ...distributions.sample import Sample
from ...estimators import named
from ...estimators.chain import Estimator
from ...estimators.solve import Solution, solve
from ...estimators.stage import Found
from ...host.boundary import run
from ...host.inputs import require_count
from ...host.user_functions import wrap_family
from ...numerics import newton
from ...numerics.implicit import guarded, implicit, search_without_derivatives
from ...numerics.linalg import epsilon, gram
from ...numerics.pytree import Record, static
from ...numerics.status import Status, all_finite, first_failure, nan_unless, require, valid_or
from ..arguments import require_estimator, require_type
from ..failures import raise_failure
from ..fits.fitting import roots_at
from ..fits.result import require_linear_rule
from ..influence.dense import DenseExpansion, params_gradient
from ..influence.expansion import expand, expand_for, over_grid
from ..influence.system import Expansion, Function
from ..uncertainty.covariance import sandwich
from .axial import class_rule, require_unpenalised
from .best_rule import best_error_rate

_ML = named.ml()
_CHANCE = 25  # A sample's excess error is over this multiple of its expectation less than once in a million.


class Efficiency(NamedTuple):
    """How much error an estimator adds to that of the best linear rule.

    Attributes:
        relative: The limit of the reference estimator's excess error over this one's. If neither has a `bias`, that
            is the ratio of their `mean_if2`.
        mean_if2: E[IF2] of the error rate.
        covariance: The limit of n times the covariance of the params.
        params: The estimator's own limit.
        bias: The error rate of that limit above the best linear rule's.
        variance: E[IF²] of the error rate: the limit of n times its variance. It is zero if the bias is.
        error: Where the integrals are not exact, an estimate of the error of `relative`, `mean_if2` and `covariance`.
    """

    relative: Array
    mean_if2: Array
    covariance: Array
    status: Array
    params: Array
    bias: Array
    variance: Array
    error: Any = None

    def excess_error(self, n: float | Array) -> Array:
        """The expected error rate above the best linear rule's after training on n rows: bias + E[IF2]/(2n)."""
        with jax.numpy_dtype_promotion("standard"):
            return self.bias + self.mean_if2 / (2 * n)


class _OwnEfficiency(Record):
    efficiency: Efficiency
    exact: bool = static()


def _leading(params: Array) -> Array:
    return params[:3]


def _nodes(solution: Solution) -> Rows:
    """Nodes for any function of the influence. They follow the last stage's edge, and the radii of the stage before."""
    chain = [equations.breakpoints for equations in solution.equations(solution.unknowns)]
    edges = [edge for breakpoints in chain[-2:] for edge in breakpoints.edges if edge.parts]
    edge = edges[-1]._replace(bounded=False) if edges else Edge()
    if edges and edge.planes is None:
        edge = edge._replace(radii2=jnp.sort(jnp.concatenate([own.radii2 for own in edges if own.planes is None])))
    return solution.distribution.nodes(chain[-1]._replace(edge=lambda: edge, degree=None, rule=None))


def _at_nodes(solution: Solution, of: Function | None, expansion: Expansion, nodes: Rows, order: int) -> Array:
    """IF or IF2, with the nodes along the last axis."""
    at = expansion.point_function(solution, of)
    values = over_grid(lambda *point: at(*point)[order - 1], nodes.X, nodes.y, None, expansion.work_per_point(solution))
    # A user's loss may overflow where nothing lies.
    return jnp.where((jnp.abs(nodes.weights) > 1e-30) | jnp.isfinite(values.T), values.T, 0)


def _anywhere(estimator: Estimator, model: Model, found: tuple[Found, ...] | None) -> tuple[Efficiency, bool]:
    """The efficiency of an estimator against itself, and whether its integrals are exact."""
    solution = solve(estimator, model, found)
    model, nodes, params = solution.distribution, _nodes(solution), solution.params()  # type: ignore[assignment]
    require_linear_rule(params, model.width)
    expansion = expand_for(solution, model.misclassified, own_error_rate=True)
    assert isinstance(expansion, DenseExpansion)  # Only a sample gets another.
    of_params = expansion.replace(
        gradients=params_gradient(solution, expansion), matrices=None, outputs_are_params=True
    )
    first = _at_nodes(solution, None, of_params, nodes, 1)
    second = _at_nodes(solution, model.misclassified, expansion, nodes, 2)
    covariance, mean = gram(first, nodes.weights), second @ nodes.weights

    error, slope = jax.value_and_grad(model.misclassified)(params)
    bias = jnp.zeros_like(error) if solution.found[-1].is_true_model else error - best_error_rate(model, params)
    noise = 100 * epsilon(error) ** 0.6 if solution.exact else 1e-5  # The square of the error of the params.
    bias, variance = (jnp.where(bias > noise * error, value, 0) for value in (bias, slope @ covariance @ slope))

    tails = tails_status(lambda rows: first**2 @ rows.weights, nodes, model.design())
    status = first_failure(expansion.status, tails, all_finite((covariance, mean)))
    # Off the true params the scatter's own influence enters, and the nodes may not follow all its jumps.
    exact = solution.exact and (solution.found[-1].is_true_model or not estimator.estimates_scatter)
    return _checked(Efficiency(error**0, mean, covariance, status, params, bias, variance)), exact


def _checked(result: Efficiency) -> Efficiency:
    status = first_failure(result.status, require((result.mean_if2 > 0) | (result.bias > 0), Status.UNDERFLOW))
    return nan_unless(status == 0, result._replace(status=None))._replace(status=status)  # type: ignore[arg-type]


def _by_symmetry(estimator: Estimator, model: NormalModel) -> tuple[Array, Array, Array]:
    """The limit of the params, their asymptotic covariance and the status, from two dimensions at any p."""
    reduction, p = Reduction.of(model.classes), model.width
    solution = solve(estimator, model.standard(p, reduction.delta))
    chain, params = [equations.breakpoints for equations in solution.equations(solution.unknowns)], solution.params()
    # The last stage shares the edge of the one before it, or has it from its rule. A raw estimate's edge comes on top.
    edges = [edge for own in (*chain[:-2], chain[-1]) for edge in own.edges[:1]]
    kinks = chain[-1].located_kinks(params.dtype)
    rules = [class_rule(edges, params, kinks, (label - 0.5) * reduction.delta, label, p) for label in (0, 1)]
    nodes = model.classes.rows(*map(jnp.stack, zip(*rules, strict=True)))
    moments = gram(_at_nodes(solution, _leading, expand(solution, _leading, order=1), nodes, 1), nodes.weights)

    # Turning about the axis shares the variance of the second slope among the p − 1 directions.
    eye = jnp.eye(3, dtype=params.dtype)
    lift = jax.vmap(reduction.params)(eye[:2])
    covariance = lift.T @ moments[:2, :2] @ lift
    if p > 1:
        across = jnp.eye(p, dtype=params.dtype) - jnp.outer(reduction.axis, reduction.axis)
        turned = jax.vmap(lambda direction: reduction.replace(across=direction).params(eye[2]))(across)
        covariance += turned.T @ turned * moments[2, 2] / (p - 1)
    return params[:2] @ lift, covariance, solution.status


def _simulated(estimator: Estimator, model: NormalModel, draws: int) -> tuple[Array, Array, Array]:
    solution = solve(estimator, Sample(*model.sample(draws)).compiled())
    covariance, optimal = draws * sandwich(solution, "sandwich")[0], model.true_params
    # Every positive multiple of the optimal params is the optimal rule. The limit is the one nearest the fit.
    pull = model.sigma @ optimal[1:]
    limit = optimal * (pull @ solution.params()[1:]) / (pull @ optimal[1:])
    excess = model.error_rate(solution.params()) - model.error_rate(optimal)
    near = 2 * draws * excess <= _CHANCE * _expected_if2(model, limit, covariance)
    return limit, covariance, first_failure(solution.status, require(near, Status.INCONSISTENT))


def _expected_if2(model: NormalModel, limit: Array, covariance: Array) -> Array:
    """The gradient of the error rate vanishes at its optimum, which leaves IF2 = IFᵀ·Hessian·IF."""
    return (jax.hessian(model.error_rate)(limit) * covariance).sum()


def _by_a_short_way(estimator: Estimator, model: Model, draws: int | None) -> bool:
    return isinstance(model, NormalModel) and bool(draws or estimator.can_be_reduced)


def _own(estimator: Estimator, model: Model, found: Any = None, *, draws: int | None = None) -> _OwnEfficiency:
    """The efficiency of an estimator against itself."""
    if not _by_a_short_way(estimator, model, draws):
        return _OwnEfficiency(*_anywhere(estimator, model, found))
    assert isinstance(model, NormalModel)
    require_unpenalised(estimator)
    model, valid = model.checked()
    params, covariance, status = _simulated(estimator, model, draws) if draws else _by_symmetry(estimator, model)
    best = model.misclassified(model.true_params)
    optimal = model.misclassified(params) <= best * (1 + 100 * epsilon(best) ** 0.8)
    status = first_failure(valid, status, require(optimal, Status.INCONSISTENT), all_finite(covariance))
    mean = _expected_if2(model, jnp.where(status == 0, params, model.true_params), covariance)
    return _OwnEfficiency(_checked(Efficiency(mean**0, mean, covariance, status, params, 0 * best, 0 * best)), True)


def _relative(own: Efficiency, reference: Efficiency) -> Efficiency:
    status, biased = first_failure(own.status, reference.status), (own.bias > 0) | (reference.bias > 0)
    ours, theirs = (
        valid_or(status == 0, jnp.where(biased, each.bias, each.mean_if2), 1.0) for each in (own, reference)
    )
    return own._replace(relative=nan_unless(status == 0, theirs / ours), status=status)


def _tune(
    family: Callable[[Array], Estimator], reference: Efficiency, model: Model, target: Array, start: Array
) -> tuple[Array, Array]:
    @jax.jit
    def shortfall(constant: Array) -> Array:
        return _relative(_own(family(constant[0]), model).efficiency, reference).relative[None] - target

    root, status = search_without_derivatives(lambda: newton.minimise(newton.equations(shortfall), start[None])[:2])
    status = first_failure(reference.status, require(status == 0, Status.UNREACHABLE))
    root = implicit(lambda at: guarded(status == 0, shortfall(at), at), jnp.where(status == 0, root, start))
    return nan_unless(status == 0, root[0]), status


def efficiency(estimator: Estimator, model: Model, *, against: Estimator = _ML, draws: int | None = None) -> Efficiency:
    """Compare the error rates that two estimators add to that of the best linear rule, on large samples.

    At the normal model, this classification efficiency is the ratio of their expected IF2 of the error rate, as in
    Croux, Haesbroeck and Joossens.

    Args:
        estimator: Any estimator, such as `robust()` or `ml()`.
        model: A `NormalModel`, a `Population`, or a mixture of them.
        against: The estimator to compare with, by default `ml()`.
        draws: At a `NormalModel`, the size of one sample that takes the place of the integrals.

    Returns:
        An `Efficiency`, whose `relative` is the excess error of `against` over that of `estimator`.

    Raises:
        FitError: If an estimator has no limit there, or an integral does not exist. Under `jit`, `vmap` or
            differentiation, the result is NaN instead.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> print(jaxlogit.efficiency(jaxlogit.ml(), model, against=jaxlogit.lda()).relative.round(3))
        0.899
    """
    estimates = [_run_own(each, model, draws) for each in (estimator, against)]
    result = run(_relative, *(estimate.efficiency for estimate in estimates))
    if all(estimate.exact for estimate in estimates):
        return result

    def at(other: Any) -> tuple[Array, ...]:
        return run(_relative, *(_estimate(each, other, draws).efficiency for each in (estimator, against)))[:3]

    return result._replace(error=integration_error(result[:3], model.compiled(more_points=True), at))


def _estimate(estimator: Estimator, compiled: Model, draws: int | None) -> _OwnEfficiency:
    """The general way shares its search with `functional` and `influence`."""
    short = _by_a_short_way(estimator, compiled, draws)
    found = None if short else roots_at(estimator, compiled)
    return run(_own, estimator, compiled, found, draws=draws)


def _run_own(estimator: Estimator, model: Model, draws: int | None = None) -> _OwnEfficiency:
    require_estimator(estimator)
    require_type(model, Model, "a jaxlogit.NormalModel, a Population or a mixture of them")
    if draws is not None:
        require_count(draws, "draws")
        require_type(
            model, NormalModel, "a NormalModel with draws. Elsewhere a sample would miss the motion of a cut-off"
        )
    result = _estimate(estimator, model.compiled(more_points=True), draws)
    raise_failure(result.efficiency.status)
    return result


def tune(
    family: Callable[[Array], Estimator],
    model: Model,
    target: ArrayLike,
    *,
    start: ArrayLike,
    against: Estimator = _ML,
) -> Array:
    """Find the tuning constant that gives an estimator a target `efficiency`, by Newton's method.

    Args:
        family: A function from the constant to an estimator, such as `by`, or `lambda level: wml(cutoff=level)`.
        model: A `NormalModel`, a `Population`, or a mixture of them.
        target: The efficiency to reach.
        start: The constant to start from. If several reach the target, it chooses among them.
        against: The estimator to compare with, by default `ml()`.

    Returns:
        The constant. It is differentiable in the target and the model.

    Raises:
        FitError: If no constant reaches the target from the start. Under `jit`, `vmap` or differentiation, the result
            is NaN instead.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> print(jaxlogit.tune(jaxlogit.by, model, 0.97, start=3.0).round(3))
        1.255
    """
    reference = _run_own(against, model).efficiency
    constant, status = run(
        _tune, wrap_family(family, start), reference, model.compiled(more_points=True), target, start
    )
    raise_failure(status)
    return constant
