"""Minimise Σ wᵢ φ(sᵢ, yᵢ) plus a ridge penalty, for a loss φ and rows with weights wᵢ.

The score is sᵢ = zᵢ·coefficients + offsetᵢ, where zᵢ is the row in the centred and scaled columns of a `Design`. This
file gives the solvers of `numerics` the value, gradient and Hessian of that sum, and chooses their start. A *status*
is an integer code that is 0 for success. A solver that is given a failed status does nothing.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics import lbfgs, loops, newton
from ..numerics.blocks import platform
from ..numerics.linalg import factor
from ..numerics.newton import Local, Objective
from ..numerics.status import FitError
from ..numerics.weighted import as_one_block, median
from .losses import Loss
from .penalty import NO_PENALTY, Penalty
from .scores import Block, score_change, sums_over

Solver = Literal["newton", "lbfgs"]

# With this many columns the Hessian takes 0.8 GB.
MAX_COLUMNS = 10_000
# A row of no more weight than this counts as absent. It may have a score at which the loss overflows.
NEGLIGIBLE = 1e-30
# The score of such a row is clipped to this size before a user's loss sees it.
_SAFE_SCORE = 30
# Where a loss is concave or straight, a positive curvature replaces its own. It lets a score move this far in a step.
_LONGEST_MOVE = 20

# On tall data, a first fit uses one row in this many.
_THINNING = 16
# That fit is a useful start if it has this many rows for each coefficient.
_ROWS_FOR_A_START = 64
# Its Hessian is useful too if it has this many.
_ROWS_FOR_A_HESSIAN = 256
# It is worth making only if the data have at least this many times its rows.
_LEAST_THINNING = 4

# With more coefficients, a CPU spends most of a fit on the Hessians. In float32 they make "ML, 20000 x 200" 1.5 times
# faster.
_MANY_COEFFICIENTS = 64
# Up to this variance inflation of a column, a Hessian in float32 costs the fit no digit.
_FLOAT32_INFLATION = 500


def require_few_columns(design: Design) -> None:
    """Raise `FitError` if the design has too many columns for a dense Hessian."""
    if design.size > MAX_COLUMNS + 1:
        raise FitError(
            f"A dense Newton step is limited to {MAX_COLUMNS} columns, and X has {len(design.centre)}. "
            "Use ml(solver='lbfgs') with a ridge penalty."
        )


def loss_gradient(loss: Loss, design: Design, rows: Rows, coefficients: Array) -> Array:
    """Return Σ wᵢ φ′(sᵢ, yᵢ) zᵢ, the gradient without the penalty, in a form that can be differentiated further."""

    def sums(block: Block, weights: Array) -> Array:
        scores = block.scores(coefficients)
        if not loss.monotone:
            # A user's loss may overflow at an absent row. Clipping that row's score, instead of setting it to zero,
            # keeps the derivative with respect to its weight right.
            present = jnp.abs(weights) > NEGLIGIBLE
            scores = jnp.where(present, scores, jnp.clip(scores, -_SAFE_SCORE, _SAFE_SCORE))
        return block.total(weights * loss.slope(scores, block.targets))

    return sums_over(design, rows)(sums)


class _RowTerms:
    """What each row of a block adds to the sums of a Newton step at given coefficients. All arrays have shape (n,)."""

    def __init__(self, loss: Loss, block: Block, weights: Array, coefficients: Array) -> None:
        self.loss = loss
        self.block = block
        self.weights = weights
        self.linear = block.linear(coefficients)  # The scores without their offsets.
        scores = self.linear if block.offset is None else self.linear + block.offset
        self.scores = jnp.where(weights > NEGLIGIBLE, scores, 0)
        # With `loss.curvature`, XLA would compute the exponentials twice.
        ones = jnp.ones_like(self.linear)
        self.slope, self.curvature = jax.jvp(lambda s: loss.slope(s, block.targets), (self.scores,), (ones,))

    def values(self) -> Array:
        """Return φ(sᵢ, yᵢ), or 0 for a row of no weight."""
        return jnp.where(self.weights > 0, self.loss.value(self.scores, self.block.targets), 0)

    def slopes(self) -> Array:
        """Return wᵢ φ′(sᵢ, yᵢ)."""
        return self.weights * self.slope

    def curvatures(self, cautious: Array) -> Array:
        """Return wᵢ φ″(sᵢ, yᵢ). If `cautious`, φ″ is raised until the row's own Newton step φ′/φ″ is not too long."""
        # One step can throw the rows of a rare level very far. A convex loss may bring them back at once.
        longest = jnp.maximum(_LONGEST_MOVE, jnp.abs(self.scores)) if self.loss.convex else _LONGEST_MOVE
        least = jnp.abs(self.slope) / longest
        return self.weights * jnp.where(cautious, jnp.maximum(self.curvature, least), self.curvature)

    def changes(self, step: Array) -> Array:
        """Return the fourth power of the relative change that the last `step` made to each score."""
        return jnp.where(self.weights > 0, score_change(self.scores, self.block.linear(step)) ** 4, 0)

    def may_be_misclassified(self) -> Array:
        """Return 1 for each row that, if it has weight, keeps the coefficients from proving separation. Others get 0.

        Separation rules out a minimum only for a monotone loss, so for any other loss every row counts.
        """
        on_wrong_side = (2 * self.block.y - 1) * self.linear <= 0 if self.loss.monotone else True
        doubtful = (self.weights <= NEGLIGIBLE) | on_wrong_side
        return doubtful.astype(self.linear.dtype)


def _with_float32_hessian(objective: Objective) -> Objective:
    """Take the products of the Hessian in float32, unless the columns are too collinear for that.

    The Hessian only sets the direction of the steps. The gradient decides where they end, and keeps its precision.
    """
    hessian: Any = objective.curvature  # That of `LossMinimiser.objective`, which also takes a dtype.

    def curvature(point: Array, cautious: Array) -> Array:
        rough = hessian(point, cautious, jnp.float32)
        regular = factor(rough, limit=_FLOAT32_INFLATION).regular
        return loops.if_needed(~regular, lambda at: hessian(at, cautious), point, rough)

    return objective._replace(curvature=curvature)


class LossMinimiser(NamedTuple):
    """A minimiser of losses, with the settings that all the minimisations within one fit share.

    Its starts and results are the coefficients (k,) of `design`, and not params in the units of X.
    """

    design: Design
    penalty: Penalty = NO_PENALTY
    solver: Solver = "newton"

    def objective(self, loss: Loss, rows: Rows) -> Objective:
        """Return Σ wᵢ φ(sᵢ, yᵢ) + Σ ridge·slope²/2 as a function of the coefficients, in the solvers' form.

        The size of a step is the 8-norm of the relative changes of the scores. Without a penalty, coefficients that
        separate the classes are reported as a proof that there is no minimum.
        """
        sum_blocks = sums_over(self.design, rows)
        ridge = self.penalty.curvatures(self.design)

        def evaluate(point: Array, step: Array) -> Local:
            def sums(block: Block, weights: Array) -> tuple[Array, ...]:
                terms = _RowTerms(loss, block, weights, point)
                fourth_powers = terms.changes(step)
                return (
                    weights @ terms.values(),
                    block.total(terms.slopes()),
                    fourth_powers @ fourth_powers,
                    weights @ terms.may_be_misclassified(),
                )

            value, gradient, eighth_powers, misclassified = sum_blocks(sums)
            unpenalised = self.penalty.slope_curvatures(self.design).sum() == 0
            separated = (misclassified == 0) & unpenalised
            change = jnp.sqrt(jnp.sqrt(jnp.sqrt(eighth_powers)))
            return Local(value + ridge @ point**2 / 2, gradient + ridge * point, change, separated)

        def curvature(point: Array, cautious: Array, dtype: Any = None) -> Array:
            def sums(block: Block, weights: Array) -> Array:
                terms = _RowTerms(loss, block, weights, point)
                return block.gram(terms.curvatures(cautious), dtype)

            return sum_blocks(sums) + jnp.diag(ridge)

        return Objective(evaluate, curvature, convex=loss.convex)

    def null_fit(self, rows: Rows) -> Array:
        """Return a start whose slopes are zero, and whose intercept gives about the observed share of events."""
        coefficients = jnp.zeros(self.design.size, rows.X.dtype)
        if not self.design.intercept:
            return coefficients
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
        objective = self.objective(loss, rows)
        n = len(rows.y)
        k = self.design.size

        subsample_size = max(n // _THINNING, _ROWS_FOR_A_START * k)
        is_tall = n >= _LEAST_THINNING * subsample_size and not newton.is_small(n, k)
        subsample = rows.thinned(subsample_size) if is_tall and start is None else None
        if start is None:
            # A subsample keeps the weight of each class, and has about the same offsets.
            start = self.null_fit(rows if subsample is None else subsample)

        if self.solver == "lbfgs":
            return lbfgs.minimise(objective, start, status)
        require_few_columns(self.design)
        if newton.is_small(n, k):
            minimum = newton.minimise(objective, start, status)
            return minimum.point, minimum.status

        if k > _MANY_COEFFICIENTS and start.dtype == jnp.float64 and platform() == "cpu":
            objective = _with_float32_hessian(objective)

        # Hessians are costly here, so the solver reuses each for several steps. A fit to the subsample gives the first
        # one, and a better start.
        inverse_hessian = jnp.eye(k, dtype=start.dtype)
        is_usable = jnp.array(False)
        if subsample is not None:
            rough = newton.minimise(self.objective(loss, subsample), start, status)
            inverse_hessian = rough.inverse
            is_usable = (rough.status == 0) & (subsample_size >= _ROWS_FOR_A_HESSIAN * k)
            start = jnp.where(rough.status == 0, rough.point, start)
        minimum = newton.minimise(objective, start, status, reuse=(inverse_hessian, is_usable))
        return minimum.point, minimum.status

    def run_warm(self, loss: Loss, rows: Rows, status: Array, start: Array, fallback: Array) -> tuple[Array, Array]:
        """Do as `run` does from `start`, and if that is too far off to lead anywhere, try again from `fallback`."""
        starts = jnp.stack([start, fallback])

        def attempt(index: Array) -> tuple[Array, Array]:
            return self.run(loss, rows, status, starts[index])

        coefficients, final_status, _ = loops.first_success(attempt, 2, fallback)
        return coefficients, final_status
