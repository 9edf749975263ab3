"""Tests that the rows which `fragility` removes overturn the conclusion, and that each of them is needed."""

import numpy as np
import pandas as pd
import pytest
from support import logistic_data

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("research")


@pytest.mark.parametrize(
    ("flip", "cluster"), [("sign", None), ("significance", None), ("significance", np.arange(120) % 10)]
)
def test_fragility_is_confirmed_by_a_refit(flip, cluster):
    X, y = logistic_data()
    found = jl.fragility(jl.ml(), jl.Sample(X, y, cluster=cluster), 2, flip=flip)

    def statistic(kept):
        frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
        row = jl.regress("y ~ a + b", frame, jl.ml(), weights=kept, cluster=cluster).tidy().loc["b"]
        return row.estimate if flip == "sign" else row.upper

    assert found.flipped and 0 < found.count == found.removed.sum() < 20
    assert statistic(np.ones(120)) * statistic(~found.removed) < 0
    restored = [statistic(~found.removed | (np.arange(120) == row)) for row in np.flatnonzero(found.removed)]
    assert (np.array(restored) * statistic(np.ones(120)) > 0).all()
