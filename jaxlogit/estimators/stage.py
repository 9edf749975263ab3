"""What a stage of an estimator provides: a search for its unknowns, and the equations that they solve."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from ..distributions.base import Breakpoints, Distribution, RowRule, apply_row_weights
from ..distributions.design import Design
from ..distributions.ellipsoids import Ellipsoids
from ..distributions.empirical import Empirical
from ..distributions.rows import Rows
from ..numerics import newton
from ..numerics.newton import Objective
from ..numerics.pytree import Record, SettingRecord, static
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


class RowDecisions(NamedTuple):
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
    decisions: RowDecisions | None = None  # That rule's, on `sample`.

    @functools.cached_property
    def sample(self) -> Empirical:
        """The data, or nodes that stand for a population."""
        return Empirical.standing_for(self.distribution)

    @functools.cached_property
    def rows(self) -> Rows:
        """The sample's rows, weighted by their probabilities times their leverage weights."""
        rows = self.sample.probabilities()
        return apply_row_weights(self.rule, rows) if self.decisions is None else rows.scaled(self.decisions.weights)


class Found(Record):
    """What a search found. A stage's subclass adds the fixed coordinates in which its unknowns are expressed."""

    unknowns: Any  # A pytree.
    status: Array
    decisions: RowDecisions | None = dataclasses.field(default=None, kw_only=True)
    exact: bool = static(default=False, kw_only=True)  # The root at the distribution, not only at its sample.
    is_true_model: bool = static(
        default=False, kw_only=True
    )  # The result is `true_params`, whatever the earlier ones are.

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


def newton_root(problem: Objective, start: Array, status: Array, failure: Status) -> tuple[Array, Array]:
    """Take Newton's steps from `start`, and return the root and its status, which is `failure` if there is none."""
    root, status = newton.minimise(problem, start, status)[:2]
    return root, renamed_failure(status, failure)


def renamed_failure(status: Array, failure: Status) -> Array:
    """Replace the solver's two failures, which blame collinear or separated data, by the stage's own."""
    is_solvers = (status == Status.SINGULAR) | (status == Status.NO_FINITE_FIT)
    return jnp.where(is_solvers, jnp.int32(failure), status)


class Errors(enum.Enum):
    """How standard errors treat a stage."""

    SANDWICH = enum.auto()  # By the observed derivative and variance of its equations.
    EXPECTED_SANDWICH = enum.auto()  # By their expectations under the fit, if it is the last stage.
    INFORMATION = enum.auto()  # It maximises a likelihood, so that expectation is the inverse information.
    KNOWN = enum.auto()  # Its result counts as fixed, unless it is the last stage.


class Stage[F: Found = Found, U = Any](SettingRecord):
    """One step of an estimator. A subclass is a frozen dataclass and a pytree, and defines the first two methods.

    `F` is the type of what its search finds, and `U` is that of its unknowns.
    """

    init: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)  # Params to start from.

    conditional: ClassVar[bool] = True  # It models y given x, so weights in x and model-based errors make sense.
    converges: ClassVar[bool] = False  # Its search ends on the root. If not, Newton's method goes on from there.

    def search(self, task: Task) -> F:
        """Find the unknowns on `task.sample`. This is never differentiated, and may loop."""
        raise NotImplementedError

    def equations(self, found: F, unknowns: U, earlier: Results) -> Equations:
        """The stage at any `unknowns` near those `found`. Every derivative comes from this."""
        raise NotImplementedError

    @property
    def errors(self) -> Errors:
        """How standard errors treat the stage."""
        return Errors.SANDWICH

    def input_status(self, distribution: Distribution) -> Array:
        """Return a failure if the stage cannot use this distribution, as when it needs weights that count rows."""
        return jnp.int32(Status.OK)

    def refine(
        self, mean: Callable[[Array], Array], start: Array, status: Array, low_memory: bool
    ) -> tuple[Array, Array]:
        """Go from the `start` that the search found to the root of `mean`, and return that root and its status.

        With `low_memory`, derivatives should take one direction at a time, to save memory.
        """
        return newton_root(newton.equations(mean, low_memory=low_memory), start, status, Status.NO_ROOT)

    def objective(self, found: F, earlier: Results, rows: Rows) -> Objective | None:
        """What the stage minimises on these rows, if anything, in the unknowns of its `for_standard_errors` form."""
        return None

    def with_derivatives(self, found: F, distribution: Distribution) -> F:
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

    def params(self, theta: Any) -> Array:
        """The intercept and the slopes, if this is the last stage."""
        return ravel_pytree(theta)[0]

    def linear_solver(self, size: int) -> Callable[..., Array] | None:
        """What solves a system in the Jacobian of so many equations, if forming that matrix costs too much."""
        return None

    def limit(self, name: str) -> dict[str, AnyStage]:
        """The named stages that this one becomes at a population, which has infinitely many rows."""
        return {name: self}

    def for_standard_errors(self, found: F) -> tuple[AnyStage, Found]:
        """The stage whose equations give standard errors, with the same root. Its unknowns come first among these."""
        return self, found


type AnyStage = Stage[Any, Any]
