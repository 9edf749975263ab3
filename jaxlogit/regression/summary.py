"""A regression's summary as text and as HTML."""

import html
from typing import Any, NamedTuple

import numpy as np

from ..estimators.stage import Errors
from ..host.cells import listing
from ..inference.estimates import Estimates, Interval
from ..inference.outcomes import Measures
from ..numerics.status import FitError
from .libraries import pd
from .training import TrainingData


def _rows_by_reason(reasons: pd.Series) -> list[str]:
    return [f"{reason}: rows {listing(rows.index)}" for reason, rows in reasons.groupby(reasons, sort=False)]


def _rejected(training: TrainingData, estimates: Estimates) -> str:
    fit = estimates.fit
    reasons = training.reasons(fit)
    outcomes = training.outcomes(np.asarray(fit.codes)[1])
    copies = (outcomes.trials * training.given.get("weights", 1))[list(reasons)]  # Sampling weights count no rows.
    events = copies @ outcomes.share[list(reasons)]
    counts = ", ".join(
        f"{count:g} with label {label}"
        for count, label in zip((copies.sum() - events, events), fit.labels, strict=True)
    )
    if (copies != 1).any():
        counts = f"{len(reasons)} of the rows; counting weights and trials, {counts}"
    return "\n".join([counts, *_rows_by_reason(training.set_aside(fit))])


def _detached_but_kept(training: TrainingData, estimates: Estimates) -> dict[str, str]:
    """A fact about the rows beyond a gap that are in the fit, if there are any."""
    reasons = training.detached_but_kept(estimates.fit)
    if reasons.empty:
        return {}
    heading = f"{len(reasons)} detached rows are kept. If they hold a code for a missing value, remove them."
    return {"Detached": "\n".join([heading, *_rows_by_reason(reasons)])}


def _distances(estimates: Estimates) -> str:
    parts, data_labels = estimates.fit.ellipsoids, estimates.sample.data_labels
    variables = data_labels.variable_names if parts and parts[0].variables is not None else None
    names = variables or data_labels.columns(estimates.sample.width)
    return listing(name for j, name in enumerate(names) if any(part.dims[j] > 0 for part in parts)) or "none"


def _errors(estimates: Estimates) -> str:
    units = estimates.sample.units
    if units is None:
        by_model = (
            "inverse information"
            if estimates.fit.estimator.last.errors is Errors.INFORMATION
            else "model-based sandwich"
        )
        return by_model if estimates.kind == "model" else "sandwich"
    parts = ["sandwich", *([] if units.factors is None else ["with sampling weights"])]
    if estimates.clusters:
        parts.append(f"over {estimates.clusters.count} clusters, t on each coefficient's effective degrees of freedom")
    return " ".join(parts)


def _untested(training: TrainingData, estimates: Estimates) -> dict[str, str]:
    """A fact about the coefficients that have no test, if there are any."""
    if not (untestable := estimates.untestable).any():
        return {}
    names = listing(np.array(training.names)[untestable])
    return {"No test": f"{names}: each rests on a single cluster, so nothing shows how it varies between clusters"}


def _listed(measures: Measures) -> str:
    return (
        f"log-likelihood {measures.log_likelihood:.6g}, AIC {measures.aic:.6g}, BIC {measures.bic:.6g}\n"
        f"deviance {measures.deviance:.6g} (null {measures.null_deviance:.6g}), McFadden's R² {measures.pseudo_r2:.3f}"
    )


def _fit(training: TrainingData, estimates: Estimates) -> str:
    outcomes, sample = training.outcomes(np.asarray(estimates.fit.codes)[1]), estimates.sample
    try:
        lines = [_listed(training.measures(estimates, outcomes))]
    except FitError:  # A user's function that implies no link.
        return "no likelihood, since the estimator implies no probabilities"
    if not estimates.maximises_likelihood:
        lines.append("These are for all rows, at estimates that need not maximise the likelihood.")
    if sample.units is not None:
        lines.append("They treat the rows as a simple random sample, so AIC and BIC are only rough guides.")
    if not (kept := np.asarray(estimates.fit.kept)[: len(training.index)]).all():
        own = training.measures(estimates, outcomes._replace(weights=outcomes.weights * kept))
        lines.append(f"On the rows kept, McFadden's R² is {own.pseudo_r2:.3f}.")
    return "\n".join(lines)


def _trials(training: TrainingData, estimates: Estimates) -> dict[str, str]:
    """A fact about successes out of trials, if the data are such."""
    if training.counts is None:
        return {}
    lines = ["Each trial counts as a row of its own."]
    outcomes = training.outcomes(event=1)
    outcomes = outcomes._replace(weights=outcomes.weights * np.asarray(estimates.fit.kept)[: len(training.index)])
    try:
        log_odds = estimates.log_odds(training.rows.X.to_numpy(), training.rows.offset)
    except FitError:  # A user's function that implies no link.
        return {"Trials": lines[0]}
    if np.isfinite(dispersion := outcomes.dispersion(log_odds, estimates.count)):
        lines.append(f"The dispersion is {dispersion:.3g}, where independent trials give about 1.")
        if not estimates.clusters:
            lines.append("If it is well above that, the errors are too small: make each group a cluster.")
    return {"Trials": "\n".join(lines)}


def _penalty(estimates: Estimates) -> dict[str, str]:
    """A fact about the ridge, if there is one."""
    if not estimates.fit.estimator.penalty.strengths(estimates.sample.width).any():
        return {}
    return {
        "Penalty": "The ridge shrinks the estimates towards zero, perhaps by many standard errors.\n"
        "The intervals and tests are for the shrunken values, and may miss the true ones."
    }


def facts_of(
    formula: str, training: TrainingData, estimates: Estimates, level: float, interval: Interval
) -> dict[str, str]:
    fit, rows, total = estimates.fit, len(training.index), np.asarray(estimates.sample.weights).sum()
    counted = "" if np.isclose(total, rows) else f" ({total:g} counting weights and trials)"
    stood_in = "; ML on its rows, since BY's loss has no regular minimum there" if fit.ml_stood_in else ""
    event = f"{formula.split('~')[0].strip()} = {fit.event}" if training.counts is None else "a success (label 1)"
    method = "Wald intervals" if interval == "wald" else "profile intervals and tests"
    return {
        "Formula": formula,
        "Estimator": f"{fit.estimator}{stood_in}",
        "Event": event,
        "Rows": f"{rows}{counted}; {len(training.omitted)} left out for missing values",
        **_trials(training, estimates),
        "Rejected": _rejected(training, estimates),
        **_detached_but_kept(training, estimates),
        "Distances": _distances(estimates),
        "Fit": _fit(training, estimates),
        **_penalty(estimates),
        "Inference": f"{_errors(estimates)}, {100 * level:g}% {method}",
        **_untested(training, estimates),
    }


class Summary(NamedTuple):
    """Facts about a fit, and its table of coefficients."""

    facts: dict[str, str]
    table: Any

    def _formatted(self) -> Any:
        table = self.table.map(lambda value: f"{value:.4g}")
        table["z"] = self.table["z"].map("{:.2f}".format)
        table["p_value"] = self.table["p_value"].map(lambda p: f"{p:.4f}" if p >= 1e-4 else "<0.0001")
        if "df" not in table:
            return table
        table["df"] = self.table["df"].map("{:.1f}".format)
        return table.mask(self.table.isna(), "").rename(columns={"z": "t"})

    def __repr__(self) -> str:
        head = "\n".join(f"{name + ':':11}" + text.replace("\n", "\n" + 11 * " ") for name, text in self.facts.items())
        return f"{head}\n\n{self._formatted().to_string(col_space=10)}"

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left; white-space: pre-line">{1}</{0}>'.format
        head = "".join(
            f"<tr>{cell('th', name)}{cell('td', html.escape(text))}</tr>" for name, text in self.facts.items()
        )
        # The classes keep a notebook from typesetting a column name that holds dollar signs.
        table = self._formatted().to_html(border=0)
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{head}</table>{table}</div>'
