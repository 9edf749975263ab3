"""Distributions in which x has a density, and how they are integrated.

Such a distribution is a mixture of components, each with a law of one mode. The labels arise in one of two ways:

- Each component belongs to one class. The components are then called labelled.
- The label of each x is drawn from a logistic model, whose intercept and slopes are the `true_params`. Each quadrature
  node then appears with each label, and its weight is split by their chances.

`ContinuousModel` builds the nodes of either kind from the rules in `integrals/`. It is the base of `Population` and of
`NormalModel`.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from .base import Breakpoints, RowRule, apply_row_weights
from .design import Design
from .integrals import regions
from .integrals.lattice import lattice_rule
from .integrals.rays import kink_blur
from .integrals.rules import ComponentRule
from .integrals.score_line import logistic_error_rate
from .laws import Unimodal
from .linear_rule import class_chances
from .model import Model
from .rows import Rows

_LATTICE_COUNT = 1e6  # A lattice counts as so many rows that chance explains nothing that matters.
_NEGLIGIBLE_SHARE = 1e-7  # The motion of so little probability is within the error of the integrals.


class Component(NamedTuple):
    """One term of a mixture."""

    law: Unimodal
    weight: Array  # Its probability.
    label: int | None  # Its class, or None if the model's `true_params` give the labels.


class ContinuousModel(Model):
    """A mixture of components. Each gets its own nodes, so that none is lost between those of another.

    Attributes:
        jitter: Chooses a set of quadrature nodes. None and 0 give the usual ones, and 1, 2, … give others of the same
            quality. It is a number only in the compiled form, so that every set shares one program.
    """

    jitter: Array | None

    @property
    def components(self) -> list[Component]:
        """The terms of the mixture. Either all are labelled, or none is."""
        raise NotImplementedError

    @property
    def heavy_tailed(self) -> bool:
        return any(component.law.heavy_tailed for component in self.components)

    def log_odds(self, X: Array) -> Array:
        """Return the log odds at the rows X (n, p): (n,) of the event, or (n, K − 1) of later classes to the first."""
        params = self.true_params
        assert params is not None
        return params[0] + X[:, : self.width] @ params[1:]

    def _label_chances(self, X: Array) -> Array:
        """Return the probabilities (K, n) of the labels at the rows X (n, p)."""
        return class_chances(self.log_odds(X), self.class_count)

    @property
    def _jitter(self) -> Array | float:
        return 0.0 if self.jitter is None else self.jitter

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        rows = self._unweighted_nodes(breakpoints)
        rule = breakpoints.rule
        if rule is None or rule.edge is not None:
            return apply_row_weights(rule, rows)
        # The nodes do not follow this rule, whose weight w is 1 nearly everywhere. So write E[w·f] as
        # E[f] + E[(w − 1)·f], and use the rough lattice only for the second term, which is small.
        lattice = self.representative_rows().probabilities()
        return rows.join(lattice.scaled(rule.weights(lattice) - 1))

    def _unweighted_nodes(self, breakpoints: Breakpoints) -> Rows:
        """Return labelled nodes that follow the breakpoints. Their weights do not yet include the row rule's."""
        components = self.components
        labelled = components[0].label is not None
        jitter = self._jitter
        kinks = breakpoints.located_kinks(components[0].law.centre.dtype)
        label_params = None if labelled else self.true_params

        def quadrature(law: Unimodal, label: Array) -> tuple[Array, Array]:
            return ComponentRule(breakpoints, law, labelled, self.class_count).nodes(label, kinks, jitter, label_params)

        if labelled:
            rows = _join_components(quadrature, components, self.class_count)
            if self.class_count == 2 or breakpoints.params is None:
                return rows
            dimensions = ComponentRule(breakpoints, components[0].law, labelled, self.class_count).ray_dimensions
            blurs = jnp.stack([kink_blur(law, breakpoints.params, dimensions, jitter) for law, _, _ in components])
            return rows.replace(blur=jnp.full_like(rows.weights, blurs.max()))
        if any(len(edge.parts) == 2 for edge in breakpoints.edges):
            # Each class has its own ellipsoid, so each label needs its own nodes.
            for_each_label = [component._replace(label=label) for component in components for label in (0, 1)]
            rows = _join_components(quadrature, for_each_label)
            return rows.scaled((self._label_chances(rows.X) * rows.classes).sum(0))
        rows = _join_components(quadrature, components)
        return rows.with_each_label(self._label_chances(rows.X))

    def representative_rows(self) -> Rows:
        """Return a lattice. Each node has all labels in their true shares, so chance cannot separate the classes."""

        def quadrature(law: Unimodal, _: Array) -> tuple[Array, Array]:
            return lattice_rule(law, self.radial_dimensions, self.jitter)

        rows = _join_components(quadrature, self.components, self.class_count)
        return rows.with_each_label(self._label_chances(rows.X)).scaled(_LATTICE_COUNT)

    def misclassified(self, params: Array) -> Array:
        components = self.components
        if self.class_count > 2:

            def chance_of_error(law: Unimodal, label: Array) -> Array:
                return 1 - regions.region_probability(law, label, params, self._jitter)

            groups = _stacked_by_kind(components)
            return sum(weights @ jax.vmap(chance_of_error)(laws, labels) for laws, weights, labels in groups)  # type: ignore[return-value]
        truth = self.true_params
        if truth is not None and self.has_exact_error_rate:
            return sum(weight * logistic_error_rate(law, truth, params) for law, weight, _ in components)  # type: ignore[return-value]
        # Any positive multiple of the params is the same rule. Take the one whose score has a spread of about one,
        # and declare a kink at the score zero, so that the nodes follow the rule's boundary.
        spread = lax.stop_gradient(jnp.linalg.norm(params[1:] * self.design().scale))
        scaled = params * jnp.where(spread > 0, 1 / spread, 1)
        return self.nodes(Breakpoints(scaled, kinks=lambda: 0 * params[:1], degree=1)).misclassified(scaled)

    def is_exact(self, breakpoints: Breakpoints) -> bool:
        rules = (
            ComponentRule(breakpoints, law, label is not None, self.class_count) for law, _, label in self.components
        )
        return all(rule.is_exact for rule in rules)

    def is_cut_by(self, rule: RowRule) -> Array:
        lattice = self.representative_rows().probabilities()
        return lattice.weights @ (1 - rule.weights(lattice)) > _NEGLIGIBLE_SHARE

    def design(self) -> Design:
        components = self.components
        centre = sum(weight * law.centre for law, weight, _ in components)
        scale = sum(weight * jnp.sqrt(jnp.diagonal(law.scatter)) for law, weight, _ in components)
        return Design(centre[: self.width], scale[: self.width], intercept=True, class_count=self.class_count)  # type: ignore[index]

    def labels(self) -> Array:
        return jnp.arange(self.class_count, dtype=self.components[0].law.centre.dtype)

    def compiled(self, *, more_points: bool = False) -> Self:
        return self.replace(jitter=0.0)  # type: ignore[attr-defined]

    def with_other_nodes(self, opinion: int = 1) -> Self:
        return self.replace(jitter=float(opinion))  # type: ignore[attr-defined]


def _stacked_by_kind(components: list[Component]) -> Iterator[tuple[Unimodal, Array, Array]]:
    """Yield the laws, probabilities and labels of each kind of component, stacked so that `vmap` can share one program.

    A component without a label gets the label 0.
    """
    by_kind: dict[Any, list[Component]] = {}
    for component in components:
        by_kind.setdefault(jax.tree.structure(component.law), []).append(component)
    for group in by_kind.values():
        laws = jax.tree.map(lambda *leaves: jnp.stack(leaves), *(component.law for component in group))
        weights = jnp.stack([component.weight for component in group])
        yield laws, weights, jnp.array([component.label or 0 for component in group])


def _join_components(
    quadrature: Callable[[Unimodal, Array], tuple[Array, Array]], components: list[Component], class_count: int = 2
) -> Rows:
    """Return the nodes of all the components together, each weighted by its component's probability.

    Args:
        quadrature: Gives nodes (m, p) and probabilities (m,) for a law and a label.
        components: The terms of the mixture.
        class_count: The number of classes.
    """
    rows_of_each_kind = []
    for laws, shares, labels in _stacked_by_kind(components):
        X, weights = jax.vmap(quadrature)(laws, labels)
        weights *= shares[:, None]
        y = jnp.repeat(labels, X.shape[1]).astype(X.dtype)
        rows_of_each_kind.append(Rows(X.reshape(weights.size, -1), y, weights.ravel(), class_count=class_count))
    return functools.reduce(Rows.join, rows_of_each_kind)
