"""The minimum of a quadratic function plus Σ lassoⱼ·|xⱼ|, by going from face to face. See the package for the terms.

Each turn takes a Newton step on the current face. Unknowns that would cross zero stop there, and leave the face. If
none would, the step has reached the minimum of the face. Then the unknowns at zero whose gradient exceeds their lasso
enter it, and if there are none, the search is over. The value never rises, so no face's minimum is reached twice.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .. import loops
from ..linalg import epsilon
from .hessians import Hessians

# A search rarely takes a tenth of this. One that is cut off has still lowered the value, so its caller can go on.
_MOST_TURNS = 200
# Each turn compares these shares of the Newton step,
_SHARES_OF_STEP = 1, 0.5, 0.25, 0.125
# and these multiples of the share at which the first unknown reaches zero. That share itself never raises the value.
_MULTIPLES_OF_FIRST = 8, 4, 2, 1


class FactoredFace(NamedTuple):
    """A face (k,), and the result of `Hessians.factor` for it. It is valid while the Hessian stays the same."""

    face: Array
    factor: Any
    is_valid: Array


class QuadraticMinimum(NamedTuple):
    """The result of `minimise`, and its state between two turns."""

    point: Array
    gradient: Array  # That of the quadratic function.
    signs: Array  # The side of zero on which each unknown of the face stays, and 0 for the others.
    settled_signs: Array  # Those of the last face whose minimum was reached.
    factored: FactoredFace
    definite: Array  # Whether the Hessian was positive definite on every face that was tried.
    solved: Array
    turns: Array


def exceeds_lasso(gradient: Array, lasso: Array) -> Array:
    """Mark the unknowns at zero that should leave it. A copy of a column that is in the fit must not, by rounding."""
    return jnp.abs(gradient) > lasso * (1 + epsilon(gradient) ** 0.5)


def _with_entering(point: Array, gradient: Array, lasso: Array) -> Array:
    """Return the signs of the face that holds the unknowns that are not zero, and those that should leave zero."""
    entering = jnp.where(exceeds_lasso(gradient, lasso), -jnp.sign(gradient), 0)
    return jnp.where(lasso > 0, jnp.where(point != 0, jnp.sign(point), entering), 0)


def minimise(
    hessians: Hessians, hessian: Any, start: Array, gradient: Array, lasso: Array, factored: FactoredFace
) -> QuadraticMinimum:
    """Minimise the quadratic function that has this `gradient` at `start` and this `hessian`, plus the penalty.

    `factored` may come from an earlier call, and saves a factorisation if the Hessian and the face are still the same.
    """

    def take_turn(old: QuadraticMinimum) -> QuadraticMinimum:
        face = (old.signs != 0) | (lasso == 0)
        is_known = old.factored.is_valid & (face == old.factored.face).all()
        factor = lax.cond(is_known, lambda: old.factored.factor, lambda: hessians.factor(hessian, face))
        face_gradient = jnp.where(face, old.gradient + lasso * old.signs, 0)
        step = -hessians.solve(hessian, factor, face, face_gradient)

        # Try several shares of the step. In each, an unknown that reaches zero stays there.
        share_to_zero = jnp.where(old.signs * step < 0, -old.point / step, jnp.inf)
        first = jnp.minimum(share_to_zero.min(), 1)
        shares = jnp.stack([*_SHARES_OF_STEP, *(multiple * first for multiple in _MULTIPLES_OF_FIRST)])
        shares = jnp.clip(shares, first, 1)[:, None]
        stopped = share_to_zero <= shares
        moves = jnp.where(stopped, -old.point, shares * step)
        gradient_changes = hessians.times(hessian, moves)
        best = (moves * (face_gradient + gradient_changes / 2)).sum(1).argmin()

        point = old.point + moves[best]
        gradient = old.gradient + gradient_changes[best]
        is_settled = ~stopped[best].any()
        signs = jnp.where(is_settled, _with_entering(point, gradient, lasso), old.signs * ~stopped[best])
        # To come back to the same face is to go round in a circle by rounding errors.
        is_last_face = (signs == old.signs).all() | (old.signs == old.settled_signs).all()
        return QuadraticMinimum(
            point,
            gradient,
            signs,
            settled_signs=jnp.where(is_settled, old.signs, old.settled_signs),
            factored=FactoredFace(face, factor, jnp.array(True)),
            definite=jnp.isfinite(step).all(),
            solved=is_settled & is_last_face,
            turns=old.turns + 1,
        )

    def is_unfinished(state: QuadraticMinimum) -> Array:
        return state.definite & ~state.solved & (state.turns < _MOST_TURNS)

    no_face = jnp.full_like(start, jnp.nan)
    signs = _with_entering(start, gradient, lasso)
    first = QuadraticMinimum(start, gradient, signs, no_face, factored, jnp.array(True), jnp.array(False), jnp.int32(0))
    return loops.while_loop(is_unfinished, take_turn, first)
