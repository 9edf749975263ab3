"""Two small, classic data sets for robust logistic regression, which come with the package."""

from importlib.resources import files

import numpy as np

__all__ = ["leukemia", "vaso"]


def _read_csv(name: str) -> np.ndarray:
    """Return the numbers in one of this package's files, without its header."""
    lines = files(__name__).joinpath(name).read_text().splitlines()
    return np.loadtxt(lines, delimiter=",", skiprows=1)


def vaso() -> tuple[np.ndarray, np.ndarray]:
    """Load Finney's 39 trials on whether a breath of air constricts the blood vessels in the skin.

    The measurements are from D. J. Finney (1947), Biometrika 34, 320-334, in the row order of R's
    robustbase. The rate in row 31, counting from 0, is 0.03; some copies have 0.3.

    Returns:
        X (39, 2), with the log volume and the log rate of the inspired air; and y (39,), which is 1 for constriction.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> X.shape, int(y.sum())
        ((39, 2), 20)
    """
    volume, rate, constricted = _read_csv("vaso.csv").T
    return np.log(np.column_stack([volume, rate])), constricted.astype(int)


def leukemia() -> tuple[np.ndarray, np.ndarray]:
    """Load Feigl and Zelen's data on the survival of 33 leukemia patients.

    The measurements are from P. Feigl and M. Zelen (1965), Biometrics 21, 826-838, in the row order of R's MASS.

    Returns:
        X (33, 2), with the result of the AG test as 0 or 1 and the white cell count in thousands; and y (33,), which is
        1 for survival beyond 52 weeks.

    Example:
        >>> X, y = jaxlogit.datasets.leukemia()
        >>> X.shape, int(y.sum())
        ((33, 2), 11)
    """
    table = _read_csv("leukemia.csv")  # The white cell count, the AG test, the weeks survived, and the label.
    return table[:, [1, 0]], table[:, 3].astype(int)
