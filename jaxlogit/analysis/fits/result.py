"""The class `Fit`, which `fit` and `functional` return, and its predictions.

A fit is a linear rule. The score of a point x is intercept + x·slopes, plus its offset if there is one. The link turns
a score into the log odds of the event, which is the label that the rule models. For the built-in estimators the link is
the identity, and is held as None. A user's own loss may imply another.

With K > 2 classes there is a score for each class but the first, along a last axis: see `linear_rule.py`.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...distributions.ellipsoids import Ellipsoids
from ...distributions.empirical import Empirical
from ...distributions.linear_rule import class_chances, describe_params, linear_scores, params_shape
from ...distributions.response import LABELS, Response
from ...distributions.rows import Groups
from ...distributions.sample import Sample
from ...distributions.units import Units
from ...estimators.chain import Estimator
from ...estimators.decisions import Reason
from ...estimators.losses import Link
from ...estimators.stage import Found
from ...host.boundary import is_tracing, run
from ...host.cells import listing
from ...host.inputs import as_numbers, copy_like, read_points, require_same_index, require_same_times
from ...host.labels import DataLabels
from ...host.padding import on_grid, without_padded_columns
from ...host.user_functions import with_other_functions
from ...numerics.pytree import Record, static
from ...numerics.status import FitError, Status, nan_unless
from ..failures import raise_failure


class Predictions(NamedTuple):
    """What a rule says of a grid of points. All but the status have the grid's axes first."""

    scores: Array
    log_odds: Array
    probabilities: Array  # Of the event, or along a last axis of each of K > 2 classes.
    status: Array


def require_linear_rule(params: Array, p: int, class_count: int = 2) -> None:
    """Raise unless the params can be intercepts and slopes for p columns. Those of a user's estimator need not be."""
    shape = params_shape(class_count, p)
    if params.shape[-len(shape) :] != shape:
        expected = describe_params(class_count, p).removeprefix("an ")
        raise FitError(f"{np.size(params)} params are no {expected}. Give the estimator a params= map.")


def predictions(link: Link | None, params: Array, X: Array, offset: Array | None, class_count: int = 2) -> Predictions:
    """Apply the rule to points X (..., p), within compiled code.

    The results are NaN if the link shows that the params do not give the score that a user's function fitted.
    """
    require_linear_rule(params, X.shape[-1], class_count)
    scores = linear_scores(params, X) + (0 if offset is None else offset)
    log_odds = scores
    status = jnp.int32(Status.OK)
    if link is not None:
        status = link.score_status()
        scores, log_odds = nan_unless(status == 0, (scores, link.log_odds(scores)))
    chances = class_chances(log_odds, class_count)
    return Predictions(scores, log_odds, chances[1] if class_count == 2 else jnp.moveaxis(chances, 0, -1), status)


def _log_odds(link: Link, scores: Array) -> Array:
    return link.log_odds(scores)


# The attributes that `help` and tab completion show.
PUBLIC = (
    *("params", "intercept", "coef", "theta", "error", "estimator", "status", "ok", "ml_stood_in"),
    *("leverage_weights", "kept", "rejected", "reasons", "distance_columns", "set_aside"),
    *("class_count", "labels", "event", "decision_function", "log_odds", "predict_proba", "predict"),
)
# The fields with an entry for each row, and so for each row of padding.
_PER_ROW = "leverage_weights", "kept", "reasons", "detachment", "detached_column"
# The fields with an entry for each column, and so for each column of padding.
_PER_COLUMN = "params", "theta", "distance_columns"
# The fields that are copies of the sample's.
_FROM_SAMPLE = "width", "padded_width", "weights", "offset", "groups", "units", "response", "data_labels"


class Fit(Record, public=PUBLIC):
    """A fitted linear rule, which `fit` and `functional` return.

    It is a pytree, so it passes through `jit`, `vmap` and `grad`. A robust estimator may have a leverage rule, which
    weights each row by how far out it lies in x. The last five attributes describe that. They are None at a model.

    Attributes:
        params: The intercept (0 if none was fitted) and the slopes, shape (p + 1,). NaN on failure. With K > 2 classes
            the shape is (K − 1, p + 1), for each later class against the first.
        class_count: The number K of classes.
        theta: The last stage's result: your own pytree of unknowns, or else the params.
        estimator: The estimator that was fitted, with any warm start.
        status: A `Status`, or its integer code under a transformation.
        error: At a population whose integrals are not exact, an estimate of the error of each param. Else None.
        leverage_weights: Each row's weight under the leverage rule, shape (n,). NaN on failure.
        kept: Whether that weight is positive. It is given after a failure too.
        rejected: The count of rejected rows in each class, in the order of `labels`.
        distance_columns: Which columns the robust distances used, shape (p,).
        reasons: A `Reason` for each row, shape (n,). `set_aside` gives them in words.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> fit = jaxlogit.fit(X, y, jaxlogit.ml())
        >>> print(fit.intercept.round(3), fit.coef.round(3))
        -2.875 [5.179 4.562]
    """

    # What the solver found. The public fields are described above.
    params: Array
    theta: Any
    status: Array
    found: tuple[Found, ...]  # The root of each stage, from which other tools go on without a new search.
    link: Link | None  # None for the logistic one.
    width: int = static()  # The number of columns, p.
    exact: bool = static()  # Whether the integrals at a model are accurate enough to need no estimate of their error.
    class_count: int = static(default=2)
    error: Array | None = None
    trimmed: Array | None = None  # Whether `robust()` cut a density, which is then integrated only roughly.

    # What the leverage rule made of a sample's rows.
    leverage_weights: Array | None = None
    kept: Array | None = None
    reasons: Array | None = None
    detachment: Array | None = None  # (n,), the `Reason` for which `robust()` found a row detached, even if it kept it.
    detached_column: Array | None = None  # (n,), the column in which a row has a detached value.
    rejected: Array | None = None
    distance_columns: Array | None = None

    # What the fit was made from, for predictions and covariances.
    codes: Array | None = None  # The numbers that stand for the labels, in their order.
    estimator: Estimator = None  # type: ignore[assignment]
    functions: tuple[Any, ...] = ()  # The user's functions in the estimator, with the values that they had in the fit.
    weights: Array | None = None
    offset: Array | None = None
    groups: Groups | None = None  # The trials of each row, for successes out of trials.
    units: Units | None = None  # The clusters and sampling weights.
    response: Response = LABELS  # How y was read.
    has_intercept: bool = static(default=True)
    padded_width: int = static(default=0)  # If not 0, the sample was padded to this many columns, and `found` has them.
    data_labels: DataLabels = static(default=DataLabels())  # The user's names for the rows, columns and classes.

    def __repr__(self) -> str:
        return f"Fit(params={self.params}, status={self.status!r}, rejected={self.rejected})"

    @property
    def ok(self) -> Array:
        """Whether the fit succeeded. Outside JAX transformations a failure raises, so this is then always true."""
        return self.status == 0

    @property
    def intercept(self) -> Array:
        """The intercept, which is 0 if none was fitted. With K > 2 classes, its shape is (K − 1,)."""
        return self.params[..., 0][()]

    @property
    def coef(self) -> Array:
        """The slopes, shape (p,), or (K − 1, p) with K > 2 classes."""
        return self.params[..., 1:]

    @property
    def labels(self) -> Any:
        """The labels in order. Of two, the second is the event. Of more, the first is the reference."""
        return np.arange(self.class_count) if self.codes is None else self.data_labels.coding.decode(self.codes)

    @property
    def event(self) -> Any:
        """The label whose probability the rule models, if there are two."""
        if self.class_count > 2:
            raise AttributeError(f"A fit of {self.class_count} classes has no one event. See its labels.")
        return self.labels[..., 1][()]

    @property
    def ml_stood_in(self) -> Array | bool:
        """Whether `robust()` used maximum likelihood on its rows, as Bianco and Yohai's loss had no regular minimum."""
        return self.ok & self.found[-1].ml_stood_in

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """Return the linear score of new points. It is the log odds of the event, unless your loss has another link.

        Args:
            X: The points (..., p), or a frame with the fit's columns.
            offset: Added to the scores: a scalar, or shape (...). A fit with an offset needs one.

        Returns:
            The scores (...). With K > 2 classes they are (..., K − 1), for each later class against the first.

        Raises:
            FitError: If the columns are not the fit's, an offset is missing, or this is a batch of fits.

        Example:
            >>> fit = jaxlogit.fit(*jaxlogit.datasets.vaso(), jaxlogit.ml())
            >>> fit.decision_function([[0.0, 0.0], [0.5, 0.5]]).round(3)
            array([-2.875,  1.995])
        """
        return self._predict(X, offset).scores

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Return the probability of the event, or of each of more than two classes, at new points.

        Args:
            X: The points (..., p), or a frame with the fit's columns.
            offset: Added to the scores: a scalar, or shape (...). A fit with an offset needs one.

        Returns:
            One probability for each point, shape (...). It is that of the label `event`. With K > 2 classes there is
            one for each of the `labels`, shape (..., K).

        Raises:
            FitError: If `decision_function` fails, or your own loss implies no single probability for a score.

        Example:
            >>> fit = jaxlogit.fit(*jaxlogit.datasets.vaso(), jaxlogit.ml())
            >>> fit.predict_proba([[0.0, 0.0], [0.5, 0.5]]).round(3)
            array([0.053, 0.88 ])
        """
        predicted = self._predict(X, offset)
        self._require_log_odds(predicted.log_odds, predicted.scores)
        return predicted.probabilities

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Return the most probable label at new points.

        Args:
            X: The points (..., p), or a frame with the fit's columns.
            offset: Added to the scores: a scalar, or shape (...). A fit with an offset needs one.

        Returns:
            One of the `labels` for each point, shape (...).

        Raises:
            FitError: If `predict_proba` fails, or a score is NaN, or is +∞ among more than two classes. Under `jit`,
                `vmap` or differentiation, such a score gives the first label instead.

        Example:
            >>> fit = jaxlogit.fit(*jaxlogit.datasets.vaso(), jaxlogit.ml())
            >>> fit.predict([[0.0, 0.0], [0.5, 0.5]])
            array([0, 1])
        """
        predicted = self._predict(X, offset)
        log_odds = predicted.log_odds
        self._require_log_odds(log_odds, predicted.scores)
        if not is_tracing():
            rows = np.flatnonzero(
                np.isnan(np.asarray(log_odds if self.class_count == 2 else predicted.probabilities[..., 0]))
            )
            if rows.size:
                raise FitError(f"X or the fit is non-finite, so there is no class for rows {listing(rows)}.")
        # Labels such as strings cannot be held in a JAX array.
        arrays = jnp if isinstance(log_odds, Array) and self.data_labels.coding.categories is None else np
        if self.class_count == 2:
            return arrays.where(log_odds > 0, *self.labels[::-1])[()]
        return arrays.asarray(self.labels)[arrays.nan_to_num(predicted.probabilities).argmax(-1)]

    def log_odds(self, scores: Any) -> Array:
        """Return the log odds of the event at given scores. For the built-in estimators, they equal the scores.

        Args:
            scores: Values of `decision_function`, of any shape. With K > 2 classes, the last axis has length K − 1.

        Returns:
            The log odds, of the same shape.

        Raises:
            FitError: If your own loss implies no single probability for a score.

        Example:
            >>> fit = jaxlogit.fit(*jaxlogit.datasets.vaso(), jaxlogit.ml())
            >>> fit.log_odds([-1.0, 2.0])
            array([-1.,  2.])
        """
        values = as_numbers(scores, "scores")
        if self.class_count > 2 and values.shape[-1:] != (self.class_count - 1,):
            raise FitError(f"scores must have the shape (..., {self.class_count - 1}), not {values.shape}.")
        if self.link is None:
            return values
        # As points with a column for each score, they are padded to a length that is compiled already.
        if self.class_count == 2:
            log_odds = on_grid(lambda column: run(_log_odds, self.link, column[..., 0]), values[..., None])
        else:
            log_odds = on_grid(lambda points: run(_log_odds, self.link, points), values)
        self._require_log_odds(log_odds, values)
        return log_odds

    def set_aside(self) -> dict[int, str]:
        """Say why each rejected row was left out of the fit.

        Returns:
            The reason in words for each rejected row, by its position from 0. It is empty if every row was kept.

        Raises:
            FitError: If this is a fit at a model or a batch of fits, or a JAX transformation is under way.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> jaxlogit.fit(X, y, jaxlogit.wml()).set_aside()
            {31: 'beyond the cut-off'}
        """
        if self.reasons is None:
            raise FitError("This is a functional of a model, which has no rows to set aside.")
        if self.reasons.ndim != 1 or is_tracing():
            raise FitError(
                "set_aside describes one fit to data, outside transformations. Index a path, or use reasons."
            )
        return self.describe_reasons(np.asarray(self.reasons))

    # The rest is for the library's own use.

    def describe_reasons(self, reasons: np.ndarray) -> dict[int, str]:
        """Describe a `Reason` code (n,) for each row, by its position. Kept rows and those of weight 0 are left out."""
        names = self.data_labels.variable_names or self.data_labels.columns(self.width)
        columns = np.zeros(len(reasons), int) if self.detached_column is None else np.asarray(self.detached_column)
        described = reasons != Reason.KEPT
        if self.weights is not None:
            described &= np.asarray(self.weights) > 0
        return {int(row): Reason(reasons[row]).describe(names[columns[row]]) for row in np.flatnonzero(described)}

    def of_sample(self, sample: Sample) -> Self:
        """Return the fit without its rows and columns of padding, and with what it must remember of the sample."""
        n = len(sample.X)
        changes = {name: getattr(sample, name) for name in _FROM_SAMPLE}
        for name in _PER_ROW:
            values = getattr(self, name)
            if values is not None and values.shape[-1] > n:
                changes[name] = values[..., :n]
        if sample.padded_width:
            per_column = {name: getattr(self, name) for name in _PER_COLUMN}
            changes |= without_padded_columns(per_column, sample.padded_width, sample.width)
        return self.replace(**changes, has_intercept=sample.intercept)

    @property
    def estimator_as_fitted(self) -> Estimator:
        """The estimator, in which a user's functions keep the values that their variables had in this fit."""
        return with_other_functions(self.estimator, self.functions) if self.functions else self.estimator

    def compiled_sample(self, sample: Sample) -> Empirical:
        """Return the compiled form of the fitted sample, with as many columns of padding as `found` has."""
        return sample.replace(padded_width=self.padded_width).compiled()

    @property
    def ellipsoids(self) -> tuple[Ellipsoids, ...]:
        """The location and scatter estimates, of all the stages, from which robust distances were measured."""
        return tuple(part for found in self.found for part in found.ellipsoids)

    def _predict(self, X: Any, offset: Any) -> Predictions:
        """Read and check a user's points and offsets, and apply the rule to them."""
        if offset is not None and self.class_count > 2:
            raise FitError("An offset is added to the one score of two classes, and this fit has more.")
        if offset is None and self.offset is not None:
            raise FitError("The fit has an offset, so its predictions need one. Pass offset=0 for none.")
        require_same_index(X=X, offset=offset)
        points = read_points(X, self.width, self.data_labels.names)
        require_same_times(X, self.data_labels.names, self.data_labels.times)
        if offset is not None:
            offset = copy_like(points, as_numbers(offset, "offset"))
            if offset.shape not in ((), points.shape[:-1]):
                raise FitError(f"offset must be a scalar or have shape {points.shape[:-1]}, not {offset.shape}.")

        predicted = self._predict_at(points, offset)
        if self.link is not None:
            raise_failure(predicted.status)
        return predicted

    def _predict_at(self, points: Array, offset: Array | None) -> Predictions:
        if np.ndim(self.status):
            raise FitError("This is a batch of fits. Predict under jax.vmap.")

        def predict_at(x: Array, offset: Array | None) -> Predictions:
            return run(predictions, self.link, self.params, x, offset, class_count=self.class_count)

        return on_grid(predict_at, points, offset)

    def _require_log_odds(self, log_odds: Array, scores: Array) -> None:
        """Outside JAX transformations, raise if a user's link gave NaN for a finite score."""
        if self.link is None or is_tracing():
            return
        if (np.isnan(np.asarray(log_odds)) & np.isfinite(np.asarray(scores))).any():
            raise FitError(
                "Your function implies no single probability for each score. Pass link=, from the score to the log "
                "odds, to from_objective or from_equations. If theta is not the intercept and then the slopes, pass "
                "params= in its place."
            )
