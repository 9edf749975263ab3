"""Distributions with a density: what they all do, and the general one."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ..host.boundary import is_tracing
from ..host.inputs import as_numbers
from ..numerics.pytree import Record
from ..numerics.special import sigmoids
from ..numerics.status import FitError, Status, first_failure, require, valid_or
from .base import Breakpoints, RowRule, apply_row_weights
from .design import Design
from .integrals import grid
from .integrals.lattice import lattice_rule
from .integrals.rules import ComponentRule
from .integrals.score_line import logistic_error_rate
from .laws import Density, Law, Unimodal, require_laws
from .model import Model
from .modes import has_second_mode
from .rows import Rows, finite_rows

_ROWS = 1e6  # The rows that lattice nodes stand for: so many that chance explains nothing that matters.
_SLIVER = 1e-7  # The motion of so little probability is within the error of the integrals.
_STEIN = 0.1  # A density that jumps misses Stein's identity by more than this, and quadrature by less.


class Component(NamedTuple):
    law: Unimodal
    weight: Array
    label: int | None  # None if `true_params` give the labels.


class ContinuousModel(Model):
    """A mixture of components. Each gets its own nodes, so none is lost between those of another."""

    jitter: Array | None  # See `Axis`. It is set only in the compiled form.

    @property
    def components(self) -> list[Component]:
        raise NotImplementedError

    def log_odds(self, X: Array) -> Array:
        """Of the event, at rows (n, p)."""
        params = self.true_params
        assert params is not None
        return params[0] + X[:, : self.width] @ params[1:]

    def _rows(self, rule: Any, components: list[Component]) -> Rows:
        """Join `rule(law, label)` of each component. Laws of one kind share one program."""
        kinds: dict[Any, list[Component]] = {}
        for component in components:
            kinds.setdefault(jax.tree.structure(component.law), []).append(component)
        each = []
        for group in kinds.values():
            laws = jax.tree.map(lambda *leaves: jnp.stack(leaves), *(component.law for component in group))
            labels = jnp.array([component.label or 0 for component in group])
            X, weights = jax.vmap(rule)(laws, labels)
            weights *= jnp.stack([component.weight for component in group])[:, None]
            y = jnp.repeat(labels, X.shape[1]).astype(X.dtype)
            each.append(Rows(X.reshape(weights.size, -1), y, weights.ravel()))
        return functools.reduce(Rows.join, each)

    def _chances(self, X: Array) -> Array:
        return jnp.stack(sigmoids(self.log_odds(X))[::-1])

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        components, rule = self.components, breakpoints.rule
        labelled, jitter = components[0].label is not None, 0.0 if self.jitter is None else self.jitter
        kinks = breakpoints.located_kinks(components[0].law.centre.dtype)
        guide = None if labelled else self.true_params
        # Where each class has its own ellipsoid, so must each label have its own nodes.
        apart = not labelled and any(len(edge.parts) == 2 for edge in breakpoints.edges)
        if apart:
            components = [component._replace(label=label) for component in components for label in (0, 1)]
        rows = self._rows(
            lambda law, label: ComponentRule(breakpoints, law, labelled).nodes(label, kinks, jitter, guide), components
        )
        if not labelled:
            chances = self._chances(rows.X)
            rows = rows.scaled((chances * rows.classes).sum(0)) if apart else rows.with_both_labels(chances)
        if rule is None or rule.edge is not None:
            return apply_row_weights(rule, rows)
        rough = (
            self.representative_rows().probabilities()
        )  # Only the little that the rule takes away is integrated roughly.
        return rows.join(rough.scaled(rule.weights(rough) - 1))

    def misclassified(self, params: Array) -> Array:
        """The nodes follow the rule's boundary."""
        components, truth = self.components, self.true_params
        if truth is not None and self.has_exact_error_rate:
            return sum(weight * logistic_error_rate(law, truth, params) for law, weight, _ in components)  # type: ignore[return-value]
        spread = lax.stop_gradient(jnp.linalg.norm(params[1:] * self.design().scale))
        steep = params * jnp.where(spread > 0, 1 / spread, 1)  # Any multiple is the same rule.
        return self.nodes(Breakpoints(steep, lambda: 0 * params[:1], degree=1)).misclassified(steep)

    def is_exact(self, breakpoints: Breakpoints) -> bool:
        return all(ComponentRule(breakpoints, law, label is not None).exact for law, _, label in self.components)

    def is_cut_by(self, rule: RowRule) -> Array:
        rough = self.representative_rows().probabilities()
        return rough.weights @ (1 - rule.weights(rough)) > _SLIVER

    @property
    def heavy_tailed(self) -> bool:
        return any(component.law.heavy_tailed for component in self.components)

    def representative_rows(self) -> Rows:
        """Each node carries both labels in the true proportions, so no classes are separated by chance."""
        rows = self._rows(lambda law, _: lattice_rule(law, self.radial_dimensions, self.jitter), self.components)
        return rows.with_both_labels(self._chances(rows.X)).scaled(_ROWS)

    def design(self) -> Design:
        components = self.components
        middle = sum(weight * law.centre for law, weight, _ in components)
        spread = sum(weight * jnp.sqrt(jnp.diagonal(law.scatter)) for law, weight, _ in components)
        return Design(middle[: self.width], spread[: self.width], True)  # type: ignore[index]

    def labels(self) -> Array:
        return jnp.arange(2, dtype=self.components[0].law.centre.dtype)

    def compiled(self, *, more_points: bool = False) -> Self:
        return self.replace(jitter=0.0)  # type: ignore[attr-defined]

    def with_other_nodes(self, opinion: int = 1) -> Self:
        return self.replace(jitter=float(opinion))  # type: ignore[attr-defined]


class Population(Record, ContinuousModel, public=("laws", "prior1", "logistic", "error_rate", "sample")):
    """The law of x in each class, from `jaxlogit.laws`, and P(Y = 1). See also `Population.logistic`."""

    laws: tuple[Law, ...]
    prior1: Array | None = None
    logistic_params: Array | None = None
    jitter: Array | None = None

    def __init__(self, law0: Law, law1: Law, prior1: ArrayLike = 0.5) -> None:
        require_laws(law0, law1)
        if np.ndim(prior1) or not (is_tracing() or 0 < as_numbers(prior1, "prior1") < 1):
            raise FitError(f"prior1 must be one number strictly between 0 and 1, not {prior1!r}.")
        self.set_fields(laws=(law0, law1), prior1=prior1 if isinstance(prior1, Array) else float(prior1))  # type: ignore[arg-type]

    @classmethod
    def logistic(cls, law: Law, params: Any) -> Self:
        """x has the `law`, and its label follows the logistic model with `params` (p + 1,), intercept first."""
        require_laws(law)
        params = as_numbers(params, "params").copy()
        if params.shape != (law.width + 1,) or not (is_tracing() or np.isfinite(params).all()):
            raise FitError(f"params must be {law.width + 1} finite numbers, intercept first, not {params}.")
        return cls.from_fields(laws=(law,), logistic_params=params)

    @property
    def width(self) -> int:
        return self.laws[0].width

    @property
    def true_params(self) -> Array | None:
        return self.logistic_params

    @property
    def has_exact_error_rate(self) -> bool:
        return all(part.elliptical for law in self.laws for _, part in law.parts)

    @property
    def has_no_gaps(self) -> bool:
        return len(self.laws) == 1 and isinstance(self.laws[0], Unimodal) and self.laws[0].elliptical

    @property
    def components(self) -> list[Component]:
        classes = [(1.0, None)] if self.prior1 is None else [(1 - self.prior1, 0), (self.prior1, 1)]
        return [
            Component(part, jnp.asarray(prior * share, part.centre.dtype), label)
            for law, (prior, label) in zip(self.laws, classes, strict=True)
            for share, part in law.parts
        ]

    def log_odds(self, X: Array) -> Array:
        if self.prior1 is None:
            return super().log_odds(X)
        ratio = self.laws[1].log_density(X) - self.laws[0].log_density(X)
        return jnp.log(self.prior1 / (1 - self.prior1)) + jnp.nan_to_num(ratio)

    def checked(self) -> tuple[Self, Array]:
        laws, valid = zip(*(law.checked() for law in self.laws), strict=True)
        if self.prior1 is None:
            possible = finite_rows(self.logistic_params)  # type: ignore[arg-type]
            population = self.replace(logistic_params=valid_or(possible, self.logistic_params, 1.0))
        else:
            possible = (self.prior1 > 0) & (self.prior1 < 1)
            population = self.replace(prior1=valid_or(possible, self.prior1, 0.5))
        statuses = [require(possible & jnp.stack(valid).all(), Status.BAD_MODEL)]

        def normalised(law: Any) -> Any:
            if isinstance(law, Density):
                law, status = _normalised(law, 0.0 if self.jitter is None else self.jitter)
                statuses.append(status)
            return law

        laws = jax.tree.map(normalised, laws, is_leaf=lambda part: isinstance(part, Unimodal))
        return population.replace(laws=laws), first_failure(*statuses)

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        label_key, *keys = jax.random.split(key, 3)
        each = [law.draw(own, n) for law, own in zip(self.laws, keys, strict=False)]
        chance = self._chances(each[0])[1] if self.prior1 is None else self.prior1
        y = jax.random.uniform(label_key, (n,), each[0].dtype) < chance
        return jnp.where(y[:, None], each[-1], each[0]), y


def _normalised(law: Density, jitter: Array | float) -> tuple[Density, Array]:
    """The law with unit mass, and whether moving nodes can integrate it: if E[(x − centre)·∇log f] is −p."""
    if law.width <= grid.MOST_COLUMNS:
        law = law.replace(landmarks=grid.landmarks(law, jitter))
    peak = law.replace(log_mass=lax.stop_gradient(law.log_density(law.centre[None])[0] + law.log_mass))
    X, weights = ComponentRule(Breakpoints(), peak, labelled=True).nodes(jnp.int32(0), law.centre[:0], jitter, None)
    fixed, points = lax.stop_gradient((peak, X))
    slopes = jax.jvp(fixed.log_density, (points,), (points - fixed.centre,))[1]
    stein = jnp.where(weights != 0, weights * slopes, 0).sum() / weights.sum()  # Some rules have negative weights.
    ok = jnp.abs(stein / law.width + 1) < _STEIN
    log_mass = valid_or(ok, peak.log_mass + jnp.log(weights.sum()), 0.0)
    status = first_failure(require(~has_second_mode(law), Status.SECOND_MODE), require(ok, Status.BAD_DENSITY))
    return law.replace(log_mass=log_mass), status
