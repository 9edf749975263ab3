"""Tests that the solver copes with extreme offsets, or names them as the cause of its failure."""

import numpy as np
import pytest
from scipy.special import expit
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl


def test_offsets_in_the_thousands():
    """The loss is nearly piecewise linear, so that good steps overshoot by far."""
    rng = np.random.default_rng(165)
    X = rng.normal(size=(50, 3))
    y = rng.random(50) < expit(X[:, 0])
    offset = np.append(3000 * rng.normal(size=4), np.zeros(46))
    Z = np.column_stack([np.ones(50), X])
    close(Z.T @ (y - expit(offset + Z @ jl.fit(X, y, jl.ml(), offset=offset).params)), np.zeros(4), 1e-9)


def test_a_rare_level_comes_back_from_a_step_that_throws_it_far_out():
    """The level's rows start with no curvature, and the first step gains enough elsewhere to be taken."""
    for seed in range(20):
        X, y = logistic_data(seed, n=50, p=3)
        X[:, 2] = np.arange(50) < 3
        y[:2] = (0, 1)
        weights = np.where(X[:, 2], 1e-5, 1)
        offset = -10 * X[:, 2]
        params = jl.fit(X, y, jl.ml(), weights=weights, offset=offset).params
        close(params - [0, 0, 0, 10], newton_in_numpy(X, y, weights), 1e-8)


@pytest.mark.parametrize("code", [99999, -1e12])
def test_one_wild_offset_acts_as_any_that_saturates_its_row(code):
    X, y = logistic_data(n=50, p=3)
    first = np.arange(50) == 0
    close(
        jl.fit(X, y, jl.ml(), offset=code * first).params,
        newton_in_numpy(X, y, offset=40 * np.sign(code) * first),
        1e-9,
    )


def test_an_exposure_without_its_logarithm_is_named():
    X, y = logistic_data(n=50, p=3)
    with pytest.raises(jl.FitError, match="offset lies up to .* logarithm"):
        jl.fit(X, y, jl.ml(), offset=np.random.default_rng(0).lognormal(12, 1, 50))
