"""Tests of the properties that every estimator must have, such as equivariance and Fisher consistency.

Each test runs once for each entry of `ESTIMATORS`, on seeded data.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import close, grouped, logistic_data

import jaxlogit as jl


def probit_loss(score, y):
    return -jax.scipy.stats.norm.logcdf((2 * y - 1) * score)


NAMED = ["ml", "by", "wml", "wby", "robust", "lda", "robust_lda", "firth", "mqle", "mallows", "cubif", "bednarski"]
ESTIMATORS = {name: getattr(jl, name)() for name in NAMED} | {
    "taper": jl.bednarski(jl.taper(1.5, 3.0), scatter=jl.biweight_s()),
    "score": jl.bednarski_score(h=jnp.tanh),
    "custom": jl.m_estimator(probit_loss, start=None),
}
# Equivariant under shifts, units and order of the columns only.
AXIS_BOUND = {"robust", "bednarski", "taper", "score"}
pytestmark = pytest.mark.parametrize("name", grouped(*ESTIMATORS))


def data(seed):
    X, y = logistic_data(seed, n=80)
    X[:2] = [[-5.0, 3.5], [-4.5, 4.5]]
    y[:2] = 1
    return X, y


def params(name, *args, **options):
    return jl.fit(*args, ESTIMATORS[name], **options).params


def test_equivariance(name):
    for seed in range(3):
        X, y = data(seed)
        rng = np.random.default_rng(seed)
        A = np.array([[0, -1e6], [1e-5, 0]]) if name in AXIS_BOUND else rng.normal(size=(2, 2)) * [1e6, 1e-5]
        shift = rng.normal(size=2) @ A
        moved = params(name, X @ A + shift, y)
        close(np.append(moved[0] + shift @ moved[1:], A @ moved[1:]), params(name, X, y), 1e-7)


def test_label_swap_and_row_order(name):
    for seed in range(3):
        X, y = data(seed)
        order = np.random.default_rng(seed).permutation(80)
        close(params(name, X, 1 - y), -params(name, X, y), 1e-8)
        close(params(name, X[order], y[order]), params(name, X, y), 1e-8)


def test_signs_of_the_columns(name):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.standard_t(3, (60, 2))
        y = X[:, 0] + 2 * rng.logistic(size=60) > 0
        with warnings.catch_warnings(action="ignore", category=jl.RejectionWarning):
            close(params(name, X * [-1, 1], y) * [1, -1, 1], params(name, X, y), 1e-6)


def test_weights_are_row_counts(name):
    for seed in range(3):
        X, y = data(seed)
        counts = np.random.default_rng(seed).integers(0, 4, 80)
        close(params(name, X, y, weights=counts), params(name, X.repeat(counts, 0), y.repeat(counts)), 1e-8)


def test_absent_rows_may_hold_anything(name):
    X, y = data(0)
    junk = np.tile([[np.nan, 1], [np.inf, -1e300], [0.1, 0.2]], (30, 1))
    padded = params(name, np.vstack([junk, X]), np.append(np.full(90, 7), y), weights=np.arange(170) >= 90)
    close(padded, params(name, X, y), 1e-8)


def test_fisher_consistency(name):
    """Each x carries both labels in the model's proportions, so the fit is the truth itself."""
    if name in ("lda", "robust_lda"):  # These need normal classes: a product quadrature rule.
        nodes, weights = np.polynomial.hermite_e.hermegauss(11)
        cloud = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
        X = np.vstack([cloud - [0.5, 0], cloud + [0.5, 0]])
        y = np.repeat([0, 1], 121)
        counts = 1e9 * np.kron([1, 2], np.outer(weights, weights).ravel())
        close(params(name, X, y, weights=counts), [np.log(2), 1, 0], 1e-7 if name == "lda" else 0.02)
        return
    X = data(0)[0]
    truth = np.array([-0.7, 1.0, 0.5])
    scores = truth[0] + X @ truth[1:]
    chance = np.asarray(jax.scipy.stats.norm.cdf(scores), float) if name == "custom" else 1 / (1 + np.exp(-scores))
    found = params(name, np.vstack([X, X]), np.repeat([1, 0], 80), weights=1e7 * np.append(chance, 1 - chance))
    close(found, truth, 1e-6)


def test_influence_has_mean_zero_and_gives_the_covariance(name):
    X, y = data(0)
    first = jl.influence(ESTIMATORS[name], jl.Sample(X, y), X, y).first
    close(first.mean(0), np.zeros(3), 1e-7)
    if name not in ("firth", "mallows", "cubif", "taper", "score"):  # Standard errors fix their nuisance.
        close(jl.covariance(jl.fit(X, y, ESTIMATORS[name]), X, y, kind="sandwich"), first.T @ first / 80**2, 1e-7)


def test_no_fit_is_named(name):
    X, y = data(0)
    with pytest.raises(jl.FitError, match="collinear"):
        params(name, X[:, [0, 0]] * [1, 3], y)
    with pytest.raises(jl.FitError, match=r"constant: X\[:, 1\]"):
        params(name, X * [1, 0] + 5, y)
    if name not in ("lda", "robust_lda", "firth"):
        with pytest.raises(jl.FitError, match="separated"):
            params(name, X, X[:, 1] > 0)


def test_dummies_stay_out_of_the_distances(name):
    X, y = logistic_data(1)
    fit = jl.fit(np.column_stack([X[:, 0], X[:, 1] > 0.6]), y, ESTIMATORS[name])
    assert not fit.distance_columns[1]
    assert fit.kept.mean() > 0.9
    assert np.sign(fit.coef).tolist() == [1, -1]


def test_derivatives_in_a_batch_with_a_failed_member(name):
    """Forward over reverse mode, against the influence engine and against differences of refits."""
    X, y = data(0)
    point = np.array([-1.0, 0.6])
    readout = np.array([0.3, 1.0, -0.7])
    direction = np.random.default_rng(0).normal(size=X.shape)

    def slopes(at, X):
        def value(at):
            sample = jl.contaminate(jl.Sample(X + at[1] * direction, y), point, 1, at[0])
            fit = jl.functional(ESTIMATORS[name], sample)
            return fit.params @ readout, fit

        gradient, fit = jax.grad(value, has_aux=True)(at)
        return gradient, (gradient, fit.params, fit.status)

    with jax.enable_x64(True):
        batch = jax.jit(jax.vmap(jax.jacfwd(slopes, has_aux=True), (None, 0)))
        hessians, (gradients, found, status) = jax.device_get(batch(jnp.zeros(2), np.stack([X, X[:, [0, 0]]])))
    assert status[0] == 0 != status[1]
    assert all(np.isnan(values[1]).all() for values in (found, gradients, hessians))
    engine = jl.influence(ESTIMATORS[name], jl.Sample(X, y), point, 1)
    close([gradients[0, 0], hessians[0, 0, 0]], [engine.first @ readout, engine.second @ readout], 1e-7)
    low, middle, high = (params(name, X + step * direction, y) @ readout for step in (-1e-4, 0, 1e-4))
    close(found[0] @ readout, middle, 1e-8)
    close(gradients[0, 1], (high - low) / 2e-4, 1e-5)
    close(hessians[0, 1, 1], (high - 2 * middle + low) / 1e-8, 2e-2)
