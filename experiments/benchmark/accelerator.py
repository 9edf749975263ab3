"""The throughput of jitted calls whose data are already on an accelerator.

There are three kinds of work: a surface, which is the second-order influence on the error rate at many points; a batch
of small fits; and one fit to many rows. Each runs in float64 and in float32, and its answers are checked against
float64 on the CPU.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxlogit as jl

from ..common import TableRow
from .timing import largest_gap, warm

_MODEL = jl.NormalModel.canonical(p=2, delta=2.0)
_CHECKED = 50  # The number of points or small fits that the CPU computes too.
_TOLERANCES = {"float64": 1e-7, "float32": 5e-3}  # For the largest error, relative to the largest value.


class Work(NamedTuple):
    """One computation whose throughput is measured.

    Attributes:
        name: What is computed, and what is counted: points, fits or rows.
        size: How many of those there are at full scale.
        goal: How many a second are aimed for, in float64 on an H100, or None.
        function: The computation. It takes the data, and returns values and statuses.
        data: A function that makes the data for a given count, which is the length of their first axis.
        separable: Whether each member of that axis has a result of its own, so that a few can be checked alone.
    """

    name: str
    size: int
    goal: float | None
    function: Callable[..., tuple[jax.Array, jax.Array]]
    data: Callable[[int], tuple[jax.Array, ...]]
    separable: bool = True


def _grid(count: int) -> tuple[jax.Array]:
    """Draw points (count, 2) uniformly from [−6, 6]²."""
    return (jax.random.uniform(jax.random.key(0), (count, 2), jnp.float32, -6, 6),)


def _rows(shape: tuple[int, ...], count: int) -> tuple[jax.Array, jax.Array]:
    """Draw normal X (count, *shape), whose last axis holds the columns, and labels that depend on the first column."""
    X = jax.random.normal(jax.random.key(0), (count, *shape), jnp.float32)
    noise = jax.random.logistic(jax.random.key(1), X.shape[:-1], jnp.float32)
    return X, X[..., 0] + noise > 0


def _surface(estimator: jl.Estimator, grid: jax.Array) -> tuple[jax.Array, jax.Array]:
    model = jax.tree.map(lambda leaf: jnp.asarray(leaf, grid.dtype), _MODEL)
    result = jl.influence(estimator, model, grid, 1, of=model.error_rate)
    return result.second, result.status


def _fit(estimator: jl.Estimator, X: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    result = jl.fit(X, y, estimator)
    return result.params, result.status


def _batch(name: str, count: int, goal: float | None) -> Work:
    """Describe a batch of small fits by the estimator of this name."""
    fits = jax.vmap(partial(_fit, getattr(jl, name)()))
    return Work(f"{name} fits of 200 x 3", count, goal, fits, partial(_rows, (200, 3)))


def _tall(name: str, n: int, p: int, goal: float | None) -> Work:
    """Describe one fit to n rows of p columns by the estimator of this name."""
    fit = partial(_fit, getattr(jl, name)())
    return Work(f"{name} fit, rows of {p} columns", n, goal, fit, partial(_rows, (p,)), separable=False)


WORK = [
    Work("ml surface, points", 10**8, 3e10, partial(_surface, jl.ml()), _grid),
    Work("wby surface, points", 10**8, 1e10, partial(_surface, jl.wby()), _grid),
    _batch("ml", 10**5, 1.1e7),
    _batch("wby", 10**4, 2e5),
    _batch("robust", 10**4, None),
    _tall("ml", 10**7, 50, 10**7 / 0.03),
    _tall("robust", 10**7, 10, None),
]


def _check(work: Work, data: list[jax.Array], values: jax.Array, dtype: str) -> str:
    """Say whether the accelerator's values agree with those that the CPU computes in float64."""
    if work.separable:
        values = values[:_CHECKED]
        data = [array[:_CHECKED] for array in data]
    with jax.default_device("cpu"):
        in_float64 = [np.asarray(array, float) for array in data]
        reference, _ = jax.jit(work.function)(*in_float64)
    return largest_gap(values, np.asarray(reference), _TOLERANCES[dtype])


def _measure(work: Work, count: int, dtype: str) -> TableRow:
    """Time the work on `count` points, fits or rows in one precision."""
    data = [array.astype(dtype) for array in work.data(count)]
    timer = warm(partial(jax.jit(work.function), *data))
    seconds, (values, statuses) = timer()
    return {
        "work": work.name,
        "dtype": str(values.dtype),
        "count": count,
        "ms": 1e3 * seconds,
        "per second": count / seconds,
        "H100 goal": work.goal if work.goal and dtype == "float64" else "",
        "failed": int(np.count_nonzero(statuses)),
        "answers": _check(work, data, values, dtype),
    }


def throughput(scale: float = 1, works: list[Work] = WORK) -> list[TableRow]:
    """Measure each piece of work in both precisions. A `scale` below 1 shrinks the work, and lets it run on a CPU."""
    if jax.default_backend() == "cpu" and scale == 1:
        print("No accelerator: its rows are unmeasured.")
        return []
    rows = []
    with jax.enable_x64(True):
        for work in works:
            count = max(int(work.size * scale), _CHECKED)
            rows += [_measure(work, count, dtype) for dtype in _TOLERANCES]
    return rows
