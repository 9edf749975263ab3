"""Quadrature rules in one dimension whose nodes move with the breakpoints of the integrand.

A rule is a set of nodes xᵢ and weights wᵢ with Σ wᵢ f(xᵢ) ≈ ∫ f(x) dx. A breakpoint is a place where f has a kink or an
edge, and a panel is the interval between two of them. Each panel gets its own Gauss-Legendre rule. A node thus never
crosses a breakpoint, so derivatives of the sum converge as fast as the sum itself, even when the breakpoints move.

`chord` and `whole_chord` integrate along a line through an ellipsoid. `roughest` and `find_kinks` locate the
breakpoints of a user's function, which does not state them.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from .linalg import epsilon

_GAUSS_NODES = 36  # Of `whole_chord` for an even power.
_MIDPOINT_NODES = 32  # Of `whole_chord` for an odd power.
# `find_kinks` looks this far to each side of a kink, which is beyond the error with which `roughest` locates it.
_KINK_MARGIN = 5e-5
_LEAST_KINK = 1e-3  # Where the curvature jumps by less, the point is not taken for a true kink.


@functools.cache
def _legendre(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and the weights of the Gauss-Legendre rule on [−1, 1]."""
    return np.polynomial.legendre.leggauss(order)


def panels(breaks: Array, order: int, *, cluster: bool = False) -> tuple[Array, Array]:
    """Return a rule for the interval from the first breakpoint to the last.

    Args:
        breaks: The sorted breakpoints, (..., b).
        order: The number of nodes in each panel.
        cluster: Whether to crowd the nodes towards the breakpoints, by the substitution t = sin(πu/2). The integrand
            may then behave like a square root there.

    Returns:
        The nodes and the weights, each (..., (b − 1)·order).
    """
    unit_nodes, unit_weights = _legendre(order)
    if cluster:
        angles = unit_nodes * np.pi / 2
        unit_nodes = np.sin(angles)
        unit_weights = unit_weights * np.pi / 2 * np.cos(angles)
    low = breaks[..., :-1, None]
    high = breaks[..., 1:, None]
    half_length = (high - low) / 2
    nodes = low + half_length * (1 + unit_nodes).astype(breaks.dtype)
    weights = half_length * unit_weights.astype(breaks.dtype)
    shape = (*breaks.shape[:-1], -1)
    return nodes.reshape(shape), weights.reshape(shape)


def chord(centre: Array, half: Array, breaks: Array, order: int, *, follow: bool) -> tuple[Array, Array, Array]:
    """Return a rule for the part of the interval `centre ± half` that lies between the first breakpoint and the last.

    The interval is a chord through an ellipsoid, so the integrand behaves like a square root at its ends. The
    substitution x = centre + half·sin(a) removes that, and the panels are laid out in the angle a.

    Args:
        centre: The middle of the chord, (...).
        half: Half of its length, (...).
        breaks: The sorted breakpoints in x, (..., b). One outside the chord is moved to its nearer end.
        order: The number of nodes in each panel.
        follow: Whether the panels' ends stay on the breakpoints under differentiation. If not, they keep their angles.
            That makes derivatives much cheaper, and is right if the breakpoints mark no kink.

    Returns:
        The nodes x, their weights, and cos(a) at each node, each (..., (b − 1)·order).
    """
    centre = centre[..., None]
    half = half[..., None]
    sines = (breaks - centre) / half
    if not follow:
        sines = lax.stop_gradient(sines)
    inside = jnp.abs(sines) < 1
    inner_angles = jnp.arcsin(jnp.where(inside, sines, 0))  # The `where` keeps NaN out of the derivatives.
    end_angles = lax.stop_gradient(jnp.sign(sines)) * (math.pi / 2)
    angles, angle_weights = panels(jnp.where(inside, inner_angles, end_angles), order)
    cosines = jnp.maximum(jnp.cos(angles), epsilon(breaks) ** 0.5)  # Callers take roots of what it multiplies.
    return centre + half * jnp.sin(angles), angle_weights * half * cosines, cosines


def whole_chord(centre: Array, half: Array, reach: float, power: int) -> tuple[Array, Array, Array]:
    """Return a rule like that of `chord`, for an integrand of known form that has no breakpoints.

    The integrand is a normal density, times a smooth function, times cos(a)^power, where x = centre + half·sin(a).
    The weights include none of those factors. Knowing the power saves a third of the nodes of `chord`.
    With an even one the integrand is smooth in x, which suits Gauss's
    rule. With an odd one it is periodic in a, which suits the midpoint rule. The nodes keep their angles under
    differentiation.

    Args:
        centre: The middle of the chord, (...).
        half: Half of its length, (...).
        reach: The density is taken to be zero beyond ±reach.
        power: The power of the cosine.

    Returns:
        The nodes x, their weights, and cos(a) at each node, each (..., nodes).
    """
    centre = centre[..., None]
    half = half[..., None]
    limits = np.array([-reach, reach], half.dtype)
    end_sines = lax.stop_gradient(jnp.clip((limits - centre) / half, -1, 1))
    if power % 2 == 0:
        sines, sine_weights = panels(end_sines, _GAUSS_NODES)
    else:
        low, high = jnp.split(jnp.arcsin(end_sines), 2, -1)
        midpoints = (np.arange(_MIDPOINT_NODES) + 0.5) / _MIDPOINT_NODES
        angles = low + (high - low) * midpoints.astype(half.dtype)
        sines = jnp.sin(angles)
        sine_weights = jnp.cos(angles) * (high - low) / _MIDPOINT_NODES
    cosines = jnp.sqrt(jnp.maximum(1 - sines**2, epsilon(half)))
    return centre + half * sines, half * sine_weights, cosines


def roughest(function: Callable[[Array], Array], dtype: DTypeLike, count: int) -> Array:
    """Return the `count` points of about [−20, 20] where an elementwise function is least smooth, to within 3e-5.

    If it has fewer rough points than that, the others are arbitrary.

    Roughness is the size of the third difference. Its highest peaks are found on a coarse grid, and each is then
    located on a fine one. The points are not sorted, and have no derivatives.
    """

    def roughness_on(grid: Array) -> tuple[Array, Array]:
        """Return the roughness of each run of four grid points, and the middle of that run."""
        third_differences = jnp.diff(lax.stop_gradient(function(grid)), 3)
        return jnp.nan_to_num(jnp.abs(third_differences)), (grid[..., 1:-2] + grid[..., 2:-1]) / 2

    coarse_grid = jnp.linspace(-20.013, 20.1, 4003, dtype=dtype)  # No cell ends on a round number.
    roughness, middles = roughness_on(coarse_grid)
    is_peak = (roughness[1:-1] >= roughness[:-2]) & (roughness[1:-1] > roughness[2:])
    _, highest = lax.top_k(jnp.where(is_peak, roughness[1:-1], 0), count)
    peaks = middles[1:-1][highest]

    fine_grids = peaks[:, None] + jnp.linspace(-0.016, 0.016, 1024, dtype=dtype)  # Each spans three coarse cells.
    roughness, middles = roughness_on(fine_grids)
    return jnp.take_along_axis(middles, roughness.argmax(1)[:, None], 1)[:, 0]


def find_kinks(slope: Callable[[Array], Array], dtype: DTypeLike, count: int = 6) -> Array:
    """Return the `count` points where the derivative of `slope`, a continuous elementwise function, is least smooth.

    `slope` is the derivative of a loss, so its own derivative is called the curvature here. A point where the curvature
    jumps is a true kink. Under differentiation, its position moves with whatever `slope` closes over. The positions of
    the other points are constants.
    """

    def slope_and_curvature(grid: Array) -> tuple[Array, Array]:
        return jax.jvp(slope, (grid,), (jnp.ones_like(grid),))

    kinks = roughest(lambda grid: slope_and_curvature(grid)[1], dtype, count)[:, None]
    slopes, curvatures = slope_and_curvature(kinks + jnp.array([-_KINK_MARGIN, _KINK_MARGIN], dtype))
    slope_gap = jnp.diff(slopes)[:, 0]
    curvature_jump = jnp.diff(curvatures)[:, 0]
    curvature_jump = lax.stop_gradient(jnp.where(jnp.abs(curvature_jump) > _LEAST_KINK, curvature_jump, jnp.inf))

    # The slope is continuous, so the kink moves to where its two pieces still meet. This shift is zero, but has the
    # derivative of that motion.
    shift = (slope_gap - lax.stop_gradient(slope_gap)) / curvature_jump
    return kinks[:, 0] - shift
