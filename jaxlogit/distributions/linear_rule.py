"""What the params of a linear rule say about a point: its scores, the chance of each class, and the likeliest one.

The params of two classes are a vector (p + 1,), the intercept and then the slopes. They give a point one score, the log
odds of class 1 against class 0. The params of K > 2 classes are a matrix (K − 1, p + 1), with such a vector for each
later class against class 0, the *reference*. They give a point K − 1 scores, which lie along a last axis.
"""

import jax.numpy as jnp
from jax import Array

from ..numerics.special import sigmoids, softmax


def score_shape(class_count: int) -> tuple[int, ...]:
    """Return the shape of one point's scores, which is also that of the params without their last axis."""
    return () if class_count == 2 else (class_count - 1,)


def params_shape(class_count: int, p: int) -> tuple[int, ...]:
    """Return the shape of the params of a linear rule in p columns."""
    return *score_shape(class_count), p + 1


def describe_params(class_count: int, p: int) -> str:
    """Say what the params of a linear rule in p columns hold, for a message."""
    if class_count == 2:
        return f"an intercept and {p} slopes"
    return f"an intercept and {p} slopes for each class but the first, in the shape {params_shape(class_count, p)}"


def linear_scores(params: Array, X: Array) -> Array:
    """Return the scores of the points X (..., p)."""
    return params[..., 0] + X @ params[..., 1:].T


def with_reference(scores: Array, class_count: int) -> Array:
    """Return a score for every class, along a new first axis of length K. That of the reference is zero."""
    later_classes = scores[None] if class_count == 2 else jnp.moveaxis(scores, -1, 0)
    return jnp.concatenate([jnp.zeros_like(later_classes[:1]), later_classes])


def class_chances(log_odds: Array, class_count: int) -> Array:
    """Return the probability of each class, along a new first axis, given the log odds against the reference."""
    if class_count == 2:
        event, other = sigmoids(log_odds)
        return jnp.stack([other, event])
    return softmax(with_reference(log_odds, class_count)).chances


def predicted_class(scores: Array, class_count: int) -> Array:
    """Return the class with the highest score, as an integer. Of several, it is the first."""
    if class_count == 2:
        return (scores > 0).astype(jnp.int32)
    return with_reference(scores, class_count).argmax(0).astype(jnp.int32)
