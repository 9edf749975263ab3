"""Tests that a user's objective or equations get the fits, errors and tools that the built-in estimators get."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import root
from scipy.special import expit
from support import MODEL, close, logistic_data, newton_in_numpy, reference
from written_by_a_user import START, deviance, score

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("custom")

X, Y = logistic_data()
Z = np.column_stack([np.ones(120), X])
REFERENCE = reference("population")["p2"]


def by_score(theta, x, y):
    s = theta[0] + x @ theta[1:]
    h = sum(jax.nn.sigmoid(t) * jnp.exp(-jnp.sqrt(jnp.maximum(jax.nn.softplus(t), 0.5))) for t in (s, -s))
    return h * score(theta, x, y)


ML = {"objective": jl.from_objective(deviance, START), "equations": jl.from_equations(score, np.zeros(3))}
both = pytest.mark.parametrize("estimator", ML.values(), ids=ML)


@both
def test_fits_errors_and_deleted_rows(estimator):
    fit = jl.fit(X, Y, estimator)
    want = newton_in_numpy(X, Y)
    F = expit(Z @ want)
    inverse = np.linalg.inv((Z.T * F * (1 - F)) @ Z)
    close(fit.params, want, 1e-10)
    close(fit.predict_proba(X), F, 1e-9)
    close(jl.covariance(fit, X, Y), inverse @ (Z.T * (Y - F) ** 2) @ Z @ inverse, 1e-9)
    close(jl.covariance(fit, X, Y, kind="model"), inverse, 1e-9)
    close(jl.leave_one_out(estimator, jl.Sample(X, Y)), jl.leave_one_out(jl.ml(), jl.Sample(X, Y)), 1e-9)
    for init in (fit, fit.theta, [0.1, 0.5, -0.5]):
        close(jl.fit(X[:90], Y[:90], estimator, init=init).params, newton_in_numpy(X[:90], Y[:90]), 1e-10)


@both
def test_the_units_of_the_unknowns_do_not_matter(estimator):
    for units in ([1e7, 1e-6], [1e6, 1e6]):
        close(jl.fit(X * units, Y, estimator).params * [1, *units], newton_in_numpy(X, Y), 1e-8)


@both
def test_no_fit_is_refused_and_named(estimator):
    for seed in range(10):
        x, y = logistic_data(seed)
        with pytest.raises(jl.FitError, match="no regular solution.*separated"):
            jl.fit(x * 1e5, x.sum(1) > 0, estimator)
        x[:, 1] = x[:, 1] > 1
        with pytest.raises(jl.FitError, match="separated"):
            jl.fit(x @ [[1e5, 1e5], [0, 1e5]], np.maximum(y, x[:, 1]), estimator)
    with pytest.raises(jl.FitError, match="collinear"):
        jl.fit(X[:, [0, 0]], Y, estimator)


@both
def test_derivatives_in_a_batch_with_a_failed_member(estimator):
    def slope(weights, X):
        return jl.fit(X, Y, estimator, weights=weights).params[1]

    weights = np.append(0.0, np.ones(119))
    F = expit(Z @ newton_in_numpy(X, Y, weights))
    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(jax.grad(slope), (None, 0)))(weights, np.stack([X, X[:, [0, 0]]]))
    found = np.asarray(found)
    close(found[0], np.linalg.solve((Z.T * weights * F * (1 - F)) @ Z, Z.T * (Y - F))[1], 1e-9)
    assert np.isnan(found[1]).all()


@pytest.mark.parametrize(
    ("name", "estimator"),
    [("ml", ML["objective"]), ("wby", jl.from_equations(by_score, np.zeros(3), leverage=jl.leverage()))],
)
def test_influence_at_the_model(name, estimator):
    """WBY's kinks are found, and its cut-off moves."""
    want = REFERENCE[name]
    found = jl.influence(estimator, MODEL, REFERENCE["x"], REFERENCE["y"])
    close(found.first, want["IF"], 1e-7)
    close(found.second, jl.influence(getattr(jl, name)(), MODEL, REFERENCE["x"], REFERENCE["y"]).second, 1e-5)


def test_a_model_of_many_columns():
    model = jl.NormalModel(np.zeros(5), np.arange(5) / 4, np.eye(5) + 0.3, 0.3)
    estimator = jl.from_objective(deviance, {"b": 0, "w": np.zeros(5)})
    x, y = model.sample(5)
    found = jl.influence(estimator, model, x, y, of=model.error_rate).second
    close(found, jl.closed_form.error_rate_if2(jl.ml(), model, x, y), 1e-8)


def test_the_research_tools():
    estimator = ML["objective"]
    sample = jl.Sample(X, Y)
    close(jl.bootstrap(estimator, sample, 50).params, jl.bootstrap(jl.ml(), sample, 50).params, 1e-8)
    assert (jl.fragility(estimator, sample, 2).removed == jl.fragility(jl.ml(), sample, 2).removed).all()
    close(*(jl.worst_case(each, MODEL, -3, 3).value for each in (estimator, jl.ml())), 1e-6)
    close(jl.efficiency(estimator, MODEL).covariance, REFERENCE["ml"]["asymptotic_covariance"], 1e-6)
    close(jl.diagnose(X, Y, estimator).d, jl.diagnose(X, Y).d, 1e-6)


def test_a_regular_minimum_may_have_unknowns_that_are_zero():
    """With slopes u·v, a ridge on u and v is a lasso."""

    def loss(theta, x, y):
        penalty = theta["u"] @ theta["u"] + theta["v"] @ theta["v"]
        return deviance({"b": theta["b"], "w": theta["u"] * theta["v"]}, x, y) + 0.04 * penalty

    start = {"b": 0.0, "u": np.ones(2), "v": np.zeros(2)}
    estimator = jl.from_objective(loss, start, lambda theta: (theta["b"], theta["u"] * theta["v"]))
    want = root(lambda b: Z[:, :2].T @ (expit(Z[:, :2] @ b) - Y) / 120 + [0, 0.08], [0, 0], tol=1e-13).x
    close(jl.fit(X * [1, 0.1], Y, estimator).params, [*want, 0], 1e-9)


def test_a_failed_search_says_how_far_it_got():
    with pytest.raises(jl.FitError, match=r"stopped at theta = \[.*\], where the mean .* is \de-\d+ times"):
        jl.fit(X, X.sum(1) > 0, ML["objective"])


@both
def test_a_column_of_years_in_float32(estimator):
    x = jnp.asarray(X + [2000, 0])
    fit = jl.fit(x, Y, estimator)
    want = jl.fit(X, Y, jl.ml())
    close(fit.coef, want.coef, 2e-3)
    close(jl.covariance(fit, x, Y)[1:, 1:], jl.covariance(want, X, Y, kind="sandwich")[1:, 1:], 2e-4)


def test_unknowns_that_are_no_linear_rule():
    """A geometric mean in tiny units, and a function of it. The padding's zeros have no logarithm."""

    def psi(theta, x, y):
        return {"mean": jnp.log(theta["mean"] / x[0]), "square": theta["square"] - theta["mean"] ** 2}

    x = 1e-7 * np.exp(X)
    estimator = jl.from_equations(psi, {"mean": 1e-8, "square": 0})
    fit = jl.fit(x, Y, estimator)
    mean = np.exp(X[:, 0].mean())
    close(fit.params * [1e7, 1e14], [mean, mean**2], 1e-10)
    close(jl.covariance(fit, x, Y)[0, 0] * 1e14, mean**2 * X[:, 0].var() / 120, 1e-9)
    with pytest.raises(jl.FitError, match="params= map"):
        fit.predict(x)


MISTAKES = {
    "one number for a row": lambda: jl.fit(X, Y, jl.from_objective(score, np.zeros(3))),
    "a pytree like init": lambda: jl.fit(X, Y, jl.from_equations(deviance, START)),
    "not finite": lambda: jl.fit(X, Y, jl.from_objective(lambda theta, x, y: jnp.log(x @ theta), [1, 1])),
    r"score fails on arguments of shapes \(4,\)": lambda: jl.fit(X, Y, jl.from_equations(score, np.zeros(4))),
    "offset": lambda: jl.fit(X, Y, ML["objective"], offset=Y),
    "unknowns to start from": lambda: jl.from_objective(deviance, {}),
    "like theta": lambda: jl.fit(X, Y, ML["objective"], init={"b": 0}),
    "intercept must come first": lambda: jl.fit(X, Y, jl.from_objective(score, {"coef": [0, 0], "intercept": 0})),
    "scat name no earlier stage": lambda: jl.fit(X, Y, jl.from_objective(lambda theta, x, y, scat: 0, START)),
    "must be an estimator": lambda: jl.chain(fit=deviance),
    "cannot weight": lambda: jl.chain(rule=jl.leverage(), fit=jl.lda()),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises(jl.FitError, match=words):
        MISTAKES[words]()
