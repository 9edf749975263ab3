"""Tests on untidy frames: the result is the fit of the clean frame, or an error that names the column and cell."""

import io
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit
from support import close, newton_in_numpy

import jaxlogit as jl
from jaxlogit.sklearn import RobustLogisticRegression

pytestmark = pytest.mark.xdist_group("regress")
RNG = np.random.default_rng(0)
N = 150
D = pd.DataFrame({"x": RNG.normal(size=N).round(3), "age": RNG.integers(18, 80, N), "k": RNG.integers(1, 4, N)})
D = D.assign(g=RNG.choice(["North", "South", "West"], N), y=1 * (D.x + 0.03 * D.age + RNG.logistic(size=N) > 1.5))
DAY = pd.Timestamp("2020-01-01") + pd.to_timedelta(D.age, "D")


def regress(formula, frame=D, **options):
    return jl.regress(formula, frame, jl.ml(), **options)


def probabilities(*columns, y=D.y):
    X = np.column_stack(columns).astype(float)
    X = (X - X.mean(0)) / X.std(0)
    params = newton_in_numpy(X, np.asarray(y, float))
    return expit(params[0] + X @ params[1:])


def changed(name, value, rows=(5,)):
    return D.assign(**{name: D[name].astype(object).mask(D.index.isin(rows), value)})


def read(frame, prefix="", **options):
    return pd.read_csv(io.StringIO(prefix + frame.to_csv(index=False, **options)))


AGES = {
    "int8": D.age.astype("int8"),
    "float16": D.age.astype("float16"),
    "nullable": D.age.astype("Int8"),
    "arrow": D.age.astype("int8[pyarrow]"),
    "object": D.age.astype(object),
    "decimal": [Decimal(age) for age in D.age],
}
DAYS = {"naive": DAY, "zoned": DAY.dt.tz_localize("UTC"), "date": DAY.dt.date, "duration": DAY - DAY[0]}
LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", AGES)
def test_numbers_are_widened(kind, library):
    frame = LIBRARIES[library](D.assign(age=AGES[kind]))
    close(regress("y ~ age + I(age**2)", frame).predict(frame).probability, probabilities(D.age, D.age**2), 1e-8)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("column", [*DAYS, "decimal", "nullable"])
def test_fit_regress_and_the_classifier_read_a_column_alike(column, library):
    X = pd.DataFrame({"x": D.x, "day": (DAYS | AGES)[column]})
    want = probabilities(D.x, D.age)
    frame = LIBRARIES[library](X.assign(y=D.y))
    X = LIBRARIES[library](X)
    close(jl.fit(X, D.y, jl.ml()).predict_proba(X), want, 1e-8)
    close(RobustLogisticRegression("ml", alpha=0).fit(X, D.y).predict_proba(X)[:, 1], want, 1e-8)
    for formula in "y ~ x + day", "y ~ x + scale(day)":
        close(regress(formula, frame).predict(frame).probability, want, 1e-8)


def test_code_still_sees_dates_flags_and_whole_levels():
    frame = D.assign(day=DAY, a=D.x > 0, b=D.age > 40)
    close(regress("y ~ x + I(day.dt.day)", frame).predict().probability, probabilities(D.x, DAY.dt.day), 1e-8)
    close(regress("y ~ x + I(a & ~b)", frame).predict().probability, probabilities(D.x, frame.a & ~frame.b), 1e-8)
    close(regress("y ~ x + I(a + b)", frame).predict().probability, probabilities(D.x, 1 * frame.a + frame.b), 1e-8)
    assert regress("y ~ C(k)").params.index[1] == "C(k)[T.2]"
    assert regress("y ~ C(b)", frame).params.index[1] == "C(b)[T.True]"
    assert regress("y ~ C(age // 40) + age").params.index[1] == "C(age // 40)[T.1]"


@pytest.mark.parametrize("dtype", [object, "string", "string[pyarrow]", pd.ArrowDtype(pa.string()), "category"])
def test_text_is_a_factor_in_any_dtype(dtype):
    frame = D.assign(site=("0" + D.k.astype(str)).astype(dtype))
    result = regress("y ~ site", frame)
    want = probabilities(D.k == 2, D.k == 3)
    close(result.predict(frame.astype({"site": "string"})).probability, want, 1e-8)
    frame.loc[3, "site"] = None
    assert regress("y ~ site", frame).omitted.tolist() == [3]


def test_new_data_take_the_training_types():
    factor = regress("y ~ k", D.astype({"k": "category"}))
    want = probabilities(D.k == 2, D.k == 3)
    for dtype in int, float, str, "Int8":
        close(factor.predict(D.astype({"k": dtype})).probability, want, 1e-8)
    close(regress("y ~ k", D.astype({"k": str})).predict(D.astype({"k": float})).probability, want, 1e-8)
    number = regress("y ~ x + k")
    close(number.predict(D.astype({"k": "category"})).probability, probabilities(D.x, D.k), 1e-8)
    with pytest.raises(jl.FitError, match="never saw the levels 7"):
        factor.predict(D.assign(k=7))
    with pytest.raises(jl.FitError, match="Column k .* row 5 holds 'two'"):
        number.predict(changed("k", "two"))
    with pytest.raises(jl.FitError, match="Column day held dates"):
        regress("y ~ x + day", D.assign(day=DAY)).predict(D.assign(day=D.age))


@pytest.mark.parametrize(
    ("term", "omitted"),
    [
        *((term, [0, 8]) for term in ("I(lag(x) > 0)", "I(x.shift().gt(0))", "I(center(lag(x)) > 0)")),
        *((term, []) for term in ("I(0 < x.shift().fillna(0))", "I((lag(x) > 0) | lag(x).isna())")),
        ("I(x.diff() > 0)", [0, 7, 8]),
        ("I(age > 50 + lag(x).mean())", []),
    ],
)
def test_a_comparison_takes_no_missing_lag_as_false(term, omitted):
    result = regress(f"y ~ {term} + age", D.assign(x=D.x.mask(D.index == 7)))
    assert list(result.omitted) == omitted


def test_formulas_are_evaluated_before_incomplete_rows_go():
    frame = D.assign(y=D.y.mask(D.index % 5 == 0), x=D.x.mask(D.index == 7))
    rest = frame.assign(x=frame.x.shift()).dropna()
    for term in "lag(x)", "scale(lag(x))":
        result = regress(f"y ~ {term} + age", frame)
        close(result.predict().probability, probabilities(rest.x, rest.age, y=rest.y), 1e-8)
    rest = frame.dropna()
    for terms in "poly(x, 2)", "bs(x, degree=2, df=2)":
        close(regress(f"y ~ {terms}", frame).predict().probability, probabilities(rest.x, rest.x**2, y=rest.y), 1e-8)
    assert 7 in regress("y ~ I(x > 0) + age", frame).omitted


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("levels", [["low", "high"], [1, 0]])
def test_the_later_category_is_the_event(levels, library):
    if library == "polars":
        levels = list(map(str, levels))
    y = pd.Categorical(np.array(levels)[D.y], levels, ordered=True)
    frame = LIBRARIES[library](D.assign(y=y))
    frame = frame.cast({"y": pl.Enum(levels)}) if library == "polars" else frame
    result = regress("y ~ x + age", frame)
    fit = jl.fit(D[["x", "age"]], frame["y"], jl.ml())
    assert result.fit.event == fit.event == levels[1]
    close(result.predict().probability, probabilities(D.x, D.age), 1e-8)
    close(fit.params, result.params, 1e-12)


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x > np.median(x))",
        "I(x.rank())",
        "I(x / x.max())",
        "I(x * (x < 2 * x.std()))",
        "I(x / len(x))",
    ],
)
def test_a_term_that_depends_on_other_rows_is_not_predicted(term):
    result = regress(f"y ~ {term} + age")
    close(result.predict(D).probability, result.predict().probability, 1e-12)
    with pytest.raises(jl.FitError, match=r"I\(x.* depends on the other rows"):
        result.predict(D[:30])


def test_row_wise_terms_and_lags_are_predicted():
    result = regress("y ~ lag(x) + f(age)", context={"f": np.cbrt})
    close(result.predict(D[:30]).probability[1:], result.predict().probability[:29], 1e-12)


@pytest.mark.parametrize("library", LIBRARIES)
def test_code_sees_dates_in_the_training_time_zone(library):
    when = (DAY + pd.to_timedelta(D.age % 24, "h")).dt.tz_localize("Etc/GMT-9")
    result = regress("y ~ x + I(when.dt.hour)", LIBRARIES[library](D.assign(when=when)))
    elsewhere = LIBRARIES[library](D.assign(when=when.dt.tz_convert("UTC")))
    close(result.predict(elsewhere).probability, probabilities(D.x, D.age % 24), 1e-8)


def test_arrow_from_pandas_keeps_its_categories_and_hides_its_index():
    y = pd.Categorical.from_codes(D.y, ["control", "case"])
    result = regress("y ~ .", pa.Table.from_pandas(D[["x", "age"]].assign(y=y).sort_values("x")))
    close(result.params, regress("y ~ x + age").params, 1e-10)
    fit = jl.fit(D[["x", "age"]], pd.DataFrame({"y": y}), jl.ml())
    close(jl.covariance(fit, D[["x", "age"]], np.asarray(y), kind="sandwich"), result.covariance("sandwich"), 1e-10)


def test_an_array_in_the_context_is_widened():
    result = regress("y ~ x + I(w**2)", context={"w": D.age.to_numpy("int8")})
    close(result.predict().probability, probabilities(D.x, D.age**2), 1e-8)


def test_one_row_is_matched_by_name():
    fit = jl.fit(D[["x", "age"]], D.y, jl.ml())
    close(fit.predict_proba(D.loc[0, ["age", "x"]]), probabilities(D.x, D.age)[0], 1e-8)


def test_nesting_is_judged_by_the_span():
    want = regress("y ~ x + I(x**2)").tidy().z.iloc[2] ** 2
    close(regress("y ~ poly(x, 2)").compare(regress("y ~ scale(x)"))[:2], [want, 1], 1e-8)
    assert regress("y ~ C(k)").compare(regress("y ~ k")).df == 1


def test_a_result_keeps_no_alias():
    frame = D.copy()
    weights = np.ones(N)
    result = regress("y ~ x + age", frame, weights=weights)
    fit = jl.fit(D[["x", "age"]], D.y, jl.ml(), weights=weights)
    weights *= 4
    frame.loc[:, "x"] = 0.0
    close(result.covariance(), regress("y ~ x + age").covariance(), 1e-12)
    close(jl.covariance(fit, D[["x", "age"]], D.y), result.covariance(), 1e-12)


FORMULA = "y ~ x + age + g"
SHUFFLED = D.sort_values("x")
AMBIGUOUS = {
    "age has text among its numbers: 'unknown' in row 5": lambda: regress(FORMULA, read(changed("age", "unknown"))),
    "k has text among its numbers: ' ' in row 5": lambda: regress("y ~ k", changed("k", " ")),
    "age has text among its numbers: '1,200'": lambda: regress("y ~ log(age)", read(changed("age", "1,200"))),
    r"x has text among its numbers: '-?\d,\d": lambda: regress(FORMULA, read(D, decimal=",")),
    "x holds numbers as text": lambda: regress(FORMULA, D.astype({"x": str})),
    "day holds dates as text": lambda: regress("y ~ day", read(D.assign(day=DAY))),
    "x holds another text in most rows": lambda: regress(FORMULA, D.assign(x=D.x.astype(str) + " mg")),
    "'West', 'west ' differ.* row 5": lambda: regress(FORMULA, changed("g", "west ")),
    "'West', 'WEST' differ": lambda: regress("y ~ I(g == 'West')", changed("g", "WEST")),
    "level 'Wset' occurs with one label only, in rows 5": lambda: regress(FORMULA, changed("g", "Wset")),
    "labels 'Yes', 'yes' differ": lambda: regress("g ~ x", D.assign(g=np.array(["Yes", "yes", "no"])[D.k - 1])),
    "differ only .* one class": lambda: jl.fit(D.x, np.where(D.y, "a", "a ")),
    "proportions or soft targets, such as 0.5": lambda: regress("y ~ x", D.assign(y=D.y / 2)),
    "soft targets, such as 0.05": lambda: jl.fit(D.x, 0.05 + 0.9 * D.y, jl.ml()),
    "counts successes": lambda: regress("k ~ x"),
    r"write \*\* in place of \^": lambda: regress("y ~ I(age^2)"),
    r"write I\(age\*\*2\)": lambda: regress("y ~ age + age^2"),
    "logical or": lambda: regress("y ~ I((x > 0) + (age > 40))"),
    "lacks the columns age. It has 'Age '": lambda: regress(FORMULA, D.rename(columns={"age": "Age "})),
    "lacks the columns nope": lambda: regress("y ~ log(nope)"),
    "right separator": lambda: regress(FORMULA, read(D, sep=";")),
    "skiprows": lambda: regress(FORMULA, read(D, prefix="A title,,,,\n")),
    "Column age is empty": lambda: regress(FORMULA, D.assign(age=np.nan)),
    "missing for age in 75, x in 75": lambda: regress(FORMULA, D.assign(x=D.x[:75], age=D.age[75:])),
    "duplicate columns named x": lambda: regress(FORMULA, pd.concat([D, D.x], axis=1)),
    "duplicate columns named age": lambda: jl.fit(D[["age", "age"]], D.y),
    "name Intercept": lambda: regress("y ~ Intercept", D.assign(Intercept=D.x)),
    "column name 1": lambda: regress("y ~ .", D[["y", "x", "age"]].set_axis(["y", 0, 1], axis=1)),
    "columns k are categorical": lambda: jl.fit(D[["x", "k"]].astype({"k": "category"}), D.y),
    "weights has another index than data": lambda: regress("y ~ x", SHUFFLED, weights=D.k),
    "w has another index than data": lambda: regress("y ~ x + w", SHUFFLED, context={"w": D.k}),
    "y has another index than X": lambda: jl.fit(SHUFFLED[["x"]], D.y),
    "An offset must hold real numbers": lambda: regress("y ~ x + offset(g)"),
    "never saw the levels 'West'": lambda: regress("y ~ C(g, levels=['North', 'South'])"),
    "w depends on the other rows": lambda: regress("y ~ x + w", context={"w": D.k}).predict(SHUFFLED),
    r"a \+ b is a logical or": lambda: regress("y ~ I(a + b) + I(a & b)", D.assign(a=D.x > 0, b=D.k > 1)),
    r"write I\(k\*\*2\)": lambda: regress("y ~ x + (k)^2"),
    "never saw 'WEST'": lambda: regress("y ~ x + I(g == 'West')").predict(changed("g", "WEST")),
    "x must hold dates": lambda: jl.fit(DAY.to_frame("x"), D.y, jl.ml()).predict(D),
    "keep their own offset": lambda: regress("y ~ x + k", offset="x").predict(offset=np.zeros(N)),
}


@pytest.mark.parametrize("message", AMBIGUOUS)
def test_what_is_ambiguous_is_named(message):
    with pytest.raises(jl.FitError, match=message):
        AMBIGUOUS[message]()


def test_the_remedies_for_ambiguous_text_work():
    frame = D.assign(g=np.array(["aa", "Aa", "AA"])[D.k - 1])
    want = probabilities(D.k == 2, D.k == 3)
    close(regress("y ~ C(g, levels=['aa', 'Aa', 'AA'])", frame).predict(frame).probability, want, 1e-8)
    frame = D.assign(k=np.array(["1", "2", "3+"])[D.k - 1])
    close(regress("y ~ C(k)", frame).predict(frame).probability, want, 1e-8)


def test_a_formula_that_fills_in_its_missing_values_keeps_those_rows():
    frame = D.assign(age=D.age.mask(D.index < 30))
    want = probabilities(frame.age.fillna(0), frame.age.isna())
    for terms in ("age.fillna(0) + age.isna()", "np.where(age.isna(), 50, age) + age.notna()"):
        result = regress(f"y ~ {terms}", frame)
        close(result.predict(frame).probability, want, 1e-9)
        assert result.marginal_effects().notna().all(axis=None)
    assert len(regress("y ~ age + x:age.fillna(0)", frame).omitted) == 30
    assert regress("y ~ x + I(age.ffill() > 40)", frame).omitted.tolist() == list(range(30))


def test_the_event_does_not_depend_on_letter_case_or_the_length_of_a_number():
    want = regress("y ~ x").params
    for labels in (["no", "Yes"], ["No", "yes"], [10**17, 10**17 + 1]):
        result = regress("y ~ x", D.assign(y=np.array(labels)[D.y]))
        close(result.params, want, 1e-12)
        assert result.fit.event == labels[1]
    assert RobustLogisticRegression("ml").fit(D[["x"]], np.array(["no", "Yes"])[D.y]).classes_.tolist() == ["Yes", "no"]


def test_names_in_backticks_keep_what_their_transforms_learned():
    frame = D.assign(**{"a b": D.x, "a-b": D.age})
    result = regress("y ~ I(scale(`a b`) * center(`a b`)) + center(`a-b`)", frame)
    close(result.predict(frame[:20]).probability, probabilities((D.x - D.x.mean()) ** 2, D.age)[:20], 1e-9)


def test_an_unseen_level_is_refused_whatever_the_warning_filters():
    result = regress("y ~ x + C(k)")
    new = D.assign(k=7)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        outcomes = [pool.submit(result.predict, frame) for frame in [D, new] * 20]
    assert [type(outcome.exception()) for outcome in outcomes] == [type(None), jl.FitError] * 20
    assert warnings.filters == filters


@pytest.mark.parametrize("argument", ["weights", "offset", "trials", "sampling_weights", "cluster"])
def test_a_column_that_an_argument_names_is_read_as_a_formulas_is(argument):
    with pytest.raises(jl.FitError, match="Column w is empty"):
        regress("y ~ x", D.assign(w=None), **{argument: "w"})
    with pytest.raises(jl.FitError, match="missing for w in 100, x in 50"):
        regress("y ~ x", D.assign(w=D.k.mask(D.index < 100), x=D.x.mask(D.index >= 100)), **{argument: "w"})
    if argument != "cluster":
        with pytest.raises(jl.FitError, match="Column k has text among its numbers: 'n/a' in row 5"):
            regress("y ~ x", changed("k", "n/a"), **{argument: "k"})
