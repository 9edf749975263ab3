"""The empirical distribution of weighted rows."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..host.cells import listing
from ..host.inputs import beside, column_mask, matrix, numbers, per_row, require_same_index, time_columns
from ..host.labels import Coding, Legend, cluster_codes
from ..host.padding import padded, padded_length
from ..numerics.blocks import sum_in_blocks
from ..numerics.pytree import Record, static
from ..numerics.status import FitError, Status, first_failure, require, valid_or
from .base import Breakpoints, Distribution, under
from .design import Design
from .rows import Rows, measure
from .units import Units, at_mean_one


def _known(codes: Any, weights: Any) -> Any:
    """The codes of the clusters as integers. Only an absent row may lack one."""
    if isinstance(codes, Array):
        return codes.astype(jnp.int32)
    absent = False if weights is None or isinstance(weights, Array) else weights == 0
    if (rows := np.flatnonzero(np.isnan(codes) & ~np.asarray(absent))).size:
        raise FitError(f"The cluster is missing in rows {listing(rows)}. Remove them.")
    return np.nan_to_num(codes).astype(np.int32)


class Sample(Record, Distribution):
    """The empirical distribution of labelled rows.

    Args:
        X: Shape (n, p): an array, a list, or a pandas or Polars frame. A vector is one column.
            A float64 array is not copied, so do not change it while the sample is in use.
        y: Any two labels. The event is the later one in a categorical, or else in sorted order, whatever the case.
        weights: Row counts. A row of weight zero is absent, whatever it holds.
        offset: Added to each row's linear predictor.
        intercept: Whether the linear predictor has one.
        distance_columns: The indices or names of the columns that robust distances may use.
            Columns that are not continuous are left out in any case.
        soft: Whether y holds probabilities of the event. A row then counts as an event with that share of its
            weight, and as the other class with the rest. Results are differentiable in y.
        cluster: A label for each row. Standard errors and the bootstrap then take the clusters as independent.
        sampling_weights: Inverse chances of being sampled, at any scale. Unlike `weights`, they add no rows.
    """

    X: Array
    y: Array
    weights: Array | None = None
    offset: Array | None = None
    groups: Array | None = None  # See `Rows`. The sample is then soft, and its weights count trials.
    units: Units | None = None
    design_effect: Array | None = None  # Of the sampling weights.
    candidates: Array | None = None  # (p,), the columns that distances may use
    variables: Array | None = None  # (p, p); if given, leverage rules measure X @ variables in place of X
    absent: Array | None = None  # (p,), in the compiled form: the columns of zeros that pad it
    padded_width: int = static(default=0)  # If not 0, the compiled form has so many columns.
    intercept: bool = static(default=True)
    soft: bool = static(default=False)
    continuous: bool = static(default=False)  # It stands for a continuous law, whatever its labels.
    radial: int = static(default=0)
    legend: Legend = static(default=Legend())

    discrete: ClassVar[bool] = True

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        intercept: bool = True,
        distance_columns: Sequence[int | str] | None = None,
        soft: bool = False,
        cluster: Any = None,
        sampling_weights: Any = None,
    ) -> None:
        require_same_index(X=X, y=y, weights=weights, offset=offset, cluster=cluster, sampling_weights=sampling_weights)
        values, names = matrix(X)
        coding, codes = (Coding(), y) if soft else Coding.of(y)

        def column(given: Any, name: str) -> Any:
            return None if given is None else per_row(beside(values, numbers(given, name)), len(values), name)

        weights, factors = column(weights, "weights"), column(sampling_weights, "sampling_weights")
        design_effect = None
        if factors is not None:
            counts = 1 if weights is None else weights
            factors, design_effect = at_mean_one(factors, counts)
            weights = counts * factors
        clusters = None if cluster is None else _known(column(cluster_codes(cluster), "cluster"), weights)
        self.set_fields(
            X=values,
            y=column(codes, "y"),
            weights=weights,
            units=None if clusters is None and factors is None else Units(clusters, factors),
            design_effect=design_effect if isinstance(design_effect, Array | None) else float(design_effect),
            offset=column(offset, "offset"),
            candidates=None if distance_columns is None else column_mask(distance_columns, values.shape[1], names),
            intercept=bool(intercept),
            soft=bool(soft),
            legend=Legend(names, time_columns(X), coding),
        )

    def compiled(self, *, more_points: bool = False, pad: bool = True) -> Self:
        """With weights, padded with absent rows, and without the legend and the units, on which no fit depends."""
        n, arrays = len(self.X), jnp if isinstance(self.X, Array) else np
        y = arrays.asarray(self.y, self.X.dtype) if arrays is jnp else self.y
        weights = arrays.ones(n, self.X.dtype) if self.weights is None else self.weights
        sample = self._widened() if self.padded_width else self
        columns = {"X": sample.X, "y": y, "weights": weights, "offset": self.offset, "groups": self.groups}
        if pad and (length := padded_length(self.X)) > n:
            columns = {name: padded(column, length) for name, column in columns.items() if column is not None}
        return sample.replace(**columns, units=None, legend=Legend())

    def _widened(self) -> Self:
        """With absent columns, and with every optional field about columns, since its absence would compile anew."""
        more = 0, self.padded_width - self.width
        candidates = np.ones(self.width, bool) if self.candidates is None else self.candidates
        return self.replace(
            X=(jnp if isinstance(self.X, Array) else np).pad(self.X, ((0, 0), more)),
            candidates=np.pad(candidates, more),
            variables=np.pad(np.diag(1.0 * candidates) if self.variables is None else self.variables, more),
            absent=np.arange(self.padded_width) >= self.width,
        )

    def compiled_units(self, length: int) -> Units | None:
        """For the compiled form of that length."""
        return None if self.units is None else self.units.padded(length)

    def unit_sizes(self, units: Units | None) -> Any:
        """The weight that one independent draw of each row adds: its sampling weight times its trials."""
        factors = 1 if units is None or units.factors is None else units.factors
        return factors * (1 if self.groups is None else self.groups[:, 1])

    @property
    def rows(self) -> Rows:
        assert self.weights is not None
        return Rows(self.X, self.y, self.weights, self.offset, self.groups)

    def with_rows(self, rows: Rows) -> Self:
        return self.replace(**vars(rows))

    @property
    def width(self) -> int:
        return self.X.shape[-1] - (self.radial > 0)

    @property
    def size(self) -> Array:
        total = self.rows.weights.sum()
        return valid_or(total > 0, total, 1.0)

    def probabilities(self) -> Rows:
        return self.rows.replace(weights=self.rows.weights / self.size)

    @property
    def evidence(self) -> Array:
        """How many rows a test of significance may count on: `size`, or Kish's number if the weights are shares."""
        if self.design_effect is not None:
            return self.size / self.design_effect
        shares = self.probabilities().weights
        return jnp.maximum(self.size, 1 / jnp.maximum(shares @ shares, jnp.finfo(shares.dtype).tiny))

    def counts_status(self) -> Array:
        """A failure if the weights cannot be counts: enough rows for a fit, with too little weight for one."""
        least = self.width + 2 - (0 if self.absent is None else self.absent.sum())  # One more than the coefficients.
        shares = (self.size < least) & ((self.rows.weights > 0).sum() >= least)
        return require(~shares, Status.NOT_COUNTS)

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        return under(breakpoints.rule, self.as_sample().probabilities())

    def expectation(self, total: Callable[[Rows], Any], breakpoints: Breakpoints) -> Any:
        """A block at a time, the rule's weights too, so that no derivative holds a copy of all the rows."""
        rows = self.as_sample().probabilities()
        over = sum_in_blocks(lambda block: block, rows, rows.weights, self.width + 1)
        return over(lambda block, weights: total(under(breakpoints.rule, block.replace(weights=weights))))

    def as_sample(self) -> Self:
        return self.with_rows(self.hardened(self.rows)).replace(soft=False)

    def design(self) -> Design:
        return Design.of_rows(self.rows, self.intercept).replace(absent=self.absent)

    def measured(self) -> Self:
        """The sample as a leverage rule sees it."""
        if self.variables is None:
            return self
        return self.replace(X=measure(self.X, self.variables), candidates=None, variables=None)

    def labels(self) -> Array:
        """The smaller and the larger label among the rows that are present."""
        if self.soft:
            return jnp.arange(2, dtype=self.X.dtype)
        present = self.rows.weights > 0
        return jnp.stack([jnp.where(present, self.y, jnp.inf).min(), jnp.where(present, self.y, -jnp.inf).max()])

    def events(self, y: Array) -> tuple[Array, Array]:
        if not self.soft:
            return super().events(y)
        valid = (y >= 0) & (y <= 1)
        return valid_or(valid, y, 0.0), valid

    def checked(self) -> tuple[Self, Array]:
        (rows, status), (low, high) = self.rows.checked(*self.events(self.y)), self.labels()
        if self.continuous:
            return self.with_rows(rows), status
        both = (rows.weights @ rows.classes.T > 0).all() if self.soft else low < high
        unasked = (low >= 0) & (high <= 1) & ((low > 0) | (high < 1))  # Two probabilities, without `soft`.
        status = first_failure(status, require(both, Status.ONE_CLASS), require(~unasked, Status.BAD_LABELS))
        return self.with_rows(rows), status

    def mixed(self, other: Distribution, share: Array) -> Self:
        """With `Points`. The total count stays the same."""
        added = other.nodes(Breakpoints()).scaled(share * self.rows.weights.sum())
        return self.with_rows(self.rows.scaled(1 - share).join(added))
