"""Tables of a regression that take more than a line to lay out."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from ..analysis.error_rates.diagnostics import Diagnosis, diagnose
from ..analysis.fits.result import Fit
from ..analysis.uncertainty.bootstrap import Bootstrap
from ..distributions.sample import Sample
from ..host.inputs import require_count
from ..host.user_functions import UserFunction
from ..inference.delta import linearised
from ..inference.estimates import Estimates
from ..numerics.status import FitError
from .libraries import pd
from .training import TrainingData


class BootstrapTable(NamedTuple):
    """Standard errors and percentile intervals, the params of each draw, and how many had no fit."""

    table: pd.DataFrame
    draws: pd.DataFrame
    failed: int

    def __repr__(self) -> str:
        return f"{self.table}\n{self.failed} of {len(self.draws)} draws had no fit and are left out."


def bootstrap_table(result: Bootstrap, params: pd.Series, fitted: slice, level: float) -> BootstrapTable:
    lower, upper = result.interval(level)[fitted].T
    table = pd.DataFrame({"estimate": params, "std_error": result.std_errors[fitted], "lower": lower, "upper": upper})
    return BootstrapTable(table, pd.DataFrame(result.params[:, fitted], columns=params.index), result.failed)


class _Coefficients(dict):
    def __missing__(self, name: str) -> Array:
        raise FitError(f"There is no coefficient {name!r}. There are {', '.join(self)}.")


def delta_table(function: Callable[..., Any], names: list[str], estimates: Estimates, level: float) -> pd.DataFrame:
    @functools.wraps(function)  # An error then names the user's function.
    def of_params(params: Array) -> Any:
        value = function(_Coefficients(zip(names, params, strict=True)))
        parts = value if isinstance(value, dict) else {"value": value}
        # An OrderedDict keeps the user's order, where JAX would sort the keys of a plain one.
        return OrderedDict((label, jax.numpy.asarray(part, float)) for label, part in parts.items())

    parts, gradients = linearised(UserFunction(of_params), estimates.params)
    labels = [
        f"{label}{list(index)}" if index else label for label, part in parts.items() for index in np.ndindex(part.shape)
    ]
    values = np.concatenate([np.ravel(part) for part in parts.values()])
    return pd.DataFrame(estimates.wald_columns(values, gradients, level), labels)


def influential_rows(training: TrainingData, estimates: Estimates, count: int) -> pd.DataFrame:
    require_count(count, "count")
    fit, sample, names = estimates.fit, training.by_row(), training.names
    shifts, rows = estimates.shifts(sample), np.arange(len(training.index))
    most, reasons = np.abs(shifts).argmax(1), training.reasons(fit)
    kept = (np.asarray(sample.weights) > 0) & ~np.isin(rows, list(reasons))
    table = pd.DataFrame(
        {
            "label": sample.y if sample.soft else sample.data_labels.coding.decode(sample.y),
            "probability": fit.predict_proba(sample.X, offset=sample.offset),
            "leverage_weight": np.asarray(fit.leverage_weights)[rows],
            "set_aside": [reasons.get(row, "") for row in range(len(rows))],
            "coefficient": np.where(kept & ~np.isnan(shifts[:, 0]), np.array(names)[most], ""),
            "shift": np.where(kept, shifts[rows, most], np.nan),
        },
        sample.data_labels.rows.labels,
    )
    sizes = np.nan_to_num(np.abs(table["shift"].to_numpy()), nan=np.inf)  # NaN: there is no fit without the row.
    order = rows[kept][np.argsort(-sizes[kept], kind="stable")]
    return table.iloc[[*reasons, *order[:count]]]


def diagnosis_of(sample: Sample, fit: Fit, *args: Any, **options: Any) -> Diagnosis:
    """By default on the numeric columns that the fit's own distances used."""
    frame, used = pd.DataFrame(sample.X, columns=sample.data_labels.names), np.asarray(sample.distance_columns)
    if "columns" not in options and np.any(used & fit.distance_columns):
        used = used & np.asarray(fit.distance_columns)
    options = {"columns": list(frame.columns[used])} | options
    return diagnose(frame, sample.y, *args, weights=sample.weights, **options)
