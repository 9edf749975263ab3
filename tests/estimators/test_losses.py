"""Tests of each built-in loss against its formula, and of its value, slope and kinks against each other."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_expit
from support import close, inside_a_kernel

from jaxlogit.estimators.logistic_losses import BiancoYohai, Deviance, QuasiDeviance

pytestmark = pytest.mark.xdist_group("numerics")


def damping_of_by(s):
    return sum(expit(-t) * np.exp(-np.sqrt(np.maximum(-log_expit(t), 0.5))) for t in (s, -s))


def damping_of_mqle(s):
    bound = 1.345 * np.sqrt(expit(s) * expit(-s))
    return np.minimum(expit(s), bound) + np.minimum(expit(-s), bound)


LOSSES = {
    "ml": (Deviance(), np.ones_like),
    "by": (BiancoYohai(0.5), damping_of_by),
    "mqle": (QuasiDeviance(1.345), damping_of_mqle),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_the_slope_has_full_relative_precision_far_into_the_tails(name, dtype, tolerance):
    loss, damping = LOSSES[name]
    s = np.arange(-40.0, 41)
    for y, residual in ((0, expit(s)), (1, -expit(-s))):
        with inside_a_kernel():
            slope = jax.device_get(loss.slope(jnp.asarray(s, dtype), jnp.full(81, y, dtype)))
        close(slope / (residual * damping(s)), np.ones(81), tolerance)


@pytest.mark.parametrize("name", LOSSES)
def test_the_value_is_the_integral_of_the_slope(name):
    loss, damping = LOSSES[name]
    s = np.linspace(-12, 12, 200_001)
    for y in (0, 1):
        slope = (expit(s) - y) * damping(s)
        with inside_a_kernel():
            value = jax.device_get(loss.value(jnp.asarray(s), jnp.full(len(s), 1.0 * y)))
        close(value[1:] - value[0], np.cumsum(slope[1:] + slope[:-1]) * (s[1] - s[0]) / 2, 1e-8)


@pytest.mark.parametrize("name", LOSSES)
def test_the_curvature_is_finite_and_jumps_only_at_the_kinks(name):
    loss = LOSSES[name][0]
    s = np.linspace(-12, 12, 200_001)
    with inside_a_kernel():
        curvature, kinks = jax.device_get((loss.curvature(jnp.asarray(s), jnp.ones(len(s))), loss.kinks(float)))
        far = jnp.array([-1e30, -800, 800, 1e30])
        assert jnp.isfinite(loss.value(far, jnp.ones(4)) + loss.curvature(far, jnp.ones(4))).all()
    np.testing.assert_allclose(s[1:][np.abs(np.diff(curvature)) > 1e-3], np.sort(kinks), atol=2e-4)
