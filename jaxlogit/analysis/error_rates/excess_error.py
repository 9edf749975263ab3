"""How much error one estimator adds to that of the best linear rule, on large samples from a model.

After training on n rows, the expected error rate of an estimator's rule exceeds the best rule's by about

    bias + E[IF2]/(2n).

The bias is the excess of the rule that the estimator tends to. IF2 is the second-order influence function of the error
rate, and the expectation is over the points of the model. The covariance of the params is about E[IF·IFᵀ]/n, where IF
is their influence function. `excess_error` computes these limits, in one of three ways:

| Way | When | How |
|---|---|---|
| `_by_symmetry` | A `NormalModel`, and an affine equivariant estimator | Integrals in two dimensions, at any p |
| `_by_simulation` | A `NormalModel`, and the user asks for `draws` | The sandwich covariance of one large sample |
| `_by_integration` | Otherwise | IF and IF2 at the model's own quadrature nodes |

The first two find only the limit of the params and their covariance. They require that limit to be the best rule, for
which E[IF2] follows from the covariance. The functions here run in compiled code, and the module `efficiency` compares
their results for two estimators.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.base import Edge
from ...distributions.integrals.tails import tails_status
from ...distributions.model import Model
from ...distributions.normal import NormalModel
from ...distributions.reduction import Reduction
from ...distributions.rows import Rows
from ...distributions.sample import Sample
from ...estimators.chain import Estimator
from ...estimators.solution import Solution
from ...estimators.solve import solve
from ...estimators.stage import Found
from ...numerics.linalg import epsilon, gram
from ...numerics.pytree import Record, static
from ...numerics.status import Status, first_failure, nan_unless, require, require_finite
from ..fits.result import require_linear_rule
from ..influence.dense import DenseExpansion, params_gradient
from ..influence.expansion import expand, expand_for, over_grid
from ..influence.system import Expansion, Function
from ..uncertainty.covariance import sandwich
from .axial import class_nodes, require_unpenalised
from .best_rule import best_rule

# A sample's excess error is over this multiple of its expectation less than once in a million.
_MOST_EXCESS_BY_CHANCE = 25
# A node with less weight than this lies where the model has no points. A user's loss may overflow there.
_NEGLIGIBLE_WEIGHT = 1e-30


class Efficiency(NamedTuple):
    """The result of `efficiency`: how much error an estimator adds to that of the best linear rule.

    Attributes:
        relative: The limit of the reference estimator's excess error over this one's. If neither has a `bias`, that
            is the ratio of their `mean_if2`.
        mean_if2: E[IF2], the mean over the model of the second-order influence function of the error rate.
        covariance: The limit of n times the covariance of the params, shape (p + 1, p + 1). With more than two classes,
            it is that of `params.ravel()`.
        status: The code of a `Status`, which is 0 unless something failed under a JAX transformation.
        params: The limit of the estimator's params.
        bias: The error rate of that limit above the best linear rule's.
        variance: E[IF²] of the error rate: the limit of n times its variance. It is zero if the bias is.
        error: Where the integrals are not exact, estimates of the errors of `relative`, `mean_if2` and `covariance`.
            Else None.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> result = jaxlogit.efficiency(jaxlogit.ml(), model)
        >>> print(result.mean_if2.round(3), result.bias)
        1.076 0.0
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
        """Return the expected error rate above the best linear rule's after training on n rows.

        Args:
            n: The number of training rows, or an array of such numbers.

        Returns:
            The approximation bias + E[IF2]/(2n), with the shape of `n`.

        Example:
            >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
            >>> print(jaxlogit.efficiency(jaxlogit.ml(), model).excess_error(100).round(4))
            0.0054
        """
        with jax.numpy_dtype_promotion("standard"):
            return self.bias + self.mean_if2 / (2 * n)


class ExcessError(Record):
    """The excess error of one estimator, before it is compared with another's.

    Attributes:
        efficiency: The estimator's efficiency against itself, so that its `relative` is 1.
        exact: Whether the integrals need no estimate of their error.
    """

    efficiency: Efficiency
    exact: bool = static()


def uses_normal_theory(estimator: Estimator, model: Model, draws: int | None) -> bool:
    """Return whether the excess error is found by symmetry or by simulation, and not by general integration."""
    return isinstance(model, NormalModel) and bool(draws or estimator.can_be_reduced)


def excess_error(
    estimator: Estimator,
    model: Model,
    found: tuple[Found, ...] | None = None,
    best: Array | None = None,
    *,
    draws: int | None = None,
) -> ExcessError:
    """Compute an estimator's excess error at a model, in whichever of the three ways applies.

    Args:
        estimator: Any estimator.
        model: The model, in its compiled form.
        found: The estimator's roots at the model, if they are known already. Only general integration uses them.
        best: The params of the model's `best_rule`, if they are known already.
        draws: The size of the sample to simulate, or None for integrals.
    """
    if not uses_normal_theory(estimator, model, draws):
        return _by_integration(estimator, model, found, best)
    assert isinstance(model, NormalModel)
    require_unpenalised(estimator)
    model, model_status = model.checked()
    limit = _by_simulation(estimator, model, draws) if draws else _by_symmetry(estimator, model)

    best_rate = model.misclassified(model.true_params)
    rounding = 100 * epsilon(best_rate) ** 0.8
    is_best_rule = model.misclassified(limit.params) <= best_rate * (1 + rounding)
    status = first_failure(
        model_status, limit.status, require(is_best_rule, Status.INCONSISTENT), require_finite(limit.covariance)
    )
    safe_params = jnp.where(status == 0, limit.params, model.true_params)
    mean_if2 = _mean_if2_at_best_rule(model, safe_params, limit.covariance)
    result = Efficiency(
        relative=mean_if2**0,
        mean_if2=mean_if2,
        covariance=limit.covariance,
        status=status,
        params=limit.params,
        bias=0 * best_rate,
        variance=0 * best_rate,
    )
    return ExcessError(_nan_if_failed(result), exact=True)


def _mean_if2_at_best_rule(model: NormalModel, params: Array, covariance: Array) -> Array:
    """Return E[IF2] of the error rate, given params that minimise it and the limit of n times their covariance.

    The gradient of the error rate vanishes there, which leaves IF2 = IFᵀ·Hessian·IF, with the IF of the params.
    """
    return (jax.hessian(model.error_rate)(params) * covariance).sum()


def _nan_if_failed(result: Efficiency) -> Efficiency:
    """Make every number NaN after a failure. It is a failure, too, if the excess error has underflowed to zero."""
    has_excess = (result.mean_if2 > 0) | (result.bias > 0)
    status = first_failure(result.status, require(has_excess, Status.UNDERFLOW))
    numbers = result._replace(status=None)  # type: ignore[arg-type]
    return nan_unless(status == 0, numbers)._replace(status=status)


def _influence_at_nodes(
    solution: Solution, of: Function | None, expansion: Expansion, nodes: Rows, *, order: int
) -> Array:
    """Return IF (order 1) or IF2 (order 2) of `of(params)` at each quadrature node, with the nodes on the last axis."""
    terms_at = expansion.point_function(solution, of)

    def influence(*point: Any) -> Array:
        terms = terms_at(*point)
        values = terms.first if order == 1 else terms.second
        return values.ravel() if values.ndim else values

    values = over_grid(influence, nodes.X, nodes.y, None, expansion.work_per_point(solution))
    counts = jnp.abs(nodes.weights) > _NEGLIGIBLE_WEIGHT
    return jnp.where(counts | jnp.isfinite(values.T), values.T, 0)


class _Limit(NamedTuple):
    """What the ways by symmetry and by simulation find."""

    params: Array  # (p + 1,), the limit of the estimator's params
    covariance: Array  # (p + 1, p + 1), the limit of n times their covariance
    status: Array


def _intercept_and_two_slopes(params: Array) -> Array:
    return params[:3]


def _by_symmetry(estimator: Estimator, model: NormalModel) -> _Limit:
    """Find the limit and the covariance of the params from integrals in two dimensions, at any p.

    The estimator is solved at the canonical model, in which the covariance is the identity and the two means lie on the
    first axis. There a point's influence depends only on its position along that axis and its distance from it. So the
    nodes need lie only in the plane of the first two axes, and only two slopes have any influence.
    """
    p = model.width
    reduction = Reduction.of(model.classes)  # The map from canonical coordinates back to the model's.
    solution = solve(estimator, model.standard(p, reduction.delta))
    params = solution.params()

    breakpoints = [equations.breakpoints for equations in solution.equations(solution.unknowns)]
    # An edge is an ellipsoid on which a stage's equations jump or bend. The last stage shares the edge of the stage
    # before it, or has it from its leverage rule, so that one is skipped. Still earlier stages add their own.
    edges = [edge for of_stage in (*breakpoints[:-2], breakpoints[-1]) for edge in of_stage.edges[:1]]
    kinks = breakpoints[-1].located_kinks(params.dtype)
    each_class = [class_nodes(edges, params, kinks, (label - 0.5) * reduction.delta, label, p) for label in (0, 1)]
    points, weights = (jnp.stack(both_classes) for both_classes in zip(*each_class, strict=True))
    nodes = model.classes.rows(points, weights)

    expansion = expand(solution, _intercept_and_two_slopes, order=1)
    influence = _influence_at_nodes(solution, _intercept_and_two_slopes, expansion, nodes, order=1)
    moments = gram(influence, nodes.weights)

    # The intercept and the slope along the axis map linearly to the model's own params.
    unit_params = jnp.eye(3, dtype=params.dtype)
    map_back = jax.vmap(reduction.params)(unit_params[:2])
    covariance = map_back.T @ moments[:2, :2] @ map_back
    if p > 1:
        # Turning the plane about the axis shares the variance of the second slope among the p − 1 directions across it.
        projection_across = jnp.eye(p, dtype=params.dtype) - jnp.outer(reduction.axis, reduction.axis)

        def params_of_unit_slope(direction: Array) -> Array:
            return reduction.replace(across=direction).params(unit_params[2])

        slopes_across = jax.vmap(params_of_unit_slope)(projection_across)
        covariance += slopes_across.T @ slopes_across * moments[2, 2] / (p - 1)
    return _Limit(params[:2] @ map_back, covariance, solution.status)


def _by_simulation(estimator: Estimator, model: NormalModel, draws: int) -> _Limit:
    """Estimate the limit and the covariance of the params from the fit to one sample of `draws` rows.

    The limit is taken to be the best rule. The status is a failure if the fit is too far from that for chance.
    """
    solution = solve(estimator, Sample(*model.sample(draws)).compiled())
    covariance = draws * sandwich(solution, "sandwich").covariance
    # Every positive multiple of the true params is the best rule. The limit is the one whose slopes are nearest to the
    # fit's, in the inner product that the model's covariance gives.
    true_params = model.true_params
    dual_slopes = model.sigma @ true_params[1:]
    limit = true_params * (dual_slopes @ solution.params()[1:]) / (dual_slopes @ true_params[1:])

    excess = model.error_rate(solution.params()) - model.error_rate(true_params)
    is_near = 2 * draws * excess <= _MOST_EXCESS_BY_CHANCE * _mean_if2_at_best_rule(model, limit, covariance)
    return _Limit(limit, covariance, first_failure(solution.status, require(is_near, Status.INCONSISTENT)))


def _by_integration(
    estimator: Estimator, model: Model, found: tuple[Found, ...] | None, best: Array | None
) -> ExcessError:
    """Integrate the influence functions over the model. This serves any model, and an estimator with a bias too."""
    solution = solve(estimator, model, found)
    model = solution.distribution  # type: ignore[assignment]  # The same, with harmless values in place of bad ones.
    nodes = _nodes_for_influence(solution)
    params = solution.params()
    require_linear_rule(params, model.width, model.class_count)

    of_error_rate = expand_for(solution, model.misclassified, own_error_rate=True)
    assert isinstance(of_error_rate, DenseExpansion)  # Only a sample gets another kind.
    # The IF of the params needs the same inverse Jacobian, with other gradients.
    gradients = params_gradient(solution, of_error_rate)
    of_params = of_error_rate.replace(gradients=gradients, hessians=None, outputs_are_params=True)
    params_if = _influence_at_nodes(solution, None, of_params, nodes, order=1)
    error_rate_if2 = _influence_at_nodes(solution, model.misclassified, of_error_rate, nodes, order=2)
    covariance = gram(params_if, nodes.weights)
    mean_if2 = error_rate_if2 @ nodes.weights

    is_true_model = solution.found[-1].is_true_model
    rate, rate_gradient = jax.value_and_grad(model.misclassified)(params)
    if model.true_params is not None:
        best = model.true_params
    elif best is None:
        best = best_rule(model, params)
    bias = jnp.zeros_like(rate) if is_true_model else rate - model.misclassified(best)
    # A bias below this share of the error rate is numerical noise. It is the square of the error of the params.
    noise = 100 * epsilon(rate) ** 0.6 if solution.exact else 1e-5
    is_biased = bias > noise * rate

    # Under heavy tails, the variance of the influence may not exist.
    variance_status = tails_status(lambda rows: params_if**2 @ rows.weights, nodes, model.design())
    result = Efficiency(
        relative=rate**0,
        mean_if2=mean_if2,
        covariance=covariance,
        status=first_failure(of_error_rate.status, variance_status, require_finite((covariance, mean_if2))),
        params=params,
        bias=jnp.where(is_biased, bias, 0),
        variance=jnp.where(is_biased, rate_gradient.ravel() @ covariance @ rate_gradient.ravel(), 0),
    )
    # Off the true params, a scatter estimate's own influence enters, and the nodes may not follow all its jumps.
    exact = solution.exact and (is_true_model or not estimator.estimates_scatter)
    return ExcessError(_nan_if_failed(result), exact)


def _nodes_for_influence(solution: Solution) -> Rows:
    """Return quadrature nodes on which to integrate any function of the influence over the whole model.

    The influence jumps or bends wherever the equations of the last two stages do. The nodes follow the last such
    surface, called an edge. If that is an ellipsoid, they break at the radii of both stages. Unlike the nodes of the
    fit, they go on beyond the edge, and their weights leave out the leverage rule.
    """
    breakpoints = [equations.breakpoints for equations in solution.equations(solution.unknowns)]
    edges = [edge for of_stage in breakpoints[-2:] for edge in of_stage.edges if edge.parts]
    followed = edges[-1]._replace(bounded=False) if edges else Edge()
    if edges and followed.planes is None:
        squared_radii = jnp.concatenate([edge.radii2 for edge in edges if edge.planes is None])
        followed = followed._replace(radii2=jnp.sort(squared_radii))
    return solution.distribution.nodes(breakpoints[-1]._replace(edge=lambda: followed, degree=None, rule=None))
