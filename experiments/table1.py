"""Table 1 of Croux, Haesbroeck and Joossens: the simulated error rates of four rules, in percent.

A scheme is a population of two classes in three columns. Each rule is fitted to many training sets from each scheme,
without outliers and with outliers at two distances. The rules are logistic and linear discrimination, each in a
classical and a robust form.

The error rate of a fitted rule at the clean population is integrated. It is not counted on a test set, which would add
to the Monte Carlo error.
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

ROWS = 200  # The clean rows of a training set.
OUTLIERS = 10  # They are added to the clean rows, with the label 1.
COLUMNS = 3
# A Fibonacci lattice in two dimensions takes its size and its step from two consecutive Fibonacci numbers.
_LATTICE_SIZE = 987
_LATTICE_STEP = 610


class Scheme(NamedTuple):
    """Two classes with independent normal columns, whose means differ in the first column only.

    Attributes:
        delta: The distance between the means, which lie at ∓delta/2.
        prior1: The probability of class 1.
        spread0: The standard deviation of each column in class 0. In class 1 it is 1.
        lognormal: Whether the covariates are the exponentials of those normal columns.
    """

    delta: float
    prior1: float = 0.5
    spread0: float = 1.0
    lognormal: bool = False


SCHEMES = (
    Scheme(delta=1),
    Scheme(delta=1, prior1=2 / 3),
    Scheme(delta=3),
    Scheme(delta=1, spread0=0.5),
    Scheme(delta=2, lognormal=True),
)
DISTANCES = {"none": 0, "I": 2, "II": 5}  # The paper's λ for each type of outlier.

# The params (COLUMNS + 1,) of each rule, by its kind and the way it is fitted, such as ("logistic", "robust").
type Rules = dict[tuple[str, str], Array]


def printed_rules(X: Array, y: Array, weights: Array) -> Rules:
    """Fit the four rules of the printed table to one training set.

    The robust ones equal `ml(leverage=leverage(centres="own"))` and `robust_lda()`. They are written out here so that
    they share their S-estimate of each class. Distances within each class are what reproduces the table, although
    Section 2.2 of the paper pools the classes.
    """
    class_weights = jnp.stack([weights * (1 - y), weights * y])  # (2, n)
    own_class = y.astype(int)
    means, scatters, _ = jax.vmap(lambda w: jl.s_estimate(X, 0.25, weights=w))(class_weights)

    centred = X - means[own_class]
    squared_distances = jnp.einsum("ni,nij,nj->n", centred, jnp.linalg.inv(scatters)[own_class], centred)
    kept = squared_distances <= chdtri(COLUMNS, 0.025)  # The 97.5% quantile of χ².
    both_weights = jnp.stack([weights, jnp.where(kept, weights, 0)])
    classic, robust = jax.vmap(lambda w: jl.fit(X, y, jl.ml(), weights=w).params)(both_weights)

    class_sizes = class_weights.sum(1)
    pooled_scatter = jnp.tensordot(class_sizes - 1, scatters, 1) / (class_sizes.sum() - 2)
    prior1 = class_sizes[1] / class_sizes.sum()
    return {
        ("logistic", "classic"): classic,
        ("logistic", "robust"): robust,
        ("linear", "classic"): jl.fit(X, y, jl.lda(), weights=weights).params,
        ("linear", "robust"): jl.NormalModel(means[0], means[1], pooled_scatter, prior1).params,
    }


def other_rules(X: Array, y: Array, weights: Array) -> Rules:
    """Fit two rules that the printed table lacks: WML with the classes pooled, and the default estimator."""
    return {
        ("logistic", "pooled"): jl.fit(X, y, jl.wml(), weights=weights).params,
        ("logistic", "robust()"): jl.fit(X, y, jl.robust(), weights=weights).params,
    }


def draw(
    rng: np.random.Generator, scheme: Scheme, distance: float, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw `count` training sets, with outliers from N(−λΔ(λ, 1, 1), 0.01·I) for λ = `distance` and Δ = delta.

    Returns:
        X (count, n, COLUMNS), y (count, n) and weights (count, n), with n = ROWS + OUTLIERS. At a distance of zero the
        outliers have weight zero, so that clean and contaminated sets have one shape.
    """
    y = rng.random((count, ROWS)) < scheme.prior1
    spreads = np.where(y, 1, scheme.spread0)
    X = rng.normal(size=(count, ROWS, COLUMNS)) * spreads[..., None]
    X[..., 0] += (y - 0.5) * scheme.delta
    if scheme.lognormal:
        X = np.exp(X)

    centre = -distance * scheme.delta * np.array([distance, 1, 1])
    outliers = rng.normal(centre, 0.1, (count, OUTLIERS, COLUMNS))
    added_rows = ((0, 0), (0, OUTLIERS))
    weights = np.pad(np.ones(y.shape), added_rows, constant_values=distance > 0)
    labels = np.pad(y, added_rows, constant_values=True).astype(float)
    return np.concatenate([X, outliers], 1), labels, weights


def error_rates(scheme: Scheme, params: np.ndarray) -> np.ndarray:
    """Return the error rate, in percent, of each rule in `params` (count, COLUMNS + 1) at the clean scheme."""
    intercept = params[:, :1]
    slopes = params[:, 1:]

    def share_assigned_to_class_1(mean: float, spread: float) -> np.ndarray:
        """Return the probability of a positive score, in a class with this first mean and this spread."""
        if not scheme.lognormal:
            mean_score = intercept[:, 0] + mean * slopes[:, 0]
            return ndtr(mean_score / (spread * np.linalg.norm(slopes, axis=1)))
        # The lognormal scheme has a spread of 1. Its integral is exact in the first column, and a mean over a lattice
        # in the other two. The score changes sign where the first column crosses the threshold.
        index = np.arange(_LATTICE_SIZE)
        uniform = (np.stack([index, index * _LATTICE_STEP % _LATTICE_SIZE]) + 0.5) / _LATTICE_SIZE
        other_columns = np.exp(ndtri(uniform))
        threshold = -(intercept + slopes[:, 1:] @ other_columns) / slopes[:, :1]
        share_above = ndtr(mean - np.log(np.maximum(threshold, 1e-300))).mean(1)
        return np.where(slopes[:, 0] > 0, share_above, 1 - share_above)

    wrong_in_class_1 = 1 - share_assigned_to_class_1(scheme.delta / 2, 1)
    wrong_in_class_0 = share_assigned_to_class_1(-scheme.delta / 2, scheme.spread0)
    return 100 * (scheme.prior1 * wrong_in_class_1 + (1 - scheme.prior1) * wrong_in_class_0)


def simulate(run: Run, name: str, rules: Callable[[Array, Array, Array], Rules]) -> None:
    """Write the table `name`, with the mean error rate of each of the `rules` for every scheme and type of outlier."""
    rng = run.rng()
    count = run.replications or 1000
    settings = list(itertools.product(range(len(SCHEMES)), DISTANCES))
    training_sets = [draw(rng, SCHEMES[scheme], DISTANCES[outliers], count) for scheme, outliers in settings]
    # All the settings go through one compiled program, one after the other.
    X, y, weights = map(np.concatenate, zip(*training_sets, strict=True))
    params_by_rule = replicate(rules, X, y, weights, label=name)
    rows = []
    for position, (scheme, outliers) in enumerate(settings):
        for (rule, fit), all_params in params_by_rule.items():
            params = np.split(all_params, len(settings))[position]
            error = mean_of_fits(error_rates(SCHEMES[scheme], params))
            rows.append(
                {
                    "scheme": scheme + 1,
                    "outliers": outliers,
                    "rule": rule,
                    "fit": fit,
                    "error": error.mean,
                    "se": error.std_error,
                    "failed": error.failed,
                }
            )
    run.table(name, rows)


def table1(run: Run) -> None:
    """Write the table of the printed rules, and one of two other rules on the same training sets."""
    simulate(run, "table1", printed_rules)
    simulate(run, "table1_other", other_rules)
