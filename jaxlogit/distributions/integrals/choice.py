"""The cheapest rule that is exact for an integrand."""

from ...numerics.status import FitError
from ..base import Breakpoints
from ..rows import Rows
from .classes import NormalClasses
from .ellipse import ellipsoid_rule, trimmed_score_rule
from .line import score_rule, spoke_rule
from .sobol import sobol_rows


def normal_nodes(classes: NormalClasses, breakpoints: Breakpoints) -> Rows:
    params, _, _, degree, rule = breakpoints
    kinks = breakpoints.located_kinks(classes.root.dtype)
    linear, polynomial = params is not None and degree == 1, params is None and degree is not None
    edges = breakpoints.edges

    if not edges:
        whole = score_rule(classes, params, kinks) if linear else spoke_rule(classes)  # type: ignore[arg-type]
        if rule is None:
            return whole
        rough = sobol_rows(classes)  # Only the little that the rule takes away is integrated roughly.
        return whole.join(rough.scaled(rule.weights(rough) - 1))

    edge = edges[0]
    if len(edges) == 1 and edge.radii2 is not None and len(edge.radii2) == 1 and edge.bounded and classes.width <= 2:
        if linear and rule is not None and rule.hard:
            return trimmed_score_rule(classes, params, kinks, edge)  # type: ignore[arg-type]
        if polynomial and rule is None:
            return ellipsoid_rule(classes, edge)
    raise FitError(
        "There is no exact integral at the normal model for this estimator's weights or scatter estimate. "
        "Use a large sample instead: jaxlogit.Sample(*model.sample(n))."
    )
