"""The result of `regress`: named estimates, tests, predictions and diagnostics."""

import functools
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, ndtr, ndtri, xlogy

from ..analysis.bootstrap import bootstrap
from ..analysis.calls import expect_estimator
from ..analysis.covariance import covariance
from ..analysis.deletion import leave_one_out
from ..analysis.diagnostics import Diagnosis, diagnose
from ..analysis.explain import Separated
from ..analysis.fitting import functional
from ..analysis.result import Fit, require_rule
from ..distributions.sample import Sample
from ..estimators.chain import Estimator
from ..host.cells import floats, listing
from ..host.labels import RowLabels
from ..host.padding import shared_width
from ..numerics.status import FitError
from .encoding import Encoded, training_rows
from .frames import as_pandas, column_of
from .kinds import one_class_level
from .libraries import pd
from .probes import dependent_columns
from .summary import Summary, describe, rejections
from .variables import underlying_variables
from .wald import WaldTest, nesting, wald_test


class BootstrapTable(NamedTuple):
    """Standard errors and percentile intervals, the params of each draw, and how many had no fit."""

    table: pd.DataFrame
    draws: pd.DataFrame
    failed: int

    def __repr__(self) -> str:
        return f"{self.table}\n{self.failed} of {len(self.draws)} draws had no fit and are left out."


def _critical(level: float) -> float:
    if not 0 < level < 1:
        raise FitError(f"level must lie strictly between 0 and 1, not {level!r}.")
    return float(ndtri((1 + level) / 2))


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


class Regression:
    """A fitted formula. Tables are pandas objects, and rows keep the frame's own labels.

    Attributes:
        params: The named coefficients, intercept first.
        fit: The underlying `Fit`.
        sample: The `Sample` that it was fitted to, for `influence` and the other tools. Grouped
            data appear in it twice: all the successes, then all the failures.
        omitted: The labels of the rows that were left out for missing values.
    """

    def __init__(
        self, formula: str, data: Any, estimator: Estimator, arguments: Mapping[str, Any], context: Mapping[str, Any]
    ) -> None:
        frame = as_pandas(data)
        given = {name: column_of(value, data, frame, name) for name, value in arguments.items() if value is not None}
        present = ~np.isnan(sum(given.values(), np.zeros(len(frame))))
        self._encoder, rows, response = training_rows(formula, frame, present, context)
        given = {name: values[rows.positions] for name, values in given.items()}
        self.formula = formula
        self._offset_column = arguments["offset"] if isinstance(arguments["offset"], str) else None
        self._needs_offset = arguments["offset"] is not None
        self._index, self.omitted = frame.index[rows.positions], frame.index.delete(rows.positions)
        self._encoded_rows, self._rows = rows, _with_offset(rows, given.get("offset"))
        self._weights = given.get("weights", np.ones(len(self._index)))
        self._counts = _counted(response, given.get("trials"), self._index)

        names = list(rows.X.columns)
        intercept = "1" in self._encoder.terms and len(names) > 1  # A lone intercept is an ordinary column.
        copies = np.arange(len(self._index)) if self._counts is None else np.tile(np.arange(len(self._index)), 2)
        weights = self._weights[copies] * (1 if self._counts is None else self._counts.T.ravel())
        self._labels = self._index[copies]
        self.sample = Sample(
            rows.X.iloc[copies, int(intercept) :],
            response if self._counts is None else np.repeat([1, 0], len(self._index)),
            weights=weights,
            offset=None if self._rows.offset is None else self._rows.offset[copies],
            intercept=intercept,
            distance_columns=[name for name in self._encoder.numeric_columns if name in names[intercept:]],
        )
        variables = underlying_variables(self._encoder, rows._replace(X=rows.X.iloc[:, int(intercept) :]))
        legend = self.sample.legend._replace(
            rows=RowLabels(self._labels), variable_names=variables and tuple(variables.names)
        )
        self.sample = self.sample.replace(variables=variables and variables.matrix, legend=legend)
        expect_estimator(estimator)
        width = shared_width(*self.sample.X.shape) if estimator.takes_absent_columns else 0
        try:
            self.fit: Fit = functional(estimator, self.sample.replace(padded_width=width))
        except Separated as error:
            raise Separated(" ".join([*self._one_class_levels(rows.positions[copies]), str(error)])) from None
        require_rule(self.fit.params, self.fit.width)
        self._fitted = slice(1 - intercept, None)
        self.params = pd.Series(np.array(self.fit.params[self._fitted]), names, name="estimate")

    def _one_class_levels(self, positions: np.ndarray) -> list[str]:
        """A stray spelling makes a level of its own, which is the usual cause of separation in a frame."""
        present = np.asarray(self.sample.weights) > 0
        frame = self._encoder.training.frame.iloc[positions].set_axis(self._labels)[present]
        factors = [name for name, kind in self._encoder.reader.kinds.items() if kind.levels]
        return [text for name in factors if (text := one_class_level(frame[name], np.asarray(self.sample.y)[present]))]

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def covariance(self, kind: str | None = None) -> pd.DataFrame:
        """The covariance of `params`; see `jaxlogit.covariance` for `kind`."""
        labels = self.sample.legend.coding.decode(self.sample.y)
        matrix = covariance(self.fit, self.sample.X, labels, kind=kind)[self._fitted, self._fitted]
        return pd.DataFrame(np.array(matrix), self.params.index, self.params.index)

    @functools.cached_property
    def _covariance(self) -> pd.DataFrame:
        return self.covariance()

    @property
    def std_errors(self) -> pd.Series:
        """The standard errors, from the estimator's default covariance."""
        return pd.Series(np.sqrt(np.diag(self._covariance)), self.params.index, name="std_error")

    @property
    def leverage_weights(self) -> pd.Series:
        """Each row's leverage weight. Zero marks a rejected row."""
        return pd.Series(np.array(self.fit.leverage_weights)[: len(self._index)], self._index, name="leverage_weight")

    def set_aside(self) -> pd.Series:
        """Why each rejected row went, by the frame's row labels."""
        reasons = {row % len(self._index): why for row, why in self.fit.set_aside().items()}
        return pd.Series(list(reasons.values()), self._index[list(reasons)], dtype=object, name="reason")

    def _distance_names(self) -> list[str]:
        parts, legend = self.fit.ellipsoids, self.sample.legend
        names = (parts and parts[0].variables is not None and legend.variable_names) or legend.columns(
            self.sample.width
        )
        return [name for j, name in enumerate(names) if any(part.dims[j] > 0 for part in parts)]

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Estimates, standard errors, z, two-sided p-values and Wald intervals."""
        estimate, error = self.params, self.std_errors
        z, half = estimate / error, _critical(level) * error
        columns = {"estimate": estimate, "std_error": error, "z": z, "p_value": 2 * ndtr(-z.abs())}
        return pd.DataFrame(columns | {"lower": estimate - half, "upper": estimate + half})

    def odds_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """exp(estimate), with its interval."""
        scores = np.linspace(-3, 3, 7)
        if not np.allclose(self.fit.log_odds(scores), scores, atol=1e-6):
            raise FitError("This loss does not imply the logistic link, so exp(estimate) is no odds ratio.")
        return np.exp(self.tidy(level)[["estimate", "lower", "upper"]]).rename(columns={"estimate": "odds_ratio"})

    def summary(self, level: float = 0.95) -> Summary:
        """The fit and its table, for a terminal or a notebook."""
        fit, total = self.fit, np.asarray(self.sample.weights).sum()
        rejected = ", ".join(
            f"{n:g} with label {label}" for n, label in zip(np.asarray(fit.rejected), fit.labels, strict=True)
        )
        counted = f" ({total:g} counting weights and trials)" if total != len(self._index) else ""
        kind = fit.estimator.covariance_kind
        facts = {
            "Formula": self.formula,
            "Estimator": describe(fit),
            "Event": f"{self.formula.split('~')[0].strip()} = {fit.event}"
            if self._counts is None
            else "a success (label 1)",
            "Rows": f"{len(self._index)}{counted}; {len(self.omitted)} left out for missing values",
            "Rejected": "\n".join([rejected, *rejections(self.set_aside())]),
            "Distances": listing(self._distance_names()) or "none",
            "Inference": f"{'inverse information' if kind == 'model' else kind}, {100 * level:g}% Wald intervals",
        }
        return Summary(facts, self.tidy(level))

    @functools.cached_property
    def _dependent_columns(self) -> list[str]:
        return dependent_columns(self._encoder, self._encoded_rows)

    def _encoded(self, data: Any, offset: Any) -> tuple[Encoded, pd.Index]:
        if data is None:
            if offset is not None:
                raise FitError("The fitted rows keep their own offset. To predict with another offset, pass data too.")
            return self._rows._replace(positions=np.arange(len(self._index))), self._index
        offset = self._offset_column if offset is None else offset
        if offset is None and self._needs_offset:
            raise FitError("The fit had an array as its offset, so new data need offset= too.")
        frame = as_pandas(data)
        typed = self._encoder.reader.read(frame)
        if not typed.frame.equals(self._encoder.training.frame) and self._dependent_columns:
            raise FitError(
                f"The value of {listing(self._dependent_columns)} depends on the other rows, so new data would change "
                "its meaning. Use center(), scale(), poly() or bs(), which remember the training data, or make it a "
                "column of the frame."
            )
        rows = self._encoder.encode(typed)
        given = None if offset is None else column_of(offset, data, frame, "offset")[rows.positions]
        return _with_offset(rows, given), frame.index

    def _scores(self, rows: Encoded) -> np.ndarray:
        return rows.X.to_numpy() @ self.params.to_numpy() + (0 if rows.offset is None else rows.offset)

    def predict(self, data: Any = None, *, level: float = 0.95, offset: Any = None) -> pd.DataFrame:
        """For each row of `data`, or each fitted row: the event's probability, its interval and the label.

        `log_odds` and its `std_error` are given too. A row with a missing value gets missing values.
        """
        rows, index = self._encoded(data, offset)
        X, scores = rows.X.to_numpy(), self._scores(rows)
        error = np.sqrt(((X @ self._covariance.to_numpy()) * X).sum(1))
        half = _critical(level) * error
        lower, middle, upper = np.asarray(self.fit.log_odds(np.stack([scores - half, scores, scores + half])))
        lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
        if self.fit.link is not None:  # By the secant over the interval.
            error = (upper - lower) / (2 * _critical(level))
        table = pd.DataFrame(
            {"probability": expit(middle), "lower": expit(lower), "upper": expit(upper)}, rows.positions
        )
        table = table.assign(label=self.fit.labels[(middle > 0).astype(int)], log_odds=middle, std_error=error)
        return table[~np.isnan(scores)].reindex(range(len(index))).set_axis(index)

    def residuals(self, kind: Literal["deviance", "pearson", "response"] = "deviance") -> pd.Series:
        """The residual of each fitted row, rejected ones too, as R's `glm` defines it."""
        scores = self.fit.log_odds(self._scores(self._rows))
        trials = 1 if self._counts is None else self._counts.sum(1)
        if self._counts is None:
            share = (np.asarray(self.sample.y) == np.asarray(self.fit.codes)[1]).astype(float)
        else:
            share = self._counts[:, 0] / np.maximum(trials, 1)
        raw, count = share * expit(-scores) - (1 - share) * expit(scores), self._weights * trials
        if kind == "pearson":
            raw = np.sqrt(count) * np.where(raw == 0, 0, raw * 2 * np.cosh(np.clip(scores, -1400, 1400) / 2))
        elif kind == "deviance":
            half = sum(
                xlogy(part, part) - part * log_expit(sign * scores) for part, sign in ((share, 1), (1 - share, -1))
            )
            raw = np.sign(raw) * np.sqrt(2 * count * np.maximum(half, 0))
        elif kind != "response":
            raise FitError(f"kind must be 'deviance', 'pearson' or 'response', not {kind!r}.")
        return pd.Series(raw, self._index, name=f"{kind}_residual")

    def wald_test(self, *terms: str) -> WaldTest:
        """Test that the given terms, or single coefficients, are all zero."""
        known = {name: [name] for name in self.params.index} | self._encoder.terms
        if not terms or any(term not in known for term in terms):
            raise FitError(f"Name one or more of {listing(known, most=30)}; not {listing(terms) or 'nothing'}.")
        chosen = self.params.index.isin([name for term in terms for name in known[term]])
        return self._wald(np.eye(len(chosen))[chosen])

    def _wald(self, restriction: np.ndarray) -> WaldTest:
        errors = self.std_errors.to_numpy()
        correlation = self._covariance.to_numpy() / np.outer(errors, errors)
        return wald_test(self.params.to_numpy() / errors, correlation, restriction, list(self.params.index))

    def wald_table(self) -> pd.DataFrame:
        """`wald_test` of each term, given all the others."""
        tests = {term: self.wald_test(term)[:3] for term in self._encoder.terms if term != "1"}
        return pd.DataFrame.from_dict(tests, orient="index", columns=list(WaldTest._fields[:3]))

    def compare(self, other: "Regression") -> WaldTest:
        """The Wald test, in the larger of two nested models, of the restriction that gives the smaller."""
        small, large = sorted((self, other), key=lambda model: len(model.params))
        same = (
            np.array_equal(*(getattr(model.sample, part) for model in (small, large)))
            for part in ("y", "weights", "offset")
        )
        if not (small._index.equals(large._index) and all(same)):
            raise FitError("The two models must be fitted to the same rows, response, weights and offset.")
        return large._wald(nesting(small._rows.X.to_numpy(), large._rows.X.to_numpy() * large.std_errors.to_numpy()))

    def bootstrap(
        self, draws: int = 1000, *, level: float = 0.95, seed: int = 0, progress: bool = False
    ) -> BootstrapTable:
        """Standard errors and percentile intervals from refits on resampled rows."""
        _critical(level)
        result = bootstrap(self.fit.estimator, self.sample, draws, seed=seed, progress=progress)
        lower, upper = result.interval(level)[self._fitted].T
        table = pd.DataFrame(
            {"estimate": self.params, "std_error": result.std_errors[self._fitted], "lower": lower, "upper": upper}
        )
        return BootstrapTable(
            table, pd.DataFrame(result.params[:, self._fitted], columns=self.params.index), result.failed
        )

    def leave_one_out(self, *, exact: bool = False, progress: bool = False) -> pd.DataFrame:
        """The params without each row of `sample`; see `jaxlogit.leave_one_out`."""
        params = leave_one_out(self.fit.estimator, self.sample, exact=exact, progress=progress)
        return pd.DataFrame(np.array(params[:, self._fitted]), self._labels, self.params.index)

    def _diagnosis(self, *args: Any, **options: Any) -> tuple[Diagnosis, np.ndarray]:
        sample, used = self.sample, np.asarray(self.sample.candidates)
        frame = pd.DataFrame(sample.X, columns=sample.legend.names)
        if "columns" not in options and np.any(used & self.fit.distance_columns):
            used = used & np.asarray(self.fit.distance_columns)
        options = {"columns": list(frame.columns[used])} | options
        return diagnose(frame, sample.y, *args, weights=sample.weights, **options), np.asarray(sample.weights) > 0

    def diagnose(self, *args: Any, **options: Any) -> pd.DataFrame:
        """Equation (14) for each row and label, on the continuous columns; see `jaxlogit.diagnose`."""
        diagnosis, present = self._diagnosis(*args, **options)
        columns = {
            "label": self.sample.legend.coding.decode(self.sample.y),
            "d": diagnosis.d,
            "flagged": diagnosis.flagged,
        }
        return pd.DataFrame(columns, self._labels)[present]

    def plot_diagnostics(self, *args: Any, ax: Any = None, **options: Any) -> Any:
        """The index plot of `diagnose`, with the flagged rows labelled."""
        from ..plot import diagnostic_index

        diagnosis, present = self._diagnosis(*args, **options)
        return diagnostic_index(diagnosis.replace(d=diagnosis.d[present]), labels=self._labels[present], ax=ax)

    def plot_boundary(self, *, ax: Any = None) -> Any:
        """The rows and the decision boundary of a model with two columns."""
        from ..plot import decision_boundary

        sample, present = self.sample, np.asarray(self.sample.weights) > 0
        frame = pd.DataFrame(sample.X[present], columns=sample.legend.names)
        return decision_boundary(self.fit, frame, sample.legend.coding.decode(sample.y[present]), ax=ax)


def _with_offset(rows: Encoded, offset: np.ndarray | None) -> Encoded:
    return rows if offset is None else rows._replace(offset=offset + (0 if rows.offset is None else rows.offset))
