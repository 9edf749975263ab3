"""The covariance of the coefficients, from the estimating equations."""

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.rows import Empirical, Rows
from ..estimators.base import Estimator, Solution, State, solve
from ..estimators.discriminant import Discriminant
from ..numerics.blocks import sum_in_blocks
from ..numerics.implicit import jacobian
from ..numerics.linalg import gram
from ..numerics.special import sigmoid
from ..numerics.status import FitError, Status, all_finite, first_failure, nan_unless, require, zero_if_invalid


def linear_predictor(params: Array, X: Array, offset: Array | None) -> Array:
    return params[0] + X @ params[1:] + (0 if offset is None else offset)


def sandwich(solution: Solution, kind: str | None = None) -> tuple[Array, Array]:
    """A⁻¹BA⁻¹ at a sample, and whether the solution is a root there.

    The kind "model" replaces A and B by their expectations over y given x under the fit.
    """
    kind = kind or solution.estimator.covariance_kind
    if kind not in ("sandwich", "model"):
        raise FitError(f"kind must be 'sandwich' or 'model', not {kind!r}.")
    if kind == "model" and isinstance(solution.estimator, Discriminant):
        raise FitError("Fisher's rule depends on the distribution of x too: use kind='sandwich'.")
    sample, equations = solution.distribution, solution.equations
    assert isinstance(sample, Empirical)
    rows, known, own = sample.rows, solution.theta[: equations.nuisance], solution.theta[equations.nuisance :]

    def score(own: Array, rows: Rows) -> Array:
        theta = jnp.concatenate([known, own])
        return equations.score(theta, rows) if equations.score else equations.total(theta, rows)[len(known) :]

    def psi(row: Rows) -> Array:
        return score(own, Rows.single(row.X, row.y, row.offset))

    def relabelled(rows: Rows, label: int) -> Rows:
        s = solution.estimator.log_odds(linear_predictor(solution.params, zero_if_invalid(rows.X), rows.offset))
        return rows.replace(y=jnp.full_like(s, label), weights=rows.weights * sigmoid((2 * label - 1) * s))

    def observed(block: Rows, weights: Array) -> Array:
        return gram(spread @ jax.vmap(psi, out_axes=1)(block), weights)

    def expected(block: Rows, weights: Array) -> Array:
        no, yes = (relabelled(block.replace(weights=jnp.ones_like(weights)), label) for label in (0, 1))
        gap = jax.vmap(psi, out_axes=1)(yes) - jax.vmap(psi, out_axes=1)(no)
        return gram(spread @ gap, weights * no.weights * yes.weights)

    parts = [rows] if kind == "sandwich" else [relabelled(rows, 0), relabelled(rows, 1)]
    bread = jacobian(lambda at: solution.ok * sum(score(at, part) for part in parts) + ~solution.ok * at, own)
    readout = jax.jacrev(lambda at: equations.params(jnp.concatenate([known, at])))(own)
    spread = readout @ jnp.linalg.inv(bread)
    matrix = sum_in_blocks(lambda block: block, rows, rows.weights, len(own))(
        observed if kind == "sandwich" else expected
    )
    step = spread @ solution.mean(solution.theta)[len(known) :] * sample.size
    at_root = (step**2 <= 1e-3 * jnp.diag(matrix) + 1e-6 * solution.params**2).all()
    return (matrix + matrix.T) / 2, at_root


def covariance(
    estimator: Estimator, sample: Empirical, state: State, *, kind: str | None, differentiable: bool = True
) -> tuple[Array, Array]:
    solution = solve(estimator, sample, differentiable=differentiable, state=state)
    matrix, at_root = sandwich(solution, kind)
    counts = sample.checked()[0].counts_status()
    status = first_failure(solution.status, counts, all_finite(matrix), require(at_root, Status.OTHER_DATA))
    return nan_unless(status == 0, matrix), status
