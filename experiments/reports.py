"""Whether the tests and intervals of a report hold their levels."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

import jaxlogit as jl

from .common import Run

ESTIMATORS = {"ml": jl.ml(), "robust": jl.robust()}
ROWS = 480
SLOPE = 1.0  # Of x. The variables z and g have no effect.


class SettingRecord(NamedTuple):
    clusters: int | None = None
    flipped: float = 0  # The share of the labels.
    intercept: float = -0.5
    separation: float = 0  # Two groups of rows lie this far apart in x, and z varies in the upper one only.


SETTINGS = {
    "independent rows": SettingRecord(),
    "5% of labels flipped": SettingRecord(flipped=0.05),
    "rare events": SettingRecord(intercept=-3.5),
    "well-separated classes": SettingRecord(separation=8),
    "20 clusters": SettingRecord(clusters=20),
    "40 clusters": SettingRecord(clusters=40),
    "120 clusters": SettingRecord(clusters=120),
}


def _frame(rng: np.random.Generator, setting: SettingRecord) -> pd.DataFrame:
    """Rows of a cluster often share their x, their z or their noise. The model still holds for each row."""
    site = np.arange(ROWS) % (setting.clusters or ROWS)

    def shared(draw: Callable[..., Any]) -> np.ndarray:
        return np.where(rng.random(ROWS) < 0.6, draw(ROWS)[site], draw(ROWS))

    x = shared(rng.standard_normal)
    z = shared(rng.standard_normal)
    noise = shared(lambda n: rng.logistic(size=n))
    if setting.separation:
        upper = rng.random(ROWS) < 0.5
        x = 2 * x + setting.separation * (upper - 0.5)
        z = upper * z
    y = (setting.intercept + SLOPE * x + noise > 0) != (rng.random(ROWS) < setting.flipped)
    return pd.DataFrame({"x": x, "z": z, "g": rng.choice(list("abc"), ROWS), "site": site, "y": y})


def _outcome(estimator: jl.Estimator, frame: pd.DataFrame, clustered: bool) -> dict[str, bool]:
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
    """Percentages for 5% tests of coefficients that are zero, and for the 95% interval of the slope."""
    rows = []
    for label, setting in SETTINGS.items():
        rng = run.rng()
        frames = [_frame(rng, setting) for _ in range(run.replications or 2000)]
        for name, estimator in ESTIMATORS.items():
            with warnings.catch_warnings(action="ignore", category=jl.RejectionWarning):
                outcomes = [
                    _outcome(estimator, frame, bool(setting.clusters))
                    for frame in tqdm(frames, name, leave=False, disable=None)
                ]
            rows.append({"setting": label, "estimator": name, **(100 * pd.DataFrame(outcomes, dtype=float).mean())})
    run.table("levels", rows)
