"""The built-in losses φ(s, y) of a row's linear score s and its label y, for all of which the score is the log odds.

The *slope* of a loss is its derivative in s, and its *kinks* are the scores at which the second derivative jumps. F is
the logistic function. A row's *margin* is (2y − 1)·s, which is positive if the score is on the side of the label.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..distributions.rows import Rows
from ..numerics.pytree import tuning
from ..numerics.special import sigmoid, sigmoids, softplus, softpluses
from .losses import Loss


class LogisticLoss[Y = Any](Loss[Y]):
    """The base class of the built-in losses, whose slope is (F(s) − y)·h(s) for some positive h."""

    monotone = True
    logistic = True

    def checked_status(self, rows: Rows, params: Array, status: Array) -> Array:
        return status  # These losses are finite, and their slopes are continuous.


def residual(s: Array, y: Array) -> Array:
    """Return F(s) − y, to full relative precision even where F(s) is nearly y."""
    sign = 1 - 2 * y
    return sign * sigmoid(sign * s)


class Deviance(LogisticLoss):
    """The loss of maximum likelihood: minus the log of the fitted probability of the row's label."""

    convex = True

    def value(self, s: Array, y: Array) -> Array:
        return softplus((1 - 2 * y) * s)

    def kinks(self, dtype: Any) -> Array:
        return jnp.zeros(0, dtype)


class _LabelTerms(NamedTuple):
    """The terms of the Bianco-Yohai loss that belong to one of the two labels."""

    deviance: Array  # t, which is minus the log of `chance`.
    chance: Array  # The fitted probability of that label.
    root: Array  # √max(t, c)


class BiancoYohai(LogisticLoss):
    """The bounded loss of Bianco and Yohai, with the function ρ of Croux and Haesbroeck.

    Up to a constant, it is ρ(t) + G(F(s)) + G(1 − F(s)). Here t is the row's `Deviance`, and ρ′(t) = exp(−√max(t, c)).
    The terms in G(u) = ∫₀ᵘ ρ′(−log v) dv make it Fisher consistent.
    """

    c: Array | float = tuning(0)
    bounded = True

    def _label_terms(self, s: Array, y: Array) -> tuple[_LabelTerms, _LabelTerms]:
        """Return the terms for the row's own label, and those for the other label."""

        def terms(deviance: Array, chance: Array) -> _LabelTerms:
            return _LabelTerms(deviance, chance, jnp.sqrt(jnp.where(deviance > self.c, deviance, self.c)))

        minus_margin = (1 - 2 * y) * s
        own_deviance, other_deviance = softpluses(minus_margin)
        other_chance, own_chance = sigmoids(minus_margin)
        return terms(own_deviance, own_chance), terms(other_deviance, other_chance)

    def value(self, s: Array, y: Array) -> Array:
        own, other = self._label_terms(s, y)
        root_c = jnp.sqrt(self.c)
        capped_deviance = jnp.where(own.deviance > self.c, self.c, own.deviance)
        rho = jnp.exp(-root_c) * (capped_deviance + 2 + 2 * root_c) - 2 * jnp.exp(-own.root) * (1 + own.root)

        def correction(label: _LabelTerms) -> Array:
            """Return G at the fitted probability of a label."""
            erfc_factor = math.exp(0.25) * math.sqrt(math.pi) / 2
            return label.chance * jnp.exp(-label.root) - erfc_factor * lax.erfc(label.root + 0.5)

        return rho + sum(map(correction, (own, other)))

    def slope(self, s: Array, y: Array) -> Array:
        own, other = self._label_terms(s, y)
        damping = other.chance * jnp.exp(-own.root) + own.chance * jnp.exp(-other.root)
        return (1 - 2 * y) * other.chance * damping  # The first two factors are F(s) − y.

    def kinks(self, dtype: Any) -> Array:
        kink = jnp.log(jnp.expm1(self.c))  # The deviance of one label equals c here.
        return jnp.array([-kink, kink], dtype)


class QuasiDeviance(LogisticLoss):
    """The loss of Cantoni and Ronchetti's quasi-likelihood, in which Pearson residuals are clipped at ±c.

    Its slope is (F − y)·[min(F, c√v) + min(1 − F, c√v)], where F = F(s) and v = F(1 − F).
    """

    c: Array | float = tuning(0)

    def value(self, s: Array, y: Array) -> Array:
        # Let q = F(−margin) be the fitted probability of the other label. The loss is the integral over q of
        # [min(q, c√v) + min(1 − q, c√v)]/(1 − q). The first minimum is clipped at margins below −kink, and the second
        # at margins above kink. So each has a clipped piece and a free piece.
        margin = (2 * y - 1) * s
        kink = 2 * jnp.log(self.c)

        def clipped_piece(at: Array) -> Array:
            """Return ∫ c·√(q/(1 − q)) dq from 0 to F(−at)."""
            root_odds = jnp.exp(-jnp.where(at > 0, at, -at) / 2)  # Of the less likely label, so it cannot overflow.
            angle = jnp.arctan(root_odds)
            return self.c * (jnp.where(at > 0, angle, math.pi / 2 - angle) - root_odds / (1 + root_odds**2))

        is_low = margin < -kink
        free_margin = jnp.where(is_low, -kink, margin)
        first_free = softplus(-free_margin) - sigmoid(-free_margin)
        first_clipped = clipped_piece(jnp.where(is_low, margin, -kink))

        is_high = margin > kink
        second_clipped = clipped_piece(jnp.where(is_high, margin, kink))
        second_free = sigmoid(-jnp.where(is_high, kink, margin))
        return first_free + first_clipped + second_clipped + second_free

    def slope(self, s: Array, y: Array) -> Array:
        sign = 1 - 2 * y
        root_odds = jnp.exp(-jnp.where(s > 0, s, -s) / 2)
        other_chance, own_chance = sigmoids(sign * s)
        bound = self.c * root_odds / (1 + root_odds**2)  # c√v
        return sign * other_chance * (jnp.minimum(bound, other_chance) + jnp.minimum(bound, own_chance))

    def kinks(self, dtype: Any) -> Array:
        return jnp.array([-2, 2], dtype) * jnp.log(self.c)


class EitherLoss(LogisticLoss):
    """The loss `chosen` if `flag` is true, and `otherwise` if not. The flag may be traced, so both are computed."""

    flag: Array | bool
    chosen: Loss
    otherwise: Loss

    def value(self, s: Array, y: Array) -> Array:
        return jnp.where(self.flag, self.chosen.value(s, y), self.otherwise.value(s, y))

    def slope(self, s: Array, y: Array) -> Array:
        return jnp.where(self.flag, self.chosen.slope(s, y), self.otherwise.slope(s, y))

    def kinks(self, dtype: Any) -> Array:
        return jnp.concatenate([self.chosen.kinks(dtype), self.otherwise.kinks(dtype)])
