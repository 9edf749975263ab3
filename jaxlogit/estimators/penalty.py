"""The penalty on the slopes of a fit."""

from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..distributions.design import Design, lower_median
from ..host.cells import listing
from ..numerics.pytree import SettingRecord, static, tuning
from ..numerics.status import FitError, largest_value


class Penalty(SettingRecord):
    """The term Σ (lasso·|slope| + ridge·slope²/2) that is added to the mean loss, with the slopes in the units of X.

    With K > 2 classes it is on the slopes of all K, so it favours none of them. The loss depends only on the
    differences between those, and the penalty decides what they share. Under a ridge alone, they sum to zero over the
    classes.

    If the design has a `vector_per_class`, a column without any penalty is *loose*, as that of the intercept is.
    Nothing decides what its K coefficients share, so one of them is held at zero.

    Code outside this class asks it questions, and never reads `ridge` or `lasso` to decide whether there is a penalty.

    Attributes:
        ridge: One number, one for each slope, or None if there is no ridge.
        lasso: The same for the lasso.
        labels: For each of those that came as a pandas Series, the names in its index.
    """

    ridge: Array | float | None = tuning(0, ends="[)", vector=True, default=None)
    lasso: Array | float | None = tuning(0, ends="[)", vector=True, default=None)
    labels: tuple[tuple[str, ...], ...] = static(default=(), repr=False)

    def __post_init__(self) -> None:
        given: list[Any] = [self.ridge, self.lasso]
        vars(self)["labels"] = tuple(tuple(map(str, each.keys())) for each in given if hasattr(each, "keys"))
        super().__post_init__()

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

    def require_columns(self, names: Sequence[str] | None) -> None:
        """Raise `FitError` if the penalty is labelled, but not by these `names` of the columns in their order."""
        for labels in self.labels:
            require_same_order(labels, names)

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
        if design.vector_per_class:
            # Where the ridge is zero, so is this gradient. But its derivative in the ridge is needed too.
            coefficients = jnp.where(curvatures > 0, coefficients, self._under_least_ridge(design, coefficients))
        return curvatures * coefficients

    def _under_least_ridge(self, design: Design, coefficients: Array) -> Array:
        """Return the gradient of a tiny ridge, over that ridge, in columns that have none.

        Adding one number to a column's K coefficients leaves the loss as it is. It leaves the lasso so too, while zero
        lies between the two middle coefficients. A tiny ridge picks the number that brings their mean nearest to zero.
        If the lasso stops it short, one class is then at zero, and takes what is needed for the K pulls to cancel.
        """
        vectors = design.of_each_class(coefficients)
        in_order = jnp.sort(vectors, 0)
        lower, upper = in_order[(len(vectors) - 1) // 2], in_order[len(vectors) // 2]
        has_lasso = self.lassos(design)[: design.length] > 0
        shifted = vectors - jnp.where(has_lasso, jnp.clip(vectors.mean(0), lower, upper), vectors.mean(0))
        return (shifted - _is_nearest_zero(shifted) * shifted.sum(0)).ravel()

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


def require_same_order(labels: Sequence[Any], names: Sequence[str] | None) -> None:
    """Raise `FitError` unless a penalty's labels are the `names` of the columns, or are mere positions."""
    labels = list(map(str, labels))
    if names and labels != list(names) and labels != [str(position) for position in range(len(labels))]:
        raise FitError(
            f"The penalty is labelled {listing(labels)}, but the columns are {listing(names)}. Give it in their order."
        )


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
