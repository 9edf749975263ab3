"""Choosing the rows: fit ML to ever smaller sets of them, until the fit describes the core."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.rows import Rows
from ...numerics import loops
from ...numerics.linalg import epsilon, factor, squared_norms
from ...numerics.special import chance_level
from ..descent import LossMinimiser
from ..losses import Deviance
from .selection import no_bound

# In units of the core's squared radius. Outliers do their harm from about twice the radius, and heavy tails reach four.
MULTIPLES = 16, 4, 2, 1
# On a large sample every real model is significantly wrong, so harm must also be this share of the core's deviance.
HARM = 0.04
# Harm beyond this multiple of what is allowed is no accident of a small sample.
GROSS = 2
# The prices of leaving out a share s of the rows, as shares of the core's deviance. A detached group costs 0.1·s,
# since the gap is evidence against it already. Attached rows cost 5·s², so a few are cheap and a whole tail is dear.
GROUP_PRICE = 0.1
TRIMMING_PRICE = 5
# A cut-off may leave this share of the harm. Outliers take their harm with them, whereas a tail that the model
# fits badly loses its harm only a slice at a time.
HARM_LEFT = 0.25


class RowSet(enum.IntEnum):
    """The three widest sets of rows. One rung for each of the `MULTIPLES` follows them."""

    EVERY_ROW = 0
    WITHOUT_STRAYS = 1
    ATTACHED_ROWS = 2


def nested_sets(distance2: Array, detached: Array, stray: Array, core2: Array) -> tuple[Array, Array]:
    """List the sets of rows that the default estimator may keep, widest first.

    Args:
        distance2: Each row's squared distance from the core's centre.
        detached: Which rows lie beyond a gap.
        stray: Which of those are strays.
        core2: The core's squared radius.

    Returns:
        Each row's reach, and each rung's limit. A row is in a rung's set if its reach is at most the limit.
    """
    far = no_bound(core2)
    reach = jnp.where(stray, far, jnp.where(detached, far / 2, distance2))
    limits = jnp.stack([far, far / 2, far / 4, *(multiple * core2 for multiple in MULTIPLES)])
    return reach, limits


class _Misfit(NamedTuple):
    """How well a fit describes the core. Each figure is for rows whose weights sum to one."""

    deviance: Array
    harm: Array  # The score statistic: about how far a refit on the core would lower the deviance.
    allowed: Array  # The harm up to which the fit describes the core.


def _misfit(minimiser: LossMinimiser, core: Rows, size: Array, coefficients: Array) -> _Misfit:
    objective = minimiser.objective(Deviance(), core)
    local, information = objective.both(coefficients, jnp.zeros_like(coefficients), jnp.array(False))
    # The core need not identify every coefficient. Its score is zero in such a direction, which then adds nothing.
    diagonal = jnp.diagonal(information)
    damping = jnp.where(diagonal > 0, epsilon(coefficients) ** 0.5 * diagonal, 1)
    whitener = factor(information + jnp.diag(damping)).whitener
    whitened_score = whitener @ local.gradient

    # A coefficient is a degree of freedom as far as the rows determine it, and not the penalty or the damping.
    held = squared_norms(whitener) @ (minimiser.penalty.curvatures(minimiser.design) + damping)
    df = jnp.maximum(len(coefficients) - held, 1)
    deviance = 2 * local.value
    allowed = jnp.maximum(chance_level(df) / size, HARM * deviance)
    return _Misfit(deviance, whitened_score @ whitened_score, allowed)


class ChosenSet(NamedTuple):
    """A rung, and the ML fit to its rows."""

    row_set: Array
    coefficients: Array
    status: Array
    harm: Array
    gross: Array  # Whether that harm is beyond doubt.


class _Climb(NamedTuple):
    best: ChosenSet
    row_set: Array  # The next one to try.
    untrimmed: _Misfit  # That of the last fit without a cut-off. Prices and the harm left are measured by it.
    unfittable: Array  # Whether the rows have no fit without some detached ones.
    done: Array


def choose(
    minimiser: LossMinimiser, rows: Rows, size: Array, reach: Array, limits: Array, status: Array
) -> tuple[ChosenSet, Array]:
    """Go down the `nested_sets`, of which the last is the core, and take the one with the least harm plus price.

    The walk starts without the strays. It ends at the first fit that describes the core, or that does not exist.
    The strays come back only if the other rows have no fit.

    Args:
        descent: The settings of the ML fits.
        rows: The sample, with weights that sum to one.
        size: The number of rows that a test of significance may count on.
        reach: From `nested_sets`.
        limits: From `nested_sets`.
        status: If it is a failure, nothing is fitted.

    Returns:
        The choice, and whether it is ruined: its fit exists only through detached rows that do gross harm.
    """

    def within(row_set: Array | int) -> Rows:
        return rows.replace(weights=jnp.where(reach <= limits[row_set], rows.weights, 0))

    core = within(-1)
    row_sets = jnp.arange(len(limits), dtype=jnp.int32)
    left_out = jnp.where(reach > limits[:, None], rows.weights, 0).sum(1)
    strays = left_out[RowSet.WITHOUT_STRAYS]
    groups = jnp.minimum(left_out, left_out[RowSet.ATTACHED_ROWS]) - strays
    trimmed = jnp.maximum(left_out - left_out[RowSet.ATTACHED_ROWS], 0)
    relative_prices = (GROUP_PRICE * groups + TRIMMING_PRICE * trimmed**2) / core.weights.sum()

    def attempt(old: _Climb) -> _Climb:
        coefficients, found = minimiser.run(Deviance(), within(old.row_set), status)
        misfit = _misfit(minimiser, core, size, coefficients)
        new = ChosenSet(old.row_set, coefficients, found, misfit.harm, misfit.harm > GROSS * misfit.allowed)
        fitted = found == 0
        cuts_off = old.row_set > RowSet.ATTACHED_ROWS

        untrimmed = _either(fitted & ~cuts_off, misfit, old.untrimmed)
        prices = relative_prices * untrimmed.deviance
        eligible = fitted & (~cuts_off | (misfit.harm <= HARM_LEFT * untrimmed.harm))
        cheaper = new.harm + prices[new.row_set] < old.best.harm + prices[old.best.row_set]
        best = _either((old.row_set <= RowSet.WITHOUT_STRAYS) | (eligible & cheaper), new, old.best)

        # A narrower set is worth a fit only if its price alone does not rule it out.
        promising = (left_out > left_out[old.row_set]) & (prices < best.harm + prices[best.row_set])
        describes_core = eligible & (misfit.harm <= misfit.allowed)
        go_on = fitted & ~describes_core & (old.row_set != RowSet.EVERY_ROW) & promising.any()
        go_back = ~fitted & (old.row_set == RowSet.WITHOUT_STRAYS) & (strays > 0) & (status == 0)
        following = jnp.where(go_back, row_sets[RowSet.EVERY_ROW], row_sets[promising.argmax()])
        return _Climb(best, following, untrimmed, old.unfittable | (~fitted & ~cuts_off), ~(go_on | go_back))

    zero = jnp.zeros_like(size)
    no = jnp.array(False)
    start = row_sets[RowSet.WITHOUT_STRAYS]
    blank = ChosenSet(start, jnp.zeros(minimiser.design.size, size.dtype), status, zero, no)
    first = _Climb(blank, start, _Misfit(zero, zero, zero), no, no)
    last = loops.while_loop(lambda climb: ~climb.done, attempt, first)
    return last.best, last.unfittable & last.best.gross


def _either[T](condition: Array, if_true: T, if_false: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
