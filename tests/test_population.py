"""Exact integrals at the normal model, against independent values and the closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from support import MODEL, close, lattice, logistic_data, reference, traces

import jaxlogit as jl

REFERENCE = reference("population")
EITHER = jl.by(leverage=jl.leverage(centres="either"))
on_one_worker = pytest.mark.xdist_group("population")


def check_against_reference(key, name):
    case, estimator = REFERENCE[key], getattr(jl, name)()
    model, want = jl.NormalModel(*case["model"]), case[name]
    close(jl.functional(estimator, model).params, model.params, 1e-9)
    of_params = jl.influence(estimator, model, case["x"], case["y"])
    of_rate = jl.influence(estimator, model, case["x"], case["y"], of=model.error_rate)
    close(of_params.first, want["IF"], 1e-8)
    close(of_rate.first, np.zeros(len(case["y"])), 1e-8)
    close(of_rate.second, want["IF2"], 1e-8)
    if name in ("by", "wby"):  # A twin's error rate is not known to have no slope, so it takes the long way.
        twin = jl.NormalModel(*case["model"])
        close(jl.influence(estimator, model, case["x"], case["y"], of=twin.error_rate).second, want["IF2"], 1e-8)
    close(jl.closed_form.params_if(estimator, model, case["x"], case["y"]), want["IF"], 1e-8)
    if "d2gamma" in want:
        close(of_params.second, want["d2gamma"], 1e-7)


@on_one_worker
@pytest.mark.parametrize(
    ("key", "name"),
    [("p1", "wml"), *((key, name) for key in ("p2", "p3") for name in ("ml", "by", "wml", "wby", "lda"))],
)
def test_influence(key, name):
    check_against_reference(key, name)


@on_one_worker
@pytest.mark.parametrize("case", REFERENCE["contaminated"])
def test_finite_contamination_and_the_moving_cutoff(case):
    estimator, model = getattr(jl, case["estimator"])(), jl.NormalModel(*REFERENCE[case["model"]]["model"])
    for eps, want in case["exact"]:
        close(jl.functional(estimator, jl.contaminate(model, case["x"], case["y"], eps)).params, want, 1e-7)
    close(jl.influence(estimator, model, case["x"], case["y"]).second, case["d2gamma"], 1e-6)


def random_model(p, seed):
    rng = np.random.default_rng(seed)
    A, mu0 = rng.normal(size=(p, p)) * rng.uniform(0.1, 10, (p, 1)), rng.normal(size=p)
    return jl.NormalModel(
        mu0, mu0 + A @ rng.normal(size=p) * 2 / p, (A @ A.T + np.diag((A**2).sum(1)) / 4) / p, rng.uniform(0.2, 0.8)
    )


@pytest.mark.parametrize(("p", "name"), [(50, "wby"), (50, "mqle"), (2, "robust"), (2, "either"), (3, "robust_lda")])
def test_closed_form_agrees_with_a_full_covariance(p, name):
    for seed in range(2):
        model, estimator = random_model(p, seed), EITHER if name == "either" else getattr(jl, name)()
        x, y = model.sample(30, seed)
        surface = jl.influence(estimator, model, x, y, of=model.error_rate).second
        close(surface, jl.closed_form.error_rate_if2(estimator, model, x, y), 1e-8)
        assert surface.min() > -1e-9 and surface.max() > 0


@on_one_worker
def test_the_engine_equals_the_nested_derivative_of_the_refit():
    def risk(eps):
        return MODEL.error_rate(jl.functional(jl.by(), jl.contaminate(MODEL, [-1.0, 0.5], 1, eps)).params)

    with jax.enable_x64(True):
        nested = jax.jit(jax.grad(jax.grad(risk)))(0.0)
    close(nested, jl.influence(jl.by(), MODEL, [-1.0, 0.5], 1, of=MODEL.error_rate).second, 1e-9)


@pytest.mark.parametrize("estimator", [EITHER, jl.robust_lda()])
def test_two_centre_estimators_match_a_fine_sample(estimator):
    """At finite ε the two ellipsoids tilt against the score. A lattice of weighted rows sees that too."""
    found = (jl.functional(estimator, jl.contaminate(d, [-1.5, 2.0], 1, 0.06)).params for d in (MODEL, lattice()))
    close(*found, 2e-3)


@pytest.mark.parametrize("p", [1, 2])
def test_smooth_weights_match_the_formula_for_a_consistent_estimator(p):
    """IF = w (y − F) M⁻¹z with M = E[w F (1 − F) zzᵀ], here on a fine grid."""
    model, centre, c = jl.NormalModel.canonical(p, 1.5, 0.4), np.array([0.3, -0.4])[:p], 1.8
    scatter = np.array([[1.5, 0.4], [0.4, 0.8]])[:p, :p]

    def parts(x):
        z, r = np.column_stack([np.ones(len(x)), x]), x - centre
        weight = np.maximum(1 - (r @ np.linalg.inv(scatter) * r).sum(1) / (c**2 * p), 0) ** 3
        return z, weight, expit(z @ model.params)

    grid = np.stack(np.meshgrid(*[np.linspace(-7, 7, 1401)] * p), -1).reshape(-1, p)
    density = (1 - model.prior1) * norm.pdf(grid - model.mu0).prod(1) + model.prior1 * norm.pdf(grid - model.mu1).prod(
        1
    )
    z, weight, F = parts(grid)
    M, V = ((z.T * weight**k * F * (1 - F) * density / density.sum()) @ z for k in (1, 2))
    estimator, x = jl.mallows(c, scatter=jl.fixed_scatter(centre, scatter)), logistic_data(n=9, p=p)[0]
    z, weight, F = parts(x)
    close(jl.influence(estimator, model, x, 1).first, (weight * (1 - F))[:, None] * z @ np.linalg.inv(M), 1e-7)
    close(jl.efficiency(estimator, model).covariance, np.linalg.inv(M) @ V @ np.linalg.inv(M), 1e-6)


def test_the_general_rule_agrees_with_the_reduced_one():
    """A second point takes a model of three columns out of its reduced coordinates."""
    case = next(case for case in REFERENCE["contaminated"] if case["model"] == "p3")
    model, (eps, want) = jl.NormalModel(*REFERENCE["p3"]["model"]), case["exact"][-1]
    twice = jl.contaminate(jl.contaminate(model, [1, 2, 3], 0, 0), case["x"], case["y"], eps)
    close(jl.functional(jl.wml(), twice).params, want, 1e-7)


@on_one_worker
def test_influence_at_a_contaminated_model_is_the_derivative_of_a_second_point():
    at, x = jl.contaminate(MODEL, [-1.5, 1.0], 1, 0.05), [0.5, -1.2]
    none, once, twice = (jl.functional(jl.wml(), jl.contaminate(at, x, 0, eps)).params for eps in (0, 1e-5, 2e-5))
    close(jl.influence(jl.wml(), at, x, 0).first, (4 * once - 3 * none - twice) / 2e-5, 1e-6)


def huber_loss(c, score, y):
    """The deviance, continued along its tangent below the margin −c. Its curvature jumps there."""
    margin = (2 * y - 1) * score
    kept = jnp.maximum(margin, -c)
    return jnp.logaddexp(0, -kept) + jax.nn.sigmoid(c) * (kept - margin)


def test_the_kinks_of_a_users_loss_are_found():
    model, c = jl.NormalModel.canonical(p=1, delta=2.0), 0.7
    estimator = jl.m_estimator(jax.tree_util.Partial(huber_loss, c))
    (_, slope), first = jl.functional(estimator, model).params, jl.influence(estimator, model, [0.2], 1).first
    nodes, weights = np.polynomial.legendre.leggauss(200)
    x = -c / slope + (nodes + 1) * 6  # Where class 1 has any curvature; class 0 mirrors it.
    mass = 6 * weights * np.exp(-((x - 1) ** 2) / 2) / np.sqrt(2 * np.pi) / 4 / np.cosh(slope * x / 2) ** 2
    close(first, np.array([1 / mass.sum(), 0.2 / (mass @ x**2)]) / (1 + np.exp(0.2 * slope)), 1e-8)


@on_one_worker
def test_gradients_in_the_model_the_constant_and_the_point():
    def if2(at):
        model = jl.NormalModel.canonical(2, at[0], at[1])
        return jl.influence(jl.by(at[2]), model, at[3:], 1, of=model.error_rate).second

    def closed(at):
        return jl.closed_form.error_rate_if2(jl.by(at[2]), jl.NormalModel.canonical(2, at[0], at[1]), at[3:], 1)

    at = np.array([2.0, 0.3, 0.6, -1.0, 0.5])
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(if2))(at)
    close(gradient, [(closed(at + step) - closed(at - step)) / 2e-5 for step in 1e-5 * np.eye(5)], 1e-7)


@on_one_worker
@pytest.mark.parametrize("name", ["ml", "wby"])
def test_large_grids_of_any_shape(name):
    grid, estimator = np.random.default_rng(0).uniform(-4, 4, (3, 150, 100, 2)), getattr(jl, name)()
    labels = np.arange(100) % 2
    surface = jl.influence(estimator, MODEL, grid, labels, of=MODEL.error_rate)
    assert surface.first.shape == (3, 150, 100)
    close(surface.second, jl.closed_form.error_rate_if2(estimator, MODEL, grid, labels), 1e-8)


@on_one_worker
def test_new_models_constants_and_labels_trace_nothing():
    def surface(model, c, points, y):
        return jl.influence(jl.wby(c, cutoff=0.9 + c / 100), model, np.ones((points, 2)), y, of=model.error_rate)

    surface(MODEL, 0.5, 12, np.ones(12))
    with traces() as events:
        surface(random_model(2, 0), 2, 100, 1)
    assert not events


@on_one_worker
def test_ml_under_a_very_distant_point():
    """The slope shrinks until the point's pull, ε·(1 − F)·10⁹, balances the model's, (1 − ε)/2."""
    params = jl.functional(jl.ml(), jl.contaminate(MODEL, [-1e9, 0], 1, 0.01)).params
    close(params[1] * 1e9, -np.log(0.01 * 1e9 / 0.495), 1e-6)


@on_one_worker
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
    model, params = random_model(3, 1), np.array([0.2, 0.1, -0.3, 0.05])
    X, y = model.sample(200_000, 3)
    close(model.error_rate(params), ((params[0] + X @ params[1:] > 0) != y).mean(), 4e-3)
    assert model.error_rate([1, 0, 0, 0]) == pytest.approx(1 - model.prior1)
