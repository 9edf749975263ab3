"""A law as a very large sample, to search on. Sums over it are right to about 1e-3."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..laws import Unimodal

_REACH = 7  # Beyond a normal law's typical radius. Less than 1e-11 of the probability lies further out.
_HEAVY_REACH = 6.5  # In asinh of the radius over its typical value: over 300 times that.


@functools.cache
def _standard_nodes(p: int, heavy: bool, radial: int) -> tuple[np.ndarray, np.ndarray]:
    """Sobol points and their mirror images, with evenly spread radii, and the logarithms of their volumes."""
    from scipy.stats import chi, norm, qmc  # Deferred: it takes half a second to import.

    digits = max(9, math.ceil(math.log2(32 * p))) + heavy  # Enough nodes for a scatter matrix.
    unit = qmc.Sobol(p + 2, scramble=False).random_base2(digits) + 0.5 ** (digits + 1)
    if heavy:
        u = _HEAVY_REACH * unit[:, 0] ** 2  # Most of the nodes belong in the bulk.
        radii, lengths = math.sqrt(p) * np.sinh(u), np.cosh(u) * unit[:, 0]
    else:
        low, high = max(math.sqrt(p) - _REACH, 0), math.sqrt(p) + _REACH
        radii, lengths = low + (high - low) * unit[:, 0], np.ones(len(unit))
    directions = norm.ppf(unit[:, 1:-1])
    points = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    if radial:
        points = np.column_stack([points, chi.ppf(unit[:, -1], radial)])
    return np.concatenate([points, -points]), np.tile(np.log(lengths) + (p - 1) * np.log(radii), 2)


def sobol_rule(law: Unimodal, radial: int = 0) -> tuple[Array, Array]:
    """Nodes far into the tails. If `radial`, the last coordinate is a radius in so many dimensions."""
    p = law.width - (radial > 0)
    points, log_volumes = (jnp.asarray(part, law.centre.dtype) for part in _standard_nodes(p, law.heavy, radial))
    X = law.centre + points @ law.root.T
    log_density = law.log_profile((points[:, :p] ** 2).sum(1), p) if law.elliptical else law.log_density(X)
    return X, jax.nn.softmax(log_volumes + log_density)
