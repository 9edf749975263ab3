"""A rough rule that makes a law look like a very large sample, on which estimators can search for a start.

It knows nothing of the integrand. Its nodes are quasi-random points in the law's whitened coordinates. Each has an
evenly spread direction and radius, so that the nodes reach far into the tails, and its weight is the density times the
volume that it stands for. Each has a mirror image through the centre. Beyond two columns, the rule's moments are off
by 3% or more, so a root found on it is then refined with the exact rules.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy.special import gammaincinv  # Lazy, since it takes longer to import than the package.

from ..laws import Unimodal

_REACH = 7  # From a normal law's typical radius √p. Less than 1e-11 of the probability lies further away.
_HEAVY_REACH = 6.5  # The largest asinh of the radius over √p. That radius is over 300 times the typical one.
_STRETCH = 0.0137  # For each unit of jitter. It moves the nodes of the bulk by more than the gap between two radii.


def lattice_rule(law: Unimodal, radial_dimensions: int = 0, jitter: Array | None = None) -> tuple[Array, Array]:
    """Return nodes (m, law.width) and their probabilities (m,).

    Args:
        law: The law of x.
        radial_dimensions: If it is not 0, the last coordinate is the length of this many standard normal ones.
        jitter: A value other than 0 reflects and stretches the lattice, which gives other nodes of the same quality.
    """
    p = law.width - (radial_dimensions > 0)
    standard_points, standard_log_volumes = _standard_nodes(p, law.heavy_tailed, radial_dimensions)
    points = jnp.asarray(standard_points, law.centre.dtype)
    log_volumes = jnp.asarray(standard_log_volumes, law.centre.dtype)
    if jitter is not None:
        normal = jnp.cos(jitter * jnp.arange(1, p + 1, dtype=points.dtype) + 1) * (jitter > 0)  # Of the mirror.
        reflection = jnp.eye(p, dtype=points.dtype) - 2 * jnp.outer(normal, normal) / jnp.fmax(normal @ normal, 1e-12)
        points = points.at[:, :p].set((1 + _STRETCH * jitter) * points[:, :p] @ reflection)
    X = law.centre + points @ law.root.T
    log_density = law.log_profile((points[:, :p] ** 2).sum(1), p) if law.elliptical else law.log_density(X)
    return X, jax.nn.softmax(log_volumes + log_density)


@functools.cache
def _standard_nodes(p: int, heavy_tailed: bool, radial_dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes in whitened coordinates, and the logarithms of their volumes up to a constant."""
    digits = max(9, math.ceil(math.log2(32 * p))) + heavy_tailed  # Enough nodes for a scatter matrix.
    # The first column gives the radius, the last the radial coordinate, and an even number between them the direction.
    uniform = kronecker(2**digits, p + p % 2 + 2)
    if heavy_tailed:
        asinh_radii = _HEAVY_REACH * uniform[:, 0] ** 2  # Most of the nodes belong in the bulk.
        radii = math.sqrt(p) * np.sinh(asinh_radii)
        lengths = np.cosh(asinh_radii) * uniform[:, 0]
    else:
        low = max(math.sqrt(p) - _REACH, 0)
        high = math.sqrt(p) + _REACH
        radii = low + (high - low) * uniform[:, 0]
        lengths = np.ones(len(uniform))
    points = radii[:, None] * _directions(uniform[:, 1:-1], p)
    if radial_dimensions:  # This coordinate takes the quantiles of its own law, so it needs no weight.
        chi_square = 2 * gammaincinv(radial_dimensions / 2, uniform[:, -1])
        points = np.column_stack([points, np.sqrt(chi_square)])
    log_volumes = np.log(lengths) + (p - 1) * np.log(radii)
    return np.concatenate([points, -points]), np.tile(log_volumes, 2)


def kronecker(count: int, dimensions: int) -> np.ndarray:
    """Return evenly spread points (count, dimensions) of the unit cube: the multiples of one step, modulo 1.

    SciPy's sequences are no better here, and take half a second to import.
    """
    golden = 2.0
    for _ in range(60):  # Roberts's generalised golden ratio. Each step at least halves the error.
        golden = (1 + golden) ** (1 / dimensions)
    step = np.append(1 / count, golden ** -np.arange(1.0, dimensions))
    return np.outer(np.arange(count) + 0.5, step) % 1


def _directions(uniform: np.ndarray, p: int) -> np.ndarray:
    """Return unit vectors (n, p), from pairs of uniform coordinates by the method of Box and Muller."""
    angles = 2 * np.pi * uniform[:, ::2]
    lengths = np.sqrt(-np.log(uniform[:, 1::2]))
    normal = np.hstack([lengths * np.cos(angles), lengths * np.sin(angles)])[:, :p]
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)
