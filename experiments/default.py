"""Simulations of the default estimator, `jaxlogit.robust()`, on the kinds of data that people have.

A design is a way to draw clean covariates, with a true rule for their labels. Many of the designs have far rows that
are not outliers, which a good default should keep. A contamination then spoils some rows of each data set. An event is
a row with the label 1.

The experiments measure the accuracy of predictions (`default_study`), whether a tight cluster of outliers goes
unnoticed (`masking`), and the coverage of confidence intervals (`default_coverage`).
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from jax import Array
from scipy.interpolate import BSpline
from scipy.special import chdtri, expit, ndtri

import jaxlogit as jl

from .common import Run, TableRow, fit_all, logistic_labels, replicate

type Draw = Callable[[np.random.Generator, int], np.ndarray]  # It draws n rows of covariates.
type Data = tuple[np.ndarray, np.ndarray]  # X (data sets, n, p) and y (data sets, n).
COLUMNS = 4
SLOPES = np.array([1.0, -0.7, 0.5, 0.0])


def _spline(rng: np.random.Generator, n: int) -> np.ndarray:
    """Draw a cubic B-spline basis of one skewed variable, with a knot at its median."""
    knots = np.array([0, 0, 0, 0, 0.37, 1, 1, 1, 1])
    return BSpline.design_matrix(rng.beta(1.5, 2.3, n), knots, 3).toarray()[:, 1:]


def _mostly_zero(rng: np.random.Generator, n: int) -> np.ndarray:
    """Draw one normal column, and three amounts that are zero in three rows out of four."""
    amounts = rng.exponential(size=(n, COLUMNS - 1))
    nonzero = rng.random((n, COLUMNS - 1)) < 0.25
    return np.column_stack([rng.normal(size=n), amounts * nonzero])


def _first_column(draw: Draw) -> Draw:
    """Return a way to draw all the columns: the first one by `draw`, and the others standard normal."""
    return lambda rng, n: np.column_stack([draw(rng, n), rng.normal(size=(n, COLUMNS - 1))])


def _dose(rng: np.random.Generator, n: int) -> np.ndarray:
    """Draw doses from a doubling series, whose top dose lies beyond a gap."""
    return rng.choice([0.0, 5, 10, 20, 40, 80, 160], n)


def _second_group(rng: np.random.Generator, n: int) -> np.ndarray:
    """Draw a column that is near 1 in 13% of the rows, and near 0 in the rest. Only that group informs its slope."""
    return 0.03 * rng.normal(size=n) + (rng.random(n) < 0.13)


def _long_tail(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.lognormal(sigma=1.5, size=n)


class Design(NamedTuple):
    """A way to draw the covariates, and the true rule for their labels.

    Attributes:
        draw: The function that draws clean rows (n, COLUMNS).
        params: The true intercept and slopes.
        misspecified: Whether the true rule is linear in log(1 + x) of the first column, which the fits do not know.
    """

    draw: Draw
    params: np.ndarray
    misspecified: bool = False

    def true_scores(self, X: np.ndarray) -> np.ndarray:
        """Return the true log odds of the rows of X (..., COLUMNS)."""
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
    """Draw `count` clean data sets of n rows."""
    X = design.draw(rng, count * n).reshape(count, n, COLUMNS)
    return X, logistic_labels(rng, design.true_scores(X))


def _with_codes(X: np.ndarray, y: np.ndarray) -> Data:
    """Put the missing-value code 999 into the second column of 2% of the rows."""
    spoilt_rows = round(0.02 * X.shape[1])
    X = X.copy()
    X[:, :spoilt_rows, 1] = 999
    return X, y


def _with_cluster(share: float, radii: float, X: np.ndarray, y: np.ndarray) -> Data:
    """Turn the first rows of each data set into a tight cluster of events, on the side of the non-events.

    Args:
        share: The share of the rows that go into the cluster.
        radii: The cluster's Mahalanobis distance from the centre of the data, in multiples of the usual cut-off. That
            cut-off is the square root of the 97.5% quantile of χ².
        X: The covariates, (data sets, n, p).
        y: The labels, (data sets, n).
    """
    _, n, p = X.shape
    all_rows = X.reshape(-1, p)
    all_labels = y.ravel()
    centre = all_rows.mean(0)
    to_non_events = all_rows[all_labels == 0].mean(0) - all_rows[all_labels == 1].mean(0)
    length = np.sqrt(to_non_events @ np.linalg.solve(np.cov(all_rows.T), to_non_events))
    direction = to_non_events / length
    cluster_centre = centre + radii * np.sqrt(chdtri(p, 0.025)) * direction

    size = round(share * n)
    X = X.copy()
    y = y.copy()
    X[:, :size] = cluster_centre + (X[:, :size] - centre) / 10  # The cluster has a tenth of the rows' spread.
    y[:, :size] = 1
    return X, y


CONTAMINATIONS: dict[str, Callable[[np.ndarray, np.ndarray], Data]] = {
    "none": lambda X, y: (X, y),
    "2% codes": _with_codes,
    "5% near": partial(_with_cluster, 0.05, 1.6),
    "15% far": partial(_with_cluster, 0.15, 4),
}


def _excess_brier(params: np.ndarray, design: Design, X: np.ndarray) -> np.ndarray:
    """Return by how many percent the Brier score of each rule exceeds that of the true rule.

    The Brier score is the expected squared difference between the label and its predicted probability. `params`
    (rules, COLUMNS + 1) holds the rules, and X (n, COLUMNS) the clean rows on which they are scored.
    """
    true_chances = expit(design.true_scores(X))
    predicted_chances = expit(params[:, :1] + params[:, 1:] @ X.T)
    excess = ((predicted_chances - true_chances) ** 2).mean(1)
    true_brier = (true_chances * (1 - true_chances)).mean()
    return 100 * excess / true_brier


def default_study(run: Run) -> None:
    """List the excess Brier scores of the default, ML, BY and WBY, trained on 500 rows of each design."""
    rng = run.rng()
    count = run.replications or 200
    clean_sets = {name: _draw(rng, design, count, 500) for name, design in DESIGNS.items()}
    test_rows = {name: design.draw(rng, 20_000) for name, design in DESIGNS.items()}
    settings = list(product(DESIGNS, CONTAMINATIONS))
    training_sets = [CONTAMINATIONS[outliers](*clean_sets[design]) for design, outliers in settings]
    X, y = map(np.stack, zip(*training_sets, strict=True))  # The first axis runs over the settings.
    params = {name: fit_all(getattr(jl, name)(), X, y, label=name) for name in ("robust", "ml", "by", "wby")}
    rows = []
    for index, (design, outliers) in enumerate(settings):
        excess = {name: _excess_brier(params[name][index], DESIGNS[design], test_rows[design]) for name in params}
        means = {name: np.nanmean(values) for name, values in excess.items()}
        failed = {f"{name} failed": int(np.isnan(values).sum()) for name, values in excess.items()}
        rows.append({"columns": design, "outliers": outliers, **means, **failed})
    run.table("default_study", rows)


def _keeps_most_of_the_cluster(estimator: jl.Estimator, X: Array, y: Array, in_cluster: Array) -> Array:
    kept = jl.fit(X, y, estimator).kept
    assert kept is not None
    return (kept * in_cluster).sum() > in_cluster.sum() / 2


def masking(run: Run) -> None:
    """List in what percentage of samples WBY and the default keep most of a far, tight cluster.

    The rows are normal, and the cluster lies at four times the usual cut-off. Such a cluster can mask itself: it pulls
    the robust scatter towards it until it does not look far.
    """
    rng = run.rng()
    count = run.replications or 40
    n = 1000
    rows = []
    for p in (2, 5, 10, 32):
        X = rng.normal(size=(count, n, p))
        y = logistic_labels(rng, 2 * X[..., 0])
        for name in ("wby", "robust"):
            is_masked = partial(_keeps_most_of_the_cluster, getattr(jl, name)())
            row: TableRow = {"columns": p, "estimator": name}
            for share in (0.03, 0.05, 0.1, 0.2):
                in_cluster = np.broadcast_to(np.arange(n) < n * share, y.shape)
                masked = replicate(is_masked, *_with_cluster(share, 4, X, y), in_cluster, label=name)
                row[f"{share:.0%}"] = 100 * masked.mean()
            rows.append(row)
    run.table("masking", rows)


def _fit_the_default(X: Array, y: Array) -> tuple[Array, Array, Array]:
    """Return the default's params, their standard errors, and the share of the rows that it drops."""
    fit = jl.fit(X, y)
    assert fit.leverage_weights is not None
    std_errors = jl.covariance(fit, X, y).diagonal() ** 0.5
    return fit.params, std_errors, (1 - fit.leverage_weights).mean()


def default_coverage(run: Run) -> None:
    """List how often the default's 95% Wald intervals hold the truth: the least and the most over the coefficients."""
    rng = run.rng()
    rows = []
    for n, usual_count in ((200, 4000), (20_000, 2000)):
        count = run.replications or usual_count
        for name, design in DESIGNS.items():
            if design.misspecified:  # It has no true coefficients to cover.
                continue
            params, std_errors, dropped = replicate(_fit_the_default, *_draw(rng, design, count, n), label=name)
            covers = np.abs(params - design.params) < ndtri(0.975) * std_errors  # A failed fit covers nothing.
            percentages = 100 * covers.mean(0)
            rows.append(
                {
                    "n": n,
                    "columns": name,
                    "least": percentages.min(),
                    "most": percentages.max(),
                    "% dropped": 100 * np.nanmean(dropped),
                    "failed": int(np.isnan(dropped).sum()),
                }
            )
    run.table("default_coverage", rows)
