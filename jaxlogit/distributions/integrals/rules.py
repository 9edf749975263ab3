"""The cheapest rule that suits an integrand, for one component of a population."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ...numerics.linalg import invert_lower
from ..base import Breakpoints, Edge
from ..ellipsoids import by_class
from ..laws import Unimodal
from .axis import PANEL_ORDER, Axis
from .box import box_rule
from .cylinder import cylinder_rule
from .grid import grid_rule
from .score_line import score_rule, spoke_rule

# Nodes in a panel, by the number of columns. Their count grows as that power.
_ORDERS, _ORDER_BEYOND = {1: 20, 2: PANEL_ORDER, 3: 12, 4: 9, 5: 9, 6: 9}, 8
_GRID_ORDERS = {2: 12, 3: 7}
_ENDLESS = 1e-5  # The precision, in the law's own units, that stands for a column which an ellipsoid leaves out.


class ComponentRule(NamedTuple):
    breakpoints: Breakpoints
    law: Unimodal
    labelled: bool  # The component is one class. If not, the labels vary smoothly with x.

    @property
    def edge(self) -> Edge:
        return next(iter(self.breakpoints.edges), Edge())

    @property
    def simple(self) -> bool:
        """Whether a line or a few spokes will do."""
        return self.labelled and self.law.elliptical and self.breakpoints.degree is not None and not self.edge.parts

    @property
    def exact(self) -> bool:
        """Whether the rule is right to 1e-6 or better, with no need for a second opinion."""
        known = self.law.elliptical and self.breakpoints.complete and self.edge.complete
        # A score that is not the true one, an edge and a steep change of label would meet in corners.
        corners = not self.labelled and bool(self.edge.parts) and self.breakpoints.params is not None
        corners &= not self.breakpoints.is_true_model
        return self.simple or (known and self.law.width <= 2 and not corners)

    def nodes(self, label: Array, kinks: Array, jitter: Array | float, guide: Array | None) -> tuple[Array, Array]:
        """Points and their probabilities under the law. `guide` holds the params that give the labels, if any do."""
        law, edge, params = self.law, self.edge, self.breakpoints.params
        if self.simple:
            return spoke_rule(law) if params is None else score_rule(law, params, kinks)
        p = law.width
        params, truth = (guide, None) if params is None else (params, guide)  # The slices follow `params`.
        unbounded_box = p == 3 and edge.planes is not None and not edge.bounded  # It has the most panels of all.
        order = 6 if unbounded_box else _ORDERS.get(p, _ORDER_BEYOND)
        axis, linear = Axis(law.heavy_tailed, order, jitter), self.breakpoints.degree == 1

        def about(centre: Array, whitener: Array) -> tuple[Array, Array]:
            if law.landmarks is not None and p > 1 and edge.curve is None:
                return grid_rule(law, axis._replace(order=_GRID_ORDERS[p]), params, kinks, edge, (centre, whitener))
            return cylinder_rule(law, axis, params, kinks, edge, (centre, whitener), linear=linear, truth=truth)

        if not edge.parts:
            return about(law.centre, invert_lower(law.root))

        centres, whiteners = by_class(edge.parts)
        left_out = jax.vmap(jnp.diagonal)(whiteners) == 0
        whiteners += jax.vmap(jnp.diag)(left_out * _ENDLESS / jnp.sqrt(jnp.diagonal(law.scatter)))
        if edge.planes is not None:
            turn = jnp.stack([edge.turns[0], edge.turns[-1]])[label]
            return box_rule(law, axis, params, kinks, edge, (centres[label], turn @ whiteners[label]))
        if not edge.union:
            return about(centres[label], whiteners[label])

        def piece(centre: Array, rival: Array) -> tuple[Array, Array]:
            return cylinder_rule(
                law, axis, params, kinks, edge, (centre, whiteners[0]), rival, linear=linear, truth=truth
            )

        X, weights = jax.vmap(piece)(centres, centres[::-1])
        return X.reshape(-1, p), weights.ravel()
