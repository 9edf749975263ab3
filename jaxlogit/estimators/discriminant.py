"""Fisher's linear discriminant rule, from classical or from robust estimates of the classes.

The slopes of class j against class 0 are β = Σ⁻¹(μⱼ − μ₀), and its intercept is log(πⱼ/π₀) − β·(μ₀ + μⱼ)/2. Class j has
nⱼ rows, the share πⱼ of all n, and the mean μⱼ. Σ pools the K scatter matrices with the weights (nⱼ − 1)/(n − K).

The robust form follows a stage named "scatter", which estimates each class. That estimate is a weighted covariance: it
gives each row a weight u and a target t, and the scatter of q columns is Σ u·r·rᵀ / Σ (t/q), for the residuals r. It
leaves out columns that are not continuous, such as dummies. Here the same weights give the moments of all p columns,
with Σ u as the divisor for those that were left out. In the classical form, u and t/q are 1.

The rule has a closed form, which `search` computes. `equations` restates it as the root of sums over rows, from which
it gets its derivatives. The columns are centred and scaled throughout.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..distributions.base import Breakpoints, Distribution
from ..distributions.design import Design
from ..distributions.ellipsoids import of_own_class
from ..distributions.rows import Rows
from ..numerics.linalg import factor, gram
from ..numerics.pytree import static
from ..numerics.status import FitError, Status, first_failure, require, valid_or
from .decisions import RowDecisions
from .descent import require_few_columns
from .interfaces import Reducible
from .scatter.stage import ScatterResult
from .stage import Equations, Found, Results, Stage, Task

# `ClassMoments.masses` holds three kinds of mass, in which a row of the class counts as 1, as u and as t/q.
# These are the indices of the first two.
_SHARE = 0
_WEIGHT = 1


class ClassMoments(NamedTuple):
    """The unknowns of Fisher's rule."""

    masses: Array  # (3, K): for each kind of mass and each class, the mean over all rows. Other classes count as 0.
    means: Array  # (K, p), weighted by u.
    slopes: Array  # (K − 1, p), in whitened coordinates: β is `slopes @ whitener`.


class DiscriminantRoot(Found):
    """The `ClassMoments` at the fit, with the coordinates in which they are expressed."""

    design: Design
    whitener: Array  # (p, p), a matrix W for which W·Σ·Wᵀ is about the identity.
    one_row: Array  # 1/n, the probability of a row of weight 1. At a population it is 0.


def _row_masses(scatter: ScatterResult | None, rows: Rows) -> Array:
    """Return what each row counts as in `ClassMoments.masses`, with shape (3, K, n)."""
    if scatter is None:
        return jnp.stack([rows.classes] * 3)
    by_class = []
    for estimate in scatter.estimates:
        q = estimate.ellipsoids.df
        _, u, t = estimate.terms(rows)
        masses = jnp.stack([jnp.ones_like(u), u, t / jnp.maximum(q, 1)])
        by_class.append(jnp.where(q > 0, masses, 1))  # Without a continuous column, all rows count alike.
    return jnp.stack(by_class, 1) * rows.classes


def _pooling_factors(scatter: ScatterResult | None, masses: Array, one_row: Array, p: int) -> Array:
    """Return the factors on each class's residuals that make their weighted Gram matrix the pooled scatter Σ.

    The shape is (K, p), or (1, 1) in the classical form, where all classes and columns have the same factor.
    """
    lost_degrees = masses.shape[1] * one_row
    pooled_degrees = valid_or(lost_degrees < 1, 1 - lost_degrees, 1.0)  # (n − K)/n
    if scatter is None:
        return jnp.ones((1, 1), masses.dtype) / jnp.sqrt(pooled_degrees)
    share, weight, divisor = masses[..., None]
    class_degrees = valid_or(share > one_row, share - one_row, 1.0)  # (nⱼ − 1)/n
    is_continuous = jnp.stack([part.dims[:p] > 0 for part in scatter.parts])
    return jnp.sqrt(class_degrees / pooled_degrees / jnp.where(is_continuous, divisor, weight))


class Discriminant(Stage[DiscriminantRoot, ClassMoments], Reducible):
    """Fisher's rule. If `robust`, it takes its row weights from the scatter stage before it."""

    robust: bool = static(default=False)
    conditional = False

    def input_status(self, distribution: Distribution) -> Array:
        return distribution.counts_status()  # The rule depends on the number of rows, so weights must be counts.

    def _scatter(self, earlier: Results) -> tuple[ScatterResult | None, Breakpoints]:
        """Return the robust estimate of the classes, if one is used, and where this stage's integrands bend."""
        if not self.robust:
            return None, Breakpoints(degree=2)
        scatter = earlier["scatter"]
        return scatter, scatter.breakpoints

    def search(self, task: Task) -> DiscriminantRoot:
        distribution = task.distribution
        design = task.design
        if not distribution.intercept or distribution.has_offset:
            raise FitError("Fisher's rule always has an intercept, and takes no offset.")
        require_few_columns(design, design.length)
        scatter, breakpoints = self._scatter(task.earlier)
        rows = distribution.nodes(breakpoints)  # Sums over these are exact, even at a population.
        one_row = jnp.asarray(1 / distribution.size, design.scale.dtype)
        columns = design.standardised(rows.X).T

        # The masses and means of the classes.
        row_masses = _row_masses(scatter, rows)
        masses = row_masses @ rows.weights
        masses = jnp.where(masses > 0, masses, 1)
        means = (row_masses[_WEIGHT] * rows.weights) @ columns.T / masses[_WEIGHT][:, None]

        # The pooled scatter.
        u = row_masses[_WEIGHT].sum(0)
        weights = u * rows.weights
        centred = columns - of_own_class(means, rows.y)
        pooled = centred * of_own_class(_pooling_factors(scatter, masses, one_row, len(columns)), rows.y)
        whitener, _, regular = factor(gram(pooled, weights))
        if self.robust:  # Scaling some columns by class could hide that they are collinear.
            regular &= factor(gram(centred, weights)).regular

        # Whitened, the scatter is the identity only up to the first pass's rounding. A second pass mends that.
        slopes = jnp.linalg.solve(gram(whitener @ pooled, weights), whitener @ (means[1:] - means[0]).T).T
        regular &= jnp.isfinite(slopes).all()

        least_share = 1.001 * one_row if self.robust else 0  # A class's own scatter needs more than one row.
        enough_rows = (masses[_SHARE] > least_share).all() & (len(means) * one_row < 1)
        status = first_failure(require(enough_rows, Status.SMALL_CLASS), require(regular, Status.SINGULAR))
        unknowns = ClassMoments(masses, means, jnp.where(status == 0, slopes, 0))
        return DiscriminantRoot(unknowns, status, design, whitener, one_row, decisions=RowDecisions.of(u), exact=True)

    def equations(self, found: DiscriminantRoot, unknowns: ClassMoments, earlier: Results) -> Equations:
        """State that each mass is its mean, that each class's weighted residuals sum to zero, and that Σβ = μⱼ − μ₀."""
        masses, means, whitened_slopes = unknowns
        scatter, breakpoints = self._scatter(earlier)
        pooling_factors = _pooling_factors(scatter, masses, found.one_row, len(found.whitener))

        def total(rows: Rows) -> ClassMoments:
            row_masses = _row_masses(scatter, rows) * rows.weights
            weights = row_masses[_WEIGHT]
            centred = found.design.standardised(rows.X).T - of_own_class(means, rows.y)
            whitened = found.whitener @ (centred * of_own_class(pooling_factors, rows.y))
            return ClassMoments(
                masses=row_masses.sum(-1),
                means=weights @ centred.T,
                slopes=(weights.sum(0) * (whitened_slopes @ whitened)) @ whitened.T,
            )

        slopes = whitened_slopes @ found.whitener
        midpoints = found.design.centre + found.design.scale * (means[1:] + means[0]) / 2
        slopes /= found.design.scale
        intercepts = jnp.log(masses[_SHARE, 1:] / masses[_SHARE, 0]) - (slopes * midpoints).sum(1)
        return Equations(
            result=jnp.column_stack([intercepts, slopes]).reshape(found.design.params_shape),
            total=total,
            breakpoints=breakpoints,
            constant=ClassMoments(-masses, 0 * means, (means[0] - means[1:]) @ found.whitener.T),
            row_weights=lambda rows: _row_masses(scatter, rows)[_WEIGHT].sum(0),
        )

    def with_derivatives(self, found: DiscriminantRoot, distribution: Distribution) -> DiscriminantRoot:
        return found.replace(one_row=jnp.asarray(1 / distribution.size, found.one_row.dtype))
