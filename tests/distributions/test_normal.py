"""Tests of the integrals at the normal model, with and without contamination, against grids and large samples."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from populations import random_model
from scipy.special import expit
from scipy.stats import norm
from support import MODEL, close, lattice, logistic_data, reference

import jaxlogit as jl

REFERENCE = reference("population")
EITHER = jl.by(leverage=jl.leverage(centres="either"))


@pytest.mark.parametrize("estimator", [EITHER, jl.robust_lda()])
def test_two_centre_estimators_match_a_fine_sample(estimator):
    """At finite ε the two ellipsoids tilt against the score. A lattice of weighted rows sees that too."""
    found = (jl.functional(estimator, jl.contaminate(d, [-1.5, 2.0], 1, 0.06)).params for d in (MODEL, lattice()))
    close(*found, 2e-3)


@pytest.mark.parametrize("p", [1, 2])
def test_smooth_weights_match_the_formula_for_a_consistent_estimator(p):
    """IF = w (y − F) M⁻¹z with M = E[w F (1 − F) zzᵀ], here on a fine grid."""
    model = jl.NormalModel.canonical(p, 1.5, 0.4)
    centre = np.array([0.3, -0.4])[:p]
    c = 1.8
    scatter = np.array([[1.5, 0.4], [0.4, 0.8]])[:p, :p]

    def parts(x):
        z = np.column_stack([np.ones(len(x)), x])
        r = x - centre
        weight = np.maximum(1 - (r @ np.linalg.inv(scatter) * r).sum(1) / (c**2 * p), 0) ** 3
        return z, weight, expit(z @ model.params)

    grid = np.stack(np.meshgrid(*[np.linspace(-7, 7, 1401)] * p), -1).reshape(-1, p)
    density = (1 - model.prior1) * norm.pdf(grid - model.mu0).prod(1) + model.prior1 * norm.pdf(grid - model.mu1).prod(
        1
    )
    z, weight, F = parts(grid)
    M, V = ((z.T * weight**k * F * (1 - F) * density / density.sum()) @ z for k in (1, 2))
    estimator = jl.mallows(c, scatter=jl.fixed_scatter(centre, scatter))
    x = logistic_data(n=9, p=p)[0]
    z, weight, F = parts(x)
    close(jl.influence(estimator, model, x, 1).first, (weight * (1 - F))[:, None] * z @ np.linalg.inv(M), 1e-7)
    close(jl.efficiency(estimator, model).covariance, np.linalg.inv(M) @ V @ np.linalg.inv(M), 1e-6)


def test_the_general_rule_agrees_with_the_reduced_one():
    """A second point takes a model of three columns out of its reduced coordinates."""
    case = next(case for case in REFERENCE["contaminated"] if case["model"] == "p3")
    model = jl.NormalModel(*REFERENCE["p3"]["model"])
    eps, want = case["exact"][-1]
    twice = jl.contaminate(jl.contaminate(model, [1, 2, 3], 0, 0), case["x"], case["y"], eps)
    close(jl.functional(jl.wml(), twice).params, want, 1e-7)


def huber_loss(c, score, y):
    """The deviance, continued along its tangent below the margin −c. Its curvature jumps there."""
    margin = (2 * y - 1) * score
    kept = jnp.maximum(margin, -c)
    return jnp.logaddexp(0, -kept) + jax.nn.sigmoid(c) * (kept - margin)


def test_the_kinks_of_a_users_loss_are_found():
    model = jl.NormalModel.canonical(p=1, delta=2.0)
    c = 0.7
    estimator = jl.m_estimator(jax.tree_util.Partial(huber_loss, c))
    _, slope = jl.functional(estimator, model).params
    first = jl.influence(estimator, model, [0.2], 1).first
    nodes, weights = np.polynomial.legendre.leggauss(200)
    x = -c / slope + (nodes + 1) * 6  # Where class 1 has any curvature; class 0 mirrors it.
    mass = 6 * weights * np.exp(-((x - 1) ** 2) / 2) / np.sqrt(2 * np.pi) / 4 / np.cosh(slope * x / 2) ** 2
    close(first, np.array([1 / mass.sum(), 0.2 / (mass @ x**2)]) / (1 + np.exp(0.2 * slope)), 1e-8)


@pytest.mark.xdist_group("population")
def test_ml_under_a_very_distant_point():
    """The slope shrinks until the point's pull, ε·(1 − F)·10⁹, balances the model's, (1 − ε)/2."""
    params = jl.functional(jl.ml(), jl.contaminate(MODEL, [-1e9, 0], 1, 0.01)).params
    close(params[1] * 1e9, -np.log(0.01 * 1e9 / 0.495), 1e-6)


@pytest.mark.xdist_group("population")
@pytest.mark.parametrize(
    ("name", "x", "eps"),
    [
        ("by", [-16, 8], 0.1),
        ("by", [-20, 0], 0.3),
        ("by", [-10, 0], 0.1),
        ("wby", [-16, 6], 0.3),
        ("wby", [2, 20], 0.3),
        ("wby", [-10, 10], 0.45),
    ],
)
def test_heavy_contamination_gives_the_limit_of_samples(name, x, eps):
    found, sampled = (jl.functional(getattr(jl, name)(), jl.contaminate(d, x, 1, eps)) for d in (MODEL, lattice()))
    close(found.params, sampled.params, 5e-3)


def test_error_rate_and_sampler_agree():
    model = random_model(3, 1)
    params = np.array([0.2, 0.1, -0.3, 0.05])
    X, y = model.sample(200_000, 3)
    close(model.error_rate(params), ((params[0] + X @ params[1:] > 0) != y).mean(), 4e-3)
    assert model.error_rate([1, 0, 0, 0]) == pytest.approx(1 - model.prior1)
