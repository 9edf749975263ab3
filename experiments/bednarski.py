"""Bednarski's Figures 1 to 3 and leukemia analysis, and why his even h estimates nothing."""

import warnings

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr

import jaxlogit as jl
from jaxlogit import plot

from .common import Run, fit_all, logistic_labels, mean_of_fits, panels

TRUTH = np.array([0.0, 1.0, 1.0])


def _boxed(z: Array) -> Array:
    return z * jl.box(3.0)(z)


ESTIMATORS = {
    "ML": jl.ml(),
    "Mallows": jl.mallows(),
    "CUBIF": jl.cubif(),
    "Method 1": jl.bednarski(),
    "Method 1, zero shift": jl.bednarski_score(w=_boxed, shift=False),
    "Method 2, taper": jl.bednarski(jl.taper()),
}


def _draw(rng: np.random.Generator, count: int, n: int = 300) -> tuple[np.ndarray, np.ndarray]:
    X = rng.normal(size=(count, n, 2))
    return X, logistic_labels(rng, X @ TRUTH[1:])


def _contaminated(X: np.ndarray, k: float) -> np.ndarray:
    """5% of the rows move to (0, −k) and keep their labels; k = 0 leaves the data clean."""
    return np.where((np.arange(X.shape[-2]) < 15)[:, None] & (k > 0), [0, -k], X)


def bednarski1(run: Run) -> None:
    """The mean distance from the true coefficients, and the mean angle of the slopes."""
    (X, y), sizes, rows = _draw(run.rng(), run.replications or 500), range(8), []
    X, y = np.array([_contaminated(X, k) for k in sizes]), np.array([y] * len(sizes))
    figure, axes = panels(1, 2, size=(4.4, 3.6))
    for (name, estimator), style in zip(ESTIMATORS.items(), ("o-", "s--", "^--", "D-", "v:", "x-."), strict=True):
        params = fit_all(estimator, X, y, label=name)
        cosines = params[..., 1:].sum(-1) / np.sqrt(2) / np.linalg.norm(params[..., 1:], axis=-1)
        measures = np.linalg.norm(params - TRUTH, axis=-1), np.degrees(np.arccos(np.clip(cosines, -1, 1)))
        distances, angles = ([mean_of_fits(values) for values in measure] for measure in measures)
        for ax, means in zip(axes, (distances, angles), strict=True):
            if name == "ML":
                ax.axhline(means[0][0], color="0.6", linewidth=1, label="ML, clean data")
            ax.plot(sizes[1:], [mean[0] for mean in means[1:]], style, markersize=4, label=name)
        for k, (distance, se, failed), angle in zip(sizes, distances, angles, strict=True):
            rows.append(
                {"estimator": name, "k": k, "distance": distance, "se": se, "angle": angle[0], "failed": failed}
            )
    axes[0].set(xlabel="k", ylabel="Mean distance")
    axes[1].set(xlabel="k", ylabel="Mean angle (degrees)")
    axes[1].legend(frameon=False, fontsize="small")
    run.save(figure, "bednarski1")
    run.table("bednarski1", rows)


def bednarski2(run: Run) -> None:
    """One sample's clean rows, classified by fits to its contaminated version at k = 4.75."""
    (X,), (y,) = _draw(run.rng(), 1)
    clean, bad = jl.fit(X, y, jl.ml()), _contaminated(X, 4.75)
    figure, axes = panels(1, 3, size=(3.3, 3.5), sharey=True)
    for ax, name in zip(axes, ("ML", "Mallows", "Method 1"), strict=True):
        fit = jl.fit(bad, y, ESTIMATORS[name])
        plot.decision_boundary({name: fit, "ML, clean data": clean}, X, fit.predict(X).astype(int), ax=ax)
        ax.set(title=name, aspect="equal")
        ax.legend(ax.lines, ["This fit", "ML, clean data"], fontsize="small", loc="lower left")
        ax.label_outer()
    run.save(figure, "bednarski2")


def _r_cubif_error(fit: jl.Fit, X: np.ndarray, y: np.ndarray, bounds: np.ndarray) -> float:
    """The standard error of the last slope as R's `glmRob` computes it for a 0/1 response.

    It clips the centred residual of y = 1 at 1, where the definition clips it at the row's bound.
    """
    mu, Z = np.asarray(fit.predict_proba(X)), np.column_stack([np.ones(len(y)), X])
    k = np.minimum(1, bounds / np.maximum(mu, 1 - mu))
    centring = np.where((mu < 0.5) & (bounds < 1 - mu), bounds * mu / (1 - mu) - mu, 0)
    centring = np.where((mu > 0.5) & (bounds < mu), 1 - mu - bounds * (1 - mu) / mu, centring)
    event, other = np.clip(1 - mu - centring, -1, 1), -k * mu
    bread = np.linalg.inv((Z.T * (event * (1 - mu) * mu - other * mu * (1 - mu))) @ Z)
    return float(np.sqrt((bread @ (Z.T * (event**2 * mu + other**2 * (1 - mu))) @ Z @ bread)[-1, -1]))


def leukemia(run: Run) -> None:
    """The p-values of the white cell count, and Figure 3."""
    X, y = jl.datasets.leukemia()
    usual = X[X[:, 1] < 100, 1]
    limit, known = (
        usual.mean() + 3 * usual.std(ddof=1),
        jl.fixed_scatter([usual.mean()], [[usual.var(ddof=1)]], columns=[1]),
    )
    zeroed = np.column_stack([X[:, 0], np.where(X[:, 1] > limit, 0, X[:, 1])])
    # R's distances include the AG dummy, which jaxlogit's own leave out.
    raw = jl.scatter_estimate(X, jl.mcd(0.85, reweight=False))
    cases = {
        "ML": (X, jl.ml(), 0.088),
        "Simplified: counts set to 0": (zeroed, jl.ml(), 0.079),
        "Method 1: rows dropped": (X, jl.bednarski(scatter=known), ""),
        "Mallows": (X, jl.mallows(scatter=jl.fixed_scatter(*jl.scatter_estimate(X, jl.mcd(nominal=False))[:2])), 0.082),
        "CUBIF": (X, jl.cubif(scatter=jl.fixed_scatter(raw.location, raw.scatter)), 0.082),
    }
    figure, (ax,) = panels(size=(7, 3.6))
    rows = [{"quantity": "Trimming value", "ours": limit, "printed": 69.7}]
    for (name, (data, estimator, printed)), style in zip(cases.items(), ("o-", "s--", "^:", "", "x-."), strict=True):
        with warnings.catch_warnings(action="ignore", category=jl.RejectionWarning):  # 6 of 33 rows are expected to go.
            fit = jl.fit(data, y, estimator)
        errors = {name: float(jl.covariance(fit, data, y, kind="model")[-1, -1]) ** 0.5}
        if name == "CUBIF":
            residuals = X - raw.location
            distances = np.sqrt((residuals * np.linalg.solve(raw.scatter, residuals.T).T).sum(1))
            errors["CUBIF with R's standard error"] = _r_cubif_error(fit, X, y, 2 / distances)
        for label, error in errors.items():
            rows.append({"quantity": f"p, {label}", "ours": 2 * ndtr(-abs(fit.coef[-1]) / error), "printed": printed})
        if style:
            ax.plot(np.arange(1, 34), y - fit.predict_proba(data), style, markersize=4, linewidth=1, label=name)
    ax.set(xlabel="Patient", ylabel="y − fitted probability")
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize="small")
    run.save(figure, "bednarski3")
    run.table("leukemia", rows)


def _bent(z: Array) -> Array:
    return 3 * jnp.tanh(z / 3)


def even_h(run: Run) -> None:
    """With h even, the roots do not approach the truth, and on symmetric data there is none."""
    rng, count, rows = run.rng(), run.replications or 200, []
    known = jl.fixed_scatter(np.zeros(2), np.eye(2))
    choices = {
        "h = v², w = 3 tanh(z/3)": jl.bednarski_score(jnp.square, _bent, scatter=known, shift=False),
        "h = v, w = 3 tanh(z/3)": jl.bednarski_score(w=_bent, scatter=known, shift=False),
        "taper": jl.bednarski(jl.taper(), scatter=known),
    }
    for n, symmetric in ((300, True), (300, False), (3000, False), (30000, False)):
        X, y = _draw(rng, count, n // (1 + symmetric))
        if symmetric:
            X, y = np.concatenate([X, -X], 1), np.concatenate([y, 1 - y], 1)
        for name, estimator in choices.items():
            distances = np.linalg.norm(fit_all(estimator, X, y, label=name) - TRUTH, axis=-1)
            found = distances[~np.isnan(distances)]
            median = float(np.median(found)) if len(found) else ""
            rows.append(
                {
                    "score": name,
                    "n": n,
                    "symmetric": symmetric,
                    "failed": count - len(found),
                    "of": count,
                    "median distance": median,
                }
            )
    run.table("even_h", rows)
