"""The link and the kinks that a user's ψ implies, read off a line near the middle of the data."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..distributions.design import Design
from ..numerics.linalg import epsilon
from ..numerics.pytree import Record
from .losses import Link, Loss, log_odds_of

_PROBES = np.linspace(-4, 4, 16)  # Scores over which probabilities go from 2% to 98%.
_TAIL = 36.0  # A row this far on its own side adds nothing to ψ but a penalty's gradient.


class GivenLink(Record, Link):
    function: Callable[[Array], Array]

    def log_odds(self, s: Array) -> Array:
        return jnp.vectorize(lambda score: self.function(score))(s)


class ImpliedLink(Loss):
    """The probability P at which (1 − P)·ψ(x, 0) + P·ψ(x, 1) is zero or a penalty's gradient. NaN if there is none."""

    stage: Any
    theta: Any
    given: Any
    design: Design

    def _psi(self, s: Array, y: Array | float) -> Array:
        """ψ along a new last axis, at the point of the line that has the score s."""
        params, scale = self.stage.params(self.theta), self.design.scale
        # Off the very middle, where a symmetry could leave a component of ψ nothing but rounding errors.
        centre = self.design.centre + scale * np.sin(np.arange(1, len(scale) + 1)).astype(scale.dtype) / 3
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

    def log_odds(self, s: Array) -> Array:
        probes, tolerance = jnp.asarray(_PROBES, s.dtype), epsilon(s) ** 0.33
        unbalanced = (self._balance(probes, 0 * probes[0])[1] > tolerance).any()
        penalty = jnp.where(unbalanced, self._psi(_TAIL + 0 * probes[0], 1.0), 0)
        probed, left = self._balance(probes, penalty)
        seen, balanced = ~jnp.isnan(probed), ~(left > tolerance).any()  # Where a weight in x is zero, nothing is seen.
        logistic = balanced & seen.any() & ~(jnp.abs(probed - probes) > tolerance).any()
        own = self._balance(s, penalty)[0]
        own = jnp.where(jnp.isnan(own), jnp.sign(probed[-1] - probed[0]) * s, own)  # Far out, both labels give zero.
        return jnp.where(logistic, s, jnp.where(balanced & seen.all(), own, jnp.nan))
