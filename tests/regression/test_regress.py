"""Tests of `regress`: the design that a formula gives, and the tables and predictions of its result."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy.stats import chi2
from support import close, logistic_data, newton_in_numpy, reference

import jaxlogit as jl

X, Y = logistic_data(n=150)
GROUP = np.array(["a", "b", "c"])[np.arange(150) % 3]
COLUMNS = {"x": X[:, 0], "z": X[:, 1], "g": GROUP, "y": np.where(Y, "yes", "no"), "w": 1 + np.arange(150) % 2}
FRAME = pd.DataFrame(COLUMNS, index=[f"r{i}" for i in range(150)])
pytestmark = pytest.mark.xdist_group("regress")


@pytest.mark.parametrize(
    "frame", [FRAME, pl.DataFrame(COLUMNS), pl.DataFrame(COLUMNS).cast({"g": pl.Enum(["a", "b", "c", "d"])})]
)
def test_factors_interactions_offsets_and_weights(frame):
    result = jl.regress("y ~ g * exp(x) + offset(z / 2)", frame, jl.ml(), weights="w")
    dummies = np.column_stack([GROUP == "b", GROUP == "c"])
    e = np.exp(X[:, :1])
    design = np.hstack([dummies, e, dummies * e])
    close(result.params, newton_in_numpy(design, Y, COLUMNS["w"], X[:, 1] / 2), 1e-9)
    assert result.params.index[:2].tolist() == ["Intercept", "g[T.b]"]
    assert result.sample.distance_columns.tolist() == [False, False, True, False, False]
    close(result.predict(frame[5:7]).log_odds, result.predict().log_odds[5:7], 1e-12)


def test_the_table_matches_r():
    volume, rate = np.exp(jl.datasets.vaso()[0].T)
    y = jl.datasets.vaso()[1]
    result = jl.regress("y ~ log(volume) + log(rate)", pd.DataFrame({"y": y, "volume": volume, "rate": rate}), jl.ml())
    table = result.tidy()
    want = reference("papers")["vaso"]["ml"]
    close(table[["estimate", "std_error"]].T, [want["coef"], want["se"]], 1e-7)
    close(table.p_value, chi2.sf(table.z**2, 1), 1e-12)
    close(np.log(result.odds_ratios().upper), table.estimate + 1.959964 * table.std_error, 1e-6)
    close((result.residuals() ** 2).sum(), 29.227, 1e-4)
    mu = result.predict().probability
    close(result.residuals("pearson"), (y - mu) / np.sqrt(mu * (1 - mu)), 1e-10)


def test_missing_values_are_left_out_and_counted():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index == "r3"), y=FRAME.y.mask(FRAME.index == "r8"), unused=np.nan)
    result = jl.regress("y ~ scale(x) + z", frame, jl.ml())
    assert result.omitted.tolist() == ["r3", "r8"]
    close(result.params.z, newton_in_numpy(np.delete(X, [3, 8], 0), np.delete(Y, [3, 8]))[2], 1e-9)
    assert "2 left out" in repr(result) and "y = yes" in repr(result)
    assert result.predict(frame).probability.isna().tolist() == (frame.index == "r3").tolist()
    assert "r3" not in result.residuals().index


def test_successes_out_of_trials():
    groups = pd.DataFrame({"dose": [0.0, 1, 2, 3], "s": [1, 4, 9, 13], "n": [15, 14, 16, 15]})
    want = newton_in_numpy(np.tile(groups.dose, 2), np.repeat([1.0, 0], 4), np.append(groups.s, groups.n - groups.s))
    for result in (
        jl.regress("s ~ dose", groups, jl.ml(), trials="n"),
        jl.regress("cbind(s, n - s) ~ dose", groups, jl.ml()),
    ):
        close(result.params, want, 1e-9)
        close(result.residuals("response"), groups.s / groups.n - result.predict().probability, 1e-12)
    with pytest.raises(jl.FitError, match="whole numbers.* rows 3"):
        jl.regress("s ~ dose", groups, trials=[15, 14, 16, 12])


def test_wald_tests_of_terms_and_nested_models():
    large, small, null = (jl.regress(f"y ~ {terms}", FRAME, jl.ml()) for terms in ("x + g", "x", "1"))
    slopes = large.params.iloc[2:]
    covariance = large.covariance().iloc[2:, 2:]
    close(large.wald_test("g")[:2], [slopes @ np.linalg.solve(covariance, slopes), 2], 1e-9)
    close(small.compare(large)[:3], large.wald_test("g")[:3], 1e-10)
    assert small.compare(large).coefficients == ("g[T.b]", "g[T.c]") and large.compare(null).df == 3
    assert large.wald_table().df.to_dict() == {"x": 1, "g": 2}
    close(null.params, [np.log(Y.mean() / (1 - Y.mean()))], 1e-10)
    with pytest.raises(jl.FitError, match="not nested"):
        jl.regress("y ~ z", FRAME, jl.ml()).compare(large)


def test_bad_frames_are_named():
    result = jl.regress("y ~ x + g", FRAME, jl.ml())
    with pytest.raises(jl.FitError, match="never saw the levels 'new'.* g has a, b, c"):
        result.predict(FRAME.assign(g="new"))
    with pytest.raises(jl.FitError, match="lacks the columns x"):
        result.predict(FRAME[["g"]])
    with pytest.raises(jl.FitError, match="columns x at rows r4"):
        jl.regress("y ~ x + z", FRAME.assign(x=FRAME.x.mask(FRAME.index == "r4", np.inf)), jl.ml())
    with pytest.raises(jl.FitError, match="nope"):
        jl.regress("y ~ nope", FRAME)
    with pytest.raises(jl.FitError, match="response ~ terms"):
        jl.regress("x + z", FRAME)


def test_names_stay_text_and_rows_keep_their_labels():
    frame = FRAME.rename(columns={"x": "<b>$a$", "z": r"$\bad$"})
    result = jl.regress(r"y ~ `<b>$a$` + `$\bad$`", frame, jl.ml())
    assert "<b>" not in result._repr_html_() and "&lt;b&gt;" in result._repr_html_()
    figure = Figure()
    boundary, index = figure.subplots(2)
    result.plot_boundary(ax=boundary)
    result.plot_diagnostics(ax=index)
    figure.draw_without_rendering()
    flagged = result.diagnose().query("flagged").index
    assert index.texts and {text.get_text() for text in index.texts} <= set(flagged)
    assert result.leave_one_out().index.equals(frame.index)
    draws = result.bootstrap(50)
    assert draws.failed == 0 and (draws.table.lower < result.params).all()


POSITIVE = FRAME.assign(x=np.exp(FRAME.x / 2), v=np.maximum(FRAME.z - 0.4, 0))


@pytest.mark.parametrize(
    ("formulas", "variables"),
    [
        (["x + I(x**2) + z", "z + poly(x, 2)", "bs(x, degree=2, df=2) + scale(z)"], ["x", "z"]),
        (["x * z", "x + z + I(z * x)", "center(x) * center(z)"], ["x", "z"]),
        (["poly(log(x), 2) + z", "log(x) + I(log(x) ** 2) + z"], ["log(x)", "z"]),
        (["g * x", "g / x"], ["x"]),
    ],
)
def test_a_cutoff_measures_each_variable_once(formulas, variables):
    inside = jl.fit(pd.concat([POSITIVE.eval(name) for name in variables], axis=1), Y, jl.wml()).kept
    results = [jl.regress(f"y ~ {formula}", POSITIVE, jl.wml()) for formula in formulas]
    assert not inside.all()
    for result in results:
        assert (result.fit.kept == inside).all()
        assert sorted(result.summary().facts["Distances"].split(", ")) == variables
        close(result.fit.params, newton_in_numpy(result.sample.X, Y, inside), 1e-8)
        close(result.predict().log_odds, results[0].predict().log_odds, 1e-8)


def test_the_summary_says_which_rows_went_and_why():
    frame = POSITIVE.assign(v=POSITIVE.v.mask(FRAME.index.isin(["r4", "r9"]), 99))
    result = jl.regress("y ~ x + poly(v, 2)", frame)
    assert result.set_aside().to_dict() == dict.fromkeys(["r4", "r9"], "v is detached from its other values")
    assert "v is detached from its other values: rows r4, r9" in repr(result)
    clean = jl.regress("y ~ v + I(v**2) + x", frame.drop(["r4", "r9"]))
    close(result.predict(POSITIVE).log_odds, clean.predict(POSITIVE).log_odds, 1e-7)
    assert not jl.influence(jl.robust(), result.sample, result.sample.X[4], "no").first.any()
