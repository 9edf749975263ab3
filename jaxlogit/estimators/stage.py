"""What a stage of an estimator provides: a search for its unknowns, and the equations that they solve."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from ..distributions.base import Breakpoints, Distribution, RowRule, under
from ..distributions.design import Design
from ..distributions.ellipsoids import Ellipsoids
from ..distributions.reduction import Reduction
from ..distributions.rows import Rows
from ..distributions.sample import Sample
from ..numerics.newton import Objective
from ..numerics.pytree import Fact, Record, Setting, static
from ..numerics.status import FitError, Status
from .losses import Link

type Results = Mapping[str, Any]  # Those of the earlier stages, by name.


class Reason(enum.IntEnum):
    """Why a row was set aside. `Fit.reasons` holds these codes."""

    KEPT = 0
    DETACHED_CELL = 1
    DETACHED_ROW = 2
    BEYOND_CUTOFF = 3

    def describe(self, column: str) -> str:
        return {
            Reason.KEPT: "kept",
            Reason.DETACHED_CELL: f"{column} is detached from its other values",
            Reason.DETACHED_ROW: "detached from the other rows in distance",
            Reason.BEYOND_CUTOFF: "beyond the cut-off",
        }[self]


class Verdict(NamedTuple):
    """What a search made of each row of its sample."""

    weights: Array
    reasons: Array
    detachment: Array | None = None  # The `Reason` for which a row is detached, whether or not it was kept.
    detached_column: Array | None = None  # The column of a detached cell.

    @classmethod
    def of(cls, weights: Array) -> Self:
        return cls(weights, jnp.where(weights > 0, jnp.int8(Reason.KEPT), jnp.int8(Reason.BEYOND_CUTOFF)))


@dataclasses.dataclass
class Task:
    """What a search is given."""

    distribution: Distribution
    design: Design  # Well-scaled coordinates for a linear score.
    earlier: Results
    status: Array  # If it is a failure already, loops should not run.
    rule: RowRule | None = None  # The last result, if it weights this stage's rows.
    verdict: Verdict | None = None  # That rule's, on `sample`.

    @functools.cached_property
    def sample(self) -> Sample:
        """The data, or nodes that stand for a population."""
        return self.distribution.as_sample()

    @functools.cached_property
    def rows(self) -> Rows:
        """The sample's rows, weighted by their probabilities times their leverage weights."""
        rows = self.sample.probabilities()
        return under(self.rule, rows) if self.verdict is None else rows.scaled(self.verdict.weights)


class Found(Record):
    """What a search found. A stage's subclass adds the fixed coordinates in which its unknowns are expressed."""

    unknowns: Any  # A pytree.
    status: Array
    verdict: Verdict | None = dataclasses.field(default=None, kw_only=True)
    exact: bool = static(default=False, kw_only=True)  # The root at the distribution, not only at its sample.
    true: bool = static(default=False, kw_only=True)  # The result is `true_params`, whatever the earlier ones are.

    @property
    def ellipsoids(self) -> tuple[Ellipsoids, ...]:
        """Those that gave robust distances."""
        return ()

    @property
    def ml_stood_in(self) -> Array | bool:
        return False

    def progress(self) -> str:
        """Say how far a search got before it failed, if that helps a user. This runs outside transformations."""
        return ""


class Equations(NamedTuple):
    """A stage at given unknowns. At its root, E[w(x)·ψ(x, y)] + `constant` = 0, where w is the row rule's weight."""

    result: Any  # What the later stages get. If it is a `RowRule`, the next stage is weighted by it.
    total: Callable[[Rows], Any]  # Σ weightᵢ·ψ(row i), a pytree like the unknowns.
    breakpoints: Breakpoints = Breakpoints()
    constant: Any = None  # A pytree like the unknowns, such as the gradient of a penalty.
    link: Link | None = None  # None for the logistic one.
    row_weights: Callable[[Rows], Array] | None = None  # The verdict's weights, if they have derivatives.


class Stage(Setting):
    """One step of an estimator. A subclass is a frozen dataclass and a pytree, and defines the first two methods."""

    init: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)  # Params to start from.

    conditional: ClassVar[Fact] = True  # It models y given x, so weights in x and model-based errors make sense.
    converges: ClassVar[Fact] = False  # Its search ends on the root. If not, Newton's method goes on from there.
    counts_rows: ClassVar[Fact] = False  # It depends on the total weight, and not only on each row's share of it.
    hard: ClassVar[Fact] = False  # Later stages get only a choice of rows from it, which at a sample does not move.
    known: ClassVar[Fact] = False  # Standard errors treat its result as known.
    likelihood: ClassVar[Fact] = False  # It leaves the fit an ML one, whose covariance is the inverse information.
    expected_errors: ClassVar[Fact] = False  # Its default covariance is the sandwich's expectation under the fit.
    has_ellipsoids: ClassVar[Fact] = False  # Its integrals at the normal model are not along one line.
    symmetric: ClassVar[Fact] = False  # It is affine equivariant at that model, and has rules in reduced coordinates.
    whitened: ClassVar[Fact] = False  # Its equations bend only over moves of order one, wherever the rows lie.
    grouped: ClassVar[Fact] = False  # It takes successes out of trials as one row, from `Rows.groups`.
    takes_absent_columns: ClassVar[Fact] = False  # Columns of zeros, marked in `Design.absent`, change nothing.
    copies: ClassVar[int] = 4  # About how many of the data its search works on at once. It sizes a batch's blocks.
    failure: ClassVar[Status] = Status.NO_ROOT  # If Newton's method finds no root of its equations.

    def search(self, task: Task) -> Found:
        """Find the unknowns on `task.sample`. This is never differentiated, and may loop."""
        raise NotImplementedError

    def equations(self, found: Any, unknowns: Any, earlier: Results) -> Equations:
        """The stage at any `unknowns` near those `found`. Every derivative comes from this."""
        raise NotImplementedError

    def objective(self, found: Any, earlier: Results, rows: Rows) -> Objective | None:
        """What the stage minimises on these rows, if anything, in the unknowns of its `plain` form."""
        return None

    def with_derivatives(self, found: Any, distribution: Distribution) -> Found:
        """`found`, with whatever it holds that depends on the tuning constants or the row count computed again."""
        return found

    def starting_at(self, params: Array | None, theta: Any) -> Self:
        """The stage with a warm start, of which either part may be missing. A closed form ignores it."""
        if params is None:
            raise FitError("init must be a Fit, the params with the intercept first, or a pytree like theta.")
        return self.replace(init=params)

    def theta(self, result: Any) -> Any:
        """The result as users see it."""
        return result

    def lift(self, theta: Any, reduction: Reduction) -> Any:
        """From reduced coordinates to the original ones. Only a `symmetric` stage needs it."""
        return reduction.params(theta)

    def params(self, theta: Any) -> Array:
        """The intercept and the slopes, if this is the last stage."""
        return ravel_pytree(theta)[0]

    def linear_solver(self, size: int) -> Callable[..., Array] | None:
        """What solves a system in the Jacobian of so many equations, if forming that matrix costs too much."""
        return None

    def limit(self, name: str) -> dict[str, Stage]:
        """The named stages that this one becomes at a population, which has infinitely many rows."""
        return {name: self}

    def plain(self, found: Any) -> tuple[Stage, Found]:
        """The stage whose equations give standard errors, with the same root. Its unknowns come first among these."""
        return self, found
