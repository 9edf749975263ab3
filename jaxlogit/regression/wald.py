"""Wald tests of linear restrictions, and the restriction that a nested model makes."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.special import chdtrc

from ..numerics.status import FitError

_EXACT = 1e-7  # A relative residual below this is rounding.


class WaldTest(NamedTuple):
    """A χ² test of a restriction on the listed coefficients, which usually is that they are all zero."""

    statistic: float
    df: int
    p_value: float
    coefficients: tuple[str, ...]


def wald_test(z: np.ndarray, correlation: np.ndarray, restriction: np.ndarray, names: list[str]) -> WaldTest:
    """Test `restriction @ z = 0`, for coefficients `z` in units of their standard errors."""
    value = restriction @ z
    statistic = float(value @ np.linalg.solve(restriction @ correlation @ restriction.T, value))
    involved = tuple(name for name, column in zip(names, restriction.T, strict=True) if np.abs(column).max() > _EXACT)
    return WaldTest(statistic, len(value), float(chdtrc(len(value), statistic)), involved)


def nesting(small: np.ndarray, large: np.ndarray) -> np.ndarray:
    """The restriction on the coefficients of the design `large` that leaves the span of `small`."""
    small = small / np.linalg.norm(small, axis=0)
    lengths = np.linalg.norm(large, axis=0)
    combinations = np.linalg.lstsq(large / lengths, small)[0] / lengths[:, None]
    restriction = null_space((combinations / np.linalg.norm(combinations, axis=0)).T).T
    if not len(restriction) or np.linalg.norm(large @ combinations - small, axis=0).max() > _EXACT:
        raise FitError("The models are not nested: the columns of one must span those of the other, and more.")
    return restriction
