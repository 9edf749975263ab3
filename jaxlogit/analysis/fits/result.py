"""A fit and its predictions."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from ...distributions.ellipsoids import Ellipsoids
from ...distributions.empirical import Empirical
from ...distributions.rows import Groups
from ...distributions.sample import Sample
from ...distributions.units import Units
from ...estimators.chain import Estimator
from ...estimators.losses import Link
from ...estimators.stage import Found, Reason
from ...host.boundary import is_tracing, run
from ...host.cells import listing
from ...host.inputs import as_numbers, copy_like, read_points, require_same_index, require_same_times
from ...host.labels import DataLabels
from ...host.padding import on_grid, without_padded_columns
from ...host.user_functions import with_other_functions
from ...numerics.pytree import Record, static
from ...numerics.special import sigmoid
from ...numerics.status import FitError, Status, nan_unless
from ..failures import raise_failure


class Predictions(NamedTuple):
    scores: Array
    log_odds: Array
    probabilities: Array
    status: Array


def require_linear_rule(params: Array, p: int) -> None:
    if params.shape[-1] != p + 1:
        raise FitError(f"{len(params)} params are no intercept and {p} slopes. Give the estimator a params= map.")


def predictions(link: Link | None, params: Array, X: Array, offset: Array | None) -> Predictions:
    require_linear_rule(params, X.shape[-1])
    scores = params[0] + X @ params[1:] + (0 if offset is None else offset)
    if link is None:
        return Predictions(scores, scores, sigmoid(scores), jax.numpy.int32(Status.OK))
    status = link.score_status()
    scores, log_odds = nan_unless(status == 0, (scores, link.log_odds(scores)))
    return Predictions(scores, log_odds, sigmoid(log_odds), status)


def _log_odds(link: Link, scores: Array) -> Array:
    return link.log_odds(scores)


_PUBLIC = (
    *("params", "intercept", "coef", "theta", "error", "estimator", "status", "ok", "ml_stood_in"),
    *("leverage_weights", "kept", "rejected", "reasons", "distance_columns", "set_aside"),
    *("labels", "event", "decision_function", "log_odds", "predict_proba", "predict"),
)


class Fit(Record, public=_PUBLIC):
    """A fitted rule. It is a pytree, so it passes through `jit`, `vmap` and `grad`.

    Attributes:
        params: The intercept (0 if none was fitted) and the slopes, shape (p + 1,). NaN on failure.
        theta: The last stage's result: your own pytree of unknowns, or else the params.
        status: A `Status`, or its integer code under a transformation.
        error: At a population whose integrals are not exact, an estimate of the error of each param. Else None.
        leverage_weights: Each row's weight under the leverage rule, shape (n,). NaN on failure.
        kept: Whether that weight is positive. It is given after a failure too.
        rejected: The count of rejected rows in each class, the event second.
        distance_columns: Which columns the robust distances used, shape (p,).
        reasons: A `Reason` for each row, shape (n,). `set_aside` gives them in words.
    """

    params: Array
    theta: Any
    status: Array
    found: tuple[Found, ...]
    link: Link | None  # None for the logistic one.
    width: int = static()
    exact: bool = static()
    error: Array | None = None
    trimmed: Array | None = None  # Whether the default cut a density, which is then integrated only roughly.
    leverage_weights: Array | None = None
    kept: Array | None = None
    reasons: Array | None = None
    detachment: Array | None = None  # See `Verdict`.
    detached_column: Array | None = None
    rejected: Array | None = None
    distance_columns: Array | None = None
    codes: Array | None = None
    estimator: Estimator = None  # type: ignore[assignment]
    functions: tuple[Any, ...] = ()  # The user's functions in the estimator, with the values that they had in the fit.
    weights: Array | None = None
    offset: Array | None = None
    groups: Groups | None = None
    units: Units | None = None
    has_intercept: bool = static(default=True)
    soft: bool = static(default=False)
    padded_width: int = static(default=0)  # That of the sample, and so of what was `found`.
    data_labels: DataLabels = static(default=DataLabels())

    def of_sample(self, sample: Sample) -> Self:
        """The fit without its padding, and with what the sample says of its rows and columns."""
        n, per_row = len(sample.X), ("leverage_weights", "kept", "reasons", "detachment", "detached_column")
        cut = {name: values[:n] for name in per_row if (values := getattr(self, name)) is not None and len(values) > n}
        if sample.padded_width:
            per_column = {name: getattr(self, name) for name in ("params", "theta", "distance_columns")}
            cut |= without_padded_columns(per_column, sample.padded_width, sample.width)
        given = {
            name: getattr(sample, name)
            for name in ("width", "padded_width", "weights", "offset", "groups", "units", "soft", "data_labels")
        }
        return self.replace(**cut, **given, has_intercept=sample.intercept)

    @property
    def estimator_as_fitted(self) -> Estimator:
        """The estimator, whose functions keep the values that their variables had in this fit."""
        return with_other_functions(self.estimator, self.functions) if self.functions else self.estimator

    def compiled_sample(self, sample: Sample) -> Empirical:
        """The fitted sample in the shape of what was `found`."""
        return sample.replace(padded_width=self.padded_width).compiled()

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
        return np.arange(2) if self.codes is None else self.data_labels.coding.decode(self.codes)

    @property
    def event(self) -> Any:
        """The label whose probability the rule models."""
        return self.labels[..., 1][()]

    @property
    def ml_stood_in(self) -> Array | bool:
        """Whether `robust()` gave ML on its rows, because BY's loss has no regular minimum there."""
        return self.ok & self.found[-1].ml_stood_in

    @property
    def ellipsoids(self) -> tuple[Ellipsoids, ...]:
        return tuple(part for found in self.found for part in found.ellipsoids)

    def set_aside(self) -> dict[int, str]:
        """Why each rejected row went, by its position."""
        if self.reasons is None:
            raise FitError("This is a functional of a model, which has no rows to set aside.")
        if self.reasons.ndim != 1 or is_tracing():
            raise FitError("set_aside describes one fit to data, outside transformations. Use the codes in reasons.")
        return self.in_words(np.asarray(self.reasons))

    def in_words(self, reasons: np.ndarray) -> dict[int, str]:
        """Describe the `Reason` of each row that is present, by its position, unless that is `KEPT`."""
        names = self.data_labels.variable_names or self.data_labels.columns(self.width)
        columns = np.zeros(len(reasons), int) if self.detached_column is None else np.asarray(self.detached_column)
        rows = np.flatnonzero(reasons if self.weights is None else reasons * (np.asarray(self.weights) > 0))
        return {int(row): Reason(reasons[row]).describe(names[columns[row]]) for row in rows}

    def _predict(self, X: Any, offset: Any) -> Predictions:
        if self.params.ndim != 1:
            raise FitError("This is a batch of fits. Predict under jax.vmap.")
        if offset is None and self.offset is not None:
            raise FitError("The fit has an offset, so its predictions need one. Pass offset=0 for none.")
        require_same_index(X=X, offset=offset)
        points = read_points(X, self.width, self.data_labels.names)
        require_same_times(X, self.data_labels.names, self.data_labels.times)
        offset = None if offset is None else copy_like(points, as_numbers(offset, "offset"))
        if offset is not None and offset.shape not in ((), points.shape[:-1]):
            raise FitError(f"offset must be a scalar or have shape {points.shape[:-1]}, not {offset.shape}.")
        predicted = on_grid(lambda x, offset: run(predictions, self.link, self.params, x, offset), points, offset)
        if self.link is not None:
            raise_failure(predicted.status)
        return predicted

    def _linked(self, log_odds: Array, scores: Array) -> Array:
        if (
            self.link is not None
            and not is_tracing()
            and (np.isnan(np.asarray(log_odds)) & np.isfinite(np.asarray(scores))).any()
        ):
            raise FitError(
                "Your function implies no single probability for each score. Pass link=, from the score to the log "
                "odds, to from_objective or from_equations. If theta is not the intercept and then the slopes, pass "
                "params= in its place."
            )
        return log_odds

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The score at points of shape (..., p): the log odds of the event, unless your loss implies another link."""
        return self._predict(X, offset).scores

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The probability of the event at points of shape (..., p)."""
        scores, log_odds, probabilities, _ = self._predict(X, offset)
        self._linked(log_odds, scores)
        return probabilities

    def log_odds(self, scores: Any) -> Array:
        """The link: the log odds of the event at the given scores. For the built-in estimators they are equal."""
        values = as_numbers(scores, "scores")
        if self.link is None:
            return values
        return self._linked(
            on_grid(lambda column: run(_log_odds, self.link, column[..., 0]), values[..., None]), values
        )

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """The more probable label. Under a transformation, a NaN score gives the first label."""
        predicted = self._predict(X, offset)
        scores = self._linked(predicted.log_odds, predicted.scores)
        if not is_tracing() and (rows := np.flatnonzero(np.isnan(np.asarray(scores)))).size:
            raise FitError(f"X or the fit is non-finite, so there is no class for rows {listing(rows)}.")
        arrays = jax.numpy if isinstance(scores, Array) and self.data_labels.coding.categories is None else np
        return arrays.where(scores > 0, *self.labels[::-1])[()]
