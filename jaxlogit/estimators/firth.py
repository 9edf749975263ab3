"""Firth's bias-reduced fit, which is finite on separated data."""

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.ellipsoids import squared_norms
from ..distributions.normal import Population
from ..distributions.rows import Rows
from ..numerics import newton
from ..numerics.implicit import jacobian
from ..numerics.linalg import factor, gram, matmul, pack_lower, unpack_lower
from ..numerics.special import sigmoids
from .base import Distribution, Equations, Estimator, Seams, State
from .descent import Block, loss_objective, null_fit, require_dense, sums_over
from .design import Design
from .losses import Deviance, residual
from .m_estimator import MEstimator


class Firth(Estimator):
    """Minimise the mean deviance minus log det I(γ)/(2n). At a population, that is ML.

    The information I is a nuisance parameter, which makes the equations a sum over rows.
    """

    @property
    def covariance_kind(self) -> str:
        return "model"

    @property
    def counts_rows(self) -> bool:
        return True

    def search(self, distribution: Distribution, status: Array) -> tuple[State, Array | None]:
        if isinstance(distribution, Population):
            return MEstimator(Deviance()).search(distribution, status)
        design, rows, size = Design.of(distribution), distribution.probabilities(), distribution.size
        require_dense(design)
        likelihood, no = loss_objective(Deviance(), design, rows, None), jnp.array(False)

        start, over = null_fit(design, rows), sums_over(design, rows)
        frame = factor(likelihood.curvature(start, no)).whitener

        def penalty(gamma: Array) -> Array:
            # In a whitened frame, the determinant is accurate even for nearly collinear columns.
            def information(block: Block, weights: Array) -> Array:
                up, down = sigmoids(block.scores(gamma))
                return gram(jnp.clip(matmul(frame, block.design()), -1e15, 1e15), weights * up * down)

            root = factor(over(information))
            return jnp.where(root.definite, jnp.log(jnp.diagonal(root.whitener)).sum() / size, jnp.inf)

        def evaluate(gamma: Array, step: Array) -> newton.Local:
            local, (value, gradient) = likelihood.evaluate(gamma, step), jax.value_and_grad(penalty)(gamma)
            return newton.Local(local.value + value, local.gradient + gradient, local.change)

        def curvature(gamma: Array, cautious: Array) -> Array:
            information = likelihood.curvature(gamma, no)
            exact = ~cautious & factor(information).regular
            return information + jnp.where(exact, jacobian(jax.grad(penalty), gamma), 0)

        gamma, status, _ = newton.minimise(newton.Objective(evaluate, curvature), start, status)
        whitener = factor(likelihood.curvature(gamma, no)).whitener
        root = jnp.pad(gamma, (design.size * (design.size + 1) // 2, 0))
        return State(root, status, (design, whitener)), jnp.ones_like(rows.y)

    def equations(self, state: State, distribution: Distribution) -> Equations:
        if isinstance(distribution, Population):
            return MEstimator(Deviance()).equations(state, distribution)
        design, whitener = state.frame
        k, size = design.size, distribution.size

        def total(theta: Array, rows: Rows) -> Array:
            moved = whitener + matmul(unpack_lower(theta[:-k], k), whitener)

            def sums(block: Block, weights: Array) -> Array:
                s, z = block.scores(theta[-k:]), jnp.clip(matmul(moved, block.design()), -1e15, 1e15)
                up, down = sigmoids(s)
                variance = up * down
                adjustment = variance * squared_norms(z) * (up - 0.5) / size
                information = gram(z, weights * variance) - weights.sum() * jnp.eye(k, dtype=s.dtype)
                return jnp.append(pack_lower(information), block.total(weights * (residual(s, block.y) + adjustment)))

            return sums_over(design, rows)(sums)

        plain = MEstimator(Deviance()).equations(state.replace(frame=design), distribution)
        return Equations(
            total,
            lambda theta: total(theta, distribution.probabilities()),
            lambda theta: design.params(theta[-k:]),
            lambda theta: Seams(theta[:0]),
            nuisance=len(state.root) - k,
            score=lambda theta, rows: plain.total(theta[-k:], rows),
        )
