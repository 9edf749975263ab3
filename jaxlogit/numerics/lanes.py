"""`vmap` for functions of tiny arrays, in which every scalar becomes one long vector: a lane.

`vmap` puts the batch axis first, which leaves XLA inner loops of length two or three that it cannot
vectorise, and concatenations that it will not fuse. Here slicing and stacking happen while tracing,
on object arrays of lanes, so that only plain arithmetic on vectors is compiled.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Literal

_ELEMENTWISE = frozenset(
    "abs add add_any and convert_element_type div eq exp ge gt integer_pow le log log1p lt max min mul ne neg not "  # noqa: SIM905
    "or rsqrt select_n sqrt square stop_gradient sub".split()
)


def _broadcast_in_dim(a: np.ndarray, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, a.shape, strict=True))
    return np.broadcast_to(a.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(a: np.ndarray, *, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    index: Any = (*map(slice, start_indices, limit_indices, strides or [1] * a.ndim), ...)
    return a[index]


def _pad(a: np.ndarray, value: np.ndarray, *, padding_config: Any) -> np.ndarray:
    widths = list(zip(padding_config, a.shape, strict=True))
    result = np.broadcast_to(value, [low + n + high for (low, high, _), n in widths]).copy()
    result[tuple(slice(low, low + n) for (low, _, _), n in widths)] = a
    return result


def _reduce_sum(a: np.ndarray, *, axes: Any, **_: Any) -> np.ndarray:
    return np.add.reduce(a, tuple(axes), keepdims=True).squeeze(tuple(axes))


_RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "pad": _pad,
    "reduce_sum": _reduce_sum,
    "reshape": lambda a, *, new_sizes, dimensions, **_: a.transpose(dimensions or range(a.ndim)).reshape(new_sizes),
    "slice": _slice,
    "split": lambda a, *, sizes, axis: np.split(a, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda a, *, dimensions: a.squeeze(tuple(dimensions)),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "transpose": lambda a, *, permutation: a.transpose(permutation),
}


def _is_lanes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _boxed(elements: Sequence[Any], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


class _Batch:
    """Evaluates a jaxpr. A value is an ordinary array if all points share it, and lanes if not."""

    def __init__(self, n: int) -> None:
        self.n, self.scalars = n, dict[int, tuple[Any, np.ndarray]]()

    def split(self, batched: Array) -> np.ndarray:
        return _boxed(jnp.unstack(batched.reshape(self.n, batched.size // self.n), axis=1), batched.shape[1:])

    def join(self, value: Any) -> Array:
        if not _is_lanes(value):
            return jnp.broadcast_to(value, (self.n, *jnp.shape(value)))
        return jnp.stack([jnp.broadcast_to(lane, (self.n,)) for lane in value.flat], 1).reshape(self.n, *value.shape)

    def lanes(self, value: Any) -> np.ndarray:
        if _is_lanes(value):
            return value
        if id(value) not in self.scalars:
            elements = [value] if np.ndim(value) == 0 else jnp.unstack(jnp.ravel(value))
            self.scalars[id(value)] = value, _boxed(elements, np.shape(value))
        return self.scalars[id(value)][1]

    def run(self, closed: Any, args: Sequence[Any]) -> list[Any]:
        jaxpr = closed.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))

        def read(variables: Sequence[Any]) -> list[Any]:
            return [v.val if isinstance(v, Literal) else values[v] for v in variables]

        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, self.apply(equation, read(equation.invars)), strict=True))
        return read(jaxpr.outvars)

    def apply(self, equation: JaxprEqn, args: list[Any]) -> Sequence[Any]:
        primitive, params = equation.primitive, equation.params

        def bind(*args: Any) -> Sequence[Any]:
            result = primitive.bind(*args, **primitive.get_bind_params(params))
            return result if primitive.multiple_results else [result]

        def one_lane(*lanes: Any) -> Array:
            return bind(*(jnp.broadcast_arrays(*lanes) if primitive.name == "select_n" else lanes))[0]

        if not any(map(_is_lanes, args)):
            return bind(*args)
        if primitive.name == "jit":
            return self.run(params["jaxpr"], args)
        if primitive.name in _ELEMENTWISE:
            cells = np.broadcast(*map(self.lanes, args))
            return [_boxed([one_lane(*cell) for cell in cells], cells.shape)]
        plain_padding = all(low >= 0 and high >= 0 and not gap for low, high, gap in params.get("padding_config", ()))
        if primitive.name in _RULES and plain_padding:
            result = _RULES[primitive.name](*map(self.lanes, args), **params)
            return result if primitive.multiple_results else [result]
        axes = [0 if _is_lanes(arg) else None for arg in args]
        results = jax.vmap(bind, axes)(*(self.join(arg) if _is_lanes(arg) else arg for arg in args))
        return [self.split(result) for result in results]


def vmap_lanes(function: Callable[..., Any], *args: Any) -> Any:
    """`jax.vmap(function)(*args)`. The time to trace it grows with the number of scalars in `function`."""
    leaves = jax.tree.leaves(args)
    point = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), args)
    (closed, shapes), batch = jax.make_jaxpr(function, return_shape=True)(*point), _Batch(len(leaves[0]))
    results = batch.run(closed, [batch.split(leaf) for leaf in leaves])
    return jax.tree.unflatten(jax.tree.structure(shapes), map(batch.join, results))
