"""The one-dimensional rule from which the others are built: nodes along an axis, for a given mean and spread.

The axis is split into panels, and each panel gets the same number of Gauss-Legendre nodes. The ends of the panels are
called breaks. They come from two sources: a table that suits the density, and the `cuts`, which are the places where
the integrand jumps, bends or changes quickly. A `window` restricts the rule to an interval.

Panels are laid out in the "panel variable". For a normal law that is the standardised value (t − mean)/spread. For a
heavy-tailed law it is the asinh of that value, in which a power tail falls exponentially.

The rule gives each node a length, and the caller multiplies that by the density. Leading axes (...) hold many lines at
once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...numerics.linalg import epsilon
from ...numerics.quadrature import chord, panels

# The tables are asymmetric, so that no break falls on a kink of a symmetric model. Infinite ends stand for
# `Axis.reach`, which depends on the precision.
_NORMAL_BREAKS = np.array([-38.0, -8.03, -3.61, 0.107, 3.71, 8.11, 38.0])
_HEAVY_BREAKS = np.array([-np.inf, -15, -7.3, -3.9, -2.25, -1.07, 0.06, 1.13, 2.31, 4.1, 7.7, 16, np.inf])
SCORE_BREAKS = np.array([-19.1, -8.9, -3.05, 0.093, 2.95, 9.1, 18.9])  # Scores that resolve the logistic curve.

# Shorter tables serve many columns, where the choice of directions limits the accuracy to about 1e-3 in any case.
_COARSE_NORMAL_BREAKS = np.array([-6.1, -1.7, 1.8, 6.2])
_COARSE_HEAVY_BREAKS = np.array([-np.inf, -9, -3.1, -1.05, 1.1, 3.2, 9.2, np.inf])
_COARSE_SCORE_BREAKS = np.array([-4.1, 0.093, 3.9])
_COARSE_BELOW_ORDER = 10

# These lie beyond a density's quantiles. The panels there show only whether the integral exists.
_FAR_BREAKS = np.array([-np.inf, -16, 16, np.inf])

PANEL_ORDER = 14  # With the full tables, this many nodes in a panel give second derivatives to 1e-8.
REACH = 7.6  # The normal density is negligible beyond this many standard deviations.
_WINDOW_PANELS = 3  # Within ±REACH, each is then at most about five standard deviations long.


class Axis(NamedTuple):
    """The settings by which nodes are placed along an axis.

    Attributes:
        heavy_tailed: Whether the density may fall as slowly as a power.
        order: The number of nodes in each panel.
        jitter: 0 for the usual nodes. Another value moves the breaks that mark no kink. That gives other nodes of the
            same quality, from which the error of an integral is estimated.
        quantiles: Standardised quantiles of a heavy-tailed law, to use as breaks in place of a table.
    """

    heavy_tailed: bool
    order: int
    jitter: Array | float = 0.0
    quantiles: Array | None = None

    @property
    def is_coarse(self) -> bool:
        """Whether the panels have so few nodes that the shorter tables are used."""
        return self.order < _COARSE_BELOW_ORDER

    def score_breaks(self, kinks: Array) -> Array:
        """Return the scores at which to cut a function of the score: a table for the logistic curve, and its kinks."""
        table = jnp.asarray(_COARSE_SCORE_BREAKS if self.is_coarse else SCORE_BREAKS, kinks.dtype)
        return jnp.concatenate([table + self.jitter / 2, kinks])

    def reach(self, like: Array) -> float:
        """Return the panel variable beyond which the density counts as zero, at the precision of `like`."""
        return float(-1.1 * np.log(epsilon(like))) if self.heavy_tailed else REACH

    def nodes(
        self, mean: Array, spread: Array, cuts: Array, window: Array | None = None, *, cluster: bool = False
    ) -> tuple[Array, Array]:
        """Place nodes on each of some lines.

        Args:
            mean: The law's mean (...) on each line. Like the spread, it only guides the nodes and has no derivative.
            spread: The law's spread (...) on each line.
            cuts: Places (..., c) at which a panel must end, in any order.
            window: The ends (..., 2) of the interval to cover, or None for the whole line.
            cluster: Whether to crowd the nodes towards the breaks, where the integrand behaves like a square root.

        Returns:
            The nodes (..., m), and the length (..., m) that each stands for.
        """
        mean, spread = lax.stop_gradient((mean, spread))
        order = self.order * 3 // 2 if cluster else self.order  # Nodes that crowd the ends leave fewer for the middle.
        u, lengths = panels(self._breaks_for_law(mean, spread, cuts, window), order, cluster=cluster)
        if self.heavy_tailed:
            standardised = jnp.sinh(u)
            lengths = lengths * jnp.cosh(u)
        else:
            standardised = u
        return mean[..., None] + spread[..., None] * standardised, spread[..., None] * lengths

    def diameter(self, mean: Array, spread: Array, cuts: Array, radius: Array) -> tuple[Array, Array]:
        """Return nodes and lengths as `nodes` does, on the diameter of a ball from −radius to radius.

        The slices of a ball shrink like a square root at both ends. The substitution in `chord` removes that.
        """
        mean, spread, beyond = lax.stop_gradient((mean, spread, 1.01 * radius))  # `chord` clips to the true ends.
        u = self._breaks_for_law(mean, spread, cuts, jnp.stack([-beyond, beyond]))
        standardised = jnp.sinh(u) if self.heavy_tailed else u
        nodes, lengths, _ = chord(0 * mean, radius, mean + spread * standardised, self.order, follow=True)
        return nodes, lengths

    def breaks(self, cuts: Array, window: Array | None = None) -> Array:
        """Return the sorted breaks (..., b), with the `cuts` among them. All are values of the panel variable."""
        if self.quantiles is not None:
            own = self._quantile_breaks(self.quantiles, cuts, window)
        elif window is None:
            own = self._table_breaks(cuts)
        else:
            own = self._window_breaks(window, like=cuts)
        if not cuts.shape[-1]:
            return own
        # A cut beyond the ends makes a panel of length zero, so the number of nodes does not depend on the values.
        inside = jnp.clip(cuts, own[..., :1], own[..., -1:])
        return jnp.sort(jnp.concatenate([own, inside], -1))

    def _breaks_for_law(self, mean: Array, spread: Array, cuts: Array, window: Array | None) -> Array:
        """Return `breaks`, for cuts and a window that are given in the axis's own units."""

        def panel_variable(t: Array) -> Array:
            standardised = (t - mean[..., None]) / spread[..., None]
            return jnp.arcsinh(standardised) if self.heavy_tailed else standardised

        return self.breaks(*jax.tree.map(panel_variable, (cuts, window)))

    def _quantile_breaks(self, quantiles: Array, cuts: Array, window: Array | None) -> Array:
        """Return the quantiles as breaks, between the ends of the window or of the whole line."""
        ends: Array | np.ndarray
        if window is None:
            reach = self.reach(cuts)
            ends = np.clip(_FAR_BREAKS, -reach, reach) + 0 * cuts.sum(-1, keepdims=True)  # One row for each line.
        else:
            ends = window
        inside = jnp.clip(jnp.arcsinh(quantiles), ends[..., :1], ends[..., -1:])
        return jnp.sort(jnp.concatenate([ends, inside], -1).astype(cuts.dtype))

    def _table_breaks(self, cuts: Array) -> Array:
        """Return the table of breaks for the whole line, once for each line that has `cuts`."""
        if self.heavy_tailed:
            reach = self.reach(cuts)
            table = np.clip(_COARSE_HEAVY_BREAKS if self.is_coarse else _HEAVY_BREAKS, -reach, reach)
        else:
            table = _COARSE_NORMAL_BREAKS if self.is_coarse else _NORMAL_BREAKS
        moved = jnp.asarray(table, cuts.dtype) + 0.3 * self.jitter
        return jnp.broadcast_to(moved, (*cuts.shape[:-1], len(table)))

    def _window_breaks(self, window: Array, like: Array) -> Array:
        """Return breaks that divide the part of the window in which there is any density."""
        reach = self.reach(like)
        low, high = jnp.split(jnp.clip(window, -reach, reach), 2, -1)
        count = _WINDOW_PANELS + 1 + self.heavy_tailed
        fractions = jnp.linspace(0, 1, count, dtype=like.dtype) ** (1 + 0.2 * self.jitter)
        if self.heavy_tailed:  # The window can be wide, and the panels must then widen away from the bulk.
            return jnp.sinh(jnp.arcsinh(low) + (jnp.arcsinh(high) - jnp.arcsinh(low)) * fractions)
        return low + (high - low) * fractions
