"""Tests of the χ² distribution function and its quantiles against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chi2
from support import close, inside_a_kernel

from jaxlogit.numerics.special import ChiSquare, chi2_cdf

pytestmark = pytest.mark.xdist_group("numerics")


@pytest.mark.parametrize("df", [1, 2, 7, 50])
def test_chi_square(df):
    levels = np.array([0.01, 0.5, 0.975])
    with inside_a_kernel():
        quantiles = jax.jit(lambda df: jax.vmap(ChiSquare(df, 50).quantile)(jnp.asarray(levels)))(1.0 * df)
        close(jax.jit(chi2_cdf, static_argnums=1)(quantiles, df), levels, 1e-11)
    close(quantiles, chi2.ppf(levels, df), 1e-11)
