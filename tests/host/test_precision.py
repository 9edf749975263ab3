"""Tests that a result has the precision of the data: float64 for NumPy arrays, and a JAX array's own otherwise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import close, grouped, logistic_data, newton_in_numpy

import jaxlogit as jl

X, Y = logistic_data()


@pytest.mark.parametrize("name", grouped("ml", "robust"))
def test_precision_follows_the_input(name):
    X, y = logistic_data()
    estimator = getattr(jl, name)()
    X = X * [1e3, 1e-2] + [5e3, 0]
    double = jl.fit(X, y, estimator)
    single = jl.fit(jnp.asarray(X), jnp.asarray(y), estimator)
    assert isinstance(double.params, np.ndarray) and double.params.dtype == np.float64
    assert isinstance(single.params, jax.Array) and single.params.dtype == np.float32
    assert not jax.config.jax_enable_x64
    close(single.params / double.params, np.ones(3), 1e-4)


def test_a_float32_surface():
    model = jl.NormalModel.canonical(2, 2.0, 0.3)
    x = logistic_data()[0]
    single = jl.influence(jl.by(), model, jnp.asarray(x), 1, of=model.error_rate).second
    assert single.dtype == np.float32
    close(single, jl.closed_form.error_rate_if2(jl.by(), model, x, 1), 1e-4)


@pytest.mark.xdist_group("ml")
def test_jax_labels_and_constants_do_not_round_numpy_data():
    stamps = X * [100, 1] + [1.7e9, 0]
    want = newton_in_numpy(X, Y)[1:] / [100, 1]
    ones = jax.numpy.ones(120)
    for fit in (
        jl.fit(stamps, jax.numpy.asarray(Y), jl.ml(), weights=ones),
        jl.fit(stamps, Y, jl.ml(ridge=jax.numpy.float32(0))),
    ):
        assert fit.params.dtype == np.float64
        close(fit.coef, want, 1e-7)
