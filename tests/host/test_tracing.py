"""Tests that a fit with a similar number of rows, or with other constants, reuses the compiled program."""

import jax
import numpy as np
import pytest
from support import grouped, logistic_data, traces

import jaxlogit as jl


@pytest.mark.parametrize("name", grouped("ml", "wby"))
def test_a_nearby_n_and_other_constants_trace_nothing(name):
    estimators = [jl.ml(), jl.ml()] if name == "ml" else [jl.wby(), jl.wby(1, cutoff=0.99, breakdown=np.float64(0.4))]
    jl.fit(*logistic_data(n=200), estimators[0])
    X, y = logistic_data(n=187)
    with traces() as events:
        jl.fit(X, np.where(y, "a", "b"), estimators[1], weights=np.full(187, 2))
    assert not events


def test_the_count_of_traces_sees_a_new_function():
    with traces() as events:
        jax.jit(lambda x: x + 1)(1.0)
    assert events


@pytest.mark.xdist_group("wby")
def test_estimators_with_one_leverage_rule_share_the_program_of_its_scatter():
    X, y = logistic_data()
    jl.fit(X, y, jl.wby())
    with traces() as events:
        jl.fit(X, y, jl.wml(ridge=[0.1, 0.2]))
    names = [event["fun_name"] for event in events]
    assert any("fit_at" in name for name in names)
    assert not any("search_head" in name for name in names)
