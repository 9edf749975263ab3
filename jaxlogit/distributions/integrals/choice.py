"""The cheapest rule that is exact for an integrand."""

from ...numerics.status import FitError
from ..base import Breakpoints, under
from ..rows import Rows
from .classes import NormalClasses
from .cylinder import MAX_POLAR_WIDTH, cylinder_rule
from .ellipse import ellipsoid_rule, trimmed_score_rule
from .line import score_rule, spoke_rule
from .sobol import sobol_rows


def normal_nodes(classes: NormalClasses, breakpoints: Breakpoints) -> Rows:
    params, _, _, degree, rule = breakpoints
    kinks, edges = breakpoints.located_kinks(classes.root.dtype), breakpoints.edges
    score = params if degree == 1 else None  # If given, the integrand is a function of it times (1, x).
    polynomial = params is None and degree is not None

    if not edges:
        if score is not None:
            whole = score_rule(classes, score, kinks)
        else:
            whole = spoke_rule(classes) if polynomial else cylinder_rule(classes, params, kinks, None)
        if rule is None:
            return whole
        rough = sobol_rows(classes)  # Only the little that the rule takes away is integrated roughly.
        return whole.join(rough.scaled(rule.weights(rough) - 1))

    edge, *others = edges
    if others or edge.radii2 is None:
        raise _no_rule("a region, the MCD, Rocke's M, CUBIF or Bednarski's score")
    if len(edge.radii2) == 1 and edge.bounded and classes.width <= 2:
        if score is not None and rule is not None and rule.hard:
            return trimmed_score_rule(classes, score, kinks, edge)
        if polynomial and rule is None:
            return ellipsoid_rule(classes, edge)
    if classes.width > MAX_POLAR_WIDTH:
        raise _no_rule(f"this use of a scatter estimate in more than {MAX_POLAR_WIDTH} columns")
    if edge.union:
        raise _no_rule("these weights about two centres")
    return under(rule, cylinder_rule(classes, params, kinks, edge))


def _no_rule(what: str) -> FitError:
    return FitError(
        f"There is no exact integral at the normal model for {what}. "
        "Use a large sample instead: jaxlogit.Sample(*model.sample(n))."
    )
