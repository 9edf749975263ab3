"""Tests that a picture shows the numbers that it should, and is refused where it would mislead."""

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from multinomial import class_data
from support import MODEL, close
from survey import FRAME, ml

import jaxlogit as jl
from jaxlogit import plot


@pytest.mark.xdist_group("research")
def test_the_curve_of_the_worst_error_rate():
    curve = jl.worst_case_curve(jl.ml(), MODEL, [-5, 0], [0, 4], [0, 0.05], starts=4)
    close(curve.value, [0.158655254, jl.worst_case(jl.ml(), MODEL, [-5, 0], [0, 4], eps=0.05, starts=4).value], 1e-9)
    (line,) = plot.worst_error_curve({"ML": jl.ml()}, MODEL, [-5, 0], [0, 4], [0, 0.05], starts=4).lines
    close(line.get_ydata(), curve.value, 1e-12)
    pyplot.close("all")


@pytest.mark.xdist_group("regress")
def test_pictures_that_would_ignore_trials_or_offsets_are_refused():
    with_offset = ml("y ~ x + z", offset=FRAME.w)
    for call in (ml("cbind(s, n - s) ~ x + z").diagnose, with_offset.diagnose):
        with pytest.raises(jl.FitError, match="use influential_rows"):
            call()
    with pytest.raises(jl.FitError, match="different offsets"):
        with_offset.plot_boundary(ax=Figure().subplots())
    lines = (ml("y ~ x + z", offset=shift).plot_boundary(ax=Figure().subplots()).lines[0] for shift in (0, 2))
    close(*(line.get_xy1() for line in lines), 1e-9)


@pytest.mark.xdist_group("classes")
def test_each_shaded_region_holds_the_rows_that_are_predicted_to_be_of_its_class():
    X, y = class_data()
    fit = jl.fit(X, y, jl.ml(), classes=3)
    ax = plot.decision_boundary(fit, X, y, ax=Figure().subplots())
    close([region.get_path().contains_points(X) for region in ax.patches], np.eye(3)[fit.predict(X)].T, 0)
    assert np.isnan(ax.lines[0].get_xdata()).sum() == 3  # One boundary for each pair of classes.
