"""Fast arithmetic on short vectors inside a function that `vmap` maps over many points.

`vmap` puts the axis of the points first, which leaves XLA inner loops of length two or three that it cannot vectorise.
The remedy is to hold a vector as a NumPy array of objects, each of which is a JAX scalar. Under `vmap`, each of those
is one long array over the points, and NumPy's `@` writes a product out as sums of such arrays. That makes the
benchmarks "ML surface" and "IF2 at a 1000-row sample" 2.1 times faster.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree


class VectorFormat:
    """A converter between pytrees and flat vectors that support `@` and `+`.

    Attributes:
        short: If true, a vector is a NumPy array of separate JAX scalars. If not, it is a plain JAX array. The first
            form puts every single product into the program, so it suits only a few entries.
    """

    def __init__(self, short: bool) -> None:
        self.short = short

    def vector(self, tree: Any) -> Any:
        """Return all the numbers of a pytree as one vector."""
        if not self.short:
            flat, _ = ravel_pytree(tree)
            return flat
        entries = [leaf[index] for leaf in jax.tree.leaves(tree) for index in np.ndindex(leaf.shape)]
        return np.fromiter(entries, object, len(entries))

    def matrix(self, array: Array) -> Any:
        """Return an array in the same format as the vectors, with its shape kept."""
        return self.vector(array).reshape(array.shape)

    def tree(self, vector: Any, like: Any) -> Any:
        """Turn a vector back into a pytree with the structure and the shapes of `like`."""
        if not self.short:
            _, unravel = ravel_pytree(like)
            return unravel(vector)
        entries = iter(vector)

        def next_leaf(template: Array) -> Array:
            own_entries = [next(entries) for _ in range(template.size)]
            return jnp.stack(own_entries).reshape(template.shape)

        return jax.tree.map(next_leaf, like)
