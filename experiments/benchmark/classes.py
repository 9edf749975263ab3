"""The comparisons for more than two classes, beside scikit-learn's multinomial logistic regression.

Each of its solvers stops where its params are within about 1e-6 of the minimum. Ours are within 1e-8.
"""

from functools import partial

import jax
import numpy as np

import jaxlogit as jl

from .timing import Case, Timed, Timers, in_x64, largest_gap, warm

_TOLERANCES = {"newton-cholesky": 1e-8, "lbfgs": 1e-8}


def data(n: int, p: int, classes: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Draw n rows of p correlated columns, with labels from a multinomial logistic model."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    scores = X @ rng.normal(size=(p, classes)) * 1.5 / np.sqrt(p) + rng.normal(size=classes) / 2
    return X, np.asarray(np.argmax(scores + rng.gumbel(size=scores.shape), axis=1))


def _sklearn(X: np.ndarray, y: np.ndarray, solver: str, alpha: float = 0) -> np.ndarray:
    """Return scikit-learn's fit in the form of our params."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(alpha=alpha, solver=solver, tol=_TOLERANCES[solver], max_iter=10_000).fit(X, y)
    of_each_class = np.column_stack([model.intercept_, model.coef_])
    return of_each_class[1:] - of_each_class[0]


def ml(n: int, p: int, classes: int) -> Timers:
    """Time maximum likelihood (ML) beside both of scikit-learn's solvers for dense data."""
    X, y = data(n, p, classes)
    peers = {f"scikit-learn's {solver}": warm(partial(_sklearn, X, y, solver)) for solver in _TOLERANCES}
    return warm(lambda: jl.fit(X, y, jl.ml(), classes=classes).params), peers


def default(n: int, p: int, classes: int) -> Timers:
    """Time the default estimator beside our own ML."""
    X, y = data(n, p, classes)
    ours_ml = warm(lambda: jl.fit(X, y, jl.ml(), classes=classes).params)
    return warm(lambda: jl.fit(X, y, classes=classes).params), {"our ML": ours_ml}


def probe(n: int, p: int, classes: int, ridge: float = 1e-3) -> Timers:
    """Time a fit with a ridge that is too large for a Hessian, beside scikit-learn's L-BFGS."""
    X, y = data(n, p, classes)
    peer = warm(partial(_sklearn, X, y, "lbfgs", alpha=n * ridge))
    return warm(lambda: jl.fit(X, y, jl.ml(ridge=ridge), classes=classes).params), {"scikit-learn's lbfgs": peer}


def probe_gradient(n: int, p: int, classes: int, ridge: float = 1e-3) -> Timers:
    """Time that fit with the gradient of its squared slopes in the ridge and in X."""
    X, y = data(n, p, classes)

    def size(ridge: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
        return (jl.fit(X, y, jl.ml(ridge=ridge), classes=classes).coef ** 2).sum()

    def timer() -> Timed:
        return warm(partial(jax.jit(jax.grad(size, (0, 1))), *jax.device_put((np.float64(ridge), X, y))))()

    return in_x64(timer), {}


_SHAPES = [(500, 5, 3), (3000, 12, 4), (20_000, 20, 6), (100_000, 30, 10)]
_loose = partial(largest_gap, tolerance=0.3)  # The default and ML are different estimators.

CASES = [
    *(Case(f"{k} classes, ML, {n} x {p}", "3", partial(ml, n, p, k)) for n, p, k in _SHAPES),
    *(Case(f"{k} classes, robust, {n} x {p}", "0.33", partial(default, n, p, k), _loose) for n, p, k in _SHAPES),
    Case("100 classes, ML with a ridge, 50000 x 512", "2", partial(probe, 50_000, 512, 100)),
    Case("100 classes, its gradient, 50000 x 512", "", partial(probe_gradient, 50_000, 512, 100)),
]
