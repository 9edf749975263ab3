"""The error of a result whose integrals are not exact, from a second set of nodes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..host.boundary import is_tracing
from ..host.warning import warn
from .base import Distribution

WARN_ABOVE = 1e-2  # Ten times what the rules aim for in many columns.


class AccuracyWarning(UserWarning):
    """Two sets of quadrature nodes gave results that differ by more than 1% of their size."""


def integration_error(
    result: Any, compiled: Distribution, compute: Callable[[Distribution], Any], opinions: int = 1
) -> Any:
    """Estimate the error of a result by computing it again on other nodes. Warn if that is over 1% of its size.

    Args:
        result: A pytree of arrays.
        compiled: The distribution at which it was computed.
        compute: Gives the same pytree at a copy of that distribution with other nodes.
        opinions: How many sets of other nodes to try.

    Returns:
        The largest absolute difference in each number, as a pytree like `result`.
    """
    others = [compute(compiled.with_other_nodes(opinion)) for opinion in range(1, 1 + opinions)]

    def largest(own: Any, *others: Any) -> Any:
        arrays: Any = jnp if isinstance(own, jax.Array) else np
        return arrays.stack([abs(other - own) for other in others]).max(0)

    error = jax.tree.map(largest, result, *others)
    if is_tracing():
        return lax.stop_gradient(error)
    size = max(np.max(np.abs(leaf), initial=0) for leaf in jax.tree.leaves(result))
    worst = np.max([np.max(leaf, initial=0) for leaf in jax.tree.leaves(error)])
    if not worst <= WARN_ABOVE * size:
        warn(
            f"The integrals are not accurate here: other nodes change the result by {worst / size:.0%} of its size. "
            "A function of x may be too sharp, a Density's scatter too far off, or robust() may have trimmed a tail.",
            AccuracyWarning,
        )
    return error
