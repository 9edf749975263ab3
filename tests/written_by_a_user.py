"""Maximum likelihood as a user would write it for `from_objective` and `from_equations`."""

import jax
import jax.numpy as jnp

START = {"b": 0, "w": [0, 0]}  # The unknowns of `deviance` for two columns.


def deviance(theta, x, y):
    """Return one row's negative log-likelihood. `theta` holds the intercept b and the slopes w."""
    s = theta["b"] + x @ theta["w"]
    return jax.nn.softplus(s) - y * s


def score(theta, x, y):
    """Return the gradient of one row's negative log-likelihood. `theta` is a vector, with the intercept first."""
    return (jax.nn.sigmoid(theta[0] + x @ theta[1:]) - y) * jnp.append(1, x)
