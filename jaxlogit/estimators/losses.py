"""Losses φ(s, y) of the linear predictor s. They never see the design."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..distributions.rows import Rows
from ..numerics.jumps import JUMP_ROWS, has_jump, root_mean_square
from ..numerics.pytree import Record, tuning
from ..numerics.quadrature import find_kinks
from ..numerics.special import sigmoid, sigmoids, softplus, softpluses
from ..numerics.status import Status, first_failure, require, zero_if_invalid

_NEAR = 2  # A score this far from the fitted one is within a few standard errors of it on small samples.


class Link:
    def log_odds(self, s: Array) -> Array:
        """The log odds of the event at each score."""
        raise NotImplementedError

    def score_status(self) -> Array:
        """A failure if the probability is known to depend on more than the score that the params give."""
        return jnp.int32(Status.OK)


def log_odds_of(up: Array, down: Array) -> Array:
    """log(up/down) for the share up/(up + down) clipped to [0, 1], or NaN where that share is undefined."""
    tiny = jnp.finfo(up.dtype).tiny
    known = jnp.isfinite(up + down) & (jnp.abs(up + down) > tiny)
    up, down = (jnp.sign(up + down) * part for part in (up, down))
    up, down = (jnp.where(known & (part > tiny), part, tiny) for part in (up, down))
    return jnp.where(known, jnp.log(up) - jnp.log(down), jnp.nan)


class Loss[Y = Any](Record, Link):
    """A loss for `m_estimator`. A subclass is a frozen dataclass and a pytree, and needs only `value`.

    All methods are elementwise, with y 0 or 1. `Y` is the type of y, for a stage that sets `Rows.targets`.
    """

    convex: ClassVar[bool] = False  # So it needs no robust start.
    bounded: ClassVar[bool] = False  # So a minimum where it is flat is refused.
    monotone: ClassVar[bool] = False  # It is finite and falls with the margin, so separated data have no fit.
    logistic: ClassVar[bool] = False  # Its slope is (F − y)·h(s), so it is Fisher consistent with the logistic link.

    def value(self, s: Array, y: Y) -> Array:
        raise NotImplementedError

    def slope(self, s: Array, y: Y) -> Array:
        """∂φ/∂s. Override it where the derivative of `value` cancels in the tails."""
        return jax.jvp(lambda s: self.value(s, y), (s,), (jnp.ones_like(s),))[1]

    def curvature(self, s: Array, y: Y) -> Array:
        return jax.jvp(lambda s: self.slope(s, y), (s,), (jnp.ones_like(s),))[1]

    def kinks(self: Loss[Any], dtype: Any) -> Array:
        """The scores at which the curvature jumps. By default they are found numerically."""

        def slope(s: Array) -> Array:  # The labels get irrational weights, so that their jumps cannot cancel.
            return self.slope(s, jnp.zeros_like(s)) + math.sqrt(0.5) * self.slope(s, jnp.ones_like(s))

        return find_kinks(slope, dtype)

    def log_odds(self: Loss[Any], s: Array) -> Array:
        """The link: the log odds P/(1 − P) at which s is optimal, so that (1 − P)·φ′(s, 0) + P·φ′(s, 1) = 0."""
        zero = jnp.zeros_like(s)
        own = log_odds_of(self.slope(s, zero), -self.slope(s, zero + 1))
        # Far out, both slopes can vanish or overflow. The score stands in, reversed if events get the low ones.
        reverse = self.slope(zero, zero) < self.slope(zero, zero + 1)
        return jnp.where(jnp.isnan(own), jnp.where(reverse, -s, s), own)

    def checked_status(self, rows: Rows, params: Array, status: Array) -> Array:
        """Return the `status` of a fit that ended at `params`, or a failure that blames the loss if it is unsound."""
        is_broken = (status == Status.NO_FINITE_FIT) & ~self._is_finite(params.dtype)
        status = jnp.where(is_broken, jnp.int32(Status.BAD_LOSS), status)
        return first_failure(require(~self._slope_jumps(rows, params), Status.JUMP), status)

    def _is_finite(self: Loss[Any], dtype: Any) -> Array:
        """Whether the loss and its derivatives are finite for both labels, at all the scores that fits meet."""
        s, y = jnp.meshgrid(jnp.arange(-40, 41, dtype=dtype), jnp.arange(2, dtype=dtype))
        return jnp.isfinite(self.value(s, y) + self.slope(s, y) + self.curvature(s, y)).all()

    def _slope_jumps(self: Loss[Any], rows: Rows, params: Array) -> Array:
        """Whether the slope of the loss jumps near some row's score. After a failure all the scores are zero."""
        rows = rows.thinned(JUMP_ROWS)
        scores = params[0] + zero_if_invalid(rows.X) @ params[1:] + (0 if rows.offset is None else rows.offset)

        def slopes(shifts: Array) -> Array:
            return self.slope(scores + _NEAR * shifts, rows.y)[:, None]

        size = root_mean_square(slopes(jnp.zeros_like(scores)), rows.weights)
        return has_jump(lambda shifts: slopes(shifts) / size, rows.weights)


class LogisticLoss[Y = Any](Loss[Y]):
    """The built-in losses."""

    monotone = True
    logistic = True

    def checked_status(self, rows: Rows, params: Array, status: Array) -> Array:
        return status  # They are finite, and their slopes are continuous.


def residual(s: Array, y: Array) -> Array:
    """F(s) − y, to full relative precision."""
    sign = 1 - 2 * y
    return sign * sigmoid(sign * s)


class Deviance(LogisticLoss):
    convex = True

    def value(self, s: Array, y: Array) -> Array:
        return softplus((1 - 2 * y) * s)

    def kinks(self, dtype: Any) -> Array:
        return jnp.zeros(0, dtype)


class BiancoYohai(LogisticLoss):
    """The loss of Croux and Haesbroeck, where the deviance t enters through ψ(t) = exp(−√max(t, c))."""

    c: Array | float = tuning(0)
    bounded = True

    def _parts(self, s: Array, y: Array) -> list[tuple[Array, Array, Array]]:
        """The deviance t, e⁻ᵗ and √max(t, c), for the row's own label and for the other one."""
        wrong = (1 - 2 * y) * s
        sides = zip(softpluses(wrong), sigmoids(wrong)[::-1], strict=True)
        return [(t, chance, jnp.sqrt(jnp.where(t > self.c, t, self.c))) for t, chance in sides]

    def value(self, s: Array, y: Array) -> Array:
        parts, root_c = self._parts(s, y), jnp.sqrt(self.c)
        t, _, r = parts[0]
        rho = jnp.exp(-root_c) * (jnp.where(t > self.c, self.c, t) + 2 + 2 * root_c) - 2 * jnp.exp(-r) * (1 + r)
        gauss = math.exp(0.25) * math.sqrt(math.pi) / 2
        return rho + sum(chance * jnp.exp(-r) - gauss * lax.erfc(r + 0.5) for _, chance, r in parts)

    def slope(self, s: Array, y: Array) -> Array:
        (_, right, r_own), (_, wrong, r_other) = self._parts(s, y)
        return (1 - 2 * y) * wrong * (wrong * jnp.exp(-r_own) + right * jnp.exp(-r_other))

    def kinks(self, dtype: Any) -> Array:
        kink = jnp.log(jnp.expm1(self.c))
        return jnp.array([-kink, kink], dtype)


class QuasiDeviance(LogisticLoss):
    """The antiderivative of Cantoni and Ronchetti's score, with Pearson residuals clipped at ±c."""

    c: Array | float = tuning(0)

    def value(self, s: Array, y: Array) -> Array:
        margin, kink = (2 * y - 1) * s, 2 * jnp.log(self.c)

        def clipped(m: Array) -> Array:  # ∫ c·√(q/(1 − q)) dq up to q = F(−m)
            small = jnp.exp(-jnp.where(m > 0, m, -m) / 2)
            angle = jnp.arctan(small)
            return self.c * (jnp.where(m > 0, angle, math.pi / 2 - angle) - small / (1 + small**2))

        low, high = margin < -kink, margin > kink
        free = jnp.where(low, -kink, margin)
        own = softplus(-free) - sigmoid(-free) + clipped(jnp.where(low, margin, -kink))
        return own + clipped(jnp.where(high, margin, kink)) + sigmoid(-jnp.where(high, kink, margin))

    def slope(self, s: Array, y: Array) -> Array:
        sign, small = 1 - 2 * y, jnp.exp(-jnp.where(s > 0, s, -s) / 2)
        (wrong, right), bound = sigmoids(sign * s), self.c * small / (1 + small**2)
        return sign * wrong * (jnp.minimum(bound, wrong) + jnp.minimum(bound, right))

    def kinks(self, dtype: Any) -> Array:
        return jnp.array([-2, 2], dtype) * jnp.log(self.c)


class EitherLoss(LogisticLoss):
    """One of two losses, chosen by a traced flag."""

    flag: Array | bool
    chosen: Loss
    otherwise: Loss

    def value(self, s: Array, y: Array) -> Array:
        return jnp.where(self.flag, self.chosen.value(s, y), self.otherwise.value(s, y))

    def slope(self, s: Array, y: Array) -> Array:
        return jnp.where(self.flag, self.chosen.slope(s, y), self.otherwise.slope(s, y))

    def kinks(self, dtype: Any) -> Array:
        return jnp.concatenate([self.chosen.kinks(dtype), self.otherwise.kinks(dtype)])


class CustomLoss(Loss):
    """A user's `function(score, y)` of two scalars."""

    function: Callable[[Array, Array], Array]

    def value(self, s: Array, y: Array) -> Array:
        return jnp.vectorize(lambda s, y: self.function(s, y))(s, y).astype(s.dtype)
