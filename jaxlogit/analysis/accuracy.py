"""The error of a result whose integrals are not exact, from a second set of nodes."""

from typing import Any

import jax
import numpy as np
from jax import lax

from ..host.boundary import tracing
from ..host.warning import warn

WARN_ABOVE = 1e-2  # Ten times what the rules aim for in many columns.


class AccuracyWarning(UserWarning):
    """Two sets of quadrature nodes gave results that differ by more than 1% of their size."""


def disagreement(result: Any, second: Any) -> Any:
    """The absolute differences between two pytrees of results."""
    error = jax.tree.map(lambda a, b: abs(a - b), result, second)
    if tracing():
        return lax.stop_gradient(error)
    size = max(np.max(np.abs(leaf), initial=0) for leaf in jax.tree.leaves(result))
    worst = np.max([np.max(leaf, initial=0) for leaf in jax.tree.leaves(error)])
    if not worst <= WARN_ABOVE * size:
        warn(
            f"The integrals are not accurate here: other nodes change the result by {worst / size:.0%} of its size. "
            "See its .error. A function of x may be too sharp, or a Density's scatter too far off.",
            AccuracyWarning,
        )
    return error
