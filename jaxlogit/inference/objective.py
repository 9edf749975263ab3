"""Tests and profile intervals from the rise in a fit's objective under a restriction on the params.

This extends the likelihood-ratio test to any estimator whose last stage minimises a mean loss over the rows. The model
is refitted under the restriction R·params = r, with the earlier stages and so the rows' weights held as they were. The
*rise* is 2n times the increase in the objective. With A the objective's Hessian and V the covariance of the params,
the rise tends to Σ λⱼ χ²₁, where the *weights* λⱼ are the eigenvalues of (R A⁻¹ Rᵀ)⁻¹ R nV Rᵀ. For a likelihood they
are all one. A profile interval holds the values of one param that this test does not reject.

The solver works on the last stage's *unknowns*, such as the coefficients of standardised columns, whereas restrictions
are on the *params* that users see. The two compiled kernels here work in the unknowns, and `Profile` translates and
steers them from the host. `refit_path.py` chooses where each refit starts.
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
from ..estimators.logistic_losses import QuasiDeviance
from ..estimators.solution import Solution
from ..estimators.solve import solve
from ..estimators.stage import Found
from ..host.boundary import run
from ..host.warning import warn
from ..numerics import newton, objectives
from ..numerics.derivatives import jacobian
from ..numerics.status import FitError
from .reference import Reference
from .refit_path import Refit, RefitPath
from .wald import Restriction

# The end of an interval is found to this share of its distance from the estimate.
_INTERVAL_PRECISION = 1e-7
# A converged refit that misses its restriction by more than this, relative to the values, did not hold the params.
_RESTRICTION_TOLERANCE = 100 * _INTERVAL_PRECISION
# A fall in the objective of this size, on the scale of a χ² statistic, is no rounding error.
_NOTICEABLE_FALL = 1e-3


class ObjectiveTest(NamedTuple):
    """The result of testing a linear hypothesis by the rise in the objective when the model is refitted under it.

    For `ml()` this is the likelihood-ratio test.

    Attributes:
        statistic: Twice the rise in the objective summed over the rows, divided by the mean of `weights`.
        df: The number of independent restrictions.
        p_value: From the limiting distribution of twice the rise, which is Σ weightⱼ·χ²₁ with `df` terms. With
            clusters it also allows for their limited number.
        coefficients: The names of the coefficients that the hypothesis involves.
        weights: The weights in that sum. For a likelihood they are all one.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
        >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
        >>> test = result.objective_test("volume = rate")
        >>> round(test.statistic, 2), test.df, round(test.p_value, 2), test.coefficients
        (0.29, 1, 0.59, ('volume', 'rate'))
    """

    statistic: float
    df: int
    p_value: float
    coefficients: tuple[str, ...]
    weights: tuple[float, ...]


class _Geometry(NamedTuple):
    """The objective's shape at the fit, for m params and u unknowns.

    Attributes:
        unknowns: The last stage's unknowns (u,) at the minimum.
        params_jacobian: The derivative (m, u) of the params in the unknowns.
        inverse_hessian: A⁻¹ (m, m), in the coordinates of the params.
        covariance: V, the covariance of the params.
        size: n, the sum of the rows' weights.
        convex: Whether the objective has only one minimum.
        status: That of the covariance.
    """

    unknowns: Array
    params_jacobian: Array
    inverse_hessian: Array
    covariance: Array
    size: Array
    convex: Array
    status: Array


def _params_at(solution: Solution, unknowns: Array) -> Array:
    """Return the flattened params that other unknowns of the last stage would give."""
    plain = solution.for_standard_errors()
    return plain.params((*plain.unknowns[:-1], unknowns)).ravel()


def _objective(solution: Solution) -> newton.Objective:
    """Return the last stage's objective, on the rows as the earlier stages weighted them."""
    estimator = solution.estimator
    equations_by_stage = solution.equations(solution.unknowns)
    earlier_results = {
        name: equations.result for name, equations in zip(estimator.names[:-1], equations_by_stage, strict=False)
    }
    row_rule = equations_by_stage[-1].breakpoints.rule
    rows = apply_row_weights(row_rule, solution.distribution.representative_rows().probabilities())
    objective = estimator.last.objective(solution.found[-1], earlier_results, rows)
    if objective is None:
        raise FitError(f"{type(estimator.last).__name__} solves equations and has no objective. Use Wald's method.")
    return objective


def _geometry(
    estimator: Estimator, sample: Empirical, found: tuple[Found, ...], units: Units | None, *, kind: str | None
) -> _Geometry:
    """Compute the objective's shape at the roots that the fit `found`, with this `kind` of covariance."""
    solution = solve(estimator, sample, found, differentiable=False)
    convex = jnp.asarray(_objective(solution).convex)
    covariance, adjoints, status = sandwich(solution, kind, units)
    unknowns = solution.for_standard_errors().unknowns[-1]
    params_jacobian = jacobian(lambda at: _params_at(solution, at), unknowns)
    # The last stage's block of the adjoints is the Jacobian times the inverse Hessian in the unknowns.
    inverse_hessian = adjoints[:, -len(unknowns) :] @ params_jacobian.T
    size = jnp.asarray(solution.distribution.size)
    return _Geometry(unknowns, params_jacobian, inverse_hessian, covariance, size, convex, status)


def _refit(
    estimator: Estimator, sample: Empirical, found: tuple[Found, ...], start: Array, free: Array
) -> tuple[Array, Array, Array]:
    """Minimise the objective from the unknowns `start` (u,), moving only within the range of the projector `free`.

    Returns:
        The params that were reached, the objective there, and the status of the descent.
    """
    solution = solve(estimator, sample, found, differentiable=False)
    objective = _objective(solution)
    minimum = newton.minimise(objectives.restricted(objective, start, free), jnp.zeros_like(start))
    unknowns = start + free @ minimum.reached
    params = _params_at(solution, unknowns)
    value = objective.evaluate(unknowns, 0 * start).value
    return params, value, minimum.status


class Profile:
    """The objective of a fit around its minimum, from which tests and profile intervals follow.

    Args:
        fit: The fit.
        sample: The data that it was fitted to.
        fitted: The positions of the k params that were estimated, which leave out the intercept of a fit without one.
            All params and restrictions in this class refer to those k.
        reference: Gives the reference distribution for the test of a restriction.
        kind: The kind of covariance that the user chose, or None for the default.
    """

    def __init__(
        self,
        fit: Fit,
        sample: Sample,
        fitted: np.ndarray,
        reference: Callable[[Restriction], Reference],
        kind: str | None,
    ) -> None:
        compiled = fit.compiled_sample(sample)
        self._kernel_arguments = (fit.estimator_as_fitted, compiled, fit.found)
        self._fitted = fitted
        self._reference = reference

        units = sample.compiled_units(len(compiled.rows.y))
        is_quasi_deviance = isinstance(getattr(fit.estimator.last, "loss", None), QuasiDeviance)
        if not kind and is_quasi_deviance and units is None:
            kind = "model"  # Cantoni and Ronchetti define their test with the model's expectations.
        geometry: Any = run(_geometry, *self._kernel_arguments, units, kind=kind)
        raise_failure(geometry.status, sample)

        self._unknowns = geometry.unknowns
        self._params_jacobian = geometry.params_jacobian[fitted]
        self._size = geometry.size
        self._inverse_hessian = geometry.inverse_hessian[np.ix_(fitted, fitted)]
        self._covariance = geometry.covariance[np.ix_(fitted, fitted)]
        self._params = np.ravel(fit.params)[fitted]
        self._std_errors = np.sqrt(np.diag(self._covariance))
        self._convex = bool(geometry.convex)

        # A refit that is free to move nowhere just evaluates the objective, and needs no other compiled program.
        nothing_free = np.zeros((len(self._unknowns), len(self._unknowns)))
        self._objective_at_fit: Any = run(_refit, *self._kernel_arguments, self._unknowns, nothing_free)[1]

    def test(self, restriction: Restriction, names: list[str], *guesses: np.ndarray) -> ObjectiveTest:
        """Test a restriction on the params, which have these `names`.

        Any `guesses` are params (k,) near the restricted fit, and serve as further starts for it.
        """
        restriction = restriction.orthonormalised(self._std_errors)
        rise = self._rise(restriction, *guesses)
        weights = self._chi_squared_weights(restriction)
        involved = restriction.involved_names(self._std_errors, names)
        p_value = self._reference(restriction).objective_p_value(rise, weights)
        return ObjectiveTest(float(rise / weights.mean()), len(weights), p_value, involved, tuple(weights.tolist()))

    def signed_root(self, index: int) -> float:
        """Return the z of the test that one param is zero: the root of the statistic, with the sign of the estimate."""
        restriction = self._param_is_zero(index)
        statistic = self._rise(restriction) / self._chi_squared_weights(restriction)[0]
        return np.sign(self._params[index]) * np.sqrt(statistic)

    def interval_end(self, index: int, z: float) -> float:
        """Find the value of one param at which the test's statistic first reaches z², or infinity if it never does.

        The value is above the estimate if z is positive, and below it if z is negative.
        """
        restriction = self._param_is_zero(index)
        path = self._path(restriction.matrix, np.sign([z]))
        critical_rise = z**2 * self._chi_squared_weights(restriction)[0]
        distance = path.first_crossing(critical_rise, _INTERVAL_PRECISION)
        return self._params[index] + np.sign(z) * distance * self._std_errors[index]

    def _param_is_zero(self, index: int) -> Restriction:
        """Return the restriction that one param is zero, in units of its standard error."""
        row = np.eye(len(self._params))[[index]] / self._std_errors[index]
        return Restriction(row, np.zeros(1))

    def _chi_squared_weights(self, restriction: Restriction) -> np.ndarray:
        """Return the weights λ (q,), the eigenvalues of (R A⁻¹ Rᵀ)⁻¹ R nV Rᵀ."""
        inverse_curvature = restriction.matrix @ self._inverse_hessian @ restriction.matrix.T
        return eigh(self._size * restriction.variance(self._covariance), inverse_curvature, eigvals_only=True)

    def _rise(self, restriction: Restriction, *guesses: np.ndarray) -> float:
        """Return the least rise under an `orthonormalised` restriction, along its path or from any of the `guesses`."""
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

    def _path(self, matrix: np.ndarray, direction: np.ndarray) -> RefitPath:
        """Return the path of refits on which `matrix @ params` moves away from the fit in a unit `direction` (q,).

        The rows of `matrix` (q, k) must be orthonormal in standard errors, which are then the path's unit of distance.
        """

        def descend(distance: float, guess: np.ndarray) -> Refit:
            values = matrix @ self._params + distance * direction
            return self._descend(Restriction(matrix, values), guess)

        from_zero = direction @ matrix @ self._params
        return RefitPath(descend, self._params, from_zero, convex=self._convex)

    def _descend(self, restriction: Restriction, guess: np.ndarray) -> Refit:
        """Minimise the objective under a restriction, from near the params `guess` (k,)."""
        start = self._unknowns_for(self._nearest_allowed(restriction, guess))
        free = self._free_projector(restriction)
        all_params, value, status = map(np.asarray, run(_refit, *self._kernel_arguments, start, free))
        params = all_params[self._fitted]
        converged = bool(status == 0)

        gap = restriction.matrix @ params - restriction.values
        if converged and np.abs(gap).max() > _RESTRICTION_TOLERANCE * (1 + np.abs(restriction.values).max()):
            raise FitError(
                "The params are no linear function of theta, so a refit cannot hold them. Use Wald's method."
            )
        rise = 2 * self._size * (value - self._objective_at_fit)
        if rise < -_NOTICEABLE_FALL:
            warn("The objective has a lower minimum than the fit's, so tests and profile intervals are too cautious.")
        return Refit(max(float(rise), 0) if np.isfinite(rise) else np.inf, params, converged)

    def _nearest_allowed(self, restriction: Restriction, params: np.ndarray) -> np.ndarray:
        """Move the params until they meet the restriction, by the cheapest way if the objective were quadratic."""
        cheapest_directions = self._inverse_hessian @ restriction.matrix.T
        gap = restriction.values - restriction.matrix @ params
        return params + cheapest_directions @ np.linalg.solve(restriction.matrix @ cheapest_directions, gap)

    def _unknowns_for(self, params: np.ndarray) -> np.ndarray:
        """Return the unknowns (u,) nearest to the fit's that give these params, if the map between them is linear."""
        scaled_jacobian = self._params_jacobian / self._std_errors[:, None]
        scaled_move = (params - self._params) / self._std_errors
        return self._unknowns + np.linalg.lstsq(scaled_jacobian, scaled_move)[0]

    def _free_projector(self, restriction: Restriction) -> np.ndarray:
        """Return the projector (u, u) onto the moves of the unknowns that leave `matrix @ params` as it is."""
        normals = restriction.matrix @ self._params_jacobian
        basis = null_space(normals / np.linalg.norm(normals, axis=1, keepdims=True))
        return basis @ basis.T
