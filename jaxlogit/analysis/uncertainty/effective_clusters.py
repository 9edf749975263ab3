"""The degrees of freedom of a variance that is estimated from clusters.

Such a variance is a sum of squares over the clusters. If a few clusters hold most of what is known of a coefficient,
the sum is noisy. It is also too small, since the fit follows those clusters. Both effects are worked out for a weighted
logistic fit whose residuals have one correlation within clusters. That follows Bell and McCaffrey, Imbens and Kolesár
for the correlation, and Pustejovsky and Tipton for several coefficients at once. It runs in NumPy.
"""

from typing import Any

import numpy as np
lazy from scipy.special import expit  # Lazy, since it takes longer to import than the package.

from ...distributions.empirical import Empirical
from ...distributions.response import Probabilities
from ...distributions.units import Units
from ...estimators.penalty import Penalty

# So many clusters are taken one by one, and so is any with a leverage above `_HIGH_LEVERAGE`. The rest count as equal
# to each other, which moves a critical value by about 1%, and keeps the work for each prediction bounded.
_SEPARATE = 40
_HIGH_LEVERAGE = 0.2
_ROUNDING = 1e-6
# If this share of a variance lies in directions that one cluster alone determines, no other cluster can show it.
_MOST_UNSEEN = 0.1
_MOST_CORRELATION = 0.9  # At 1, a contrast within clusters would have no variance to compare with.
_CELLS_AT_ONCE = 2**21  # In the arrays for a block of contrasts: 17 MB each.


def triangular_root(design: np.ndarray, penalty: np.ndarray | float = 0) -> np.ndarray:
    """Return an invertible R for which RᵀR is the Gram matrix of the columns, plus `penalty` on its diagonal."""
    floor = 1e-18 * (design**2).sum(0)  # Far below what any column of a fit without a penalty adds to the others.
    diagonal = np.sqrt(penalty + np.where(floor > 0, floor, 1))
    return np.linalg.qr(np.vstack([design, np.diag(diagonal)]), mode="r")


class EffectiveClusters:
    """How the information on a fit's k coefficients is shared among its clusters.

    Args:
        sample: The data.
        units: Their clusters and sampling weights.
        params: The fit's intercept and slopes.
        leverage_weights: Its weight for each row.
        slope_penalty: Its penalty.
    """

    def __init__(
        self, sample: Empirical, units: Units, params: Any, leverage_weights: Any, slope_penalty: Penalty
    ) -> None:
        present = np.asarray(sample.rows.weights) > 0

        def of_present(values: Any, otherwise: float = 1) -> np.ndarray:
            return np.full(present.sum(), otherwise) if values is None else np.asarray(values, float)[present]

        design = np.column_stack([np.ones(present.sum()), of_present(sample.rows.X)])
        scores = design @ np.asarray(params, float) + of_present(sample.rows.offset, 0)
        weights = of_present(sample.rows.weights) * of_present(leverage_weights)
        factors = of_present(units.factors) * of_present(leverage_weights)  # The part of a weight that counts no rows.
        cluster = of_present(units.cluster)
        penalty = np.append(0, slope_penalty.strengths(sample.width))
        penalty *= of_present(sample.rows.weights).sum()
        if not sample.intercept:
            design, penalty = design[:, 1:], penalty[1:]

        spreads = 1 / (2 * np.cosh(np.clip(scores, -30, 30) / 2))  # The root of F(1 − F), kept above zero.
        residuals = of_present(
            sample.rows.y
            if isinstance(sample.response, Probabilities)
            else sample.rows.y == np.max(of_present(sample.rows.y))
        ) - expit(scores)
        rows = design * (np.sqrt(weights) * spreads)[:, None]
        self._whitener = np.linalg.inv(triangular_root(rows, penalty))
        rows = rows @ self._whitener
        cluster = np.unique(cluster, return_inverse=True)[1]
        leverages = np.bincount(cluster, (rows**2).sum(1))
        self.count = len(leverages)

        threshold = -1 if self.count <= _SEPARATE else np.sort(leverages)[-_SEPARATE - 1] * (1 + _ROUNDING)
        separate = leverages > min(threshold, _HIGH_LEVERAGE)
        rest = leverages[~separate]
        # The last group stands for the rest, as so many equal clusters. It may be empty.
        self._alike = rest.sum() ** 2 / (rest @ rest) if rest.any() else 1.0
        members = [cluster == own for own in np.flatnonzero(separate)] + [~separate[cluster]]
        self._information = np.array([rows[own].T @ rows[own] for own in members])
        independent = np.array([rows[own].T * factors[own] @ rows[own] for own in members])
        totals = np.column_stack([np.bincount(cluster, np.sqrt(weights) * column) for column in rows.T])
        rest_totals = totals[~separate]
        together = np.array([*(np.outer(total, total) for total in totals[separate]), rest_totals.T @ rest_totals])
        correlation = _correlation(residuals, spreads, weights, factors, cluster)
        self._variance = (1 - correlation) * independent + correlation * together

        shares, directions = np.linalg.eigh(self._information[:-1])
        self._unseen = directions.mT[shares > 1 - _ROUNDING]

    def degrees_of_freedom(self, contrasts: np.ndarray) -> np.ndarray:
        """Return those of m tests, each of q linear functions of the coefficients; `contrasts` is (m, q, k).

        They are NaN for a test that rests on a single cluster, and never more than the number of clusters less one.
        """
        size = len(self._information) * contrasts.shape[1]
        block = max(_CELLS_AT_ONCE // (size * max(size, contrasts.shape[2])), 1)
        parts = np.split(contrasts @ self._whitener, range(block, len(contrasts), block))
        return np.concatenate([self._of_whitened(part) for part in parts])

    def _of_whitened(self, contrasts: np.ndarray) -> np.ndarray:
        q = contrasts.shape[1]
        lengths = np.linalg.norm(contrasts, axis=-1, keepdims=True)
        constant = ~(lengths > 0).all((1, 2))  # It has no variance, so any degrees of freedom will do.
        contrasts = np.where(constant[:, None, None], np.eye(*contrasts.shape[1:]), contrasts)
        contrasts = np.linalg.qr(contrasts.mT)[0].mT if q > 1 else contrasts / np.where(lengths > 0, lengths, 1)

        truth = contrasts @ self._variance.sum(0) @ contrasts.mT
        between, among_the_rest = self._covariances_of_totals(contrasts)
        expected = np.einsum("mggst->mst", between) + (self._alike - 1) * among_the_rest + _ROUNDING**2 * truth
        inverse = np.linalg.inv(expected)
        noise = _noise(between @ inverse[:, None, None]).sum((1, 2))
        noise += (self._alike - 1) * _noise(among_the_rest @ inverse)
        share_seen = np.linalg.trace(np.linalg.solve(truth, expected)) / q * self.count / max(self.count - 1, 1)

        # With d degrees of freedom, the logarithm of the 5% critical value of T² exceeds χ²'s by about (1.7q + 1)/d.
        # So fewer degrees of freedom make up for the share of the variance that the estimate misses.
        reciprocal = noise / (q * (q + 1)) - np.log(np.minimum(share_seen, 1)) / (1.7 * q + 1)
        df = np.where(constant, np.inf, 1 / reciprocal).clip(max=self.count - 1)
        unseen = ((contrasts @ self._unseen.T) ** 2).sum((1, 2))
        return np.where((unseen > _MOST_UNSEEN) & ~constant, np.nan, df)

    def _covariances_of_totals(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariances (m, groups, groups, q, q) of the clusters' total influence on the contrasts, after the fit.

        The fit takes from each cluster's total its share of the sum of them all. For the last group these are of the
        sum of its clusters, over the root of their number. The variance (m, q, q) in any direction that contrasts those
        clusters with each other is returned too.
        """
        (m, q, k), groups = contrasts.shape, len(self._information)
        scale = np.append(np.ones(groups - 1), self._alike**-0.5)[:, None, None]

        def times(matrices: np.ndarray) -> np.ndarray:
            return np.tensordot(contrasts, scale * matrices, (2, 1)).swapaxes(1, 2).reshape(m, groups * q, k)

        taken, own = times(self._information), times(self._variance)
        half = taken @ (taken @ self._variance.sum(0) / 2 - own).mT
        between = (half + half.mT).reshape(m, groups, q, groups, q).swapaxes(2, 3)
        before_the_fit = scale * (own.reshape(m, groups, q, k) @ contrasts[:, None].mT)
        between[:, range(groups), range(groups)] += before_the_fit
        return between, before_the_fit[:, -1]


def _correlation(
    residuals: np.ndarray, spreads: np.ndarray, weights: np.ndarray, factors: np.ndarray, cluster: np.ndarray
) -> float:
    """Estimate the correlation of two residuals of one cluster, which have these standard deviations."""

    def over_pairs(values: np.ndarray) -> float:
        return (np.bincount(cluster, weights * values) ** 2).sum() - (weights * factors) @ values**2

    possible = over_pairs(spreads)
    has_pairs = possible > _ROUNDING * (weights * factors) @ spreads**2
    return np.clip(over_pairs(residuals) / possible, 0, _MOST_CORRELATION) if has_pairs else 0.0


def _noise(blocks: np.ndarray) -> np.ndarray:
    """What each block (..., q, q) of covariances adds to the total variance of the entries of a sum of squares."""
    return np.linalg.trace(blocks) ** 2 + (blocks * blocks.mT).sum((-1, -2))
