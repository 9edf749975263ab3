"""Functions of the coefficients, with the gradients that the delta method needs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from ..analysis.fits.result import predictions
from ..estimators.losses import Link
from ..host.boundary import run
from ..numerics.pytree import Record
from ..numerics.status import FitError


def _linearised(function: Callable[[Array], Any], params: Array) -> tuple[Any, Array]:
    return function(params), jax.jacrev(lambda at: ravel_pytree(function(at))[0])(params)


def linearised(function: Callable[[Array], Any], params: np.ndarray) -> tuple[Any, np.ndarray]:
    """The value of a pytree of a function, and the gradient of each of its numbers, leaf by leaf."""
    value, slopes = run(_linearised, function, params)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((value, slopes))):
        raise FitError("The function, or its derivative, is not finite at the estimates.")
    return value, np.asarray(slopes)


class DesignRows(NamedTuple):
    """Rows of the design, with a column for each of the params."""

    X: Any
    offset: Any


class AverageChange(Record):
    """Σ weightᵢ·(P(event at `high`ᵢ) − P(event at `low`ᵢ)), as a function of the params."""

    link: Link | None
    low: DesignRows
    high: DesignRows
    weights: Array

    def __call__(self, params: Array) -> Array:
        rule = jax.numpy.append(0, params)  # An intercept is among the columns.
        low, high = (predictions(self.link, rule, *points).probabilities for points in (self.low, self.high))
        return self.weights @ (high - low)
