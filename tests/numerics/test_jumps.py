"""Tests that a user's function is refused if its gradient jumps near the fit, and only then."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("custom")


def truncated(s, y):
    return jnp.minimum(jax.nn.softplus((1 - 2 * y) * s), 2.0)


JUMPS = {
    "objective": jl.from_objective(lambda t, x, y: truncated(t[0] + x @ t[1:], y) + 0.02 * t @ t, np.zeros(3)),
    "loss": jl.m_estimator(truncated, start=None),
    "median": jl.from_equations(lambda median, x, y: (x[0] < median) - 0.5, 0.3),
}


@pytest.mark.parametrize("estimator", JUMPS.values(), ids=JUMPS)
def test_a_gradient_that_jumps_is_refused(estimator):
    for seed in range(10):
        with pytest.raises(jl.FitError, match="jumps"):
            jl.fit(*logistic_data(seed), estimator)


def test_a_jump_that_no_row_is_near_does_no_harm():
    def clipped(theta, x, y):
        return -jnp.log(jnp.clip(jax.nn.sigmoid((2 * y - 1) * (theta[0] + x @ theta[1:])), 1e-7, 1 - 1e-7))

    estimator = jl.from_objective(clipped, np.zeros(3))
    for seed in range(10):
        x = logistic_data(seed)[0]
        y = 1.0 * (6 * x[:, 0] + np.random.default_rng(seed).logistic(size=120) > 0)
        close(jl.fit(x, y, estimator).params, newton_in_numpy(x, y), 1e-4)
