"""Tests of influence, deletion and inference with a lasso."""

import numpy as np
import pandas as pd
import pytest
from multinomial import differences
from scipy.optimize import brentq
from scipy.special import expit
from sparse import coordinate_descent, sparse_class_data, sparse_data
from support import MODEL, close

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("lasso")

X, Y = sparse_data()


def test_influence_at_a_sample_matches_refits():
    x = np.linspace(-2, 2, 12)

    def contaminated(eps):
        return coordinate_descent(
            np.vstack([X, x]), np.append(Y, 0), 0.03, weights=np.append(np.full(200, (1 - eps) / 200), eps)
        )

    result = jl.influence(jl.ml(lasso=0.03), jl.Sample(X, Y), x, 0)
    first, second = differences(contaminated, 5e-5)
    close(result.first, first, 1e-7)
    close(result.second, second, 1e-5)


def test_influence_on_wide_data_matches_the_closed_form():
    X, y = sparse_data(0, 100, 400)
    params = jl.fit(X, y, jl.ml(lasso=0.04)).params
    active = params != 0
    Z = np.insert(X, 0, 1, axis=1)[:, active]
    chance = expit(Z @ params[active])
    psi = Z[:3] * (chance - y)[:3, None] + 0.04 * np.append(0, np.sign(params[active][1:]))
    first = jl.influence(jl.ml(lasso=0.04), jl.Sample(X, y), X[:3], y[:3]).first
    close(first[:, active], -np.linalg.solve((Z.T * chance * (1 - chance)) @ Z / 100, psi.T).T, 1e-7)
    assert not first[:, ~active].any()


def limit_at_the_model(lasso, eps=0.0):
    """Return the slope along the axis of MODEL, with the share eps split between (3, 0) in class 0 and its mirror."""
    x, weights = np.polynomial.hermite_e.hermegauss(150)

    def gradient(slope):
        at_model = weights @ ((expit(slope * (x + 1)) - 1) * (x + 1)) / weights.sum()
        return (1 - eps) * at_model + eps * 3 * expit(3 * slope) + lasso

    return brentq(gradient, 0, 3, xtol=1e-14) if gradient(0) < 0 else 0.0


@pytest.mark.parametrize("lasso", [0.05, 0.5 - 1e-6, 0.5 + 1e-6])  # The slope reaches zero at a half.
def test_the_limit_at_a_model_is_shrunk(lasso):
    params = jl.functional(jl.ml(lasso=lasso), MODEL).params
    close(params, [0, limit_at_the_model(lasso), 0], 1e-9)
    assert params[2] == 0 and (params[1] == 0) == (lasso > 0.5)


def test_influence_at_a_model():
    first = jl.influence(jl.ml(lasso=0.05), MODEL, [3.0, 1.0], 0).first
    close(first[1], differences(lambda eps: limit_at_the_model(0.05, eps), 1e-4)[0], 1e-7)
    assert first[2] == 0
    with pytest.raises(jl.FitError, match="penalty moves the rule"):
        jl.efficiency(jl.ml(lasso=0.05), MODEL, draws=1000)


def test_leave_one_out_follows_changes_of_the_active_set():
    whole = coordinate_descent(X, Y, 0.03)
    want = np.array([coordinate_descent(X, Y, 0.03, weights=np.arange(200) != row) for row in range(200)])
    assert 5 < ((want == 0) != (whole == 0)).any(1).sum() < 150
    got = jl.leave_one_out(jl.ml(lasso=0.03), jl.Sample(X, Y))
    assert ((got == 0) == (want == 0)).all()
    changes = np.linalg.norm(want - whole, axis=1)
    assert (np.linalg.norm(got - want, axis=1) < 0.02 * np.maximum(changes, changes.mean())).all()


FRAME = pd.DataFrame(X[:, [0, 1, 11]], columns=list("abc")).assign(y=Y, kind=sparse_class_data(count=3)[1])


def test_a_regression_gives_estimates_alone():
    model = jl.regress("y ~ a + b + c", FRAME, jl.ml(lasso=0.05))
    params = coordinate_descent(X[:, [0, 1, 11]], Y, 0.05)
    close(model.tidy(), params[:, None], 1e-9)
    assert "sets 1 of 3 slopes to zero" in repr(model) and "tests would be wrong" in model._repr_html_()
    assert "need not maximise" in repr(model)
    close(model.aic, 6 - 2 * model.log_likelihood, 1e-12)
    close(model.odds_ratios(), np.exp(params[:, None]), 1e-9)
    assert list(model.predict()) == ["probability", "label", "log_odds"]
    assert list(model.marginal_effects()) == ["estimate"]
    for call in (
        model.covariance,
        model.wald_table,
        model.influential_rows,
        lambda: model.std_errors,
        lambda: model.wald_test("a"),
        lambda: model.objective_test("a"),
        lambda: model.tidy(interval="profile"),
        lambda: jl.covariance(model.fit, model.sample.X, Y),
        lambda: jl.fragility(model.fit.estimator, model.sample, 1),
    ):
        with pytest.raises(jl.FitError, match="lasso"):
            call()


def test_a_regression_of_more_classes_does_too():
    model = jl.regress("kind ~ a + b + c", FRAME, jl.ml(lasso=0.05), classes=3)
    assert list(model.tidy()) == ["estimate"] and "Class 2" in repr(model)
    close(model.predict().probability, model.fit.predict_proba(FRAME[list("abc")]), 1e-12)


def test_the_bootstrap_gives_draws_but_no_intervals():
    result = jl.bootstrap(jl.ml(lasso=0.03), jl.Sample(X, Y), 200)
    chosen = (result.params != 0).mean(0)
    assert chosen[1] > 0.95 and chosen[-1] < 0.7
    with pytest.raises(jl.FitError, match="lasso"):
        result.interval()
