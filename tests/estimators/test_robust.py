"""Tests of the default estimator's fit to the rows that it keeps: its covariance, and when ML stands in for BY."""

import numpy as np
import pytest
from scipy.special import expit
from support import TALL, close, logistic_data, newton_in_numpy

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("robust")


def test_the_covariance_is_the_sandwich_that_the_fit_expects():
    X, y = logistic_data(n=250)
    fit = jl.fit(X, y)
    Z = np.column_stack([np.ones(250), X])
    s = Z @ fit.params
    damping = sum(expit(t) * np.exp(-np.sqrt(np.maximum(np.logaddexp(0, t), 0.5))) for t in (s, -s))
    bread, meat = ((Z.T * expit(s) * expit(-s) * damping**power) @ Z for power in (1, 2))
    close(jl.covariance(fit, X, y), np.linalg.solve(bread, np.linalg.solve(bread, meat).T), 1e-10)


def test_ml_stands_in_where_the_loss_is_flat():
    rng = np.random.default_rng(230)
    X = rng.normal(size=(30, 2))
    y = 1.0 * (X @ [2, 1] + rng.logistic(size=30) > 0)
    for estimator in jl.by(), jl.wby():
        with pytest.raises(jl.FitError, match="no regular minimum"):
            jl.fit(X, y, estimator)
    fit = jl.fit(X, y)
    assert fit.ml_stood_in and fit.kept.all()
    close(fit.params, newton_in_numpy(X, y), 1e-9)
    close(jl.covariance(fit, X, y), jl.covariance(jl.fit(X, y, jl.ml()), X, y), 1e-9)


def test_a_steep_rule_with_many_flipped_labels_is_regular():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(TALL, 2))
    y = (60 * X[:, 0] + rng.logistic(size=TALL) > 0) ^ (rng.random(TALL) < 0.015)
    fit = jl.fit(X, y)
    assert not fit.ml_stood_in and fit.coef[0] > 3 * newton_in_numpy(X, 1.0 * y)[1]


def test_small_samples_neither_explode_nor_fail():
    for seed in range(300):
        X = np.random.default_rng(seed).normal(size=(25, 2))
        y = X @ [2, 1] + np.random.default_rng(seed + 1000).logistic(size=25) > 0
        try:
            likelihood = jl.fit(X, y, jl.ml())
        except jl.FitError:
            continue
        assert np.linalg.norm(jl.fit(X, y).coef) < 6 * np.linalg.norm(likelihood.coef)


def test_by_starts_from_the_rows_that_the_default_keeps():
    X, y = logistic_data(n=250)
    X[:, 1] = np.maximum(X[:, 1] - 0.3, 0)
    y = 1.0 * (X @ [1, -4] + np.random.default_rng(1).logistic(size=250) > 0)
    X[0, 1] = 999
    y[0] = 1
    close(jl.fit(X, y, jl.by()).params, jl.fit(X[1:], y[1:], jl.by()).params, 1e-6)
    assert abs(jl.fit(X, y, jl.by(start=None)).coef[1]) < 0.1
