"""A user's data, as they were given.

A `Sample` reads frames, lists and labels on the host, and keeps what results need in order to speak of the data, such
as the names of the columns. It does not enter compiled code itself. `Sample.compiled` makes the `Empirical`
distribution that does, which holds only numbers and is padded so that samples of similar sizes share one program.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..host.boundary import run
from ..host.cells import listing, quoted, spelling
from ..host.inputs import (
    as_numbers,
    column_mask,
    copy_like,
    frame_names,
    read_matrix,
    require_one_per_row,
    require_same_index,
    time_columns,
)
from ..host.labels import DataLabels, LabelCoding, cluster_codes, read_classes
from ..host.padding import padded, padded_length
from ..numerics.pytree import Record, static
from ..numerics.status import FitError
from .empirical import Empirical
from .response import LABELS, Labels, Probabilities, Response
from .rows import Groups, Rows
from .units import Units, at_mean_one

_MOST_SOFT_CELLS = 2**28  # They take 2 GB.


class Sample(Record, public=("X", "y", "weights", "offset", "intercept", "soft", "class_count")):
    """The empirical distribution of labelled rows.

    Pass it wherever a distribution is wanted, as in `functional`, `influence` and `covariance`.

    Args:
        X: Shape (n, p): an array, a list, or a pandas or Polars frame. A vector is one column.
            A float64 array is not copied, so do not change it while the sample is in use.
        y: Any two labels, or as many as `classes` says. They are in the order of a categorical, or else in sorted
            order, whatever the case. Of two, the later one is the event. Of more, the first is the reference.
        classes: For more than two classes, their number. It may instead list the labels, in the order to use.
        weights: Row counts. A row of weight zero is absent, whatever it holds.
        offset: Added to each row's linear predictor. It needs two classes.
        intercept: Whether the linear predictor has one.
        distance_columns: The indices or names of the columns that robust distances may use.
            Columns that are not continuous are left out in any case.
        soft: Whether y holds probabilities of the event. A row then counts as an event with that share of its
            weight, and as the other class with the rest. With K > 2 classes, y has the shape (n, K), and each row of it
            sums to one. A frame's columns may be named after the classes. Results are differentiable in y.
        cluster: A label for each row. Standard errors and the bootstrap then take the clusters as independent.
        sampling_weights: Inverse chances of being sampled, at any scale. Unlike `weights`, they add no rows.

    Raises:
        FitError: If the inputs cannot be read as numbers, their lengths or pandas indexes differ, or a row lacks its
            cluster. Values such as NaN or a negative weight are reported when the sample is used.

    Example:
        >>> sample = jaxlogit.Sample(*jaxlogit.datasets.vaso())
        >>> sample.X.shape
        (39, 2)
        >>> print(jaxlogit.functional(jaxlogit.ml(), sample).params.round(2))
        [-2.88  5.18  4.56]
    """

    X: Array
    y: Array
    weights: Array | None = None  # They include the sampling weights.
    offset: Array | None = None
    groups: Groups | None = None  # For successes out of trials. The sample is then soft, and its weights count trials.
    units: Units | None = None  # The clusters and the sampling weights.
    design_effect: Array | None = None  # The factor by which sampling weights inflate a variance.
    distance_columns: Array | None = None  # (p,), whether robust distances may use each column.
    variables: Array | None = None  # (p, p). If it is given, leverage rules measure X @ variables in place of X.
    response: Response = LABELS
    padded_width: int = static(default=0)  # If it is not 0, the compiled form is padded to this many columns.
    intercept: bool = static(default=True)
    class_count: int = static(default=2)
    data_labels: DataLabels = static(default=DataLabels())  # The names of the columns and of the classes.

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        classes: Any = None,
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
        class_count, listed = read_classes(2 if classes is None else classes)
        if class_count > 2 and offset is not None:
            raise FitError("An offset is added to the one score of two classes. With more, make it a column of X.")
        if soft:
            coding, codes, response = _read_soft_targets(y, values, class_count, listed)
        else:
            coding, codes, response = _read_labels(y, values, class_count, listed)

        def read_column(given: Any, name: str) -> Any:
            """Return the sample's own copy of an argument that has one number for each row, if it was given."""
            if given is None:
                return None
            return require_one_per_row(copy_like(values, as_numbers(given, name)), len(values), name)

        weights = read_column(weights, "weights")
        factors = read_column(sampling_weights, "sampling_weights")
        design_effect = None
        if factors is not None:
            counts = 1 if weights is None else weights
            factors, design_effect = at_mean_one(factors, counts)
            weights = counts * factors
            if not isinstance(design_effect, Array):
                design_effect = float(design_effect)
        clusters = None
        if cluster is not None:
            clusters = _integer_clusters(read_column(cluster_codes(cluster), "cluster"), weights)
        offset = read_column(offset, "offset")
        distance_mask = None if distance_columns is None else column_mask(distance_columns, values.shape[1], names)
        self.set_fields(
            X=values,
            y=codes,
            weights=weights,
            units=None if clusters is None and factors is None else Units(clusters, factors),
            design_effect=design_effect,
            offset=offset,
            distance_columns=distance_mask,
            intercept=bool(intercept),
            class_count=class_count,
            response=response,
            data_labels=DataLabels(names, time_columns(X), coding),
        )

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.X.shape[-1]

    @property
    def soft(self) -> bool:
        """Whether y holds probabilities, and not labels."""
        return isinstance(self.response, Probabilities)

    @property
    def class_codes(self) -> np.ndarray:
        """The numbers in `y` that stand for the classes, in their order. Outside transformations only.

        If the labels are at fault, there may be more or fewer than `class_count`.
        """
        if not isinstance(self.response, Labels):
            return np.arange(self.class_count, dtype=float)
        if self.response.order is not None:
            return np.array(self.response.order)
        if isinstance(self.y, Array):  # Sharded rows stay where they are.
            return np.unique(run(_codes, self.compiled(pad=False)))
        return np.unique(self.y if self.weights is None else self.y[np.asarray(self.weights) > 0])

    def compiled(self, *, more_points: bool = False, pad: bool = True) -> Empirical:
        """Return the form to pass to compiled code. It lacks the names and the units, on which no fit depends.

        Args:
            more_points: Ignored. A model has this method too, and only a model needs it.
            pad: Whether to add absent rows, so that samples of nearly one size share a compiled program.
        """
        n = len(self.X)
        arrays = jnp if isinstance(self.X, Array) else np
        y = arrays.asarray(self.y, self.X.dtype) if arrays is jnp else self.y
        weights = arrays.ones(n, self.X.dtype) if self.weights is None else self.weights
        empirical = Empirical(
            rows=Rows(self.X, y, weights, self.offset, self.groups, class_count=self.class_count),
            response=self.response,
            design_effect=self.design_effect,
            distance_columns=self.distance_columns,
            variables=self.variables,
            intercept=self.intercept,
        )
        if self.padded_width:
            empirical = _with_padded_columns(empirical, self.padded_width)
        if pad and (length := padded_length(self.X)) > n:
            empirical = empirical.with_rows(jax.tree.map(lambda column: padded(column, length), empirical.rows))
        return empirical

    def compiled_units(self, length: int) -> Units | None:
        """Return the clusters and sampling weights, padded to match a compiled form with `length` rows."""
        return None if self.units is None else self.units.padded(length)


def _codes(sample: Empirical) -> Array:
    return sample.labels()


def _read_labels(y: Any, X: Any, class_count: int, listed: tuple[Any, ...] | None) -> tuple[LabelCoding, Any, Response]:
    """Return the coding of the labels, their codes (n,), and the way to read those. The classes may be `listed`."""
    coding, codes = LabelCoding.of(y, class_count)
    if class_count > 2 and codes.shape == (len(X), class_count):
        raise FitError("y has a column for each class. Give each row one label, or pass soft=True.")
    order = None
    if listed is not None:
        coding, codes, order = coding.in_order(codes, listed)
    return coding, require_one_per_row(copy_like(X, codes), len(X), "y"), Labels(order)


def _read_soft_targets(
    y: Any, X: Any, class_count: int, listed: tuple[Any, ...] | None
) -> tuple[LabelCoding, Any, Response]:
    """Return what `_read_labels` does, for a y of probabilities."""
    names = frame_names(y)
    values = read_matrix(y)[0] if names else as_numbers(y, "y")
    if class_count > 2 and names and len(names) == class_count:
        listed = listed or tuple(names)
        values = values[:, _columns_of_classes(names, listed)]
    coding = LabelCoding()
    if listed is not None and listed != tuple(range(class_count)):
        coding = LabelCoding(np.array(listed).dtype, listed)
    targets = copy_like(X, values)
    if class_count == 2:
        if targets.ndim == 2 and targets.shape[1] > 2:
            raise FitError(f"These are soft targets for {targets.shape[1]} classes. Pass classes={targets.shape[1]}.")
        return coding, require_one_per_row(targets, len(X), "y"), Probabilities()
    if targets.shape != (len(X), class_count):
        raise FitError(
            f"Soft targets must have shape {(len(X), class_count)}, one for each class, not {targets.shape}."
        )
    if X.size * class_count > _MOST_SOFT_CELLS:
        raise FitError(
            f"With soft targets, each row counts once for each class. That makes {X.size * class_count:.2g} cells, and "
            f"the limit is {_MOST_SOFT_CELLS:.2g}. Use fewer rows, or draw a label for each."
        )
    return coding, targets, Probabilities()


def _columns_of_classes(names: Sequence[Any], classes: Sequence[Any]) -> list[int]:
    """Return the column of each class in a frame of soft targets. They are in order, unless named after the classes."""
    columns = [spelling(str(name)) for name in names]
    wanted = [spelling(str(label)) for label in classes]
    if columns == wanted or set(columns).isdisjoint(wanted):
        return list(range(len(columns)))
    if sorted(columns) != sorted(wanted):
        raise FitError(f"The columns of y are {quoted(names)}, but the classes are {quoted(classes)}.")
    return [columns.index(label) for label in wanted]


def _integer_clusters(codes: Any, weights: Any) -> Any:
    """Return the clusters' codes (n,) as integers. A missing one is NaN, which only an absent row may have."""
    if isinstance(codes, Array):
        return codes.astype(jnp.int32)
    absent = False if weights is None or isinstance(weights, Array) else weights == 0
    missing = np.flatnonzero(np.isnan(codes) & ~np.asarray(absent))
    if missing.size:
        raise FitError(f"The cluster is missing in rows {listing(missing)}. Remove them.")
    return np.nan_to_num(codes).astype(np.int32)


def _with_padded_columns(empirical: Empirical, width: int) -> Empirical:
    """Add columns of zeros, to make `width` in all.

    Every optional field about columns is filled in, because a sample that lacked one would compile another program.
    """
    p = empirical.width
    padding = 0, width - p  # None before the columns, and the rest after them.
    distance_columns = np.ones(p, bool) if empirical.distance_columns is None else empirical.distance_columns
    variables = np.diag(1.0 * distance_columns) if empirical.variables is None else empirical.variables
    X = empirical.rows.X
    arrays = jnp if isinstance(X, Array) else np
    return empirical.replace(
        rows=empirical.rows.replace(X=arrays.pad(X, ((0, 0), padding))),
        distance_columns=np.pad(distance_columns, padding),
        variables=np.pad(variables, padding),
        padding_columns=np.arange(width) >= p,
    )
