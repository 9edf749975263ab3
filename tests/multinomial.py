"""Data and NumPy references for more than two classes. They use none of the library."""

import numpy as np
from scipy.special import log_softmax, softmax

MEANS = np.array([[-1.0, 0.0], [1.0, 0.0], [0.0, 1.5]])
COVARIANCE = np.array([[1.0, 0.3], [0.3, 1.0]])
PRIORS = np.array([0.5, 0.3, 0.2])


def class_data(seed=0, n=200):
    """Draw X (n, 2) and labels y (n,) from three normal classes."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n, p=PRIORS)
    return MEANS[y] + rng.multivariate_normal([0, 0], COVARIANCE, n), y


def with_ones(X):
    return np.insert(X, 0, 1, axis=-1)


def all_scores(params, X):
    return np.insert(with_ones(X) @ params.T, 0, 0, axis=-1)


def chances(params, X):
    return softmax(all_scores(params, X), axis=-1)


def row_gradients(params, X, Y, c=None):
    """Return each row's gradient (n, size) of ML's loss, or of BY's with the constant c. Y (n, K) holds the labels."""
    logs = log_softmax(all_scores(params, X), axis=1)
    pulls = (np.exp(logs) - Y) * (1 if c is None else np.exp(-np.sqrt(np.maximum(-logs, c))))
    slopes = pulls - np.exp(logs) * pulls.sum(1, keepdims=True)
    return (slopes[:, 1:, None] * with_ones(X)[:, None]).reshape(len(X), -1)


def information(params, X, weights):
    later = chances(params, X)[:, 1:]
    variances = later[:, :, None] * (np.eye(len(params)) - later[:, None])
    Z = with_ones(X)
    return np.einsum("n,njl,ns,nt->jslt", weights, variances, Z, Z, optimize=True).reshape(params.size, -1)


def newton(X, y, weights=1.0, ridge=0.0):
    """Return ML's params (K − 1, p + 1) by plain Newton steps. y holds labels (n,) or probabilities (n, K)."""
    Y = np.eye(y.max() + 1)[y] if y.ndim == 1 else y
    count = Y.shape[1]
    weights = np.broadcast_to(weights, len(X)) / np.sum(np.broadcast_to(weights, len(X)))
    params = np.zeros((count - 1, X.shape[1] + 1))
    penalty = np.kron(np.eye(count - 1) - 1 / count, np.diag(np.append(0, ridge + np.zeros(X.shape[1]))))
    for _ in range(15):
        gradient = weights @ row_gradients(params, X, Y) + penalty @ params.ravel()
        params -= np.linalg.solve(information(params, X, weights) + penalty, gradient).reshape(params.shape)
    return params


def fisher_rule(means, covariance, priors):
    """Return the params of the true log odds between normal classes."""
    slopes = np.linalg.solve(covariance, means.T).T
    of_each_class = np.column_stack([np.log(priors) - (slopes * means).sum(1) / 2, slopes])
    return of_each_class[1:] - of_each_class[0]


def differences(function, step):
    """Return the first and the second derivative of a function of one number at zero, to fourth order in the step."""
    far_left, left, middle, right, far_right = (function(step * multiple) for multiple in range(-2, 3))
    first = (far_left - 8 * left + 8 * right - far_right) / (12 * step)
    return first, (16 * (left + right) - far_left - far_right - 30 * middle) / (12 * step**2)
