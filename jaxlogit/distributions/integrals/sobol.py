"""Normal classes as a very large sample, to search on. Sums over it are right to about 1e-3."""

import functools
import math

import jax.numpy as jnp
import numpy as np

from ...numerics.special import sigmoids
from ..rows import Rows
from .classes import NormalClasses

_REACH = 7  # Beyond the typical radius. Less than 1e-11 of the probability lies further out.


@functools.cache
def _standard_nodes(p: int, radial: int) -> tuple[np.ndarray, np.ndarray]:
    """Sobol points and their mirror images, with evenly spread radii and the normal density in their weights."""
    from scipy.stats import chi, norm, qmc  # Deferred: it takes half a second to import.

    digits = max(9, math.ceil(math.log2(32 * p)))  # Enough nodes for a scatter matrix.
    unit = qmc.Sobol(p + 2, scramble=False).random_base2(digits) + 0.5 ** (digits + 1)
    low, high = max(math.sqrt(p) - _REACH, 0), math.sqrt(p) + _REACH
    radii, directions = low + (high - low) * unit[:, 0], norm.ppf(unit[:, 1:-1])
    points = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    if radial:
        points = np.column_stack([points, chi.ppf(unit[:, -1], radial)])
    weights = np.tile(chi.pdf(radii, p), 2)
    return np.concatenate([points, -points]), weights / weights.sum()


@functools.cache
def matched_normals(p: int) -> np.ndarray:
    """Equally likely points whose moments up to the third are those of the standard normal."""
    from scipy.stats import norm, qmc

    digits = max(7, math.ceil(math.log2(p + 1)))  # More points than columns, before they are mirrored.
    points = norm.ppf(qmc.Sobol(p, seed=0).random_base2(digits))
    points = np.linalg.solve(np.linalg.cholesky(points.T @ points / len(points)), points.T).T
    return np.concatenate([points, -points])


def sobol_rows(classes: NormalClasses) -> Rows:
    """Nodes about both means, far into the tails. Each carries both labels in the model's proportions.

    So on any region of x, the nodes give a Fisher consistent loss exactly the model's own minimum.
    """
    points, weights = (jnp.asarray(part, classes.root.dtype) for part in _standard_nodes(classes.width, classes.radial))
    rows, params = classes.rows(classes.means[:, None] + points @ classes.root.T, jnp.tile(weights, 2)), classes.params
    return rows.with_both_labels(jnp.stack(sigmoids(params[0] + rows.X @ params[1:])[::-1]))
