"""Every estimator at populations other than the normal model, against independent integrals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from one_column import FUNCTIONALS
from scipy import stats
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.special import expit
from support import MODEL, close, logistic_data, newton_in_numpy, reference

import jaxlogit as jl
from jaxlogit.laws import Density, Mixture, Normal, StudentT

pytestmark = pytest.mark.xdist_group("any population")
UNEVEN = jl.Population(StudentT(4, -0.8, 1), StudentT(12, 1, 1.3**2), 0.45)  # Laws of one kind share their nodes' code.
UNEQUAL = jl.Population(Normal(-1, 0.25), Normal(1, 1), 0.5)


def t_classes(df):
    return jl.Population(StudentT(df, -1, 1), StudentT(df, 1, 1))


def law(spec):
    if spec["law"] == "Mixture":
        return Mixture([law(part) for part in spec["parts"]], spec["weights"])
    located = spec["mean"], spec["scatter"]
    return Normal(*located) if spec["law"] == "Normal" else StudentT(spec["df"], *located)


@pytest.mark.parametrize("case", reference("general").values(), ids=reference("general"))
def test_the_references(case):
    spec, ((name, want),) = case["population"], case["estimators"].items()
    if "covariates" in spec:
        population = jl.Population.logistic(law(spec["covariates"]), spec["params"])
    else:
        population = jl.Population(law(spec["class0"]), law(spec["class1"]), spec["prior1"])
    found = jl.influence(getattr(jl, name)(), population, case["x"], case["y"])
    close(jl.functional(getattr(jl, name)(), population).params, want["params"], 1e-7)
    close(found.first, want["first"], 1e-6)
    close(found.second, want["second"], 1e-5)


ESTIMATORS = {
    "mcd with a ridge": jl.wml(scatter=jl.mcd(), ridge=0.05),
    "mallows": jl.mallows(2.0),
    "box": jl.bednarski(),
    "taper": jl.bednarski(jl.taper()),
    "score": jl.bednarski_score(h=jnp.tanh),
    "cubif": jl.cubif(),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_influence_is_the_derivative_of_an_independent_functional(name):
    point, step = (0.6, 0), 1e-3
    refits = [FUNCTIONALS[name]((point, k * step)) for k in range(-2, 3)]
    found = jl.influence(ESTIMATORS[name], UNEVEN, *point)
    close(jl.functional(ESTIMATORS[name], UNEVEN).params, refits[2], 1e-8)
    close(found.first, np.tensordot([1, -8, 0, 8, -1], refits, 1) / 12 / step, 1e-6)
    close(found.second, np.tensordot([-1, 16, -30, 16, -1], refits, 1) / 12 / step**2, 1e-5)


def test_a_box_in_two_columns_with_kinks():
    """At a logistic population IF = w (y − F) h M⁻¹z, and M comes from a grid on which the box's sides lie."""
    truth, scatter, x = np.array([0.3, 1.0, -0.7]), np.array([[1, 0.4], [0.4, 1]]), logistic_data(n=9)[0]
    population = jl.Population.logistic(StudentT(5, [0.2, 0], scatter), truth)
    estimator = jl.mqle(leverage=jl.leverage(jl.box(1.5), scatter=jl.fixed_scatter([0, 0], np.diag([4, 1.0]))))

    def parts(x):
        z = np.column_stack([np.ones(len(x)), x])
        F = expit(z @ truth)
        bound = 1.345 * np.sqrt(F * (1 - F))
        return z, F, (np.abs(x) <= [3, 1.5]).all(1) * (np.minimum(F, bound) + np.minimum(1 - F, bound))

    grid = np.stack(np.meshgrid(*[(np.arange(1000) - 499.5) / 500] * 2), -1).reshape(-1, 2) * [3, 1.5]
    z, F, h = parts(grid)
    M = (z.T * h * F * (1 - F) * stats.multivariate_t([0.2, 0], scatter, 5).pdf(grid)) @ z * 18e-6
    z, F, h = parts(x)
    close(jl.influence(estimator, population, x, 1).first, (h * (1 - F))[:, None] * z @ np.linalg.inv(M), 2e-6)


def test_many_columns_come_with_an_estimate_of_their_error():
    """These laws are the normal model, but are not known to be, so they get the general rule."""
    model, x = jl.NormalModel(np.zeros(4), [1.5, 0, 0.5, 0], np.eye(4) + 0.3, 0.4), [0.5, -1, 1, 0]
    population = jl.Population(Normal(model.mu0, model.sigma), Normal(model.mu1, model.sigma), 0.4)
    wide = jl.wml(scatter=jl.fixed_scatter([0.5, 0, 0, 0.3], np.diag([9.0, 12, 9, 10])))  # It keeps all but 1e-9.
    found = jl.influence(wide, population, x, 0, of=model.error_rate)
    want = jl.closed_form.error_rate_if2(jl.ml(), model, x, 0)
    assert abs(found.second / want - 1) < 1e-3 and 0 < found.error[1] < 3e-3 * want
    assert jl.influence(jl.ml(), population, x, 0).error is None  # One line is exact at any p.


def test_a_sharp_function_is_noticed():
    def loss(theta, x, y):
        return (x[0] > -1.37) * jax.nn.softplus((1 - 2 * y) * (theta[0] + x @ theta[1:])) * (x[1] < 0.37)

    with pytest.warns(jl.AccuracyWarning):
        assert jl.influence(jl.from_objective(loss, np.zeros(3)), MODEL, [0, 0], 1).error[0].max() > 0.01


def test_a_density_of_your_own():
    """The lognormal, with no constant and no guard for negative x."""
    laws = [
        Density(lambda x, mean=mean: -((jnp.log(x) - mean) ** 2) / 2 - jnp.log(x), np.exp(mean), np.exp(2 * mean))
        for mean in (-1, 1)
    ]
    population = jl.Population(*laws)
    close(population.error_rate([-2.0, 1.0]), (stats.norm.sf(np.log(2) + 1) + stats.norm.cdf(np.log(2) - 1)) / 2, 1e-10)
    X, y = population.sample(4000)
    assert stats.kstest(np.log(X[:, 0]) - (2 * y - 1), "norm").pvalue > 0.01
    with pytest.raises(jl.FitError, match="no jump"):
        flat = Density(lambda x: jnp.where(abs(x) < 1, 0, -jnp.inf), 0, 0.3)
        jl.functional(jl.ml(), jl.Population.logistic(flat, [0, 1]))


def test_a_steep_density_in_two_columns():
    """Lognormal classes, against Gauss-Hermite nodes in the logarithms."""
    means, (t, shares) = np.array([[-1.0, 0], [1, 0.3]]), np.polynomial.hermite_e.hermegauss(200)
    logpdf = [lambda x, m=m: -((jnp.log(x) - m) ** 2 * 2 + jnp.log(x)).sum() for m in means]
    population = jl.Population(*(Density(f, np.exp(m), np.eye(2)) for f, m in zip(logpdf, means, strict=True)))
    X = np.exp(means[:, None] + np.stack(np.meshgrid(t, t), -1).reshape(-1, 2) / 2).reshape(-1, 2)
    weights, y = np.tile(np.outer(shares, shares).ravel(), 2), np.repeat([0.0, 1], len(t) ** 2)
    with np.errstate(over="ignore"):
        want = newton_in_numpy(X, y, weights)
    fit = jl.functional(jl.ml(), population)
    close(fit.params, want, 1e-6)
    assert fit.error.max() < 1e-6
    assert jl.functional(jl.wml(), population).error.max() < 1e-6


def test_the_default_has_no_influence_where_it_trims_a_density():
    population = jl.Population(Normal(-1, 1), Mixture([Normal(1, 1), Normal(-30, 1)], [0.9, 0.1]))
    close(jl.functional(jl.robust(), population).params, [np.log(0.9), 2], 1e-3)
    with pytest.raises(jl.FitError, match="trims the tails"):
        jl.influence(jl.robust(), population, 0.0, 1)


def test_the_error_rate_its_derivative_and_the_sampler():
    def rate(df):
        return t_classes(df).error_rate(jnp.array([0.2, 1.0]))

    def want(df):
        return (stats.t.sf(0.8, df) + stats.t.sf(1.2, df)) / 2

    dfs = np.array([1.0, 3.0])
    with jax.enable_x64(True):
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(rate)))(dfs)
    close([values, slopes], [want(dfs), (want(dfs + 1e-5) - want(dfs - 1e-5)) / 2e-5], 1e-9)
    mixture = Mixture([Normal([1, 0], np.eye(2)), StudentT(3, [-1, 1], [[2, 1], [1, 2]])], [0.3, 0.7])
    population = jl.mix(jl.Population.logistic(mixture, [0.3, 1, -1]), jl.Sample([[5, 0]], [0]), 0.1)
    X, y = population.sample(200_000)
    close(population.error_rate([0, 1, -0.5]), ((X @ [1, -0.5] > 0) != y).mean(), 4e-3)


def test_an_integral_that_does_not_exist_is_refused():
    close(jl.functional(jl.lda(), t_classes(3)).params, [0, 2 / 3], 1e-12)
    for estimator, df in ((jl.lda(), 1), (jl.lda(), 2), (jl.ml(), 1)):
        with pytest.raises(jl.FitError, match="does not exist"):
            jl.functional(estimator, t_classes(df))
    assert jl.functional(jl.wby(), t_classes(1)).ok
    with pytest.raises(jl.FitError, match="does not exist"):
        jl.efficiency(jl.ml(), t_classes(1.8))  # Its fit exists, and its variance does not.


def test_contamination_by_a_distribution_and_by_two_points():
    """From the definitions, with differences of the functional."""
    step, (a, b) = 1e-4, (([-1.0], 1), ([2.0], 0))

    def at(distribution):
        return jl.functional(jl.ml(), distribution).params

    refits = [at(jl.mix(UNEQUAL, t_classes(3), k * step)) for k in range(4)]
    found = jl.influence(jl.ml(), UNEQUAL, t_classes(3))
    close(found.first, np.tensordot([-11, 18, -9, 2], refits, 1) / 6 / step, 1e-7)
    close(found.second, np.tensordot([2, -5, 4, -1], refits, 1) / step**2, 1e-4)

    def pair(first, second):
        return at(jl.mix(UNEQUAL, jl.Sample([a[0], b[0]], [1, 0], weights=[first, second]), first + second))

    h = 2e-6
    mixed = (pair(2 * h, 2 * h) - pair(2 * h, h) - pair(h, 2 * h) + pair(h, h)) / h**2
    close(jl.interaction(jl.ml(), UNEQUAL, *a, *b).second, mixed, 1e-3)
    close(jl.interaction(jl.ml(), UNEQUAL, *a, *a).second, jl.influence(jl.ml(), UNEQUAL, *a).second, 1e-10)


def test_one_sample_mixed_into_another():
    (X, y), (x, z) = logistic_data(), logistic_data(1, n=5)
    sample, other = jl.Sample(X, np.where(y, "b", "a")), jl.Sample(x, ["b"] * 5)
    want = jl.fit(np.vstack([X, x]), np.append(y, z**0), jl.ml(), weights=np.repeat([0.9, 2.4], [120, 5]))
    close(jl.functional(jl.ml(), jl.mix(sample, other, 0.1)).params, want.params, 1e-10)
    close(jl.influence(jl.ml(), sample, other).first, jl.influence(jl.ml(), sample, x, "b").first.mean(0), 1e-10)


def test_efficiency_and_the_worst_case_off_the_model():
    """With unequal variances neither rule is the best linear one, and the first-order terms lead."""

    def expect(function):
        laws = stats.norm(-1, 0.5), stats.norm(1, 1)
        return sum(quad(lambda x, y=y: function(x, y) * laws[y].pdf(x) / 2, -12, 12, epsabs=1e-12)[0] for y in (0, 1))

    def error(cut):
        return (stats.norm.sf(cut, -1, 0.5) + stats.norm.cdf(cut, 1, 1)) / 2

    found = jl.efficiency(jl.ml(), UNEQUAL, against=jl.lda())
    (a, b), best = found.params, minimize_scalar(error, (-1, 0), tol=1e-12).fun

    def moments(weight):
        return np.array(
            [[expect(lambda x, y, k=i + j: weight(expit(a + b * x), y) * x**k) for i in (0, 1)] for j in (0, 1)]
        )

    inverse = np.linalg.inv(moments(lambda F, y: F * (1 - F)))
    close(found.covariance, inverse @ moments(lambda F, y: (y - F) ** 2) @ inverse, 1e-8)
    close([found.bias, found.relative], [error(-a / b) - best, (error(0) - best) / (error(-a / b) - best)], 1e-6)
    nodes = np.linspace(-9, 9, 127)
    weights = stats.norm.pdf(nodes)
    each = jl.influence(jl.ml(), UNEQUAL, np.stack([nodes / 2 - 1, nodes + 1]), [[0], [1]], of=UNEQUAL.error_rate)
    shares = weights / weights.sum() / 2
    close([found.variance, found.mean_if2], [(each.first**2 @ shares).sum(), (each.second @ shares).sum()], 1e-6)

    worst, grid = jl.worst_case(jl.ml(), UNEQUAL, -3, 3, starts=8), np.linspace(-3, 3, 101)
    assert worst.order == 1
    close(worst.value, jl.influence(jl.ml(), UNEQUAL, grid, [[0], [1]], of=UNEQUAL.error_rate).first.max(), 1e-3)


def test_efficiency_where_the_rule_is_optimal_by_symmetry():
    population = jl.Population(Normal(-1, 1), Normal(1, 1))
    found, want = (jl.efficiency(jl.ml(), at, against=jl.lda()) for at in (population, jl.NormalModel.canonical(1)))
    assert found.bias == found.variance == 0
    close([found.relative, found.mean_if2], [want.relative, want.mean_if2], 1e-8)
    same = jl.Population.logistic(Mixture(population.laws, [0.5, 0.5]), [0, 2])
    close(jl.efficiency(jl.ml(), same).mean_if2, want.mean_if2, 1e-8)


@pytest.mark.parametrize(
    ("words", "make"),
    [
        ("positive definite", lambda: Normal([0, 0], [[1, 2], [2, 1]])),
        ("shapes", lambda: Normal([0, 0], 1)),
        ("df must be", lambda: StudentT(0, 0, 1)),
        ("sum to one", lambda: Mixture([Normal(0, 1)] * 2, [1, 1])),
        ("one number of columns", lambda: jl.Population(Normal(0, 1), Normal([0, 0], np.eye(2)))),
        ("Expected laws", lambda: jl.Population(stats.norm(), stats.norm())),
        ("prior1", lambda: jl.Population(Normal(0, 1), Normal(1, 1), 1)),
        ("2 finite numbers", lambda: jl.Population.logistic(Normal(0, 1), [1])),
        ("one number of columns", lambda: jl.mix(MODEL, UNEQUAL, 0.1)),
        ("only another sample", lambda: jl.mix(jl.Sample(*logistic_data()), MODEL, 0.1)),
        ("motion of a cut-off", lambda: jl.efficiency(jl.wml(), UNEQUAL, draws=1000)),
    ],
)
def test_a_mistake_is_named(words, make):
    with pytest.raises(jl.FitError, match=words):
        make()
