"""Tests of `init=`: a nearby start gives the same answer, and a start chooses among several minima."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import erfc, expit
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl

X, Y = logistic_data()
pytestmark = pytest.mark.xdist_group("warm start")


def by_loss(params, X, y, c=0.5):
    """The mean loss of Croux and Haesbroeck, up to a constant."""
    s = params[0] + X @ params[1:]
    t = np.logaddexp(0, (1 - 2 * y) * s)
    rho = np.where(t <= c, t * np.exp(-(c**0.5)), np.exp(-(c**0.5)) * (2 * (1 + c**0.5) + c))
    rho -= (t > c) * 2 * np.exp(-np.sqrt(t)) * (1 + np.sqrt(t))
    roots = np.sqrt(np.maximum(np.logaddexp(0, [-s, s]), c))
    return np.mean(rho + (expit([s, -s]) * np.exp(-roots) - np.exp(0.25) * np.pi**0.5 / 2 * erfc(roots + 0.5)).sum(0))


@pytest.mark.parametrize("name", ["ml", "by", "wby", "robust", "firth", "lda", "bednarski_score"])
def test_a_nearby_start_gives_the_same_fit(name):
    estimator = jl.bednarski_score(h=jax.numpy.tanh) if name == "bednarski_score" else getattr(jl, name)()
    close(jl.fit(X, Y, estimator, init=jl.fit(X[:90], Y[:90], jl.ml())).params, jl.fit(X, Y, estimator).params, 1e-8)


def test_a_convex_fit_survives_any_start():
    for init in ([0, 0, 0], [900.0, -4e3, 1e5]):
        close(jl.fit(X, Y, jl.ml(), init=init).params, newton_in_numpy(X, Y), 1e-10)
    traced = jax.jit(lambda init: jl.fit(X, Y, jl.ml(), init=init).params)
    close(traced(np.full(3, np.nan)), newton_in_numpy(X, Y), 1e-5)


def test_the_start_chooses_the_basin_and_the_tools_stay_in_it():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.append(np.full(8, -30.0), rng.normal(size=192)), rng.normal(size=200)])
    y = np.append(np.ones(8), 2 * x[8:, 0] + rng.logistic(size=192) > 0)
    fits = [jl.fit(x, y, jl.by(), init=init) for init in ([0, 2, 0], [0, -0.1, 0])]
    assert fits[0].params[1] > 1.5 and fits[1].params[1] < 0.3
    for fit in fits:
        close(fit.params, minimize(by_loss, fit.params + 0.01, (x, y), tol=1e-12).x, 1e-4)
        moved = jl.functional(fit.estimator, jl.contaminate(jl.Sample(x, y), [1, 1], 0, 1e-7)).params
        close(jl.influence(fit.estimator, jl.Sample(x, y), [1, 1], 0).first, (moved - fit.params) / 1e-7, 1e-4)


def test_a_start_at_a_model_of_three_columns():
    at = jl.contaminate(jl.NormalModel([1, 2, 3], [2, 2, 5], np.diag([1, 4, 9.0])), [0, 1, 6], 1, 0.05)
    cold = jl.functional(jl.wml(), at)
    close(jl.functional(jl.wml(), at, init=cold).params, cold.params, 1e-9)


@pytest.mark.parametrize(
    ("estimator", "init", "words"),
    [
        (jl.ml(), [0.0, 1.0], "an intercept and 2 slopes"),
        (jl.ml(), [0.0, np.nan, 1], "init is not finite"),
        (jl.ml(), {"w": 1.0}, "must be a Fit"),
        (jl.by(), [0.0, -1e9, 1e9], "from init"),
    ],
)
def test_a_bad_start_is_named(estimator, init, words):
    with pytest.raises(jl.FitError, match=words):
        jl.fit(X, Y, estimator, init=init)
