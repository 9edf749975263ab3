"""Fits of more than two classes: their values against NumPy, and the contracts that two classes have."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from multinomial import chances, class_data, differences, fisher_rule, newton, row_gradients, with_ones
from support import close

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("classes")

X, y = class_data()
Y = np.eye(3)[y]
COUNTS = np.arange(200) % 3.0
NAMES = np.array(["low", "mid", "high"])
ESTIMATORS = ["ml", "by", "wml", "wby", "lda", "robust_lda", "robust"]


def test_ml_with_weights_and_its_predictions():
    fit = jl.fit(np.where(COUNTS[:, None] > 0, X, np.nan), y, jl.ml(), classes=3, weights=COUNTS)
    want = newton(X, y, COUNTS)
    close(fit.params, want, 1e-9)
    close(fit.predict_proba(X), chances(want, X), 1e-9)
    close(fit.decision_function(X[:3]), with_ones(X[:3]) @ want.T, 1e-9)
    assert (fit.predict(X) == chances(want, X).argmax(1)).all()
    assert fit.intercept.shape == (2,) and fit.coef.shape == (2, 2) and fit.predict_proba(X[0]).shape == (3,)


def test_a_ridge_is_on_the_centred_slopes_of_all_classes():
    close(jl.fit(X, y, jl.ml(ridge=[0.1, 0.3]), classes=3).params, newton(X, y, ridge=[0.1, 0.3]), 1e-9)


@pytest.mark.parametrize("name", ["by", "wby", "robust"])
def test_by_solves_its_equations_on_the_rows_kept(name):
    fit = jl.fit(X, y, getattr(jl, name)(), classes=3)
    close(fit.kept @ row_gradients(fit.params, X, Y, c=0.5) / 200, np.zeros(6), 1e-9)
    assert np.abs(fit.params - newton(X, y, fit.kept)).max() > 1e-2


def test_lda_is_fishers_rule():
    means = np.array([X[y == label].mean(0) for label in range(3)])
    pooled = (X - means[y]).T @ (X - means[y]) / 197
    close(jl.fit(X, y, jl.lda(), classes=3).params, fisher_rule(means, pooled, Y.mean(0)), 1e-10)


def test_robust_lda_pools_the_estimates_of_the_classes():
    each = [jl.s_estimate(X[y == label], 0.25) for label in range(3)]
    pooled = sum((size - 1) * own.scatter for size, own in zip(Y.sum(0), each, strict=True)) / 197
    want = fisher_rule(np.array([own.location for own in each]), pooled, Y.mean(0))
    close(jl.fit(X, y, jl.robust_lda(), classes=3).params, want, 1e-7)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_reference_the_row_order_and_the_units_change_no_probability(name):
    estimator = getattr(jl, name)()
    plain = jl.fit(X, y, estimator, classes=3)
    rescaled = X * [-1e3, 0.01] + 5
    other = jl.fit(rescaled[::-1], NAMES[y][::-1], estimator, classes=3)  # The labels sort as high, low, mid.
    assert other.labels.tolist() == ["high", "low", "mid"]
    close(other.predict_proba(rescaled), plain.predict_proba(X)[:, [2, 0, 1]], 1e-7)
    assert (other.predict(rescaled) == NAMES[plain.predict(X)]).all()


def test_the_classes_may_be_listed_in_any_order():
    want = newton(X, (y + 1) % 3)
    close(jl.fit(X, 10 * y, jl.ml(), classes=[20, 0, 10]).params, want, 1e-9)
    close(jl.fit(X, NAMES[y], jl.ml(), classes=["high", "low", "mid"]).params, want, 1e-9)
    close(jl.fit(X, pd.Categorical(NAMES[y], ["high", "low", "mid"]), jl.ml(), classes=3).params, want, 1e-9)


def test_two_classes_keep_their_shapes_and_may_be_listed():
    is_low = y == 0
    plain = jl.fit(X, is_low, jl.ml()).params
    close(jl.fit(X, is_low, jl.ml(), classes=2).params, plain, 0)
    reversed_fit = jl.fit(X, is_low, jl.ml(), classes=[True, False])
    close(reversed_fit.params, -plain, 1e-9)
    assert not reversed_fit.event and reversed_fit.predict_proba(X).shape == (200,)


def test_the_default_sets_far_rows_aside():
    spoilt = X.copy()
    spoilt[:8] = [-30, 30] + X[:8] / 10
    fit = jl.fit(spoilt, np.where(np.arange(200) < 8, 1, y), classes=3)
    assert list(fit.set_aside()) == list(range(8)) and fit.rejected.tolist() == [0, 8, 0]
    close(fit.kept @ row_gradients(fit.params, X, Y, c=0.5) / 200, np.zeros(6), 1e-9)


def test_a_huge_cell_on_the_right_side_leaves_ml_alone():
    far = X.copy()
    far[np.flatnonzero(y == 1)[0]] = [1e12, 0]
    close(jl.fit(far, y, jl.ml(), classes=3).params, newton(X, y, far[:, 0] < 1e3), 1e-8)


def test_soft_targets_and_their_derivatives():
    targets = 0.7 * Y + 0.1
    close(jl.fit(X, targets, jl.ml(), classes=3, soft=True).params, newton(X, targets), 1e-9)
    towards = np.roll(Y, 1, 1) - targets
    with jax.enable_x64(True):
        _, got = jax.jvp(lambda t: jl.fit(X, t, jl.ml(), classes=3, soft=True).params, (targets,), (towards,))
    close(got, differences(lambda t: newton(X, targets + t * towards), 1e-3)[0], 1e-8)


def test_a_warm_start():
    want = newton(X, y)
    for start in (jl.fit(X, y, jl.ml(ridge=[0.1, 0.3]), classes=3), want.tolist(), 50 * want):
        close(jl.fit(X, y, jl.ml(), classes=3, init=start).params, want, 1e-9)
    with pytest.raises(jl.FitError, match=r"init must hold.*\(2, 3\)"):
        jl.fit(X, y, jl.ml(), classes=3, init=np.zeros(6))


def test_second_derivatives_in_the_ridge_the_weights_and_x():
    direction = np.random.default_rng(1).normal(size=X.shape)

    def moved(t):
        return X + t * direction, 1 + t * COUNTS, 0.1 + t / 10

    def total(t):
        rows, weights, ridge = moved(t)
        return (jl.fit(rows, y, jl.ml(ridge=ridge), classes=3, weights=weights).params ** 2).sum()

    with jax.enable_x64(True):
        got = jax.jit(lambda t: jax.jvp(jax.grad(total), (t,), (1.0,)))(0.0)
    close(got, differences(lambda t: (newton(moved(t)[0], y, *moved(t)[1:]) ** 2).sum(), 2e-3), 1e-6)


def test_a_batch_in_float32_keeps_its_failed_members_apart():
    separated = np.where(X[:, 0] > 1, 2, y % 2)
    labels = jnp.asarray(np.stack([y, y % 2, separated]))
    rows = jnp.asarray(X.astype(np.float32))

    def fit_one(labels):
        fit = jl.fit(rows, labels, jl.ml(), classes=3)
        return fit.params, fit.status, fit.predict(rows[:20])

    params, statuses, predicted = jax.jit(jax.vmap(fit_one))(labels)
    assert params.dtype == np.float32 and np.isnan(params[1:]).all()
    assert statuses.tolist() == [jl.Status.OK, jl.Status.MISSING_CLASS, jl.Status.NO_FINITE_FIT]
    close(params[0], newton(X, y), 1e-5)
    assert (predicted[0] == chances(newton(X, y), X[:20]).argmax(1)).all()


def test_tall_sorted_data_with_a_rare_class_and_a_rare_dummy():
    rng = np.random.default_rng(2)
    labels = np.sort(rng.choice(7, 20_000, p=[0.002, *[0.998 / 6] * 6]))
    rows = rng.normal(size=(20_000, 11)) + rng.normal(size=(7, 11))[labels] / 3
    rows[:, 0] = np.isin(np.arange(20_000), np.searchsorted(labels, np.arange(7)) + np.arange(2)[:, None])
    fit = jl.fit(rows, labels, jl.ml(), classes=7)
    close(row_gradients(fit.params, rows, np.eye(7)[labels]).mean(0), np.zeros(72), 1e-10)


def test_many_coefficients_fit_and_differentiate_without_a_hessian():
    rng = np.random.default_rng(3)
    labels = np.arange(300) % 30
    rows = rng.normal(size=(300, 400)) + rng.normal(size=(30, 400))[labels] / 5

    def fitted(ridge):
        return jl.fit(rows, labels, jl.ml(ridge=ridge), classes=30).params

    def gradient(params, ridge):
        slopes = np.pad(params[:, 1:] - params[:, 1:].sum(0) / 30, ((0, 0), (1, 0)))
        return row_gradients(params, rows, np.eye(30)[labels]).mean(0) + ridge * slopes.ravel()

    with jax.enable_x64(True):
        params, rate = map(np.asarray, jax.jit(lambda ridge: jax.jvp(fitted, (ridge,), (1.0,)))(0.1))
    close(gradient(params, 0.1), np.zeros(params.size), 1e-9)
    close(differences(lambda t: gradient(params + t * rate, 0.1 + t), 1e-4)[0], np.zeros(params.size), 1e-8)
    for estimator in (jl.ml(), jl.robust(ridge=0.1)):
        with pytest.raises(jl.FitError, match="limited to 10001 coefficients.*30 classes in 400 columns"):
            jl.fit(rows, labels, estimator, classes=30)


def own_scores(theta, x):
    return jnp.append(0, theta[:, 0] + theta[:, 1:] @ x)


def test_an_own_objective_gets_the_class_code():
    def loss(theta, x, label):
        return -jax.nn.log_softmax(own_scores(theta, x))[label.astype(int)]

    fit = jl.fit(X, NAMES[y], jl.from_objective(loss, np.zeros((2, 3))), classes=list(NAMES))
    close(fit.params, newton(X, y), 1e-9)
    close(fit.predict_proba(X), chances(newton(X, y), X), 1e-9)


def test_own_equations_whose_scores_are_no_log_odds_need_a_link():
    def psi(theta, x, label):
        residuals = jax.nn.softmax(2 * own_scores(theta, x)) - jax.nn.one_hot(label.astype(int), 3)
        return jnp.outer(residuals[1:], jnp.append(1, x))

    fit = jl.fit(X, y, jl.from_equations(psi, np.zeros((2, 3))), classes=3)
    close(fit.params, newton(X, y) / 2, 1e-9)
    with pytest.raises(jl.FitError, match="link="):
        fit.predict_proba(X)
    linked = jl.fit(X, y, jl.from_equations(psi, np.zeros((2, 3)), link=lambda scores: 2 * scores), classes=3)
    close(linked.predict_proba(X), chances(newton(X, y), X), 1e-9)


@pytest.mark.parametrize(
    "estimator",
    [jl.firth(), jl.mqle(), jl.mqle(grouped=True), jl.cubif(), jl.mallows(), jl.bednarski(), jl.bednarski_score()]
    + [jl.m_estimator(lambda s, y: (s - y) ** 2)],
)
def test_the_other_estimators_refuse(estimator):
    with pytest.raises(jl.FitError, match=r"two classes only.*Use robust\(\)"):
        jl.fit(X, y, estimator, classes=3)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (y, {}, "holds 3.*classes=3"),
        (y, {"classes": 1}, "from 2 to 1000 classes"),
        (y, {"classes": 2.5}, "number of classes"),
        (y, {"classes": [0, 1, 1]}, "each label once"),
        (y, {"classes": ["a", "b", "c"]}, "must list numbers"),
        (y, {"classes": 3, "offset": np.zeros(200)}, "offset"),
        (y % 2, {"classes": 3}, "hold only 0, 1"),
        (np.where(np.arange(200) == 7, 5, y), {"classes": 3}, "holds 4.*rows 7"),
        (NAMES[y % 2], {"classes": list(NAMES)}, "no rows of the classes 'high'"),
        (NAMES[y], {"classes": ["low", "mid", "top"]}, "'high' in rows.*not among"),
        (np.array(["a", "A", "b"])[y], {"classes": 3}, "differ only in letter case"),
        (Y, {"soft": True}, "classes=3"),
        (Y[:, :2], {"soft": True, "classes": 3}, r"shape \(200, 3\)"),
        (0.9 * Y, {"soft": True, "classes": 3}, "sum to one"),
        (
            np.where(X[:, 0] > 1, "top", NAMES[y % 2]),
            {"classes": 3},
            r"class 'top' \(\d+ rows\) is separated.*X\[:, 0\],",
        ),
    ],
)
def test_bad_labels_are_named(labels, options, message):
    with pytest.raises(jl.FitError, match=message):
        jl.fit(X, labels, jl.ml(), **options)


def test_a_class_with_too_few_rows_is_named():
    labels = np.where(np.arange(200) < 1, "rare", NAMES[y % 2])
    with pytest.raises(jl.FitError, match="'rare' has 1"):
        jl.fit(X, labels, jl.robust_lda(), classes=3)


def test_a_frame_of_soft_targets_is_read_by_its_names():
    frame = pd.DataFrame(Y[:, [2, 0, 1]], columns=["High", "low ", "mid"])
    close(jl.fit(X, frame, jl.ml(), classes=NAMES, soft=True).params, newton(X, y), 1e-9)
    assert list(jl.Sample(X, frame, classes=3, soft=True).data_labels.coding.categories) == list(frame)
    with pytest.raises(jl.FitError, match="The columns of y are 'High'"):
        jl.Sample(X, frame, classes=["low", "mid", "top"], soft=True)
    with pytest.raises(jl.FitError, match="soft=True"):
        jl.Sample(X, Y, classes=3)


def test_float32_labels_match_the_listed_classes():
    fit = jl.fit(X, np.float32([0.3, 0.2, 0.1])[y], jl.ml(), classes=[0.3, 0.2, 0.1])
    close(fit.params, newton(X, y), 1e-9)


def test_a_score_that_overflows_gets_no_label():
    fit = jl.fit(X, y, jl.ml(), classes=3)
    with pytest.raises(jl.FitError, match="no class for rows 1"):
        fit.predict([[0.0, 0.0], [np.inf, 0.0]])
    with pytest.raises(jl.FitError, match="shape"):
        fit.log_odds([0.0, 0.0, 0.0])
