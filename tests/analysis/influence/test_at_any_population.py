"""Tests of IF and IF2 at populations other than the normal model, against independent integrals."""

import jax.numpy as jnp
import numpy as np
import pytest
from one_column import FUNCTIONALS
from scipy import stats
from scipy.special import expit
from support import close, logistic_data, reference

import jaxlogit as jl
from jaxlogit.laws import Mixture, Normal, StudentT

pytestmark = pytest.mark.xdist_group("any population")

UNEVEN = jl.Population(StudentT(4, -0.8, 1), StudentT(12, 1, 1.3**2), 0.45)  # Laws of one kind share their nodes' code.


def law(spec):
    if spec["law"] == "Mixture":
        return Mixture([law(part) for part in spec["parts"]], spec["weights"])
    located = spec["mean"], spec["scatter"]
    return Normal(*located) if spec["law"] == "Normal" else StudentT(spec["df"], *located)


@pytest.mark.parametrize("case", reference("general").values(), ids=reference("general"))
def test_the_references(case):
    spec = case["population"]
    ((name, want),) = case["estimators"].items()
    if "covariates" in spec:
        population = jl.Population.logistic(law(spec["covariates"]), spec["params"])
    else:
        population = jl.Population(law(spec["class0"]), law(spec["class1"]), spec["prior1"])
    found = jl.influence(getattr(jl, name)(), population, case["x"], case["y"])
    close(jl.functional(getattr(jl, name)(), population).params, want["params"], 1e-7)
    close(found.first, want["first"], 1e-6)
    close(found.second, want["second"], 1e-5)


ESTIMATORS = {
    "mcd with a ridge": jl.wml(scatter=jl.mcd(), ridge=0.05),
    "mallows": jl.mallows(2.0),
    "box": jl.bednarski(),
    "taper": jl.bednarski(jl.taper()),
    "score": jl.bednarski_score(h=jnp.tanh),
    "cubif": jl.cubif(),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_influence_is_the_derivative_of_an_independent_functional(name):
    point = (0.6, 0)
    step = 1e-3
    refits = [FUNCTIONALS[name]((point, k * step)) for k in range(-2, 3)]
    found = jl.influence(ESTIMATORS[name], UNEVEN, *point)
    close(jl.functional(ESTIMATORS[name], UNEVEN).params, refits[2], 1e-8)
    close(found.first, np.tensordot([1, -8, 0, 8, -1], refits, 1) / 12 / step, 1e-6)
    close(found.second, np.tensordot([-1, 16, -30, 16, -1], refits, 1) / 12 / step**2, 1e-5)


def test_a_box_in_two_columns_with_kinks():
    """At a logistic population IF = w (y − F) h M⁻¹z, and M comes from a grid on which the box's sides lie."""
    truth = np.array([0.3, 1.0, -0.7])
    scatter = np.array([[1, 0.4], [0.4, 1]])
    x = logistic_data(n=9)[0]
    population = jl.Population.logistic(StudentT(5, [0.2, 0], scatter), truth)
    estimator = jl.mqle(leverage=jl.leverage(jl.box(1.5), scatter=jl.fixed_scatter([0, 0], np.diag([4, 1.0]))))

    def parts(x):
        z = np.column_stack([np.ones(len(x)), x])
        F = expit(z @ truth)
        bound = 1.345 * np.sqrt(F * (1 - F))
        return z, F, (np.abs(x) <= [3, 1.5]).all(1) * (np.minimum(F, bound) + np.minimum(1 - F, bound))

    grid = np.stack(np.meshgrid(*[(np.arange(1000) - 499.5) / 500] * 2), -1).reshape(-1, 2) * [3, 1.5]
    z, F, h = parts(grid)
    M = (z.T * h * F * (1 - F) * stats.multivariate_t([0.2, 0], scatter, 5).pdf(grid)) @ z * 18e-6
    z, F, h = parts(x)
    close(jl.influence(estimator, population, x, 1).first, (h * (1 - F))[:, None] * z @ np.linalg.inv(M), 2e-6)


def test_a_box_in_five_columns():
    """With independent columns and one slope, M = E[w F (1 − F) z zᵀ] is diagonal and a product of single integrals."""
    p = 5
    population = jl.Population.logistic(Normal(np.zeros(p), np.eye(p)), np.eye(p + 1)[1])
    estimator = jl.bednarski(jl.box(2.0), scatter=jl.fixed_scatter(np.zeros(p), np.eye(p)))
    t, lengths = (2 * part for part in np.polynomial.legendre.leggauss(60))
    mass = lengths * stats.norm.pdf(t)
    information = mass * expit(t) * expit(-t)
    others = np.full(p - 1, information.sum() * (mass @ t**2) / mass.sum())
    M = mass.sum() ** (p - 1) * np.array([information.sum(), information @ t**2, *others])
    x = np.linspace(-1, 1, p)
    close(jl.influence(estimator, population, x, 1).first, expit(-x[0]) * np.append(1, x) / M, 2e-3)
