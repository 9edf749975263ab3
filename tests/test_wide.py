"""Derivatives where a scatter's unknowns are too many for a dense Jacobian."""

import jax
import numpy as np
import pytest
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl
from jaxlogit.analysis.influence import wide

pytestmark = pytest.mark.xdist_group("wide")


def test_influence_and_covariance_in_many_columns_match_refits(monkeypatch):
    monkeypatch.setattr(wide, "_MOST_NUISANCE", 100)  # Ten columns then take the matrix-free way.
    (X, y), estimator, step = logistic_data(n=250, p=10), jl.robust_lda(), 2e-5
    weights = np.eye(len(y))[3]

    def refit(eps):
        return jl.fit(X, y, estimator, weights=1 - eps + eps * len(y) * weights).params

    below, middle, above = map(refit, (-step, 0, step))
    first, second, *_ = jl.influence(estimator, jl.Sample(X, y), X, y)
    close(first[3], (above - below) / (2 * step), 1e-5)
    close(second[3], (above - 2 * middle + below) / step**2, 1e-3)
    close(jl.covariance(jl.fit(X, y, estimator), X, y), first.T @ first / len(y) ** 2, 1e-8)


def test_a_wide_fit_is_exact_even_where_float32_cannot_tell_its_columns_apart():
    X, y = logistic_data(n=2000, p=70)
    X /= 3
    want = newton_in_numpy(X, y)
    close(jl.fit(X, y, jl.ml()).params, want, 1e-9)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    close(jl.fit(X, y, jl.ml()).params[2] * 1e-4, want[2], 1e-7)
    X[:, 1] = X[:, 0]
    with pytest.raises(jl.FitError, match="collinear"):
        jl.fit(X, y, jl.ml())


def test_a_jacobian_that_cannot_fit_in_memory_is_refused_before_it_compiles():
    X, y = logistic_data(n=400, p=150)
    with pytest.raises(jl.FitError, match="dense Jacobian in 11627 unknowns"):
        jax.eval_shape(jax.grad(lambda w: jl.fit(X, y, jl.firth(), weights=w).params[0]), np.ones(len(y)))
