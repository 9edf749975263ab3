"""Beyond the papers: coverage, efficiency, worst cases, and influence off the model."""

from typing import Any

import numpy as np
from jax import Array

import jaxlogit as jl

from .common import Run, panels, replicate

MODEL = jl.NormalModel.canonical(p=2, delta=2.0)
NAMED = "ml by wml wby robust lda robust_lda firth mqle mallows cubif bednarski bednarski_score".split()  # noqa: SIM905


def coverage(run: Run) -> None:
    """How often the 95% Wald interval of each coefficient holds the truth, at n = 400."""
    model, count, n, rows = jl.NormalModel.canonical(p=2, delta=1.5, theta=0.4), run.replications or 2000, 400, []
    X, y = model.sample(count * n, run.seed)
    estimators = {name: getattr(jl, name)() for name in NAMED} | {"bednarski(taper())": jl.bednarski(jl.taper())}
    for name, estimator in estimators.items():

        def z(X: Array, y: Array, estimator: jl.Estimator = estimator) -> Array:
            fit = jl.fit(X, y, estimator)
            return (fit.params - model.params) / jl.covariance(fit, X, y).diagonal() ** 0.5

        values = replicate(z, X.reshape(count, n, 2), y.reshape(count, n), label=name)
        good = values[~np.isnan(values).any(1)]
        shares = dict(zip(("intercept", "slope 1", "slope 2"), 100 * (np.abs(good) < 1.959964).mean(0), strict=True))
        rows.append({"estimator": name, **shares, "failed": count - len(good)})
    run.table("coverage", rows)


def efron(run: Run) -> None:
    """Efron's efficiency of ML against LDA, and the robust estimators' against ML, at p = 2."""
    rows, names = [], ("by", "wml", "wby", "lda", "robust_lda")
    for delta in np.arange(0.5, 4.1, 0.5):
        model = jl.NormalModel.canonical(p=2, delta=delta)
        means = {name: jl.efficiency(getattr(jl, name)(), model).relative for name in names}
        rows.append({"delta": delta, "ml against lda": 1 / means.pop("lda"), **means})
    run.table("efron", rows)


def _wml(cutoff: Array) -> jl.Estimator:
    return jl.wml(cutoff=cutoff)


def _either(cutoff: Array) -> jl.Estimator:
    return jl.by(leverage=jl.leverage(cutoff=cutoff, centres="either"))


def tradeoff(run: Run) -> None:
    """Efficiency against the largest IF2 in [−8, 8]², along each family's tuning constant."""
    cutoffs = [0.8, 0.9, 0.95, 0.975, 0.99, 0.997, 0.9995]
    families: dict[str, tuple[Any, list[float]]] = {
        "BY, by c": (jl.by, [0.1, 0.5, 1, 2, 4, 8]),
        "WML, by cut-off": (_wml, cutoffs),
        "WBY, by cut-off": (lambda cutoff: jl.wby(cutoff=cutoff), cutoffs),
        "BY near either centre, by cut-off": (_either, cutoffs),
    }
    (figure, (ax,)), rows = panels(size=(6, 4)), []
    for (name, (family, constants)), style in zip(families.items(), ("o-", "s-", "^-", "D--"), strict=True):
        points = [
            (jl.efficiency(family(c), MODEL).relative, jl.worst_case(family(c), MODEL, -8, 8).value) for c in constants
        ]
        ax.plot(*zip(*points, strict=True), style, markersize=4, label=name)
        rows += [
            {"family": name, "constant": c, "efficiency": e, "worst IF2": w}
            for c, (e, w) in zip(constants, points, strict=True)
        ]
    ax.plot(1, jl.worst_case(jl.ml(), MODEL, -8, 8).value, "k*", label="ML")
    ax.set(xlabel="Classification efficiency", ylabel="Largest IF2", yscale="log")
    ax.legend(frameon=False)
    run.save(figure, "tradeoff")
    run.table("tradeoff", rows)
    tuned = {"BY's c": jl.tune(jl.by, MODEL, 0.95, start=0.5), "WML's cut-off": jl.tune(_wml, MODEL, 0.95, start=0.975)}
    run.table("tuned", [{"constant": name, "for 95% efficiency": value} for name, value in tuned.items()])


def growth(run: Run) -> None:
    """The largest IF2 over growing boxes: unbounded for ML and BY, bounded with leverage weights."""
    (figure, (ax,)), sizes, rows = panels(size=(6, 4)), 2.0 ** np.arange(7), []
    for name, style in zip(NAMED[:4], ("o-", "s-", "^-", "v--"), strict=True):
        cases = [jl.worst_case(getattr(jl, name)(), MODEL, -size, size) for size in sizes]
        ax.loglog(sizes, [case.value for case in cases], style, markersize=4, label=name)
        rows += [
            {
                "estimator": name,
                "half width": size,
                "worst IF2": case.value,
                "x1": case.x[0],
                "x2": case.x[1],
                "y": int(case.y),
            }
            for size, case in zip(sizes, cases, strict=True)
        ]
    ax.set(xlabel="Half the width of the box", ylabel="Largest IF2")
    ax.legend(frameon=False)
    run.save(figure, "growth")
    run.table("growth", rows)


def off_model(run: Run) -> None:
    """IF of the error rate vanishes only where the fitted rule is the best linear one."""
    model, x = jl.NormalModel.canonical(p=1, delta=2.0, theta=np.log(2)), np.linspace(-4, 4, 401)
    unequal = jl.Population(jl.laws.Normal(-1, 0.5**2), jl.laws.Normal(1, 1))
    cases: dict[str, Any] = {
        "At the model": (jl.ml(), model, model.error_rate),
        "Ridge penalty 0.1": (jl.ml(ridge=0.1), model, model.error_rate),
        "Unequal variances": (jl.ml(), unequal, unequal.error_rate),
    }
    (figure, axes), rows = panels(1, 3, size=(3.2, 3), sharey=True), []
    for ax, (title, (estimator, distribution, error)) in zip(axes, cases.items(), strict=True):
        first = jl.influence(estimator, distribution, x, [[1], [0]], of=error).first
        for curve, label, style in zip(first, ("y = 1", "y = 0"), ("-", "--"), strict=True):
            ax.plot(x, curve, style, label=label)
        ax.set(title=title, xlabel="x")
        rows.append({"case": title, "largest |IF|": np.abs(first).max()})
    axes[0].set(ylabel="IF of ML's error rate")
    axes[0].legend(frameon=False)
    run.save(figure, "off_model")
    run.table("off_model", rows)
