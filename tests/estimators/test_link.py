"""Tests of the link from score to probability that a user's objective or equations imply."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm
from support import MODEL, close, logistic_data, newton_in_numpy
from written_by_a_user import START, deviance, score

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("custom")

X, Y = logistic_data()
Z = np.column_stack([np.ones(120), X])


def copas(theta, x, y):
    flip = jax.nn.sigmoid(theta["flip"]) / 2
    s = theta["b"] + x @ theta["w"]
    return -jnp.log(flip + (1 - 2 * flip) * jax.nn.sigmoid((2 * y - 1) * s))


COPAS = jl.from_objective(copas, START | {"flip": -2}, lambda theta: (theta["b"], theta["w"]))


def test_a_further_unknown_and_the_link_that_it_implies():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(250, 2))
    y = 1.0 * ((4 * x[:, 0] + rng.logistic(size=250) > 0) ^ (rng.uniform(size=250) < 0.1))

    def chances(v):
        return expit(v[1]) / 2 + (1 - expit(v[1])) * expit(v[0] + x @ v[2:])

    want = minimize(lambda v: -np.log(np.abs(1 - y - chances(v))).sum(), [0, -2, 3, 0], tol=1e-10).x
    fit = jl.fit(x, y, COPAS)
    close([fit.theta["b"], fit.theta["flip"], *fit.theta["w"]], want, 1e-5)
    close(fit.predict_proba(x), chances(want), 1e-5)
    each = jl.influence(COPAS, jl.Sample(x, y), x, y, stage="fit").first["flip"]
    close(jl.covariance(fit, x, y, stage="fit")[1, 1], each @ each / 250**2, 1e-9)


def test_a_penalty_in_the_objective_does_not_bend_the_link():
    def probit(theta, x, y):
        return 0.1 * theta[1:] @ theta[1:] - jax.scipy.stats.norm.logcdf((2 * y - 1) * (theta[0] + x @ theta[1:]))

    fit = jl.fit(X, Y, jl.from_objective(probit, np.zeros(3)))
    close(fit.predict_proba(X), norm.cdf(Z @ fit.params), 1e-9)


def ridge_in_reverse(theta, x, y):
    return (score(theta, x, y) + 0.1 * theta)[::-1]


def lopsided(theta, x, y):
    return (1 + 2 * y) * deviance(theta, x, y)


def test_the_link_holds_in_any_order_of_the_equations_or_is_refused():
    fit = jl.fit(X + 3, Y, jl.from_equations(ridge_in_reverse, np.zeros(3)))
    close(fit.log_odds([-3, 0.5, 30]), [-3, 0.5, 30], 1e-9)
    close(jl.fit(X, Y, jl.from_objective(lopsided, START)).log_odds([-3, 0.5]), [-3, 0.5] - np.log(3), 1e-9)

    def half(theta, x, y):
        return (x[0] > 0) * lopsided(theta, x, y)

    with pytest.raises(jl.FitError, match="Pass link="):
        jl.fit(X, Y, jl.from_objective(half, START)).predict(X)
    fit = jl.fit(X, Y, jl.from_objective(half, START, link=lambda s: s - np.log(3)))
    close(fit.predict_proba(X), expit(Z @ fit.params - np.log(3)), 1e-12)


@pytest.mark.parametrize("ridge", [0.0, 0.05])
def test_params_that_are_not_the_score_predict_nothing(ridge):
    def intercept_last(theta, x, y):
        return deviance({"b": theta[2], "w": theta[:2]}, x, y) + ridge * theta[:2] @ theta[:2] / 2

    want = newton_in_numpy(X, Y, ridge=ridge)
    fit = jl.fit(X, Y, jl.from_objective(intercept_last, np.zeros(3)))
    close(fit.params, np.roll(want, -1), 1e-9)
    for use in (fit.predict, fit.predict_proba):
        with pytest.raises(jl.FitError, match="params="):
            use(X)
    fit = jl.fit(X, Y, jl.from_objective(intercept_last, np.zeros(3), lambda theta: jnp.roll(theta, 1)))
    close(fit.predict_proba(X), expit(Z @ want), 1e-9)


def test_params_with_the_wrong_sign_have_no_error_rate():
    estimator = jl.from_objective(lambda theta, x, y: deviance(jax.tree.map(jnp.negative, theta), x, y), START)
    with pytest.raises(jl.FitError, match="does not rise"):
        jl.influence(estimator, MODEL, [1, 1], 1, of=MODEL.error_rate)
