"""The choice of the cheapest quadrature rule that suits an integrand, for one component of a population.

The integrand is described by its `Breakpoints`: the linear score along which it varies, the kinks in that score, and
the edge (ellipsoids or planes) on which it jumps or bends. The first of these cases that applies decides:

1. The component is one class with an elliptical law, there is no edge, and the integrand is a polynomial apart from a
   function of the score. A line of nodes or 2p spokes will do (`score_line.py`).
2. There are more than two classes (`rays.py`).
3. The edge consists of planes (`box.py`).
4. The edge is the union of two ellipsoids. Each centre gets `cylinder.py` for the points that are nearer to it.
5. The law is a user's density of two or three columns, and the edge has no curved surface (`grid.py`).
6. Anything else gets slices of equal score (`cylinder.py`).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...numerics.linalg import invert_lower
from ...numerics.status import FitError
from ..base import Breakpoints, Edge
from ..ellipsoids import by_class
from ..laws import Unimodal
from ..linear_rule import linear_scores
from .axis import PANEL_ORDER, Axis
from .box import box_rule
from .cylinder import cylinder_rule
from .grid import grid_rule
from .rays import MOST_DIMENSIONS, ray_rule, score_space_rule
from .score_line import score_rule, spoke_rule

# The nodes in a panel, by the number of columns. Each nested axis multiplies the total, so wider rules get fewer.
_ORDERS = {1: 20, 2: PANEL_ORDER, 3: 12, 4: 9, 5: 9, 6: 9}
_ORDER_BEYOND = 8  # For more columns than those.
_UNBOUNDED_BOX_ORDER = 6  # For planes in three columns without a bound, which make the most panels of all.
_GRID_ORDERS = {2: 12, 3: 7}

# An ellipsoid is endless in a column that it leaves out. It is given a length of one over this, in the law's spreads.
_ENDLESS = 1e-5
# How fast nodes slide as a score changes. For BY written by hand, the estimated error is then a few times the true one.
_SLIDE = 0.01


class ComponentRule(NamedTuple):
    """The quadrature rule for one integrand under one component of a population.

    Attributes:
        breakpoints: Where the integrand is not smooth.
        law: The component's law of x.
        labelled: Whether the component is one class. If not, the chance of each label varies smoothly with x.
        class_count: The number of classes.
    """

    breakpoints: Breakpoints
    law: Unimodal
    labelled: bool
    class_count: int = 2

    @property
    def edge(self) -> Edge:
        """The edge that the nodes follow. If the integrand has none, it is an `Edge` without parts."""
        return next(iter(self.breakpoints.edges), Edge())

    @property
    def is_simple(self) -> bool:
        """Whether a line or a few spokes will do."""
        has_many_scores = self.class_count > 2 and self.breakpoints.params is not None
        has_polynomial = self.breakpoints.degree is not None and not self.edge.parts and not has_many_scores
        return self.labelled and self.law.elliptical and has_polynomial

    @property
    def ray_dimensions(self) -> int:
        """For more than two classes, the number of coordinates that the rays cover."""
        scores = self.class_count - 1
        is_plain_loss = self.breakpoints.degree == 1 and not self.edge.parts
        return scores if is_plain_loss and scores <= MOST_DIMENSIONS < self.law.width else self.law.width

    @property
    def is_exact(self) -> bool:
        """Whether the rule is right to 1e-6 or better, so that its error need not be estimated."""
        if self.class_count > 2:  # Even where the fit is exact, its error rate or its efficiency may not be.
            return False
        is_known = self.law.elliptical and self.breakpoints.complete and self.edge.complete
        # A score that is not the true one, an edge and a steep change of label would meet in corners.
        has_corners = not self.labelled and bool(self.edge.parts) and self.breakpoints.params is not None
        has_corners &= not self.breakpoints.is_true_model
        return self.is_simple or (is_known and self.law.width <= 2 and not has_corners)

    def nodes(
        self, label: Array, kinks: Array, jitter: Array | float, label_params: Array | None
    ) -> tuple[Array, Array]:
        """Return nodes (m, p) and their probabilities (m,) under the law.

        Args:
            label: The class. It chooses the ellipsoid if each class has its own.
            kinks: The scores at which the integrand bends.
            jitter: 0 for the usual nodes, or another number for other nodes of the same quality.
            label_params: The intercept and slopes (p + 1,) of the logistic model that gives the labels, if one does.
        """
        law = self.law
        edge = self.edge
        params = self.breakpoints.params
        if self.is_simple:
            return spoke_rule(law) if params is None else score_rule(law, params, kinks)

        if self.class_count > 2:
            return self._rays(label, jitter, has_kinks=len(kinks) > 0)

        # The nodes follow the integrand's own score if it has one, and the labels then get further cuts.
        truth = label_params
        if params is None:
            params = label_params
            truth = None
        p = law.width
        axis = Axis(law.heavy_tailed, _panel_order(p, edge), jitter)
        linear = self.breakpoints.degree == 1

        def slices(centre: Array, whitener: Array, rival: Array | None = None) -> tuple[Array, Array]:
            return cylinder_rule(law, axis, params, kinks, edge, (centre, whitener), rival, linear=linear, truth=truth)

        def grid_or_slices(centre: Array, whitener: Array) -> tuple[Array, Array]:
            if law.landmarks is not None and p > 1 and edge.curve is None:
                return grid_rule(law, axis._replace(order=_GRID_ORDERS[p]), params, kinks, edge, (centre, whitener))
            return slices(centre, whitener)

        if not edge.parts:
            return grid_or_slices(law.centre, invert_lower(law.root))

        centres, whiteners = _invertible_ellipsoids(edge, law, self.class_count)
        if edge.planes is not None:
            rotation = jnp.stack([edge.turns[0], edge.turns[-1]])[label]
            return box_rule(law, axis, params, kinks, edge, (centres[label], rotation @ whiteners[label]))
        if not edge.union:
            return grid_or_slices(centres[label], whiteners[label])
        X, weights = jax.vmap(lambda centre, rival: slices(centre, whiteners[0], rival))(centres, centres[::-1])
        return X.reshape(-1, p), weights.ravel()

    def _rays(self, label: Array, jitter: Array | float, *, has_kinks: bool) -> tuple[Array, Array]:
        """Return the nodes and probabilities for more than two classes."""
        law = self.law
        edge = self.edge
        if edge.union or edge.planes is not None or edge.curve is not None:
            raise FitError(
                "At a population of more than two classes, each class can have only one ellipsoid to follow. Use a "
                "leverage rule with centres='pooled' or 'own'."
            )
        if self.ray_dimensions < law.width and self.breakpoints.params is not None:
            return score_space_rule(law, self.breakpoints.params, jitter, has_kinks=has_kinks)
        ellipsoid = law.centre, invert_lower(law.root)
        if edge.parts:
            centres, whiteners = _invertible_ellipsoids(edge, law, self.class_count)
            ellipsoid = centres[label], whiteners[label]
        return ray_rule(law, edge, ellipsoid, jitter, jitter * self._slide(), has_kinks=has_kinks)

    def _slide(self) -> Array | float:
        """Return zero, with a derivative in the params if the integrand may have kinks that nothing has located.

        Second derivatives on fixed nodes miss the motion of such a kink, and would miss it on other fixed nodes too.
        So the other nodes slide along their rays as the params change. That alters only what was missed, which then
        shows in the estimate of the error.
        """
        params = self.breakpoints.params
        if params is None or self.breakpoints.complete:
            return 0.0
        scores = linear_scores(params, lax.stop_gradient(self.law.centre + self.law.root.sum(1)))
        change = (scores - lax.stop_gradient(scores)) @ np.cos(np.arange(len(scores))).astype(scores.dtype)
        return _SLIDE * change


def _panel_order(p: int, edge: Edge) -> int:
    """Return the number of nodes in each panel, for p columns."""
    if p == 3 and edge.planes is not None and not edge.bounded:
        return _UNBOUNDED_BOX_ORDER
    return _ORDERS.get(p, _ORDER_BEYOND)


def _invertible_ellipsoids(edge: Edge, law: Unimodal, class_count: int) -> tuple[Array, Array]:
    """Return each class's centre (K, p) and whitener (K, p, p), with a tiny entry for each column that is left out."""
    centres, whiteners = by_class(edge.parts, class_count)
    left_out = jax.vmap(jnp.diagonal)(whiteners) == 0
    whiteners += jax.vmap(jnp.diag)(left_out * _ENDLESS / jnp.sqrt(jnp.diagonal(law.scatter)))
    return centres, whiteners
