"""A scatter estimator as a stage, which is one step of an estimator.

A stage first searches for its solution without differentiation, and then states equations that the solution satisfies,
from which all derivatives come. For a scatter estimator, `search.py` does the first and `estimate.py` the second.
This file applies them to labelled data, and presents the result to later stages and to users.

The stage holds one `Estimate`, or one for each class if each has its own. The location and scatter in an estimate are
its `Ellipsoids`. Its unknowns are an `Update`, a move that is zero at the solution.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...distributions.base import Breakpoints, Distribution, Edge
from ...distributions.ellipsoids import Ellipsoids, distances2
from ...distributions.empirical import Empirical
from ...distributions.reduction import Reduction
from ...distributions.rows import Rows
from ...numerics import objectives
from ...numerics.implicit import LinearSolver, matrix_free
from ...numerics.linalg import epsilon
from ...numerics.pytree import Record, static
from ...numerics.status import FitError, Status, require
from ..interfaces import Paddable, Reducible
from ..stage import AnyStage, Equations, ErrorKind, Found, Results, Stage, Task, newton_root
from .estimate import Estimate, Update
from .fixed import FixedScatter
from .methods import Scatter
from .search import search_rows

Centres = Literal["pooled", "either", "own"]

# The name of the extra stage that holds the raw estimate behind a reweighted one, at a population.
RAW = "raw scatter"
# Each step from each start costs p³ operations on p columns.
MAX_COLUMNS = 1000
# With more unknowns than this, forming the Jacobian takes more passes over the rows than an iterative solver does.
_FEW_UNKNOWNS = 64
# The share of a float's digits to which the search converges, if derivatives need the estimate.
_PRECISE_DIGITS = 0.7
# The same if the estimate only chooses rows.
_ROUGH_DIGITS = 0.5
# The equations of an estimator that is `polynomial` are cubic in the squared distance, and so of this degree in x.
_POLYNOMIAL_DEGREE = 6


def require_few_scatter_columns(p: int) -> None:
    """Raise `FitError` if p columns are too many for a scatter estimate."""
    if p > MAX_COLUMNS:
        raise FitError(
            f"A scatter estimate is limited to {MAX_COLUMNS} columns, and X has {p}. "
            "Use robust() with a lasso, or ml() or by(start=None) with any penalty."
        )


class LocationScatter(NamedTuple):
    """A location (p,) and a scatter matrix (p, p). Either has a first axis for the classes if each has its own."""

    location: Array
    scatter: Array


class ScatterResult(Record):
    """The result of a scatter stage, as the later stages get it.

    Attributes:
        estimates: One estimate, or one for each class.
    """

    estimates: tuple[Estimate, ...]

    @property
    def parts(self) -> tuple[Ellipsoids, ...]:
        """The ellipsoids of each estimate."""
        return tuple(estimate.ellipsoids for estimate in self.estimates)

    @property
    def location(self) -> Array:
        """The location (p,), or (K, p) if each of K classes has its own."""
        locations = jnp.concatenate([part.locations for part in self.parts])
        return locations[0] if len(locations) == 1 else locations

    @property
    def scatter(self) -> Array:
        """The scatter matrix (p, p), or (K, p, p) if each of K classes has its own.

        It is zero for a column that was left out, as one that is not continuous is.
        """
        scatters = [part.scatter * (part.dims > 0) for part in self.parts]
        return scatters[0] if len(scatters) == 1 else jnp.stack(scatters)

    def distance2(self, x: Array, y: Array | None = None) -> Array:
        """Return the squared robust distance of one point x (p,) from the nearest centre.

        If each class has its own estimate, the label `y` is required, and that class's estimate is used.
        """
        if y is None and len(self.parts) > 1:
            raise FitError("Each class has its own scatter estimate here, so a distance needs the label too.")
        point = Rows.single(x, jnp.asarray(0 if y is None else y))
        return distances2(self.parts, point)[0]

    @property
    def breakpoints(self) -> Breakpoints:
        """Where the scatter estimator's own weights jump or bend, for the integrals at a model."""
        method = self.estimates[0].method
        # A reweighted estimate chooses its rows by their distances from the raw one.
        parts = tuple(estimate.reference for estimate in self.estimates) if method.reweights else self.parts

        def edge() -> Edge:
            own_radii2 = [estimate.method.radii2(estimate.constants, estimate.cut) for estimate in self.estimates]
            radii2 = own_radii2[0].astype(parts[0].dims.dtype)
            if len(own_radii2) > 1 and len(radii2):
                # An edge has one set of radii for all classes, so the later ellipsoids are resized to suit them.
                later = zip(parts[1:], own_radii2[1:], strict=True)
                resized = (part.scaled(own[-1] / radii2[-1]) for part, own in later)
                return Edge((parts[0], *resized), radii2, method.bounded)
            return Edge(parts, radii2, method.bounded)

        return Breakpoints(edge=edge, degree=_POLYNOMIAL_DEGREE if method.polynomial else None)


class ScatterRoot(Found):
    """What a scatter stage's search found. The unknowns are an `Update` of each estimate."""

    estimates: tuple[Estimate, ...]

    @property
    def ellipsoids(self) -> tuple[Ellipsoids, ...]:
        return ScatterResult(self.estimates).parts


class ScatterStage(Stage[ScatterRoot, tuple[Update, ...]], Reducible, Paddable, public=("centres", "known", "method")):
    """A stage of a `chain` that estimates the location and scatter of x.

    A scatter estimator that is passed to `chain` by itself pools the classes. Wrap it in this class to treat them
    in another way. Later stages get a result with `location`, `scatter` and `distance2(x, y)`. A column that is not
    continuous is left out of the distances, and its scatter is zero.

    Args:
        method: A scatter estimator, such as `jaxlogit.mcd()`.
        centres: "pooled" for one estimate of all rows, "either" for a centre for each class under one scatter matrix,
            or "own" for a separate estimate of each class.
        init: Every stage accepts a start, but this one ignores it.
        class_count: The number of classes. Leave this alone, since the library sets it from the data.
        infinite: Whether to solve the estimator's equations for infinitely many rows. Leave this alone, since the
            library sets it at a population.
        known: Whether the standard errors of later stages treat the estimate as fixed.

    Raises:
        FitError: If `method` is not a scatter estimator, or `centres` is unknown or does not suit it.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> stage = jaxlogit.extend.ScatterStage(jaxlogit.biweight_s(), centres="own")
        >>> jaxlogit.fit(X, y, jaxlogit.chain(scatter=stage)).theta.location.round(3)
        array([[-0.108,  0.28 ],
               [ 0.366,  0.612]])
    """

    method: Scatter
    centres: Centres = static()
    infinite: bool = static(default=False, kw_only=True)
    known: bool = static(default=False, kw_only=True)

    conditional = False
    converges = True

    def __post_init__(self) -> None:
        if not isinstance(self.method, Scatter):
            raise FitError(f"scatter must be a scatter estimator, such as jaxlogit.mcd(), not {self.method!r}.")
        if self.centres not in get_args(Centres):
            raise FitError(f"centres must be 'pooled', 'either' or 'own', not {self.centres!r}.")
        self.method.require_centres(self.centres)

    def search(self, task: Task) -> ScatterRoot:
        # A leverage rule may measure the variables behind a formula's columns. Here the later stages use the scatter
        # itself, so it must be that of the columns.
        return self.locate(task.sample.replace(variables=None), precise=True)

    def locate(self, sample: Empirical, *, precise: bool) -> ScatterRoot:
        """Find the estimates on a sample.

        Args:
            sample: The rows. If it has `variables`, those are measured in place of its columns.
            precise: Whether to converge as far as derivatives need. For a choice of rows, half the digits are enough.
        """
        if isinstance(self.method, FixedScatter):
            fixed = self.method.estimate(sample.width)
            return ScatterRoot((None,), require(fixed.settled, Status.NO_SCATTER), (fixed,))

        require_few_scatter_columns(sample.width)
        measured = sample.measured()
        tolerance = epsilon(sample.rows.X) ** (_PRECISE_DIGITS if precise else _ROUGH_DIGITS)
        groups = sample.class_count if self.centres == "either" else 1

        def estimate_of(rows: Rows) -> Estimate:
            estimate = search_rows(self.method, measured.with_rows(rows), groups, tolerance)
            return estimate.replace(ellipsoids=estimate.ellipsoids.replace(variables=sample.variables))

        estimates: tuple[Estimate, ...]
        if self.centres == "own":
            # Each search sees rows of one class, so it needs no labels. With `lax.map`, it is compiled only once.
            unlabelled = measured.rows.replace(y=jnp.zeros_like(measured.rows.y), class_count=2)
            stacked = lax.map(lambda in_class: estimate_of(unlabelled.scaled(in_class)), measured.rows.classes)
            estimates = tuple(jax.tree.map(itemgetter(label), stacked) for label in range(sample.class_count))
        else:
            estimates = (estimate_of(measured.rows),)

        status = require(jnp.stack([estimate.settled for estimate in estimates]).all(), Status.NO_SCATTER)
        if self.infinite:
            estimates = tuple(estimate.at_the_limit(self.method) for estimate in estimates)
        unknowns = tuple(estimate.zero_update() for estimate in estimates)
        return ScatterRoot(unknowns, status, estimates)

    def _rows_of_each_estimate(self, rows: Rows) -> list[Rows]:
        """List the rows that each estimate describes. For an estimate of one class, the others have no weight."""
        if self.centres == "own":
            return [rows.scaled(in_class) for in_class in rows.classes]
        return [rows]

    def equations(self, found: ScatterRoot, unknowns: tuple[Update, ...], earlier: Results) -> Equations:
        estimates = found.estimates
        if self.infinite and self.method.reweights:  # The raw estimate is then an earlier stage: see `limit`.
            with_raw = zip(estimates, earlier[RAW].parts, strict=True)
            estimates = tuple(estimate.replace(reference=raw) for estimate, raw in with_raw)
        with_updates = list(zip(estimates, unknowns, strict=True))
        result = ScatterResult(tuple(estimate.moved(update) for estimate, update in with_updates))

        def total(rows: Rows) -> tuple[Update, ...]:
            with_rows = zip(result.estimates, self._rows_of_each_estimate(rows), strict=True)
            return tuple(estimate.total(own_rows) for estimate, own_rows in with_rows)

        # These equations hold the unknowns of the columns that are left out at zero.
        pinned = tuple(estimate.pinned(update) for estimate, update in with_updates)
        return Equations(result, total, result.breakpoints, constant=pinned)

    def with_derivatives(self, found: ScatterRoot, distribution: Distribution) -> ScatterRoot:
        method = self.method.limit if self.infinite else self.method
        with_rows = zip(found.estimates, self._rows_of_each_estimate(distribution.representative_rows()), strict=True)
        estimates = tuple(estimate.recompute_constants(method, own_rows) for estimate, own_rows in with_rows)
        return found.replace(estimates=estimates)

    def linear_solver(self, found: ScatterRoot) -> LinearSolver | None:
        size = sum(leaf.size for leaf in jax.tree.leaves(found.unknowns))
        return matrix_free if size > _FEW_UNKNOWNS else None

    def theta(self, result: ScatterResult) -> LocationScatter:
        return LocationScatter(result.location, result.scatter)

    def lift(self, theta: LocationScatter, reduction: Reduction) -> LocationScatter:
        return LocationScatter(reduction.location(theta.location), reduction.scatter(theta.scatter))

    def limit(self, name: str) -> dict[str, AnyStage]:
        """Return the stages that this one becomes at a population, by name.

        At a sample, a small change of the raw estimate behind a reweighted one leaves the chosen rows as they are. At a
        population it moves the edge of the chosen region, so the raw estimate becomes a stage of its own.
        """
        own: dict[str, AnyStage] = {name: self.replace(infinite=True)}
        if not self.method.reweights:
            return own
        assert self.method.initial is not None
        return {RAW: ScatterStage(self.method.initial, self.centres, infinite=True)} | own

    @property
    def errors(self) -> ErrorKind:
        return ErrorKind.KNOWN if self.known else ErrorKind.SANDWICH

    def input_status(self, distribution: Distribution) -> Array:
        return distribution.counts_status() if self.method.counts_rows else super().input_status(distribution)

    def refine(
        self, mean: Callable[[Array], Array], start: Array, status: Array, low_memory: bool
    ) -> tuple[Array, Array]:
        # The unknowns are whitened, so a Jacobian from finite differences is accurate. It also compiles faster.
        return newton_root(objectives.differenced(mean), start, status, Status.NO_SCATTER)

    @property
    def can_be_reduced(self) -> bool:
        return self.method.limit.polynomial

    @property
    def accepts_padding(self) -> bool:
        return self.method.accepts_padding
