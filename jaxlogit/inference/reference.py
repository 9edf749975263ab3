"""The laws that statistics are referred to: normal and χ², or with clusters Student's t and F."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc, ndtr, ndtri, stdtr, stdtrit

from ..numerics.status import FitError
from .chi_square import weighted_tail


class Reference(NamedTuple):
    """A covariance from G clusters has only G − 1 degrees of freedom."""

    clusters: int | None = None

    def critical(self, level: float) -> float:
        """The multiple of a standard error that makes a two-sided interval."""
        if not 0 < level < 1:
            raise FitError(f"level must lie strictly between 0 and 1, not {level!r}.")
        return float(ndtri((1 + level) / 2) if self.clusters is None else stdtrit(self.clusters - 1, (1 + level) / 2))

    def wald_tail(self, statistic: float, df: int) -> float:
        """With clusters, that of Hotelling's T²."""
        if self.clusters is None:
            return float(chdtrc(df, statistic))
        return float(fdtrc(df, self.clusters - df, statistic / df * (self.clusters - df) / (self.clusters - 1)))

    def weighted_tail(self, rise: float, weights: np.ndarray) -> float:
        """With clusters, the χ² statistic that has the same tail is referred to F."""
        tail, df = weighted_tail(weights, rise), len(weights)
        return tail if self.clusters is None else float(fdtrc(df, self.clusters - 1, chdtri(df, tail) / df))

    def columns(
        self, estimate: np.ndarray, error: np.ndarray, z: np.ndarray, lower: np.ndarray, upper: np.ndarray
    ) -> dict:
        """Those of every table of estimates."""
        p_value = 2 * (ndtr(-abs(z)) if self.clusters is None else stdtr(self.clusters - 1, -abs(z)))
        return {"estimate": estimate, "std_error": error, "z": z, "p_value": p_value, "lower": lower, "upper": upper}

    def wald_columns(self, estimate: np.ndarray, error: np.ndarray, level: float) -> dict:
        half = self.critical(level) * error
        z = np.divide(estimate, error, out=np.full_like(estimate, np.nan), where=error > 0)
        return self.columns(estimate, error, z, estimate - half, estimate + half)
