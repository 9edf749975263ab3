"""Tests of how a user's own function enters a compiled program.

The function is read afresh at every call, shares its program with functions that do the same operations, and leaves the
user's other JAX code working.
"""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl
from jaxlogit.host import boundary
from jaxlogit.host.user_functions import wrap_family, wrap_function
from jaxlogit.laws import Density, Normal

X, Y = logistic_data()
POINT = np.array([0.5, -1.0])


def apply(function, x):
    return function(x)


def slope(function, x):
    return jax.grad(function)(x)


def called(function, kernel=apply, x=POINT):
    return boundary.run(kernel, wrap_function(function), x)


def programs():
    return set(boundary._programs._by_key)


def deviance(theta, x, y):
    return jax.nn.softplus((1 - 2 * y) * (theta[0] + x @ theta[1:]))


@pytest.mark.parametrize(
    "body",
    [
        lambda x, value: value * x.sum(),
        lambda x, value: jnp.sum(np.full(2, value) * x),
        lambda x, value: jnp.full(2, value, x.dtype) @ x,
        lambda x, value: jax.lax.cond(x[0] > 0, lambda: value * x.sum(), lambda: x[0]),
        lambda x, value: jax.lax.scan(lambda total, own: (total + value * own, None), 0 * x[0], x)[0],
        lambda x, value: jax.checkpoint(lambda x: value * x.sum())(x),
        lambda x, value: sum(x.sum() for _ in range(value)),
        lambda x, value: jax.jit(lambda x: value * x.sum())(x),
    ],
    ids=["number", "array", "jax array", "branch", "loop", "checkpoint", "python loop", "new jit"],
)
def test_a_function_sees_the_present_value_of_its_variable(body):
    state = {}

    def function(x):
        return body(x, state["value"])

    for state["value"] in (2, 3, 2):
        assert called(function) == state["value"] * POINT.sum()


def test_an_array_that_is_changed_in_place_is_read_again():
    rows = np.ones((3, 2))

    def function(x):
        return (rows @ x).sum()

    first = called(function)
    rows *= 2
    assert called(function) == 2 * first


def test_a_custom_derivative_sees_the_present_value_of_its_variable():
    state = {}
    function = jax.custom_jvp(lambda x: x.sum())
    function.defjvp(lambda at, along: (function(*at), state["factor"] * along[0].sum()))
    for state["factor"] in (2.0, 3.0):
        close(called(function, slope), [state["factor"]] * 2, 0)


def test_a_new_function_with_the_same_operations_compiles_nothing():
    def with_constants(rows, scale):
        return lambda x: scale * (jax.nn.softplus(rows @ x) + jax.nn.relu(x[0])).mean()

    called(with_constants(X[:9], 0.5))
    before = programs()
    close(called(with_constants(X[9:18], 2.0)), 2 * (np.logaddexp(0, X[9:18] @ POINT) + POINT[0]).mean(), 1e-14)
    assert programs() <= before


def test_what_one_function_returns_may_decide_how_another_is_called():
    def composed(outer, inner, x):
        return outer(inner(x))

    for count in (1, 2, 1, 2):
        functions = wrap_function(lambda v: v.sum()), wrap_function(lambda x, count=count: x[:count])
        assert boundary.run(composed, *functions, POINT) == POINT[:count].sum()


def test_a_fixed_constant_has_no_derivative_to_spoil_the_others():
    power = 2.0
    close(called(lambda x: (jnp.minimum(x, 0) ** power).sum(), slope), [0, -2], 0)


def test_an_objective_follows_its_ridge_also_under_transformations():
    state = {}

    def penalised(theta, x, y):
        return deviance(theta, x, y) + state["ridge"] * theta[1:] @ theta[1:] / 2

    estimator = jl.from_objective(penalised, np.zeros(3))
    for state["ridge"] in (0.01, 1.0):
        close(jl.fit(X, Y, estimator).params, newton_in_numpy(X, Y, ridge=state["ridge"]), 1e-9)

    def first_slope(ridge):
        state["ridge"] = ridge
        return jl.fit(X, Y, estimator).params[1]

    ridges = np.array([0.1, 0.5])
    values, rates = jax.vmap(jax.value_and_grad(first_slope))(ridges)
    low, middle, high = ([newton_in_numpy(X, Y, ridge=r + step)[1] for r in ridges] for step in (-1e-5, 0, 1e-5))
    close(values, middle, 1e-5)
    close(rates, np.subtract(high, low) / 2e-5, 1e-4)


@pytest.mark.parametrize("kind", ["loss", "objective", "link"])
def test_a_finished_fit_keeps_the_values_that_it_was_made_with(kind):
    state = {"scale": 1.0}

    def objective(theta, x, y):
        return deviance(state["scale"] * theta, x, y)

    estimator = {
        "loss": jl.m_estimator(lambda s, y: jax.nn.softplus((1 - 2 * y) * state["scale"] * s), start=None),
        "objective": jl.from_objective(objective, np.zeros(3)),
        "link": jl.from_objective(objective, np.zeros(3), link=lambda s: state["scale"] * s),
    }[kind]
    fit = jl.fit(X, Y, estimator)
    again = jl.fit(X, Y, estimator)
    ml = jl.fit(X, Y, jl.ml())
    assert jax.tree.structure(fit) == jax.tree.structure(again)
    state["scale"] = 3.0
    close(fit.predict_proba(X), ml.predict_proba(X), 1e-9)
    close(jl.covariance(fit, X, Y, kind="model"), jl.covariance(ml, X, Y), 1e-9)
    close(3 * jl.fit(X, Y, fit.estimator).params, ml.params, 1e-9)


def test_a_density_follows_its_mean():
    state = {}
    population = jl.Population(Normal(0, 1), Density(lambda x: -((x[0] - state["mean"]) ** 2) / 2, 2, 1))
    for state["mean"] in (2.0, 2.5):
        close(population.error_rate([-1, 1]), (ndtr(-1) + ndtr(1 - state["mean"])) / 2, 1e-7)


def test_a_family_of_estimators_follows_its_variables_and_may_make_functions():
    state = {}

    def family(c):
        return jl.m_estimator(lambda s, y: state["scale"] * c**2 * s, ridge=state["scale"] * c)

    def rates(family, c):
        return jax.jacfwd(lambda c: (family(c).last.loss.value(c**0, c**0), family(c).penalty.ridge))(c)

    for state["scale"] in (1.0, 2.0):
        close(boundary.run(rates, wrap_family(family, 1.0), 3.0), [6 * state["scale"], state["scale"]], 1e-15)


@pytest.mark.parametrize("jitted", [False, True])
def test_float32_code_runs_on_the_same_arrays_afterwards(jitted):
    rows = X[:7].copy()

    def loss(x):
        return (rows * x[None]).sum()

    function = jax.jit(loss) if jitted else loss
    close(called(function), (rows @ POINT).sum(), 1e-15)
    close(jax.grad(function)(POINT), rows.sum(0), 1e-6)
    close(jax.grad(loss)(POINT), rows.sum(0), 1e-6)


def test_arrays_that_float32_code_holds_can_be_used_afterwards():
    rows = X[:7].copy()
    point = POINT.copy()

    def loss(x):
        return (rows * x[None]).sum() + 0 * (point @ x)

    held = jax.jit(loss)
    close(held(POINT), called(loss, x=point), 1e-6)


def test_a_function_that_cannot_be_traced_is_named():
    def with_numpy(x):
        return np.exp(x)

    with pytest.raises(jl.FitError, match="with_numpy .* jax.numpy"):
        called(with_numpy)
    with pytest.raises(jl.FitError, match=r"shapes \(2,\)"):
        called(lambda x: x @ np.ones(3))


def test_a_fit_is_not_used_in_another_precision_with_changed_values():
    state = {"scale": 1.0}
    estimator = jl.m_estimator(lambda s, y: jax.nn.softplus((1 - 2 * y) * state["scale"] * s), start=None)
    fit = jl.fit(X, Y, estimator)
    narrow = jnp.asarray(X, jnp.float32)
    close(fit.predict_proba(narrow), fit.predict_proba(X), 1e-5)
    state["scale"] = 3.0
    with pytest.raises(jl.FitError, match="have changed since the fit"):
        fit.predict_proba(narrow)


def test_the_methods_of_a_subclass_see_present_values():
    settings = types.SimpleNamespace(shift=np.zeros(2))
    calls = []

    def shifted(X):
        return X + settings.shift[None]

    class Means(jl.extend.Stage):
        conditional = False

        def search(self, task):
            return jl.extend.Found(jnp.zeros(2), task.status)

        def equations(self, found, unknowns, earlier):
            calls.append(None)
            return jl.extend.Equations(unknowns, lambda rows: rows.weights @ (shifted(rows.X) - unknowns[None]))

    for shift in (0.0, 3.0):
        settings.shift[0] = shift
        close(jl.fit(X, Y, jl.chain(means=Means())).params, X.mean(0) + [shift, 0], 1e-10)
    before = len(calls)
    jl.fit(X, Y, jl.chain(means=Means()))
    assert len(calls) == before


def test_an_intercept_in_last_place_is_refused_with_one_column():
    def loss(theta, x, y):
        return jax.nn.softplus((1 - 2 * y) * (theta[0] * x[0] + theta[1]))

    fit = jl.fit(X[:, 0], Y, jl.from_objective(loss, np.zeros(2)))
    with pytest.raises(jl.FitError, match="Pass params="):
        fit.decision_function(X[:, 0])
    fit = jl.fit(X[:, 0], Y, jl.from_objective(loss, np.zeros(2), lambda theta: theta[::-1]))
    close(fit.predict_proba(X[:, 0]), jl.fit(X[:, 0], Y, jl.ml()).predict_proba(X[:, 0]), 1e-9)


def test_a_loss_may_close_over_a_tracer():
    X, y = logistic_data()

    def slope(scale):
        def loss(score, y):
            return jnp.logaddexp(0, (1 - 2 * y) * scale * score)

        return jl.fit(X, y, jl.m_estimator(loss, start=None)).params[1]

    scales = jnp.array([1.0, 2.0])
    close(jax.jit(jax.vmap(jax.grad(jax.grad(slope))))(scales), 2 * newton_in_numpy(X, y)[1] / scales**3, 1e-4)
