"""The coefficients of a fit with a lasso, which come without standard errors, tests or intervals.

The lasso has chosen and shrunk them by looking at the same data. Wald's formulas ignore both, so they would call each
slope at zero certain, and give too short an interval about the wrong value for each of the others.
"""

import functools

import numpy as np

from ..analysis.uncertainty.covariance import NO_ERRORS_AFTER_LASSO
from ..numerics.status import FitError
from .estimates import Estimates, Interval
from .objective import Profile
from .reference import Columns

# Where only its order of size matters, a coefficient counts as uncertain by this share of itself.
_RELATIVE_UNCERTAINTY = 0.1


class SelectedEstimates(Estimates):
    """Estimates whose tables hold the values alone. Whatever needs their covariance raises `FitError`."""

    @property
    def unknown_count(self) -> int:
        """The number of unknowns that are not zero. It stands for the degrees of freedom in AIC and BIC."""
        return int(np.count_nonzero(self.fit.found[-1].unknowns))

    @functools.cached_property
    def clusters(self) -> None:
        return None

    @functools.cached_property
    def profile(self) -> Profile:
        raise FitError(NO_ERRORS_AFTER_LASSO)

    def uncertainty_of(self, contrasts: np.ndarray) -> np.ndarray:
        return np.abs(contrasts) @ np.abs(self.params) * _RELATIVE_UNCERTAINTY

    def wald_columns(self, values: np.ndarray, gradients: np.ndarray, level: float) -> Columns:
        return {"estimate": values}

    def table(self, level: float, interval: Interval | None) -> Columns:
        if interval is not None:
            raise FitError(NO_ERRORS_AFTER_LASSO)
        return {"estimate": self.params}

    def _prediction_intervals(self, X: np.ndarray, scores: np.ndarray, level: float) -> Columns:
        return {}

    def _class_intervals(self, X: np.ndarray, scores: np.ndarray, level: float) -> Columns:
        return {}
