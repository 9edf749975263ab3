"""Experiments that go beyond the papers: coverage, efficiency, worst cases, and influence off the model.

IF and IF2 are the first and second derivatives of a rule's error rate in the share of contamination at one point. The
worst case in a box is the largest IF2 of any point in it. An estimator's classification efficiency is the expected
excess error rate of maximum likelihood (ML) divided by its own, in large clean samples.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import Array

import jaxlogit as jl

from .common import Run, panels, replicate

MODEL = jl.NormalModel.canonical(p=2, delta=2.0)
# The names of the functions of jaxlogit that make these estimators.
CROUX_ESTIMATORS = ["ml", "by", "wml", "wby"]
OTHER_ESTIMATORS = ["robust", "lda", "robust_lda", "firth", "mqle", "mallows", "cubif", "bednarski", "bednarski_score"]
_NORMAL_QUANTILE = 1.959964  # At 97.5%.


def _standardised_errors(estimator: jl.Estimator, model: jl.NormalModel, X: Array, y: Array) -> Array:
    """Return how many standard errors each fitted coefficient lies from the model's own."""
    fit = jl.fit(X, y, estimator)
    return (fit.params - model.params) / jl.covariance(fit, X, y).diagonal() ** 0.5


def coverage(run: Run) -> None:
    """List in what percentage of the fits to 400 rows the 95% Wald interval of each coefficient holds the truth."""
    model = jl.NormalModel.canonical(p=2, delta=1.5, theta=0.4)
    count = run.replications or 2000
    n = 400
    X, y = model.sample(count * n, run.seed)
    X = X.reshape(count, n, 2)
    y = y.reshape(count, n)
    estimators = {name: getattr(jl, name)() for name in CROUX_ESTIMATORS + OTHER_ESTIMATORS}
    estimators["bednarski(taper())"] = jl.bednarski(jl.taper())
    rows = []
    for name, estimator in estimators.items():
        errors = replicate(partial(_standardised_errors, estimator, model), X, y, label=name)
        errors = errors[~np.isnan(errors).any(1)]
        intercept, slope1, slope2 = 100 * (np.abs(errors) < _NORMAL_QUANTILE).mean(0)
        failed = count - len(errors)
        rows.append({"estimator": name, "intercept": intercept, "slope 1": slope1, "slope 2": slope2, "failed": failed})
    run.table("coverage", rows)


def efron(run: Run) -> None:
    """List Efron's efficiency of ML against linear discriminant analysis, and the robust estimators' against ML.

    Each row is for two columns, and one Mahalanobis distance delta between the classes.
    """
    names = ("by", "wml", "wby", "lda", "robust_lda")
    rows = []
    for delta in np.arange(0.5, 4.1, 0.5):
        model = jl.NormalModel.canonical(p=2, delta=delta)
        efficiencies = {name: jl.efficiency(getattr(jl, name)(), model).relative for name in names}
        lda_against_ml = efficiencies.pop("lda")
        rows.append({"delta": delta, "ml against lda": 1 / lda_against_ml, **efficiencies})
    run.table("efron", rows)


def _wml(cutoff: Array) -> jl.Estimator:
    return jl.wml(cutoff=cutoff)


def _wby(cutoff: Array) -> jl.Estimator:
    return jl.wby(cutoff=cutoff)


def _by_near_either_centre(cutoff: Array) -> jl.Estimator:
    return jl.by(leverage=jl.leverage(cutoff=cutoff, centres="either"))


def _largest_if2(estimator: jl.Estimator) -> Array:
    """Return the largest IF2 at MODEL in the box [−8, 8]²."""
    return jl.worst_case(estimator, MODEL, -8, 8).value


def tradeoff(run: Run) -> None:
    """Plot the largest IF2 against the efficiency along each family's tuning constant, and tune to 95% efficiency."""
    cutoffs = [0.8, 0.9, 0.95, 0.975, 0.99, 0.997, 0.9995]
    # Each family has a function from the tuning constant to the estimator, and the constants to try.
    families: dict[str, tuple[Callable[[Any], jl.Estimator], list[float]]] = {
        "BY, by c": (jl.by, [0.1, 0.5, 1, 2, 4, 8]),
        "WML, by cut-off": (_wml, cutoffs),
        "WBY, by cut-off": (_wby, cutoffs),
        "BY near either centre, by cut-off": (_by_near_either_centre, cutoffs),
    }
    styles = ("o-", "s-", "^-", "D--")
    rows = []
    figure, (ax,) = panels(size=(6, 4))
    for (name, (family, constants)), style in zip(families.items(), styles, strict=True):
        efficiencies = [jl.efficiency(family(constant), MODEL).relative for constant in constants]
        worst_values = [_largest_if2(family(constant)) for constant in constants]
        ax.plot(efficiencies, worst_values, style, markersize=4, label=name)
        for constant, efficiency, worst in zip(constants, efficiencies, worst_values, strict=True):
            rows.append({"family": name, "constant": constant, "efficiency": efficiency, "worst IF2": worst})
    ax.plot(1, _largest_if2(jl.ml()), "k*", label="ML")
    ax.set(xlabel="Classification efficiency", ylabel="Largest IF2", yscale="log")
    ax.legend(frameon=False)
    run.save(figure, "tradeoff")
    run.table("tradeoff", rows)

    tuned = {
        "BY's c": jl.tune(jl.by, MODEL, 0.95, start=0.5),
        "WML's cut-off": jl.tune(_wml, MODEL, 0.95, start=0.975),
    }
    run.table("tuned", [{"constant": name, "for 95% efficiency": value} for name, value in tuned.items()])


def growth(run: Run) -> None:
    """Plot the largest IF2 in growing boxes. It is unbounded for ML and BY, and bounded with leverage weights."""
    half_widths = 2.0 ** np.arange(7)
    styles = ("o-", "s-", "^-", "v--")
    rows = []
    figure, (ax,) = panels(size=(6, 4))
    for name, style in zip(CROUX_ESTIMATORS, styles, strict=True):
        estimator = getattr(jl, name)()
        cases = [jl.worst_case(estimator, MODEL, -half_width, half_width) for half_width in half_widths]
        ax.loglog(half_widths, [case.value for case in cases], style, markersize=4, label=name)
        for half_width, case in zip(half_widths, cases, strict=True):
            rows.append(
                {
                    "estimator": name,
                    "half width": half_width,
                    "worst IF2": case.value,
                    "x1": case.x[0],
                    "x2": case.x[1],
                    "y": int(case.y),
                }
            )
    ax.set(xlabel="Half the width of the box", ylabel="Largest IF2")
    ax.legend(frameon=False)
    run.save(figure, "growth")
    run.table("growth", rows)


def off_model(run: Run) -> None:
    """Plot IF of ML's error rate, which vanishes only where the fitted rule is the best linear one."""
    model = jl.NormalModel.canonical(p=1, delta=2.0, theta=np.log(2))
    unequal = jl.Population(jl.laws.Normal(-1, 0.5**2), jl.laws.Normal(1, 1))
    cases: dict[str, tuple[jl.Estimator, jl.NormalModel | jl.Population]] = {
        "At the model": (jl.ml(), model),
        "Ridge penalty 0.1": (jl.ml(ridge=0.1), model),
        "Unequal variances": (jl.ml(), unequal),
    }
    x = np.linspace(-4, 4, 401)
    rows = []
    figure, axes = panels(1, 3, size=(3.2, 3), sharey=True)
    for ax, (title, (estimator, population)) in zip(axes, cases.items(), strict=True):
        curves = jl.influence(estimator, population, x, [[1], [0]], of=population.error_rate).first  # (labels, points)
        ax.plot(x, curves[0], "-", label="y = 1")
        ax.plot(x, curves[1], "--", label="y = 0")
        ax.set(title=title, xlabel="x")
        rows.append({"case": title, "largest |IF|": np.abs(curves).max()})
    axes[0].set(ylabel="IF of ML's error rate")
    axes[0].legend(frameon=False)
    run.save(figure, "off_model")
    run.table("off_model", rows)
