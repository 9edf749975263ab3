"""The normal discrimination model."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from ..host.boundary import run, tracing
from ..host.cells import listing
from ..host.inputs import numbers, require_count
from ..numerics.linalg import factor, matmul
from ..numerics.pytree import Record, static
from ..numerics.status import FitError, Status, nan_unless, require, valid_or
from .base import Breakpoints, Distribution
from .contaminated import Contaminated
from .design import Design
from .integrals.choice import normal_nodes
from .integrals.classes import NormalClasses
from .integrals.sobol import sobol_rows
from .reduction import Reduction
from .rows import Rows, finite_rows
from .sample import Sample

_ASYMMETRY = 1e-2  # A covariance typed in from a table may be this far from symmetric, in correlations.
_ROWS = 1e6  # The rows that Sobol nodes stand for: so many that chance explains nothing that matters.


class NormalModel(Record, Distribution):
    """Two normal classes with means `mu0` and `mu1` (p,), covariance `sigma` (p, p), and P(Y = 1)."""

    mu0: Array
    mu1: Array
    sigma: Array
    prior1: Array
    radial: int = static(default=0)

    def __init__(self, mu0: Any, mu1: Any, sigma: Any, prior1: ArrayLike = 0.5) -> None:
        mu0, mu1, sigma = numbers(mu0, "mu0").copy(), numbers(mu1, "mu1").copy(), numbers(sigma, "sigma").copy()
        if mu0.ndim == mu1.ndim == 0 or (mu0.shape == (1,) and sigma.size == 1):
            mu0, mu1, sigma = mu0.reshape(-1), mu1.reshape(-1), sigma.reshape(-1, 1)
        if mu0.ndim != 1 or not mu0.size or mu1.shape != mu0.shape or sigma.shape != 2 * mu0.shape or np.ndim(prior1):
            shapes = listing([mu0.shape, mu1.shape, sigma.shape, np.shape(prior1)])
            raise FitError(f"mu0, mu1, sigma and prior1 must have shapes (p,), (p,), (p, p) and (), not {shapes}.")
        prior1 = prior1 if isinstance(prior1, Array) else float(numbers(prior1, "prior1"))
        self.set_fields(mu0=mu0, mu1=mu1, sigma=sigma, prior1=prior1)
        if not tracing():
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

    def error_rate(self, params: ArrayLike) -> Array:
        """Equation (10): the probability that the rule with `params` (..., p + 1) misclassifies."""
        values, p = numbers(params, "params"), self.width
        if values.shape[-1:] != (p + 1,):
            raise FitError(f"params must have shape (..., {p + 1}), intercept first, not {values.shape}.")
        return run(_error_rates, self, values)

    def sample(self, n: int, key: Array | int = 0) -> tuple[Array, Array]:
        """Draw X (n, p) and labels y (n,), from a JAX key or an integer seed."""
        require_count(n, "n", " The order is sample(n, key).")
        return run(_draw, self, key if isinstance(key, Array) else np.uint32(key), n=int(n))

    @property
    def width(self) -> int:
        return self.sigma.shape[-1] - (self.radial > 0)

    @property
    def classes(self) -> NormalClasses:
        priors = jnp.stack([1 - self.prior1, self.prior1])
        return NormalClasses(jnp.stack([self.mu0, self.mu1]), jnp.linalg.cholesky(self.sigma), priors, self.radial)

    @property
    def true_params(self) -> Array:
        return self.classes.params[: self.width + 1]

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        return normal_nodes(self.classes, breakpoints)

    def as_sample(self) -> Sample:
        rows = sobol_rows(self.classes).scaled(_ROWS)
        return Sample.from_fields(**vars(rows), continuous=True, radial=self.radial)

    def design(self) -> Design:
        middle, spread = (self.mu0 + self.mu1) / 2, jnp.sqrt(jnp.diag(self.sigma))
        return Design(middle[: self.width], spread[: self.width], True)

    def checked(self) -> tuple[Self, Array]:
        given = self.replace(sigma=(self.sigma + self.sigma.T) / 2)
        scale = jnp.sqrt(jnp.abs(jnp.diag(self.sigma)))
        ok = (jnp.abs(self.sigma - self.sigma.T) <= _ASYMMETRY * jnp.outer(scale, scale)).all()
        ok &= factor(lax.stop_gradient(given.sigma), jitter=False).regular
        ok &= finite_rows(jnp.stack([self.mu0, self.mu1])).all() & (self.mu0 != self.mu1).any()
        ok &= (self.prior1 > 0) & (self.prior1 < 1)
        harmless = self.standard(len(scale), jnp.ones((), scale.dtype)).replace(prior1=0.5)
        return jax.tree.map(lambda a, b: valid_or(ok, a, b), given, harmless), require(ok, Status.BAD_MODEL)

    def standard(self, p: int, delta: Array) -> Self:
        """The canonical model with this one's prior."""
        eye = jnp.eye(p, dtype=delta.dtype)
        return self.replace(mu0=-delta / 2 * eye[0], mu1=delta / 2 * eye[0], sigma=eye)

    def labels(self) -> Array:
        return jnp.arange(2, dtype=self.sigma.dtype)

    def contaminated(self, point: Rows, share: Array) -> Contaminated:
        return Contaminated(self, point.scaled(share))

    def reduced(self) -> tuple[Self, Reduction | None]:
        if self.width <= 2:
            return self, None
        reduction = Reduction.of(self.classes)
        return self.standard(3, reduction.delta).replace(radial=self.width - 2), reduction


def _params_and_delta(model: NormalModel) -> tuple[Array, Array]:
    model, status = model.checked()
    return nan_unless(status == 0, (model.true_params, Reduction.of(model.classes).delta))


def _error_rates(model: NormalModel, params: Array) -> Array:
    model, status = model.checked()
    intercept, slopes = params[..., 0], params[..., 1:]
    variance = (matmul(slopes, model.sigma) * slopes).sum(-1)
    flat = variance == 0  # A rule without slopes puts everything in one class.
    spread = jnp.sqrt(jnp.where(flat, 1, variance))
    score0, score1 = (intercept + matmul(slopes, mean) for mean in (model.mu0, model.mu1))
    rate = model.prior1 * norm.cdf(-score1 / spread) + (1 - model.prior1) * norm.cdf(score0 / spread)
    rate = jnp.where(flat, jnp.where(intercept > 0, 1 - model.prior1, model.prior1), rate)
    return nan_unless(status == 0, rate)


def _draw(model: NormalModel, key: Array, *, n: int) -> tuple[Array, Array]:
    model, status = model.checked()
    seed = key.ndim == 0 and not jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    label_key, noise_key = jax.random.split(jax.random.key(key) if seed else key)
    y = jax.random.uniform(label_key, (n,), model.sigma.dtype) < model.prior1
    noise = jax.random.normal(noise_key, (n, model.width), model.sigma.dtype)
    X = jnp.where(y[:, None], model.mu1, model.mu0) + noise @ model.classes.root.T
    return nan_unless(status == 0, X), y.astype(jnp.int32)


def _explain_if_invalid(mu0: np.ndarray, mu1: np.ndarray, sigma: np.ndarray, prior1: np.ndarray) -> None:
    if not all(np.isfinite(part).all() for part in (mu0, mu1, sigma)):
        raise FitError("The means and the covariance must be finite.")
    if not 0 < prior1 < 1:
        raise FitError(f"prior1 must lie strictly between 0 and 1, not {prior1}.")
    if (mu0 == mu1).all():
        raise FitError("The class means are equal, so no rule separates the classes. They must differ.")
    scale = np.sqrt(np.where(np.diag(sigma) > 0, np.diag(sigma), 1))
    unit = sigma / scale / scale[:, None]
    if np.abs(unit - unit.T).max() > _ASYMMETRY or np.linalg.eigvalsh(unit + unit.T)[0] <= 1e-13:
        raise FitError("The covariance sigma must be symmetric and positive definite.")
