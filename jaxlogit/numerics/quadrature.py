"""Gauss-Legendre rules whose nodes follow their breakpoints.

A node never crosses a breakpoint, so derivatives of the rule converge as fast as the rule itself,
even when the integrand has a kink or an edge there that moves.
"""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .linalg import epsilon

_legendre = functools.cache(np.polynomial.legendre.leggauss)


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


def chord(centre: Array, half: Array, breaks: Array, order: int) -> tuple[Array, Array, Array]:
    """A rule on the part of `centre ± half` that lies within the sorted `breaks`.

    It substitutes x = centre + half·sin(a), which removes the square-root behaviour at the ends
    of a chord through an ellipsoid. Returns the nodes, the weights and cos(a).
    """
    offset, half = breaks - centre[..., None], half[..., None]
    inside = jnp.abs(offset) < half
    edge = lax.stop_gradient(jnp.sign(offset)) * (math.pi / 2)
    angles, weights = panels(jnp.where(inside, jnp.arcsin(jnp.where(inside, offset, 0) / half), edge), order)
    cosine = jnp.maximum(jnp.cos(angles), epsilon(breaks) ** 0.5)
    return centre[..., None] + half * jnp.sin(angles), weights * half * cosine, cosine


def find_kinks(function: Callable[[Array], Array], dtype: jnp.dtype, count: int = 6) -> Array:
    """The `count` points of about [-20, 20] where `function` is least smooth, to within 3e-5."""

    def roughness(grid: Array) -> tuple[Array, Array]:
        size = jnp.nan_to_num(jnp.abs(jnp.diff(function(grid), 3)))
        return size, (grid[..., 1:-2] + grid[..., 2:-1]) / 2

    size, cells = roughness(jnp.linspace(-20.013, 20.1, 4003, dtype=dtype))
    peaks = jnp.where((size[1:-1] >= size[:-2]) & (size[1:-1] > size[2:]), size[1:-1], 0)
    rough = cells[1:-1][lax.top_k(peaks, count)[1]]
    size, cells = roughness(rough[:, None] + jnp.linspace(-0.016, 0.016, 1024, dtype=dtype))
    return lax.stop_gradient(jnp.take_along_axis(cells, size.argmax(1)[:, None], 1)[:, 0])
