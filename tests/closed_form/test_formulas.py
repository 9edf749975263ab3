"""Tests that the closed form of IF2 and the general computation agree, in value and in gradient."""

import jax
import numpy as np
import pytest
from populations import random_model
from support import MODEL, close

import jaxlogit as jl

EITHER = jl.by(leverage=jl.leverage(centres="either"))


@pytest.mark.parametrize(("p", "name"), [(50, "wby"), (50, "mqle"), (2, "robust"), (2, "either"), (3, "robust_lda")])
def test_closed_form_agrees_with_a_full_covariance(p, name):
    for seed in range(2):
        model = random_model(p, seed)
        estimator = EITHER if name == "either" else getattr(jl, name)()
        x, y = model.sample(30, seed)
        surface = jl.influence(estimator, model, x, y, of=model.error_rate).second
        close(surface, jl.closed_form.error_rate_if2(estimator, model, x, y), 1e-8)
        assert surface.min() > -1e-9 and surface.max() > 0


@pytest.mark.xdist_group("population")
def test_gradients_in_the_model_the_constant_and_the_point():
    def if2(at):
        model = jl.NormalModel.canonical(2, at[0], at[1])
        return jl.influence(jl.by(at[2]), model, at[3:], 1, of=model.error_rate).second

    def closed(at):
        return jl.closed_form.error_rate_if2(jl.by(at[2]), jl.NormalModel.canonical(2, at[0], at[1]), at[3:], 1)

    at = np.array([2.0, 0.3, 0.6, -1.0, 0.5])
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(if2))(at)
    close(gradient, [(closed(at + step) - closed(at - step)) / 2e-5 for step in 1e-5 * np.eye(5)], 1e-7)


@pytest.mark.xdist_group("population")
@pytest.mark.parametrize("name", ["ml", "wby"])
def test_large_grids_of_any_shape(name):
    grid = np.random.default_rng(0).uniform(-4, 4, (3, 150, 100, 2))
    estimator = getattr(jl, name)()
    labels = np.arange(100) % 2
    surface = jl.influence(estimator, MODEL, grid, labels, of=MODEL.error_rate)
    assert surface.first.shape == (3, 150, 100)
    close(surface.second, jl.closed_form.error_rate_if2(estimator, MODEL, grid, labels), 1e-8)
