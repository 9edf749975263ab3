"""Tests of weighted medians and quantiles against NumPy on repeated rows."""

import jax
import numpy as np
import pytest
from support import inside_a_kernel

from jaxlogit.numerics.blocks import sum_in_blocks
from jaxlogit.numerics.weighted import median, quantile


@jax.jit
def statistics(X, weights):
    return median(sum_in_blocks(lambda X: X.T, X, weights, X.shape[1]), weights.sum()), quantile(X.T, weights, 0.75)


@pytest.mark.parametrize("n", [20, 60_000])
def test_medians_and_quantiles_are_exact(n):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        z = rng.normal(size=n)
        counts = rng.integers(0, 3, n)
        X = np.column_stack([z, np.exp(9 * z), z > 0, np.minimum(z, 0), z.round(), np.where(z > 1.5, 1e150, z)])
        with inside_a_kernel():
            middle, upper = jax.device_get(statistics(X, 1.0 * counts))
        assert (middle == np.median(X.repeat(counts, 0), 0)).all()
        assert (upper == np.quantile(X.repeat(counts, 0), 0.75, 0, method="inverted_cdf")).all()
