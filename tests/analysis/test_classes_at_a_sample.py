"""Covariance, influence, deletion and the bootstrap at a sample of three classes, against NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from multinomial import chances, class_data, differences, information, newton, row_gradients
from support import close

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("classes")

X, y = class_data()
Y = np.eye(3)[y]
PARAMS = newton(X, y)
SAMPLE = jl.Sample(X, y, classes=3)
INVERSE_INFORMATION = np.linalg.inv(information(PARAMS, X, np.ones(200)))


def test_the_covariance_of_ml_is_the_inverse_information_in_the_fits_order():
    labels = np.array(["z", "y", "x"])
    fit = jl.fit(X, labels[y], jl.ml(), classes=list(labels))
    close(jl.covariance(fit, X, labels[y]), INVERSE_INFORMATION, 1e-9)


def test_the_covariance_with_clusters_and_sampling_weights():
    cluster = np.arange(200) // 5
    weights = 1 + np.arange(200) % 3
    params = newton(X, y, weights)
    totals = (weights[:, None] * row_gradients(params, X, Y)).reshape(40, 5, 6).sum(1)
    bread = np.linalg.inv(information(params, X, weights))
    fit = jl.fit(X, y, jl.ml(), classes=3, cluster=cluster, sampling_weights=weights)
    close(jl.covariance(fit, X, y), bread @ totals.T @ totals @ bread * 40 / 39, 1e-9)


def test_the_default_has_the_expected_sandwich():
    fit = jl.fit(X, y, classes=3)
    fitted = chances(fit.params, X)
    by_label = [row_gradients(fit.params, X, own, c=0.5) for own in np.eye(3)]
    scores = [row_gradients(fit.params, X, own) for own in np.eye(3)]
    meat = sum((own.T * fit.kept * share) @ own for own, share in zip(by_label, fitted.T, strict=True))
    # The expected derivative of unbiased equations is their covariance with the scores of the likelihood.
    slope = sum(
        (own.T * fit.kept * share) @ score for own, score, share in zip(by_label, scores, fitted.T, strict=True)
    )
    close(jl.covariance(fit, X, y), np.linalg.solve(slope, np.linalg.solve(slope, meat).T), 1e-8)


@pytest.mark.parametrize("soft", [False, True])
def test_influence_matches_refits(soft):
    targets = 0.7 * Y + 0.1 if soft else Y
    sample = jl.Sample(X, targets, classes=3, soft=True) if soft else SAMPLE
    point = np.array([2.0, -1.0])

    def refit(share):
        return newton(
            np.vstack([X, point]), np.vstack([targets, [0, 0, 1]]), np.append(np.full(200, 1 - share), 200 * share)
        )

    result = jl.influence(jl.ml(), sample, point[None], [2])
    first, second = differences(refit, 2e-4)
    close(result.first, first[None], 1e-7)
    close(result.second, second[None], 1e-6)
    close(jl.functional(jl.ml(), jl.contaminate(sample, point, 2, 0.05)).params, refit(0.05), 1e-9)
    whole = jl.influence(jl.ml(), sample, jl.Sample(point[None], [2]))
    close(whole.second, second, 1e-6)


def test_an_unknown_label_is_refused():
    with pytest.raises(jl.FitError, match="must be 0, 1 or 2"):
        jl.influence(jl.ml(), SAMPLE, [0.0, 0.0], 3)


def test_leave_one_out_is_near_the_refits():
    refits = np.array([newton(X, y, np.arange(200) != row) for row in range(200)])
    close(jl.leave_one_out(jl.ml(), SAMPLE, exact=True), refits, 1e-8)
    errors = np.linalg.norm(jl.leave_one_out(jl.ml(), SAMPLE) - refits, axis=(1, 2))
    assert (errors < 0.02 * np.linalg.norm(refits - PARAMS, axis=(1, 2))).all()
    close(jl.leave_one_out(jl.ml(), SAMPLE, of=lambda params: params[1, 2]), refits[:, 1, 2], 1e-3)


def test_the_bootstrap_agrees_with_the_information():
    result = jl.bootstrap(jl.ml(), SAMPLE, 400)
    assert result.failed == 0 and result.interval().shape == (2, 3, 2)
    close(result.std_errors / np.sqrt(np.diag(INVERSE_INFORMATION)).reshape(2, 3), np.ones((2, 3)), 0.25)


def test_the_worst_point_is_the_best_of_a_grid_over_all_labels():
    def harm(params):
        return jnp.sum(params[1] ** 2)

    axis = np.linspace(-2, 2, 41)
    grid = np.stack(np.meshgrid(axis, axis), -1)
    sample = jl.Sample(X, 10 * y, classes=3)
    values = jl.influence(jl.ml(), sample, grid[:, :, None], [0, 10, 20], of=harm).second
    worst = jl.worst_case(jl.ml(), sample, -2, 2, of=harm)
    assert worst.y == 10 * values.max((0, 1)).argmax()
    assert values.max() * (1 - 1e-9) <= worst.value < 1.01 * values.max()


def test_fragility_refuses():
    with pytest.raises(jl.FitError, match="two classes"):
        jl.fragility(jl.ml(), SAMPLE, 1)


@pytest.mark.parametrize("labels", [["ash", "elm", "oak"], [0, 1, 2], [5, 3, 4]])
def test_soft_targets_are_mixed_in_by_their_labels(labels):
    labels = np.array(labels)
    sample = jl.Sample(X, labels[y], classes=labels[[2, 0, 1]])
    the_same = jl.Sample(X, Y[:, [1, 2, 0]], classes=labels[[1, 2, 0]], soft=True)
    close(jl.influence(jl.ml(), sample, the_same).first, np.zeros((2, 3)), 1e-8)
