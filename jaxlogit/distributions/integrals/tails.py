"""Telling an integral that exists from one that only the end of the nodes makes finite."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ...numerics.linalg import epsilon
from ...numerics.status import Status, require
from ..design import Design
from ..rows import Rows


def tails_status(total: Callable[[Rows], Array], nodes: Rows, design: Design) -> Array:
    """A failure if the last quarter of the nodes' range, on a logarithmic scale, still adds to `total`.

    The two sides of a plane are summed apart, so that the tails of a symmetric law cannot cancel.
    """
    z, eps = design.standardised(nodes.X), epsilon(nodes.X)
    far, side = jnp.abs(z).max(1) > eps**-0.8, z @ jnp.sqrt(jnp.arange(1, z.shape[1] + 1, dtype=z.dtype)) > 0
    parts = jax.vmap(lambda mask: total(nodes.scaled(mask)))(
        jnp.stack([far & side, far & ~side, ~far & side, ~far & ~side])
    )
    outer, inner = jnp.abs(parts).reshape(2, 2, -1).sum(1)
    # What lies beyond the nodes is then below 1e-5 of the whole.
    return require(~(outer > eps**0.25 * inner + eps).any(), Status.DIVERGENT)
