"""Rules for an elliptical law that are exact at any p."""

import math

import jax.numpy as jnp
from jax import Array, lax

from ...numerics.linalg import epsilon
from ...numerics.special import sigmoid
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
    (flat, params), axis = with_direction(law, params), Axis(law.heavy_tailed, PANEL_ORDER)
    white = params[1:] @ law.root
    spread = jnp.sqrt(white @ white)
    cuts = (axis.score_breaks(kinks) - params[0] - law.centre @ params[1:]) / spread
    t, lengths = axis.nodes(0 * spread, spread**0, cuts if len(kinks) else lax.stop_gradient(cuts))
    line, (spokes, shares) = law.centre + t[:, None] * ((law.root @ white) / spread), spoke_rule(law)
    weights = lengths * jnp.exp(law.log_profile(t**2, 1))
    return jnp.concatenate([line, jnp.where(flat, spokes, law.centre)]), jnp.append(weights * ~flat, shares * flat)


def label_cuts(axis: Axis, middle: Array, along: Array, across: Array | float = 0) -> Array:
    """Return the places (..., m) on an axis between which the chance of the event is a smooth function.

    Args:
        axis: How nodes are placed.
        middle: The true log odds (...) at the axis's origin.
        along: Their slope along the axis.
        across: Their spread in the coordinates that are integrated out first, which blurs the change of label.
    """
    no_kinks = jnp.zeros(0, middle.dtype)
    scores = axis.score_breaks(no_kinks) * jnp.sqrt(1 + across**2)
    slope = jnp.where(jnp.abs(along) > epsilon(along), along, epsilon(along))
    return lax.stop_gradient((scores - middle[..., None]) / slope)  # They mark no kink, so they need not move.


def logistic_error_rate(law: Unimodal, truth: Array, params: Array) -> Array:
    """Return the error rate of the rule `params`, where x is elliptical and its labels follow the model `truth`.

    Only two coordinates matter at any p: that of the rule's score, and the part of the true score that is left.
    """
    axis = Axis(law.heavy_tailed, PANEL_ORDER)
    size = lax.stop_gradient(jnp.linalg.norm(params[1:] @ law.root))
    params = params / jnp.where(size > 0, size, 1)  # Any multiple is the same rule.
    flat, directed = with_direction(law, params)
    white = directed[1:] @ law.root
    spread = jnp.linalg.norm(white)
    score_at_centre = params[0] + law.centre @ params[1:]

    true_white = truth[1:] @ law.root
    along = true_white @ white / spread
    left = true_white - along * white / spread
    # The error rate is smooth in the square of this length. The floor keeps the root differentiable at the true rule.
    across = jnp.sqrt(left @ left + epsilon(left) ** (2 / 3))
    middle = truth[0] + law.centre @ truth[1:]

    cuts = jnp.append(label_cuts(axis, middle, along, across), -score_at_centre / spread)
    t, lengths = axis.nodes(0 * spread, spread**0, cuts)
    log_odds = middle + along * t
    v, widths = axis.nodes(0 * t, law.widening(t**2, 1) + 0 * t, label_cuts(axis, log_odds, across))
    weights = lengths[:, None] * widths * jnp.exp(law.log_profile(t[:, None] ** 2 + v**2, 2))
    predicts_event = score_at_centre + jnp.where(flat, 0, spread) * t > 0
    signs = jnp.where(predicts_event, -1, 1)[:, None]
    return (weights * sigmoid(signs * (log_odds[:, None] + across * v))).sum()
