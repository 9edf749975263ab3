"""The rule as a whole: detached cells, then the core, then detached rows, then the cut-off."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.ellipsoids import FAR, Ellipsoids
from ...distributions.rows import Rows
from ...distributions.sample import Sample
from ...numerics.blocks import map_blocks
from ...numerics.pytree import is_scalar, tuning
from ...numerics.special import ChiSquare
from ...numerics.status import FitError, Status, first_failure, require, zero_if_invalid
from ...numerics.weighted import quantile, total_weight, whole
from ..descent import Descent
from ..scatter.search import continuous_columns
from ..scatter.stage import ScatterStage, require_narrow
from ..stage import Equations, Found, Reason, Results, Stage, Task, Verdict
from . import ladder
from .columns import Columns, describe_columns
from .core import concentrate, with_margin
from .gaps import far_edge
from .selection import Selection, reasons_for, stray_columns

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


class Screened(Found):
    """There are no unknowns. The status is also a failure if ML exists only through detached rows that ruin it."""

    selection: Selection | None

    @property
    def ellipsoids(self) -> tuple[Ellipsoids, ...]:
        return () if self.selection is None else (self.selection.ellipsoids,)


class Screening(Stage):
    """The rows that `robust()` keeps. The core is those within the χ² quantile at `cutoff`."""

    cutoff: Array | float = tuning(0, 1, default=0.975)
    breakdown: Array | float = tuning(0, 0.5, ends="(]", default=0.25)
    scatter: ScatterStage | None = None
    ridge: Array | float | None = tuning(0, ends="[)", vector=True, default=None)

    conditional, converges = False, True

    def search(self, task: Task) -> Screened:
        if task.distribution.gapless and self.ridge is None:
            # There is no gap, and the fit to all of it is also the fit to its core.
            return Screened((), task.status, None, exact=True)
        return self._screen(task.sample, Descent(task.design, self.ridge), task.status)[0]

    def equations(self, found: Screened, unknowns: Any, earlier: Results) -> Equations:
        return Equations(found.selection, lambda rows: ())

    def theta(self, result: Any) -> Any:
        raise FitError("The screening only chooses rows, so it has no influence function. See Fit.set_aside().")

    def first_fit(self, task: Task, descent: Descent) -> tuple[Array, Array, Array]:
        found, status = self._screen(task.sample, descent, task.status)
        assert found.selection is not None and found.verdict is not None
        return found.selection.ml_fit, status, jnp.where(found.status == 0, found.verdict.weights, 1)

    @property
    def counts_rows(self) -> bool:
        return self.scatter is not None and self.scatter.counts_rows

    @property
    def symmetric(self) -> bool:
        return self.ridge is None

    @property
    def takes_absent_columns(self) -> bool:
        return is_scalar(self.ridge) and (self.scatter is None or self.scatter.takes_absent_columns)

    def _screen(self, sample: Sample, descent: Descent, status: Array) -> tuple[Screened, Array]:
        """Also the status of the ML fit alone."""
        require_narrow(sample.width)
        measured, p = sample.measured(), sample.width
        rows, columns = measured.rows, describe_columns(measured.rows)
        stray = map_blocks(lambda X: stray_columns(X, columns.low, columns.high), rows.X, p)
        rows = rows.replace(weights=jnp.where(stray == p, rows.weights, 0))

        ellipsoids, radius2, located = self._locate(measured.with_rows(rows), columns)
        distance2 = map_blocks(ellipsoids.distances2, rows.X, p)
        edge2 = _edge(distance2, rows, radius2)
        attached = (stray == p) & (distance2 <= edge2)

        # A column that the distance leaves out still has a cut-off: `unit` from its median is a distance of 1.
        alone = (ellipsoids.dims == 0) & (True if measured.candidates is None else measured.candidates)
        unit = jnp.where(alone, SPARSE_CORE * columns.spread / jnp.sqrt(radius2), jnp.inf)
        outward2 = jnp.maximum(distance2, map_blocks(lambda X: _farthest_cells(X, columns.centre, unit), rows.X, p))
        core2 = _holding(CLASS_SHARE, outward2, rows.scaled(attached), radius2)

        reach, limits = ladder.rungs(outward2, attached, core2)
        status = first_failure(status, located)
        choice = ladder.choose(descent, sample.probabilities(), sample.evidence, reach, limits, status)

        cutoff2, every_row = limits[choice.rung], choice.rung == ladder.EVERY_ROW
        readmitted = every_row & (choice.status == 0) & ~choice.gross
        half_width = unit * jnp.sqrt(cutoff2)
        region = Selection(
            jnp.maximum(columns.low, columns.centre - half_width),
            jnp.minimum(columns.high, columns.centre + half_width),
            ellipsoids.replace(variables=sample.variables),
            jnp.minimum(cutoff2, edge2),
            choice.coefficients,
        )
        reasons = reasons_for(stray < p, distance2 > edge2, outward2 > cutoff2)
        reasons = jnp.where(readmitted, jnp.int8(Reason.KEPT), reasons)
        verdict = Verdict((reasons == Reason.KEPT).astype(rows.weights.dtype), reasons, stray % p)
        status = first_failure(choice.status, require(readmitted | ~every_row, Status.NO_FINITE_FIT))
        region = region.lifted(readmitted, readmitted, readmitted)
        region = region.open_ended(sample.rows) if sample.continuous else region
        return Screened((), status, region, verdict=verdict), choice.status

    def _locate(self, sample: Sample, columns: Columns) -> tuple[Ellipsoids, Array, Array]:
        """The core's ellipsoids, their squared radius, and a status."""

        def chi_square(df: Array) -> Array:
            levels = jnp.array([0.5, self.cutoff], df.dtype)
            return jax.vmap(ChiSquare(jnp.maximum(df, 1), sample.width).quantile)(levels)

        if self.scatter is not None:
            found = self.scatter.locate(sample, precise=False)
            return found.ellipsoids[0], chi_square(found.ellipsoids[0].df)[1], found.status
        used = continuous_columns(sample.rows) & (True if sample.candidates is None else sample.candidates)
        median2, radius2 = chi_square(used.sum(dtype=columns.centre.dtype))
        return concentrate(sample.rows, columns, used, self.breakdown, median2, radius2), radius2, jnp.int32(Status.OK)


def _farthest_cells(X: Array, centre: Array, unit: Array) -> Array:
    """For each row, the largest squared deviation of a cell from the `centre`, in its column's `unit`."""
    return (jnp.minimum(jnp.abs(zero_if_invalid(X) - centre) / unit, FAR) ** 2).max(1)


def _holding(share: float, distance2: Array, rows: Rows, radius2: Array) -> Array:
    """`radius2`, widened until it holds that share of each class."""
    widest = quantile(distance2, rows.weights * rows.classes, share).max()
    return jnp.maximum(radius2, with_margin(widest))


def _edge(distance2: Array, rows: Rows, radius2: Array) -> Array:
    """The squared distance beyond which rows are detached."""

    def weight_beyond(bound: Array) -> Array:
        return total_weight(whole(distance2, rows.weights), lambda values: values > bound)

    return far_edge(weight_beyond, _holding(CLASS_ATTACHED, distance2, rows, radius2), GAP)
