"""Letting the compiler place the work when a mesh has explicit axes."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


def automatically_sharded[T](function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, in which per-row results follow the rows."""
    leaves = jax.tree.leaves(args)
    meshes = [mesh for leaf in leaves if (mesh := jax.typeof(leaf).sharding.mesh).explicit_axes]
    if not meshes:
        return function(*args)
    largest = max(leaves, key=lambda leaf: (any(jax.typeof(leaf).sharding.spec), leaf.size))
    spec = jax.typeof(largest).sharding.spec

    def placed(result: Any) -> NamedSharding:
        shared = itertools.takewhile(
            lambda axis: axis[0] == axis[1], zip(result.shape, largest.shape, spec, strict=False)
        )
        return NamedSharding(meshes[0], PartitionSpec(*(axis[2] for axis in shared)))

    with jax.sharding.use_abstract_mesh(meshes[0]):
        replicated = jax.sharding.auto_axes(function, out_sharding=NamedSharding(meshes[0], PartitionSpec()))
        shardings = jax.tree.map(placed, jax.eval_shape(replicated, *args))
        return jax.sharding.auto_axes(function, out_sharding=shardings)(*args)
