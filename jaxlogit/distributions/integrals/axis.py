"""Nodes along one axis, for a law with a given mean and spread there."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...numerics.linalg import epsilon
from ...numerics.quadrature import chord, panels

# Breakpoints in standard deviations, asymmetric so that none falls on a kink of a symmetric model.
_NORMAL_BREAKS = np.array([-38.0, -8.03, -3.61, 0.107, 3.71, 8.11, 38.0])
SCORE_BREAKS = np.array([-19.1, -8.9, -3.05, 0.093, 2.95, 9.1, 18.9])  # The logistic curve's own scale.
# A power tail is exponential in asinh of the standardised value. The ends are set by the precision.
_HEAVY_BREAKS = np.array([-np.inf, -15, -7.3, -3.9, -2.25, -1.07, 0.06, 1.13, 2.31, 4.1, 7.7, 16, np.inf])
# For many columns, where the directions limit the accuracy to about 1e-3 in any case.
_FEW_NORMAL, _FEW_SCORE = np.array([-6.1, -1.7, 1.8, 6.2]), np.array([-4.1, 0.093, 3.9])
_FEW_HEAVY = np.array([-np.inf, -9, -3.1, -1.05, 1.1, 3.2, 9.2, np.inf])
_FAR_BREAKS = np.array([-np.inf, -16, 16, np.inf])  # Beyond the quantiles, where only an integral's existence shows.
PANEL_ORDER = 14  # Between those breakpoints, this gives second derivatives to 1e-8.
REACH = 7.6  # The normal density is negligible beyond.
_WINDOW_PANELS = 3  # For a bounded range, at most five standard deviations each.


class Axis(NamedTuple):
    """How to place nodes."""

    heavy_tailed: bool
    order: int
    jitter: Array | float = 0.0  # 1 moves every breakpoint that marks nothing, for a second opinion.
    marks: Array | None = None  # Standardised quantiles of the law, to use in place of the usual breakpoints.

    @property
    def few(self) -> bool:
        return self.order < 10

    def score_breaks(self, kinks: Array) -> Array:
        return jnp.concatenate(
            [jnp.asarray(_FEW_SCORE if self.few else SCORE_BREAKS, kinks.dtype) + self.jitter / 2, kinks]
        )

    def reach(self, like: Array) -> float:
        return float(-1.1 * np.log(epsilon(like))) if self.heavy_tailed else REACH

    def _straight(self, t: Array, mean: Array, spread: Array) -> Array:
        standard = (t - mean[..., None]) / spread[..., None]
        return jnp.arcsinh(standard) if self.heavy_tailed else standard

    def breaks(self, cuts: Array, window: Array | None = None) -> Array:
        """Sorted breakpoints, with `cuts` among them. All are in the variable in which the tails are exponential."""
        reach = self.reach(cuts)
        if self.marks is not None:
            ends = np.clip(_FAR_BREAKS, -reach, reach) + 0 * cuts.sum(-1, keepdims=True) if window is None else window
            own = jnp.concatenate([ends, jnp.clip(jnp.arcsinh(self.marks), ends[..., :1], ends[..., -1:])], -1)
            own = jnp.sort(own.astype(cuts.dtype))
        elif window is None:
            heavy_tailed, normal = (_FEW_HEAVY, _FEW_NORMAL) if self.few else (_HEAVY_BREAKS, _NORMAL_BREAKS)
            table = jnp.asarray(np.clip(heavy_tailed, -reach, reach) if self.heavy_tailed else normal, cuts.dtype)
            own = jnp.broadcast_to(table + 0.3 * self.jitter, (*cuts.shape[:-1], len(table)))
        else:
            low, high = jnp.split(jnp.clip(window, -reach, reach), 2, -1)
            even = jnp.linspace(0, 1, _WINDOW_PANELS + 1 + self.heavy_tailed, dtype=cuts.dtype) ** (
                1 + 0.2 * self.jitter
            )
            own = low + (high - low) * even
            if self.heavy_tailed:  # The window can be wide, and the panels must then widen away from the bulk.
                own = jnp.sinh(jnp.arcsinh(low) + (jnp.arcsinh(high) - jnp.arcsinh(low)) * even)
        inside = jnp.clip(cuts, own[..., :1], own[..., -1:])
        return jnp.sort(jnp.concatenate([own, inside], -1)) if cuts.shape[-1] else own

    def _breaks(self, mean: Array, spread: Array, cuts: Array, window: Array | None) -> Array:
        return self.breaks(*jax.tree.map(lambda t: self._straight(t, mean, spread), (cuts, window)))

    def nodes(
        self, mean: Array, spread: Array, cuts: Array, window: Array | None = None, *, cluster: bool = False
    ) -> tuple[Array, Array]:
        """Nodes (..., m) and their lengths, split at `cuts` (..., c), on the whole axis or within `window` (..., 2)."""
        mean, spread = lax.stop_gradient((mean, spread))
        order = self.order * 3 // 2 if cluster else self.order  # Nodes that crowd the ends leave fewer for the middle.
        u, lengths = panels(self._breaks(mean, spread, cuts, window), order, cluster=cluster)
        if self.heavy_tailed:
            u, lengths = jnp.sinh(u), lengths * jnp.cosh(u)
        return mean[..., None] + spread[..., None] * u, spread[..., None] * lengths

    def diameter(self, mean: Array, spread: Array, cuts: Array, radius: Array) -> tuple[Array, Array]:
        """`nodes` within ±`radius`, for the slices of a ball, whose size has a square root at the ends."""
        mean, spread, wider = lax.stop_gradient((mean, spread, 1.01 * radius))
        u = self._breaks(mean, spread, cuts, jnp.stack([-wider, wider]))
        return chord(
            0 * mean, radius, mean + spread * (jnp.sinh(u) if self.heavy_tailed else u), self.order, follow=True
        )[:2]
