"""Tests of the influence and the covariance of one stage's own result, such as a robust scatter."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import chi2
from support import close, logistic_data

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("stages")

X, Y = logistic_data()


def test_the_scatter_at_a_sample_moves_as_refits_do():
    point = np.array([1.5, -0.8])
    step = 1e-3

    def refit(eps):
        found = jl.s_estimate(np.vstack([X, point]), 0.25, weights=np.append(np.full(120, 1 - eps), 120 * eps))
        return np.vstack([found.location, found.scatter])

    found = jl.influence(jl.wby(), jl.Sample(X, Y), point, 1, stage="scatter")
    refits = [refit(k * step) for k in range(4)]
    close(np.vstack(found.first), np.tensordot([-11, 18, -9, 2], refits, 1) / 6 / step, 1e-6)
    close(np.vstack(found.second), np.tensordot([2, -5, 4, -1], refits, 1) / step**2, 1e-3)
    each = jl.influence(jl.wby(), jl.Sample(X, Y), X, Y, stage="scatter").first
    flat = np.column_stack([each.location, each.scatter.reshape(120, 4)])
    close(jl.covariance(jl.fit(X, Y, jl.wby()), X, Y, stage="scatter"), flat.T @ flat / 120**2, 1e-9)


def test_the_scatter_at_a_model_has_the_influence_of_lopuhaa():
    """Each class is one normal, where the S-estimator's IF is known. Four columns take reduced coordinates."""
    p = 4
    rng = np.random.default_rng(0)
    A = rng.normal(size=(p, p)) + 2 * np.eye(p)
    model = jl.NormalModel(np.zeros(p), A[:, 0] + A[:, 1], A @ A.T, 0.4)
    x = A @ rng.normal(size=p)

    def moments(c2):  # E[tᵏ; t ≤ 1] for t = d²/c²
        return np.cumprod([1, p, p + 2, p + 4]) * chi2.cdf(c2, p + 2 * np.arange(4)) / c2 ** np.arange(4)

    c2 = brentq(lambda c2: moments(c2) @ [1, -3, 3, -1] - 0.75, p, 100)
    e = moments(c2)
    d2 = x @ np.linalg.solve(model.sigma, x)
    slack = 1 - d2 / c2
    weighted = e[1] - 2 * e[2] + e[3]
    u = slack**2 / (e[0] - 2 * e[1] + e[2] - 4 / p * (e[1] - e[2]))
    v = slack**2 * p * (p + 2) / (c2 * ((p + 2) * weighted - 4 * (e[2] - e[3])))
    w = v * d2 / p - (0.75 - slack**3) / (3 * weighted)
    found = jl.influence(jl.robust_lda(), model, x, 0, stage="scatter").first
    close(0.6 * found.location, [u * x, 0 * x], 1e-7)
    close(0.6 * found.scatter, [v * np.outer(x, x) - w * model.sigma, 0 * A], 1e-7)


@pytest.mark.parametrize(("stage", "words"), [("scater", "one of screening, fit"), ("screening", "only chooses rows")])
def test_a_stage_without_a_result_is_named(stage, words):
    with pytest.raises(jl.FitError, match=words):
        jl.influence(jl.robust(), jl.Sample(X, Y), [0, 0], 1, stage=stage)
