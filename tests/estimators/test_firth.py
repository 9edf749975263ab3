"""Tests of Firth's estimator where its penalised likelihood has several minima."""

import numpy as np
import pandas as pd
import pytest
from support import close

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("regress")


def test_firth_finds_the_lower_of_two_minima():
    rng = np.random.default_rng(1)
    x = rng.normal(size=200)
    z = rng.lognormal(size=200)
    close(
        jl.regress("y ~ x + z", pd.DataFrame({"x": x, "z": z, "y": x > 0}), jl.firth()).params,
        [-0.610, 96.63, 0.772],
        1e-4,
    )
