"""Data and assertions that the tests share. Most data have two columns, to share compilations."""

import contextlib
import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import expit, ndtri

import jaxlogit as jl

TESTS = Path(__file__).parent
ROOT = TESTS.parent
DATA = TESTS / "data"
TALL = 56_000  # Rows. They are padded to the same length as the lattice.
MODEL = jl.NormalModel.canonical(p=2, delta=2.0)


def reference(name):
    """Read independent reference values from the data folder, whose README says where they come from."""
    return json.loads((DATA / f"{name}.json").read_text())


def grouped(*names):
    """Return test parameters that keep each estimator on one worker, which then compiles it once."""
    return [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]


def close(got, want, tolerance):
    """Assert equal shapes, and errors of at most `tolerance` times the larger of 1 and the largest |want|."""
    got = np.asarray(got, float)
    want = np.asarray(want, float)
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= tolerance * max(1, np.abs(want).max())


def logistic_data(seed=0, n=120, p=2):
    """Draw standard normal X (n, p) and labels y (n,) from a logistic model."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, (0.3 + X @ np.linspace(1, -0.6, p) + rng.logistic(size=n) > 0).astype(float)


def as_long_as_the_lattice(X, y):
    """Return a sample with rows of weight zero added, so that it shares the lattice's programs."""
    more = TALL - len(y)
    return jl.Sample(np.pad(X, ((0, more), (0, 0))), np.pad(y, (0, more)), weights=np.arange(TALL) < len(y))


def lattice():
    """Return MODEL as a sample, with a fine Fibonacci lattice of rows for each class."""
    index = np.arange(28657)
    cloud = ndtri((np.stack([index, index * 17711 % 28657], 1) + 0.5) / 28657)
    return jl.Sample(np.vstack([cloud - [1, 0], cloud + [1, 0]]), np.repeat([0, 1], len(cloud)))


def newton_in_numpy(X, y, weights=1.0, offset=0.0, ridge=0.0, intercept=True):
    """Return the maximum likelihood params, intercept first, by plain Newton steps that use none of the library."""
    Z = np.column_stack([np.ones(len(y))] * intercept + [X])
    weights = np.broadcast_to(weights, y.shape) / np.sum(np.broadcast_to(weights, y.shape))
    params = np.zeros(Z.shape[1])
    penalty = np.append([0] * intercept, ridge + np.zeros(Z.shape[1] - intercept))
    for _ in range(30):
        mu = 1 / (1 + np.exp(-(Z @ params + offset)))
        hessian = (Z.T * weights * mu * (1 - mu)) @ Z + np.diag(penalty)
        params = params - np.linalg.solve(hessian, Z.T @ (weights * (mu - y)) + penalty * params)
    return params if intercept else np.append(0, params)


def by_gradient(params, X, y, weights, offset=0.0):
    """Return the gradient of the mean BY loss in the params, from the formula of Croux and Haesbroeck."""
    Z = np.column_stack([np.ones(len(y)), X])
    s = Z @ params + offset
    damping = sum(expit(t) * np.exp(-np.sqrt(np.maximum(np.logaddexp(0, t), 0.5))) for t in (s, -s))
    return Z.T @ (weights * (expit(s) - y) * damping) / len(y)


def worker_environment():
    """Return environment variables with which a subprocess imports this module and the jaxlogit under test."""
    folders = [Path(jl.__file__).parents[1], TESTS]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}


@contextlib.contextmanager
def inside_a_kernel():
    """Apply the JAX settings that the library's internal code can count on, with float64."""
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@contextlib.contextmanager
def traces():
    """Collect an entry for each function that JAX traces."""
    events = []

    def listen(event, _, **details):
        if event.endswith("jaxpr_trace_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
