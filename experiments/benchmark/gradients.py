"""The comparisons of gradients through a fit, beside the few lines that do the same with optimistix.

The work is a jitted gradient of a validation loss, in the ridge and in the training rows X. It is in float64, on arrays
that are on the device already.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxlogit as jl

from .timing import Case, Timed, Timer, Timers, data, in_x64, largest_gap, warm

type Fitter = Callable[[Array, Array, Array, Array | None], Array]  # From the ridge, X, y and a start to the params.

_RIDGE = 0.01
_LOOP_STEPS = 20
_LOG_RIDGE_STEP = 0.02  # What an optimiser typically moves a hyperparameter by in one step.


def _row_loss(params: Array, x: Array, y: Array) -> Array:
    """Return the logistic loss of one row x (p,), or of each of the rows (n, p)."""
    score = params[0] + x @ params[1:]
    return jnp.logaddexp(0, score) - y * score


def _penalty(params: Array, ridge: Array) -> Array:
    return ridge * (params[1:] ** 2).sum() / 2


def _optimistix(ridge: Array, X: Array, y: Array, start: Array | None) -> Array:
    import optimistix

    def objective(params: Array, arguments: tuple[Array, Array]) -> Array:
        ridge, X = arguments
        return _row_loss(params, X, y).mean() + _penalty(params, ridge)

    solver: Any = optimistix.Newton(rtol=1e-8, atol=1e-8)
    first = jnp.zeros(X.shape[1] + 1) if start is None else start
    return optimistix.root_find(jax.grad(objective), solver, first, (ridge, X), throw=False).value


def _named(name: str, ridge: Array, X: Array, y: Array, start: Array | None) -> Array:
    return jl.fit(X, y, getattr(jl, name)(ridge=ridge), init=start).params


def _own(ridge: Array, X: Array, y: Array, start: Array | None) -> Array:
    def loss(params: Array, x: Array, y: Array) -> Array:
        return _row_loss(params, x, y) + _penalty(params, ridge)

    return jl.fit(X, y, jl.from_objective(loss, jnp.zeros(X.shape[1] + 1)), init=start).params


FITTERS: dict[str, Fitter] = {"from_objective": _own} | {
    name: partial(_named, name) for name in ("ml", "robust", "wby")
}


def _gradient(fitter: Fitter, ridge: Array, arrays: tuple[Array, ...], start: Array | None = None) -> Any:
    """Return the gradient of the validation loss in the ridge and in X, and the params."""
    X, y, validation_X, validation_y = arrays

    def validation_loss(ridge: Array, X: Array) -> tuple[Array, Array]:
        params = fitter(ridge, X, y, start)
        return _row_loss(params, validation_X, validation_y).mean(), params

    return jax.grad(validation_loss, argnums=(0, 1), has_aux=True)(ridge, X)


def one_gradient(fitter: Fitter, ridge: Array, arrays: tuple[Array, ...]) -> Array:
    """Fit from a cold start, and return the gradient in X with that in the ridge added to it."""
    (in_ridge, in_X), _ = _gradient(fitter, ridge, arrays)
    return in_X + in_ridge * ridge


def training_loop(fitter: Fitter, ridge: Array, arrays: tuple[Array, ...]) -> Array:
    """Take gradients along a slowly changing ridge, each fit starting from the last. Return those in the ridge."""

    def step(start: Array, ridge: Array) -> tuple[Array, Array]:
        (in_ridge, _), params = _gradient(fitter, ridge, arrays, start)
        return params, in_ridge

    ridges = ridge * np.exp(_LOG_RIDGE_STEP * np.arange(_LOOP_STEPS))
    return lax.scan(step, jnp.zeros(arrays[0].shape[1] + 1), ridges)[1]


def _timers(work: Callable[..., Array], name: str, n: int, p: int) -> Timers:
    """Time the work with one of our estimators, and with optimistix's ML. A third as many rows validate."""
    X, y = data(n + n // 3, p)

    def timer_of(fitter: Fitter) -> Timer:
        def timer() -> Timed:
            arguments = jax.device_put((np.float64(_RIDGE), (X[:n], y[:n], X[n:], y[n:])))
            return warm(partial(jax.jit(partial(work, fitter)), *arguments))()

        return in_x64(timer)

    return timer_of(FITTERS[name]), {"optimistix's ML": timer_of(_optimistix)}


def _case(title: str, work: Callable[..., Array], name: str, n: int, p: int, goal: str) -> Case:
    is_ml = name in ("ml", "from_objective")
    agreement = largest_gap if is_ml else lambda *_: ""  # A robust estimator has other answers than its peer.
    return Case(f"{title} {name}, {n} x {p}", goal, partial(_timers, work, name, n, p), agreement)


_SHAPES = [(300, 8), (2500, 40), (40_000, 15)]
_GOALS = {"ml": "2", "from_objective": "1", "robust": "", "wby": ""}

CASES = [
    *(_case("gradient through", one_gradient, name, *shape, _GOALS[name]) for name in _GOALS for shape in _SHAPES),
    *(_case("20 warm gradients through", training_loop, name, 2500, 40, _GOALS[name]) for name in _GOALS),
]
