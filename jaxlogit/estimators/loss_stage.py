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
from ..numerics.special import chance_level, sigmoids
from ..numerics.status import FitError, Status, first_failure
from .descent import LossMinimiser, Solver, loss_gradient
from .interfaces import Paddable, Penalised, Reducible, WeightsRows, accepts_padding
from .losses import Deviance, Loss
from .penalty import NO_PENALTY, Penalty
from .scores import Block, sums_over
from .stage import Equations, Errors, Found, Results, Stage, Task, newton_root

# The information along the slopes falls with the cube of their length, so this is a fit about three times too steep.
LOST = 30


def has_flat_minimum(minimiser: LossMinimiser, rows: Rows, size: Array, start: Array, end: Array) -> Array:
    """Whether a bounded loss has run off from the ML fit `start`, by giving up the few rows in which classes overlap.

    Then the move to `end` is long by ML's information at `start`, yet within chance by that at `end`. A move
    that corrects many mislabelled rows is long by both. The weights of `rows` sum to one and stand for `size` rows.
    """
    move = end - start

    def squared_lengths(block: Block, weights: Array) -> Array:
        up, down = sigmoids(jnp.stack([block.scores(start), block.scores(end)]))
        return ((jnp.sqrt(weights * up * down) * block.linear(move)) ** 2).sum(1)

    before, after = (
        sums_over(minimiser.design, rows)(squared_lengths) + minimiser.penalty.curvatures(minimiser.design) @ move**2
    )
    return (before > LOST * after) & (size * after < chance_level(minimiser.design.count))


class LinearRoot(Found):
    """The unknowns are the coefficients of `design`."""

    design: Design


class LossStage(Stage[LinearRoot, Array], Penalised, Reducible, Paddable):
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

    def search(self, task: Task) -> LinearRoot:
        design, truth = task.design, task.distribution.true_params
        if truth is not None and self._consistent(task):
            return LinearRoot(design.coefficients(truth), task.status, design, exact=True, is_true_model=True)
        if self.solver == "lbfgs":
            design = design.balanced(task.rows, self.penalty.slope_curvatures(design))
        minimiser, guess = LossMinimiser(design, self.penalty, self.solver), self.init if truth is None else truth
        start, rows = None if guess is None else design.coefficients(guess), self._with_targets(task.rows, task.earlier)
        if not self.loss.convex:
            coefficients, status = self._from_first_fit(task, minimiser, start)
        elif start is None:
            coefficients, status = minimiser.run(self.loss, rows, task.status)
        else:
            coefficients, status = minimiser.run_warm(self.loss, rows, task.status, start, minimiser.null_fit(rows))
        status = self.loss.checked_status(task.rows, design.params(coefficients), status)
        return LinearRoot(coefficients, first_failure(task.status, status), design)

    def with_derivatives(self, found: LinearRoot, distribution: Distribution) -> LinearRoot:
        truth = distribution.true_params
        return (
            found.replace(unknowns=found.design.coefficients(truth))
            if found.is_true_model and truth is not None
            else found
        )

    def _consistent(self, task: Task) -> bool:
        """Whether the root is the true params, wherever they exist."""
        return self.loss.logistic and self.penalty.is_absent and (task.rule is None or task.rule.ignores_labels)

    def _from_first_fit(self, task: Task, minimiser: LossMinimiser, start: Array | None) -> tuple[Array, Array]:
        rows, first, kept = task.rows, task.status, jnp.ones_like(task.rows.y)
        if start is None and self.start is not None and task.rule is None:
            start, first, kept = self.start.first_fit(task, minimiser)
        elif start is None:
            start, first = minimiser.run(Deviance(), rows, task.status)
        start = jnp.where(first == 0, start, minimiser.null_fit(rows))
        # A monotone loss has no minimum where ML has none.
        coefficients, status = minimiser.run(self.loss, rows, first if self.loss.monotone else task.status, start)
        failed, failure = status != 0, Status.NO_FINITE_FIT
        if self.loss.bounded:
            failed |= has_flat_minimum(minimiser, rows.scaled(kept), task.sample.effective_size, start, coefficients)
            failure = Status.FLAT_LOSS
        if self.init is not None:
            failure = Status.NO_ROOT
        # If the first fit exists, the design is not to blame.
        return coefficients, jnp.where(failed & (first == 0), jnp.int32(failure), status)

    def _with_targets(self, rows: Rows, earlier: Results) -> Rows:
        """The rows, with `targets` if the loss needs more than their labels."""
        return rows

    def equations(self, found: LinearRoot, unknowns: Array, earlier: Results) -> Equations:
        params, penalised = (
            found.design.params(unknowns),
            not self.penalty.is_absent or found.design.padding_columns is not None,
        )
        return Equations(
            result=params,
            total=lambda rows: loss_gradient(self.loss, found.design, self._with_targets(rows, earlier), unknowns),
            breakpoints=Breakpoints(params, lambda: self.loss.kinks(params.dtype), degree=1),
            constant=self.penalty.curvatures(found.design) * unknowns if penalised else None,
            link=None if self.loss.logistic else self.loss,
        )

    def objective(self, found: LinearRoot, earlier: Results, rows: Rows) -> Objective:
        return LossMinimiser(found.design, self.penalty).objective(self.loss, self._with_targets(rows, earlier))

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

    def refine(
        self, mean: Callable[[Array], Array], start: Array, status: Array, low_memory: bool
    ) -> tuple[Array, Array]:
        return newton_root(newton.equations(mean, low_memory=low_memory), start, status, Status.NO_MINIMUM)
