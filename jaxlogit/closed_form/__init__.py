"""Influence functions at the normal model from their formulas, as a check on autodiff.

The influence function IF of a result is its derivative in the share of the data that one added point (x, y) makes up,
and IF2 is the second derivative. `jaxlogit.influence` finds both for any estimator by automatic differentiation. For
the main estimators at two normal classes with a common covariance they are also known in closed form, and this module
evaluates those formulas. It uses none of the estimators' own losses, quadrature rules or Newton solver.

The formulas are written out in `formulas.py`, and `constants.py` computes the constants in them. `many_classes.py` has
those of maximum likelihood for more than two classes.
"""

from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..analysis.arguments import require_estimator, require_normal_model
from ..analysis.failures import raise_failure
from ..analysis.influence.contamination import read_added_points
from ..distributions.normal import NormalModel
from ..distributions.population import Population
from ..estimators.chain import Estimator
from ..estimators.logistic_losses import Deviance
from ..host.boundary import is_tracing, run
from ..host.inputs import read_points
from ..host.padding import on_grid
from ..numerics.status import FitError
from . import formulas, many_classes

__all__ = ["error_rate_if2", "params_if", "proposition1"]


def _evaluate(estimator: Estimator, model: NormalModel | Population, x: Any, y: Any, *, of_error_rate: bool) -> Array:
    """Check the arguments, run the compiled formula on the grid of points, and raise if it failed."""
    require_estimator(estimator)
    if isinstance(model, Population) and model.class_count > 2:
        formula = many_classes.error_rate_if2 if of_error_rate else many_classes.params_if
        _require_plain_ml(estimator)
        points, labels, _ = read_added_points(model, x, y, None)
        return formula(many_classes.NormalClasses.of(model), np.asarray(points, float), np.asarray(labels))[()]  # type: ignore[return-value]
    require_normal_model(model)

    def evaluate_at(points: Array, labels: Array) -> tuple[Array, Array]:
        return run(formulas.evaluate, estimator, model, points, labels, of_error_rate=of_error_rate)

    points, labels = read_added_points(model, x, y, None)[:2]
    values, status = on_grid(evaluate_at, points, labels)
    raise_failure(status)
    return values


def _require_plain_ml(estimator: Estimator) -> None:
    """Raise unless the formulas for more than two classes apply. They run in NumPy, so they cannot be traced."""
    is_deviance = isinstance(getattr(estimator.last, "loss", None), Deviance)
    if not (len(estimator.stages) == 1 and is_deviance and estimator.penalty.is_absent):
        raise FitError(f"For more than two classes, only ml() has a closed form, and not {estimator}.")
    if is_tracing():
        raise FitError("The closed form for more than two classes cannot be traced. Use jaxlogit.influence there.")


def params_if(estimator: Estimator, model: NormalModel | Population, x: Any, y: Any) -> Array:
    """Compute the influence function IF of the params from its formula, as a check on `influence`.

    For an estimator that minimises a loss, IF = w·(y − F)·h·M⁻¹(1, x), with M = E[w·F(1 − F)·h·(1, x)(1, x)ᵀ]. Here F
    is the model's probability of an event at x, h is the factor by which the loss damps the residual, and w is the
    leverage weight. For Fisher's rule, IF follows from those of the class means and the pooled scatter.

    Args:
        estimator: One of `ml`, `by`, `mqle`, `wml`, `wby`, `robust`, `lda` and `robust_lda`.
        model: A `NormalModel`. For `ml`, it may be a `Population.of` more normal classes with one covariance, whose
            means span at most three dimensions.
        x: Points of shape (..., p).
        y: Their labels, broadcast against the points.

    Returns:
        An array (..., p + 1), or (..., K − 1, p + 1) with K > 2 classes.

    Raises:
        FitError: If there is no formula for the estimator.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> jaxlogit.closed_form.params_if(jaxlogit.ml(), model, [-1, 0.5], 1).round(3)
        array([  7.836, -13.241,   3.918])
    """
    return _evaluate(estimator, model, x, y, of_error_rate=False)


def error_rate_if2(estimator: Estimator, model: NormalModel | Population, x: Any, y: Any) -> Array:
    """Compute IF2 of the error rate from its formula, which is `proposition1` of `params_if`.

    Args:
        estimator: One of `ml`, `by`, `mqle`, `wml`, `wby`, `robust`, `lda` and `robust_lda`.
        model: A `NormalModel`. For `ml`, it may be a `Population.of` more normal classes with one covariance, whose
            means span at most three dimensions.
        x: Points of shape (..., p).
        y: Their labels, broadcast against the points.

    Returns:
        An array (...).

    Raises:
        FitError: If there is no formula for the estimator.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> print(jaxlogit.closed_form.error_rate_if2(jaxlogit.ml(), model, [-1, 0.5], 1).round(4))
        4.6434
    """
    return _evaluate(estimator, model, x, y, of_error_rate=True)


def proposition1(model: NormalModel, influence: ArrayLike) -> Array:
    """Compute IF2 of the error rate from IF of the params, by Proposition 1 of Croux, Haesbroeck and Joossens.

    It holds for any estimator that is Fisher consistent at the model. Let A be the IF of the intercept, and B that of
    the slopes. Write δ = μ₁ − μ₀, m = (μ₀ + μ₁)/2, Δ² = δᵀΣ⁻¹δ and θ = log(π₁/π₀), and φ for the standard normal
    density. Their equation (13) is then

        IF2 = π₁·φ(θ/Δ + Δ/2)/Δ · [(A + mᵀB − θ·δᵀB/Δ²)² + BᵀΣB − (δᵀB/Δ)²].

    Args:
        model: A `NormalModel`.
        influence: IF of the params, of shape (..., p + 1).

    Returns:
        An array (...).

    Raises:
        FitError: If the last axis does not fit the model.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> print(jaxlogit.closed_form.proposition1(model, [1.0, 0.0, 0.0]).round(4))
        0.0605
    """
    require_normal_model(model)
    return run(formulas.proposition1, model, read_points(influence, len(model.mu0) + 1))
