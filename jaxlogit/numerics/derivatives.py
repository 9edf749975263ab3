"""Whole arrays of derivatives, in bounded memory and from small programs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_AT_ONCE = 32  # Directions. Each holds a copy of the function's intermediate arrays.


def jacobian(function: Callable[[Array], Array], point: Array, *, lean: bool = False) -> Array:
    """The Jacobian in forward mode: a few columns at a time when there are many, or if `lean` always one."""
    if len(point) <= 2 * _AT_ONCE and not lean:
        return jax.jacfwd(function)(point)
    basis = jnp.eye(len(point), dtype=point.dtype)
    return jnp.moveaxis(lax.map(jax.linearize(function, point)[1], basis, batch_size=None if lean else _AT_ONCE), 0, -1)


def taylor(function: Callable[[Array], Array], point: Array) -> tuple[Array, Array]:
    """The Jacobian (m, k) and the Hessians (m, k, k), from derivatives along k(k + 1)/2 lines in turn."""

    def along(direction: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda at: jax.jvp(function, (at,), (direction,))[1], (point,), (direction,))

    k, eye = len(point), np.eye(len(point), dtype=point.dtype)
    rows, columns = np.tril_indices(k)
    line = np.zeros((k, k), int)
    line[rows, columns] = line[columns, rows] = np.arange(len(rows))
    first, second = (each.T for each in lax.map(along, jnp.asarray((eye[rows] + eye[columns]) / 2)))
    own = second[:, np.diag(line)]
    return first[:, np.diag(line)], 2 * second[:, line] - (own[:, None] + own[..., None]) / 2


def preimage(function: Callable[[Array], Array], target: Array, point: Array) -> Array:
    """The point nearest to `point` that a linear `function` takes to `target`. For another, one step towards it."""
    return point + jnp.linalg.pinv(jacobian(function, point)) @ (target - function(point))
