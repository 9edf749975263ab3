"""The link and the kinks that a user's ψ implies, read off a line near the middle of the data."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ..distributions.design import Design
from ..numerics.linalg import epsilon
from ..numerics.pytree import Record, static
from ..numerics.status import Status, require
from .losses import Link, Loss, log_odds_of

_PROBES = np.linspace(-4, 4, 16)  # Scores over which probabilities go from 2% to 98%.
_TAIL = 36.0  # A row this far on its own side adds nothing to ψ but a penalty's gradient.
_STEEPER, _SHIFT = 1.3, 0.1  # They take standardised coefficients to others of about the same size.


class GivenLink(Record, Link):
    function: Callable[[Array], Array]
    implied: ImpliedLink | None  # To check the params by, unless the user has named them too.

    def score_status(self) -> Array:
        return super().score_status() if self.implied is None else self.implied.score_status()

    def log_odds(self, s: Array) -> Array:
        return jnp.vectorize(lambda score: self.function(score))(s)


class ImpliedLink(Loss):
    """The probability P at which (1 − P)·ψ(x, 0) + P·ψ(x, 1) is zero or a penalty's gradient. NaN if there is none."""

    stage: Any
    theta: Any
    given: Any
    design: Design
    aside: float = static(default=0)  # How far the line is moved without changing the score, in the columns' scales.

    def _psi(self, s: Array, y: Array | float) -> Array:
        """ψ along a new last axis, at the point of the line that has the score s."""
        params, scale = self.stage.params(self.theta), self.design.scale
        # Off the very middle, where a symmetry could leave a component of ψ nothing but rounding errors.
        angles = np.arange(1, len(scale) + 1)
        centre = self.design.centre + scale * (np.sin(angles) / 3 + self.aside * np.cos(angles)).astype(scale.dtype)
        line = params[1:] * scale**2
        line /= jnp.maximum(line @ params[1:], epsilon(params))

        def one(s: Array, y: Array) -> Array:
            return self.stage.flat_psi(self.theta, centre + line * (s - params[0] - centre @ params[1:]), y, self.given)

        return jnp.vectorize(one, signature="(),()->(k)")(s, y + 0 * s)

    def _units(self, dtype: Any) -> Array:
        """One over the size of each component's dependence on the label, or 0 if it has none."""
        s = jnp.asarray(_PROBES, dtype)
        sizes = lax.stop_gradient(jnp.abs(jnp.nan_to_num(self._psi(s, 0.0) - self._psi(s, 1.0))).max(0))
        return jnp.where(sizes > 0, 1 / jnp.where(sizes > 0, sizes, 1), 0)

    def slope(self, s: Array, y: Array) -> Array:
        """A mixture of the components, which bends wherever one does."""
        units = self._units(s.dtype)
        return self._psi(s, y) @ (units / jnp.arange(1, len(units) + 1))

    def _balance(self, s: Array, penalty: Array) -> tuple[Array, Array]:
        """The log odds that balance the two labels, and the share of ψ that they leave unbalanced."""
        zero, one = ((self._psi(s, y) - penalty) * self._units(s.dtype) for y in (0.0, 1.0))
        up, down = (zero * (zero - one)).sum(-1), (one * (one - zero)).sum(-1)
        left = down[..., None] * zero + up[..., None] * one
        return log_odds_of(up, down), jnp.linalg.norm(left, axis=-1) / jnp.abs(up + down) ** 1.5

    def _probed(self, dtype: Any) -> tuple[Array, Array, Array]:
        """The gradient of a penalty, the log odds at the probes, and whether those balance all of ψ.

        The log odds are NaN where nothing is seen, as where a weight in x is zero.
        """
        probes = jnp.asarray(_PROBES, dtype)
        unbalanced = (self._balance(probes, 0 * probes[0])[1] > _tolerance(probes)).any()
        penalty = jnp.where(unbalanced, self._psi(_TAIL + 0 * probes[0], 1.0), 0)
        log_odds, left = self._balance(probes, penalty)
        return penalty, log_odds, ~(left > _tolerance(probes)).any()

    def score_status(self) -> Array:
        """Compare the log odds at equal scores on two lines.

        If theta itself stands for the params, the second line is also taken at other params. With one column, where
        the two lines are the same, only that shows an intercept in the wrong place.
        """
        dtype = self.design.scale.dtype
        other = self.replace(aside=0.5)
        if self.stage.to_params is None:
            params, unravel = ravel_pytree(self.theta)
            moved = self.design.params(_STEEPER * self.design.coefficients(params) + _SHIFT)
            other = other.replace(theta=unravel(moved))
        _, here, balanced = self._probed(dtype)
        _, there, balanced_there = other._probed(dtype)
        differ = jnp.abs(here - there) > _tolerance(here) * (1 + jnp.abs(here))
        return require(~(balanced & balanced_there & differ.any()), Status.NOT_THE_SCORE)

    def log_odds(self, s: Array) -> Array:
        penalty, probed, balanced = self._probed(s.dtype)
        seen = ~jnp.isnan(probed)
        logistic = balanced & seen.any() & ~(jnp.abs(probed - _PROBES.astype(s.dtype)) > _tolerance(s)).any()
        own = self._balance(s, penalty)[0]
        own = jnp.where(jnp.isnan(own), jnp.sign(probed[-1] - probed[0]) * s, own)  # Far out, both labels give zero.
        return jnp.where(logistic, s, jnp.where(balanced & seen.all(), own, jnp.nan))


def _tolerance(like: Array) -> float:
    """A third of the digits: far above the rounding of a user's function, and far below what a prediction shows."""
    return epsilon(like) ** 0.33
