"""The influence of one point on the error rate, at two populations that are not the normal model.

They are the schemes with unequal covariances and with lognormal covariates in Table 1 of Croux, Haesbroeck and
Joossens, whose formulas for the influence do not cover them. IF and IF2 are the first and second derivatives of the
error rate in the share of contamination at the point.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxlogit as jl
from jaxlogit.laws import Density, Normal

from .common import Run, panels

CROUX = {"ML": jl.ml(), "WBY": jl.wby()}
BEDNARSKI = {"Bednarski, box": jl.bednarski(), "Bednarski, taper": jl.bednarski(jl.taper())}


class _Scheme(NamedTuple):
    """A population, the points (count, 3) at which to compute the influence, and the estimators by name."""

    population: jl.Population
    points: np.ndarray
    estimators: dict[str, jl.Estimator]


def _lognormal_log_density(mean: Array, x: Array) -> Array:
    """Return the log density, up to a constant, of x whose logarithm is N(mean, I)."""
    return -(((jnp.log(x) - mean) ** 2) / 2 + jnp.log(x)).sum()


def _lognormal(mean: np.ndarray) -> Density:
    """Return the law of x whose logarithm is N(mean, I)."""
    # These two only tell the quadrature roughly where the mass is.
    location = 0.7 * np.exp(mean)
    scatter = np.diag(np.exp(2 * mean)) / 4
    return Density(jax.tree_util.Partial(_lognormal_log_density, mean), location, scatter)


def populations(run: Run) -> None:
    """Plot IF and IF2 for a point of class 1 that moves along x₁, with its other coordinates at their medians.

    The table's relative error is the estimated error of the integrals, as a share of the largest |IF| or |IF2|.
    """
    identity = np.eye(3)
    first_axis = identity[0]
    unequal = jl.Population(Normal(-first_axis / 2, identity / 4), Normal(first_axis / 2, identity))
    lognormal = jl.Population(_lognormal(-first_axis), _lognormal(first_axis))
    schemes = {
        "Unequal covariances": _Scheme(unequal, np.linspace([-4, 0, 0], [4, 0, 0], 400), CROUX | BEDNARSKI),
        "Lognormal": _Scheme(lognormal, np.linspace([0.01, 1, 1], [6, 1, 1], 400), CROUX),
    }
    rows = []
    figure, axes = panels(2, 2)
    for (if_ax, if2_ax), (title, scheme) in zip(axes.reshape(2, 2), schemes.items(), strict=True):
        population = scheme.population
        for name, estimator in scheme.estimators.items():
            influence = jl.influence(estimator, population, scheme.points, 1, of=population.error_rate)
            if_ax.plot(scheme.points[:, 0], influence.first, label=name)
            if2_ax.plot(scheme.points[:, 0], influence.second, label=name)
            largest_if = np.abs(influence.first).max()
            largest_if2 = np.abs(influence.second).max()
            largest_errors = [0.0, 0.0] if influence.error is None else [error.max() for error in influence.error]
            rows.append(
                {
                    "scheme": title,
                    "estimator": name,
                    "error rate": population.error_rate(jl.functional(estimator, population).params),
                    "largest |IF|": largest_if,
                    "largest |IF2|": largest_if2,
                    "relative error": np.divide(largest_errors, [largest_if, largest_if2]).max(),
                }
            )
        if_ax.set(title=title, xlabel="x₁", ylabel="IF of the error rate")
        if2_ax.set(title=title, xlabel="x₁", ylabel="IF2 of the error rate")
        if2_ax.set_yscale("symlog")
    axes[0].legend(frameon=False)
    run.save(figure, "populations")
    run.table("populations", rows)
