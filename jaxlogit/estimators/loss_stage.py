"""The minimum of a loss of the linear score. Most named estimators end in this stage."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from ..distributions.base import Breakpoints, Distribution
from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics import newton
from ..numerics.lbfgs import conjugate_gradients
from ..numerics.newton import Objective
from ..numerics.pytree import static
from ..numerics.status import FitError, Status, first_failure
from .descent import Descent, Solver, loss_gradient
from .flatness import is_flat
from .interfaces import Paddable, Penalised, Reducible, WeightsRows, accepts_padding
from .losses import Deviance, Loss
from .penalty import NO_PENALTY, Penalty
from .stage import Equations, Errors, Found, Results, Stage, Task, newton_root


class Descended(Found):
    """The unknowns are the coefficients of `design`."""

    design: Design


class LossStage(Stage[Descended, Array], Penalised, Reducible, Paddable):
    """Minimise E[w(x) φ(s, y)] + ridge·‖slopes‖²/2. The result is the params.

    A loss that is not convex descends from `init`, or else from maximum likelihood under the same weights.
    Without a row rule, that first fit uses the rows that `start` keeps, if it exists there.
    """

    loss: Loss
    start: WeightsRows | None = None
    penalty: Penalty = NO_PENALTY
    solver: Solver = static(default="newton")

    converges = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.solver not in ("newton", "lbfgs"):
            raise FitError(f"solver must be 'newton' or 'lbfgs', not {self.solver!r}.")

    def search(self, task: Task) -> Descended:
        design, truth = task.design, task.distribution.true_params
        if truth is not None and self._consistent(task):
            return Descended(design.coefficients(truth), task.status, design, exact=True, true=True)
        if self.solver == "lbfgs":
            design = design.balanced(task.rows, self.penalty.slope_curvatures(design))
        descent, guess = Descent(design, self.penalty, self.solver), self.init if truth is None else truth
        start, rows = None if guess is None else design.coefficients(guess), self._with_targets(task.rows, task.earlier)
        if not self.loss.convex:
            coefficients, status = self._from_first_fit(task, descent, start)
        elif start is None:
            coefficients, status = descent.run(self.loss, rows, task.status)
        else:
            coefficients, status = descent.run_warm(self.loss, rows, task.status, start, descent.null_fit(rows))
        status = self.loss.checked_status(task.rows, design.params(coefficients), status)
        return Descended(coefficients, first_failure(task.status, status), design)

    def with_derivatives(self, found: Descended, distribution: Distribution) -> Descended:
        truth = distribution.true_params
        return found.replace(unknowns=found.design.coefficients(truth)) if found.true and truth is not None else found

    def _consistent(self, task: Task) -> bool:
        """Whether the root is the true params, wherever they exist."""
        return self.loss.logistic and self.penalty.is_absent and (task.rule is None or task.rule.ignores_labels)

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

    def _with_targets(self, rows: Rows, earlier: Results) -> Rows:
        """The rows, with `targets` if the loss needs more than their labels."""
        return rows

    def equations(self, found: Descended, unknowns: Array, earlier: Results) -> Equations:
        params, penalised = found.design.params(unknowns), not self.penalty.is_absent or found.design.absent is not None
        return Equations(
            result=params,
            total=lambda rows: loss_gradient(self.loss, found.design, self._with_targets(rows, earlier), unknowns),
            breakpoints=Breakpoints(params, lambda: self.loss.kinks(params.dtype), degree=1),
            constant=self.penalty.curvatures(found.design) * unknowns if penalised else None,
            link=None if self.loss.logistic else self.loss,
        )

    def objective(self, found: Descended, earlier: Results, rows: Rows) -> Objective:
        return Descent(found.design, self.penalty).objective(self.loss, self._with_targets(rows, earlier))

    def linear_solver(self, size: int) -> Callable[..., Array] | None:
        return conjugate_gradients if self.solver == "lbfgs" else None

    @property
    def can_be_reduced(self) -> bool:
        return self.penalty.is_absent

    @property
    def accepts_padding(self) -> bool:
        return self.init is None and self.penalty.is_uniform and (self.start is None or accepts_padding(self.start))

    @property
    def errors(self) -> Errors:
        return Errors.INFORMATION if isinstance(self.loss, Deviance) else Errors.SANDWICH

    def refine(self, mean: Callable[[Array], Array], start: Array, status: Array, lean: bool) -> tuple[Array, Array]:
        return newton_root(newton.equations(mean, lean=lean), start, status, Status.NO_MINIMUM)
