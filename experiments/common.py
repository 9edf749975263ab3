"""What the experiments share: output, seeds, and batches of replications."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import jaxlogit as jl


class Run(NamedTuple):
    out: Path
    seed: int = 0
    replications: int | None = None
    only: str = ""

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def save(self, figure: Figure, name: str) -> None:
        figure.savefig(self.out / f"{name}.png", dpi=130)
        print(f"wrote {self.out / name}.png")

    def table(self, name: str, rows: Sequence[dict[str, Any]]) -> None:
        cells = [[f"{v:.5g}" if isinstance(v, float) else str(v) for v in row.values()] for row in rows]
        lines = [list(rows[0]), *cells]
        with (self.out / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(lines)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
        print(f"wrote {self.out / name}.csv")


def panels(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (4.2, 3.3), **options: Any
) -> tuple[Figure, Any]:
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def replicate(function: Callable[..., Any], *arrays: Any, label: str, batch: int = 20) -> Any:
    """`vmap(function)` in float64 over the leading axes, a batch at a time, with a progress bar."""
    compiled, count, results = jax.jit(jax.vmap(function)), len(arrays[0]), []
    batch = min(batch, count)
    with jax.enable_x64(True):
        for start in tqdm(range(0, count, batch), label, leave=False, delay=1, disable=None):
            members = np.arange(start, start + batch) % count  # Wrapping round keeps one shape.
            results.append(jax.device_get(compiled(*(array[members] for array in arrays))))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def fit_all(
    estimator: jl.Estimator, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None, *, label: str
) -> np.ndarray:
    """The params of every data set in X (..., n, p); NaN where a fit fails."""
    weights = np.ones(y.shape) if weights is None else weights
    flat = (array.reshape(-1, *array.shape[y.ndim - 1 :]) for array in (X, y, weights))
    params = replicate(lambda X, y, w: jl.fit(X, y, estimator, weights=w).params, *flat, label=label)
    return params.reshape(*y.shape[:-1], -1)


def mean_of_fits(values: np.ndarray) -> tuple[float, float, int]:
    """The mean over the fits that exist, its standard error, and the number that failed."""
    good = values[~np.isnan(values)]
    return float(good.mean()), float(good.std(ddof=1) / np.sqrt(len(good))), len(values) - len(good)


def logistic_labels(rng: np.random.Generator, scores: np.ndarray) -> np.ndarray:
    return (scores + rng.logistic(size=scores.shape) > 0).astype(float)
