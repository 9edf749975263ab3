"""Minimise Σ wᵢ φ(sᵢ, yᵢ) plus a ridge penalty, for a loss φ and rows with weights wᵢ.

The score is sᵢ = zᵢ·coefficients + offsetᵢ, where zᵢ is the row in the centred and scaled columns of a `Design`. With
more than two classes, sᵢ holds a score for each. This file gives the solvers of `numerics` the value, gradient and
Hessian of that sum, and chooses their start. A *status* is an integer code that is 0 for success. A solver that is
given a failed status does nothing.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics import lbfgs, loops, newton, objectives
from ..numerics.blocks import BlockSum, platform
from ..numerics.linalg import factor, gram, identity, invert_lower
from ..numerics.newton import Local, Objective
from ..numerics.status import FitError
from ..numerics.weighted import as_one_block, median
from .losses import Loss
from .penalty import NO_PENALTY, Penalty
from .row_terms import row_slopes, row_terms
from .scores import Block, ClassBlock, hessian_of_pairs, sums_over

Solver = Literal["newton", "lbfgs"]

# With this many columns the Hessian takes 0.8 GB.
MAX_COLUMNS = 10_000
# The Gram matrix of this many columns costs as much as a few dozen passes over rows of many classes.
_MOST_COLUMNS_TO_WHITEN = 4100

# On tall data, a first fit uses one row in this many.
_THINNING = 16
# That fit is a useful start if it has this many rows of each class for each column.
_ROWS_FOR_A_START = 32
# With two classes, its Hessian is useful too if it has this many rows for each coefficient. With more classes a Hessian
# costs so many passes that a rough one is always worth trying.
_ROWS_FOR_A_HESSIAN = 256
# It is worth making only if the data have at least this many times its rows.
_LEAST_THINNING = 4

# With more coefficients, a CPU spends most of a fit on the Hessians. In float32 they make "ML, 20000 x 200" 1.5 times
# faster.
_MANY_COEFFICIENTS = 64
# Up to this variance inflation of a column, a Hessian in float32 costs the fit no digit.
_FLOAT32_INFLATION = 500


def require_few_columns(design: Design, size: int) -> None:
    """Raise `FitError` if a dense matrix in `size` of the design's coefficients would be too large."""
    if size <= MAX_COLUMNS + 1:
        return
    if design.class_count == 2 or size == design.length:
        raise FitError(
            f"A dense Newton step is limited to {MAX_COLUMNS} columns, and X has {len(design.centre)}. "
            "Use ml(solver='lbfgs') with a ridge penalty."
        )
    raise FitError(
        f"A dense Newton step is limited to {MAX_COLUMNS + 1} coefficients, and {design.class_count} classes in "
        f"{len(design.centre)} columns have {size}. Use ml(), wml(), wby() or by(start=None) with a ridge penalty."
    )


def loss_gradient(loss: Loss, design: Design, rows: Rows, coefficients: Array) -> Array:
    """Return Σ wᵢ φ′(sᵢ, yᵢ) zᵢ, the gradient without the penalty, in a form that can be differentiated further."""
    return sums_over(design, rows)(lambda block, weights: block.total(row_slopes(loss, block, weights, coefficients)))


def summed_loss(loss: Loss, sum_blocks: BlockSum, ridge: Array, unpenalised: Array) -> Callable[[Array, Array], Local]:
    """Return the function `Objective.evaluate` of the loss over these blocks of rows, plus a ridge on each coefficient.

    The size of a step is the 8-norm of the relative changes of the scores. If the problem is `unpenalised`,
    coefficients that separate the classes are reported as a proof that there is no minimum.
    """

    def evaluate(point: Array, step: Array) -> Local:
        def sums(block: Block | ClassBlock, weights: Array) -> tuple[Array, ...]:
            terms = row_terms(loss, block, weights, point)
            fourth_powers = terms.changes(step)
            return (
                weights @ terms.values(),
                block.total(terms.slopes()),
                fourth_powers @ fourth_powers,
                weights @ terms.may_be_misclassified(),
            )

        value, gradient, eighth_powers, misclassified = sum_blocks(sums)
        change = jnp.sqrt(jnp.sqrt(jnp.sqrt(eighth_powers)))
        return Local(value + ridge @ point**2 / 2, gradient + ridge * point, change, (misclassified == 0) & unpenalised)

    return evaluate


def with_float32_hessian(objective: Objective, size: int, rows: Rows) -> Objective:
    """Take the products of a costly Hessian in `size` coefficients in float32, unless they are too collinear for that.

    The Hessian only sets the direction of the steps. The gradient decides where they end, and keeps its precision.
    """
    if size <= _MANY_COEFFICIENTS or rows.X.dtype != jnp.float64 or platform() != "cpu":
        return objective
    hessian: Any = objective.curvature  # That of a summed loss, which also takes a dtype.

    def curvature(point: Array, cautious: Array) -> Array:
        rough = hessian(point, cautious, jnp.float32)
        regular = factor(rough, limit=_FLOAT32_INFLATION).regular
        return loops.if_needed(~regular, lambda at: hessian(at, cautious), point, rough)

    return objective._replace(curvature=curvature)


def design_without_hessian(design: Design, rows: Rows, penalty: Penalty) -> Design:
    """Return the design in which a solver without a Hessian should work on these rows.

    With more than two classes it also gets a whitener, if a Gram matrix of the columns is small beside the Hessian.
    Each class's part of the Hessian is roughly a multiple of that matrix, so far fewer steps are needed.
    """
    design = design.balanced(rows, penalty.slope_curvatures(design))
    if design.class_count == 2 or design.length > _MOST_COLUMNS_TO_WHITEN:
        return design
    table = jnp.clip(design.table(rows.X), -100, 100)  # One wild cell must not set the scale of its direction.
    typical_curvature = 1 / (3 * design.class_count)
    ridge = penalty.curvatures(design)[: design.length]
    factored = factor(typical_curvature * gram(table.T, rows.weights) + jnp.diag(ridge))
    # Whitening would hide collinear columns from the solver, which must report them.
    return design.replace(whitener=jnp.where(factored.regular, factored.whitener, identity(ridge)))


def _without_hessian(objective: Objective, whitener: Array | None, start: Array, status: Array) -> tuple[Array, Array]:
    """Minimise by L-BFGS, in whitened unknowns if there is a `whitener`. Return the minimum and its status."""
    if whitener is None:
        return lbfgs.minimise(objective, start, status)
    whitened_start = objectives.unwhitened(start, invert_lower(whitener))
    minimum, status = lbfgs.minimise(objectives.whitened(objective, whitener), whitened_start, status)
    return objectives.unwhitened(minimum, whitener), status


class LossMinimiser(NamedTuple):
    """A minimiser of losses, with the settings that all the minimisations within one fit share.

    Its starts and results are the coefficients (k,) of `design`, and not params in the units of X.
    """

    design: Design
    penalty: Penalty = NO_PENALTY
    solver: Solver = "newton"
    warm_start: Array | None = None  # That of the `Task`. Only a minimiser with a lasso has one.

    def objective(self, loss: Loss, rows: Rows) -> Objective:
        """Return Σ wᵢ φ(sᵢ, yᵢ) + Σ ridge·slope²/2 as a function of the coefficients, in the solvers' form."""
        sum_blocks = sums_over(self.design, rows, in_search=True)
        sum_grams = sum_blocks
        if self.design.class_count > 2:
            sum_grams = sums_over(self.design, rows, for_gram=True, in_search=True)
        ridge = self.penalty.curvatures(self.design)

        def curvature(point: Array, cautious: Array, dtype: Any = None) -> Array:
            def sums(block: Block | ClassBlock, weights: Array) -> Array:
                terms = row_terms(loss, block, weights, point)
                return block.gram(terms.curvatures(cautious), dtype)

            grams = sum_grams(sums)
            hessian = grams if self.design.class_count == 2 else hessian_of_pairs(self.design, grams)
            return hessian + jnp.diag(ridge)

        evaluate = summed_loss(loss, sum_blocks, ridge, self.penalty.is_zero(self.design))
        return Objective(evaluate, curvature, convex=loss.convex)

    def steering_objective(self, loss: Loss, rows: Rows) -> Objective:
        """Return the `objective`, with a Hessian that may have only a few digits where that is faster."""
        return with_float32_hessian(self.objective(loss, rows), self.design.size, rows)

    def fitted_count(self, *fits: Array) -> Array | int:
        """Return how many coefficients any of these fits has estimated."""
        return self.design.count

    def null_fit(self, rows: Rows) -> Array:
        """Return a start whose slopes are zero, and whose intercepts give about the observed shares of the classes."""
        coefficients = jnp.zeros(self.design.size, rows.X.dtype)
        if not self.design.intercept:
            return coefficients
        if self.design.class_count > 2:
            log_shares = jnp.nan_to_num(jnp.log(rows.classes @ rows.weights), neginf=0)
            return self.design.over_classes(jnp.pad(log_shares[:, None], ((0, 0), (0, self.design.length - 1))))
        events = (rows.weights * rows.y).sum()
        others = (rows.weights * (1 - rows.y)).sum()
        intercept = jnp.log(events / others)
        if rows.offset is not None:  # With the mean, one wild offset would saturate every other row.
            intercept -= median(as_one_block(rows.offset, rows.weights), events + others)
        return coefficients.at[0].set(jnp.nan_to_num(intercept, posinf=0, neginf=0))

    def run(self, loss: Loss, rows: Rows, status: Array, start: Array | None = None) -> tuple[Array, Array]:
        """Descend from `start` to a local minimum. For a convex loss the start may be left out.

        Returns:
            The coefficients and their status.
        """
        objective = self.steering_objective(loss, rows)
        n = len(rows.y)
        k = self.design.size
        has_many_classes = self.design.class_count > 2

        subsample_size = max(n // _THINNING, _ROWS_FOR_A_START * self.design.class_count * self.design.length)
        is_tall = n >= _LEAST_THINNING * subsample_size and not newton.is_small(n, k)
        is_cold = start is None
        subsample = rows.thinned(subsample_size) if is_tall and (is_cold or has_many_classes) else None
        if start is None:
            # A subsample keeps the weight of each class, and has about the same offsets.
            start = self.null_fit(rows if subsample is None else subsample)

        if self.solver == "lbfgs":
            return _without_hessian(objective, self.design.whitener, start, status)
        require_few_columns(self.design, k)
        if newton.is_small(n, k):
            minimum = newton.minimise(objective, start, status)
            return minimum.point, minimum.status

        # Hessians are costly here, so the solver reuses each for several steps. The subsample gives the first one, and
        # a fit to it gives a better start than the null fit.
        inverse_hessian = jnp.eye(k, dtype=start.dtype)
        is_usable = jnp.array(False)
        if subsample is not None and is_cold:
            reuse = (inverse_hessian, is_usable) if has_many_classes else None
            rough = newton.minimise(self.steering_objective(loss, subsample), start, status, reuse=reuse)
            inverse_hessian = rough.inverse
            is_usable = (rough.status == 0) & (has_many_classes or subsample_size >= _ROWS_FOR_A_HESSIAN * k)
            start = jnp.where(rough.status == 0, rough.point, start)
        elif subsample is not None:
            factored = factor(self.steering_objective(loss, subsample).curvature(start, is_usable))
            inverse_hessian = factored.inverse
            is_usable = factored.regular
        minimum = newton.minimise(objective, start, status, reuse=(inverse_hessian, is_usable))
        return minimum.point, minimum.status

    def run_warm(self, loss: Loss, rows: Rows, status: Array, start: Array, fallback: Array) -> tuple[Array, Array]:
        """Do as `run` does from `start`, and if that is too far off to lead anywhere, try again from `fallback`."""
        starts = jnp.stack([start, fallback])

        def attempt(index: Array) -> tuple[Array, Array]:
            return self.run(loss, rows, status, starts[index])

        coefficients, final_status, _ = loops.first_success(attempt, 2, fallback)
        return coefficients, final_status
