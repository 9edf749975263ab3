"""The fitted coefficients, and what follows from them and their covariance."""

import functools
from typing import Literal

import jax
import numpy as np
from scipy.special import expit

from ..analysis.covariance import covariance_at, default_kind
from ..analysis.deletion import without_each_row
from ..analysis.result import Fit
from ..distributions.sample import Sample
from ..estimators.firth import Firth
from ..numerics.status import FitError
from .objective import Profile
from .reference import Reference
from .wald import Restriction, WaldTest, wald_test

Interval = Literal["wald", "profile"]
CovarianceKind = Literal["model", "sandwich"]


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
        self.kind = kind or default_kind(fit.estimator, sample, sample.units)

    @functools.cached_property
    def reference(self) -> Reference:
        units = self.sample.units
        if units is None or units.cluster is None:
            return Reference()
        return Reference(len(np.unique(np.asarray(units.cluster)[np.asarray(self.sample.weights) > 0])))

    @property
    def count(self) -> int:
        """The number of unknowns, which a user's objective may have more of than params."""
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self.fit.theta)) - (not self.sample.intercept)

    @property
    def maximises_likelihood(self) -> bool:
        """Of all the rows."""
        estimator = self.fit.estimator
        plain = len(estimator.stages) == 1 and estimator.ridge is None and not isinstance(estimator.last, Firth)
        return plain and estimator.last.likelihood

    def covariance_of_kind(self, kind: str | None) -> np.ndarray:
        return np.array(covariance_at(self.fit, self.sample, kind or self.kind)[self.fitted, self.fitted])

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        return self.covariance_of_kind(None)

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    @functools.cached_property
    def profile(self) -> Profile:
        return Profile(self.fit, self.sample, self.fitted, self.reference, self._chosen_kind)

    def wald_test(self, restriction: Restriction, names: list[str]) -> WaldTest:
        return wald_test(self.params, self.covariance, restriction, names, self.reference)

    def interval(self, asked: Interval | None) -> Interval:
        """Near separation, where Firth's fit is used, the objective is far from quadratic and Wald's method fails."""
        if asked not in (None, "wald", "profile"):
            raise FitError(f"interval must be 'wald' or 'profile', not {asked!r}.")
        return asked or ("profile" if isinstance(self.fit.estimator.last, Firth) else "wald")

    def table(self, level: float, interval: Interval | None) -> dict:
        if self.interval(interval) == "wald":
            return self.reference.wald_columns(self.params, self.errors, level)
        profile, z = self.profile, self.reference.critical(level)
        each = [(profile.signed_root(j), profile.bound(j, -z), profile.bound(j, z)) for j in range(len(self.params))]
        return self.reference.columns(self.params, self.errors, *np.transpose(each))

    def require_logistic_link(self) -> None:
        scores = np.linspace(-3, 3, 7)
        if not np.allclose(self.fit.log_odds(scores), scores, atol=1e-6):
            raise FitError("This loss does not imply the logistic link, so exp(estimate) is no odds ratio.")

    def scores(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return X @ self.params + (0 if offset is None else offset)

    def log_odds(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return np.asarray(self.fit.log_odds(self.scores(X, offset)))

    def predictions(self, X: np.ndarray, offset: np.ndarray | None, level: float) -> dict:
        scores, error = self.scores(X, offset), np.sqrt(np.maximum(((X @ self.covariance) * X).sum(1), 0))
        half = self.reference.critical(level) * error
        lower, middle, upper = np.asarray(self.fit.log_odds(np.stack([scores - half, scores, scores + half])))
        lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
        if self.fit.link is not None:  # By the secant over the interval.
            error = (upper - lower) / (2 * self.reference.critical(level))
        chances = {"probability": expit(middle), "lower": expit(lower), "upper": expit(upper)}
        return chances | {"label": self.fit.labels[(middle > 0).astype(int)], "log_odds": middle, "std_error": error}

    def shifts(self, rows: Sample) -> np.ndarray:
        """How far deleting each of the `rows`, which are the same data, moves each param, in its standard errors."""
        return (without_each_row(self.fit, rows)[:, self.fitted] - self.params) / self.errors
