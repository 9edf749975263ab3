"""A user's objective or equations, and chains of them, get what the built-in estimators get."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize, root
from scipy.special import expit
from scipy.stats import norm
from support import MODEL, close, logistic_data, newton_in_numpy, reference

import jaxlogit as jl

X, Y = logistic_data()
Z, START = np.column_stack([np.ones(120), X]), {"b": 0, "w": [0, 0]}
REFERENCE = reference("population")["p2"]
pytestmark = pytest.mark.xdist_group("custom")


def deviance(theta, x, y):
    s = theta["b"] + x @ theta["w"]
    return jax.nn.softplus(s) - y * s


def score(theta, x, y):
    return (jax.nn.sigmoid(theta[0] + x @ theta[1:]) - y) * jnp.append(1, x)


def by_score(theta, x, y):
    s = theta[0] + x @ theta[1:]
    h = sum(jax.nn.sigmoid(t) * jnp.exp(-jnp.sqrt(jnp.maximum(jax.nn.softplus(t), 0.5))) for t in (s, -s))
    return h * score(theta, x, y)


def copas(theta, x, y):
    flip, s = jax.nn.sigmoid(theta["flip"]) / 2, theta["b"] + x @ theta["w"]
    return -jnp.log(flip + (1 - 2 * flip) * jax.nn.sigmoid((2 * y - 1) * s))


ML = {"objective": jl.from_objective(deviance, START), "equations": jl.from_equations(score, np.zeros(3))}
COPAS = jl.from_objective(copas, START | {"flip": -2}, lambda theta: (theta["b"], theta["w"]))
both = pytest.mark.parametrize("estimator", ML.values(), ids=ML)


@both
def test_fits_errors_and_deleted_rows(estimator):
    fit, want = jl.fit(X, Y, estimator), newton_in_numpy(X, Y)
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
    want, found = REFERENCE[name], jl.influence(estimator, MODEL, REFERENCE["x"], REFERENCE["y"])
    close(found.first, want["IF"], 1e-7)
    close(found.second, jl.influence(getattr(jl, name)(), MODEL, REFERENCE["x"], REFERENCE["y"]).second, 1e-5)


def test_a_model_of_many_columns():
    model = jl.NormalModel(np.zeros(5), np.arange(5) / 4, np.eye(5) + 0.3, 0.3)
    estimator, (x, y) = jl.from_objective(deviance, {"b": 0, "w": np.zeros(5)}), model.sample(5)
    found = jl.influence(estimator, model, x, y, of=model.error_rate).second
    close(found, jl.closed_form.error_rate_if2(jl.ml(), model, x, y), 1e-8)


def test_the_research_tools():
    estimator, sample = ML["objective"], jl.Sample(X, Y)
    close(jl.bootstrap(estimator, sample, 50).params, jl.bootstrap(jl.ml(), sample, 50).params, 1e-8)
    assert (jl.fragility(estimator, sample, 2).removed == jl.fragility(jl.ml(), sample, 2).removed).all()
    close(*(jl.worst_case(each, MODEL, -3, 3).value for each in (estimator, jl.ml())), 1e-6)
    close(jl.efficiency(estimator, MODEL).covariance, REFERENCE["ml"]["asymptotic_covariance"], 1e-6)
    close(jl.diagnose(X, Y, estimator).d, jl.diagnose(X, Y).d, 1e-6)


def test_a_further_unknown_and_the_link_that_it_implies():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(250, 2))
    y = 1.0 * ((4 * x[:, 0] + rng.logistic(size=250) > 0) ^ (rng.uniform(size=250) < 0.1))

    def chances(v):
        return expit(v[1]) / 2 + (1 - expit(v[1])) * expit(v[0] + x @ v[2:])

    want = minimize(lambda v: -np.log(np.abs(1 - y - chances(v))).sum(), [0, -2, 3, 0], tol=1e-10).x
    fit = jl.fit(x, y, COPAS)
    close([fit.theta["b"], fit.theta["flip"], *fit.theta["w"]], want, 1e-5)
    close(fit.predict_proba(x), chances(want), 1e-5)
    each = jl.influence(COPAS, jl.Sample(x, y), x, y, stage="fit").first["flip"]
    close(jl.covariance(fit, x, y, stage="fit")[1, 1], each @ each / 250**2, 1e-9)


def test_a_penalty_in_the_objective_does_not_bend_the_link():
    def probit(theta, x, y):
        return 0.1 * theta[1:] @ theta[1:] - jax.scipy.stats.norm.logcdf((2 * y - 1) * (theta[0] + x @ theta[1:]))

    fit = jl.fit(X, Y, jl.from_objective(probit, np.zeros(3)))
    close(fit.predict_proba(X), norm.cdf(Z @ fit.params), 1e-9)


def ridge_in_reverse(theta, x, y):
    return (score(theta, x, y) + 0.1 * theta)[::-1]


def lopsided(theta, x, y):
    return (1 + 2 * y) * deviance(theta, x, y)


def test_the_link_holds_in_any_order_of_the_equations_or_is_refused():
    fit = jl.fit(X + 3, Y, jl.from_equations(ridge_in_reverse, np.zeros(3)))
    close(fit.log_odds([-3, 0.5, 30]), [-3, 0.5, 30], 1e-9)
    close(jl.fit(X, Y, jl.from_objective(lopsided, START)).log_odds([-3, 0.5]), [-3, 0.5] - np.log(3), 1e-9)

    def half(theta, x, y):
        return (x[0] > 0) * lopsided(theta, x, y)

    with pytest.raises(jl.FitError, match="Pass link="):
        jl.fit(X, Y, jl.from_objective(half, START)).predict(X)
    fit = jl.fit(X, Y, jl.from_objective(half, START, link=lambda s: s - np.log(3)))
    close(fit.predict_proba(X), expit(Z @ fit.params - np.log(3)), 1e-12)


@pytest.mark.parametrize("ridge", [0.0, 0.05])
def test_params_that_are_not_the_score_predict_nothing(ridge):
    def intercept_last(theta, x, y):
        return deviance({"b": theta[2], "w": theta[:2]}, x, y) + ridge * theta[:2] @ theta[:2] / 2

    want = newton_in_numpy(X, Y, ridge=ridge)
    fit = jl.fit(X, Y, jl.from_objective(intercept_last, np.zeros(3)))
    close(fit.params, np.roll(want, -1), 1e-9)
    for use in (fit.predict, fit.predict_proba):
        with pytest.raises(jl.FitError, match="params="):
            use(X)
    fit = jl.fit(X, Y, jl.from_objective(intercept_last, np.zeros(3), lambda theta: jnp.roll(theta, 1)))
    close(fit.predict_proba(X), expit(Z @ want), 1e-9)


def test_params_with_the_wrong_sign_have_no_error_rate():
    estimator = jl.from_objective(lambda theta, x, y: deviance(jax.tree.map(jnp.negative, theta), x, y), START)
    with pytest.raises(jl.FitError, match="does not rise"):
        jl.influence(estimator, MODEL, [1, 1], 1, of=MODEL.error_rate)


def test_a_regular_minimum_may_have_unknowns_that_are_zero():
    """With slopes u·v, a ridge on u and v is a lasso."""

    def loss(theta, x, y):
        penalty = theta["u"] @ theta["u"] + theta["v"] @ theta["v"]
        return deviance({"b": theta["b"], "w": theta["u"] * theta["v"]}, x, y) + 0.04 * penalty

    start = {"b": 0.0, "u": np.ones(2), "v": np.zeros(2)}
    estimator = jl.from_objective(loss, start, lambda theta: (theta["b"], theta["u"] * theta["v"]))
    want = root(lambda b: Z[:, :2].T @ (expit(Z[:, :2] @ b) - Y) / 120 + [0, 0.08], [0, 0], tol=1e-13).x
    close(jl.fit(X * [1, 0.1], Y, estimator).params, [*want, 0], 1e-9)


def truncated(s, y):
    return jnp.minimum(jax.nn.softplus((1 - 2 * y) * s), 2.0)


JUMPS = {
    "objective": jl.from_objective(lambda t, x, y: truncated(t[0] + x @ t[1:], y) + 0.02 * t @ t, np.zeros(3)),
    "loss": jl.m_estimator(truncated, start=None),
    "median": jl.from_equations(lambda median, x, y: (x[0] < median) - 0.5, 0.3),
}


@pytest.mark.parametrize("estimator", JUMPS.values(), ids=JUMPS)
def test_a_gradient_that_jumps_is_refused(estimator):
    for seed in range(10):
        with pytest.raises(jl.FitError, match="jumps"):
            jl.fit(*logistic_data(seed), estimator)


def test_a_jump_that_no_row_is_near_does_no_harm():
    def clipped(theta, x, y):
        return -jnp.log(jnp.clip(jax.nn.sigmoid((2 * y - 1) * (theta[0] + x @ theta[1:])), 1e-7, 1 - 1e-7))

    estimator = jl.from_objective(clipped, np.zeros(3))
    for seed in range(10):
        x = logistic_data(seed)[0]
        y = 1.0 * (6 * x[:, 0] + np.random.default_rng(seed).logistic(size=120) > 0)
        close(jl.fit(x, y, estimator).params, newton_in_numpy(x, y), 1e-4)


def test_a_failed_search_says_how_far_it_got():
    with pytest.raises(jl.FitError, match=r"stopped at theta = \[.*\], where the mean .* is \de-\d+ times"):
        jl.fit(X, X.sum(1) > 0, ML["objective"])


@both
def test_a_column_of_years_in_float32(estimator):
    x = jnp.asarray(X + [2000, 0])
    fit, want = jl.fit(x, Y, estimator), jl.fit(X, Y, jl.ml())
    close(fit.coef, want.coef, 2e-3)
    close(jl.covariance(fit, x, Y)[1:, 1:], jl.covariance(want, X, Y, kind="sandwich")[1:, 1:], 2e-4)


def test_unknowns_that_are_no_linear_rule():
    """A geometric mean in tiny units, and a function of it. The padding's zeros have no logarithm."""

    def psi(theta, x, y):
        return {"mean": jnp.log(theta["mean"] / x[0]), "square": theta["square"] - theta["mean"] ** 2}

    x, estimator = 1e-7 * np.exp(X), jl.from_equations(psi, {"mean": 1e-8, "square": 0})
    fit, mean = jl.fit(x, Y, estimator), np.exp(X[:, 0].mean())
    close(fit.params * [1e7, 1e14], [mean, mean**2], 1e-10)
    close(jl.covariance(fit, x, Y)[0, 0] * 1e14, mean**2 * X[:, 0].var() / 120, 1e-9)
    with pytest.raises(jl.FitError, match="params= map"):
        fit.predict(x)


def test_a_chain_carries_the_first_stage_into_the_errors_of_the_second():
    """The mean of the fitted probabilities is the share of events, whatever the fit."""

    def psi(share, x, y, first):
        return share - jax.nn.sigmoid(first[0] + x @ first[1:])

    estimator = jl.chain(first=jl.ml(), second=jl.from_equations(psi, 0.5))
    fit = jl.fit(X, Y, estimator)
    close([fit.theta, jl.covariance(fit, X, Y)[0, 0]], [Y.mean(), Y.var() / 120], 1e-10)
    found = jl.influence(estimator, jl.Sample(X, Y), X, Y)
    close([found.first[:, 0], found.second[:, 0]], [Y - Y.mean(), 0 * Y], 1e-9)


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
