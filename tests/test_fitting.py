"""Options of a fit, its precision, and the solver on tall and wide data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from support import close, grouped, logistic_data, newton_in_numpy, traces

import jaxlogit as jl


def test_weights_offset_ridge_and_no_intercept():
    (X, y), rng = logistic_data(), np.random.default_rng(1)
    options = {"weights": rng.uniform(0, 3, len(y)), "offset": rng.normal(size=len(y))}
    for intercept in (True, False):
        fit = jl.fit(X + 2, y, jl.ml(ridge=0.05), intercept=intercept, **options)
        close(fit.params, newton_in_numpy(X + 2, y, ridge=0.05, intercept=intercept, **options), 1e-10)
    close(fit.decision_function(X, offset=options["offset"]), X @ fit.coef + options["offset"], 1e-12)
    with pytest.raises(jl.FitError, match="offset"):
        fit.predict(X)


@pytest.mark.parametrize("name", grouped("ml", "robust"))
def test_precision_follows_the_input(name):
    (X, y), estimator = logistic_data(), getattr(jl, name)()
    X = X * [1e3, 1e-2] + [5e3, 0]
    double, single = jl.fit(X, y, estimator), jl.fit(jnp.asarray(X), jnp.asarray(y), estimator)
    assert isinstance(double.params, np.ndarray) and double.params.dtype == np.float64
    assert isinstance(single.params, jax.Array) and single.params.dtype == np.float32
    assert not jax.config.jax_enable_x64
    close(single.params / double.params, np.ones(3), 1e-4)


def test_a_float32_surface():
    model, x = jl.NormalModel.canonical(2, 2.0, 0.3), logistic_data()[0]
    single = jl.influence(jl.by(), model, jnp.asarray(x), 1, of=model.error_rate).second
    assert single.dtype == np.float32
    close(single, jl.closed_form.error_rate_if2(jl.by(), model, x, 1), 1e-4)


@pytest.mark.parametrize("name", grouped("ml", "wby"))
def test_a_nearby_n_and_other_constants_trace_nothing(name):
    estimators = [jl.ml(), jl.ml()] if name == "ml" else [jl.wby(), jl.wby(1, cutoff=0.99, breakdown=np.float64(0.4))]
    jl.fit(*logistic_data(n=200), estimators[0])
    X, y = logistic_data(n=187)
    with traces() as events:
        jl.fit(X, np.where(y, "a", "b"), estimators[1], weights=np.full(187, 2))
    assert not events


def test_the_count_of_traces_sees_a_new_function():
    with traces() as events:
        jax.jit(lambda x: x + 1)(1.0)
    assert events


@pytest.mark.xdist_group("ml")
def test_a_masked_failure_leaves_a_shared_gradient_right():
    X, y = logistic_data()
    Xs, ys = np.stack([X, X, X]), np.stack([y, X[:, 0] > 0, y])
    Xs[2, 0, 0] = np.nan

    def total(scale, mask):
        fits = jax.vmap(lambda X, y: jl.fit(X.at[:, 1].multiply(scale), y, jl.ml()))(Xs, ys)
        return jnp.where(fits.ok | ~mask, fits.params[:, 2], 0).sum(), fits.status

    slope = jax.jit(jax.grad(total, has_aux=True))
    (masked, status), (unmasked, _) = slope(1.0, jnp.array(True)), slope(1.0, jnp.array(False))
    assert status.tolist() == [jl.Status.OK, jl.Status.NO_FINITE_FIT, jl.Status.NON_FINITE]
    close(masked, -newton_in_numpy(X, y)[2], 1e-4)
    assert np.isnan(unmasked)


def test_a_loss_may_close_over_a_tracer():
    X, y = logistic_data()

    def slope(scale):
        def loss(score, y):
            return jnp.logaddexp(0, (1 - 2 * y) * scale * score)

        return jl.fit(X, y, jl.m_estimator(loss, start=None)).params[1]

    scales = jnp.array([1.0, 2.0])
    close(jax.jit(jax.vmap(jax.grad(jax.grad(slope))))(scales), 2 * newton_in_numpy(X, y)[1] / scales**3, 1e-4)


def test_a_traced_constant_out_of_range_is_a_status():
    fits = jax.vmap(lambda ridge: jl.fit(*logistic_data(), jl.ml(ridge=ridge)))(jnp.array([0.1, -1.0]))
    assert fits.status.tolist() == [jl.Status.OK, jl.Status.OUT_OF_RANGE]
    assert np.isnan(fits.params[1]).all() and np.isnan(fits.leverage_weights[1]).all()


@pytest.mark.xdist_group("tall")
@pytest.mark.parametrize("kind", ["plain", "sorted", "rare dummy", "rare events", "few present"])
def test_tall_data_are_fitted_exactly(kind):
    (X, y), weights = logistic_data(n=60_001, p=6), np.ones(60_001)
    if kind == "sorted":
        order = np.lexsort((X[:, 0], y))
        X, y = X[order], y[order]
    elif kind == "rare dummy":
        X[:, 2], X[1000:1004, 2], y[1000:1004] = 0, 1, [0, 1, 1, 0]
    elif kind == "rare events":
        y = y * (np.arange(len(y)) % 2000 == 0)
    elif kind == "few present":
        weights[150:] = 0
    close(jl.fit(X, y, jl.ml(), weights=weights).params, newton_in_numpy(X, y, weights), 1e-8)


def test_offsets_in_the_thousands():
    """The loss is nearly piecewise linear, so that good steps overshoot by far."""
    rng = np.random.default_rng(165)
    X = rng.normal(size=(50, 3))
    y, offset = rng.random(50) < expit(X[:, 0]), np.append(3000 * rng.normal(size=4), np.zeros(46))
    Z = np.column_stack([np.ones(50), X])
    close(Z.T @ (y - expit(offset + Z @ jl.fit(X, y, jl.ml(), offset=offset).params)), np.zeros(4), 1e-9)


def test_a_rare_level_comes_back_from_a_step_that_throws_it_far_out():
    """The level's rows start with no curvature, and the first step gains enough elsewhere to be taken."""
    for seed in range(20):
        X, y = logistic_data(seed, n=50, p=3)
        X[:, 2], y[:2] = np.arange(50) < 3, (0, 1)
        weights, offset = np.where(X[:, 2], 1e-5, 1), -10 * X[:, 2]
        params = jl.fit(X, y, jl.ml(), weights=weights, offset=offset).params
        close(params - [0, 0, 0, 10], newton_in_numpy(X, y, weights), 1e-8)


@pytest.mark.parametrize("code", [99999, -1e12])
def test_one_wild_offset_acts_as_any_that_saturates_its_row(code):
    X, y = logistic_data(n=50, p=3)
    first = np.arange(50) == 0
    close(
        jl.fit(X, y, jl.ml(), offset=code * first).params,
        newton_in_numpy(X, y, offset=40 * np.sign(code) * first),
        1e-9,
    )


def test_an_exposure_without_its_logarithm_is_named():
    X, y = logistic_data(n=50, p=3)
    with pytest.raises(jl.FitError, match="offset lies up to .* logarithm"):
        jl.fit(X, y, jl.ml(), offset=np.random.default_rng(0).lognormal(12, 1, 50))


@pytest.mark.xdist_group("tall")
def test_tall_data_without_a_fit():
    X, y = logistic_data(n=60_001, p=6)
    X[:, 2], X[1000:1003, 2], y[1000:1003] = 0, 1, 1
    with pytest.raises(jl.FitError, match=r"separated.* X\[:, 2\],"):
        jl.fit(X, y, jl.ml())
    X[:, 2] = X[:, 0] - X[:, 1]
    with pytest.raises(jl.FitError, match="collinear"):
        jl.fit(X, y, jl.ml())


@pytest.mark.xdist_group("tall")
def test_tied_columns_are_found_across_blocks():
    X, y = logistic_data(n=60_001, p=6)
    X[-30_001:, 0], X[-30_000:, 1], X[:, 2] = 7, 7, np.arange(60_001) > 30_000
    assert jl.fit(X, y, jl.wml()).distance_columns.tolist() == [False, True, False, True, True, True]


def test_lbfgs_has_newtons_answer_and_derivatives():
    X, y = logistic_data(n=60, p=100)

    def slope(ridge):
        return jl.fit(X, y, jl.ml(ridge=ridge, solver="lbfgs")).params[1]

    low, middle, high = (newton_in_numpy(X, y, ridge=0.1 + step)[1] for step in (-1e-6, 0, 1e-6))
    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(slope))
        close(both(0.1), [middle, (high - low) / 2e-6], 1e-7)
        assert np.isnan(both(0.0)).all()


def test_lbfgs_refuses_quasi_separation():
    for seed in range(10):
        X, y = logistic_data(seed)
        X[:, 1] = X[:, 1] > 1
        with pytest.raises(jl.FitError, match="separated"):
            jl.fit(X, np.maximum(y, X[:, 1]), jl.ml(solver="lbfgs"))


def test_an_even_h_fails_on_symmetric_data():
    X, y = logistic_data()
    estimator = jl.bednarski_score(h=jnp.square, scatter=jl.fixed_scatter([0, 0], np.eye(2)), shift=False)
    with pytest.raises(jl.FitError, match="even h"):
        jl.fit(np.vstack([X, -X]), np.append(y, 1 - y), estimator)


def test_a_users_region_is_ml_on_the_rows_inside():
    X, y = logistic_data()
    fit = jl.fit(X, y, jl.bednarski(lambda z: z[0] < 1, scatter=jl.fixed_scatter([0.2, 0], np.diag([2.25, 1]))))
    close(fit.params, newton_in_numpy(X, y, X[:, 0] < 1.7), 1e-9)


@pytest.mark.xdist_group("wml")
def test_a_column_that_mostly_repeats_another_stays_out_of_the_distances():
    X, y = logistic_data(n=200)
    X[:170, 1] = X[:170, 0]
    assert jl.fit(X, y, jl.wml()).distance_columns.tolist() == [True, False]


@pytest.mark.xdist_group("ml")
def test_an_empty_batch():
    fits = jax.vmap(lambda X: jl.fit(X, logistic_data()[1], jl.ml()))(jnp.zeros((0, 120, 2)))
    assert fits.params.shape == (0, 3)


def test_the_leaves_of_a_record_have_names():
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(jl.NormalModel.canonical())]
    assert paths == [".mu0", ".mu1", ".sigma", ".prior1"]


@pytest.mark.xdist_group("ml")
def test_a_ridge_for_each_slope():
    (X, y), ridge = logistic_data(), np.array([0.0, 0.3])
    close(jl.fit(X, y, jl.ml(ridge=list(ridge))).params, newton_in_numpy(X, y, ridge=ridge), 1e-10)
    with jax.enable_x64(True):
        slopes = jax.jit(jax.jacrev(lambda ridge: jl.fit(X, y, jl.ml(ridge=ridge)).params))(ridge + 0.1)
    steps = [newton_in_numpy(X, y, ridge=ridge + 0.1 + step) for step in 1e-6 * np.vstack([np.eye(2), -np.eye(2)])]
    close(slopes.T, (np.array(steps[:2]) - steps[2:]) / 2e-6, 1e-7)
    assert jl.fit(X, X[:, 1] > 0, jl.ml(ridge=ridge)).ok
    with pytest.raises(jl.FitError, match=r"separated.* X\[:, 0\],"):
        jl.fit(X, X[:, 0] > 0, jl.ml(ridge=ridge))
    with pytest.raises(jl.FitError, match="each of the 2 slopes"):
        jl.fit(X, y, jl.ml(ridge=[0.1, 0.1, 0.1]))
