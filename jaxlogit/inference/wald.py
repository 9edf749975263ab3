"""Linear restrictions on the coefficients, and the result of a Wald test of one.

A restriction is a hypothesis R·params = r, with q rows for k coefficients. `Estimates.wald_test` and `Profile.test`
both take one. Coefficients can differ in size by many orders, so every decision on rank or rounding here is made in
units of their standard errors.

Two nested models also give a restriction. For that, `exact_combination` expresses each column of the smaller design
by the columns of the larger.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import null_space, orth

from ..numerics.status import FitError

# In a restriction, a relative size below this is rounding.
_ROUNDING = 1e-7
# An eigenvalue of a correlation matrix below this is rounding, and the matrix is singular.
_SINGULAR_EIGENVALUE = 1e-13
# In a combination of columns, a relative misfit below this is rounding, even in a badly conditioned basis.
_EXACT_MISFIT = 1e-8


class WaldTest(NamedTuple):
    """The result of a Wald test of a linear hypothesis, which usually is that some coefficients are all zero.

    Attributes:
        statistic: (Rb − r)ᵀ(RVRᵀ)⁻¹(Rb − r) for the hypothesis Rb = r, where V is the covariance of the estimates b.
        df: The number of independent restrictions.
        p_value: From the χ² distribution on `df` degrees of freedom, or with clusters from F.
        coefficients: The names of the coefficients that the hypothesis involves.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
        >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
        >>> test = result.wald_test("volume", "rate")
        >>> round(test.statistic, 2), test.df, round(test.p_value, 4), test.coefficients
        (7.89, 2, 0.0194, ('volume', 'rate'))
    """

    statistic: float
    df: int
    p_value: float
    coefficients: tuple[str, ...]


class Restriction(NamedTuple):
    """The hypothesis `matrix @ params = values`, where `matrix` is (q, k) and `values` is (q,)."""

    matrix: np.ndarray
    values: np.ndarray

    @classmethod
    def between_nested(cls, small: np.ndarray, large: np.ndarray, std_errors: np.ndarray) -> tuple[Self, np.ndarray]:
        """Find the restriction under which a larger model is a smaller one.

        Args:
            small: The smaller model's design (n, j).
            large: The larger model's design (n, k), whose columns must span those of `small`.
            std_errors: The standard errors (k,) of the larger model's coefficients. With K > 2 classes, there are k for
                each of K − 1, and the results are as much larger.

        Returns:
            The restriction on the larger model's coefficients; and the matrix (k, j) that takes coefficients of the
            smaller model to those of the larger that give the same scores.
        """
        combinations = [exact_combination(large, column) for column in small.T]
        if small.shape[1] == large.shape[1] or any(coefficients is None for coefficients in combinations):
            raise FitError("The models are not nested: the columns of one must span those of the other, and more.")
        embedding = np.kron(np.eye(len(std_errors) // large.shape[1]), np.array(combinations).T)
        # The restriction's rows are the directions at right angles to all that the smaller model can reach.
        scaled = embedding / std_errors[:, None]
        reachable = scaled / np.linalg.norm(scaled, axis=0)
        matrix = null_space(reachable.T).T / std_errors
        return cls(matrix, np.zeros(len(matrix))), embedding

    def orthonormalised(self, std_errors: np.ndarray) -> Self:
        """Return the same hypothesis without redundant rows, and with rows that are orthonormal in standard errors.

        Raises:
            FitError: If a row involves no coefficient, or the rows contradict each other.
        """
        scaled = self.matrix * std_errors
        lengths = np.linalg.norm(scaled, axis=1)
        if not lengths.all():
            raise FitError("Each hypothesis must involve a coefficient.")
        unit_rows = scaled / lengths[:, None]
        values = self.values / lengths
        solution = np.linalg.lstsq(unit_rows, values)[0]
        basis = orth(unit_rows.T).T
        if not np.allclose(unit_rows @ solution, values, atol=_ROUNDING * np.abs(values).max()):
            raise FitError("The hypotheses contradict each other.")
        return type(self)(basis / std_errors, basis @ solution)

    def involved_names(self, std_errors: np.ndarray, names: list[str]) -> tuple[str, ...]:
        """Return the names of the coefficients that take part in an `orthonormalised` restriction."""
        sizes = np.abs(self.matrix * std_errors).max(0)
        return tuple(name for name, size in zip(names, sizes, strict=True) if size > _ROUNDING)

    def variance(self, covariance: np.ndarray) -> np.ndarray:
        """Return the covariance (q, q) of `matrix @ params` from that of the params, and raise if it is singular.

        The restriction must have no redundant rows, so that only the covariance can be to blame.
        """
        variance = self.matrix @ covariance @ self.matrix.T
        scale = np.sqrt(np.abs(np.diag(variance)))
        if not scale.all() or np.linalg.eigvalsh(variance / scale / scale[:, None])[0] < _SINGULAR_EIGENVALUE:
            raise FitError(
                f"The covariance is singular for these {len(variance)} restrictions. A test needs more clusters than "
                "restrictions, and coefficients that rest on more than one cluster."
            )
        return variance


def exact_combination(columns: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    """Return coefficients (k,) that give `target` (n,) from `columns` (n, k) up to rounding, or None if none do."""
    equals_target = (columns == target[:, None]).all(0)
    if equals_target.any():
        return np.eye(len(equals_target))[equals_target.argmax()]

    # Scale the columns, so that their units do not matter. Then scale the rows, so that an outlier does not hide the
    # misfit of the others. Rows of zeros say nothing and are left out.
    table = np.column_stack([columns, target])
    scales = np.where(table.any(0), np.abs(table).mean(0), 1)
    table = table[table.any(1)] / scales
    table /= np.abs(table).max(1, keepdims=True)
    scaled_columns = table[:, :-1]
    scaled_target = table[:, -1]

    coefficients = np.linalg.lstsq(scaled_columns, scaled_target)[0]
    misfit = np.abs(scaled_columns @ coefficients - scaled_target).max()
    if misfit > _EXACT_MISFIT * np.abs(scaled_target).mean():
        return None
    # Columns that take no part get exact zeros, so that rows which tie in the target still tie in the combination.
    coefficients = np.where(np.abs(coefficients) > _EXACT_MISFIT, coefficients, 0)
    return coefficients * scales[-1] / scales[:-1]
