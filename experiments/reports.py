"""Whether the tests and intervals of a report hold their levels."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

import jaxlogit as jl

from .common import Run

ESTIMATORS = {"ml": jl.ml(), "robust": jl.robust()}
ROWS = 480
SLOPE = 1.0  # Of x. The variables z and g have no effect.
# The number of clusters, and the share of the labels that are flipped.
SETTINGS = {
    "independent rows": (None, 0),
    "5% of labels flipped": (None, 0.05),
    "20 clusters": (20, 0),
    "40 clusters": (40, 0),
    "120 clusters": (120, 0),
}


def _frame(rng: np.random.Generator, clusters: int | None, flipped: float) -> pd.DataFrame:
    """Rows of a cluster often share their x, their z or their noise. The model still holds for each row."""
    site = np.arange(ROWS) % (clusters or ROWS)

    def shared(draw: Callable[..., Any]) -> np.ndarray:
        return np.where(rng.random(ROWS) < 0.6, draw(ROWS)[site], draw(ROWS))

    x, z, noise = (shared(draw) for draw in (rng.standard_normal, rng.standard_normal, lambda n: rng.logistic(size=n)))
    y = (SLOPE * x - 0.5 + noise > 0) != (rng.random(ROWS) < flipped)
    return pd.DataFrame({"x": x, "z": z, "g": rng.choice(list("abc"), ROWS), "site": site, "y": y})


def _outcome(estimator: jl.Estimator, frame: pd.DataFrame, clustered: bool) -> dict[str, bool]:
    result = jl.regress("y ~ x + z + g", frame, estimator, cluster="site" if clustered else None)
    slope = result.tidy().loc["x"]
    return {
        "test rejects": result.objective_test("z", "g").p_value < 0.05,
        "interval covers": slope.lower < SLOPE < slope.upper,
    }


def levels(run: Run) -> None:
    """Percentages for the 5% objective test of three null coefficients, and for the 95% interval of the slope."""
    rng, rows = run.rng(), []
    for setting, (clusters, flipped) in SETTINGS.items():
        frames = [_frame(rng, clusters, flipped) for _ in range(run.replications or 2000)]
        for name, estimator in ESTIMATORS.items():
            with warnings.catch_warnings(action="ignore", category=jl.RejectionWarning):
                outcomes = [
                    _outcome(estimator, frame, bool(clusters))
                    for frame in tqdm(frames, name, leave=False, disable=None)
                ]
            rows.append({"setting": setting, "estimator": name, **(100 * pd.DataFrame(outcomes).mean())})
    run.table("levels", rows)
