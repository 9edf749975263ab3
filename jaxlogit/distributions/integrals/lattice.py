"""A law as a very large sample, to search on. Beyond two columns, its moments are off by 3% or more."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy.special import gammaincinv  # Lazy, since it takes longer to import than the package.

from ..laws import Unimodal

_REACH = 7  # Beyond a normal law's typical radius. Less than 1e-11 of the probability lies further out.
_HEAVY_REACH = 6.5  # In asinh of the radius over its typical value: over 300 times that.
_STRETCH = 0.0137  # For each unit of jitter. It moves the nodes of the bulk by more than the gap between two radii.


def _kronecker(count: int, dimensions: int) -> np.ndarray:
    """Evenly spread points of the unit cube. SciPy's are no better here, and take half a second to import."""
    golden = 2.0
    for _ in range(60):  # Roberts's generalised golden ratio. Each step at least halves the error.
        golden = (1 + golden) ** (1 / dimensions)
    steps = np.append(1 / count, golden ** -np.arange(1.0, dimensions))
    return np.outer(np.arange(count) + 0.5, steps) % 1


def _directions(unit: np.ndarray, p: int) -> np.ndarray:
    """Unit vectors, from uniform coordinates in pairs, by the method of Box and Muller."""
    angles, lengths = 2 * np.pi * unit[:, ::2], np.sqrt(-np.log(unit[:, 1::2]))
    normal = np.hstack([lengths * np.cos(angles), lengths * np.sin(angles)])[:, :p]
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)


@functools.cache
def _standard_nodes(p: int, heavy_tailed: bool, radial_dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Lattice points and their mirror images, with evenly spread radii, and the logarithms of their volumes."""
    digits = max(9, math.ceil(math.log2(32 * p))) + heavy_tailed  # Enough nodes for a scatter matrix.
    unit = _kronecker(2**digits, p + p % 2 + 2)
    if heavy_tailed:
        u = _HEAVY_REACH * unit[:, 0] ** 2  # Most of the nodes belong in the bulk.
        radii, lengths = math.sqrt(p) * np.sinh(u), np.cosh(u) * unit[:, 0]
    else:
        low, high = max(math.sqrt(p) - _REACH, 0), math.sqrt(p) + _REACH
        radii, lengths = low + (high - low) * unit[:, 0], np.ones(len(unit))
    points = radii[:, None] * _directions(unit[:, 1:-1], p)
    if radial_dimensions:
        points = np.column_stack([points, np.sqrt(2 * gammaincinv(radial_dimensions / 2, unit[:, -1]))])
    return np.concatenate([points, -points]), np.tile(np.log(lengths) + (p - 1) * np.log(radii), 2)


def lattice_rule(law: Unimodal, radial_dimensions: int = 0, jitter: Array | None = None) -> tuple[Array, Array]:
    """Nodes far into the tails. If `radial_dimensions`, the last coordinate is a radius in so many dimensions.

    A `jitter` other than 0 turns and stretches the lattice, for a second opinion.
    """
    p = law.width - (radial_dimensions > 0)
    points, log_volumes = (
        jnp.asarray(part, law.centre.dtype) for part in _standard_nodes(p, law.heavy_tailed, radial_dimensions)
    )
    if jitter is not None:
        mirror = jnp.cos(jitter * jnp.arange(1, p + 1, dtype=points.dtype) + 1) * (jitter > 0)
        reflection = jnp.eye(p, dtype=points.dtype) - 2 * jnp.outer(mirror, mirror) / jnp.fmax(mirror @ mirror, 1e-12)
        points = points.at[:, :p].set((1 + _STRETCH * jitter) * points[:, :p] @ reflection)
    X = law.centre + points @ law.root.T
    log_density = law.log_profile((points[:, :p] ** 2).sum(1), p) if law.elliptical else law.log_density(X)
    return X, jax.nn.softmax(log_volumes + log_density)
