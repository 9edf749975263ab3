"""The degrees of freedom of a variance that is estimated from clusters.

Such a variance is a sum of squares over the clusters. If a few clusters hold most of what is known of a coefficient,
the sum is noisy. It is also too small, since the fit follows those clusters. Both effects are worked out for a weighted
logistic fit whose residuals have one correlation within clusters. That follows Bell and McCaffrey, Imbens and Kolesár
for the correlation, and Pustejovsky and Tipton for several coefficients at once. It runs in NumPy.

The k coefficients are whitened, so that the information matrix of the whole fit is the identity. For a cluster g:

- Its total t_g is the sum of its rows' terms in the likelihood equations, at the true coefficients. The totals are
  independent. V_g is the variance of t_g, and V is the sum of the V_g.
- H_g is its share of the information matrix. The trace of H_g is its leverage.
- The error of the fit is the sum t of all the totals. So after the fit, its total is r_g = t_g − H_g t.

A test concerns q linear functions of the coefficients, whose weights are the rows of a matrix C (q, k) of contrasts.
Their variance is C V Cᵀ, and its estimate is Σ (C r_g)(C r_g)ᵀ. The degrees of freedom are those of a Wishart matrix
that is as noisy as this estimate, lowered to make up for its bias.

With K > 2 classes, a row's residuals are a vector with the covariance LLᵀ. It then counts as K *parts*, one for each
column of L, and the same parts of two rows in a cluster are correlated. With two classes, a row has one part.

To bound the work, the clusters form groups. Each cluster of high leverage is a group of its own. The last group, called
the pool, holds all the others, and stands for some number of equal clusters.
"""

from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
lazy from scipy.special import softmax  # Lazy, since it takes longer to import than the package.

from ...distributions.empirical import Empirical
from ...distributions.response import Labels
from ...distributions.units import Units
from ...estimators.penalty import Penalty

# This many clusters, those of the highest leverage, are taken one by one. Pooling the rest moves a critical value by
# about 1%, and keeps the work for each prediction bounded.
_SEPARATE_CLUSTERS = 40
# A cluster with a higher leverage than this is never pooled.
_HIGH_LEVERAGE = 0.2
# A relative difference below this is taken for rounding.
_ROUNDING = 1e-6
# If a larger share of a variance lies in directions that one cluster alone determines, there is no test. No other
# cluster can show that share.
_MOST_UNSEEN = 0.1
# The cap on the correlation. At 1, a contrast within clusters would have no variance to compare with.
_MOST_CORRELATION = 0.9
# The most numbers in each array for a block of tests: 17 MB.
_CELLS_AT_ONCE = 2**21


def triangular_root(design: np.ndarray) -> np.ndarray:
    """Return an invertible R for which RᵀR is the Gram matrix of the columns."""
    floor = 1e-18 * (design**2).sum(0)  # Far below what any column of a fit without a penalty adds to the others.
    return np.linalg.qr(np.vstack([design, np.diag(np.sqrt(np.where(floor > 0, floor, 1)))]), mode="r")


class _FittedRows(NamedTuple):
    """The n rows of positive weight, with what the fit says of each. A row has s = K − 1 scores and r parts."""

    design: np.ndarray  # (n, k/s), with a column of ones if the fit has an intercept
    weights: np.ndarray  # (n,), the product of a row's count, its sampling weight and its leverage weight
    factors: np.ndarray  # (n,), the same without the count
    spreads: np.ndarray  # (n, r, K), the transpose of L. With two classes it is √(F(1 − F)), for the event alone.
    residuals: np.ndarray  # (n, K), each class's share less its probability. With two, that of the event alone.
    cluster: np.ndarray  # (n,), the clusters, numbered from 0 without gaps
    penalty: np.ndarray  # (m, k), rows whose Gram matrix is what the penalty adds to the information matrix


def _fitted_rows(
    sample: Empirical, units: Units, params: ArrayLike, leverage_weights: ArrayLike | None, slope_penalty: Penalty
) -> _FittedRows:
    """Gather the rows of positive weight in float64. The arguments are those of `EffectiveClusters`."""
    rows = sample.rows
    present = np.asarray(rows.weights) > 0

    def of_present(values: ArrayLike | None, default: float = 1) -> np.ndarray:
        return np.full(present.sum(), default) if values is None else np.asarray(values, float)[present]

    design = np.column_stack([np.ones(present.sum()), of_present(rows.X)])
    scores = design @ np.atleast_2d(np.asarray(params, float)).T + of_present(rows.offset, default=0)[:, None]
    chances = softmax(np.pad(scores, ((0, 0), (1, 0))), axis=1)
    residuals = _class_shares(sample, of_present(rows.y)) - chances
    if sample.class_count == 2:
        spreads = 1 / (2 * np.cosh(np.clip(scores[:, None], -30, 30) / 2))  # The clip keeps them above zero.
        residuals = residuals[:, 1:]
        ridge_by_class = np.ones((1, 1))
    else:
        spreads = np.sqrt(chances)[..., None] * (np.eye(sample.class_count) - chances[:, None])
        ridge_by_class = np.eye(sample.class_count)[:, 1:] - 1 / sample.class_count  # It centres the K slopes.

    ridge = np.append(0, slope_penalty.ridges(sample.width))
    ridge *= of_present(rows.weights).sum()  # It is stated for the mean loss, while the information is a sum.
    first_column = 0 if sample.intercept else 1
    return _FittedRows(
        design=design[:, first_column:],
        weights=of_present(rows.weights) * of_present(leverage_weights),
        factors=of_present(units.factors) * of_present(leverage_weights),
        spreads=spreads,
        residuals=residuals,
        cluster=np.unique(of_present(units.cluster), return_inverse=True)[1],
        penalty=np.kron(ridge_by_class, np.diag(np.sqrt(ridge[first_column:]))),
    )


def _class_shares(sample: Empirical, y: np.ndarray) -> np.ndarray:
    """Return the share (n, K) of each class in the rows that have these values of the sample's y."""
    if isinstance(sample.response, Labels):
        return 1.0 * (y[:, None] == (sample.response.order or np.unique(y)))
    return np.column_stack([1 - y, y]) if sample.class_count == 2 else y


class EffectiveClusters:
    """How the information on a fit's k coefficients is shared among its clusters.

    Args:
        sample: The data.
        units: Their clusters and sampling weights.
        params: The fit's intercept and slopes.
        leverage_weights: Its weight for each row, or None if all are 1.
        slope_penalty: Its penalty.

    Attributes:
        count: The number of clusters that have any weight.
    """

    def __init__(
        self,
        sample: Empirical,
        units: Units,
        params: ArrayLike,
        leverage_weights: ArrayLike | None,
        slope_penalty: Penalty,
    ) -> None:
        rows = _fitted_rows(sample, units, params, leverage_weights, slope_penalty)
        # The information matrix is the Gram matrix of this, plus the penalty.
        by_score = rows.spreads[..., 1 - sample.class_count :] * np.sqrt(rows.weights)[:, None, None]
        weighted_design = (by_score[..., None] * rows.design[:, None, None]).reshape(*by_score.shape[:2], -1)
        self._whitener = np.linalg.inv(triangular_root(np.vstack([_by_part(weighted_design), rows.penalty])))
        whitened_design = weighted_design @ self._whitener  # (n, r, k)

        leverages = np.bincount(rows.cluster, (whitened_design**2).sum((1, 2)))
        is_separate = _separate_clusters(leverages)
        self.count = len(leverages)
        self._pool_size = _number_of_equal_clusters(leverages[~is_separate])
        # H_g and V_g, each (groups, k, k). For the pool they are sums over its clusters.
        self._information, self._variance = _information_and_variance(rows, whitened_design, is_separate)

        # In a direction in which one cluster holds all the information, its total after the fit is always zero.
        shares, directions = np.linalg.eigh(self._information[:-1])
        self._unseen_directions = directions.mT[shares > 1 - _ROUNDING]

    def degrees_of_freedom(self, contrasts: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom (m,) of m tests, each of q linear functions of the coefficients.

        `contrasts` has the shape (m, q, k). The result is NaN for a test that rests on a single cluster, and is never
        more than the number of clusters less one.
        """
        test_count, q, k = contrasts.shape
        side = len(self._information) * q  # For each test, the largest arrays are (side, side) and (side, k).
        block_size = max(_CELLS_AT_ONCE // (side * max(side, k)), 1)
        blocks = np.split(contrasts @ self._whitener, range(block_size, test_count, block_size))
        return np.concatenate([self._degrees_for_whitened(block) for block in blocks])

    def _degrees_for_whitened(self, contrasts: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom (m,) for a block of contrasts (m, q, k) of the whitened coefficients."""
        q = contrasts.shape[1]
        contrasts, is_constant = _orthonormal(contrasts)
        true_variance = contrasts @ self._variance.sum(0) @ contrasts.mT
        between_groups, within_pool = self._covariances_after_fit(contrasts)

        # The estimate is a sum of squares, so its mean is the sum of the variances. The last term keeps it invertible.
        mean_estimate = (
            np.einsum("mggst->mst", between_groups) + (self._pool_size - 1) * within_pool + _ROUNDING**2 * true_variance
        )
        # The noise is the total variance of the entries of the estimate, once its mean is scaled to the identity. For a
        # Wishart matrix with d degrees of freedom, that is q(q + 1)/d.
        inverse_mean = np.linalg.inv(mean_estimate)
        noise = _noise(between_groups @ inverse_mean[:, None, None]).sum((1, 2))
        noise += (self._pool_size - 1) * _noise(within_pool @ inverse_mean)

        # The share of the true variance that the estimate shows on average, after its factor G/(G − 1) for G clusters.
        raw_share = np.linalg.trace(np.linalg.solve(true_variance, mean_estimate)) / q
        share_seen = raw_share * self.count / max(self.count - 1, 1)
        # With d degrees of freedom, the logarithm of the 5% critical value of T² exceeds χ²'s by about (1.7q + 1)/d.
        # So fewer degrees of freedom make up for the share of the variance that the estimate misses.
        reciprocal = noise / (q * (q + 1)) - np.log(np.minimum(share_seen, 1)) / (1.7 * q + 1)
        degrees = np.where(is_constant, np.inf, 1 / reciprocal).clip(max=self.count - 1)

        unseen = ((contrasts @ self._unseen_directions.T) ** 2).sum((1, 2))
        return np.where((unseen > _MOST_UNSEEN) & ~is_constant, np.nan, degrees)

    def _covariances_after_fit(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the covariances of the terms C r_g whose squares add up to the estimated variance.

        The totals t_g are independent, but r_g = t_g − H_g t ties them together through their sum t. So

            Cov(r_g, r_h) = H_g V H_h − H_g V_h − V_g H_h,    plus V_g if g = h.

        The pool stands for a equal clusters. A rotation of their a terms leaves the sum of squares as it is. It turns
        them into their sum over √a, which is treated as one more group, and a − 1 differences among them. The fit takes
        the same from each equal cluster, so it cancels in a difference. Each difference is therefore uncorrelated with
        all else, and has the variance of one pooled cluster before the fit.

        Args:
            contrasts: The matrices C of m tests, shape (m, q, k).

        Returns:
            Cov(C r_g, C r_h) for each pair of groups, shape (m, groups, groups, q, q); and the variance of one
            difference within the pool, shape (m, q, q).
        """
        m, q, k = contrasts.shape
        groups = len(self._information)
        scale = np.append(np.ones(groups - 1), self._pool_size**-0.5)[:, None, None]  # 1/√a for the pool

        def contrasts_times(matrices: np.ndarray) -> np.ndarray:
            """Multiply each test's C by each group's matrix, and stack the groups' products as rows."""
            return np.tensordot(contrasts, scale * matrices, (2, 1)).swapaxes(1, 2).reshape(m, groups * q, k)

        times_information = contrasts_times(self._information)  # C H_g
        times_variance = contrasts_times(self._variance)  # C V_g
        # This is C (H_g V H_h/2 − H_g V_h) Cᵀ. With its transpose, it gives the three terms that come from the fit.
        half = times_information @ (times_information @ self._variance.sum(0) / 2 - times_variance).mT
        between_groups = (half + half.mT).reshape(m, groups, q, groups, q).swapaxes(2, 3)

        before_fit = scale * (times_variance.reshape(m, groups, q, k) @ contrasts[:, None].mT)  # C V_g Cᵀ
        between_groups[:, range(groups), range(groups)] += before_fit
        return between_groups, before_fit[:, -1]


def _separate_clusters(leverages: np.ndarray) -> np.ndarray:
    """Return whether each cluster is a group of its own, given the clusters' leverages."""
    if len(leverages) <= _SEPARATE_CLUSTERS:
        threshold = -1.0
    else:  # The margin keeps clusters that differ only by rounding on one side.
        threshold = np.sort(leverages)[-_SEPARATE_CLUSTERS - 1] * (1 + _ROUNDING)
    return leverages > min(threshold, _HIGH_LEVERAGE)


def _number_of_equal_clusters(leverages: np.ndarray) -> float:
    """Return how many equal clusters the pool stands for: (Σh)²/Σh² over its leverages h, or 1 if it is empty."""
    return leverages.sum() ** 2 / (leverages @ leverages) if leverages.any() else 1.0


def _by_part(design: np.ndarray) -> np.ndarray:
    """Return an array (..., r, k) with one row for each part."""
    return design.reshape(-1, design.shape[-1])


def _gram(design: np.ndarray) -> np.ndarray:
    return _by_part(design).T @ _by_part(design)


def _cluster_sums(rows: _FittedRows, values: np.ndarray) -> np.ndarray:
    """Sum the rows' values (n, ...) within each cluster."""
    sums = [np.bincount(rows.cluster, column) for column in values.reshape(len(values), -1).T]
    return np.transpose(sums).reshape(-1, *values.shape[1:])


def _information_and_variance(
    rows: _FittedRows, whitened_design: np.ndarray, is_separate: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return H_g and V_g, each of shape (groups, k, k), for the separate clusters and then for the pool."""
    row_masks = [rows.cluster == cluster for cluster in np.flatnonzero(is_separate)]
    row_masks.append(~is_separate[rows.cluster])
    information = np.array([_gram(whitened_design[mask]) for mask in row_masks])

    # The variance lies between what it would be if the rows of a cluster were independent, and if they moved as one.
    with_factors = whitened_design * np.sqrt(rows.factors)[:, None, None]
    if_independent = np.array([_gram(with_factors[mask]) for mask in row_masks])
    sums = _cluster_sums(rows, whitened_design * np.sqrt(rows.weights)[:, None, None])
    if_as_one = np.array([*map(_gram, sums[is_separate]), _gram(sums[~is_separate])])
    correlation = _correlation_within_clusters(rows)
    return information, (1 - correlation) * if_independent + correlation * if_as_one


def _correlation_within_clusters(rows: _FittedRows) -> float:
    """Estimate the correlation of two residuals of one cluster. It is zero if no cluster has two rows."""

    def sum_with_itself(values: np.ndarray) -> float:
        return (rows.weights * rows.factors * values.T**2).sum()

    def sum_over_pairs(values: np.ndarray) -> float:
        """Return the weighted sum of the products of two different rows' values, over the pairs within clusters."""
        return (_cluster_sums(rows, (rows.weights * values.T).T) ** 2).sum() - sum_with_itself(values)

    at_full_correlation = sum_over_pairs(rows.spreads)
    has_pairs = at_full_correlation > _ROUNDING * sum_with_itself(rows.spreads)
    if not has_pairs:
        return 0.0
    return np.clip(sum_over_pairs(rows.residuals) / at_full_correlation, 0, _MOST_CORRELATION)


def _orthonormal(contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return contrasts (m, q, k) with orthonormal rows that make the same tests, and whether each test is constant.

    A test is constant if one of its contrasts is zero. That has no variance, so any degrees of freedom will do, and the
    test gets harmless contrasts in place of its own.
    """
    _, q, k = contrasts.shape
    lengths = np.linalg.norm(contrasts, axis=-1, keepdims=True)
    is_constant = ~(lengths > 0).all((1, 2))
    contrasts = np.where(is_constant[:, None, None], np.eye(q, k), contrasts)
    if q > 1:
        return np.linalg.qr(contrasts.mT).Q.mT, is_constant
    return contrasts / np.where(lengths > 0, lengths, 1), is_constant


def _noise(blocks: np.ndarray) -> np.ndarray:
    """Return tr(B)² + tr(B²) for each block B (..., q, q) of covariances between two normal vectors.

    Over all pairs of vectors, these add up to the total variance of the entries of the vectors' sum of squares.
    """
    return np.linalg.trace(blocks) ** 2 + (blocks * blocks.mT).sum((-1, -2))
