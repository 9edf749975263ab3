"""Plots of influence, diagnostics and decision boundaries. Each takes an optional Axes and returns it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .analysis.error_rates.diagnostics import Diagnosis
from .analysis.error_rates.worst_case import worst_case_curve
from .analysis.fits.result import Fit
from .analysis.influence.functions import influence
from .distributions.model import Model, UserDistribution
from .distributions.sample import Sample
from .estimators.chain import Estimator
from .extras import requiring_extra
from .host.inputs import read_matrix
from .numerics.status import FitError

with requiring_extra("plot", "matplotlib"):
    from matplotlib import pyplot
    from matplotlib.axes import Axes

__all__ = [
    "calibration_curve",
    "decision_boundary",
    "diagnostic_index",
    "influence_curve",
    "influence_surface",
    "worst_error_curve",
]

_LINES = ("-", "--", "-.", ":")


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _plain(text: Any) -> str:
    """Text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def _if2(
    estimator: Estimator, distribution: UserDistribution, x: Any, y: Any, of: Callable[..., Any] | None
) -> np.ndarray:
    if of is None:
        if not isinstance(distribution, Model):
            raise FitError("A sample has no error rate of its own. Pass a scalar function as of=.")
        of = distribution.error_rate
    return np.asarray(influence(estimator, distribution, x, y, of=of).second)


def influence_curve(
    estimator: Estimator,
    distribution: UserDistribution,
    x: Any,
    *,
    of: Callable[..., Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """IF2 against the values `x` of the only covariate, for each label; by default of the error rate."""
    ax, x = _axes(ax), np.asarray(x, float)
    labels = (
        distribution.data_labels.coding.decode(np.unique(distribution.y))
        if isinstance(distribution, Sample)
        else (0, 1)
    )
    for label, style in zip(labels[::-1], _LINES, strict=False):
        ax.plot(x, _if2(estimator, distribution, x[:, None], label, of), style, label=_plain(f"y = {label}"))
    ax.set(xlabel="x", ylabel="IF2")
    ax.legend(frameon=False)
    return ax


def worst_error_curve(
    estimators: Mapping[str, Estimator],
    model: Model,
    low: Any,
    high: Any,
    eps: Any,
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """For each named estimator, the worst error rate that one point in a box can cause, against its share `eps`."""
    ax = _axes(ax)
    for (name, estimator), style in zip(estimators.items(), itertools.cycle(_LINES), strict=False):
        ax.plot(eps, worst_case_curve(estimator, model, low, high, eps, **options).value, style, label=_plain(name))
    ax.set(xlabel="ε", ylabel="Worst error rate")
    ax.legend(frameon=False)
    return ax


def influence_surface(
    estimator: Estimator,
    distribution: UserDistribution,
    x1: Any,
    x2: Any,
    y: Any = 1,
    *,
    of: Callable[..., Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """IF2 over the grid `x1` × `x2` of two covariates, for label `y`; by default of the error rate.

    It is a map with a colour bar, or a surface if `ax` is three-dimensional.
    """
    ax, grid = _axes(ax), np.meshgrid(np.asarray(x1, float), np.asarray(x2, float))
    values = _if2(estimator, distribution, np.stack(grid, -1), y, of)
    if hasattr(ax, "plot_surface"):
        ax.plot_surface(*grid, values, cmap="viridis", rcount=120, ccount=120, linewidth=0, antialiased=False)
        ax.set(zlabel="IF2")
    else:
        image = ax.pcolormesh(*grid, values, cmap="magma_r", rasterized=True)
        ax.figure.colorbar(image, ax=ax, label="IF2")
    names = (distribution.data_labels.names if isinstance(distribution, Sample) else None) or ("x₁", "x₂")
    ax.set(xlabel=_plain(names[0]), ylabel=_plain(names[1]))
    return ax


def diagnostic_index(diagnosis: Diagnosis, *, labels: Sequence[Any] | None = None, ax: Axes | None = None) -> Axes:
    """D for each row. The ten largest above 1 are marked with their `labels`, or their positions."""
    ax, d = _axes(ax), np.asarray(diagnosis.d)
    rows, flagged = np.arange(len(d)), d > 1
    ax.vlines(rows, 0, d, color="0.8", linewidth=0.8)
    ax.scatter(rows, d, s=14, c=np.where(flagged, "C3", "C0"), zorder=3)
    ax.axhline(1, color="0.3", linestyle="--", linewidth=0.8)
    for row in np.argsort(-d)[: min(flagged.sum(), 10)]:
        text = _plain(row if labels is None else labels[row])
        ax.annotate(text, (row, d[row]), xytext=(0, 4), textcoords="offset points", ha="center", fontsize="small")
    ax.set(xlabel="Row", ylabel="D", ylim=(0, 1.12 * max(d.max(), 1)))
    return ax


def calibration_curve(table: Any, *, ax: Axes | None = None) -> Axes:
    """A regression's `calibration` table: the observed shares with their intervals, against the predicted ones."""
    ax = _axes(ax)
    ax.axline((0, 0), slope=1, color="0.6", linestyle="--", linewidth=0.8)
    ax.vlines(table["predicted"], table["lower"], table["upper"], linewidth=1)
    ax.plot(table["predicted"], table["observed"], "o")
    top = min(1.05 * max(table["upper"].max(), table["predicted"].max()), 1)
    ax.set(xlabel="Predicted probability", ylabel="Observed share", xlim=(0, top), ylim=(0, top), aspect="equal")
    return ax


def _common_offset(fit: Fit) -> float:
    offsets = np.unique(0 if fit.offset is None else fit.offset)
    if len(offsets) > 1:
        raise FitError("The rows have different offsets, so each has a boundary of its own, and no line can show it.")
    return float(offsets[0])


def decision_boundary(fits: Fit | Mapping[str, Fit], X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The rows of a two-column X, with the boundary of one fit, or of several by name."""
    (points, names), y, ax = read_matrix(X), np.asarray(y), _axes(ax)
    if points.shape[1] != 2:
        raise FitError(f"A decision boundary needs exactly two columns, not {points.shape[1]}.")
    markers: list[dict[str, Any]] = [
        {"marker": "o", "facecolors": "none", "edgecolors": "0.45"},
        {"marker": "x", "c": "0.1"},
    ]
    for label, marker in zip(np.unique(y), markers, strict=False):
        ax.scatter(
            points[y == label, 0], points[y == label, 1], s=22, linewidths=0.9, label=_plain(f"y = {label}"), **marker
        )
    limits, middle = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}, points.mean(0)
    for index, (name, fit) in enumerate(({"Boundary": fits} if isinstance(fits, Fit) else fits).items()):
        slopes = np.asarray(fit.coef)
        foot = middle - slopes * (float(fit.intercept) + _common_offset(fit) + slopes @ middle) / (slopes @ slopes)
        along = foot + np.array([-slopes[1], slopes[0]]) / np.linalg.norm(slopes) * np.ptp(points, axis=0).max()
        ax.axline(tuple(foot), tuple(along), color=f"C{index}", linestyle=_LINES[index % 4], label=_plain(name))
    names = names or ("x₁", "x₂")
    ax.set(xlabel=_plain(names[0]), ylabel=_plain(names[1]), **limits)
    ax.legend(fontsize="small")
    return ax
