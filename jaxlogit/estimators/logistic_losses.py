"""The built-in losses φ(s, y) of a row's linear score s and its label y, for all of which the score is the log odds.

The *slope* of a loss is its derivative in s, and its *kinks* are the scores at which the second derivative jumps. F is
the logistic function. A row's *margin* is (2y − 1)·s, which is positive if the score is on the side of the label.

The losses of ML and of Bianco and Yohai also serve more than two classes, as a `MultinomialLoss`.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..distributions.rows import Rows
from ..numerics.pytree import tuning
from ..numerics.special import Softmax, blurred_step, sigmoid, sigmoids, softplus, softpluses
from .losses import Loss

# Outside this range a blurred step has long settled, and the root or the exponential of a deviance could be unsafe.
_DEVIANCES_TO_BLUR = 1e-6, 60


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


class MultinomialLoss(LogisticLoss):
    """A loss that also serves K > 2 classes. Its methods for those take and return arrays (K, n).

    A row's loss is then a sum of one term for each class, which depends on the class's fitted probability p and on
    whether it is the row's own, y = 1, or not, y = 0. The term's derivative in log p is its *pull*, h(p)·(p − y), for
    some positive *damping* h. At the true probabilities the pulls have mean zero, so the loss is Fisher consistent.
    """

    def class_values(self, fitted: Softmax, is_own: Array) -> Array:
        """Return each class's term of the loss."""
        raise NotImplementedError

    def damping(self, log_chances: Array, blur: Array | None = None) -> Array:
        """Return h, elementwise. With a `blur` (n,), a kink is smoothed over that width in the class's log odds."""
        raise NotImplementedError

    def class_slopes(self, fitted: Softmax, is_own: Array, blur: Array | None = None) -> Array:
        """Return the derivatives of the loss in the scores."""
        pulls = self.damping(fitted.logs, blur) * _residuals(fitted, is_own)
        return pulls - fitted.chances * pulls.sum(0)

    def class_bends(self, fitted: Softmax, is_own: Array) -> Array:
        """Return the u for which the second derivative in the scores of two classes j ≠ l is −(u_j·p_l + u_l·p_j)."""
        damping, damping_slope = jax.jvp(self.damping, (fitted.logs,), (jnp.ones_like(fitted.logs),))
        residuals = _residuals(fitted, is_own)
        pull_slopes = damping_slope * residuals + damping * fitted.chances
        return pull_slopes - fitted.chances * (pull_slopes + damping * residuals).sum(0) / 2


def _residuals(fitted: Softmax, is_own: Array) -> Array:
    """Return p − y, to full relative precision."""
    return jnp.where(is_own, -fitted.complements, fitted.chances)


class Deviance(MultinomialLoss):
    """The loss of maximum likelihood: minus the log of the fitted probability of the row's label."""

    convex = True

    def value(self, s: Array, y: Array) -> Array:
        return softplus((1 - 2 * y) * s)

    def kinks(self, dtype: Any) -> Array:
        return jnp.zeros(0, dtype)

    def class_values(self, fitted: Softmax, is_own: Array) -> Array:
        return jnp.where(is_own, -fitted.logs, 0)

    def damping(self, log_chances: Array, blur: Array | None = None) -> Array:
        return jnp.ones_like(log_chances)

    # With h = 1, the general forms reduce to these.

    def class_slopes(self, fitted: Softmax, is_own: Array, blur: Array | None = None) -> Array:
        return _residuals(fitted, is_own)

    def class_bends(self, fitted: Softmax, is_own: Array) -> Array:
        return fitted.chances / 2


class _LabelTerms(NamedTuple):
    """The terms of the Bianco-Yohai loss that belong to one label."""

    deviance: Array  # t, which is minus the log of `chance`.
    chance: Array  # The fitted probability of that label.
    root: Array  # √max(t, c)


class BiancoYohai(MultinomialLoss):
    """The bounded loss of Bianco and Yohai, with the function ρ of Croux and Haesbroeck.

    Up to a constant, it is ρ(t) + Σ G(p), over the fitted probabilities p of all classes. Here t is the row's
    `Deviance`, and ρ′(t) = exp(−√max(t, c)). The terms in G(u) = ∫₀ᵘ ρ′(−log v) dv make it Fisher consistent.
    """

    c: Array | float = tuning(0)
    bounded = True

    def _terms(self, deviance: Array, chance: Array) -> _LabelTerms:
        return _LabelTerms(deviance, chance, jnp.sqrt(jnp.where(deviance > self.c, deviance, self.c)))

    def _label_terms(self, s: Array, y: Array) -> tuple[_LabelTerms, _LabelTerms]:
        """Return the terms for the row's own label, and those for the other of two labels."""
        minus_margin = (1 - 2 * y) * s
        own_deviance, other_deviance = softpluses(minus_margin)
        other_chance, own_chance = sigmoids(minus_margin)
        return self._terms(own_deviance, own_chance), self._terms(other_deviance, other_chance)

    def _rho(self, label: _LabelTerms) -> Array:
        """Return ρ at the deviance of a label."""
        root_c = jnp.sqrt(self.c)
        capped_deviance = jnp.where(label.deviance > self.c, self.c, label.deviance)
        return jnp.exp(-root_c) * (capped_deviance + 2 + 2 * root_c) - 2 * jnp.exp(-label.root) * (1 + label.root)

    @staticmethod
    def _correction(label: _LabelTerms) -> Array:
        """Return G at the fitted probability of a label."""
        erfc_factor = math.exp(0.25) * math.sqrt(math.pi) / 2
        return label.chance * jnp.exp(-label.root) - erfc_factor * lax.erfc(label.root + 0.5)

    def value(self, s: Array, y: Array) -> Array:
        own, other = self._label_terms(s, y)
        return self._rho(own) + sum(map(self._correction, (own, other)))

    def slope(self, s: Array, y: Array) -> Array:
        own, other = self._label_terms(s, y)
        damping = other.chance * jnp.exp(-own.root) + own.chance * jnp.exp(-other.root)
        return (1 - 2 * y) * other.chance * damping  # The first two factors are F(s) − y.

    def kinks(self, dtype: Any) -> Array:
        kink = jnp.log(jnp.expm1(self.c))  # The deviance of one label equals c here.
        return jnp.array([-kink, kink], dtype)

    def class_values(self, fitted: Softmax, is_own: Array) -> Array:
        labels = self._terms(-fitted.logs, fitted.chances)
        return jnp.where(is_own, self._rho(labels), 0) + self._correction(labels)

    def damping(self, log_chances: Array, blur: Array | None = None) -> Array:
        deviance = -log_chances
        exact = jnp.exp(-jnp.sqrt(jnp.where(deviance > self.c, deviance, self.c)))
        if blur is None:
            return exact
        # The two pieces of h are each continued across the kink, and a smooth step goes from one to the other.
        deviance = jnp.clip(deviance, *_DEVIANCES_TO_BLUR)
        beyond_kink = jnp.log(jnp.expm1(deviance) / jnp.expm1(self.c))
        share = blurred_step(beyond_kink / jnp.where(blur > 0, blur, 1)) - (beyond_kink > 0)
        return exact + jnp.where(blur > 0, share, 0) * (jnp.exp(-jnp.sqrt(deviance)) - jnp.exp(-jnp.sqrt(self.c)))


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


class EitherLoss(MultinomialLoss):
    """The loss `chosen` if `flag` is true, and `otherwise` if not. The flag may be traced, so both are computed."""

    flag: Array | bool
    chosen: MultinomialLoss
    otherwise: MultinomialLoss

    def value(self, s: Array, y: Array) -> Array:
        return jnp.where(self.flag, self.chosen.value(s, y), self.otherwise.value(s, y))

    def slope(self, s: Array, y: Array) -> Array:
        return jnp.where(self.flag, self.chosen.slope(s, y), self.otherwise.slope(s, y))

    def kinks(self, dtype: Any) -> Array:
        return jnp.concatenate([self.chosen.kinks(dtype), self.otherwise.kinks(dtype)])

    def class_values(self, fitted: Softmax, is_own: Array) -> Array:
        chosen, otherwise = (loss.class_values(fitted, is_own) for loss in (self.chosen, self.otherwise))
        return jnp.where(self.flag, chosen, otherwise)

    def damping(self, log_chances: Array, blur: Array | None = None) -> Array:
        return jnp.where(self.flag, self.chosen.damping(log_chances, blur), self.otherwise.damping(log_chances, blur))
