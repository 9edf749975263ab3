"""A regression's summary, as text and as HTML.

A summary is a list of *facts* above the table of coefficients. A fact has a title, such as "Rows", and one or more
lines of text. `facts_of` collects them, with a helper for each that takes some work. A helper returns None if its fact
does not apply, and the summary then leaves it out.
"""

import html
from typing import Any, NamedTuple

import numpy as np

from ..estimators.stage import ErrorKind
from ..host.cells import listing
from ..inference.estimates import Estimates, Interval
from ..numerics.status import FitError
from .libraries import pd
from .training import TrainingData

_TITLE_WIDTH = 11  # The longest title, its colon and a space.


class Summary(NamedTuple):
    """Facts about a fit, and its table of coefficients. It prints as text, and shows as HTML in a notebook.

    Attributes:
        facts: The text of each fact, by its title.
        table: The table of `Regression.tidy`. With more than two classes, each class's part is shown on its own.
    """

    facts: dict[str, str]
    table: pd.DataFrame

    def _formatted_table(self) -> pd.DataFrame:
        """Return the table with its numbers as rounded text."""
        table = self.table.map(lambda value: f"{value:.4g}")
        if "z" not in table:  # After a lasso there are only estimates.
            return table
        table["z"] = self.table["z"].map("{:.2f}".format)
        table["p_value"] = self.table["p_value"].map(lambda p: f"{p:.4f}" if p >= 1e-4 else "<0.0001")
        if "df" not in table:
            return table
        # With clusters the statistic is Student's t, and a coefficient that has no test gets blanks.
        table["df"] = self.table["df"].map("{:.1f}".format)
        return table.mask(self.table.isna(), "").rename(columns={"z": "t"})

    def _parts(self) -> list[tuple[str, pd.DataFrame]]:
        """Return each formatted table with its heading, which is empty if there is only one."""
        table = self._formatted_table()
        if table.index.nlevels == 1:
            return [("", table)]
        by_class = table.groupby(level=0, sort=False)
        return [(f"Class {label}", part.droplevel(0).rename_axis(None)) for label, part in by_class]

    def __repr__(self) -> str:
        indent = " " * _TITLE_WIDTH
        facts = [
            f"{title}:".ljust(_TITLE_WIDTH) + text.replace("\n", f"\n{indent}") for title, text in self.facts.items()
        ]
        tables = [f"{heading}\n{table.to_string(col_space=10)}".lstrip("\n") for heading, table in self._parts()]
        return "\n\n".join(["\n".join(facts), *tables])

    def _repr_html_(self) -> str:
        style = 'style="text-align: left; white-space: pre-line"'
        facts = "".join(
            f"<tr><th {style}>{title}</th><td {style}>{html.escape(text)}</td></tr>"
            for title, text in self.facts.items()
        )
        table = "".join(
            (f"<p><b>{html.escape(heading)}</b></p>" if heading else "") + part.to_html(border=0)
            for heading, part in self._parts()
        )
        # The classes keep a notebook from typesetting a column name that holds dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{facts}</table>{table}</div>'


def facts_of(
    formula: str, training: TrainingData, estimates: Estimates, level: float, interval: Interval
) -> dict[str, str]:
    """Return the facts of a summary by title, for a table whose intervals have this level and method."""
    facts = {
        "Formula": formula,
        "Estimator": _estimator(estimates),
        "Event": _event(formula, training, estimates),
        "Classes": _classes(estimates),
        "Rows": _rows(training, estimates),
        "Trials": _trials(training, estimates),
        "Rejected": _rejected(training, estimates),
        "Detached": _detached_but_kept(training, estimates),
        "Distances": _distance_variables(estimates),
        "Fit": _measures_of_fit(training, estimates),
        "Penalty": _penalty(estimates),
        "Inference": _inference(estimates, level, interval),
        "No test": _untestable(training, estimates),
    }
    return {title: text for title, text in facts.items() if text is not None}


def _estimator(estimates: Estimates) -> str:
    fit = estimates.fit
    if fit.ml_stood_in:
        return f"{fit.estimator}; ML on its rows, since BY's loss has no regular minimum there"
    return f"{fit.estimator}"


def _event(formula: str, training: TrainingData, estimates: Estimates) -> str | None:
    if estimates.fit.class_count > 2:
        return None
    if training.counts is not None:
        return "a success (label 1)"
    response = formula.split("~")[0].strip()
    return f"{response} = {estimates.fit.event}"


def _classes(estimates: Estimates) -> str | None:
    reference, *later = estimates.fit.labels
    return f"{listing(later, most=20)}, each against {reference}" if len(later) > 1 else None


def _rows(training: TrainingData, estimates: Estimates) -> str:
    rows = len(training.index)
    total_weight = np.asarray(estimates.sample.weights).sum()
    weighted = "" if np.isclose(total_weight, rows) else f" ({total_weight:g} counting weights and trials)"
    return f"{rows}{weighted}; {len(training.omitted)} left out for missing values"


def _kept(training: TrainingData, estimates: Estimates) -> np.ndarray:
    """Return whether each fitted row (n,) was kept. The sample of a grouped response has these rows twice."""
    return np.asarray(estimates.fit.kept)[: len(training.index)]


def _only_kept(outcomes: Any, kept: np.ndarray) -> Any:
    return outcomes._replace(weights=outcomes.weights * kept)


def _trials(training: TrainingData, estimates: Estimates) -> str | None:
    """For successes out of trials, say whether the rows kept vary as much as independent trials would."""
    if training.counts is None:
        return None
    lines = ["Each trial counts as a row of its own."]
    outcomes = _only_kept(training.outcomes(event=1), _kept(training, estimates))
    try:
        log_odds = training.log_odds(estimates)
    except FitError:  # A user's function that implies no link.
        return lines[0]
    dispersion = outcomes.dispersion(log_odds, estimates.unknown_count)
    if np.isfinite(dispersion):
        lines.append(f"The dispersion is {dispersion:.3g}, where independent trials give about 1.")
        if estimates.clusters is None:
            lines.append("If it is well above that, the errors are too small: make each group a cluster.")
    return "\n".join(lines)


def _rows_by_reason(reasons: pd.Series) -> list[str]:
    """Return a line for each distinct reason, which lists the labels of the rows that have it."""
    return [f"{reason}: rows {listing(rows.index)}" for reason, rows in reasons.groupby(reasons, sort=False)]


def _rejected(training: TrainingData, estimates: Estimates) -> str:
    """Count the rows of each label that the estimator set aside, and list them by reason."""
    fit = estimates.fit
    rejected_rows = list(training.reasons(fit))
    outcomes = training.outcomes_for(fit)
    # The rows stand for this many trials. Sampling weights are no counts, and so have no part in this.
    trials = (outcomes.trials * training.given.get("weights", 1))[rejected_rows]
    by_class = zip(trials @ outcomes.class_shares[rejected_rows], fit.labels, strict=True)
    heading = ", ".join(f"{count:g} with label {label}" for count, label in by_class)
    if (trials != 1).any():
        heading = f"{len(rejected_rows)} of the rows; counting weights and trials, {heading}"
    return "\n".join([heading, *_rows_by_reason(training.set_aside(fit))])


def _detached_but_kept(training: TrainingData, estimates: Estimates) -> str | None:
    """List the rows that a gap separates from the others, but that are in the fit."""
    reasons = training.detached_but_kept(estimates.fit)
    if reasons.empty:
        return None
    heading = f"{len(reasons)} detached rows are kept. If they hold a code for a missing value, remove them."
    return "\n".join([heading, *_rows_by_reason(reasons)])


def _distance_variables(estimates: Estimates) -> str:
    """List what the estimator's robust distances measured: the formula's variables, or else the design's columns."""
    ellipsoids = estimates.fit.ellipsoids
    data_labels = estimates.sample.data_labels
    measures_variables = bool(ellipsoids) and ellipsoids[0].variables is not None
    if measures_variables and data_labels.variable_names:
        names = list(data_labels.variable_names)
    else:
        names = list(data_labels.columns(estimates.sample.width))
    used = [name for index, name in enumerate(names) if any(part.dims[index] > 0 for part in ellipsoids)]
    return listing(used) or "none"


def _measures_of_fit(training: TrainingData, estimates: Estimates) -> str:
    """Give the likelihood and the measures that follow from it, with a caution wherever they could mislead."""
    outcomes = training.outcomes_for(estimates.fit)
    try:
        measures = training.measures(estimates, outcomes)
    except FitError:  # A user's function that implies no link.
        return "no likelihood, since the estimator implies no probabilities"
    lines = [
        f"log-likelihood {measures.log_likelihood:.6g}, AIC {measures.aic:.6g}, BIC {measures.bic:.6g}",
        f"deviance {measures.deviance:.6g} (null {measures.null_deviance:.6g}), McFadden's R² {measures.pseudo_r2:.3f}",
    ]
    if not estimates.maximises_likelihood:
        lines.append("These are for all rows, at estimates that need not maximise the likelihood.")
    if estimates.sample.units is not None:
        lines.append("They treat the rows as a simple random sample, so AIC and BIC are only rough guides.")
    kept = _kept(training, estimates)
    if not kept.all():
        on_kept_rows = training.measures(estimates, _only_kept(outcomes, kept))
        lines.append(f"On the rows kept, McFadden's R² is {on_kept_rows.pseudo_r2:.3f}.")
    return "\n".join(lines)


def _penalty(estimates: Estimates) -> str | None:
    estimator = estimates.fit.estimator
    if estimator.has_lasso:
        slopes = np.asarray(estimates.fit.coef)
        return f"The lasso sets {np.sum(slopes == 0)} of {slopes.size} slopes to zero. It shrinks all that it is on."
    is_own = estimator.penalty.is_absent  # If there is a penalty all the same, it is that of a user's objective.
    if not (estimator.has_penalty if is_own else estimator.penalty.shrinks(estimates.sample.width).any()):
        return None
    shrinking = "The penalty moves the estimates" if is_own else "The ridge shrinks the estimates towards zero"
    return (
        f"{shrinking}, perhaps by many standard errors.\n"
        "The intervals and tests are for the shrunken values, and may miss the true ones."
    )


def _inference(estimates: Estimates, level: float, interval: Interval) -> str:
    if estimates.fit.estimator.has_lasso:
        return (
            "none. The same data chose and shrank the slopes, so standard errors and tests would be wrong.\n"
            "For those, fit the chosen columns to other rows, without a penalty."
        )
    method = "Wald intervals" if interval == "wald" else "profile intervals and tests"
    return f"{_kind_of_errors(estimates)}, {100 * level:g}% {method}"


def _kind_of_errors(estimates: Estimates) -> str:
    """Say how the standard errors were computed."""
    units = estimates.sample.units  # The clusters and sampling weights, if there are any.
    if units is None:
        if estimates.kind != "model":
            return "sandwich"
        is_likelihood = estimates.fit.estimator.last.errors is ErrorKind.INFORMATION
        return "inverse information" if is_likelihood else "model-based sandwich"
    parts = ["sandwich"]
    if units.factors is not None:
        parts.append("with sampling weights")
    if estimates.clusters is not None:
        parts.append(f"over {estimates.clusters.count} clusters, t on each coefficient's effective degrees of freedom")
    return " ".join(parts)


def _untestable(training: TrainingData, estimates: Estimates) -> str | None:
    untestable = estimates.untestable
    if not untestable.any():
        return None
    names = listing(np.array(training.coefficient_names(estimates.fit))[untestable])
    return f"{names}: each rests on a single cluster, so nothing shows how it varies between clusters"
