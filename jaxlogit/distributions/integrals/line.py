"""Rules for an elliptical law that are exact at any p."""

import math

import jax.numpy as jnp
from jax import Array, lax

from ...numerics.linalg import epsilon
from ..laws import Unimodal
from .axis import PANEL_ORDER, Axis


def with_direction(law: Unimodal, params: Array) -> tuple[Array, Array]:
    """Whether the score has too little spread to give a direction, and params that give one in any case."""
    white = params[1:] @ law.root
    flat = white @ white < epsilon(params) ** 0.5
    other = jnp.append(0, lax.rsqrt(jnp.diagonal(law.scatter)))
    return flat, jnp.where(flat, lax.stop_gradient(other), params)


def spoke_rule(law: Unimodal) -> tuple[Array, Array]:
    """2p nodes that are exact for every cubic polynomial."""
    spokes = math.sqrt(law.width) * jnp.sqrt(law.variance) * jnp.concatenate([law.root.T, -law.root.T])
    return law.centre + spokes, jnp.full_like(spokes[:, 0], 1 / len(spokes))


def score_rule(law: Unimodal, params: Array, kinks: Array) -> tuple[Array, Array]:
    """Nodes that are exact for f(s)·(1, x), where f is smooth between the kinks and s is the score.

    They lie on the line of the conditional means given s. Where s is flat, f is a cubic, and spokes take over.
    """
    (flat, params), axis = with_direction(law, params), Axis(law.heavy, PANEL_ORDER)
    white = params[1:] @ law.root
    spread = jnp.sqrt(white @ white)
    cuts = (axis.score_breaks(kinks) - params[0] - law.centre @ params[1:]) / spread
    t, lengths = axis.nodes(0 * spread, spread**0, cuts if len(kinks) else lax.stop_gradient(cuts))
    line, (spokes, shares) = law.centre + t[:, None] * ((law.root @ white) / spread), spoke_rule(law)
    weights = lengths * jnp.exp(law.log_profile(t**2, 1))
    return jnp.concatenate([line, jnp.where(flat, spokes, law.centre)]), jnp.append(weights * ~flat, shares * flat)
