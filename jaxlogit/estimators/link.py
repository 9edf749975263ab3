"""The link of an estimator that a user defined by a function ψ(θ, x, y), where E ψ = 0 at the fit.

A *link* turns the linear score s = intercept + slopes·x into the log odds of the event, which predictions need. The
intercept and slopes are the *params*. The user may give the link. Otherwise it is read off ψ: the estimator fits the
probability P at which the two labels *balance*,

    (1 − P)·ψ(x, 0) + P·ψ(x, 1) = 0.

If ψ includes the gradient of a penalty, that gradient replaces the zero. To make P a function of the score, x is taken
on a line near the middle of the data, along which the score takes every value. The *probes* are a fixed grid of scores
at which the link is tested.

With more than two classes, the one link that is recognised is that of the multinomial logistic model.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike

from ..distributions.design import Design
from ..distributions.linear_rule import class_chances, linear_scores
from ..numerics.linalg import epsilon
from ..numerics.pytree import Record, static
from ..numerics.quadrature import find_kinks
from ..numerics.status import Status, require
from .losses import LABEL_RATIO, Link, log_odds_of

# Over these scores, logistic probabilities go from 2% to 98%.
_PROBES = np.linspace(-4, 4, 16)
# An event with this score is fitted so well that its ψ holds nothing but the gradient of a penalty.
_TAIL = 36.0
# A second line, for comparison, lies this far to the side of the first, in the columns' scales.
_SECOND_LINE = 0.5
# Standardised coefficients are multiplied by this,
_STEEPER = 1.3
# and this is added, to give different ones of about the same size.
_SHIFT = 0.1


class GivenLink(Record, Link):
    """A link that the user gave.

    Attributes:
        function: It takes one score to the log odds.
        implied: The link that ψ implies, which checks that θ is really the params. It is None if the user has said
            how to get the params too.
    """

    function: Callable[[Array], Array]
    implied: ImpliedLink | None

    def score_status(self) -> Array:
        return super().score_status() if self.implied is None else self.implied.score_status()

    def log_odds(self, s: Array) -> Array:
        return jnp.vectorize(lambda score: self.function(score))(s)


class _Probed(NamedTuple):
    """What ψ shows at the probes."""

    penalty: Array  # (k,), the gradient of a penalty that ψ seems to include, or zeros.
    log_odds: Array  # At each probe. NaN where ψ does not depend on the label, as where a weight in x is zero.
    balanced: Array  # Whether those log odds balance every component of ψ.


class ImpliedLink(Record, Link):
    """The link at which a user's ψ, of k components, is balanced. Its log odds are NaN if there is no such link.

    Attributes:
        stage: The `CustomStage` that holds ψ.
        theta: The fitted θ.
        given: The results of earlier stages that ψ takes as further arguments.
        design: The centre and scale of each column of X.
        aside: How far the line is moved to the side, in the columns' scales.
    """

    stage: Any
    theta: Any
    given: Any
    design: Design
    aside: float = static(default=0)

    def _psi(self, s: Array, y: Array | float) -> Array:
        """Return ψ, along a new last axis, at the point of the line that has the score s and with the label y."""
        params = self.stage.params(self.theta)
        intercept = params[0]
        slopes = params[1:]
        scale = self.design.scale

        # The line avoids the very middle, where a symmetry could leave a component of ψ nothing but rounding errors.
        angles = np.arange(1, len(scale) + 1)
        displacement = (np.sin(angles) / 3 + self.aside * np.cos(angles)).astype(scale.dtype)
        anchor = self.design.centre + scale * displacement

        # This is the shortest move, in the columns' scales, that raises the score by one.
        direction = slopes * scale**2
        direction /= jnp.maximum(direction @ slopes, epsilon(params))

        def at_score(score: Array, label: Array) -> Array:
            x = anchor + direction * (score - intercept - anchor @ slopes)
            return self.stage.flat_psi(self.theta, x, label, self.given)

        return jnp.vectorize(at_score, signature="(),()->(k)")(s, y + 0 * s)

    def _psi_of_both_labels(self, s: Array) -> Array:
        """Return `_psi` for the labels 0 and 1, along a new first axis. The program then holds ψ only once."""
        return jax.vmap(lambda label: self._psi(s, label))(jnp.arange(2, dtype=s.dtype))

    def _component_weights(self, dtype: DTypeLike) -> Array:
        """Return factors (k,) that put the components of ψ on one scale.

        Each is one over the most that the label changes that component at a probe, or 0 if it never does.
        """
        probes = jnp.asarray(_PROBES, dtype)
        differences = jnp.nan_to_num(jnp.subtract(*self._psi_of_both_labels(probes)))
        sizes = lax.stop_gradient(jnp.abs(differences).max(0))
        return jnp.where(sizes > 0, 1 / jnp.where(sizes > 0, sizes, 1), 0)

    def kinks(self, dtype: DTypeLike) -> Array:
        """Return the scores at which ψ bends. They are those of one mixture of its components and of the two labels."""
        weights = self._component_weights(dtype)
        weights /= jnp.arange(1, len(weights) + 1)

        def mixture(s: Array) -> Array:
            if_other, if_event = self._psi_of_both_labels(s) @ weights
            return if_other + LABEL_RATIO * if_event

        return find_kinks(mixture, dtype)

    def _balance(self, s: Array, penalty: Array) -> tuple[Array, Array]:
        """Find the P that makes (1 − P)·ψ(x, 0) + P·ψ(x, 1) − penalty shortest, at each score.

        Returns:
            The log odds of P, and the length that is left, relative to that of ψ(x, 0) − ψ(x, 1).
        """
        weights = self._component_weights(s.dtype)
        psi0, psi1 = (self._psi_of_both_labels(s) - penalty) * weights
        # By least squares, P = event/(event + other). The denominator is the squared length of psi0 − psi1.
        event = (psi0 * (psi0 - psi1)).sum(-1)
        other = (psi1 * (psi1 - psi0)).sum(-1)
        remainder = other[..., None] * psi0 + event[..., None] * psi1
        imbalance = jnp.linalg.norm(remainder, axis=-1) / jnp.abs(event + other) ** 1.5
        return log_odds_of(event, other), imbalance

    def _probed(self, dtype: DTypeLike) -> _Probed:
        """Balance ψ at the probes. If that fails without a penalty, allow for one."""
        probes = jnp.asarray(_PROBES, dtype)
        zero = 0 * probes[0]
        _, plain_imbalance = self._balance(probes, zero)
        needs_penalty = (plain_imbalance > _tolerance(probes)).any()
        penalty = jnp.where(needs_penalty, self._psi(_TAIL + zero, 1.0), 0)
        log_odds, imbalance = self._balance(probes, penalty)
        return _Probed(penalty, log_odds, balanced=~(imbalance > _tolerance(probes)).any())

    def score_status(self) -> Array:
        """Return a failure if two lines have different log odds at equal scores, so that the score is not all.

        If θ itself stands for the params, the second line is also taken at other params. With one column, where the
        two lines are the same, only that shows an intercept in the wrong place.
        """
        second_line = self.replace(aside=_SECOND_LINE)
        if self.stage.to_params is None:
            params, unravel = ravel_pytree(self.theta)
            other_params = self.design.params(_STEEPER * self.design.coefficients(params) + _SHIFT)
            second_line = second_line.replace(theta=unravel(other_params))

        dtype = self.design.scale.dtype
        first = self._probed(dtype)
        second = second_line._probed(dtype)
        allowed = _tolerance(first.log_odds) * (1 + jnp.abs(first.log_odds))
        differ = jnp.abs(first.log_odds - second.log_odds) > allowed
        return require(~(first.balanced & second.balanced & differ.any()), Status.NOT_THE_SCORE)

    def log_odds(self, s: Array) -> Array:
        """Return the log odds at each score: s if the probes show the logistic link, and NaN if they show no link."""
        probed = self._probed(s.dtype)
        seen = ~jnp.isnan(probed.log_odds)
        departs = jnp.abs(probed.log_odds - _PROBES.astype(s.dtype)) > _tolerance(s)
        is_logistic = probed.balanced & seen.any() & ~departs.any()
        has_link = probed.balanced & seen.all()

        implied, _ = self._balance(s, probed.penalty)
        # Far out, ψ can be zero for both labels. The score stands in there, negated if events get the low scores.
        fallback = jnp.sign(probed.log_odds[-1] - probed.log_odds[0]) * s
        implied = jnp.where(jnp.isnan(implied), fallback, implied)
        return jnp.where(is_logistic, s, jnp.where(has_link, implied, jnp.nan))


class SoftmaxLink(Record, Link):
    """The link of a user's ψ for K > 2 classes, whose K − 1 scores lie along a last axis.

    It is the one that the user gave, if any. Otherwise the scores are the log odds against the first class, provided
    that those balance ψ. If they do not, the log odds are NaN. The attributes are those of `ImpliedLink`.
    """

    stage: Any
    theta: Any
    given: Any
    design: Design

    def log_odds(self, s: Array) -> Array:
        if self.stage.link is not None:
            return jnp.vectorize(lambda scores: self.stage.link(scores), signature="(k)->(k)")(s)
        return jnp.where(lax.stop_gradient(self)._is_balanced(), s, jnp.nan)

    def _is_balanced(self) -> Array:
        """Return whether ψ's mean over the labels, at their fitted chances, is the same at several points.

        That mean need not be zero, since ψ may include the gradient of a penalty.
        """
        design = self.design
        dtype = design.scale.dtype
        scattered = np.sin(np.outer(_PROBES, np.arange(1, len(design.scale) + 1)) + 1).astype(dtype)
        X = design.centre + design.scale * scattered
        labels = jnp.arange(design.class_count, dtype=dtype)

        def psi_of_each_label(x: Array) -> Array:
            return jax.vmap(lambda y: self.stage.flat_psi(self.theta, x, y, self.given))(labels)

        psi = jax.vmap(psi_of_each_label, out_axes=1)(X)  # (K, points, k)
        chances = class_chances(linear_scores(self.stage.params(self.theta), X), design.class_count)
        means = (chances[..., None] * psi).sum(0)
        sizes = jnp.abs(psi - means).max((0, 1))  # How much each component depends on the label.
        is_constant = jnp.ptp(means, 0) <= _tolerance(psi) * sizes + epsilon(psi) ** 0.75 * jnp.abs(means).max(0)
        return is_constant.all() & (sizes > 0).any()


def _tolerance(like: Array) -> float:
    """Return the error that leaves a third of the digits of this dtype.

    That is far above the rounding of a user's function, and far below what a prediction shows.
    """
    return epsilon(like) ** 0.33
