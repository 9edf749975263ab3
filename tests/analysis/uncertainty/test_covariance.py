"""Tests of the kinds of covariance, and of standard errors with clusters and sampling weights."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t
from support import close
from survey import FRAME, FULL, R, in_rs_order, measures, ml

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("regress")


@pytest.mark.parametrize(("name", "kind"), [("ml", "sandwich"), ("robust", "sandwich"), ("robust", "model")])
def test_one_kind_of_covariance_serves_every_table_and_test(name, kind):
    estimator = getattr(jl, name)()
    result = jl.regress(FULL, FRAME, estimator, covariance=kind)
    covariance = jl.regress(FULL, FRAME, estimator).covariance(kind)
    errors = np.sqrt(np.diag(covariance))
    close(result.covariance(), covariance, 1e-12)
    close(result.tidy().std_error, errors, 1e-12)
    close(result.wald_test("x").statistic, result.params.x**2 / covariance.x.x, 1e-10)
    origin = pd.DataFrame({"x": [0], "z": [0], "g": ["a"]})
    close(result.predict(origin).std_error, errors[:1], 1e-10)
    # A hundredth of a standard error from the estimate, the objective test is Wald's.
    near = f"x = {result.params.x + result.std_errors.x / 100}"
    assert result.objective_test(near).statistic == pytest.approx(1e-4, rel=0.01 if kind == "sandwich" else 0.2)
    assert result.summary().facts["Inference"].startswith("sandwich") == (kind == "sandwich")


def test_a_kind_of_covariance_that_does_not_exist_is_refused_at_once():
    with pytest.raises(jl.FitError, match="covariance must be 'model' or 'sandwich'"):
        ml(covariance="HC3")
    with pytest.raises(jl.FitError, match="knows nothing of clusters"):
        ml(covariance="model", cluster="site")


def test_clustered_and_sampled_errors_are_those_of_the_sandwich_package():
    close(in_rs_order(ml(cluster="site").std_errors), R["clustered"], 1e-7)
    close(
        in_rs_order(ml(cluster=FRAME.site.astype("category"), sampling_weights="w").std_errors),
        R["sampled_and_clustered"],
        1e-7,
    )
    clustered = ml(cluster="site")
    row = clustered.tidy().loc["z"]
    want = [row.estimate + t.ppf(0.975, row.df) * row.std_error, 2 * t.sf(abs(row.z), row.df)]
    close([row.upper, row.p_value], want, 1e-10)
    close(clustered.wald_test("z").p_value, row.p_value, 1e-10)
    close(clustered.objective_test("z").p_value, clustered.tidy(interval="profile").p_value.z, 1e-10)
    result = ml(sampling_weights="w")
    close(in_rs_order(result.std_errors), R["sampled"], 1e-7)
    X = result.sample.X
    y = FRAME.y
    site = FRAME.site.tolist()
    fit = jl.fit(X, y, jl.ml(), sampling_weights=FRAME.w)
    close(jl.covariance(fit, X, y), result.covariance(), 1e-9)
    close(jl.covariance(fit, X, y, cluster=site), ml(cluster="site", sampling_weights="w").covariance(), 1e-9)


def test_sampling_weights_have_no_scale_and_counts_are_copies():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index < 8, 6), y=FRAME.y.mask(FRAME.index < 8, 0))
    tiny, huge = (jl.regress(FULL, frame, sampling_weights=frame.w * scale) for scale in (1e-6, 1e6))
    close(tiny.tidy(), huge.tidy(), 1e-9)
    close(measures(tiny), measures(huge), 1e-9)
    counts = 1 + FRAME.n % 2
    counted = ml(weights=counts, sampling_weights="w")
    copied = ml(frame=FRAME.loc[FRAME.index.repeat(counts)], sampling_weights="w")
    close(counted.tidy(), copied.tidy(), 1e-9)


def test_bad_clusters_and_sampling_weights_are_named():
    assert ml(frame=FRAME.assign(site=FRAME.site.mask(FRAME.index == 5, " ")), cluster="site").omitted.tolist() == [5]
    refusals = {
        "'s0', 'S0 ' differ": lambda: ml(cluster=FRAME.site.mask(FRAME.index == 5, "S0 ")),
        "one cluster": lambda: ml(cluster=np.zeros(240)).std_errors,
        "more clusters than": lambda: ml(cluster=FRAME.index % 2).wald_test("g", "x"),
        "knows nothing of clusters": lambda: ml(cluster="site").covariance("model"),
        "negative in rows 7": lambda: ml(sampling_weights=FRAME.w.mask(FRAME.index == 7, -1)),
        "missing in rows 0": lambda: jl.fit(FRAME.x, FRAME.y, cluster=[None] + [1] * 239),
    }
    for message, call in refusals.items():
        with pytest.raises(jl.FitError, match=message):
            call()


def test_errors_do_not_depend_on_the_origin_of_a_year():
    frame = FRAME.assign(t=(5 * FRAME.x).round())
    formula = "y ~ t + I(t**2) + I(t**3)"
    centred = ml(formula, frame)
    years = ml(formula, frame.assign(t=frame.t + 2000))
    close(years.predict().std_error / centred.predict().std_error, np.ones(240), 1e-3)
    close(years.marginal_effects().std_error / centred.marginal_effects().std_error, [1], 1e-3)
    close(*(each.wald_test("t", "I(t**2)", "I(t**3)").statistic for each in (years, centred)), 1e-3)
