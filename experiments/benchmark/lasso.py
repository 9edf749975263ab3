"""The comparisons for the lasso, beside scikit-learn, glum and R's glmnet.

Each peer stops where the conditions for a minimum hold to about 1e-8. Ours hold
to 1e-9. glmnet is also timed at its default threshold, where they hold to about 1e-5.
"""

from functools import partial

import jax
import numpy as np

import jaxlogit as jl

from .timing import Case, Timed, Timer, Timers, in_glum, in_r, in_x64, largest_gap, warm

_GLMNET_THRESHOLDS = {"glmnet": 1e-14, "glmnet, less accurate": 1e-7}


def data(n: int, p: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray, float]:
    """Draw correlated columns, of which ten matter. Return X, y and the least lasso that leaves no slope."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[:, 1:] += 0.5 * X[:, :-1]
    slopes = rng.choice([-1, 1], 10) * rng.uniform(0.4, 1.2, 10)
    y = 1.0 * (X[:, :10] @ slopes + 0.3 + rng.logistic(size=n) > 0)
    return X, y, np.abs((y - y.mean()) @ X).max() / n


def _sklearn(X: np.ndarray, y: np.ndarray, lasso: float, solver: str) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(alpha=len(y) * lasso, l1_ratio=1, solver=solver, tol=1e-8).fit(X, y)
    return np.append(model.intercept_, model.coef_)


def _glmnet(X: np.ndarray, y: np.ndarray, lassos: np.ndarray, l1_ratio: float = 1) -> dict[str, Timer]:
    """Return a timer for each threshold. Its answer is the params at the last lasso."""
    values = ", ".join(map(str, lassos / l1_ratio))
    options = f"alpha = {l1_ratio}, lambda = c({values}), standardize = FALSE"
    code = "fit <- glmnet(X, y, 'binomial', {}, thresh = {}); last <- ncol(fit$beta); c(fit$a0[last], fit$beta[, last])"
    return {name: in_r(code.format(options, level), X, y, "glmnet") for name, level in _GLMNET_THRESHOLDS.items()}


def one_fit(n: int, p: int) -> Timers:
    """Time maximum likelihood (ML) at a tenth of the lasso that leaves no slope."""
    X, y, largest = data(n, p)
    lasso = largest / 10
    peers = _glmnet(X, y, np.array([lasso])) | {
        "glum": in_glum(X, y, alpha=float(lasso), l1_ratio=1, gradient_tol=1e-8)
    }
    for solver in ["newton-cd", "newton-cd-gram"] if n > p else ["newton-cd"]:  # The second forms a matrix (p, p).
        peers[f"scikit-learn's {solver}"] = warm(partial(_sklearn, X, y, lasso, solver))
    return warm(lambda: jl.fit(X, y, jl.ml(lasso=lasso)).params), peers


def path(n: int, p: int) -> Timers:
    """Time ML at 50 lassos, from the one that leaves no slope down to a hundredth of it."""
    X, y, largest = data(n, p)
    lassos = np.geomspace(largest, largest / 100, 50)
    return warm(lambda: jl.path(X, y, jl.ml(), lasso=lassos).params[-1]), _glmnet(X, y, lassos)


def elastic_net(n: int, p: int) -> Timers:
    """Time ML with a ridge that is nine times the lasso, which on wide data leaves more slopes than rows."""
    X, y, largest = data(n, p)
    lasso = largest / 20
    ours = warm(lambda: jl.fit(X, y, jl.ml(lasso=lasso, ridge=9 * lasso)).params)
    return ours, _glmnet(X, y, np.array([lasso]), l1_ratio=0.1)


def default(n: int, p: int) -> Timers:
    """Time the default estimator beside our own ML, at the lasso of `one_fit`."""
    X, y, largest = data(n, p)
    ours_ml = warm(lambda: jl.fit(X, y, jl.ml(lasso=largest / 10)).params)
    return warm(lambda: jl.fit(X, y, jl.robust(lasso=largest / 10)).params), {"our ML": ours_ml}


def default_path(n: int, p: int) -> Timers:
    """Time the default estimator along the lassos of `path`."""
    X, y, largest = data(n, p)
    return warm(lambda: jl.path(X, y, lasso=np.geomspace(largest, largest / 100, 50)).params), {}


def gradient(n: int, p: int) -> Timers:
    """Time the fit of `one_fit` with the gradient of its squared slopes in the lasso and in X."""
    X, y, largest = data(n, p)

    def size(lasso: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
        return (jl.fit(X, y, jl.ml(lasso=lasso)).coef ** 2).sum()

    def timer() -> Timed:
        return warm(partial(jax.jit(jax.grad(size, (0, 1))), *jax.device_put((largest / 10, X, y))))()

    return in_x64(timer), {}


_SHAPES = [(200, 5000), (5000, 500), (200_000, 50)]
_OTHER_SHAPES = [(300, 20), (1000, 2000), (30_000, 200)]  # The working sets' sizes were not chosen on these.
_near = partial(largest_gap, tolerance=1e-2)  # glmnet's default threshold leaves errors of this order.
_loose = partial(largest_gap, tolerance=1)  # The same lasso shrinks BY's loss about twice as much.

CASES = [
    *(Case(f"lasso, {n} x {p}", "2", partial(one_fit, n, p), _near) for n, p in _SHAPES + _OTHER_SHAPES),
    *(Case(f"lasso path, {n} x {p}", "1", partial(path, n, p), _near) for n, p in _SHAPES + _OTHER_SHAPES),
    *(Case(f"lasso with a ridge, {n} x {p}", "2", partial(elastic_net, n, p), _near) for n, p in _SHAPES),
    *(Case(f"lasso in the default, {n} x {p}", "", partial(default, n, p), _loose) for n, p in _SHAPES),
    *(Case(f"lasso path of the default, {n} x {p}", "", partial(default_path, n, p)) for n, p in _SHAPES),
    *(Case(f"lasso's gradient, {n} x {p}", "", partial(gradient, n, p)) for n, p in _SHAPES),
]
