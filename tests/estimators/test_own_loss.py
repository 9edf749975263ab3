"""Tests of `m_estimator` with a user's loss: the link that it implies, and what happens where it is not finite."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from support import MODEL, close, logistic_data

import jaxlogit as jl
from jaxlogit.sklearn import RobustLogisticRegression

pytestmark = pytest.mark.xdist_group("own loss")
X, Y = logistic_data()
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})


def probit(score, y):
    return -jax.scipy.stats.norm.logcdf((2 * y - 1) * score)


def lopsided(score, y):
    """An event counts three times, so the odds are a third of exp(score)."""
    return (1 + 2 * y) * jnp.logaddexp(0, (1 - 2 * y) * score)


def divergence(score, y):
    """Its slope is not finite where F rounds to 1."""
    F = jax.nn.sigmoid(score)
    return F**1.5 + (1 - F) ** 1.5 - 3 * jnp.where(y == 1, F, 1 - F) ** 0.5


PROBIT = jl.m_estimator(probit, start=None)


def test_predictions_residuals_and_errors_follow_the_link():
    result = jl.regress("y ~ a + b", FRAME, PROBIT)
    Z = np.column_stack([np.ones(len(Y)), X])
    scores = Z @ result.params.to_numpy()
    table = result.predict()
    chance = norm.cdf(scores)
    error = np.sqrt((Z @ result.covariance().to_numpy() * Z).sum(1))
    close(result.fit.predict_proba(X), chance, 1e-9)
    close(table[["probability", "upper"]].T, [chance, norm.cdf(scores + 1.959964 * error)], 1e-6)
    close(result.residuals("pearson"), (Y - chance) / np.sqrt(chance * (1 - chance)), 1e-8)
    information = (Z.T * norm.pdf(scores) ** 2 / (chance * (1 - chance))) @ Z
    close(result.covariance("model"), np.linalg.inv(information), 1e-8)
    close(RobustLogisticRegression(PROBIT, alpha=0).fit(X, Y).predict_proba(X)[:, 1], chance, 1e-9)
    close(result.fit.predict_proba([[1e3, 0], [-1e3, 0]]), [1, 0], 1e-12)
    with pytest.raises(jl.FitError, match="no odds ratio"):
        result.odds_ratios()


def test_the_label_is_the_more_probable_one():
    fit = jl.fit(X, Y, jl.m_estimator(lopsided, start=None))
    close(fit.log_odds(fit.decision_function(X)), fit.decision_function(X) - np.log(3), 1e-10)
    assert (fit.predict(X) == (fit.decision_function(X) > np.log(3))).all()


def test_a_loss_may_give_the_event_the_low_scores():
    fit = jl.fit(X, Y, jl.m_estimator(lambda score, y: jnp.logaddexp(0, (2 * y - 1) * score), start=None))
    close(fit.predict_proba(X), jl.fit(X, Y, jl.ml()).predict_proba(X), 1e-9)


def test_simulated_efficiency_is_at_the_estimators_own_limit():
    close(jl.efficiency(PROBIT, MODEL, draws=100_000).relative, 0.997, 0.03)
    with pytest.raises(jl.FitError, match="does not reach the optimal"):
        jl.efficiency(jl.m_estimator(lopsided, start=None), MODEL, draws=100_000)


def test_status_ok_never_comes_with_nan():
    estimator = jl.m_estimator(divergence)
    model = jl.NormalModel.canonical(2, 2.0, np.log(3 / 7))
    close(jl.efficiency(estimator, model).relative, 0.931812, 1e-5)
    with pytest.raises(jl.FitError, match="not finite.*loss"):
        jl.influence(estimator, model, [60.0, 0], 0)
    with pytest.raises(jl.FitError, match="underflows"):
        jl.efficiency(jl.by(), jl.NormalModel.canonical(2, 0.05, -6.9))


def test_a_loss_that_is_not_finite_is_named():
    with pytest.raises(jl.FitError, match="loss or one of its derivatives is not finite"):
        jl.fit(X, Y, jl.m_estimator(lambda score, y: -jnp.log((2 * y - 1) * score), start=None))
