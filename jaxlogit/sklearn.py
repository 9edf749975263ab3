"""A scikit-learn classifier that fits with jaxlogit's estimators, for pipelines, searches and cross-validation.

It follows scikit-learn's conventions where they differ from those of `jaxlogit.fit`: there is a ridge penalty by
default, it is on the sum of the losses and not on their mean, and the classes are in NumPy's sorted order.
"""

from numbers import Real
from typing import Any, Literal, Self

import jax
import numpy as np

from .analysis.fits.fitting import functional, run_fit
from .analysis.fits.result import Fit, require_linear_rule
from .distributions.sample import Sample
from .estimators import named
from .estimators.chain import Estimator
from .estimators.loss_stage import LinearRoot
from .estimators.penalty import Penalty
from .estimators.scatter.stage import MAX_COLUMNS
from .extras import requiring_extra
from .host.cells import listing
from .host.inputs import frame_names, read_matrix, require_one_per_row, require_same_times, time_columns
from .host.labels import DataLabels, LabelCoding
from .host.warning import warn
from .numerics.status import FitError

with requiring_extra("sklearn", "scikit-learn"):
    from scipy.sparse import issparse
    from scipy.special import logsumexp, softmax
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

__all__ = ["RobustLogisticRegression"]

# The estimators that `method` may name. Each takes a penalty.
_METHODS = ("robust", "wby", "wml", "by", "ml", "bednarski", "mallows", "cubif", "mqle")


def _require_few_enough_columns(estimator: Estimator, shape: tuple[int, int], class_count: int) -> None:
    """Raise if the estimator refuses this many columns, before they take any memory. Tracing a fit finds that out."""
    if shape[1] <= MAX_COLUMNS:  # The lowest limit that any estimator has.
        return

    def fitted_params(X: jax.Array, y: jax.Array) -> jax.Array:
        _, fit = run_fit(estimator, Sample(X, y, classes=class_count))
        return fit.params

    jax.eval_shape(fitted_params, jax.ShapeDtypeStruct(shape, np.float32), jax.ShapeDtypeStruct(shape[:1], np.float32))


def _centred(against_first: Any) -> np.ndarray:
    """Turn values (..., K − 1) for each later class against the first into K values that sum to zero."""
    values = np.insert(np.asarray(against_first), 0, 0, axis=-1)
    return values - values.mean(-1, keepdims=True)


def _of_each_class(fit: Fit) -> np.ndarray:
    """Return the intercept and the penalised slopes (K, p + 1) of each of K > 2 classes."""
    params = _centred(fit.params.T).T
    root = fit.found[-1]
    if isinstance(root, LinearRoot) and root.design.vector_per_class:
        params[:, 1:] = root.design.slopes_by_column(root.unknowns) / root.design.scale
    return params


class RobustLogisticRegression(ClassifierMixin, BaseEstimator):
    """Robust logistic regression for any number of classes, as a scikit-learn classifier.

    Args:
        method: A jaxlogit estimator, such as `jaxlogit.robust(cutoff=0.99)`, or the name of one that takes a
            penalty: "robust", "wby", "wml", "by", "ml", "bednarski", "mallows", "cubif" or "mqle". The last four need
            two classes.
        alpha: The strength of the penalty, as in `LogisticRegression`: alpha·‖slopes‖²/2 is added to the weighted sum
            of the losses. With 0 or `None` the classifier adds no penalty, which is needed for an estimator that has
            its own or takes none.
        l1_ratio: The lasso's share of that penalty, from 0 to 1. The term is then
            alpha·Σ (l1_ratio·|slope| + (1 − l1_ratio)·slope²/2).
        C: The same as `alpha=1/C`. It is deprecated, as in scikit-learn, whose version 1.14 will remove it.
        fit_intercept: Whether to fit an intercept.
        class_weight: A factor on the weights of each class, as a dict, or "balanced" for equal totals.

    Attributes:
        coef_: The slopes, shape (1, p). With K > 2 classes the shape is (K, p), and each column sums to zero, unless a
            lasso has put its zeros elsewhere.
        intercept_: The intercept, shape (1,), or likewise (K,). It is 0 if none was fitted.
        classes_: The labels in sorted order. Of two, the second is the event.
        fit_: The `jaxlogit.Fit`, with the leverage weights and the rows rejected.

    Example:
        >>> from jaxlogit.sklearn import RobustLogisticRegression
        >>> X, y = jaxlogit.datasets.vaso()
        >>> classifier = RobustLogisticRegression("ml", alpha=0).fit(X, y)
        >>> classifier.coef_.round(2)
        array([[5.18, 4.56]])
        >>> round(classifier.score(X, y), 2)
        0.82
    """

    def __init__(
        self,
        method: str | Estimator = "robust",
        *,
        alpha: float | None = 1.0,
        l1_ratio: float = 0.0,
        C: float | Literal["deprecated"] | None = "deprecated",
        fit_intercept: bool = True,
        class_weight: Any = None,
    ) -> None:
        self.method = method
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _penalty_strength(self) -> float:
        """Return `alpha`, or the value that the deprecated `C` stands for."""
        if self.C == "deprecated":
            if self.alpha is not None and not (isinstance(self.alpha, Real) and 0 <= self.alpha < np.inf):
                raise FitError(f"alpha must be a finite number that is not negative, not {self.alpha!r}.")
            return self.alpha or 0.0
        if self.alpha != 1.0:
            raise FitError("Set either alpha or the deprecated C, but not both.")
        if self.C is not None and not (isinstance(self.C, Real) and self.C > 0):
            raise FitError(f"C must be positive or None, not {self.C!r}.")
        alpha = 0.0 if self.C is None else 1 / self.C
        warn(f"C is deprecated, and will go with scikit-learn 1.14. Use alpha={alpha:g} instead.", FutureWarning)
        return alpha

    def _penalised_estimator(self, total_weight: float) -> Estimator:
        """Return the method with the penalty, for rows whose weights sum to `total_weight`."""
        if isinstance(self.method, Estimator):
            estimator = self.method
        elif self.method in _METHODS:
            estimator = getattr(named, self.method)()
        else:
            raise FitError(f"method must be a jaxlogit estimator or one of {', '.join(_METHODS)}, not {self.method!r}.")
        alpha = self._penalty_strength()
        if not (isinstance(self.l1_ratio, Real) and 0 <= self.l1_ratio <= 1):
            raise FitError(f"l1_ratio must be a number from 0 to 1, not {self.l1_ratio!r}.")
        if alpha == 0:
            return estimator
        if not estimator.penalty.is_absent:
            raise FitError(f"The method has its own ridge or lasso, which alpha={alpha:g} would replace. Pass alpha=0.")
        # alpha is added to the sum of the losses, and jaxlogit's penalty to their mean.
        strength = alpha / total_weight if total_weight > 0 else 0.0
        lasso = strength * self.l1_ratio if self.l1_ratio > 0 else None
        return estimator.with_penalty(Penalty(strength * (1 - self.l1_ratio), lasso))

    def _validated(self, X: Any, y: Any = "no_validation", *, reset: bool) -> Any:
        """Apply scikit-learn's checks, but read the columns of a frame as `jaxlogit.fit` does.

        With `reset`, as in `fit`, this records the columns and returns X and y as arrays. Otherwise it compares the
        columns with those recorded, and returns only X.
        """
        if not frame_names(X):
            return validate_data(self, X, y, accept_sparse=("csr", "csc", "coo"), dtype=np.float64, reset=reset)
        validate_data(self, X, y, skip_check_array=True, reset=reset)
        values, names = read_matrix(X)
        if bad := [name for name, column in zip(names or (), values.T, strict=True) if not np.isfinite(column).all()]:
            raise FitError(f"The columns {listing(bad)} hold NaN or infinity. Impute them, or remove those rows.")
        if reset:
            return check_X_y(values, y, estimator=self)
        require_same_times(X, names, self.fit_.data_labels.times)
        return check_array(values, estimator=self)

    def _row_weights(self, y: np.ndarray, sample_weight: Any) -> np.ndarray:
        """Return each row's `sample_weight` times the weight of its class, shape (n,)."""
        given = np.asarray(1 if sample_weight is None else sample_weight, float)
        weights = np.full(len(y), given) if given.ndim == 0 else require_one_per_row(given, len(y), "sample_weight")
        if self.class_weight is None:
            return weights
        classes, codes = np.unique(y, return_inverse=True)
        if self.class_weight != "balanced":
            return weights * compute_class_weight(self.class_weight, classes=classes, y=y)[codes]
        class_totals = np.bincount(codes, weights)
        equal_total = class_totals.sum() / len(class_totals)
        class_factors = equal_total / np.where(class_totals > 0, class_totals, 1)
        return weights * class_factors[codes]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the classifier. The rows of the arguments are matched by position, whatever their index.

        Args:
            X: The covariates (n, p): an array, a frame, or a sparse matrix, which is made dense.
            y: The labels (n,).
            sample_weight: The number (n,) of copies of each row.

        Returns:
            The classifier itself.

        Raises:
            ValueError: If scikit-learn's checks refuse the input.
            FitError: If a setting is not valid, or no fit exists.

        Example:
            >>> from jaxlogit.sklearn import RobustLogisticRegression
            >>> X, y = jaxlogit.datasets.vaso()
            >>> classifier = RobustLogisticRegression("ml", alpha=0).fit(X, y)
            >>> classifier.intercept_.round(2), classifier.coef_.round(2)
            (array([-2.88]), array([[5.18, 4.56]]))
        """
        for learned in ("fit_", "classes_", "intercept_", "coef_"):  # After a failure, none of the last fit remains.
            self.__dict__.pop(learned, None)
        columns = frame_names(X)
        times = time_columns(X)
        X, y = self._validated(X, y, reset=True)
        check_classification_targets(y)

        weights = self._row_weights(y, sample_weight)
        estimator = self._penalised_estimator(weights.sum())
        classes, codes = np.unique(y, return_inverse=True)  # scikit-learn's metrics count on this order.
        is_present = np.bincount(codes, weights != 0) > 0  # A class whose rows all have weight zero is left out.
        class_count = max(is_present.sum(), 2)
        if issparse(X):
            _require_few_enough_columns(estimator, X.shape, class_count)
            X = X.toarray()

        names = tuple(map(str, columns)) if columns else None
        data_labels = DataLabels(names, times, LabelCoding(y.dtype, tuple(classes)))
        sample = Sample(X, codes, classes=class_count, weights=weights, intercept=self.fit_intercept)
        fitted = functional(estimator, sample.replace(data_labels=data_labels))
        require_linear_rule(fitted.params, fitted.width, class_count)

        self.fit_ = fitted
        self.classes_ = fitted.labels
        params = np.array(fitted.params)[None] if class_count == 2 else _of_each_class(fitted)
        self.intercept_ = params[:, 0]
        self.coef_ = params[:, 1:]
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log odds of the second class, `classes_[1]`, or a score for each of more than two classes.

        Args:
            X: The covariates (n, p), with the columns that the fit had.

        Returns:
            The log odds (n,). A positive value predicts that class. With K > 2 classes, the scores (n, K) differ by the
            log odds between their classes. Without a lasso, they sum to zero.

        Raises:
            NotFittedError: If the classifier has not been fitted.
            ValueError: If X has other columns than the fit had, or holds NaN or infinity.

        Example:
            >>> from jaxlogit.sklearn import RobustLogisticRegression
            >>> X, y = jaxlogit.datasets.vaso()
            >>> classifier = RobustLogisticRegression("ml", alpha=0).fit(X, y)
            >>> classifier.decision_function(X[:3]).round(2)
            array([3.02, 4.01, 2.46])
        """
        check_is_fitted(self)
        scores = self._validated(X, reset=False) @ self.coef_.T + self.intercept_
        if len(self.classes_) == 2:
            return np.array(self.fit_.log_odds(scores[:, 0]))
        return _centred(self.fit_.log_odds(scores[:, 1:] - scores[:, :1])) + scores.mean(1, keepdims=True)

    def _class_scores(self, X: Any) -> np.ndarray:
        """Return each class's log odds (n, K) against the likeliest class."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return np.minimum(np.column_stack([-scores, scores]), 0)
        if not np.isfinite(scores).all():
            raise FitError("X is so large that its scores overflow.")
        return scores - scores.max(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class of each row.

        Args:
            X: The covariates (n, p), with the columns that the fit had.

        Returns:
            The labels (n,), from `classes_`.

        Raises:
            NotFittedError: If the classifier has not been fitted.
            ValueError: If X has other columns than the fit had, or holds NaN or infinity.

        Example:
            >>> from jaxlogit.sklearn import RobustLogisticRegression
            >>> X, y = jaxlogit.datasets.vaso()
            >>> classifier = RobustLogisticRegression("ml", alpha=0).fit(X, y)
            >>> classifier.predict(X[:5])
            array([1, 1, 1, 0, 1])
        """
        likeliest = self._class_scores(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        Args:
            X: The covariates (n, p), with the columns that the fit had.

        Returns:
            The probabilities (n, K), with the columns in the order of `classes_`.

        Raises:
            NotFittedError: If the classifier has not been fitted.
            ValueError: If X has other columns than the fit had, or holds NaN or infinity.

        Example:
            >>> from jaxlogit.sklearn import RobustLogisticRegression
            >>> X, y = jaxlogit.datasets.vaso()
            >>> classifier = RobustLogisticRegression("ml", alpha=0).fit(X, y)
            >>> classifier.predict_proba(X[:2]).round(2)
            array([[0.05, 0.95],
                   [0.02, 0.98]])
        """
        return softmax(self._class_scores(X), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Predict the logarithm of each class's probability, accurately even where that probability is tiny.

        Args:
            X: The covariates (n, p), with the columns that the fit had.

        Returns:
            The logarithms (n, K), with the columns in the order of `classes_`.

        Raises:
            NotFittedError: If the classifier has not been fitted.
            ValueError: If X has other columns than the fit had, or holds NaN or infinity.

        Example:
            >>> from jaxlogit.sklearn import RobustLogisticRegression
            >>> X, y = jaxlogit.datasets.vaso()
            >>> classifier = RobustLogisticRegression("ml", alpha=0).fit(X, y)
            >>> classifier.predict_log_proba(X[:2]).round(2)
            array([[-3.07, -0.05],
                   [-4.02, -0.02]])
        """
        scores = self._class_scores(X)
        # With the top score at zero, `logsumexp` keeps the digits of a probability that is nearly one.
        return scores - logsumexp(scores, axis=1, keepdims=True)
