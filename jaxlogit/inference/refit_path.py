"""Following a fit's minimum while a restriction pulls the params away from it.

A robust objective has several minima, and which one a refit finds depends on its start. A test and the end of an
interval must agree, so both take their refits from the same path. The path has stations at fixed distances from
the fit. A refit starts from the station before it, and so the rise is continuous between stations. At a station it
may drop to a lower minimum, but it never jumps up. Where it first reaches a level, it therefore equals that level.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

# In standard errors. They are close together where intervals end, and go on to millions for the longest of them.
_STATIONS = np.concatenate([[0, 1, 1.5, 2, 2.5, 3], 2.0 ** np.arange(2, 24)])
# Rises that agree to this share belong to the same minimum.
_SAME = 1e-6
# A bounded loss has reached its bound if, so far out, doubling the distance adds this share of the critical rise.
_FAR = 64
_LEVEL = 1e-3


class Refit(NamedTuple):
    """Where a descent under a restriction ended."""

    rise: float  # Twice that of the sum over the rows.
    params: np.ndarray
    is_minimum: bool  # If not, a bounded loss was still falling, towards a limit that it had nearly reached.


class _Station(NamedTuple):
    refit: Refit
    slope: np.ndarray  # That of the params in the distance, or zero where the path has just begun or dropped.


class RefitPath:
    """The refits along one direction.

    Args:
        descend: Takes a distance from the fit in standard errors, and params to start from.
        params: Those of the fit.
        from_zero: How far along the direction the fit lies from params of zero.
        convex: Whether the objective has only one minimum.
    """

    def __init__(
        self, descend: Callable[[float, np.ndarray], Refit], params: np.ndarray, from_zero: float, *, convex: bool
    ) -> None:
        self._descend = descend
        self._from_zero = from_zero
        self._convex = convex
        self._stations = [_Station(Refit(0.0, params, is_minimum=True), slope=0 * params)]

    def _continued(self, index: int, distance: float) -> Refit:
        """Refit at a distance beyond a station, from where the path is heading there.

        Away from zero it may bend instead towards the same rule made steeper, so that is a start too.
        """
        refit, slope = self._station(index)
        ahead = self._descend(distance, refit.params + slope * (distance - _STATIONS[index]))
        from_zero = self._from_zero + _STATIONS[index]
        if from_zero <= 0 or (self._convex and ahead.is_minimum):
            return ahead
        steeper = self._descend(distance, refit.params * (self._from_zero + distance) / from_zero)
        return steeper if steeper.rise < (1 - _SAME) * ahead.rise else ahead

    def _station(self, index: int) -> _Station:
        while len(self._stations) <= index:
            self._stations.append(self._station_after(len(self._stations) - 1))
        return self._stations[index]

    def _station_after(self, index: int) -> _Station:
        """Go on from a station, unless a start from no effects at all leads lower."""
        distance = _STATIONS[index + 1]
        before = self._stations[index].refit
        continued = self._continued(index, distance)
        if not (self._convex and continued.is_minimum):
            fresh = self._descend(distance, 0 * before.params)
            if fresh.rise < (1 - _SAME) * continued.rise:
                return _Station(fresh, slope=0 * before.params)
        return _Station(continued, slope=(continued.params - before.params) / (distance - _STATIONS[index]))

    def at(self, distance: float) -> Refit:
        """The refit at a distance from the fit, in standard errors."""
        if self._convex and (direct := self._continued(0, distance)).is_minimum:
            return direct
        return self._continued(int(np.searchsorted(_STATIONS, distance, side="right")) - 1, distance)

    def first_crossing(self, level: float, precision: float) -> float:
        """The least distance at which the rise reaches `level`, to that relative `precision`, or else infinity."""
        for index in range(1, len(_STATIONS)):
            inner, outer = self._station(index - 1).refit, self._station(index).refit
            if outer.rise >= level:
                ends = {_STATIONS[index - 1]: inner.rise, _STATIONS[index]: outer.rise}
                return self._crossing_between(ends, level, precision)
            levelled_off = abs(outer.rise - inner.rise) <= _LEVEL * level
            if levelled_off and _STATIONS[index] >= _FAR and not self._convex:
                break
        return np.inf

    def _crossing_between(self, ends: dict[float, float], level: float, precision: float) -> float:
        """`ends` gives the rise at two distances, on either side of the `level`."""

        def excess(distance: float) -> float:
            rise = ends[distance] if distance in ends else self.at(distance).rise
            return np.sqrt(rise) - np.sqrt(level)  # The root of the rise is nearly linear in the distance.

        return brentq(excess, *ends, xtol=np.finfo(float).tiny, rtol=precision, disp=False)
