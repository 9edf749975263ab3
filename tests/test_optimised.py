"""Tests of the main paths with XLA's optimisations on, as users run them.

conftest.py turns the optimisations off, so that the rest of the suite compiles faster. XLA reads its flags once in a
process. So this file runs itself as a script, in one subprocess without those flags and without a compilation cache.
There each `check_` function compares one path with values that were computed without the path, and each test here
reports the outcome of one check.
"""

import json
import subprocess
import sys
import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from support import MODEL, by_gradient, close, logistic_data, newton_in_numpy, reference, worker_environment
from written_by_a_user import START, deviance

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("optimised")


def ml_in_numpy(X, y):
    """Return ML's params (p + 1,), their covariance, and their derivatives in each row's weight (p + 1, n)."""
    params = newton_in_numpy(X, y)
    Z = np.column_stack([np.ones(len(y)), X])
    F = expit(Z @ params)
    covariance = np.linalg.inv((Z.T * F * (1 - F)) @ Z)
    return params, covariance, covariance @ (Z.T * (y - F))


def check_small_ml():
    X, y = jl.datasets.vaso()
    want = reference("papers")["vaso"]["ml"]
    fit = jl.fit(X, y, jl.ml())
    close(fit.params, want["coef"], 1e-7)
    close(np.sqrt(np.diag(jl.covariance(fit, X, y))), want["se"], 1e-6)


def check_tall_ml():
    X, y = logistic_data(n=100_001, p=6)  # On a CPU, these rows fill at least three blocks.
    params, covariance, _ = ml_in_numpy(X, y)
    fit = jl.fit(X, y, jl.ml())
    close(fit.params, params, 1e-9)
    close(len(y) * jl.covariance(fit, X, y), len(y) * covariance, 1e-8)


def check_the_default_at_a_sample():
    X, y = logistic_data()
    X[:4, 1] = 999
    fit = jl.fit(X, y)
    assert np.flatnonzero(~fit.kept).tolist() == [0, 1, 2, 3]
    close(by_gradient(fit.params, X, y, fit.kept), np.zeros(3), 1e-9)
    # The gradient also vanishes far away, so this checks that the root is the one near ML's.
    close(fit.params, newton_in_numpy(X[4:], y[4:]), 0.2)


def check_wby_at_a_sample():
    fit = jl.fit(*jl.datasets.vaso(), jl.wby())
    close(fit.params, reference("papers")["vaso"]["wby"]["coef"], 1e-7)


def check_a_jitted_gradient_in_float32():
    def first_slope(weights, X, y):
        return jl.fit(X, y, jl.ml(), weights=weights).params[1]

    X, y = logistic_data()
    _, _, derivatives = ml_in_numpy(X, y)
    gradient = jax.jit(jax.grad(first_slope))(jnp.ones(len(y)), jnp.asarray(X), jnp.asarray(y))
    assert gradient.dtype == np.float32
    close(len(y) * gradient, len(y) * derivatives[1], 1e-4)


def check_a_batch_with_a_failed_member():
    X, y = logistic_data()
    separated = 1.0 * (X[:, 0] > 0)
    with jax.enable_x64(True):
        fit_each = jax.jit(jax.vmap(lambda labels: jl.fit(X, labels, jl.ml())))
        fits = jax.device_get(fit_each(np.stack([y, separated, 1 - y])))
    assert fits.status.tolist() == [jl.Status.OK, jl.Status.NO_FINITE_FIT, jl.Status.OK]
    assert np.isnan(fits.params[1]).all()
    want = newton_in_numpy(X, y)
    close(fits.params[::2], [want, -want], 1e-9)


def check_a_users_objective():
    X, y = logistic_data()
    fit = jl.fit(X, y, jl.from_objective(deviance, START))
    close(fit.params, newton_in_numpy(X, y), 1e-9)


def compare_if2_surface(name):
    """Compare IF2 of the error rate with stored integrals at a few points, and with the closed form on a grid."""
    estimator = getattr(jl, name)()
    stored = reference("population")["p2"]  # Its model is MODEL.
    count = len(stored["y"])
    axis = np.linspace(-4, 4, 60)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    x = np.vstack([stored["x"], grid])
    y = np.append(stored["y"], np.arange(len(grid)) % 2)
    surface = jl.influence(estimator, MODEL, x, y, of=MODEL.error_rate).second
    close(surface[:count], stored[name]["IF2"], 1e-8)
    close(surface, jl.closed_form.error_rate_if2(estimator, MODEL, x, y), 1e-8)


def check_the_if2_surface_of_ml():
    compare_if2_surface("ml")


def check_the_if2_surface_of_wby():
    compare_if2_surface("wby")


def check_leave_one_out_of_ml():
    X, y = logistic_data()
    rows = np.arange(len(y))
    refits = np.array([newton_in_numpy(X, y, weights=rows != row) for row in rows])
    largest_change = np.abs(refits - newton_in_numpy(X, y)).max()
    close(jl.leave_one_out(jl.ml(), jl.Sample(X, y)), refits, 0.01 * largest_change)


CHECKS = {name.removeprefix("check_"): check for name, check in list(globals().items()) if name.startswith("check_")}


def run_the_checks():
    """Print a line of JSON for each check: its path, and its traceback or, if it passes, an empty string."""
    for path, check in CHECKS.items():
        failure = ""
        try:
            check()
        except Exception:
            failure = traceback.format_exc()
        print(json.dumps([path, failure]), flush=True)


@pytest.fixture(scope="module")
def failures():
    """Run the subprocess, and return what went wrong in each path. A path that passes has an empty string."""
    environment = worker_environment() | {"XLA_FLAGS": "", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True, env=environment, timeout=900)
    unfinished = f"The subprocess ended with status {done.returncode} before this check was done.\n{done.stderr}"
    return dict.fromkeys(CHECKS, unfinished) | dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.parametrize("path", CHECKS)
def test_optimised_code_gives_the_independent_answer(path, failures):
    if failures[path]:
        pytest.fail(f"With XLA's optimisations on, the path {path} fails:\n{failures[path]}", pytrace=False)


if __name__ == "__main__":
    run_the_checks()
