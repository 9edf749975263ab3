"""Weighted order statistics and thinning, against NumPy."""

import jax
import numpy as np
import pytest
from support import close, inside_a_kernel

import jaxlogit as jl
from jaxlogit.numerics import thinning
from jaxlogit.numerics.blocks import sum_in_blocks
from jaxlogit.numerics.weighted import median, quantile


@jax.jit
def statistics(X, weights):
    return median(sum_in_blocks(lambda X: X.T, X, weights, X.shape[1]), weights.sum()), quantile(X.T, weights, 0.75)


@pytest.mark.parametrize("n", [20, 60_000])
def test_medians_and_quantiles_are_exact(n):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        z, counts = rng.normal(size=n), rng.integers(0, 3, n)
        X = np.column_stack([z, np.exp(9 * z), z > 0, np.minimum(z, 0), z.round(), np.where(z > 1.5, 1e150, z)])
        with inside_a_kernel():
            middle, upper = jax.device_get(statistics(X, 1.0 * counts))
        assert (middle == np.median(X.repeat(counts, 0), 0)).all()
        assert (upper == np.quantile(X.repeat(counts, 0), 0.75, 0, method="inverted_cdf")).all()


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
