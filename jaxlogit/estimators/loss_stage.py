"""The minimum of a loss of the linear score. Most named estimators end in this stage."""

from collections.abc import Callable
from typing import Protocol

import jax.numpy as jnp
from jax import Array

from ..distributions.base import Breakpoints, Distribution
from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics.jumps import JUMP_ROWS, has_jump, root_mean_square
from ..numerics.lbfgs import conjugate_gradients
from ..numerics.newton import Objective
from ..numerics.pytree import is_scalar, static, tuning
from ..numerics.status import FitError, Status, first_failure, require, zero_if_invalid
from .descent import Descent, Solver, loss_gradient
from .flatness import is_flat
from .losses import Deviance, Loss
from .stage import Equations, Found, Results, Stage, Task

_NEAR = 2  # A score this far from the fitted one is within a few standard errors of it on small samples.


class Start(Protocol):
    @property
    def takes_absent_columns(self) -> bool: ...

    def first_fit(self, task: Task, descent: Descent) -> tuple[Array, Array, Array]:
        """The coefficients of an ML fit that outliers have not moved, its status, and the weight of each row in it."""


class Descended(Found):
    """The unknowns are the coefficients of `design`."""

    design: Design


class LossStage(Stage):
    """Minimise E[w(x) φ(s, y)] + ridge·‖slopes‖²/2. The result is the params.

    A loss that is not convex descends from `init`, or else from maximum likelihood under the same weights.
    Without a row rule, that first fit uses the rows that `start` keeps, if it exists there.
    """

    loss: Loss
    start: Start | None = None
    ridge: Array | float | None = tuning(0, ends="[)", vector=True, default=None)
    solver: Solver = static(default="newton")

    converges, failure = True, Status.NO_MINIMUM

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.solver not in ("newton", "lbfgs"):
            raise FitError(f"solver must be 'newton' or 'lbfgs', not {self.solver!r}.")

    def search(self, task: Task) -> Descended:
        design, truth = task.design, task.distribution.true_params
        if truth is not None and self._consistent(task):
            return Descended(design.coefficients(truth), task.status, design, exact=True, true=True)
        if self.solver == "lbfgs":
            design = design.balanced(task.rows, self.ridge)
        descent, guess = Descent(design, self.ridge, self.solver), self.init if truth is None else truth
        start, rows = None if guess is None else design.coefficients(guess), self._labelled(task.rows, task.earlier)
        if not self.loss.convex:
            coefficients, status = self._from_first_fit(task, descent, start)
        elif start is None:
            coefficients, status = descent.run(self.loss, rows, task.status)
        else:
            coefficients, status = descent.run_warm(self.loss, rows, task.status, start, descent.null_fit(rows))
        if not self.loss.monotone:  # A user's loss.
            broken = (status == Status.NO_FINITE_FIT) & ~self.loss.is_finite(coefficients.dtype)
            status = jnp.where(broken, jnp.int32(Status.BAD_LOSS), status)
            jumps = self._slope_jumps(task.rows, design.params(coefficients))
            status = first_failure(task.status, require(~jumps, Status.JUMP), status)
        return Descended(coefficients, status, design)

    def _slope_jumps(self, rows: Rows, params: Array) -> Array:
        """Whether the slope of the loss jumps near some row's score. After a failure all the scores are zero."""
        rows = rows.thinned(JUMP_ROWS)
        scores = params[0] + zero_if_invalid(rows.X) @ params[1:] + (0 if rows.offset is None else rows.offset)

        def slopes(shifts: Array) -> Array:
            return self.loss.slope(scores + _NEAR * shifts, rows.y)[:, None]

        size = root_mean_square(slopes(jnp.zeros_like(scores)), rows.weights)
        return has_jump(lambda shifts: slopes(shifts) / size, rows.weights)

    def with_derivatives(self, found: Descended, distribution: Distribution) -> Descended:
        truth = distribution.true_params
        return found.replace(unknowns=found.design.coefficients(truth)) if found.true and truth is not None else found

    def _consistent(self, task: Task) -> bool:
        """Whether the root is the true params, wherever they exist."""
        return self.loss.logistic and self.ridge is None and (task.rule is None or task.rule.ignores_labels)

    def _from_first_fit(self, task: Task, descent: Descent, start: Array | None) -> tuple[Array, Array]:
        rows, first, kept = task.rows, task.status, jnp.ones_like(task.rows.y)
        if start is None and self.start is not None and task.rule is None:
            start, first, kept = self.start.first_fit(task, descent)
        elif start is None:
            start, first = descent.run(Deviance(), rows, task.status)
        start = jnp.where(first == 0, start, descent.null_fit(rows))
        # A monotone loss has no minimum where ML has none.
        coefficients, status = descent.run(self.loss, rows, first if self.loss.monotone else task.status, start)
        failed, failure = status != 0, Status.NO_FINITE_FIT
        if self.loss.bounded:
            failed |= is_flat(descent, rows.scaled(kept), task.sample.evidence, start, coefficients)
            failure = Status.FLAT_LOSS
        if self.init is not None:
            failure = Status.NO_ROOT
        # If the first fit exists, the design is not to blame.
        return coefficients, jnp.where(failed & (first == 0), jnp.int32(failure), status)

    def _labelled(self, rows: Rows, earlier: Results) -> Rows:
        """The rows with what the loss takes as y."""
        return rows

    def equations(self, found: Descended, unknowns: Array, earlier: Results) -> Equations:
        params, penalised = found.design.params(unknowns), self.ridge is not None or found.design.absent is not None
        return Equations(
            result=params,
            total=lambda rows: loss_gradient(self.loss, found.design, self._labelled(rows, earlier), unknowns),
            breakpoints=Breakpoints(params, lambda: self.loss.kinks(params.dtype), degree=1),
            constant=found.design.penalty(self.ridge) * unknowns if penalised else None,
            link=None if self.loss.logistic else self.loss,
        )

    def objective(self, found: Descended, earlier: Results, rows: Rows) -> Objective:
        return Descent(found.design, self.ridge).objective(self.loss, self._labelled(rows, earlier))

    def linear_solver(self, size: int) -> Callable[..., Array] | None:
        return conjugate_gradients if self.solver == "lbfgs" else None

    @property
    def symmetric(self) -> bool:
        return self.ridge is None

    @property
    def takes_absent_columns(self) -> bool:
        return self.init is None and is_scalar(self.ridge) and (self.start is None or self.start.takes_absent_columns)

    @property
    def likelihood(self) -> bool:
        return isinstance(self.loss, Deviance)
