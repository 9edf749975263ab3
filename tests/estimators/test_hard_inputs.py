"""Tests on data that break other tools: a fit has the right coefficients, or an error that names the cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import DATA, close, grouped, reference

import jaxlogit as jl
from jaxlogit.analysis.fits.fitting import fit_in_shared_shape

CASES = reference("hard")
WORDS = {
    "separation": "separated",
    "collinearity": "collinear",
    "constant column": "constant",
    "negative weight": "negative",
}
pytestmark = pytest.mark.filterwarnings("ignore::jaxlogit.RejectionWarning")


def load(kind):
    table = pd.read_csv(DATA / "hard" / f"{kind}.csv")
    return table.filter(regex="^x"), table["y"], table.get("weight")


def fitted(kind, estimator):
    """The few cases of other shapes share one more program, through absent rows and columns."""
    X, y, weights = load(kind)
    if len(X) <= 256 and X.shape[1] == 2:
        return jl.fit(X, y, estimator, weights=weights)
    index = pd.RangeIndex(2048)
    weights = pd.Series(1 if weights is None else weights, X.index).reindex(index, fill_value=0)
    return fit_in_shared_shape(estimator, jl.Sample(X.reindex(index), y.reindex(index, fill_value=0), weights=weights))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        pytest.param(kind, name, marks=pytest.mark.xdist_group(name))
        for kind, case in CASES.items()
        for name in case["expected"]
    ],
)
def test_outcome(kind, name):
    estimator = getattr(jl, name)()
    want = CASES[kind]["expected"][name]
    if "coef" in want:
        error = fitted(kind, estimator).params - want["coef"]
        assert (np.abs(error) <= 10 * np.array(want["atol"])).all()
        return
    with pytest.raises(jl.FitError, match=WORDS.get(want["cause"], want["cause"])) as raised:
        fitted(kind, estimator)
    assert all(str(detail) in str(raised.value) for detail in want["columns"] + want["rows"])


@pytest.mark.xdist_group("robust")
@pytest.mark.parametrize(
    "kind",
    [k for k, case in CASES.items() if case["outliers"] and "coef" in case["expected"].get("wby", {})],
)
def test_the_default_rejects_the_outliers_and_little_else(kind):
    kept = fitted(kind, jl.robust()).kept[: len(load(kind)[1])]
    assert not kept[CASES[kind]["outliers"]].any()
    assert np.delete(kept, CASES[kind]["outliers"]).mean() > 0.85


@pytest.mark.xdist_group("robust")
def test_a_small_distant_class_is_kept():
    y = load("minority_rejected")[1]
    assert fitted("minority_rejected", jl.robust()).kept[np.flatnonzero(y)].mean() > 0.8


@pytest.mark.parametrize("name", grouped("ml", "by"))
def test_derivatives_at_a_zero_fit_and_a_saturated_row(name):
    def params(weight, row, X, y):
        return jl.fit(X, y, getattr(jl, name)(), weights=jnp.ones(len(y)).at[row].set(weight)).params

    second = jax.jit(jax.jacrev(lambda *args: (jax.jacrev(params)(*args),) * 2, has_aux=True))
    for kind in ("derivative_at_zero", "derivative_saturated"):
        want = CASES[kind]["expected"][name]["weight_derivatives"]
        X, y, _ = load(kind)
        with jax.enable_x64(True), jax.debug_nans(True):
            close(second(1.0, want["row"], X.to_numpy(), y.to_numpy()), [want["second"], want["first"]], 1e-9)


@pytest.mark.xdist_group("firth")
def test_firth_and_ridge_fit_separated_data():
    X, y, _ = load("sep_complete")
    Z = np.column_stack([np.ones(len(y)), X])
    fit = jl.fit(X, y, jl.firth())
    mu = fit.predict_proba(X)
    information = (Z.T * mu * (1 - mu)) @ Z
    hat = mu * (1 - mu) * (Z * np.linalg.solve(information, Z.T).T).sum(1)
    close(Z.T @ (y - mu + hat * (0.5 - mu)), np.zeros(3), 1e-9)
    close(jl.covariance(fit, X, y), np.linalg.inv(information), 1e-8)
    assert (jl.fit(X, y, jl.ml(ridge=1e-4)).predict(X) == y).all()


@pytest.mark.parametrize("name", grouped("ml", "by", "robust", "firth", "mqle"))
def test_a_cell_of_1e12_on_the_right_side_changes_nothing(name):
    X, y, _ = load("good_leverage_large")
    X = X.mask(X.abs() > 1e5, X * 1e6)
    estimator = getattr(jl, name)()
    if name != "firth":  # Firth's penalty itself rewards leverage.
        close(jl.fit(X, y, estimator).params, jl.fit(X.drop(11), y.drop(11), estimator).params, 1e-8)
    assert np.isfinite(jl.fit(X, y, estimator).params).all()


def test_a_steep_fit_in_float32_is_not_blamed_on_separation():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 2))
    x[:40, 1] = -x[:40, 0] + 1e-3 * rng.normal(size=40)
    y = 1000 * x.sum(1) + rng.logistic(size=120) > 0
    assert jl.fit(x, y, jl.ml()).params[1] > 300
    with pytest.raises(jl.FitError, match="^The fit is too steep.*float32"):
        jl.fit(jnp.asarray(x), y, jl.ml())
