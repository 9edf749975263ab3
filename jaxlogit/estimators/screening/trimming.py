"""The last step of the screening: fit maximum likelihood (ML) to nested sets of rows, and choose one of the sets.

The earlier steps (see `rule.py`) have sorted the rows into kinds. A row is *detached* if a gap parts it from the rest,
and *attached* otherwise. *Strays* are detached rows that are few, and the other detached rows form *groups*. The *core*
is the attached rows within a certain distance, the core's radius. The nested sets are, from the widest:

    0       every row
    1       the rows without the strays
    2       the attached rows
    3 to 6  the attached rows within a *cut-off*: 16, 4, 2 and 1 times the core's squared radius. Set 6 is the core.

The *harm* of a fit says how much worse it describes the core than a fit to the core alone would (`harm.py`). The
*price* of a set grows with the share of the rows that it leaves out. Set 1 is fitted first, and usually its harm is
small and it is chosen. If not, narrower sets are fitted until the harm is small, and the one with the least harm plus
price is chosen.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.rows import Rows
from ...numerics import loops
from ..descent import LossMinimiser
from ..logistic_losses import Deviance
from . import harm
from .gaps import no_bound
from .harm import Misfit
from .pilot import Pilot

# The cut-offs, in units of the core's squared radius. Outliers do their harm from about twice the radius, and heavy
# tails reach four times.
CUTOFF_MULTIPLES = 16, 4, 2, 1
# Harm is gross if it is over this multiple of what counts as small. It is then no accident of a small sample.
GROSS_HARM_MULTIPLE = 2
# Leaving out a share s of the rows as detached groups costs this times s, in units of the core's deviance. That is
# little, since the gap is evidence against them already.
GROUP_PRICE = 0.1
# Leaving out a share s by a cut-off costs this times s², so a few rows are cheap and a whole tail is dear.
CUTOFF_PRICE = 5
# A cut-off may be chosen only if it leaves at most this share of the harm. Outliers take their harm with them, whereas
# a tail that the model fits badly loses its harm only a slice at a time.
MOST_HARM_LEFT = 0.25


class RowSet(enum.IntEnum):
    """The indices of the three widest sets of rows. One set for each of the `CUTOFF_MULTIPLES` follows them."""

    EVERY_ROW = 0
    WITHOUT_STRAYS = 1
    ATTACHED_ROWS = 2


class NestedSets(NamedTuple):
    """The sets of rows that may be kept. A row is in a set if its remoteness is at most the set's limit.

    Attributes:
        remoteness: Shape (n,). For an attached row it is the squared distance. For the others it is a huge number,
            which is larger for a stray than for a row of a group.
        limits: One for each set, widest first. For a set with a cut-off, it is that cut-off.
    """

    remoteness: Array
    limits: Array

    def members(self, row_set: Array | int) -> Array:
        """Mark the rows (n,) of the set with this index."""
        return self.remoteness <= self.limits[row_set]


def nested_sets(distance2: Array, detached: Array, stray: Array, core_radius2: Array) -> NestedSets:
    """List the sets of rows that the default estimator may keep, widest first.

    Args:
        distance2: Each row's squared distance (n,) from the nearest centre of the core.
        detached: Which rows (n,) lie beyond a gap.
        stray: Which rows (n,) are strays.
        core_radius2: The core's squared radius.
    """
    huge = no_bound(core_radius2)
    remoteness = jnp.where(detached, huge / 2, distance2)
    remoteness = jnp.where(stray, huge, remoteness)
    cutoffs = [multiple * core_radius2 for multiple in CUTOFF_MULTIPLES]
    return NestedSets(remoteness, limits=jnp.stack([huge, huge / 2, huge / 4, *cutoffs]))


def _relative_prices(left_out: Array, core: Rows) -> Array:
    """Price each set in units of the core's deviance, given the share of the rows that it leaves out. Strays are free.

    The prices are divided by the core's share of the rows, since `Misfit.deviance` is per row of the whole sample.
    """
    strays = left_out[RowSet.WITHOUT_STRAYS]
    detached = left_out[RowSet.ATTACHED_ROWS]
    in_groups = jnp.minimum(left_out, detached) - strays
    beyond_cutoff = jnp.maximum(left_out - detached, 0)
    return (GROUP_PRICE * in_groups + CUTOFF_PRICE * beyond_cutoff**2) / core.weights.sum()


class ChosenSet(NamedTuple):
    """One of the nested sets, and the ML fit to its rows."""

    row_set: Array  # Its index.
    coefficients: Array
    status: Array  # That of the fit.
    harm: Array
    harm_is_gross: Array


class _Search(NamedTuple):
    best: ChosenSet
    next_set: Array
    before_cutoffs: Misfit  # That of the last fit without a cut-off. Prices and the harm left are measured by it.
    some_fit_failed: Array  # Whether a set without a cut-off had no fit.
    done: Array


def choose(
    minimiser: LossMinimiser, rows: Rows, size: Array, sets: NestedSets, status: Array, pilot: Pilot | None = None
) -> tuple[ChosenSet, Array]:
    """Fit ever narrower sets of rows, and choose the one with the least harm plus price.

    The search starts with the rows without the strays. It ends at the first fit whose harm is small, or that does not
    exist, or once no narrower set could win. The strays come back only if the other rows have no fit.

    Args:
        minimiser: What makes the ML fits. It holds their design and their penalty.
        rows: The sample, with weights that sum to one.
        size: The number of rows that a test of significance may count on.
        sets: The nested sets of those rows.
        status: If it is a failure, nothing is fitted.
        pilot: With a lasso, the pilot fit.

    Returns:
        The chosen set, and whether its fit is ruined. That means that the fit does gross harm, and exists only through
        detached rows.
    """

    def rows_of(row_set: Array | int) -> Rows:
        return rows.replace(weights=jnp.where(sets.members(row_set), rows.weights, 0))

    core = rows_of(-1)
    start = None if pilot is None else pilot.coefficients
    indices = jnp.arange(len(sets.limits), dtype=jnp.int32)
    left_out = jnp.where(sets.remoteness > sets.limits[:, None], rows.weights, 0).sum(1)
    stray_share = left_out[RowSet.WITHOUT_STRAYS]
    relative_prices = _relative_prices(left_out, core)

    def try_next_set(old: _Search) -> _Search:
        row_set = old.next_set
        coefficients, fit_status = minimiser.run(Deviance(), rows_of(row_set), status, start)
        misfit = harm.misfit(minimiser, core, size, coefficients, pilot)
        harm_is_gross = misfit.harm > GROSS_HARM_MULTIPLE * misfit.allowed
        candidate = ChosenSet(row_set, coefficients, fit_status, misfit.harm, harm_is_gross)
        has_fit = fit_status == 0
        has_cutoff = row_set > RowSet.ATTACHED_ROWS

        # Decide whether this set is the best so far. The two widest have no rival when they are tried.
        before_cutoffs = _either(has_fit & ~has_cutoff, misfit, old.before_cutoffs)
        prices = relative_prices * before_cutoffs.deviance
        removes_enough_harm = misfit.harm <= MOST_HARM_LEFT * before_cutoffs.harm
        eligible = has_fit & (~has_cutoff | removes_enough_harm)
        cheaper = candidate.harm + prices[row_set] < old.best.harm + prices[old.best.row_set]
        unrivalled = row_set <= RowSet.WITHOUT_STRAYS
        best = _either(unrivalled | (eligible & cheaper), candidate, old.best)

        # Decide which set comes next. A narrower one is worth a fit only if its price alone does not rule it out.
        promising = (left_out > left_out[row_set]) & (prices < best.harm + prices[best.row_set])
        harm_is_small = eligible & (misfit.harm <= misfit.allowed)
        go_narrower = has_fit & ~harm_is_small & (row_set != RowSet.EVERY_ROW) & promising.any()
        restore_strays = ~has_fit & (row_set == RowSet.WITHOUT_STRAYS) & (stray_share > 0) & (status == 0)
        return _Search(
            best=best,
            next_set=jnp.where(restore_strays, indices[RowSet.EVERY_ROW], indices[promising.argmax()]),
            before_cutoffs=before_cutoffs,
            some_fit_failed=old.some_fit_failed | (~has_fit & ~has_cutoff),
            done=~(go_narrower | restore_strays),
        )

    zero = jnp.zeros_like(size)
    false = jnp.array(False)
    first_set = indices[RowSet.WITHOUT_STRAYS]
    placeholder = ChosenSet(first_set, jnp.zeros(minimiser.design.size, size.dtype), status, zero, false)
    first = _Search(placeholder, first_set, Misfit(zero, zero, zero), some_fit_failed=false, done=false)
    last = loops.while_loop(lambda search: ~search.done, try_next_set, first)
    return last.best, last.some_fit_failed & last.best.harm_is_gross


def _either[T](condition: Array, if_true: T, if_false: T) -> T:
    """Choose between two pytrees by a traced condition."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
