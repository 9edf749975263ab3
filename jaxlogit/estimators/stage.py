"""The contract of a stage, which is one step of an estimator.

A stage defines some unknowns as the root of estimating equations E ψ(unknowns; x, y) = 0, which may use the results of
earlier stages. It has two jobs:

- `search` gets a `Task`, finds the root by any method, and returns it as a `Found`. It is never differentiated.
- `equations` states ψ as `Equations`. All derivatives of the root come from these, by the implicit function theorem.

A *row rule* is a result that gives each row a weight w(x), by which the next stage's ψ is multiplied. The *params* are
the intercept and the slopes in the units of X. A *status* is an integer code of `Status`, which is 0 for success.
Compiled code cannot raise, so it passes a status along.
"""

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
from ..numerics import newton, objectives
from ..numerics.newton import Objective
from ..numerics.pytree import Fact, Record, SettingRecord, static
from ..numerics.status import FitError, Status
from .decisions import RowDecisions
from .losses import Link

type Results = Mapping[str, Any]  # The results of the earlier stages, by the stages' names.


@dataclasses.dataclass
class Task:
    """What the library gives to `Stage.search`. Most searches need only `rows`, `earlier` and `status`.

    Attributes:
        distribution: The sample or population at which the estimator is evaluated.
        design: Centred and scaled columns, in which the coefficients of a linear score are of order one.
        earlier: The results of the earlier stages, by name.
        status: The status so far, which is 0 unless something has failed. After a failure, loops should not run.
        rule: The result of the stage before, if it weights the rows of this one.
        decisions: The weights that this rule gave to the rows of `sample`.
        warm_start: On a path, the unknowns of the last stage at the lasso before. They are NaN if there are none.
        sample: The data, or for a population a set of weighted points that stands for it.
        rows: The `Rows` of that sample, weighted by their probabilities times the rule's weights.

    Example:
        >>> class EventShare(jaxlogit.extend.Stage):
        ...     def search(self, task):
        ...         return jaxlogit.extend.Found(task.rows.weights @ task.rows.y, task.status)
        ...     def equations(self, found, unknowns, earlier):
        ...         return jaxlogit.extend.Equations(unknowns, lambda rows: rows.weights @ (rows.y - unknowns))
        >>> X, y = jaxlogit.datasets.vaso()
        >>> print(jaxlogit.fit(X, y, jaxlogit.chain(share=EventShare())).theta.round(3))
        0.513
    """

    distribution: Distribution
    design: Design
    earlier: Results
    status: Array
    rule: RowRule | None = None
    decisions: RowDecisions | None = None
    warm_start: Array | None = None

    @functools.cached_property
    def sample(self) -> Empirical:
        """The data, or for a population a set of weighted points that stands for it."""
        return Empirical.standing_for(self.distribution)

    @functools.cached_property
    def rows(self) -> Rows:
        """The sample's rows, weighted by their probabilities times the rule's weights."""
        rows = self.sample.probabilities()
        if self.decisions is None:
            return apply_row_weights(self.rule, rows)
        return rows.scaled(self.decisions.weights)


class Found(Record, public=("unknowns", "status", "exact")):
    """What `Stage.search` returns.

    A subclass can add fields for whatever else `Stage.equations` needs from the search, such as the coordinates in
    which the unknowns are expressed. Derivatives treat those fields as constants.

    Attributes:
        unknowns: The root, or a point near it, as any pytree of arrays.
        status: `task.status`, or the code of a new failure.
        exact: Whether `unknowns` is the root at the distribution itself, and not only at `task.sample`. Newton's
            method then does not refine it. This is a keyword, and False by default.

    Example:
        >>> class Located(jaxlogit.extend.Found):
        ...     origin: jax.Array
        >>> found = Located(np.zeros(2), jaxlogit.Status.OK, origin=np.ones(2))
        >>> found.origin + found.unknowns
        array([1., 1.])
    """

    unknowns: Any
    status: Array
    # The weights that the search gave to the rows of its sample, if it gives any.
    decisions: RowDecisions | None = dataclasses.field(default=None, kw_only=True)
    exact: bool = static(default=False, kw_only=True)
    # Whether the stage's result is the distribution's `true_params`, whatever the earlier results are.
    is_true_model: bool = static(default=False, kw_only=True)

    @property
    def ellipsoids(self) -> tuple[Ellipsoids, ...]:
        """The estimates of location and scatter from which the stage took robust distances, if it took any."""
        return ()

    @property
    def ml_stood_in(self) -> Array | bool:
        """Whether the stage gave the maximum likelihood fit because its own loss had no clear minimum."""
        return False

    def progress(self) -> str:
        """Say how far a search got before it failed, if that helps a user. This runs outside transformations."""
        return ""


class Equations(NamedTuple):
    """What `Stage.equations` returns: the stage's result and its function ψ, at given values of the unknowns.

    The root is where E[w(x)·ψ(x, y)] + `constant` = 0. Here w is the weight from a leverage rule, or else 1.

    Attributes:
        result: What users and later stages get. If it is a rule that weights rows, it weights the next stage.
        total: A function from `Rows` to Σ weightᵢ·ψ(row i), a pytree like the unknowns. The weights include w.
        breakpoints: Where ψ is not smooth in x, so that integrals at a population can be split there.
        constant: A term that does not depend on the rows, such as the gradient of a penalty. It is a pytree like the
            unknowns, or None for zero.
        link: What turns a score into the log odds of the event, or None if the score is the log odds.
        row_weights: A function from `Rows` to the weights (n,) that the search gave them, if those have derivatives.

    Example:
        >>> def mean_equations(mean):
        ...     return jaxlogit.extend.Equations(result=mean, total=lambda rows: rows.weights @ (rows.X - mean))
        >>> rows = jaxlogit.extend.Rows(X=np.array([[1.0], [3.0]]), y=np.array([0.0, 1.0]), weights=np.full(2, 0.5))
        >>> mean_equations(np.array([2.0])).total(rows)
        array([0.])
    """

    result: Any
    total: Callable[[Rows], Any]
    breakpoints: Breakpoints = Breakpoints()
    constant: Any = None
    link: Link | None = None
    row_weights: Callable[[Rows], Array] | None = None


def newton_root(problem: Objective, start: Array, status: Array, failure: Status) -> tuple[Array, Array]:
    """Take Newton's steps from `start`, and return the root and its status, which is `failure` if there is none."""
    minimum = newton.minimise(problem, start, status)
    return minimum.point, renamed_failure(minimum.status, failure)


def renamed_failure(status: Array, failure: Status) -> Array:
    """Replace the Newton solver's two failures, which blame collinear or separated data, by the stage's `failure`."""
    solver_failed = (status == Status.SINGULAR) | (status == Status.NO_FINITE_FIT)
    return jnp.where(solver_failed, jnp.int32(failure), status)


class ErrorKind(enum.Enum):
    """How standard errors treat a stage."""

    SANDWICH = enum.auto()  # By the observed derivative and variance of its equations.
    EXPECTED_SANDWICH = enum.auto()  # By their expectations under the fit, if it is the last stage.
    INFORMATION = enum.auto()  # It maximises a likelihood, so that expectation is the inverse information.
    KNOWN = enum.auto()  # Its result counts as fixed, unless it is the last stage.


class Stage[F: Found = Found, U = Any](
    SettingRecord,
    public=("search", "equations", "objective", "theta", "params", "conditional", "converges", "init"),
):
    """The base class of one step of an estimator, to pass to `chain`.

    A subclass is a frozen dataclass and a pytree. It defines `search`, which finds the unknowns in any way, and
    `equations`, which says what they solve. For type checkers, `F` is the type of what the search returns, and `U` is
    that of the unknowns.

    Attributes:
        conditional: Whether the stage models y given x, as it does by default. Only then can a leverage rule weight
            it, and do model-based standard errors make sense. Set it in the class body.
        converges: Whether `search` ends on the root at a sample. By default it need not, and Newton's method goes on
            from there. Set it in the class body.
        init: The params (p + 1,) that the user asked to start from, or None. A search may ignore them.

    Example:
        >>> class Means(jaxlogit.extend.Stage):
        ...     conditional = False  # It describes x, not y given x.
        ...     def search(self, task):
        ...         return jaxlogit.extend.Found(task.rows.weights @ task.rows.X, task.status)
        ...     def equations(self, found, unknowns, earlier):
        ...         return jaxlogit.extend.Equations(unknowns, lambda rows: rows.weights @ (rows.X - unknowns))
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> jaxlogit.influence(jaxlogit.chain(means=Means()), model, [3.0, 1.0], 1).first.round(3)
        array([3., 1.])
    """

    init: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)
    class_count: int = static(default=2, kw_only=True, repr=False)  # That of the distribution, once it is solved.

    conditional: ClassVar[bool] = True
    converges: ClassVar[bool] = False
    takes_many_classes: ClassVar[Fact] = True  # Whether it serves more than two classes.

    def search(self, task: Task) -> F:
        """Find the unknowns on `task.rows`. This is compiled but never differentiated, so it may use `lax.while_loop`.

        Args:
            task: The rows, the earlier results and the status so far. The rows include padding of weight zero, and
                after a leverage rule their weights sum to less than one.

        Returns:
            A `Found` with the unknowns and a status. Pass `task.status` on, so that a failure stays one.

        Example:
            >>> class EventShare(jaxlogit.extend.Stage):
            ...     def search(self, task):
            ...         guess = jnp.array(0.5)  # Newton's method goes on from here.
            ...         return jaxlogit.extend.Found(guess, task.status)
            ...     def equations(self, found, unknowns, earlier):
            ...         return jaxlogit.extend.Equations(unknowns, lambda rows: rows.weights @ (rows.y - unknowns))
            >>> X, y = jaxlogit.datasets.vaso()
            >>> print(jaxlogit.fit(X, y, jaxlogit.chain(share=EventShare())).theta.round(3))
            0.513
        """
        raise NotImplementedError

    def equations(self, found: F, unknowns: U, earlier: Results) -> Equations:
        """State the stage's result and its estimating equations. Every derivative comes from this method.

        Args:
            found: What `search` returned.
            unknowns: The values at which to evaluate the stage. They are near `found.unknowns`, and shaped like them.
            earlier: The results of the earlier stages, by name.

        Returns:
            The `Equations` at `unknowns`.

        Example:
            >>> class EventShare(jaxlogit.extend.Stage):
            ...     def search(self, task):
            ...         return jaxlogit.extend.Found(task.rows.weights @ task.rows.y, task.status)
            ...     def equations(self, found, unknowns, earlier):
            ...         return jaxlogit.extend.Equations(unknowns, lambda rows: rows.weights @ (rows.y - unknowns))
            >>> sample = jaxlogit.Sample(*jaxlogit.datasets.vaso())
            >>> print(jaxlogit.influence(jaxlogit.chain(share=EventShare()), sample, [0.0, 0.0], 1).first.round(3))
            [0.487]
        """
        raise NotImplementedError

    def objective(self, found: F, earlier: Results, rows: Rows) -> Objective | None:
        """Return the function that the stage minimises, if there is one. Objective tests and profile intervals need it.

        Args:
            found: What `search` returned.
            earlier: The results of the earlier stages, by name.
            rows: The weighted rows to sum over.

        Returns:
            An `Objective` of the vector of unknowns, or by default None. If `plain` gives another stage,
            the unknowns are those of that stage.

        Example:
            >>> class Nearest(jaxlogit.extend.Stage):
            ...     def objective(self, found, earlier, rows):
            ...         def evaluate(point, step):
            ...             gaps = point - rows.X
            ...             value = rows.weights @ (gaps**2).sum(1) / 2
            ...             return jaxlogit.extend.Local(value, rows.weights @ gaps, abs(step).max())
            ...         def curvature(point, cautious):
            ...             return rows.weights.sum() * jnp.eye(len(point))
            ...         return jaxlogit.extend.Objective(evaluate, curvature)
            >>> X, y = np.array([[1.0], [2.0]]), np.array([0.0, 1.0])
            >>> rows = jaxlogit.extend.Rows(X, y, weights=np.array([3.0, 1.0]))
            >>> print(Nearest().objective(None, {}, rows).evaluate(np.zeros(1), np.zeros(1)).value)
            3.5
        """
        return None

    def theta(self, result: Any) -> Any:
        """Convert the stage's result to the form that users see as `Fit.theta`.

        Args:
            result: The `result` of the stage's `Equations`.

        Returns:
            A pytree of arrays, by default the result itself.

        Example:
            >>> class EventShare(jaxlogit.extend.Stage):
            ...     def search(self, task):
            ...         return jaxlogit.extend.Found(task.rows.weights @ task.rows.y, task.status)
            ...     def equations(self, found, unknowns, earlier):
            ...         return jaxlogit.extend.Equations(unknowns, lambda rows: rows.weights @ (rows.y - unknowns))
            ...     def theta(self, result):
            ...         return {"odds": result / (1 - result)}
            >>> X, y = jaxlogit.datasets.vaso()
            >>> print(jaxlogit.fit(X, y, jaxlogit.chain(share=EventShare())).theta["odds"].round(3))
            1.053
        """
        return result

    def params(self, theta: Any) -> Array:
        """Extract the intercept and the slopes, if this is the last stage.

        Args:
            theta: What the method `theta` returned.

        Returns:
            A vector, by default all of `theta` flattened. Predictions need it to have shape (p + 1,). With K > 2
            classes they need a matrix (K − 1, p + 1), so a `theta` that is a matrix is not flattened.

        Example:
            >>> class EventShare(jaxlogit.extend.Stage):
            ...     def search(self, task):
            ...         return jaxlogit.extend.Found(task.rows.weights @ task.rows.y, task.status)
            ...     def equations(self, found, unknowns, earlier):
            ...         return jaxlogit.extend.Equations(unknowns, lambda rows: rows.weights @ (rows.y - unknowns))
            ...     def params(self, theta):
            ...         return jnp.array([jnp.log(theta / (1 - theta)), 0.0, 0.0])  # The model with only an intercept.
            >>> X, y = jaxlogit.datasets.vaso()
            >>> jaxlogit.fit(X, y, jaxlogit.chain(share=EventShare())).params.round(3)
            array([0.051, 0.   , 0.   ])
        """
        is_matrix = isinstance(theta, Array) and theta.ndim == 2
        return theta if is_matrix and self.class_count > 2 else ravel_pytree(theta)[0]

    # The methods below are overridden by built-in stages.

    @property
    def errors(self) -> ErrorKind:
        """How standard errors treat the stage."""
        return ErrorKind.SANDWICH

    def input_status(self, distribution: Distribution) -> Array:
        """Return a failure if the stage cannot use this distribution, as when it needs weights that count rows."""
        return jnp.int32(Status.OK)

    def refine(
        self, mean: Callable[[Array], Array], start: Array, status: Array, low_memory: bool
    ) -> tuple[Array, Array]:
        """Go from the point that the search found to the exact root.

        Args:
            mean: E ψ as a function of the unknowns, both flattened to vectors.
            start: The flattened unknowns that the search found.
            status: The status so far.
            low_memory: Whether derivatives should take one direction at a time, to save memory.

        Returns:
            The root and its status.
        """
        return newton_root(objectives.equations(mean, low_memory=low_memory), start, status, Status.NO_ROOT)

    @property
    def has_penalty(self) -> bool:
        """Whether the stage's objective has a penalty that shrinks its result, even one of zero."""
        return False

    @property
    def has_lasso(self) -> bool:
        """Whether that penalty includes a lasso."""
        return False

    def with_lasso(self, lasso: Any) -> Self:
        """Return the stage with this lasso."""
        raise FitError("This estimator takes no lasso. Use one that takes lasso=, such as robust() or ml().")

    def lasso(self, found: F) -> Array | None:
        """Return the lasso on each of a vector of unknowns, if there is one. `equations` must then leave it out."""
        return None

    def with_derivatives(self, found: F, distribution: Distribution) -> F:
        """Recompute the fields of `found` that depend directly on the tuning constants or on the distribution.

        The search runs outside differentiation, so the values that it stored have no derivatives. These do.
        """
        return found

    def starting_at(self, params: Array | None, theta: Any) -> Self:
        """Return the stage with a warm start, given as `params`, as a `theta`, or as both. A missing one is None."""
        if params is None:
            raise FitError("init must be a Fit, the params with the intercept first, or a pytree like theta.")
        return self.replace(init=params)

    def linear_solver(self, found: F) -> Callable[..., Array] | None:
        """Return a matrix-free solver for systems in the Jacobian of the equations, or None to form that matrix."""
        return None

    def solver_at_sample(self, found: F, earlier: Results, rows: Rows) -> Callable[..., Array] | None:
        """Return a solver for systems in the Jacobian of the equations at `found`, if there is a shortcut to one.

        The `rows` are those of a sample, with the weights that the equations give them. This comes before the
        `linear_solver`.
        """
        return None

    def limit(self, name: str) -> dict[str, AnyStage]:
        """Return the stages, by name, that this one becomes at a population, which has infinitely many rows."""
        return {name: self}

    def plain(self, found: F) -> tuple[AnyStage, Found]:
        """Return the stage whose equations give the standard errors, and `found` in the form that it expects.

        That stage's unknowns must be the first of this stage's own, and keep their values.
        """
        return self, found


type AnyStage = Stage[Any, Any]
