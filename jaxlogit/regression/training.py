"""From a formula, a frame and the arguments about its rows, to a `Sample` and its fit.

`TrainingData` also translates back from the sample's rows to the user's. There are three ways to count rows:

- The frame has all rows, and its index holds their *labels*.
- The n *fitted rows* are those with no missing value. They include any that the estimator then sets aside.
- The sample usually has one row for each fitted row. But if the response is *grouped*, as successes out of trials, the
  sample has 2n rows: each fitted row as a success, weighted by their count, and then each as a failure.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..analysis.arguments import require_estimator
from ..analysis.design_faults import Separated
from ..analysis.fits.fitting import fit_in_shared_shape
from ..analysis.fits.result import Fit, require_linear_rule
from ..distributions.rows import Groups
from ..distributions.sample import Sample
from ..estimators.chain import Estimator
from ..estimators.grouped import GroupedStage
from ..host.cells import floats, listing
from ..host.labels import RowLabels
from ..inference.class_outcomes import ClassOutcomes
from ..inference.estimates import Estimates
from ..inference.outcomes import Measures, Outcomes
from ..numerics.status import FitError
from .by_class import name_of
from .column_types import describe_one_class_level
from .encoding import EncodedRows, encode_training_data
from .frames import as_pandas, read_clusters, read_numbers
from .libraries import pd
from .row_dependence import dependent_columns
from .variables import underlying_variables


class TrainingData:
    """The rows of a frame that have no missing value, as a formula reads them.

    Args:
        formula: The user's formula.
        data: The user's frame.
        arguments: The `weights`, `offset`, `trials`, `cluster` and `sampling_weights` of `regress`, by name.
        context: Further functions and values that the formula may use.
        classes: The argument of `regress`.

    Attributes:
        encoder: Makes the same design from new data.
        positions: The positions (n,) of the fitted rows in the frame.
        index: Their labels.
        omitted: The labels of the other rows.
        given: For each of the `arguments` that is not None, its values (n,) at the fitted rows.
        rows: The design (n, k), and the offsets from both the formula and the argument.
        names: The names of the design's k columns.
        counts: The successes and failures (n, 2) of a grouped response, or else None.
        trial_sample: The sample with one label a row, which for a grouped response has 2n rows.
    """

    def __init__(
        self, formula: str, data: Any, arguments: Mapping[str, Any], context: Mapping[str, Any], classes: Any = None
    ) -> None:
        frame = as_pandas(data)
        given = {
            name: read_clusters(value, data, frame) if name == "cluster" else read_numbers(value, data, frame, name)
            for name, value in arguments.items()
            if value is not None
        }
        missing = {_name_in_messages(name, arguments[name]): np.isnan(values) for name, values in given.items()}
        self.encoder, self._formula_rows, self._response = encode_training_data(formula, frame, missing, context)
        self._offset_column = arguments["offset"] if isinstance(arguments["offset"], str) else None

        self.positions = self._formula_rows.positions
        self.index = frame.index[self.positions]
        self.omitted = frame.index.delete(self.positions)
        self.given = {name: values[self.positions] for name, values in given.items()}
        self.rows = _add_offset(self._formula_rows, self.given.get("offset"))
        self.names = list(self.rows.X.columns)
        self.counts = _successes_and_failures(self._response, self.given.get("trials"), self.index)
        if self.counts is not None and classes is not None and not np.array_equal(classes, 2):
            raise FitError("Successes out of trials have two classes. For more, give each its own row with weights=.")
        self._classes = classes
        self.trial_sample = self._make_trial_sample()

    # Samples.

    def _make_sample(self, rows: np.ndarray, y: Any, trial_counts: Any, *, soft: bool = False) -> Sample:
        """Make a sample of m rows.

        Args:
            rows: The fitted row (m,) that each one copies.
            y: Their labels (m,), or if `soft` their shares of successes.
            trial_counts: The number of trials that each stands for, which multiplies its weight.
            soft: Whether `y` holds shares.
        """
        # A sample adds its own intercept, so the design's is left out. A lone intercept stays, as an ordinary column.
        intercept = "1" in self.encoder.terms and len(self.names) > 1
        covariates = slice(int(intercept), None)
        given = {name: values[rows] for name, values in self.given.items()}
        sample = Sample(
            self.rows.X.iloc[rows, covariates],
            y,
            classes=self._classes,
            weights=given.get("weights", np.ones(len(rows))) * trial_counts,
            offset=None if self.rows.offset is None else self.rows.offset[rows],
            intercept=intercept,
            distance_columns=[name for name in self.encoder.numeric_columns if name in self.names[covariates]],
            soft=soft,
            cluster=given.get("cluster"),
            sampling_weights=given.get("sampling_weights"),
        )
        variables = underlying_variables(self.encoder, self._formula_rows._replace(X=self.rows.X.iloc[:, covariates]))
        data_labels = sample.data_labels._replace(
            rows=RowLabels(self.index[rows]), variable_names=None if variables is None else tuple(variables.names)
        )
        return sample.replace(variables=None if variables is None else variables.matrix, data_labels=data_labels)

    def _make_trial_sample(self) -> Sample:
        rows = np.arange(len(self.index))
        if self.counts is None:
            return self._make_sample(rows, self._response, 1)
        successes_then_failures = np.repeat([1, 0], len(rows))
        return self._make_sample(np.tile(rows, 2), successes_then_failures, self.counts.T.ravel())

    def row_sample(self) -> Sample:
        """Return the sample with one row for each fitted row. A grouped response is in it as shares of successes."""
        if self.counts is None:
            return self.trial_sample
        outcomes = self.outcomes(event=1)
        sample = self._make_sample(np.arange(len(self.index)), outcomes.share, outcomes.trials, soft=True)
        return sample.replace(groups=Groups(outcomes.share, outcomes.trials))

    def sample_for(self, estimator: Estimator) -> Sample:
        """Return the sample to fit: that of single trials, unless the estimator works on whole groups."""
        require_estimator(estimator)
        return self.row_sample() if isinstance(estimator.last, GroupedStage) else self.trial_sample

    # The fit.

    def fit(self, estimator: Estimator, sample: Sample) -> Fit:
        """Fit the sample. If the classes are separated, the error also names any level that lacks a label."""
        try:
            fit = fit_in_shared_shape(estimator, sample)
        except Separated as error:
            raise Separated(" ".join([*self._describe_one_class_levels(), str(error)])) from None
        require_linear_rule(fit.params, fit.width, fit.class_count)
        return fit

    def coefficient_names(self, fit: Fit) -> list[str]:
        """Return the name in text of each coefficient. With more than two classes, it includes the class."""
        if fit.class_count == 2:
            return self.names
        return [name_of(name, label) for label in fit.labels[1:] for name in self.names]

    def _describe_one_class_levels(self) -> list[str]:
        """Return a sentence for each categorical column in which some level does not occur with every label.

        A stray spelling makes a level of its own, which is the usual cause of separation in a frame.
        """
        present = np.asarray(self.trial_sample.weights) > 0
        y = self.trial_sample.data_labels.coding.decode(np.nan_to_num(self.trial_sample.y))
        positions = np.resize(self.positions, len(y))  # Twice over for a grouped response.
        frame = self.encoder.training.frame.iloc[positions].set_axis(self.trial_sample.data_labels.rows.labels)
        factors = [name for name, column_type in self.encoder.reader.types.items() if column_type.levels]
        sentences = (describe_one_class_level(frame[name][present], y[present]) for name in factors)
        return [sentence for sentence in sentences if sentence]

    def outcomes(self, event: Any) -> Outcomes:
        """Return the response of the fitted rows. `event` is the event's code in the sample, if that has labels."""
        n = len(self.index)
        units = self.trial_sample.units
        sampling_weights = 1 if units is None or units.factors is None else np.asarray(units.factors)[:n]
        weights = self.given.get("weights", np.ones(n)) * sampling_weights
        if self.counts is None:
            is_event = np.asarray(self.trial_sample.y) == event
            return Outcomes(1.0 * is_event, np.ones(n), weights, sampling_weights)
        trials = self.counts.sum(1)
        return Outcomes(self.counts[:, 0] / np.maximum(trials, 1), trials, weights, sampling_weights)

    def outcomes_for(self, fit: Fit) -> Outcomes | ClassOutcomes:
        """Return the response of the fitted rows, with the classes in this fit's order."""
        codes = np.asarray(fit.codes)
        of_second = self.outcomes(event=codes[1])
        if fit.class_count == 2:
            return of_second
        is_own = np.asarray(self.trial_sample.y)[:, None] == codes
        return ClassOutcomes(1.0 * is_own, of_second.weights, of_second.sampling_weights)

    def log_odds(self, estimates: Estimates) -> np.ndarray:
        """Return the log odds at the fitted rows."""
        return estimates.log_odds(self.rows.X.to_numpy(), self.rows.offset)

    def measures(self, estimates: Estimates, outcomes: Any) -> Measures:
        """Return the measures of fit of the estimates, for these outcomes of the fitted rows."""
        null_log_odds = outcomes.null_log_odds(estimates.fit.log_odds, self.rows.offset, "1" in self.encoder.terms)
        return outcomes.measures(self.log_odds(estimates), null_log_odds, estimates.unknown_count)

    def require_same_data(self, other: TrainingData) -> None:
        """Raise unless another model differs from this one only in its design."""

        def compared_parts(sample: Sample) -> list[Any]:
            cluster = None if sample.units is None else sample.units.cluster
            return [sample.y, sample.class_codes, sample.weights, sample.offset, cluster]

        same = map(np.array_equal, compared_parts(self.trial_sample), compared_parts(other.trial_sample), strict=True)
        if not (self.index.equals(other.index) and all(same)):
            raise FitError("The two models must be fitted to the same rows, response, weights, clusters and offset.")

    # What the estimator made of each row.

    def _by_fitted_row(self, reasons: dict[int, str]) -> dict[int, str]:
        """Change the keys from rows of the sample, which holds grouped data twice, to fitted rows."""
        return {row % len(self.index): reason for row, reason in reasons.items()}

    def _by_label(self, reasons: dict[int, str]) -> pd.Series:
        """Change the keys from fitted rows to the frame's labels."""
        return pd.Series(list(reasons.values()), self.index[list(reasons)], dtype=object, name="reason")

    def reasons(self, fit: Fit) -> dict[int, str]:
        """Return why each rejected row was set aside, by its position among the fitted rows."""
        return self._by_fitted_row(fit.set_aside())

    def set_aside(self, fit: Fit) -> pd.Series:
        """Return why each rejected row was set aside, by the frame's labels."""
        return self._by_label(self.reasons(fit))

    def detached_but_kept(self, fit: Fit) -> pd.Series:
        """Describe the rows that a gap separates from the others but that stay in the fit, by the frame's labels."""
        if fit.detachment is None:
            return self._by_label({})
        detachment_of_kept = np.asarray(fit.detachment) * np.asarray(fit.kept)
        return self._by_label(self._by_fitted_row(fit.describe_reasons(detachment_of_kept)))

    # New data.

    @functools.cached_property
    def _dependent_columns(self) -> list[str]:
        return dependent_columns(self.encoder, self._formula_rows)

    def require_rowwise_terms(self) -> None:
        """Raise if the value of a term for one row depends on the other rows, as that of `I(x - x.mean())` does."""
        if self._dependent_columns:
            raise FitError(
                f"The value of {listing(self._dependent_columns)} depends on the other rows, so new data would change "
                "its meaning. Use center(), scale(), poly() or bs(), which remember the training data, or make it a "
                "column of the frame."
            )

    def rows_to_predict(self, data: Any, offset: Any) -> tuple[EncodedRows, pd.Index]:
        """Encode new data and their `offset`, or take the fitted rows if `data` is None.

        Returns:
            The complete rows; and the labels of all rows, which the complete rows' positions refer to.
        """
        if data is None:
            if offset is not None:
                raise FitError("The fitted rows keep their own offset. To predict with another offset, pass data too.")
            return self.rows._replace(positions=np.arange(len(self.index))), self.index

        if offset is None:
            offset = self._offset_column
        if offset is None and "offset" in self.given:
            raise FitError("The fit had an array as its offset, so new data need offset= too.")
        frame = as_pandas(data)
        typed = self.encoder.reader.read(frame)
        if not typed.frame.equals(self.encoder.training.frame):  # On the training data, any term is as it was fitted.
            self.require_rowwise_terms()
        rows = self.encoder.encode(typed)
        given_offset = None if offset is None else read_numbers(offset, data, frame, "offset")[rows.positions]
        return _add_offset(rows, given_offset), frame.index


def _name_in_messages(argument: str, value: Any) -> str:
    """Return what messages call an argument: the column that it names if it does, and otherwise "weights=" or so."""
    return value if isinstance(value, str) else f"{argument}="


def _add_offset(rows: EncodedRows, offset: np.ndarray | None) -> EncodedRows:
    """Add the offset that was given as an argument to any from the formula."""
    if offset is None:
        return rows
    return rows._replace(offset=offset + (0 if rows.offset is None else rows.offset))


def _successes_and_failures(response: Any, trials: np.ndarray | None, index: pd.Index) -> np.ndarray | None:
    """Return the checked counts (n, 2) of a response with `trials` or `cbind`, or None for a response of labels."""
    if trials is None:
        if response.ndim == 1:
            return None
        counts = response
    else:
        if response.ndim == 2:
            raise FitError("With trials, the response must be one column that counts the successes.")
        successes = floats(response.set_axis(index), f"With trials, column {response.name}")
        counts = np.column_stack([successes, trials - successes])
    if counts.shape[1] != 2:
        raise FitError("cbind takes two columns: the successes and the failures.")
    bad = ((counts < 0) | ~np.isclose(counts, counts.round())).any(1)
    if bad.any():
        raise FitError(f"Successes and failures must be whole numbers, none negative; see rows {listing(index[bad])}.")
    return counts
