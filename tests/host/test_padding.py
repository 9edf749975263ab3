"""Tests that formulas of different widths share a program, and that their padding changes no answer."""

import numpy as np
import pandas as pd
import pytest
from support import close, logistic_data, traces

import jaxlogit as jl
from jaxlogit.host import padding

pytestmark = pytest.mark.xdist_group("regress")


def frame_of(p, seed=0):
    X, y = logistic_data(seed, 150, p)
    X[:8, 0] = 5 + X[:8, 0] / 4
    y[:8] = 0
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(p)]).assign(y=y)


def test_formulas_of_other_widths_and_terms_compile_nothing():
    frame = frame_of(11).assign(group=list("abc") * 50)
    jl.regress("y ~ x0 + x1", frame).summary()
    with traces() as events:
        for formula in ("y ~ x0", "y ~ .", "y ~ x0 * group + I(x1**2)"):
            assert np.isfinite(jl.regress(formula, frame).summary().table.std_error).all()
    assert not events


@pytest.mark.parametrize("estimator", [jl.robust(), jl.ml(), jl.wml(), jl.ml(ridge=0.1)], ids=range(4))
def test_a_padded_fit_is_the_plain_one(estimator):
    for seed in range(4):
        frame = frame_of(2, seed)
        X = frame[["x0", "x1"]]
        y = frame.y
        padded = jl.regress("y ~ x0 + x1", frame, estimator).fit
        plain = jl.fit(X, y, estimator)
        assert padded.padded_width == 16 and (padded.kept == plain.kept).all()
        assert (padded.distance_columns == plain.distance_columns).all()
        close(padded.params, plain.params, 1e-9)
        close(jl.covariance(padded, X, y), jl.covariance(plain, X, y), 1e-8)
    if "scatter" in estimator.names:
        close(*(jl.covariance(each, X, y, stage="scatter") for each in (padded, plain)), 1e-6)


def test_a_padded_copy_is_whole_and_aligned():
    X = np.asfortranarray(logistic_data(n=10_001, p=5)[0])
    result = padding.padded(X, 10_240, fill=3)
    assert (result[:10_001] == X).all() and (result[10_001:] == 3).all() and result.ctypes.data % 64 == 0
