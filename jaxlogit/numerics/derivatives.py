"""Whole arrays of derivatives, in bounded memory and from small programs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_AT_ONCE = 32  # Directions. Each holds a copy of the function's intermediate arrays.


def jacobian(function: Callable[[Array], Array], point: Array, *, low_memory: bool = False) -> Array:
    """The Jacobian in forward mode: a few columns at a time when there are many, or if `low_memory` always one."""
    if len(point) <= 2 * _AT_ONCE and not low_memory:
        return jax.jacfwd(function)(point)
    basis = jnp.eye(len(point), dtype=point.dtype)
    return jnp.moveaxis(
        lax.map(jax.linearize(function, point)[1], basis, batch_size=None if low_memory else _AT_ONCE), 0, -1
    )


def taylor(function: Callable[[Array], Array], point: Array) -> tuple[Array, Array]:
    """The Jacobian (m, k) and the Hessians (m, k, k), from the k(k + 1)/2 pairs of axes in turn."""

    def along(pair: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda at: jax.jvp(function, (at,), (pair[0],))[1], (point,), (pair[1],))

    k, eye = len(point), np.eye(len(point), dtype=point.dtype)
    rows, columns = np.tril_indices(k)
    turn = np.zeros((k, k), int)
    turn[rows, columns] = turn[columns, rows] = np.arange(len(rows))
    first, second = (each.T for each in lax.map(along, jnp.asarray(eye[np.column_stack([rows, columns])])))
    return first[:, np.diag(turn)], second[:, turn]


def preimage(function: Callable[[Array], Array], target: Array, point: Array) -> Array:
    """The point nearest to `point` that a linear `function` takes to `target`. For another, one step towards it."""
    return point + jnp.linalg.pinv(jacobian(function, point)) @ (target - function(point))
