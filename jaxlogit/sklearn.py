"""A scikit-learn classifier over `jaxlogit.fit`."""

from typing import Any, Self

import numpy as np

from .analysis.fitting import fit
from .analysis.result import require_rule
from .estimators import named
from .estimators.chain import Estimator
from .extras import needing
from .host.inputs import frame_names, matrix, require_same_index, require_same_times, time_columns
from .numerics.status import FitError

with needing("sklearn", "scikit-learn"):
    from scipy.special import expit, log_expit
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

__all__ = ["RobustLogisticRegression"]

_METHODS = ("robust", "wby", "wml", "by", "ml", "bednarski", "mallows", "cubif", "mqle")


class RobustLogisticRegression(ClassifierMixin, BaseEstimator):
    """Robust logistic regression for two classes.

    Args:
        method: A jaxlogit estimator, such as `jaxlogit.robust(cutoff=0.99)`, or the name of one that
            takes a ridge penalty.
        C: The inverse strength of the ridge penalty, as in `LogisticRegression`. `None` keeps the
            estimator's own penalty, and is needed for one that has its own or takes none.
        fit_intercept: Whether to fit an intercept.

    Attributes:
        coef_: The slopes, shape (1, p).
        intercept_: Shape (1,).
        classes_: The two labels, the event second.
        fit_: The `jaxlogit.Fit`, with the leverage weights and the rows rejected.
    """

    def __init__(
        self, method: str | Estimator = "robust", *, C: float | None = 1.0, fit_intercept: bool = True
    ) -> None:
        self.method, self.C, self.fit_intercept = method, C, fit_intercept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _estimator(self, size: float) -> Estimator:
        if not isinstance(self.method, Estimator) and self.method not in _METHODS:
            raise FitError(f"method must be a jaxlogit estimator or one of {', '.join(_METHODS)}, not {self.method!r}.")
        estimator = self.method if isinstance(self.method, Estimator) else getattr(named, self.method)()
        if self.C is None:
            return estimator
        if not self.C > 0:
            raise FitError(f"C must be positive or None, not {self.C!r}.")
        if estimator.ridge is not None:
            raise FitError(f"The method has its own ridge penalty, which C={self.C:g} would replace. Pass C=None.")
        return estimator.with_ridge(1 / (self.C * size) if size > 0 else 0.0)

    def _validated(self, X: Any, y: Any = "no_validation", *, reset: bool) -> Any:
        """scikit-learn's checks, on a frame's columns as `jaxlogit.fit` reads them."""
        if not frame_names(X):
            return validate_data(self, X, y, dtype=np.float64, reset=reset)
        validate_data(self, X, y, skip_check_array=True, reset=reset)
        values, names = matrix(X)
        if not reset:
            require_same_times(X, names, self.fit_.legend.times)
        return check_X_y(values, y, estimator=self) if reset else check_array(values, estimator=self)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the rule. `sample_weight` holds row counts."""
        require_same_index(X=X, y=y, sample_weight=sample_weight)
        (X, y), times = self._validated(X, y, reset=True), time_columns(X)
        check_classification_targets(y)
        if (kind := type_of_target(y, input_name="y", raise_unknown=True)) != "binary":
            raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        weights = np.full(len(y), weights) if weights is not None and weights.ndim == 0 else weights
        estimator = self._estimator(len(y) if weights is None else weights.sum())
        fitted = fit(X, y, estimator, weights=weights, intercept=self.fit_intercept)
        require_rule(fitted.params, fitted.width)
        self.fit_ = fitted.replace(legend=fitted.legend._replace(times=times))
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
