"""The public function `path`, which fits an estimator at each of several lassos, and the `Path` that it returns."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...distributions.empirical import Empirical
from ...distributions.sample import Sample
from ...estimators.chain import Estimator
from ...estimators.losses import Link
from ...estimators.penalty import require_same_order
from ...estimators.scatter.stage import ScatterStage
from ...estimators.solve import search_head
from ...host.boundary import is_tracing, run
from ...host.inputs import as_floats, frame_names
from ...host.padding import on_grid
from ...host.user_functions import is_function
from ...numerics.pytree import SettingRecord
from ...numerics.status import FitError, Status
from ..arguments import require_estimator
from ..failures import raise_failure
from .fitting import DEFAULT, warn_if_many_rejected
from .kernel import fit_at
from .result import PUBLIC, Fit, Predictions, predictions


class Path(Fit, public=(*PUBLIC, "lasso")):
    """The result of `path`: a batch of m fits, one for each lasso.

    It has the attributes of a `Fit`, with a first axis of length m. So have its predictions. `path[i]` is the `Fit` at
    one lasso, and a slice is a shorter path.

    Attributes:
        lasso: The lassos, as they were given.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> path = jaxlogit.path(X, y, jaxlogit.ml(), lasso=[0.2, 0.1, 0.01])
        >>> path.predict_proba(X).shape
        (3, 39)
        >>> path[1].params.round(2)
        array([-0.07,  0.26,  0.26])
    """

    lasso: Any = None

    def __repr__(self) -> str:
        return f"Path(lasso={self.lasso}, params={self.params})"

    def __len__(self) -> int:
        return len(self.status)

    def __iter__(self) -> Iterator[Fit]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Fit:
        if not isinstance(index, Array):
            index = np.arange(len(self))[index]  # This raises beyond the end, where JAX would take the last fit.
        chosen = jax.tree.map(lambda leaf: leaf[index], self)
        if np.ndim(chosen.status):
            return chosen
        fit = Fit.from_fields(**{name: getattr(chosen, name) for name in Fit.__dataclass_fields__})
        return fit if isinstance(fit.status, Array) and is_tracing() else fit.replace(status=Status(int(fit.status)))

    @property
    def labels(self) -> Any:
        """The labels in order, which all the fits share."""
        assert self.codes is not None
        return self.data_labels.coding.decode(self.codes[(0,) * np.ndim(self.status)])

    def log_odds(self, scores: Any) -> Array:
        """Return the log odds of the event at each fit's scores. For the built-in estimators, they equal the scores.

        Args:
            scores: Values of `decision_function`, with a first axis of length m.

        Returns:
            The log odds, of the same shape.

        Raises:
            FitError: If that axis has another length, or your own loss implies no single probability for a score.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> jaxlogit.path(X, y, jaxlogit.ml(), lasso=[0.2, 0.1, 0.01]).log_odds([0.5, 1.0, 2.0])
            array([0.5, 1. , 2. ])
        """
        if np.ndim(self.status) != 1:
            return super().log_odds(scores)
        if np.shape(scores)[:1] != (len(self),):
            raise FitError(f"scores must have a first axis of length {len(self)}, one for each fit of the path.")
        each = [fit.log_odds(own_scores) for fit, own_scores in zip(self, scores, strict=True)]
        arrays: Any = jnp if isinstance(each[0], Array) else np
        return arrays.stack(each)

    def _predict_at(self, points: Array, offset: Array | None) -> Predictions:
        if np.ndim(self.status) != 1:  # Under `jax.vmap`, this is one fit.
            return super()._predict_at(points, offset)

        def predict_at(x: Array, offset: Array | None) -> Predictions:
            return run(_each_fits_predictions, self.link, self.params, x, offset, class_count=self.class_count)

        *by_point, status = on_grid(predict_at, points, offset)
        arrays = jnp if isinstance(status, Array) else np
        scores, log_odds, probabilities = (arrays.moveaxis(each, points.ndim - 1, 0) for each in by_point)
        return Predictions(scores, log_odds, probabilities, status)

    @classmethod
    def of_fits(cls, fits: Fit, sample: Sample, lasso: Any) -> Self:
        """Return the path of a batch of fits to a sample. What they share is repeated, as `jax.vmap` needs."""
        fields = vars(fits.of_sample(sample))
        shared = {name: fields[name] for name in ("weights", "offset", "groups", "units", "response")}
        repeated = jax.tree.map(lambda leaf: _repeated(leaf, len(fits.status)), shared)
        return cls.from_fields(**(fields | repeated), lasso=lasso)


def _repeated(array: Any, count: int) -> Any:
    arrays = jnp if isinstance(array, Array) else np
    return arrays.broadcast_to(array, (count, *np.shape(array)))


def _each_fits_predictions(
    link: Link | None, params: Array, X: Array, offset: Array | None, class_count: int
) -> Predictions:
    """Apply m rules to the points X (..., p). The results have an axis m after those of the points, and one status."""

    def of_one_fit(index: Array) -> Predictions:
        own_link = jax.tree.map(lambda node: node if is_function(node) else node[index], link, is_leaf=is_function)
        return predictions(own_link, params[index], X, offset, class_count)

    axis = X.ndim - 1
    out_axes: Any = Predictions._make([axis, axis, axis, 0])
    predicted = jax.vmap(of_one_fit, out_axes=out_axes)(jnp.arange(len(params)))
    return predicted._replace(status=predicted.status.max())


def path(
    X: Any,
    y: Any,
    estimator: Estimator = DEFAULT,
    *,
    lasso: Any,
    classes: Any = None,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    distance_columns: Sequence[int | str] | None = None,
    soft: bool = False,
    sampling_weights: Any = None,
) -> Path:
    """Fit an estimator at each of several lassos, in one compiled program. Each search starts from the fit before it.

    For a built-in estimator, each fit is the one that `fit` gives. The result is differentiable as that is.

    Args:
        X: The covariates (n, p), as in `fit`.
        y: The labels (n,).
        estimator: Any estimator that takes a lasso, without one. It keeps its ridge. By default `robust()`.
        lasso: The m lassos, shape (m,), or (m, p) with one for each slope. Falling values are the fastest. For
            `from_objective`, this is a pytree like `theta`, whose leaves have a first axis of length m or are one
            number.
        classes: As in `fit`, and so are the other arguments.
        weights: Row counts (n,).
        offset: Added to each row's score, shape (n,).
        intercept: Whether the score has an intercept.
        distance_columns: The columns that robust distances may use.
        soft: Whether y holds probabilities.
        sampling_weights: Inverse chances of being sampled.

    Returns:
        A `Path`, whose `params` have the shape (m, p + 1), or (m, K − 1, p + 1) with K > 2 classes.

    Raises:
        FitError: If the estimator takes no lasso or has one, or if there is no fit at some lasso. Under `jit`, `vmap`
            or differentiation, such a fit has a `status` and NaN values instead, and the others are not affected.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.path(X, y, jaxlogit.ml(), lasso=[0.2, 0.1, 0.01]).coef.round(2)
        array([[0.  , 0.  ],
               [0.26, 0.26],
               [3.57, 2.97]])
    """
    require_estimator(estimator)
    values = _read_lassos(lasso, estimator)
    sample = Sample(
        X,
        y,
        classes=classes,
        weights=weights,
        offset=offset,
        intercept=intercept,
        distance_columns=distance_columns,
        soft=soft,
        sampling_weights=sampling_weights,
    )
    estimator.penalty.require_columns(sample.data_labels.names)
    require_same_order(frame_names(lasso) or (), sample.data_labels.names)
    traced = is_tracing()
    fits = run(_path_kernel, estimator, sample.compiled(), _Lassos(values), differentiable=traced)
    result = Path.of_fits(fits, sample, values)
    if not traced:
        _raise_first_failure(result, sample)
        warn_if_many_rejected(result[np.asarray(result.rejected).sum(1).argmax()])
    return result


class _Lassos(SettingRecord):
    """The lassos of a path. As settings, they do not decide the precision."""

    values: Any


def _read_lassos(lasso: Any, estimator: Estimator) -> Any:
    """Return a user's lassos as a pytree of arrays with one first axis, or raise if they do not suit the estimator."""
    if estimator.last.has_lasso:
        raise FitError(
            "The path sets the lasso, so leave it out of the estimator. For one per slope, pass shape (m, p)."
        )
    values = as_floats(list(lasso) if isinstance(lasso, tuple) and all(map(np.isscalar, lasso)) else lasso, "lasso")
    lengths = {len(leaf) for leaf in jax.tree.leaves(values) if leaf.ndim}
    if len(lengths) != 1 or lengths == {0}:
        raise FitError("lasso must hold one or more values along one first axis. For a single one, use fit.")
    for leaf in jax.tree.leaves(values):
        if isinstance(leaf, jax.core.Tracer):  # A bad one then gives its fit a failed status.
            continue
        numbers = np.asarray(leaf)
        invalid = numbers[~(np.isfinite(numbers) & (numbers >= 0))]
        if invalid.size:
            raise FitError(f"Each lasso must be a number in [0, inf), not {invalid[0]}.")
    return jax.tree.map(lambda leaf: leaf if leaf.ndim else _repeated(leaf, *lengths), values)


def _raise_first_failure(result: Path, sample: Sample) -> None:
    """Raise the error that explains the first failed fit, if there is one."""
    failed = np.flatnonzero(np.asarray(result.status))
    if not failed.size:
        return
    fit = result[failed[0]]
    try:
        raise_failure(fit.status, sample, fit.kept, fit.estimator.penalty, fit.found)
    except FitError as error:
        if failed.size == len(result):
            raise
        raise type(error)(f"There is no fit at the lasso in position {failed[0]}. {error}") from None


class _Trail(NamedTuple):
    """The last stage's unknowns in the last two fits, and the logs of the sizes of their lassos. They start as NaN."""

    unknowns: Array
    size: Array
    earlier_unknowns: Array
    earlier_size: Array

    def prediction(self, size: Array) -> Array:
        """Continue the line through those fits to this size, but no farther than they are apart, nor across zero."""
        share = jnp.clip((size - self.size) / (self.size - self.earlier_size), 0, 1)
        predicted = self.unknowns + share * (self.unknowns - self.earlier_unknowns)
        return jnp.where(jnp.isnan(predicted), self.unknowns, jnp.where(predicted * self.unknowns > 0, predicted, 0))


def _path_kernel(estimator: Estimator, sample: Empirical, lassos: _Lassos, *, differentiable: bool) -> Fit:
    """Return the batch of fits, which still have the padding of the compiled sample."""
    head = None
    if len(estimator.stages) > 1 and isinstance(estimator.stages[0], ScatterStage):  # No lasso changes this estimate.
        head = search_head(Estimator.of(first=estimator.stages[0]), sample)

    def fit_at_lasso(lasso: Any, warm_start: Array | None) -> Fit:
        penalised = estimator.with_lasso(lasso)
        fit = fit_at(penalised, sample, head, warm_start, differentiable=differentiable)
        return fit.replace(estimator=penalised)

    def fit_next(old: _Trail, lasso: Any) -> tuple[_Trail, Fit]:
        size = lax.stop_gradient(jnp.log(sum(leaf.sum() for leaf in jax.tree.leaves(lasso))))
        fit = fit_at_lasso(lasso, old.prediction(size))
        unknowns = lax.stop_gradient(fit.found[-1].unknowns)
        new = _Trail(unknowns, size, old.unknowns, old.size)
        return jax.tree.map(functools.partial(jnp.where, fit.ok), new, old), fit

    first_lasso = jax.tree.map(lambda leaf: leaf[0], lassos.values)
    unknowns = jax.eval_shape(lambda: fit_at_lasso(first_lasso, None).found[-1].unknowns)
    unknown = jnp.full_like(unknowns, jnp.nan)
    return lax.scan(fit_next, _Trail(unknown, unknown[0], unknown, unknown[0]), lassos.values)[1]
