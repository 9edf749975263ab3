"""Throughput in float64 with the data on an accelerator."""

from functools import partial

import jax
import jax.numpy as jnp

import jaxlogit as jl

from .timing import warm


def throughput(scale: float = 1) -> list[dict[str, object]]:
    """A `scale` below 1 shrinks the work, and lets it run on a CPU."""
    if jax.default_backend() == "cpu" and scale == 1:
        print("No accelerator: its rows are unmeasured.")
        return []
    key, rows, model = jax.random.key(0), list[dict[str, object]](), jl.NormalModel.canonical(p=2, delta=2.0)

    def measure(work: str, count: int, function: partial[jax.Array]) -> None:
        seconds = warm(function)().seconds
        rows.append({"work": work, "count": count, "ms": 1e3 * seconds, "per second": count / seconds})

    def data(*shape: int) -> tuple[jax.Array, jax.Array]:
        X = jax.random.normal(key, shape)
        return X, (X[..., 0] + jax.random.logistic(jax.random.fold_in(key, 1), shape[:-1]) > 0) * 1.0

    @jax.jit
    def surface(estimator: jl.Estimator, grid: jax.Array) -> jax.Array:
        return jl.influence(estimator, model, grid, 1, of=model.error_rate).second

    def params(estimator: jl.Estimator, X: jax.Array, y: jax.Array) -> jax.Array:
        return jl.fit(X, y, estimator).params

    with jax.enable_x64(True):
        for name, fits in (("ml", int(1e5 * scale)), ("wby", int(1e4 * scale))):
            estimator, points = getattr(jl, name)(), int(1e8 * scale)
            grid = jax.random.uniform(key, (points, 2), jnp.float64, -6, 6)
            measure(f"{name} surface, points", points, partial(surface, estimator, grid))
            measure(
                f"{name} fits of 200 x 3",
                fits,
                partial(jax.jit(jax.vmap(params, (None, 0, 0))), estimator, *data(fits, 200, 3)),
            )
        measure(
            "ml fit, rows of 50 columns",
            int(1e7 * scale),
            partial(jax.jit(params), jl.ml(), *data(int(1e7 * scale), 50)),
        )
    return rows
