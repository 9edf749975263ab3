"""The tables of a `Regression` that take several steps to lay out. Its methods describe their columns."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..analysis.error_rates.diagnostics import diagnose
from ..analysis.fits.result import Fit
from ..analysis.uncertainty.bootstrap import Bootstrap
from ..distributions.sample import Sample
from ..host.inputs import require_count
from ..host.user_functions import UserFunction
from ..inference.delta import value_and_gradients
from ..inference.estimates import Estimates
from ..numerics.status import FitError
from .libraries import pd
from .training import TrainingData


class BootstrapTable(NamedTuple):
    """The result of `Regression.bootstrap`.

    Attributes:
        table: For each coefficient, its `estimate`, `std_error` and percentile interval from `lower` to `upper`.
        draws: The coefficients of each draw, a draw a row.
        failed: The number of draws that had no fit, and are left out of the table.
    """

    table: pd.DataFrame
    draws: pd.DataFrame
    failed: int

    def __repr__(self) -> str:
        return f"{self.table}\n{self.failed} of {len(self.draws)} draws had no fit and are left out."


def bootstrap_table(result: Bootstrap, params: pd.Series, estimates: Estimates, level: float) -> BootstrapTable:
    """Lay out a bootstrap of the named `params`. A lasso, or resting on a single cluster, rules out an interval."""
    result = Bootstrap(estimates.estimated(result.params))
    table = pd.DataFrame({"estimate": params})
    if not estimates.fit.estimator.has_lasso:
        lower, upper = result.interval(level).T
        table = table.assign(std_error=result.std_errors, lower=lower, upper=upper)
        table.loc[estimates.untestable, ["std_error", "lower", "upper"]] = np.nan
    draws = pd.DataFrame(result.params, columns=params.index)
    return BootstrapTable(table, draws, result.failed)


class _Coefficients(dict):
    """The coefficients by name. A name that is not among them gives a message that lists those that are."""

    def __missing__(self, name: str) -> Array:
        raise FitError(f"There is no coefficient {name!r}. There are {', '.join(self)}.")


def delta_table(function: Callable[..., Any], names: list[str], estimates: Estimates, level: float) -> pd.DataFrame:
    """Apply the delta method to a function of the coefficients by name. Each number that it returns gets a row."""

    @functools.wraps(function)  # An error then names the user's function.
    def of_params(params: Array) -> Any:
        value = function(_Coefficients(zip(names, params, strict=True)))
        parts = value if isinstance(value, dict) else {"value": value}
        # An OrderedDict keeps the user's order, where JAX would sort the keys of a plain one.
        return OrderedDict((label, jnp.asarray(part, float)) for label, part in parts.items())

    parts, gradients = value_and_gradients(UserFunction(of_params), estimates.params)
    row_labels = []
    for label, part in parts.items():
        row_labels += [f"{label}{list(index)}" if index else label for index in np.ndindex(part.shape)]
    values = np.concatenate([np.ravel(part) for part in parts.values()])
    return pd.DataFrame(estimates.wald_columns(values, gradients, level), row_labels)


def influential_rows(training: TrainingData, estimates: Estimates, count: int) -> pd.DataFrame:
    """List the rows that were set aside, and then the `count` kept rows whose deletion moves a coefficient most."""
    require_count(count, "count")
    fit = estimates.fit
    sample = training.row_sample()
    rows = np.arange(len(training.index))
    shifts = estimates.deletion_shifts(sample)  # NaN for a row without which there is no fit.
    most_moved = np.abs(shifts).argmax(1)
    reasons = training.reasons(fit)
    kept = (np.asarray(sample.weights) > 0) & ~np.isin(rows, list(reasons))
    largest_shift = np.where(kept, shifts[rows, most_moved], np.nan)
    names = np.array(training.coefficient_names(fit))
    probability = fit.predict_proba(sample.X, offset=sample.offset)
    if fit.class_count > 2:  # That of each row's own class.
        probability = (probability * training.outcomes_for(fit).class_shares).sum(1)
    table = pd.DataFrame(
        {
            "label": sample.y if sample.soft else sample.data_labels.coding.decode(sample.y),
            "probability": probability,
            "leverage_weight": np.asarray(fit.leverage_weights)[rows],
            "set_aside": [reasons.get(row, "") for row in range(len(rows))],
            "coefficient": np.where(kept & ~np.isnan(shifts[:, 0]), names[most_moved], ""),
            "shift": largest_shift,
        },
        sample.data_labels.rows.labels,
    )
    importance = np.nan_to_num(np.abs(largest_shift), nan=np.inf)  # A row that the fit needs matters most of all.
    kept_by_importance = rows[kept][np.argsort(-importance[kept], kind="stable")]
    return table.iloc[[*reasons, *kept_by_importance[:count]]]


def diagnosis_table(sample: Sample, fit: Fit, *args: Any, **options: Any) -> pd.DataFrame:
    """Run `jaxlogit.diagnose` with these further arguments, and lay out its result for the rows that have weight.

    By default it sees the numeric columns that the fit's own distances used, or all numeric ones if they used none.
    """
    frame = pd.DataFrame(sample.X, columns=sample.data_labels.names)
    if "columns" not in options:
        numeric = np.asarray(sample.distance_columns)
        in_distances = numeric & np.asarray(fit.distance_columns)
        options["columns"] = list(frame.columns[in_distances if in_distances.any() else numeric])
    diagnosis = diagnose(frame, sample.y, *args, weights=sample.weights, **options)
    columns = {"label": sample.data_labels.coding.decode(sample.y), "d": diagnosis.d, "flagged": diagnosis.flagged}
    return pd.DataFrame(columns, sample.data_labels.rows.labels)[np.asarray(sample.weights) > 0]
