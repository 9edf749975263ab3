"""Tests of derivatives where a scatter has too many unknowns for a dense Jacobian."""

import jax
import numpy as np
import pytest
from support import close, logistic_data

import jaxlogit as jl
from jaxlogit.analysis.influence import wide

pytestmark = pytest.mark.xdist_group("wide")


def test_influence_and_covariance_in_many_columns_match_refits(monkeypatch):
    monkeypatch.setenv("JAXLOGIT_CACHE", "off")  # The store cannot see that a constant is patched.
    monkeypatch.setattr(wide, "_MOST_NUISANCE", 100)  # Ten columns then take the matrix-free way.
    X, y = logistic_data(n=250, p=10)
    estimator = jl.robust_lda()
    step = 2e-5
    weights = np.eye(len(y))[3]

    def refit(eps):
        return jl.fit(X, y, estimator, weights=1 - eps + eps * len(y) * weights).params

    below, middle, above = map(refit, (-step, 0, step))
    first, second, *_ = jl.influence(estimator, jl.Sample(X, y), X, y)
    close(first[3], (above - below) / (2 * step), 1e-5)
    close(second[3], (above - 2 * middle + below) / step**2, 1e-3)
    close(jl.covariance(jl.fit(X, y, estimator), X, y), first.T @ first / len(y) ** 2, 1e-8)


def test_a_jacobian_that_cannot_fit_in_memory_is_refused_before_it_compiles():
    X, y = logistic_data(n=400, p=150)
    with pytest.raises(jl.FitError, match="dense Jacobian in 11627 unknowns"):
        jax.eval_shape(jax.grad(lambda w: jl.fit(X, y, jl.firth(), weights=w).params[0]), np.ones(len(y)))
