"""The normal discrimination model."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..host.boundary import is_tracing, run
from ..host.cells import listing
from ..host.inputs import as_numbers, require_count
from ..numerics.pytree import Record, static
from ..numerics.special import normal_cdf
from ..numerics.status import FitError, Status, nan_unless, require, valid_or
from .base import Breakpoints
from .integrals.ellipse import ellipsoid_rule, trimmed_score_rule
from .integrals.normal_classes import NormalClasses
from .laws import Normal, checked_definite, require_definite
from .population import Component, ContinuousModel
from .reduction import Reduction
from .rows import Rows, finite_rows

_PUBLIC = "mu0", "mu1", "sigma", "prior1", "canonical", "params", "delta", "error_rate", "sample"


class NormalModel(Record, ContinuousModel, public=_PUBLIC):
    """Two normal classes with means `mu0` and `mu1` (p,), covariance `sigma` (p, p), and P(Y = 1)."""

    mu0: Array
    mu1: Array
    sigma: Array
    prior1: Array
    radial_dimensions: int = static(default=0)
    jitter: Array | None = None

    has_exact_error_rate = True

    def __init__(self, mu0: Any, mu1: Any, sigma: Any, prior1: ArrayLike = 0.5) -> None:
        mu0, mu1, sigma = (
            as_numbers(mu0, "mu0").copy(),
            as_numbers(mu1, "mu1").copy(),
            as_numbers(sigma, "sigma").copy(),
        )
        if mu0.ndim == mu1.ndim == 0 or (mu0.shape == (1,) and sigma.size == 1):
            mu0, mu1, sigma = mu0.reshape(-1), mu1.reshape(-1), sigma.reshape(-1, 1)
        if mu0.ndim != 1 or not mu0.size or mu1.shape != mu0.shape or sigma.shape != 2 * mu0.shape or np.ndim(prior1):
            shapes = listing([mu0.shape, mu1.shape, sigma.shape, np.shape(prior1)])
            raise FitError(f"mu0, mu1, sigma and prior1 must have shapes (p,), (p,), (p, p) and (), not {shapes}.")
        prior1 = prior1 if isinstance(prior1, Array) else float(as_numbers(prior1, "prior1"))
        self.set_fields(mu0=mu0, mu1=mu1, sigma=sigma, prior1=prior1)
        if not is_tracing():
            _explain_if_invalid(*(np.asarray(leaf, float) for leaf in jax.tree.leaves(self)))

    @classmethod
    def canonical(cls, p: int = 2, delta: ArrayLike = 2.0, theta: ArrayLike = 0.0) -> Self:
        """The model with means ±(delta/2, 0, …, 0), Σ = I and prior log odds `theta`."""
        require_count(p, "p")
        arrays: Any = jnp if isinstance(delta, Array) or isinstance(theta, Array) else np
        eye = arrays.eye(p, dtype=arrays.result_type(delta, theta, 1.0))
        prior1 = 1 / (1 + arrays.exp(-arrays.asarray(theta, eye.dtype)))
        return cls(-eye[0] * delta / 2, eye[0] * delta / 2, eye, prior1)

    @property
    def params(self) -> Array:
        """The optimal rule, intercept first: equation (5)."""
        return run(_params_and_delta, self)[0]

    @property
    def delta(self) -> Array:
        """The Mahalanobis distance between the means."""
        return run(_params_and_delta, self)[1]

    @property
    def width(self) -> int:
        return self.sigma.shape[-1] - (self.radial_dimensions > 0)

    @property
    def classes(self) -> NormalClasses:
        priors = jnp.stack([1 - self.prior1, self.prior1])
        return NormalClasses(
            jnp.stack([self.mu0, self.mu1]), jnp.linalg.cholesky(self.sigma), priors, self.radial_dimensions
        )

    @property
    def true_params(self) -> Array:
        return self.classes.params[: self.width + 1]

    @property
    def has_no_gaps(self) -> bool:
        return True

    @property
    def components(self) -> list[Component]:
        laws = [Normal.from_fields(centre=mean, scatter=self.sigma) for mean in (self.mu0, self.mu1)]
        return [Component(laws[0], 1 - self.prior1, 0), Component(laws[1], self.prior1, 1)]

    def _small_rule(self, breakpoints: Breakpoints) -> Callable[[], Rows] | None:
        """For one bounded ellipsoid in two coordinates, a rule with a tenth of the general one's nodes."""
        edges, params, rule = breakpoints.edges, breakpoints.params, breakpoints.rule
        if self.width > 2 or len(edges) != 1 or breakpoints.degree is None:
            return None
        (edge,), classes = edges, self.classes
        if not (edge.bounded and edge.complete and edge.planes is None and len(edge.radii2) == 1):
            return None
        if params is not None and rule is not None and rule.hard:
            return lambda: trimmed_score_rule(classes, params, breakpoints.located_kinks(params.dtype), edge)
        return (lambda: ellipsoid_rule(classes, edge)) if params is None and rule is None else None

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        rule = self._small_rule(breakpoints)
        return super().nodes(breakpoints) if rule is None else rule()

    def is_exact(self, breakpoints: Breakpoints) -> bool:
        return self._small_rule(breakpoints) is not None or super().is_exact(breakpoints)

    def misclassified(self, params: Array) -> Array:
        """Equation (10). A rule without slopes puts everything in one class."""
        intercept, slopes = params[0], params[1:]
        variance = (slopes @ self.sigma) @ slopes
        spread = jnp.sqrt(jnp.where(variance == 0, 1, variance))
        score0, score1 = (intercept + slopes @ mean for mean in (self.mu0, self.mu1))
        rate = self.prior1 * normal_cdf(-score1 / spread) + (1 - self.prior1) * normal_cdf(score0 / spread)
        return jnp.where(variance == 0, jnp.where(intercept > 0, 1 - self.prior1, self.prior1), rate)

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        label_key, noise_key = jax.random.split(key)
        y = jax.random.uniform(label_key, (n,), self.sigma.dtype) < self.prior1
        noise = jax.random.normal(noise_key, (n, self.width), self.sigma.dtype)
        return jnp.where(y[:, None], self.mu1, self.mu0) + noise @ self.classes.root.T, y

    def checked(self) -> tuple[Self, Array]:
        sigma, ok = checked_definite(self.sigma)
        ok &= finite_rows(jnp.stack([self.mu0, self.mu1])).all() & (self.mu0 != self.mu1).any()
        ok &= (self.prior1 > 0) & (self.prior1 < 1)
        harmless = self.standard(len(sigma), jnp.ones((), sigma.dtype)).replace(prior1=0.5)
        model = jax.tree.map(lambda a, b: valid_or(ok, a, b), self.replace(sigma=sigma), harmless)
        return model, require(ok, Status.BAD_MODEL)

    def standard(self, p: int, delta: Array) -> Self:
        """The canonical model with this one's prior."""
        eye = jnp.eye(p, dtype=delta.dtype)
        return self.replace(mu0=-delta / 2 * eye[0], mu1=delta / 2 * eye[0], sigma=eye)

    def reduced(self) -> tuple[Self, Reduction | None]:
        if self.width <= 2:
            return self, None
        reduction = Reduction.of(self.classes)
        return self.standard(3, reduction.delta).replace(radial_dimensions=self.width - 2), reduction


def _params_and_delta(model: NormalModel) -> tuple[Array, Array]:
    model, status = model.checked()
    return nan_unless(status == 0, (model.true_params, Reduction.of(model.classes).delta))


def _explain_if_invalid(mu0: np.ndarray, mu1: np.ndarray, sigma: np.ndarray, prior1: np.ndarray) -> None:
    if not all(np.isfinite(part).all() for part in (mu0, mu1, sigma)):
        raise FitError("The means and the covariance must be finite.")
    if not 0 < prior1 < 1:
        raise FitError(f"prior1 must lie strictly between 0 and 1, not {prior1}.")
    if (mu0 == mu1).all():
        raise FitError("The class means are equal, so no rule separates the classes. They must differ.")
    require_definite(sigma, "covariance sigma")
