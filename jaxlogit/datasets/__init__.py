"""The two data sets that the papers analyse."""

from importlib.resources import files

import numpy as np

__all__ = ["leukemia", "vaso"]


def _table(name: str) -> np.ndarray:
    return np.loadtxt(files(__name__).joinpath(name).read_text().splitlines(), delimiter=",", skiprows=1)


def vaso() -> tuple[np.ndarray, np.ndarray]:
    """Vasoconstriction in 39 trials: X holds the log volume and the log rate of inspired air.

    The measurements are from D. J. Finney (1947), Biometrika 34, 320-334, in the row order of R's
    robustbase. The rate in row 31, counting from 0, is 0.03; some copies have 0.3.
    """
    table = _table("vaso.csv")
    return np.log(table[:, :2]), table[:, 2].astype(int)


def leukemia() -> tuple[np.ndarray, np.ndarray]:
    """33 leukemia patients: X holds the AG test and the white cell count in thousands.

    y is survival beyond 52 weeks. The measurements are from P. Feigl and M. Zelen (1965),
    Biometrics 21, 826-838, in the row order of R's MASS.
    """
    table = _table("leukemia.csv")
    return table[:, [1, 0]], table[:, 3].astype(int)
