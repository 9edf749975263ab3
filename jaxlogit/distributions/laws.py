"""Laws of x: their densities, their samplers and their checks."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ..host.boundary import is_tracing
from ..host.cells import listing
from ..host.inputs import as_numbers
from ..host.user_functions import wrap_function
from ..numerics import loops
from ..numerics.linalg import factor, identity, invert_lower, squared_norms
from ..numerics.pytree import Fact, Record
from ..numerics.status import FitError, valid_or
from .rows import finite_rows

_ASYMMETRY = 1e-2  # A covariance typed in from a table may be this far from symmetric, in correlations.
_METROPOLIS_STEPS = 300  # With one proposal in twenty accepted, the start is forgotten but for 2e-7.
_LEAST_ACCEPTED = 0.03  # Chains that accept fewer have not forgotten their start, and give no draws.


def require_definite(matrix: Any, name: str) -> None:
    """On the host."""
    matrix = np.asarray(matrix, float)
    scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    unit = matrix / scale / scale[:, None]
    if not np.abs(unit - unit.T).max() <= _ASYMMETRY or np.linalg.eigvalsh(unit + unit.T)[0] <= 1e-13:
        raise FitError(f"The {name} must be symmetric and positive definite.")


def checked_definite(matrix: Array) -> tuple[Array, Array]:
    """In compiled code: the matrix made symmetric, or else the identity, and whether it was valid."""
    scale, symmetric = jnp.sqrt(jnp.abs(jnp.diag(matrix))), (matrix + matrix.T) / 2
    ok = (jnp.abs(matrix - matrix.T) <= _ASYMMETRY * jnp.outer(scale, scale)).all()
    ok &= factor(lax.stop_gradient(symmetric), jitter=False).regular
    return valid_or(ok, symmetric, identity(matrix)), ok


class Law(Record):
    """The base of all laws."""

    @property
    def parts(self) -> list[tuple[Any, Unimodal]]:
        """The weight and the law of each component."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        return self.parts[0][1].centre.shape[-1]

    def checked(self) -> tuple[Self, Array]:
        """The law with harmless values in place of bad ones, and whether there were none."""
        raise NotImplementedError

    def log_density(self, X: Array) -> Array:
        """At rows (n, p), in compiled code."""
        raise NotImplementedError

    def draw(self, key: Array, n: int) -> Array:
        raise NotImplementedError


class Unimodal(Law):
    """A law about one centre. Its scatter sets the scale of the quadrature."""

    centre: Array
    scatter: Array
    landmarks: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)  # See `grid.landmarks`.

    heavy_tailed: ClassVar[Fact] = True  # Its tails may fall as slowly as a power.
    elliptical: ClassVar[Fact] = True

    def _locate(self, centre: Any, scatter: Any, name: str, **others: Any) -> None:
        centre, scatter = as_numbers(centre, "The centre").copy(), as_numbers(scatter, name).copy()
        if centre.size == scatter.size == 1:
            centre, scatter = centre.reshape(1), scatter.reshape(1, 1)
        if centre.ndim != 1 or not centre.size or scatter.shape != 2 * centre.shape:
            raise FitError(
                f"The centre and {name} must have shapes (p,) and (p, p), not {centre.shape} and {scatter.shape}."
            )
        if not is_tracing():
            if not (np.isfinite(centre).all() and np.isfinite(scatter).all()):
                raise FitError(f"The centre and the {name} must be finite.")
            require_definite(scatter, name)
        self.set_fields(centre=centre, scatter=scatter, **others)

    @property
    def parts(self) -> list[tuple[Any, Unimodal]]:
        return [(1.0, self)]

    @property
    def root(self) -> Array:
        return jnp.linalg.cholesky(self.scatter)

    @property
    def variance(self) -> Array | float:
        """The covariance over the scatter, if the law is elliptical."""
        return 1.0

    def widening(self, distance2: Array, dimensions: int) -> Array | float:
        """The factor on the spread of the other coordinates, where the first few are at this squared distance."""
        return 1.0

    def log_profile(self, distance2: Array, dimensions: int) -> Array:
        """For an elliptical law with unit scatter, the log density of so many of its coordinates."""
        raise NotImplementedError

    def log_density(self, X: Array) -> Array:
        white = invert_lower(self.root) @ (X - self.centre).T
        return self.log_profile(squared_norms(white), self.width) - jnp.log(jnp.diagonal(self.root)).sum()

    def checked(self) -> tuple[Self, Array]:
        (scatter, ok), finite = checked_definite(self.scatter), finite_rows(self.centre)
        return self.replace(centre=valid_or(finite, self.centre, 0.0), scatter=scatter), ok & finite


class Normal(Unimodal, public=("centre", "scatter")):
    """The normal law with a `mean` (p,) and a `covariance` (p, p)."""

    heavy_tailed = False

    def __init__(self, mean: Any, covariance: Any) -> None:
        self._locate(mean, covariance, "covariance")

    def log_profile(self, distance2: Array, dimensions: int) -> Array:
        return -(distance2 + dimensions * math.log(2 * math.pi)) / 2

    def draw(self, key: Array, n: int) -> Array:
        return self.centre + jax.random.normal(key, (n, self.width), self.centre.dtype) @ self.root.T


class StudentT(Unimodal, public=("df", "centre", "scatter")):
    """The multivariate t law on `df` degrees of freedom, with a `mean` (p,) and a `scatter` (p, p)."""

    df: Array

    def __init__(self, df: ArrayLike, mean: Any, scatter: Any) -> None:
        if np.ndim(df) or not (is_tracing() or 0 < as_numbers(df, "df") < math.inf):
            raise FitError(f"df must be one positive, finite number, not {df!r}.")
        self._locate(mean, scatter, "scatter", df=as_numbers(df, "df") if isinstance(df, Array) else float(df))  # type: ignore[arg-type]

    @property
    def variance(self) -> Array:
        """Where there is none, one so large that the integral is seen to diverge."""
        finite = self.df > 2
        return jnp.where(finite, self.df / jnp.where(finite, self.df - 2, 1), jnp.finfo(self.df.dtype).eps ** -2)

    def widening(self, distance2: Array, dimensions: int) -> Array:
        return jnp.sqrt((self.df + distance2) / (self.df + dimensions))

    def log_profile(self, distance2: Array, dimensions: int) -> Array:
        power, half = (self.df + dimensions) / 2, jnp.full_like(self.df, dimensions / 2)
        # This is log Γ(power) − log Γ(df/2), whose two terms would cancel when df is large.
        ratio = math.lgamma(dimensions / 2) - jax.scipy.special.betaln(self.df / 2, half)
        constant = ratio - dimensions / 2 * jnp.log(self.df * math.pi)
        return constant - power * jnp.log1p(distance2 / self.df)

    def checked(self) -> tuple[Self, Array]:
        (law, ok), possible = super().checked(), (self.df > 0) & (self.df < math.inf)
        return law.replace(df=valid_or(possible, self.df, 3.0)), ok & possible

    def draw(self, key: Array, n: int) -> Array:
        (first, second), dtype = jax.random.split(key), self.centre.dtype
        spread = jnp.sqrt(self.df / jax.random.chisquare(first, self.df, (n, 1), dtype))
        return self.centre + spread * jax.random.normal(second, (n, self.width), dtype) @ self.root.T


class Density(Unimodal, public=("logpdf", "centre", "scatter")):
    """Your own law, from `logpdf(x)` for one x (p,), with a rough `centre` (p,) and `scatter` (p, p).

    The density need not integrate to one. It must be continuous, and counts as zero where `logpdf` is not finite.
    A law with several modes is refused: give it as a `Mixture`.
    Its draws come from independent Metropolis chains.
    """

    logpdf: Callable[[Array], Array]
    log_mass: Array | float = 0.0

    elliptical = False

    def __init__(self, logpdf: Callable[[Array], Array], centre: Any, scatter: Any) -> None:
        self._locate(centre, scatter, "scatter", logpdf=wrap_function(logpdf))

    def log_density(self, X: Array) -> Array:
        def at(x: Array) -> Array:
            value = self.logpdf(x)
            if jnp.size(value) != 1:
                raise FitError(f"logpdf must give one number for a point, not shape {jnp.shape(value)}.")
            return jnp.asarray(value, x.dtype).reshape(())

        inside = jnp.isfinite(jax.vmap(at)(lax.stop_gradient(X)))
        values = jax.vmap(at)(jnp.where(inside[:, None], X, self.centre))
        return jnp.where(inside, values - self.log_mass, -jnp.inf)

    def draw(self, key: Array, n: int) -> Array:
        proposal = StudentT.from_fields(
            centre=self.centre, scatter=2 * self.scatter, df=jnp.full_like(self.centre[0], 2)
        )

        def step(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            X, excess, accepted = carry
            first, second = jax.random.split(jax.random.fold_in(key, index))
            trial = proposal.draw(first, n)
            trial_excess = self.log_density(trial) - proposal.log_density(trial)
            taken = jnp.log(jax.random.uniform(second, (n,), X.dtype)) < trial_excess - excess
            accepted += taken.mean(dtype=X.dtype) / _METROPOLIS_STEPS
            return jnp.where(taken[:, None], trial, X), jnp.where(taken, trial_excess, excess), accepted

        start = jnp.tile(self.centre, (n, 1))
        first = start, jnp.full_like(start[:, 0], -jnp.inf), jnp.zeros_like(start[0, 0])
        X, _, accepted = loops.repeat(_METROPOLIS_STEPS, step, first)
        return jnp.where(accepted >= _LEAST_ACCEPTED, X, jnp.nan)


class Mixture(Law, public=("laws", "weights")):
    """Each of the `laws` with its share in `weights`, which sum to one."""

    laws: tuple[Law, ...]
    weights: Array

    def __init__(self, laws: Sequence[Law], weights: Any) -> None:
        laws, weights = tuple(laws), as_numbers(weights, "weights").copy()
        require_laws(*laws)
        if weights.shape != (len(laws),):
            raise FitError(f"weights must hold one share for each of the {len(laws)} laws, not shape {weights.shape}.")
        if not is_tracing() and not _are_shares(np.asarray(weights)):
            raise FitError(f"weights must not be negative, and must sum to one, not {listing(weights)}.")
        self.set_fields(laws=laws, weights=weights)

    @property
    def parts(self) -> list[tuple[Any, Unimodal]]:
        return [(self.weights[i] * share, part) for i, law in enumerate(self.laws) for share, part in law.parts]

    @property
    def width(self) -> int:
        return self.laws[0].width

    def checked(self) -> tuple[Self, Array]:
        (laws, valid), possible = zip(*(law.checked() for law in self.laws), strict=True), _are_shares(self.weights)
        weights = valid_or(possible, self.weights, 1.0)
        return self.replace(laws=laws, weights=weights / weights.sum()), possible & jnp.stack(valid).all()

    def log_density(self, X: Array) -> Array:
        return jax.nn.logsumexp(jnp.stack([law.log_density(X) for law in self.laws]), 0, self.weights[:, None])

    def draw(self, key: Array, n: int) -> Array:
        choice, *keys = jax.random.split(key, len(self.laws) + 1)
        each = jnp.stack([law.draw(own, n) for law, own in zip(self.laws, keys, strict=True)])
        return each[jax.random.choice(choice, len(self.laws), (n,), p=self.weights), jnp.arange(n)]


def _are_shares(weights: Any) -> Any:
    return (weights >= 0).all() & (abs(weights.sum() - 1) < 1e-3)  # Shares typed in to three digits may miss by that.


def require_laws(*laws: Any) -> None:
    if not laws or not all(isinstance(law, Law) for law in laws):
        raise FitError(f"Expected laws from jaxlogit.laws, not {laws!r:.80}.")
    if len(widths := {law.width for law in laws}) > 1:
        raise FitError(f"The laws must have one number of columns, not {listing(sorted(widths))}.")
