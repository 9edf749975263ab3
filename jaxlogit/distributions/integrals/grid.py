"""A rule for a user's density in a few columns: its own axes, one within another, split at its quantiles.

Such a density may be steep anywhere, as the lognormal is near zero. Here the axes stay put under differentiation, and
only the panels beside a kink or an edge move. So the derivatives of the density hardly enter.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...numerics.linalg import epsilon, identity, invert_lower, whiten
from ...numerics.quadrature import chord
from ..base import Edge
from ..laws import Unimodal
from .axis import Axis
from .frame import Frame, root_or_zero

MOST_COLUMNS = 3  # The nodes number about a hundred to this power.
# The quantiles, as normal scores, by the number of columns. Less than 1e-9 of the probability lies beyond them.
_SCORES = {1: np.linspace(-7, 7, 57), 2: np.linspace(-6.5, 6.5, 15), 3: np.linspace(-6, 6, 9)}
_SCAN = np.linspace(-9, 9, 2**15)  # In asinh of a whitened coordinate, out to four thousand spreads.


def landmarks(law: Unimodal, jitter: Array | float) -> Array:
    """Quantiles (p, m) of the density along each of its whitened axes through its centre."""
    law, scores = lax.stop_gradient(law), jnp.asarray(_SCORES[law.width], law.centre.dtype)
    scan = jnp.asarray(_SCAN, scores.dtype)
    # The jitter leaves the median alone, since a density with a cusp usually has it there.
    levels = jax.scipy.special.ndtr(scores * (1 + 0.07 * jitter))

    def along(direction: Array) -> Array:
        log_density = law.log_density(law.centre + jnp.sinh(scan)[:, None] * direction)
        masses = jax.nn.softmax(log_density + jnp.log(jnp.cosh(scan)))
        return jnp.sinh(jnp.interp(levels, jnp.cumsum(masses) - masses / 2, scan))

    return jax.vmap(along)(law.root.T)


class _Section(NamedTuple):
    """The ellipsoids and the score along the next axis, for each of n settings of the earlier coordinates."""

    middle: Array  # (n,)
    unit: Array  # A whitened step is this long on the axis.
    room: Array  # (n, radii), what is left of each squared radius
    score: Array  # (n,), at the middle
    slopes: Array  # In the remaining whitened coordinates.

    @classmethod
    def of(cls, earlier: Array, centre: Array, whitener: Array, radii2: Array, params: Array) -> _Section:
        j, slopes = earlier.shape[1], params[1:] @ invert_lower(whitener)
        z = (earlier - centre[:j]) @ whitener[: j + 1, :j].T
        room = radii2 - (z[:, :j] ** 2).sum(1, keepdims=True)
        score = params[0] + centre @ params[1:] + z[:, :j] @ slopes[:j]
        return cls(centre[j] - z[:, j] / whitener[j, j], 1 / whitener[j, j], room, score, slopes[j:])

    def around(self, steps: Array) -> Array:
        """The places on the axis that are these whitened steps (n, m) from the middle."""
        return self.middle[:, None] + self.unit * steps

    def crossings(self, scores: Array) -> Array:
        """Where planes of these scores first and last meet the outer ellipsoid; on the last axis, where they lie."""
        size = jnp.sqrt(self.slopes @ self.slopes + epsilon(scores) ** 2)
        level, along = (scores - self.score[:, None]) / size, self.slopes[0] / size
        if len(self.slopes) == 1:
            return self.around(level * along)
        half = root_or_zero(((self.slopes[1:] / size) ** 2).sum() * (self.room[:, -1:] - level**2))
        return self.around(jnp.concatenate([level * along - half, level * along + half], 1))


def grid_rule(
    law: Unimodal, axis: Axis, params: Array | None, kinks: Array, edge: Edge, ellipsoid: tuple[Array, Array]
) -> tuple[Array, Array]:
    """`ellipsoid` holds the centre and the whitener of the edge. The steepest axis is the innermost."""
    assert law.landmarks is not None
    p, (origin, root) = law.width, lax.stop_gradient((law.centre, law.root))
    guide = jnp.zeros(p + 1, origin.dtype) if params is None else params
    order = jnp.argsort(jnp.abs(guide[1:] @ root))
    axes, marks = root[:, order], law.landmarks[order]
    guide = jnp.append(guide[0] + origin @ guide[1:], guide[1:] @ axes)
    centre, inverse = jnp.linalg.solve(axes, ellipsoid[0] - origin), ellipsoid[1] @ axes
    whitener = whiten(jnp.linalg.inv(inverse.T @ inverse))  # Triangular, so each axis needs only the earlier ones.
    radii2 = edge.radii2 if edge.parts else kinks[:0]

    u, volumes = origin[None, :0], jnp.ones_like(origin[:1])
    for j in range(p):
        section, zero = _Section.of(u, centre, whitener, radii2, guide), jnp.zeros_like(volumes)
        halves = root_or_zero(section.room)
        inner, outer = halves[:, :-1] if edge.bounded else halves, halves[:, -1:]
        cuts = [section.around(-inner), section.around(inner)]
        if params is not None and j == p - 1:
            cuts.append(section.crossings(axis.score_breaks(kinks)))
        elif edge.bounded and j == p - 2:
            cuts.append(section.crossings(kinks))
        if edge.parts and p == 2 and j == 0:
            # The inner integral changes abruptly where the edge passes a steep part of the density on the other axis.
            # In three columns such cuts take four times the work, and gain less than a digit.
            other_axis = _Section.of(u, centre, whitener, radii2, params=identity(guide)[2])
            cuts.append(lax.stop_gradient(other_axis.crossings(marks[1])))
        window = section.around(jnp.concatenate([-outer, outer], 1)) if edge.bounded else None
        if window is not None and j < p - 1:  # The inner integrals vanish like a root at the ends.
            beyond = lax.stop_gradient(2 * window - section.middle[:, None])
            breaks = jnp.sort(jnp.concatenate([beyond, *cuts, marks[j] + zero[:, None]], 1))
            half = jnp.maximum(section.unit * outer[:, 0], epsilon(u))
            v, lengths, _ = chord(section.middle, half, breaks, axis.order, follow=True)
        else:
            own, cluster = axis._replace(marks=marks[j]), j < p - 1 and len(radii2) > 0
            v, lengths = own.nodes(zero, zero + 1, jnp.concatenate(cuts, 1), window, cluster=cluster)
        u = jnp.column_stack([jnp.repeat(u, v.shape[1], 0), v.ravel()])
        volumes = (volumes[:, None] * lengths).ravel()

    frame = Frame(law, origin, axes, 0 * origin, identity(origin))
    return frame.rule(u, volumes, jnp.log(jnp.diagonal(root)).sum(), bounded=edge.bounded)
