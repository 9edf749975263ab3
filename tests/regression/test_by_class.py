"""A regression of three classes: its tables, tests, predictions and effects, against NumPy."""

import numpy as np
import pandas as pd
import pytest
from multinomial import chances, class_data, differences, information, newton
from scipy import stats
from scipy.special import logit
from support import close

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("classes")

X, y = class_data()
LABELS = ["none", "<b>", "all"]
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": np.array(LABELS)[y]}, np.arange(200)[::-1])
PARAMS = newton(X, y)
COVARIANCE = np.linalg.inv(information(PARAMS, X, np.ones(200)))


def log_likelihood(rows):
    return np.log(chances(newton(rows, y), rows)[np.arange(200), y]).sum()


def std_errors_of(function):
    """Apply the delta method to a function of the params, by differences."""
    gradients = np.array(
        [differences(lambda t, axis=axis: function(PARAMS + t * axis), 1e-3)[0] for axis in np.eye(6).reshape(6, 2, 3)]
    )
    return np.sqrt(np.einsum("j...,jl,l...->...", gradients, COVARIANCE, gradients))


@pytest.fixture(scope="module")
def result():
    return jl.regress("y ~ a + b", FRAME, jl.ml(), classes=LABELS)


def test_each_class_has_its_table(result):
    table = result.tidy()
    close(table.loc["all", "estimate"], PARAMS[1], 1e-9)
    close(table.std_error, np.sqrt(np.diag(COVARIANCE)), 1e-9)
    assert table.loc["<b>"].index.tolist() == ["Intercept", "a", "b"]
    assert "<b>, all, each against none" in repr(result) and "Class all\n" in repr(result)
    assert "Class &lt;b&gt;" in result._repr_html_()


def test_a_term_is_tested_in_all_classes_at_once(result):
    of_b = [2, 5]
    wald = PARAMS.ravel()[of_b] @ np.linalg.solve(COVARIANCE[np.ix_(of_b, of_b)], PARAMS.ravel()[of_b])
    close(result.wald_table().loc["b"], [wald, 2, stats.chi2.sf(wald, 2)], 1e-8)
    ratio = 2 * (log_likelihood(X) - log_likelihood(X[:, :1]))
    close(result.objective_test("b").statistic, ratio, 1e-8)
    close(result.compare(jl.regress("y ~ a", FRAME, jl.ml(), classes=LABELS)).statistic, wald, 1e-8)
    gap = (PARAMS[0, 1] - PARAMS[1, 1]) / std_errors_of(lambda params: params[0, 1] - params[1, 1])
    close(result.wald_test("a | <b> = a | all").statistic, gap**2, 1e-8)


def test_predictions(result):
    table = result.predict(FRAME.head(5).assign(a=[*X[:4, 0], np.nan]))
    assert table.index.equals(FRAME.index[:5]) and table.iloc[4].isna().all()
    assert table["probability"].columns.tolist() == LABELS
    close(table["probability"][:4], chances(PARAMS, X[:4]), 1e-9)
    close(table["std_error"][:4], std_errors_of(lambda params: logit(chances(params, X[:4]))), 1e-7)
    assert table["label"][:4].tolist() == [LABELS[label] for label in chances(PARAMS, X[:4]).argmax(1)]


def test_marginal_effects(result):
    def effects(params):
        slopes = np.insert(params[:, 1:], 0, 0, axis=0)
        fitted = chances(params, X)
        return (fitted[:, :, None] * (slopes - (fitted @ slopes)[:, None])).mean(0).ravel()

    table = result.marginal_effects()
    assert table.index[:3].tolist() == [("none", "a"), ("none", "b"), ("<b>", "a")]
    close(table.estimate, effects(PARAMS), 1e-8)
    close(table.std_error, std_errors_of(effects), 1e-8)


def test_the_measures_of_fit_and_the_rows(result):
    counts = np.bincount(y)
    close([result.log_likelihood, result.aic], [log_likelihood(X), 12 - 2 * log_likelihood(X)], 1e-9)
    close(result.null_deviance, -2 * counts @ np.log(counts / 200), 1e-9)
    close((result.residuals() ** 2).sum(), result.deviance, 1e-9)
    close(result.residuals("response"), np.eye(3)[y] - chances(PARAMS, X), 1e-9)
    close(result.calibration(1).observed, counts / 200, 1e-12)
    close(result.leave_one_out().iloc[0], newton(X[1:], y[1:]).ravel(), 1e-3)
    assert " | " in result.influential_rows(1).coefficient.iloc[0]


def test_the_degrees_of_freedom_with_clusters_favour_no_class():
    frame = FRAME.assign(group=np.arange(200) ** 2 // 2000)
    forwards, backwards = (
        jl.regress("y ~ a + b", frame, jl.ml(), classes=order, cluster="group") for order in (LABELS, LABELS[::-1])
    )
    close(forwards.tidy().loc["all", "df"], backwards.tidy().loc["none", "df"], 1e-7)
    close(forwards.wald_table().p_value, backwards.wald_table().p_value, 1e-9)
    assert forwards.tidy().df.between(2, 19).all()


def test_a_level_that_lacks_a_class_is_named():
    frame = FRAME.assign(site=np.where((np.arange(200) < 9) & (y < 2), "north", "south"))
    with pytest.raises(jl.FitError, match="level 'north' lacks the labels 'all'.*separated"):
        jl.regress("y ~ a + site", frame, jl.ml(), classes=3)
