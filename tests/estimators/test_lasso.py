"""Tests of fits with a lasso, against the conditions for a minimum and against coordinate descent in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from multinomial import chances, differences, newton
from scipy.special import expit
from sparse import by_slope, class_optimality_gap, coordinate_descent, optimality_gap, sparse_class_data, sparse_data
from support import close, newton_in_numpy

import jaxlogit as jl
from jaxlogit.sklearn import RobustLogisticRegression

pytestmark = pytest.mark.xdist_group("lasso")

NARROW = 200, 12
WIDE = 100, 400
KINDS = "plain", "correlated", "copies", "dummies", "heavy", "separated", "wild", "units", "constant", "rare"


def awkward_data(kind, n, p):
    X, y = sparse_data(1, n, p)
    rng = np.random.default_rng(2)
    match kind:
        case "correlated":
            X = 0.15 * X + rng.normal(size=(n, 1))
        case "copies":
            X = X.round()[:, np.arange(p) % (p // 3)]
        case "dummies":  # Each set of four sums to the intercept's column.
            X = np.eye(4)[np.digitize(X[:, : p // 4], [-0.7, 0, 0.7])].reshape(n, p)
        case "heavy":
            X = X / rng.normal(size=X.shape)
        case "separated":
            y = 1.0 * (X[:, 0] > 0)
        case "wild":
            X[0, 0] = 1e12
        case "units":
            X = X * 10.0 ** rng.integers(-4, 5, p)
        case "constant":
            X[:, 7:9] = [3, 0]
        case "rare":
            y = y * (np.arange(n) < 10)
    return X, y


def of_each_slope(strength, p):
    """With one for each slope, all fits of a shape share a program."""
    return np.full(p, strength, float)


def elastic_net(p, lasso, ridge=0.0):
    return jl.ml(lasso=of_each_slope(lasso, p), ridge=of_each_slope(ridge, p))


@pytest.mark.parametrize(("lasso", "ridge"), [(0.03, 0), (0.03, 0.2), (np.linspace(0, 0.1, 12), 0), (0, 0), (1, 0)])
def test_a_fit_is_that_of_coordinate_descent(lasso, ridge):
    X, y = sparse_data()
    params = jl.fit(X, y, elastic_net(12, lasso, ridge)).params
    want = coordinate_descent(X, y, lasso, ridge)
    close(params, want, 1e-9)
    assert ((params == 0) == (want == 0)).all()


@pytest.mark.parametrize("shape", [NARROW, WIDE])
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_data_have_an_exact_minimum(kind, shape):
    X, y = awkward_data(kind, *shape)
    for lasso, ridge in (0.03, 0), (1e-4, 0), (1e-3, 0.05):  # The last fills every working set of the wide data.
        params = jl.fit(X, y, elastic_net(shape[1], lasso, ridge)).params
        assert optimality_gap(params, X, y, lasso, ridge) < (1e-5 if kind == "wild" else 1e-7)
        if not ridge:  # Of several minima, one is chosen whose columns are independent.
            used = np.insert(X, 0, 1, axis=1)[:, np.append(True, params[1:] != 0)]
            assert np.linalg.matrix_rank(used / np.abs(used).max(0)) == used.shape[1]


def test_the_first_of_two_copies_gets_their_slope():
    X, y = sparse_data()
    X[:, -1] = X[:, 0]
    close(jl.fit(X, y, elastic_net(12, 0.03)).params, np.append(coordinate_descent(X[:, :-1], y, 0.03), 0), 1e-9)


def test_free_columns_can_still_have_no_fit():
    X, y = sparse_data()
    estimator = elastic_net(12, 0.03 * (np.arange(12) > 1))
    with pytest.raises(jl.FitError, match=r"separated.* X\[:, 0\]"):
        jl.fit(X, X[:, 0] > 0, estimator)
    X[:, 1] = 2 * X[:, 0]
    with pytest.raises(jl.FitError, match="collinear|combination"):
        jl.fit(X, y, estimator)


def test_bad_lassos_are_refused():
    X, y = sparse_data()
    with pytest.raises(jl.FitError, match=r"lasso must be a number in \[0, inf\)"):
        jl.ml(lasso=-0.1)
    with pytest.raises(jl.FitError, match="lasso must be one number, or one for each of the 12 slopes"):
        jl.fit(X, y, jl.ml(lasso=np.ones(13)))


def test_a_labelled_penalty_must_be_in_the_order_of_the_columns():
    X, y = sparse_data()
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    scales = frame.std()
    fit = jl.fit(frame, y, jl.ml(lasso=0.03 * scales, ridge=pd.Series(np.zeros(12))))
    close(fit.params, coordinate_descent(X, y, 0.03 * scales.to_numpy()), 1e-9)
    with pytest.raises(jl.FitError, match=r"labelled l, k.* columns are a, b"):
        jl.fit(frame, y, jl.ml(ridge=scales[::-1]))


def test_weights_offsets_and_absent_rows():
    X, y = sparse_data()
    weights, offset = np.arange(200) % 3.0, np.sin(np.arange(200))
    spoilt = np.where(weights[:, None] > 0, X, np.nan)
    params = jl.fit(spoilt, y, jl.ml(lasso=0.03), weights=weights, offset=offset).params
    assert optimality_gap(params, X, y, 0.03, weights=weights / weights.mean(), offset=offset) < 1e-8


def test_a_bounded_loss_under_a_leverage_rule():
    X, y = sparse_data()
    fit = jl.fit(X, y, jl.wby(lasso=0.01, ridge=0.02))
    assert optimality_gap(fit.params, X, y, 0.01, 0.02, by_slope, fit.leverage_weights) < 1e-8
    assert (fit.coef == 0).any() and not fit.kept.all()


@pytest.mark.parametrize("shape", [NARROW, WIDE])
def test_derivatives_match_the_closed_form_in_both_modes(shape):
    n, p = shape
    X, y = sparse_data(0, n, p)
    params = jl.fit(X, y, elastic_net(p, 0.04)).params
    Z, active, signs = np.insert(X, 0, 1, axis=1), params != 0, np.append(0, np.sign(params[1:]))
    chance = expit(Z @ params)
    inverse = np.zeros((p + 1, p + 1))
    inverse[np.ix_(active, active)] = np.linalg.inv((Z[:, active].T * chance * (1 - chance)) @ Z[:, active] / n)

    # Move the lasso, the weight of row 3, and every cell of row 5.
    by_weight = (Z[3] * (chance - y)[3] + 0.04 * signs) / n
    by_cells = (np.append(0, np.ones(p)) * (chance - y)[5] + Z[5] * (chance * (1 - chance))[5] * params[1:].sum()) / n
    want = -inverse @ np.column_stack([signs, by_weight, by_cells])

    def fitted(moves):
        moved = jnp.asarray(X).at[5].add(moves[2])
        return jl.fit(moved, y, jl.ml(lasso=0.04 + moves[0]), weights=jnp.ones(n).at[3].add(moves[1])).params

    with jax.enable_x64(True):
        forward = jax.jit(jax.jacfwd(fitted))(np.zeros(3))
        backward = jax.jit(jax.grad(lambda moves: jnp.sin(np.arange(p + 1.0)) @ fitted(moves)))(np.zeros(3))
    close(forward, want, 1e-7)
    close(backward, np.sin(np.arange(p + 1.0)) @ want, 1e-7)
    assert (np.asarray(forward)[~active] == 0).all()


def test_a_batch_in_float32_with_a_failed_member():
    X, y = sparse_data()
    fits = jax.jit(jax.vmap(lambda lasso: jl.fit(X, y, jl.ml(lasso=lasso))))(jnp.array([0.01, -1, 0.05]))
    assert fits.params.dtype == np.float32 and list(fits.status) == [0, jl.Status.OUT_OF_RANGE, 0]
    close(fits.params[::2], [coordinate_descent(X, y, lasso) for lasso in (0.01, 0.05)], 1e-4)


@pytest.mark.parametrize(("count", "shape"), [(4, NARROW), (3, (100, 300))])
def test_more_classes_are_penalised_alike(count, shape):
    X, y = sparse_class_data(0, *shape, count)
    for ratio, alpha in (1.0, 4), (0.5, 4), (0.01, 4):
        fitted = RobustLogisticRegression("ml", alpha=alpha, l1_ratio=ratio).fit(X, y)
        strength = alpha / len(y)
        gap = class_optimality_gap(fitted.intercept_, fitted.coef_, X, y, strength * ratio, strength * (1 - ratio))
        assert gap < 1e-8 and (fitted.coef_ == 0).any()
        close(fitted.predict_proba(X), chances(fitted.fit_.params, X), 1e-12)
        close(fitted.decision_function(X), fitted.intercept_ + X @ fitted.coef_.T, 1e-12)
        reversed_classes = RobustLogisticRegression("ml", alpha=alpha, l1_ratio=ratio).fit(X, -y)
        close(reversed_classes.predict_proba(X)[:, ::-1], fitted.predict_proba(X), 1e-7)


def test_derivatives_with_more_classes_even_at_no_penalty():
    X, y = sparse_class_data()

    @jax.jit
    def value_and_derivatives(strengths):
        def fitted(strengths):
            params = jl.fit(X, y, jl.ml(lasso=strengths[0], ridge=strengths[1]), classes=4).params
            return params, params

        return jax.jacfwd(fitted, has_aux=True)(strengths)[::-1]

    with jax.enable_x64(True):
        for start in np.array([[0.02, 0], [0.02, 0.1], [0, 0.1], [0, 0]]):
            params, derivatives = map(np.asarray, value_and_derivatives(start))
            for axis, step in enumerate(1e-5 * np.eye(2)):  # One side only, since a penalty cannot be negative.
                near, far = (np.asarray(value_and_derivatives(start + step * multiple)[0]) for multiple in (1, 2))
                close(derivatives[..., axis], (4 * near - far - 3 * params) / 2e-5, 1e-4)
    close(params, newton(X, y), 1e-9)


def deviance(theta, x, y):
    return jax.nn.softplus((1 - 2 * y) * (theta["b"] + x @ theta["w"]))


def test_an_own_objective_with_both_penalties():
    X, y = sparse_data()

    def estimator(lasso, ridge):
        init = {"b": 0.0, "w": np.zeros(12)}
        return jl.from_objective(
            deviance, init, penalty=lambda theta: ridge * theta["w"] @ theta["w"] / 2, lasso={"b": 0, "w": lasso}
        )

    fit = jl.fit(X, y, estimator(0.03, 0.1))
    close(fit.params, coordinate_descent(X, y, 0.03, 0.1), 1e-9)
    assert (fit.theta["w"] == 0).any()
    close(fit.predict_proba(X), expit(fit.decision_function(X)), 1e-9)
    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(lambda t: jl.fit(X, y, estimator(0.03 + t, 0.1 + 2 * t)).params[1]))(0.0)
    close(slope, differences(lambda t: coordinate_descent(X, y, 0.03 + t, 0.1 + 2 * t)[1], 1e-5)[0], 1e-7)


def test_leverage_weights_do_not_scale_an_own_penalty():
    X, y = sparse_data(p=5)
    init = {"b": 0.0, "w": np.zeros(5)}
    own = jl.from_objective(deviance, init, leverage=jl.leverage(), penalty=lambda theta: theta["w"] @ theta["w"] / 20)
    fit = jl.fit(X, y, own)
    close(fit.params, newton_in_numpy(X, y, fit.leverage_weights, ridge=0.1 / fit.leverage_weights.mean()), 1e-9)
    assert not fit.kept.all()


@pytest.mark.parametrize("lasso", [0.1, np.ones(3), {"w": 0.1}, {"b": 0, "w": np.ones(3)}])
def test_an_own_lasso_must_be_like_theta(lasso):
    with pytest.raises(jl.FitError, match="lasso must be a pytree like init"):
        jl.from_objective(deviance, {"b": 0.0, "w": np.zeros(2)}, lasso=lasso)


def test_one_lasso_for_all_of_theta_or_a_negative_one_is_refused():
    with pytest.raises(jl.FitError, match="0 for the intercept"):
        jl.from_objective(deviance, np.zeros(3), lasso=0.1)
    with pytest.raises(jl.FitError, match="lasso must be a number in"):
        jl.from_objective(deviance, np.zeros(3), lasso=[0, 1, -1])
