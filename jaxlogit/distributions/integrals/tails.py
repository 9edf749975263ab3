"""A test of whether an integral exists under a heavy-tailed law.

A quadrature rule ends somewhere, so its sum is finite even if the integral is not. For a heavy-tailed law the nodes
reach about ε^−1.1 spreads from the centre, where ε is the machine precision. The integral counts as divergent if the
farthest of them still add noticeably to the sum.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ...numerics.linalg import epsilon
from ...numerics.status import Status, require
from ..design import Design
from ..rows import Rows


def tails_status(total: Callable[[Rows], Array], nodes: Rows, design: Design) -> Array:
    """Return `Status.DIVERGENT` if the last quarter of the nodes' range, on a logarithmic scale, adds to the sum.

    Args:
        total: Gives the weighted sum of the integrand over any rows.
        nodes: The nodes of the rule.
        design: The centre and scale of each column, by which a node counts as far.
    """
    z = design.standardised(nodes.X)
    eps = epsilon(nodes.X)
    far = jnp.abs(z).max(1) > eps**-0.8

    # The two sides of an oblique plane are summed apart, so that the tails of a symmetric law cannot cancel.
    above = z @ jnp.sqrt(jnp.arange(1, z.shape[1] + 1, dtype=z.dtype)) > 0
    regions = jnp.stack([far & above, far & ~above, ~far & above, ~far & ~above])
    sums = jax.vmap(lambda region: total(nodes.scaled(region)))(regions)
    far_size, near_size = jnp.abs(sums).reshape(2, 2, -1).sum(1)

    # If this test is passed, what lies beyond the nodes is below 1e-5 of the whole.
    diverges = (far_size > eps**0.25 * near_size + eps).any()
    return require(~diverges, Status.DIVERGENT)
