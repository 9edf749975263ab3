"""A regression's summary as text and as HTML."""

import html
from typing import Any, NamedTuple

from ..analysis.result import Fit
from ..host.cells import listing


def describe(fit: Fit) -> str:
    stood_in = "; ML on its rows, since BY's loss has no regular minimum there" if fit.ml_stood_in else ""
    return f"{fit.estimator}{stood_in}"


def rejections(reasons: Any) -> list[str]:
    """A line for each reason in a Series of them, with the labels of its rows."""
    return [f"{reason}: rows {listing(rows.index)}" for reason, rows in reasons.groupby(reasons, sort=False)]


class Summary(NamedTuple):
    """Facts about a fit, and its table of coefficients."""

    facts: dict[str, str]
    table: Any

    def _formatted(self) -> Any:
        table = self.table.map(lambda value: f"{value:.4g}")
        table["z"] = self.table["z"].map("{:.2f}".format)
        table["p_value"] = self.table["p_value"].map(lambda p: f"{p:.4f}" if p >= 1e-4 else "<0.0001")
        return table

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
