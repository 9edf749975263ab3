"""Tests of the scikit-learn classifier: that library's own checks, the penalty, and use in pipelines."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from multinomial import class_data
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import close, logistic_data, newton_in_numpy, traces

import jaxlogit as jl
from jaxlogit.sklearn import RobustLogisticRegression

pytestmark = [pytest.mark.xdist_group("sklearn"), pytest.mark.filterwarnings("ignore::jaxlogit.RejectionWarning")]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator(monkeypatch):
    def in_one_width(estimator, sample):
        """The checks' many widths then share one program."""
        return jl.functional(estimator, sample.replace(padded_width=32))

    monkeypatch.setattr("jaxlogit.sklearn.functional", in_one_width)
    assert "passed" in {result["status"] for result in check_estimator(RobustLogisticRegression())}


def test_the_penalty_is_scikit_learns():
    X, y = logistic_data()
    weights = 1 + np.arange(120) % 3
    ours = RobustLogisticRegression("ml", alpha=10).fit(X, y, weights)
    theirs = LogisticRegression(alpha=10, solver="newton-cholesky", tol=1e-12).fit(X, y, weights)
    close(ours.predict_proba(X), theirs.predict_proba(X), 1e-9)


@pytest.mark.parametrize(("C", "alpha"), [(0.1, 10), (1.0, 1), (np.inf, 0), (None, 0)])
def test_the_deprecated_c_is_one_over_alpha(C, alpha):
    X, y = logistic_data()
    with pytest.warns(FutureWarning, match=f"Use alpha={alpha} instead") as caught:
        ours = RobustLogisticRegression("ml", C=C).fit(X, y)
    assert caught[0].filename == __file__
    close(ours.fit_.params, newton_in_numpy(X, y, ridge=alpha / len(y)), 1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha must be"),
        ({"alpha": np.inf}, "alpha must be"),
        ({"alpha": "1"}, "alpha must be"),
        ({"C": 0}, "C must be positive"),
        ({"alpha": 2, "C": 2}, "not both"),
    ],
)
def test_a_bad_penalty_is_refused(options, message):
    with pytest.raises(jl.FitError, match=message):
        RobustLogisticRegression(**options).fit(*logistic_data())


def test_two_penalties_are_refused():
    with pytest.raises(jl.FitError, match="own ridge or lasso.*alpha=0"):
        RobustLogisticRegression(jl.ml(ridge=1.0)).fit(*logistic_data())


def test_a_search_over_separated_folds_traces_once_and_pickles():
    X = pd.DataFrame(logistic_data(n=103)[0], columns=["a", "b"])
    y = np.where(X.a > 0, "yes", "no")
    named = RobustLogisticRegression().fit(X, y)
    grid = {
        "robustlogisticregression__alpha": [0.1, 10],
        "robustlogisticregression__method": ["robust", jl.robust(cutoff=0.99)],
    }
    with traces() as events:
        search = GridSearchCV(
            make_pipeline(StandardScaler(), RobustLogisticRegression()), grid, error_score="raise"
        ).fit(X, y)
    assert not events and search.best_score_ > 0.9
    assert named.feature_names_in_.tolist() == ["a", "b"]
    assert (pickle.loads(pickle.dumps(search)).predict(X) == search.predict(X)).all()


def test_a_one_hot_pipeline_and_class_weights():
    X, y = logistic_data()
    levels = np.digitize(X[:, :1], [0])
    sparse, dense = (
        make_pipeline(OneHotEncoder(sparse_output=flag), RobustLogisticRegression()).fit(levels, y)
        for flag in (True, False)
    )
    close(sparse.predict_proba(levels), dense.predict_proba(levels), 1e-12)
    for class_weight, weights in (({1: 3}, 1 + 2 * y), ("balanced", np.where(y, 0.5 / y.mean(), 0.5 / (1 - y.mean())))):
        ours = RobustLogisticRegression("ml", alpha=0, class_weight=class_weight).fit(X, y)
        close(ours.fit_.params, newton_in_numpy(X, y, weights), 1e-9)


def test_a_failed_fit_names_the_columns_and_leaves_nothing_fitted():
    X, y = logistic_data()
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = RobustLogisticRegression("ml", alpha=0).fit(frame, y)
    for spoilt, message in ((frame.assign(b=y), "by the columns b"), (frame.assign(a=np.nan), "columns a hold NaN")):
        with pytest.raises(jl.FitError, match=message):
            model.fit(spoilt, y)
        with pytest.raises(NotFittedError):
            model.predict(frame)


def test_rows_are_matched_by_position():
    X, y = logistic_data()
    classifier = RobustLogisticRegression("ml", alpha=0).fit(pd.DataFrame(X), pd.Series(y, np.arange(120)[::-1]))
    close(classifier.coef_[0], newton_in_numpy(X, y)[1:], 1e-9)


@pytest.mark.parametrize("method", ["robust", "ml"])
def test_too_many_sparse_columns_are_refused_before_they_are_made_dense(method):
    with pytest.raises(jl.FitError, match="columns|coefficients"):
        RobustLogisticRegression(method).fit(scipy.sparse.eye_array(10**6, format="csr"), np.arange(10**6) % 2)


def test_more_classes_agree_with_scikit_learn():
    X, y = class_data()
    labels = np.array(["c", "a", "b"])[y]
    ours = RobustLogisticRegression("ml", alpha=10).fit(X, labels)
    theirs = LogisticRegression(alpha=10, solver="newton-cholesky", tol=1e-12).fit(X, labels)
    close(ours.coef_, theirs.coef_, 1e-9)
    close(ours.intercept_, theirs.intercept_, 1e-9)
    for method in ("decision_function", "predict_proba", "predict_log_proba"):
        close(getattr(ours, method)(X), getattr(theirs, method)(X), 1e-9)
    assert (ours.predict(X) == theirs.predict(X)).all()


@pytest.mark.parametrize("data", [logistic_data(), class_data()])
def test_the_elastic_net_is_scikit_learns(data):
    options = {"alpha": 30, "l1_ratio": 0.8}
    ours = RobustLogisticRegression("ml", **options).fit(*data)
    theirs = LogisticRegression(solver="saga", tol=1e-12, max_iter=100_000, random_state=0, **options).fit(*data)
    close(ours.coef_, theirs.coef_, 1e-7)
    close(ours.predict_proba(data[0]), theirs.predict_proba(data[0]), 1e-7)
    assert ((ours.coef_ == 0) == (theirs.coef_ == 0)).all() and (ours.coef_ == 0).any()
    with pytest.raises(jl.FitError, match="l1_ratio must be"):
        RobustLogisticRegression(l1_ratio=2).fit(*data)
