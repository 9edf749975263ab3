"""The normal model as a very large sample, for rules that choose rows and so have no smooth integral."""

import functools
import math

import jax.numpy as jnp
import numpy as np

from ..numerics.special import sigmoids
from .normal import Normal, Population
from .rows import Empirical, Rows

_SIZE = 1e6  # The rows that a cloud stands for: so many that chance explains nothing that matters.
_REACH = 7  # Beyond the typical radius. Less than 1e-11 of the probability lies further out.


@functools.cache
def _standard_nodes(p: int) -> tuple[np.ndarray, np.ndarray]:
    """Sobol points and their mirror images, with evenly spread radii and the normal density in their weights."""
    from scipy.stats import chi, norm, qmc  # Deferred: it takes half a second to import.

    digits = max(9, math.ceil(math.log2(32 * p)))  # Enough nodes for a scatter matrix.
    unit = qmc.Sobol(p + 1, scramble=False).random_base2(digits) + 0.5 ** (digits + 1)
    low, high = max(math.sqrt(p) - _REACH, 0), math.sqrt(p) + _REACH
    radii, directions = low + (high - low) * unit[:, 0], norm.ppf(unit[:, 1:])
    points = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    weights = np.tile(chi.pdf(radii, p), 2)
    return np.concatenate([points, -points]), weights / weights.sum()


def cloud(model: Normal) -> Rows:
    """Nodes about both means, far into the tails. Each carries both labels in the model's proportions.

    So on any region of x, the nodes give a Fisher consistent loss exactly the model's own minimum.
    """
    p, params = len(model.sigma), model.optimal_params()
    points, weights = (jnp.asarray(part, model.sigma.dtype) for part in _standard_nodes(p))
    X = (model.means[:, None] + points @ jnp.linalg.cholesky(model.sigma).T).reshape(-1, p)
    weights = jnp.outer(model.priors, weights).ravel()
    event, other = sigmoids(params[0] + X @ params[1:])
    labels = jnp.repeat(jnp.arange(2, dtype=X.dtype), len(X))
    return Rows(jnp.tile(X, (2, 1)), labels, jnp.concatenate([weights * other, weights * event]))


def as_sample(population: Population) -> Empirical:
    """The cloud, followed by the point masses, as counts of rows."""
    nodes = population.mixed(cloud(population.model))
    return Empirical(nodes.replace(weights=_SIZE * nodes.weights))
