"""A scatter estimator applied to two classes, and its estimating equations."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...distributions.ellipsoids import Ellipsoids, by_class, squared_norms
from ...distributions.integrals import ellipsoid_rule
from ...distributions.normal import Population
from ...distributions.reduction import no_exact_integral
from ...distributions.rows import Empirical, Rows
from ...numerics.linalg import epsilon, gram, matmul, pack_lower, unpack_lower
from ...numerics.pytree import Record, static
from ...numerics.special import ChiSquare
from ...numerics.status import FitError, Status, require
from .iteration import Estimate, indicators
from .methods import BiweightS, FixedScatter, Scatter
from .search import continuous_columns, search_population, search_rows

Centres = Literal["pooled", "either", "own"]
MAX_COLUMNS = 1000


def require_narrow(p: int) -> None:
    if p > MAX_COLUMNS:
        raise FitError(
            f"A scatter estimate is limited to {MAX_COLUMNS} columns, and X has {p}. "
            "Use ml(), or by(start=None), with a ridge penalty."
        )


class Grouped(Record):
    """One estimate of all rows ("pooled"), one with two centres ("either"), or one per class ("own")."""

    method: Scatter
    centres: Centres = static()

    def __post_init__(self) -> None:
        if not isinstance(self.method, Scatter):
            raise FitError(f"scatter must be a scatter estimator, such as jaxlogit.mcd(), not {self.method!r}.")
        if self.centres not in ("pooled", "either", "own"):
            raise FitError(f"centres must be 'pooled', 'either' or 'own', not {self.centres!r}.")
        if isinstance(self.method, FixedScatter) and self.centres != "pooled":
            raise FitError("A fixed scatter has one centre: use centres='pooled'.")

    def search(
        self, distribution: Empirical | Population, *, precise: bool = True, every_column: bool = False
    ) -> tuple[tuple[Estimate, ...], Array]:
        """The one or two estimates and their status. Only derivatives need them `precise`."""
        method, groups, p = self.method, 1 + (self.centres == "either"), distribution.width
        if isinstance(distribution, Population):
            if not isinstance(method, BiweightS):
                raise no_exact_integral("a scatter estimator other than the S-estimator")
            dtype = distribution.dims.dtype

            def one(classes: Array) -> Estimate:
                return search_population(method, distribution, classes, groups)
        elif isinstance(method, FixedScatter):
            ellipsoids, ok = method.ellipsoids(p)
            return (Estimate(ellipsoids, ellipsoids, (), ok),), require(ok, Status.NO_SCATTER)
        else:
            require_narrow(p)
            measured, variables = distribution.measured(), distribution.variables
            rows, candidates, dtype = measured.rows, measured.candidates, measured.rows.X.dtype
            tolerance = epsilon(rows.X) ** (0.7 if precise else 0.5)

            def one(classes: Array) -> Estimate:
                part = rows.replace(weights=rows.weights * jnp.where(rows.y == 1, classes[1], classes[0]))
                columns = jnp.ones(p, bool) if every_column else continuous_columns(part)
                columns = columns if candidates is None else columns & candidates
                estimate = search_rows(method, part, columns, groups, tolerance, drop=not every_column)
                return estimate.replace(ellipsoids=estimate.ellipsoids.replace(variables=variables))

        estimates: tuple[Estimate, ...]
        if self.centres == "own":
            both = lax.map(one, jnp.eye(2, dtype=dtype))
            estimates = jax.tree.map(lambda leaf: leaf[0], both), jax.tree.map(lambda leaf: leaf[1], both)
        else:
            estimates = (one(jnp.ones(2, dtype)),)
        return estimates, require(estimates[0].settled & estimates[-1].settled, Status.NO_SCATTER)


class ScatterEquations:
    """The equations of known estimates, in unknowns that are zero at those estimates.

    Each estimate's unknowns shift its centres and multiply its whitener by I + T, with T lower
    triangular. A radial coordinate has only its scale. The MCD adds the share of its subset.
    """

    def __init__(self, grouped: Grouped, estimates: tuple[Estimate, ...], distribution: Empirical | Population):
        self.method, self.estimates, self.distribution = grouped.method, estimates, distribution
        self.q, self.radial = distribution.width, getattr(distribution, "radial", 0)
        self.shifts = len(estimates[0].ellipsoids.centres) * self.q
        self.shapes = self.q * (self.q + 1) // 2
        self.each = self.shifts + self.shapes + (self.radial > 0) + self.method.has_share
        self.constants: list[Any] = []
        if isinstance(self.method, FixedScatter):
            self.each = 0
            return
        for index, estimate in enumerate(estimates):
            df = jnp.maximum(estimate.ellipsoids.df, 1)
            count = self._weights(index, distribution.rows).sum() if isinstance(distribution, Empirical) else df
            self.constants.append(
                self.method.constants(ChiSquare(df, self.q + self.radial), jnp.where(count > 0, count, 1))
            )

    @property
    def size(self) -> int:
        return self.each * len(self.estimates)

    def _weights(self, index: int, rows: Rows) -> Array:
        return rows.weights if len(self.estimates) == 1 else rows.weights * (rows.y == index)

    def _unknowns(self, theta: Array, index: int) -> Array:
        return theta[index * self.each : (index + 1) * self.each]

    def ellipsoids(self, theta: Array) -> tuple[Ellipsoids, ...]:
        if isinstance(self.method, FixedScatter):
            return (self.method.ellipsoids(self.q)[0],)
        return tuple(self._moved(e.ellipsoids, self._unknowns(theta, i)) for i, e in enumerate(self.estimates))

    def _moved(self, old: Ellipsoids, unknowns: Array) -> Ellipsoids:
        used = old.dims > 0
        shift = unknowns[: self.shifts].reshape(-1, self.q)
        change = unpack_lower(unknowns[self.shifts : self.shifts + self.shapes], self.q)
        if self.radial:
            shift, change = jnp.pad(shift, ((0, 0), (0, 1))), jnp.pad(change, (0, 1))
            change += jnp.pad(unknowns[-1:, None], (self.q, 0))
        whitener = old.whitener + matmul(change * used[:, None], old.whitener)
        return old.replace(centres=old.centres + shift * used, whitener=whitener)

    def terms(self, theta: Array, index: int, rows: Rows) -> tuple[Array, Array, Array]:
        """The whitened residuals, u and t of the rows under one of the estimates."""
        estimate, ellipsoids = self.estimates[index], self.ellipsoids(theta)[index]
        columns = ellipsoids.columns(rows.X)
        z = ellipsoids.residuals(columns, rows.y)
        fixed = lax.stop_gradient(squared_norms(estimate.reference.residuals(columns, rows.y)))
        return z, *self.method.terms(squared_norms(z), fixed, self._anchor(theta, index), self.constants[index])

    def _anchor(self, theta: Array, index: int) -> tuple[Array, ...]:
        anchor = self.estimates[index].anchor
        return (*anchor[:-1], anchor[-1] + self._unknowns(theta, index)[-1]) if self.method.has_share else anchor

    def total(self, theta: Array, rows: Rows) -> Array:
        parts = [self._total(theta, index, rows) for index in range(len(self.constants))]
        return jnp.concatenate(parts) if parts else theta[:0]

    def _total(self, theta: Array, index: int, rows: Rows) -> Array:
        ellipsoids, q, weights = self.estimates[index].ellipsoids, self.q, self._weights(index, rows)
        z, u, target = self.terms(theta, index, rows)
        first = matmul(indicators(ellipsoids, rows.y) * weights * u, z[:q].T)
        second = gram(z, weights * u) - jnp.diag(ellipsoids.dims) * (weights * target).sum() / jnp.maximum(
            ellipsoids.df, 1
        )
        used = ellipsoids.dims[:q] > 0
        values = [first.ravel(), pack_lower(second[:q, :q])]
        live = [jnp.tile(used, len(first)), pack_lower(used & used[:, None])]
        if self.radial:
            values, live = [*values, second[-1, -1:]], [*live, used[:1]]
        if self.method.has_share:
            excess = weights @ (u - self.method.mean_weight(self._anchor(theta, index), self.constants[index]))
            values, live = [*values, excess[None]], [*live, used.any(keepdims=True)]
        # The unknowns of a column that is left out get the equation "stay at zero".
        return jnp.where(jnp.concatenate(live), jnp.concatenate(values), weights.sum() * self._unknowns(theta, index))

    def nodes(self, theta: Array) -> Rows:
        """Rows whose weights sum to one and on which `total` is the expectation."""
        distribution = self.distribution
        if isinstance(distribution, Empirical):
            return distribution.probabilities()
        return distribution.mixed(ellipsoid_rule(distribution, *by_class(self.ellipsoids(theta)), self.constants[0]))
