"""The losses φ(s, y) of a row's linear score s and its label y, which is 0 or 1.

A loss never sees x or the coefficients, and all its methods work elementwise. Its *slope* φ′ and its *curvature* φ″ are
derivatives in s, and its *kinks* are the scores at which the curvature jumps. F is the logistic function. A row's
*margin* is (2y − 1)·s, which is positive if the score is on the side of the label.

A loss also implies a *link*, which turns a score into the log odds of the event. For the built-in losses the score is
the log odds.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from ..distributions.rows import Rows
from ..numerics.jumps import JUMP_ROWS, has_jump, root_mean_square
from ..numerics.pytree import Record, tuning
from ..numerics.quadrature import find_kinks
from ..numerics.special import sigmoid, sigmoids, softplus, softpluses
from ..numerics.status import Status, first_failure, require, zero_if_invalid

# A jump of the slope is sought this far to either side of a fitted score: a few standard errors on a small sample.
_JUMP_RANGE = 2
# A loss must be finite at scores up to this size, which covers those that fits meet.
_LARGEST_SCORE = 40
# Kinks are sought in a mixture of the two labels' slopes. Its ratio is irrational, so that their jumps cannot cancel.
LABEL_RATIO = math.sqrt(0.5)


class Link:
    """A map from the linear score to the probability of the event."""

    def log_odds(self, s: Array) -> Array:
        """Return the log odds of the event at each score."""
        raise NotImplementedError

    def score_status(self) -> Array:
        """Return a failure if the probability is known to depend on more than the score that the params give."""
        return jnp.int32(Status.OK)


def log_odds_of(event: Array, other: Array) -> Array:
    """Return the log odds of the probability event/(event + other), or NaN where that ratio is undefined.

    The two parts may have any signs. A ratio outside [0, 1] is clipped, and gives large but finite log odds.
    """
    tiny = jnp.finfo(event.dtype).tiny
    total = event + other
    is_defined = jnp.isfinite(total) & (jnp.abs(total) > tiny)

    def clipped_log(part: Array) -> Array:
        oriented = jnp.sign(total) * part
        return jnp.log(jnp.where(is_defined & (oriented > tiny), oriented, tiny))

    return jnp.where(is_defined, clipped_log(event) - clipped_log(other), jnp.nan)


class Loss[Y = Any](
    Record,
    Link,
    public=("value", "slope", "curvature", "kinks", "log_odds", "convex", "bounded", "monotone", "logistic"),
):
    """The base class of a loss φ(s, y) of the linear score s and the label y, to pass to `m_estimator`.

    A subclass is a frozen dataclass and a pytree, and needs to define only `value`. It may also set the attributes
    below in its class body, all of which are False by default. For type checkers, `Y` is the type of y, which is an
    array unless a stage sets `Rows.targets`.

    Attributes:
        convex: Whether the loss is convex in s, so that it needs no robust start.
        bounded: Whether the loss is bounded. A minimum at which it is flat then counts as no fit.
        monotone: Whether the loss is finite and falls as the score moves to the side of the label. Separated data
            then have no fit.
        logistic: Whether the slope has the form (F(s) − y)·h(s), for the logistic function F and some h. The loss is
            then Fisher consistent for the logistic model.

    Example:
        >>> class Exponential(jaxlogit.extend.Loss):
        ...     rate: float = jaxlogit.extend.tuning(0)
        ...     convex = True
        ...     def value(self, s, y):
        ...         return jnp.exp(-self.rate * (2 * y - 1) * s)
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.m_estimator(Exponential(0.5))).params.round(3)
        array([-2.686,  5.348,  4.773])
    """

    convex: ClassVar[bool] = False
    bounded: ClassVar[bool] = False
    monotone: ClassVar[bool] = False
    logistic: ClassVar[bool] = False

    def value(self, s: Array, y: Y) -> Array:
        """Compute the loss φ(s, y) of each row. It must have a continuous derivative in s.

        Args:
            s: The scores, of any shape.
            y: The labels, 0.0 or 1.0, of the same shape.

        Returns:
            The losses, of the same shape.

        Example:
            >>> class Exponential(jaxlogit.extend.Loss):
            ...     def value(self, s, y):
            ...         return jnp.exp(-(2 * y - 1) * s)
            >>> print(Exponential().value(jnp.log(jnp.array([1.0, 2.0])), jnp.ones(2)))
            [1.  0.5]
        """
        raise NotImplementedError

    def slope(self, s: Array, y: Y) -> Array:
        """Compute ∂φ/∂s, by default by differentiating `value`. Override it if that loses digits in the tails.

        Args:
            s: The scores, of any shape.
            y: The labels, 0.0 or 1.0, of the same shape.

        Returns:
            The slopes, of the same shape.

        Example:
            >>> class Exponential(jaxlogit.extend.Loss):
            ...     def value(self, s, y):
            ...         return jnp.exp(-(2 * y - 1) * s)
            >>> print(Exponential().slope(jnp.zeros(2), jnp.array([0.0, 1.0])))
            [ 1. -1.]
        """
        _, derivative = jax.jvp(lambda s: self.value(s, y), (s,), (jnp.ones_like(s),))
        return derivative

    def curvature(self, s: Array, y: Y) -> Array:
        """Compute ∂²φ/∂s² by differentiating `slope`.

        Args:
            s: The scores, of any shape.
            y: The labels, 0.0 or 1.0, of the same shape.

        Returns:
            The curvatures, of the same shape.

        Example:
            >>> class Exponential(jaxlogit.extend.Loss):
            ...     def value(self, s, y):
            ...         return jnp.exp(-(2 * y - 1) * s)
            >>> print(Exponential().curvature(jnp.zeros(2), jnp.array([0.0, 1.0])))
            [1. 1.]
        """
        _, derivative = jax.jvp(lambda s: self.slope(s, y), (s,), (jnp.ones_like(s),))
        return derivative

    def kinks(self: Loss[Any], dtype: Any) -> Array:
        """List the scores at which the curvature jumps, where integrals at a population are split.

        By default up to six of them are found numerically, among the scores of size below 20.

        Args:
            dtype: The floating-point type of the result.

        Returns:
            A vector of scores, which may be empty. It may include scores where nothing jumps.

        Example:
            >>> class SquaredHinge(jaxlogit.extend.Loss):
            ...     def value(self, s, y):
            ...         return jnp.maximum(1 - (2 * y - 1) * s, 0) ** 2
            ...     def kinks(self, dtype):
            ...         return jnp.array([-1.0, 1.0], dtype)
            >>> model = jaxlogit.NormalModel.canonical(p=1, delta=2.0)
            >>> jaxlogit.functional(jaxlogit.m_estimator(SquaredHinge()), model).coef.round(3)
            array([0.675])
        """

        def mixed_slope(s: Array) -> Array:
            return self.slope(s, jnp.zeros_like(s)) + LABEL_RATIO * self.slope(s, jnp.ones_like(s))

        return find_kinks(mixed_slope, dtype)

    def log_odds(self: Loss[Any], s: Array) -> Array:
        """Compute the link that the loss implies.

        The score s is optimal where the event has the probability P that solves (1 − P)·φ′(s, 0) + P·φ′(s, 1) = 0.

        Args:
            s: The scores, of any shape.

        Returns:
            log(P/(1 − P)) at each score.

        Example:
            >>> class Exponential(jaxlogit.extend.Loss):
            ...     def value(self, s, y):
            ...         return jnp.exp(-(2 * y - 1) * s)
            >>> print(Exponential().log_odds(jnp.array([-1.0, 0.5])).round(3))  # Its score is half the log odds.
            [-2.  1.]
        """
        zeros = jnp.zeros_like(s)
        ones = zeros + 1
        implied = log_odds_of(self.slope(s, zeros), -self.slope(s, ones))
        # Far out, both slopes can vanish or overflow. The score stands in there, negated if events get the low scores.
        is_reversed = self.slope(zeros, zeros) < self.slope(zeros, ones)
        fallback = jnp.where(is_reversed, -s, s)
        return jnp.where(jnp.isnan(implied), fallback, implied)

    def checked_status(self, rows: Rows, params: Array, status: Array) -> Array:
        """Return the `status` of a fit that ended at `params`, or a failure that blames the loss if it is unsound."""
        is_broken = (status == Status.NO_FINITE_FIT) & ~self._is_finite(params.dtype)
        status = jnp.where(is_broken, jnp.int32(Status.BAD_LOSS), status)
        return first_failure(require(~self._slope_jumps(rows, params), Status.JUMP), status)

    def _is_finite(self: Loss[Any], dtype: DTypeLike) -> Array:
        """Return whether the loss and its two derivatives are finite for both labels, on a grid of scores."""
        scores = jnp.arange(-_LARGEST_SCORE, _LARGEST_SCORE + 1, dtype=dtype)
        s, y = jnp.meshgrid(scores, jnp.arange(2, dtype=dtype))
        return jnp.isfinite(self.value(s, y) + self.slope(s, y) + self.curvature(s, y)).all()

    def _slope_jumps(self: Loss[Any], rows: Rows, params: Array) -> Array:
        """Return whether the slope of the loss jumps near the score of some row, which would spoil standard errors.

        After a failed fit the params are zero, so this looks near a score of zero.
        """
        rows = rows.thinned(JUMP_ROWS)
        offset = 0 if rows.offset is None else rows.offset
        scores = params[0] + zero_if_invalid(rows.X) @ params[1:] + offset

        def slopes(shifts: Array) -> Array:
            """Return the slopes (n, 1), with each score moved by a share between −1 and 1 of the range."""
            return self.slope(scores + _JUMP_RANGE * shifts, rows.y)[:, None]

        typical_size = root_mean_square(slopes(jnp.zeros_like(scores)), rows.weights)
        return has_jump(lambda shifts: slopes(shifts) / typical_size, rows.weights)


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


class CustomLoss(Loss):
    """A loss given by a user's `function(score, y)` of two scalars."""

    function: Callable[[Array, Array], Array]

    def value(self, s: Array, y: Array) -> Array:
        elementwise = jnp.vectorize(lambda score, label: self.function(score, label))
        return elementwise(s, y).astype(s.dtype)
