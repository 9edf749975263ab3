"""`Regression`, the result of `regress`.

It holds a `TrainingData`, which knows the frame and the formula, and an `Estimates`, which knows the statistics (see
`jaxlogit.inference`). Its methods join the two, and attach the names of coefficients and rows to the numbers.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args

import numpy as np

from ..analysis.deletion.leave_one_out import warn_of_missing_fits, without_each_row
from ..analysis.uncertainty.bootstrap import bootstrap
from ..estimators.chain import Estimator
from ..host.inputs import require_count
from ..inference.class_outcomes import ClassOutcomes
from ..inference.estimates import CovarianceKind, Estimates, Interval
from ..inference.objective import ObjectiveTest
from ..inference.outcomes import Measures, Outcomes, Residual
from ..inference.reference import Reference, require_level
from ..inference.selected import SelectedEstimates
from ..inference.wald import Restriction, WaldTest
from ..numerics.status import FitError
from . import by_class, tables
from .effects import marginal_effects
from .hypotheses import restriction_of
from .libraries import pd
from .summary import Summary, facts_of
from .training import TrainingData
lazy from ..plot import calibration_curve, decision_boundary, diagnostic_index  # Lazy, since matplotlib is optional.


class Regression:
    """A formula that was fitted to a data frame by `regress`, with its tables, tests and predictions.

    Tables are pandas objects, and rows keep the frame's own labels. The *fitted rows* are those with no missing value.
    A robust estimator may set some of them aside, and *keeps* the others.

    The measures of fit, such as `aic`, are those of the binomial likelihood over all fitted rows, at this estimator's
    estimates. Only `ml()` maximises it, so for another estimator they describe the fit, and their differences are no
    test.

    With a lasso, tables hold the estimates alone. A method that tests them or needs their errors raises `FitError`.

    With more than two classes, the likelihood is multinomial, and each class but the first has its own coefficients.
    Tables are then indexed by class and term, so `tidy().loc["b"]` is that of the class b. The hypothesis `age`
    tests its coefficients in all classes. `age | b` is that of one class, and an equation needs such names.

    Attributes:
        formula: The formula, as it was given.
        params: The named coefficients, intercept first.
        fit: The underlying `Fit`.
        sample: The `Sample` that it was fitted to, for `influence` and the other tools. Grouped data appear in it
            twice, all the successes and then all the failures; for `mqle(grouped=True)`, once.
        omitted: The labels of the rows that were left out for missing values.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
        >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
        >>> result.params.round(2).to_dict()
        {'Intercept': -2.88, 'volume': 5.18, 'rate': 4.56}
        >>> round(result.aic, 2)
        35.23
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        estimator: Estimator,
        arguments: Mapping[str, Any],
        context: Mapping[str, Any],
        covariance: CovarianceKind | None = None,
        classes: Any = None,
    ) -> None:
        if covariance not in (None, *get_args(CovarianceKind)):
            raise FitError(f"covariance must be 'model' or 'sandwich', not {covariance!r}.")
        self._training = TrainingData(formula, data, arguments, context, classes)
        self.formula = formula
        self.omitted = self._training.omitted
        self.sample = self._training.sample_for(estimator)
        self.fit = self._training.fit(estimator, self.sample)
        estimates_type = SelectedEstimates if estimator.has_lasso else Estimates
        self._estimates = estimates_type(self.fit, self.sample, covariance)
        if covariance == "model":  # Not every fit has one, and the user should hear of that at once.
            _ = self._estimates.covariance
        self._names = self._training.coefficient_names(self.fit)
        self._index = self._training.names
        self._groups = self._training.encoder.terms  # The coefficients that a hypothesis may name at once.
        if self.fit.class_count > 2:
            self._index = by_class.index_of(self.fit.labels[1:], self._training.names)
            self._groups = by_class.groups_of(self.fit.labels[1:], self._training.names, self._groups)
        self.params = pd.Series(self._estimates.params, self._index, name="estimate", copy=True)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    # The coefficients.

    def covariance(self, kind: str | None = None) -> pd.DataFrame:
        """Estimate the covariance matrix of the coefficients.

        Args:
            kind: "model" or "sandwich", as in `jaxlogit.covariance`. By default it is the kind that the tables use.

        Returns:
            A square table, with the coefficients' names on both axes.

        Raises:
            FitError: If this fit has no covariance of that kind.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.covariance().round(2)
                       Intercept  volume  rate
            Intercept       1.74   -1.99 -2.26
            volume         -1.99    3.48  2.76
            rate           -2.26    2.76  3.38
        """
        return pd.DataFrame(self._estimates.covariance_of_kind(kind), self._index, self._index)

    @property
    def std_errors(self) -> pd.Series:
        """The standard errors of the coefficients, from `covariance()`."""
        return pd.Series(self._estimates.std_errors, self._index, name="std_error")

    def tidy(self, level: float = 0.95, *, interval: Interval | None = None) -> pd.DataFrame:
        """Tabulate the coefficients, with a test that each is zero and an interval for each.

        Args:
            level: The confidence level of the intervals.
            interval: "wald" or "profile". The default is "profile" for `firth()`, and otherwise "wald". With "profile",
                the p-value is that of `objective_test`, and z is the signed root of its statistic.

        Returns:
            A row for each coefficient, with its `estimate`, `std_error`, `z`, two-sided `p_value`, and interval from
            `lower` to `upper`. With clusters, z is a t statistic on the degrees of freedom in a further column, `df`.

        Raises:
            FitError: If `level` is not between 0 and 1, or an estimator without an objective is asked for a profile.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.tidy().round(3)
                       estimate  std_error      z  p_value  lower  upper
            Intercept    -2.875      1.321 -2.177    0.029 -5.464 -0.287
            volume        5.179      1.865  2.777    0.005  1.524  8.834
            rate          4.562      1.838  2.482    0.013  0.959  8.164
        """
        return pd.DataFrame(self._estimates.table(level, interval), self._index)

    def odds_ratios(self, level: float = 0.95, *, interval: Interval | None = None) -> pd.DataFrame:
        """Tabulate exp(coefficient), the factor by which one more unit of a column multiplies the odds.

        Args:
            level: The confidence level of the intervals.
            interval: "wald" or "profile", as in `tidy`.

        Returns:
            A row for each coefficient, with its `odds_ratio` and its interval from `lower` to `upper`.

        Raises:
            FitError: If the estimator's loss does not imply the logistic link, or `tidy` fails.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.odds_ratios().round(1)
                       odds_ratio  lower   upper
            Intercept         0.1    0.0     0.8
            volume          177.6    4.6  6866.2
            rate             95.7    2.6  3512.5
        """
        self._estimates.require_logistic_link()
        with np.errstate(over="ignore"):
            ratios = np.exp(self.tidy(level, interval=interval).filter(["estimate", "lower", "upper"]))
        return ratios.rename(columns={"estimate": "odds_ratio"})

    def summary(self, level: float = 0.95, *, interval: Interval | None = None) -> Summary:
        """Describe the fit and tabulate its coefficients, for a terminal or a notebook.

        Args:
            level: The confidence level of the intervals.
            interval: "wald" or "profile", as in `tidy`.

        Returns:
            An object that prints as text, or shows as HTML. Its `facts` are the lines at the top by their titles, and
            its `table` is that of `tidy`.

        Raises:
            FitError: If `tidy` fails.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.summary()
            Formula:   y ~ volume + rate
            Estimator: ml()
            Event:     y = 1
            Rows:      39; 0 left out for missing values
            Rejected:  0 with label 0, 0 with label 1
            Distances: none
            Fit:       log-likelihood -14.6137, AIC 35.2274, BIC 40.2181
                       deviance 29.2274 (null 54.0398), McFadden's R² 0.459
            Inference: inverse information, 95% Wald intervals
            <BLANKLINE>
                         estimate  std_error          z    p_value      lower      upper
            Intercept      -2.875      1.321      -2.18     0.0295     -5.464    -0.2867
            volume          5.179      1.865       2.78     0.0055      1.524      8.834
            rate            4.562      1.838       2.48     0.0131     0.9593      8.164
        """
        method = self._estimates.interval_method(interval)
        facts = facts_of(self.formula, self._training, self._estimates, level, method)
        return Summary(facts, self.tidy(level, interval=interval))

    def bootstrap(
        self, draws: int = 1000, *, level: float = 0.95, seed: int = 0, progress: bool = False
    ) -> tables.BootstrapTable:
        """Find standard errors and percentile intervals from refits on resampled rows, or on resampled clusters.

        Args:
            draws: The number of refits.
            level: The confidence level of the intervals.
            seed: The seed of the draws.
            progress: Whether to show a bar for the refits, which needs tqdm.

        Returns:
            An object with three fields. `table` has each coefficient's `estimate`, `std_error`, `lower` and `upper`.
            `draws` has the coefficients of each draw. `failed` counts the draws that had no fit, which are left out.

        Raises:
            FitError: If `level` is not between 0 and 1, `draws` is below 2, or the weights are not whole numbers.

        Example:
            >>> X, y = jaxlogit.NormalModel.canonical(p=2, delta=2.0).sample(200)
            >>> frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
            >>> jaxlogit.regress("y ~ a + b", frame, jaxlogit.ml()).bootstrap(100).table.round(2)
                       estimate  std_error  lower  upper
            Intercept      0.01       0.23  -0.48   0.38
            a              1.84       0.23   1.54   2.37
            b             -0.18       0.21  -0.64   0.19
        """
        require_level(level)
        result = bootstrap(self.fit.estimator_as_fitted, self.sample, draws, seed=seed, progress=progress)
        return tables.bootstrap_table(result, self.params, self._estimates, level)

    # Functions of the coefficients.

    def delta_method(self, function: Callable[[dict[str, Any]], Any], level: float = 0.95) -> pd.DataFrame:
        """Estimate a function of the coefficients, with a standard error from its gradient.

        Args:
            function: A JAX function of the dict of coefficients by name. It may return a number, an array or a dict of
                them, as in `lambda b: {"ED50": -b["Intercept"] / b["dose"]}`.
            level: The confidence level of the intervals, which are Wald's.

        Returns:
            A row for each number that the function returns, with the columns of `tidy`.

        Raises:
            FitError: If the function asks for an unknown coefficient, or it or its gradient is not finite.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.delta_method(lambda b: {"ratio": b["volume"] / b["rate"]}).round(3)
                   estimate  std_error      z  p_value  lower  upper
            ratio     1.135      0.275  4.131      0.0  0.597  1.674
        """
        return tables.delta_table(function, self._names, self._estimates, level)

    def marginal_effects(self, *variables: str, level: float = 0.95) -> pd.DataFrame:
        """Estimate each variable's effect on the probability of the event, averaged over the rows kept.

        The effect goes through every term that holds the variable. It is the slope for a number, and the difference
        from the reference for a factor or a two-valued number. Where the formula makes a number jump, as `I(age > 40)`
        does, it is the difference between the two values in its row's label, such as `age[25 to 47]`.

        Args:
            *variables: Names of the frame's columns. By default, all that the formula's terms use.
            level: The confidence level of the intervals, which are Wald's.

        Returns:
            A row for each number and for each level of a factor but its reference, with the columns of `tidy`. With
            more than two classes, each class has such rows, the first too.

        Raises:
            FitError: If a name is not among the formula's variables, or a term depends on the other rows.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.marginal_effects().round(3)
                    estimate  std_error      z  p_value  lower  upper
            volume     0.631       0.11  5.761      0.0  0.417  0.846
            rate       0.556       0.14  3.966      0.0  0.281  0.831
        """
        return marginal_effects(self._training, self._estimates, variables, level)

    # Tests.

    def _restriction(self, hypotheses: tuple[str, ...]) -> Restriction:
        return restriction_of(hypotheses, self._names, self._groups)

    def wald_test(self, *terms: str) -> WaldTest:
        """Test several linear hypotheses together, by Wald's method.

        Args:
            *terms: Each is the name of a term or of one coefficient, which is then zero, or a linear equation in the
                coefficients' names, such as `"2 * age = weight"`.

        Returns:
            A `WaldTest`, with the `statistic`, its `df` and the `p_value`.

        Raises:
            FitError: If a hypothesis cannot be read, the hypotheses contradict each other, or there are too few
                clusters to test them.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> round(result.wald_test("volume = rate").p_value, 3)
            0.594
        """
        return self._estimates.wald_test(self._restriction(terms), self._names)

    def objective_test(self, *terms: str) -> ObjectiveTest:
        """Test several linear hypotheses together, by how much the objective rises in a refit that obeys them.

        The refit uses the same estimator, on the rows that the fit kept. For `ml()` this is the likelihood-ratio test.

        Args:
            *terms: Names of terms or coefficients, or linear equations, as in `wald_test`.

        Returns:
            An `ObjectiveTest`, with the `statistic`, its `df` and the `p_value`.

        Raises:
            FitError: If the estimator has no objective, as `lda()` has none, or for the reasons in `wald_test`.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> round(result.objective_test("volume = rate").p_value, 3)
            0.59
        """
        return self._estimates.profile.test(self._restriction(terms), self._names)

    def wald_table(self) -> pd.DataFrame:
        """Test each term but the intercept by `wald_test`, with all the other terms in the model.

        Returns:
            A row for each term, with its `statistic`, `df` and `p_value`. A term that too few clusters inform has only
            its `df`.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.wald_table().round(3)
                    statistic  df  p_value
            volume      7.714   1    0.005
            rate        6.160   1    0.013
        """

        def test_term(term: str) -> tuple[float, int, float]:
            restriction = self._restriction((term,))
            df = len(restriction.matrix)
            # With too few clusters the p-value is NaN for any statistic, so any will do to find that out.
            if np.isnan(self._estimates.joint_reference(restriction).wald_p_value(1, df)):
                return np.nan, df, np.nan
            test = self._estimates.wald_test(restriction, self._names)
            return test.statistic, test.df, test.p_value

        tests = {term: test_term(term) for term in self._training.encoder.terms if term != "1"}
        return pd.DataFrame.from_dict(tests, orient="index", columns=["statistic", "df", "p_value"])

    def compare(self, other: Regression, *, test: Literal["wald", "objective"] = "wald") -> WaldTest | ObjectiveTest:
        """Test whether the smaller of two nested models is enough.

        The test is made within the larger model, with its estimator and on the rows that it kept.

        Args:
            other: A larger or a smaller model of the same data. The larger one's columns must span the smaller one's,
                but need not include them.
            test: "wald" or "objective", for a test like `wald_test` or like `objective_test`.

        Returns:
            A `WaldTest` or an `ObjectiveTest`. A small p-value favours the larger model.

        Raises:
            FitError: If the models are not nested, or differ in their rows, response, weights, clusters or offset.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> smaller = jaxlogit.regress("y ~ I(volume + rate)", frame, jaxlogit.ml())
            >>> round(result.compare(smaller).p_value, 3)
            0.594
        """
        if test not in ("wald", "objective"):
            raise FitError(f"test must be 'wald' or 'objective', not {test!r}.")
        small, large = sorted((self, other), key=lambda model: len(model.params))
        small._training.require_same_data(large._training)
        present = large._outcomes.counts > 0
        small_design = small._training.rows.X.to_numpy()[present]
        large_design = large._training.rows.X.to_numpy()[present]
        restriction, embedding = Restriction.between_nested(small_design, large_design, large._estimates.std_errors)
        if test == "wald":
            return large._estimates.wald_test(restriction, large._names)
        small_fit_as_start = embedding @ small._estimates.params
        return large._estimates.profile.test(restriction, large._names, small_fit_as_start)

    # Predictions, and how well they fit.

    def predict(self, data: Any = None, *, level: float = 0.95, offset: Any = None) -> pd.DataFrame:
        """Predict the probability of the event, with an interval, for new data or for the fitted rows.

        Args:
            data: A pandas, Polars or Arrow frame with the columns that the terms use. By default, the fitted rows.
            level: The confidence level of the intervals.
            offset: The offset of the new rows: a column's name or an array. If the fit's `offset=` named a column, the
                default is that column of `data`.

        Returns:
            For each row, the `probability`, its interval from `lower` to `upper`, the more probable `label`, and the
            `log_odds` with their `std_error`. A row with a missing value gets missing values. With more than two
            classes, each of these but the `label` has a column for each class, against all the others.

        Raises:
            FitError: If `data` lacks a column or a needed offset, or has a level that the fit never saw, or if a term
                depends on the other rows, as `I(x - x.mean())` does.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.predict(pd.DataFrame({"volume": [0.0, 0.5], "rate": [0.5, 0.5]})).round(2)
               probability  lower  upper  label  log_odds  std_error
            0         0.36   0.15   0.63      0     -0.59       0.57
            1         0.88   0.62   0.97      1      2.00       0.76
        """
        rows, labels = self._training.rows_to_predict(data, offset)
        if self.fit.class_count == 2:
            table = pd.DataFrame(self._estimates.predictions(rows.X.to_numpy(), rows.offset, level), rows.positions)
            table = table[table.log_odds.notna()]  # A missing offset leaves a row without log odds, and so a label.
        elif rows.offset is None:
            table = by_class.prediction_table(self._estimates, rows.X.to_numpy(), rows.positions, level)
        else:
            raise FitError("An offset is added to the one score of two classes, and this fit has more.")
        return table.reindex(range(len(labels))).set_axis(labels)

    @property
    def _outcomes(self) -> Outcomes | ClassOutcomes:
        return self._training.outcomes_for(self.fit)

    @functools.cached_property
    def _log_odds(self) -> np.ndarray:
        return self._training.log_odds(self._estimates)

    @functools.cached_property
    def _measures(self) -> Measures:
        return self._training.measures(self._estimates, self._outcomes)

    @property
    def log_likelihood(self) -> float:
        """The binomial log-likelihood. For grouped data it includes the binomial coefficients."""
        return self._measures.log_likelihood

    @property
    def deviance(self) -> float:
        """The sum of the squared deviance residuals."""
        return self._measures.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance of the ML fit that has only the model's intercept and offset."""
        return self._measures.null_deviance

    @property
    def aic(self) -> float:
        """Akaike's information criterion, 2·k − 2·log_likelihood for k coefficients."""
        return self._measures.aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, k·log(n) − 2·log_likelihood for k coefficients and n weighted rows."""
        return self._measures.bic

    @property
    def pseudo_r2(self) -> float:
        """McFadden's pseudo-R²: one less the ratio of the single trials' log-likelihood to that of the null model."""
        return self._measures.pseudo_r2

    def residuals(self, kind: Residual = "deviance") -> pd.Series | pd.DataFrame:
        """Return the residual of each fitted row, those set aside too, as R's `glm` defines it.

        Args:
            kind: "deviance", "pearson", or "response" for the observed share of events less its probability.

        Returns:
            The residuals, by the frame's row labels. With more than two classes, those of the deviance have no sign,
            and the other kinds have a column for each class.

        Raises:
            FitError: If `kind` is none of those.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.residuals().nlargest(2).round(2).to_dict()
            {3: 2.28, 17: 2.12}
        """
        residuals = self._outcomes.residuals(self._log_odds, kind)
        if residuals.ndim == 2:
            return pd.DataFrame(residuals, self._training.index, pd.Index(self.fit.labels, name="class"))
        return pd.Series(residuals, self._training.index, name=f"{kind}_residual")

    def calibration(self, bins: int = 10, *, level: float = 0.95) -> pd.DataFrame:
        """Compare the predicted and the observed share of events, in bins of all fitted rows by their probability.

        Args:
            bins: The number of bins, of about equal weight. Rows that tie stay together, so there may be fewer.
            level: The confidence level of the intervals.

        Returns:
            A row for each bin, with its `count` of trials, the `predicted` and the `observed` share, and Wilson's
            interval for the latter from `lower` to `upper`. The intervals take the trials to be independent. With more
            than two classes, each class has such rows.

        Raises:
            FitError: If `bins` is not a positive integer, or `level` is not between 0 and 1.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.calibration(3).round(2)
               count  predicted  observed  lower  upper
            0   13.0       0.06      0.15   0.04   0.42
            1   13.0       0.58      0.38   0.18   0.64
            2   13.0       0.90      1.00   0.77   1.00
        """
        require_count(bins, "bins")
        outcomes = self._outcomes
        z = Reference().critical_value(level)
        if isinstance(outcomes, ClassOutcomes):
            return by_class.calibration_table(outcomes, self._log_odds, bins, z, self.fit.labels)
        return pd.DataFrame(outcomes.calibration(self._log_odds, bins, z))

    # Rows that were set aside, or that matter most.

    @property
    def leverage_weights(self) -> pd.Series:
        """The weight that the estimator's leverage rule gave each fitted row. Zero marks a row that was set aside."""
        index = self._training.index
        weights = np.array(self.fit.leverage_weights)[: len(index)]  # The sample holds grouped data twice.
        return pd.Series(weights, index, name="leverage_weight")

    def set_aside(self) -> pd.Series:
        """Say which rows the estimator set aside, and why.

        Returns:
            The reason for each such row in words, by the frame's row labels. It is empty if all rows were kept.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.wml()).set_aside().to_dict()
            {31: 'beyond the cut-off'}
        """
        return self._training.set_aside(self.fit)

    def influential_rows(self, count: int = 10) -> pd.DataFrame:
        """List the rows that were set aside, and then the kept rows whose deletion would matter most.

        Args:
            count: The number of kept rows to list.

        Returns:
            For each row its `label`, its fitted `probability`, its `leverage_weight`, and in `set_aside` any reason
            why it was. For a kept row, `coefficient` names the one that its deletion would move most, and `shift` says
            how far, in standard errors. A row without which there is no fit has no name and a shift of NaN, and comes
            first among those kept. With more than two classes, the probability is that of the row's own label.

        Raises:
            FitError: If `count` is not a positive integer.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.influential_rows(2)[["label", "probability", "coefficient", "shift"]].round(2)
                label  probability coefficient  shift
            3       1         0.07   Intercept  -1.76
            17      1         0.11   Intercept  -1.43
        """
        return tables.influential_rows(self._training, self._estimates, count)

    def leave_one_out(self, *, exact: bool = False, progress: bool = False) -> pd.DataFrame:
        """Find the coefficients after deleting each fitted row in turn, with all its trials.

        Args:
            exact: Whether to refit for every row. By default most rows take a second-order step from the one fit, as in
                `jaxlogit.leave_one_out`.
            progress: Whether to show a bar for the refits, which needs tqdm.

        Returns:
            A row for each fitted row, and a column for each coefficient. A row without which there is no fit gets NaN,
            with a warning.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.leave_one_out().head(4).round(1)
               Intercept  volume  rate
            0       -2.9     5.1   4.5
            1       -2.9     5.1   4.5
            2       -2.8     5.1   4.4
            3       -5.2     8.5   7.5
        """
        sample = self._training.row_sample()
        params = np.array(without_each_row(self.fit, sample, exact=exact, progress=progress))
        warn_of_missing_fits(params, sample)
        return pd.DataFrame(self._estimates.estimated(params), self._training.index, self._index)

    def diagnose(self, *args: Any, **options: Any) -> pd.DataFrame:
        """Measure how strongly each row influences an estimator's error rate, by `jaxlogit.diagnose`.

        This is the diagnostic D of Croux, Haesbroeck and Joossens: a row's second-order influence on the error rate at
        a robustly fitted normal model, divided by a high quantile of that influence within its class.

        Args:
            *args: The `estimator` of `jaxlogit.diagnose`. By default it is `ml()`, whichever made this fit.
            **options: Its `estimator`, `scatter`, `level` or `columns`. By default the columns are the numeric ones
                that this fit's robust distances used, or all numeric ones if it has no distances.

        Returns:
            For each row its `label`, its diagnostic `d`, and whether it is `flagged` for a D above 1.

        Raises:
            FitError: If the data are successes out of trials or have an offset or more than two classes, or no column
                is continuous.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.diagnose().query("flagged").round(1)
                label    d  flagged
            28      1  1.4     True
            30      1  2.1     True
        """
        if self.fit.class_count > 2:
            raise FitError("diagnose needs two classes. With more, use influential_rows() and residuals().")
        if self._outcomes.trials.max() > 1 or self.sample.offset is not None:
            raise FitError(
                "diagnose takes the rows of each class for draws from a normal law, with one label each and no offset. "
                "For successes out of trials, or with an offset, use influential_rows() and residuals()."
            )
        return tables.diagnosis_table(self._training.trial_sample, self.fit, *args, **options)

    # Plots, which need matplotlib.

    def plot_diagnostics(self, *args: Any, ax: Any = None, **options: Any) -> Any:
        """Plot each row's diagnostic from `diagnose`, and label the ten largest that are flagged.

        Args:
            *args: Passed to `diagnose`.
            ax: The matplotlib Axes to draw on. By default, those of a new figure.
            **options: Passed to `diagnose`.

        Returns:
            The Axes.

        Raises:
            FitError: If `diagnose` fails.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> [text.get_text() for text in result.plot_diagnostics().texts]
            ['30', '28']
        """
        table = self.diagnose(*args, **options)
        return diagnostic_index(table, labels=table.index, ax=ax)

    def plot_calibration(self, bins: int = 10, *, level: float = 0.95, ax: Any = None) -> Any:
        """Plot the table of `calibration`. The points of a well calibrated fit lie near the diagonal.

        Args:
            bins: The number of bins.
            level: The confidence level of the intervals.
            ax: The matplotlib Axes to draw on. By default, those of a new figure.

        Returns:
            The Axes.

        Raises:
            FitError: If `calibration` fails.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> result.plot_calibration(3).get_ylabel()
            'Observed share'
        """
        return calibration_curve(self.calibration(bins, level=level), ax=ax)

    def plot_boundary(self, *, ax: Any = None) -> Any:
        """Plot the rows and the decision boundary of a model that has two columns besides any intercept.

        Args:
            ax: The matplotlib Axes to draw on. By default, those of a new figure.

        Returns:
            The Axes.

        Raises:
            FitError: If the model has another number of columns, or its rows have different offsets.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> frame = pd.DataFrame({"volume": X[:, 0], "rate": X[:, 1], "y": y})
            >>> result = jaxlogit.regress("y ~ volume + rate", frame, jaxlogit.ml())
            >>> ax = result.plot_boundary()
            >>> ax.get_xlabel(), ax.get_ylabel()
            ('volume', 'rate')
        """
        sample = self._training.trial_sample
        present = np.asarray(sample.weights) > 0
        frame = pd.DataFrame(sample.X[present], columns=sample.data_labels.names)
        labels = sample.data_labels.coding.decode(sample.y[present])
        return decision_boundary(self.fit, frame, labels, ax=ax)
