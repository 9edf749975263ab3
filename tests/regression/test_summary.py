"""Tests that a regression's summary says what was fitted, and which rows were set aside."""

import numpy as np
import pytest
from survey import FRAME, FULL, ml

import jaxlogit as jl
from jaxlogit.estimators.penalty import Penalty

pytestmark = pytest.mark.xdist_group("regress")


def test_the_summary_names_a_detached_group_that_is_kept():
    group = FRAME.index < 30
    summary = jl.regress(FULL, FRAME.assign(z=np.where(group, 99, FRAME.x**2 / 100))).summary()
    assert "30 detached rows are kept" in summary.facts["Detached"]
    assert "z is detached from its other values: rows 0, 1, 2" in summary.facts["Detached"]
    assert "Detached" not in jl.regress(FULL, FRAME).summary().facts


def test_the_summary_says_what_was_fitted_and_what_its_likelihood_is():
    plain = ml().summary().facts
    robust = jl.regress(FULL, FRAME, jl.robust(cutoff=0.99), cluster="site").summary().facts
    assert (plain["Estimator"], robust["Estimator"]) == ("ml()", "robust(cutoff=0.99)")
    assert "need not maximise" in robust["Fit"] and "need not maximise" not in plain["Fit"]
    assert "over 40 clusters" in robust["Inference"]
    assert repr(jl.by(1, leverage=jl.leverage(jl.box(2)))) == "by(1, leverage=leverage(box(2)))"
    assert "ridge=0.5" in repr(jl.ml().with_penalty(Penalty(0.5)))


def test_the_summary_counts_rejected_rows_and_describes_trials_and_a_ridge():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index == 0, 999), y=FRAME.y.mask(FRAME.index == 0, 0))
    facts = jl.regress(FULL, frame, sampling_weights="w").summary().facts
    assert facts["Rejected"].startswith("1 with label 0, 0 with label 1") and "Penalty" not in facts
    grouped = ml("cbind(s, n - s) ~ x + g")
    dispersion = (grouped.residuals("pearson") ** 2).sum() / (240 - 4)
    assert f"dispersion is {dispersion:.3g}" in grouped.summary().facts["Trials"]
    assert "shrinks" in jl.regress(FULL, FRAME, jl.ml(ridge=0.01)).summary().facts["Penalty"]
