"""The stage that minimises a loss of the linear score. Most named estimators end in it.

It minimises E[w(x) φ(s, y)] plus a `Penalty`. Here s is a row's linear score, φ is the loss, and w is the weight from
a *row rule*, such as a leverage rule, in the stage before. Without a rule, w is 1.

The unknowns are the *coefficients* of a `Design`, whose columns are centred and scaled. The result is the *params*,
which are the intercept and the slopes in the units of X.

A convex loss has one minimum. For any other, the estimator is defined as the minimum that is reached from a start,
which is normally a maximum likelihood (ML) fit. A bounded loss can run off from there to a fit that is much too steep,
and `has_flat_minimum` detects that.
"""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..distributions.base import Breakpoints, Distribution
from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics import objectives
from ..numerics.implicit import LinearSolver, by_inverse, conjugate_gradients
from ..numerics.linalg import factor
from ..numerics.newton import Objective
from ..numerics.pytree import static
from ..numerics.special import chi2_95_percent
from ..numerics.status import FitError, Status, first_failure
from .descent import LossMinimiser, Solver, design_without_hessian, loss_gradient
from .interfaces import Paddable, Penalised, Reducible, WeightsRows, accepts_padding
from .logistic_losses import Deviance, MultinomialLoss
from .losses import Loss
from .penalty import NO_PENALTY, Penalty
from .row_terms import information_along
from .scores import Block, ClassBlock, sums_over
from .sparse_descent import SparseMinimiser, minimiser_for
from .stage import Equations, ErrorKind, Found, Results, Stage, Task, newton_root

# A minimum can count as flat only if the information has fallen by this factor on the way to it. The information along
# the slopes falls with the cube of their length, so this is a fit about three times too steep.
_INFORMATION_DROP = 30
# More than two classes multiply the coefficients. Beyond this many, one Hessian costs as much as a fit without any.
_MOST_FOR_NEWTON = 2048
# With a lasso, a Jacobian in all the coefficients is formed only if they are at most this many.
_FEW_WITH_LASSO = 256


class LinearRoot(Found):
    """What a search for a linear score found. The unknowns are the coefficients of `design`."""

    design: Design


class LossStage(Stage[LinearRoot, Array], Penalised, Reducible, Paddable):
    """The minimum of E[w(x) φ(s, y)] plus a penalty.

    A loss that is not convex descends from `init`, or else from the ML fit under the same weights w.

    Attributes:
        loss: The loss φ.
        start: If there is no row rule, a stage that chooses the rows of that ML fit. If it is None, or if those rows
            have no fit, all rows are used.
        penalty: The ridge and the lasso.
        solver: "newton", or "lbfgs", which forms no Hessian.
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

    @property
    def can_be_reduced(self) -> bool:
        return self.penalty.is_absent  # A penalty is not affine equivariant.

    @property
    def accepts_padding(self) -> bool:
        return self.init is None and self.penalty.is_uniform and (self.start is None or accepts_padding(self.start))

    @property
    def has_penalty(self) -> bool:
        return not self.penalty.is_absent

    @property
    def has_lasso(self) -> bool:
        return self.penalty.has_lasso

    def with_lasso(self, lasso: Any) -> Self:
        return self.replace(penalty=self.penalty.replace(lasso=lasso))

    @property
    def takes_many_classes(self) -> bool:
        return isinstance(self.loss, MultinomialLoss)

    @property
    def errors(self) -> ErrorKind:
        return ErrorKind.INFORMATION if isinstance(self.loss, Deviance) else ErrorKind.SANDWICH

    # Finding the minimum.

    def search(self, task: Task) -> LinearRoot:
        design = task.design
        true_params = task.distribution.true_params
        if true_params is not None and self._is_fisher_consistent(task):
            return LinearRoot(design.coefficients(true_params), task.status, design, exact=True, is_true_model=True)

        solver = self._solver_for(design)
        if solver == "lbfgs":
            design = design_without_hessian(design, task.rows, self.penalty)
        minimiser = minimiser_for(design, self.penalty, task.warm_start, solver)
        design = minimiser.design
        start_params = self.init if true_params is None else true_params
        start = None if start_params is None else design.coefficients(start_params)

        rows = self._with_targets(task.rows, task.earlier)
        if not self.loss.convex:
            coefficients, status = self._minimise_nonconvex(task, minimiser, start)
        elif start is None:
            coefficients, status = minimiser.run(self.loss, rows, task.status)
        else:
            coefficients, status = minimiser.run_warm(self.loss, rows, task.status, start, minimiser.null_fit(rows))
        status = self.loss.checked_status(task.rows, design.params(coefficients), status)
        return LinearRoot(coefficients, first_failure(task.status, status), design)

    def _solver_for(self, design: Design) -> Solver:
        """Return the solver that the user chose, or L-BFGS for a large, penalised fit of more than two classes."""
        if self.penalty.has_lasso:  # It has one solver of its own, which forms no large Hessian.
            return "newton"
        is_large = design.class_count > 2 and design.size > _MOST_FOR_NEWTON
        return "lbfgs" if is_large and not self.penalty.is_absent else self.solver

    def _is_fisher_consistent(self, task: Task) -> bool:
        """Return whether the root is the true params at any distribution whose labels follow a logistic model."""
        return self.loss.logistic and self.penalty.is_absent and (task.rule is None or task.rule.ignores_labels)

    def _first_fit(self, task: Task, minimiser: LossMinimiser, start: Array | None) -> tuple[Array, Array, Array]:
        """Choose where a loss that is not convex starts: at `start` if that is given, and otherwise at an ML fit.

        Returns:
            The coefficients, their status, and the factor (n,) on each row's weight in that fit.
        """
        all_rows = jnp.ones_like(task.rows.y)
        if start is not None:
            return start, task.status, all_rows
        if self.start is not None and task.rule is None:
            return self.start.first_fit(task, minimiser)
        coefficients, status = minimiser.run(Deviance(), task.rows, task.status)
        return coefficients, status, all_rows

    def _minimise_nonconvex(self, task: Task, minimiser: LossMinimiser, start: Array | None) -> tuple[Array, Array]:
        """Descend from the first fit, and return the coefficients of the minimum and their status."""
        rows = task.rows
        first_fit, first_status, first_weights = self._first_fit(task, minimiser, start)
        first_fit = jnp.where(first_status == 0, first_fit, minimiser.null_fit(rows))

        # A monotone loss has no minimum where ML has none. Another loss may have one, so it is tried anyway.
        status_so_far = first_status if self.loss.monotone else task.status
        coefficients, status = minimiser.run(self.loss, rows, status_so_far, first_fit)

        failed = status != 0
        if self.loss.bounded:
            size = task.sample.effective_size
            failed |= has_flat_minimum(minimiser, rows.scaled(first_weights), size, first_fit, coefficients)
        # If the first fit exists, the solver is wrong to blame the design.
        return coefficients, jnp.where(failed & (first_status == 0), jnp.int32(self._descent_failure), status)

    @property
    def _descent_failure(self) -> Status:
        """The failure to report if there is a start, but no sound minimum is reached from it."""
        if self.init is not None:
            return Status.NO_ROOT
        return Status.FLAT_LOSS if self.loss.bounded else Status.NO_FINITE_FIT

    def refine(
        self, mean: Callable[[Array], Array], start: Array, status: Array, low_memory: bool
    ) -> tuple[Array, Array]:
        return newton_root(objectives.equations(mean, low_memory=low_memory), start, status, Status.NO_MINIMUM)

    # The equations at the minimum, which give its derivatives.

    def _with_targets(self, rows: Rows, earlier: Results) -> Rows:
        """Return the rows as the loss needs them. A subclass sets `Rows.targets` if the labels are not enough."""
        return rows

    def _fitted_loss(self, found: LinearRoot) -> Loss:
        """Return the loss that `found` minimises. A subclass may have chosen another than its own."""
        return self.loss

    def equations(self, found: LinearRoot, unknowns: Array, earlier: Results) -> Equations:
        design = found.design
        loss = self._fitted_loss(found)
        params = design.params(unknowns)

        def total(rows: Rows) -> Array:
            return loss_gradient(loss, design, self._with_targets(rows, earlier), unknowns)

        # The penalty is also what holds the slopes of padding columns at zero.
        is_penalised = not self.penalty.is_absent or design.padding_columns is not None
        return Equations(
            result=params,
            total=total,
            breakpoints=Breakpoints(params, lambda: loss.kinks(params.dtype), degree=1),
            constant=self.penalty.ridge_gradient(design, unknowns) if is_penalised else None,
            link=None if loss.logistic else loss,
        )

    def objective(self, found: LinearRoot, earlier: Results, rows: Rows) -> Objective:
        minimiser = LossMinimiser(found.design, self.penalty)
        return minimiser.objective(self._fitted_loss(found), self._with_targets(rows, earlier))

    def lasso(self, found: LinearRoot) -> Array | None:
        return self.penalty.holding_lassos(found.design, found.unknowns) if self.penalty.has_lasso else None

    def with_derivatives(self, found: LinearRoot, distribution: Distribution) -> LinearRoot:
        true_params = distribution.true_params
        if found.is_true_model and true_params is not None:
            return found.replace(unknowns=found.design.coefficients(true_params))
        return found

    def linear_solver(self, found: LinearRoot) -> LinearSolver | None:
        if self.penalty.has_lasso:
            return conjugate_gradients if found.design.size > _FEW_WITH_LASSO else None
        if self._solver_for(found.design) == "newton":
            return None
        whitener = found.design.whitener
        if whitener is None:
            return conjugate_gradients
        guide = whitener.T @ whitener
        return functools.partial(conjugate_gradients, guide=lambda vector: objectives.unwhitened(vector, guide))

    def solver_at_sample(self, found: LinearRoot, earlier: Results, rows: Rows) -> LinearSolver | None:
        if self.penalty.has_lasso:
            minimiser = SparseMinimiser(found.design, self.penalty)
            return minimiser.solver_at(self._fitted_loss(found), self._with_targets(rows, earlier), found.unknowns)
        if self._solver_for(found.design) == "lbfgs":
            return None
        # The Jacobian is the objective's Hessian. That is one Gram product, where autodiff would take three.
        hessian = self.objective(found, earlier, rows).curvature(found.unknowns, jnp.array(False))
        factored = factor(lax.stop_gradient(hessian))
        is_sound = factored.definite | (found.status != 0)  # After a failure, any finite matrix will do.
        return by_inverse(jnp.where(is_sound, factored.inverse, jnp.nan))


def has_flat_minimum(minimiser: LossMinimiser, rows: Rows, size: Array, start: Array, end: Array) -> Array:
    """Return whether a bounded loss has run off from the ML fit, by giving up the few rows in which classes overlap.

    The move d = end − start has the squared length dᵀ I d, where I is the information of ML for one row, plus the
    penalty's Hessian. If the loss has run off, the move is long by the information at `start`, yet within chance by
    that at `end`. A move that corrects many mislabelled rows is long by both.

    Args:
        minimiser: It gives the design and the penalty.
        rows: The rows of the ML fit, weighted by their probabilities times any leverage weights.
        size: The number of rows that a total weight of one stands for.
        start: The coefficients of the ML fit.
        end: The coefficients at the minimum of the bounded loss.
    """
    design = minimiser.design
    move = end - start

    def squared_lengths(block: Block | ClassBlock, weights: Array) -> Array:
        return jax.vmap(lambda at: information_along(block, weights, at, move))(jnp.stack([start, end]))

    from_penalty = minimiser.penalty.curvatures(design) @ move**2
    at_start, at_end = sums_over(design, rows)(squared_lengths) + from_penalty
    lost_information = at_start > _INFORMATION_DROP * at_end
    fitted_count = minimiser.fitted_count(start, end)
    within_chance = size * at_end < chi2_95_percent(fitted_count)  # A Wald test at about the 5% level.
    return lost_information & within_chance
