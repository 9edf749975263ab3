"""Tests of the laws that a population is made of, above all of a density that the user writes."""

import jax.numpy as jnp
import numpy as np
import pytest
from populations import standard
from scipy import integrate, stats
from scipy.special import ndtr
from support import close, newton_in_numpy

import jaxlogit as jl
from jaxlogit.laws import Density, Normal, StudentT


@pytest.mark.xdist_group("any population")
def test_a_density_of_your_own():
    """The lognormal, with no constant and no guard for negative x."""
    laws = [
        Density(lambda x, mean=mean: -((jnp.log(x) - mean) ** 2) / 2 - jnp.log(x), np.exp(mean), np.exp(2 * mean))
        for mean in (-1, 1)
    ]
    population = jl.Population(*laws)
    close(population.error_rate([-2.0, 1.0]), (stats.norm.sf(np.log(2) + 1) + stats.norm.cdf(np.log(2) - 1)) / 2, 1e-10)
    X, y = population.sample(4000)
    assert stats.kstest(np.log(X[:, 0]) - (2 * y - 1), "norm").pvalue > 0.01
    with pytest.raises(jl.FitError, match="no jump"):
        flat = Density(lambda x: jnp.where(abs(x) < 1, 0, -jnp.inf), 0, 0.3)
        jl.functional(jl.ml(), jl.Population.logistic(flat, [0, 1]))


@pytest.mark.xdist_group("any population")
def test_a_steep_density_in_two_columns():
    """Lognormal classes, against Gauss-Hermite nodes in the logarithms."""
    means = np.array([[-1.0, 0], [1, 0.3]])
    t, shares = np.polynomial.hermite_e.hermegauss(200)
    logpdf = [lambda x, m=m: -((jnp.log(x) - m) ** 2 * 2 + jnp.log(x)).sum() for m in means]
    population = jl.Population(*(Density(f, np.exp(m), np.eye(2)) for f, m in zip(logpdf, means, strict=True)))
    X = np.exp(means[:, None] + np.stack(np.meshgrid(t, t), -1).reshape(-1, 2) / 2).reshape(-1, 2)
    weights = np.tile(np.outer(shares, shares).ravel(), 2)
    y = np.repeat([0.0, 1], len(t) ** 2)
    with np.errstate(over="ignore"):
        want = newton_in_numpy(X, y, weights)
    fit = jl.functional(jl.ml(), population)
    close(fit.params, want, 1e-6)
    assert fit.error.max() < 1e-6
    assert jl.functional(jl.wml(), population).error.max() < 1e-6


@pytest.mark.xdist_group("any population")
def test_a_steep_density_in_a_box_that_is_turned_against_it():
    """The mean of a lognormal x in the box, against SciPy's adaptive integrals over the slices of that box."""
    law = Density(lambda x: -(jnp.log(x) ** 2 / 2 + jnp.log(x)).sum(), [1, 1], np.eye(2))
    root = np.array([[1.0, 0.3], [0.3, 1.0]])  # The box is |root⁻¹(x − 1)| ≤ 2.
    rule = jl.leverage(jl.box(2.0), scatter=jl.fixed_scatter([1, 1], root @ root))
    mean = jl.from_equations(lambda mean, x, y: mean - x[0], 0.0, leverage=rule)
    fit = jl.functional(mean, jl.Population(law, law))

    def mass_of_slice(x0):
        first, second = np.linalg.inv(root).T
        ends = np.sort(1 + (np.array([[-2], [2]]) - first * (x0 - 1)) / second, axis=0)
        return stats.lognorm.pdf(x0, 1) * max(np.diff(stats.lognorm.cdf([ends[0].max(), ends[1].min()], 1))[0], 0)

    sums, _ = integrate.quad_vec(lambda x0: mass_of_slice(x0) * np.array([1, x0]), 0, 4, epsrel=1e-10)
    close(fit.theta, sums[1] / sums[0], 1e-8)


@pytest.mark.xdist_group("any population")
def test_two_sets_of_nodes_agree_at_a_steep_density_with_two_centres():
    means = np.array([[-1.0, 0], [1, 0.3]])
    logpdf = [lambda x, m=m: -((jnp.log(x) - m) ** 2 / 2 + jnp.log(x)).sum() for m in means]
    laws = [Density(f, np.exp(m), np.diag(np.exp(2 * m))) for f, m in zip(logpdf, means, strict=True)]
    fit = jl.functional(jl.ml(leverage=jl.leverage(centres="either")), jl.Population(*laws))
    assert 0 < fit.error.max() < 1e-8


def test_any_degrees_of_freedom():
    for df in (2.5, 16.1, 1e4, 1e9, 1e15):
        close(jl.Population(StudentT(df, 0, 1), StudentT(df, 2, 1)).error_rate([-1, 1]), stats.t.cdf(-1, df), 1e-10)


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
