"""What a distribution can do, and what it needs to know about an integrand."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics.pytree import Fact
from ..numerics.status import Status
from .design import Design
from .ellipsoids import Ellipsoids
from .reduction import Reduction
from .response import LABELS
from .rows import Rows


class Edge(NamedTuple):
    """Surfaces about a scatter estimate on which an integrand jumps or bends: ellipsoids, or else `planes`."""

    parts: tuple[Ellipsoids, ...] = ()  # One, or one for each class.
    radii2: Any = None  # Squared distances, in rising order.
    bounded: bool = False  # Beyond the last surface, the integrand is constant.
    union: bool = False  # The nearer of two centres counts, and not that of the row's own class.
    curve: Callable[[Array], Array] | None = None  # One more squared distance, below the last, for each score.
    planes: Array | None = None  # Values of each standardised coordinate, in rising order.
    turns: tuple[Array, ...] = ()  # For each part, the rotation from whitened to those coordinates.
    complete: bool = True  # There is no other surface.

    @property
    def radius2(self) -> Array:
        """The last one."""
        return self.radii2[-1]


class RowRule:
    """A weight for each row, by which the next stage's integrand is multiplied."""

    hard: ClassVar[Fact] = False  # The weight is 0 or 1.
    ignores_labels: ClassVar[Fact] = True

    def weights(self, rows: Rows) -> Array:
        raise NotImplementedError

    @property
    def edge(self) -> Edge | None:
        """Where the weight jumps or bends. None if it is 1 nearly everywhere, so that its edge need not be followed."""
        return None


def apply_row_weights(rule: RowRule | None, rows: Rows) -> Rows:
    """The rows with their weights multiplied by the rule's."""
    return rows if rule is None else rows.scaled(rule.weights(rows))


class Breakpoints(NamedTuple):
    """Where an integrand is not smooth, and how simple it is elsewhere. By default it is any smooth function."""

    params: Array | None = None  # It varies mostly along the linear score with this intercept and these slopes,
    kinks: Callable[[], Array] | None = None  # and bends at these scores. A sample never asks for them.
    edge: Callable[[], Edge] | None = None  # Nor for this.
    degree: int | None = None  # It is a function of the score, or of the distance, times a polynomial in x.
    complete: bool = True  # False if it may be rough elsewhere too.
    rule: RowRule | None = None  # The solver fills this in.
    is_true_model: bool = False  # And this: whether the `params` are those that give the labels.

    def located_kinks(self, dtype: Any) -> Array:
        return jnp.zeros(0, dtype) if self.kinks is None else self.kinks()

    @property
    def edges(self) -> list[Edge]:
        """The integrand's own edge, then its rule's. Nodes follow the first."""
        return [
            edge
            for edge in (None if self.edge is None else self.edge(), None if self.rule is None else self.rule.edge)
            if edge is not None
        ]


class Distribution:
    """A law of x and its label. Each kind is a pytree, and the methods here are for compiled code."""

    intercept: bool = True  # Whether the linear score has one.
    radial_dimensions: int = 0  # If not 0, a last coordinate beyond `width` is a radius in so many dimensions.

    @property
    def has_offset(self) -> bool:
        """Whether each row adds an offset to its score."""
        return False

    @property
    def width(self) -> int:
        """The number of coordinates that can carry a slope."""
        raise NotImplementedError

    @property
    def size(self) -> Array | float:
        """The number of rows."""
        return np.inf

    @property
    def true_params(self) -> Array | None:
        """The intercept and slopes that give P(y = 1 | x) exactly, if they are known."""
        return None

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        """Rows on which the weighted sum of the integrand is its expectation, the row rule's weight included."""
        raise NotImplementedError

    def expectation(self, total: Callable[[Rows], Any], breakpoints: Breakpoints) -> Any:
        """`total(nodes)`, for a weighted sum over rows."""
        return total(self.nodes(breakpoints))

    def is_exact(self, breakpoints: Breakpoints) -> bool:
        """Whether `nodes` are right to 1e-6 or better. If not, results come with an estimate of their error."""
        return True

    def is_cut_by(self, rule: RowRule) -> Array | bool:
        """Whether a rule whose edge is not followed takes away part of a density, so that derivatives would miss it."""
        return False

    def with_other_nodes(self, opinion: int = 1) -> Self:
        """On the host: the compiled form with other nodes of the same quality, which differ for each `opinion`."""
        return self

    def misclassified(self, params: Array) -> Array:
        """The error rate of the rule "score above zero"."""
        raise NotImplementedError

    @property
    def atoms(self) -> Rows | None:
        """The point masses that are mixed with a density, if there are any."""
        return None

    @property
    def heavy_tailed(self) -> bool:
        """Whether an integral may fail to exist."""
        return False

    @property
    def has_no_gaps(self) -> bool:
        """Whether `true_params` hold, and no region of x is cut off from the rest."""
        return False

    def representative_rows(self) -> Rows:
        """Rows with labels 0 and 1 that stand for the distribution closely enough to search on."""
        raise NotImplementedError

    def design(self) -> Design:
        raise NotImplementedError

    def checked(self) -> tuple[Self, Array]:
        """The distribution with harmless values in place of bad ones and with labels 0 and 1, and its status."""
        raise NotImplementedError

    def counts_status(self) -> Array:
        """A failure if the weights cannot be row counts."""
        return jnp.int32(Status.OK)

    def labels(self) -> Array:
        """The codes of the two classes before `checked`, the event's second."""
        raise NotImplementedError

    def events(self, y: Array) -> tuple[Array, Array]:
        """Labels in this distribution's coding as 0 and 1, and whether each is valid."""
        return LABELS.events(y, self.labels())

    def with_hard_labels(self, rows: Rows) -> Rows:
        """The same distribution of rows, with labels that are 0 or 1."""
        return rows

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        """n rows, and whether each is an event."""
        raise NotImplementedError

    def mixed(self, other: Distribution, share: Array) -> Distribution:
        """(1 − share)·self + share·other."""
        raise NotImplementedError

    def reduced(self) -> tuple[Distribution, Reduction | None]:
        """The smallest problem that an affine equivariant estimator cannot tell from this one, and the way back."""
        return self, None

    def compiled(self, *, more_points: bool = False) -> Self:
        """On the host: the form to pass to compiled code. With `more_points`, their influence will be asked for."""
        return self
