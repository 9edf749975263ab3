"""Laws of the covariates x: their densities, their samplers and their checks.

A `Unimodal` law has a centre and a scatter matrix, from which quadrature rules take their origin and their scale. The
normal and t laws are also elliptical: their density depends on x only through the squared distance
(x − centre)ᵀ scatter⁻¹ (x − centre). A user's `Density` need not be. A `Mixture` combines any laws.

Parameters are checked twice. A constructor raises if it can see that a value is bad. Traced values cannot be seen, so
in compiled code `checked` replaces bad ones by harmless ones, and says whether it had to.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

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
from ..numerics.special import log_gamma_ratio
from ..numerics.status import FitError, valid_or
from .rows import finite_rows

_ASYMMETRY = 1e-2  # A covariance typed in from a table may be this far from symmetric, in correlations.
_SHARES_TOLERANCE = 1e-3  # Shares typed in to three digits may miss a sum of one by this much.
_METROPOLIS_STEPS = 300  # With one proposal in twenty accepted, a chain stays at its start with a chance of 2e-7.
_LEAST_ACCEPTED = 0.03  # Chains that accept a smaller share have not forgotten their start, and give no draws.


class Law(Record):
    """The base of all laws of x. Its methods are for compiled code."""

    @property
    def parts(self) -> list[tuple[Any, Unimodal]]:
        """The probability and the law of each unimodal component."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """The number of columns."""
        _, first = self.parts[0]
        return first.centre.shape[-1]

    def checked(self) -> tuple[Self, Array]:
        """Return the law with harmless values in place of bad ones, and whether all its values were valid."""
        raise NotImplementedError

    def log_density(self, X: Array) -> Array:
        """Return the log density (n,) at the rows X (n, p)."""
        raise NotImplementedError

    def draw(self, key: Array, n: int) -> Array:
        """Draw n independent rows (n, p)."""
        raise NotImplementedError


class Unimodal(Law):
    """A law about one centre.

    Attributes:
        centre: Its centre (p,).
        scatter: A positive definite matrix (p, p) that gives its spread, and so the scale of the quadrature.
        landmarks: Quantiles (p, m) along each whitened axis, at which the rules in `integrals/` cut their panels. Only
            a `Density` of few columns has them, once its population has been checked.
        heavy_tailed: Whether its tails may fall as slowly as a power.
        elliptical: Whether the density depends only on the distance from the centre, as `log_profile` gives it.
    """

    centre: Array
    scatter: Array
    landmarks: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)

    heavy_tailed: ClassVar[Fact] = True
    elliptical: ClassVar[Fact] = True

    def _initialise(self, centre: Any, scatter: Any, name: str, **other_fields: Any) -> None:
        """Check a user's centre and scatter, and set all the fields. Messages call the scatter by `name`."""
        centre = as_numbers(centre, "The centre").copy()
        scatter = as_numbers(scatter, name).copy()
        if centre.size == scatter.size == 1:
            centre = centre.reshape(1)
            scatter = scatter.reshape(1, 1)
        p = centre.size
        if not p or centre.shape != (p,) or scatter.shape != (p, p):
            raise FitError(
                f"The centre and {name} must have shapes (p,) and (p, p), not {centre.shape} and {scatter.shape}."
            )
        if not is_tracing():
            if not (np.isfinite(centre).all() and np.isfinite(scatter).all()):
                raise FitError(f"The centre and the {name} must be finite.")
            require_definite(scatter, name)
        self.set_fields(centre=centre, scatter=scatter, **other_fields)

    @property
    def parts(self) -> list[tuple[Any, Unimodal]]:
        return [(1.0, self)]

    @property
    def root(self) -> Array:
        """The Cholesky factor (p, p) of the scatter. The whitened coordinates w are those with x = centre + root·w."""
        return jnp.linalg.cholesky(self.scatter)

    @property
    def variance(self) -> Array | float:
        """The variance of each whitened coordinate, if the law is elliptical. It is the covariance over the scatter."""
        return 1.0

    def widening(self, distance2: Array, dimensions: int) -> Array | float:
        """Return the spread of the other whitened coordinates, given the squared length of the first `dimensions`."""
        return 1.0

    def variance_given(self, distance2: Array, dimensions: int) -> Array:
        """Return the variance of the other whitened coordinates, given the squared length of two or more."""
        return jnp.ones_like(distance2)

    def log_profile(self, distance2: Array, dimensions: int) -> Array:
        """Return the log density of `dimensions` whitened coordinates of an elliptical law, at this squared length."""
        raise NotImplementedError

    def log_tail_in_plane(self, distance2: Array, given: int) -> Array:
        """Return the log probability that two whitened coordinates of an elliptical law exceed this squared length.

        So many other coordinates are `given`, and the length is in units of the `widening` that they cause.
        """
        raise NotImplementedError

    def log_density(self, X: Array) -> Array:
        whitened = invert_lower(self.root) @ (X - self.centre).T
        return self.log_profile(squared_norms(whitened), self.width) - jnp.log(jnp.diagonal(self.root)).sum()

    def checked(self) -> tuple[Self, Array]:
        scatter, is_definite = checked_definite(self.scatter)
        is_finite = finite_rows(self.centre)
        return self.replace(centre=valid_or(is_finite, self.centre, 0.0), scatter=scatter), is_definite & is_finite


class Normal(Unimodal, public=("centre", "scatter")):
    """The multivariate normal law. With one column, the mean and the variance may be plain numbers.

    Args:
        mean: Shape (p,). It is kept as the attribute `centre`.
        covariance: Shape (p, p). It is kept as the attribute `scatter`.

    Raises:
        FitError: If the shapes do not match, a value is not finite, or the covariance is not symmetric and positive
            definite.

    Example:
        >>> narrow = jaxlogit.laws.Normal([-1.0, 0.0], np.eye(2))
        >>> wide = jaxlogit.laws.Normal([1.0, 0.0], 4 * np.eye(2))
        >>> print(jaxlogit.Population(narrow, wide).error_rate([0.0, 1.0, 0.0]).round(4))
        0.2336
    """

    heavy_tailed = False

    def __init__(self, mean: Any, covariance: Any) -> None:
        self._initialise(mean, covariance, "covariance")

    def log_profile(self, distance2: Array, dimensions: int) -> Array:
        return -(distance2 + dimensions * math.log(2 * math.pi)) / 2

    def log_tail_in_plane(self, distance2: Array, given: int) -> Array:
        return -distance2 / 2

    def draw(self, key: Array, n: int) -> Array:
        return self.centre + jax.random.normal(key, (n, self.width), self.centre.dtype) @ self.root.T


class StudentT(Unimodal, public=("df", "centre", "scatter")):
    """The multivariate t law. With one column, the mean and the scatter may be plain numbers.

    Args:
        df: The degrees of freedom, above 0.
        mean: The centre of symmetry (p,). It is kept as the attribute `centre`.
        scatter: Shape (p, p). If `df` is above 2, the covariance is df/(df − 2) times this.

    Raises:
        FitError: If `df` is not positive, the shapes do not match, a value is not finite, or the scatter is not
            symmetric and positive definite.

    Example:
        >>> laws = [jaxlogit.laws.StudentT(df=3, mean=mean, scatter=1.0) for mean in (-1.0, 1.0)]
        >>> print(jaxlogit.Population(*laws).error_rate([0.0, 1.0]).round(4))
        0.1955
    """

    df: Array

    def __init__(self, df: ArrayLike, mean: Any, scatter: Any) -> None:
        if np.ndim(df) or not (is_tracing() or 0 < as_numbers(df, "df") < math.inf):
            raise FitError(f"df must be one positive, finite number, not {df!r}.")
        df = as_numbers(df, "df") if isinstance(df, Array) else float(df)  # type: ignore[arg-type]
        self._initialise(mean, scatter, "scatter", df=df)

    @property
    def variance(self) -> Array:
        """df/(df − 2). Where there is no variance, it is so large that an integral that needs it is seen to diverge."""
        exists = self.df > 2
        return jnp.where(exists, self.df / jnp.where(exists, self.df - 2, 1), jnp.finfo(self.df.dtype).eps ** -2)

    def widening(self, distance2: Array, dimensions: int) -> Array:
        return jnp.sqrt((self.df + distance2) / (self.df + dimensions))

    def variance_given(self, distance2: Array, dimensions: int) -> Array:
        return (self.df + distance2) / (self.df + dimensions - 2)

    def log_profile(self, distance2: Array, dimensions: int) -> Array:
        power = (self.df + dimensions) / 2
        constant = log_gamma_ratio(self.df / 2, dimensions / 2) - dimensions / 2 * jnp.log(self.df * math.pi)
        return constant - power * jnp.log1p(distance2 / self.df)

    def log_tail_in_plane(self, distance2: Array, given: int) -> Array:
        df = self.df + given
        return -df / 2 * jnp.log1p(distance2 / df)

    def checked(self) -> tuple[Self, Array]:
        law, valid = super().checked()
        df_is_valid = (self.df > 0) & (self.df < math.inf)
        return law.replace(df=valid_or(df_is_valid, self.df, 3.0)), valid & df_is_valid

    def draw(self, key: Array, n: int) -> Array:
        spread_key, normal_key = jax.random.split(key)
        dtype = self.centre.dtype
        spread = jnp.sqrt(self.df / jax.random.chisquare(spread_key, self.df, (n, 1), dtype))
        return self.centre + spread * jax.random.normal(normal_key, (n, self.width), dtype) @ self.root.T


class _Chains(NamedTuple):
    """The state of n Metropolis chains."""

    X: Array  # (n, p), the current points.
    log_ratios: Array  # (n,), the log of the density over the proposal's density at each.
    accepted: Array  # The proposals that were accepted, as a share of those of all the steps.


class Density(Unimodal, public=("logpdf", "centre", "scatter")):
    """Your own law, given by its log density.

    The density need not integrate to one. It must be continuous and have one mode, or it is refused when its population
    is used. Give a law with several modes as a `Mixture`. Draws come from independent Metropolis chains.

    Args:
        logpdf: A JAX function from one x (p,) to its log density. Where that is not finite, the density counts as zero.
        centre: A rough centre (p,), at which the density is positive.
        scatter: A rough covariance (p, p). With the centre, it tells the integrals and the sampler where to look.

    Raises:
        FitError: If the shapes do not match, a value is not finite, or the scatter is not symmetric and positive
            definite.

    Example:
        >>> laplace = jaxlogit.laws.Density(lambda x: -jnp.abs(x[0] - 1), centre=1.0, scatter=2.0)
        >>> population = jaxlogit.Population(jaxlogit.laws.Normal(-1.0, 1.0), laplace)
        >>> print(population.error_rate([0.0, 1.0]).round(3))
        0.171
    """

    logpdf: Callable[[Array], Array]
    log_mass: Array | float = 0.0  # It is subtracted from `logpdf`. A population sets it, to make the mass one.

    elliptical = False

    def __init__(self, logpdf: Callable[[Array], Array], centre: Any, scatter: Any) -> None:
        self._initialise(centre, scatter, "scatter", logpdf=wrap_function(logpdf))

    def log_density(self, X: Array) -> Array:
        def at_point(x: Array) -> Array:
            value = self.logpdf(x)
            if jnp.size(value) != 1:
                raise FitError(f"logpdf must give one number for a point, not shape {jnp.shape(value)}.")
            return jnp.asarray(value, x.dtype).reshape(())

        # Points outside the support are replaced by the centre, so that they put no NaN into the derivatives.
        inside = jnp.isfinite(jax.vmap(at_point)(lax.stop_gradient(X)))
        values = jax.vmap(at_point)(jnp.where(inside[:, None], X, self.centre))
        return jnp.where(inside, values - self.log_mass, -jnp.inf)

    def draw(self, key: Array, n: int) -> Array:
        """Return the ends (n, p) of n Metropolis chains, or NaN if they hardly moved.

        Each proposal is drawn afresh from a wide t law on two degrees of freedom, whatever the chain's current point.
        """
        proposal = StudentT.from_fields(
            centre=self.centre, scatter=2 * self.scatter, df=jnp.full_like(self.centre[0], 2)
        )

        def step(index: Array, chains: _Chains) -> _Chains:
            proposal_key, accept_key = jax.random.split(jax.random.fold_in(key, index))
            dtype = chains.X.dtype
            trials = proposal.draw(proposal_key, n)
            log_ratios = self.log_density(trials) - proposal.log_density(trials)
            accept = jnp.log(jax.random.uniform(accept_key, (n,), dtype)) < log_ratios - chains.log_ratios
            return _Chains(
                X=jnp.where(accept[:, None], trials, chains.X),
                log_ratios=jnp.where(accept, log_ratios, chains.log_ratios),
                accepted=chains.accepted + accept.mean(dtype=dtype) / _METROPOLIS_STEPS,
            )

        start = jnp.tile(self.centre, (n, 1))
        initial = _Chains(start, log_ratios=jnp.full_like(start[:, 0], -jnp.inf), accepted=jnp.zeros_like(start[0, 0]))
        ends = loops.repeat(_METROPOLIS_STEPS, step, initial)
        return jnp.where(ends.accepted >= _LEAST_ACCEPTED, ends.X, jnp.nan)


class Mixture(Law, public=("laws", "weights")):
    """A mixture of laws. Each gets its own quadrature nodes, so they may lie far apart.

    Args:
        laws: Any laws from this module with one number of columns, mixtures included.
        weights: The probability of each law. They must sum to one.

    Raises:
        FitError: If the laws differ in their number of columns, or the weights are not one probability for each law.

    Example:
        >>> Normal = jaxlogit.laws.Normal
        >>> with_outliers = jaxlogit.laws.Mixture([Normal(1.0, 1.0), Normal(-5.0, 1.0)], weights=[0.9, 0.1])
        >>> print(jaxlogit.Population(Normal(-1.0, 1.0), with_outliers).error_rate([0.0, 1.0]).round(4))
        0.2007
    """

    laws: tuple[Law, ...]
    weights: Array

    def __init__(self, laws: Sequence[Law], weights: Any) -> None:
        laws = tuple(laws)
        weights = as_numbers(weights, "weights").copy()
        require_laws(*laws)
        if weights.shape != (len(laws),):
            raise FitError(f"weights must hold one share for each of the {len(laws)} laws, not shape {weights.shape}.")
        if not is_tracing() and not are_shares(np.asarray(weights)):
            raise FitError(f"weights must not be negative, and must sum to one, not {listing(weights)}.")
        self.set_fields(laws=laws, weights=weights)

    @property
    def parts(self) -> list[tuple[Any, Unimodal]]:
        return [(self.weights[i] * share, part) for i, law in enumerate(self.laws) for share, part in law.parts]

    @property
    def width(self) -> int:
        return self.laws[0].width

    def checked(self) -> tuple[Self, Array]:
        laws, laws_are_valid = zip(*(law.checked() for law in self.laws), strict=True)
        weights_are_valid = are_shares(self.weights)
        weights = valid_or(weights_are_valid, self.weights, 1.0)
        mixture = self.replace(laws=laws, weights=weights / weights.sum())
        return mixture, weights_are_valid & jnp.stack(laws_are_valid).all()

    def log_density(self, X: Array) -> Array:
        log_densities = jnp.stack([law.log_density(X) for law in self.laws])
        return jax.nn.logsumexp(log_densities, axis=0, b=self.weights[:, None])

    def draw(self, key: Array, n: int) -> Array:
        choice_key, *law_keys = jax.random.split(key, len(self.laws) + 1)
        draws = jnp.stack([law.draw(law_key, n) for law, law_key in zip(self.laws, law_keys, strict=True)])
        chosen = jax.random.choice(choice_key, len(self.laws), (n,), p=self.weights)
        return draws[chosen, jnp.arange(n)]


def are_shares(weights: Any) -> Any:
    """Say whether a JAX or NumPy vector has no negative entry, and sums to about one."""
    return (weights >= 0).all() & (abs(weights.sum() - 1) < _SHARES_TOLERANCE)


def require_laws(*laws: Any) -> None:
    """Raise `FitError` unless there is at least one argument, and all are laws with one number of columns."""
    if not laws or not all(isinstance(law, Law) for law in laws):
        raise FitError(f"Expected laws from jaxlogit.laws, not {laws!r:.80}.")
    widths = {law.width for law in laws}
    if len(widths) > 1:
        raise FitError(f"The laws must have one number of columns, not {listing(sorted(widths))}.")


def require_definite(matrix: Any, name: str) -> None:
    """Raise `FitError` unless the matrix is nearly symmetric, and positive definite. It runs on the host."""
    matrix = np.asarray(matrix, float)
    scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    correlations = matrix / scale / scale[:, None]
    is_symmetric = np.abs(correlations - correlations.T).max() <= _ASYMMETRY
    if not is_symmetric or np.linalg.eigvalsh(correlations + correlations.T)[0] <= 1e-13:
        raise FitError(f"The {name} must be symmetric and positive definite.")


def checked_definite(matrix: Array) -> tuple[Array, Array]:
    """Check in compiled code that a matrix is nearly symmetric, and positive definite.

    Returns:
        The matrix made exactly symmetric, or the identity if it is not valid. Also whether it is valid.
    """
    scale = jnp.sqrt(jnp.abs(jnp.diag(matrix)))
    symmetric = (matrix + matrix.T) / 2
    valid = (jnp.abs(matrix - matrix.T) <= _ASYMMETRY * jnp.outer(scale, scale)).all()
    valid &= factor(lax.stop_gradient(symmetric), jitter=False).regular
    return valid_or(valid, symmetric, identity(matrix)), valid
