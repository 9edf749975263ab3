"""The rule as a whole: detached cells, then the core, then detached rows, then the cut-off."""

from typing import Any, NamedTuple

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
from ..descent import LossMinimiser
from ..interfaces import Paddable, Penalised, Reducible, WeightsRows
from ..penalty import NO_PENALTY, Penalty
from ..scatter.stage import ScatterStage, require_few_scatter_columns
from ..stage import Equations, Found, Reason, Results, RowDecisions, Stage, Task
from . import trimming
from .columns import Bounds, ColumnSummary, describe_columns
from .core import concentrate, with_margin
from .gaps import Gaps, find_gaps
from .selection import KeptRegion
from .trimming import RowSet

# Rows beyond a gap are strays, which go unasked, if they are at most this share of the weight or two rows.
# Slips and codes are seldom more, and a top dose or a second group is seldom less.
STRAY_SHARE = 0.06
STRAY_ROWS = 2.5
# In squared distance. The farthest row of a normal sample is almost never this factor beyond the others.
GAP = 3
# The core holds this share of each class, however widely that class is spread. At a half, a diffuse class around
# a compact one is trimmed away.
CLASS_SHARE = 0.6
# A gap leaves at least this share of each class attached. Otherwise it is the class itself that lies far out.
CLASS_ATTACHED = 0.1
# In a mostly constant column, the core reaches this many spreads. That is about the χ² cut-off of a normal tail, and
# no multiple of it is a whole number, on which counts would tie.
SPARSE_CORE = 2.1


class _Survey(NamedTuple):
    """Where the rows lie, before any fit."""

    columns: ColumnSummary
    ellipsoids: Ellipsoids  # Those of the core.
    gaps: Gaps  # In the squared distance from them.
    unit: Array  # (p,). In a column that the ellipsoids leave out, this far from the median is a distance of 1.
    distance2: Array  # (n,). The larger of the squared distances by the ellipsoids and by `unit`.
    core2: Array  # The core's squared radius.
    detachment: Array  # (n,). The `Reason` for which a row is detached, or `KEPT` if it is attached.
    column: Array  # (n,). The column of a detached cell.
    stray: Array  # (n,)
    status: Array

    def region(self, row_set: Array, cutoff2: Array, ml_fit: Array) -> KeptRegion:
        """The values of x that a rung keeps, given its limit `cutoff2`."""
        keeps_groups = row_set < RowSet.ATTACHED_ROWS
        box = Bounds(*jnp.where(keeps_groups, jnp.stack(self.columns.not_stray), jnp.stack(self.columns.attached)))
        gap2 = jnp.where(keeps_groups, self.gaps.stray, self.gaps.detached)
        half_width = self.unit * jnp.sqrt(cutoff2)
        region = KeptRegion(
            low=jnp.maximum(box.low, self.columns.centre - half_width),
            high=jnp.minimum(box.high, self.columns.centre + half_width),
            ellipsoids=self.ellipsoids,
            cutoff2=jnp.minimum(cutoff2, gap2),
            ml_fit=ml_fit,
        )
        everything = row_set == RowSet.EVERY_ROW
        return region.lifted(everything, everything, everything)

    def decisions(self, kept: Array) -> RowDecisions:
        """Give each row that is not `kept` its reason."""
        cause = jnp.where(self.detachment == Reason.KEPT, jnp.int8(Reason.BEYOND_CUTOFF), self.detachment)
        reasons = jnp.where(kept, jnp.int8(Reason.KEPT), cause)
        return RowDecisions(kept.astype(self.core2.dtype), reasons, self.detachment, self.column)


class ScreeningRoot(Found):
    """There are no unknowns. The status is also a failure if ML exists only through detached rows that ruin it."""

    selection: KeptRegion | None

    @property
    def ellipsoids(self) -> tuple[Ellipsoids, ...]:
        return () if self.selection is None else (self.selection.ellipsoids,)


class Screening(Stage[ScreeningRoot, tuple[()]], WeightsRows, Penalised, Reducible, Paddable):
    """The rows that `robust()` keeps. The core is those within the χ² quantile at `cutoff`."""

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
            # There is no gap, and the fit to all of it is also the fit to its core.
            return ScreeningRoot((), task.status, None, exact=True)
        return self._screen(task.sample, LossMinimiser(task.design, self.penalty), task.status)[0]

    def equations(self, found: ScreeningRoot, unknowns: tuple[()], earlier: Results) -> Equations:
        return Equations(found.selection, lambda rows: ())

    def theta(self, result: Any) -> Any:
        raise FitError("The screening only chooses rows, so it has no influence function. See Fit.set_aside().")

    def first_fit(self, task: Task, minimiser: LossMinimiser) -> tuple[Array, Array, Array]:
        found, status = self._screen(task.sample, minimiser, task.status)
        assert found.selection is not None and found.decisions is not None
        return found.selection.ml_fit, status, jnp.where(found.status == 0, found.decisions.weights, 1)

    def input_status(self, distribution: Distribution) -> Array:
        return super().input_status(distribution) if self.scatter is None else self.scatter.input_status(distribution)

    @property
    def can_be_reduced(self) -> bool:
        return self.penalty.is_absent

    @property
    def accepts_padding(self) -> bool:
        return self.penalty.is_uniform and (self.scatter is None or self.scatter.accepts_padding)

    def _screen(self, sample: Empirical, minimiser: LossMinimiser, status: Array) -> tuple[ScreeningRoot, Array]:
        """Choose the rows. The second result is the status of their ML fit alone."""
        require_few_scatter_columns(sample.width)
        survey = self._survey(sample)
        detached = survey.detachment != Reason.KEPT
        reach, limits = trimming.nested_sets(survey.distance2, detached, survey.stray, survey.core2)
        status = first_failure(status, survey.status)
        choice, ruined = trimming.choose(
            minimiser, sample.probabilities(), sample.effective_size, reach, limits, status
        )

        # After a failure, the error message is about the rows that have no fit. They are one rung further down.
        status = first_failure(choice.status, require(~ruined, Status.NO_FINITE_FIT))
        row_set = jnp.where(status == 0, choice.row_set, choice.row_set + 1)
        region = survey.region(row_set, limits[row_set], choice.coefficients)
        if sample.continuous:
            region = region.open_ended(sample.rows)
        return ScreeningRoot((), status, region, decisions=survey.decisions(reach <= limits[row_set])), choice.status

    def _survey(self, sample: Empirical) -> _Survey:
        """Find the detached cells, then the core of the other rows, then the rows that are detached from it."""
        measured = sample.measured()
        rows = measured.rows
        p = sample.width
        stray_weight = sample.size * jnp.maximum(STRAY_SHARE, STRAY_ROWS / sample.effective_size)

        columns = describe_columns(rows, stray_weight)
        detached_column, stray_column = map_blocks(
            lambda X: (columns.attached.first_outside(X), columns.not_stray.first_outside(X)), rows.X, p
        )
        without_detached_cells = rows.scaled(detached_column == p)
        ellipsoids, radius2, status = self._locate(measured.with_rows(without_detached_cells), columns)

        distance2 = map_blocks(ellipsoids.distances2, rows.X, p)
        start = _holding(CLASS_ATTACHED, distance2, without_detached_cells, radius2)
        distances = as_one_block(distance2, rows.weights * (stray_column == p))
        gaps = find_gaps(lambda bound: total_weight(distances, lambda d2: d2 > bound), start, GAP, stray_weight)

        stray = (stray_column < p) | (distance2 > gaps.stray)
        column = jnp.where(stray, stray_column, detached_column)
        detachment = jnp.where(distance2 > gaps.detached, jnp.int8(Reason.DETACHED_ROW), jnp.int8(Reason.KEPT))
        detachment = jnp.where(column < p, jnp.int8(Reason.DETACHED_CELL), detachment)

        # A column that the ellipsoids leave out still has a cut-off.
        alone = (ellipsoids.dims == 0) & (True if measured.distance_columns is None else measured.distance_columns)
        unit = jnp.where(alone, SPARSE_CORE * columns.spread / jnp.sqrt(radius2), jnp.inf)
        outward2 = jnp.maximum(distance2, map_blocks(lambda X: _farthest_cells(X, columns.centre, unit), rows.X, p))
        core2 = _holding(CLASS_SHARE, outward2, rows.scaled(detachment == Reason.KEPT), radius2)

        ellipsoids = ellipsoids.replace(variables=sample.variables)
        return _Survey(columns, ellipsoids, gaps, unit, outward2, core2, detachment, column % p, stray, status)

    def _locate(self, sample: Empirical, columns: ColumnSummary) -> tuple[Ellipsoids, Array, Array]:
        """The core's ellipsoids, their squared radius, and a status."""

        def chi_square(df: Array) -> Array:
            levels = jnp.array([0.5, self.cutoff], df.dtype)
            return jax.vmap(ChiSquare(jnp.maximum(df, 1), sample.width).quantile)(levels)

        if self.scatter is not None:
            found = self.scatter.locate(sample, precise=False)
            return found.ellipsoids[0], chi_square(found.ellipsoids[0].df)[1], found.status
        rows = sample.rows
        used = continuous_columns(rows.X, rows.weights, Ranges.of(rows.X, rows.weights))
        used &= True if sample.distance_columns is None else sample.distance_columns
        median2, radius2 = chi_square(used.sum(dtype=columns.centre.dtype))
        ellipsoids = concentrate(sample, columns, used, self.breakdown, median2, radius2)
        return ellipsoids, radius2, jnp.int32(Status.OK)


def _farthest_cells(X: Array, centre: Array, unit: Array) -> Array:
    """For each row, the largest squared deviation of a cell from the `centre`, in its column's `unit`."""
    return (jnp.minimum(jnp.abs(zero_if_invalid(X) - centre) / unit, FAR) ** 2).max(1)


def _holding(share: float, distance2: Array, rows: Rows, radius2: Array) -> Array:
    """`radius2`, widened until it holds that share of each class."""
    widest = quantile(distance2, rows.weights * rows.classes, share).max()
    return jnp.maximum(radius2, with_margin(widest))
