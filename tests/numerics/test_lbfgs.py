"""Tests that a fit with `solver="lbfgs"` has the answer, the derivatives and the refusals of Newton's method."""

import jax
import numpy as np
import pytest
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl


def test_lbfgs_has_newtons_answer_and_derivatives():
    X, y = logistic_data(n=60, p=100)

    def slope(ridge):
        return jl.fit(X, y, jl.ml(ridge=ridge, solver="lbfgs")).params[1]

    low, middle, high = (newton_in_numpy(X, y, ridge=0.1 + step)[1] for step in (-1e-6, 0, 1e-6))
    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(slope))
        close(both(0.1), [middle, (high - low) / 2e-6], 1e-7)
        assert np.isnan(both(0.0)).all()


def test_lbfgs_refuses_quasi_separation():
    for seed in range(10):
        X, y = logistic_data(seed)
        X[:, 1] = X[:, 1] > 1
        with pytest.raises(jl.FitError, match="separated"):
            jl.fit(X, np.maximum(y, X[:, 1]), jl.ml(solver="lbfgs"))
