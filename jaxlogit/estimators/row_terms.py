"""What each row adds to the value, the gradient and the Hessian of a summed loss, at given coefficients.

`descent.py` sums these terms over the blocks of rows (see `scores.py`). `OneScore` serves two classes and any loss φ of
the score s. `ScorePerClass` serves more classes and a `MultinomialLoss`. They have the same methods.
"""

import jax
import jax.numpy as jnp
from jax import Array

from ..numerics.linalg import identity
from ..numerics.special import sigmoids, softmax
from .logistic_losses import MultinomialLoss
from .losses import Loss
from .scores import Block, ClassBlock, class_pairs, score_change

# A row of no more weight than this counts as absent. It may have a score at which the loss overflows.
NEGLIGIBLE = 1e-30
# The score of such a row is clipped to this size before a user's loss sees it.
_SAFE_SCORE = 30
# Where a loss is concave or straight, a positive curvature replaces its own. It lets a score move this far in a step.
_LONGEST_MOVE = 20


def row_terms(loss: Loss, block: Block | ClassBlock, weights: Array, coefficients: Array) -> OneScore | ScorePerClass:
    """Return the terms of a block's rows for a search, which is never differentiated in the weights."""
    if isinstance(block, Block):
        return OneScore(loss, block, weights, coefficients)
    assert isinstance(loss, MultinomialLoss)
    return ScorePerClass(loss, block, weights, coefficients)


def row_slopes(loss: Loss, block: Block | ClassBlock, weights: Array, coefficients: Array) -> Array:
    """Return the loss's derivatives in the scores, times the weights, in a form that can be differentiated further."""
    if isinstance(block, ClassBlock):
        assert isinstance(loss, MultinomialLoss)
        return weights * loss.class_slopes(softmax(block.linear(coefficients)), block.is_own, block.blur)
    scores = block.scores(coefficients)
    if not loss.monotone:
        # A user's loss may overflow at an absent row. Clipping that row's score, instead of setting it to zero, keeps
        # the derivative with respect to its weight right.
        present = jnp.abs(weights) > NEGLIGIBLE
        scores = jnp.where(present, scores, jnp.clip(scores, -_SAFE_SCORE, _SAFE_SCORE))
    return weights * loss.slope(scores, block.targets)


def information_along(block: Block | ClassBlock, weights: Array, coefficients: Array, move: Array) -> Array:
    """Return moveᵀ·I·move, where I is the rows' Fisher information at the coefficients.

    A row adds the variance of the move of its label's score, if the label is drawn with its fitted probabilities.
    """
    moves = block.linear(move)
    if isinstance(block, Block):
        event_chance, other_chance = sigmoids(block.scores(coefficients))
        return ((jnp.sqrt(weights * event_chance * other_chance) * moves) ** 2).sum()
    chances = softmax(block.linear(coefficients)).chances
    return ((jnp.sqrt(weights * chances) * (moves - (chances * moves).sum(0))) ** 2).sum()


class OneScore:
    """The terms of rows that have one score each. All arrays have shape (n,)."""

    def __init__(self, loss: Loss, block: Block, weights: Array, coefficients: Array) -> None:
        self.loss = loss
        self.block = block
        self.weights = weights
        self.linear = block.linear(coefficients)  # The scores without their offsets.
        scores = self.linear if block.offset is None else self.linear + block.offset
        self.scores = jnp.where(weights > NEGLIGIBLE, scores, 0)
        # With `loss.curvature`, XLA would compute the exponentials twice.
        ones = jnp.ones_like(self.linear)
        self.slope, self.curvature = jax.jvp(lambda s: loss.slope(s, block.targets), (self.scores,), (ones,))

    def values(self) -> Array:
        """Return φ(sᵢ, yᵢ), or 0 for a row of no weight."""
        return jnp.where(self.weights > 0, self.loss.value(self.scores, self.block.targets), 0)

    def slopes(self) -> Array:
        """Return wᵢ φ′(sᵢ, yᵢ)."""
        return self.weights * self.slope

    def curvatures(self, cautious: Array) -> Array:
        """Return wᵢ φ″(sᵢ, yᵢ). If `cautious`, φ″ is raised until the row's own Newton step φ′/φ″ is not too long."""
        # One step can throw the rows of a rare level very far. A convex loss may bring them back at once.
        longest = jnp.maximum(_LONGEST_MOVE, jnp.abs(self.scores)) if self.loss.convex else _LONGEST_MOVE
        least = jnp.abs(self.slope) / longest
        return self.weights * jnp.where(cautious, jnp.maximum(self.curvature, least), self.curvature)

    def own_curvatures(self, cautious: Array) -> Array:
        """Return the weighted second derivative of the loss in each score alone."""
        return self.curvatures(cautious)

    def slope_changes(self, cautious: Array, moves: Array) -> Array:
        """Return the derivatives of the `slopes` along these `moves` of the scores."""
        return self.curvatures(cautious) * moves

    def changes(self, step: Array) -> Array:
        """Return the fourth power of the relative change that the last `step` made to each score."""
        return jnp.where(self.weights > 0, score_change(self.scores, self.block.linear(step)) ** 4, 0)

    def may_be_misclassified(self) -> Array:
        """Return 1 for each row that, if it has weight, keeps the coefficients from proving separation. Others get 0.

        Separation rules out a minimum only for a monotone loss, so for any other loss every row counts.
        """
        on_wrong_side = (2 * self.block.y - 1) * self.linear <= 0 if self.loss.monotone else True
        doubtful = (self.weights <= NEGLIGIBLE) | on_wrong_side
        return doubtful.astype(self.linear.dtype)


class ScorePerClass:
    """The terms of rows that have a score for each of K classes."""

    def __init__(self, loss: MultinomialLoss, block: ClassBlock, weights: Array, coefficients: Array) -> None:
        self.loss = loss
        self.block = block
        self.weights = weights
        self.scores = jnp.where(weights > NEGLIGIBLE, block.linear(coefficients), 0)
        self.fitted = softmax(self.scores)
        self.slope = loss.class_slopes(self.fitted, block.is_own)

    def values(self) -> Array:
        """Return the loss (n,) of each row."""
        return self.loss.class_values(self.fitted, self.block.is_own).sum(0)

    def slopes(self) -> Array:
        """Return the weighted derivatives (K, n) of the loss in the scores."""
        return self.weights * self.slope

    def curvatures(self, cautious: Array) -> Array:
        """Return minus the weighted second derivative (pairs, n) of the loss in the scores of each two classes.

        If `cautious`, they are made positive, and large enough that a row's own Newton step is not too long.
        """
        bends = self.bends(cautious)
        first, second = class_pairs(len(bends))
        chances = self.fitted.chances
        return bends[first] * chances[second] + bends[second] * chances[first]

    def bends(self, cautious: Array) -> Array:
        """Return the weighted `MultinomialLoss.class_bends` (K, n), raised as `curvatures` says if `cautious`."""
        bends = self.loss.class_bends(self.fitted, self.block.is_own)
        longest = jnp.maximum(_LONGEST_MOVE, -self.fitted.logs) if self.loss.convex else _LONGEST_MOVE
        return self.weights * jnp.where(cautious, jnp.maximum(bends, jnp.abs(self.slope) / longest), bends)

    def own_curvatures(self, cautious: Array) -> Array:
        """Return the weighted second derivative (K, n) of the loss in each score alone."""
        bends = self.bends(cautious)
        of_the_others = (1 - identity(bends)) @ bends  # Subtracting each from their sum would lose its digits.
        return bends * self.fitted.complements + self.fitted.chances * of_the_others

    def slope_changes(self, cautious: Array, moves: Array) -> Array:
        """Return the derivatives (K, n) of the `slopes` along these `moves` (K, n) of the scores."""
        bends = self.bends(cautious)
        chances = self.fitted.chances
        return bends * (moves - (chances * moves).sum(0)) + chances * (moves * bends.sum(0) - (bends * moves).sum(0))

    def changes(self, step: Array) -> Array:
        """Return the fourth power of the largest relative change that the last `step` made to each row's scores."""
        return jnp.where(self.weights > 0, score_change(self.scores, self.block.linear(step)).max(0) ** 4, 0)

    def may_be_misclassified(self) -> Array:
        """Return 0 for each row whose own class is likelier than all others together, and 1 for any other row."""
        return 1 - (self.block.is_own & (self.fitted.chances > 0.5)).sum(0, dtype=self.scores.dtype)
