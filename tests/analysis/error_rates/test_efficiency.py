"""Tests of classification efficiency at the normal model and off it, and of tuning to a target efficiency."""

import numpy as np
import pytest
from populations import UNEQUAL
from scipy import stats
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.special import expit
from support import MODEL, close, reference

import jaxlogit as jl
from jaxlogit.laws import Mixture, Normal

REFERENCE = reference("population")["p2"]


@pytest.mark.xdist_group("research")
@pytest.mark.parametrize("name", ["by", "wml"])
def test_efficiency(name):
    found = jl.efficiency(getattr(jl, name)(), MODEL)
    want = REFERENCE[name]
    close([found.relative, found.mean_if2], [want["efficiency_vs_ML"], want["E_IF2"]], 1e-7)
    close(found.covariance, want["asymptotic_covariance"], 1e-7)
    assert found.excess_error(100) == found.mean_if2 / 200


@pytest.mark.xdist_group("research")
def test_efrons_table():
    models = (jl.NormalModel.canonical(2, delta) for delta in np.arange(0.5, 4.1, 0.5))
    found = [jl.efficiency(jl.ml(), model, against=jl.lda()).relative for model in models]
    close(found, [1.000, 0.995, 0.968, 0.899, 0.786, 0.641, 0.486, 0.343], 6e-4)


@pytest.mark.xdist_group("research")
def test_the_asymptotic_covariance_of_a_general_model():
    model = jl.NormalModel([1.0, -2.0], [2.0, 0.0], [[2.0, 0.9], [0.9, 3.0]], 0.3)
    close(jl.efficiency(jl.ml(), model).covariance, jl.efficiency(jl.ml(), model, draws=100_000).covariance, 0.03)


@pytest.mark.xdist_group("research")
def test_tuning_reaches_its_target_or_says_so():
    c = jl.tune(jl.by, MODEL, 0.97, start=3.0)
    close(jl.efficiency(jl.by(c), MODEL).relative, 0.97, 1e-9)
    with pytest.raises(jl.FitError, match="reaches the target"):
        jl.tune(jl.by, MODEL, 1.5, start=3.0)


@pytest.mark.xdist_group("any population")
def test_efficiency_and_the_worst_case_off_the_model():
    """With unequal variances neither rule is the best linear one, and the first-order terms lead."""

    def expect(function):
        laws = stats.norm(-1, 0.5), stats.norm(1, 1)
        return sum(quad(lambda x, y=y: function(x, y) * laws[y].pdf(x) / 2, -12, 12, epsabs=1e-12)[0] for y in (0, 1))

    def error(cut):
        return (stats.norm.sf(cut, -1, 0.5) + stats.norm.cdf(cut, 1, 1)) / 2

    found = jl.efficiency(jl.ml(), UNEQUAL, against=jl.lda())
    a, b = found.params
    best = minimize_scalar(error, (-1, 0), tol=1e-12).fun

    def moments(weight):
        return np.array(
            [[expect(lambda x, y, k=i + j: weight(expit(a + b * x), y) * x**k) for i in (0, 1)] for j in (0, 1)]
        )

    inverse = np.linalg.inv(moments(lambda F, y: F * (1 - F)))
    close(found.covariance, inverse @ moments(lambda F, y: (y - F) ** 2) @ inverse, 1e-8)
    close([found.bias, found.relative], [error(-a / b) - best, (error(0) - best) / (error(-a / b) - best)], 1e-6)
    nodes = np.linspace(-9, 9, 127)
    weights = stats.norm.pdf(nodes)
    each = jl.influence(jl.ml(), UNEQUAL, np.stack([nodes / 2 - 1, nodes + 1]), [[0], [1]], of=UNEQUAL.error_rate)
    shares = weights / weights.sum() / 2
    close([found.variance, found.mean_if2], [(each.first**2 @ shares).sum(), (each.second @ shares).sum()], 1e-6)

    worst = jl.worst_case(jl.ml(), UNEQUAL, -3, 3, starts=8)
    grid = np.linspace(-3, 3, 101)
    assert worst.order == 1
    close(worst.value, jl.influence(jl.ml(), UNEQUAL, grid, [[0], [1]], of=UNEQUAL.error_rate).first.max(), 1e-3)


@pytest.mark.xdist_group("any population")
def test_efficiency_where_the_rule_is_optimal_by_symmetry():
    population = jl.Population(Normal(-1, 1), Normal(1, 1))
    found, want = (jl.efficiency(jl.ml(), at, against=jl.lda()) for at in (population, jl.NormalModel.canonical(1)))
    assert found.bias == found.variance == 0
    close([found.relative, found.mean_if2], [want.relative, want.mean_if2], 1e-8)
    same = jl.Population.logistic(Mixture(population.laws, [0.5, 0.5]), [0, 2])
    close(jl.efficiency(jl.ml(), same).mean_if2, want.mean_if2, 1e-8)
