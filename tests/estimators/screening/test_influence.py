"""Tests of how the rows that the default sets aside shape its influence, and its limit at a population."""

import jax
import numpy as np
import pytest
from support import MODEL, close, lattice, logistic_data

import jaxlogit as jl
from jaxlogit.laws import Mixture, Normal


@pytest.mark.xdist_group("robust")
def test_influence_at_a_sample_ends_at_the_gap():
    sample = jl.Sample(*logistic_data(n=80))
    near, far = jl.influence(jl.robust(), sample, [[1.0, 2.0], [12.0, 20.0]], 0).first
    close(near, jl.influence(jl.by(), sample, [1.0, 2.0], 0).first, 1e-9)
    assert not far.any()


@pytest.mark.xdist_group("robust")
@pytest.mark.parametrize(
    ("x", "eps", "kept"),
    [([-1.5, 2.0], 0.06, True), ([-5, 3], 0.01, True), ([-4, 0], 0.05, False), ([0, 9], 0.01, False)],
)
def test_the_functional_is_the_limit_of_samples(x, eps, kept):
    population, sample = (jl.contaminate(d, x, 1, eps) for d in (MODEL, lattice()))
    found = jl.functional(jl.robust(), population).params
    fit = jl.functional(jl.robust(), sample)
    assert fit.kept[-1] == kept
    close(found, fit.params, 2e-3)
    close(found, jl.functional(jl.by(), population).params if kept else MODEL.params, 1e-9)


@pytest.mark.xdist_group("robust")
def test_the_functional_has_the_influence_as_its_derivative_however_far_out():
    def params(eps):
        return jl.functional(jl.robust(), jl.contaminate(MODEL, [0.3, 50.0], 1, eps)).params

    with jax.enable_x64(True):
        slope = jax.jit(jax.jacfwd(params))
        at_zero, beyond_a_gap = jax.device_get((slope(0.0), slope(0.01)))
    close(at_zero, jl.closed_form.params_if(jl.by(), MODEL, [0.3, 50.0], 1), 1e-8)
    close(beyond_a_gap, np.zeros(3), 1e-9)


@pytest.mark.xdist_group("any population")
def test_the_default_has_no_influence_where_it_trims_a_density():
    population = jl.Population(Normal(-1, 1), Mixture([Normal(1, 1), Normal(-30, 1)], [0.9, 0.1]))
    close(jl.functional(jl.robust(), population).params, [np.log(0.9), 2], 1e-3)
    with pytest.raises(jl.FitError, match="trims the tails"):
        jl.influence(jl.robust(), population, 0.0, 1)
