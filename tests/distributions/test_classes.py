"""Populations of more than two classes: their error rate, limits and influence, against independent values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from multinomial import COVARIANCE, MEANS, PRIORS, all_scores, differences, fisher_rule, row_gradients
from scipy import stats
from scipy.optimize import fsolve
from support import close

import jaxlogit as jl
from jaxlogit.laws import Density, Mixture, Normal, StudentT

pytestmark = pytest.mark.xdist_group("class populations")

POPULATION = jl.Population.of([Normal(mean, COVARIANCE) for mean in MEANS], PRIORS)
TRUTH = fisher_rule(MEANS, COVARIANCE, PRIORS)
POINTS = np.array([[0.7, 1.6], [0.7, -2.6], [1.8, 0.9], [-1.1, 1.2]])
LABELS = np.array([0, 1, 2, 0])


def normal_classes(means):
    return jl.Population.of([Normal(mean, np.eye(len(mean))) for mean in means])


def rate_from_orthants(params, means):
    """Return the error rate at three equally likely classes of unit covariance, from SciPy's bivariate normal law."""
    of_each_class = np.insert(params, 0, 0, axis=0)
    correct = 0
    for label, mean in enumerate(means):
        leads = np.delete(of_each_class[label] - of_each_class, label, 0)
        law = stats.multivariate_normal(cov=leads[:, 1:] @ leads[:, 1:].T)
        correct += law.cdf(leads[:, 0] + leads[:, 1:] @ mean) / 3
    return 1 - correct


@pytest.mark.parametrize("p", [2, 5])
def test_the_error_rate_and_its_derivatives_match_orthant_probabilities(p):
    rng = np.random.default_rng(p)
    means, params, direction = rng.normal(size=(3, p)), rng.normal(size=(2, p + 1)), rng.normal(size=(2, p + 1))
    population = normal_classes(means)
    close(population.error_rate(params), rate_from_orthants(params, means), 1e-8)
    with jax.enable_x64(True):
        slope = jax.grad(lambda t: population.error_rate(params + t * direction))
        got = jax.jit(lambda t: jax.jvp(slope, (t,), (1.0,)))(0.0)
    close(got, differences(lambda t: rate_from_orthants(params + t * direction, means), 3e-3), 1e-6)


def test_the_error_rate_in_one_column_at_t_and_mixed_laws():
    mixture = Mixture([Normal(0.0, 1.0), StudentT(1.5, 3.0, 4.0)], [0.75, 0.25])
    population = jl.Population.of([StudentT(3, -2.0, 1.0), mixture, Normal(2.0, 1.0)], PRIORS)
    middle = 0.75 * np.diff(stats.norm.cdf([-1, 1])) + 0.25 * np.diff(stats.t.cdf([-1, 1], 1.5, 3, 2))
    correct = PRIORS @ [stats.t.cdf(-1, 3, -2), middle[0], stats.norm.sf(1, 2)]
    rules = np.array([[[2, 2], [0, 4]], [[0, 0], [0, 0]], [[0, 0], [1, 0]]])  # The last two are constant.
    close(population.error_rate(rules), [1 - correct, 0.5, 0.8], 1e-8)


@pytest.mark.parametrize(("count", "p"), [(4, 3), (5, 4)])
def test_the_error_rate_in_more_dimensions_matches_draws(count, p):
    rng = np.random.default_rng(count)
    means = rng.normal(size=(count, p))
    population = jl.Population.of([StudentT(4, mean, np.eye(p)) for mean in means])
    params = fisher_rule(means, np.eye(p), np.ones(count))
    X, y = population.sample(400_000)
    close(population.error_rate(params), (all_scores(params, X).argmax(1) != y).mean(), 3e-3)


@pytest.mark.parametrize(("name", "tolerance"), [("ml", 1e-9), ("lda", 1e-9), ("by", 1e-5), ("wby", 1e-5)])
def test_the_limit_at_normal_classes_is_the_true_rule(name, tolerance):
    close(jl.functional(getattr(jl, name)(), POPULATION).params, TRUTH, tolerance)


@pytest.mark.parametrize("means", [MEANS, np.outer([0, 1, 2.5], [1, 0.5]), np.outer([0, 1, 2.5], [1, 0.5, 0, -0.3])])
def test_the_influence_of_ml_matches_the_closed_form(means):
    population = normal_classes(means)
    points = np.pad(POINTS, ((0, 0), (0, means.shape[1] - 2)), constant_values=0.5)
    result = jl.influence(jl.ml(), population, points, LABELS, of=population.error_rate)
    close(result.second, jl.closed_form.error_rate_if2(jl.ml(), population, points, LABELS), 1e-6)
    close(result.first, np.zeros(4), 1e-7)


def test_the_closed_form_matches_values_from_a_grid():
    first = jl.closed_form.params_if(jl.ml(), POPULATION, POINTS, LABELS)
    close(jl.influence(jl.ml(), POPULATION, POINTS, LABELS).first, first, 1e-8)
    for estimator, population in (
        (jl.by(), POPULATION),
        (jl.ml(), jl.Population.of([Normal(0.0, v) for v in (1, 2, 3)])),
    ):
        with pytest.raises(jl.FitError, match="closed form"):
            jl.closed_form.params_if(estimator, population, [0.0, 0.0], 1)


def test_bys_second_derivative_holds_the_motion_of_its_kinks():
    """The reference is a fine grid in one column, where the logistic model does not hold."""
    means, spreads = np.array([-1.5, 0.0, 2.0]), np.array([1.0, 0.6, 1.5])
    grid = np.linspace(-12, 14, 100_001)
    shares = stats.norm.pdf(grid[:, None], means, spreads) * (grid[1] - grid[0]) / 3
    totals = shares.sum(1)

    def limit(eps):
        def mean_gradient(flat):
            params = flat.reshape(2, 2)
            clean = totals @ row_gradients(params, grid[:, None], shares / totals[:, None], c=0.5)
            return (1 - eps) * clean + eps * row_gradients(params, np.array([[1.0]]), np.eye(3)[0], c=0.5)[0]

        return fsolve(mean_gradient, [1.0, 2.0, 0.0, 3.0], xtol=1e-12).reshape(2, 2)

    population = jl.Population.of([Normal(mean, spread**2) for mean, spread in zip(means, spreads, strict=True)])
    result = jl.influence(jl.by(), population, 1.0, 0)
    first, second = differences(limit, 1e-3)
    close(result.first, first, 1e-5)
    close(result.second, second, 1e-4)
    assert result.error[1].max() < 1e-4 * np.abs(second).max()


@pytest.mark.filterwarnings("ignore::jaxlogit.AccuracyWarning")
def test_a_kink_in_an_own_function_shows_in_the_estimate_of_the_error():
    def psi(theta, x, y):
        logs = jax.nn.log_softmax(jnp.append(0, theta[:, 0] + theta[:, 1:] @ x))
        pulls = (jnp.exp(logs) - jax.nn.one_hot(y.astype(int), 3)) * jnp.exp(-jnp.sqrt(jnp.maximum(-logs, 0.5)))
        return jnp.outer((pulls - jnp.exp(logs) * pulls.sum())[1:], jnp.append(1, x))

    population = jl.Population.of([Normal(-1.5, 1.0), Normal(0.0, 0.36), Normal(2.0, 2.25)])
    built_in = jl.influence(jl.by(), population, 1.0, 0)
    own = jl.influence(jl.from_equations(psi, [[1.0, 2.0], [0.0, 3.0]]), population, 1.0, 0)
    close(own.first, built_in.first, 5e-3)
    assert np.abs(own.second - built_in.second).max() < 3 * own.error[1].max()


def test_the_efficiency_is_the_mean_of_the_closed_form():
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    whitened = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    points = MEANS[:, None] + whitened @ np.linalg.cholesky(COVARIANCE).T
    values = jl.closed_form.error_rate_if2(jl.ml(), POPULATION, points, np.arange(3)[:, None])
    result = jl.efficiency(jl.ml(), POPULATION, against=jl.lda())
    close(result.mean_if2, PRIORS @ values @ np.outer(weights, weights).ravel() / (2 * np.pi), 1e-6)
    assert result.bias == 0 and 0.7 < result.relative < 1 and result.covariance.shape == (6, 6)


def test_two_laws_make_the_population_of_two_classes():
    laws = [Normal(mean, COVARIANCE) for mean in MEANS[:2]]
    close(
        jl.Population.of(laws, [0.7, 0.3]).error_rate(TRUTH[0]), jl.Population(*laws, 0.3).error_rate(TRUTH[0]), 1e-15
    )


@pytest.mark.parametrize(
    ("laws", "priors", "message"),
    [
        ([Normal(0.0, 1.0)], None, "at least two"),
        ([Normal(0.0, 1.0)] * 3, [0.5, 0.5], "each of the 3 laws"),
        ([Normal(0.0, 1.0)] * 3, [0.5, 0.5, 0.0], "positive"),
        ([Normal(0.0, 1.0)] * 3, [1, 1, 1], "sum to one"),
        ([Normal(0.0, 1.0)] * 2 + [Density(lambda x: -x @ x, 0.0, 1.0)], None, "Density needs two classes"),
    ],
)
def test_a_bad_population_is_refused(laws, priors, message):
    with pytest.raises(jl.FitError, match=message):
        jl.Population.of(laws, priors)
