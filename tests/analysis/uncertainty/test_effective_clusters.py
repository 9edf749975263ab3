"""Tests that inference with clusters takes its degrees of freedom from the clusters that inform each coefficient."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from scipy.stats import f
from support import close

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("regress")


def sites(seed=0, count=20, treated=6, shared=0):
    rng = np.random.default_rng(seed)
    site = rng.integers(0, count, 240)
    frame = pd.DataFrame({"site": site, "x": rng.normal(size=240), "t": 1 * (site < treated)})
    return frame.assign(y=1 * (frame.x + shared * rng.normal(size=count)[site] + rng.logistic(size=240) > 0))


def ml(formula, frame, cluster="site", **options):
    return jl.regress(formula, frame, jl.ml(), cluster=cluster, **options)


def dense_df(frame, params, contrasts):
    """The same degrees of freedom from the matrix that takes the rows' noise to their residuals."""
    Z = np.column_stack([np.ones(len(frame)), frame.x, frame.t])
    U = Z * np.sqrt(expit(Z @ params) * expit(-Z @ params))[:, None]
    influence = U @ np.linalg.solve(U.T @ U, contrasts.T)
    members = frame.site.to_numpy() == np.unique(frame.site)[:, None]
    totals = np.einsum("gi,is,ij->gsj", members, influence, np.eye(len(U)) - U @ np.linalg.pinv(U))
    pairs = members.T @ members & ~np.eye(len(U), dtype=bool)
    residuals = frame.y.to_numpy() - expit(Z @ params)
    spreads = U[:, 0]
    correlation = max(residuals @ pairs @ residuals / (spreads @ pairs @ spreads), 0)
    root = np.linalg.cholesky(np.eye(len(U)) + correlation * pairs)
    totals = totals @ root
    influence = root.T @ influence
    expected = np.einsum("gsj,gtj->st", totals, totals)
    count, q = totals.shape[:2]
    totals = np.einsum("st,gtj->gsj", np.linalg.inv(np.linalg.cholesky(expected)), totals)
    forms = np.einsum("gsi,gtj->stij", totals, totals)  # Each entry of the variance is a quadratic form in the noise.
    noise = (forms * (forms + forms.mT)).sum()
    seen = np.trace(np.linalg.solve(influence.T @ influence, expected)) / q * count / (count - 1)
    return min(1 / (noise / (q * q + q) - np.log(min(seen, 1)) / (1.7 * q + 1)), count - 1)


@pytest.mark.parametrize(("count", "treated", "tolerance"), [(20, 2, 1e-8), (20, 6, 1e-8), (60, 4, 0.1)])
def test_the_degrees_of_freedom_are_those_of_the_dense_formula(count, treated, tolerance):
    frame = sites(1, count, treated, shared=1.5)
    result = ml("y ~ x + t", frame)
    want = [dense_df(frame, result.params.to_numpy(), row[None]) for row in np.eye(3)]
    close(result.tidy().df.t / want[2], 1, tolerance)
    close(1 / result.tidy().df, 1 / np.array(want), tolerance / 10)
    test = result.wald_test("x", "t")
    df = dense_df(frame, result.params.to_numpy(), np.eye(3)[1:])
    close(test.p_value, f.sf(test.statistic * (df - 1) / (2 * df), 2, df - 1), tolerance / 10)


def test_equal_clusters_keep_all_their_degrees_of_freedom():
    frame = sites().assign(site=np.arange(240) % 60, x=np.arange(240) // 60)
    close(ml("y ~ x", frame).tidy().df, [59, 59], 1e-8)


def test_a_treatment_in_two_clusters_holds_its_level():
    frames = (sites(seed, treated=2) for seed in range(200))
    assert np.mean([ml("y ~ x + t", frame).tidy().p_value.t < 0.05 for frame in frames]) < 0.08


def test_a_coefficient_that_rests_on_one_cluster_has_no_test():
    result = ml("y ~ x + t", sites(treated=1))
    for table in (result.tidy(), result.tidy(interval="profile"), result.marginal_effects()):
        assert table.loc["t", ["z", "p_value", "lower", "upper"]].isna().all() and table.loc["x"].notna().all()
    assert np.isnan([result.wald_test("t").p_value, result.objective_test("t", "x").p_value]).all()
    assert result.predict(pd.DataFrame({"x": 0, "t": [0, 1]})).lower.isna().tolist() == [False, True]
    text = str(result.summary())
    assert "t: each rests on a single cluster" in text and " z " not in text and "nan" not in text
    with pytest.raises(jl.FitError, match="one cluster"):
        jl.fragility(jl.ml(), jl.Sample(result.sample.X, sites().y, cluster=sites().site), 2, flip="significance")


def test_other_tables_leave_out_what_rests_on_one_cluster():
    assert ml("y ~ x + t", sites(treated=1)).bootstrap(50).table.lower.isna().tolist() == [False, False, True]
    assert ml("y ~ x + C(site)", sites(count=8)).wald_table().p_value.isna().tolist() == [False, True]


def test_clusters_may_be_pairs_of_columns_or_long_numbers():
    frame = sites()
    frame = frame.assign(site=frame.site.astype("Int64").mask(frame.index == 3))
    want = ml("y ~ x", frame).tidy()
    pairs = frame.assign(stratum=frame.site // 2, unit=frame.site % 2)
    close(ml("y ~ x", pairs, ["stratum", "unit"]).tidy(), want, 1e-10)
    long = frame.assign(site=frame.site + 10**17)
    close(ml("y ~ x", long).tidy(), want, 1e-10)
    close(ml("y ~ x", pl.from_pandas(long), pl.from_pandas(long)["site"]).tidy(), want, 1e-10)
