"""How well fitted log odds describe the observed outcomes: residuals, the likelihood and calibration.

Each row is a number of trials, of which some share are events. A row with a single label is one trial, whose share is 0
or 1. Everything here is defined by the binomial likelihood, as in R's `glm`, whichever estimator gave the log odds.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, gammaln, log_expit, logit, xlogy

from ..numerics.special import wilson_interval
from ..numerics.status import FitError

Residual = Literal["deviance", "pearson", "response"]

# Beyond these log odds, the cosh of half of them would overflow in float64.
_LARGEST_LOG_ODDS = 1400


class Measures(NamedTuple):
    """The measures of fit: those of R's `glm`, and McFadden's pseudo-R² of the single trials."""

    log_likelihood: float
    deviance: float
    null_deviance: float
    aic: float
    bic: float
    pseudo_r2: float


class Outcomes(NamedTuple):
    """The observed response of n rows. Its methods compare it with the fitted `log_odds` (n,) of the event.

    Attributes:
        share: The share (n,) of each row's trials that are events.
        trials: The number (n,) of each row's trials.
        weights: The number (n,) of copies of each row, times its sampling weight.
        sampling_weights: The sampling weights (n,) alone, or 1 if there are none.
    """

    share: np.ndarray
    trials: np.ndarray
    weights: np.ndarray
    sampling_weights: np.ndarray | float = 1

    @property
    def counts(self) -> np.ndarray:
        """The weighted number (n,) of trials that each row stands for."""
        return self.weights * self.trials

    @property
    def class_shares(self) -> np.ndarray:
        """The share (n, 2) of each row's trials that has each label, the event second."""
        return np.column_stack([1 - self.share, self.share])

    @property
    def _row_count(self) -> Any:
        """The weighted number of rows that have any trials."""
        return self.weights @ (self.trials > 0)

    def _log_loss(self, log_odds: np.ndarray) -> np.ndarray:
        """Return minus the mean log-likelihood (n,) of each row's trials."""

        def term(share: np.ndarray, own_log_odds: np.ndarray) -> np.ndarray:
            # An outcome that never occurs adds exactly zero, even where its log odds are not finite.
            return share * log_expit(np.where(share * self.counts > 0, own_log_odds, np.inf))

        return -term(self.share, log_odds) - term(1 - self.share, -log_odds)

    def _deviances(self, log_odds: np.ndarray) -> np.ndarray:
        """Return each row's part (n,) of the deviance: twice its loss beyond that of predicting its own share."""
        saturated_loss = -xlogy(self.share, self.share) - xlogy(1 - self.share, 1 - self.share)
        return 2 * self.counts * np.maximum(self._log_loss(log_odds) - saturated_loss, 0)

    def residuals(self, log_odds: np.ndarray, kind: Residual) -> np.ndarray:
        """Return the residuals (n,) of this kind."""
        # This is the share less the probability p, in a form that keeps its digits where p is near 1.
        difference = self.share * expit(-log_odds) - (1 - self.share) * expit(log_odds)
        if kind == "pearson":
            # 1/√(p(1 − p)) = 2·cosh(log odds/2).
            half_log_odds = np.clip(log_odds, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS) / 2
            return np.sqrt(self.counts) * np.where(difference == 0, 0, difference * 2 * np.cosh(half_log_odds))
        if kind == "deviance":
            return np.sign(difference) * np.sqrt(self._deviances(log_odds))
        if kind != "response":
            raise FitError(f"kind must be 'deviance', 'pearson' or 'response', not {kind!r}.")
        return difference

    def dispersion(self, log_odds: np.ndarray, param_count: int) -> float:
        """Return Pearson's statistic over its degrees of freedom, or NaN if there are none."""
        df = self._row_count - param_count
        if not df > 0:
            return np.nan
        return float((self.residuals(log_odds, "pearson") ** 2).sum() / df)

    def null_log_odds(
        self, to_log_odds: Callable[[np.ndarray], Any], offset: np.ndarray | None, intercept: bool
    ) -> np.ndarray:
        """Return the log odds (n,) of the null model, which is the ML fit with no slopes.

        Args:
            to_log_odds: The fit's link, which takes linear scores to log odds.
            offset: The rows' offsets (n,), if they have any.
            intercept: Whether the null model has an intercept to fit.
        """
        base_scores = np.zeros_like(self.share) if offset is None else offset
        if not intercept:
            return to_log_odds(base_scores)
        overall_log_odds = logit(np.average(self.share, weights=self.counts))
        if offset is None:
            return base_scores + overall_log_odds

        def total_loss(candidate: float) -> float:
            return self.counts @ self._log_loss(to_log_odds(base_scores + candidate))

        present = self.counts > 0
        start = overall_log_odds - np.average(offset[present], weights=self.counts[present])
        best_intercept = minimize_scalar(total_loss, (start, start + 1)).x
        return to_log_odds(base_scores + best_intercept)

    def measures(self, log_odds: np.ndarray, null_log_odds: np.ndarray, param_count: int) -> Measures:
        """Return the measures of fit of a model that has `param_count` parameters."""
        events = self.trials * self.share
        non_events = self.trials * (1 - self.share)
        log_binomial_coefficients = gammaln(self.trials + 1) - gammaln(events + 1) - gammaln(non_events + 1)
        loss = self.counts @ self._log_loss(log_odds)
        null_loss = self.counts @ self._log_loss(null_log_odds)
        log_likelihood = self.weights @ log_binomial_coefficients - loss
        measures = Measures(
            log_likelihood,
            deviance=self._deviances(log_odds).sum(),
            null_deviance=self._deviances(null_log_odds).sum(),
            aic=2 * param_count - 2 * log_likelihood,
            bic=np.log(self._row_count) * param_count - 2 * log_likelihood,
            pseudo_r2=1 - loss / null_loss,
        )
        return Measures(*map(float, measures))

    def calibration(self, log_odds: np.ndarray, bins: int, z: float) -> dict[str, np.ndarray]:
        """Compare the predicted and the observed share of events, in bins of the log odds of about equal weight.

        Rows with equal log odds stay together, so there may be fewer bins than were asked for.

        Returns:
            The columns of a table with a row for each bin. `lower` and `upper` are Wilson's interval of z standard
            errors for the observed share, which takes the trials to be independent. With sampling weights, it uses
            Kish's effective number of trials, (Σw)²/Σw².
        """
        present = self.counts > 0
        counts = self.counts[present]
        log_odds = log_odds[present]
        edges = np.quantile(log_odds, np.arange(1, bins) / bins, weights=counts, method="inverted_cdf")
        _, bin_of_row = np.unique(np.searchsorted(edges, log_odds), return_inverse=True)  # Skips empty bins.

        def sum_by_bin(values: np.ndarray) -> np.ndarray:
            return np.bincount(bin_of_row, values)

        count = sum_by_bin(counts)
        predicted = sum_by_bin(counts * expit(log_odds)) / count
        observed = sum_by_bin(counts * self.share[present]) / count
        effective_count = count**2 / sum_by_bin((self.counts * self.sampling_weights)[present])
        lower, upper = wilson_interval(observed, z**2 / effective_count)
        return {"count": count, "predicted": predicted, "observed": observed, "lower": lower, "upper": upper}
