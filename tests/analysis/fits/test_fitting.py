"""Tests of the options of `fit`, and of how it reports a failure under `vmap` and `grad`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl


def test_weights_offset_ridge_and_no_intercept():
    X, y = logistic_data()
    rng = np.random.default_rng(1)
    options = {"weights": rng.uniform(0, 3, len(y)), "offset": rng.normal(size=len(y))}
    for intercept in (True, False):
        fit = jl.fit(X + 2, y, jl.ml(ridge=0.05), intercept=intercept, **options)
        close(fit.params, newton_in_numpy(X + 2, y, ridge=0.05, intercept=intercept, **options), 1e-10)
    close(fit.decision_function(X, offset=options["offset"]), X @ fit.coef + options["offset"], 1e-12)
    with pytest.raises(jl.FitError, match="offset"):
        fit.predict(X)


@pytest.mark.xdist_group("ml")
def test_a_masked_failure_leaves_a_shared_gradient_right():
    X, y = logistic_data()
    Xs = np.stack([X, X, X])
    ys = np.stack([y, X[:, 0] > 0, y])
    Xs[2, 0, 0] = np.nan

    def total(scale, mask):
        fits = jax.vmap(lambda X, y: jl.fit(X.at[:, 1].multiply(scale), y, jl.ml()))(Xs, ys)
        return jnp.where(fits.ok | ~mask, fits.params[:, 2], 0).sum(), fits.status

    slope = jax.jit(jax.grad(total, has_aux=True))
    masked, status = slope(1.0, jnp.array(True))
    unmasked, _ = slope(1.0, jnp.array(False))
    assert status.tolist() == [jl.Status.OK, jl.Status.NO_FINITE_FIT, jl.Status.NON_FINITE]
    close(masked, -newton_in_numpy(X, y)[2], 1e-4)
    assert np.isnan(unmasked)


def test_a_traced_constant_out_of_range_is_a_status():
    fits = jax.vmap(lambda ridge: jl.fit(*logistic_data(), jl.ml(ridge=ridge)))(jnp.array([0.1, -1.0]))
    assert fits.status.tolist() == [jl.Status.OK, jl.Status.OUT_OF_RANGE]
    assert np.isnan(fits.params[1]).all() and np.isnan(fits.leverage_weights[1]).all()


@pytest.mark.xdist_group("ml")
def test_an_empty_batch():
    fits = jax.vmap(lambda X: jl.fit(X, logistic_data()[1], jl.ml()))(jnp.zeros((0, 120, 2)))
    assert fits.params.shape == (0, 3)
