"""A scikit-learn classifier over `jaxlogit.fit`."""

from numbers import Real
from typing import Any, Literal, Self

import jax
import numpy as np

from .analysis.fits.fitting import functional, run_fit
from .analysis.fits.result import require_linear_rule
from .distributions.sample import Sample
from .estimators import named
from .estimators.chain import Estimator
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
    from scipy.special import expit, log_expit
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

__all__ = ["RobustLogisticRegression"]

_METHODS = ("robust", "wby", "wml", "by", "ml", "bednarski", "mallows", "cubif", "mqle")


def _require_few_enough_columns(estimator: Estimator, shape: tuple[int, int]) -> None:
    """Raise if the estimator refuses so many columns, before they take any memory. Tracing a fit finds that out."""
    if shape[1] > MAX_COLUMNS:  # The lowest limit that any estimator has.
        X, y = jax.ShapeDtypeStruct(shape, np.float32), jax.ShapeDtypeStruct(shape[:1], np.float32)
        jax.eval_shape(lambda X, y: run_fit(estimator, Sample(X, y))[1].params, X, y)


class RobustLogisticRegression(ClassifierMixin, BaseEstimator):
    """Robust logistic regression for two classes.

    Args:
        method: A jaxlogit estimator, such as `jaxlogit.robust(cutoff=0.99)`, or the name of one that
            takes a ridge penalty.
        alpha: The strength of the ridge penalty, as in `LogisticRegression`: alpha·‖slopes‖²/2 is added to the
            weighted sum of the losses. With 0 or `None` the classifier adds no penalty, which is needed for an
            estimator that has its own or takes none.
        C: The same as `alpha=1/C`. It is deprecated, as in scikit-learn, whose version 1.14 will remove it.
        fit_intercept: Whether to fit an intercept.
        class_weight: A factor on the weights of each class, as a dict, or "balanced" for equal totals.

    Attributes:
        coef_: The slopes, shape (1, p).
        intercept_: Shape (1,).
        classes_: The two labels, the event second.
        fit_: The `jaxlogit.Fit`, with the leverage weights and the rows rejected.
    """

    def __init__(
        self,
        method: str | Estimator = "robust",
        *,
        alpha: float | None = 1.0,
        C: float | Literal["deprecated"] | None = "deprecated",
        fit_intercept: bool = True,
        class_weight: Any = None,
    ) -> None:
        self.method = method
        self.alpha = alpha
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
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

    def _estimator(self, size: float) -> Estimator:
        """Return the method with the penalty, for rows whose weights sum to `size`."""
        if not isinstance(self.method, Estimator) and self.method not in _METHODS:
            raise FitError(f"method must be a jaxlogit estimator or one of {', '.join(_METHODS)}, not {self.method!r}.")
        estimator = self.method if isinstance(self.method, Estimator) else getattr(named, self.method)()
        alpha = self._penalty_strength()
        if alpha == 0:
            return estimator
        if not estimator.penalty.is_absent:
            raise FitError(f"The method has its own ridge penalty, which alpha={alpha:g} would replace. Pass alpha=0.")
        return estimator.with_penalty(Penalty(alpha / size if size > 0 else 0.0))

    def _validated(self, X: Any, y: Any = "no_validation", *, reset: bool) -> Any:
        """scikit-learn's checks, on a frame's columns as `jaxlogit.fit` reads them."""
        if not frame_names(X):
            return validate_data(self, X, y, accept_sparse=("csr", "csc", "coo"), dtype=np.float64, reset=reset)
        validate_data(self, X, y, skip_check_array=True, reset=reset)
        values, names = read_matrix(X)
        if bad := [name for name, column in zip(names or (), values.T, strict=True) if not np.isfinite(column).all()]:
            raise FitError(f"The columns {listing(bad)} hold NaN or infinity. Impute them, or remove those rows.")
        if not reset:
            require_same_times(X, names, self.fit_.data_labels.times)
        return check_X_y(values, y, estimator=self) if reset else check_array(values, estimator=self)

    def _weights(self, y: np.ndarray, sample_weight: Any) -> np.ndarray:
        given = np.asarray(1 if sample_weight is None else sample_weight, float)
        weights = np.full(len(y), given) if given.ndim == 0 else require_one_per_row(given, len(y), "sample_weight")
        if self.class_weight is None:
            return weights
        classes, codes = np.unique(y, return_inverse=True)
        if self.class_weight != "balanced":
            return weights * compute_class_weight(self.class_weight, classes=classes, y=y)[codes]
        totals = np.bincount(codes, weights)
        return weights * (totals.sum() / len(totals) / np.where(totals > 0, totals, 1))[codes]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the rule. `sample_weight` holds row counts. Rows are matched by position, whatever their index."""
        for learned in ("fit_", "classes_", "intercept_", "coef_"):  # After a failure, none of the last fit remains.
            self.__dict__.pop(learned, None)
        columns, times = frame_names(X), time_columns(X)
        X, y = self._validated(X, y, reset=True)
        check_classification_targets(y)
        if (kind := type_of_target(y, input_name="y", raise_unknown=True)) != "binary":
            raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
        weights = self._weights(y, sample_weight)
        estimator = self._estimator(weights.sum())
        if issparse(X):
            _require_few_enough_columns(estimator, X.shape)
            X = X.toarray()
        classes, codes = np.unique(y, return_inverse=True)  # scikit-learn's metrics count on this order.
        data_labels = DataLabels(
            tuple(map(str, columns)) if columns else None, times, LabelCoding(y.dtype, tuple(classes))
        )
        sample = Sample(X, codes, weights=weights, intercept=self.fit_intercept)
        fitted = functional(estimator, sample.replace(data_labels=data_labels))
        require_linear_rule(fitted.params, fitted.width)
        self.fit_ = fitted
        self.classes_ = self.fit_.labels
        self.intercept_, self.coef_ = np.array(self.fit_.params[:1]), np.array(self.fit_.coef)[None]
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `classes_[1]`."""
        check_is_fitted(self)
        return np.array(self.fit_.log_odds(self._validated(X, reset=False) @ self.coef_[0] + self.intercept_[0]))

    def predict(self, X: Any) -> np.ndarray:
        """The more probable class."""
        event = self.decision_function(X) > 0
        return self.classes_[event.astype(int)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, shape (n, 2)."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return log_expit(np.outer(self.decision_function(X), [-1, 1]))
