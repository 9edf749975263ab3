"""Classification efficiency at the normal model, and tuning for it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ..distributions.normal import NormalModel
from ..distributions.reduction import Reduction
from ..distributions.rows import Rows
from ..distributions.sample import Sample
from ..estimators import named
from ..estimators.chain import Estimator
from ..estimators.solve import Solution, solve
from ..host.boundary import run
from ..host.inputs import require_count
from ..numerics import newton
from ..numerics.implicit import guarded, implicit, without_derivatives
from ..numerics.linalg import epsilon, gram
from ..numerics.pytree import as_pytree
from ..numerics.status import Status, all_finite, first_failure, nan_unless, require, valid_or
from .axial import class_rule, require_unpenalised
from .calls import expect_estimator, expect_model, raise_failure
from .covariance import sandwich
from .expansion import Expansion, Function, expand, over_grid, point_influence, work_per_point

_ML = named.ml()
_CHANCE = 25  # A sample's excess error is over this multiple of its expectation less than once in a million.


class Efficiency(NamedTuple):
    """How much error an estimator adds by having to estimate the rule."""

    relative: Array  # E[IF2] of the reference estimator over E[IF2] of this one.
    mean_if2: Array  # E[IF2] of the error rate.
    covariance: Array  # The limit of n times the covariance of the coefficients.
    status: Array

    def excess_error(self, n: float | Array) -> Array:
        """The expected error rate above the optimum after training on n rows: E[IF2]/(2n)."""
        with jax.numpy_dtype_promotion("standard"):
            return self.mean_if2 / (2 * n)


def _leading(params: Array) -> Array:
    return params[:3]


def _anywhere(estimator: Estimator, model: NormalModel) -> tuple[Array, Array, Array]:
    """The limit of the coefficients, their asymptotic covariance, and the status."""
    solution = solve(estimator, model)
    breakpoints, expansion = solution.equations(solution.unknowns)[-1].breakpoints, expand(solution, None, order=1)
    edge = next((edge._replace(bounded=False) for edge in breakpoints.edges), None)
    nodes = model.nodes(breakpoints._replace(edge=edge, degree=None, rule=None))
    return solution.params(), _second_moments(solution, None, expansion, nodes), solution.status


def _second_moments(solution: Solution, of: Function | None, expansion: Expansion, nodes: Rows) -> Array:
    at = point_influence(solution, of, expansion)
    first = over_grid(lambda *point: at(*point).first, nodes.X, nodes.y, None, work_per_point(solution, expansion))
    first = jnp.where(nodes.weights[:, None] > 1e-30, first, 0)  # A user's loss may overflow where nothing lies.
    return gram(first.T, nodes.weights)


def _by_symmetry(estimator: Estimator, model: NormalModel) -> tuple[Array, Array, Array]:
    """`_anywhere` in two dimensions at any p."""
    reduction, p = Reduction.of(model.classes), model.width
    solution = solve(estimator, model.standard(p, reduction.delta))
    breakpoints, params = solution.equations(solution.unknowns)[-1].breakpoints, solution.params()
    rules = [class_rule(breakpoints, params, (label - 0.5) * reduction.delta, label, p) for label in (0, 1)]
    nodes = model.classes.rows(*map(jnp.stack, zip(*rules, strict=True)))
    moments = _second_moments(solution, _leading, expand(solution, _leading, order=1), nodes)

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


def _mean_if2(estimator: Estimator, model: NormalModel, *, draws: int | None = None) -> Efficiency:
    """The efficiency of an estimator against itself."""
    require_unpenalised(estimator)
    model, valid = model.checked()
    exact = _by_symmetry if estimator.symmetric else _anywhere
    params, covariance, status = exact(estimator, model) if draws is None else _simulated(estimator, model, draws)
    best = model.error_rate(model.true_params)
    optimal = model.error_rate(params) <= best * (1 + 100 * epsilon(best) ** 0.8)
    status = first_failure(valid, status, require(optimal, Status.INCONSISTENT), all_finite(covariance))
    mean = _expected_if2(model, jnp.where(status == 0, params, model.true_params), covariance)
    status = first_failure(status, require(mean > 0, Status.UNDERFLOW))
    return Efficiency(*nan_unless(status == 0, (jnp.ones_like(mean), mean, covariance)), status)


def _relative(own: Efficiency, reference: Efficiency) -> Efficiency:
    status = first_failure(own.status, reference.status)
    ratio = valid_or(status == 0, reference.mean_if2, 1.0) / valid_or(status == 0, own.mean_if2, 1.0)
    return own._replace(relative=nan_unless(status == 0, ratio), status=status)


def _tune(
    family: Callable[[Array], Estimator], reference: Efficiency, model: NormalModel, target: Array, start: Array
) -> tuple[Array, Array]:
    @jax.jit
    def shortfall(constant: Array) -> Array:
        return _relative(_mean_if2(family(constant[0]), model), reference).relative[None] - target

    root, status, _ = without_derivatives(lambda: newton.minimise(newton.equations(shortfall), start[None]))
    status = first_failure(reference.status, require(status == 0, Status.UNREACHABLE))
    root = implicit(lambda at: guarded(status == 0, shortfall(at), at), jnp.where(status == 0, root, start))
    return nan_unless(status == 0, root[0]), status


def efficiency(
    estimator: Estimator, model: NormalModel, *, against: Estimator = _ML, draws: int | None = None
) -> Efficiency:
    """Classification efficiency at the normal model: E[IF2 of `against`] / E[IF2 of `estimator`].

    The result holds that as `.relative`, with `.mean_if2`, the asymptotic `.covariance` of the
    params, and `.excess_error(n)`. It is exact. For an estimator with no exact integral, `draws`
    estimates it from a sample of that size.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> print(jaxlogit.efficiency(jaxlogit.ml(), model, against=jaxlogit.lda()).relative.round(3))
        0.899
    """
    return run(_relative, _own_efficiency(estimator, model, draws), _own_efficiency(against, model, draws))


def _own_efficiency(estimator: Estimator, model: NormalModel, draws: int | None = None) -> Efficiency:
    expect_estimator(estimator)
    expect_model(model)
    if draws is not None:
        require_count(draws, "draws")
    result = run(_mean_if2, estimator, model, draws=draws)
    raise_failure(result.status)
    return result


def tune(
    family: Callable[[Array], Estimator],
    model: NormalModel,
    target: ArrayLike,
    *,
    start: ArrayLike,
    against: Estimator = _ML,
) -> Array:
    """The constant at which `family(constant)` has the `target` efficiency; NaN or an error if none.

    `family` is `jaxlogit.by`, say, or `lambda level: jaxlogit.wml(cutoff=level)`. Newton's method
    runs from `start` on the gradient of `efficiency`, and the result is differentiable too.
    """
    constant, status = run(_tune, as_pytree(family), _own_efficiency(against, model), model, target, start)
    raise_failure(status)
    return constant
