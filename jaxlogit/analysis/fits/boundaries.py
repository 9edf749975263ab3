"""Where a fit to two columns changes its label, as points in the plane. `plot.decision_boundary` draws them."""

from typing import Any

import numpy as np

from ...numerics.status import FitError
from .result import Fit

_TIE = 1e-9  # Two scores that differ by less than this share of their terms are equal but for rounding.


def class_regions(fit: Fit, view: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Divide a convex polygon with the corners `view` (m, 2) among a fit's K > 2 classes.

    Returns:
        The corners of each class's region, and the ends of the lines between regions, with a row of NaN after each.
    """
    of_each_class = np.pad(np.asarray(fit.params, float), ((1, 0), (0, 0)))
    regions = []
    sides = []
    for label, own in enumerate(of_each_class):
        corners = view
        for rival in np.delete(of_each_class, label, 0):
            corners = _clipped(corners, own - rival)
        regions.append(corners)
        # A side lies on a boundary if a later class ties with this one at its middle. So each is drawn once.
        for side in zip(corners, np.roll(corners, -1, 0), strict=True):
            with_one = np.append(1, np.mean(side, 0))
            differences = own - of_each_class[label + 1 :]
            if (abs(differences @ with_one) <= _TIE * abs(differences) @ abs(with_one)).any():
                sides += [*side, np.full(2, np.nan)]
    return regions, np.reshape(sides, (-1, 2))


def _clipped(corners: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Return the corners (m, 2) of the part of a convex polygon in which the score of `params` is not negative."""
    scores = params[0] + corners @ params[1:]
    kept = []
    for corner, score, following, next_score in zip(
        corners, scores, np.roll(corners, -1, 0), np.roll(scores, -1), strict=True
    ):
        if score >= 0:
            kept.append(corner)
        if score * next_score < 0:
            kept.append(corner + (following - corner) * score / (score - next_score))
    return np.reshape(kept, (-1, 2))


def two_points_on_boundary(fit: Fit, points: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the boundary's point nearest to the mean of `points` (n, 2), and another as far on as they are wide."""
    slopes = np.asarray(fit.coef)
    middle = points.mean(0)
    score_at_middle = float(fit.intercept) + _common_offset(fit) + slopes @ middle
    nearest = middle - slopes * score_at_middle / (slopes @ slopes)
    along_boundary = np.array([-slopes[1], slopes[0]]) / np.linalg.norm(slopes)
    return nearest, nearest + along_boundary * np.ptp(points, axis=0).max()


def _common_offset(fit: Fit) -> float:
    """Return the offset that all rows of a fit share, and raise if they share none."""
    offsets = np.unique(0 if fit.offset is None else fit.offset)
    if len(offsets) > 1:
        raise FitError("The rows have different offsets, so each has a boundary of its own, and no line can show it.")
    return float(offsets[0])
