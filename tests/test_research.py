"""Efficiency, tuning, worst cases and deleted rows."""

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from support import MODEL, close, logistic_data, reference

import jaxlogit as jl
from jaxlogit import plot

REFERENCE = reference("population")["p2"]
pytestmark = pytest.mark.xdist_group("research")


@pytest.mark.parametrize("name", ["by", "wml"])
def test_efficiency(name):
    found, want = jl.efficiency(getattr(jl, name)(), MODEL), REFERENCE[name]
    close([found.relative, found.mean_if2], [want["efficiency_vs_ML"], want["E_IF2"]], 1e-7)
    close(found.covariance, want["asymptotic_covariance"], 1e-7)
    assert found.excess_error(100) == found.mean_if2 / 200


def test_efrons_table():
    models = (jl.NormalModel.canonical(2, delta) for delta in np.arange(0.5, 4.1, 0.5))
    found = [jl.efficiency(jl.ml(), model, against=jl.lda()).relative for model in models]
    close(found, [1.000, 0.995, 0.968, 0.899, 0.786, 0.641, 0.486, 0.343], 6e-4)


def test_the_asymptotic_covariance_of_a_general_model():
    model = jl.NormalModel([1.0, -2.0], [2.0, 0.0], [[2.0, 0.9], [0.9, 3.0]], 0.3)
    close(jl.efficiency(jl.ml(), model).covariance, jl.efficiency(jl.ml(), model, draws=100_000).covariance, 0.03)


def test_the_curve_of_the_worst_error_rate():
    curve = jl.worst_case_curve(jl.ml(), MODEL, [-5, 0], [0, 4], [0, 0.05], starts=4)
    close(curve.value, [0.158655254, jl.worst_case(jl.ml(), MODEL, [-5, 0], [0, 4], eps=0.05, starts=4).value], 1e-9)
    (line,) = plot.worst_error_curve({"ML": jl.ml()}, MODEL, [-5, 0], [0, 4], [0, 0.05], starts=4).lines
    close(line.get_ydata(), curve.value, 1e-12)
    pyplot.close("all")


def test_tuning_reaches_its_target_or_says_so():
    c = jl.tune(jl.by, MODEL, 0.97, start=3.0)
    close(jl.efficiency(jl.by(c), MODEL).relative, 0.97, 1e-9)
    with pytest.raises(jl.FitError, match="reaches the target"):
        jl.tune(jl.by, MODEL, 1.5, start=3.0)


def test_by_is_unbounded_along_the_boundary():
    near, far = (jl.worst_case(jl.by(), MODEL, -size, size) for size in (10, 40))
    assert far.value > 14 * near.value and abs(far.x[0]) < 2 and abs(far.x[1]) > 39.9


def test_the_worst_case_of_wml_lies_on_its_cutoff_and_moves_with_it():
    def worst(cutoff, size):
        return jl.worst_case(jl.wml(cutoff=cutoff), MODEL, -size, size).value

    def on_the_ellipse(cutoff):  # The pooled S-functional at this model is diag(2.0948, 0.98212).
        angles, radius = np.linspace(0, np.pi, 256), np.sqrt(-2 * np.log(1 - cutoff)) * (1 - 1e-4)
        x = radius * np.column_stack([np.sqrt(2.0948) * np.cos(angles), np.sqrt(0.98212) * np.sin(angles)])
        return jl.closed_form.error_rate_if2(jl.wml(cutoff=cutoff), MODEL, x, 1).max()

    with jax.enable_x64(True):
        both = jax.jit(lambda size: jax.jvp(lambda cutoff: worst(cutoff, size), (0.975,), (1.0,)))
        for size in (4.0, 1e4):
            close(both(size)[0], on_the_ellipse(0.975), 2e-3)
            close(both(size)[1], (on_the_ellipse(0.976) - on_the_ellipse(0.974)) / 0.002, 2e-2)


def test_the_worst_case_has_a_derivative_in_the_contamination():
    def worst(eps):
        return jl.worst_case(jl.ml(), MODEL, [-5, 0], [0, 4], eps=eps, starts=4).value

    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(worst))(0.05)
    close(slope, (worst(0.0501) - worst(0.0499)) / 2e-4, 1e-4)


def test_the_worst_case_at_finite_contamination():
    worst = jl.worst_case(jl.ml(), MODEL, [-5, 0], [0, 4], eps=0.05, starts=4)
    corner = jl.functional(jl.ml(), jl.contaminate(MODEL, [-5, 4], 1, 0.05)).params
    assert worst.value >= MODEL.error_rate(corner) - 1e-12
    close(
        worst.value,
        MODEL.error_rate(jl.functional(jl.ml(), jl.contaminate(MODEL, worst.x, worst.y, 0.05)).params),
        1e-10,
    )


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


def test_the_bootstrap_counts_its_failures():
    X, y = logistic_data()
    draws = jl.bootstrap(jl.ml(), jl.Sample(X, y), 400)
    assert draws.failed == 0
    close(draws.std_errors / np.sqrt(np.diag(jl.covariance(jl.fit(X, y, jl.ml()), X, y))), np.ones(3), 0.25)
    barely = np.where(np.arange(120) < 2, X[:, 0] < 0, X[:, 0] > 0)
    assert 5 < jl.bootstrap(jl.ml(), jl.Sample(X, barely), 100).failed < 70


def test_refits_show_progress_on_request(capsys):
    sample = jl.Sample(*logistic_data())
    quiet = jl.bootstrap(jl.ml(), sample, 100)
    assert not capsys.readouterr().err
    close(jl.bootstrap(jl.ml(), sample, 100, progress=True).params, quiet.params, 0)
    assert "100/100" in capsys.readouterr().err
