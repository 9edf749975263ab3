"""Tests of Mqle on successes out of trials, against binomial sums and R's robustbase."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom
from support import close, inside_a_kernel
from survey import FRAME, FULL, R, in_rs_order

import jaxlogit as jl
from jaxlogit.estimators.grouped import clipped_moments

pytestmark = pytest.mark.xdist_group("regress")


def test_the_moments_of_a_clipped_binomial_residual():
    s = np.array([0.3, -4, 9, -0.7, 1.2])
    trials = np.array([1.0, 12, 30, 500, 1e6])
    with inside_a_kernel():
        moments = np.array(clipped_moments(jnp.asarray(s), jnp.asarray(trials), 1.345))
    for mu, m, own in zip(expit(s), trials, moments.T, strict=True):
        chances = binom.pmf(np.arange(m + 1), m, mu)
        r = np.arange(m + 1) - m * mu
        spread = np.sqrt(m * mu * (1 - mu))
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
    test = result.compare(smaller, test="objective")
    ends = [each.predict().log_odds.to_numpy() for each in (smaller, result)]
    scores = np.linspace(*ends, 200)
    m = FRAME.n.to_numpy()
    counts = np.arange(40)[:, None, None]
    mean = m * expit(scores)
    bound = 1.345 * np.sqrt(m * expit(scores) * expit(-scores))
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
