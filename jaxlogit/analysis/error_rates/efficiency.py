"""The public functions `efficiency`, which compares two estimators, and `tune`, which solves for a given efficiency.

An estimator's excess error is the error rate of its rule above that of the best linear rule, after training on n rows.
For large n it is bias + E[IF2]/(2n), where IF2 is the second-order influence function of the error rate. The module
`excess_error` computes those terms for one estimator. The efficiency is the limit of the ratio of a reference
estimator's excess error to that of the estimator in question.

A kernel is a function that `host.boundary.run` compiles and calls. `efficiency` runs one for each estimator and one for
their ratio, so the reference estimator compiles only once. `tune` runs its whole search in one.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ...distributions.accuracy import integration_error
from ...distributions.base import Distribution
from ...distributions.model import Model
from ...distributions.normal import NormalModel
from ...estimators import named
from ...estimators.chain import Estimator
from ...host.boundary import run
from ...host.inputs import require_count
from ...host.user_functions import wrap_family
from ...numerics import newton, objectives
from ...numerics.implicit import guarded, implicit, search_without_derivatives
from ...numerics.status import Status, first_failure, nan_unless, require, valid_or
from ..arguments import require_estimator, require_type
from ..failures import raise_failure
from ..fits.fitting import run_fit_kernel
from ..fits.result import require_linear_rule
from .best_rule import best_rule
from .excess_error import Efficiency, ExcessError, excess_error, uses_normal_theory

__all__ = ["Efficiency", "efficiency", "tune"]

_ML = named.ml()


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
    own = _checked_excess_error(estimator, model, draws)
    reference = _checked_excess_error(against, model, draws)
    result = run(_comparison_kernel, own.efficiency, reference.efficiency)
    if own.exact and reference.exact:
        return result

    def on_other_nodes(other: Distribution) -> tuple[Array, Array, Array]:
        assert isinstance(other, Model)
        both = [_run_excess_error(each, other, draws).efficiency for each in (estimator, against)]
        repeated = run(_comparison_kernel, *both)
        return repeated.relative, repeated.mean_if2, repeated.covariance

    integrals = result.relative, result.mean_if2, result.covariance
    return result._replace(error=integration_error(integrals, model.compiled(more_points=True), on_other_nodes))


def _checked_excess_error(estimator: Estimator, model: Model, draws: int | None = None) -> ExcessError:
    """Check a user's arguments, compute one estimator's excess error, and raise if that fails."""
    require_estimator(estimator)
    require_type(model, Model, "a jaxlogit.NormalModel, a Population or a mixture of them")
    if draws is not None:
        require_count(draws, "draws")
        require_type(
            model, NormalModel, "a NormalModel with draws. Elsewhere a sample would miss the motion of a cut-off"
        )
    result = _run_excess_error(estimator, model.compiled(more_points=True), draws)
    raise_failure(result.efficiency.status)
    return result


def _run_excess_error(estimator: Estimator, compiled: Model, draws: int | None) -> ExcessError:
    """Run `excess_error` as a kernel, after two that it shares: the fit, and the search for the best rule."""
    if uses_normal_theory(estimator, compiled, draws):
        return run(excess_error, estimator, compiled, draws=draws)
    limit = run_fit_kernel(estimator, compiled)
    require_linear_rule(limit.params, compiled.width, compiled.class_count)
    best = run(best_rule, compiled, limit.params) if compiled.true_params is None else None
    return run(excess_error, estimator, compiled, limit.found, best)


def _comparison_kernel(own: Efficiency, reference: Efficiency) -> Efficiency:
    """Return `own`, with the limit of the reference's excess error over its own as `relative`.

    If either estimator has a bias, that dominates for large n, so the ratio is that of the biases.
    """
    status = first_failure(own.status, reference.status)
    either_is_biased = (own.bias > 0) | (reference.bias > 0)

    def leading_term(each: Efficiency) -> Array:
        return valid_or(status == 0, jnp.where(either_is_biased, each.bias, each.mean_if2), 1.0)

    ratio = leading_term(reference) / leading_term(own)
    return own._replace(relative=nan_unless(status == 0, ratio), status=status)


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
    reference = _checked_excess_error(against, model).efficiency
    wrapped_family = wrap_family(family, start)
    compiled = model.compiled(more_points=True)
    constant, status = run(_tune_kernel, wrapped_family, reference, compiled, target, start)
    raise_failure(status)
    return constant


def _tune_kernel(
    family: Callable[[Array], Estimator], reference: Efficiency, model: Model, target: Array, start: Array
) -> tuple[Array, Array]:
    """Return the constant at which the efficiency of `family(constant)` equals the target, and a status code.

    The search is not differentiated. The constant gets its derivatives from the implicit function theorem.
    """

    @jax.jit
    def gap_to_target(constant: Array) -> Array:
        """Newton's method works on vectors, so the constant and the gap both have shape (1,)."""
        own = excess_error(family(constant[0]), model).efficiency
        return _comparison_kernel(own, reference).relative[None] - target

    root, search_status = search_without_derivatives(
        lambda: newton.minimise(objectives.equations(gap_to_target), start[None])[:2]
    )
    status = first_failure(reference.status, require(search_status == 0, Status.UNREACHABLE))

    def safe_gap(constant: Array) -> Array:
        return guarded(status == 0, gap_to_target(constant), constant)

    root = implicit(safe_gap, jnp.where(status == 0, root, start))
    return nan_unless(status == 0, root[0]), status
