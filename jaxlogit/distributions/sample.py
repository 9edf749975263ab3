"""A user's data, as they were given."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..host.cells import listing
from ..host.inputs import (
    as_numbers,
    column_mask,
    copy_like,
    read_matrix,
    require_one_per_row,
    require_same_index,
    time_columns,
)
from ..host.labels import DataLabels, LabelCoding, cluster_codes
from ..host.padding import padded, padded_length
from ..numerics.pytree import Record, static
from ..numerics.status import FitError
from .empirical import Empirical
from .response import LABELS, Probabilities, Response
from .rows import Groups, Rows
from .units import Units, at_mean_one


def _known(codes: Any, weights: Any) -> Any:
    """The codes of the clusters as integers. Only an absent row may lack one."""
    if isinstance(codes, Array):
        return codes.astype(jnp.int32)
    absent = False if weights is None or isinstance(weights, Array) else weights == 0
    if (rows := np.flatnonzero(np.isnan(codes) & ~np.asarray(absent))).size:
        raise FitError(f"The cluster is missing in rows {listing(rows)}. Remove them.")
    return np.nan_to_num(codes).astype(np.int32)


class Sample(Record, public=("X", "y", "weights", "offset", "intercept", "soft")):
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
    groups: Groups | None = None  # See `Rows`. The sample is then soft, and its weights count trials.
    units: Units | None = None
    design_effect: Array | None = None  # Of the sampling weights.
    distance_columns: Array | None = None  # (p,), the columns that distances may use
    variables: Array | None = None  # (p, p); if given, leverage rules measure X @ variables in place of X
    response: Response = LABELS
    padded_width: int = static(default=0)  # If not 0, the compiled form has so many columns.
    intercept: bool = static(default=True)
    data_labels: DataLabels = static(default=DataLabels())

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
        values, names = read_matrix(X)
        coding, codes = (LabelCoding(), y) if soft else LabelCoding.of(y)

        def column(given: Any, name: str) -> Any:
            return (
                None
                if given is None
                else require_one_per_row(copy_like(values, as_numbers(given, name)), len(values), name)
            )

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
            distance_columns=None
            if distance_columns is None
            else column_mask(distance_columns, values.shape[1], names),
            intercept=bool(intercept),
            response=Probabilities() if soft else LABELS,
            data_labels=DataLabels(names, time_columns(X), coding),
        )

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.X.shape[-1]

    @property
    def soft(self) -> bool:
        """Whether y holds probabilities of the event."""
        return isinstance(self.response, Probabilities)

    def compiled(self, *, more_points: bool = False, pad: bool = True) -> Empirical:
        """Return the form to pass to compiled code. It lacks the legend and the units, on which no fit depends.

        With `pad`, absent rows are added, so that samples of nearly one size share a program. `more_points` matters
        only to a model.
        """
        n, arrays = len(self.X), jnp if isinstance(self.X, Array) else np
        y = arrays.asarray(self.y, self.X.dtype) if arrays is jnp else self.y
        weights = arrays.ones(n, self.X.dtype) if self.weights is None else self.weights
        rows = Rows(self.X, y, weights, self.offset, self.groups)
        table = Empirical(
            rows, self.response, self.design_effect, self.distance_columns, self.variables, None, self.intercept
        )
        if self.padded_width:
            table = _with_padded_columns(table, self.padded_width)
        if pad and (length := padded_length(self.X)) > n:
            table = table.with_rows(jax.tree.map(lambda column: padded(column, length), table.rows))
        return table

    def compiled_units(self, length: int) -> Units | None:
        """For the compiled form of that length."""
        return None if self.units is None else self.units.padded(length)


def _with_padded_columns(table: Empirical, width: int) -> Empirical:
    """Add columns of zeros. Every optional field about columns is filled in, since its absence would compile anew."""
    more = 0, width - table.width
    distance_columns = np.ones(table.width, bool) if table.distance_columns is None else table.distance_columns
    X = table.rows.X
    return table.replace(
        rows=table.rows.replace(X=(jnp if isinstance(X, Array) else np).pad(X, ((0, 0), more))),
        distance_columns=np.pad(distance_columns, more),
        variables=np.pad(np.diag(1.0 * distance_columns) if table.variables is None else table.variables, more),
        padding_columns=np.arange(width) >= table.width,
    )
