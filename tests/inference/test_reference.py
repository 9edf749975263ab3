"""Tests of the tail probability of a weighted sum of χ² variables, against cases with a closed form."""

import numpy as np
import pytest
from scipy.stats import chi2
from support import close

from jaxlogit.inference.reference import weighted_tail

pytestmark = pytest.mark.xdist_group("regress")


def test_the_tail_of_a_weighted_chi_square():
    for df, bound in [(1, 1e-6), (1, 3.0), (2, 500.0), (7, 0.5), (300, 100.0), (300, 400.0)]:
        close(weighted_tail(np.full(df, 0.3), 0.3 * bound) / chi2.sf(bound, df), 1, 1e-9)
    # Two χ²₂ are two exponentials.
    close(weighted_tail(np.array([3.0, 3, 1, 1]), 20), 1.5 * np.exp(-20 / 6) - 0.5 * np.exp(-10), 1e-12)
