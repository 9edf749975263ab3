"""Tests of `diagnose`, which flags the rows that have a large influence on the error rate."""

import numpy as np
import pytest
from support import close, reference

import jaxlogit as jl

pytestmark = pytest.mark.filterwarnings("ignore::jaxlogit.RejectionWarning")

REFERENCE = reference("papers")
DATA = {"vaso": jl.datasets.vaso(), "leuk": jl.datasets.leukemia()}


@pytest.mark.xdist_group("diagnose")
def test_the_diagnostic_of_figure_6():
    X, y = DATA["vaso"]
    diagnosis = jl.diagnose(X, y)
    close(diagnosis.d, REFERENCE["diagnostic"]["clean"], 2e-3)
    assert np.flatnonzero(diagnosis.flagged).tolist() == [28, 30]
    close(jl.diagnose(np.vstack([X, [7, 7]]), np.append(y, 0)).d, REFERENCE["diagnostic"]["s=7"], 2e-3)


@pytest.mark.xdist_group("diagnose")
def test_the_diagnostic_leaves_out_dummies_and_says_so():
    X, y = DATA["vaso"]
    dummy = np.arange(39) % 3 == 0
    with pytest.warns(UserWarning, match=r"cannot describe the columns X\[:, 0\]"):
        diagnosis = jl.diagnose(np.column_stack([dummy, X]), y)
    assert diagnosis.columns.tolist() == [False, True, True]
    close(diagnosis.d, jl.diagnose(X, y).d, 1e-12)
    with pytest.raises(jl.FitError, match="No column is continuous"):
        jl.diagnose(np.column_stack([dummy, ~dummy]), y)


@pytest.mark.xdist_group("diagnose")
def test_the_diagnostic_flags_five_percent_at_the_model():
    shares = [
        jl.diagnose(*jl.NormalModel.canonical(2, 2.0, 0.5).sample(250, seed)).flagged.mean() for seed in range(12)
    ]
    assert 0.035 < np.mean(shares) < 0.075
