"""Tests that columns with too many ties are left out of the robust distances."""

import numpy as np
import pytest
from support import logistic_data

import jaxlogit as jl

X, Y = logistic_data()


@pytest.mark.xdist_group("tall")
def test_tied_columns_are_found_across_blocks():
    X, y = logistic_data(n=60_001, p=6)
    X[-30_001:, 0] = 7
    X[-30_000:, 1] = 7
    X[:, 2] = np.arange(60_001) > 30_000
    assert jl.fit(X, y, jl.wml()).distance_columns.tolist() == [False, True, False, True, True, True]


@pytest.mark.xdist_group("wml")
def test_a_column_that_mostly_repeats_another_stays_out_of_the_distances():
    X, y = logistic_data(n=200)
    X[:170, 1] = X[:170, 0]
    assert jl.fit(X, y, jl.wml()).distance_columns.tolist() == [True, False]


@pytest.mark.xdist_group("ml")
def test_a_named_column_that_the_distances_leave_out_is_reported():
    with pytest.warns(UserWarning, match=r"distance_columns in X\[:, 1\]"):
        jl.fit(np.column_stack([X[:, 0], X[:, 1] > 0]), Y, jl.wml(), distance_columns=[0, 1])
