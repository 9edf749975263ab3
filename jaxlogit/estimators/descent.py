"""Minimising a mean loss over weighted rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..distributions.normal import Population
from ..distributions.rows import Rows
from ..numerics import lbfgs, newton
from ..numerics.blocks import BlockSum, sum_in_blocks
from ..numerics.implicit import jacobian
from ..numerics.linalg import gram, matmul
from ..numerics.newton import Local, Objective
from ..numerics.status import FitError, Status, first_failure, require
from .design import Design
from .losses import Loss

MAX_COLUMNS = 10_000
QUADRATURE_ERROR = 1e-4  # Ten times that in an ellipsoid which heavy contamination draws out long and thin.


class Block(NamedTuple):
    """Some rows of the design. The intercept's column of ones is never stored."""

    table: Array  # (p, n) if `narrow`, which vectorises over rows; else (n, p), which needs no transposing
    narrow: bool
    intercept: bool
    y: Array
    offset: Array | None
    distance2: Array | None

    @property
    def columns(self) -> Array:
        return self.table if self.narrow else self.table.T

    def linear(self, theta: Array) -> Array:
        slopes = theta[self.intercept :]
        linear = matmul(slopes, self.table) if self.narrow else self.table @ slopes
        return linear + theta[0] if self.intercept else linear

    def scores(self, theta: Array) -> Array:
        return self.linear(theta) if self.offset is None else self.linear(theta) + self.offset

    def design(self) -> Array:
        """The whole design, with a column for each row."""
        return jnp.pad(self.columns, ((int(self.intercept), 0), (0, 0)), constant_values=1)

    def total(self, values: Array) -> Array:
        """Σ valueᵢ zᵢ."""
        slopes = matmul(self.table, values) if self.narrow else values @ self.table
        return jnp.concatenate([values.sum(keepdims=True), slopes]) if self.intercept else slopes

    def gram(self, weights: Array) -> Array:
        """Σ wᵢ zᵢ zᵢᵀ."""
        if self.narrow:
            return jnp.stack([self.total(weights * row) for row in self.design()])
        inner = lax.dot_general(self.table * weights[:, None], self.table, (((0,), (0,)), ((), ())))
        if not self.intercept:
            return inner
        edge = self.total(weights)
        return jnp.block([[edge[None]], [edge[1:, None], inner]])


def sums_over(design: Design, rows: Rows, distance2: Array | None = None) -> BlockSum:
    """Sums over the rows, taken a `Block` at a time."""
    narrow = len(design.centre) <= 4 or len(rows.y) == 1

    def prepare(data: tuple[Rows, Array | None]) -> Block:
        table = design.standardised(data[0].X)
        return Block(table.T if narrow else table, narrow, design.intercept, data[0].y, data[0].offset, data[1])

    return sum_in_blocks(prepare, (rows, distance2), rows.weights, 1 if design.stored else design.size)


def loss_objective(
    loss: Loss, design: Design, rows: Rows, ridge: Array | float | None, distance2: Array | None = None
) -> Objective:
    """Σ wᵢ φ(sᵢ, yᵢ) + ridge·‖slopes‖²/2. A step's size is the relative change of the scores."""
    over, penalty = sums_over(design, rows, distance2), design.penalty(ridge)

    def scores(block: Block, weights: Array, theta: Array) -> Array:
        return jnp.where(jnp.abs(weights) > 1e-30, block.scores(theta), 0)

    def evaluate(theta: Array, step: Array) -> Local:
        def sums(block: Block, weights: Array) -> tuple[Array, Array]:
            s, present = scores(block, weights, theta), weights > 0
            moved = jnp.where(present, block.linear(step), 0)
            change = jnp.minimum(jnp.abs(moved) / (1 + jnp.abs(s - moved)), 1e3)
            wrong = present & ((2 * block.y - 1) * (s if block.offset is None else s - block.offset) <= 0)
            # The 8-norm bounds the largest change closely, and unlike a maximum it is a sum.
            terms = weights * loss.value(s, block.y, block.distance2), change**8, wrong.astype(s.dtype)
            totals = jnp.stack([jnp.where(weights != 0, term, 0).sum() for term in terms])
            return totals, block.total(weights * loss.slope(s, block.y, block.distance2))

        (value, change, wrong), gradient = over(sums)
        separated = (wrong == 0) & loss.monotone & (penalty.sum() == 0)
        change = jnp.sqrt(jnp.sqrt(jnp.sqrt(change)))
        return Local(value + penalty @ theta**2 / 2, gradient + penalty * theta, change, separated)

    def curvature(theta: Array, cautious: Array) -> Array:
        def sums(block: Block, weights: Array) -> Array:
            arguments = scores(block, weights, theta), block.y, block.distance2
            second = loss.curvature(*arguments)
            second = jnp.where(cautious, jnp.maximum(second, 0.05 * jnp.abs(loss.slope(*arguments))), second)
            return block.gram(weights * second)

        return over(sums) + jnp.diag(penalty)

    return Objective(evaluate, curvature)


def loss_gradient(loss: Loss, design: Design, rows: Rows, theta: Array, distance2: Array | None = None) -> Array:
    """Σ wᵢ φ′(sᵢ, yᵢ) zᵢ, in a form that can be differentiated further."""

    def sums(block: Block, weights: Array) -> Array:
        scores = block.scores(theta)
        if not loss.monotone:  # A user's loss may overflow at a row that counts for nothing.
            scores = jnp.where(jnp.abs(weights) > 1e-30, scores, jnp.clip(scores, -30, 30))
        return block.total(weights * loss.slope(scores, block.y, block.distance2))

    return sums_over(design, rows, distance2)(sums)


def descend_population(
    loss: Loss,
    design: Design,
    population: Population,
    rule: Callable[[Array], Rows],
    ridge: Array | float | None,
    start: Array,
    status: Array,
) -> tuple[Array, Array]:
    """The minimum reached from `start` and its status, where the quadrature `rule` depends on the coefficients."""

    def evaluate(theta: Array, step: Array) -> Local:
        local = loss_objective(loss, design, rule(theta), ridge).evaluate(theta, step)
        return Local(local.value, local.gradient, jnp.maximum(local.change, newton.relative_change(step, theta)))

    def gradient(theta: Array) -> Array:
        return loss_gradient(loss, design, rule(theta), theta) + design.penalty(ridge) * theta

    def curvature(theta: Array, cautious: Array) -> Array:
        # The nodes may all lie on one line, so a typical curvature of 1/50 stands in for the other directions.
        nodes, spokes = rule(theta), population.model.moment_rows()
        convex = loss_objective(loss, design, nodes.replace(weights=jnp.abs(nodes.weights)), ridge)
        stand_in = convex.curvature(theta, cautious) + gram(design.columns(spokes.X), spokes.weights) / 50
        return jnp.where(cautious, stand_in, jacobian(gradient, theta))

    theta, found, _ = newton.minimise(Objective(evaluate, curvature, QUADRATURE_ERROR), start, status)
    # Normal classes are neither collinear nor separated, whatever the solver makes of a failure.
    return theta, first_failure(status, require(found == 0, Status.NO_MINIMUM))


def null_fit(design: Design, rows: Rows) -> Array:
    """A start with no slopes and about the right intercept."""
    theta = jnp.zeros(design.size, rows.X.dtype)
    if not design.intercept:
        return theta
    events, others = rows.weights @ rows.y, rows.weights @ (1 - rows.y)
    intercept = jnp.log(events / others)
    if rows.offset is not None:
        intercept -= rows.weights @ rows.offset / (events + others)
    return theta.at[0].set(jnp.nan_to_num(intercept, posinf=0, neginf=0))


def require_dense(design: Design) -> None:
    if design.size > MAX_COLUMNS + 1:
        raise FitError(
            f"A dense Newton step is limited to {MAX_COLUMNS} columns, and X has {len(design.centre)}. "
            "Use ml(solver='lbfgs') with a ridge penalty."
        )


class Descent(NamedTuple):
    """The settings that the stages of one fit share."""

    design: Design
    ridge: Array | float | None
    solver: str

    def run(
        self, loss: Loss, rows: Rows, status: Array, start: Array | None = None, distance2: Array | None = None
    ) -> tuple[Array, Array]:
        """The minimum reached from `start`, or for a convex loss from anywhere, and its status."""
        design, n = self.design, len(rows.y)
        objective = loss_objective(loss, design, rows, self.ridge, distance2)
        theta = null_fit(design, rows) if start is None else start
        if self.solver == "lbfgs":
            return lbfgs.minimise(objective, theta, status)
        require_dense(design)
        if design.size <= 16 and n * design.size <= 2**18:
            return newton.minimise(objective, theta, status)[:2]

        # A Hessian now costs several gradients, so it is reused. On tall data a subsample gives the
        # first one, and a start. Only the full data decide the end.
        few, reuse = max(n // 16, 64 * design.size), (jnp.eye(design.size, dtype=theta.dtype), jnp.array(False))
        if n >= 4 * few and start is None and distance2 is None:
            rough = newton.minimise(loss_objective(loss, design, rows.thinned(few), self.ridge), theta, status)
            reuse = rough.inverse, (rough.status == 0) & (few >= 256 * design.size)
            theta = jnp.where(rough.status == 0, rough.point, theta)
        return newton.minimise(objective, theta, status, reuse=reuse)[:2]
