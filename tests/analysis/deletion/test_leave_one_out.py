"""Tests that `leave_one_out` agrees with refits without each row, also for the rows that matter most."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import MODEL, close, grouped, logistic_data, newton_in_numpy

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("ml")


def refits(X, y, weights=1.0, **options):
    rows = np.arange(len(y))
    return np.array([newton_in_numpy(X, y, weights * (rows != row), **options) for row in rows])


def with_a_code():
    """One cell wipes out ML's first slope."""
    X, y = logistic_data()
    X[0, 0] = 99999
    y[0] = 0
    return X, y


def test_ordinary_rows():
    X, y = logistic_data()
    counts = 1 + np.arange(120) % 2
    want = refits(X, y, counts)
    sample = jl.Sample(X, y, weights=counts)
    largest = np.abs(want - newton_in_numpy(X, y, counts)).max()
    close(jl.leave_one_out(jl.ml(), sample, exact=True), want, 1e-9)
    close(jl.leave_one_out(jl.ml(), sample), want, 0.01 * largest)
    rates = MODEL.error_rate(want)
    close(jl.leave_one_out(jl.ml(), sample, of=MODEL.error_rate), rates, 0.02 * np.ptp(rates))


@pytest.mark.parametrize("seed", range(5))
def test_small_skewed_samples(seed):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(0, 1, (50, 2))
    y = 1.0 * (X @ [0.5, -0.5] + rng.logistic(size=50) > 0)
    want = refits(X, y) - newton_in_numpy(X, y)
    errors = jl.leave_one_out(jl.ml(), jl.Sample(X, y)) - newton_in_numpy(X, y) - want
    assert (np.linalg.norm(errors, axis=0) < 0.02 * np.linalg.norm(want, axis=0)).all()


def test_a_far_row_is_refitted_and_ranked_first():
    X, y = with_a_code()
    want = newton_in_numpy(X[1:], y[1:])
    close(jl.leave_one_out(jl.ml(), jl.Sample(X, y))[0], want, 1e-9)
    close(jl.leave_one_out(jl.ml(), jl.Sample(X, y), of=jnp.exp)[0], np.exp(want), 1e-9)
    result = jl.regress("y ~ a + b", pd.DataFrame(X, columns=["a", "b"]).assign(y=y), jl.ml())
    assert result.influential_rows().index[0] == 0


@pytest.mark.parametrize("flip", ["sign", "significance"])
def test_a_far_row_alone_overturns_a_conclusion(flip):
    found = jl.fragility(jl.ml(), jl.Sample(*with_a_code()), 1, flip=flip)
    assert found.flipped and np.flatnonzero(found.removed).tolist() == [0]


def test_a_traced_call_refits_the_far_row_with_its_derivatives():
    X, y = with_a_code()

    def slope_without_it(weights):
        return jl.leave_one_out(jl.ml(), jl.Sample(X, y, weights=weights))[0, 1]

    with jax.enable_x64(True):
        value, rates = jax.device_get(jax.value_and_grad(slope_without_it)(np.ones(120)))
    nudge = 1e-5 * (np.arange(119) == 4)
    low, middle, high = (newton_in_numpy(X[1:], y[1:], 1 + k * nudge)[1] for k in (-1, 0, 1))
    close([value, rates[0], rates[5]], [middle, 0, (high - low) / 2e-5], 1e-8)


def test_each_member_of_a_batch_gets_its_refits():
    X, y = logistic_data()
    far, _ = with_a_code()
    y[0] = 0
    params = jax.vmap(lambda X: jl.leave_one_out(jl.ml(), jl.Sample(X, y))[0])(np.stack([X, far]))
    close(params, [newton_in_numpy(X[1:], y[1:])] * 2, 2e-3)


@pytest.mark.xdist_group("robust")
def test_deleting_a_rejected_row_may_bring_the_others_back():
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.lognormal(size=60), rng.normal(size=60)])
    y = 1 * (X @ [1, -1.5] - 1 + rng.logistic(size=60) > 0)
    X[:3, 1] = rng.normal(5, 0.3, 3)
    y[:3] = 1
    want = jl.fit(np.delete(X, 2, 0), np.delete(y, 2)).params
    assert abs(want[2] - jl.fit(X, y).params[2]) > 1
    close(jl.leave_one_out(jl.robust(), jl.Sample(X, y))[2], want, 1e-8)


def test_a_row_without_which_there_is_no_fit():
    X, y = logistic_data()
    X[:, 1] = np.arange(120) < 3
    y[:3] = 1, 0, 0
    with pytest.warns(UserWarning, match="without one of the rows 0;"):
        params = jl.leave_one_out(jl.ml(), jl.Sample(X, y))
    assert np.isnan(params[0]).all() and np.isfinite(params[1:]).all()


def error_of_the_changes(estimator, X, y):
    """The error of the default beside fits to the remaining rows, relative to the size of the changes."""
    whole = jl.fit(X, y, estimator).params
    want = np.array([jl.fit(np.delete(X, row, 0), np.delete(y, row), estimator).params for row in range(len(y))])
    return np.linalg.norm(jl.leave_one_out(estimator, jl.Sample(X, y)) - want) / np.linalg.norm(want - whole)


@pytest.mark.parametrize("name", grouped("wby", "robust", "mallows"))
@pytest.mark.filterwarnings("ignore::jaxlogit.RejectionWarning")
def test_a_deletion_changes_which_other_rows_are_kept(name):
    for seed in range(4):
        X, y = logistic_data(seed, n=256)
        X[:, 0] = np.exp(X[:, 0])
        X[:seed, 1] = 5
        y[:seed] = 1
        assert error_of_the_changes(getattr(jl, name)(), X, y) < 0.02


def test_a_traced_call_refits_any_number_of_rows():
    """Each of 60 rows has a level of its own, and so a leverage near one."""
    X, y = logistic_data(n=70)
    X = np.column_stack([X, 20 * np.eye(70)[:, :60]])
    with jax.enable_x64(True):
        params = np.asarray(jax.jit(lambda X: jl.leave_one_out(jl.ml(ridge=0.01), jl.Sample(X, y)))(X))
    close(params[:60], refits(X, y, ridge=0.01)[:60], 1e-8)


def test_a_row_of_trials_is_deleted_whole():
    dose = np.arange(6.0)
    dead = np.array([1, 4, 9, 13, 18, 19])
    frame = pd.DataFrame({"dose": dose, "dead": dead}, index=list("abcdef"))
    table = jl.regress("dead ~ dose", frame, jl.ml(), trials=20).leave_one_out(exact=True)
    assert list(table.index) == list("abcdef")
    close(table, refits(dose, dead / 20), 1e-8)
