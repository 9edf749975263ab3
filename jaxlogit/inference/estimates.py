"""The fitted coefficients, and what follows from them and their covariance."""

import functools
from typing import Literal

import jax
import numpy as np
from scipy.special import expit

from ..analysis.deletion.leave_one_out import without_each_row
from ..analysis.fits.result import Fit
from ..analysis.uncertainty.covariance import covariance_at, default_kind
from ..analysis.uncertainty.effective_clusters import EffectiveClusters, triangular_root
from ..distributions.sample import Sample
from ..estimators.firth import Firth
from ..estimators.stage import Errors
from ..numerics.status import FitError
from .objective import Profile
from .reference import Reference
from .wald import Restriction, WaldTest

Interval = Literal["wald", "profile"]
CovarianceKind = Literal["model", "sandwich"]

_WELL_CONDITIONED = 1e-9  # A correlation matrix with no smaller eigenvalue leaves every variance six digits.


class Estimates:
    """A fit with its sample. The params here leave out an intercept that was not fitted.

    Every table and test uses the one `kind` of covariance, which by default is the estimator's own.
    """

    def __init__(self, fit: Fit, sample: Sample, kind: CovarianceKind | None = None) -> None:
        self.fit = fit
        self.sample = sample
        self.fitted = slice(1 - sample.intercept, sample.width + 1)
        self.params = np.array(fit.params[self.fitted])
        self._chosen_kind = kind
        self.kind = kind or default_kind(fit.estimator, sample.response, sample.groups, sample.units)

    @functools.cached_property
    def clusters(self) -> EffectiveClusters | None:
        units = self.sample.units
        if units is None or units.cluster is None:
            return None
        return EffectiveClusters(
            self.sample.compiled(pad=False),
            units,
            self.fit.params,
            self.fit.leverage_weights,
            self.fit.estimator.penalty,
        )

    def reference(self, contrasts: np.ndarray) -> Reference:
        """The laws of the z statistics of linear functions of the params, one in each row of `contrasts`."""
        return Reference(self.clusters and self.clusters.degrees_of_freedom(contrasts[:, None]))

    @property
    def untestable(self) -> np.ndarray:
        """Which params rest on a single cluster, so that nothing shows how they vary."""
        df = self.reference(np.eye(len(self.params))).df
        return np.zeros(len(self.params), bool) if df is None else np.isnan(df)

    def joint_reference(self, restriction: Restriction) -> Reference:
        """The law of the test of a restriction in `independent` rows."""
        return Reference(self.clusters and self.clusters.degrees_of_freedom(restriction.matrix[None])[0])

    @property
    def count(self) -> int:
        """The number of unknowns, which a user's objective may have more of than params."""
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self.fit.theta)) - (not self.sample.intercept)

    @property
    def maximises_likelihood(self) -> bool:
        """Of all the rows."""
        estimator = self.fit.estimator
        plain = len(estimator.stages) == 1 and estimator.penalty.is_absent and not isinstance(estimator.last, Firth)
        return plain and estimator.last.errors is Errors.INFORMATION

    def covariance_of_kind(self, kind: str | None) -> np.ndarray:
        return np.array(covariance_at(self.fit, self.sample, kind or self.kind)[self.fitted, self.fitted])

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        return self.covariance_of_kind(None)

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    @functools.cached_property
    def _accurate_covariance(self) -> tuple[np.ndarray, np.ndarray]:
        """A matrix that takes contrasts to other coordinates, and the covariance in those.

        With columns such as the powers of a year, the params are so correlated that the variance of a prediction is
        lost in the rounding of their covariance. It is then computed again, for coefficients of orthonormal columns.
        """
        errors = np.where(self.errors > 0, self.errors, 1)
        if np.linalg.eigvalsh(self.covariance / errors / errors[:, None])[0] > _WELL_CONDITIONED:
            return np.eye(len(errors)), self.covariance
        X = np.asarray(self.sample.X)[(np.asarray(self.sample.weights) > 0) & np.asarray(self.fit.kept)]
        basis = np.eye(self.sample.width + 1)
        basis[self.fitted, self.fitted] = triangular_root(np.column_stack([np.ones(len(X)), X])[:, self.fitted])
        covariance = np.array(covariance_at(self.fit, self.sample, self.kind, basis=basis))
        return np.linalg.inv(basis[self.fitted, self.fitted]), covariance[self.fitted, self.fitted]

    def errors_of(self, contrasts: np.ndarray) -> np.ndarray:
        """The standard errors of linear functions of the params, one in each row of `contrasts`."""
        change, covariance = self._accurate_covariance
        contrasts = contrasts @ change
        return np.sqrt(np.maximum(((contrasts @ covariance) * contrasts).sum(1), 0))

    def wald_columns(self, values: np.ndarray, gradients: np.ndarray, level: float) -> dict:
        """The table for functions of the params that have these `values` and `gradients`, by the delta method."""
        return self.reference(gradients).wald_columns(values, self.errors_of(gradients), level)

    @functools.cached_property
    def profile(self) -> Profile:
        return Profile(self.fit, self.sample, self.fitted, self.joint_reference, self._chosen_kind)

    def wald_test(self, restriction: Restriction, names: list[str]) -> WaldTest:
        """Test a restriction on the params, which have these `names`."""
        restriction = restriction.independent(self.errors)
        gap = restriction.matrix @ self.params - restriction.values
        change, covariance = self._accurate_covariance
        variance = restriction._replace(matrix=restriction.matrix @ change).variance(covariance)
        statistic = float(gap @ np.linalg.solve(variance, gap))
        p_value = self.joint_reference(restriction).wald_tail(statistic, len(gap))
        return WaldTest(statistic, len(gap), p_value, restriction.involved(self.errors, names))

    def interval(self, asked: Interval | None) -> Interval:
        """Near separation, where Firth's fit is used, the objective is far from quadratic and Wald's method fails."""
        if asked not in (None, "wald", "profile"):
            raise FitError(f"interval must be 'wald' or 'profile', not {asked!r}.")
        return asked or ("profile" if isinstance(self.fit.estimator.last, Firth) else "wald")

    def table(self, level: float, interval: Interval | None) -> dict:
        reference = self.reference(np.eye(len(self.params)))
        if self.interval(interval) == "wald":
            return reference.wald_columns(self.params, self.errors, level)
        profile = self.profile
        each = [
            (profile.signed_root(j), profile.bound(j, -z), profile.bound(j, z)) if np.isfinite(z) else (np.nan,) * 3
            for j, z in enumerate(np.broadcast_to(reference.critical(level), self.params.shape))
        ]
        return reference.columns(self.params, self.errors, *np.transpose(each))

    def require_logistic_link(self) -> None:
        scores = np.linspace(-3, 3, 7)
        if not np.allclose(self.fit.log_odds(scores), scores, atol=1e-6):
            raise FitError("This loss does not imply the logistic link, so exp(estimate) is no odds ratio.")

    def scores(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return X @ self.params + (0 if offset is None else offset)

    def log_odds(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return np.asarray(self.fit.log_odds(self.scores(X, offset)))

    def predictions(self, X: np.ndarray, offset: np.ndarray | None, level: float) -> dict:
        scores, error = self.scores(X, offset), self.errors_of(X)
        critical = self.reference(X).critical(level)
        half = critical * error
        lower, middle, upper = np.asarray(self.fit.log_odds(np.stack([scores - half, scores, scores + half])))
        lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
        if self.fit.link is not None:  # By the secant over the interval.
            error = (upper - lower) / (2 * critical)
        chances = {"probability": expit(middle), "lower": expit(lower), "upper": expit(upper)}
        return chances | {"label": self.fit.labels[(middle > 0).astype(int)], "log_odds": middle, "std_error": error}

    def shifts(self, rows: Sample) -> np.ndarray:
        """How far deleting each of the `rows`, which are the same data, moves each param, in its standard errors."""
        return (np.asarray(without_each_row(self.fit, rows))[:, self.fitted] - self.params) / self.errors
