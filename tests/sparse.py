"""Data and NumPy references for the lasso. They use none of the library."""

import numpy as np
from scipy.special import expit, log_softmax


def sparse_data(seed=0, n=200, p=12):
    """Draw correlated columns X (n, p), of which five matter, and labels y (n,)."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[:, 1:] += 0.5 * X[:, :-1]
    return X, 1.0 * (X[:, :5] @ [1.2, -1, 0.8, 0.6, -0.6] + 0.3 + rng.logistic(size=n) > 0)


def sparse_class_data(seed=0, n=200, p=12, count=4):
    """Draw X (n, p) and the codes y (n,) of so many classes, each of which has one column of its own."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, (1.5 * X[:, :count] + rng.gumbel(size=(n, count))).argmax(1)


def ml_slope(s, y):
    return expit(s) - y


def by_slope(s, y):
    return (expit(s) - y) * sum(expit(t) * np.exp(-np.sqrt(np.maximum(np.logaddexp(0, t), 0.5))) for t in (s, -s))


def _gap(slopes, gradient, lasso):
    return np.where(slopes == 0, np.abs(gradient) - lasso, np.abs(gradient + lasso * np.sign(slopes)))


def optimality_gap(params, X, y, lasso, ridge=0.0, slope=ml_slope, weights=1.0, offset=0.0):
    """Return by how much the params miss the conditions for a minimum, beside the size of the terms that cancel."""
    pulls = weights * slope(params[0] + X @ params[1:] + offset, y) / len(y)
    gaps = _gap(params[1:], pulls @ X + ridge * params[1:], lasso)
    return max(abs(pulls.sum()), (gaps / np.maximum(np.abs(pulls) @ np.abs(X) + lasso, 1e-300)).max())


def class_optimality_gap(intercepts, slopes, X, y, lasso, ridge=0.0, c=None):
    """Do the same for the intercepts (K,) and slopes (K, p) of all classes, under ML, or BY with the constant c."""
    logs = log_softmax(intercepts + X @ slopes.T, axis=1)
    pulls = (np.exp(logs) - np.eye(len(slopes))[y]) * (1 if c is None else np.exp(-np.sqrt(np.maximum(-logs, c))))
    pulls = (pulls - np.exp(logs) * pulls.sum(1, keepdims=True)) / len(y)
    return max(np.abs(pulls.sum(0)).max(), _gap(slopes, pulls.T @ X + ridge * slopes, lasso).max())


def coordinate_descent(X, y, lasso, ridge=0.0, weights=1.0):
    """Return ML's params under the penalty, by Newton steps that cyclic coordinate descent solves."""
    Z = np.insert(X, 0, 1, axis=1)
    weights = np.broadcast_to(weights, y.shape) / np.sum(np.broadcast_to(weights, y.shape))
    lasso, ridge = (np.append(0, strength + np.zeros(X.shape[1])) for strength in (lasso, ridge))
    params = np.zeros(Z.shape[1])
    for _ in range(10):
        chances = expit(Z @ params)
        hessian = (Z.T * weights * chances * (1 - chances)) @ Z + np.diag(ridge)
        gradient = Z.T @ (weights * (chances - y)) + ridge * params
        for j in np.tile(np.arange(len(params)), 15):
            pull = hessian[j, j] * params[j] - gradient[j]
            new = np.sign(pull) * max(abs(pull) - lasso[j], 0) / hessian[j, j]
            gradient += hessian[j] * (new - params[j])
            params[j] = new
    return params
