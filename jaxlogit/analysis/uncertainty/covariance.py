"""The covariance of the coefficients, from the estimating equations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from ...distributions.empirical import Empirical
from ...distributions.response import Probabilities, Response
from ...distributions.rows import Groups, Rows
from ...distributions.sample import Sample
from ...distributions.units import Units, unit_sizes
from ...estimators.chain import Estimator
from ...estimators.grouped import GroupedStage
from ...estimators.loss_stage import LinearRoot
from ...estimators.solve import Solution, solve
from ...estimators.stage import Errors, Found
from ...host.boundary import is_tracing, run
from ...host.inputs import read_matrix
from ...host.padding import without_padded_columns
from ...numerics.blocks import sum_in_blocks
from ...numerics.derivatives import jacobian
from ...numerics.linalg import gram
from ...numerics.special import sigmoids
from ...numerics.status import FitError, Status, all_finite, first_failure, nan_unless, require, zero_if_invalid
from ..arguments import require_type
from ..failures import raise_failure
from ..fits.result import Fit, predictions
from ..influence.expansion import expand, over_rows
from ..influence.system import Function, flattened

_CACHES = 16  # A block of ψ may overflow the cache so many times, to give its product with the adjoints some height.


def _chances(solution: Solution, rows: Rows) -> Array:
    """The fitted probabilities (2, n) of the two labels."""
    link = solution.equations(solution.unknowns)[-1].link
    log_odds = predictions(
        link, solution.estimator.last.params(solution.theta()), zero_if_invalid(rows.X), rows.offset
    ).log_odds
    return jnp.stack(sigmoids(log_odds)[::-1])


class Sandwich(NamedTuple):
    covariance: Array
    adjoints: Array  # The derivatives of the output in the means of ψ.
    status: Array


def default_kind(estimator: Estimator, response: Response, groups: Groups | None, units: Units | None) -> str:
    unmodelled = units is not None or (isinstance(response, Probabilities) and groups is None)
    return "sandwich" if unmodelled else estimator.covariance_kind


def _unknown_stages(solution: Solution, kind: str, units: Units | None) -> tuple[int, ...]:
    stages = solution.estimator.stages
    unknown = tuple(i for i in solution.moving_stages() if stages[i].errors is not Errors.KNOWN or i == len(stages) - 1)
    if kind not in ("sandwich", "model"):
        raise FitError(f"kind must be 'sandwich' or 'model', not {kind!r}.")
    if kind == "model" and not all(stages[index].conditional for index in unknown):
        raise FitError("This estimator depends on the distribution of x too, so its covariance must be a 'sandwich'.")
    if kind == "model" and units is not None:
        raise FitError(
            "The model knows nothing of clusters or sampling weights, so the covariance must be a 'sandwich'."
        )
    return unknown


def _from_influence(
    solution: Solution, of: Function, unknown: tuple[int, ...], kind: str, units: Units | None
) -> tuple[Array, Array, Array]:
    """The sum over the rows of IF·IFᵀ, the adjoints, and a status."""
    sample, limit = solution.distribution, solution.for_standard_errors()
    assert isinstance(sample, Empirical)
    if kind == "model":
        expected_rows = sample.rows.with_both_labels(_chances(solution, sample.rows))
        limit = limit._replace(distribution=sample.with_rows(expected_rows))
    expansion = expand(limit, of, order=1, stages=unknown)
    at, width = expansion.point_function(limit, of), expansion.adjoints.shape[1]

    def influence(rows: Rows) -> Array:
        first = over_rows(lambda point: at(point).first, sample, rows, width // _CACHES)
        return jnp.where((rows.weights > 0)[:, None] | jnp.isfinite(first), first, 0)  # An absent row holds anything.

    def observed(block: Rows, weights: Array) -> Array:
        return gram(influence(block).T, weights * unit_sizes(None, block.groups))

    def expected(block: Rows, weights: Array) -> Array:
        event, other = (influence(block.replace(y=jnp.full_like(block.y, label))) for label in (1, 0))
        return gram((event - other).T, weights * _chances(solution, block).prod(0))

    if units is not None:
        squares, count = units.sum_of_squares(
            influence(sample.rows), sample.rows.weights, unit_sizes(units, sample.rows.groups)
        )
        return squares, expansion.adjoints, require(count > 1, Status.ONE_CLUSTER)
    over = sum_in_blocks(lambda block: block, sample.rows, sample.rows.weights, width)
    return over(observed if kind == "sandwich" else expected), expansion.adjoints, jnp.int32(Status.OK)


def _from_groups(solution: Solution, of: Function, stage: GroupedStage) -> tuple[Array, Array, Array]:
    """The same under the model for groups, whose ψ is not linear in their successes."""
    sample, found = solution.distribution, solution.found[-1]
    assert isinstance(sample, Empirical) and isinstance(found, LinearRoot)
    rule = solution.equations(solution.unknowns)[-1].breakpoints.rule
    slope, variance = stage.expected_sums(found, sample.probabilities(), rule)
    adjoints = jacobian(lambda at: of(found.design.params(at)), found.unknowns) @ jnp.linalg.inv(slope)
    return sample.size * adjoints @ variance @ adjoints.T, adjoints, jnp.int32(Status.OK)


def sandwich(
    solution: Solution, kind: str | None = None, units: Units | None = None, basis: Array | None = None
) -> Sandwich:
    """A⁻¹BA⁻¹ at a sample, for the params or else for `basis @ params`.

    The kind "model" replaces A and B by their expectations over y given x under the fit.
    """

    def output(params: Any) -> Array:
        return flattened(params) if basis is None else basis @ params

    sample, last = solution.distribution, solution.estimator.last
    assert isinstance(sample, Empirical)
    kind = kind or default_kind(solution.estimator, sample.response, sample.rows.groups, units)
    unknown = _unknown_stages(solution, kind, units)
    if kind == "model":  # It rests on the fitted probabilities.
        solution = solution._replace(status=first_failure(solution.status, solution.score_status()))
    if kind == "model" and isinstance(last, GroupedStage):
        squares, adjoints, status = _from_groups(solution, output, last)
    else:
        squares, adjoints, status = _from_influence(solution, output, unknown, kind, units)
    result = (squares + squares.T) / 2 / sample.size / sample.size

    means = jnp.concatenate([solution.mean(solution.unknowns[: index + 1]) for index in unknown])
    step, params = adjoints @ means[: adjoints.shape[1]], output(solution.params())
    # One more Newton step would move no coefficient by 3% of its standard error, or by float32's rounding.
    at_root = (step**2 <= 1e-3 * jnp.diag(result) + 1e-6 * params**2).all()
    statuses = solution.status, sample.counts_status(), status, all_finite(result), require(at_root, Status.OTHER_DATA)
    return Sandwich(result, adjoints, first_failure(*statuses))


def _covariance(
    estimator: Estimator,
    sample: Empirical,
    found: tuple[Found, ...],
    units: Units | None,
    basis: Array | None,
    *,
    kind: str | None,
    differentiable: bool,
) -> tuple[Array, Array, Any]:
    """Also a status, and the position in the matrix of each number of the output."""
    solution = solve(estimator, sample, found, differentiable=differentiable)
    result, _, status = sandwich(solution, kind, units, basis)
    positions = ravel_pytree(jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, int), solution.params()))[1]
    return nan_unless(status == 0, result), status, positions(jnp.arange(len(result)))


def covariance_at(
    fit: Fit, sample: Sample, kind: str | None = None, stage: str | None = None, *, basis: np.ndarray | None = None
) -> Array:
    """`covariance`, given the sample that was fitted. With a square `basis`, it is that of `basis @ params`."""
    if basis is not None and fit.padded_width:
        basis = np.pad(basis, (0, fit.padded_width - fit.width))
    estimator, compiled = fit.estimator_as_fitted.up_to_stage(stage), fit.compiled_sample(sample)
    found, units = fit.found[: len(estimator.stages)], sample.compiled_units(len(compiled.rows.y))
    result, status, positions = run(
        _covariance, estimator, compiled, found, units, basis, kind=kind, differentiable=is_tracing()
    )
    raise_failure(status, sample)
    if not fit.padded_width:
        return result
    leaves = jax.tree.leaves(without_padded_columns(positions, fit.padded_width, fit.width))
    real = (jnp if isinstance(result, Array) else np).concatenate([leaf.ravel() for leaf in leaves])
    return result[real][:, real]


def covariance(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    kind: str | None = None,
    weights: Any = None,
    offset: Any = None,
    cluster: Any = None,
    sampling_weights: Any = None,
    stage: str | None = None,
) -> Array:
    """The covariance of a fit's params, given the data that it was fitted to. Leverage weights count as fixed.

    Args:
        fit: The result of `fit`.
        X: Its covariates.
        y: Its labels.
        kind: "sandwich" is the observed A⁻¹BA⁻¹, where A is the derivative of the estimating equations and B their
            variance. "model" takes the expectations of A and B under the fit, which for a likelihood gives the inverse
            information. The default is "model" for `robust`, `ml`, `wml`, `bednarski` with a box and `firth`. It is
            "sandwich" for the others, and with soft targets.
        weights: By default, those of the fit.
        offset: By default, that of the fit.
        cluster: By default, that of the fit. With clusters or sampling weights the kind is "sandwich", over the G
            independent units, times G/(G − 1).
        sampling_weights: By default, those of the fit. If given, `weights` no longer defaults to the fit's.
        stage: The name of a stage, as in `influence`. The covariance is then that of its result, flattened leaf by
            leaf.

    Returns:
        A matrix (p + 1, p + 1), with the intercept first.

    Raises:
        FitError: If X and y are not the fit's data, or the fit has no covariance of that kind. Under `jit`, `vmap` or
            differentiation, the result is NaN instead.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> fit = jaxlogit.fit(X, y, jaxlogit.ml())
        >>> np.sqrt(np.diag(jaxlogit.covariance(fit, X, y))).round(3)
        array([1.321, 1.865, 1.838])
    """
    require_type(fit, Fit, "the result of jaxlogit.fit")
    if fit.kept is None:
        raise FitError("This is a functional of a model, not a fit to data. See efficiency().covariance.")
    if np.shape(X)[:1] + read_matrix(X)[0].shape[1:] != (shape := (*fit.kept.shape, fit.width)):
        raise FitError(f"X must have the shape of the fitted data, {shape}, not {np.shape(X)}.")
    units = fit.units or Units()
    if weights is None and sampling_weights is None:
        weights = fit.weights  # They include the fit's sampling weights.
    elif sampling_weights is None:
        sampling_weights = units.factors
    sample = Sample(
        X,
        y,
        weights=weights,
        offset=fit.offset if offset is None else offset,
        intercept=fit.has_intercept,
        soft=fit.soft,
        cluster=units.cluster if cluster is None else cluster,
        sampling_weights=sampling_weights,
    )
    if sampling_weights is None and units.factors is not None:
        sample = sample.replace(units=(sample.units or units).replace(factors=units.factors))
    fitted, given = fit.data_labels.coding, sample.data_labels.coding
    if fitted.categories is not None and (given.categories is not None or fitted.dtype.kind in "biuf"):
        # The fit's own order of the labels holds, whatever container they now come in.
        sample = sample.replace(
            y=fitted.encode(given.decode(sample.y)), data_labels=sample.data_labels._replace(coding=fitted)
        )
    return covariance_at(fit, sample.replace(groups=fit.groups), kind, stage)
