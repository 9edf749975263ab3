"""The comparisons of calls that are already compiled.

`CASES`, at the end, lists them. Each public function here makes the data of one kind of case, and returns our timer and
the timers of its peers, which are other ways to do the same work. Calls are in float64 and, unless they are jitted as a
whole, take and return NumPy arrays and include the checks of their input. A peer's library is imported only when it is
timed, so it may be absent.

A surface is IF2 on a grid of points. IF2 is the second derivative, in the share of contamination at a point, of a
fitted rule's error rate or of its params.
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxlogit as jl

from .. import table1
from ..common import Run
from .timing import Case, Timed, Timer, Timers, data, in_glum, in_r, in_x64, largest_gap, warm

MODEL = jl.NormalModel.canonical(p=2, delta=2.0)
T_CLASSES = jl.Population(jl.laws.StudentT(4, MODEL.mu0, np.eye(2)), jl.laws.StudentT(4, MODEL.mu1, np.eye(2)))
_LARGEST_FOR_SLOW_PEERS = 10**5  # statsmodels and R's glm.fit are not timed on more rows.


def _coefficients(model: Any) -> np.ndarray:
    """Return the intercept and the slopes of a fitted scikit-learn model as one vector."""
    return np.append(model.intercept_, model.coef_)


def _sklearn(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    return _coefficients(LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-8).fit(X, y))


def _statsmodels(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    from statsmodels.api import Logit

    return Logit(y, np.column_stack([np.ones(len(y)), X])).fit(disp=0).params


def ml(n: int, p: int) -> Timers:
    """Time maximum likelihood (ML) on n rows of p columns, beside other libraries."""
    X, y = data(n, p)
    peers = {"scikit-learn": warm(partial(_sklearn, X, y)), "glum": in_glum(X, y, alpha=0, gradient_tol=1e-8)}
    if n <= _LARGEST_FOR_SLOW_PEERS:
        peers["statsmodels"] = warm(partial(_statsmodels, X, y))
        peers["R glm.fit"] = in_r("glm.fit(cbind(1, X), y, family = binomial())$coefficients", X, y)
    return warm(lambda: jl.fit(X, y, jl.ml()).params), peers


def default(n: int, p: int) -> Timers:
    """Time the default estimator beside scikit-learn's ML, which is not robust."""
    X, y = data(n, p)
    return warm(lambda: jl.fit(X, y).params), {"scikit-learn's ML": warm(partial(_sklearn, X, y))}


def glmrob(method: str, n: int, p: int, seed: int = 0) -> Timers:
    """Time an estimator beside R's `glmrob`. Its name there is `method`, and ours is that in lower case."""
    X, y = data(n, p, seed)
    estimator = getattr(jl, method.lower())()
    peer = in_r(f"coef(glmrob(y ~ X, family = binomial, method = '{method}'))", X, y, "robustbase")
    return warm(lambda: jl.fit(X, y, estimator).params), {"robustbase": peer}


def s_estimate(n: int, p: int) -> Timers:
    """Time the S-estimate of scatter beside R's. Our answer is the scatter, and R's is its determinant."""
    X, y = data(n, p)
    peer = in_r("det(getCov(CovSest(X)))", X, y, "rrcov")
    return warm(lambda: jl.s_estimate(X).scatter), {"rrcov": peer}


def mcd(n: int, p: int) -> Timers:
    """Time the minimum covariance determinant estimator beside R's. The answers are the locations."""
    X, y = data(n, p)
    peer = in_r("covMcd(X)$center", X, y, "robustbase")
    return warm(lambda: jl.scatter_estimate(X, jl.mcd()).location), {"robustbase": peer}


def _determinants(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Say whether our S-estimate is as good as R's. An S-estimate minimises the determinant, so ours may be smaller."""
    ratio = np.linalg.det(ours) / theirs[0]
    return f"{'agree' if ratio < 1 + 1e-6 else 'DIFFER'} (determinant ratio {ratio:.7f})"


def _optimistix(X: np.ndarray, y: np.ndarray) -> Timed:
    """Time ML on a batch X (count, n, 3), as the root of its gradient by optimistix's Newton solver."""
    import optimistix

    def fit(X: jax.Array, y: jax.Array) -> jax.Array:
        def loss(params: jax.Array) -> jax.Array:
            scores = params[0] + X @ params[1:]
            return (jnp.logaddexp(0, scores) - y * scores).mean()

        solver: Any = optimistix.Newton(rtol=1e-8, atol=1e-8)
        root: Any = optimistix.root_find(lambda params, _: jax.grad(loss)(params), solver, jnp.zeros(4), throw=False)
        return root.value

    timer = in_x64(warm(partial(jax.jit(jax.vmap(fit)), X, y)))
    return timer()


def batch(estimator: jl.Estimator, count: int, *, peer: bool) -> Timers:
    """Time `count` fits of 200 rows and 3 columns under `vmap`, beside optimistix's ML if `peer` is true."""
    X, y = data(count * 200, 3)
    X = X.reshape(count, 200, 3)
    y = y.reshape(count, 200)
    fits = jax.jit(jax.vmap(lambda X, y: jl.fit(X, y, estimator).params))
    peers: dict[str, Timer] = {"optimistix": partial(_optimistix, X, y)} if peer else {}
    return in_x64(warm(partial(fits, X, y))), peers


def _square_grid(side: int = 1000) -> np.ndarray:
    """Return a regular grid (side, side, 2) on [−6, 6]²."""
    coordinates = np.linspace(-6, 6, side)
    return np.stack(np.meshgrid(coordinates, coordinates), -1)


def surface(name: str, side: int = 1000) -> Timers:
    """Time the surface of the error rate at MODEL, for the label 1 and the estimator of this name.

    ML's surface has two peers in NumPy. One follows Proposition 1 of Croux, Haesbroeck and Joossens, by which IF2 is a
    quadratic form in the first-order influence on the params. The other simplifies that for this model, where the
    Fisher information is diagonal, and IF2 is the squared residual times a quadratic in x₂.
    """
    grid = _square_grid(side)
    estimator = getattr(jl, name)()
    # The information of the intercept, and of the second slope, is E[F(1 − F)] for the fitted probability F.
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    information = weights / weights.sum() @ (0.25 / np.cosh(nodes + 1) ** 2)
    constant = np.exp(-0.5) / np.sqrt(2 * np.pi) / 4 / information**2

    def closed_form() -> np.ndarray:
        return constant * (1 + grid[..., 1] ** 2) / (1 + np.exp(2 * grid[..., 0])) ** 2

    def proposition() -> np.ndarray:
        Z = np.concatenate([np.ones((side, side, 1)), grid], -1)
        # The influence on the first slope has the wrong scale here, but the quadratic form gives it no weight.
        influence = (1 / (1 + np.exp(Z @ MODEL.params)))[..., None] * Z / information
        return ((influence @ np.diag([1, 0, 1])) * influence).sum(-1) * constant * information**2

    ours = warm(lambda: jl.influence(estimator, MODEL, grid, 1, of=MODEL.error_rate).second)
    if name != "ml":
        return ours, {}
    return ours, {"NumPy, Proposition 1": warm(proposition), "NumPy, simplified for this model": warm(closed_form)}


def params_surface(population: jl.NormalModel | jl.Population, of: Callable[..., Any] | None = None) -> Timers:
    """Time the surface of WBY's params at a population, or that of the function `of` of the params."""
    grid = _square_grid()
    return alone(lambda: jl.influence(jl.wby(), population, grid, 1, of=of).second)


def wide_functional() -> Timers:
    """Time WBY's params at a normal model of ten columns with 5% of contamination at one point."""
    contaminated = jl.contaminate(jl.NormalModel.canonical(p=10), np.ones(10), 0, 0.05)
    return alone(lambda: jl.functional(jl.wby(), contaminated).params)


def sample_surface() -> Timers:
    """Time IF2 of ML's error rate at a sample, for a million points, beside differentiating a refit twice at each.

    The peer does only the first points, and its time is scaled up.
    """
    sample = jl.Sample(*MODEL.sample(1000))
    estimator = jl.ml()
    peer_points = 256
    grid = np.random.default_rng(0).uniform(-6, 6, (10**6, 2))

    def nested(x: jax.Array) -> jax.Array:
        def error_rate(eps: jax.Array) -> jax.Array:
            return MODEL.error_rate(jl.functional(estimator, jl.contaminate(sample, x, 1, eps)).params)

        return jax.grad(jax.grad(error_rate))(0.0)

    ours = warm(lambda: jl.influence(estimator, sample, grid, 1, of=MODEL.error_rate).second[:peer_points])
    peer = warm(partial(jax.jit(jax.vmap(nested)), grid[:peer_points]), scale=len(grid) / peer_points)
    return ours, {"vmap of a nested derivative": in_x64(peer)}


# The fits of one replication of Table 1 of Croux, Haesbroeck and Joossens. This code draws its own data.
_R_TABLE = """
y <- rbinom(200, 1, 0.5); X <- matrix(rnorm(600), 200); X[, 1] <- X[, 1] + y - 0.5
glm.fit(cbind(1, X), y, family = binomial()); LdaClassic(X, y)
keep <- logical(200)
for (j in 0:1) keep[y == j] <- getDistance(CovSest(X[y == j, ], bdp = 0.25)) <= qchisq(0.975, 3)
glm.fit(cbind(1, X[keep, ]), y[keep], family = binomial())$coefficients
"""


def table() -> Timers:
    """Time the whole simulation of Table 1, compilation included, beside a loop in R.

    R's time for one replication is scaled up to the table's 15 settings of 1,000 replications.
    """

    def ours() -> Timed:
        jax.clear_caches()
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            start = time.perf_counter()
            table1.simulate(Run(Path(folder)), "table1", table1.printed_rules)
            return Timed(time.perf_counter() - start, None)

    return ours, {"an R loop": in_r(_R_TABLE, *data(2, 1), "rrcov", scale=15000)}


def gradient(name: str, n: int, p: int) -> Timers:
    """Time a fit with the gradient of its first slope in the rows' weights, beside the fit alone."""
    X, y = data(n, p)

    def slope(X: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
        return jl.fit(X, y, getattr(jl, name)(), weights=weights).params[1]

    def timer_of(function: Callable[..., Any]) -> Timer:
        def timer() -> Timed:
            arguments = jax.device_put((X, y, np.ones(n)))  # Inside `in_x64`, so that they stay float64.
            return warm(partial(jax.jit(function), *arguments))()

        return in_x64(timer)

    return timer_of(jax.value_and_grad(slope, argnums=2)), {"the fit alone": timer_of(slope)}


def leave_one_out() -> Timers:
    """Time `leave_one_out` of ML beside refits. The peer refits for the first rows only, and its time is scaled up."""
    X, y = data(10**4, 10)
    estimator = jl.ml()
    peer_rows = 32
    weights = 1 - np.eye(peer_rows, len(y))  # Each refit gives one row no weight.
    refits = jax.jit(jax.vmap(lambda X, y, w: jl.fit(X, y, estimator, weights=w).params, (None, None, 0)))
    ours = warm(lambda: jl.leave_one_out(estimator, jl.Sample(X, y))[:peer_rows])
    peer = warm(partial(refits, X, y, weights), scale=len(y) / peer_rows)
    return ours, {"vmapped refits": in_x64(peer)}


def formula() -> Timers:
    """Time `regress` beside statsmodels' formulas, and beside formulaic followed by `fit`."""
    import pandas as pd

    X, y = data(200, 3)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y)
    text = "y ~ a + b + c"

    def statsmodels() -> np.ndarray:
        from statsmodels.formula.api import logit

        return logit(text, frame).fit(disp=0).params.to_numpy()

    def formulaic_then_fit() -> Any:
        import formulaic

        response, design = formulaic.model_matrix(text, frame)
        return jl.fit(design.to_numpy()[:, 1:], response.to_numpy(), jl.ml()).params

    ours = warm(lambda: jl.regress(text, frame, jl.ml()).params.to_numpy())
    return ours, {"statsmodels": warm(statsmodels), "formulaic, then fit": warm(formulaic_then_fit)}


def classifier() -> Timers:
    """Time our scikit-learn classifier with ML, beside that library's own and beside a bare `fit`."""
    from jaxlogit.sklearn import RobustLogisticRegression

    X, y = data(200, 3)
    ours = warm(lambda: _coefficients(RobustLogisticRegression("ml", alpha=0).fit(X, y)))
    return ours, {
        "scikit-learn": warm(partial(_sklearn, X, y)),
        "fit alone": warm(lambda: jl.fit(X, y, jl.ml()).params),
    }


def alone(function: Callable[[], Any]) -> Timers:
    """Time a function that has no peer."""
    return warm(function), {}


def _unchecked(*_: Any) -> str:
    """Say nothing about two answers that cannot be compared."""
    return ""


_loose = partial(largest_gap, tolerance=0.15)  # robustbase stops early, and its WBY weights only the start.
_SMALL = jl.Sample(*data(200, 3))

CASES = [
    Case("ML, 200 x 3", "2", partial(ml, 200, 3)),
    Case("ML, 10000 x 10", "2", partial(ml, 10**4, 10)),
    Case("ML, 1000000 x 4", "3", partial(ml, 10**6, 4)),
    Case("ML, 1000000 x 10", "3", partial(ml, 10**6, 10)),
    Case("ML, 1000000 x 50", "3", partial(ml, 10**6, 50)),
    Case("ML, 3000 x 25", "2", partial(ml, 3000, 25)),
    Case("ML, 100000 x 5", "2", partial(ml, 10**5, 5)),
    Case("ML, 20000 x 200", "2", partial(ml, 20000, 200)),
    Case("robust, 700000 x 12", "1", partial(default, 700_000, 12), _loose),
    # The time of robustbase's BY varies tenfold with the data.
    *(Case(f"BY, 200 x 3, seed {seed}", "20", partial(glmrob, "BY", 200, 3, seed), _loose) for seed in range(5)),
    Case("WBY, 200 x 3", "20", partial(glmrob, "WBY", 200, 3), _loose),
    Case("BY, 100000 x 10", "25", partial(glmrob, "BY", 10**5, 10), _loose),
    Case("WBY, 100000 x 10", "100", partial(glmrob, "WBY", 10**5, 10), _loose),
    Case("Mqle, 100000 x 10", "10", partial(glmrob, "Mqle", 10**5, 10), partial(largest_gap, tolerance=1e-3)),
    Case("S-estimate, 200 x 3", "15", partial(s_estimate, 200, 3), _determinants),
    Case("S-estimate, 10000 x 10", "300", partial(s_estimate, 10**4, 10), _determinants),
    Case("MCD, 100000 x 10", "2", partial(mcd, 10**5, 10), partial(largest_gap, tolerance=0.01)),
    Case("2000 ML fits of 200 x 3", "3", partial(batch, jl.ml(), 2000, peer=True)),
    Case("200 WBY fits of 200 x 3", "", partial(batch, jl.wby(), 200, peer=False)),
    Case("ML surface, 1000 x 1000", "3", partial(surface, "ml")),
    Case("ML surface, 1732 x 1732", "3", partial(surface, "ml", 1732)),
    Case("WBY surface, 1000 x 1000", "", partial(surface, "wby")),
    Case("IF2 of WBY's params, 1000 x 1000", "", partial(params_surface, MODEL)),
    Case("IF2 of WBY's params at t classes, 1000 x 1000", "", partial(params_surface, T_CLASSES)),
    Case("WBY surface at t classes, 1000 x 1000", "", partial(params_surface, T_CLASSES, T_CLASSES.error_rate)),
    Case("IF2 at a 1000-row sample, 1000000 points", "10000", sample_surface),
    Case("Table 1, compilation included", "8", table, _unchecked),
    Case("gradient of ml, 200 x 3", "0.5", partial(gradient, "ml", 200, 3), _unchecked),
    Case("gradient of ml, 1000000 x 10", "0.5", partial(gradient, "ml", 10**6, 10), _unchecked),
    Case("gradient of wby, 10000 x 10", "0.5", partial(gradient, "wby", 10**4, 10), _unchecked),
    Case("leave_one_out, 10000 x 10", "100", leave_one_out),
    Case("efficiency of WBY", "", partial(alone, lambda: jl.efficiency(jl.wby(), MODEL).relative)),
    Case("WBY at a contaminated model, p = 10", "", wide_functional),
    Case("tune BY", "", partial(alone, lambda: jl.tune(jl.by, MODEL, 0.95, start=0.5))),
    Case("worst_case of WBY", "", partial(alone, lambda: jl.worst_case(jl.wby(), MODEL, -6, 6).value)),
    Case("fragility of ML, 200 x 3", "", partial(alone, lambda: jl.fragility(jl.ml(), _SMALL, 1).count)),
    Case("regress, 200 x 3", "", formula),
    Case("RobustLogisticRegression, 200 x 3", "", classifier),
]
