"""What the experiments share: their settings, their output, and fits to many simulated data sets.

Each experiment is a function that takes a `Run` and writes its pictures and tables through it. A replication is one
simulated data set. A fit that fails inside `jax.vmap` is NaN, so the summaries here count NaN as a failed fit.
"""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import jaxlogit as jl

type TableRow = dict[str, object]  # The cells of one row of a table, by the heading of their column.


class Run(NamedTuple):
    """The settings of one run of an experiment.

    Attributes:
        out: The folder to write to.
        seed: The seed of the simulations.
        replications: The number of data sets in each simulation, or None for the experiment's own number.
        only: A regular expression that chooses the rows of the benchmark by name.
    """

    out: Path
    seed: int = 0
    replications: int | None = None
    only: str = ""

    def rng(self) -> np.random.Generator:
        """Return a new generator that starts from the seed."""
        return np.random.default_rng(self.seed)

    def save(self, figure: Figure, name: str) -> None:
        """Write a figure to `name`.png."""
        figure.savefig(self.out / f"{name}.png", dpi=130)
        print(f"wrote {self.out / name}.png")

    def table(self, name: str, rows: Sequence[dict[str, Any]]) -> None:
        """Write a table to `name`.csv, and print it. Every row must have the same keys in the same order."""
        headings = list(rows[0])
        lines = [headings]
        for row in rows:
            lines.append([_format_cell(value) for value in row.values()])
        with (self.out / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(lines)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            cells = [cell.ljust(width) for cell, width in zip(line, widths, strict=True)]
            print("  ".join(cells).rstrip())
        print(f"wrote {self.out / name}.csv")


def _format_cell(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def panels(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (4.2, 3.3), **options: Any
) -> tuple[Figure, Any]:
    """Make a figure with a grid of panels.

    Args:
        rows: The number of rows of the grid.
        columns: The number of its columns.
        size: The width and height of one panel, in inches.
        **options: Further arguments of `Figure.subplots`.

    Returns:
        The figure, and a flat array of its axes, row by row.
    """
    width, height = size
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    return figure, axes.ravel()


def replicate(function: Callable[..., Any], *arrays: Any, label: str, batch: int = 20) -> Any:
    """Compute `jax.vmap(function)(*arrays)` in float64, one batch at a time.

    Args:
        function: A JAX function of one replication's arrays, which returns a pytree.
        *arrays: NumPy arrays whose first axis runs over the replications.
        label: The name of the progress bar.
        batch: The number of replications in one compiled call.

    Returns:
        That pytree, of NumPy arrays whose first axis runs over the replications.
    """
    compiled = jax.jit(jax.vmap(function))
    count = len(arrays[0])
    batch = min(batch, count)
    results = []
    with jax.enable_x64(True):
        for start in tqdm(range(0, count, batch), label, leave=False, delay=1, disable=None):
            # The last batch is filled up with the first replications, so that only one shape is compiled.
            members = np.arange(start, start + batch) % count
            result = compiled(*(array[members] for array in arrays))
            results.append(jax.device_get(result))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def fit_all(
    estimator: jl.Estimator, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None, *, label: str
) -> np.ndarray:
    """Fit every data set in X (..., n, p) and y (..., n), and return the params (..., p + 1), NaN where a fit fails."""

    def params_of_one(X: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
        return jl.fit(X, y, estimator, weights=weights).params

    if weights is None:
        weights = np.ones(y.shape)
    batch_shape = y.shape[:-1]
    with_one_batch_axis = [array.reshape(-1, *array.shape[len(batch_shape) :]) for array in (X, y, weights)]
    params = replicate(params_of_one, *with_one_batch_axis, label=label)
    return params.reshape(*batch_shape, -1)


class SimulatedMean(NamedTuple):
    """A mean over the replications whose fit exists, its standard error, and the number of the other replications."""

    mean: float
    std_error: float
    failed: int


def mean_of_fits(values: np.ndarray) -> SimulatedMean:
    """Average one value for each replication, leaving out the NaN of failed fits."""
    good = values[~np.isnan(values)]
    std_error = good.std(ddof=1) / np.sqrt(len(good))
    return SimulatedMean(float(good.mean()), float(std_error), failed=len(values) - len(good))


def logistic_labels(rng: np.random.Generator, scores: np.ndarray) -> np.ndarray:
    """Draw labels, 0.0 or 1.0, whose log odds of being 1 are the scores."""
    return (scores + rng.logistic(size=scores.shape) > 0).astype(float)
