"""Minimising a mean loss of the linear score over weighted rows."""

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

MAX_COLUMNS = 10_000  # The Hessian then takes 0.8 GB.
NEGLIGIBLE = 1e-30  # A row of less weight may have a score at which the loss overflows.
# Where a loss is concave or straight, its stand-in lets a score move this far.
_LONGEST_MOVE = 20
# Up to so many coefficients, and cells that fit the cache, a Hessian costs little more than a gradient.
_FEW_COEFFICIENTS, _FEW_CELLS = 17, 2**15
# Rows for each coefficient: a subsample's fit is a useful start from the first, and its Hessian from the second.
_ROWS_FOR_A_START, _ROWS_FOR_A_HESSIAN = 64, 256
# With more coefficients, a CPU spends most of a fit on the Hessians. In float32 they make "ML, 20000 x 200" 1.5 times
# faster.
_MANY_COEFFICIENTS = 64
_FLOAT32_INFLATION = 500  # Up to this variance inflation, such a Hessian costs a fit no digit.


def require_few_columns(design: Design) -> None:
    if design.size > MAX_COLUMNS + 1:
        raise FitError(
            f"A dense Newton step is limited to {MAX_COLUMNS} columns, and X has {len(design.centre)}. "
            "Use ml(solver='lbfgs') with a ridge penalty."
        )


def loss_gradient(loss: Loss, design: Design, rows: Rows, coefficients: Array) -> Array:
    """Σ wᵢ φ′(sᵢ, yᵢ) zᵢ, in a form that can be differentiated further."""

    def sums(block: Block, weights: Array) -> Array:
        scores = block.scores(coefficients)
        if not loss.monotone:  # A user's loss. The clip keeps the derivative in a weight of zero right.
            scores = jnp.where(jnp.abs(weights) > NEGLIGIBLE, scores, jnp.clip(scores, -30, 30))
        return block.total(weights * loss.slope(scores, block.targets))

    return sums_over(design, rows)(sums)


class _Terms:
    """What each row adds to the sums of a Newton step, given the scores without their offsets."""

    def __init__(self, loss: Loss, linear: Array, y: Array, targets: Any, weights: Array, offset: Array | None) -> None:
        self.loss, self.linear, self.y, self.targets, self.weights = loss, linear, y, targets, weights
        self.scores = jnp.where(weights > NEGLIGIBLE, linear if offset is None else linear + offset, 0)
        # With `loss.curvature`, XLA would compute the exponentials twice.
        self.slope, self.second = jax.jvp(lambda s: loss.slope(s, targets), (self.scores,), (jnp.ones_like(linear),))

    def values(self) -> Array:
        return jnp.where(self.weights > 0, self.weights * self.loss.value(self.scores, self.targets), 0)

    def slopes(self) -> Array:
        return self.weights * self.slope

    def curvatures(self, cautious: Array) -> Array:
        # A convex loss may come back from any distance at once. One step can throw a rare level's rows very far.
        longest = jnp.maximum(_LONGEST_MOVE, jnp.abs(self.scores)) if self.loss.convex else _LONGEST_MOVE
        least = jnp.abs(self.slope) / longest
        return self.weights * jnp.where(cautious, jnp.maximum(self.second, least), self.second)

    def progress(self, moved: Array) -> tuple[Array, Array]:
        """The eighth power of the score's relative change, and whether the row may be on the wrong side."""
        wrong = (self.weights <= NEGLIGIBLE) | ((2 * self.y - 1) * self.linear <= 0 if self.loss.monotone else True)
        change8 = jnp.where(self.weights > 0, score_change(self.scores, moved) ** 8, 0)
        return change8, (wrong & (self.weights > 0)).astype(moved.dtype)


def _steered_in_float32(objective: Objective) -> Objective:
    """A Hessian only steers. So its products are in float32, unless the columns are too collinear for that."""
    hessian: Any = objective.curvature

    def curvature(point: Array, cautious: Array) -> Array:
        rough = hessian(point, cautious, jnp.float32)
        regular = factor(rough, limit=_FLOAT32_INFLATION).regular
        return loops.if_needed(~regular, lambda at: hessian(at, cautious), point, rough)

    return objective._replace(curvature=curvature)


class LossMinimiser(NamedTuple):
    """The settings that all descents of one fit share."""

    design: Design
    penalty: Penalty = NO_PENALTY
    solver: Solver = "newton"

    def objective(self, loss: Loss, rows: Rows) -> Objective:
        """Σ wᵢ φ(sᵢ, yᵢ) + ridge·‖slopes‖²/2. A step's size is the relative change of the scores."""
        over, penalty = sums_over(self.design, rows), self.penalty.curvatures(self.design)

        def local(point: Array, value: Array, gradient: Array, change8: Array, wrong: Array) -> Local:
            separated = (wrong == 0) & (self.penalty.slope_curvatures(self.design).sum() == 0)
            change = jnp.sqrt(jnp.sqrt(jnp.sqrt(change8)))
            return Local(value + penalty @ point**2 / 2, gradient + penalty * point, change, separated)

        def evaluate(point: Array, step: Array) -> Local:
            def sums(block: Block, weights: Array) -> tuple[Array, ...]:
                terms = _Terms(loss, block.linear(point), block.y, block.targets, weights, block.offset)
                change8, wrong = terms.progress(block.linear(step))
                return terms.values().sum(), block.total(terms.slopes()), change8.sum(), wrong.sum()

            return local(point, *over(sums))

        def curvature(point: Array, cautious: Array, dtype: Any = None) -> Array:
            def sums(block: Block, weights: Array) -> Array:
                terms = _Terms(loss, block.linear(point), block.y, block.targets, weights, block.offset)
                return block.gram(terms.curvatures(cautious), dtype)

            return over(sums) + jnp.diag(penalty)

        return Objective(evaluate, curvature, convex=loss.convex)

    def _small(self, rows: Rows) -> bool:
        return self.design.size <= _FEW_COEFFICIENTS and len(rows.y) * self.design.size <= _FEW_CELLS

    def null_fit(self, rows: Rows) -> Array:
        """A start with no slopes and about the right intercept."""
        coefficients = jnp.zeros(self.design.size, rows.X.dtype)
        if not self.design.intercept:
            return coefficients
        events, others = ((rows.weights * share).sum() for share in (rows.y, 1 - rows.y))
        intercept = jnp.log(events / others)
        if rows.offset is not None:  # With the mean, one wild offset would saturate every other row.
            intercept -= median(as_one_block(rows.offset, rows.weights), events + others)
        return coefficients.at[0].set(jnp.nan_to_num(intercept, posinf=0, neginf=0))

    def run(self, loss: Loss, rows: Rows, status: Array, start: Array | None = None) -> tuple[Array, Array]:
        """The minimum reached from `start`, or for a convex loss from anywhere, and its status."""
        objective, n, k = self.objective(loss, rows), len(rows.y), self.design.size
        few = max(n // 16, _ROWS_FOR_A_START * k)
        subsample = rows.thinned(few) if n >= 4 * few and start is None and not self._small(rows) else None
        # A subsample has the weight of each class, and about the same offsets.
        point = self.null_fit(rows if subsample is None else subsample) if start is None else start
        if self.solver == "lbfgs":
            return lbfgs.minimise(objective, point, status)
        require_few_columns(self.design)
        if self._small(rows):
            return newton.minimise(objective, point, status)[:2]

        if k > _MANY_COEFFICIENTS and point.dtype == jnp.float64 and platform() == "cpu":
            objective = _steered_in_float32(objective)

        # The Hessian is now reused. On tall data a sixteenth of the rows gives the first one, and a start.
        reuse = jnp.eye(k, dtype=point.dtype), jnp.array(False)
        if subsample is not None:
            rough = newton.minimise(self.objective(loss, subsample), point, status)
            reuse = rough.inverse, (rough.status == 0) & (few >= _ROWS_FOR_A_HESSIAN * k)
            point = jnp.where(rough.status == 0, rough.point, point)
        return newton.minimise(objective, point, status, reuse=reuse)[:2]

    def run_warm(self, loss: Loss, rows: Rows, status: Array, start: Array, cold: Array) -> tuple[Array, Array]:
        """`run` from `start`, and if that is too far off to lead anywhere, from `cold`."""
        starts = jnp.stack([start, cold])
        point, status, _ = loops.first_success(lambda index: self.run(loss, rows, status, starts[index]), 2, cold)
        return point, status
