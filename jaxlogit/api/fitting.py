"""Fits, their predictions and their covariance; and scatter estimates."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..analysis import fitting, inference
from ..analysis.fitting import Located
from ..estimators import named
from ..estimators.base import Estimator, State
from ..estimators.scatter.methods import Scatter
from ..estimators.screening.selection import Reason
from ..host.boundary import run, tracing
from ..host.cells import listing
from ..host.inputs import Names, beside, column_names, grid, matrix, numbers, require_same_index, require_same_times
from ..host.labels import Coding
from ..host.padding import on_grid
from ..numerics.pytree import Record, static
from ..numerics.special import sigmoid
from ..numerics.status import FitError, Status
from .calls import expect, raise_failure, search
from .distributions import Distribution, Sample

WARN_ABOVE = 0.15
_DEFAULT = named.robust()


class RejectionWarning(UserWarning):
    """A leverage rule rejected more than 15% of the rows."""


class _Predictions(NamedTuple):
    scores: Array
    log_odds: Array
    probabilities: Array


def _predictions(link: Estimator | None, params: Array, X: Array, offset: Array | None) -> _Predictions:
    scores = inference.linear_predictor(params, X, offset)
    log_odds = scores if link is None else link.log_odds(scores)
    return _Predictions(scores, log_odds, sigmoid(log_odds))


def _log_odds(estimator: Estimator, scores: Array) -> Array:
    return estimator.log_odds(scores)


class Fit(Record):
    """A fitted rule. It is a pytree, so it passes through `jit`, `vmap` and `grad`.

    Attributes:
        params: The intercept (0 if none was fitted) and the slopes, shape (p + 1,). NaN on failure.
        status: A `Status`, or its integer code under a transformation.
        leverage_weights: Each row's weight under the leverage rule, shape (n,). NaN on failure.
        kept: Whether that weight is positive. It is given after a failure too.
        rejected: The count of rejected rows in each class, the event second.
        distance_columns: Which columns the robust distances used, shape (p,).
        reasons: A `Reason` for each row, shape (n,). `set_aside` gives them in words.
    """

    params: Array
    status: Array
    state: State
    leverage_weights: Array | None
    kept: Array | None
    rejected: Array | None
    distance_columns: Array | None
    codes: Array | None
    reasons: Array | None
    estimator: Estimator
    weights: Array | None = None
    offset: Array | None = None
    has_intercept: bool = static(default=True)
    names: Names = static(default=None)
    coding: Coding = static(default=Coding())
    variable_names: Names = static(default=None)
    times: tuple[str, ...] = static(default=())

    def __repr__(self) -> str:
        return f"Fit(params={self.params}, status={self.status!r}, rejected={self.rejected})"

    @property
    def ok(self) -> Array:
        return self.status == 0

    @property
    def intercept(self) -> Array:
        return self.params[..., 0][()]

    @property
    def coef(self) -> Array:
        return self.params[..., 1:]

    @property
    def labels(self) -> Any:
        """The two labels, the event second."""
        return np.arange(2) if self.codes is None else self.coding.decode(self.codes)

    @property
    def event(self) -> Any:
        """The label whose probability the rule models."""
        return self.labels[..., 1][()]

    @property
    def ml_stood_in(self) -> Array | bool:
        """Whether `robust()` gave ML on its rows, because BY's loss has no regular minimum there."""
        return self.state.verdict is not None and self.ok & self.state.verdict.flat

    def set_aside(self) -> dict[int, str]:
        """Why each rejected row went, by its position."""
        if self.reasons is None:
            raise FitError("This is a functional of a model, which has no rows to set aside.")
        if self.reasons.ndim != 1 or tracing():
            raise FitError("set_aside describes one fit to data, outside transformations. Use the codes in reasons.")
        names = column_names(self.variable_names or self.names, len(self.coef))
        reasons = np.asarray(self.reasons)
        stray = np.zeros(len(reasons), int) if self.state.verdict is None else np.asarray(self.state.verdict.stray)
        rows = np.flatnonzero(reasons if self.weights is None else reasons * (np.asarray(self.weights) > 0))
        return {int(row): Reason(reasons[row]).describe(names[stray[row]]) for row in rows}

    def _predict(self, X: Any, offset: Any) -> _Predictions:
        if self.params.ndim != 1:
            raise FitError("This is a batch of fits. Predict under jax.vmap.")
        if offset is None and self.offset is not None:
            raise FitError("The fit has an offset, so its predictions need one. Pass offset=0 for none.")
        require_same_index(X=X, offset=offset)
        points = grid(X, len(self.coef), self.names)
        require_same_times(X, self.names, self.times)
        offset = None if offset is None else beside(points, numbers(offset, "offset"))
        if offset is not None and offset.shape not in ((), points.shape[:-1]):
            raise FitError(f"offset must be a scalar or have shape {points.shape[:-1]}, not {offset.shape}.")
        link = None if self.estimator.logistic else self.estimator  # All logistic estimators share a compilation.
        return on_grid(lambda x, offset: run(_predictions, link, self.params, x, offset), points, offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The score at points of shape (..., p): the log odds of the event, unless your loss implies another link."""
        return self._predict(X, offset).scores

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The probability of the event at points of shape (..., p)."""
        return self._predict(X, offset).probabilities

    def log_odds(self, scores: Any) -> Array:
        """The link: the log odds of the event at the given scores. For the built-in estimators they are equal."""
        values = numbers(scores, "scores")
        if self.estimator.logistic:
            return values
        return on_grid(lambda column: run(_log_odds, self.estimator, column[..., 0]), values[..., None])

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """The more probable label. Under a transformation, a NaN score gives the first label."""
        scores = self._predict(X, offset).log_odds
        if not tracing() and (rows := np.flatnonzero(np.isnan(np.asarray(scores)))).size:
            raise FitError(f"X or the fit is non-finite, so there is no class for rows {listing(rows)}.")
        arrays = jax.numpy if isinstance(scores, Array) and self.coding.categories is None else np
        return arrays.where(scores > 0, *self.labels[::-1])[()]


def functional(estimator: Estimator, distribution: Distribution) -> Fit:
    """The estimator's value at a `Sample`, a `NormalModel` or the result of `contaminate`.

    Integrals at the normal model are exact. An estimator that has none raises `FitError`.
    """
    traced = tracing()
    fitted = search(estimator, distribution, differentiable=traced)[1]
    if not traced:
        fitted = fitted._replace(status=Status.OK)  # type: ignore[arg-type]
    if not isinstance(distribution, Sample):
        return Fit(*fitted, estimator)
    sample, n = distribution, len(distribution.X)
    assert fitted.leverage_weights is not None and fitted.kept is not None and fitted.reasons is not None
    if len(fitted.kept) > n:
        fitted = fitted._replace(
            leverage_weights=fitted.leverage_weights[:n], kept=fitted.kept[:n], reasons=fitted.reasons[:n]
        )
    fit = Fit(*fitted, estimator, sample.weights, sample.offset, sample.intercept, sample.names, sample.coding)
    fit = fit.replace(variable_names=sample.variable_names, times=sample.times)
    if not traced:
        _warn_if_many_rejected(fit, n)
    return fit


def _warn_if_many_rejected(fit: Fit, n: int) -> None:
    rejected = np.asarray(fit.rejected)
    if rejected.any() and (share := rejected.sum() / (n if fit.weights is None else fit.weights.sum())) > WARN_ABOVE:
        counts = " and ".join(
            f"{count:g} with label {label}" for count, label in zip(rejected, fit.labels, strict=True)
        )
        advice = "A fixed cut-off also rejects the clean tail of a skewed column; robust() keeps it."
        if fit.state.verdict is not None:
            advice = "fit.set_aside() says why. If they are a group of their own, fit them apart."
        warnings.warn(
            f"The leverage rule rejected {share:.0%} of the rows: {counts}. {advice}",
            RejectionWarning,
            stacklevel=4,
        )


def fit(
    X: Any,
    y: Any,
    estimator: Estimator = _DEFAULT,
    *,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    distance_columns: Sequence[int | str] | None = None,
) -> Fit:
    """Fit a logistic rule, by default with `robust()`. The arguments are those of `Sample`.

    The result is differentiable in X, the weights, the offset and the estimator's constants.

    Raises:
        FitError: If no fit exists, naming the cause. Under `jit`, `vmap` or differentiation the
            result has a `status` and NaN values and derivatives instead.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.ml()).params.round(3)
        array([-2.875,  5.179,  4.562])
    """
    sample = Sample(X, y, weights=weights, offset=offset, intercept=intercept, distance_columns=distance_columns)
    result = functional(estimator, sample)
    if sample.candidates is not None and not tracing():
        _warn_if_other_columns(result, sample)
    return result


def _warn_if_other_columns(fit: Fit, sample: Sample) -> None:
    """Say so if the distances do not use the columns that the caller named."""
    if getattr(fit.estimator, "start", None) is not None:  # The columns served only to find a start.
        return
    names = np.array(sample.column_names())
    if (differing := names[np.asarray(fit.distance_columns) != sample.candidates]).size:
        warnings.warn(
            f"The distances do not follow distance_columns in {listing(differing)}. They leave out a column that is "
            "two-valued, mostly one value or collinear; a fixed scatter has its own columns; and some estimators "
            "have no distances.",
            stacklevel=3,
        )


def covariance(fit: Fit, X: Any, y: Any, *, kind: str | None = None, weights: Any = None, offset: Any = None) -> Array:
    """The covariance (p + 1, p + 1) of `fit.params`, given the data that it was fitted to.

    Leverage weights count as fixed.

    Args:
        fit: The result of `fit`.
        X: Its covariates.
        y: Its labels.
        kind: "sandwich" is the observed A⁻¹BA⁻¹. "model" takes the expectations of A and B under
            the fit, which for a likelihood is the inverse information. The default is "model" for
            `ml`, `wml`, `bednarski` with a box and `firth`, and "sandwich" otherwise.
        weights: By default, those of the fit.
        offset: By default, that of the fit.
    """
    expect(fit, Fit, "the result of jaxlogit.fit")
    if fit.kept is None:
        raise FitError("This is a functional of a model, not a fit to data. See efficiency().covariance.")
    if np.shape(X)[:1] != fit.kept.shape or matrix(X)[0].shape[1:] != fit.coef.shape:
        raise FitError(
            f"X must have the shape of the fitted data, {(*fit.kept.shape, *fit.coef.shape)}, not {np.shape(X)}."
        )
    weights, offset = fit.weights if weights is None else weights, fit.offset if offset is None else offset
    sample = Sample(X, y, weights=weights, offset=offset, intercept=fit.has_intercept)
    if fit.coding.categories is not None and (sample.coding.categories is not None or fit.coding.dtype.kind in "biuf"):
        # The fit's own order of the labels holds, whatever container they now come in.
        sample = sample.replace(y=fit.coding.encode(sample.coding.decode(sample.y)), coding=fit.coding)
    result, status = run(
        inference.covariance, fit.estimator, sample.empirical(), fit.state, kind=kind, differentiable=tracing()
    )
    raise_failure(status, sample)
    return result


def scatter_estimate(X: Any, scatter: Scatter, *, weights: Any = None) -> Located:
    """A robust `.location` (p,) and `.scatter` (p, p) of all the columns of X, with a `.status`.

    `scatter` is `biweight_s()`, `mcd()` or `rocke()`. The result is deterministic and differentiable.
    """
    expect(scatter, Scatter, "a scatter estimator such as jaxlogit.mcd()")
    values = matrix(X)[0]
    # Alternating labels make the rows a valid sample; a pooled estimate ignores them.
    sample = Sample(X, np.arange(len(values)) % 2 == 0, weights=weights)
    result = run(fitting.locate, scatter, sample.empirical(), differentiable=tracing())
    raise_failure(result.status, sample)
    return result


def s_estimate(X: Any, breakdown: ArrayLike = 0.5, *, weights: Any = None) -> Located:
    """The biweight S-estimate of location and scatter. See `scatter_estimate`."""
    return scatter_estimate(X, named.biweight_s(breakdown), weights=weights)  # type: ignore[arg-type]
