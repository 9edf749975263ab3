"""Tests and intervals from the rise of a fit's objective under a restriction on the params, on the same rows.

With A the objective's Hessian, V the covariance of the params and R the restriction, 2n times the rise tends to
Σ λⱼ χ²₁, where the λⱼ are the eigenvalues of (R A⁻¹ Rᵀ)⁻¹ R nV Rᵀ. For a likelihood they are all one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import eigh, null_space

from ..analysis.failures import raise_failure
from ..analysis.fits.result import Fit
from ..analysis.uncertainty.covariance import sandwich
from ..distributions.base import apply_row_weights
from ..distributions.empirical import Empirical
from ..distributions.sample import Sample
from ..distributions.units import Units
from ..estimators.chain import Estimator
from ..estimators.losses import QuasiDeviance
from ..estimators.solve import Solution, solve
from ..estimators.stage import Found
from ..host.boundary import run
from ..host.warning import warn
from ..numerics import newton
from ..numerics.derivatives import jacobian
from ..numerics.status import FitError
from .reference import Reference
from .refit_path import Refit, RefitPath
from .wald import Restriction

_PRECISION = 1e-7  # Of the end of an interval, as a share of its distance from the estimate.
_NOTICEABLE = 1e-3  # A χ² statistic that is no rounding error.


class ObjectiveTest(NamedTuple):
    """A test of the rise in the objective under a restriction on the listed coefficients.

    `statistic` is twice the rise in the sum over the rows, divided by the mean of `weights`: for ML, the likelihood
    ratio. `p_value` is from the law of that rise, a sum of `df` χ² variables with those `weights`.
    """

    statistic: float
    df: int
    p_value: float
    coefficients: tuple[str, ...]
    weights: tuple[float, ...]


class _Geometry(NamedTuple):
    unknowns: Array
    rates: Array  # Of the params in the unknowns.
    bread: Array  # A⁻¹, in the params.
    covariance: Array
    size: Array
    convex: Array
    status: Array


def _params_at(solution: Solution, unknowns: Array) -> Array:
    plain = solution.for_standard_errors()
    return plain.params((*plain.unknowns[:-1], unknowns))


def _objective(solution: Solution) -> newton.Objective:
    estimator, chain = solution.estimator, solution.equations(solution.unknowns)
    earlier = {name: equations.result for name, equations in zip(estimator.names[:-1], chain, strict=False)}
    rows = apply_row_weights(chain[-1].breakpoints.rule, solution.distribution.representative_rows().probabilities())
    objective = estimator.last.objective(solution.found[-1], earlier, rows)
    if objective is None:
        raise FitError(f"{type(estimator.last).__name__} solves equations and has no objective. Use Wald's method.")
    return objective


def _geometry(
    estimator: Estimator, sample: Empirical, found: tuple[Found, ...], units: Units | None, *, kind: str | None
) -> _Geometry:
    solution = solve(estimator, sample, found, differentiable=False)
    convex = jnp.asarray(_objective(solution).convex)
    covariance, adjoints, status = sandwich(solution, kind, units)
    unknowns = solution.for_standard_errors().unknowns[-1]
    rates = jacobian(lambda at: _params_at(solution, at), unknowns)
    bread = adjoints[:, -len(unknowns) :] @ rates.T
    return _Geometry(unknowns, rates, bread, covariance, jnp.asarray(solution.distribution.size), convex, status)


def _refit(
    estimator: Estimator, sample: Empirical, found: tuple[Found, ...], start: Array, free: Array
) -> tuple[Array, Array, Array]:
    """Descend along `free`. Gives the params that were reached, the objective there, and a status."""
    solution = solve(estimator, sample, found, differentiable=False)
    objective = _objective(solution)
    minimum = newton.minimise(newton.restricted(objective, start, free), jnp.zeros_like(start))
    unknowns = start + free @ minimum.reached
    return _params_at(solution, unknowns), objective.evaluate(unknowns, 0 * start).value, minimum.status


class Profile:
    """The objective of a fit around its minimum. The params here are the `fitted` ones among the fit's."""

    def __init__(
        self, fit: Fit, sample: Sample, fitted: slice, reference: Callable[[Restriction], Reference], kind: str | None
    ) -> None:
        compiled = fit.compiled_sample(sample)
        self._arguments, self._fitted, self._reference = (
            (fit.estimator_as_fitted, compiled, fit.found),
            fitted,
            reference,
        )
        units = sample.compiled_units(len(compiled.rows.y))
        # Cantoni and Ronchetti define their test with the model's expectations.
        quasi = isinstance(getattr(fit.estimator.last, "loss", None), QuasiDeviance) and units is None
        kind = kind or ("model" if quasi else None)
        geometry: Any = run(_geometry, *self._arguments, units, kind=kind)
        raise_failure(geometry.status, sample)
        self._root, self._rates, self._size = geometry.unknowns, geometry.rates[fitted], geometry.size
        self._bread, self._covariance = (matrix[fitted, fitted] for matrix in (geometry.bread, geometry.covariance))
        self._params, self._errors = np.asarray(fit.params[fitted]), np.sqrt(np.diag(self._covariance))
        self._convex = bool(geometry.convex)
        self._least: Any = run(_refit, *self._arguments, self._root, np.zeros(2 * self._root.shape))[1]

    def _weights(self, restriction: Restriction) -> np.ndarray:
        bread = restriction.matrix @ self._bread @ restriction.matrix.T
        return eigh(self._size * restriction.variance(self._covariance), bread, eigvals_only=True)

    def _nearest(self, restriction: Restriction, params: np.ndarray) -> np.ndarray:
        """The params that meet the restriction at the least cost, if the objective were quadratic."""
        pull = self._bread @ restriction.matrix.T
        gap = restriction.values - restriction.matrix @ params
        return params + pull @ np.linalg.solve(restriction.matrix @ pull, gap)

    def _descend(self, restriction: Restriction, guess: np.ndarray) -> Refit:
        """Minimise the objective under a restriction, from near the params `guess`."""
        rates = self._rates / self._errors[:, None]
        move = (self._nearest(restriction, guess) - self._params) / self._errors
        normals = restriction.matrix @ self._rates
        basis = null_space(normals / np.linalg.norm(normals, axis=1, keepdims=True))
        start = self._root + np.linalg.lstsq(rates, move)[0]
        params, value, status = map(np.asarray, run(_refit, *self._arguments, start, basis @ basis.T))
        gap = restriction.matrix @ params[self._fitted] - restriction.values
        if status == 0 and np.abs(gap).max() > 100 * _PRECISION * (1 + np.abs(restriction.values).max()):
            raise FitError(
                "The params are no linear function of theta, so a refit cannot hold them. Use Wald's method."
            )
        rise = 2 * self._size * (value - self._least)
        if rise < -_NOTICEABLE:
            warn("The objective has a lower minimum than the fit's, so tests and profile intervals are too cautious.")
        return Refit(max(float(rise), 0) if np.isfinite(rise) else np.inf, params[self._fitted], bool(status == 0))

    def _path(self, matrix: np.ndarray, direction: np.ndarray) -> RefitPath:
        """The refits as `matrix @ params`, which is in standard errors, moves from the fit in a unit `direction`."""

        def descend(distance: float, guess: np.ndarray) -> Refit:
            return self._descend(Restriction(matrix, matrix @ self._params + distance * direction), guess)

        return RefitPath(descend, self._params, direction @ matrix @ self._params, convex=self._convex)

    def _rise(self, restriction: Restriction, *guesses: np.ndarray) -> float:
        """Twice the rise in the sum over the rows, under a restriction in `independent` rows."""
        gap = restriction.values - restriction.matrix @ self._params
        distance = float(np.linalg.norm(gap))
        if distance == 0:
            return 0.0
        refits = [self._path(restriction.matrix, gap / distance).at(distance)]
        refits += [self._descend(restriction, guess) for guess in guesses]
        rise = min(refit.rise for refit in refits)
        if rise == np.inf:
            raise FitError("The objective is not finite under the restriction. Use Wald's method.")
        return rise

    def test(self, restriction: Restriction, names: list[str], *guesses: np.ndarray) -> ObjectiveTest:
        """Test a restriction on the params, which have these `names`. Any `guesses` are near the restricted fit."""
        restriction = restriction.independent(self._errors)
        rise = self._rise(restriction, *guesses)
        weights = self._weights(restriction)
        involved = restriction.involved(self._errors, names)
        p_value = self._reference(restriction).weighted_tail(rise, weights)
        return ObjectiveTest(float(rise / weights.mean()), len(weights), p_value, involved, tuple(weights.tolist()))

    def _is_zero(self, index: int) -> Restriction:
        return Restriction(np.eye(len(self._params))[[index]] / self._errors[index], np.zeros(1))

    def signed_root(self, index: int) -> float:
        """The z of the test that one param is zero."""
        restriction = self._is_zero(index)
        return np.sign(self._params[index]) * np.sqrt(self._rise(restriction) / self._weights(restriction)[0])

    def bound(self, index: int, z: float) -> float:
        """The value of one param, above its estimate if z > 0, that the test just rejects; infinite if none is."""
        restriction = self._is_zero(index)
        path = self._path(restriction.matrix, np.sign([z]))
        distance = path.first_crossing(z**2 * self._weights(restriction)[0], _PRECISION)
        return self._params[index] + np.sign(z) * distance * self._errors[index]
