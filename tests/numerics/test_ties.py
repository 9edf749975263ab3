"""Tests that values which differ only by rounding count as equal wherever ties matter."""

import numpy as np
import pandas as pd
import pytest
from support import close, logistic_data

import jaxlogit as jl


def as_a_change_score(change, rng, before=(3, 9), dtype=np.float64):
    """`after - before`, for measurements with one decimal."""
    start = rng.uniform(*before, len(change)).round(1)
    return ((start + change).round(1).astype(dtype) - start.astype(dtype)).astype(float)


def mostly_constant(seed, share):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=200)
    change = (0.1 * (1 + rng.poisson(share, 200))).round(1)
    return rng, z, change, z + 4 * (change - 0.15) + rng.logistic(size=200) > 0


@pytest.mark.xdist_group("robust")
@pytest.mark.parametrize(
    ("before", "dtype", "tolerance"),
    [((3, 9), np.float64, 1e-9), ((900, 5000), np.float64, 1e-8), ((3, 9), np.float32, 1e-3)],
)
@pytest.mark.parametrize("share", [0.06, 0.2])
def test_the_default_takes_a_change_score_as_the_change(share, before, dtype, tolerance):
    for seed in range(10):
        rng, z, change, y = mostly_constant(seed, share)
        fit = jl.fit(np.column_stack([z, as_a_change_score(change, rng, before, dtype)]), y)
        exact = jl.fit(np.column_stack([z, change]), y)
        assert (fit.kept == exact.kept).all() and fit.distance_columns.tolist() == [True, False]
        close(fit.params, exact.params, tolerance)


@pytest.mark.xdist_group("wby")
@pytest.mark.parametrize("values", [[0.1] * 7 + [0.2, 0.3, 0.4], [0.1, 0.3]])
def test_a_scatter_leaves_out_a_column_that_is_discrete_but_for_rounding(values):
    X, y = logistic_data(n=200)
    rng = np.random.default_rng(1)
    X[:, 1] = np.resize(values, 200)
    noisy = np.column_stack([X[:, 0], as_a_change_score(X[:, 1], rng)])
    fit = jl.fit(noisy, y, jl.wby())
    assert fit.distance_columns.tolist() == [True, False]
    close(fit.params, jl.fit(X, y, jl.wby()).params, 1e-8)


@pytest.mark.xdist_group("robust")
@pytest.mark.parametrize("name", ["ml", "robust"])
def test_a_column_that_is_constant_but_for_rounding_is_refused(name):
    X, y = logistic_data(n=200)
    X[:, 1] = as_a_change_score(np.full(200, 0.1), np.random.default_rng(1))
    with pytest.raises(jl.FitError, match=r"constant: X\[:, 1\]"):
        jl.fit(X, y, getattr(jl, name)())


@pytest.mark.xdist_group("robust")
@pytest.mark.parametrize(("unit", "offset"), [(1, 1.7e9), (1e-9, 0), (1e-3, 1)])
def test_a_real_spread_is_no_rounding_beside_an_offset_or_a_code(unit, offset):
    X, y = logistic_data(n=200)
    moved = X * [1, unit] + [0, offset]
    moved[:3, 1] = -999
    fit = jl.fit(moved, y)
    assert fit.distance_columns.all() and list(fit.set_aside()) == [0, 1, 2]
    close(fit.coef * [1, unit], jl.fit(X[3:], y[3:]).coef, 1e-5)


@pytest.mark.xdist_group("regress")
@pytest.mark.parametrize("values", [[0.1] * 7 + [0.2, 0.3, 0.4], [0.1, 0.3]])
def test_marginal_effects_see_through_rounding(values):
    X, y = logistic_data(n=200)
    frame = pd.DataFrame({"z": X[:, 0], "change": np.resize(values, 200), "y": y})
    noisy = frame.assign(change=as_a_change_score(frame.change.to_numpy(), np.random.default_rng(1)))
    got, want = (jl.regress("y ~ z + change", data, jl.ml()).marginal_effects() for data in (noisy, frame))
    assert list(got.index) == list(want.index)
    close(got, want, 1e-7)
