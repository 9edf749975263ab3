"""The influence of one point on the error rate at three normal classes, and a simulation that tests its mean.

IF2 is the second derivative of the error rate in the share of contamination at the point. Its mean over the population
predicts how far the error rate after training on n rows exceeds the least possible: by E[IF2]/(2n).
"""

import jax
import numpy as np
from matplotlib.colors import PowerNorm

import jaxlogit as jl
from jaxlogit.laws import Normal

from .common import Run, mean_of_fits, panels, replicate

ESTIMATORS = {"ML": jl.ml(), "BY": jl.by(), "WBY": jl.wby()}
MEANS = np.array([[-1.0, 0.0], [1.0, 0.0], [0.0, 1.7]])
POPULATION = jl.Population.of([Normal(mean, np.eye(2)) for mean in MEANS], [0.4, 0.35, 0.25])
_SIZES = 200, 1000
_REPLICATIONS = 2000


def class_surfaces(run: Run) -> None:
    """Plot IF2 of the error rate for each estimator and each label of the point, with the best rule's regions."""
    axis = np.linspace(-5, 5, 201)
    grid = np.stack(np.meshgrid(axis, axis), -1)
    labels = np.arange(len(MEANS))
    best_class = jl.functional(jl.ml(), POPULATION).predict(grid)
    figure, axes = panels(len(ESTIMATORS), len(labels), size=(3.4, 2.9), sharex=True, sharey=True)
    rows = []
    for row_of_axes, (name, estimator) in zip(axes.reshape(len(ESTIMATORS), -1), ESTIMATORS.items(), strict=True):
        result = jl.influence(estimator, POPULATION, grid, labels[:, None, None], of=POPULATION.error_rate)
        colours = PowerNorm(0.5, 0, float(result.second.max()))
        for ax, label, surface in zip(row_of_axes, labels, result.second, strict=True):
            image = ax.pcolormesh(axis, axis, surface, cmap="magma_r", norm=colours, rasterized=True)
            for region in labels[1:]:
                ax.contour(axis, axis, best_class == region, [0.5], colors="0.4", linewidths=0.7)
            ax.plot(*MEANS[label], "+", color="C0")
            ax.set(title=f"{name}, label {label}", aspect="equal")
        figure.colorbar(image, ax=list(row_of_axes), label="IF2")
        largest = result.second.max()
        rows.append({"estimator": name, "largest IF2": largest, "relative error": result.error[1].max() / largest})
    run.save(figure, "classes")
    run.table("class_surfaces", rows)


def class_errors(run: Run) -> None:
    """Compare E[IF2]/(2n) with the mean excess error rate of fits to simulated samples, both in percent."""
    count = run.replications or _REPLICATIONS
    least_rate = POPULATION.error_rate(jl.functional(jl.ml(), POPULATION).params)
    rows = []
    for name, estimator in ESTIMATORS.items():
        efficiency = jl.efficiency(estimator, POPULATION)

        def error_rate(X: jax.Array, y: jax.Array, estimator: jl.Estimator = estimator) -> jax.Array:
            return POPULATION.error_rate(jl.fit(X, y, estimator, classes=len(MEANS)).params)

        for n in _SIZES:
            X, y = POPULATION.sample(count * n, run.seed)
            rates = replicate(error_rate, X.reshape(count, n, -1), y.reshape(count, n), label=f"{name}, n = {n}")
            excess = mean_of_fits(100 * (rates - least_rate))
            rows.append(
                {
                    "estimator": name,
                    "n": n,
                    "predicted": 100 * efficiency.excess_error(n),
                    "simulated": excess.mean,
                    "std error": excess.std_error,
                    "failed": excess.failed,
                }
            )
    run.table("class_errors", rows)
