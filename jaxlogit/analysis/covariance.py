"""The covariance of the coefficients, from the estimating equations."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from ..distributions.rows import Rows
from ..distributions.sample import Sample
from ..estimators.chain import Estimator
from ..estimators.solve import Solution, solve
from ..estimators.stage import Found
from ..host.boundary import run, tracing
from ..host.inputs import matrix
from ..host.padding import without_padded_columns
from ..numerics.blocks import sum_in_blocks
from ..numerics.linalg import gram
from ..numerics.special import sigmoids
from ..numerics.status import FitError, Status, all_finite, first_failure, nan_unless, require, zero_if_invalid
from .calls import expect, raise_failure
from .expansion import expand, over_grid, point_influence
from .result import Fit, predictions

_CACHES = 16  # A block of ψ may overflow the cache so many times, to give its product with the adjoints some height.


def _chances(solution: Solution, rows: Rows) -> Array:
    """The fitted probabilities (2, n) of the two labels."""
    link = solution.equations(solution.unknowns)[-1].link
    log_odds = predictions(
        link, solution.estimator.last.params(solution.theta()), zero_if_invalid(rows.X), rows.offset
    ).log_odds
    return jnp.stack(sigmoids(log_odds)[::-1])


def sandwich(solution: Solution, kind: str | None = None) -> tuple[Array, Array]:
    """A⁻¹BA⁻¹ at a sample, and whether the solution is a root there.

    The kind "model" replaces A and B by their expectations over y given x under the fit.
    """
    stages = solution.estimator.stages
    kind = kind or ("sandwich" if solution.distribution.soft else solution.estimator.covariance_kind)
    unknown = tuple(i for i in solution.moving() if not stages[i].known or i == len(stages) - 1)
    if kind not in ("sandwich", "model"):
        raise FitError(f"kind must be 'sandwich' or 'model', not {kind!r}.")
    if kind == "model" and not all(stages[index].conditional for index in unknown):
        raise FitError("This estimator depends on the distribution of x too: use kind='sandwich'.")
    sample = solution.distribution
    assert isinstance(sample, Sample)
    last, root = stages[-1].plain(solution.found[-1])
    limit = solution._replace(estimator=solution.estimator.replace(stages=(*stages[:-1], last)))
    limit = limit.with_found(len(stages) - 1, root)
    if kind == "model":
        expected_rows = sample.rows.with_both_labels(_chances(solution, sample.rows))
        limit = limit._replace(distribution=sample.with_rows(expected_rows))
    expansion = expand(limit, lambda params: ravel_pytree(params)[0], order=1, stages=unknown)
    at = point_influence(limit, lambda params: ravel_pytree(params)[0], expansion)
    unknowns = expansion.adjoints.shape[1]

    def influence(block: Rows, y: Array) -> Array:
        first = over_grid(lambda *point: at(*point).first, block.X, y, block.offset, unknowns // _CACHES).T
        return jnp.where((block.weights > 0) | jnp.isfinite(first), first, 0)  # An absent row may hold anything.

    def observed(block: Rows, weights: Array) -> Array:
        return gram(influence(block, block.y), weights)

    def expected(block: Rows, weights: Array) -> Array:
        gap = influence(block, jnp.ones_like(block.y)) - influence(block, jnp.zeros_like(block.y))
        return gram(gap, weights * _chances(solution, block).prod(0))

    over = sum_in_blocks(lambda block: block, sample.rows, sample.probabilities().weights, unknowns)
    result = over(observed if kind == "sandwich" else expected) / sample.size

    means = jnp.concatenate([solution.mean(solution.unknowns[: index + 1]) for index in unknown])
    step, params = expansion.adjoints @ means[:unknowns], ravel_pytree(solution.params())[0]
    # One more Newton step would move no coefficient by 3% of its standard error, or by float32's rounding.
    at_root = (step**2 <= 1e-3 * jnp.diag(result) + 1e-6 * params**2).all()
    return (result + result.T) / 2, at_root


def _covariance(
    estimator: Estimator, sample: Sample, found: tuple[Found, ...], *, kind: str | None, differentiable: bool
) -> tuple[Array, Array, Any]:
    """Also a status, and the position in the matrix of each number of the output."""
    solution = solve(estimator, sample, found, differentiable=differentiable)
    result, at_root = sandwich(solution, kind)
    counts = solution.distribution.counts_status()
    status = first_failure(solution.status, counts, all_finite(result), require(at_root, Status.OTHER_DATA))
    positions = ravel_pytree(jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, int), solution.params()))[1]
    return nan_unless(status == 0, result), status, positions(jnp.arange(len(result)))


def covariance(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    kind: str | None = None,
    weights: Any = None,
    offset: Any = None,
    stage: str | None = None,
) -> Array:
    """The covariance (p + 1, p + 1) of `fit.params`, given the data that it was fitted to.

    Leverage weights count as fixed.

    Args:
        fit: The result of `fit`.
        X: Its covariates.
        y: Its labels.
        kind: "sandwich" is the observed A⁻¹BA⁻¹. "model" takes the expectations of A and B under
            the fit, which for a likelihood is the inverse information. The default is "model" for
            `ml`, `wml`, `bednarski` with a box and `firth`, and "sandwich" otherwise or with soft targets.
        weights: By default, those of the fit.
        offset: By default, that of the fit.
        stage: As in `influence`. The covariance is then that of the stage's result, flattened leaf by leaf.
    """
    expect(fit, Fit, "the result of jaxlogit.fit")
    if fit.kept is None:
        raise FitError("This is a functional of a model, not a fit to data. See efficiency().covariance.")
    if np.shape(X)[:1] + matrix(X)[0].shape[1:] != (shape := (*fit.kept.shape, fit.width)):
        raise FitError(f"X must have the shape of the fitted data, {shape}, not {np.shape(X)}.")
    weights, offset = fit.weights if weights is None else weights, fit.offset if offset is None else offset
    sample = Sample(X, y, weights=weights, offset=offset, intercept=fit.has_intercept, soft=fit.soft)
    fitted, given = fit.legend.coding, sample.legend.coding
    if fitted.categories is not None and (given.categories is not None or fitted.dtype.kind in "biuf"):
        # The fit's own order of the labels holds, whatever container they now come in.
        sample = sample.replace(y=fitted.encode(given.decode(sample.y)), legend=sample.legend._replace(coding=fitted))
    estimator = fit.estimator.up_to(stage)
    found = fit.found[: len(estimator.stages)]
    compiled = sample.replace(padded_width=fit.padded_width).compiled()
    result, status, positions = run(_covariance, estimator, compiled, found, kind=kind, differentiable=tracing())
    raise_failure(status, sample)
    if not fit.padded_width:
        return result
    leaves = jax.tree.leaves(without_padded_columns(positions, fit.padded_width, fit.width))
    real = (jnp if isinstance(result, Array) else np).concatenate([leaf.ravel() for leaf in leaves])
    return result[real][:, real]
