"""Tests that the experiments reproduce the papers' printed numbers, when they run at a small size."""

import jax
import numpy as np
import pandas as pd
import pytest
from support import DATA, close, newton_in_numpy

import jaxlogit as jl
from experiments import table1
from experiments.__main__ import main
from experiments.benchmark import gradients
from experiments.benchmark.timing import Missing, data, in_glum
from experiments.common import Run


def test_table1_agrees_with_an_independent_simulation(tmp_path):
    table1.simulate(Run(tmp_path, replications=100), "table1", table1.printed_rules)
    table = pd.read_csv(tmp_path / "table1.csv").merge(
        pd.read_csv(DATA / "table1.csv"), on=["scheme", "outliers", "rule", "fit"]
    )
    assert len(table) == 60 and table.failed.sum() <= 2
    assert (np.abs(table.error_x - table.error_y) < 4 * table.sd / 10 + 0.1).all()


def test_the_robust_rules_of_table1_are_the_named_estimators():
    X, y, weights = (part[0] for part in table1.draw(np.random.default_rng(0), table1.SCHEMES[0], 2, 1))
    with jax.enable_x64(True):
        rules = jax.device_get(jax.jit(table1.printed_rules)(X, y, weights))
    close(rules["logistic", "robust"], jl.fit(X, y, jl.ml(leverage=jl.leverage(centres="own"))).params, 1e-8)
    close(rules["linear", "robust"], jl.fit(X, y, jl.robust_lda()).params, 1e-8)


@pytest.mark.xdist_group("scatter")
def test_the_leukemia_figures(tmp_path):
    main(["leukemia", "--out", str(tmp_path)])
    table = pd.read_csv(tmp_path / "leukemia.csv", index_col="quantity").ours
    close(table["Trimming value"], 69.735, 1e-5)
    names = ["ML", "Simplified: counts set to 0", "Method 1: rows dropped", "CUBIF with R's standard error"]
    close(table[[f"p, {name}" for name in names]], [0.08814, 0.07922, 0.08213, 0.08212], 2e-4)


@pytest.mark.xdist_group("diagnose")
def test_figures_4_to_6(tmp_path):
    main(["figure4", "figure5", "figure6", "--out", str(tmp_path)])
    wrong = pd.read_csv(tmp_path / "figure5.csv", index_col="s")
    assert wrong.ML.max() >= 17 and wrong.WML.max() <= 9
    close(pd.read_csv(tmp_path / "figure6.csv")["row 40"][1:], [1.33, 3.60, 7.67], 2e-3)
    assert len(list(tmp_path.glob("*.png"))) == 3


@pytest.mark.xdist_group("default study")
def test_the_default_holds_in_every_setting_of_its_study(tmp_path):
    main(["default_study", "--replications", "10", "--out", str(tmp_path)])
    table = pd.read_csv(tmp_path / "default_study.csv")
    assert not table["robust failed"].any()
    assert table.robust.mean() < 3 and table.ml.mean() > 10
    assert (table.robust - table.ml)[table.outliers == "none"].max() < 0.5


@pytest.mark.xdist_group("class populations")
def test_the_mean_influence_at_three_classes_predicts_simulated_error_rates(tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.classes.ESTIMATORS", {"ML": jl.ml()})
    main(["class_surfaces", "class_errors", "--replications", "1000", "--out", str(tmp_path)])
    table = pd.read_csv(tmp_path / "class_errors.csv")
    assert len(table) == 2 and (np.abs(table.predicted - table.simulated) < 3 * table["std error"]).all()
    assert (tmp_path / "classes.png").stat().st_size > 10_000


def test_glum_is_named_as_missing_without_its_environment(monkeypatch):
    monkeypatch.delenv("GLUM_PYTHON", raising=False)
    with pytest.raises(Missing, match="GLUM_PYTHON"):
        in_glum(*data(20, 2), alpha=0)()


def test_the_benchmarks_gradients_match_differences_of_refits():
    X, y = data(160, 2)
    arrays = X[:120], y[:120], X[120:], y[120:]

    def validation_loss(ridge):
        scores = np.column_stack([np.ones(40), X[120:]]) @ newton_in_numpy(X[:120], y[:120], ridge=ridge)
        return (np.logaddexp(0, scores) - y[120:] * scores).mean()

    ridges = 0.01 * np.exp(0.02 * np.arange(20))
    want = [(validation_loss(ridge + 1e-6) - validation_loss(ridge - 1e-6)) / 2e-6 for ridge in ridges]
    for name in ("ml", "from_objective"):
        with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
            close(gradients.training_loop(gradients.FITTERS[name], np.float64(0.01), arrays), want, 1e-6)
