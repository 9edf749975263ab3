"""Whether some columns are combinations of others."""

import numpy as np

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
