"""The interface of a distribution, and the description of an integrand that a distribution needs.

An estimator is a chain of stages, and each stage solves E ψ(x, y) = 0. The expectation is taken in two steps. The stage
says in its `Breakpoints` where ψ is not smooth. The `Distribution` then supplies weighted rows, called nodes, over
which the weighted sum of ψ is its expectation. A sample supplies its own rows. A model supplies a quadrature rule
whose panels end at the breakpoints, so that integrals and their derivatives stay accurate.

An earlier stage may weight the rows of the next through a `RowRule`. An `Edge` is a set of surfaces in x on which such
a weight, or ψ itself, jumps or bends.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ..numerics.pytree import Fact
from ..numerics.status import Status
from .design import Design
from .ellipsoids import Ellipsoids
from .reduction import Reduction
from .response import LABELS
from .rows import Rows


class Edge(NamedTuple):
    """Surfaces about a scatter estimate on which an integrand jumps or bends.

    They are the ellipsoids on which the squared robust distance equals one of `radii2`, or else the `planes`.

    Attributes:
        parts: The scatter estimate's ellipsoids, which define the distance: one, or one for each class.
        radii2: The squared distances of the surfaces, in rising order.
        bounded: Whether the integrand is constant beyond the last surface.
        union: Whether a row's distance is that from the nearest centre, and not from that of its own class.
        curve: Gives, for each linear score, the squared distance of one more surface, which lies within the last.
        planes: The values, in rising order, at which the integrand jumps or bends in each standardised coordinate.
        turns: For each of the `parts`, the rotation (p, p) from its whitened coordinates to the standardised ones.
        complete: Whether these are known to be all the surfaces. If not, results come with an estimate of their error.

    Example:
        >>> edge = jaxlogit.extend.Edge(radii2=jnp.array([4.0, 9.0]), bounded=True)
        >>> print(edge.radius2)
        9.0
    """

    parts: tuple[Ellipsoids, ...] = ()
    radii2: Any = None
    bounded: bool = False
    union: bool = False
    curve: Callable[[Array], Array] | None = None
    planes: Array | None = None
    turns: tuple[Array, ...] = ()
    complete: bool = True

    @property
    def radius2(self) -> Array:
        """The squared distance of the outermost ellipsoid."""
        return self.radii2[-1]


class RowRule:
    """A weight for each row, by which the next stage's integrand is multiplied.

    Attributes:
        hard: Whether every weight is 0 or 1.
        ignores_labels: Whether the weight depends on x alone.
    """

    hard: ClassVar[Fact] = False
    ignores_labels: ClassVar[Fact] = True

    def weights(self, rows: Rows) -> Array:
        """Return the rule's weight (n,) for each row. It does not include the row's own weight."""
        raise NotImplementedError

    @property
    def edge(self) -> Edge | None:
        """Where the weight jumps or bends. It is None if the weight is 1 nearly everywhere, and nodes may ignore it."""
        return None


def apply_row_weights(rule: RowRule | None, rows: Rows) -> Rows:
    """Return the rows with their weights multiplied by those of the rule, if there is one."""
    return rows if rule is None else rows.scaled(rule.weights(rows))


class Breakpoints(NamedTuple):
    """Where a stage's integrand is not smooth, and how simple it is elsewhere.

    A model uses this to place its quadrature nodes. The default describes any smooth function of x. `kinks` and `edge`
    are functions without arguments, because a sample never needs their values.

    Attributes:
        params: The intercept and slopes (p + 1,) of a linear score, if the integrand varies mostly along one. With
            K > 2 classes they are those of K − 1 scores, shape (K − 1, p + 1).
        kinks: Gives the values of that score at which the integrand jumps or bends.
        edge: Gives the `Edge` on which it jumps or bends.
        degree: If the integrand is a function of the score or of the distance, times a polynomial in x, that
            polynomial's degree. This allows rules with far fewer nodes.
        complete: False if the integrand may be rough elsewhere too. Results then come with an estimate of their error.
        rule: The earlier stage's weights for the rows. The solver fills this in.
        is_true_model: Whether `params` are those that give the labels. The solver fills this in too.

    Example:
        An integrand such as clip(score, −1, 1)·(1, x) is described by:

        >>> params = jnp.array([0.0, 2.0, 0.0])
        >>> breakpoints = jaxlogit.extend.Breakpoints(params, kinks=lambda: jnp.array([-1.0, 1.0]), degree=1)
        >>> print(breakpoints.located_kinks(params.dtype))
        [-1.  1.]
    """

    params: Array | None = None
    kinks: Callable[[], Array] | None = None
    edge: Callable[[], Edge] | None = None
    degree: int | None = None
    complete: bool = True
    rule: RowRule | None = None
    is_true_model: bool = False

    def located_kinks(self, dtype: DTypeLike) -> Array:
        """Find the scores at which the integrand jumps or bends.

        Args:
            dtype: The type of the empty result, if there are no kinks.

        Returns:
            A vector of scores.

        Example:
            >>> print(jaxlogit.extend.Breakpoints().located_kinks(np.float32))
            []
        """
        return jnp.zeros(0, dtype) if self.kinks is None else self.kinks()

    @property
    def edges(self) -> list[Edge]:
        """The integrand's own edge and then that of its row rule, where they exist. Nodes follow the first."""
        own = None if self.edge is None else self.edge()
        of_rule = None if self.rule is None else self.rule.edge
        return [edge for edge in (own, of_rule) if edge is not None]


class Distribution:
    """A joint law of x and its label. Each kind is a pytree, and the methods are for compiled code unless they say so.

    Attributes:
        intercept: Whether the linear score has an intercept.
        radial_dimensions: If it is not 0, x has one more coordinate than `width`, which is the length of a vector in so
            many dimensions. Only a `reduced` distribution has one.
    """

    intercept: bool = True
    radial_dimensions: int = 0

    # What the distribution is like.

    @property
    def width(self) -> int:
        """The number of coordinates that can carry a slope."""
        raise NotImplementedError

    @property
    def class_count(self) -> int:
        """The number K of classes."""
        return 2

    @property
    def size(self) -> Array | float:
        """The number of rows, which is infinite for a model."""
        return np.inf

    @property
    def has_offset(self) -> bool:
        """Whether each row adds an offset to its score."""
        return False

    @property
    def true_params(self) -> Array | None:
        """The intercept and slopes (p + 1,) that give P(y = 1 | x) exactly, if they are known."""
        return None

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
        """Whether the labels follow `true_params`, and no region of x is cut off from the rest."""
        return False

    def design(self) -> Design:
        """Return a centre and a scale for each column, in which to solve for the slopes."""
        raise NotImplementedError

    # Expectations.

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        """Return rows over which an integrand's weighted sum is its expectation. They carry the row rule's weights."""
        raise NotImplementedError

    def expectation(self, total: Callable[[Rows], Any], breakpoints: Breakpoints) -> Any:
        """Return the expectation of an integrand, given `total`, which is its weighted sum over any rows."""
        return total(self.nodes(breakpoints))

    def misclassified(self, params: Array) -> Array:
        """Return the error rate of the rule that predicts the class to which `params` give the highest score."""
        raise NotImplementedError

    def representative_rows(self) -> Rows:
        """Return rows with the labels 0 to K − 1 that stand for the distribution closely enough to search on."""
        raise NotImplementedError

    def is_exact(self, breakpoints: Breakpoints) -> bool:
        """Say whether `nodes` are right to 1e-6 or better. If not, results come with an estimate of their error."""
        return True

    def is_cut_by(self, rule: RowRule) -> Array | bool:
        """Say whether a rule without an `edge` takes away part of a density. Derivatives would miss that cut moving."""
        return False

    # Labels and checks.

    def checked(self) -> tuple[Self, Array]:
        """Return the distribution with harmless values for bad ones and with labels 0 to K − 1, and its status."""
        raise NotImplementedError

    def counts_status(self) -> Array:
        """Return a failure if the weights cannot be row counts."""
        return jnp.int32(Status.OK)

    def labels(self) -> Array:
        """Return the codes (K,) of the classes as they are before `checked`. Of two, the second is the event."""
        raise NotImplementedError

    def events(self, y: Array) -> tuple[Array, Array]:
        """Convert the labels of added points from this distribution's coding, and say whether each was valid."""
        return LABELS.events(y, self.labels())

    def point(self, x: Array, y: Array, offset: Array | None = None) -> Rows:
        """Return one row of weight 1, with as many classes as this distribution has."""
        return Rows.single(x, y, offset, self.class_count)

    def with_hard_labels(self, rows: Rows) -> Rows:
        """Return rows with the same distribution as the given ones, whose labels are all among 0 to K − 1."""
        return rows

    # Other distributions that are made from this one.

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        """Draw n rows. Return X (n, p), and the class (n,) of each row."""
        raise NotImplementedError

    def mixed(self, other: Distribution, share: Array) -> Distribution:
        """Return the mixture (1 − share)·self + share·other."""
        raise NotImplementedError

    def reduced(self) -> tuple[Distribution, Reduction | None]:
        """Find the smallest distribution that an affine equivariant estimator cannot tell from this one.

        Returns:
            That distribution, and the `Reduction` that maps results back. If none is smaller, this one and None.
        """
        return self, None

    def compiled(self, *, more_points: bool = False) -> Self:
        """Return the form to pass to compiled code. It is called on the host.

        `more_points` says that the influence of further points will be asked for, so a reduction must leave them room.
        """
        return self

    def with_other_nodes(self, opinion: int = 1) -> Self:
        """Return the compiled form with other nodes of the same quality. Each `opinion` 1, 2, … gives another set."""
        return self
