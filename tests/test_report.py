"""What a report needs from a regression: measures of fit, tests, effects, and errors for clusters and surveys."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import binom, chi2, t
from support import DATA, close, inside_a_kernel, reference

import jaxlogit as jl
from jaxlogit.estimators.grouped import clipped_moments
from jaxlogit.inference.reference import weighted_tail

pytestmark = pytest.mark.xdist_group("regress")
FRAME, R, FULL = pd.read_csv(DATA / "report.csv"), reference("report"), "y ~ x + z + g"


def ml(formula=FULL, frame=FRAME, **options):
    return jl.regress(formula, frame, jl.ml(), **options)


def in_rs_order(table):
    return table.loc[["Intercept", "x", "z", "g[T.b]", "g[T.c]"]]


def measures(result):
    return [result.log_likelihood, result.deviance, result.null_deviance, result.aic, result.bic]


def test_measures_of_fit_are_rs():
    result = ml()
    close(measures(result), R["measures"], 1e-10)
    close(result.pseudo_r2, 1 - R["measures"][1] / R["measures"][2], 1e-10)
    close(measures(ml("cbind(s, n - s) ~ x + g + offset(z / 4)")), R["grouped_measures"], 1e-10)


def test_the_summary_names_a_detached_group_that_is_kept():
    group = FRAME.index < 30
    summary = jl.regress(FULL, FRAME.assign(z=np.where(group, 99, FRAME.x**2 / 100))).summary()
    assert "30 detached rows are kept" in summary.facts["Detached"]
    assert "z is detached from its other values: rows 0, 1, 2" in summary.facts["Detached"]
    assert "Detached" not in jl.regress(FULL, FRAME).summary().facts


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


def test_the_summary_says_what_was_fitted_and_what_its_likelihood_is():
    plain, robust = (
        ml().summary().facts,
        jl.regress(FULL, FRAME, jl.robust(cutoff=0.99), cluster="site").summary().facts,
    )
    assert (plain["Estimator"], robust["Estimator"]) == ("ml()", "robust(cutoff=0.99)")
    assert "need not maximise" in robust["Fit"] and "need not maximise" not in plain["Fit"]
    assert "over 40 clusters" in robust["Inference"]
    assert repr(jl.by(1, leverage=jl.leverage(jl.box(2)))) == "by(1, leverage=leverage(box(2)))"
    assert "ridge=0.5" in repr(jl.ml().with_ridge(0.5))


def test_the_likelihood_ratio_and_profile_intervals_are_rs():
    large = ml()
    for test in (large.compare(ml("y ~ scale(x) + I(x - z)"), test="objective"), large.objective_test("g")):
        close([test.statistic, test.p_value], [*R["likelihood_ratio"], chi2.sf(R["likelihood_ratio"][0], 2)], 1e-8)
        assert test.df == 2 and test.coefficients == ("g[T.b]", "g[T.c]")
    close(in_rs_order(large.tidy(interval="profile"))[["lower", "upper"]].to_numpy().ravel(), R["profile"], 1e-5)


def test_the_quasi_deviance_test_is_robustbases():
    test = jl.regress(FULL, FRAME, jl.mqle()).objective_test("g")
    statistic, p_value, unscaled = R["mqle_test"]
    close(test.statistic * np.mean(test.weights), unscaled, 2e-4)
    # Its variance of the scores centres them by their pooled mean, and ours row by row.
    close([test.statistic / statistic, test.p_value], [1, p_value], 0.03)


def test_a_test_refits_on_the_rows_that_the_larger_model_kept():
    frame = FRAME.assign(z=FRAME.z.mask(FRAME.index < 4, 999))
    spoilt, clean = (
        jl.regress(FULL, rows).compare(jl.regress("y ~ x + g", rows), test="objective") for rows in (frame, frame[4:])
    )
    close(spoilt[:3], clean[:3], 1e-7)
    table = jl.regress(FULL, frame).influential_rows(3)
    assert table.index[:4].tolist() == [0, 1, 2, 3] and len(table) == 7 and "z is detached" in table.set_aside[0]


def test_your_own_objective_has_the_test_and_equations_have_none():
    def deviance(theta, x, y):
        return 3 * jnp.logaddexp(0, (1 - 2 * y) * (theta[0] + x @ theta[1:]))

    own = jl.regress("y ~ x + z", FRAME, jl.from_objective(deviance, np.zeros(3)), cluster="site").objective_test("z")
    close(own[:3], ml("y ~ x + z", cluster="site").objective_test("z")[:3], 1e-7)
    with pytest.raises(jl.FitError, match="no objective"):
        jl.regress("y ~ x + z", FRAME, jl.lda()).objective_test("z")


def test_firths_intervals_profile_the_penalised_likelihood():
    frame = FRAME[:30].assign(y=1 * (FRAME.x[:30] > 0))
    Z, signs = np.column_stack([np.ones(30), frame.x, frame.z]), 2 * frame.y.to_numpy() - 1

    def penalised(params):
        mu = expit(Z @ params)
        return -2 * log_expit(signs * (Z @ params)).sum() - np.linalg.slogdet((Z.T * mu * (1 - mu)) @ Z)[1]

    result = jl.regress("y ~ x + z", frame, jl.firth())
    row, least = result.tidy().loc["x"], penalised(result.params.to_numpy())
    for slope, rise in ((row.lower, 3.841459), (row.upper, 3.841459), (0, row.z**2)):
        # The penalised likelihood has several minima, so the reference is the best of a grid of starts.
        starts = slope / 4 * (np.indices((5, 5)).reshape(2, -1).T - 2) / 2
        refits = [minimize(lambda at, b=slope: penalised(np.insert(at, 1, b)), start, tol=1e-9) for start in starts]
        close(min(refit.fun for refit in refits) - least, rise, 1e-5)
    assert row.lower > 0 and "profile" in result.summary().facts["Inference"]


def test_the_tail_of_a_weighted_chi_square():
    for df, bound in [(1, 1e-6), (1, 3.0), (2, 500.0), (7, 0.5), (300, 100.0), (300, 400.0)]:
        close(weighted_tail(np.full(df, 0.3), 0.3 * bound) / chi2.sf(bound, df), 1, 1e-9)
    # Two χ²₂ are two exponentials.
    close(weighted_tail(np.array([3.0, 3, 1, 1]), 20), 1.5 * np.exp(-20 / 6) - 0.5 * np.exp(-10), 1e-12)


def test_linear_hypotheses():
    result = ml()
    same = ml("y ~ I(x + z) + g")
    close(result.wald_test("x = z")[:3], result.compare(same)[:3], 1e-9)
    close(result.objective_test("x == z").statistic, same.deviance - result.deviance, 1e-8)
    close(
        result.wald_test("(2 * x - 1) / 2 = -1e-1").statistic,
        ((result.params.x - 0.4) / result.std_errors.x) ** 2,
        1e-10,
    )
    close(result.wald_test("g[T.b] = `g[T.c]` = 0", "g[T.b]")[:3], result.wald_test("g")[:3], 1e-10)
    for text, message in {"x * z = 1": "linear equation", "q = 0": "Name one", "x = 1, x = 2": "contradict"}.items():
        with pytest.raises(jl.FitError, match=message):
            result.wald_test(text)


def test_the_delta_method():
    result = ml()
    table = result.delta_method(
        lambda b: {"x50": -b["Intercept"] / b["x"], "odds": jnp.exp(jnp.array([b["x"], b["z"]]))}
    )
    (a, b), covariance = (
        result.params[["Intercept", "x"]],
        result.covariance().loc[["Intercept", "x"], ["Intercept", "x"]],
    )
    slopes = np.array([-1 / b, a / b**2])
    assert table.index.tolist() == ["x50", "odds[0]", "odds[1]"] and table.columns.equals(result.tidy().columns)
    close(table.loc["x50", ["estimate", "std_error"]], [-a / b, np.sqrt(slopes @ covariance @ slopes)], 1e-10)
    close(table.std_error["odds[1]"], np.exp(result.params.z) * result.std_errors.z, 1e-10)
    with pytest.raises(jl.FitError, match="jax.numpy"):
        result.delta_method(lambda b: np.exp(b["x"]))
    with pytest.raises(jl.FitError, match="no coefficient 'q'"):
        result.delta_method(lambda b: b["q"])


def test_marginal_effects_go_through_transforms_and_interactions():
    result = ml("y ~ x * g + log(z)", weights="n")
    effects, b, mu = result.marginal_effects(), result.params, result.predict().probability
    assert effects.index.tolist() == ["x", "g[T.b]", "g[T.c]", "z"]

    def mean(values):
        return np.average(values, weights=FRAME.n)

    slope = b.x + (FRAME.g == "b") * b["x:g[T.b]"] + (FRAME.g == "c") * b["x:g[T.c]"]
    levels = [mean(result.predict(FRAME.assign(g=level)).probability) for level in "abc"]
    want = [mean(mu * (1 - mu) * slope), levels[1] - levels[0], levels[2] - levels[0]]
    close(effects.estimate, [*want, mean(mu * (1 - mu) * b["log(z)"] / FRAME.z)], 1e-7)

    Z = np.column_stack([np.ones(len(mu)), result.sample.X])
    gradient = (FRAME.n * mu * (1 - mu) * (1 - 2 * mu) * b["log(z)"] / FRAME.z) @ Z / FRAME.n.sum()
    gradient[b.index.get_loc("log(z)")] += mean(mu * (1 - mu) / FRAME.z)
    close(effects.std_error.z / np.sqrt(gradient @ result.covariance() @ gradient), 1, 1e-6)


def test_equivalent_formulas_have_the_same_effects_and_a_jump_has_a_difference():
    formulas = "z + I(z**2) + I(z**3)", "bs(z, df=3)", "poly(z, 3)"
    first, *others = (ml(f"y ~ x + {terms}").marginal_effects("z") for terms in formulas)
    for other in others:
        close(other, first, 1e-6)
    frame = FRAME.assign(flag=FRAME.x > 0)
    result = ml("y ~ I(n > 20) + flag", frame)
    low, high = np.sort(FRAME.n)[[60, 180]]
    chances = [
        result.predict(frame.assign(**change)).probability.mean()
        for change in ({"n": low}, {"n": high}, {"flag": False}, {"flag": True})
    ]
    assert result.marginal_effects().index.tolist() == [f"n[{low} to {high}]", "flag"]
    close(result.marginal_effects().estimate, np.diff(chances)[::2], 1e-10)


def test_effects_cross_a_far_cut_and_follow_the_formulas_reference():
    frame = FRAME.assign(k=FRAME.n % 3)
    result = ml("y ~ I(n > 35) + I(k == 1) + C(g, contr.treatment('b'))", frame)
    effects = result.marginal_effects()
    assert effects.index.str[:2].tolist() == ["n[", "k[", "g[", "g["] and effects.index[2:].tolist() == [
        "g[T.a]",
        "g[T.c]",
    ]
    changes = [
        result.predict(frame.assign(**high)).probability - result.predict(frame.assign(**low)).probability
        for low, high in [({"n": 1}, {"n": 39}), ({"g": "b"}, {"g": "a"})]
    ]
    close(effects.estimate.iloc[[0, 2]], np.mean(changes, 1), 1e-10)
    assert (effects.std_error > 0).all()


def test_firth_finds_the_lower_of_two_minima():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=200), rng.lognormal(size=200)
    close(
        jl.regress("y ~ x + z", pd.DataFrame({"x": x, "z": z, "y": x > 0}), jl.firth()).params,
        [-0.610, 96.63, 0.772],
        1e-4,
    )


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
    X, y, site = result.sample.X, FRAME.y, FRAME.site.tolist()
    fit = jl.fit(X, y, jl.ml(), sampling_weights=FRAME.w)
    close(jl.covariance(fit, X, y), result.covariance(), 1e-9)
    close(jl.covariance(fit, X, y, cluster=site), ml(cluster="site", sampling_weights="w").covariance(), 1e-9)


def test_sampling_weights_have_no_scale_and_counts_are_copies():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index < 8, 6), y=FRAME.y.mask(FRAME.index < 8, 0))
    tiny, huge = (jl.regress(FULL, frame, sampling_weights=frame.w * scale) for scale in (1e-6, 1e6))
    close(tiny.tidy(), huge.tidy(), 1e-9)
    close(measures(tiny), measures(huge), 1e-9)
    counts = 1 + FRAME.n % 2
    counted, copied = (
        ml(weights=counts, sampling_weights="w"),
        ml(frame=FRAME.loc[FRAME.index.repeat(counts)], sampling_weights="w"),
    )
    close(counted.tidy(), copied.tidy(), 1e-9)


def test_the_bootstrap_draws_whole_clusters_and_keeps_sampling_weights():
    copies = FRAME.loc[FRAME.index[:80].repeat(3)].assign(site=np.arange(240) // 3)
    for result in (ml("y ~ x + z", copies, cluster="site"), ml("y ~ x + z", sampling_weights="w")):
        close(result.bootstrap(500).table.std_error / result.std_errors, np.ones(3), 0.2)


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


def test_weights_are_copies_in_the_effect_of_a_jump():
    frame, formula = FRAME.assign(w=np.where(FRAME.x > 0.3, 3, 1))[:120], "y ~ x + I(x > 0.7)"
    counted, copied = ml(formula, frame, weights="w"), ml(formula, frame.loc[frame.index.repeat(frame.w)])
    pd.testing.assert_frame_equal(counted.marginal_effects(), copied.marginal_effects())


def test_errors_do_not_depend_on_the_origin_of_a_year():
    frame, formula = FRAME.assign(t=(5 * FRAME.x).round()), "y ~ t + I(t**2) + I(t**3)"
    centred, years = ml(formula, frame), ml(formula, frame.assign(t=frame.t + 2000))
    close(years.predict().std_error / centred.predict().std_error, np.ones(240), 1e-3)
    close(years.marginal_effects().std_error / centred.marginal_effects().std_error, [1], 1e-3)
    close(*(each.wald_test("t", "I(t**2)", "I(t**3)").statistic for each in (years, centred)), 1e-3)


def test_a_term_is_tested_as_the_formula_spells_it():
    result = ml('y ~ x*z + I(x**2) + I(g=="a")')
    for typed, name in {"I(x**2)": "I(x ** 2)", "z : x": "x:z", 'I(g=="a")': "I(g == 'a')"}.items():
        close(result.wald_test(typed).statistic, result.tidy().z[name] ** 2, 1e-9)
    assert result.wald_test("I(x**2) = x") == result.wald_test("I(x ** 2) = x")


def test_the_summary_counts_rejected_rows_and_describes_trials_and_a_ridge():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index == 0, 999), y=FRAME.y.mask(FRAME.index == 0, 0))
    facts = jl.regress(FULL, frame, sampling_weights="w").summary().facts
    assert facts["Rejected"].startswith("1 with label 0, 0 with label 1") and "Penalty" not in facts
    grouped = ml("cbind(s, n - s) ~ x + g")
    dispersion = (grouped.residuals("pearson") ** 2).sum() / (240 - 4)
    assert f"dispersion is {dispersion:.3g}" in grouped.summary().facts["Trials"]
    assert "shrinks" in jl.regress(FULL, FRAME, jl.ml(ridge=0.01)).summary().facts["Penalty"]


def test_pictures_that_would_ignore_trials_or_offsets_are_refused():
    with_offset = ml("y ~ x + z", offset=FRAME.w)
    for call in (ml("cbind(s, n - s) ~ x + z").diagnose, with_offset.diagnose):
        with pytest.raises(jl.FitError, match="use influential_rows"):
            call()
    with pytest.raises(jl.FitError, match="different offsets"):
        with_offset.plot_boundary(ax=Figure().subplots())
    lines = (ml("y ~ x + z", offset=shift).plot_boundary(ax=Figure().subplots()).lines[0] for shift in (0, 2))
    close(*(line.get_xy1() for line in lines), 1e-9)


def test_the_moments_of_a_clipped_binomial_residual():
    s, trials = np.array([0.3, -4, 9, -0.7, 1.2]), np.array([1.0, 12, 30, 500, 1e6])
    with inside_a_kernel():
        moments = np.array(clipped_moments(jnp.asarray(s), jnp.asarray(trials), 1.345))
    for mu, m, own in zip(expit(s), trials, moments.T, strict=True):
        chances, r, spread = binom.pmf(np.arange(m + 1), m, mu), np.arange(m + 1) - m * mu, np.sqrt(m * mu * (1 - mu))
        h = np.clip(r / spread, -1.345, 1.345)
        close(
            own / spread ** np.array([1, 2, 2]),
            [chances @ h, chances @ h**2 - (chances @ h) ** 2, chances @ (h * r) / spread],
            1e-7,
        )


def test_grouped_mqle_is_robustbases():
    result = jl.regress("s ~ x + z + g", FRAME, jl.mqle(grouped=True), trials="n")
    close(in_rs_order(result.params), R["grouped_mqle"], 1e-8)
    close(in_rs_order(result.std_errors) / R["grouped_mqle_errors"], np.ones(5), 2e-3)
    smaller = jl.regress("s ~ x + g", FRAME, jl.mqle(grouped=True), trials="n")
    test, ends = (
        result.compare(smaller, test="objective"),
        [each.predict().log_odds.to_numpy() for each in (smaller, result)],
    )
    scores, m, counts = np.linspace(*ends, 200), FRAME.n.to_numpy(), np.arange(40)[:, None, None]
    mean, bound = m * expit(scores), 1.345 * np.sqrt(m * expit(scores) * expit(-scores))
    expected = (binom.pmf(counts, m, expit(scores)) * np.clip(counts - mean, -bound, bound)).sum(0)
    quasi_deviance = (
        2 * np.trapezoid(np.clip(FRAME.s.to_numpy() - mean, -bound, bound) - expected, scores, axis=0).sum()
    )
    close(test.statistic * test.weights[0], quasi_deviance, 1e-4)
    single = jl.regress("y ~ x + z + g", FRAME, jl.mqle(grouped=True), trials=np.ones(240))
    plain = jl.regress(FULL, FRAME, jl.mqle())
    close(single.params, plain.params, 1e-8)
    close(single.covariance(), plain.covariance("model"), 1e-8)
    close(single.covariance("sandwich"), plain.covariance(), 1e-8)
    close(single.objective_test("g").statistic, plain.objective_test("g").statistic, 1e-3)


def test_calibration_and_the_rows_that_matter_most():
    result = ml()
    table, chances = result.calibration(4), result.predict().probability
    close(
        table[["predicted", "observed"]],
        pd.concat([chances, FRAME.y], axis=1).groupby(pd.qcut(chances, 4), observed=True).mean(),
        1e-12,
    )
    assert (table["count"] == 60).all() and len(ml("y ~ g").calibration()) == 3
    close(result.plot_calibration(4, ax=Figure().subplots()).lines[-1].get_ydata(), table.observed, 0)
    row = result.influential_rows(1).iloc[0]
    moved = (ml(frame=FRAME.drop(row.name)).params - result.params) / result.std_errors
    close(row["shift"], moved[row.coefficient], 0.01)
    assert moved.abs().idxmax() == row.coefficient
    result = ml("s ~ x + z", trials="n")
    row = result.influential_rows(1).iloc[0]
    moved = (ml("s ~ x + z", FRAME.drop(row.name), trials="n").params - result.params) / result.std_errors
    close(row["shift"], moved[row.coefficient], 0.01)


def test_a_warning_points_to_the_users_line():
    with pytest.warns(jl.RejectionWarning) as caught:
        jl.regress("y ~ x + z", FRAME, jl.wml(cutoff=0.6))
    assert caught[0].filename == __file__
