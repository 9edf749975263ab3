"""Wald tests, and linear restrictions on the coefficients."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import null_space, orth

from ..numerics.status import FitError
from .spans import combination

_ROUNDING = 1e-7  # A relative size below this is rounding.
_SINGULAR = 1e-13  # So is an eigenvalue of a correlation matrix.


class WaldTest(NamedTuple):
    """A test of a restriction on the listed coefficients, which usually is that they are all zero."""

    statistic: float
    df: int
    p_value: float
    coefficients: tuple[str, ...]


class Restriction(NamedTuple):
    """`matrix @ params = values`."""

    matrix: np.ndarray
    values: np.ndarray

    @classmethod
    def to_span(cls, small: np.ndarray, large: np.ndarray, errors: np.ndarray) -> tuple[Self, np.ndarray]:
        """On the coefficients of the design `large`, which have these standard `errors`: that which leaves the span of
        `small`. Also the matrix that takes coefficients of `small` to them."""
        each = [combination(large, column) for column in small.T]
        if small.shape[1] == large.shape[1] or any(coefficients is None for coefficients in each):
            raise FitError("The models are not nested: the columns of one must span those of the other, and more.")
        embedding = np.transpose(np.array(each))
        scaled = embedding / errors[:, None]
        matrix = null_space((scaled / np.linalg.norm(scaled, axis=0)).T).T / errors
        return cls(matrix, np.zeros(len(matrix))), embedding

    def independent(self, errors: np.ndarray) -> Self:
        """The same restriction in rows that are orthonormal in units of the standard `errors`."""
        scaled = self.matrix * errors
        lengths = np.linalg.norm(scaled, axis=1)
        if not lengths.all():
            raise FitError("Each hypothesis must involve a coefficient.")
        scaled, values = scaled / lengths[:, None], self.values / lengths
        point, rows = np.linalg.lstsq(scaled, values)[0], orth(scaled.T).T
        if not np.allclose(scaled @ point, values, atol=_ROUNDING * np.abs(values).max()):
            raise FitError("The hypotheses contradict each other.")
        return type(self)(rows / errors, rows @ point)

    def involved(self, errors: np.ndarray, names: list[str]) -> tuple[str, ...]:
        sizes = np.abs(self.matrix * errors).max(0)
        return tuple(name for name, size in zip(names, sizes, strict=True) if size > _ROUNDING)

    def variance(self, covariance: np.ndarray) -> np.ndarray:
        """Of `matrix @ params`, for `independent` rows."""
        variance = self.matrix @ covariance @ self.matrix.T
        scale = np.sqrt(np.abs(np.diag(variance)))
        if not scale.all() or np.linalg.eigvalsh(variance / scale / scale[:, None])[0] < _SINGULAR:
            raise FitError(
                f"The covariance is singular for these {len(variance)} restrictions. A test needs more clusters than "
                "restrictions, and coefficients that rest on more than one cluster."
            )
        return variance
