"""Choosing a cut-off: fit ML within ever narrower ones, until the fit describes the core."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.rows import Rows
from ...numerics import loops
from ...numerics.linalg import epsilon, factor
from ..descent import Descent
from ..losses import Deviance
from .selection import no_bound

# In units of the core's squared radius. Outliers do their harm from about twice the radius, and heavy tails reach four.
MULTIPLES = 16, 4, 2, 1
# On a large sample every real model is significantly wrong, so harm must also be this share of the core's deviance.
HARM = 0.04
# Trimming 1% of the rows must lower the core's deviance by this many percent. Bad leverage points repay that several
# times over, and a tail that the model merely fits less well does not.
PRICE = 0.5
# Harm beyond this multiple of what is allowed is no accident of a small sample.
GROSS = 2

EVERY_ROW, ATTACHED_ROWS = 0, 1  # The first two rungs.


def rungs(distance2: Array, attached: Array, core2: Array) -> tuple[Array, Array]:
    """A reach for each row and a limit for each rung: every row, the attached ones, then the cut-offs."""
    everything = no_bound(core2)
    limits = jnp.stack([everything, everything / 2, *(multiple * core2 for multiple in MULTIPLES)])
    return jnp.where(attached, distance2, everything), limits


def chance_level(df: Array | int) -> Array | float:
    """About the 95% quantile of χ², by the formula of Wilson and Hilferty."""
    variance = 2 / (9 * df)
    return df * (1 - variance + 1.645 * variance**0.5) ** 3


def _misfit(descent: Descent, core: Rows, coefficients: Array) -> tuple[Array, Array]:
    """The deviance of a fit on the core, and the score statistic: about how far a refit there would lower it."""
    objective = descent.objective(Deviance(), core)
    local, information = objective.both(coefficients, jnp.zeros_like(coefficients), jnp.array(False))
    # The core need not identify every coefficient. Its score is zero in such a direction, which then adds nothing.
    diagonal = jnp.diagonal(information)
    damping = jnp.where(diagonal > 0, epsilon(coefficients) ** 0.5 * diagonal, 1)
    whitened = factor(information + jnp.diag(damping)).whitener @ local.gradient
    return 2 * local.value, whitened @ whitened


class Choice(NamedTuple):
    rung: Array
    coefficients: Array  # The ML fit there.
    status: Array
    cost: Array  # Its harm to the core, plus the price of the rows that it trims.
    gross: Array  # Whether that harm is beyond doubt.


class _Climb(NamedTuple):
    best: Choice
    rung: Array  # The next one to try.
    price: Array  # Of all the rows.
    done: Array


def choose(descent: Descent, rows: Rows, size: Array, reach: Array, limits: Array, status: Array) -> Choice:
    """The best of the nested sets of rows `reach <= limits[rung]`, of which the last is the core.

    The weights of `rows` sum to one, and stand for `size` rows. `EVERY_ROW` is tried only if the attached rows
    have no fit.
    """

    def within(rung: Array | int) -> Rows:
        return rows.replace(weights=jnp.where(reach <= limits[rung], rows.weights, 0))

    core, attached = within(-1), within(ATTACHED_ROWS)
    trimmed = jnp.where(reach > limits[:, None], attached.weights, 0).sum(1)
    any_detached = (attached.weights < rows.weights).any()

    def attempt(old: _Climb) -> _Climb:
        coefficients, found = descent.run(Deviance(), within(old.rung), status)
        deviance, harm = _misfit(descent, core, coefficients)
        allowed = jnp.maximum(chance_level(descent.design.count) / size, HARM * deviance)
        first = old.rung <= ATTACHED_ROWS
        price = jnp.where(first, PRICE * deviance / core.weights.sum(), old.price)

        new = Choice(old.rung, coefficients, found, harm + price * trimmed[old.rung], harm > GROSS * allowed)
        better = first | ((found == 0) & (new.cost < old.best.cost))
        best = jax.tree.map(lambda a, b: jnp.where(better, a, b), new, old.best)

        narrower = (trimmed > trimmed[old.rung]) & (price * trimmed < best.cost)
        go_on = (found == 0) & (old.rung != EVERY_ROW) & (harm > allowed) & narrower.any()
        go_back = (found != 0) & (old.rung == ATTACHED_ROWS) & any_detached & (status == 0)
        following = jnp.where(go_back, EVERY_ROW, narrower.argmax()).astype(jnp.int32)
        return _Climb(best, following, price, ~(go_on | go_back))

    rung, zero, no = jnp.int32(ATTACHED_ROWS), jnp.zeros_like(size), jnp.array(False)
    blank = Choice(rung, jnp.zeros(descent.design.size, size.dtype), status, zero, no)
    return loops.while_loop(lambda climb: ~climb.done, attempt, _Climb(blank, rung, zero, no)).best
