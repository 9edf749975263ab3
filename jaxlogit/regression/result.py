"""The result of `regress`. It names things; the statistics are in `jaxlogit.inference`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args

import numpy as np

from ..analysis.deletion.leave_one_out import warn_of_missing_fits, without_each_row
from ..analysis.uncertainty.bootstrap import bootstrap
from ..estimators.chain import Estimator
from ..host.inputs import require_count
from ..inference.estimates import CovarianceKind, Estimates, Interval
from ..inference.objective import ObjectiveTest
from ..inference.outcomes import Measures, Outcomes, Residual
from ..inference.reference import Reference, require_level
from ..inference.wald import Restriction, WaldTest
from ..numerics.status import FitError
from . import tables
from .effects import marginal_effects
from .hypotheses import restriction_of
from .libraries import pd
from .summary import Summary, facts_of
from .training import TrainingData
lazy from ..plot import calibration_curve, decision_boundary, diagnostic_index  # Lazy, since matplotlib is optional.


def _measure(name: str, meaning: str) -> Any:
    return property(lambda self: getattr(self._measures, name), doc=meaning)


class Regression:
    """A fitted formula. Tables are pandas objects, and rows keep the frame's own labels.

    The measures of fit are those of the binomial likelihood over all fitted rows, at this estimator's estimates.
    Only `ml()` maximises it, so for another estimator they describe the fit, and their differences are no test.

    Attributes:
        params: The named coefficients, intercept first.
        fit: The underlying `Fit`.
        sample: The `Sample` that it was fitted to, for `influence` and the other tools. Grouped data appear in it
            twice, all the successes and then all the failures; for `mqle(grouped=True)`, once.
        omitted: The labels of the rows that were left out for missing values.
    """

    log_likelihood = _measure("log_likelihood", "With the binomial coefficients of grouped data.")
    deviance = _measure("deviance", "The sum of the squared deviance residuals.")
    null_deviance = _measure("null_deviance", "That of ML with only the intercept and the offset.")
    aic = _measure("aic", "2·(coefficients − log_likelihood).")
    bic = _measure("bic", "log(rows)·coefficients − 2·log_likelihood.")
    pseudo_r2 = _measure("pseudo_r2", "McFadden's, for the single trials.")

    def __init__(
        self,
        formula: str,
        data: Any,
        estimator: Estimator,
        arguments: Mapping[str, Any],
        context: Mapping[str, Any],
        covariance: CovarianceKind | None = None,
    ) -> None:
        if covariance not in (None, *get_args(CovarianceKind)):
            raise FitError(f"covariance must be 'model' or 'sandwich', not {covariance!r}.")
        self._training = TrainingData(formula, data, arguments, context)
        self.formula, self.omitted = formula, self._training.omitted
        self.sample = self._training.sample_for(estimator)
        self.fit = self._training.fit(estimator, self.sample)
        self._estimates = Estimates(self.fit, self.sample, covariance)
        if covariance == "model":  # Not every fit has one, and the user should hear that now.
            _ = self._estimates.covariance
        self._names = self._training.names
        self.params = pd.Series(self._estimates.params, self._names, name="estimate", copy=True)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def covariance(self, kind: str | None = None) -> pd.DataFrame:
        """The covariance of `params`, by default of the kind that the tables use. See `jaxlogit.covariance`."""
        return pd.DataFrame(self._estimates.covariance_of_kind(kind), self._names, self._names)

    @property
    def std_errors(self) -> pd.Series:
        """The standard errors, from `covariance()`."""
        return pd.Series(self._estimates.errors, self._names, name="std_error")

    def tidy(self, level: float = 0.95, *, interval: Interval | None = None) -> pd.DataFrame:
        """Estimates, standard errors, z, two-sided p-values and intervals.

        The intervals are "wald", or for `firth()` "profile". With those, z and the p-value are `objective_test`'s.
        With clusters, z is a t statistic on the degrees of freedom in a further column, `df`.
        """
        return pd.DataFrame(self._estimates.table(level, interval), self._names)

    def odds_ratios(self, level: float = 0.95, *, interval: Interval | None = None) -> pd.DataFrame:
        """exp(estimate), with its interval."""
        self._estimates.require_logistic_link()
        with np.errstate(over="ignore"):
            ratios = np.exp(self.tidy(level, interval=interval)[["estimate", "lower", "upper"]])
        return ratios.rename(columns={"estimate": "odds_ratio"})

    def summary(self, level: float = 0.95, *, interval: Interval | None = None) -> Summary:
        """The fit and its table, for a terminal or a notebook."""
        facts = facts_of(self.formula, self._training, self._estimates, level, self._estimates.interval(interval))
        return Summary(facts, self.tidy(level, interval=interval))

    def delta_method(self, function: Callable[[dict[str, Any]], Any], level: float = 0.95) -> pd.DataFrame:
        """A JAX function of the dict of coefficients, with columns as in `tidy`.

        It may return a number, an array or a dict of them: `lambda b: {"ED50": -b["Intercept"] / b["dose"]}`.
        """
        return tables.delta_table(function, self._names, self._estimates, level)

    def marginal_effects(self, *variables: str, level: float = 0.95) -> pd.DataFrame:
        """The average effect of each variable on the probability, over the rows kept, with columns as in `tidy`.

        It is the slope for a number, and the difference from the reference for a factor or a two-valued number. Where
        the formula makes a number jump, as `I(age > 40)` does, it is the difference between the values in its label.
        """
        return marginal_effects(self._training, self._estimates, variables, level)

    def _restriction(self, hypotheses: tuple[str, ...]) -> Restriction:
        return restriction_of(hypotheses, self._names, self._training.encoder.terms)

    def wald_test(self, *terms: str) -> WaldTest:
        """Test together that terms or single coefficients are zero, and equations such as `"k5 = k618"`."""
        return self._estimates.wald_test(self._restriction(terms), self._names)

    def objective_test(self, *terms: str) -> ObjectiveTest:
        """As `wald_test`, from the rise in the objective under a refit on the same rows."""
        return self._estimates.profile.test(self._restriction(terms), self._names)

    def wald_table(self) -> pd.DataFrame:
        """`wald_test` of each term, given all the others."""

        def test(term: str) -> tuple[float, int, float]:
            restriction = self._restriction((term,))
            reference = self._estimates.joint_reference(restriction)
            if np.isnan(reference.wald_tail(1, len(restriction.matrix))):  # Too few clusters inform the term.
                return np.nan, len(restriction.matrix), np.nan
            return self._estimates.wald_test(restriction, self._names)[:3]

        tests = {term: test(term) for term in self._training.encoder.terms if term != "1"}
        return pd.DataFrame.from_dict(tests, orient="index", columns=list(WaldTest._fields[:3]))

    def compare(self, other: Regression, *, test: Literal["wald", "objective"] = "wald") -> WaldTest | ObjectiveTest:
        """Test, in the larger of two nested models and on the rows that it kept, the restriction to the smaller."""
        if test not in ("wald", "objective"):
            raise FitError(f"test must be 'wald' or 'objective', not {test!r}.")
        small, large = sorted((self, other), key=lambda model: len(model.params))
        small._training.require_same_data(large._training)
        estimates, present = large._estimates, large._outcomes.counts > 0
        narrow, wide = (model._training.rows.X.to_numpy()[present] for model in (small, large))
        restriction, embedding = Restriction.to_span(narrow, wide, estimates.errors)
        if test == "wald":
            return estimates.wald_test(restriction, large._names)
        return estimates.profile.test(restriction, large._names, embedding @ small._estimates.params)

    def predict(self, data: Any = None, *, level: float = 0.95, offset: Any = None) -> pd.DataFrame:
        """For each row of `data`, or each fitted row: the event's probability, its interval and the label.

        `log_odds` and its `std_error` are given too. A row with a missing value gets missing values.
        """
        rows, index = self._training.encoded(data, offset)
        table = pd.DataFrame(self._estimates.predictions(rows.X.to_numpy(), rows.offset, level), rows.positions)
        return table[table.log_odds.notna()].reindex(range(len(index))).set_axis(index)

    @property
    def _outcomes(self) -> Outcomes:
        return self._training.outcomes(np.asarray(self.fit.codes)[1])

    @functools.cached_property
    def _log_odds(self) -> np.ndarray:
        return self._estimates.log_odds(self._training.rows.X.to_numpy(), self._training.rows.offset)

    @functools.cached_property
    def _measures(self) -> Measures:
        return self._training.measures(self._estimates, self._outcomes)

    def residuals(self, kind: Residual = "deviance") -> pd.Series:
        """The residual of each fitted row, rejected ones too, as R's `glm` defines it."""
        return pd.Series(self._outcomes.residuals(self._log_odds, kind), self._training.index, name=f"{kind}_residual")

    def calibration(self, bins: int = 10, *, level: float = 0.95) -> pd.DataFrame:
        """The predicted and the observed share of events in bins of all fitted rows, with Wilson's interval."""
        require_count(bins, "bins")
        return pd.DataFrame(self._outcomes.calibration(self._log_odds, bins, Reference().critical(level)))

    @property
    def leverage_weights(self) -> pd.Series:
        """Each row's leverage weight. Zero marks a rejected row."""
        index = self._training.index
        return pd.Series(np.array(self.fit.leverage_weights)[: len(index)], index, name="leverage_weight")

    def set_aside(self) -> pd.Series:
        """Why each rejected row went, by the frame's row labels."""
        return self._training.set_aside(self.fit)

    def influential_rows(self, count: int = 10) -> pd.DataFrame:
        """The rows that were set aside and why, then the `count` kept rows whose deletion would matter most.

        For those, `shift` is how far the `coefficient` that moves most would go, in its standard errors. It is missing
        for a row without which there is no fit, and such a row comes first.
        """
        return tables.influential_rows(self._training, self._estimates, count)

    def bootstrap(
        self, draws: int = 1000, *, level: float = 0.95, seed: int = 0, progress: bool = False
    ) -> tables.BootstrapTable:
        """Standard errors and percentile intervals from refits on resampled rows or clusters."""
        require_level(level)
        result = bootstrap(self.fit.estimator_as_fitted, self.sample, draws, seed=seed, progress=progress)
        table = tables.bootstrap_table(result, self.params, self._estimates.fitted, level)
        table.table.loc[self._estimates.untestable, ["std_error", "lower", "upper"]] = np.nan
        return table

    def leave_one_out(self, *, exact: bool = False, progress: bool = False) -> pd.DataFrame:
        """The params without each fitted row, with all its trials; see `jaxlogit.leave_one_out`."""
        sample = self._training.by_row()
        params = np.array(without_each_row(self.fit, sample, exact=exact, progress=progress))
        warn_of_missing_fits(params, sample)
        return pd.DataFrame(params[:, self._estimates.fitted], self._training.index, self._names)

    def diagnose(self, *args: Any, **options: Any) -> pd.DataFrame:
        """Equation (14) for each row and label, on the continuous columns; see `jaxlogit.diagnose`."""
        if self._outcomes.trials.max() > 1 or self.sample.offset is not None:
            raise FitError(
                "diagnose takes the rows of each class for draws from a normal law, with one label each and no offset. "
                "For successes out of trials, or with an offset, use influential_rows() and residuals()."
            )
        sample = self._training.trials
        diagnosis = tables.diagnosis_of(sample, self.fit, *args, **options)
        columns = {"label": sample.data_labels.coding.decode(sample.y), "d": diagnosis.d, "flagged": diagnosis.flagged}
        return pd.DataFrame(columns, sample.data_labels.rows.labels)[np.asarray(sample.weights) > 0]

    def plot_diagnostics(self, *args: Any, ax: Any = None, **options: Any) -> Any:
        """The index plot of `diagnose`, with the flagged rows labelled."""
        table = self.diagnose(*args, **options)
        return diagnostic_index(table, labels=table.index, ax=ax)

    def plot_calibration(self, bins: int = 10, *, level: float = 0.95, ax: Any = None) -> Any:
        """`calibration`, against the diagonal."""
        return calibration_curve(self.calibration(bins, level=level), ax=ax)

    def plot_boundary(self, *, ax: Any = None) -> Any:
        """The rows and the decision boundary of a model with two columns."""
        sample = self._training.trials
        present = np.asarray(sample.weights) > 0
        frame = pd.DataFrame(sample.X[present], columns=sample.data_labels.names)
        return decision_boundary(self.fit, frame, sample.data_labels.coding.decode(sample.y[present]), ax=ax)
