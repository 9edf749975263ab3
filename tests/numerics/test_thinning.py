"""Tests of thinning, which replaces many rows by a few that carry their total weight."""

import jax
import numpy as np
from support import close, inside_a_kernel

import jaxlogit as jl
from jaxlogit.numerics import thinning


def test_thinning_picks_a_present_row_of_each_residue_and_gives_it_their_weight():
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=500) * (rng.random(500) < 0.1)
    weights[300] = 1e9
    with inside_a_kernel():
        picks, totals = jax.device_get(jax.jit(lambda weights: thinning.thin(weights, 31))(weights))
    close(totals, np.bincount(np.arange(500) % 31, weights), 1e-15)
    assert (picks % 31 == np.arange(31)).all() and ((weights[picks] > 0) == (totals > 0)).all() and 300 in picks


def test_a_gradient_passes_over_the_thinning_of_tall_rows():
    def slope(weights, X, y):
        return jl.fit(X, y, jl.wml(), weights=weights).params[1]

    n = 2**20
    rows = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((n,), (n, 2), (n,))]
    assert jax.eval_shape(jax.grad(slope), *rows).shape == (n,)
