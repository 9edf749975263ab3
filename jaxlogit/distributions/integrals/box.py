"""A rule for an integrand that jumps or bends on the faces of a box, or on other planes along the axes.

The rule works in the standardised coordinates u in which each of those planes is u_j = constant. It nests one axis
within another: for each node of the earlier coordinates, the next coordinate gets a one-dimensional rule that is cut
at the planes. If the integrand is constant outside the box, the nodes cover only the box.

The integrand may also bend where a linear score has a kink. That happens on an oblique plane, which cuts the innermost
axis at a place that depends on the earlier coordinates. The axes are ordered so that the score is steepest along the
innermost one.

Beyond three columns nesting would take too many nodes. All coordinates but the innermost then come from Sobol points.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy.stats import qmc  # Lazy, since it takes half a second to import.

from ...numerics.linalg import epsilon, identity
from ..base import Edge
from ..laws import Unimodal
from .axis import Axis
from .frame import Frame, with_next_coordinate

_MOST_NESTED = 3  # With more columns than this, the outer coordinates are Sobol points.
_SOBOL_DIGITS = 12  # There are two to this power of them, which gives moments to about 2e-3 in ten columns.
_BITS = 23  # Those of a Sobol coordinate. Float32 holds them all, and half of the last.
_HEAVY_WIDENING = 1.3  # For a power tail they are spread more widely, so that their weights stay moderate.


def box_rule(
    law: Unimodal, axis: Axis, params: Array | None, kinks: Array, edge: Edge, standardisation: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Return nodes (m, p) and their probabilities (m,) under the law.

    Args:
        law: The law of x.
        axis: How nodes are placed along each axis.
        params: The intercept and slopes (p + 1,) of the score along which the integrand varies, if there is one.
        kinks: The scores at which the integrand bends.
        edge: Holds the `planes`, and says whether the integrand is constant beyond the outer two.
        standardisation: The centre (p,) and the matrix (p, p) that give u = matrix·(x − centre).
    """
    centre, matrix = standardisation
    p = law.width
    planes = edge.planes
    assert planes is not None

    axes = jnp.linalg.inv(matrix)
    if params is None:
        params_in_u = None
        order = jnp.arange(p)
    else:
        params_in_u = jnp.append(params[0] + centre @ params[1:], params[1:] @ axes)
        order = jnp.argsort(jnp.abs(params_in_u[1:]))
    frame = Frame.of(law, centre, matrix[order], axes[:, order])
    window = jnp.stack([planes[0], planes[-1]]) if edge.bounded else None

    def score_cuts(earlier: Array, j: int) -> Array:
        """Return the cuts (n, c) that the score needs on axis j, for the n settings of the earlier coordinates."""
        if params_in_u is None or j < p - 2:
            return earlier[:, :0]
        slopes = params_in_u[1:][order]
        if j == p - 1:
            scores = axis.score_breaks(kinks)
        else:  # The inner integral bends where the plane of a kink leaves the box through a face of the last axis.
            faces = planes[:0] if window is None else window
            scores = (kinks[:, None] - slopes[-1] * faces).ravel()
        has_slope = jnp.abs(slopes[j]) > epsilon(slopes) ** 0.5
        cuts = (scores - params_in_u[0] - (earlier @ slopes[:j])[:, None]) / jnp.where(has_slope, slopes[j], 1)
        return jnp.where(has_slope, cuts, lax.stop_gradient(planes[-1]))  # Without a slope, repeat a cut that exists.

    if p > _MOST_NESTED:
        u, volumes = _outer_sobol_points(frame, axis, window)
    else:  # One point, which has no coordinates yet.
        u = centre[None, :0]
        volumes = jnp.ones_like(centre[:1])
    for j in range(u.shape[1], p):
        inner_planes = planes[1:-1] if edge.bounded else planes
        cuts = [jnp.tile(inner_planes, (len(u), 1)), frame.landmark_cuts(u), score_cuts(u, j)]
        if frame.follows_landmarks and j < p - 1 and window is not None:
            # The inner integral changes abruptly where a face passes a steep part of the density.
            cuts += [frame.landmarks_on_line(identity(centre)[1], face)[None] for face in window]
        mean, spread = frame.conditional(u)
        values, lengths = axis.nodes(mean, spread, jnp.concatenate(cuts, 1), window)
        u, volumes = with_next_coordinate(u, volumes, values, lengths)
    return frame.rule(u, volumes, jnp.linalg.slogdet(axes)[1], bounded=edge.bounded)


@functools.cache
def _sobol(dimensions: int) -> np.ndarray:
    """Return scrambled Sobol points (n, dimensions), as whole numbers of `_BITS` bits."""
    points = qmc.Sobol(dimensions, seed=0, bits=_BITS).random_base2(_SOBOL_DIGITS)
    return (points * 2**_BITS).astype(np.uint32)


def _outer_sobol_points(frame: Frame, axis: Axis, window: Array | None) -> tuple[Array, Array]:
    """Return points (n, p − 1) for all coordinates but the last, and the volume (n,) that each stands for.

    This is importance sampling. Each coordinate comes from a normal law about its conditional mean, truncated to the
    window, by inverting that law's distribution function. A point's volume is 1/n over the density of that choice.
    """
    p = len(frame.centre)
    dtype = frame.centre.dtype
    key = jax.random.key(jnp.asarray(axis.jitter).astype(jnp.int32))
    # Flipping the same bits in every point gives other points that are just as even. Adding a shift would cost a digit.
    flips = jax.random.bits(key, (p - 1,), jnp.uint32) % 2**_BITS
    uniform = ((flips ^ _sobol(p - 1)).astype(dtype) + 0.5) / 2**_BITS
    margin = epsilon(uniform)

    u = uniform[:, :0]
    volumes = jnp.full_like(uniform[:, 0], 1 / len(uniform))
    for j in range(p - 1):
        mean, spread = lax.stop_gradient(frame.conditional(u))
        spread *= _HEAVY_WIDENING if axis.heavy_tailed else 1
        low, high = (0.0, 1.0) if window is None else (jax.scipy.special.ndtr((end - mean) / spread) for end in window)
        levels = jnp.clip(low + (high - low) * uniform[:, j], margin, 1 - margin)
        z = jax.scipy.special.ndtri(levels)
        u = jnp.column_stack([u, mean + spread * z])
        volumes *= (high - low) * spread / jax.scipy.stats.norm.pdf(z)
    return u, volumes
