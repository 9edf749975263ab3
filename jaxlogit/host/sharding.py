"""Running a function on arrays that are sharded over a mesh with explicit axes.

On such a mesh, JAX wants to be told the sharding of each operation whose result is ambiguous, and the package's kernels
do not say. So they run with the axes switched to automatic, where the compiler places the work, and only the shardings
of their results are stated.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


def automatically_sharded[T](function: Callable[..., T], *args: Any) -> T:
    """Return `function(*args)`, computed with automatic sharding if any argument is on a mesh with explicit axes.

    The largest sharded argument is taken to be the data. A result whose leading axes have the same lengths as the
    data's is sharded alike along them, so a result for each row stays with its row. All else is replicated.
    """
    leaves = jax.tree.leaves(args)
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in leaves)
    explicit_meshes = [mesh for mesh in meshes if mesh.explicit_axes]
    if not explicit_meshes:
        return function(*args)
    mesh = explicit_meshes[0]

    def sharded_then_size(leaf: jax.Array) -> tuple[bool, int]:
        return any(jax.typeof(leaf).sharding.spec), leaf.size

    data = max(leaves, key=sharded_then_size)
    data_spec = jax.typeof(data).sharding.spec

    def sharding_for(result: jax.ShapeDtypeStruct) -> NamedSharding:
        spec = []
        for length, data_length, mesh_axis in zip(result.shape, data.shape, data_spec, strict=False):
            if length != data_length:
                break
            spec.append(mesh_axis)
        return NamedSharding(mesh, PartitionSpec(*spec))

    with jax.sharding.use_abstract_mesh(mesh):
        # The shapes of the results are not known yet, so they are found from a version that replicates them all.
        replicated = jax.sharding.auto_axes(function, out_sharding=NamedSharding(mesh, PartitionSpec()))
        shardings = jax.tree.map(sharding_for, jax.eval_shape(replicated, *args))
        return jax.sharding.auto_axes(function, out_sharding=shardings)(*args)
