"""The papers' data, against R's polished values; and the scatter estimators' own equations."""

import jax
import numpy as np
import pytest
from scipy.stats import chi2
from support import close, grouped, logistic_data, reference

import jaxlogit as jl

REFERENCE = reference("papers")
DATA = {"vaso": jl.datasets.vaso(), "leuk": jl.datasets.leukemia()}
pytestmark = pytest.mark.filterwarnings("ignore::jaxlogit.RejectionWarning")


@pytest.mark.parametrize("name", grouped("ml", "by", "wml", "wby", "mqle"))
@pytest.mark.parametrize("key", DATA)
def test_coefficients_and_standard_errors(key, name):
    fit, want = jl.fit(*DATA[key], getattr(jl, name)()), REFERENCE[key][name]
    close(fit.params, want["coef"], 1e-7)
    if name == "mqle":  # R centres the scores by their pooled mean, and we centre each row's.
        close(np.sqrt(np.diag(jl.covariance(fit, *DATA[key], kind="model"))) / want["se"], np.ones(3), 0.1)
    else:
        close(np.sqrt(np.diag(jl.covariance(fit, *DATA[key]))), want["se"], 1e-6)


@pytest.mark.xdist_group("lda")
def test_lda():
    close(jl.fit(*DATA["vaso"], jl.lda()).params, REFERENCE["vaso"]["lda"]["coef"], 1e-9)


def scatter_behind(X, d2):
    """The location and scatter that give these squared distances."""
    (a, b), rows = X.T, d2 < np.inf
    terms = np.column_stack([a * a, 2 * a * b, b * b, -2 * a, -2 * b, a**0])
    q = np.linalg.lstsq(terms[rows], d2[rows], rcond=None)[0]
    scatter = np.linalg.inv([[q[0], q[1]], [q[1], q[2]]])
    return jl.fixed_scatter(scatter @ q[3:5], scatter)


def test_mallows_and_cubif_given_the_distances_of_r():
    (X, y), want = DATA["vaso"], REFERENCE["vaso"]
    weights = np.array(want["mallows"]["x_weights"])
    mallows = jl.mallows(scatter=scatter_behind(X, np.where(weights > 0, 128 * (1 - np.cbrt(weights)), np.inf)))
    cubif = jl.cubif(scatter=scatter_behind(X, (2 / np.array(want["cubif"]["clip_bounds"])) ** 2))
    for estimator, values, key in ((mallows, want["mallows"], "se"), (cubif, want["cubif"], "se_two_column_response")):
        fit = jl.fit(X, y, estimator)
        close(fit.params, values["coef"], 1e-6)
        close(np.sqrt(np.diag(jl.covariance(fit, X, y, kind="model"))), values[key], 1e-4)


@pytest.mark.xdist_group("scatter")
@pytest.mark.parametrize("breakdown", ["0.25", "0.5"])
def test_s_estimate(breakdown):
    estimate, want = jl.s_estimate(DATA["vaso"][0], float(breakdown)), REFERENCE["vaso"]["s"][breakdown]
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
    X, want = DATA["vaso"][0], REFERENCE["vaso"]["mcd"]
    raw, final = (jl.scatter_estimate(X, jl.mcd(reweight=reweight)) for reweight in (False, True))
    close(raw.location, want["raw_center"], 1e-9)
    close(raw.scatter * want["raw_factors"][1], want["raw_cov"], 1e-9)
    kept = X[((X - raw.location) @ np.linalg.inv(raw.scatter) * (X - raw.location)).sum(1) <= chi2.ppf(0.975, 2)]
    close(final.location, kept.mean(0), 1e-9)
    close(final.scatter, np.cov(kept.T) * 0.975 / chi2.cdf(chi2.ppf(0.975, 2), 4), 1e-9)


@pytest.mark.xdist_group("mallows")
def test_the_consistency_factor_for_the_share_kept_moves_with_the_weights():
    X, step = DATA["vaso"][0], 1e-6 * np.random.default_rng(0).normal(size=39)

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


@pytest.mark.xdist_group("diagnose")
def test_the_diagnostic_of_figure_6():
    X, y = DATA["vaso"]
    diagnosis = jl.diagnose(X, y)
    close(diagnosis.d, REFERENCE["diagnostic"]["clean"], 2e-3)
    assert np.flatnonzero(diagnosis.flagged).tolist() == [28, 30]
    close(jl.diagnose(np.vstack([X, [7, 7]]), np.append(y, 0)).d, REFERENCE["diagnostic"]["s=7"], 2e-3)


@pytest.mark.xdist_group("diagnose")
def test_the_diagnostic_leaves_out_dummies_and_says_so():
    X, y = DATA["vaso"]
    dummy = np.arange(39) % 3 == 0
    with pytest.warns(UserWarning, match=r"cannot describe the columns X\[:, 0\]"):
        diagnosis = jl.diagnose(np.column_stack([dummy, X]), y)
    assert diagnosis.columns.tolist() == [False, True, True]
    close(diagnosis.d, jl.diagnose(X, y).d, 1e-12)
    with pytest.raises(jl.FitError, match="No column is continuous"):
        jl.diagnose(np.column_stack([dummy, ~dummy]), y)


@pytest.mark.xdist_group("diagnose")
def test_the_diagnostic_flags_five_percent_at_the_model():
    shares = [
        jl.diagnose(*jl.NormalModel.canonical(2, 2.0, 0.5).sample(250, seed)).flagged.mean() for seed in range(12)
    ]
    assert 0.035 < np.mean(shares) < 0.075
