"""Fisher's linear rule, from classical or from robust class estimates."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..distributions.base import Breakpoints, Distribution
from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics.linalg import factor, gram
from ..numerics.pytree import static
from ..numerics.status import FitError, Status, first_failure, require, valid_or
from .descent import require_few_columns
from .interfaces import Reducible
from .scatter.stage import ScatterResult
from .stage import Equations, Found, Results, RowDecisions, Stage, Task


class ClassMoments(NamedTuple):
    masses: Array  # (3, 2): for each class, the means of its indicator, its weight u and its divisor t/p
    means: Array  # (2, p), standardised
    slopes: Array  # (p,), whitened


class DiscriminantRoot(Found):
    design: Design
    whitener: Array  # Of the pooled scatter.
    one_row: Array  # The probability of a row of weight 1.


def _by_label(values: Array, rows: Rows) -> Array:
    """From a vector for each class (2, p) to a column for each row (p, n)."""
    return jnp.where(rows.y == 1, values[1][:, None], values[0][:, None])


def _row_masses(scatter: ScatterResult | None, rows: Rows) -> Array:
    """What each row adds to `Moments.masses`, shape (3, 2, n)."""
    if scatter is None:
        return jnp.stack([rows.classes] * 3)
    masses = []
    for estimate in scatter.estimates:
        df, (_, u, target) = estimate.ellipsoids.df, estimate.terms(rows)
        masses.append(jnp.where(df > 0, jnp.stack([jnp.ones_like(u), u, target / jnp.maximum(df, 1)]), 1))
    return jnp.stack(masses, 1) * rows.classes


def _pooling(scatter: ScatterResult | None, masses: Array, one_row: Array, p: int) -> Array:
    """The factor (2, p) on each class's residuals that makes their weighted Gram matrix the pooled scatter."""
    degrees = valid_or(one_row < 0.5, 1 - 2 * one_row, 1.0)  # (n − 2)/n
    if scatter is None:
        return jnp.ones((2, 1), masses.dtype) / jnp.sqrt(degrees)
    priors, mass, divisor = masses[..., None]
    used = jnp.stack([part.dims[:p] > 0 for part in scatter.parts])
    return jnp.sqrt(valid_or(priors > one_row, priors - one_row, 1.0) / degrees / jnp.where(used, divisor, mass))


class Discriminant(Stage[DiscriminantRoot, ClassMoments], Reducible):
    """β = Σ⁻¹(μ₁ − μ₀), where Σ pools the class scatters with weights nⱼ − 1.

    If `robust`, it follows a scatter estimate of each class. That is a weighted covariance, and the same weights give
    the means and covariances of the columns that it leaves out, such as dummies.
    """

    robust: bool = static(default=False)
    conditional = False

    def input_status(self, distribution: Distribution) -> Array:
        return distribution.counts_status()  # It depends on the number of rows.

    def _scatter(self, earlier: Results) -> tuple[ScatterResult | None, Breakpoints]:
        scatter = earlier["scatter"] if self.robust else None
        return scatter, Breakpoints(degree=2) if scatter is None else scatter.breakpoints

    def search(self, task: Task) -> DiscriminantRoot:
        distribution, design = task.distribution, task.design
        if not distribution.intercept or distribution.has_offset:
            raise FitError("Fisher's rule always has an intercept, and takes no offset.")
        require_few_columns(design)
        scatter, breakpoints = self._scatter(task.earlier)
        rows, one_row = distribution.nodes(breakpoints), jnp.asarray(1 / distribution.size, design.scale.dtype)

        each, columns = _row_masses(scatter, rows), design.standardised(rows.X).T
        masses = each @ rows.weights
        masses = jnp.where(masses > 0, masses, 1)
        means = (each[1] * rows.weights) @ columns.T / masses[1][:, None]
        centred, weights = columns - _by_label(means, rows), each[1].sum(0) * rows.weights
        z = centred * _by_label(_pooling(scatter, masses, one_row, len(columns)), rows)
        whitener, _, regular = factor(gram(z, weights))
        if self.robust:  # Scaling some columns by class could hide that they are collinear.
            regular &= factor(gram(centred, weights)).regular
        # Whitened, the scatter is I only up to the first pass's rounding. A second pass mends that.
        slopes = jnp.linalg.solve(gram(whitener @ z, weights), whitener @ (means[1] - means[0]))

        least = 1.001 * one_row if self.robust else 0  # A class's own scatter needs more than one row.
        enough = (masses[0] > least).all() & (one_row < 0.5)
        regular &= jnp.isfinite(slopes).all()
        status = first_failure(require(enough, Status.SMALL_CLASS), require(regular, Status.SINGULAR))
        unknowns = ClassMoments(masses, means, jnp.where(status == 0, slopes, 0))
        return DiscriminantRoot(
            unknowns, status, design, whitener, one_row, decisions=RowDecisions.of(each[1].sum(0)), exact=True
        )

    def equations(self, found: DiscriminantRoot, unknowns: ClassMoments, earlier: Results) -> Equations:
        (masses, means, white), (scatter, breakpoints) = unknowns, self._scatter(earlier)
        pooling = _pooling(scatter, masses, found.one_row, len(white))

        def total(rows: Rows) -> ClassMoments:
            each = _row_masses(scatter, rows) * rows.weights
            centred = found.design.standardised(rows.X).T - _by_label(means, rows)
            z = found.whitener @ (centred * _by_label(pooling, rows))
            return ClassMoments(each.sum(-1), each[1] @ centred.T, z @ (each[1].sum(0) * (white @ z)))

        slopes = found.whitener.T @ white
        intercept = jnp.log(masses[0, 1] / masses[0, 0]) - slopes @ means.mean(0)
        return Equations(
            result=found.design.params(jnp.append(intercept, slopes)),
            total=total,
            breakpoints=breakpoints,
            constant=ClassMoments(-masses, 0 * means, -found.whitener @ (means[1] - means[0])),
            row_weights=lambda rows: _row_masses(scatter, rows)[1].sum(0),
        )

    def with_derivatives(self, found: DiscriminantRoot, distribution: Distribution) -> DiscriminantRoot:
        return found.replace(one_row=jnp.asarray(1 / distribution.size, found.one_row.dtype))
