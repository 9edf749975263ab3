"""How well fitted log odds describe the labels of more than two classes: residuals, the likelihood and calibration.

`ClassOutcomes` is the counterpart of `Outcomes` under the multinomial likelihood. Its `log_odds` (n, K − 1) are those
of each later class against the first. What concerns a single class is the two-class result for it against all the
others.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp

from .outcomes import Measures, Outcomes, Residual


def log_chances(log_odds: np.ndarray) -> np.ndarray:
    """Return the logarithm (n, K) of each class's probability."""
    return log_softmax(np.pad(log_odds, ((0, 0), (1, 0))), axis=1)


def against_the_rest(log_odds: np.ndarray) -> np.ndarray:
    """Return the log odds (n, K) of each class against all the others together."""
    logs = log_chances(log_odds)
    of_the_rest = [logsumexp(np.delete(logs, label, 1), axis=1) for label in range(logs.shape[1])]
    return logs - np.transpose(of_the_rest)


class ClassOutcomes(NamedTuple):
    """The observed classes of n rows.

    Attributes:
        class_shares: Shape (n, K). It is 1 for each row's own class, and 0 for the others.
        weights: The number (n,) of copies of each row, times its sampling weight.
        sampling_weights: The sampling weights (n,) alone, or 1 if there are none.
    """

    class_shares: np.ndarray
    weights: np.ndarray
    sampling_weights: np.ndarray | float = 1

    @property
    def trials(self) -> np.ndarray:
        """The number (n,) of trials in each row, which is one."""
        return np.ones(len(self.weights))

    @property
    def counts(self) -> np.ndarray:
        """The weighted number (n,) of trials that each row stands for."""
        return self.weights

    def of_each_class(self) -> list[Outcomes]:
        """Return the outcomes with each class in turn as the event."""
        return [Outcomes(share, self.trials, self.weights, self.sampling_weights) for share in self.class_shares.T]

    def _deviances(self, log_odds: np.ndarray) -> np.ndarray:
        """Return each row's part (n,) of the deviance. That of a row without weight is zero, whatever it holds."""
        counts_for = self.class_shares * self.weights[:, None]
        return -2 * (counts_for * np.where(counts_for > 0, log_chances(log_odds), 0)).sum(1)

    def residuals(self, log_odds: np.ndarray, kind: Residual) -> np.ndarray:
        """Return the deviance residuals (n,), which have no sign, or another kind for each class (n, K)."""
        if kind == "deviance":
            return np.sqrt(self._deviances(log_odds))
        by_class = zip(self.of_each_class(), against_the_rest(log_odds).T, strict=True)
        return np.transpose([outcomes.residuals(own_log_odds, kind) for outcomes, own_log_odds in by_class])

    def null_log_odds(self, to_log_odds: Callable[[np.ndarray], Any], offset: None, intercept: bool) -> np.ndarray:
        """Return the log odds of the ML fit with no slopes. The arguments are those of `Outcomes.null_log_odds`."""
        zeros = np.zeros_like(self.class_shares[:, 1:])
        if not intercept:
            return to_log_odds(zeros)
        sizes = self.weights @ self.class_shares
        return zeros + np.log(sizes[1:] / sizes[0])

    def measures(self, log_odds: np.ndarray, null_log_odds: np.ndarray, param_count: int) -> Measures:
        """Return the measures of fit of a model that has `param_count` parameters."""
        deviance = self._deviances(log_odds).sum()
        null_deviance = self._deviances(null_log_odds).sum()
        measures = Measures(
            log_likelihood=-deviance / 2,
            deviance=deviance,
            null_deviance=null_deviance,
            aic=2 * param_count + deviance,
            bic=np.log(self.weights.sum()) * param_count + deviance,
            pseudo_r2=1 - deviance / null_deviance,
        )
        return Measures(*map(float, measures))
