"""The contract of a loss φ(s, y) of a row's linear score s and its label y, which is 0 or 1.

A loss never sees x or the coefficients, and all its methods work elementwise. Its *slope* φ′ and its *curvature* φ″ are
derivatives in s, and its *kinks* are the scores at which the curvature jumps. The built-in losses are in
`logistic_losses.py`.

A loss also implies a *link*, which turns a score into the log odds of the event. For the built-in losses the score is
the log odds.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from ..distributions.rows import Rows
from ..numerics.jumps import JUMP_ROWS, has_jump, root_mean_square
from ..numerics.pytree import Record
from ..numerics.quadrature import find_kinks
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


class CustomLoss(Loss):
    """A loss given by a user's `function(score, y)` of two scalars."""

    function: Callable[[Array, Array], Array]

    def value(self, s: Array, y: Array) -> Array:
        elementwise = jnp.vectorize(lambda score, label: self.function(score, label))
        return elementwise(s, y).astype(s.dtype)
