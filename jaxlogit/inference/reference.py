"""The laws that statistics are referred to: normal and χ², or with clusters Student's t and F."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, chdtri, fdtrc, ndtr, ndtri, stdtr, stdtrit

from ..numerics.status import FitError

# The path leans to the right, where the integrand decays, but keeps clear of its branch points on the real axis.
_DIRECTION = np.exp(1j * np.radians(80))
# At that angle, the trapezoid rule in the logarithm of the distance is exact to rounding with this step and reach.
_STEP = 0.025
_DISTANCES = np.exp(np.arange(-36, 72, _STEP))


def weighted_tail(weights: np.ndarray, bound: float) -> float:
    """P(Σ weightⱼ·χ²₁ > bound) for positive weights, to full relative precision far into the tail.

    It inverts the moment generating function along a path through the saddle point.
    """
    if not bound > 0:
        return 1.0
    weights, bound = weights / weights.max(), bound / weights.max()

    def slope(t: float) -> float:
        return (weights / (1 - 2 * weights * t)).sum() - bound - 1 / t

    saddle = brentq(slope, 1e-12, 0.5 - 1e-15)
    offsets = min(saddle, 0.5 - saddle) * _DIRECTION * _DISTANCES
    t = saddle + offsets
    logarithms = -np.log(1 - 2 * weights * t[:, None]).sum(1) / 2 - t * bound
    return float(np.clip((np.exp(logarithms) * offsets / t).imag.sum() * _STEP / np.pi, 0, 1))


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise FitError(f"level must lie strictly between 0 and 1, not {level!r}.")


class Reference(NamedTuple):
    """The law of one statistic, or of several side by side.

    Attributes:
        df: With clusters, the degrees of freedom of each statistic's variance, or NaN if it has no test. Else None.
    """

    df: Any = None

    def critical(self, level: float) -> Any:
        """The multiple of a standard error that makes a two-sided interval."""
        require_level(level)
        return ndtri((1 + level) / 2) if self.df is None else stdtrit(self.df, (1 + level) / 2)

    def wald_tail(self, statistic: float, restrictions: int) -> float:
        """With clusters, that of Hotelling's T². It is NaN if there are too few degrees of freedom for that."""
        if self.df is None:
            return float(chdtrc(restrictions, statistic))
        spare = self.df - restrictions + 1
        return float(fdtrc(restrictions, spare, statistic / restrictions * spare / self.df)) if spare > 0 else np.nan

    def weighted_tail(self, rise: float, weights: np.ndarray) -> float:
        """With clusters, the χ² statistic that has the same tail is referred to F."""
        tail, count = weighted_tail(weights, rise), len(weights)
        return tail if self.df is None else float(fdtrc(count, self.df, chdtri(count, tail) / count))

    def columns(
        self, estimate: np.ndarray, error: np.ndarray, z: np.ndarray, lower: np.ndarray, upper: np.ndarray
    ) -> dict:
        """Those of every table of estimates."""
        if self.df is None:
            p_value, more = 2 * ndtr(-abs(z)), {}
        else:
            z = np.where(np.isnan(self.df), np.nan, z)
            p_value, more = 2 * stdtr(self.df, -abs(z)), {"df": self.df}
        table = {"estimate": estimate, "std_error": error, "z": z, "p_value": p_value, "lower": lower, "upper": upper}
        return table | more

    def wald_columns(self, estimate: np.ndarray, error: np.ndarray, level: float) -> dict:
        half = self.critical(level) * error
        z = np.divide(estimate, error, out=np.full_like(estimate, np.nan), where=error > 0)
        return self.columns(estimate, error, z, estimate - half, estimate + half)
