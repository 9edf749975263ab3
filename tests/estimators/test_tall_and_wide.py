"""Tests that ML stays exact, and still refuses data without a fit, with many rows or many columns."""

import numpy as np
import pytest
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl


@pytest.mark.xdist_group("tall")
@pytest.mark.parametrize("kind", ["plain", "sorted", "rare dummy", "rare events", "few present"])
def test_tall_data_are_fitted_exactly(kind):
    X, y = logistic_data(n=60_001, p=6)
    weights = np.ones(60_001)
    if kind == "sorted":
        order = np.lexsort((X[:, 0], y))
        X = X[order]
        y = y[order]
    elif kind == "rare dummy":
        X[:, 2] = 0
        X[1000:1004, 2] = 1
        y[1000:1004] = [0, 1, 1, 0]
    elif kind == "rare events":
        y = y * (np.arange(len(y)) % 2000 == 0)
    elif kind == "few present":
        weights[150:] = 0
    close(jl.fit(X, y, jl.ml(), weights=weights).params, newton_in_numpy(X, y, weights), 1e-8)


@pytest.mark.xdist_group("tall")
def test_tall_data_without_a_fit():
    X, y = logistic_data(n=60_001, p=6)
    X[:, 2] = 0
    X[1000:1003, 2] = 1
    y[1000:1003] = 1
    with pytest.raises(jl.FitError, match=r"separated.* X\[:, 2\],"):
        jl.fit(X, y, jl.ml())
    X[:, 2] = X[:, 0] - X[:, 1]
    with pytest.raises(jl.FitError, match="collinear"):
        jl.fit(X, y, jl.ml())


@pytest.mark.xdist_group("wide")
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
