"""Wald tests, and linear restrictions on the coefficients."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import null_space, orth

from ..numerics.status import FitError

_EXACT = 1e-8  # A relative error below this is rounding, even in a badly conditioned basis.


def combination(table: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """The coefficients that give `values` (n,) from the columns of `table`, or None if there are none."""
    if (same := (table == values[:, None]).all(0)).any():
        return np.eye(len(same))[same.argmax()]
    both = np.column_stack([table, values])
    scales = np.where(both.any(0), np.abs(both).mean(0), 1)
    both = both[both.any(1)] / scales
    both /= np.abs(both).max(1, keepdims=True)  # So that an outlier does not hide the misfit of the other rows.
    coefficients = np.linalg.lstsq(both[:, :-1], both[:, -1])[0]
    if np.abs(both[:, :-1] @ coefficients - both[:, -1]).max() > _EXACT * np.abs(both[:, -1]).mean():
        return None
    # Exact zeros for the columns that take no part keep ties exact.
    return np.where(np.abs(coefficients) > _EXACT, coefficients, 0) * scales[-1] / scales[:-1]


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
