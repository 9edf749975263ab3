"""Tests of Bednarski's estimators with a region or a score function that the user chooses."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl


def test_an_even_h_fails_on_symmetric_data():
    X, y = logistic_data()
    estimator = jl.bednarski_score(h=jnp.square, scatter=jl.fixed_scatter([0, 0], np.eye(2)), shift=False)
    with pytest.raises(jl.FitError, match="even h"):
        jl.fit(np.vstack([X, -X]), np.append(y, 1 - y), estimator)


def test_a_users_region_is_ml_on_the_rows_inside():
    X, y = logistic_data()
    fit = jl.fit(X, y, jl.bednarski(lambda z: z[0] < 1, scatter=jl.fixed_scatter([0.2, 0], np.diag([2.25, 1]))))
    close(fit.params, newton_in_numpy(X, y, X[:, 0] < 1.7), 1e-9)
