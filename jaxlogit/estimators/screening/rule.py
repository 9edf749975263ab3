"""The screening as a whole: the stage by which the default estimator `robust()` chooses the rows that it fits.

It uses these terms, which docs/default.md explains at length.

- A row is *detached* if a *gap*, an almost empty range, parts it from the rest. The gap may be in one column, or in the
  row's robust distance from the nearest class centre. Any other row is *attached*.
- *Strays* are detached rows that are few. The other detached rows form *groups*.
- The *core* is the attached rows within a certain distance, the *core's radius*.
- The *harm* of a fit says how much worse it describes the core than a fit to the core alone would.

The screening first surveys the rows. It finds the detached cells (`columns.py`), then the location and scatter of the
rows that have none (`core.py`), then the rows that are detached in the distance, and last the core's radius.

It then fits maximum likelihood (ML) to nested sets of rows, and chooses one by its harm (`trimming.py`). The strays are
dropped. Groups, and attached rows beyond a cut-off, are dropped only if they harm the core. The result is a region of x
(`selection.py`). A small change of the data leaves the choice as it is, so the stage has no unknowns or equations.
"""

from typing import Any, NamedTuple, NoReturn, Self

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.base import Distribution
from ...distributions.ellipsoids import FAR, Ellipsoids
from ...distributions.empirical import Empirical
from ...distributions.rows import Rows
from ...numerics.blocks import map_blocks
from ...numerics.pytree import tuning
from ...numerics.special import ChiSquare
from ...numerics.status import FitError, Status, first_failure, require, zero_if_invalid
from ...numerics.ties import Ranges, continuous_columns
from ...numerics.weighted import as_one_block, quantile, total_weight
from ..decisions import Reason, RowDecisions
from ..descent import LossMinimiser
from ..interfaces import Paddable, Penalised, Reducible, WeightsRows
from ..penalty import NO_PENALTY, Penalty
from ..scatter.stage import ScatterStage, require_few_scatter_columns
from ..sparse_descent import minimiser_for
from ..stage import Equations, Found, Results, Stage, Task
from . import trimming
from .columns import Bounds, ColumnSummary, describe_columns
from .core import concentrate, with_margin
from .gaps import Gaps, find_gaps
from .pilot import Pilot, fit_pilot
from .selection import KeptRegion
from .trimming import RowSet

# The rows beyond a gap are strays if they are at most this share of the weight. Slips and codes are seldom more, and a
# top dose or a second group is seldom less.
STRAY_SHARE = 0.06
# In a small sample, up to two rows are strays too. The half keeps rounding from deciding.
STRAY_ROWS = 2.5
# A gap in the distance runs from some squared distance to this multiple of it. The farthest row of a normal sample is
# almost never so far beyond the others.
DISTANCE_GAP_RATIO = 3
# The core holds at least this share of each class, however widely that class is spread. With only half, a diffuse class
# around a compact one would be trimmed away.
CLASS_SHARE_IN_CORE = 0.6
# A gap leaves at least this share of each class attached. Otherwise it is the class itself that lies far out.
CLASS_SHARE_ATTACHED = 0.1
# In a column that the robust distance leaves out, such as a mostly constant one, the core reaches this many spreads.
# That is about the χ² cut-off of a normal tail, and no multiple of it in use is a whole number, on which counts tie.
CORE_SPREADS = 2.1
# With a lasso and more columns than this, the robust distance ignores correlations, which such data seldom have the
# rows to estimate. A clean row then often has some cell beyond a gap, so only the columns that the pilot uses are
# searched.
MANY_COLUMNS = 200


class _Survey(NamedTuple):
    """Where the n rows lie in their p columns, before any fit.

    Attributes:
        columns: Each column's median, spread and gaps.
        ellipsoids: The core's centres and scatter, which define the robust distance.
        gaps: The gaps in the squared robust distance.
        unit: Shape (p,). In a column that the ellipsoids leave out, a cell this far from the median counts as a
            distance of 1. It is infinite for the columns that need no such distance of their own.
        distance2: Shape (n,). The larger of a row's squared distances by the ellipsoids and by `unit`.
        core_radius2: The core's squared radius, in that distance.
        detachment: Shape (n,). The `Reason` for which a row is detached, or `KEPT` if it is attached.
        detached_column: Shape (n,). The column of a row's detached cell, or 0 if it has none.
        stray: Shape (n,). Whether a row is a stray.
        status: That of the scatter estimate.
        pilot: With a lasso, the pilot fit. The robust distance is then at least that along its scores.
    """

    columns: ColumnSummary
    ellipsoids: Ellipsoids
    gaps: Gaps
    unit: Array
    distance2: Array
    core_radius2: Array
    detachment: Array
    detached_column: Array
    stray: Array
    status: Array
    pilot: Pilot | None

    def region(self, row_set: Array, cutoff2: Array, ml_fit: Array) -> KeptRegion:
        """Describe one of the nested sets of rows as a region of x.

        Args:
            row_set: The index of the set: see `trimming.py`.
            cutoff2: Its limit on `distance2`, which is huge if it has no cut-off.
            ml_fit: The coefficients of ML on its rows.
        """
        # A set that keeps the groups ends at the gaps before the strays. Any narrower one ends at the first gaps.
        keeps_groups = row_set < RowSet.ATTACHED_ROWS
        box = Bounds(*jnp.where(keeps_groups, jnp.stack(self.columns.not_stray), jnp.stack(self.columns.attached)))
        gap2 = jnp.where(keeps_groups, self.gaps.stray, self.gaps.detached)

        # In a column that the ellipsoids leave out, the cut-off narrows the box.
        half_width = self.unit * jnp.sqrt(cutoff2)
        region = KeptRegion(
            low=jnp.maximum(box.low, self.columns.centre - half_width),
            high=jnp.minimum(box.high, self.columns.centre + half_width),
            ellipsoids=self.ellipsoids,
            cutoff2=jnp.minimum(cutoff2, gap2),
            ml_fit=ml_fit,
            pilot=self.pilot,
        )
        keeps_all = row_set == RowSet.EVERY_ROW
        return region.without_bounds(low=keeps_all, high=keeps_all, distance=keeps_all)

    def decisions(self, kept: Array) -> RowDecisions:
        """Give weight 1 to the rows that the mask `kept` (n,) marks, and to each other row its reason."""
        is_attached = self.detachment == Reason.KEPT
        reasons_if_dropped = jnp.where(is_attached, jnp.int8(Reason.BEYOND_CUTOFF), self.detachment)
        reasons = jnp.where(kept, jnp.int8(Reason.KEPT), reasons_if_dropped)
        return RowDecisions(kept.astype(self.core_radius2.dtype), reasons, self.detachment, self.detached_column)


class ScreeningRoot(Found):
    """What the screening found. It has no unknowns.

    Its status is also a failure if the ML fit exists only through detached rows that do gross harm.

    Attributes:
        region: The values of x that are kept, or None if the distribution needed no screening.
    """

    region: KeptRegion | None

    @property
    def ellipsoids(self) -> tuple[Ellipsoids, ...]:
        return () if self.region is None else (self.region.ellipsoids,)


class Screening(Stage[ScreeningRoot, tuple[()]], WeightsRows, Penalised, Reducible, Paddable):
    """The stage that chooses the rows that `robust()` keeps. Its result is a `KeptRegion`, or None to keep everything.

    Attributes:
        cutoff: The level of the χ² quantile that is the core's squared radius, unless a class needs a wider one.
        breakdown: The share of the rows that is left out while the core's location and scatter are estimated.
        scatter: Another estimator of that location and scatter, or None for the one in `core.py`.
        penalty: The penalty of the ML fits.
    """

    cutoff: Array | float = tuning(0, 1, default=0.975)
    breakdown: Array | float = tuning(0, 0.5, ends="(]", default=0.25)
    scatter: ScatterStage | None = None
    penalty: Penalty = NO_PENALTY

    conditional = False
    converges = True

    @property
    def hard(self) -> bool:
        return True

    def search(self, task: Task) -> ScreeningRoot:
        if task.distribution.has_no_gaps and self.penalty.is_absent:
            # At such a model nothing is detached, and the fit to all of it is also the fit to its core.
            return ScreeningRoot((), task.status, region=None, exact=True)
        found, _ = self._screen(task.sample, minimiser_for(task.design, self.penalty, task.warm_start), task.status)
        return found

    def equations(self, found: ScreeningRoot, unknowns: tuple[()], earlier: Results) -> Equations:
        return Equations(result=found.region, total=lambda rows: ())

    def theta(self, result: KeptRegion | None) -> NoReturn:
        raise FitError("The screening only chooses rows, so it has no influence function. See Fit.set_aside().")

    def first_fit(self, task: Task, minimiser: LossMinimiser) -> tuple[Array, Array, Array]:
        """Fit ML to the kept rows, as the start of another estimator.

        Returns:
            The coefficients, their status, and each row's weight (n,). If the screening failed, every weight is 1.
        """
        screening = self.replace(penalty=minimiser.penalty)
        found, ml_status = screening._screen(task.sample, minimiser, task.status)
        assert found.region is not None and found.decisions is not None
        return found.region.ml_fit, ml_status, jnp.where(found.status == 0, found.decisions.weights, 1)

    def with_lasso(self, lasso: Any) -> Self:
        return self.replace(penalty=self.penalty.replace(lasso=lasso))

    def input_status(self, distribution: Distribution) -> Array:
        return super().input_status(distribution) if self.scatter is None else self.scatter.input_status(distribution)

    @property
    def can_be_reduced(self) -> bool:
        return self.penalty.is_absent

    @property
    def accepts_padding(self) -> bool:
        return self.penalty.is_uniform and (self.scatter is None or self.scatter.accepts_padding)

    def _has_many_columns(self, p: int) -> bool:
        """Return whether p columns count as many: see `MANY_COLUMNS`."""
        return self.penalty.has_lasso and self.scatter is None and p > MANY_COLUMNS

    def _screen(self, sample: Empirical, minimiser: LossMinimiser, status: Array) -> tuple[ScreeningRoot, Array]:
        """Survey the rows and choose a set of them. No fit is made if `status` is a failure already.

        Returns:
            What was found, and the status of the chosen set's ML fit. That one ignores whether the fit does gross harm.
        """
        if not self._has_many_columns(sample.width):
            require_few_scatter_columns(sample.width)
        survey = self._survey(sample, minimiser, status)
        detached = survey.detachment != Reason.KEPT
        sets = trimming.nested_sets(survey.distance2, detached, survey.stray, survey.core_radius2)
        status_before_fits = first_failure(status, survey.status)
        choice, ruined = trimming.choose(
            minimiser, sample.probabilities(), sample.effective_size, sets, status_before_fits, survey.pilot
        )
        final_status = first_failure(choice.status, require(~ruined, Status.NO_FINITE_FIT))

        # After a failure, the error message describes the rows that have no fit. They are the next narrower set.
        row_set = jnp.where(final_status == 0, choice.row_set, choice.row_set + 1)
        region = survey.region(row_set, sets.limits[row_set], choice.coefficients)
        if sample.continuous:
            region = region.open_ended(sample.rows)
        decisions = survey.decisions(sets.members(row_set))
        return ScreeningRoot((), final_status, region, decisions=decisions), choice.status

    def _survey(self, sample: Empirical, minimiser: LossMinimiser, status: Array) -> _Survey:
        """Find the detached cells, the core of the other rows, the rows that are detached from it, and its radius."""
        measured = sample.measured()  # With a formula, it holds the variables behind the columns.
        rows = measured.rows
        p = sample.width
        stray_weight = sample.size * jnp.maximum(STRAY_SHARE, STRAY_ROWS / sample.effective_size)

        # Look for gaps in each column. A row's first detached cell is in column p if it has none, and likewise a stray.
        columns = describe_columns(rows, stray_weight)
        has_many_columns = self._has_many_columns(p)
        first_detached, first_stray = columns.with_gaps_only_in(not has_many_columns).first_detached_and_stray(rows.X)
        without_detached_cells = rows.scaled(first_detached == p)

        ellipsoids, radius2, scatter_status = self._locate_core(measured.with_rows(without_detached_cells), columns)
        robust_d2 = map_blocks(ellipsoids.distances2, rows.X, p)

        # With a lasso, a row is also as far out as its score under a pilot fit is.
        pilot = None
        if self.penalty.has_lasso:
            is_central = robust_d2 <= _widened_to_hold(CLASS_SHARE_IN_CORE, robust_d2, without_detached_cells, radius2)
            central = sample.probabilities().scaled(is_central & (first_detached == p))
            own_columns = columns if sample.variables is None else describe_columns(sample.rows, stray_weight)
            pilot = fit_pilot(minimiser, central, own_columns, radius2, first_failure(status, scatter_status))
            robust_d2 = jnp.maximum(robust_d2, map_blocks(pilot.distances2, sample.rows.X, p))
            if has_many_columns:
                columns = columns.with_gaps_only_in(pilot.uses(sample.variables))
                first_detached, first_stray = columns.first_detached_and_stray(rows.X)

        # Look for gaps in the robust distance. The stray cells are known already, and must not bridge a gap.
        start = _widened_to_hold(CLASS_SHARE_ATTACHED, robust_d2, without_detached_cells, radius2)
        distances = as_one_block(robust_d2, rows.weights * (first_stray == p))

        def weight_beyond(bound: Array) -> Array:
            return total_weight(distances, lambda d2: d2 > bound)

        gaps = find_gaps(weight_beyond, start, DISTANCE_GAP_RATIO, stray_weight)

        # Give each row its reason. A cell comes before the distance, and a stray is blamed only on a stray cell.
        stray = (first_stray < p) | (robust_d2 > gaps.stray)
        blamed_column = jnp.where(stray, first_stray, first_detached)
        detachment = jnp.where(robust_d2 > gaps.detached, jnp.int8(Reason.DETACHED_ROW), jnp.int8(Reason.KEPT))
        detachment = jnp.where(blamed_column < p, jnp.int8(Reason.DETACHED_CELL), detachment)

        # A column that is not continuous is missing from the robust distance, but still needs a cut-off. So it gets a
        # distance of its own, which reaches the χ² radius at `CORE_SPREADS`.
        allowed = True if measured.distance_columns is None else measured.distance_columns
        has_own_distance = (ellipsoids.dims == 0) & allowed
        unit = jnp.where(has_own_distance, CORE_SPREADS * columns.spread / jnp.sqrt(radius2), jnp.inf)
        cell_d2 = map_blocks(lambda X: _farthest_cells(X, columns.centre, unit), rows.X, p)
        distance2 = jnp.maximum(robust_d2, cell_d2)
        attached_rows = rows.scaled(detachment == Reason.KEPT)

        return _Survey(
            columns=columns,
            ellipsoids=ellipsoids.replace(variables=sample.variables),
            gaps=gaps,
            unit=unit,
            distance2=distance2,
            core_radius2=_widened_to_hold(CLASS_SHARE_IN_CORE, distance2, attached_rows, radius2),
            detachment=detachment,
            detached_column=blamed_column % p,
            stray=stray,
            status=scatter_status,
            pilot=pilot,
        )

    def _locate_core(self, sample: Empirical, columns: ColumnSummary) -> tuple[Ellipsoids, Array, Array]:
        """Estimate the core's centres and scatter on the continuous columns.

        Returns:
            That estimate, the χ² quantile at `cutoff` for its number of columns, and its status.
        """

        def median_and_cutoff(df: Array) -> Array:
            """Return those two quantiles of χ² on `df` degrees of freedom."""
            levels = jnp.array([0.5, self.cutoff], df.dtype)
            return jax.vmap(ChiSquare(jnp.maximum(df, 1), sample.width).quantile)(levels)

        if self.scatter is not None:
            found = self.scatter.locate(sample, precise=False)
            ellipsoids = found.ellipsoids[0]
            return ellipsoids, median_and_cutoff(ellipsoids.df)[1], found.status

        rows = sample.rows
        used = continuous_columns(rows.X, rows.weights, Ranges.of(rows.X, rows.weights))
        used &= True if sample.distance_columns is None else sample.distance_columns
        median2, radius2 = median_and_cutoff(used.sum(dtype=columns.centre.dtype))
        ellipsoids = concentrate(
            sample, columns, used, self.breakdown, median2, radius2, diagonal=self._has_many_columns(sample.width)
        )
        return ellipsoids, radius2, jnp.int32(Status.OK)


def _farthest_cells(X: Array, centre: Array, unit: Array) -> Array:
    """Return each row's largest squared deviation of a cell from the `centre` (p,), in its column's `unit` (p,)."""
    deviations = jnp.abs(zero_if_invalid(X) - centre) / unit
    return (jnp.minimum(deviations, FAR) ** 2).max(1)


def _widened_to_hold(share: float, distance2: Array, rows: Rows, radius2: Array) -> Array:
    """Return the least squared radius, from `radius2` up, that holds that share of each class of the rows."""
    needed_by_each_class = quantile(distance2, rows.weights * rows.classes, share)
    return jnp.maximum(radius2, with_margin(needed_by_each_class.max()))
