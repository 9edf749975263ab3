"""Losses φ(s, y) of the linear predictor s. They never see the design."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..numerics.pytree import Record, tuning
from ..numerics.quadrature import find_kinks
from ..numerics.special import sigmoid, sigmoids, softplus, softpluses


class Loss(Record):
    """Elementwise methods. `distance2` is the squared robust distance, if the estimator has one."""

    convex: ClassVar[bool] = False
    monotone: ClassVar[bool] = True  # It falls with the margin, so separated data have no fit.

    def value(self, s: Array, y: Array, distance2: Any = None) -> Array:
        raise NotImplementedError

    def slope(self, s: Array, y: Array, distance2: Any = None) -> Array:
        """∂φ/∂s. Losses override it with a form that does not cancel in the tails."""
        return jax.jvp(lambda s: self.value(s, y, distance2), (s,), (jnp.ones_like(s),))[1]

    def curvature(self, s: Array, y: Array, distance2: Any = None) -> Array:
        return jax.jvp(lambda s: self.slope(s, y, distance2), (s,), (jnp.ones_like(s),))[1]

    def kinks(self, dtype: Any) -> Array:
        """The scores at which the curvature jumps."""
        return jnp.zeros(0, dtype)

    def log_odds(self, s: Array) -> Array:
        """The link: the log odds of the event at which the score s is optimal."""
        return s


def residual(s: Array, y: Array) -> Array:
    """F(s) − y, to full relative precision."""
    sign = 1 - 2 * y
    return sign * sigmoid(sign * s)


class Deviance(Loss):
    convex: ClassVar[bool] = True

    def value(self, s: Array, y: Array, distance2: Any = None) -> Array:
        return softplus((1 - 2 * y) * s)

    def slope(self, s: Array, y: Array, distance2: Any = None) -> Array:
        return residual(s, y)


class BiancoYohai(Loss):
    """The loss of Croux and Haesbroeck, where the deviance t enters through ψ(t) = exp(−√max(t, c))."""

    c: Array | float = tuning(0)

    def _parts(self, s: Array, y: Array) -> list[tuple[Array, Array, Array]]:
        """The deviance t, e⁻ᵗ and √max(t, c), for the row's own label and for the other one."""
        wrong = (1 - 2 * y) * s
        sides = zip(softpluses(wrong), sigmoids(wrong)[::-1], strict=True)
        return [(t, chance, jnp.sqrt(jnp.where(t > self.c, t, self.c))) for t, chance in sides]

    def value(self, s: Array, y: Array, distance2: Any = None) -> Array:
        parts, root_c = self._parts(s, y), jnp.sqrt(self.c)
        t, _, r = parts[0]
        rho = jnp.exp(-root_c) * (jnp.where(t > self.c, self.c, t) + 2 + 2 * root_c) - 2 * jnp.exp(-r) * (1 + r)
        gauss = math.exp(0.25) * math.sqrt(math.pi) / 2
        return rho + sum(chance * jnp.exp(-r) - gauss * lax.erfc(r + 0.5) for _, chance, r in parts)

    def slope(self, s: Array, y: Array, distance2: Any = None) -> Array:
        (_, right, r_own), (_, wrong, r_other) = self._parts(s, y)
        return (1 - 2 * y) * wrong * (wrong * jnp.exp(-r_own) + right * jnp.exp(-r_other))

    def kinks(self, dtype: Any) -> Array:
        kink = jnp.log(jnp.expm1(self.c))
        return jnp.array([-kink, kink], dtype)


class QuasiDeviance(Loss):
    """The antiderivative of Cantoni and Ronchetti's score, with Pearson residuals clipped at ±c."""

    c: Array | float = tuning(0)

    def value(self, s: Array, y: Array, distance2: Any = None) -> Array:
        margin, kink = (2 * y - 1) * s, 2 * jnp.log(self.c)

        def clipped(m: Array) -> Array:  # ∫ c·√(q/(1 − q)) dq up to q = F(−m)
            small = jnp.exp(-jnp.where(m > 0, m, -m) / 2)
            angle = jnp.arctan(small)
            return self.c * (jnp.where(m > 0, angle, math.pi / 2 - angle) - small / (1 + small**2))

        low, high = margin < -kink, margin > kink
        free = jnp.where(low, -kink, margin)
        own = softplus(-free) - sigmoid(-free) + clipped(jnp.where(low, margin, -kink))
        return own + clipped(jnp.where(high, margin, kink)) + sigmoid(-jnp.where(high, kink, margin))

    def slope(self, s: Array, y: Array, distance2: Any = None) -> Array:
        sign, small = 1 - 2 * y, jnp.exp(-jnp.where(s > 0, s, -s) / 2)
        (wrong, right), bound = sigmoids(sign * s), self.c * small / (1 + small**2)
        return sign * wrong * (jnp.minimum(bound, wrong) + jnp.minimum(bound, right))

    def kinks(self, dtype: Any) -> Array:
        return jnp.array([-2, 2], dtype) * jnp.log(self.c)


def clip_bound(bound: Array | float, distance2: Array) -> Array:
    """The bound a = b/D that `cubif` puts on a row's residual."""
    return bound * lax.rsqrt(jnp.maximum(distance2, 1e-6))


class ClippedDeviance(Loss):
    """The antiderivative of k·(F − y), where k = min(1, a/max(F, 1 − F)) and ½ ≤ a < 1.

    A smaller bound only scales the loss, so it goes into the leverage weight.
    """

    bound: Array | float = tuning(0)
    convex: ClassVar[bool] = True

    def _clip(self, distance2: Array) -> Array:
        return jnp.clip(clip_bound(self.bound, distance2), 0.5, 1 - jnp.finfo(distance2.dtype).eps)

    def value(self, s: Array, y: Array, distance2: Any = None) -> Array:
        margin, a = (2 * y - 1) * s, self._clip(distance2)
        kink = jnp.log(a / (1 - a))
        tails = jnp.exp(-jnp.maximum(margin, kink)) + jnp.maximum(-margin - kink, 0)
        return a * tails + softplus(-jnp.clip(margin, -kink, kink)) - softplus(-kink)

    def slope(self, s: Array, y: Array, distance2: Any = None) -> Array:
        return residual(s, y) * jnp.minimum(1, self._clip(distance2) / sigmoid(jnp.where(s > 0, s, -s)))


class Either(Loss):
    """One of two losses, chosen by a traced flag."""

    flag: Array | bool
    chosen: Loss
    otherwise: Loss

    @property
    def monotone(self) -> bool:  # type: ignore[override]
        return self.chosen.monotone and self.otherwise.monotone

    def value(self, s: Array, y: Array, distance2: Any = None) -> Array:
        return jnp.where(self.flag, self.chosen.value(s, y), self.otherwise.value(s, y))

    def slope(self, s: Array, y: Array, distance2: Any = None) -> Array:
        return jnp.where(self.flag, self.chosen.slope(s, y), self.otherwise.slope(s, y))

    def kinks(self, dtype: Any) -> Array:
        return jnp.concatenate([self.chosen.kinks(dtype), self.otherwise.kinks(dtype)])


class CustomLoss(Loss):
    """A user's `function(score, y)` of two scalars."""

    function: Callable[[Array, Array], Array]
    monotone: ClassVar[bool] = False

    def value(self, s: Array, y: Array, distance2: Any = None) -> Array:
        return jnp.vectorize(lambda s, y: self.function(s, y))(s, y).astype(s.dtype)

    def kinks(self, dtype: Any) -> Array:
        # The two labels get irrational weights so that their jumps cannot cancel.
        def slope(s: Array) -> Array:
            return self.slope(s, jnp.zeros_like(s)) + math.sqrt(0.5) * self.slope(s, jnp.ones_like(s))

        return find_kinks(slope, dtype)

    def log_odds(self, s: Array) -> Array:
        # At the optimum, (1 − P)·φ′(s, 0) + P·φ′(s, 1) = 0.
        tiny, zero = jnp.finfo(s.dtype).tiny, jnp.zeros_like(s)
        sign = jnp.sign(self.slope(zero, zero) - self.slope(zero, zero + 1))  # −1 if events get the low scores.
        up, down = sign * self.slope(s, zero), -sign * self.slope(s, zero + 1)
        # Far out, both slopes can vanish or overflow. The class is certain there.
        known = jnp.isfinite(up + down) & (jnp.maximum(up, down) > tiny)
        up, down = (jnp.where(known & (slope > tiny), slope, tiny) for slope in (up, down))
        return jnp.where(known, jnp.log(up) - jnp.log(down), -jnp.log(tiny) * sign * jnp.sign(s))

    def is_finite(self, dtype: Any) -> Array:
        """Whether the loss and its derivatives are finite for both labels, at all the scores that fits meet."""
        s, y = jnp.meshgrid(jnp.arange(-40, 41, dtype=dtype), jnp.arange(2, dtype=dtype))
        return jnp.isfinite(self.value(s, y) + self.slope(s, y) + self.curvature(s, y)).all()
