"""The normal discrimination model: two normal classes with different means and one covariance.

Write μ₀ and μ₁ for the means, Σ for the covariance, and π₀ and π₁ for the classes' probabilities. The log odds are
exactly linear in x, so the logistic model holds. The model inherits the general integrals of `ContinuousModel`, and
adds three shortcuts: a formula for the error rate, small quadrature rules within an ellipsoid, and the reduction of
many columns to three coordinates.
"""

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
from .continuous import Component, ContinuousModel
from .integrals.ellipse import ellipsoid_rule, trimmed_score_rule
from .integrals.normal_classes import NormalClasses
from .laws import Normal, checked_definite, require_definite
from .reduction import Reduction
from .rows import Rows, finite_rows

_PUBLIC = "mu0", "mu1", "sigma", "prior1", "canonical", "params", "delta", "error_rate", "sample"


class NormalModel(Record, ContinuousModel, public=_PUBLIC):
    """Two normal classes with different means and one covariance, for which the logistic model holds exactly.

    It is a pytree, so results can be differentiated and batched in its parameters. With one column, the means and the
    variance may be plain numbers.

    Args:
        mu0: The mean (p,) of class 0.
        mu1: The mean (p,) of class 1, the event.
        sigma: The covariance (p, p) within each class.
        prior1: The probability of class 1, strictly between 0 and 1.

    Raises:
        FitError: If the shapes do not match, a value is not finite, the means are equal, `sigma` is not symmetric and
            positive definite, or `prior1` is out of its range.

    Example:
        >>> model = jaxlogit.NormalModel(mu0=[0.0, 0.0], mu1=[2.0, 1.0], sigma=np.eye(2))
        >>> print(model.params.round(3), model.delta.round(3))
        [-2.5  2.   1. ] 2.236
    """

    mu0: Array
    mu1: Array
    sigma: Array
    prior1: Array
    radial_dimensions: int = static(default=0)  # It is not 0 only in the result of `reduced`.
    jitter: Array | None = None

    has_exact_error_rate = True

    def __init__(self, mu0: Any, mu1: Any, sigma: Any, prior1: ArrayLike = 0.5) -> None:
        mu0 = as_numbers(mu0, "mu0").copy()
        mu1 = as_numbers(mu1, "mu1").copy()
        sigma = as_numbers(sigma, "sigma").copy()
        if mu0.ndim == mu1.ndim == 0 or (mu0.shape == (1,) and sigma.size == 1):  # There is one column.
            mu0 = mu0.reshape(-1)
            mu1 = mu1.reshape(-1)
            sigma = sigma.reshape(-1, 1)
        p = mu0.size
        if not p or mu0.shape != (p,) or mu1.shape != (p,) or sigma.shape != (p, p) or np.ndim(prior1):
            shapes = listing([mu0.shape, mu1.shape, sigma.shape, np.shape(prior1)])
            raise FitError(f"mu0, mu1, sigma and prior1 must have shapes (p,), (p,), (p, p) and (), not {shapes}.")
        prior1 = prior1 if isinstance(prior1, Array) else float(as_numbers(prior1, "prior1"))
        self.set_fields(mu0=mu0, mu1=mu1, sigma=sigma, prior1=prior1)
        if not is_tracing():
            _require_valid(*(np.asarray(leaf, float) for leaf in jax.tree.leaves(self)))

    @classmethod
    def canonical(cls, p: int = 2, delta: ArrayLike = 2.0, theta: ArrayLike = 0.0) -> Self:
        """Return the model whose means are ±(delta/2, 0, …, 0), and whose covariance is the identity.

        Every normal model is an affine image of a canonical one.

        Args:
            p: The number of columns.
            delta: The distance between the means.
            theta: The prior log odds of class 1, log(prior1/(1 − prior1)).

        Returns:
            A `NormalModel`, whose `params` are (theta, delta, 0, …, 0).

        Raises:
            FitError: If `p` is not a count, `delta` is zero, or a value is not finite.

        Example:
            >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0, theta=0.5)
            >>> print(model.mu1, round(model.prior1, 3))
            [1. 0.] 0.622
        """
        require_count(p, "p")
        arrays: Any = jnp if isinstance(delta, Array) or isinstance(theta, Array) else np
        eye = arrays.eye(p, dtype=arrays.result_type(delta, theta, 1.0))
        prior1 = 1 / (1 + arrays.exp(-arrays.asarray(theta, eye.dtype)))
        return cls(-eye[0] * delta / 2, eye[0] * delta / 2, eye, prior1)

    @property
    def params(self) -> Array:
        """The intercept α and then the slopes β of the true log odds, which give the best rule. The shape is (p + 1,).

        β = Σ⁻¹(μ₁ − μ₀) and α = log(π₁/π₀) − β·(μ₀ + μ₁)/2, where π₁ is `prior1` and π₀ is 1 − π₁. This is
        equation (5) of Croux, Haesbroeck and Joossens.
        """
        params, _ = run(_params_and_delta, self)
        return params

    @property
    def delta(self) -> Array:
        """The Mahalanobis distance between the means."""
        _, delta = run(_params_and_delta, self)
        return delta

    @property
    def width(self) -> int:
        return self.sigma.shape[-1] - (self.radial_dimensions > 0)

    @property
    def classes(self) -> NormalClasses:
        """The model in the form that the small quadrature rules and the reduction take."""
        priors = jnp.stack([1 - self.prior1, self.prior1])
        means = jnp.stack([self.mu0, self.mu1])
        return NormalClasses(means, jnp.linalg.cholesky(self.sigma), priors, self.radial_dimensions)

    @property
    def true_params(self) -> Array:
        return self.classes.params[: self.width + 1]

    @property
    def has_no_gaps(self) -> bool:
        return True

    @property
    def components(self) -> list[Component]:
        law0 = Normal.from_fields(centre=self.mu0, scatter=self.sigma)
        law1 = Normal.from_fields(centre=self.mu1, scatter=self.sigma)
        return [Component(law0, 1 - self.prior1, label=0), Component(law1, self.prior1, label=1)]

    def _small_rule(self, breakpoints: Breakpoints) -> Callable[[], Rows] | None:
        """Find a rule with a tenth of the general one's nodes, for one bounded ellipsoid in at most two coordinates.

        Returns:
            A function that makes the nodes, or None if no such rule suits the integrand.
        """
        edges = breakpoints.edges
        if self.width > 2 or len(edges) != 1 or breakpoints.degree is None:
            return None
        (edge,) = edges
        classes = self.classes
        if not (edge.bounded and edge.complete and edge.planes is None and len(edge.radii2) == 1):
            return None
        params = breakpoints.params
        rule = breakpoints.rule
        if params is not None and rule is not None and rule.hard:  # A fit on the rows within a cut-off.
            return lambda: trimmed_score_rule(classes, params, breakpoints.located_kinks(params.dtype), edge)
        if params is None and rule is None:  # A scatter estimator's own equations.
            return lambda: ellipsoid_rule(classes, edge)
        return None

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        small_rule = self._small_rule(breakpoints)
        return super().nodes(breakpoints) if small_rule is None else small_rule()

    def is_exact(self, breakpoints: Breakpoints) -> bool:
        return self._small_rule(breakpoints) is not None or super().is_exact(breakpoints)

    def misclassified(self, params: Array) -> Array:
        """Return π₁·Φ(−s₁/σ) + π₀·Φ(s₀/σ), which is equation (10) of Croux, Haesbroeck and Joossens.

        Here s₀ and s₁ are the scores of the class means, and σ² is the variance of the score within a class. A rule
        without slopes puts everything in one class.
        """
        intercept = params[0]
        slopes = params[1:]
        variance = (slopes @ self.sigma) @ slopes
        spread = jnp.sqrt(jnp.where(variance == 0, 1, variance))
        score0 = intercept + slopes @ self.mu0
        score1 = intercept + slopes @ self.mu1
        rate = self.prior1 * normal_cdf(-score1 / spread) + (1 - self.prior1) * normal_cdf(score0 / spread)
        rate_without_slopes = jnp.where(intercept > 0, 1 - self.prior1, self.prior1)
        return jnp.where(variance == 0, rate_without_slopes, rate)

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        label_key, noise_key = jax.random.split(key)
        y = jax.random.uniform(label_key, (n,), self.sigma.dtype) < self.prior1
        noise = jax.random.normal(noise_key, (n, self.width), self.sigma.dtype)
        return jnp.where(y[:, None], self.mu1, self.mu0) + noise @ self.classes.root.T, y

    def checked(self) -> tuple[Self, Array]:
        sigma, valid = checked_definite(self.sigma)
        valid &= finite_rows(jnp.stack([self.mu0, self.mu1])).all() & (self.mu0 != self.mu1).any()
        valid &= (self.prior1 > 0) & (self.prior1 < 1)
        harmless = self.standard(len(sigma), delta=jnp.ones((), sigma.dtype)).replace(prior1=0.5)
        model = jax.tree.map(lambda own, other: valid_or(valid, own, other), self.replace(sigma=sigma), harmless)
        return model, require(valid, Status.BAD_MODEL)

    def standard(self, p: int, delta: Array) -> Self:
        """Return the canonical model with this one's prior. Unlike `canonical` it checks nothing."""
        eye = jnp.eye(p, dtype=delta.dtype)
        return self.replace(mu0=-delta / 2 * eye[0], mu1=delta / 2 * eye[0], sigma=eye)

    def reduced(self) -> tuple[Self, Reduction | None]:
        if self.width <= 2:
            return self, None
        reduction = Reduction.of(self.classes)
        return self.standard(3, reduction.delta).replace(radial_dimensions=self.width - 2), reduction


def _params_and_delta(model: NormalModel) -> tuple[Array, Array]:
    """Compute `NormalModel.params` and `NormalModel.delta` in one program. They are NaN if the model is not valid."""
    model, status = model.checked()
    return nan_unless(status == 0, (model.true_params, Reduction.of(model.classes).delta))


def _require_valid(mu0: np.ndarray, mu1: np.ndarray, sigma: np.ndarray, prior1: np.ndarray) -> None:
    """Raise a `FitError` that says what is wrong with a model's values, if anything is. It runs on the host."""
    if not all(np.isfinite(part).all() for part in (mu0, mu1, sigma)):
        raise FitError("The means and the covariance must be finite.")
    if not 0 < prior1 < 1:
        raise FitError(f"prior1 must lie strictly between 0 and 1, not {prior1}.")
    if (mu0 == mu1).all():
        raise FitError("The class means are equal, so no rule separates the classes. They must differ.")
    require_definite(sigma, "covariance sigma")
