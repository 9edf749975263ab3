"""Reference distributions, which turn test statistics into p-values and standard errors into intervals.

With independent rows, a z statistic is referred to the normal distribution and a Wald statistic to χ². With clusters
the variance is estimated from few totals, so Student's t and F take their places. `Reference` hides that choice from
the rest of the package. An objective test is referred to a weighted sum of χ² variables, whose tail `weighted_tail`
computes.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, chdtri, fdtrc, ndtr, ndtri, stdtr, stdtrit

from ..numerics.status import FitError

type Columns = dict[str, np.ndarray]  # The columns of a table, by name.

# `weighted_tail` integrates along a ray in the complex plane. The ray leans to the right, where the integrand decays,
# but keeps clear of the integrand's branch points on the real axis.
_RAY_DIRECTION = np.exp(1j * np.radians(80))
# At that angle, the trapezoid rule in the logarithm of the distance is exact to rounding with this step and range.
_LOG_STEP = 0.025
_RAY_DISTANCES = np.exp(np.arange(-36, 72, _LOG_STEP))


def require_level(level: float) -> None:
    """Raise unless `level` can be the confidence level of an interval."""
    if not 0 < level < 1:
        raise FitError(f"level must lie strictly between 0 and 1, not {level!r}.")


class Reference(NamedTuple):
    """The reference distribution of one statistic, or of several side by side.

    Attributes:
        df: None without clusters. With them, the degrees of freedom of each statistic's estimated variance, which are
            NaN for a statistic that rests on a single cluster and so has no test.
    """

    df: Any = None

    def critical_value(self, level: float) -> Any:
        """Return the multiple of a standard error that gives a two-sided interval of this level."""
        require_level(level)
        probability = (1 + level) / 2
        return ndtri(probability) if self.df is None else stdtrit(self.df, probability)

    def wald_p_value(self, statistic: float, restrictions: int) -> float:
        """Return the p-value of a Wald statistic for q `restrictions`.

        Without clusters the statistic is χ² on q degrees of freedom. With them it is taken for Hotelling's T², so that
        T²·(df − q + 1)/(q·df) is F on q and df − q + 1. The p-value is NaN unless df − q + 1 is positive.
        """
        if self.df is None:
            return float(chdtrc(restrictions, statistic))
        denominator_df = self.df - restrictions + 1
        if not denominator_df > 0:
            return np.nan
        f_statistic = statistic / restrictions * denominator_df / self.df
        return float(fdtrc(restrictions, denominator_df, f_statistic))

    def objective_p_value(self, rise: float, weights: np.ndarray) -> float:
        """Return the p-value of a rise in the objective, whose limiting distribution is Σ weightⱼ·χ²₁.

        With clusters, the rise is first converted to the plain χ² statistic that has the same tail probability. That is
        divided by its degrees of freedom and referred to F.
        """
        tail = weighted_tail(weights, rise)
        if self.df is None:
            return tail
        restrictions = len(weights)
        chi_squared = chdtri(restrictions, tail)
        return float(fdtrc(restrictions, self.df, chi_squared / restrictions))

    def columns(
        self, estimate: np.ndarray, std_error: np.ndarray, z: np.ndarray, lower: np.ndarray, upper: np.ndarray
    ) -> Columns:
        """Return the columns of a table of estimates: the arguments, two-sided p-values, and with clusters `df`."""
        if self.df is None:
            p_value = 2 * ndtr(-abs(z))
        else:
            z = np.where(np.isnan(self.df), np.nan, z)
            p_value = 2 * stdtr(self.df, -abs(z))
        table = {
            "estimate": estimate,
            "std_error": std_error,
            "z": z,
            "p_value": p_value,
            "lower": lower,
            "upper": upper,
        }
        if self.df is not None:
            table["df"] = self.df
        return table

    def wald_columns(self, estimate: np.ndarray, std_error: np.ndarray, level: float) -> Columns:
        """Return `columns` by Wald's method: z is estimate/std_error, and the interval is symmetric."""
        half_width = self.critical_value(level) * std_error
        z = np.divide(estimate, std_error, out=np.full_like(estimate, np.nan), where=std_error > 0)
        return self.columns(estimate, std_error, z, estimate - half_width, estimate + half_width)


def weighted_tail(weights: np.ndarray, bound: float) -> float:
    """Return P(Σ weightⱼ·χ²₁ > bound) for positive weights, to full relative precision far into the tail.

    The sum's moment generating function is M(t) = Π (1 − 2·weightⱼ·t)^(−1/2), and inverting it gives the probability as
    Im ∫ M(t)·exp(−t·bound)/t dt / π. The path starts on the real axis at the integrand's saddle point, where the
    integrand is about as small as the answer, so that no digits cancel. From there it follows a ray to infinity.
    """
    if not bound > 0:
        return 1.0
    # With a largest weight of 1, the first branch point of M is at t = 1/2.
    largest = weights.max()
    weights = weights / largest
    bound = bound / largest

    def slope_of_log_integrand(t: float) -> float:
        return (weights / (1 - 2 * weights * t)).sum() - bound - 1 / t

    saddle = brentq(slope_of_log_integrand, 1e-12, 0.5 - 1e-15)
    to_nearest_singularity = min(saddle, 0.5 - saddle)
    from_saddle = to_nearest_singularity * _RAY_DIRECTION * _RAY_DISTANCES
    t = saddle + from_saddle
    log_numerator = -np.log(1 - 2 * weights * t[:, None]).sum(1) / 2 - t * bound
    integrand = np.exp(log_numerator) * from_saddle / t  # dt = from_saddle·d(log distance).
    return float(np.clip(integrand.imag.sum() * _LOG_STEP / np.pi, 0, 1))
