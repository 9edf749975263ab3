"""The fitted coefficients, and the tables, tests and predictions that follow from them and their covariance.

`Estimates` is the way into this package: a `Regression` holds one and adds names to what it returns. Throughout, k is
the number of fitted coefficients, and a *contrast* is a vector (k,) that stands for the linear function
`contrast @ params`. A row of the design is one, and so is the gradient of a function in the delta method.
"""

import functools
from typing import Any, Literal

import jax
import numpy as np
from scipy.special import expit, softmax

from ..analysis.deletion.leave_one_out import without_each_row
from ..analysis.fits.result import Fit
from ..analysis.uncertainty.covariance import covariance_at, default_kind
from ..analysis.uncertainty.effective_clusters import EffectiveClusters, triangular_root
from ..distributions.linear_rule import score_shape
from ..distributions.sample import Sample
from ..estimators.firth import Firth
from ..estimators.stage import ErrorKind
from ..numerics.status import FitError
from .class_outcomes import against_the_rest, log_chances
from .objective import Profile
from .reference import Columns, Reference
from .wald import Restriction, WaldTest

Interval = Literal["wald", "profile"]
CovarianceKind = Literal["model", "sandwich"]

# If the params' correlation matrix has no eigenvalue below this, the variance of every contrast keeps six digits.
_WELL_CONDITIONED = 1e-9


class Estimates:
    """A fit together with its sample. Whatever is costly is computed when first needed, and then kept.

    Attributes:
        fit: The fit.
        sample: The data that it was fitted to.
        fitted: The positions in `fit.params.ravel()` of those that were estimated. They leave out the zeros that
            stand for intercepts if the model has none.
        params: Those params (k,).
        kind: The kind of covariance that every table and test uses. By default it is the estimator's own.
    """

    def __init__(self, fit: Fit, sample: Sample, kind: CovarianceKind | None = None) -> None:
        self.fit = fit
        self.sample = sample
        positions = np.arange(fit.params.size).reshape(fit.params.shape)
        self.fitted = positions[..., 1 - sample.intercept :].ravel()
        self.params = np.ravel(fit.params)[self.fitted]
        self._chosen_kind = kind
        self.kind = kind or default_kind(fit.estimator, sample.response, sample.groups, sample.units)

    @property
    def unknown_count(self) -> int:
        """The number of estimated parameters. A user's objective may have more of them than there are params."""
        count = sum(np.size(leaf) for leaf in jax.tree.leaves(self.fit.theta))
        return count if self.sample.intercept else count - (self.sample.class_count - 1)

    @property
    def maximises_likelihood(self) -> bool:
        """Whether the estimates maximise the likelihood of all the rows, with no leverage rule and no penalty."""
        estimator = self.fit.estimator
        return (
            len(estimator.stages) == 1
            and estimator.penalty.is_absent
            and not isinstance(estimator.last, Firth)
            and estimator.last.errors is ErrorKind.INFORMATION
        )

    def estimated(self, params: Any) -> np.ndarray:
        """Return the part (m, k) that is estimated of m other values of the fit's params, such as refits give."""
        return np.reshape(params, (len(params), -1))[:, self.fitted]

    # Standard errors.

    def covariance_of_kind(self, kind: str | None) -> np.ndarray:
        """Compute a covariance (k, k) of the params. None stands for the kind that the tables use."""
        covariance = covariance_at(self.fit, self.sample, kind or self.kind)
        return np.asarray(covariance)[np.ix_(self.fitted, self.fitted)]

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        """The covariance (k, k) that the tables use."""
        return self.covariance_of_kind(None)

    @property
    def std_errors(self) -> np.ndarray:
        """The standard errors (k,) of the params."""
        return np.sqrt(np.diag(self.covariance))

    @functools.cached_property
    def _accurate_covariance(self) -> tuple[np.ndarray, np.ndarray]:
        """A change of coordinates T and a covariance W, both (k, k), with which a contrast c has variance (cT)W(cT)ᵀ.

        Usually T is the identity. But with columns such as the powers of a year, the params are so correlated that the
        variance of a prediction is lost in the rounding of their covariance. It is then computed again, for the
        coefficients of orthonormal columns.
        """
        scale = np.where(self.std_errors > 0, self.std_errors, 1)
        correlation = self.covariance / scale / scale[:, None]
        if np.linalg.eigvalsh(correlation)[0] > _WELL_CONDITIONED:
            return np.eye(len(scale)), self.covariance

        in_fit = (np.asarray(self.sample.weights) > 0) & np.asarray(self.fit.kept)
        X = np.asarray(self.sample.X)[in_fit]
        design = np.column_stack([np.ones(len(X)), X])[:, 1 - self.sample.intercept :]
        both_fitted = np.ix_(self.fitted, self.fitted)
        basis = np.eye(self.fit.params.size)
        basis[both_fitted] = np.kron(np.eye(self.sample.class_count - 1), triangular_root(design))
        covariance = np.array(covariance_at(self.fit, self.sample, self.kind, basis=basis))
        return np.linalg.inv(basis[both_fitted]), covariance[both_fitted]

    def std_errors_of(self, contrasts: np.ndarray) -> np.ndarray:
        """Return the standard errors (m,) of m contrasts, given as the rows of a matrix (m, k)."""
        change_of_coordinates, covariance = self._accurate_covariance
        transformed = contrasts @ change_of_coordinates
        variances = ((transformed @ covariance) * transformed).sum(1)
        return np.sqrt(np.maximum(variances, 0))

    def uncertainty_of(self, contrasts: np.ndarray) -> np.ndarray:
        """Return a size (m,) below which an error in computing each contrast does not matter."""
        return self.std_errors_of(contrasts)

    # Reference distributions, which depend on the contrast if the rows come in clusters.

    @functools.cached_property
    def clusters(self) -> EffectiveClusters | None:
        """How the information on the params is shared among the clusters, or None if there are no clusters."""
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
        """Return the reference distributions for the z statistics of m contrasts (m, k), each tested by itself."""
        if self.clusters is None:
            return Reference()
        return Reference(self.clusters.degrees_of_freedom(contrasts[:, None]))

    def joint_reference(self, restriction: Restriction) -> Reference:
        """Return the reference distribution for one test of all rows of a restriction. None may be redundant."""
        if self.clusters is None:
            return Reference()
        return Reference(self.clusters.degrees_of_freedom(restriction.matrix[None])[0])

    @property
    def untestable(self) -> np.ndarray:
        """Whether each param (k,) rests on a single cluster, so that nothing shows how it varies."""
        df = self.reference(np.eye(len(self.params))).df
        return np.zeros(len(self.params), bool) if df is None else np.isnan(df)

    # Tests and tables.

    @functools.cached_property
    def profile(self) -> Profile:
        """The objective around its minimum, for objective tests and profile intervals."""
        return Profile(self.fit, self.sample, self.fitted, self.joint_reference, self._chosen_kind)

    def wald_test(self, restriction: Restriction, names: list[str]) -> WaldTest:
        """Test a restriction on the params, which have these `names`, by Wald's method."""
        restriction = restriction.orthonormalised(self.std_errors)
        gap = restriction.matrix @ self.params - restriction.values
        change_of_coordinates, covariance = self._accurate_covariance
        transformed = restriction._replace(matrix=restriction.matrix @ change_of_coordinates)
        statistic = float(gap @ np.linalg.solve(transformed.variance(covariance), gap))
        p_value = self.joint_reference(restriction).wald_p_value(statistic, len(gap))
        return WaldTest(statistic, len(gap), p_value, restriction.involved_names(self.std_errors, names))

    def wald_columns(self, values: np.ndarray, gradients: np.ndarray, level: float) -> Columns:
        """Return the delta method's table for functions of the params with these values (m,) and gradients (m, k)."""
        return self.reference(gradients).wald_columns(values, self.std_errors_of(gradients), level)

    def interval_method(self, requested: Interval | None) -> Interval:
        """Return the method that was requested, or else the default: "profile" for Firth's fit, otherwise "wald".

        Firth's fit is used near separation, where the objective is far from quadratic and Wald's method fails.
        """
        if requested not in (None, "wald", "profile"):
            raise FitError(f"interval must be 'wald' or 'profile', not {requested!r}.")
        default: Interval = "profile" if isinstance(self.fit.estimator.last, Firth) else "wald"
        return requested or default

    def table(self, level: float, interval: Interval | None) -> Columns:
        """Return the table of the params, with a test that each is zero and an interval for each."""
        reference = self.reference(np.eye(len(self.params)))
        if self.interval_method(interval) == "wald":
            return reference.wald_columns(self.params, self.std_errors, level)

        profile = self.profile
        critical_values = np.broadcast_to(reference.critical_value(level), self.params.shape)
        z, lower, upper = np.full((3, len(self.params)), np.nan)
        for index, critical in enumerate(critical_values):
            if np.isfinite(critical):  # It is NaN for a param that rests on a single cluster.
                z[index] = profile.signed_root(index)
                lower[index] = profile.interval_end(index, -critical)
                upper[index] = profile.interval_end(index, critical)
        return reference.columns(self.params, self.std_errors, z, lower, upper)

    @property
    def _has_logistic_link(self) -> bool:
        """Whether the scores are log odds, which is checked at a few of them."""
        scores = np.multiply.outer(np.linspace(-3, 3, 7), np.ones(score_shape(self.sample.class_count)))
        return np.allclose(self.fit.log_odds(scores), scores, atol=1e-6)

    def require_logistic_link(self) -> None:
        """Raise unless the scores are log odds."""
        if not self._has_logistic_link:
            raise FitError("This loss does not imply the logistic link, so exp(estimate) is no odds ratio.")

    # Results for each row. X is the design, with a column of ones for any intercept.

    def scores(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        """Return the linear scores (n,), or (n, K − 1) with K > 2 classes."""
        return X @ self.params.reshape(*score_shape(self.sample.class_count), -1).T + (0 if offset is None else offset)

    def log_odds(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        """Return the log odds, in the shape of the scores. With the logistic link they are the scores."""
        return np.asarray(self.fit.log_odds(self.scores(X, offset)))

    def predictions(self, X: np.ndarray, offset: np.ndarray | None, level: float) -> Columns:
        """Return the table of `Regression.predict`."""
        scores = self.scores(X, offset)
        log_odds = np.asarray(self.fit.log_odds(scores))
        label = self.fit.labels[(log_odds > 0).astype(int)]
        columns = {"probability": expit(log_odds), "label": label, "log_odds": log_odds}
        return _in_order(columns | self._prediction_intervals(X, scores, level))

    def _prediction_intervals(self, X: np.ndarray, scores: np.ndarray, level: float) -> Columns:
        """Return that table's errors and intervals. An interval is Wald's for the score, mapped through the link."""
        std_error = self.std_errors_of(X)
        critical = self.reference(X).critical_value(level)
        half_width = critical * std_error
        ends = np.asarray(self.fit.log_odds(np.stack([scores - half_width, scores + half_width])))
        lower = ends.min(0)
        upper = ends.max(0)
        if self.fit.link is not None:
            # The log odds are not the scores, so their standard error is read from the width of their interval.
            std_error = (upper - lower) / (2 * critical)
        return {"lower": expit(lower), "upper": expit(upper), "std_error": std_error}

    def class_predictions(self, X: np.ndarray, level: float) -> Columns:
        """Return what `predictions` does, but the label, for each of K > 2 classes against the rest. Each is (n, K)."""
        if not self._has_logistic_link:
            raise FitError("These intervals need the multinomial logistic link. Use the predict_proba of the fit.")
        scores = self.scores(X, None)
        columns = {"probability": np.exp(log_chances(scores)), "log_odds": against_the_rest(scores)}
        return _in_order(columns | self._class_intervals(X, scores, level))

    def _class_intervals(self, X: np.ndarray, scores: np.ndarray, level: float) -> Columns:
        """Return the errors and intervals of that table."""
        logs = log_chances(scores)
        log_odds = against_the_rest(scores)
        std_error = np.empty_like(log_odds)
        critical = np.empty_like(log_odds)
        for label in range(self.sample.class_count):
            # The log odds rise with the class's own score, and fall with each other's by its share of the rest.
            is_own = np.arange(self.sample.class_count) == label
            by_score = is_own - softmax(np.where(is_own, -np.inf, logs), axis=1)
            gradients = (by_score[:, 1:, None] * X[:, None]).reshape(len(X), len(self.params))
            std_error[:, label] = self.std_errors_of(gradients)
            critical[:, label] = self.reference(gradients).critical_value(level)
        half_width = critical * std_error
        return {"lower": expit(log_odds - half_width), "upper": expit(log_odds + half_width), "std_error": std_error}

    def deletion_shifts(self, rows: Sample) -> np.ndarray:
        """Return how far (n, k) deleting each row moves each param, in its standard errors.

        `rows` must hold the fitted data, though it may group their trials differently from `sample`.
        """
        std_errors = self.std_errors  # If there are none, this raises before the refits.
        return (self.estimated(without_each_row(self.fit, rows)) - self.params) / std_errors


def _in_order(columns: Columns) -> Columns:
    """Return the columns in the order of a table of predictions. Some may be missing."""
    order = "probability", "lower", "upper", "label", "log_odds", "std_error"
    return {name: columns[name] for name in order if name in columns}
