"""A search for a second mode of a user's density, which neither its quadrature nodes nor its sampler would find.

Over a hundred climbs start at the centre and far from it, and each goes uphill on the log density. If one ends at a
peak that a valley parts from the highest peak, the density is refused, and the user must give it as a `Mixture`. A
narrow spike that no climb reaches goes unseen.

Points are in the law's whitened coordinates, and a point's height is its log density.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics import loops
from .laws import Unimodal

_DISTANCES = 3.0 ** np.arange(1, 7)  # The starts lie this many of the law's own spreads from the centre.
_OBLIQUE = 16  # They lie on the axes, and in this many random directions.
_STEPS = 200  # This is enough to come in from the farthest start and to settle.
_SETTLED = 1e-3  # A climb whose steps have shrunk to this length is at a peak, and not on a long ridge.
_VALLEY = 3  # A valley lies so far below the lower peak, which is a twentieth of its density.
_PROBES = 17  # A valley is sought at this many points of the straight line between two peaks.
_NEGLIGIBLE = 25  # A peak that is so far below the highest holds no probability that matters.


class _Climbs(NamedTuple):
    """The state of k climbs."""

    points: Array  # (k, p), the highest point that each has reached.
    heights: Array  # (k,)
    directions: Array  # (k, p), the unit vector that points uphill there.
    lengths: Array  # (k,), the length of the next step.


def has_second_mode(law: Unimodal) -> Array:
    """Say whether climbing the density from afar ends at a peak that a valley parts from the highest."""
    law = lax.stop_gradient(law)

    def log_density(points: Array) -> Array:
        return law.log_density(law.centre + points @ law.root.T)

    def step(_: Array, climbs: _Climbs) -> _Climbs:
        """Try a step uphill. Its length doubles if it gains, and is quartered if not."""
        trials = climbs.points + climbs.lengths[:, None] * climbs.directions
        heights, pull_back = jax.vjp(log_density, trials)
        (gradients,) = pull_back(jnp.ones_like(heights))
        uphill = jnp.nan_to_num(gradients / jnp.linalg.norm(gradients, axis=1, keepdims=True), posinf=0, neginf=0)
        gained = heights > climbs.heights
        return _Climbs(
            points=jnp.where(gained[:, None], trials, climbs.points),
            heights=jnp.where(gained, heights, climbs.heights),
            directions=jnp.where(gained[:, None], uphill, climbs.directions),
            lengths=climbs.lengths * jnp.where(gained, 2, 0.25).astype(climbs.lengths.dtype),
        )

    # The first step has no direction, so it only evaluates the starts.
    starts = _starts(law)
    initial = _Climbs(
        points=starts,
        heights=jnp.full_like(starts[:, 0], -jnp.inf),
        directions=jnp.zeros_like(starts),
        lengths=jnp.ones_like(starts[:, 0]),
    )
    ends = loops.repeat(_STEPS, step, initial, like=law.centre)

    summit = ends.points[ends.heights.argmax()]
    fractions = jnp.linspace(0, 1, _PROBES, dtype=ends.points.dtype)[:, None, None]
    lowest_on_the_way = jax.vmap(log_density)(ends.points + fractions * (summit - ends.points)).min(0)
    is_peak = (ends.lengths < _SETTLED) & (ends.heights > ends.heights.max() - _NEGLIGIBLE)
    return (is_peak & (lowest_on_the_way < ends.heights - _VALLEY)).any()


def _starts(law: Unimodal) -> Array:
    """Return the starts (k, p): the centre, points far from it, and the quantiles along the axes if those are known."""
    p = law.width
    dtype = law.centre.dtype
    oblique = np.random.default_rng(0).normal(size=(_OBLIQUE, p)) / np.sqrt(p)
    far = _DISTANCES[:, None, None] * np.vstack([np.eye(p), -np.eye(p), oblique])
    starts = jnp.asarray(np.vstack([np.zeros(p), *far]), dtype)
    if law.landmarks is None:
        return starts
    quantile_points = law.landmarks[..., None] * jnp.eye(p, dtype=dtype)[:, None]
    return jnp.vstack([starts, quantile_points.reshape(-1, p)])
