"""Classification efficiency at the normal model, and tuning for it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.normal import Normal
from ..distributions.rows import Empirical, Rows
from ..estimators.base import Estimator, solve
from ..numerics import newton
from ..numerics.implicit import frozen, guarded, implicit
from ..numerics.linalg import epsilon, gram
from ..numerics.status import Status, all_finite, first_failure, nan_unless, require, valid_or
from .axial import class_rule, require_unpenalised, solve_canonical
from .inference import sandwich
from .influence import expand, over_grid, point_influence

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


def _exact(estimator: Estimator, model: Normal) -> tuple[Array, Array, Array]:
    """The limit of the coefficients, their asymptotic covariance, and the status."""
    (solution, reduction), p = solve_canonical(estimator, model), len(model.sigma)
    seams, params = solution.equations.seams(solution.theta), solution.params
    rules = [class_rule(seams, params, (label - 0.5) * reduction.delta, label, p) for label in (0, 1)]
    x, weights = (jnp.concatenate(parts) for parts in zip(*rules, strict=True))
    y = jnp.repeat(jnp.arange(2, dtype=x.dtype), len(x) // 2)
    first = over_grid(point_influence(solution, _leading, expand(solution, _leading, order=1)), x, y, None, 4 * p)[0]
    first = jnp.where(weights[:, None] > 1e-30, first, 0)  # A user's loss may overflow where nothing lies.
    moments = gram(first.T, weights * jnp.where(y == 1, model.prior1, 1 - model.prior1))

    # Turning about the axis shares the variance of the second slope among the p − 1 directions.
    lift = jax.vmap(lambda e: reduction.lift(e, 0 * reduction.axis))(jnp.eye(2, dtype=x.dtype))
    covariance = lift.T @ moments[:2, :2] @ lift
    if p > 1:
        across = jnp.eye(p, dtype=x.dtype) - jnp.outer(reduction.axis, reduction.axis)
        turned = jax.vmap(lambda u: reduction.lift(jnp.array([0, 0, 1], x.dtype), u))(across)
        covariance += turned.T @ turned * moments[2, 2] / (p - 1)
    return params[:2] @ lift, covariance, solution.status


def _simulated(estimator: Estimator, model: Normal, draws: int) -> tuple[Array, Array, Array]:
    X, y = model.draw(jax.random.key(0), draws)
    solution = solve(estimator, Empirical(Rows(X, y.astype(X.dtype), jnp.ones(draws, X.dtype))))
    covariance, optimal = draws * sandwich(solution, "sandwich")[0], model.optimal_params()
    # Every positive multiple of the optimal params is the optimal rule. The limit is the one nearest the fit.
    pull = model.sigma @ optimal[1:]
    limit = optimal * (pull @ solution.params[1:]) / (pull @ optimal[1:])
    excess = model.error_rate(solution.params) - model.error_rate(optimal)
    near = 2 * draws * excess <= _CHANCE * _expected_if2(model, limit, covariance)
    return limit, covariance, first_failure(solution.status, require(near, Status.INCONSISTENT))


def _expected_if2(model: Normal, limit: Array, covariance: Array) -> Array:
    """The gradient of the error rate vanishes at its optimum, which leaves IF2 = IFᵀ·Hessian·IF."""
    return (jax.hessian(model.error_rate)(limit) * covariance).sum()


def mean_if2(estimator: Estimator, model: Normal, *, draws: int | None = None) -> Efficiency:
    """The efficiency of an estimator against itself."""
    require_unpenalised(estimator)
    model, valid = model.checked()
    params, covariance, status = _exact(estimator, model) if draws is None else _simulated(estimator, model, draws)
    best = model.error_rate(model.optimal_params())
    optimal = model.error_rate(params) <= best * (1 + 100 * epsilon(best) ** 0.8)
    status = first_failure(valid, status, require(optimal, Status.INCONSISTENT), all_finite(covariance))
    mean = _expected_if2(model, jnp.where(status == 0, params, model.optimal_params()), covariance)
    status = first_failure(status, require(mean > 0, Status.UNDERFLOW))
    return Efficiency(*nan_unless(status == 0, (jnp.ones_like(mean), mean, covariance)), status)


def relative(own: Efficiency, reference: Efficiency) -> Efficiency:
    status = first_failure(own.status, reference.status)
    ratio = valid_or(status == 0, reference.mean_if2, 1.0) / valid_or(status == 0, own.mean_if2, 1.0)
    return own._replace(relative=nan_unless(status == 0, ratio), status=status)


def tune(
    family: Callable[[Array], Estimator], reference: Efficiency, model: Normal, target: Array, start: Array
) -> tuple[Array, Array]:
    """The constant at which `family` has the `target` efficiency, by Newton's method from `start`."""

    @jax.jit
    def shortfall(constant: Array) -> Array:
        return relative(mean_if2(family(constant[0]), model), reference).relative[None] - target

    root, status, _ = frozen(lambda start: newton.minimise(newton.least_squares(shortfall), start[None]), start)
    status = first_failure(reference.status, require(status == 0, Status.UNREACHABLE))
    root = implicit(guarded(shortfall, status == 0), jnp.where(status == 0, root, start))
    return nan_unless(status == 0, root[0]), status
