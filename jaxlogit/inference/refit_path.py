"""Following a fit's minimum while a restriction pulls the params away from it.

A *refit* minimises the fit's objective with some linear combinations of the params held at given values. Its *distance*
is how far those values are from the fit's, in standard errors. Its *rise* is twice the increase of the objective summed
over the rows, which for ML is the likelihood-ratio statistic. An objective test needs the rise at one distance, and a
profile interval needs the distance at which the rise reaches a critical value (see `objective.py`).

A robust objective has several minima, and which one a refit finds depends on its start. A test and the end of an
interval must agree, so both take their refits from the same path. The path has *stations* at fixed distances from
the fit. A refit starts from the station before it, and so the rise is continuous between stations. At a station it
may drop to a lower minimum, but it never jumps up. Where it first reaches a value, it therefore equals that value.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

# The stations are close together where most intervals end, and go on to millions of standard errors for the longest.
_STATION_DISTANCES = np.concatenate([[0, 1, 1.5, 2, 2.5, 3], 2.0 ** np.arange(2, 24)])
# Two rises that agree to this share belong to the same minimum.
_SAME_MINIMUM = 1e-6
# A bounded loss is taken to have reached its bound if, at least this many standard errors from the fit, ...
_FAR_DISTANCE = 64
# ... doubling the distance changes the rise by at most this share of the critical rise.
_NEGLIGIBLE_CHANGE = 1e-3


class Refit(NamedTuple):
    """Where a descent under a restriction ended.

    Attributes:
        rise: Twice the increase over the fit's of the objective, summed over the rows.
        params: The params (k,) there.
        is_minimum: Whether the descent converged. If not, a bounded loss was still falling, towards a limit that it had
            nearly reached.
    """

    rise: float
    params: np.ndarray
    is_minimum: bool

    def is_lower_than(self, other: Refit) -> bool:
        """Return whether this refit found a lower minimum than the other, and not just the same one again."""
        return self.rise < (1 - _SAME_MINIMUM) * other.rise


class _Station(NamedTuple):
    """The refit at one of the fixed distances, and where the path is heading there.

    Attributes:
        refit: The refit at the station.
        slope: The change (k,) in the params for each unit of distance since the station before. It is zero where the
            path has just begun, or has just dropped to another minimum.
    """

    refit: Refit
    slope: np.ndarray


class RefitPath:
    """The refits along one direction away from a fit. Stations are computed when first needed, and then kept.

    Args:
        descend: Makes one refit, given its distance and the params (k,) to start from.
        params: The params (k,) of the fit.
        from_zero: How far along the direction the fit lies from params of zero. It is negative if the path leads
            towards zero.
        convex: Whether the objective has only one minimum, so that any start that converges will do.
    """

    def __init__(
        self, descend: Callable[[float, np.ndarray], Refit], params: np.ndarray, from_zero: float, *, convex: bool
    ) -> None:
        self._descend = descend
        self._from_zero = from_zero
        self._convex = convex
        self._stations = [_Station(Refit(0.0, params, is_minimum=True), slope=0 * params)]

    def at(self, distance: float) -> Refit:
        """Return the refit at a distance from the fit, in standard errors."""
        if self._convex:
            direct = self._refit_from_station(0, distance)
            if direct.is_minimum:
                return direct
        station_before = int(np.searchsorted(_STATION_DISTANCES, distance, side="right")) - 1
        return self._refit_from_station(station_before, distance)

    def first_crossing(self, critical_rise: float, precision: float) -> float:
        """Find the least distance at which the rise reaches `critical_rise`, to a relative `precision`.

        The distance is infinite if the rise never gets there, as can happen with a bounded loss.
        """
        for index in range(1, len(_STATION_DISTANCES)):
            inner_rise = self._station(index - 1).refit.rise
            outer_rise = self._station(index).refit.rise
            if outer_rise >= critical_rise:
                bracket = {_STATION_DISTANCES[index - 1]: inner_rise, _STATION_DISTANCES[index]: outer_rise}
                return self._crossing_within(bracket, critical_rise, precision)
            levelled_off = abs(outer_rise - inner_rise) <= _NEGLIGIBLE_CHANGE * critical_rise
            if levelled_off and _STATION_DISTANCES[index] >= _FAR_DISTANCE and not self._convex:
                break
        return np.inf

    def _crossing_within(self, bracket: dict[float, float], critical_rise: float, precision: float) -> float:
        """Find the crossing between two stations. `bracket` maps their distances to their rises."""

        def excess(distance: float) -> float:
            rise = bracket[distance] if distance in bracket else self.at(distance).rise
            return np.sqrt(rise) - np.sqrt(critical_rise)  # The root of the rise is nearly linear in the distance.

        return brentq(excess, *bracket, xtol=np.finfo(float).tiny, rtol=precision, disp=False)

    def _refit_from_station(self, index: int, distance: float) -> Refit:
        """Refit at a distance beyond a station, starting from where the path is heading there.

        A path that leads away from zero may bend instead towards the same rule made steeper, with all params multiplied
        by one factor. So that is a second start, and the lower minimum wins.
        """
        refit, slope = self._station(index)
        extrapolated = refit.params + slope * (distance - _STATION_DISTANCES[index])
        ahead = self._descend(distance, extrapolated)
        station_from_zero = self._from_zero + _STATION_DISTANCES[index]
        if station_from_zero <= 0 or (self._convex and ahead.is_minimum):
            return ahead
        scaled_up = refit.params * (self._from_zero + distance) / station_from_zero
        steeper = self._descend(distance, scaled_up)
        return steeper if steeper.is_lower_than(ahead) else ahead

    def _station(self, index: int) -> _Station:
        """Return a station, after computing any that are missing up to it."""
        while len(self._stations) <= index:
            self._stations.append(self._station_after(len(self._stations) - 1))
        return self._stations[index]

    def _station_after(self, index: int) -> _Station:
        """Compute the next station by going on from this one, unless a fresh start from params of zero leads lower."""
        distance = _STATION_DISTANCES[index + 1]
        before = self._stations[index].refit
        continued = self._refit_from_station(index, distance)
        if not (self._convex and continued.is_minimum):
            fresh = self._descend(distance, 0 * before.params)
            if fresh.is_lower_than(continued):
                return _Station(fresh, slope=0 * before.params)
        slope = (continued.params - before.params) / (distance - _STATION_DISTANCES[index])
        return _Station(continued, slope)
