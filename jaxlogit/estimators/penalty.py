"""The penalty on the slopes of a fit."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..distributions.design import Design, lower_median
from ..numerics.pytree import SettingRecord, tuning
from ..numerics.status import FitError, largest_value


class Penalty(SettingRecord):
    """The term Σ (lasso·|slope| + ridge·slope²/2) that is added to the mean loss, with the slopes in the units of X.

    With K > 2 classes it is on the slopes of all K, so it favours none of them. The loss depends only on the
    differences between those, and the penalty decides what they share. Under a ridge alone, they sum to zero over the
    classes.

    Code outside this class asks it questions, and never reads `ridge` or `lasso` to decide whether there is a penalty.

    Attributes:
        ridge: One number, one for each slope, or None if there is no ridge.
        lasso: The same for the lasso.
    """

    ridge: Array | float | None = tuning(0, ends="[)", vector=True, default=None)
    lasso: Array | float | None = tuning(0, ends="[)", vector=True, default=None)

    @property
    def is_absent(self) -> bool:
        """Whether no penalty was given. One of zero was given, and so has derivatives."""
        return self.ridge is None and self.lasso is None

    @property
    def has_lasso(self) -> bool:
        """Whether a lasso was given, even one of zero."""
        return self.lasso is not None

    @property
    def is_uniform(self) -> bool:
        """Whether all slopes have the same penalty, so that it suits any number of columns."""
        return all(np.ndim(_or_zero(strength)) == 0 for strength in (self.ridge, self.lasso))

    # Outside compiled code.

    def ridges(self, p: int) -> np.ndarray:
        """Return the ridge of each of p slopes."""
        return np.broadcast_to(np.asarray(_or_zero(self.ridge), float), p)

    def shrinks(self, p: int) -> np.ndarray:
        """Return whether each of p slopes has any penalty."""
        return (self.ridges(p) > 0) | (np.asarray(_or_zero(self.lasso)) > 0)

    # In the coefficients of a design.

    def slope_curvatures(self, design: Design) -> Array:
        """Return the diagonal (p,) of the penalty's Hessian in the slopes of the design's standardised columns."""
        return _checked(self.ridge, "ridge", design) / design.scale / design.scale

    def curvatures(self, design: Design) -> Array:
        """Return that diagonal for all the design's coefficients.

        The intercept has none. A column of padding gets a curvature of 1, which holds its slope at zero.
        """
        slopes = self.slope_curvatures(design) + (0 if design.padding_columns is None else design.padding_columns)
        return design.for_each_coefficient(slopes)

    def lassos(self, design: Design) -> Array:
        """Return the lasso on each of the design's coefficients."""
        return design.for_each_coefficient(_checked(self.lasso, "lasso", design) / design.scale)

    def with_added_ridge(self, design: Design, curvature: float) -> Self:
        """Return the penalty with this much more curvature in each of the design's slopes."""
        return self.replace(ridge=_checked(self.ridge, "ridge", design) + curvature * design.scale**2)

    def is_zero(self, design: Design) -> Array:
        """Return whether the penalty leaves every slope free."""
        return self.slope_curvatures(design).sum() + self.lassos(design).sum() == 0

    def ridge_gradient(self, design: Design, coefficients: Array) -> Array:
        """Return the gradient of the ridge, and of what holds the padding at zero."""
        curvatures = self.curvatures(design)
        if design.vector_per_class:  # This changes no value, but gives the right derivative in a ridge of zero.
            coefficients = jnp.where(curvatures > 0, coefficients, self._under_least_ridge(design, coefficients))
        return curvatures * coefficients

    def _under_least_ridge(self, design: Design, coefficients: Array) -> Array:
        """Return what the gradient of a tiny ridge is proportional to, in columns that have none.

        Such a ridge shifts a column's K coefficients together towards a mean of zero, as far as the lasso stays the
        same. If the lasso stops it, one class is then at zero, and takes the pull that is left.
        """
        vectors = design.of_each_class(coefficients)
        in_order = jnp.sort(vectors, 0)
        lower, upper = in_order[(len(vectors) - 1) // 2], in_order[len(vectors) // 2]
        has_lasso = self.lassos(design)[: design.length] > 0
        shifted = vectors - jnp.where(has_lasso, jnp.clip(vectors.mean(0), lower, upper), vectors.mean(0))
        return (shifted - _is_nearest_zero(shifted) * shifted.sum(0)).ravel()

    # With a `vector_per_class`, a column without any penalty is *loose*, as that of the intercept is: nothing decides
    # what its K coefficients share. So one of them is held at zero.

    def anchored(self, design: Design, coefficients: Array) -> Array:
        """Shift the coefficients of each loose column so that their median is zero, as the least lasso would."""
        if not design.vector_per_class:
            return coefficients
        vectors = design.of_each_class(coefficients)
        return (vectors - jnp.where(self._loose_columns(design), lower_median(vectors), 0)).ravel()

    def holding_lassos(self, design: Design, anchored: Array) -> Array:
        """Return the `lassos`, with a huge one on a zero among the `anchored` coefficients of each loose column."""
        lassos = self.lassos(design)
        if not design.vector_per_class:
            return lassos
        is_anchor = _is_nearest_zero(design.of_each_class(anchored))
        return jnp.where((is_anchor & self._loose_columns(design)).ravel(), largest_value(lassos.dtype), lassos)

    def _loose_columns(self, design: Design) -> Array:
        """Mark the loose columns of z, shape (length,)."""
        return (self.lassos(design) + self.curvatures(design))[: design.length] == 0


def _is_nearest_zero(vectors: Array) -> Array:
    """Mark one class in each column of the classes' vectors (K, length): the first of those nearest to zero."""
    return np.arange(len(vectors))[:, None] == jnp.abs(vectors).argmin(0)


def _or_zero(strength: Any) -> Any:
    return 0.0 if strength is None else strength


def _checked(strength: Any, name: str, design: Design) -> Any:
    """Return a ridge or a lasso, or 0 if there is none. Raise `FitError` if it does not suit the design's columns."""
    if np.shape(strength) not in ((), design.scale.shape):
        raise FitError(
            f"{name} must be one number, or one for each of the {len(design.scale)} slopes. The intercept has none."
        )
    return _or_zero(strength)


NO_PENALTY = Penalty()
