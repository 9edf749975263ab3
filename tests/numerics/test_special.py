"""Tests of the χ² distribution function, its quantiles and the gamma function against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import poch
from scipy.stats import chi2
from support import close, inside_a_kernel

from jaxlogit.numerics.special import ChiSquare, chi2_cdf, log_gamma_ratio

pytestmark = pytest.mark.xdist_group("numerics")


@pytest.mark.parametrize("df", [1, 2, 7, 50])
def test_chi_square(df):
    levels = np.array([0.01, 0.5, 0.975])
    with inside_a_kernel():
        quantiles = jax.jit(lambda df: jax.vmap(ChiSquare(df, 50).quantile)(jnp.asarray(levels)))(1.0 * df)
        close(jax.jit(chi2_cdf, static_argnums=1)(quantiles, df), levels, 1e-11)
    close(quantiles, chi2.ppf(levels, df), 1e-11)


@pytest.mark.parametrize("h", [0.5, 1.0, 7.5])
def test_the_log_of_a_ratio_of_gamma_functions(h):
    """Γ(a + h)/Γ(a) is Pochhammer's symbol, which SciPy computes without cancellation."""
    with inside_a_kernel():
        for a in (1e-3, 0.75, 2.5, 40.0, 1e6, 1e15):
            close(log_gamma_ratio(jnp.array(a), h), np.log(poch(a, h)), 1e-13)
