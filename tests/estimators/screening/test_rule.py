"""Tests of which rows of a sample the default estimator keeps, and which it sets aside."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.interpolate import BSpline
from support import TALL, by_gradient, close, logistic_data

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("robust")

Reason = jl.Reason


def with_cluster(X, y, count, centre, seed=0):
    X = X.copy()
    y = y.copy()
    X[:count] = centre + np.random.default_rng(seed).normal(0, 0.1, (count, X.shape[1]))
    y[:count] = 1
    return X, y


def labelled(rng, X):
    return X, 1.0 * ((X - X.mean(0)) @ (np.linspace(1, -0.6, X.shape[1]) / X.std(0)) + rng.logistic(size=len(X)) > 0)


def spline(rng, n):
    knots = np.r_[[0] * 4, 15, 25, 35, [70] * 4]
    return BSpline.design_matrix(np.minimum(rng.gamma(4, 7, n).round(), 69), knots, 3).toarray()[:, 1:]


ORDINARY = {
    "normal": lambda rng: rng.normal(size=(250, 2)),
    "lognormal": lambda rng: rng.lognormal(size=(250, 2)),
    "t3": lambda rng: rng.standard_t(3, (250, 2)),
    "mostly zero": lambda rng: np.maximum(rng.normal(size=(250, 2)) - 0.6, 0),
    "counts": lambda rng: 1.0 * rng.poisson([0.4, 2], (250, 2)),
    "square": lambda rng: rng.gamma(4, 7, (250, 1)).round() ** [1, 2],
    "spline": lambda rng: spline(rng, 1000),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_columns_lose_hardly_a_row(kind):
    rng = np.random.default_rng(0)
    samples = [labelled(rng, ORDINARY[kind](rng)) for _ in range(20)]
    fits = [jl.fit(X, y) for X, y in samples]
    assert np.mean([fit.kept.mean() for fit in fits]) > 0.995
    for (X, y), fit in zip(samples, fits, strict=True):
        close(by_gradient(fit.params, X, y, fit.kept) / np.append(1, X.std(0)), 0 * fit.params, 1e-9)


def test_a_predictive_rating_keeps_its_middle_value():
    y = np.repeat([0, 1], 100)
    rating = np.r_[np.repeat([1, 2, 3], [80, 17, 3]), np.repeat([1, 2, 3], [3, 17, 80])]
    assert jl.fit(np.column_stack([rating, logistic_data(n=200)[0][:, 0]]), y).kept.all()


def beside_a_normal_column(rng, column, scores):
    z = rng.normal(size=len(column))
    return np.column_stack([column, z]), 1.0 * (scores + z / 2 + rng.logistic(size=len(z)) > 0)


@pytest.mark.parametrize("doses", [[0, 5, 10, 20, 40, 80, 160], [0, 10, 30, 100], [0, 1, 2, 50]])
@pytest.mark.filterwarnings("ignore::jaxlogit.RejectionWarning")
def test_a_top_dose_on_the_curve_of_the_others_stays(doses):
    rng = np.random.default_rng(0)
    dose = np.resize(doses, 250)
    fits = [jl.fit(*beside_a_normal_column(rng, dose, 2 * dose / dose.max() - 2)) for _ in range(40)]
    assert np.mean([fit.kept[dose == dose.max()].all() for fit in fits]) >= 0.9


def test_a_second_group_stays_unless_it_contradicts_the_others():
    rng = np.random.default_rng(0)
    group = np.arange(250) < 35
    x = rng.normal(size=250) + 30 * group
    assert jl.fit(*beside_a_normal_column(rng, x, x / 15 - 1)).kept.all()
    contradicted = jl.fit(*beside_a_normal_column(rng, x, np.where(group, -2, 1.5 * x)))
    assert (contradicted.kept == ~group).all() and contradicted.coef[0] > 1


def test_stray_codes_go_while_a_group_in_their_column_stays():
    rng = np.random.default_rng(0)
    dose = np.resize([0.0, 1, 2, 50], 250)
    X, y = beside_a_normal_column(rng, dose, dose / 25 - 1)
    X[:5, 0] = 9999
    assert jl.fit(X, y).set_aside() == dict.fromkeys(range(5), "X[:, 0] is detached from its other values")


def test_a_long_tail_that_the_model_fits_badly_is_not_cut_off():
    rng = np.random.default_rng(0)
    x = np.random.default_rng(1).lognormal(sigma=1.5, size=250)
    X, y = beside_a_normal_column(rng, x, np.log(x))
    # With so many copies of each row, the misfit is significant beyond doubt.
    assert jl.fit(X, y, weights=np.full(250, 100)).kept.mean() > 0.94


def test_with_more_columns_than_rows_clean_rows_stay_and_far_ones_go():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 80))
    y = X[:, :5].sum(1) + rng.logistic(size=40) > 0
    assert jl.fit(X, y, jl.robust(ridge=0.1)).kept.all()
    X[:2] += 12
    assert list(jl.fit(X, y, jl.robust(ridge=0.1)).set_aside()) == [0, 1]


def test_rounding_noise_is_not_a_columns_scale():
    X, y = logistic_data(n=200)
    X[:, 1] = np.where(X[:, 1] > 1.4, X[:, 1], (X[:, 1] < -0.5) * 1e-17)
    assert jl.fit(X, y).kept.all()


def test_a_diffuse_class_around_a_compact_one_is_kept():
    rng = np.random.default_rng(0)
    y = np.arange(1000) < 350
    X = np.where(y[:, None], rng.uniform(-1, 1, (1000, 6)), rng.normal(0.6, 0.15, (1000, 6)))
    assert jl.fit(X, y).kept[y].mean() >= 0.6


def test_a_diffuse_class_is_not_detached_as_a_whole():
    rng = np.random.default_rng(0)
    y = np.arange(1000) < 200
    assert jl.fit(rng.normal(size=(1000, 6)) * np.where(y, 12, 1)[:, None], y).kept[y].mean() >= 0.6


@pytest.mark.parametrize("code", [999, -999, 1e30])
@pytest.mark.parametrize("kind", ["continuous", "mostly zero", "dummy", "rare dummy"])
def test_codes_in_any_column_are_set_aside(kind, code):
    X, y = logistic_data(n=250)
    z = X[:, 1]
    X[:, 1] = {"continuous": z, "mostly zero": np.maximum(z - 0.6, 0), "dummy": z > 0, "rare dummy": z > 1.9}[kind]
    X[:8, 1] = code
    fit = jl.fit(X, y)
    assert fit.set_aside() == dict.fromkeys(range(8), "X[:, 1] is detached from its other values")
    close(fit.params, jl.fit(X[8:], y[8:], jl.by(start=None)).params, 1e-8)


@pytest.mark.parametrize(("p", "count"), [(6, 100), (32, 30), (32, 100)])
def test_a_tight_cluster_does_not_mask_itself(p, count):
    X, y = logistic_data(n=1000, p=p)
    slopes = np.linspace(1, -0.6, p)
    X, y = with_cluster(X, y, count, -2.5 * np.sqrt(p + 3 * p**0.5) * slopes / np.linalg.norm(slopes))
    kept = jl.fit(X, y).kept
    assert not kept[:count].any() and kept[count:].mean() > 0.99


def test_a_near_cluster_is_trimmed_only_if_it_does_harm():
    X, y = logistic_data(n=250)
    bad = jl.fit(*with_cluster(X, y, 15, [-3.3, 2.0]))
    assert (bad.reasons[:15] == Reason.BEYOND_CUTOFF).all() and bad.kept[15:].mean() > 0.95
    assert jl.fit(*with_cluster(X, y, 15, [3.3, -2.0])).kept.all()


@pytest.mark.parametrize("values", [6, [5, 10, 20, 40, 80, 160]])
def test_attached_outliers_in_a_mostly_zero_column_are_trimmed(values):
    X = logistic_data(n=250)[0]
    X[:, 1] = np.maximum(X[:, 1] - 0.5, 0)
    y = X @ [1, 2] + np.random.default_rng(1).logistic(size=250) > 0.5
    X[:6, 1] = values
    y[:6] = 0
    fit = jl.fit(X, y)
    assert not fit.kept[X[:, 1] > 5].any() and fit.kept[6:].mean() > 0.98 and fit.coef[1] > 0.5
    on_its_rows = jl.fit(X, y, jl.by(), weights=fit.kept)
    close(jl.covariance(fit, X, y), jl.covariance(on_its_rows, X, y, kind="model"), 1e-8)


def test_weights_that_are_shares_trim_the_same_rows():
    X, y = with_cluster(*logistic_data(n=250), 15, [-3.3, 2.0])
    close(jl.fit(X, y, weights=np.full(250, 1 / 250)).params, jl.fit(X, y).params, 1e-9)


def test_a_row_that_is_plain_in_each_column_can_be_detached():
    X, y = logistic_data(n=250)
    X[:, 1] = X[:, 0] + 0.3 * X[:, 1]
    X[0] = [2, -2]
    assert jl.fit(X, y).set_aside() == {0: "detached from the other rows in distance"}


def test_the_breakdown_point_and_the_scatter_are_the_cores():
    X, y = logistic_data(n=250)
    X[:, 1] = X[:, 0] + 0.3 * X[:, 1]
    X[:80] = [2.5, -2.5] + X[:80] / 20
    assert jl.fit(X, y).kept[:80].all()
    for estimator in jl.robust(breakdown=0.45), jl.robust(scatter=jl.mcd()):
        with pytest.warns(jl.RejectionWarning, match="rejected 3"):
            fit = jl.fit(X, y, estimator)
        assert not fit.kept[:80].any()
        assert fit.rejected.tolist() == [(~fit.kept & (y == label)).sum() for label in (0, 1)]


def tall_data(kind):
    rng = np.random.default_rng(0)
    if kind == "rare events":  # More bad events than real ones.
        y = 1.0 * (rng.random(TALL) < 0.01)
        return with_cluster(rng.normal(size=(TALL, 2)) + 1.4 * y[:, None], y, 700, [-8, -8])
    return with_cluster(*labelled(rng, rng.standard_t(5, (TALL, 2))), TALL // 20, [-4.5, 2.7])


@pytest.mark.parametrize("kind", ["rare events", "heavy tails"])
def test_tall_contaminated_data_in_any_order_units_signs_and_labels(kind):
    X, y = tall_data(kind)
    fit = jl.fit(X, y)
    order = np.lexsort((X[:, 0], y))
    units = np.array([-1e4, 3e-3])
    assert not fit.kept[:700].any() and fit.coef[0] > 0.7
    other = jl.fit((X * units + 7)[order], 1 - y[order])
    assert (other.reasons == fit.reasons[order]).all()
    close(-other.coef * units, fit.coef, 1e-8)
    single = jl.fit(jnp.asarray(X), jnp.asarray(y))
    close(single.params, fit.params, 1e-3)


def test_offsets_weights_and_ridge():
    X, y = with_cluster(*logistic_data(n=200), 5, [30, 0])
    rng = np.random.default_rng(1)
    weights = rng.uniform(0, 2, 200)
    offset = rng.normal(size=200)
    fit = jl.fit(X, y, jl.robust(ridge=0.05), weights=weights, offset=offset)
    assert np.flatnonzero(~fit.kept).tolist() == [0, 1, 2, 3, 4]
    gradient = by_gradient(fit.params, X, y, fit.kept * weights / weights.mean(), offset)
    close(gradient, -0.05 * np.append(0, fit.coef), 1e-9)


def test_detached_rows_stay_if_a_fit_needs_them_and_they_do_no_harm():
    X, y = logistic_data(n=200)
    X[:, 1] = 0
    X[:4] = [12, 1]  # The only rows of a level.
    y[:4] = [0, 1, 0, 1]
    assert jl.fit(X, y).kept.all()

    X, y = logistic_data(n=200)
    y = 1.0 * (X[:, 0] > 0)
    X[0, 0] = 999
    y[0] = 0
    with pytest.raises(jl.FitError, match=r"rejected 1 of 200 rows.*separated.*rows are 0\."):
        jl.fit(X, y)
