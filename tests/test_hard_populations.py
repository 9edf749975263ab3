"""Populations at which an answer is easily wrong: it is right, has a truthful error, or is refused."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit, ndtr
from support import MODEL, close

import jaxlogit as jl
from jaxlogit.analysis.error_rates.best_rule import best_error_rate
from jaxlogit.host.boundary import run
from jaxlogit.laws import Density, Mixture, Normal, StudentT


def standard(p):
    return Normal(np.zeros(p), np.eye(p))


def error_rate_by_quad(truth, rule):
    """For standard normal x. Given the true score, the rule's is normal."""
    size = np.linalg.norm(truth[1:])
    along = rule[1:] @ truth[1:] / size
    across = np.sqrt(max(rule[1:] @ rule[1:] - along**2, 1e-14))

    def wrong(t):
        up, score = ndtr((rule[0] + along * t) / across), truth[0] + size * t
        return stats.norm.pdf(t) * (up * expit(-score) + (1 - up) * expit(score))

    steps = np.array([-30, -10, -3, 0, 3, 10, 30])
    points = np.append((steps - truth[0]) / size, (across * steps - rule[0]) / along)
    points = np.unique(points.round(12) + 0.0)
    return integrate.quad(wrong, -12, 12, points=points[np.abs(points) < 12], epsabs=1e-13, limit=500)[0]


@pytest.mark.parametrize("p", [1, 3, 7])
def test_error_rates_at_steep_labels(p):
    rng = np.random.default_rng(p)
    for steepness in (1, 10, 1000):
        truth = steepness * rng.normal(size=p + 1)
        population = jl.Population.logistic(standard(p), truth)
        for tilt in (0, 0.003, 0.05, 2):
            rule = truth / steepness + tilt * rng.normal(size=p + 1)
            close(population.error_rate(rule), error_rate_by_quad(truth, rule), 1e-8)


def test_the_curvature_of_the_error_rate_at_the_true_rule():
    truth = np.array([0.0, 2, 0, 0])
    with jax.enable_x64(True):
        hessian = np.asarray(jax.hessian(jl.Population.logistic(standard(3), truth).error_rate)(truth))
    # Moving the boundary by d costs φ(0)·|slope|·d²/4.
    close(hessian, np.diag([1, 0, 1, 1]) * stats.norm.pdf(0) / 4, 1e-8)


def test_a_rule_that_is_not_the_true_one_at_steep_labels():
    ridge, direction = np.array([0.01, 0.3]), np.array([0.8, 0.6])
    found = jl.functional(jl.ml(ridge=ridge), jl.Population.logistic(standard(2), [20, *100 * direction]))
    x, w = np.polynomial.hermite_e.hermegauss(120)
    Z = np.column_stack([np.ones(120**2), np.repeat(x, 120), np.tile(x, 120)])
    weights = np.outer(w, w).ravel() / w.sum() ** 2
    share, moment = (
        integrate.quad(lambda t, k=k: t**k * expit(20 + 100 * t) * stats.norm.pdf(t), -10, 10, points=[-0.4, 0])[0]
        for k in (0, 1)
    )

    def gradient(b):
        return Z.T @ (weights * expit(Z @ b)) - np.append(share, moment * direction - ridge * b[1:])

    assert found.error is None
    close(found.params, optimize.root(gradient, [0, 1, 1], tol=1e-13).x, 1e-8)


def test_any_degrees_of_freedom():
    for df in (2.5, 16.1, 1e4, 1e9, 1e15):
        close(jl.Population(StudentT(df, 0, 1), StudentT(df, 2, 1)).error_rate([-1, 1]), stats.t.cdf(-1, df), 1e-10)


def test_the_best_rule_where_outliers_turn_the_fit_round():
    population = jl.Population(Mixture([Normal(-1, 1), Normal(30, 1)], [0.9, 0.1]), Normal(1, 1))
    cut = np.linspace(-5, 5, 200_001)
    least = ((0.9 * ndtr(-1 - cut) + 0.1 * ndtr(30 - cut) + ndtr(cut - 1)) / 2).min()
    result = jl.efficiency(jl.ml(), population)
    close(result.bias, population.error_rate(result.params) - least, 1e-8)


def test_the_best_rule_may_pass_just_beside_a_point():
    point = np.array([-0.6, 1.0])

    def through_the_point(angle):
        slopes = np.array([np.cos(angle), np.sin(angle)])
        return 0.9 * (ndtr(slopes @ point - slopes[0]) + ndtr(-slopes @ point - slopes[0])) / 2

    least = optimize.minimize_scalar(through_the_point, bounds=(-1, 1)).fun
    close(run(best_error_rate, jl.contaminate(MODEL, point, 1, 0.1), np.array([0.0, -1, 1])), least, 1e-6)


def test_a_density_of_six_columns():
    params = np.eye(7)[1]
    population = jl.Population.logistic(Density(lambda x: -x @ x / 2, np.zeros(6), np.eye(6)), params)
    close(population.error_rate(params), error_rate_by_quad(params, params), 1e-4)


def test_a_second_mode_is_refused_wherever_it_lies():
    def with_a_mode_at(place):
        density = Density(lambda x: jnp.logaddexp(-x @ x / 2, -(x - place) @ (x - place) / 2), [0, 0], np.eye(2))
        return jl.Population(standard(2), density)

    for place in np.array([[12.0, -17], [0, 9], [-300, 200]]):
        with pytest.raises(jl.FitError, match="second mode"):
            with_a_mode_at(place).error_rate([0, 1, 0])
    close(with_a_mode_at(np.array([2.0, 1])).error_rate([0, 1, 0]), 0.25 + (0.5 + ndtr(-2)) / 4, 1e-6)


def test_draws_that_cannot_be_trusted_are_refused():
    with pytest.raises(jl.FitError, match="drawn from"):
        jl.Population(Normal(0, 1), Density(lambda x: -1e6 * x[0] ** 2, 0, 1)).sample(50)


def test_a_trimmed_density_has_an_error_that_covers_a_large_sample():
    second = Mixture([Normal([3, 0], np.eye(2)), Normal([-5, 2], 4 * np.eye(2))], [0.8, 0.2])
    population = jl.Population(standard(2), second)
    with warnings.catch_warnings(action="ignore", category=jl.AccuracyWarning):
        limit = jl.functional(jl.robust(), population)
    large = [-4.292, 2.741, 0.021]  # The mean of the fits to four samples of a million rows.
    assert (np.abs(limit.params - large) < 2 * limit.error + 0.003).all() and limit.error.max() < 0.05
