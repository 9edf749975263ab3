"""How well fitted log odds describe the observed outcomes: residuals, the likelihood and calibration."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, gammaln, log_expit, logit, xlogy

from ..numerics.special import wilson_interval
from ..numerics.status import FitError

Residual = Literal["deviance", "pearson", "response"]


class Measures(NamedTuple):
    log_likelihood: float
    deviance: float
    null_deviance: float
    aic: float
    bic: float
    pseudo_r2: float


class Outcomes(NamedTuple):
    """Each field has a value for each row."""

    share: np.ndarray  # Of the trials that are events.
    trials: np.ndarray
    weights: np.ndarray
    factors: np.ndarray | float = 1  # The sampling weights, which `weights` includes.

    @property
    def counts(self) -> np.ndarray:
        return self.weights * self.trials

    def _surprise(self, log_odds: np.ndarray) -> np.ndarray:
        """Minus the mean log-likelihood of a row's trials."""
        sides = (self.share, log_odds), (1 - self.share, -log_odds)
        event, other = (part * log_expit(np.where(part * self.counts > 0, odds, np.inf)) for part, odds in sides)
        return -event - other

    def _deviances(self, log_odds: np.ndarray) -> np.ndarray:
        least = -xlogy(self.share, self.share) - xlogy(1 - self.share, 1 - self.share)
        return 2 * self.counts * np.maximum(self._surprise(log_odds) - least, 0)

    def residuals(self, log_odds: np.ndarray, kind: Residual) -> np.ndarray:
        raw = self.share * expit(-log_odds) - (1 - self.share) * expit(log_odds)
        if kind == "pearson":
            return np.sqrt(self.counts) * np.where(raw == 0, 0, raw * 2 * np.cosh(np.clip(log_odds, -1400, 1400) / 2))
        if kind == "deviance":
            return np.sign(raw) * np.sqrt(self._deviances(log_odds))
        if kind != "response":
            raise FitError(f"kind must be 'deviance', 'pearson' or 'response', not {kind!r}.")
        return raw

    def dispersion(self, log_odds: np.ndarray, params: int) -> float:
        """Pearson's statistic over its degrees of freedom, or NaN if there are none."""
        df = self.weights @ (self.trials > 0) - params
        return float((self.residuals(log_odds, "pearson") ** 2).sum() / df) if df > 0 else np.nan

    def null_fit(self, link: Callable[[np.ndarray], Any], offset: np.ndarray | None, intercept: bool) -> np.ndarray:
        """The log odds of ML with no slopes."""
        base = np.zeros_like(self.share) if offset is None else offset
        if not intercept:
            return link(base)
        overall = logit(np.average(self.share, weights=self.counts))
        if offset is None:
            return base + overall
        start = overall - np.average(base[self.counts > 0], weights=self.counts[self.counts > 0])
        return link(
            base + minimize_scalar(lambda a: self.counts @ self._surprise(link(base + a)), (start, start + 1)).x
        )

    def measures(self, log_odds: np.ndarray, null: np.ndarray, params: int) -> Measures:
        """Those of R's `glm`, and McFadden's pseudo-R² of the single trials."""
        events, others = self.trials * self.share, self.trials * (1 - self.share)
        orders = self.weights @ (gammaln(self.trials + 1) - gammaln(events + 1) - gammaln(others + 1))
        surprise, null_surprise = (self.counts @ self._surprise(each) for each in (log_odds, null))
        log_likelihood, rows = orders - surprise, self.weights @ (self.trials > 0)
        measures = Measures(
            log_likelihood,
            deviance=self._deviances(log_odds).sum(),
            null_deviance=self._deviances(null).sum(),
            aic=2 * params - 2 * log_likelihood,
            bic=np.log(rows) * params - 2 * log_likelihood,
            pseudo_r2=1 - surprise / null_surprise,
        )
        return Measures(*map(float, measures))

    def calibration(self, log_odds: np.ndarray, bins: int, z: float) -> dict[str, np.ndarray]:
        """For bins of about equal weight, in which ties stay together: the predicted and the observed share of events.

        The interval is Wilson's, for independent trials. With sampling weights, Kish's effective number counts.
        """
        present = self.counts > 0
        counts, share, log_odds = self.counts[present], self.share[present], log_odds[present]
        edges = np.quantile(log_odds, np.arange(1, bins) / bins, weights=counts, method="inverted_cdf")
        index = np.unique(np.searchsorted(edges, log_odds), return_inverse=True)[1]
        count = np.bincount(index, counts)
        predicted, observed = (np.bincount(index, counts * values) / count for values in (expit(log_odds), share))
        effective = count**2 / np.bincount(index, (self.counts * self.factors)[present])
        lower, upper = wilson_interval(observed, z**2 / effective)
        return {"count": count, "predicted": predicted, "observed": observed, "lower": lower, "upper": upper}
