"""Tests of the delta method against gradients that are worked out on paper."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import close
from survey import ml

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("regress")


def test_the_delta_method():
    result = ml()
    table = result.delta_method(
        lambda b: {"x50": -b["Intercept"] / b["x"], "odds": jnp.exp(jnp.array([b["x"], b["z"]]))}
    )
    a, b = result.params[["Intercept", "x"]]
    covariance = result.covariance().loc[["Intercept", "x"], ["Intercept", "x"]]
    slopes = np.array([-1 / b, a / b**2])
    assert table.index.tolist() == ["x50", "odds[0]", "odds[1]"] and table.columns.equals(result.tidy().columns)
    close(table.loc["x50", ["estimate", "std_error"]], [-a / b, np.sqrt(slopes @ covariance @ slopes)], 1e-10)
    close(table.std_error["odds[1]"], np.exp(result.params.z) * result.std_errors.z, 1e-10)
    with pytest.raises(jl.FitError, match="jax.numpy"):
        result.delta_method(lambda b: np.exp(b["x"]))
    with pytest.raises(jl.FitError, match="no coefficient 'q'"):
        result.delta_method(lambda b: b["q"])
