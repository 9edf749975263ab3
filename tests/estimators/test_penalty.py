"""Tests of a ridge penalty that has its own size for each slope."""

import jax
import numpy as np
import pytest
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl


@pytest.mark.xdist_group("ml")
def test_a_ridge_for_each_slope():
    X, y = logistic_data()
    ridge = np.array([0.0, 0.3])
    close(jl.fit(X, y, jl.ml(ridge=list(ridge))).params, newton_in_numpy(X, y, ridge=ridge), 1e-10)
    with jax.enable_x64(True):
        slopes = jax.jit(jax.jacrev(lambda ridge: jl.fit(X, y, jl.ml(ridge=ridge)).params))(ridge + 0.1)
    steps = [newton_in_numpy(X, y, ridge=ridge + 0.1 + step) for step in 1e-6 * np.vstack([np.eye(2), -np.eye(2)])]
    close(slopes.T, (np.array(steps[:2]) - steps[2:]) / 2e-6, 1e-7)
    assert jl.fit(X, X[:, 1] > 0, jl.ml(ridge=ridge)).ok
    with pytest.raises(jl.FitError, match=r"separated.* X\[:, 0\],"):
        jl.fit(X, X[:, 0] > 0, jl.ml(ridge=ridge))
    with pytest.raises(jl.FitError, match="each of the 2 slopes"):
        jl.fit(X, y, jl.ml(ridge=[0.1, 0.1, 0.1]))
