"""Firth's bias-reduced fit, which is finite on separated data."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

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
from .loss_stage import LinearRoot, LossStage
from .losses import Deviance, residual
from .scores import Block, sums_over
from .stage import AnyStage, Equations, Errors, Results, Stage, Task

_FAR = 1e15  # Whitened coordinates stop here, so that their squares fit in float32.
# With these, the search finds the lowest of a hundred random starts on nearly all separated samples.
_HOP, _LEAST_HAT, _MOST_HOPS = 4, 0.1, 40


class FirthUnknowns(NamedTuple):
    """The information is an unknown too, which makes the equations a sum over rows."""

    coefficients: Array
    information: Array  # The whitener is multiplied by I + T, where this packs the lower triangular T.


class FirthRoot(LinearRoot):
    whitener: Array  # Of the information at the fit.
    size: Array


def _whitened(whitener: Array, block: Block) -> Array:
    return jnp.clip(whitener @ block.columns(), -_FAR, _FAR)


def _penalised(design: Design, rows: Rows, size: Array, frame: Array) -> newton.Objective:
    """The `frame` whitens the information roughly, which keeps the determinant accurate near collinearity."""
    likelihood, over = LossMinimiser(design).objective(Deviance(), rows), sums_over(design, rows)

    def penalty(point: Array) -> Array:
        def information(block: Block, weights: Array) -> Array:
            up, down = sigmoids(block.scores(point))
            return gram(_whitened(frame, block), weights * up * down)

        root = factor(over(information))
        return jnp.where(root.definite, jnp.log(jnp.diagonal(root.whitener)).sum() / size, jnp.inf)

    def evaluate(point: Array, step: Array) -> newton.Local:
        local, (value, gradient) = likelihood.evaluate(point, step), jax.value_and_grad(penalty)(point)
        return newton.Local(local.value + value, local.gradient + gradient, local.change)

    def curvature(point: Array, cautious: Array) -> Array:
        information = likelihood.curvature(point, jnp.array(False))
        exact = ~cautious & factor(information).regular
        return information + jnp.where(exact, jacobian(jax.grad(penalty), point), 0)

    return newton.Objective(evaluate, curvature)


def _hop(task: Task, whitener_at: Callable[[Array], Array], point: Array, below: Array) -> tuple[Array, Array]:
    """The largest hat value `below` a bound, and a step that moves that row's score by `_HOP` standard errors.

    The hat value is 0 unless the classes are so nearly separated that a few rows hold all the information.
    """
    rows, size, whitener = task.rows, task.sample.size, whitener_at(point)

    def terms(block: Rows) -> tuple[Array, Array]:
        columns = task.design.columns(block.X)
        up, down = sigmoids(point @ columns + (0 if block.offset is None else block.offset))
        return up * down, up * down * squared_norms(jnp.clip(whitener @ columns, -_FAR, _FAR)) / size

    variances, hats = map_blocks(terms, rows, len(point))
    hats = jnp.where((rows.weights > 0) & (hats < below) & (size * rows.weights @ variances < len(point)), hats, 0)
    z = whitener @ task.design.columns(rows.X[hats.argmax()][None])[:, 0]
    return hats.max(), _HOP * z @ whitener / jnp.sqrt(size * z @ z)


class _Search(NamedTuple):
    point: Array  # The lowest minimum so far.
    value: Array
    status: Array
    start: Array  # The next one to try.
    hat: Array  # Of the row that it moves.
    turn: Array


def _lowest_minimum(
    objective: newton.Objective, hop: Callable[..., Any], start: Array, status: Array
) -> tuple[Array, Array]:
    """Near separation there can be a minimum for each set of rows that pins the boundary. So hop from the lowest one,
    to either side of each such row in turn."""

    def advance(old: _Search) -> _Search:
        point, found = newton.minimise(objective, old.start, status)[:2]
        value = objective.evaluate(point, 0 * point).value
        margin = epsilon(value) ** 0.5  # Within it, two minima or two hat values are the same.
        lower = (old.turn == 0) | ((found == 0) & (value < old.value - margin * jnp.abs(old.value)))
        point, value, found = jax.tree.map(lambda a, b: jnp.where(lower, a, b), (point, value, found), old[:3])
        other_side = ~lower & (old.turn % 2 == 1)
        hat, step = hop(point, jnp.where(lower, jnp.inf, old.hat * (1 - margin)))
        following = jnp.where(other_side, 2 * old.point - old.start, point + step)
        turn = old.turn + 1 + (lower & (old.turn % 2 == 1))  # Odd for the first side of a row.
        return _Search(point, value, found, following, jnp.where(other_side, old.hat, hat), turn)

    def promising(search: _Search) -> Array:
        return (search.status == 0) & (search.hat > _LEAST_HAT) & (search.turn < _MOST_HOPS)

    one = jnp.ones_like(start[0])
    last = loops.while_loop(promising, advance, _Search(start, one, status, start, one, jnp.int32(0)))
    return last.point, last.status


class Firth(Stage[FirthRoot, FirthUnknowns]):
    """Minimise the mean deviance minus log det I/(2n), where I is the information."""

    converges = True

    @property
    def errors(self) -> Errors:
        return Errors.INFORMATION

    def input_status(self, distribution: Distribution) -> Array:
        return distribution.counts_status()  # It depends on the number of rows.

    def search(self, task: Task) -> FirthRoot:
        require_few_columns(task.design)
        minimiser, size = LossMinimiser(task.design), task.sample.size

        def whitener_at(point: Array) -> Array:
            return factor(minimiser.objective(Deviance(), task.rows).curvature(point, jnp.array(False))).whitener

        null = minimiser.null_fit(task.rows)
        objective = _penalised(task.design, task.rows, size, whitener_at(null))
        if self.init is None:
            point, status = _lowest_minimum(objective, partial(_hop, task, whitener_at), null, task.status)
        else:
            point, status = newton.minimise(objective, task.design.coefficients(self.init), task.status)[:2]
        status = status if self.init is None else require(status == 0, Status.NO_ROOT)
        whitener = whitener_at(point)
        return FirthRoot(FirthUnknowns(point, pack_lower(0 * whitener)), status, task.design, whitener, size)

    def objective(self, found: FirthRoot, earlier: Results, rows: Rows) -> newton.Objective:
        return _penalised(found.design, rows, found.size, found.whitener)

    def equations(self, found: FirthRoot, unknowns: FirthUnknowns, earlier: Results) -> Equations:
        coefficients = unknowns.coefficients
        whitener = found.whitener + unpack_lower(unknowns.information, len(coefficients)) @ found.whitener

        def sums(block: Block, weights: Array) -> FirthUnknowns:
            s, z = block.scores(coefficients), _whitened(whitener, block)
            up, down = sigmoids(s)
            adjustment = up * down * squared_norms(z) * (up - 0.5) / found.size
            score = block.total(weights * (residual(s, block.y) + adjustment))
            return FirthUnknowns(score, pack_lower(gram(z, weights * up * down)))

        def total(rows: Rows) -> FirthUnknowns:
            return sums_over(found.design, rows)(sums)

        constant = FirthUnknowns(0 * coefficients, -pack_lower(identity(whitener)))
        return Equations(found.design.params(coefficients), total, constant=constant)

    def with_derivatives(self, found: FirthRoot, distribution: Distribution) -> FirthRoot:
        return found.replace(size=distribution.size)

    def limit(self, name: str) -> dict[str, AnyStage]:
        return {name: LossStage(Deviance())}

    def for_standard_errors(self, found: FirthRoot) -> tuple[AnyStage, LinearRoot]:
        return LossStage(Deviance()), LinearRoot(found.unknowns.coefficients, found.status, found.design)
