"""From a formula, a frame and the arguments about its rows, to a sample and its fit."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..analysis.arguments import require_estimator
from ..analysis.failures import Separated
from ..analysis.fits.fitting import fit_in_shared_shape
from ..analysis.fits.result import Fit, require_linear_rule
from ..distributions.rows import Groups
from ..distributions.sample import Sample
from ..estimators.chain import Estimator
from ..estimators.grouped import GroupedStage
from ..host.cells import floats, listing
from ..host.labels import RowLabels
from ..inference.estimates import Estimates
from ..inference.outcomes import Measures, Outcomes
from ..numerics.status import FitError
from .column_types import one_class_level
from .encoding import EncodedRows, training_rows
from .frames import as_pandas, clusters_of, numbers_of
from .libraries import pd
from .row_dependence import dependent_columns
from .variables import underlying_variables


def _counted(response: Any, trials: np.ndarray | None, index: pd.Index) -> np.ndarray | None:
    """Successes and failures (n, 2), if the response is grouped."""
    if trials is not None:
        if response.ndim == 2:
            raise FitError("With trials, the response must be one column that counts the successes.")
        successes = floats(response.set_axis(index), f"With trials, column {response.name}")
        response = np.column_stack([successes, trials - successes])
    if response.ndim == 1:
        return None
    if response.shape[1] != 2:
        raise FitError("cbind takes two columns: the successes and the failures.")
    if (bad := ((response < 0) | ~np.isclose(response, response.round())).any(1)).any():
        raise FitError(f"Successes and failures must be whole numbers, none negative; see rows {listing(index[bad])}.")
    return response


def _described(argument: str, value: Any) -> str:
    """What messages call an argument: by the column that it names, if it does."""
    return value if isinstance(value, str) else f"{argument}="


def _with_offset(rows: EncodedRows, offset: np.ndarray | None) -> EncodedRows:
    return rows if offset is None else rows._replace(offset=offset + (0 if rows.offset is None else rows.offset))


class TrainingData:
    """The rows of a frame that have no missing value.

    Attributes:
        index: Their labels; `omitted` has the others'.
        rows: Their columns and offsets.
        trials: The sample of single trials. Grouped data are in it twice: all successes, then all failures.
    """

    def __init__(self, formula: str, data: Any, arguments: Mapping[str, Any], context: Mapping[str, Any]) -> None:
        frame = as_pandas(data)
        given = {
            name: clusters_of(value, data, frame) if name == "cluster" else numbers_of(value, data, frame, name)
            for name, value in arguments.items()
            if value is not None
        }
        gaps = {_described(name, arguments[name]): np.isnan(values) for name, values in given.items()}
        self.encoder, self._own_rows, self._response = training_rows(formula, frame, gaps, context)
        self.positions = self._own_rows.positions
        self._offset_column = arguments["offset"] if isinstance(arguments["offset"], str) else None
        self.given = {name: values[self.positions] for name, values in given.items()}
        self.index, self.omitted = frame.index[self.positions], frame.index.delete(self.positions)
        self.rows = _with_offset(self._own_rows, self.given.get("offset"))
        self.counts = _counted(self._response, self.given.get("trials"), self.index)
        self.names = list(self.rows.X.columns)
        self.trials = self._trials()

    def _sample(self, copies: np.ndarray, y: Any, counts: Any, *, soft: bool = False) -> Sample:
        """With the given `copies` of the rows, each of which stands for `counts` trials."""
        first = int("1" in self.encoder.terms and len(self.names) > 1)  # A lone intercept is an ordinary column.
        given = {name: values[copies] for name, values in self.given.items()}
        sample = Sample(
            self.rows.X.iloc[copies, first:],
            y,
            weights=given.get("weights", np.ones(len(copies))) * counts,
            offset=None if self.rows.offset is None else self.rows.offset[copies],
            intercept=bool(first),
            distance_columns=[name for name in self.encoder.numeric_columns if name in self.names[first:]],
            soft=soft,
            cluster=given.get("cluster"),
            sampling_weights=given.get("sampling_weights"),
        )
        variables = underlying_variables(self.encoder, self._own_rows._replace(X=self.rows.X.iloc[:, first:]))
        data_labels = sample.data_labels._replace(
            rows=RowLabels(self.index[copies]), variable_names=variables and tuple(variables.names)
        )
        return sample.replace(variables=variables and variables.matrix, data_labels=data_labels)

    def _trials(self) -> Sample:
        rows = np.arange(len(self.index))
        if self.counts is None:
            return self._sample(rows, self._response, 1)
        return self._sample(np.tile(rows, 2), np.repeat([1, 0], len(rows)), self.counts.T.ravel())

    def sample_for(self, estimator: Estimator) -> Sample:
        """`trials`, or a row for each group if the estimator takes groups."""
        require_estimator(estimator)
        return self.by_row() if isinstance(estimator.last, GroupedStage) else self.trials

    def by_row(self) -> Sample:
        """The sample with one row for each of the frame's."""
        if self.counts is None:
            return self.trials
        share, trials, *_ = self.outcomes(event=1)
        sample = self._sample(np.arange(len(share)), share, trials, soft=True)
        return sample.replace(groups=Groups(share, trials))

    def fit(self, estimator: Estimator, sample: Sample) -> Fit:
        try:
            fit = fit_in_shared_shape(estimator, sample)
        except Separated as error:
            raise Separated(" ".join([*self._one_class_levels(), str(error)])) from None
        require_linear_rule(fit.params, fit.width)
        return fit

    def _one_class_levels(self) -> list[str]:
        """A stray spelling makes a level of its own, which is the usual cause of separation in a frame."""
        present, y = np.asarray(self.trials.weights) > 0, np.asarray(self.trials.y)
        frame = self.encoder.training.frame.iloc[np.resize(self.positions, len(y))].set_axis(
            self.trials.data_labels.rows.labels
        )
        factors = [name for name, kind in self.encoder.reader.kinds.items() if kind.levels]
        return [text for name in factors if (text := one_class_level(frame[name][present], y[present]))]

    def outcomes(self, event: Any) -> Outcomes:
        """`event` is the code of the event among labels."""
        n, units = len(self.index), self.trials.units
        factors = 1 if units is None or units.factors is None else np.asarray(units.factors)[:n]
        weights = self.given.get("weights", np.ones(n)) * factors
        if self.counts is None:
            return Outcomes(1.0 * (np.asarray(self.trials.y) == event), np.ones(n), weights, factors)
        trials = self.counts.sum(1)
        return Outcomes(self.counts[:, 0] / np.maximum(trials, 1), trials, weights, factors)

    def measures(self, estimates: Estimates, outcomes: Outcomes) -> Measures:
        null = outcomes.null_fit(estimates.fit.log_odds, self.rows.offset, "1" in self.encoder.terms)
        return outcomes.measures(estimates.log_odds(self.rows.X.to_numpy(), self.rows.offset), null, estimates.count)

    def _by_position(self, reasons: dict[int, str]) -> dict[int, str]:
        """From positions in the sample, which holds grouped data twice, to positions among the fitted rows."""
        return {row % len(self.index): why for row, why in reasons.items()}

    def _by_label(self, reasons: dict[int, str]) -> pd.Series:
        return pd.Series(list(reasons.values()), self.index[list(reasons)], dtype=object, name="reason")

    def reasons(self, fit: Fit) -> dict[int, str]:
        """Why each rejected row went, by its position among the fitted rows."""
        return self._by_position(fit.set_aside())

    def set_aside(self, fit: Fit) -> pd.Series:
        return self._by_label(self.reasons(fit))

    def detached_but_kept(self, fit: Fit) -> pd.Series:
        """In what way each kept row that lies beyond a gap is detached, by the frame's labels."""
        if fit.detachment is None:
            return self._by_label({})
        return self._by_label(self._by_position(fit.in_words(np.asarray(fit.detachment) * np.asarray(fit.kept))))

    def require_same_data(self, other: TrainingData) -> None:
        def parts(sample: Sample) -> list[Any]:
            return [sample.y, sample.weights, sample.offset, sample.units and sample.units.cluster]

        same = map(np.array_equal, parts(self.trials), parts(other.trials), strict=True)
        if not (self.index.equals(other.index) and all(same)):
            raise FitError("The two models must be fitted to the same rows, response, weights, clusters and offset.")

    @functools.cached_property
    def _dependent_columns(self) -> list[str]:
        return dependent_columns(self.encoder, self._own_rows)

    def require_own_rows(self) -> None:
        """Raise if a column depends on the other rows."""
        if self._dependent_columns:
            raise FitError(
                f"The value of {listing(self._dependent_columns)} depends on the other rows, so new data would change "
                "its meaning. Use center(), scale(), poly() or bs(), which remember the training data, or make it a "
                "column of the frame."
            )

    def encoded(self, data: Any, offset: Any) -> tuple[EncodedRows, pd.Index]:
        """The complete rows of new data, or else the fitted rows, and the labels of all."""
        if data is None:
            if offset is not None:
                raise FitError("The fitted rows keep their own offset. To predict with another offset, pass data too.")
            return self.rows._replace(positions=np.arange(len(self.index))), self.index
        offset = self._offset_column if offset is None else offset
        if offset is None and "offset" in self.given:
            raise FitError("The fit had an array as its offset, so new data need offset= too.")
        frame = as_pandas(data)
        typed = self.encoder.reader.read(frame)
        if not typed.frame.equals(self.encoder.training.frame):
            self.require_own_rows()
        rows = self.encoder.encode(typed)
        given = None if offset is None else numbers_of(offset, data, frame, "offset")[rows.positions]
        return _with_offset(rows, given), frame.index
