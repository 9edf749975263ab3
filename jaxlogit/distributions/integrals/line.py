"""Rules along one line, which are exact at any p."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.stats import norm

from ...numerics.linalg import epsilon, matmul
from ...numerics.quadrature import panels
from ..rows import Rows
from .classes import NormalClasses

# Breakpoints in standard deviations, asymmetric so that none falls on a kink of a symmetric model.
NORMAL_BREAKS = np.array([-38.0, -8.03, -3.61, 0.107, 3.71, 8.11, 38.0])
SCORE_BREAKS = np.array([-19.1, -8.9, -3.05, 0.093, 2.95, 9.1, 18.9])  # The logistic curve's own scale.
PANEL_ORDER = 14  # Between those breakpoints, this gives second derivatives to 1e-8.


def merged_breaks(cuts: Array) -> Array:
    """The breakpoints for a standard normal variable, with `cuts` among them."""
    fixed = jnp.asarray(NORMAL_BREAKS, cuts.dtype)
    return jnp.sort(jnp.concatenate([fixed, jnp.clip(cuts, 0.99 * fixed[0], 0.99 * fixed[-1])]))


def score_breaks(kinks: Array) -> Array:
    return jnp.concatenate([jnp.asarray(SCORE_BREAKS, kinks.dtype), kinks])


def is_flat(classes: NormalClasses, params: Array) -> Array:
    """Whether the score has too little spread to give a direction. A smooth function of it is then a cubic."""
    white = matmul(params[1:], classes.root)
    return matmul(white, white) < epsilon(params) ** 0.5


def spoke_rule(classes: NormalClasses) -> Rows:
    """4p nodes that are exact for every cubic polynomial."""
    p = len(classes.root)
    spokes = math.sqrt(p) * jnp.concatenate([classes.root.T, -classes.root.T])
    return classes.rows(classes.means[:, None] + spokes, jnp.full((2, 2 * p), 1 / (2 * p), spokes.dtype))


def score_rule(classes: NormalClasses, params: Array, kinks: Array) -> Rows:
    """Nodes that are exact for f(s)·(1, x), where f is smooth between the kinks and s is the score."""
    flat = is_flat(classes, params)
    params = jnp.where(flat, lax.stop_gradient(classes.params), params)
    white = matmul(params[1:], classes.root)
    spread = jnp.sqrt(matmul(white, white))
    direction = matmul(classes.root, white) / spread

    def one_class(mean: Array) -> tuple[Array, Array]:
        cuts = (score_breaks(kinks) - params[0] - matmul(mean, params[1:])) / spread
        t, weights = panels(merged_breaks(cuts if len(kinks) else lax.stop_gradient(cuts)), PANEL_ORDER)
        return mean + t[:, None] * direction, weights * norm.pdf(t)

    return classes.rows(*jax.vmap(one_class)(classes.means)).scaled(~flat).join(spoke_rule(classes).scaled(flat))
