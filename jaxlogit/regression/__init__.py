"""Fitting a formula to a data frame, with a result that offers the usual inference.

`regress` is the entry point, and `result.py` holds what it returns. A frame becomes a `Sample` in `training.py`, which
relies on `encoding.py` for the design matrix and on `column_types.py` for the type of each column. The statistics are
in `jaxlogit.inference`; this package attaches the names of coefficients and rows to them.
"""

from collections.abc import Mapping
from typing import Any, Literal

from ..estimators import named
from ..estimators.chain import Estimator
lazy from .result import Regression  # Lazy, since its dependencies are optional.

_DEFAULT_ESTIMATOR = named.robust()


def regress(
    formula: str,
    data: Any,
    estimator: Estimator = _DEFAULT_ESTIMATOR,
    *,
    classes: Any = None,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    cluster: Any = None,
    sampling_weights: Any = None,
    covariance: Literal["model", "sandwich"] | None = None,
    context: Mapping[str, Any] | None = None,
) -> Regression:
    """Fit a formula such as `"low ~ age + log(lwt) + race * smoke"` to a data frame.

    Rows with a missing value are left out and counted. A leverage rule measures each numeric variable once, not its
    powers, bases and products. A formula is Python code: take none from people you do not trust.

    Args:
        formula: In formulaic's syntax, with `offset(...)` terms and `cbind(successes, failures) ~` as in R.
        data: A pandas, Polars or Arrow frame.
        estimator: By default `robust()`.
        classes: For more than two classes, their number. It may instead list the labels, with the reference first.
        weights: Row counts: a column's name or an array.
        offset: Added to each row's score: a column's name or an array.
        trials: Makes the response a count of successes out of these: a column's name or an array.
        cluster: Groups of rows that may depend on each other: a column's name or an array. With a list of names, such
            as a stratum and a unit within it, each combination of their values is one cluster.
        sampling_weights: Inverse chances of being sampled, at any scale: a column's name or an array.
        covariance: The kind of standard error in every table, test and interval of the result. By default it is the
            estimator's own; see `jaxlogit.covariance`.
        context: Further functions and values that the formula may use.

    Returns:
        A `Regression`, with the coefficients by name, a summary, tests and predictions.

    Raises:
        FitError: If the formula or a column can be read in two ways or not at all, or no fit exists.

    Example:
        >>> import pandas as pd
        >>> X, y = jaxlogit.datasets.vaso()
        >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
        >>> jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml()).params.round(3).to_dict()
        {'Intercept': -2.875, 'volume': 5.179, 'rate': 4.562}
    """
    row_arguments = {
        "weights": weights,
        "offset": offset,
        "trials": trials,
        "cluster": cluster,
        "sampling_weights": sampling_weights,
    }
    return Regression(formula, data, estimator, row_arguments, context or {}, covariance, classes)
