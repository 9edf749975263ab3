"""Looking for a second mode of a user's density, which neither its nodes nor its sampler would find."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics import loops
from .laws import Unimodal

_DISTANCES = 3.0 ** np.arange(1, 7)  # Of the starts from the centre, in the law's own spreads.
_OBLIQUE = 16  # Directions in which starts lie, beside the axes.
_STEPS = 200  # Enough to come in from the farthest start and to settle.
_SETTLED = 1e-3  # A climb whose steps have shrunk to this length is at a peak, and not on a long ridge.
_VALLEY = 3  # A drop of the log density between two peaks, to a twentieth of the lower one.
_NEGLIGIBLE = 25  # A peak whose log density is so far below the highest holds no probability that matters.

type _Climb = tuple[Array, Array, Array, Array]  # Each climb's point, height, direction and length of step.


def _starts(law: Unimodal) -> Array:
    """Whitened points: the centre, others far from it, and the quantiles along the axes if those are known."""
    p, dtype = law.width, law.centre.dtype
    oblique = np.random.default_rng(0).normal(size=(_OBLIQUE, p)) / np.sqrt(p)
    far = _DISTANCES[:, None, None] * np.vstack([np.eye(p), -np.eye(p), oblique])
    starts = jnp.asarray(np.vstack([np.zeros(p), *far]), dtype)
    if law.landmarks is None:
        return starts
    return jnp.vstack([starts, (law.landmarks[..., None] * jnp.eye(p, dtype=dtype)[:, None]).reshape(-1, p)])


def has_second_mode(law: Unimodal) -> Array:
    """Whether climbing the density from afar ends at a peak that a valley parts from the highest."""
    law = lax.stop_gradient(law)

    def log_density(white: Array) -> Array:
        return law.log_density(law.centre + white @ law.root.T)

    def climb(_: Array, state: _Climb) -> _Climb:
        """Try a step uphill. Its length doubles if it gains, and is quartered if not."""
        points, heights, directions, lengths = state
        trials = points + lengths[:, None] * directions
        values, pull_back = jax.vjp(log_density, trials)
        slopes = pull_back(jnp.ones_like(values))[0]
        uphill = jnp.nan_to_num(slopes / jnp.linalg.norm(slopes, axis=1, keepdims=True), posinf=0, neginf=0)
        gained = values > heights
        return (
            jnp.where(gained[:, None], trials, points),
            jnp.where(gained, values, heights),
            jnp.where(gained[:, None], uphill, directions),
            lengths * jnp.where(gained, 2, 0.25).astype(lengths.dtype),
        )

    starts = _starts(law)
    first = starts, jnp.full_like(starts[:, 0], -jnp.inf), jnp.zeros_like(starts), jnp.ones_like(starts[:, 0])
    points, heights, _, lengths = loops.repeat(_STEPS, climb, first, like=law.centre)
    highest = points[heights.argmax()]
    shares = jnp.linspace(0, 1, 17, dtype=points.dtype)[:, None, None]
    lowest = jax.vmap(log_density)(points + shares * (highest - points)).min(0)
    peaks = (lengths < _SETTLED) & (heights > heights.max() - _NEGLIGIBLE)
    return (peaks & (lowest < heights - _VALLEY)).any()
