"""Tests of `soft=True`, with which y is the probability of the event and not a label."""

import jax
import numpy as np
import pytest
from scipy.special import expit
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl

X, Y = logistic_data()
SOFT = np.where(np.arange(120) < 10, Y, expit(X[:, 0] + np.random.default_rng(1).normal(size=120)))
Z = np.column_stack([np.ones(120), X])
pytestmark = pytest.mark.xdist_group("soft targets")


@pytest.mark.parametrize("name", ["ml", "wby", "robust", "lda"])
def test_a_row_counts_for_both_classes(name):
    estimator = getattr(jl, name)()
    x = np.vstack([[[40.0, 0]], X[1:]])
    fit = jl.fit(x, SOFT, estimator, soft=True)
    twice = jl.fit(np.vstack([x, x]), np.repeat([1, 0], 120), estimator, weights=np.append(SOFT, 1 - SOFT))
    close(fit.params, twice.params, 1e-8)
    assert fit.kept.shape == (120,) and fit.kept[0] == (name in ("ml", "lda"))


def test_the_derivative_in_the_targets_is_right_at_zero_and_one_too():
    F = expit(Z @ newton_in_numpy(X, SOFT))
    with jax.enable_x64(True):
        slopes = jax.jit(jax.jacrev(lambda y: jl.fit(X, y, jl.ml(), soft=True).params))(SOFT)
    close(slopes, np.linalg.solve((Z.T * F * (1 - F)) @ Z, Z.T), 1e-9)


def test_errors_influence_and_deletion_take_a_row_as_one():
    """The covariance is that of Papke and Wooldridge's fractional logit."""
    fit = jl.fit(X, SOFT, jl.ml(), soft=True)
    sample = jl.Sample(X, SOFT, soft=True)
    F = expit(Z @ newton_in_numpy(X, SOFT))
    each = np.linalg.solve((Z.T * F * (1 - F)) @ Z, Z.T * (SOFT - F))
    close(jl.covariance(fit, X, SOFT), each @ each.T, 1e-9)
    close(jl.influence(jl.ml(), sample, X, SOFT).first, 120 * each.T, 1e-8)
    close(jl.leave_one_out(jl.ml(), sample)[50], newton_in_numpy(X, SOFT, np.arange(120) != 50), 1e-5)


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (np.where(np.arange(120) == 7, 1.2, SOFT), "between 0 and 1.* rows 7"),
        (np.zeros(120), "one class"),
        (1.0 * (X[:, 0] > 0), "separated"),
    ],
)
def test_bad_targets_are_named(y, words):
    with pytest.raises(jl.FitError, match=words):
        jl.fit(X, y, jl.ml(), soft=True)


def test_a_wild_offset_is_named_with_soft_targets_too():
    X, _ = logistic_data()
    targets = np.random.default_rng(0).random(len(X))
    with pytest.raises(jl.FitError, match="An offset is in log odds"):
        jl.fit(X, targets, jl.ml(), soft=True, offset=np.resize([1e6, -1e6], len(X)))
