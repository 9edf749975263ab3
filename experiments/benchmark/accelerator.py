"""Throughput with the data on an accelerator, in both precisions, checked against float64 on the CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxlogit as jl

from .timing import warm

_MODEL = jl.NormalModel.canonical(p=2, delta=2.0)
_CHECKED = 50  # Points or fits that the CPU computes too.
_TOLERANCES = {"float64": 1e-7, "float32": 5e-3}


class Work(NamedTuple):
    name: str
    size: int
    goal: float | None  # For each second, in float64 on an H100.
    function: Callable[..., tuple[jax.Array, jax.Array]]  # It gives values and statuses.
    data: Callable[[int], tuple[jax.Array, ...]]
    separable: bool = True  # Each member of the first axis has a result of its own.


def _grid(count: int) -> tuple[jax.Array]:
    return (jax.random.uniform(jax.random.key(0), (count, 2), jnp.float32, -6, 6),)


def _rows(shape: tuple[int, ...], count: int) -> tuple[jax.Array, jax.Array]:
    X = jax.random.normal(jax.random.key(0), (count, *shape), jnp.float32)
    return X, X[..., 0] + jax.random.logistic(jax.random.key(1), X.shape[:-1], jnp.float32) > 0


def _surface(estimator: jl.Estimator, grid: jax.Array) -> tuple[jax.Array, jax.Array]:
    model = jax.tree.map(lambda leaf: jnp.asarray(leaf, grid.dtype), _MODEL)
    result = jl.influence(estimator, model, grid, 1, of=model.error_rate)
    return result.second, result.status


def _fit(estimator: jl.Estimator, X: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    result = jl.fit(X, y, estimator)
    return result.params, result.status


def _batch(name: str, count: int, goal: float | None) -> Work:
    fits = jax.vmap(partial(_fit, getattr(jl, name)()))
    return Work(f"{name} fits of 200 x 3", count, goal, fits, partial(_rows, (200, 3)))


def _tall(name: str, n: int, p: int, goal: float | None) -> Work:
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


def _check(work: Work, data: list[jax.Array], values: Any, dtype: str) -> str:
    own = np.asarray(values[:_CHECKED] if work.separable else values)
    with jax.default_device("cpu"):
        part = [np.asarray(array[:_CHECKED] if work.separable else array, float) for array in data]
        reference = np.asarray(jax.jit(work.function)(*part)[0])
    gap = np.abs(own - reference).max() / np.abs(reference).max()
    return f"{'agree' if gap <= _TOLERANCES[dtype] else 'DIFFER'} ({gap:.0e})"


def _measure(work: Work, count: int, dtype: str) -> dict[str, object]:
    data = [array.astype(dtype) for array in work.data(count)]
    seconds, (values, statuses) = warm(partial(jax.jit(work.function), *data))()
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


def throughput(scale: float = 1, works: list[Work] = WORK) -> list[dict[str, object]]:
    """A `scale` below 1 shrinks the work, and lets it run on a CPU."""
    if jax.default_backend() == "cpu" and scale == 1:
        print("No accelerator: its rows are unmeasured.")
        return []
    with jax.enable_x64(True):
        return [_measure(work, max(int(work.size * scale), _CHECKED), dtype) for work in works for dtype in _TOLERANCES]
