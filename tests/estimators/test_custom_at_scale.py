"""Tests of a user's objective on data so large that the search reuses its Hessians and checks only a few rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("custom at scale")

X, Y = logistic_data(n=1500, p=20)
X = 3 + X * np.logspace(-1, 1, 20)
Z = np.column_stack([np.ones(len(Y)), X])


def fitted(ridge, weights=None, y=Y):
    def loss(theta, x, y):
        s = theta[0] + x @ theta[1:]
        return jax.nn.softplus(s) - y * s + ridge * theta[1:] @ theta[1:] / 2

    return jl.fit(X, y, jl.from_objective(loss, np.zeros(21)), weights=weights).params


def test_a_fit_and_its_derivatives_match_the_formulas():
    ridge = 0.02
    params = newton_in_numpy(X, Y, ridge=ridge)
    F = expit(Z @ params)
    slopes_only = np.append(0, np.ones(20))
    inverse = np.linalg.inv((Z.T * F * (1 - F)) @ Z / len(Y) + ridge * np.diag(slopes_only))
    first = -inverse @ (slopes_only * params)
    second = -inverse @ (Z.T @ (F * (1 - F) * (1 - 2 * F) * (Z @ first) ** 2) / len(Y) + 2 * slopes_only * first)
    close(fitted(ridge), params, 1e-8)
    with jax.enable_x64(True):
        value_and_slope = jax.value_and_grad(lambda ridge: fitted(ridge)[1])
        _, (got_first, got_second) = jax.jit(lambda ridge: jax.jvp(value_and_slope, (ridge,), (1.0,)))(ridge)
    close(got_first, first[1], 1e-8)
    close(got_second, second[1], 1e-7)


def test_a_failed_member_leaves_the_gradient_of_the_others():
    def first_slopes(ridge):
        return jax.vmap(lambda y: fitted(ridge, y=y)[1])(np.stack([Y, 0 * Y]))

    with jax.enable_x64(True):
        sound, failed = jax.jit(jax.jacrev(first_slopes))(0.02)
    step = 1e-6
    close(sound, np.subtract(*(newton_in_numpy(X, Y, ridge=0.02 + h)[1] for h in (step, -step))) / (2 * step), 1e-6)
    assert np.isnan(failed)


def test_a_rare_dummy_that_separates_is_refused_in_any_units():
    """Theta has no score, and its steps are tiny. The dummy's two rows are not among the few that are checked first."""

    def loss(theta, x, y):
        s = 1e7 * (theta @ x)
        return jax.nn.softplus(s) - y * s

    estimator = jl.from_objective(loss, np.zeros(3))
    x, y = logistic_data(n=3000)
    rare = np.flatnonzero(y)[[5, 700]]
    dummy = np.isin(np.arange(3000), rare)
    with pytest.raises(jl.FitError, match="no regular solution"):
        jl.fit(np.column_stack([x, dummy]), y, estimator)
    dummy[np.flatnonzero(1 - y)[9]] = True
    with_dummy = np.column_stack([x, dummy])
    close(1e7 * jl.fit(with_dummy, y, estimator).theta, newton_in_numpy(with_dummy, y, intercept=False)[1:], 1e-8)


def test_a_gradient_that_jumps_is_refused():
    def truncated(theta, x, y):
        s = theta[0] + x @ theta[1:]
        return jnp.minimum(jax.nn.softplus(s) - y * s, 2.5)

    with pytest.raises(jl.FitError, match="jumps"):
        jl.fit(X, Y, jl.from_objective(truncated, newton_in_numpy(X, Y)))


def test_a_saddle_is_refused():
    """From a start of zero, the gradient in theta[1] stays zero while its curvature turns negative."""

    def loss(theta, x, y):
        return (theta[0] - y) ** 2 / 2 + theta[1] ** 2 * (0.25 - theta[0]) + theta[1] ** 4 + theta[2] ** 2

    with pytest.raises(jl.FitError):
        jl.fit(logistic_data(n=12000)[0], np.arange(12000) % 2, jl.from_objective(loss, np.zeros(3)))
