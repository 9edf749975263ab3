"""The value of a functional, and what was dropped on the way."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ...distributions.accuracy import integration_error
from ...distributions.base import Distribution
from ...distributions.empirical import Empirical
from ...distributions.model import UserDistribution
from ...distributions.response import Probabilities
from ...distributions.sample import Sample
from ...estimators import named
from ...estimators.chain import Estimator
from ...estimators.solve import Solution, solve
from ...estimators.stage import Found, RowDecisions
from ...host.boundary import is_tracing, run
from ...host.cells import listing
from ...host.padding import shared_width
from ...host.user_functions import functions_in
from ...host.warning import warn
from ...numerics.status import Status, all_finite, first_failure, nan_unless
from ..arguments import require_distribution, require_estimator
from ..failures import raise_failure
from .result import Fit

WARN_ABOVE = 0.15  # A χ² cut-off rejects up to a tenth of clean, skewed data.
# What the default trims from a density is chosen and integrated on a lattice. One other lattice can agree by chance.
_OPINIONS_IF_TRIMMED = 4
_DEFAULT = named.robust()


class RejectionWarning(UserWarning):
    """A leverage rule rejected more than 15% of the rows."""


def fit_at(estimator: Estimator, distribution: Distribution, *, differentiable: bool = True) -> Fit:
    """The kernel of `functional`."""
    solution = solve(estimator, distribution, differentiable=differentiable)
    theta, equations = solution.theta(), solution.equations(solution.unknowns)
    params = ravel_pytree(estimator.params(theta))[0]
    status = first_failure(solution.status, all_finite(params))
    if (
        differentiable and solution.found[-1].is_true_model
    ):  # The constants have no effect, but a failure must reach them.
        floats = [leaf for leaf in jax.tree.leaves(estimator) if jnp.issubdtype(leaf.dtype, jnp.floating)]
        constants = jnp.nan_to_num(ravel_pytree(floats)[0], posinf=0, neginf=0)  # An unused start may be NaN.
        theta = params = params + 0 * constants.sum().astype(params.dtype)
    if differentiable and not solution.at_sample:
        params, theta = nan_unless(solution.follows_all_edges, (params, theta), keep_values=True)
    result = Fit(
        *nan_unless(status == 0, (params, theta)),
        status,
        solution.found,
        equations[-1].link,
        distribution.width,
        solution.exact,
        functions=functions_in(estimator),
        trimmed=~solution.follows_all_edges if solution.may_trim else None,
    )
    return _with_rows(result, solution, distribution, differentiable) if isinstance(distribution, Empirical) else result


def _with_rows(result: Fit, solution: Solution, given: Empirical, differentiable: bool) -> Fit:
    sample = Empirical.standing_for(solution.distribution)
    weights, reasons, detachment, column = solution.decisions or RowDecisions.of(jnp.ones_like(sample.rows.y))
    lost = sample.rows.scaled(weights <= 0)
    smooth = [
        equations.row_weights for equations in solution.equations(solution.unknowns)[-2:] if equations.row_weights
    ]
    columns = jnp.zeros(sample.width, bool)
    for part in result.ellipsoids:
        columns |= part.used
    kept, weights = (
        weights > 0,
        smooth[-1](sample.rows) if smooth and solution.decisions and differentiable else weights,
    )
    if isinstance(given.response, Probabilities):  # A row is described by the half with its likelier label.
        index = 2 * jnp.arange(len(given.rows.y)) + (given.rows.y > 0.5)
        per_row = weights, kept, reasons, detachment, column
        weights, kept, reasons, detachment, column = jax.tree.map(lambda each: each[index], per_row)
    return result.replace(
        leverage_weights=nan_unless(result.ok, weights),
        kept=kept,
        reasons=reasons,
        detachment=detachment,
        detached_column=column,
        rejected=jnp.stack([lost.weights @ (1 - lost.y), lost.weights @ lost.y]),
        distance_columns=columns,
        codes=given.labels(),
    )


def run_fit(
    estimator: Estimator, distribution: UserDistribution, *, differentiable: bool = False, more_points: bool = False
) -> tuple[Any, Fit]:
    """The distribution's compiled form and the fit there, raising outside transformations."""
    require_estimator(estimator)
    require_distribution(distribution)
    compiled = distribution.compiled(more_points=more_points)
    result = run(fit_at, estimator, compiled, differentiable=differentiable)
    raise_failure(result.status, distribution, result.kept, estimator.penalty, result.found)
    return compiled, result


def roots_at(estimator: Estimator, compiled: Distribution) -> tuple[Found, ...]:
    """Search for the root of each stage, in the program that `functional` uses."""
    return run(fit_at, estimator, compiled, differentiable=False).found


def functional(estimator: Estimator, distribution: UserDistribution, *, init: Any = None) -> Fit:
    """The value of an estimator at a distribution. At a population, that is the limit of its fits to large samples.

    Args:
        estimator: Any estimator, such as `robust()` or `ml()`.
        distribution: A `Sample`, a `NormalModel`, a `Population`, or a mixture of them.
        init: A warm start: an earlier `Fit`, or params. Where the loss has several minima, as BY's does, it chooses the
            one that is reached. The result's `estimator` keeps it, for `influence` and the other tools.

    Returns:
        A `Fit`. Where the integrals are not exact, its `error` estimates the error of each param.

    Raises:
        FitError: If no fit exists, naming the cause. Under `jit`, `vmap` or differentiation, the result has a `status`,
            and NaN values and derivatives, instead.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> mixture = jaxlogit.contaminate(model, [-5.0, 0.0], 1, 0.05)
        >>> print(jaxlogit.functional(jaxlogit.ml(), mixture).params[1].round(3))
        0.578
    """
    require_estimator(estimator)
    estimator = estimator if init is None else estimator.starting_at(init)
    traced = is_tracing()
    compiled, result = run_fit(estimator, distribution, differentiable=traced)
    trimmed = result.trimmed is not None and (traced or result.trimmed)
    if trimmed or not result.exact:

        def params_at(other: Distribution) -> Any:
            return run(fit_at, estimator, other, differentiable=traced).params

        opinions = _OPINIONS_IF_TRIMMED if trimmed and not traced else 1
        result = result.replace(error=integration_error(result.params, compiled, params_at, opinions))
    result = result.replace(estimator=estimator, status=result.status if traced else Status.OK)
    if not isinstance(distribution, Sample):
        return result
    result = result.of_sample(distribution)
    if not traced:
        _warn_if_many_rejected(result)
    return result


def fit_in_shared_shape(estimator: Estimator, sample: Sample) -> Fit:
    """`functional` with padded columns where that is cheap, for callers who try many sets of columns."""
    width = shared_width(*sample.X.shape) if estimator.accepts_padding else 0
    return functional(estimator, sample.replace(padded_width=width))


def _warn_if_many_rejected(result: Fit) -> None:
    rejected = np.asarray(result.rejected)
    if not rejected.any():
        return
    share = rejected.sum() / (len(np.asarray(result.kept)) if result.weights is None else result.weights.sum())
    if share > WARN_ABOVE:
        shares = zip(rejected / rejected.sum() * share, result.labels, strict=True)
        counts = " and ".join(f"{own:.0%} with label {label}" for own, label in shares)
        advice = "A fixed cut-off also rejects the clean tail of a skewed column; robust() keeps it."
        if result.detachment is not None:
            advice = "fit.set_aside() says why. If they are a group of their own, fit them apart."
        message = f"The leverage rule rejected {share:.0%} of the rows: {counts}. {advice}"
        warn(message, RejectionWarning)


def fit(
    X: Any,
    y: Any,
    estimator: Estimator = _DEFAULT,
    *,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    distance_columns: Sequence[int | str] | None = None,
    soft: bool = False,
    cluster: Any = None,
    sampling_weights: Any = None,
    init: Any = None,
) -> Fit:
    """Fit a logistic rule to data.

    The result is differentiable in X, the weights, the offset and the estimator's constants.

    Args:
        X: The covariates (n, p): an array, a list, or a pandas, Polars or Arrow frame. A vector is one column.
        y: Any two labels (n,). The event is the later one in a categorical, or else in sorted order.
        estimator: By default `robust()`.
        weights: Row counts (n,). A row of weight zero is absent.
        offset: Added to each row's score, shape (n,).
        intercept: Whether the score has an intercept.
        distance_columns: The indices or names of the columns that robust distances may use. Columns that are not
            continuous are left out in any case.
        soft: Whether y holds probabilities of the event, and not labels.
        cluster: A label for each row. Standard errors then take the clusters as independent, and not the rows.
        sampling_weights: Inverse chances of being sampled, at any scale. Unlike `weights`, they add no rows.
        init: A warm start: an earlier `Fit`, or params. Where the loss has several minima, as BY's does, it chooses the
            one that is reached. The result's `estimator` keeps it, for `influence` and the other tools.

    Returns:
        A `Fit`, whose `params` (p + 1,) are the intercept and then the slopes.

    Raises:
        FitError: If no fit exists, naming the cause. Under `jit`, `vmap` or differentiation, the result has a `status`,
            and NaN values and derivatives, instead.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.ml()).params.round(3)
        array([-2.875,  5.179,  4.562])
    """
    sample = Sample(
        X,
        y,
        weights=weights,
        offset=offset,
        intercept=intercept,
        distance_columns=distance_columns,
        soft=soft,
        cluster=cluster,
        sampling_weights=sampling_weights,
    )
    result = functional(estimator, sample, init=init)
    if sample.distance_columns is not None and not is_tracing():
        _warn_if_other_columns(result, sample)
    return result


def _warn_if_other_columns(result: Fit, sample: Sample) -> None:
    """Say so if the distances do not use the columns that the caller named."""
    if vars(result.estimator.last).get("start") is not None:  # The columns served only to find a start.
        return
    names = np.array(sample.data_labels.columns(sample.width))
    if (differing := names[np.asarray(result.distance_columns) != sample.distance_columns]).size:
        warn(
            f"The distances do not follow distance_columns in {listing(differing)}. They leave out a column that is "
            "two-valued, mostly one value or collinear; a fixed scatter has its own columns; and some estimators "
            "have no distances."
        )
