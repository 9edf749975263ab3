"""The law of a weighted sum of χ² variables."""

import numpy as np
from scipy.optimize import brentq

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
