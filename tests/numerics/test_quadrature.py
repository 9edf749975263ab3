"""Tests of the quadrature rules whose breakpoints move: values and two derivatives, against known integrals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm
from support import close, inside_a_kernel

from jaxlogit.numerics.quadrature import chord, find_kinks, panels, whole_chord

pytestmark = pytest.mark.xdist_group("numerics")


def with_two_derivatives(function, at):
    with inside_a_kernel():
        return jax.device_get(jax.jit(lambda a: [function(a), jax.grad(function)(a), jax.hessian(function)(a)])(at))


def test_panels_see_a_kink_move():
    """∫|x − a| over [−1, 1] is 1 + a². Fixed nodes would give it no second derivative."""

    def integral(a):
        x, weights = panels(jnp.array([-1, a, 1]), 3)
        return weights @ jnp.abs(x - a)

    close(with_two_derivatives(integral, 0.3), [1.09, 0.6, 2], 1e-14)


def test_clustered_panels_and_chords_handle_a_square_root():
    """Each is half the area of a disc."""

    def by_panels(radius):
        x, weights = panels(jnp.array([-radius, radius]), 20, cluster=True)
        return weights @ jnp.sqrt(radius**2 - x**2)

    def by_chord(radius):
        _, weights, cosine = chord(jnp.array(0.2), radius, jnp.array([-9, 0.5, 9]), 14, follow=True)
        return weights @ cosine * radius

    for integral in (by_panels, by_chord):
        close(with_two_derivatives(integral, 2.0), [2 * np.pi, 2 * np.pi, np.pi], 1e-9)


@pytest.mark.parametrize("power", [0, 1, 2])
def test_a_whole_chord_under_the_normal_density(power):
    with inside_a_kernel():
        x, weights, cosine = jax.device_get(whole_chord(jnp.array(0.7), jnp.array(2.5), 7.6, power))
    want = quad(lambda x: norm.pdf(x) * (1 - ((x - 0.7) / 2.5) ** 2) ** (power / 2), -1.8, 3.2, epsabs=1e-13)[0]
    close(weights @ (norm.pdf(x) * cosine**power), want, 1e-10)


def test_a_kink_is_found_and_moves_with_its_parameter():
    def nearest_kink(c):
        kinks = find_kinks(lambda s: jnp.minimum(jnp.tanh(s), c), float)
        return kinks[jnp.abs(kinks - 0.55).argmin()]

    close(with_two_derivatives(nearest_kink, 0.5)[:2], [np.arctanh(0.5), 1 / 0.75], 1e-4)
