"""Tests that the subsample for a scatter's search depends on the rows' values, and not on their layout."""

import warnings

import jax
import numpy as np
import pytest
from support import close, inside_a_kernel

import jaxlogit as jl
from jaxlogit.distributions.rows import Rows
from jaxlogit.estimators.scatter.subsample import subsample_by_value
from jaxlogit.numerics.ties import Ranges

ROWS = 3000
PICKS = 200
COLUMNS = {
    "continuous": lambda rng: rng.lognormal(size=(ROWS, 3)),
    "ratings": lambda rng: 1.0 * rng.poisson([2, 3, 5], (ROWS, 3)),
    "wild on both sides": lambda rng: np.vstack(
        [[[1e150] * 3, [-1e149, -3e149, -5e149]], rng.normal(size=(ROWS - 2, 3))]
    ),
}


@jax.jit
def _subsample(X, y, weights):
    return subsample_by_value(Rows(X, y, weights), np.ones(3, bool), Ranges.of(X, weights), PICKS)


def subsample(X, y, weights=None):
    """The picks as a table of cells, label and weight."""
    with inside_a_kernel():
        few = jax.device_get(_subsample(X, y, np.ones(ROWS) if weights is None else weights))
    return np.column_stack([few.X, few.y, few.weights])


@pytest.mark.parametrize("kind", COLUMNS)
def test_any_order_units_signs_and_labels_give_the_same_picks(kind):
    rng = np.random.default_rng(0)
    X = COLUMNS[kind](rng)
    y = 1.0 * (rng.random(ROWS) < 0.3)
    order = rng.permutation(ROWS)
    picks = subsample(X, y)
    assert len(np.unique(picks, axis=0)) > PICKS / 2
    assert (subsample(X[order], y[order]) == picks).all()

    units = np.array([-2.54, 1e-3, -7])
    columns = [2, 0, 1]
    other = np.roll(subsample((X * units + 11)[:, columns], 1 - y), PICKS // 2, axis=0)
    np.testing.assert_allclose(other[:, :3], (picks[:, :3] * units + 11)[:, columns])
    assert (other[:, 4] == picks[:, 4]).all()


def test_a_symmetric_grid_gives_the_same_picks_in_any_order():
    rng = np.random.default_rng(0)
    X = np.resize(np.indices((9, 9, 9)).reshape(3, -1).T - 4.0, (ROWS, 3))
    y = 1.0 * (np.arange(ROWS) // 729 % 2)
    weights = 1.0 * (np.arange(ROWS) < 4 * 729)
    order = rng.permutation(ROWS)
    assert (subsample(X[order], y[order], weights[order]) == subsample(X, y, weights)).all()


def test_copies_of_a_row_keep_their_weight():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 3))
    y = 1.0 * (rng.random(ROWS) < 0.5)
    X[:600] = 5
    y[:600] = 1
    picks = subsample(X, y)
    close(picks[picks[:, 0] == 5, 4].sum(), 600, 1e-12)
    close(picks[:, 4].sum(), ROWS, 0.01)
    close(subsample(X, y, np.r_[600.0, np.zeros(599), np.ones(ROWS - 600)]), picks, 1e-12)


def test_a_few_present_rows_are_all_picked():
    rng = np.random.default_rng(0)
    X = np.full((ROWS, 3), np.nan)
    y = 1.0 * (rng.random(ROWS) < 0.5)
    X[::40] = rng.normal(size=(75, 3))
    picks = subsample(X, y, 1.0 * np.isfinite(X[:, 0]))
    values, which = np.unique(picks[:, 0], return_inverse=True)
    assert (values == np.sort(X[::40, 0])).all()
    close(np.bincount(which, picks[:, 4]), np.ones(75), 1e-12)


@pytest.mark.parametrize("name", ["wby", "mallows"])
def test_a_fit_between_two_scatter_minima_is_the_same_in_any_order(name):
    rng = np.random.default_rng(0)
    estimator = getattr(jl, name)()
    for _ in range(30):
        X = rng.normal(size=(1000, 3))
        bad = rng.integers(80, 260)
        order = rng.permutation(1000)
        y = X @ [1, -1, 0.5] + rng.logistic(size=1000) > 0
        X[:bad] = 0.3 * rng.normal(size=(bad, 3)) + [rng.uniform(4, 14), 0, 0]
        y[:bad] = 0
        with warnings.catch_warnings(action="ignore", category=jl.RejectionWarning):
            close(jl.fit(X[order], y[order], estimator).params, jl.fit(X, y, estimator).params, 1e-8)
