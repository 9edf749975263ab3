"""Tests that profile intervals end where their own test turns, also where the objective has several minima."""

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl

pytestmark = [
    pytest.mark.xdist_group("regress"),
    pytest.mark.filterwarnings("ignore:The objective has a lower minimum"),
]


def small_and_skewed(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.lognormal(0, 1.3, 40), rng.poisson(0.7, 40), rng.normal(size=40)])
    scores = (X - X.mean(0)) / X.std(0) @ rng.normal(0, 2, 3) - 1
    return pd.DataFrame(X, columns=list("abc")).assign(y=scores + rng.logistic(size=40) > 0)


def p_value(result, name, value):
    return result.objective_test(f"{name} = {value:.14f}").p_value


# In each of these samples, a refit's start decides which minimum it finds.
@pytest.mark.parametrize("seed", [11, 23, 128, 129, 176, 243, 335, 350, 903, 1257])
def test_the_defaults_ends_are_where_its_test_turns(seed):
    result = jl.regress("y ~ a + b + c", small_and_skewed(seed))
    for name, row in result.tidy(interval="profile").iterrows():
        for side, end in (-1, row.lower), (1, row.upper):
            if np.isfinite(end):
                assert p_value(result, name, end) == pytest.approx(0.05, abs=1e-5)
            else:
                assert p_value(result, name, row.estimate + side * 30 * row.std_error) > 0.05


def test_firths_ends_on_separated_data_are_where_its_test_turns():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(36, 10))).add_prefix("v")
    y = 2 * frame.iloc[:, :4].sum(axis=1) + rng.logistic(size=36) > 0
    result = jl.regress("y ~ " + " + ".join(frame), frame.assign(y=y), jl.firth())
    for name, row in result.tidy().iterrows():
        assert [p_value(result, name, end) for end in (row.lower, row.upper)] == pytest.approx([0.05, 0.05], abs=1e-5)
