"""The warm comparisons: float64, NumPy in and out, validation included."""

import contextlib
import io
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxlogit as jl

from .. import table1
from ..common import Run
from .timing import Case, Timed, Timer, data, in_glum, in_r, in_x64, largest_gap, warm

type Timers = tuple[Timer, dict[str, Timer]]
MODEL = jl.NormalModel.canonical(p=2, delta=2.0)
T_CLASSES = jl.Population(jl.laws.StudentT(4, MODEL.mu0, np.eye(2)), jl.laws.StudentT(4, MODEL.mu1, np.eye(2)))


def _coefficients(model: Any) -> np.ndarray:
    return np.append(model.intercept_, model.coef_)


def _sklearn(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    return _coefficients(LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-8).fit(X, y))


def _statsmodels(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    from statsmodels.api import Logit

    return Logit(y, np.column_stack([np.ones(len(y)), X])).fit(disp=0).params


def ml(n: int, p: int) -> Timers:
    X, y = data(n, p)
    peers = {"scikit-learn": warm(partial(_sklearn, X, y)), "glum": in_glum(X, y, alpha=0, gradient_tol=1e-8)}
    if n <= 10**5:
        peers["statsmodels"] = warm(partial(_statsmodels, X, y))
        peers["R glm.fit"] = in_r("glm.fit(cbind(1, X), y, family = binomial())$coefficients", X, y)
    return warm(lambda: jl.fit(X, y, jl.ml()).params), peers


def default(n: int, p: int) -> Timers:
    X, y = data(n, p)
    return warm(lambda: jl.fit(X, y).params), {"scikit-learn's ML": warm(partial(_sklearn, X, y))}


def glmrob(method: str, n: int, p: int, seed: int = 0) -> Timers:
    (X, y), estimator = data(n, p, seed), getattr(jl, method.lower())()
    peer = in_r(f"coef(glmrob(y ~ X, family = binomial, method = '{method}'))", X, y, "robustbase")
    return warm(lambda: jl.fit(X, y, estimator).params), {"robustbase": peer}


def s_estimate(n: int, p: int) -> Timers:
    X, y = data(n, p)
    return warm(lambda: jl.s_estimate(X).scatter), {"rrcov": in_r("det(getCov(CovSest(X)))", X, y, "rrcov")}


def mcd(n: int, p: int) -> Timers:
    X, y = data(n, p)
    return warm(lambda: jl.scatter_estimate(X, jl.mcd()).location), {
        "robustbase": in_r("covMcd(X)$center", X, y, "robustbase")
    }


def _determinants(ours: np.ndarray, theirs: np.ndarray) -> str:
    ratio = np.linalg.det(ours) / theirs[0]
    return f"{'agree' if ratio < 1 + 1e-6 else 'DIFFER'} (determinant ratio {ratio:.7f})"


def _optimistix(X: np.ndarray, y: np.ndarray) -> Timed:
    import optimistix

    def fit(X: jax.Array, y: jax.Array) -> jax.Array:
        def loss(params: jax.Array) -> jax.Array:
            s = params[0] + X @ params[1:]
            return (jnp.logaddexp(0, s) - y * s).mean()

        solver: Any = optimistix.Newton(rtol=1e-8, atol=1e-8)
        return optimistix.root_find(lambda p, _: jax.grad(loss)(p), solver, jnp.zeros(4), throw=False).value

    return in_x64(warm(partial(jax.jit(jax.vmap(fit)), X, y)))()


def batch(estimator: jl.Estimator, count: int, *, peer: bool) -> Timers:
    X, y = data(count * 200, 3)
    X, y = X.reshape(count, 200, 3), y.reshape(count, 200)
    fits = jax.jit(jax.vmap(lambda X, y: jl.fit(X, y, estimator).params))
    return in_x64(warm(partial(fits, X, y))), {"optimistix": partial(_optimistix, X, y)} if peer else {}


def surface(name: str) -> Timers:
    grid, estimator = np.stack(np.meshgrid(*[np.linspace(-6, 6, 1000)] * 2), -1), getattr(jl, name)()
    # At this model M is diagonal, and IF2 is the squared residual times a quadratic in x₂.
    t, weights = np.polynomial.hermite_e.hermegauss(100)
    information = weights / weights.sum() @ (0.25 / np.cosh(t + 1) ** 2)
    constant = np.exp(-0.5) / np.sqrt(2 * np.pi) / 4 / information**2

    def closed_form() -> np.ndarray:
        return constant * (1 + grid[..., 1] ** 2) / (1 + np.exp(2 * grid[..., 0])) ** 2

    def proposition() -> np.ndarray:
        Z = np.concatenate([np.ones((1000, 1000, 1)), grid], -1)
        first = (1 / (1 + np.exp(Z @ MODEL.params)))[..., None] * Z / information
        return ((first @ np.diag([1, 0, 1])) * first).sum(-1) * constant * information**2

    ours = warm(lambda: jl.influence(estimator, MODEL, grid, 1, of=MODEL.error_rate).second)
    peers = {"NumPy, Proposition 1": warm(proposition), "NumPy, simplified for this model": warm(closed_form)}
    return ours, peers if name == "ml" else {}


def params_surface(at: Any, of: Any = None) -> Timers:
    grid = np.stack(np.meshgrid(*[np.linspace(-6, 6, 1000)] * 2), -1)
    return alone(lambda: jl.influence(jl.wby(), at, grid, 1, of=of).second)


def wide_functional() -> Timers:
    at = jl.contaminate(jl.NormalModel.canonical(p=10), np.ones(10), 0, 0.05)
    return alone(lambda: jl.functional(jl.wby(), at).params)


def sample_surface() -> Timers:
    """The peer does the first 256 of the million points, and its time is scaled up."""
    sample, estimator = jl.Sample(*MODEL.sample(1000)), jl.ml()
    grid = np.random.default_rng(0).uniform(-6, 6, (10**6, 2))

    def nested(x: jax.Array) -> jax.Array:
        def risk(eps: jax.Array) -> jax.Array:
            return MODEL.error_rate(jl.functional(estimator, jl.contaminate(sample, x, 1, eps)).params)

        return jax.grad(jax.grad(risk))(0.0)

    ours = warm(lambda: jl.influence(estimator, sample, grid, 1, of=MODEL.error_rate).second[:256])
    return ours, {
        "vmap of a nested derivative": in_x64(warm(partial(jax.jit(jax.vmap(nested)), grid[:256]), 10**6 / 256))
    }


_R_TABLE = """
y <- rbinom(200, 1, 0.5); X <- matrix(rnorm(600), 200); X[, 1] <- X[, 1] + y - 0.5
glm.fit(cbind(1, X), y, family = binomial()); LdaClassic(X, y)
keep <- logical(200)
for (j in 0:1) keep[y == j] <- getDistance(CovSest(X[y == j, ], bdp = 0.25)) <= qchisq(0.975, 3)
glm.fit(cbind(1, X[keep, ]), y[keep], family = binomial())$coefficients
"""


def table() -> Timers:
    """R does one replication's fits many times, and its time is scaled up to the 15,000."""

    def ours() -> Timed:
        jax.clear_caches()
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            start = time.perf_counter()
            table1.simulate(Run(Path(folder)), "table1", table1.printed_rules)
            return Timed(time.perf_counter() - start, None)

    return ours, {"an R loop": in_r(_R_TABLE, *data(2, 1), "rrcov", scale=15000)}


def gradient(name: str, n: int, p: int) -> Timers:
    X, y = data(n, p)

    def slope(X: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
        return jl.fit(X, y, getattr(jl, name)(), weights=weights).params[1]

    def timer(function: Any) -> Timer:
        return in_x64(lambda: warm(partial(jax.jit(function), *jax.device_put((X, y, np.ones(n)))))())

    return timer(lambda *args: jax.value_and_grad(slope, 2)(*args)), {"the fit alone": timer(slope)}


def leave_one_out() -> Timers:
    """The peer refits without each of the first 32 rows, and its time is scaled up."""
    (X, y), estimator = data(10**4, 10), jl.ml()
    refits = jax.jit(jax.vmap(lambda X, y, w: jl.fit(X, y, estimator, weights=w).params, (None, None, 0)))
    ours = warm(lambda: jl.leave_one_out(estimator, jl.Sample(X, y))[:32])
    return ours, {"vmapped refits": in_x64(warm(partial(refits, X, y, 1 - np.eye(32, len(y))), len(y) / 32))}


def formula() -> Timers:
    import pandas as pd

    X, y = data(200, 3)
    frame, text = pd.DataFrame(X, columns=list("abc")).assign(y=y), "y ~ a + b + c"

    def statsmodels() -> np.ndarray:
        from statsmodels.formula.api import logit

        return logit(text, frame).fit(disp=0).params.to_numpy()

    def parts() -> Any:
        import formulaic

        response, design = formulaic.model_matrix(text, frame)
        return jl.fit(design.to_numpy()[:, 1:], response.to_numpy(), jl.ml()).params

    return warm(lambda: jl.regress(text, frame, jl.ml()).params.to_numpy()), {
        "statsmodels": warm(statsmodels),
        "formulaic, then fit": warm(parts),
    }


def classifier() -> Timers:
    from jaxlogit.sklearn import RobustLogisticRegression

    X, y = data(200, 3)
    ours = warm(lambda: _coefficients(RobustLogisticRegression("ml", alpha=0).fit(X, y)))
    return ours, {
        "scikit-learn": warm(partial(_sklearn, X, y)),
        "fit alone": warm(lambda: jl.fit(X, y, jl.ml()).params),
    }


def alone(function: Any) -> Timers:
    return warm(function), {}


def _unchecked(*_: Any) -> str:
    return ""


_loose = partial(largest_gap, tolerance=0.15)  # robustbase stops early, and its WBY weights only the start.
_SMALL = jl.Sample(*data(200, 3))

CASES = [
    *(
        Case(f"ML, {n} x {p}", goal, partial(ml, n, p))
        for n, p, goal in [(200, 3, "2"), (10**4, 10, "2"), (10**6, 4, "3"), (10**6, 10, "3"), (10**6, 50, "3")]
    ),
    *(Case(f"ML, {n} x {p}", "2", partial(ml, n, p)) for n, p in [(3000, 25), (10**5, 5), (20000, 200)]),
    Case("robust, 700000 x 12", "1", partial(default, 700_000, 12), _loose),
    # The time of robustbase's BY varies tenfold with the data.
    *(Case(f"BY, 200 x 3, seed {seed}", "20", partial(glmrob, "BY", 200, 3, seed), _loose) for seed in range(5)),
    *(
        Case(f"{m}, {n} x {p}", goal, partial(glmrob, m, n, p), _loose)
        for m, n, p, goal in [("WBY", 200, 3, "20"), ("BY", 10**5, 10, "25"), ("WBY", 10**5, 10, "100")]
    ),
    Case("Mqle, 100000 x 10", "10", partial(glmrob, "Mqle", 10**5, 10), partial(largest_gap, tolerance=1e-3)),
    *(
        Case(f"S-estimate, {n} x {p}", goal, partial(s_estimate, n, p), _determinants)
        for n, p, goal in [(200, 3, "15"), (10**4, 10, "300")]
    ),
    Case("MCD, 100000 x 10", "2", partial(mcd, 10**5, 10), partial(largest_gap, tolerance=0.01)),
    Case("2000 ML fits of 200 x 3", "3", partial(batch, jl.ml(), 2000, peer=True)),
    Case("200 WBY fits of 200 x 3", "", partial(batch, jl.wby(), 200, peer=False)),
    Case("ML surface, 1000 x 1000", "3", partial(surface, "ml")),
    Case("WBY surface, 1000 x 1000", "", partial(surface, "wby")),
    Case("IF2 of WBY's params, 1000 x 1000", "", partial(params_surface, MODEL)),
    Case("IF2 of WBY's params at t classes, 1000 x 1000", "", partial(params_surface, T_CLASSES)),
    Case("WBY surface at t classes, 1000 x 1000", "", partial(params_surface, T_CLASSES, T_CLASSES.error_rate)),
    Case("IF2 at a 1000-row sample, 1000000 points", "10000", sample_surface),
    Case("Table 1, compilation included", "8", table, _unchecked),
    *(
        Case(f"gradient of {m}, {n} x {p}", "0.5", partial(gradient, m, n, p), _unchecked)
        for m, n, p in [("ml", 200, 3), ("ml", 10**6, 10), ("wby", 10**4, 10)]
    ),
    Case("leave_one_out, 10000 x 10", "100", leave_one_out),
    Case("efficiency of WBY", "", partial(alone, lambda: jl.efficiency(jl.wby(), MODEL).relative)),
    Case("WBY at a contaminated model, p = 10", "", wide_functional),
    Case("tune BY", "", partial(alone, lambda: jl.tune(jl.by, MODEL, 0.95, start=0.5))),
    Case("worst_case of WBY", "", partial(alone, lambda: jl.worst_case(jl.wby(), MODEL, -6, 6).value)),
    Case("fragility of ML, 200 x 3", "", partial(alone, lambda: jl.fragility(jl.ml(), _SMALL, 1).count)),
    Case("regress, 200 x 3", "", formula),
    Case("RobustLogisticRegression, 200 x 3", "", classifier),
]
