"""IF of maximum likelihood's params, and IF2 of its error rate, at more than two normal classes of one covariance.

The multinomial logistic model holds there. Write z = (1, x), p(x) for the classes' true probabilities, and e_y for the
indicator of the label. Without the first class's entries,

    IF = I⁻¹ (e_y − p) ⊗ z,    where the information is I = E[(diag p − ppᵀ) ⊗ zzᵀ].

The true params minimise the error rate, so its IF2 is a quadratic form in IF, which extends Proposition 1 of Croux,
Haesbroeck and Joossens. The rate changes only where a boundary between two classes j and l moves. With β for the true
slopes, and πⱼfⱼ for the density of class j times its prior,

    IF2 = Σ ∫ ((IFⱼ − IFₗ)·z)² πⱼfⱼ(x) dσ(x) / ‖βⱼ − βₗ‖,    over the boundary of each pair.

A boundary is a plane, less what the other classes cut from it. So the integral is a second moment of a truncated normal
law, which follows from the divergence theorem. All this runs in NumPy, and shares no code with the estimators.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
lazy from scipy.integrate import quad  # Lazy, as SciPy takes longer to import than the package.
lazy from scipy.special import ndtr, softmax

from ..distributions.laws import Normal
from ..distributions.population import Population
from ..numerics.status import FitError

_MOST_DIMENSIONS = 3  # The class means may span so many. The information takes a grid in all of them.
_STEP = 0.2  # Of that grid, in standard deviations. It gives 1e-9 or better for means up to five deviations apart.
_REACH = 7.5  # The normal density is negligible beyond this many standard deviations.
_ROUNDING = 1e-9


class NormalClasses(NamedTuple):
    """K normal classes, in the coordinates w in which their covariance is the identity: x = root·w."""

    means: np.ndarray  # (K, p)
    priors: np.ndarray  # (K,)
    root: np.ndarray  # (p, p)

    @classmethod
    def of(cls, population: Population) -> NormalClasses:
        """Read a population, and raise `FitError` unless its classes are normal with one covariance."""
        laws = [law for law in population.laws if isinstance(law, Normal)]
        covariances = np.array([law.scatter for law in laws], float)
        if len(laws) < population.class_count or not np.allclose(covariances, covariances[0], rtol=_ROUNDING, atol=0):
            raise FitError("The closed form needs normal classes that all have the same covariance.")
        root = np.linalg.cholesky((covariances[0] + covariances[0].T) / 2)
        means = np.linalg.solve(root, np.array([law.centre for law in laws], float).T).T
        priors = np.asarray(population.priors, float)
        return cls(means, priors / priors.sum(), root)

    @property
    def scores(self) -> np.ndarray:
        """The intercept and slopes (K, p + 1) in w of each class's log probability, up to what they all share."""
        return np.column_stack([np.log(self.priors) - (self.means**2).sum(1) / 2, self.means])

    def chances(self, w: np.ndarray) -> np.ndarray:
        """Return the true probabilities (..., K) at the points w (..., p)."""
        return softmax(_with_one(w) @ self.scores.T, axis=-1)


def params_if(classes: NormalClasses, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return IF (..., K − 1, p + 1) of the params at the points x (..., p) with the labels y."""
    influence = _whitened_if(classes, x, y)
    return np.concatenate([influence[..., :1], influence[..., 1:] @ np.linalg.inv(classes.root)], -1)


def error_rate_if2(classes: NormalClasses, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return IF2 (...) of the error rate at the points x (..., p) with the labels y."""
    influence = np.insert(_whitened_if(classes, x, y), 0, 0, axis=-2)
    total = np.zeros(x.shape[:-1])
    for one, other in itertools.combinations(range(len(classes.means)), 2):
        move = influence[..., one, :] - influence[..., other, :]
        total += ((move @ _boundary_moments(classes, one, other)) * move).sum(-1)
    return total


def _with_one(w: np.ndarray) -> np.ndarray:
    return np.insert(w, 0, 1, axis=-1)


def _whitened_if(classes: NormalClasses, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return IF of the params of w."""
    w = x @ np.linalg.inv(classes.root).T
    residuals = np.eye(len(classes.means))[np.asarray(y, int)] - classes.chances(w)
    scores = residuals[..., 1:, None] * _with_one(w)[..., None, :]
    return (scores.reshape(*x.shape[:-1], -1) @ np.linalg.inv(_information(classes))).reshape(scores.shape)


def _information(classes: NormalClasses) -> np.ndarray:
    """Return I for the params of w, by the trapezoid rule along the directions in which the means differ."""
    count, p = classes.means.shape
    _, lengths, directions = np.linalg.svd(classes.means - classes.means[0], full_matrices=False)
    span = directions[lengths > _ROUNDING]
    if not 0 < len(span) <= _MOST_DIMENSIONS:
        raise FitError(
            f"The closed form needs class means that span 1 to {_MOST_DIMENSIONS} dimensions, not {len(span)}."
        )
    axis = np.arange(-_REACH, _REACH, _STEP)
    grid = np.stack(np.meshgrid(*[axis] * len(span)), -1).reshape(-1, len(span))
    grid_weights = np.exp(-(grid**2).sum(1) / 2) * (_STEP / math.sqrt(2 * math.pi)) ** len(span)
    across = np.pad(np.eye(p) - span.T @ span, (1, 0))  # The variance of z in the other directions.

    information = np.zeros((count - 1, p + 1, count - 1, p + 1))
    for mean, prior in zip(classes.means, classes.priors, strict=True):
        w = mean + grid @ span
        z = _with_one(w)
        chances = classes.chances(w)[:, 1:]
        for one, other in np.ndindex(count - 1, count - 1):
            weights = prior * grid_weights * chances[:, one] * ((one == other) - chances[:, other])
            information[one, :, other] += (z.T * weights) @ z + weights.sum() * across
    return information.reshape((count - 1) * (p + 1), -1)


class _Slab(NamedTuple):
    """A normal law that lives on a flat, cut down to where conditions·(1, w) ≥ 0."""

    mean: np.ndarray  # (p,)
    covariance: np.ndarray  # (p, p), the projection onto the directions within the flat
    conditions: np.ndarray  # (m, p + 1)

    def on_plane(self, plane: np.ndarray, conditions: np.ndarray) -> tuple[float, np.ndarray, _Slab]:
        """Condition on plane·(1, w) = 0, and cut by other `conditions`.

        Returns:
            The density of the signed distance from the plane at zero, the plane's unit normal, and the new slab.
        """
        normal = self.covariance @ plane[1:]
        length = np.linalg.norm(normal)
        if length < _ROUNDING:  # The flat is parallel to the plane.
            return 0.0, normal, self._replace(conditions=conditions)
        distance = plane @ _with_one(self.mean) / length
        normal = normal / length
        slab = _Slab(self.mean - distance * normal, self.covariance - np.outer(normal, normal), conditions)
        return math.exp(-(distance**2) / 2) / math.sqrt(2 * math.pi), normal, slab

    def probability(self) -> float:
        """Return the probability that all the conditions hold. They vary in at most two directions."""
        levels = self.conditions @ _with_one(self.mean)
        left, lengths, _ = np.linalg.svd(self.conditions[:, 1:] @ self.covariance, full_matrices=False)
        slopes = (left * lengths)[:, lengths > _ROUNDING]
        if slopes.shape[1] < 2:
            return _probability_on_line(levels, slopes.sum(1))

        def given_first(first: float) -> float:
            density = math.exp(-(first**2) / 2) / math.sqrt(2 * math.pi)
            return density * _probability_on_line(levels + first * slopes[:, 0], slopes[:, 1])

        pairs = map(list, itertools.combinations(range(len(levels)), 2))
        corners = [np.linalg.lstsq(slopes[pair], -levels[pair])[0][0] for pair in pairs]
        return quad(given_first, -_REACH, _REACH, points=np.clip(corners, -_REACH, _REACH), epsabs=1e-12, limit=200)[0]

    def moments(self, order: int = 2) -> np.ndarray:
        """Return E[zzᵀ] over the part where the conditions hold, with z = (1, w). For order 1, return E[z]."""
        probability = self.probability()
        first = probability * _with_one(self.mean)
        # E[(w − mean)·g] is the covariance times E[∇g], plus what flows in through each side.
        inflow = np.zeros((len(first), len(first)))
        for index, plane in enumerate(self.conditions):
            density, normal, side = self.on_plane(plane, np.delete(self.conditions, index, 0))
            first[1:] += density * normal * side.probability()
            if order == 2:
                inflow[1:] += density * np.outer(normal, side.moments(order=1))
        if order == 1:
            return first
        return np.outer(_with_one(self.mean), first) + probability * np.pad(self.covariance, (1, 0)) + inflow


def _probability_on_line(levels: np.ndarray, slopes: np.ndarray) -> float:
    """Return the probability that levels + slopes·t ≥ 0 for a standard normal t."""
    is_flat = np.abs(slopes) < _ROUNDING
    if (levels[is_flat] < 0).any():
        return 0.0
    roots = -levels[~is_flat] / slopes[~is_flat]
    rises = slopes[~is_flat] > 0
    return max(ndtr(roots[~rises].min(initial=np.inf)) - ndtr(roots[rises].max(initial=-np.inf)), 0)


def _boundary_moments(classes: NormalClasses, one: int, other: int) -> np.ndarray:
    """Return ∫ zzᵀ π·f dσ/‖difference of slopes‖ over the boundary between two classes, shape (p + 1, p + 1)."""
    leads = classes.scores[one] - classes.scores
    whole = _Slab(classes.means[one], np.eye(len(classes.root)), leads[:0])
    density, _, boundary = whole.on_plane(leads[other], np.delete(leads, [one, other], 0))
    steepness = max(np.linalg.norm(leads[other, 1:]), _ROUNDING)
    return classes.priors[one] * density / steepness * boundary.moments()
