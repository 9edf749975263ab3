"""Tests of the S-estimator, the MCD and Rocke's estimator, against R and against their own definitions."""

import jax
import numpy as np
import pytest
from scipy.stats import chi2
from support import close, logistic_data, reference

import jaxlogit as jl

pytestmark = pytest.mark.filterwarnings("ignore::jaxlogit.RejectionWarning")

REFERENCE = reference("papers")
DATA = {"vaso": jl.datasets.vaso(), "leuk": jl.datasets.leukemia()}


@pytest.mark.xdist_group("scatter")
@pytest.mark.parametrize("breakdown", ["0.25", "0.5"])
def test_s_estimate(breakdown):
    estimate = jl.s_estimate(DATA["vaso"][0], float(breakdown))
    want = REFERENCE["vaso"]["s"][breakdown]
    close(estimate.location, want["center"], 1e-8)
    close(estimate.scatter, want["cov"], 1e-8)


@pytest.mark.xdist_group("scatter")
def test_s_estimate_is_weighted_differentiable_and_fails_on_a_hyperplane():
    X = logistic_data()[0]

    def volume(weights):
        return jl.s_estimate(X, weights=weights).scatter[0, 1]

    step = 1e-5 * np.random.default_rng(0).normal(size=len(X))
    with jax.enable_x64(True):
        slope = np.asarray(jax.jit(jax.grad(volume))(np.ones(len(X))))
    close(1e5 * slope @ step, 1e5 * (volume(1 + step) - volume(1 - step)) / 2, 1e-5)
    with pytest.raises(jl.FitError, match="hyperplane"):
        jl.s_estimate(np.where(np.arange(len(X))[:, None] < 80, X[:, :1], X))


@pytest.mark.xdist_group("scatter")
def test_mcd_is_rs_without_the_small_sample_factor():
    X = DATA["vaso"][0]
    want = REFERENCE["vaso"]["mcd"]
    raw, final = (jl.scatter_estimate(X, jl.mcd(reweight=reweight)) for reweight in (False, True))
    close(raw.location, want["raw_center"], 1e-9)
    close(raw.scatter * want["raw_factors"][1], want["raw_cov"], 1e-9)
    kept = X[((X - raw.location) @ np.linalg.inv(raw.scatter) * (X - raw.location)).sum(1) <= chi2.ppf(0.975, 2)]
    close(final.location, kept.mean(0), 1e-9)
    close(final.scatter, np.cov(kept.T) * 0.975 / chi2.cdf(chi2.ppf(0.975, 2), 4), 1e-9)


@pytest.mark.xdist_group("mallows")
def test_the_consistency_factor_for_the_share_kept_moves_with_the_weights():
    X = DATA["vaso"][0]
    step = 1e-6 * np.random.default_rng(0).normal(size=39)

    def variance(weights):
        return jl.scatter_estimate(X, jl.mcd(nominal=False), weights=weights).scatter[0, 0]

    with jax.enable_x64(True):
        value, change = jax.device_get(jax.jit(lambda w: jax.jvp(variance, (w,), (step,)))(np.ones(39)))
    raw = jl.scatter_estimate(X, jl.mcd(reweight=False))
    kept = ((X - raw.location) @ np.linalg.inv(raw.scatter) * (X - raw.location)).sum(1) <= chi2.ppf(0.975, 2)
    close(value, X[kept, 0].var(ddof=1) * kept.mean() / chi2.cdf(chi2.ppf(kept.mean(), 2), 4), 1e-9)
    close(1e6 * change, 1e6 * (variance(1 + step) - variance(1 - step)) / 2, 1e-6)


@pytest.mark.xdist_group("scatter")
def test_rocke_scales_by_the_median_and_resists_a_cluster():
    X = logistic_data(n=250)[0]
    X[:50] = X[:50] / 10 + [0, -7]
    location, scatter, _ = jl.scatter_estimate(X, jl.rocke())
    d2 = np.sort(((X - location) @ np.linalg.inv(scatter) * (X - location)).sum(1))
    close(d2[125], chi2.ppf(126 / 251, 2), 1e-8)
    assert np.abs(location).max() < 0.3 and d2[200] > 20
