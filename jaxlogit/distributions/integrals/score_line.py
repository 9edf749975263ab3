"""Rules for an elliptical law (normal or t) that need one or two coordinates, however many columns x has.

Write x = centre + root·w, where the whitened w has the same law in every direction. A linear score s = α + β·x then
depends on w only through one coordinate t, which runs along rootᵀβ. Given t, the other coordinates have mean zero.
Three rules follow from that:

- `spoke_rule` integrates a polynomial, with two nodes on each whitened axis.
- `score_rule` integrates f(s)·(1, x). The other coordinates drop out, so its nodes lie on the line of t.
- `logistic_error_rate` involves two scores, the rule's and the true one, so it integrates over the plane of both.

`with_direction` and `label_cuts`, at the end, serve these rules and the one in `cylinder.py`. Throughout, `params`
(p + 1,) holds α and then β.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from ...numerics.linalg import epsilon
from ...numerics.special import sigmoid
from ..laws import Unimodal
from .axis import PANEL_ORDER, Axis


def spoke_rule(law: Unimodal) -> tuple[Array, Array]:
    """Return nodes (2p, p) and equal probabilities (2p,) that are exact for every cubic polynomial.

    The nodes lie √p standard deviations to either side of the centre on each whitened axis. So they have the law's
    mean and covariance, and by symmetry its third moments.
    """
    spokes = math.sqrt(law.width) * jnp.sqrt(law.variance) * jnp.concatenate([law.root.T, -law.root.T])
    return law.centre + spokes, jnp.full_like(spokes[:, 0], 1 / len(spokes))


def score_rule(law: Unimodal, params: Array, kinks: Array) -> tuple[Array, Array]:
    """Return nodes (m, p) and probabilities (m,) for f(s)·(1, x), where f is smooth between the scores `kinks`.

    The nodes lie on the line of the conditional means of x given s. If the score is nearly constant it has no
    direction. But f is then close to a polynomial, so the nodes of `spoke_rule` take all the probability instead.
    """
    is_flat, params = with_direction(law, params)
    axis = Axis(law.heavy_tailed, PANEL_ORDER)
    whitened_slopes = params[1:] @ law.root
    spread = jnp.sqrt(whitened_slopes @ whitened_slopes)

    cuts = (axis.score_breaks(kinks) - params[0] - law.centre @ params[1:]) / spread
    if not len(kinks):
        cuts = lax.stop_gradient(cuts)  # Cuts that mark no kink need not move.
    t, lengths = axis.nodes(mean=0 * spread, spread=spread**0, cuts=cuts)
    line = law.centre + t[:, None] * ((law.root @ whitened_slopes) / spread)
    spokes, spoke_weights = spoke_rule(law)
    line_weights = lengths * jnp.exp(law.log_profile(t**2, 1))

    X = jnp.concatenate([line, jnp.where(is_flat, spokes, law.centre)])
    return X, jnp.append(line_weights * ~is_flat, spoke_weights * is_flat)


def logistic_error_rate(law: Unimodal, truth: Array, params: Array) -> Array:
    """Return the error rate of the rule "score above zero", where the labels follow the logistic model `truth`.

    The rule's score depends on the whitened coordinate t alone. The true log odds are middle + along·t + across·v,
    where v is one more whitened coordinate, at right angles to t. The error rate is the integral over (t, v) of the
    chance of the label that the rule does not predict.
    """
    axis = Axis(law.heavy_tailed, PANEL_ORDER)

    # The rule's score is score_at_centre + spread·t. Any positive multiple of it is the same rule.
    size = lax.stop_gradient(jnp.linalg.norm(params[1:] @ law.root))
    params = params / jnp.where(size > 0, size, 1)
    is_flat, directed = with_direction(law, params)
    whitened_slopes = directed[1:] @ law.root
    spread = jnp.linalg.norm(whitened_slopes)
    score_at_centre = params[0] + law.centre @ params[1:]

    # Split the true slopes into their part along t and the remainder.
    true_slopes = truth[1:] @ law.root
    along = true_slopes @ whitened_slopes / spread
    remainder = true_slopes - along * whitened_slopes / spread
    # The error rate is smooth in the square of this length. The floor keeps the root differentiable at the true rule.
    across = jnp.sqrt(remainder @ remainder + epsilon(remainder) ** (2 / 3))
    middle = truth[0] + law.centre @ truth[1:]

    # Cut t where the labels change and at the rule's boundary, then cut v where the labels change for each t.
    cuts = jnp.append(label_cuts(axis, middle, along, across), -score_at_centre / spread)
    t, t_lengths = axis.nodes(mean=0 * spread, spread=spread**0, cuts=cuts)
    log_odds = middle + along * t
    v, v_lengths = axis.nodes(mean=0 * t, spread=law.widening(t**2, 1) + 0 * t, cuts=label_cuts(axis, log_odds, across))
    weights = t_lengths[:, None] * v_lengths * jnp.exp(law.log_profile(t[:, None] ** 2 + v**2, 2))

    predicts_event = score_at_centre + jnp.where(is_flat, 0, spread) * t > 0
    signs = jnp.where(predicts_event, -1, 1)[:, None]
    chances_of_error = sigmoid(signs * (log_odds[:, None] + across * v))
    return (weights * chances_of_error).sum()


def with_direction(law: Unimodal, params: Array) -> tuple[Array, Array]:
    """Make sure that a score has a direction along which nodes can be placed.

    Returns:
        Whether the score has too little spread under the law to give a direction, and params that give one in any
        case. Those are `params` if they can be, and otherwise an arbitrary score that uses every column.
    """
    whitened_slopes = params[1:] @ law.root
    is_flat = whitened_slopes @ whitened_slopes < epsilon(params) ** 0.5
    arbitrary = jnp.append(0, lax.rsqrt(jnp.diagonal(law.scatter)))
    return is_flat, jnp.where(is_flat, lax.stop_gradient(arbitrary), params)


def label_cuts(axis: Axis, middle: Array, along: Array, across: Array | float = 0) -> Array:
    """Return the places (..., m) on an axis between which the chance of the event varies slowly enough to integrate.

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
