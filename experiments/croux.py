"""Figures 1 to 6 of Croux, Haesbroeck and Joossens."""

import numpy as np

import jaxlogit as jl
from jaxlogit import plot

from .common import Run, fit_all, panels

ESTIMATORS = {"ML": jl.ml(), "BY": jl.by(), "WML": jl.wml(), "WBY": jl.wby()}


def _vaso_with(s: float) -> tuple[np.ndarray, np.ndarray]:
    X, y = jl.datasets.vaso()
    return np.vstack([X, [s, s]]), np.append(y, 0)


def figure1(run: Run) -> None:
    """The exact error rate under contamination, beside expansion (12)."""
    model, shares, rows = jl.NormalModel.canonical(p=2, delta=2.0), np.linspace(0, 0.05, 101), []
    figure, axes = panels(1, 2)
    for ax, point in zip(axes, ([-1.0, 0.5], [-5.0, 4.0]), strict=True):
        for index, name in enumerate(("ML", "BY")):
            fits = [jl.functional(ESTIMATORS[name], jl.contaminate(model, point, 1, eps)) for eps in shares]
            exact = model.error_rate(np.array([fit.params for fit in fits]))
            first, second, *_ = jl.influence(ESTIMATORS[name], model, point, 1, of=model.error_rate)
            expansion = exact[0] + shares * first + shares**2 / 2 * second
            ax.plot(shares, exact, f"C{index}-", label=f"{name}, exact")
            ax.plot(shares, expansion, f"C{index}--", label=f"{name}, expansion (12)")
            rows.append(
                {"x": point, "estimator": name, "eps": shares[-1], "exact": exact[-1], "expansion": expansion[-1]}
            )
        ax.set(title=f"x = ({point[0]:g}, {point[1]:g}), y = 1", xlabel="ε", ylabel="Error rate")
    axes[0].legend(frameon=False)
    run.save(figure, "figure1")
    run.table("figure1", rows)


def figure2(run: Run) -> None:
    model = jl.NormalModel.canonical(p=1, delta=2.0, theta=np.log(2))
    figure, axes = panels(2, 2, size=(4.2, 3))
    for ax, (name, estimator) in zip(axes, ESTIMATORS.items(), strict=True):
        plot.influence_curve(estimator, model, np.linspace(-6, 6, 2001), ax=ax).set(title=name)
    run.save(figure, "figure2")


def figure3(run: Run) -> None:
    model, axis = jl.NormalModel.canonical(p=2, delta=2.0), np.linspace(-6, 6, 600)
    figure, axes = panels(2, 2, size=(4, 3.2))
    for ax, (name, estimator) in zip(axes, ESTIMATORS.items(), strict=True):
        plot.influence_surface(estimator, model, axis, axis, ax=ax).set(title=name, aspect="equal")
    run.save(figure, "figure3")


def figure4(run: Run) -> None:
    X, y = jl.datasets.vaso()
    figure, (ax,) = panels(size=(6, 4.6))
    fits = {"ML": jl.fit(X, y, jl.ml())}
    fits |= {f"{name} with s = 10": jl.fit(*_vaso_with(10), ESTIMATORS[name]) for name in ("ML", "WML")}
    ax.plot([-1, 3], [-1, 3], ":", color="0.6", label="Path of the added point")
    plot.decision_boundary(fits, X, y, ax=ax).set(
        xlabel="log volume", ylabel="log rate", xlim=(-1.3, 2.2), ylim=(-3.8, 2.2)
    )
    run.save(figure, "figure4")


def figure5(run: Run) -> None:
    """The apparent error rate as the added point moves."""
    path = np.linspace(-1, 10, 45)
    X, y = (np.array(part) for part in zip(*map(_vaso_with, path), strict=True))
    figure, (ax,) = panels(size=(5.5, 3.6))
    wrong = {}
    for name, style in (("ML", "-"), ("WML", ":")):
        params = fit_all(ESTIMATORS[name], X, y, label=name)
        scores = params[:, :1] + (X * params[:, None, 1:]).sum(-1)
        wrong[name] = np.where(np.isnan(params[:, 0]), np.nan, ((scores > 0) != y).sum(1))
        ax.plot(path, wrong[name] / 40, style, label=name)
    ax.set(xlabel="s", ylabel="Apparent error rate", ylim=(0, 0.55))
    ax.legend(frameon=False)
    run.save(figure, "figure5")
    run.table(
        "figure5", [{"s": s, "ML": wrong["ML"][i], "WML": wrong["WML"][i]} for i, s in enumerate(path) if s % 1 == 0]
    )


def figure6(run: Run) -> None:
    """The diagnostic D. Rows count from 1, and the added point is row 40."""
    figure, axes = panels(2, 2, size=(4.2, 2.8))
    cases, rows = {"Vaso data": jl.datasets.vaso()} | {f"s = {s}": _vaso_with(s) for s in (4, 7, 10)}, []
    for ax, (title, data) in zip(axes, cases.items(), strict=True):
        diagnosis = jl.diagnose(*data)
        plot.diagnostic_index(diagnosis, labels=range(1, 41), ax=ax).set(
            title=title, xticks=[0, 9, 19, 29, 39], xticklabels=[1, 10, 20, 30, 40]
        )
        d = np.append(diagnosis.d, np.nan)
        rows.append({"data": title} | {f"row {row}": d[row - 1] for row in (31, 29, 4, 18, 40)})
    run.save(figure, "figure6")
    run.table("figure6", rows)
