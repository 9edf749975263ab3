"""Well-scaled coordinates in which solvers work on the linear score.

A solver sees each row as z = (1, (x − centre)/scale), without the 1 if no intercept is fitted. In exact arithmetic
Newton's steps would not depend on the centre and the scale, but their rounding does. So rough values are enough.

Two words keep the coordinates apart. The `coefficients` multiply z. The `params` are what users see: the intercept,
which is 0 if none is fitted, and then the slopes of x.

With K > 2 classes, the params compare each later class with the first (see `linear_rule.py`). The coefficients favour
no class. They are K − 1 vectors one after another, which orthonormal *contrasts* turn into a vector for each class.
Those K vectors sum to zero, and have the same sum of squares as the coefficients. A lasso needs the K vectors
themselves as the coefficients, since it sets their entries to zero.
"""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics.pytree import Record, static
from ..numerics.status import FitError, zero_if_invalid
from ..numerics.thinning import thin
from ..numerics.ties import differs
from .linear_rule import describe_params, params_shape
from .rows import Rows

# Both numbers are prime, so that no period in the rows meets them.
_FEW_ROWS = 11  # These few rows scale the columns well enough.
_MANY_ROWS = 1021  # Tall data are thinned to this many first, since two steps are faster there.


class Design(Record):
    """The map from x to the standardised z.

    Attributes:
        centre: A typical value (p,) of each column.
        scale: A typical deviation (p,) of each column from its centre.
        intercept: Whether z starts with a 1.
        stored: Whether to keep all of z in memory, for a solver that passes over it very often.
        padding_columns: Whether each column (p,) is one of zeros that only pads the table. A penalty holds the slopes
            of those at zero.
        class_count: The number K of classes.
        vector_per_class: Whether the coefficients are those K vectors themselves, which then need not sum to zero.
        whitener: For a solver without a Hessian, perhaps a matrix (length, length) that whitens each class's part of
            it.
    """

    centre: Array
    scale: Array
    intercept: bool = static()
    stored: bool = static(default=False)
    padding_columns: Array | None = None
    class_count: int = static(default=2)
    vector_per_class: bool = static(default=False)
    whitener: Array | None = None

    @classmethod
    def of_rows(cls, rows: Rows, intercept: bool) -> Self:
        """Return the design given by each column's median and median absolute deviation in a handful of the rows.

        Values that are tied with the median do not enter the deviation, so an indicator column gets a scale too.
        """
        X = rows.X
        weights = rows.weights
        for size, worthwhile_above in ((_MANY_ROWS, 16 * _MANY_ROWS), (_FEW_ROWS, _FEW_ROWS)):
            if len(weights) > worthwhile_above:
                index, weights = thin(weights, size)
                X = X[index]
        values = jnp.where(weights[:, None] > 0, zero_if_invalid(X), jnp.nan)
        centre = _median_without_nans(values, otherwise=0)
        deviations = jnp.abs(values - centre)
        # A column that is constant in these few rows, as a rare dummy may be, gets the scale 1.
        beyond_rounding = differs(values, centre)
        scale = _median_without_nans(jnp.where(beyond_rounding, deviations, jnp.nan), otherwise=1)
        if not intercept:  # Centring would change the model.
            return cls(0 * centre, scale + jnp.abs(centre), intercept=False, class_count=rows.class_count)
        # Centred exactly, a column that is constant but for rounding would be pure noise, and get a slope of 1e14.
        # Off centre it is collinear with the intercept, as it should be. For any other column the shift does no harm.
        noisy = ((deviations > 0) & ~beyond_rounding).any(0)
        centre += noisy * jnp.minimum(jnp.abs(centre), scale)
        return cls(centre, scale, intercept=True, class_count=rows.class_count)

    def balanced(self, rows: Rows, penalty_curvatures: Array) -> Self:
        """Return the design that gives the Hessian a nearly constant diagonal, which matrix-free solvers need.

        Args:
            rows: The rows of the fit, with weights that are probabilities.
            penalty_curvatures: The diagonal (p,) of the penalty's Hessian in the coefficients of this design's z.
        """
        z = jnp.clip(self.standardised(rows.X), -100, 100)  # One wild cell must not set its column's scale.
        mean = rows.weights @ z * self.intercept  # Without an intercept this is zero, so nothing is centred.
        variance = rows.weights @ (z - mean) ** 2 * self.scale**2
        # In the Hessian the variance is multiplied by a row's curvature F(1 − F), which is typically a third of a
        # class's share.
        variance += 3 * self.class_count * penalty_curvatures * self.scale**2
        scale = jnp.where(variance > 0, jnp.sqrt(variance), self.scale)
        return self.replace(centre=self.centre + mean * self.scale, scale=scale, stored=True)

    @property
    def length(self) -> int:
        """The length of z, padding included."""
        return len(self.centre) + self.intercept

    @property
    def vector_count(self) -> int:
        """The number of vectors of that length that make up the coefficients."""
        return self.class_count if self.vector_per_class else self.class_count - 1

    @property
    def size(self) -> int:
        """The number of coefficients, padding included."""
        return self.vector_count * self.length

    @property
    def count(self) -> Array | int:
        """The number of coefficients that are fitted, which leaves out the padding."""
        padding = 0 if self.padding_columns is None else self.padding_columns.sum(dtype=self.scale.dtype)
        return (self.class_count - 1) * (self.length - padding)

    @property
    def params_shape(self) -> tuple[int, ...]:
        """The shape of the params."""
        return params_shape(self.class_count, len(self.centre))

    @property
    def contrasts(self) -> np.ndarray:
        """Helmert's contrasts (K, K − 1). Column j compares the class j + 1 with the mean of those before it.

        With a `vector_per_class`, they are the identity.
        """
        if self.vector_per_class:
            return np.eye(self.class_count, dtype=self.scale.dtype)
        later = np.arange(1, self.class_count)
        label = np.arange(self.class_count)[:, None]
        columns = (label == later) * later - (label < later)
        return (columns / np.sqrt(later * (later + 1))).astype(self.scale.dtype)

    def of_each_class(self, coefficients: Array) -> Array:
        """Return the vectors (K, length) that give each of K > 2 classes its score from z."""
        vectors = coefficients.reshape(self.vector_count, -1)
        return vectors if self.vector_per_class else self.contrasts @ vectors

    def over_classes(self, of_each_class: Array) -> Array:
        """Apply the transpose of `of_each_class`. That is also its inverse, and ignores what all classes share."""
        return (of_each_class if self.vector_per_class else self.contrasts.T @ of_each_class).ravel()

    def for_each_coefficient(self, of_each_column: Array) -> Array:
        """Give each coefficient the value (p,) of its column, and an intercept the value 0."""
        return jnp.tile(jnp.pad(of_each_column, (int(self.intercept), 0)), self.vector_count)

    def slopes_by_column(self, coefficients: Array) -> Array:
        """Return the coefficients without the intercepts, shape (vectors, p)."""
        return coefficients.reshape(self.vector_count, -1)[:, self.intercept :]

    def standardised(self, X: Array, present: Array | None = None) -> Array:
        """Return (x − centre)/scale (n, p) for each row.

        A cell that is not finite, or is huge, is read as x = 0. If the rows that are `present` (n,) are known to have
        no such cell, all the others are read as zeros instead. That saves an accelerator a pass over X.

        A last column that is a radius, as in the reduced coordinates of a normal model, carries no slope and is
        dropped.
        """
        X = X[:, : len(self.centre)]
        valid = zero_if_invalid(X) if present is None else jnp.where(present[:, None], X, 0)
        return (valid - self.centre) * (1 / self.scale)

    def table(self, X: Array, present: Array | None = None) -> Array:
        """Return z for each of the n rows of X, as the rows of an array (n, length)."""
        return jnp.pad(self.standardised(X, present), ((0, 0), (int(self.intercept), 0)), constant_values=1)

    def chosen_columns(self, rows: Rows, indices: Array) -> Array:
        """Return the columns (n, m) of the `table` at these indices, for rows of which only absent ones are invalid."""
        in_X = jnp.maximum(indices - self.intercept, 0)
        chosen = self.replace(centre=self.centre[in_X], scale=self.scale[in_X])
        return jnp.where(indices < self.intercept, 1, chosen.standardised(rows.X[:, in_X], rows.weights != 0))

    def columns(self, X: Array) -> Array:
        """Return the same z as the columns of an array (length, n)."""
        return self.table(X).T

    def params(self, coefficients: Array) -> Array:
        """Convert the coefficients (size,) of z to the intercepts and slopes of x."""
        if self.class_count > 2:
            of_each_class = self.of_each_class(coefficients)
            coefficients = of_each_class[1:] - of_each_class[0]
        slopes = coefficients[..., self.intercept :] / self.scale
        score_at_centre = coefficients[..., 0] if self.intercept else 0
        return jnp.concatenate([(score_at_centre - slopes @ self.centre)[..., None], slopes], -1)

    def coefficients(self, params: Array) -> Array:
        """Convert the intercepts and slopes of x to the coefficients (size,) of z."""
        slopes = self.checked(params)[..., 1:]
        score_at_centre = params[..., 0] + slopes @ self.centre
        with_intercept = jnp.concatenate([score_at_centre[..., None], slopes * self.scale], -1)
        of_z = with_intercept[..., 1 - self.intercept :]
        if self.class_count == 2:
            return of_z
        of_each_class = jnp.pad(of_z, ((1, 0), (0, 0)))
        if self.vector_per_class:  # Of all that the vectors could share, this leaves the least for a lasso to shrink.
            of_each_class -= lower_median(of_each_class)
        return self.over_classes(of_each_class)

    def checked(self, params: Array) -> Array:
        """Return a user's starting `params` unchanged, or raise `FitError` if their shape is wrong."""
        if params.shape != self.params_shape:
            expected = describe_params(self.class_count, len(self.centre))
            raise FitError(f"init must hold {expected}, but has shape {params.shape}.")
        return params


def lower_median(vectors: Array) -> Array:
    """Return the lower median over the classes of each entry of their `vectors` (K, length)."""
    return jnp.sort(vectors, 0)[(len(vectors) - 1) // 2]


def _median_without_nans(values: Array, otherwise: float) -> Array:
    """Return the lower median (p,) of each column of `values` (n, p), or `otherwise` for one that is all NaN.

    There is only a handful of rows, so they are ranked by comparing all pairs, with no sort.
    """
    present = ~jnp.isnan(values)
    ranks = (values <= values[:, None]).sum(1)
    in_upper_half = present & (2 * ranks >= present.sum(0))
    median = jnp.where(in_upper_half, values, jnp.inf).min(0)
    return jnp.where(median < jnp.inf, median, otherwise)
