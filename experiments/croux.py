"""Figures 1 to 6 of Croux, Haesbroeck and Joossens, "Logistic discrimination using robust estimators".

Figures 1 to 3 are computed at a model with two normal classes. They show what a share ε of contamination at one point
(x, y) does to the error rate of a fitted rule. IF and IF2 are the first and second derivatives of that error rate in ε,
at ε = 0. Figures 4 to 6 use the vaso data, with one added point at x = (s, s) that has the label 0.

ML is maximum likelihood and BY is the estimator of Bianco and Yohai. WML and WBY are those two on the rows whose robust
distance is within a cut-off.
"""

import numpy as np

import jaxlogit as jl
from jaxlogit import plot

from .common import Run, TableRow, fit_all, panels

ESTIMATORS = {"ML": jl.ml(), "BY": jl.by(), "WML": jl.wml(), "WBY": jl.wby()}
_ROWS_WITH_THE_POINT = 40  # The vaso data have 39 rows.


def _vaso_with_a_point(s: float) -> tuple[np.ndarray, np.ndarray]:
    """Return X and y of the vaso data, with a last row at (s, s) that has the label 0."""
    X, y = jl.datasets.vaso()
    return np.vstack([X, [s, s]]), np.append(y, 0)


def figure1(run: Run) -> None:
    """Plot the exact error rate under contamination beside its expansion, for a near point and a far one.

    The expansion, which the paper numbers (12), is ER(0) + ε·IF + ε²/2·IF2.
    """
    model = jl.NormalModel.canonical(p=2, delta=2.0)
    shares = np.linspace(0, 0.05, 101)
    rows = []
    figure, axes = panels(1, 2)
    for ax, point in zip(axes, ([-1.0, 0.5], [-5.0, 4.0]), strict=True):
        for colour, name in enumerate(("ML", "BY")):
            estimator = ESTIMATORS[name]
            fits = [jl.functional(estimator, jl.contaminate(model, point, 1, eps)) for eps in shares]
            exact = model.error_rate(np.array([fit.params for fit in fits]))
            influence = jl.influence(estimator, model, point, 1, of=model.error_rate)
            expansion = exact[0] + shares * influence.first + shares**2 / 2 * influence.second
            ax.plot(shares, exact, f"C{colour}-", label=f"{name}, exact")
            ax.plot(shares, expansion, f"C{colour}--", label=f"{name}, expansion (12)")
            rows.append(
                {"x": point, "estimator": name, "eps": shares[-1], "exact": exact[-1], "expansion": expansion[-1]}
            )
        ax.set(title=f"x = ({point[0]:g}, {point[1]:g}), y = 1", xlabel="ε", ylabel="Error rate")
    axes[0].legend(frameon=False)
    run.save(figure, "figure1")
    run.table("figure1", rows)


def figure2(run: Run) -> None:
    """Plot each estimator's IF2 with one covariate, where class 1 is twice as likely as class 0."""
    model = jl.NormalModel.canonical(p=1, delta=2.0, theta=np.log(2))
    x = np.linspace(-6, 6, 2001)
    figure, axes = panels(2, 2, size=(4.2, 3))
    for ax, (name, estimator) in zip(axes, ESTIMATORS.items(), strict=True):
        plot.influence_curve(estimator, model, x, ax=ax)
        ax.set(title=name)
    run.save(figure, "figure2")


def figure3(run: Run) -> None:
    """Plot each estimator's IF2 with two covariates, for a point with the label 1."""
    model = jl.NormalModel.canonical(p=2, delta=2.0)
    coordinates = np.linspace(-6, 6, 600)
    figure, axes = panels(2, 2, size=(4, 3.2))
    for ax, (name, estimator) in zip(axes, ESTIMATORS.items(), strict=True):
        plot.influence_surface(estimator, model, coordinates, coordinates, ax=ax)
        ax.set(title=name, aspect="equal")
    run.save(figure, "figure3")


def figure4(run: Run) -> None:
    """Plot the vaso data with ML's boundary, and the boundaries of ML and WML when the point is added at s = 10."""
    X, y = jl.datasets.vaso()
    fits = {"ML": jl.fit(X, y, jl.ml())}
    for name in ("ML", "WML"):
        fits[f"{name} with s = 10"] = jl.fit(*_vaso_with_a_point(10), ESTIMATORS[name])
    figure, (ax,) = panels(size=(6, 4.6))
    ax.plot([-1, 3], [-1, 3], ":", color="0.6", label="Path of the added point")
    plot.decision_boundary(fits, X, y, ax=ax)
    ax.set(xlabel="log volume", ylabel="log rate", xlim=(-1.3, 2.2), ylim=(-3.8, 2.2))
    run.save(figure, "figure4")


def figure5(run: Run) -> None:
    """Plot the share of its own rows that a fit misclassifies, as the added point moves. The table has the counts."""
    positions = np.linspace(-1, 10, 45)
    data_sets = [_vaso_with_a_point(s) for s in positions]
    X = np.array([covariates for covariates, _ in data_sets])  # (positions, rows, 2)
    y = np.array([labels for _, labels in data_sets])
    figure, (ax,) = panels(size=(5.5, 3.6))
    misclassified = {}
    for name, style in (("ML", "-"), ("WML", ":")):
        params = fit_all(ESTIMATORS[name], X, y, label=name)
        scores = params[:, :1] + (X * params[:, None, 1:]).sum(-1)
        counts = ((scores > 0) != y).sum(1)
        failed = np.isnan(params[:, 0])
        misclassified[name] = np.where(failed, np.nan, counts)
        ax.plot(positions, misclassified[name] / _ROWS_WITH_THE_POINT, style, label=name)
    ax.set(xlabel="s", ylabel="Apparent error rate", ylim=(0, 0.55))
    ax.legend(frameon=False)
    run.save(figure, "figure5")
    rows = [
        {"s": s, "ML": misclassified["ML"][index], "WML": misclassified["WML"][index]}
        for index, s in enumerate(positions)
        if s % 1 == 0
    ]
    run.table("figure5", rows)


def figure6(run: Run) -> None:
    """Plot the paper's diagnostic D of each row, from `jaxlogit.diagnose`, without the added point and with it.

    Rows are numbered from 1, so the added point is row 40. The table has it and the four vaso rows of largest D.
    """
    cases = {"Vaso data": jl.datasets.vaso()}
    for s in (4, 7, 10):
        cases[f"s = {s}"] = _vaso_with_a_point(s)
    rows = []
    figure, axes = panels(2, 2, size=(4.2, 2.8))
    for ax, (title, (X, y)) in zip(axes, cases.items(), strict=True):
        diagnosis = jl.diagnose(X, y)
        plot.diagnostic_index(diagnosis, labels=range(1, _ROWS_WITH_THE_POINT + 1), ax=ax)
        ax.set(title=title, xticks=[0, 9, 19, 29, 39], xticklabels=[1, 10, 20, 30, 40])
        d = np.append(diagnosis.d, np.nan)  # Without the added point, this NaN is row 40.
        row: TableRow = {"data": title}
        for number in (31, 29, 4, 18, 40):
            row[f"row {number}"] = d[number - 1]
        rows.append(row)
    run.save(figure, "figure6")
    run.table("figure6", rows)
