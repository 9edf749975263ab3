"""Plots of influence, diagnostics, paths and boundaries. Each takes an optional matplotlib Axes and returns it.

Several show IF2, the second-order influence function. If a share ε of the data is replaced by one point (x, y), a
result changes by about ε·IF + ε²·IF2/2. For the error rate of an estimator that finds the best rule, IF is zero, so IF2
says how much harm the point does. `jaxlogit.influence` computes both.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from .analysis.arguments import require_type
from .analysis.error_rates.diagnostics import Diagnosis
from .analysis.error_rates.worst_case import worst_case_curve
from .analysis.fits.boundaries import class_regions, two_points_on_boundary
from .analysis.fits.path import Path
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
    from matplotlib.ticker import LogLocator, NullFormatter

__all__ = [
    "calibration_curve",
    "decision_boundary",
    "diagnostic_index",
    "influence_curve",
    "influence_surface",
    "lasso_path",
    "worst_error_curve",
]

_LINE_STYLES = ("-", "--", "-.", ":")
_CLASS_MARKERS: tuple[dict[str, Any], ...] = (
    {"marker": "o", "facecolors": "none", "edgecolors": "0.45"},
    {"marker": "x", "c": "0.1"},
)
_MOST_LABELLED_ROWS = 10
_MOST_NAMED_SLOPES = 10  # matplotlib has this many colours.


def _axes_or_new(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _escaped(text: Any) -> str:
    """Return text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def _label_covariates(ax: Axes, names: Sequence[str] | None) -> None:
    """Label the two axes with the names of two covariates, or with x₁ and x₂ if they have none."""
    names = names or ("x₁", "x₂")
    ax.set(xlabel=_escaped(names[0]), ylabel=_escaped(names[1]))


def _if2(
    estimator: Estimator, distribution: UserDistribution, x: Any, y: Any, of: Callable[..., Any] | None
) -> np.ndarray:
    """Return IF2 of the function `of` at the points (x, y). By default that function is the model's error rate."""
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
    """Plot the second-order influence IF2 against the only covariate, with a line for each label.

    Args:
        estimator: Any estimator, such as `ml()`.
        distribution: A model or a `Sample` with one covariate.
        x: The values (m,) of the covariate at which to evaluate IF2.
        of: The scalar JAX function of the params whose IF2 is shown. By default it is the model's error rate.
        ax: The Axes to draw on. By default, those of a new figure.

    Returns:
        The Axes.

    Raises:
        FitError: If the distribution is a sample and `of` is not given, or `jaxlogit.influence` fails.

    Example:
        >>> from jaxlogit.plot import influence_curve
        >>> model = jaxlogit.NormalModel.canonical(p=1, delta=2.0)
        >>> ax = influence_curve(jaxlogit.ml(), model, np.linspace(-4, 4, 50))
        >>> [line.get_label() for line in ax.lines]
        ['y = 1', 'y = 0']
    """
    ax = _axes_or_new(ax)
    x = np.asarray(x, float)
    labels = distribution.data_labels.coding.decode(distribution.class_codes)
    for label, style in zip(labels[::-1], itertools.cycle(_LINE_STYLES), strict=False):  # An event's line is solid.
        values = _if2(estimator, distribution, x[:, None], label, of)
        ax.plot(x, values, style, label=_escaped(f"y = {label}"))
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
    """Plot the worst error rate that one contaminating point in a box can cause, against that point's share.

    Args:
        estimators: The estimators by name. Each gets a line.
        model: The model that is contaminated.
        low: The lower corner of the box: a number, or one for each column.
        high: Its upper corner.
        eps: The shares (m,) of contamination.
        ax: The Axes to draw on. By default, those of a new figure.
        **options: Passed to `jaxlogit.worst_case_curve`.

    Returns:
        The Axes.

    Raises:
        FitError: If `jaxlogit.worst_case_curve` fails.

    Example:
        >>> from jaxlogit.plot import worst_error_curve
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> ax = worst_error_curve({"ML": jaxlogit.ml()}, model, -3, 3, [0.01, 0.05])
        >>> ax.lines[0].get_ydata().round(3)
        array([0.161, 0.203])
    """
    ax = _axes_or_new(ax)
    for (name, estimator), style in zip(estimators.items(), itertools.cycle(_LINE_STYLES), strict=False):
        worst = worst_case_curve(estimator, model, low, high, eps, **options)
        ax.plot(eps, worst.value, style, label=_escaped(name))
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
    """Plot the second-order influence IF2 over a grid of two covariates, for points with one label.

    Args:
        estimator: Any estimator, such as `ml()`.
        distribution: A model or a `Sample` with two covariates.
        x1: The grid's values of the first covariate.
        x2: Its values of the second.
        y: The label of the points.
        of: The scalar JAX function of the params whose IF2 is shown. By default it is the model's error rate.
        ax: The Axes to draw on. By default, those of a new figure. Three-dimensional ones get a surface, and others a
            map with a colour bar.

    Returns:
        The Axes.

    Raises:
        FitError: If the distribution is a sample and `of` is not given, or `jaxlogit.influence` fails.

    Example:
        >>> from jaxlogit.plot import influence_surface
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> axis = np.linspace(-4, 4, 20)
        >>> ax = influence_surface(jaxlogit.ml(), model, axis, axis)
        >>> ax.collections[0].get_array().shape
        (20, 20)
    """
    ax = _axes_or_new(ax)
    grid = np.meshgrid(np.asarray(x1, float), np.asarray(x2, float))
    values = _if2(estimator, distribution, np.stack(grid, -1), y, of)
    if hasattr(ax, "plot_surface"):
        ax.plot_surface(*grid, values, cmap="viridis", rcount=120, ccount=120, linewidth=0, antialiased=False)
        ax.set(zlabel="IF2")
    else:
        image = ax.pcolormesh(*grid, values, cmap="magma_r", rasterized=True)
        ax.figure.colorbar(image, ax=ax, label="IF2")
    _label_covariates(ax, distribution.data_labels.names if isinstance(distribution, Sample) else None)
    return ax


def diagnostic_index(diagnosis: Diagnosis, *, labels: Sequence[Any] | None = None, ax: Axes | None = None) -> Axes:
    """Plot each row's diagnostic D against its position. Rows above 1 are red, and the ten largest are labelled.

    Args:
        diagnosis: The result of `jaxlogit.diagnose`, or of a regression's `diagnose`.
        labels: A label for each row. By default the rows are labelled with their positions.
        ax: The Axes to draw on. By default, those of a new figure.

    Returns:
        The Axes.

    Example:
        >>> from jaxlogit.plot import diagnostic_index
        >>> ax = diagnostic_index(jaxlogit.diagnose(*jaxlogit.datasets.vaso()))
        >>> [text.get_text() for text in ax.texts]
        ['30', '28']
    """
    ax = _axes_or_new(ax)
    d = np.asarray(diagnosis.d)
    rows = np.arange(len(d))
    flagged = d > 1
    ax.vlines(rows, 0, d, color="0.8", linewidth=0.8)
    ax.scatter(rows, d, s=14, c=np.where(flagged, "C3", "C0"), zorder=3)
    ax.axhline(1, color="0.3", linestyle="--", linewidth=0.8)
    for row in np.argsort(-d)[: min(flagged.sum(), _MOST_LABELLED_ROWS)]:
        text = _escaped(row if labels is None else labels[row])
        ax.annotate(text, (row, d[row]), xytext=(0, 4), textcoords="offset points", ha="center", fontsize="small")
    top = 1.12 * max(d.max(), 1)  # This leaves room for the highest label.
    ax.set(xlabel="Row", ylabel="D", ylim=(0, top))
    return ax


def calibration_curve(table: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the observed share of events in each bin, with its interval, against the predicted share.

    Args:
        table: A regression's `calibration` table, or any with the columns `predicted`, `observed`, `lower` and `upper`.
        ax: The Axes to draw on. By default, those of a new figure.

    Returns:
        The Axes.

    Example:
        >>> from jaxlogit.plot import calibration_curve
        >>> X, y = jaxlogit.datasets.vaso()
        >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
        >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
        >>> calibration_curve(result.calibration(3)).get_xlabel()
        'Predicted probability'
    """
    ax = _axes_or_new(ax)
    ax.axline((0, 0), slope=1, color="0.6", linestyle="--", linewidth=0.8)
    has_classes = hasattr(table, "index") and table.index.nlevels == 2
    for index, (label, part) in enumerate(table.groupby(level=0, sort=False) if has_classes else [(None, table)]):
        ax.vlines(part["predicted"], part["lower"], part["upper"], linewidth=1, color=f"C{index}")
        ax.plot(part["predicted"], part["observed"], "o", label=_escaped(f"y = {label}") if has_classes else None)
    if has_classes:
        ax.legend(frameon=False)
    largest = max(table["upper"].max(), table["predicted"].max())
    top = min(1.05 * largest, 1)
    ax.set(xlabel="Predicted probability", ylabel="Observed share", xlim=(0, top), ylim=(0, top), aspect="equal")
    return ax


def lasso_path(path: Path, *, ax: Axes | None = None) -> Axes:
    """Plot the slopes against the lasso, which falls from left to right. The first ten to leave zero are named.

    Args:
        path: The result of `jaxlogit.path`. With a lasso for each slope, the axis shows the one that varies most.
        ax: The Axes to draw on. By default, those of a new figure.

    Returns:
        The Axes. It has a line for each slope that is not zero throughout.

    Raises:
        FitError: If `path` is no `Path`.

    Example:
        >>> from jaxlogit.plot import lasso_path
        >>> X, y = jaxlogit.datasets.vaso()
        >>> ax = lasso_path(jaxlogit.path(X, y, jaxlogit.ml(), lasso=np.geomspace(0.2, 0.01, 20)))
        >>> [line.get_label() for line in ax.lines]
        ['X[:, 1]', 'X[:, 0]']
    """
    require_type(path, Path, "the result of jaxlogit.path")
    ax = _axes_or_new(ax)
    by_slope = np.column_stack([np.reshape(leaf, (len(path), -1)) for leaf in jax.tree.leaves(path.lasso)])
    lassos = by_slope[:, np.ptp(by_slope, 0).argmax()]
    falling = np.argsort(-lassos)
    slopes = np.reshape(path.coef, (len(path), -1))[falling]
    names = list(path.data_labels.columns(path.coef.shape[-1]))
    if path.class_count > 2:
        names = [f"{name} | {label}" for label in path.labels[1:] for name in names]

    is_used = np.abs(slopes) > 0  # The NaN of a failed fit does not count.
    used = np.flatnonzero(is_used.any(0))
    by_entry = sorted(used, key=lambda slope: (is_used[:, slope].argmax(), -np.nanmax(np.abs(slopes[:, slope]))))
    named = [
        ax.plot(lassos[falling], slopes[:, slope], label=_escaped(names[slope]))[0]
        for slope in by_entry[:_MOST_NAMED_SLOPES]
    ]
    for slope in by_entry[_MOST_NAMED_SLOPES:]:
        ax.plot(lassos[falling], slopes[:, slope], color="0.75", linewidth=0.6, zorder=1)
    ax.set(xlabel="lasso", ylabel="slope", xscale="log" if lassos.min() > 0 else "linear")
    ax.xaxis.set_inverted(True)
    if lassos.min() > 0:  # The default labels overlap if the lassos span little more than a decade.
        ax.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    if named:
        ax.legend(handles=named, frameon=False, fontsize="small")
    return ax


def decision_boundary(fits: Fit | Mapping[str, Fit], X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Plot rows that have two covariates, with the line on which the score of each fit is zero.

    For a fit of more than two classes, lines part the regions in which it predicts each class. Those of the first fit
    are shaded in the colours of their classes' rows.

    Args:
        fits: One fit, or several by name.
        X: The covariates (n, 2). The names of a frame's columns label the axes.
        y: Their labels (n,).
        ax: The Axes to draw on. By default, those of a new figure.

    Returns:
        The Axes.

    Raises:
        FitError: If X does not have two columns, or the rows of a fit had different offsets.

    Example:
        >>> from jaxlogit.plot import decision_boundary
        >>> X, y = jaxlogit.datasets.vaso()
        >>> ax = decision_boundary({"ML": jaxlogit.fit(X, y, jaxlogit.ml())}, X, y)
        >>> [text.get_text() for text in ax.get_legend().texts]
        ['y = 0', 'y = 1', 'ML']
    """
    points, names = read_matrix(X)
    y = np.asarray(y)
    ax = _axes_or_new(ax)
    if points.shape[1] != 2:
        raise FitError(f"A decision boundary needs exactly two columns, not {points.shape[1]}.")
    fits_by_name = {"Boundary": fits} if isinstance(fits, Fit) else fits
    first = next(iter(fits_by_name.values()), None)
    has_many_classes = first is not None and first.class_count > 2
    labels = first.labels if first is not None and has_many_classes else np.unique(y)
    markers = [{"color": f"C{index}"} for index in range(len(labels))] if has_many_classes else _CLASS_MARKERS
    for label, marker in zip(labels, markers, strict=False):
        in_class = y == label
        legend = _escaped(f"y = {label}")
        ax.scatter(points[in_class, 0], points[in_class, 1], s=22, linewidths=0.9, label=legend, zorder=2, **marker)

    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}  # The lines must not widen the view of the rows.
    for index, (name, fit) in enumerate(fits_by_name.items()):
        style = _LINE_STYLES[index % len(_LINE_STYLES)]
        if fit.class_count > 2:
            _draw_regions(ax, fit, limits, shaded=index == 0, linestyle=style, label=_escaped(name))
        elif not np.any(fit.coef):  # A lasso has left no slope, so all points get one label.
            ax.plot([], [], color=f"C{index}", linestyle=style, label=_escaped(f"{name}: none"))
        else:
            start, end = two_points_on_boundary(fit, points)
            ax.axline(tuple(start), tuple(end), color=f"C{index}", linestyle=style, label=_escaped(name))
    _label_covariates(ax, names)
    ax.set(**limits)
    ax.legend(fontsize="small")
    return ax


def _draw_regions(ax: Axes, fit: Fit, limits: Mapping[str, tuple[float, float]], *, shaded: bool, **line: Any) -> None:
    """Draw the boundaries between a fit's classes within the `limits` of the view, and perhaps shade each region."""
    (left, right), (bottom, top) = limits.values()
    regions, lines = class_regions(fit, np.array([[left, bottom], [right, bottom], [right, top], [left, top]]))
    for label, corners in enumerate(regions):
        if shaded and len(corners):
            ax.fill(*corners.T, color=f"C{label}", alpha=0.15, linewidth=0, zorder=0)
    ax.plot(*lines.T, color="0.2", **line)
