"""A scatter estimator as a stage: applied to two classes, with its estimating equations."""

from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...distributions.base import Breakpoints, Distribution, Edge
from ...distributions.ellipsoids import Ellipsoids, distances2
from ...distributions.empirical import Empirical
from ...distributions.reduction import Reduction
from ...distributions.rows import Rows
from ...numerics import newton
from ...numerics.implicit import LinearSolver, matrix_free
from ...numerics.linalg import epsilon
from ...numerics.pytree import Record, static
from ...numerics.status import FitError, Status, require
from ..interfaces import Paddable, Reducible
from ..stage import AnyStage, Equations, Errors, Found, Results, Stage, Task, newton_root
from .estimate import Estimate, Update
from .fixed import FixedScatter
from .methods import Scatter
from .search import search_rows

Centres = Literal["pooled", "either", "own"]
RAW = "raw scatter"
MAX_COLUMNS = 1000  # Each step of each start costs p³.
_FEW_UNKNOWNS = 64  # For more, forming the Jacobian takes more passes over the rows than iterating does.


def require_few_scatter_columns(p: int) -> None:
    if p > MAX_COLUMNS:
        raise FitError(
            f"A scatter estimate is limited to {MAX_COLUMNS} columns, and X has {p}. "
            "Use ml(), or by(start=None), with a ridge penalty."
        )


class LocationScatter(NamedTuple):
    """Shapes (p,) and (p, p), after an axis of length 2 where each class has its own."""

    location: Array
    scatter: Array


class ScatterResult(Record):
    """A scatter stage's result. A column that is not continuous is left out, and has no scatter."""

    estimates: tuple[Estimate, ...]  # One, or one for each class.

    @property
    def parts(self) -> tuple[Ellipsoids, ...]:
        return tuple(estimate.ellipsoids for estimate in self.estimates)

    @property
    def location(self) -> Array:
        locations = jnp.concatenate([part.locations for part in self.parts])
        return locations[0] if len(locations) == 1 else locations

    @property
    def scatter(self) -> Array:
        scatters = [part.scatter * (part.dims > 0) for part in self.parts]
        return scatters[0] if len(scatters) == 1 else jnp.stack(scatters)

    def distance2(self, x: Array, y: Array | None = None) -> Array:
        """The squared distance of a point (p,) from the nearer centre. Estimates of each class need its label."""
        if y is None and len(self.parts) == 2:
            raise FitError("Each class has its own scatter estimate here, so a distance needs the label too.")
        return distances2(self.parts, Rows.single(x, jnp.asarray(0 if y is None else y)))[0]

    @property
    def breakpoints(self) -> Breakpoints:
        """Of the estimator's own weights."""
        first = self.estimates[0]
        parts = tuple(estimate.reference for estimate in self.estimates) if first.method.reweights else self.parts

        def edge() -> Edge:
            each = [estimate.method.radii2(estimate.constants, estimate.cut) for estimate in self.estimates]
            radii2 = each[0].astype(parts[0].dims.dtype)
            if len(each) == 2 and len(radii2):  # An edge has one set of radii, so the second ellipsoid is resized.
                return Edge((parts[0], parts[1].scaled(each[1][-1] / radii2[-1])), radii2, first.method.bounded)
            return Edge(parts, radii2, first.method.bounded)

        return Breakpoints(edge=edge, degree=6 if first.method.polynomial else None)


class ScatterRoot(Found):
    """The unknowns are a `Update` of each estimate."""

    estimates: tuple[Estimate, ...]

    @property
    def ellipsoids(self) -> tuple[Ellipsoids, ...]:
        return ScatterResult(self.estimates).parts


class ScatterStage(Stage[ScatterRoot, tuple[Update, ...]], Reducible, Paddable):
    """One estimate of all rows ("pooled"), one with two centres ("either"), or one per class ("own")."""

    method: Scatter
    centres: Centres = static()
    infinite: bool = static(default=False, kw_only=True)  # The equations are those of the method's `limit`.
    known: bool = static(default=False, kw_only=True)  # Standard errors of later stages treat the estimate as fixed.

    conditional = False
    converges = True

    def __post_init__(self) -> None:
        if not isinstance(self.method, Scatter):
            raise FitError(f"scatter must be a scatter estimator, such as jaxlogit.mcd(), not {self.method!r}.")
        if self.centres not in get_args(Centres):
            raise FitError(f"centres must be 'pooled', 'either' or 'own', not {self.centres!r}.")
        self.method.require_centres(self.centres)

    def search(self, task: Task) -> ScatterRoot:
        """Later stages use the scatter itself, so it is of the columns and not of the variables behind them."""
        return self.locate(task.sample.replace(variables=None), precise=True)

    def locate(self, sample: Empirical, *, precise: bool) -> ScatterRoot:
        """Only derivatives need the estimate `precise`. A choice of rows is settled at half the digits."""
        if isinstance(self.method, FixedScatter):
            fixed = self.method.estimate(sample.width)
            return ScatterRoot((None,), require(fixed.settled, Status.NO_SCATTER), (fixed,))
        require_few_scatter_columns(sample.width)
        measured, tolerance = sample.measured(), epsilon(sample.rows.X) ** (0.7 if precise else 0.5)

        def one(rows: Rows) -> Estimate:
            groups = 1 + (self.centres == "either")
            estimate = search_rows(self.method, measured.with_rows(rows), groups, tolerance)
            return estimate.replace(ellipsoids=estimate.ellipsoids.replace(variables=sample.variables))

        estimates: tuple[Estimate, ...]
        if self.centres == "own":
            both = lax.map(lambda members: one(measured.rows.scaled(members)), measured.rows.classes)
            estimates = jax.tree.map(lambda leaf: leaf[0], both), jax.tree.map(lambda leaf: leaf[1], both)
        else:
            estimates = (one(measured.rows),)
        status = require(estimates[0].settled & estimates[-1].settled, Status.NO_SCATTER)
        if self.infinite:
            estimates = tuple(old.at_the_limit(self.method) for old in estimates)
        return ScatterRoot(tuple(estimate.zero_update() for estimate in estimates), status, estimates)

    def _own_rows(self, rows: Rows) -> list[Rows]:
        return [rows.scaled(1 - rows.y), rows.scaled(rows.y)] if self.centres == "own" else [rows]

    def equations(self, found: ScatterRoot, unknowns: tuple[Update, ...], earlier: Results) -> Equations:
        estimates = found.estimates
        if self.infinite and self.method.reweights:
            estimates = tuple(
                old.replace(reference=raw) for old, raw in zip(estimates, earlier[RAW].parts, strict=True)
            )
        pairs = list(zip(estimates, unknowns, strict=True))
        result = ScatterResult(tuple(old.moved(update) for old, update in pairs))

        def total(rows: Rows) -> tuple[Update, ...]:
            return tuple(new.total(own) for new, own in zip(result.estimates, self._own_rows(rows), strict=True))

        return Equations(result, total, result.breakpoints, tuple(old.pinned(update) for old, update in pairs))

    def with_derivatives(self, found: ScatterRoot, distribution: Distribution) -> ScatterRoot:
        method = self.method.limit if self.infinite else self.method
        rows = self._own_rows(distribution.representative_rows())
        return found.replace(
            estimates=tuple(
                old.recompute_constants(method, own) for old, own in zip(found.estimates, rows, strict=True)
            )
        )

    def linear_solver(self, size: int) -> LinearSolver | None:
        return matrix_free if size > _FEW_UNKNOWNS else None

    def theta(self, result: ScatterResult) -> LocationScatter:
        return LocationScatter(result.location, result.scatter)

    def lift(self, theta: LocationScatter, reduction: Reduction) -> LocationScatter:
        return LocationScatter(reduction.location(theta.location), reduction.scatter(theta.scatter))

    def limit(self, name: str) -> dict[str, AnyStage]:
        """There the raw estimate behind a reweighted one moves too, so it is a stage of its own."""
        own: dict[str, AnyStage] = {name: self.replace(infinite=True)}
        if not self.method.reweights:
            return own
        assert self.method.initial is not None
        return {RAW: ScatterStage(self.method.initial, self.centres, infinite=True)} | own

    @property
    def errors(self) -> Errors:
        return Errors.KNOWN if self.known else Errors.SANDWICH

    def input_status(self, distribution: Distribution) -> Array:
        return distribution.counts_status() if self.method.counts_rows else super().input_status(distribution)

    def refine(
        self, mean: Callable[[Array], Array], start: Array, status: Array, low_memory: bool
    ) -> tuple[Array, Array]:
        """The unknowns are whitened, so a Jacobian from finite differences is accurate. It compiles faster."""
        return newton_root(newton.differenced(mean), start, status, Status.NO_SCATTER)

    @property
    def can_be_reduced(self) -> bool:
        return self.method.limit.polynomial

    @property
    def accepts_padding(self) -> bool:
        return self.method.accepts_padding
