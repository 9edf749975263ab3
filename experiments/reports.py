"""A simulation of whether the tests and intervals of `jaxlogit.regress` hold their nominal levels.

Each data set is fitted with the formula y ~ x + z + g, in which only x has an effect. So a 5% test of z, or of z and
the factor g, should reject in 5% of the data sets, and the 95% interval for x should cover its slope in 95%.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

import jaxlogit as jl

from .common import Run

ESTIMATORS = {"ml": jl.ml(), "robust": jl.robust()}
ROWS = 480
SLOPE = 1.0  # Of x. The variables z and g have no effect.
_CHANCE_OF_SHARING = 0.6  # That a row takes its cluster's value of a variable, and not one of its own.


class Setting(NamedTuple):
    """How the data sets of one row of the table are drawn.

    Attributes:
        clusters: The number of clusters, or None for independent rows.
        flipped: The share of the labels that are flipped at random.
        intercept: The true intercept.
        separation: If this is not zero, two groups of rows lie this far apart in x, and z varies in the upper one only.
    """

    clusters: int | None = None
    flipped: float = 0
    intercept: float = -0.5
    separation: float = 0


SETTINGS = {
    "independent rows": Setting(),
    "5% of labels flipped": Setting(flipped=0.05),
    "rare events": Setting(intercept=-3.5),
    "well-separated classes": Setting(separation=8),
    "20 clusters": Setting(clusters=20),
    "40 clusters": Setting(clusters=40),
    "120 clusters": Setting(clusters=120),
}


def _draw_frame(rng: np.random.Generator, setting: Setting) -> pd.DataFrame:
    """Draw one data set, whose column `site` numbers the clusters.

    Rows of a cluster often share their x, their z or their noise. That leaves each row's own distribution as it is.
    """
    site = np.arange(ROWS) % (setting.clusters or ROWS)

    def partly_shared(draw: Callable[[int], np.ndarray]) -> np.ndarray:
        shares = rng.random(ROWS) < _CHANCE_OF_SHARING
        cluster_values = draw(ROWS)[site]
        own_values = draw(ROWS)
        return np.where(shares, cluster_values, own_values)

    x = partly_shared(rng.standard_normal)
    z = partly_shared(rng.standard_normal)
    noise = partly_shared(lambda n: rng.logistic(size=n))
    if setting.separation:
        upper = rng.random(ROWS) < 0.5
        x = 2 * x + setting.separation * (upper - 0.5)
        z = upper * z
    true_labels = setting.intercept + SLOPE * x + noise > 0
    flipped = rng.random(ROWS) < setting.flipped
    g = rng.choice(list("abc"), ROWS)
    return pd.DataFrame({"x": x, "z": z, "g": g, "site": site, "y": true_labels != flipped})


def _outcome(estimator: jl.Estimator, frame: pd.DataFrame, clustered: bool) -> dict[str, bool]:
    """Fit one data set, and say what its tests and its interval do. If there is no fit, say only that."""
    try:
        result = jl.regress("y ~ x + z + g", frame, estimator, cluster="site" if clustered else None)
    except jl.FitError:  # A level of g can be without events.
        return {"no fit": True}
    slope = result.tidy().loc["x"]
    return {
        "wald test rejects": result.wald_test("z").p_value < 0.05,
        "objective test rejects": result.objective_test("z", "g").p_value < 0.05,
        "interval covers": slope.lower < SLOPE < slope.upper,
        "no fit": False,
    }


def levels(run: Run) -> None:
    """List in what percentage of the fits the tests reject and the interval covers, and how often there is no fit."""
    rows = []
    for label, setting in SETTINGS.items():
        rng = run.rng()
        frames = [_draw_frame(rng, setting) for _ in range(run.replications or 2000)]
        for name, estimator in ESTIMATORS.items():
            with warnings.catch_warnings(action="ignore", category=jl.RejectionWarning):
                outcomes = [
                    _outcome(estimator, frame, clustered=bool(setting.clusters))
                    for frame in tqdm(frames, name, leave=False, disable=None)
                ]
            percentages = 100 * pd.DataFrame(outcomes, dtype=float).mean()
            rows.append({"setting": label, "estimator": name, **percentages})
    run.table("levels", rows)
