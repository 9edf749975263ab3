"""The experiments of Bednarski, "A note on robust estimation in logistic regression model".

These are his Figures 1 to 3, his analysis of the leukemia data, and a simulation which shows that his second method, as
printed, estimates nothing. Both of his methods work on the robustly standardised covariates z. Method 1 drops the rows
whose z is outside a box. Method 2 is smooth: its score has an odd function w of z and an even function h, as
`jaxlogit.bednarski_score` describes. He compares them with Mallows' estimator and with CUBIF, the conditionally
unbiased estimator of bounded influence.
"""

import warnings
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr

import jaxlogit as jl
from jaxlogit import plot

from .common import Run, TableRow, fit_all, logistic_labels, mean_of_fits, panels

TRUTH = np.array([0.0, 1.0, 1.0])  # The intercept and the two slopes of the simulations.
_ROWS = 300
_OUTLIERS = 15  # That is 5% of the rows.


def _zero_outside_the_box(z: Array) -> Array:
    return z * jl.box(3.0)(z)


ESTIMATORS = {
    "ML": jl.ml(),
    "Mallows": jl.mallows(),
    "CUBIF": jl.cubif(),
    "Method 1": jl.bednarski(),
    "Method 1, zero shift": jl.bednarski_score(w=_zero_outside_the_box, shift=False),
    "Method 2, taper": jl.bednarski(jl.taper()),
}


def _draw(rng: np.random.Generator, count: int, n: int = _ROWS) -> tuple[np.ndarray, np.ndarray]:
    """Draw clean data sets: standard normal X (count, n, 2), and labels y (count, n) from the true model."""
    X = rng.normal(size=(count, n, 2))
    return X, logistic_labels(rng, X @ TRUTH[1:])


def _contaminated(X: np.ndarray, k: float) -> np.ndarray:
    """Move the first rows of X (..., n, 2) to (0, −k), where they keep their labels. k = 0 leaves the data clean."""
    is_outlier = np.arange(X.shape[-2]) < _OUTLIERS
    return np.where(is_outlier[:, None] & (k > 0), [0, -k], X)


def _angles_to_the_truth(slopes: np.ndarray) -> np.ndarray:
    """Return the angles, in degrees, between slopes (..., 2) and the true slopes (1, 1)."""
    cosines = slopes.sum(-1) / np.sqrt(2) / np.linalg.norm(slopes, axis=-1)
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))


def bednarski1(run: Run) -> None:
    """Plot the mean distance from the true coefficients, and the mean angle to the true slopes, as outliers move."""
    clean_X, clean_y = _draw(run.rng(), run.replications or 500)
    ks = range(8)
    X = np.array([_contaminated(clean_X, k) for k in ks])  # (ks, replications, n, 2)
    y = np.array([clean_y] * len(ks))
    styles = ("o-", "s--", "^--", "D-", "v:", "x-.")
    rows = []
    figure, axes = panels(1, 2, size=(4.4, 3.6))
    for (name, estimator), style in zip(ESTIMATORS.items(), styles, strict=True):
        params = fit_all(estimator, X, y, label=name)
        distances = [mean_of_fits(at_k) for at_k in np.linalg.norm(params - TRUTH, axis=-1)]
        angles = [mean_of_fits(at_k) for at_k in _angles_to_the_truth(params[..., 1:])]
        for ax, (clean, *contaminated) in zip(axes, (distances, angles), strict=True):
            if name == "ML":
                ax.axhline(clean.mean, color="0.6", linewidth=1, label="ML, clean data")
            ax.plot(ks[1:], [at_k.mean for at_k in contaminated], style, markersize=4, label=name)
        for k, distance, angle in zip(ks, distances, angles, strict=True):
            rows.append(
                {
                    "estimator": name,
                    "k": k,
                    "distance": distance.mean,
                    "se": distance.std_error,
                    "angle": angle.mean,
                    "failed": distance.failed,
                }
            )
    axes[0].set(xlabel="k", ylabel="Mean distance")
    axes[1].set(xlabel="k", ylabel="Mean angle (degrees)")
    axes[1].legend(frameon=False, fontsize="small")
    run.save(figure, "bednarski1")
    run.table("bednarski1", rows)


def bednarski2(run: Run) -> None:
    """Plot one sample's clean rows, as classified by fits to its contaminated version at k = 4.75."""
    (X,), (y,) = _draw(run.rng(), count=1)
    clean_fit = jl.fit(X, y, jl.ml())
    contaminated_X = _contaminated(X, 4.75)
    figure, axes = panels(1, 3, size=(3.3, 3.5), sharey=True)
    for ax, name in zip(axes, ("ML", "Mallows", "Method 1"), strict=True):
        fit = jl.fit(contaminated_X, y, ESTIMATORS[name])
        predicted = fit.predict(X).astype(int)
        plot.decision_boundary({name: fit, "ML, clean data": clean_fit}, X, predicted, ax=ax)
        ax.set(title=name, aspect="equal")
        ax.legend(ax.lines, ["This fit", "ML, clean data"], fontsize="small", loc="lower left")
        ax.label_outer()
    run.save(figure, "bednarski2")


def _cubif_std_error_as_in_r(fit: jl.Fit, X: np.ndarray, y: np.ndarray, bounds: np.ndarray) -> float:
    """Return the standard error of CUBIF's last slope as R's `glmRob` computes it for a 0/1 response.

    CUBIF centres each row's residual y − μ and clips it at the row's entry in `bounds` (n,). R clips the residual of
    y = 1 at 1 instead. The error comes from a sandwich in which y has its fitted distribution.
    """
    mu = np.asarray(fit.predict_proba(X))
    Z = np.column_stack([np.ones(len(y)), X])
    # The centring gives the correctly clipped residual a mean of zero.
    centring = np.where((mu < 0.5) & (bounds < 1 - mu), bounds * mu / (1 - mu) - mu, 0)
    centring = np.where((mu > 0.5) & (bounds < mu), 1 - mu - bounds * (1 - mu) / mu, centring)
    residual_if_1 = np.clip(1 - mu - centring, -1, 1)
    shrinkage = np.minimum(1, bounds / np.maximum(mu, 1 - mu))
    residual_if_0 = -shrinkage * mu
    sensitivities = residual_if_1 * (1 - mu) * mu - residual_if_0 * mu * (1 - mu)
    mean_squares = residual_if_1**2 * mu + residual_if_0**2 * (1 - mu)
    bread = np.linalg.inv((Z.T * sensitivities) @ Z)
    covariance = bread @ (Z.T * mean_squares) @ Z @ bread
    return float(np.sqrt(covariance[-1, -1]))


class _LeukemiaFit(NamedTuple):
    """One of the fits to the leukemia data."""

    X: np.ndarray
    estimator: jl.Estimator
    printed_p_value: float | str  # An empty string if the paper has none.
    line_style: str  # An empty string if the fit is not in the figure.


def leukemia(run: Run) -> None:
    """List the p-values of the white cell count beside the printed ones, and plot the residuals as in Figure 3.

    The columns of X are the AG dummy and the count. The trimming value is three standard deviations above the mean of
    the counts that are below 100.
    """
    X, y = jl.datasets.leukemia()
    counts = X[:, 1]
    usual_counts = counts[counts < 100]
    trimming_value = usual_counts.mean() + 3 * usual_counts.std(ddof=1)
    usual_scatter = jl.fixed_scatter([usual_counts.mean()], [[usual_counts.var(ddof=1)]], columns=[1])
    zeroed_X = np.column_stack([X[:, 0], np.where(counts > trimming_value, 0, counts)])
    # R's distances include the AG dummy, which jaxlogit's own leave out. So these scatters are computed beforehand.
    raw_mcd = jl.scatter_estimate(X, jl.mcd(0.85, reweight=False))
    reweighted_mcd = jl.scatter_estimate(X, jl.mcd(nominal=False))
    mallows = jl.mallows(scatter=jl.fixed_scatter(reweighted_mcd.location, reweighted_mcd.scatter))
    cubif = jl.cubif(scatter=jl.fixed_scatter(raw_mcd.location, raw_mcd.scatter))
    cases = {
        "ML": _LeukemiaFit(X, jl.ml(), 0.088, "o-"),
        "Simplified: counts set to 0": _LeukemiaFit(zeroed_X, jl.ml(), 0.079, "s--"),
        "Method 1: rows dropped": _LeukemiaFit(X, jl.bednarski(scatter=usual_scatter), "", "^:"),
        "Mallows": _LeukemiaFit(X, mallows, 0.082, ""),
        "CUBIF": _LeukemiaFit(X, cubif, 0.082, "x-."),
    }
    patients = np.arange(1, len(y) + 1)
    rows: list[TableRow] = [{"quantity": "Trimming value", "ours": trimming_value, "printed": 69.7}]
    figure, (ax,) = panels(size=(7, 3.6))
    for name, case in cases.items():
        with warnings.catch_warnings(action="ignore", category=jl.RejectionWarning):  # 6 of 33 rows are expected to go.
            fit = jl.fit(case.X, y, case.estimator)
        covariance = jl.covariance(fit, case.X, y, kind="model")
        std_errors = {name: float(covariance[-1, -1]) ** 0.5}
        if name == "CUBIF":
            centred = X - raw_mcd.location
            distances = np.sqrt((centred * np.linalg.solve(raw_mcd.scatter, centred.T).T).sum(1))
            std_errors["CUBIF with R's standard error"] = _cubif_std_error_as_in_r(fit, X, y, bounds=2 / distances)
        for label, std_error in std_errors.items():
            p_value = 2 * ndtr(-abs(fit.coef[-1]) / std_error)
            rows.append({"quantity": f"p, {label}", "ours": p_value, "printed": case.printed_p_value})
        if case.line_style:
            residuals = y - fit.predict_proba(case.X)
            ax.plot(patients, residuals, case.line_style, markersize=4, linewidth=1, label=name)
    ax.set(xlabel="Patient", ylabel="y − fitted probability")
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize="small")
    run.save(figure, "bednarski3")
    run.table("leukemia", rows)


def _smooth_clip(z: Array) -> Array:
    return 3 * jnp.tanh(z / 3)


def _draw_symmetric(rng: np.random.Generator, count: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw data sets of n rows in which each row (x, y) has the mirror image (−x, 1 − y)."""
    X, y = _draw(rng, count, n // 2)
    return np.concatenate([X, -X], 1), np.concatenate([y, 1 - y], 1)


def even_h(run: Run) -> None:
    """Show that with an even h the fits do not approach the truth as n grows, and on symmetric data do not exist.

    An odd h and the consistent taper are there for comparison.
    """
    rng = run.rng()
    count = run.replications or 200
    true_scatter = jl.fixed_scatter(np.zeros(2), np.eye(2))
    estimators = {
        "h = v², w = 3 tanh(z/3)": jl.bednarski_score(jnp.square, _smooth_clip, scatter=true_scatter, shift=False),
        "h = v, w = 3 tanh(z/3)": jl.bednarski_score(w=_smooth_clip, scatter=true_scatter, shift=False),
        "taper": jl.bednarski(jl.taper(), scatter=true_scatter),
    }
    rows = []
    for n, symmetric in ((300, True), (300, False), (3000, False), (30000, False)):
        X, y = _draw_symmetric(rng, count, n) if symmetric else _draw(rng, count, n)
        for name, estimator in estimators.items():
            params = fit_all(estimator, X, y, label=name)
            distances = np.linalg.norm(params - TRUTH, axis=-1)
            distances = distances[~np.isnan(distances)]
            rows.append(
                {
                    "score": name,
                    "n": n,
                    "symmetric": symmetric,
                    "failed": count - len(distances),
                    "of": count,
                    "median distance": float(np.median(distances)) if len(distances) else "",
                }
            )
    run.table("even_h", rows)
