"""Tests of a regression's measures of fit, its calibration table, its influential rows and its warnings."""

import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import close
from survey import FRAME, R, measures, ml

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("regress")


def test_measures_of_fit_are_rs():
    result = ml()
    close(measures(result), R["measures"], 1e-10)
    close(result.pseudo_r2, 1 - R["measures"][1] / R["measures"][2], 1e-10)
    close(measures(ml("cbind(s, n - s) ~ x + g + offset(z / 4)")), R["grouped_measures"], 1e-10)


def test_calibration_and_the_rows_that_matter_most():
    result = ml()
    table = result.calibration(4)
    chances = result.predict().probability
    close(
        table[["predicted", "observed"]],
        pd.concat([chances, FRAME.y], axis=1).groupby(pd.qcut(chances, 4), observed=True).mean(),
        1e-12,
    )
    assert (table["count"] == 60).all() and len(ml("y ~ g").calibration()) == 3
    close(result.plot_calibration(4, ax=Figure().subplots()).lines[-1].get_ydata(), table.observed, 0)
    row = result.influential_rows(1).iloc[0]
    moved = (ml(frame=FRAME.drop(row.name)).params - result.params) / result.std_errors
    close(row["shift"], moved[row.coefficient], 0.01)
    assert moved.abs().idxmax() == row.coefficient
    result = ml("s ~ x + z", trials="n")
    row = result.influential_rows(1).iloc[0]
    moved = (ml("s ~ x + z", FRAME.drop(row.name), trials="n").params - result.params) / result.std_errors
    close(row["shift"], moved[row.coefficient], 0.01)


def test_a_warning_points_to_the_users_line():
    with pytest.warns(jl.RejectionWarning) as caught:
        jl.regress("y ~ x + z", FRAME, jl.wml(cutoff=0.6))
    assert caught[0].filename == __file__
