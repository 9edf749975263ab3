"""Tests of the default estimator with a lasso, which screens the rows along a pilot fit."""

import jax
import numpy as np
import pytest
from sparse import by_slope, optimality_gap, sparse_data

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("robust lasso")

SHAPES = [(200, 12), (200, 400)]


def with_outliers(X, y, distance):
    """Move a twentieth of the rows far out in the five columns that matter, and give them the unlikely label."""
    X, y = X.copy(), y.copy()
    X[:10, :5] -= distance * np.array([1, -1, 1, 1, -1])
    y[:10] = 1
    return X, y


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(4))
def test_clean_rows_stay_and_far_ones_go(shape, seed):
    X, y = sparse_data(seed, *shape)
    assert jl.fit(X, y, jl.robust(lasso=0.015)).kept.all()
    X, y = with_outliers(X, y, 25)
    fit = jl.fit(X, y, jl.robust(lasso=0.015))
    assert list(fit.set_aside()) == list(range(10))
    assert optimality_gap(fit.params, X, y, 0.015, slope=by_slope, weights=fit.kept) < 1e-8


def test_rows_that_are_far_only_in_the_columns_that_matter():
    X, y = with_outliers(*sparse_data(0, 200, 400), 12)
    assert not jl.fit(X, y, jl.robust(lasso=0.015)).kept[:10].any()


def test_clean_counts_in_many_columns_lose_few_rows():
    X, y = sparse_data(0, 200, 400)
    rng = np.random.default_rng(0)
    X[:, 5:] = rng.poisson(rng.gamma(0.3, size=(200, 395)))
    assert jl.fit(X, y, jl.robust(lasso=0.015)).kept.mean() >= 0.99


@pytest.mark.parametrize("shape", SHAPES)
def test_the_order_of_rows_and_the_coding_do_not_matter(shape):
    X, y = with_outliers(*sparse_data(5, *shape), 12)
    fit = jl.fit(X, y, jl.robust(lasso=0.015))
    other = jl.fit(7 - X[::-1], 1 - y[::-1], jl.robust(lasso=0.015))
    assert (fit.kept == other.kept[::-1]).all()
    np.testing.assert_allclose(fit.coef, other.coef, atol=1e-7)


def test_wide_data_need_no_matrix_of_all_columns():
    X = jax.ShapeDtypeStruct((100, 3000), np.float32)
    y = jax.ShapeDtypeStruct((100,), np.float32)
    program = str(jax.make_jaxpr(jax.grad(lambda X, y: jl.fit(X, y, jl.robust(lasso=0.05)).params[1]))(X, y))
    assert "[100,3000]" in program and "3000,300" not in program and "3001,300" not in program


@pytest.mark.parametrize("shape", SHAPES)
def test_the_rows_of_a_rare_dummy_are_not_far_out(shape):
    X, _ = sparse_data(0, *shape)
    X[:, 0] = np.arange(200) < 4
    X[:, 1:] /= 100  # The lasso leaves only the dummy, so all other rows have the same score.
    y = np.maximum(X[:, 0], np.arange(200) % 2 == 0)
    fit = jl.fit(X, y, jl.robust(lasso=0.002))
    assert fit.kept.all() and fit.coef[0] > 0
