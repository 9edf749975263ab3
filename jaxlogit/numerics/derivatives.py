"""Jacobians and Hessians of a function of a vector, in bounded memory and from programs that compile quickly.

Throughout, the function takes a point of length k, and returns m values.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .blocks import differentiated_along

_DIRECTIONS_AT_ONCE = 32  # Each direction holds its own copy of the function's intermediate arrays.


def jacobian(function: Callable[[Array], Array], point: Array, *, low_memory: bool = False) -> Array:
    """Return the Jacobian (m, k) of `function` at `point`, as `value_and_jacobian` does."""
    return value_and_jacobian(function, point, low_memory=low_memory)[1]


def value_and_jacobian(
    function: Callable[[Array], Array], point: Array, *, low_memory: bool = False
) -> tuple[Array, Array]:
    """Return the value (m,) of `function` at `point`, and its Jacobian (m, k) in forward mode.

    If there are many columns, they are computed a few at a time. With `low_memory`, they are always computed one by
    one.
    """

    def with_copy_of_value(at: Array) -> tuple[Array, Array]:
        value = function(at)
        return value, value  # `jacfwd` differentiates the first, and hands the second back.

    if len(point) <= 2 * _DIRECTIONS_AT_ONCE and not low_memory:
        with differentiated_along(len(point)):
            matrix, value = jax.jacfwd(with_copy_of_value, has_aux=True)(point)
        return value, matrix
    axes = jnp.eye(len(point), dtype=point.dtype)
    with differentiated_along(1 if low_memory else _DIRECTIONS_AT_ONCE):
        value, derivative_along = jax.linearize(function, point)
    columns = lax.map(derivative_along, axes, batch_size=None if low_memory else _DIRECTIONS_AT_ONCE)
    return value, jnp.moveaxis(columns, 0, -1)


def jacobian_and_hessians(function: Callable[[Array], Array], point: Array) -> tuple[Array, Array]:
    """Return the Jacobian (m, k) and the Hessians (m, k, k) of `function` at `point`.

    One loop visits the k(k + 1)/2 pairs of axes, so the program holds only one second derivative of the function.
    """

    def derivatives_along(pair: Array) -> tuple[Array, Array]:
        """Return the derivative along the first of two directions, and the mixed derivative along both."""

        def first_derivative(at: Array) -> Array:
            return jax.jvp(function, (at,), (pair[0],))[1]

        return jax.jvp(first_derivative, (point,), (pair[1],))

    k = len(point)
    rows, columns = np.tril_indices(k)
    axes = np.eye(k, dtype=point.dtype)
    pairs = jnp.asarray(axes[np.column_stack([rows, columns])])  # (k(k + 1)/2, 2, k)
    first, second = lax.map(derivatives_along, pairs)

    pair_index = np.zeros((k, k), int)  # The position in `pairs` of the axes i and j, in either order.
    pair_index[rows, columns] = np.arange(len(rows))
    pair_index[columns, rows] = np.arange(len(rows))
    return first.T[:, np.diag(pair_index)], second.T[:, pair_index]


def preimage(function: Callable[[Array], Array], target: Array, point: Array) -> Array:
    """Return the point nearest to `point` that a linear or affine `function` takes to `target`.

    For any other function, the result is one Gauss-Newton step towards such a point.
    """
    return point + jnp.linalg.pinv(jacobian(function, point)) @ (target - function(point))
