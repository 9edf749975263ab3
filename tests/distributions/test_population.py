"""Tests of populations other than the normal model: error rates, draws, and what is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from populations import UNEQUAL, standard, t_classes
from scipy import integrate, optimize, stats
from scipy.special import expit, ndtr
from support import MODEL, close, logistic_data

import jaxlogit as jl
from jaxlogit.laws import Density, Mixture, Normal, StudentT


@pytest.mark.xdist_group("any population")
def test_the_error_rate_its_derivative_and_the_sampler():
    def rate(df):
        return t_classes(df).error_rate(jnp.array([0.2, 1.0]))

    def want(df):
        return (stats.t.sf(0.8, df) + stats.t.sf(1.2, df)) / 2

    dfs = np.array([1.0, 3.0])
    with jax.enable_x64(True):
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(rate)))(dfs)
    close([values, slopes], [want(dfs), (want(dfs + 1e-5) - want(dfs - 1e-5)) / 2e-5], 1e-9)
    mixture = Mixture([Normal([1, 0], np.eye(2)), StudentT(3, [-1, 1], [[2, 1], [1, 2]])], [0.3, 0.7])
    population = jl.mix(jl.Population.logistic(mixture, [0.3, 1, -1]), jl.Sample([[5, 0]], [0]), 0.1)
    X, y = population.sample(200_000)
    close(population.error_rate([0, 1, -0.5]), ((X @ [1, -0.5] > 0) != y).mean(), 4e-3)


@pytest.mark.xdist_group("any population")
def test_an_integral_that_does_not_exist_is_refused():
    close(jl.functional(jl.lda(), t_classes(3)).params, [0, 2 / 3], 1e-12)
    for estimator, df in ((jl.lda(), 1), (jl.lda(), 2), (jl.ml(), 1)):
        with pytest.raises(jl.FitError, match="does not exist"):
            jl.functional(estimator, t_classes(df))
    assert jl.functional(jl.wby(), t_classes(1)).ok
    with pytest.raises(jl.FitError, match="does not exist"):
        jl.efficiency(jl.ml(), t_classes(1.8))  # Its fit exists, and its variance does not.


@pytest.mark.xdist_group("any population")
@pytest.mark.parametrize(
    ("words", "make"),
    [
        ("positive definite", lambda: Normal([0, 0], [[1, 2], [2, 1]])),
        ("shapes", lambda: Normal([0, 0], 1)),
        ("df must be", lambda: StudentT(0, 0, 1)),
        ("sum to one", lambda: Mixture([Normal(0, 1)] * 2, [1, 1])),
        ("one number of columns", lambda: jl.Population(Normal(0, 1), Normal([0, 0], np.eye(2)))),
        ("Expected laws", lambda: jl.Population(stats.norm(), stats.norm())),
        ("prior1", lambda: jl.Population(Normal(0, 1), Normal(1, 1), 1)),
        ("2 finite numbers", lambda: jl.Population.logistic(Normal(0, 1), [1])),
        ("one number of columns", lambda: jl.mix(MODEL, UNEQUAL, 0.1)),
        ("only another sample", lambda: jl.mix(jl.Sample(*logistic_data()), MODEL, 0.1)),
        ("motion of a cut-off", lambda: jl.efficiency(jl.wml(), UNEQUAL, draws=1000)),
    ],
)
def test_a_mistake_is_named(words, make):
    with pytest.raises(jl.FitError, match=words):
        make()


def error_rate_by_quad(truth, rule):
    """For standard normal x. Given the true score, the rule's is normal."""
    size = np.linalg.norm(truth[1:])
    along = rule[1:] @ truth[1:] / size
    across = np.sqrt(max(rule[1:] @ rule[1:] - along**2, 1e-14))

    def wrong(t):
        up = ndtr((rule[0] + along * t) / across)
        score = truth[0] + size * t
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
    ridge = np.array([0.01, 0.3])
    direction = np.array([0.8, 0.6])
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


def test_a_density_of_six_columns():
    params = np.eye(7)[1]
    population = jl.Population.logistic(Density(lambda x: -x @ x / 2, np.zeros(6), np.eye(6)), params)
    close(population.error_rate(params), error_rate_by_quad(params, params), 1e-4)
