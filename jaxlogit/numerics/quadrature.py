"""Gauss-Legendre rules whose nodes follow their breakpoints.

A node never crosses a breakpoint, so derivatives of the rule converge as fast as the rule itself,
even when the integrand has a kink or an edge there that moves.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .linalg import epsilon


@functools.cache
def _legendre(order: int) -> tuple[np.ndarray, np.ndarray]:
    return np.polynomial.legendre.leggauss(order)


def panels(breaks: Array, order: int, *, cluster: bool = False) -> tuple[Array, Array]:
    """Nodes and weights between sorted breakpoints along the last axis.

    With `cluster`, the integrand may behave like a square root at the breakpoints.
    """
    nodes, weights = _legendre(order)
    if cluster:
        nodes, weights = np.sin(nodes * np.pi / 2), weights * np.pi / 2 * np.cos(nodes * np.pi / 2)
    low, high = breaks[..., :-1, None], breaks[..., 1:, None]
    half, shape = (high - low) / 2, (*breaks.shape[:-1], -1)
    points = low + half * (1 + nodes).astype(breaks.dtype)
    return points.reshape(shape), (half * weights.astype(breaks.dtype)).reshape(shape)


def chord(centre: Array, half: Array, breaks: Array, order: int, *, follow: bool) -> tuple[Array, Array, Array]:
    """A rule on the part of `centre ± half` that lies within the sorted `breaks`.

    It substitutes x = centre + half·sin(a), which removes the square-root behaviour at the ends
    of a chord through an ellipsoid. Returns the nodes, the weights and cos(a). Breakpoints that
    mark no kink need not be followed, which makes derivatives much cheaper.
    """
    offset, half = breaks - centre[..., None], half[..., None]
    ratio = offset / half if follow else lax.stop_gradient(offset / half)
    inside = jnp.abs(ratio) < 1
    edge = lax.stop_gradient(jnp.sign(ratio)) * (math.pi / 2)
    angles, weights = panels(jnp.where(inside, jnp.arcsin(jnp.where(inside, ratio, 0)), edge), order)
    cosine = jnp.maximum(jnp.cos(angles), epsilon(breaks) ** 0.5)
    return centre[..., None] + half * jnp.sin(angles), weights * half * cosine, cosine


def whole_chord(centre: Array, half: Array, reach: float, power: int) -> tuple[Array, Array, Array]:
    """`chord` for a normal density cut at ±`reach`, times a smooth function, times cos(a)^`power`.

    Knowing the power saves a third of the nodes: an even one is smooth in x, and an odd one is
    periodic in a. The nodes keep their angles under differentiation.
    """
    centre, half = centre[..., None], half[..., None]
    ends = lax.stop_gradient(jnp.clip((np.array([-reach, reach], half.dtype) - centre) / half, -1, 1))
    if power % 2 == 0:
        sine, weights = panels(ends, 36)
    else:
        low, high = jnp.split(jnp.arcsin(ends), 2, -1)
        angles = low + (high - low) * ((np.arange(32) + 0.5) / 32).astype(half.dtype)
        sine, weights = jnp.sin(angles), jnp.cos(angles) * (high - low) / 32
    return centre + half * sine, half * weights, jnp.sqrt(jnp.maximum(1 - sine**2, epsilon(half)))


def roughest(function: Callable[[Array], Array], dtype: jnp.dtype, count: int) -> Array:
    """The `count` points of about [-20, 20] where an elementwise function is least smooth, to within 2e-5."""

    def roughness(grid: Array) -> tuple[Array, Array]:
        size = jnp.nan_to_num(jnp.abs(jnp.diff(lax.stop_gradient(function(grid)), 3)))
        return size, (grid[..., 1:-2] + grid[..., 2:-1]) / 2

    size, cells = roughness(jnp.linspace(-20.013, 20.1, 4003, dtype=dtype))  # No cell ends on a round number.
    peaks = jnp.where((size[1:-1] >= size[:-2]) & (size[1:-1] > size[2:]), size[1:-1], 0)
    rough = cells[1:-1][lax.top_k(peaks, count)[1]]
    size, cells = roughness(rough[:, None] + jnp.linspace(-0.016, 0.016, 1024, dtype=dtype))  # Three cells, finely.
    return jnp.take_along_axis(cells, size.argmax(1)[:, None], 1)[:, 0]


def find_kinks(slope: Callable[[Array], Array], dtype: jnp.dtype, count: int = 6) -> Array:
    """Where the derivative of `slope` is least smooth. A true kink moves with what `slope` closes over."""

    def with_curvature(grid: Array) -> tuple[Array, Array]:
        return jax.jvp(slope, (grid,), (jnp.ones_like(grid),))

    kinks = roughest(lambda grid: with_curvature(grid)[1], dtype, count)[:, None]

    # The slope is continuous, so the kink moves to where its two pieces still meet.
    gap, jump = (jnp.diff(side)[:, 0] for side in with_curvature(kinks + jnp.array([-5e-5, 5e-5], dtype)))
    jump = lax.stop_gradient(jnp.where(jnp.abs(jump) > 1e-3, jump, jnp.inf))
    return kinks[:, 0] - (gap - lax.stop_gradient(gap)) / jump
