"""An estimate of the error of a result whose integrals are not exact.

Some quadrature rules have no known bound on their error, such as those for many columns or for a user's functions. The
result is then computed again on other nodes of the same quality, and the difference is taken as its error.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..host.boundary import is_tracing
from ..host.warning import warn
from .base import Distribution

WARN_ABOVE = 1e-2  # This relative error is ten times what the rules aim for in many columns.


class AccuracyWarning(UserWarning):
    """Two sets of quadrature nodes gave results that differ by more than 1% of their size.

    It arises only at a model or a population, and never at a sample. A function of x may be too sharp for the nodes,
    the scatter of a `Density` may be far from the true one, or `robust()` may have trimmed a tail.

    Example:
        To treat such a result as a failure, turn the warning into an error:

        >>> import warnings
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> with warnings.catch_warnings(action="error", category=jaxlogit.AccuracyWarning):
        ...     print(model.error_rate(model.params).round(4))
        0.1587
    """


def integration_error(
    result: Any, compiled: Distribution, compute: Callable[[Distribution], Any], opinions: int = 1
) -> Any:
    """Estimate the error of a result by computing it again on other nodes. Warn if that is over 1% of its size.

    Under a JAX transformation there is no warning, and the error has no derivative.

    Args:
        result: A pytree of arrays.
        compiled: The distribution at which it was computed.
        compute: Gives the same pytree at a copy of that distribution with other nodes.
        opinions: How many sets of other nodes to try.

    Returns:
        The largest absolute difference in each number, as a pytree like `result`.
    """
    repeats = [compute(compiled.with_other_nodes(opinion)) for opinion in range(1, 1 + opinions)]

    def largest_difference(own: Any, *others: Any) -> Any:
        arrays: Any = jnp if isinstance(own, jax.Array) else np
        return arrays.stack([abs(other - own) for other in others]).max(0)

    error = jax.tree.map(largest_difference, result, *repeats)
    if is_tracing():
        return lax.stop_gradient(error)
    size = max(np.max(np.abs(leaf), initial=0) for leaf in jax.tree.leaves(result))
    worst = np.max([np.max(leaf, initial=0) for leaf in jax.tree.leaves(error)])
    if not worst <= WARN_ABOVE * size:  # Written so that an error of NaN warns too.
        warn(
            f"The integrals are not accurate here: other nodes change the result by {worst / size:.0%} of its size. "
            "A function of x may be too sharp, a Density's scatter too far off, or robust() may have trimmed a tail.",
            AccuracyWarning,
        )
    return error
