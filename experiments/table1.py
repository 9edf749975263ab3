"""Table 1 of Croux, Haesbroeck and Joossens: simulated error rates, in percent.

The error rate of each fitted rule is integrated, not counted on a test set, which removes the test
set's share of the Monte Carlo error.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import chdtri, ndtr, ndtri

import jaxlogit as jl

from .common import Run, mean_of_fits, replicate

ROWS, OUTLIERS = 200, 10


class Scheme(NamedTuple):
    delta: float
    prior1: float = 0.5
    spread0: float = 1.0
    lognormal: bool = False


SCHEMES = Scheme(1), Scheme(1, prior1=2 / 3), Scheme(3), Scheme(1, spread0=0.5), Scheme(2, lognormal=True)
DISTANCES = {"none": 0, "I": 2, "II": 5}
type Rules = dict[tuple[str, str], Array]


def printed_rules(X: Array, y: Array, weights: Array) -> Rules:
    """The four rules of the table. The robust ones share their S-estimate of each class.

    They equal `ml(leverage=leverage(centres="own"))` and `robust_lda()`. Distances within each
    class are what reproduces the table, although Section 2.2 pools the classes.
    """
    counts, own = jnp.stack([weights * (1 - y), weights * y]), y.astype(int)
    means, scatters, _ = jax.vmap(lambda w: jl.s_estimate(X, 0.25, weights=w))(counts)
    residuals = X - means[own]
    kept = jnp.einsum("ni,nij,nj->n", residuals, jnp.linalg.inv(scatters)[own], residuals) <= chdtri(3, 0.025)
    both = jnp.stack([weights, jnp.where(kept, weights, 0)])
    classic, robust = jax.vmap(lambda w: jl.fit(X, y, jl.ml(), weights=w).params)(both)
    sizes = counts.sum(1)
    pooled = jnp.tensordot(sizes - 1, scatters, 1) / (sizes.sum() - 2)
    return {
        ("logistic", "classic"): classic,
        ("logistic", "robust"): robust,
        ("linear", "classic"): jl.fit(X, y, jl.lda(), weights=weights).params,
        ("linear", "robust"): jl.NormalModel(means[0], means[1], pooled, sizes[1] / sizes.sum()).params,
    }


def other_rules(X: Array, y: Array, weights: Array) -> Rules:
    estimators = {"pooled": jl.wml(), "robust()": jl.robust()}
    return {
        ("logistic", name): jl.fit(X, y, estimator, weights=weights).params for name, estimator in estimators.items()
    }


def draw(
    rng: np.random.Generator, scheme: Scheme, distance: float, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Training sets of one shape: without outliers, the last rows have weight zero."""
    y = rng.random((count, ROWS)) < scheme.prior1
    X = rng.normal(size=(count, ROWS, 3)) * np.where(y, 1, scheme.spread0)[..., None]
    X[..., 0] += (y - 0.5) * scheme.delta
    outliers = rng.normal(-distance * scheme.delta * np.array([distance, 1, 1]), 0.1, (count, OUTLIERS, 3))
    X = np.concatenate([np.exp(X) if scheme.lognormal else X, outliers], 1)
    weights = np.pad(np.ones(y.shape), ((0, 0), (0, OUTLIERS)), constant_values=distance > 0)
    return X, np.pad(y, ((0, 0), (0, OUTLIERS)), constant_values=True).astype(float), weights


def error_rates(scheme: Scheme, params: np.ndarray) -> np.ndarray:
    """The error rate of each rule in `params` (count, 4)."""
    intercept, slopes = params[:, :1], params[:, 1:]

    def event_share(mean: float, spread: float) -> np.ndarray:
        if not scheme.lognormal:
            return ndtr((intercept[:, 0] + mean * slopes[:, 0]) / (spread * np.linalg.norm(slopes, axis=1)))
        # Exact in the first coordinate, with a Fibonacci lattice for the other two.
        index = np.arange(987)
        others = np.exp(ndtri((np.stack([index, index * 610 % 987]) + 0.5) / 987))
        threshold = -(intercept + slopes[:, 1:] @ others) / slopes[:, :1]
        above = ndtr(mean - np.log(np.maximum(threshold, 1e-300))).mean(1)
        return np.where(slopes[:, 0] > 0, above, 1 - above)

    missed, false = 1 - event_share(scheme.delta / 2, 1), event_share(-scheme.delta / 2, scheme.spread0)
    return 100 * (scheme.prior1 * missed + (1 - scheme.prior1) * false)


def simulate(run: Run, name: str, rules: Callable[[Array, Array, Array], Rules]) -> None:
    rng, settings = run.rng(), list(itertools.product(range(len(SCHEMES)), DISTANCES))
    sets = [draw(rng, SCHEMES[index], DISTANCES[kind], run.replications or 1000) for index, kind in settings]
    params = replicate(rules, *map(np.concatenate, zip(*sets, strict=True)), label=name)
    rows = []
    for (position, (index, kind)), (rule, fit) in itertools.product(enumerate(settings), params):
        error, se, failed = mean_of_fits(
            error_rates(SCHEMES[index], np.split(params[rule, fit], len(settings))[position])
        )
        rows.append(
            {
                "scheme": index + 1,
                "outliers": kind,
                "rule": rule,
                "fit": fit,
                "error": error,
                "se": se,
                "failed": failed,
            }
        )
    run.table(name, rows)


def table1(run: Run) -> None:
    simulate(run, "table1", printed_rules)
    simulate(run, "table1_other", other_rules)
