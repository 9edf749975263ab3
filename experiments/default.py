"""The default estimator on synthetic data of the kinds that people have, clean and contaminated."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from jax import Array
from scipy.interpolate import BSpline
from scipy.special import chdtri, expit, ndtri

import jaxlogit as jl

from .common import Run, fit_all, logistic_labels, replicate

type Draw = Callable[[np.random.Generator, int], np.ndarray]
type Data = tuple[np.ndarray, np.ndarray]
COLUMNS = 4
SLOPES = np.array([1.0, -0.7, 0.5, 0.0])


def _spline(rng: np.random.Generator, n: int) -> np.ndarray:
    """A cubic B-spline basis of one skewed variable, with a knot at its median."""
    knots = np.array([0, 0, 0, 0, 0.37, 1, 1, 1, 1])
    return BSpline.design_matrix(rng.beta(1.5, 2.3, n), knots, 3).toarray()[:, 1:]


def _mostly_zero(rng: np.random.Generator, n: int) -> np.ndarray:
    """One normal column, and three amounts that are zero in three rows out of four."""
    amounts = rng.exponential(size=(n, COLUMNS - 1)) * (rng.random((n, COLUMNS - 1)) < 0.25)
    return np.column_stack([rng.normal(size=n), amounts])


def _first_column(draw: Draw) -> Draw:
    """Normal columns, after a first one that is drawn in this way."""
    return lambda rng, n: np.column_stack([draw(rng, n), rng.normal(size=(n, COLUMNS - 1))])


def _dose(rng: np.random.Generator, n: int) -> np.ndarray:
    """A doubling series, whose top dose lies beyond a gap."""
    return rng.choice([0.0, 5, 10, 20, 40, 80, 160], n)


def _second_group(rng: np.random.Generator, n: int) -> np.ndarray:
    """Nearly zero, but for a group of 13%, which is then the only evidence for the slope."""
    return 0.03 * rng.normal(size=n) + (rng.random(n) < 0.13)


def _long_tail(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.lognormal(sigma=1.5, size=n)


class Design(NamedTuple):
    """How to draw the columns, and the true rule."""

    draw: Draw
    params: np.ndarray
    misspecified: bool = False  # The rule is linear in log(1 + x) of the first column, which the fits do not know.

    def true_scores(self, X: np.ndarray) -> np.ndarray:
        if self.misspecified:
            X = np.concatenate([np.log1p(X[..., :1]), X[..., 1:]], axis=-1)
        return self.params[0] + X @ self.params[1:]


DESIGNS = {
    "normal": Design(lambda rng, n: rng.normal(size=(n, COLUMNS)), np.append(0.3, SLOPES)),
    "lognormal": Design(lambda rng, n: rng.lognormal(size=(n, COLUMNS)), np.append(-0.6, SLOPES / 2)),
    "t3": Design(lambda rng, n: rng.standard_t(3, (n, COLUMNS)), np.append(0.3, SLOPES * 0.7)),
    "mostly zero": Design(_mostly_zero, np.append(0.3, SLOPES)),
    "spline": Design(_spline, np.array([-1.0, 3.0, 0.0, 2.0, -0.5])),
    "dose series": Design(_first_column(_dose), np.array([-1.0, 0.02, *SLOPES[1:]])),
    "second group": Design(_first_column(_second_group), np.array([-1.0, 2.0, *SLOPES[1:]])),
    "long tail": Design(_first_column(_long_tail), np.append(-1.0, SLOPES), misspecified=True),
}


def _draw(rng: np.random.Generator, design: Design, count: int, n: int) -> Data:
    X = design.draw(rng, count * n).reshape(count, n, COLUMNS)
    return X, logistic_labels(rng, design.true_scores(X))


def _codes(X: np.ndarray, y: np.ndarray) -> Data:
    """In 2% of the rows, the second column holds the missing-value code 999."""
    X = X.copy()
    X[:, : round(0.02 * X.shape[1]), 1] = 999
    return X, y


def _cluster(share: float, radii: float, X: np.ndarray, y: np.ndarray) -> Data:
    """A share of the rows become events in a tight cluster, so many χ² radii out on the side of the non-events."""
    flat, k = X.reshape(-1, X.shape[-1]), round(share * X.shape[1])
    gap = flat[y.ravel() == 0].mean(0) - flat[y.ravel() == 1].mean(0)
    unit = gap / np.sqrt(gap @ np.linalg.solve(np.cov(flat.T), gap))
    X, y, centre = X.copy(), y.copy(), flat.mean(0)
    X[:, :k] = centre + radii * np.sqrt(chdtri(len(gap), 0.025)) * unit + (X[:, :k] - centre) / 10
    y[:, :k] = 1
    return X, y


CONTAMINATIONS: dict[str, Callable[[np.ndarray, np.ndarray], Data]] = {
    "none": lambda X, y: (X, y),
    "2% codes": _codes,
    "5% near": partial(_cluster, 0.05, 1.6),
    "15% far": partial(_cluster, 0.15, 4),
}


def _excess_brier(params: np.ndarray, design: Design, X: np.ndarray) -> np.ndarray:
    """How much each rule's Brier score on clean rows X exceeds the true rule's, in percent."""
    chance = expit(design.true_scores(X))
    squares = (expit(params[:, :1] + params[:, 1:] @ X.T) - chance) ** 2
    return 100 * squares.mean(1) / (chance * (1 - chance)).mean()


def default_study(run: Run) -> None:
    """The excess Brier score of the default, ML, BY and WBY, trained on 500 rows."""
    rng, count, settings = run.rng(), run.replications or 200, list(product(DESIGNS, CONTAMINATIONS))
    clean = {name: _draw(rng, design, count, 500) for name, design in DESIGNS.items()}
    tests = {name: design.draw(rng, 20_000) for name, design in DESIGNS.items()}
    X, y = map(np.stack, zip(*(CONTAMINATIONS[kind](*clean[design]) for design, kind in settings), strict=True))
    fits = {name: fit_all(getattr(jl, name)(), X, y, label=name) for name in ("robust", "ml", "by", "wby")}
    rows = []
    for index, (design, kind) in enumerate(settings):
        excess = {name: _excess_brier(fits[name][index], DESIGNS[design], tests[design]) for name in fits}
        means = {name: np.nanmean(values) for name, values in excess.items()}
        failed = {f"{name} failed": int(np.isnan(values).sum()) for name, values in excess.items()}
        rows.append({"columns": design, "outliers": kind, **means, **failed})
    run.table("default_study", rows)


def _keeps_most(estimator: jl.Estimator, X: Array, y: Array, cluster: Array) -> Array:
    kept = jl.fit(X, y, estimator).kept
    assert kept is not None
    return (kept * cluster).sum() > cluster.sum() / 2


def masking(run: Run) -> None:
    """In what percentage of samples of 1,000 normal rows a rule keeps a tight cluster that lies four radii out."""
    rng, count, rows = run.rng(), run.replications or 40, []
    for p in (2, 5, 10, 32):
        X = rng.normal(size=(count, 1000, p))
        y = logistic_labels(rng, 2 * X[..., 0])
        for name in ("wby", "robust"):
            rule, row = partial(_keeps_most, getattr(jl, name)()), {"columns": p, "estimator": name}
            for share in (0.03, 0.05, 0.1, 0.2):
                cluster = np.broadcast_to(np.arange(1000) < 1000 * share, y.shape)
                row[f"{share:.0%}"] = 100 * replicate(rule, *_cluster(share, 4, X, y), cluster, label=name).mean()
            rows.append(row)
    run.table("masking", rows)


def _estimates(X: Array, y: Array) -> tuple[Array, Array, Array]:
    fit = jl.fit(X, y)
    assert fit.leverage_weights is not None
    return fit.params, jl.covariance(fit, X, y).diagonal() ** 0.5, (1 - fit.leverage_weights).mean()


def default_coverage(run: Run) -> None:
    """How often the default's 95% Wald intervals hold the truth: the least and the most over the coefficients."""
    rng, rows = run.rng(), []
    for n, count in ((200, run.replications or 4000), (20_000, run.replications or 2000)):
        for name, design in DESIGNS.items():
            if design.misspecified:  # It has no true coefficients to cover.
                continue
            params, errors, dropped = replicate(_estimates, *_draw(rng, design, count, n), label=name)
            covered = 100 * (np.abs(params - design.params) < ndtri(0.975) * errors).mean(0)
            coverage = {"least": covered.min(), "most": covered.max()}
            failed = int(np.isnan(dropped).sum())
            rows.append({"n": n, "columns": name, **coverage, "% dropped": 100 * np.nanmean(dropped), "failed": failed})
    run.table("default_coverage", rows)
