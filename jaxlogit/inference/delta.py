"""Functions of the coefficients, with the gradients that the delta method needs.

The delta method takes the variance of f(params) to be gᵀVg, where g is the gradient of f at the estimates and V is the
covariance of the params. This file supplies f and g, and `Estimates.wald_columns` does the rest.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from ..analysis.fits.result import predictions
from ..distributions.linear_rule import score_shape
from ..estimators.losses import Link
from ..host.boundary import run
from ..numerics.pytree import Record, static
from ..numerics.status import FitError


def _value_and_gradients(function: Callable[[Array], Any], params: Array) -> tuple[Any, Array]:
    def flattened(at: Array) -> Array:
        return ravel_pytree(function(at))[0]

    return function(params), jax.jacrev(flattened)(params)


def value_and_gradients(function: Callable[[Array], Any], params: np.ndarray) -> tuple[Any, np.ndarray]:
    """Evaluate and differentiate a JAX function at the params (k,).

    Returns:
        The value, which may be any pytree; and the gradients (m, k) of its m numbers, taken leaf by leaf.

    Raises:
        FitError: If the value or a gradient is not finite.
    """
    value, gradients = run(_value_and_gradients, function, params)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((value, gradients))):
        raise FitError("The function, or its derivative, is not finite at the estimates.")
    return value, np.asarray(gradients)


class DesignRows(NamedTuple):
    """Rows of a design matrix, with their offsets.

    Attributes:
        X: The rows (n, k), with a column for each param. An intercept has its column of ones.
        offset: The offset (n,) of each row, or None.
    """

    X: Any
    offset: Any


class AverageChange(Record):
    """The average change in the probability of the event between two versions of the rows, as a function of the params.

    It is Σ weightᵢ·(P(event at highᵢ) − P(event at lowᵢ)), and every marginal effect has this form. With K > 2
    classes it is a vector (K,), with each class in turn as the event.

    Attributes:
        link: The fit's link, or None for the logistic one.
        low: The rows before the change.
        high: The same rows after it.
        weights: The weight (n,) of each row. For a slope, it is already divided by the length of the step.
        class_count: The number of classes.
    """

    link: Link | None
    low: DesignRows
    high: DesignRows
    weights: Array
    class_count: int = static()

    def __call__(self, params: Array) -> Array:
        # `predictions` expects an intercept first. Here any intercept is among the columns, so that one is zero.
        slopes = params.reshape(*score_shape(self.class_count), -1)
        intercept_and_slopes = jnp.insert(slopes, 0, 0, axis=-1)
        low, high = (
            predictions(self.link, intercept_and_slopes, rows.X, rows.offset, self.class_count).probabilities
            for rows in (self.low, self.high)
        )
        return self.weights @ (high - low)
