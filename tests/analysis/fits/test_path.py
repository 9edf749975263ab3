"""Tests of the path of fits along several lassos, and of its plot."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from multinomial import differences
from scipy.special import expit
from sparse import coordinate_descent, optimality_gap, sparse_class_data, sparse_data
from support import close, traces

import jaxlogit as jl
from jaxlogit import plot

pytestmark = pytest.mark.xdist_group("robust lasso")

LASSOS = np.geomspace(0.3, 0.005, 8)
X, Y = sparse_data()


def test_each_fit_is_the_minimum_in_any_order_and_nothing_compiles_again():
    want = np.array([coordinate_descent(X, Y, lasso, 0.05) for lasso in LASSOS])
    close(jl.path(X, Y, jl.ml(ridge=0.05), lasso=LASSOS).params, want, 1e-9)
    order = [3, 7, 0, 0, 6, 1, 5, 2]
    with traces() as events:
        close(jl.path(X, Y, jl.ml(ridge=0.05), lasso=list(LASSOS[order])).params, want[order], 1e-9)
    assert not events


def test_wide_data():
    X, y = sparse_data(0, 100, 400)
    for fit, lasso in zip(jl.path(X, y, jl.ml(), lasso=LASSOS), LASSOS, strict=True):
        assert optimality_gap(fit.params, X, y, lasso) < 1e-7


def test_the_default_gives_the_fits_of_fit():
    spoilt = np.vstack([X[:8] - 30 * (np.arange(12) < 5), X[8:]])
    path = jl.path(spoilt, Y, lasso=LASSOS)
    for member, lasso in zip(path, LASSOS, strict=True):
        alone = jl.fit(spoilt, Y, jl.robust(lasso=lasso))
        close(member.params, alone.params, 1e-8)
        assert member.set_aside() == alone.set_aside() != {}
        assert member.status is jl.Status.OK


def test_predictions_members_and_the_plot():
    frame = pd.DataFrame(X, columns=["$a$", "_b", *"cdefghijkl"])
    path = jl.path(frame, np.where(Y == 1, "yes", "no"), jl.ml(ridge=0.05), lasso=LASSOS)
    chances = expit(path.intercept[:, None] + path.coef @ X.T)
    close(path.predict_proba(frame[frame.columns[::-1]]), chances, 1e-12)
    close(path[2:5].predict_proba(X[0]), chances[2:5, 0], 1e-12)
    close(path[-1].predict_proba(X), chances[-1], 1e-12)
    close(jax.vmap(lambda fit: fit.predict_proba(X))(path), chances, 1e-5)
    assert (path.predict(X) == np.where(chances > 0.5, "yes", "no")).all()
    assert path.kept.shape == (8, 200)
    with pytest.raises(IndexError):
        jax.tree.map(jnp.asarray, path)[8]
    with pytest.raises(jl.FitError, match="labelled l, k"):
        jl.path(frame, Y, lasso=frame[frame.columns[::-1]].abs())

    ax = plot.lasso_path(path)
    assert len(ax.lines) == path.coef.any(0).sum() and ax.xaxis_inverted()
    (line,) = (line for line in ax.lines if line.get_label() == r"\$a\$")
    close(line.get_xydata(), np.column_stack([LASSOS, path.coef[:, 0]]), 1e-15)
    assert "_b" in [text.get_text() for text in ax.get_legend().texts]
    pyplot.close("all")


def test_more_classes():
    X, y = sparse_class_data()
    path = jl.path(X, y, jl.ml(), lasso=LASSOS, classes=4)
    close(path.params[5], jl.fit(X, y, jl.ml(lasso=LASSOS[5]), classes=4).params, 1e-8)
    assert path.predict_proba(X).shape == (8, 200, 4) and path.predict(X).shape == (8, 200)


def test_an_own_objective():
    def deviance(theta, x, y):
        return jax.nn.softplus((1 - 2 * y) * (theta["b"] + x @ theta["w"]))

    path = jl.path(X, Y, jl.from_objective(deviance, {"b": 0.0, "w": np.zeros(12)}), lasso={"b": 0, "w": LASSOS})
    close(path.params, [coordinate_descent(X, Y, lasso) for lasso in LASSOS], 1e-9)
    assert not path.coef[0].any()  # The link must be read all the same.
    scores = path.intercept[:, None] + path.coef @ X.T
    close(path.predict_proba(X), expit(scores), 1e-12)
    close(path.log_odds(scores), scores, 1e-12)


def test_the_gradient_passes_a_failed_fit_by():
    def total(factor):
        path = jl.path(X, Y, jl.ml(), lasso=factor * jnp.array([0.05, -1, 0.02]))
        return jnp.where(path.ok, path.coef[:, 0], 0).sum()

    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(total))(1.0)
    want = differences(lambda t: sum(coordinate_descent(X, Y, lasso * (1 + t))[1] for lasso in (0.05, 0.02)), 1e-4)
    close(slope, want[0], 1e-7)


@pytest.mark.parametrize(
    ("estimator", "lasso", "message"),
    [
        (jl.ml(lasso=0.1), LASSOS, "leave it out"),
        (jl.firth(), LASSOS, "takes no lasso"),
        (jl.ml(), 0.1, "one or more values"),
        (jl.ml(), [], "one or more values"),
        (jl.ml(), [0.1, np.nan], "not nan"),
        (jl.ml(), np.ones((2, 3)), "each of the 12 slopes"),
        (jl.ml(ridge=0.0), np.append(LASSOS[1:], 0), "position 7.*separated"),
    ],
)
def test_refusals(estimator, lasso, message):
    with pytest.raises(jl.FitError, match=message):
        jl.path(X, X[:, 0] > 0, estimator, lasso=lasso)
