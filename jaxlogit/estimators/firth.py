"""Firth's bias-reduced logistic regression, whose fit is finite on separated data too.

It minimises the mean of minus the log-likelihood, plus the penalty −log det I/(2n). Here n is the number of rows, and
I = E[F(1 − F)·z·zᵀ] is the information of one row, where z is the row's design vector of k centred and scaled columns
and F is its fitted probability. A row's *hat value* is F(1 − F)·zᵀI⁻¹z/n. A *whitener* of I is a triangular matrix W
with W·I·Wᵀ equal to the identity.

Near separation the objective can have several minima, one for each set of rows that pins the boundary between the
classes. Those rows have large hat values. So the search *hops*: it moves the linear predictor, or *score*, of
such a row up or down by a few standard errors, descends again, and keeps the lowest minimum.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.base import Distribution
from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics import loops, newton
from ..numerics.blocks import map_blocks
from ..numerics.derivatives import jacobian
from ..numerics.linalg import epsilon, factor, gram, identity, pack_lower, squared_norms, unpack_lower
from ..numerics.special import sigmoids
from ..numerics.status import Status, require
from .descent import LossMinimiser, require_few_columns
from .logistic_losses import Deviance, residual
from .loss_stage import LinearRoot, LossStage
from .scores import Block, sums_over
from .stage import AnyStage, Equations, ErrorKind, Results, Stage, Task

_FAR = 1e15  # Whitened coordinates are clipped here, so that their squares fit in float32.

# With these three, the search finds the lowest minimum of a hundred random starts on nearly all separated samples.
_HOP_LENGTH = 4  # A hop moves a row's score by this many standard errors.
_LEAST_HAT = 0.1  # A row with no larger hat value is not worth a hop.
_MOST_TURNS = 40  # The search ends after about this many descents.


class FirthUnknowns(NamedTuple):
    """The unknowns of Firth's equations. Counting the information among them makes the equations a sum over rows."""

    coefficients: Array  # (k,)
    # A packed lower triangular matrix T, which is zero at the fit. The whitener is W + T·W, for the W of the fit. The
    # equations have this type too, and there this field holds the whitened information less the identity.
    information: Array


class FirthRoot(LinearRoot):
    """The `FirthUnknowns` at the fit, and what the equations need besides."""

    whitener: Array  # (k, k), of the information at the fit.
    size: Array  # The number of rows, n.


def _whitened(whitener: Array, columns: Array) -> Array:
    """Return W·z for each column z of `columns` (k, n)."""
    return jnp.clip(whitener @ columns, -_FAR, _FAR)


def _penalised_objective(design: Design, rows: Rows, size: Array, rough_whitener: Array) -> newton.Objective:
    """Return Firth's objective as a function of the coefficients, up to a constant.

    The determinant is taken after `rough_whitener` is applied, which keeps it accurate for nearly collinear columns.
    """
    likelihood = LossMinimiser(design).objective(Deviance(), rows)
    sum_blocks = sums_over(design, rows)

    def penalty(point: Array) -> Array:
        def information(block: Block, weights: Array) -> Array:
            event_chance, other_chance = sigmoids(block.scores(point))
            return gram(_whitened(rough_whitener, block.table.T), weights * event_chance * other_chance)

        factored = factor(sum_blocks(information))
        minus_half_log_det = jnp.log(jnp.diagonal(factored.whitener)).sum()
        return jnp.where(factored.definite, minus_half_log_det / size, jnp.inf)

    def evaluate(point: Array, step: Array) -> newton.Local:
        local = likelihood.evaluate(point, step)
        value, gradient = jax.value_and_grad(penalty)(point)
        return newton.Local(local.value + value, local.gradient + gradient, local.change)

    def curvature(point: Array, cautious: Array) -> Array:
        """Return the Hessian. The information alone stands in if `cautious`, or if it is nearly singular."""
        information = likelihood.curvature(point, jnp.array(False))
        use_exact = ~cautious & factor(information).regular
        return information + jnp.where(use_exact, jacobian(jax.grad(penalty), point), 0)

    return newton.Objective(evaluate, curvature)


def _next_hop(task: Task, whitener_at: Callable[[Array], Array], point: Array, below: Array) -> tuple[Array, Array]:
    """Choose the row with the largest hat value under `below`, at the coefficients `point`.

    Returns:
        That hat value, and the step (k,) that raises the row's score by `_HOP_LENGTH` standard errors. The hat value
        is 0 unless the classes are so nearly separated that a few rows hold all the information.
    """
    rows = task.rows
    size = task.sample.size
    whitener = whitener_at(point)

    def variances_and_hats(block: Rows) -> tuple[Array, Array]:
        columns = task.design.columns(block.X)
        offset = 0 if block.offset is None else block.offset
        event_chance, other_chance = sigmoids(point @ columns + offset)
        variance = event_chance * other_chance
        return variance, variance * squared_norms(_whitened(whitener, columns)) / size

    variances, hats = map_blocks(variances_and_hats, rows, len(point))
    # The weights sum to one, so this is Σ F(1 − F) over the rows. Below k, there is hardly one doubtful row for each
    # coefficient.
    nearly_separated = size * rows.weights @ variances < len(point)
    hats = jnp.where((rows.weights > 0) & (hats < below) & nearly_separated, hats, 0)

    chosen_x = rows.X[hats.argmax()]
    whitened = whitener @ task.design.columns(chosen_x[None])[:, 0]
    step = _HOP_LENGTH * whitened @ whitener / jnp.sqrt(size * whitened @ whitened)
    return hats.max(), step


class _Search(NamedTuple):
    """The state of the search among minima."""

    point: Array  # The lowest minimum so far.
    value: Array  # The objective there.
    status: Array  # The status of the descent to it.
    start: Array  # Where the next descent starts.
    hat: Array  # The hat value of the row whose score that start has moved.
    # It is 0 for the first descent. Then it is odd for a hop that raises a row's score,
    # and even for one that lowers it.
    turn: Array


def _lowest_minimum(
    objective: newton.Objective, next_hop: Callable[[Array, Array], tuple[Array, Array]], start: Array, status: Array
) -> tuple[Array, Array]:
    """Descend from `start`, then hop to either side of each row in turn, in falling order of their hat values.

    Each lower minimum that is found begins that order again. `next_hop(point, below)` is as in `_next_hop`.

    Returns:
        The coefficients of the lowest minimum, and their status.
    """

    def advance(old: _Search) -> _Search:
        minimum = newton.minimise(objective, old.start, status)
        value = objective.evaluate(minimum.point, 0 * minimum.point).value
        margin = epsilon(value) ** 0.5  # Within this relative distance, two minima or two hat values are the same.
        is_lower = (minimum.status == 0) & (value < old.value - margin * jnp.abs(old.value))
        is_best = (old.turn == 0) | is_lower
        best_point = jnp.where(is_best, minimum.point, old.point)

        was_first_side = old.turn % 2 == 1
        try_other_side = ~is_best & was_first_side
        mirrored_start = 2 * old.point - old.start
        next_hat, step = next_hop(best_point, jnp.where(is_best, jnp.inf, old.hat * (1 - margin)))
        return _Search(
            point=best_point,
            value=jnp.where(is_best, value, old.value),
            status=jnp.where(is_best, minimum.status, old.status),
            start=jnp.where(try_other_side, mirrored_start, best_point + step),
            hat=jnp.where(try_other_side, old.hat, next_hat),
            turn=old.turn + 1 + (is_best & was_first_side),  # A success skips the turn of the other side.
        )

    def is_promising(search: _Search) -> Array:
        return (search.status == 0) & (search.hat > _LEAST_HAT) & (search.turn < _MOST_TURNS)

    one = jnp.ones_like(start[0])  # A placeholder that lets the first descent run.
    first = _Search(point=start, value=one, status=status, start=start, hat=one, turn=jnp.int32(0))
    last = loops.while_loop(is_promising, advance, first)
    return last.point, last.status


class Firth(Stage[FirthRoot, FirthUnknowns]):
    """Firth's estimator as a stage. Given `init`, it descends from there and does not hop."""

    converges = True  # The search ends on the root, so no Newton steps need follow.
    takes_many_classes = False

    @property
    def errors(self) -> ErrorKind:
        return ErrorKind.INFORMATION

    def input_status(self, distribution: Distribution) -> Array:
        return distribution.counts_status()  # The penalty depends on the number of rows, so weights must be counts.

    def search(self, task: Task) -> FirthRoot:
        require_few_columns(task.design, task.design.size)
        minimiser = LossMinimiser(task.design)
        size = task.sample.size

        def whitener_at(point: Array) -> Array:
            information = minimiser.objective(Deviance(), task.rows).curvature(point, jnp.array(False))
            return factor(information).whitener

        null_fit = minimiser.null_fit(task.rows)
        objective = _penalised_objective(task.design, task.rows, size, whitener_at(null_fit))
        if self.init is None:
            next_hop = partial(_next_hop, task, whitener_at)
            coefficients, status = _lowest_minimum(objective, next_hop, null_fit, task.status)
        else:
            minimum = newton.minimise(objective, task.design.coefficients(self.init), task.status)
            coefficients = minimum.point
            status = require(minimum.status == 0, Status.NO_ROOT)  # `solve` puts any earlier failure before this.
        whitener = whitener_at(coefficients)
        unknowns = FirthUnknowns(coefficients, pack_lower(0 * whitener))
        return FirthRoot(unknowns, status, task.design, whitener, size)

    def objective(self, found: FirthRoot, earlier: Results, rows: Rows) -> newton.Objective:
        return _penalised_objective(found.design, rows, found.size, found.whitener)

    def equations(self, found: FirthRoot, unknowns: FirthUnknowns, earlier: Results) -> Equations:
        """State Firth's equations E[(F − y + hat·(F − ½))·z] = 0, and that the whitener whitens the information."""
        coefficients = unknowns.coefficients
        whitener = found.whitener + unpack_lower(unknowns.information, len(coefficients)) @ found.whitener

        def sums(block: Block, weights: Array) -> FirthUnknowns:
            scores = block.scores(coefficients)
            whitened = _whitened(whitener, block.table.T)
            event_chance, other_chance = sigmoids(scores)
            adjustment = event_chance * other_chance * squared_norms(whitened) * (event_chance - 0.5) / found.size
            gradient = block.total(weights * (residual(scores, block.y) + adjustment))
            whitened_information = gram(whitened, weights * event_chance * other_chance)
            return FirthUnknowns(gradient, pack_lower(whitened_information))

        def total(rows: Rows) -> FirthUnknowns:
            return sums_over(found.design, rows)(sums)

        constant = FirthUnknowns(0 * coefficients, -pack_lower(identity(whitener)))
        return Equations(found.design.params(coefficients), total, constant=constant)

    def with_derivatives(self, found: FirthRoot, distribution: Distribution) -> FirthRoot:
        return found.replace(size=distribution.size)  # The same n, with its derivatives in the weights.

    def limit(self, name: str) -> dict[str, AnyStage]:
        return {name: LossStage(Deviance())}  # On infinitely many rows the penalty vanishes.

    def plain(self, found: FirthRoot) -> tuple[AnyStage, LinearRoot]:
        """Return maximum likelihood, whose equations give the standard errors at Firth's coefficients."""
        return LossStage(Deviance()), LinearRoot(found.unknowns.coefficients, found.status, found.design)
