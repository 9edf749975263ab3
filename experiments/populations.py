"""What the papers could not compute: the influence on the error rate at Table 1's other schemes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxlogit as jl
from jaxlogit.laws import Density, Normal

from .common import Run, panels

CROUX = {"ML": jl.ml(), "WBY": jl.wby()}
BEDNARSKI = {"Bednarski, box": jl.bednarski(), "Bednarski, taper": jl.bednarski(jl.taper())}


def _lognormal_density(mean: Array, x: Array) -> Array:
    return -(((jnp.log(x) - mean) ** 2) / 2 + jnp.log(x)).sum()


def _lognormal(mean: np.ndarray) -> Density:
    return Density(jax.tree_util.Partial(_lognormal_density, mean), 0.7 * np.exp(mean), np.diag(np.exp(2 * mean)) / 4)


def populations(run: Run) -> None:
    """IF and IF2 of the error rate for a point of class 1, whose other coordinates are at their medians."""
    eye, rows = np.eye(3), []
    unequal = jl.Population(Normal(-eye[0] / 2, eye / 4), Normal(eye[0] / 2, eye))
    lognormal = jl.Population(_lognormal(-eye[0]), _lognormal(eye[0]))
    schemes = {
        "Unequal covariances": (unequal, np.linspace([-4, 0, 0], [4, 0, 0], 400), CROUX | BEDNARSKI),
        "Lognormal": (lognormal, np.linspace([0.01, 1, 1], [6, 1, 1], 400), CROUX),
    }
    figure, axes = panels(2, 2)
    for pair, (title, (population, x, estimators)) in zip(axes.reshape(2, 2), schemes.items(), strict=True):
        for name, estimator in estimators.items():
            found = jl.influence(estimator, population, x, 1, of=population.error_rate)
            for ax, values in zip(pair, found[:2], strict=True):
                ax.plot(x[:, 0], values, label=name)
            largest = [np.abs(values).max() for values in found[:2]]
            errors = [0.0, 0.0] if found.error is None else [error.max() for error in found.error]
            rate = population.error_rate(jl.functional(estimator, population).params)
            rows.append(
                {"scheme": title, "estimator": name, "error rate": rate, "largest |IF|": largest[0]}
                | {"largest |IF2|": largest[1], "relative error": np.divide(errors, largest).max()}
            )
        for ax, order in zip(pair, ("IF", "IF2"), strict=True):
            ax.set(title=title, xlabel="x₁", ylabel=f"{order} of the error rate")
        pair[1].set_yscale("symlog")
    axes[0].legend(frameon=False)
    run.save(figure, "populations")
    run.table("populations", rows)
