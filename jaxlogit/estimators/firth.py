"""Firth's bias-reduced fit, which is finite on separated data."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.base import Distribution
from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics import newton
from ..numerics.derivatives import jacobian
from ..numerics.linalg import factor, gram, identity, matmul, pack_lower, squared_norms, unpack_lower
from ..numerics.special import sigmoids
from ..numerics.status import Status, require
from .descent import Descent, require_dense
from .loss_stage import Descended, LossStage
from .losses import Deviance, residual
from .scores import Block, sums_over
from .stage import Equations, Results, Stage, Task

_FAR = 1e15  # Whitened coordinates stop here, so that their squares fit in float32.


class Unknowns(NamedTuple):
    """The information is an unknown too, which makes the equations a sum over rows."""

    coefficients: Array
    information: Array  # The whitener is multiplied by I + T, where this packs the lower triangular T.


class Penalised(Descended):
    whitener: Array  # Of the information at the fit.
    size: Array


def _whitened(whitener: Array, block: Block) -> Array:
    return jnp.clip(matmul(whitener, block.columns()), -_FAR, _FAR)


def _penalised(design: Design, rows: Rows, size: Array, frame: Array) -> newton.Objective:
    """The `frame` whitens the information roughly, which keeps the determinant accurate near collinearity."""
    likelihood, over = Descent(design).objective(Deviance(), rows), sums_over(design, rows)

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


class Firth(Stage):
    """Minimise the mean deviance minus log det I/(2n), where I is the information."""

    converges = counts_rows = likelihood = True

    def search(self, task: Task) -> Penalised:
        require_dense(task.design)
        descent, size = Descent(task.design), task.sample.size

        def whitener_at(point: Array) -> Array:
            return factor(descent.objective(Deviance(), task.rows).curvature(point, jnp.array(False))).whitener

        null = descent.null_fit(task.rows)
        start = null if self.init is None else task.design.coefficients(self.init)
        point, status, _ = newton.minimise(
            _penalised(task.design, task.rows, size, whitener_at(null)), start, task.status
        )
        status = status if self.init is None else require(status == 0, Status.NO_ROOT)
        whitener = whitener_at(point)
        return Penalised(Unknowns(point, pack_lower(0 * whitener)), status, task.design, whitener, size)

    def objective(self, found: Penalised, earlier: Results, rows: Rows) -> newton.Objective:
        return _penalised(found.design, rows, found.size, found.whitener)

    def equations(self, found: Penalised, unknowns: Unknowns, earlier: Results) -> Equations:
        coefficients = unknowns.coefficients
        whitener = found.whitener + matmul(unpack_lower(unknowns.information, len(coefficients)), found.whitener)

        def sums(block: Block, weights: Array) -> Unknowns:
            s, z = block.scores(coefficients), _whitened(whitener, block)
            up, down = sigmoids(s)
            adjustment = up * down * squared_norms(z) * (up - 0.5) / found.size
            score = block.total(weights * (residual(s, block.y) + adjustment))
            return Unknowns(score, pack_lower(gram(z, weights * up * down)))

        def total(rows: Rows) -> Unknowns:
            return sums_over(found.design, rows)(sums)

        constant = Unknowns(0 * coefficients, -pack_lower(identity(whitener)))
        return Equations(found.design.params(coefficients), total, constant=constant)

    def with_derivatives(self, found: Penalised, distribution: Distribution) -> Penalised:
        return found.replace(size=distribution.size)

    def limit(self, name: str) -> dict[str, Stage]:
        return {name: LossStage(Deviance())}

    def plain(self, found: Penalised) -> tuple[Stage, Descended]:
        return LossStage(Deviance()), Descended(found.unknowns.coefficients, found.status, found.design)
