"""The covariance of a fit's params, from its estimating equations.

A fit solves Σ ψ(row) = 0. Its covariance is the sandwich A⁻¹BA⁻ᵀ/n, where A is the mean derivative of ψ and B is the
variance of ψ. A row's influence on the params is IF = −A⁻¹ψ, so the sandwich is also E[IF·IFᵀ]/n. That is how it is
computed here, which serves an estimator of several stages too. The adjoints are the matrix by which IF = −adjoints·ψ.

There are two kinds. The kind "sandwich" uses the observed labels. The kind "model" takes the expectations of A and B
over y given x, under the fitted probabilities. With clusters or sampling weights, called `units`, the influences are
summed within each independent unit before they are squared.

`covariance` is the public function, and `covariance_at` serves callers that have the `Sample` at hand. They run
`sandwich` in a kernel, which is a function that `host.boundary.run` compiles and calls.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ...distributions.base import Distribution
from ...distributions.empirical import Empirical
from ...distributions.linear_rule import class_chances
from ...distributions.response import LABELS, Probabilities, Response
from ...distributions.rows import Groups, Rows
from ...distributions.sample import Sample
from ...distributions.units import Units, unit_sizes
from ...estimators.chain import Estimator
from ...estimators.grouped import GroupedStage
from ...estimators.loss_stage import LinearRoot
from ...estimators.solution import Solution
from ...estimators.solve import solve
from ...estimators.stage import ErrorKind, Found
from ...host.boundary import is_tracing, run
from ...host.inputs import read_matrix
from ...host.padding import without_padded_columns
from ...numerics.blocks import sum_in_blocks
from ...numerics.derivatives import jacobian
from ...numerics.linalg import gram
from ...numerics.status import FitError, Status, first_failure, nan_unless, require, require_finite, zero_if_invalid
from ..arguments import require_type
from ..failures import raise_failure
from ..fits.result import Fit, predictions
from ..influence.expansion import expand, over_rows
from ..influence.system import Function, flattened

# A block of rows' ψ may overflow the cache so many times, so that its product with the adjoints has some height.
_CACHE_OVERFLOW = 16

NO_ERRORS_AFTER_LASSO = (
    "A fit with a lasso has no standard errors, tests or intervals: the same data chose and shrank its slopes, so they "
    "would be wrong. For those, fit the chosen columns to other rows, without a penalty."
)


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
        A matrix (p + 1, p + 1), with the intercept first. With more than two classes, it is that of `params.ravel()`.

    Raises:
        FitError: If X and y are not the fit's data, or the fit has no covariance of that kind. Under `jit`, `vmap` or
            differentiation, the result is NaN instead. A fit with a lasso is refused there too.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> fit = jaxlogit.fit(X, y, jaxlogit.ml())
        >>> np.sqrt(np.diag(jaxlogit.covariance(fit, X, y))).round(3)
        array([1.321, 1.865, 1.838])
    """
    require_type(fit, Fit, "the result of jaxlogit.fit")
    if fit.kept is None:
        raise FitError("This is a functional of a model, not a fit to data. See efficiency().covariance.")
    fitted_shape = (*fit.kept.shape, fit.width)
    given_shape = np.shape(X)[:1] + read_matrix(X)[0].shape[1:]  # Reading makes a vector one column.
    if given_shape != fitted_shape:
        raise FitError(f"X must have the shape of the fitted data, {fitted_shape}, not {np.shape(X)}.")

    fitted_units = fit.units or Units()
    if weights is None and sampling_weights is None:
        weights = fit.weights  # They include the fit's sampling weights.
    elif sampling_weights is None:
        sampling_weights = fitted_units.factors
    sample = Sample(
        X,
        y,
        classes=fit.class_count,
        weights=weights,
        offset=fit.offset if offset is None else offset,
        intercept=fit.has_intercept,
        soft=isinstance(fit.response, Probabilities),
        cluster=fitted_units.cluster if cluster is None else cluster,
        sampling_weights=sampling_weights,
    )
    if sampling_weights is None and fitted_units.factors is not None:
        # The weights include the sampling weights already, so record those without multiplying by them again.
        units = sample.units or fitted_units
        sample = sample.replace(units=units.replace(factors=fitted_units.factors))
    sample = _with_fitted_coding(sample, fit).replace(groups=fit.groups)
    return covariance_at(fit, sample, kind, stage)


def _with_fitted_coding(sample: Sample, fit: Fit) -> Sample:
    """Code the sample's labels as the fit did, so that their order is the same in whatever container they come."""
    fitted = fit.data_labels.coding
    given = sample.data_labels.coding
    sample = sample.replace(response=fit.response)
    if fitted.categories is None or sample.soft:
        return sample
    if given.categories is None and fitted.dtype.kind not in "biuf":  # Plain numbers cannot be the fit's own labels.
        return sample
    codes = fitted.encode(given.decode(sample.y))
    return sample.replace(y=codes, data_labels=sample.data_labels._replace(coding=fitted))


def covariance_at(
    fit: Fit, sample: Sample, kind: str | None = None, stage: str | None = None, *, basis: np.ndarray | None = None
) -> Array:
    """Return `covariance`, given the sample that was fitted. With a square `basis`, it is that of `basis @ params`.

    A fit may have been made with extra columns of zeros, to share a compiled program. Those are left out of the result.
    """
    if basis is not None and fit.padded_width:
        basis = np.pad(basis, (0, fit.padded_width - fit.width))
    estimator = fit.estimator_as_fitted.up_to_stage(stage)
    if estimator.has_lasso:
        raise FitError(NO_ERRORS_AFTER_LASSO)
    found = fit.found[: len(estimator.stages)]
    compiled = fit.compiled_sample(sample)
    units = sample.compiled_units(len(compiled.rows.y))
    matrix, status, indices = run(
        _covariance_kernel, estimator, compiled, found, units, basis, kind=kind, differentiable=is_tracing()
    )
    raise_failure(status, sample)
    if not fit.padded_width:
        return matrix

    arrays = jnp if isinstance(matrix, Array) else np
    unpadded = without_padded_columns(indices, fit.padded_width, fit.width)
    wanted = arrays.concatenate([leaf.ravel() for leaf in jax.tree.leaves(unpadded)])
    return matrix[wanted][:, wanted]


def _covariance_kernel(
    estimator: Estimator,
    sample: Empirical,
    found: tuple[Found, ...],
    units: Units | None,
    basis: Array | None,
    *,
    kind: str | None,
    differentiable: bool,
) -> tuple[Array, Array, Any]:
    """Return the covariance, a status code, and a pytree like the params that holds each one's index in the matrix."""
    solution = solve(estimator, sample, found, differentiable=differentiable)
    matrix, _, status = sandwich(solution, kind, units, basis)
    integers_like_params = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, int), solution.params())
    _, as_params = ravel_pytree(integers_like_params)
    return nan_unless(status == 0, matrix), status, as_params(jnp.arange(len(matrix)))


class Sandwich(NamedTuple):
    """The covariance of m outputs of a fit with k unknowns.

    Attributes:
        covariance: The matrix (m, m). It is not made NaN after a failure.
        adjoints: The matrix (m, k) by which a row's influence on the outputs is −adjoints·ψ.
        status: The status code.
    """

    covariance: Array
    adjoints: Array
    status: Array


def default_kind(estimator: Estimator, response: Response, groups: Groups | None, units: Units | None) -> str:
    """Return the estimator's own kind of covariance, or "sandwich" if the model does not describe the data's noise.

    It does not with clusters or sampling weights, nor with soft targets, unless those are successes out of trials.
    """
    has_soft_targets = isinstance(response, Probabilities) and groups is None
    return "sandwich" if units is not None or has_soft_targets else estimator.covariance_kind


def sandwich(
    solution: Solution, kind: str | None = None, units: Units | None = None, basis: Array | None = None
) -> Sandwich:
    """Compute the covariance of a fit to a sample, within compiled code.

    Args:
        solution: The roots of the estimator's stages at the sample.
        kind: "sandwich" or "model". By default it is the `default_kind`.
        units: The clusters and sampling weights, if there are any.
        basis: If given, the covariance is that of `basis @ params`, and not of the params.
    """

    def output(params: Any) -> Array:
        return flattened(params) if basis is None else basis @ params.ravel()

    sample = solution.distribution
    assert isinstance(sample, Empirical)
    kind = kind or default_kind(solution.estimator, sample.response, sample.rows.groups, units)
    stages = _uncertain_stages(solution)
    _require_valid_kind(kind, solution.estimator, stages, units)
    if kind == "model":  # It rests on the fitted probabilities, so the params must give the score that was fitted.
        solution = solution._replace(status=first_failure(solution.status, solution.score_status()))

    last_stage = solution.estimator.last
    if kind == "model" and isinstance(last_stage, GroupedStage):
        squares = _squares_for_groups(solution, output, last_stage)
    else:
        squares = _squares_from_rows(solution, output, stages, kind, units)
    matrix = (squares.total + squares.total.T) / 2 / sample.size / sample.size

    # If the equations do not hold on this sample, the fit was made to other data.
    means = jnp.concatenate([solution.mean(solution.unknowns[: index + 1]) for index in stages])
    newton_step = squares.adjoints @ means[: squares.adjoints.shape[1]]
    # At a root, one more step would move no coefficient by 3% of its standard error, or by float32's rounding.
    is_at_root = (newton_step**2 <= 1e-3 * jnp.diag(matrix) + 1e-6 * output(solution.params()) ** 2).all()
    status = first_failure(
        solution.status,
        sample.counts_status(),
        squares.status,
        require_finite(matrix),
        require(is_at_root, Status.OTHER_DATA),
    )
    return Sandwich(matrix, squares.adjoints, status)


def _uncertain_stages(solution: Solution) -> tuple[int, ...]:
    """Return the indices of the stages whose noise counts. An earlier stage, such as a leverage rule, may be fixed."""
    stages = solution.estimator.stages
    last = len(stages) - 1
    return tuple(
        index for index in solution.moving_stages() if stages[index].errors is not ErrorKind.KNOWN or index == last
    )


def _require_valid_kind(kind: str, estimator: Estimator, stages: tuple[int, ...], units: Units | None) -> None:
    """Raise unless the estimator, in which these `stages` are uncertain, has a covariance of this kind."""
    if kind not in ("sandwich", "model"):
        raise FitError(f"kind must be 'sandwich' or 'model', not {kind!r}.")
    if kind == "model" and not all(estimator.stages[index].conditional for index in stages):
        raise FitError("This estimator depends on the distribution of x too, so its covariance must be a 'sandwich'.")
    if kind == "model" and units is not None:
        raise FitError(
            "The model knows nothing of clusters or sampling weights, so the covariance must be a 'sandwich'."
        )


class _Squares(NamedTuple):
    """The sum of squares from which a covariance is made."""

    total: Array  # (m, m), the sum over the sample of IF·IFᵀ, which is n² times the covariance
    adjoints: Array  # (m, k)
    status: Array


def _label_probabilities(solution: Solution, rows: Rows) -> Array:
    """Return each row's fitted probability of each label, shape (K, n)."""
    link = solution.equations(solution.unknowns)[-1].link
    params = solution.estimator.last.params(solution.theta())
    log_odds = predictions(link, params, zero_if_invalid(rows.X), rows.offset, rows.class_count).log_odds
    return class_chances(log_odds, rows.class_count)


def _squares_from_rows(
    solution: Solution, of: Function, stages: tuple[int, ...], kind: str, units: Units | None
) -> _Squares:
    """Sum IF·IFᵀ over the rows, or over the units if there are any. IF is the influence on the vector `of(params)`."""
    sample = solution.distribution
    assert isinstance(sample, Empirical)
    for_errors = solution.for_standard_errors()
    if kind == "model":  # The expectation of A is its value where each row has every label, in their fitted shares.
        expected_rows = sample.rows.with_each_label(_label_probabilities(solution, sample.rows))
        for_errors = for_errors._replace(distribution=sample.replace(rows=expected_rows, response=LABELS))
    expansion = expand(for_errors, of, order=1, stages=stages)
    terms_at = expansion.point_function(for_errors, of)
    unknown_count = expansion.adjoints.shape[1]

    def influence(rows: Rows, at: Distribution = sample) -> Array:
        values = over_rows(lambda point: terms_at(point).first, at, rows, unknown_count // _CACHE_OVERFLOW)
        # A row of weight zero may hold anything, NaN included.
        return jnp.where((rows.weights > 0)[:, None] | jnp.isfinite(values), values, 0)

    def observed_squares(block: Rows, weights: Array) -> Array:
        return gram(influence(block).T, weights * unit_sizes(None, block.groups))

    def expected_squares(block: Rows, weights: Array) -> Array:
        """Use the variance of IF given x, where the label has its fitted probabilities."""
        chances = _label_probabilities(solution, block)

        def if_label_were(label: Array) -> Array:
            return influence(block.replace(y=jnp.full_like(weights, label)), for_errors.distribution)

        by_label = lax.map(if_label_were, jnp.arange(block.class_count))  # (K, n, outputs)
        deviations = by_label - (chances[..., None] * by_label).sum(0)
        return jax.vmap(gram)(deviations.mT, weights * chances).sum(0)

    rows = sample.rows
    if units is not None:
        total, unit_count = units.sum_of_squares(influence(rows), rows.weights, unit_sizes(units, rows.groups))
        return _Squares(total, expansion.adjoints, require(unit_count > 1, Status.ONE_CLUSTER))
    sum_over_blocks = sum_in_blocks(lambda block: block, rows, rows.weights, (rows.class_count - 1) * unknown_count)
    total = sum_over_blocks(observed_squares if kind == "sandwich" else expected_squares)
    return _Squares(total, expansion.adjoints, jnp.int32(Status.OK))


def _squares_for_groups(solution: Solution, of: Function, stage: GroupedStage) -> _Squares:
    """Find the expected sum of IF·IFᵀ for a stage that takes each row's successes out of trials as one observation.

    Its ψ is not linear in the successes, so the two labels do not give the expectations. The stage supplies A and B.
    """
    sample = solution.distribution
    found = solution.found[-1]
    assert isinstance(sample, Empirical) and isinstance(found, LinearRoot)
    leverage_rule = solution.equations(solution.unknowns)[-1].breakpoints.rule
    derivative, variance = stage.expected_sums(found, sample.probabilities(), leverage_rule)
    output_gradients = jacobian(lambda unknowns: of(found.design.params(unknowns)), found.unknowns)
    adjoints = output_gradients @ jnp.linalg.inv(derivative)
    return _Squares(sample.size * adjoints @ variance @ adjoints.T, adjoints, jnp.int32(Status.OK))
