"""Influence functions at the normal model from their formulas, as a check on autodiff.

No formula here is found by differentiation, or uses the losses, the quadrature or the Newton solver of
the estimators.
"""

from typing import Any

from jax import Array
from jax.typing import ArrayLike

from ..analysis.calls import expect_estimator, expect_model, raise_failure
from ..analysis.points import query
from ..distributions.normal import NormalModel
from ..estimators.chain import Estimator
from ..host.boundary import run
from ..host.inputs import grid
from ..host.padding import on_grid
from . import formulas

__all__ = ["error_rate_if2", "params_if", "proposition1"]


def _evaluate(estimator: Estimator, model: NormalModel, x: Any, y: Any, *, of_error_rate: bool) -> Array:
    expect_estimator(estimator)
    expect_model(model)

    def call(x: Array, y: Array) -> tuple[Array, Array]:
        return run(formulas.evaluate, estimator, model, x, y, of_error_rate=of_error_rate)

    values, status = on_grid(call, *query(model, x, y, None)[:2])
    raise_failure(status)
    return values


def params_if(estimator: Estimator, model: NormalModel, x: Any, y: Any) -> Array:
    """IF of the params at points x (..., p) with labels y, shape (..., p + 1).

    There are formulas for `ml`, `by`, `mqle`, `wml`, `wby`, `robust`, `lda` and `robust_lda`.
    """
    return _evaluate(estimator, model, x, y, of_error_rate=False)


def error_rate_if2(estimator: Estimator, model: NormalModel, x: Any, y: Any) -> Array:
    """IF2 of the error rate, shape (...): `proposition1` of `params_if`."""
    return _evaluate(estimator, model, x, y, of_error_rate=True)


def proposition1(model: NormalModel, influence: ArrayLike) -> Array:
    """Equation (13): IF2 of the error rate, from any consistent estimator's IF (..., p + 1)."""
    expect_model(model)
    return run(formulas.proposition1, model, grid(influence, len(model.mu0) + 1))
