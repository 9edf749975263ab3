"""Tests of the hypothesis tests that compare two values of the objective, such as the likelihood ratio test."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import chi2
from support import close
from survey import FRAME, FULL, R, in_rs_order, ml

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("regress")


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
    Z = np.column_stack([np.ones(30), frame.x, frame.z])
    signs = 2 * frame.y.to_numpy() - 1

    def penalised(params):
        mu = expit(Z @ params)
        return -2 * log_expit(signs * (Z @ params)).sum() - np.linalg.slogdet((Z.T * mu * (1 - mu)) @ Z)[1]

    result = jl.regress("y ~ x + z", frame, jl.firth())
    row = result.tidy().loc["x"]
    least = penalised(result.params.to_numpy())
    for slope, rise in ((row.lower, 3.841459), (row.upper, 3.841459), (0, row.z**2)):
        # The penalised likelihood has several minima, so the reference is the best of a grid of starts.
        starts = slope / 4 * (np.indices((5, 5)).reshape(2, -1).T - 2) / 2
        refits = [minimize(lambda at, b=slope: penalised(np.insert(at, 1, b)), start, tol=1e-9) for start in starts]
        close(min(refit.fun for refit in refits) - least, rise, 1e-5)
    assert row.lower > 0 and "profile" in result.summary().facts["Inference"]
