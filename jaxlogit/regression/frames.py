"""From a formula and a frame to arrays, the same way for new data."""

import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..api.cells import listing
from ..api.inputs import numbers, per_row
from ..extras import needing
from ..numerics.status import FitError

with needing("formula", "formulaic narwhals pandas"):
    import formulaic
    import narwhals
    import pandas as pd
    from formulaic.errors import DataMismatchWarning, FormulaicError

_FUNCTIONS = {
    "offset": lambda values: values,
    "cbind": lambda *columns: np.column_stack(columns),
    "sqrt": np.sqrt,
    "log1p": np.log1p,
}


def as_pandas(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    frame = narwhals.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        raise FitError(f"data must be a pandas or Polars DataFrame, not {type(data).__name__}.")

    def column(series: Any) -> Any:
        if series.dtype == narwhals.Enum:
            return pd.Categorical(series.to_list(), series.dtype.categories)
        return pd.array(series.to_list(), "boolean") if series.dtype == narwhals.Boolean else series.to_numpy()

    return pd.DataFrame({series.name: column(series) for series in frame.iter_columns()})


def column_of(value: Any, frame: pd.DataFrame, name: str) -> np.ndarray:
    """An argument that is a column's name or an array, as numbers."""
    if isinstance(value, str):
        if value not in frame:
            raise FitError(f"{name} names the column {value!r}, which the frame lacks.")
        value = frame[value]
    return per_row(numbers(value.astype(float) if isinstance(value, pd.Series) else value, name), len(frame), name)


def materialise(spec: Any, frame: pd.DataFrame, context: Mapping[str, Any]) -> Any:
    try:
        with np.errstate(invalid="ignore", divide="ignore"):
            return formulaic.model_matrix(spec, frame, context={**_FUNCTIONS, **context})
    except FormulaicError as error:
        raise FitError(f"The formula does not fit the frame: {error}") from error


def _complete(frame: pd.DataFrame, variables: set[str], present: Any = True) -> pd.DataFrame:
    """The named columns without their incomplete rows, indexed by position."""
    used = frame[[name for name in frame.columns if name in variables]].reset_index(drop=True)
    return used[used.notna().all(axis=1) & present]


class Encoded(NamedTuple):
    """The rows of a frame that have no missing value."""

    positions: np.ndarray
    X: pd.DataFrame  # With the intercept's column, and without the offsets'.
    offset: np.ndarray | None


class NumericTerm(NamedTuple):
    factors: list[str]  # The code of those that are numbers.
    columns: list[str]


class Encoder(NamedTuple):
    """The right-hand side of a formula, with the levels and transforms that the training data set."""

    spec: Any
    variables: set[str]
    context: Mapping[str, Any]

    def _is_offset(self, term: Any) -> bool:
        return len(term.factors) == 1 and term.factors[0].expr.startswith("offset(")

    @property
    def terms(self) -> dict[str, list[str]]:
        """The columns of each term."""
        return {str(row.term): list(row.columns) for row in self.spec.structure if not self._is_offset(row.term)}

    @property
    def numeric_columns(self) -> list[str]:
        """The columns that no factor enters."""
        factors = set(self.spec.factor_contrasts)
        plain = [str(row.term) for row in self.spec.structure if not factors & set(row.term.factors)]
        return [name for term, columns in self.terms.items() if term in plain for name in columns]

    @property
    def numeric_terms(self) -> list[NumericTerm]:
        """The terms that a number enters."""
        terms = []
        for row in self.spec.structure:
            numbers = [factor.expr for factor in row.term.factors if factor not in self.spec.factor_contrasts]
            if numbers and not self._is_offset(row.term):
                terms.append(NumericTerm(numbers, list(row.columns)))
        return terms

    def split(self, matrix: pd.DataFrame) -> Encoded:
        values, names = (
            pd.DataFrame(matrix.to_numpy(float), columns=matrix.columns),
            [c for cs in self.terms.values() for c in cs],
        )
        offset = values.drop(columns=names).sum(axis=1).to_numpy() if len(names) < values.shape[1] else None
        return Encoded(matrix.index.to_numpy(), values if offset is None else values[names], offset)

    def encode(self, frame: pd.DataFrame) -> Encoded:
        if lacking := sorted(self.variables - set(frame.columns)):
            raise FitError(f"The frame lacks the columns {listing(lacking)}.")
        rows = _without_unused_levels(_complete(frame, self.variables))
        with warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)
            try:
                return self.split(materialise(self.spec, rows, self.context))
            except DataMismatchWarning as warning:
                levels = re.search(r"\{(.*)\}", str(warning))
                known = "; ".join(f"{f} has {listing(state.levels)}" for f, state in self.spec.factor_contrasts.items())
                raise FitError(
                    f"The fit never saw the levels {levels[1] if levels else warning}. In it, {known}."
                ) from None


def _without_unused_levels(frame: pd.DataFrame) -> pd.DataFrame:
    factors = frame.select_dtypes("category")
    return frame.assign(**{name: factors[name].cat.remove_unused_categories() for name in factors})


def training_rows(
    formula: str, frame: pd.DataFrame, present: np.ndarray, context: Mapping[str, Any]
) -> tuple[Encoder, Encoded, np.ndarray]:
    """The encoder, the complete rows among those `present`, and their response: labels or two counts."""
    try:
        parsed = formulaic.Formula(formula, _context={"__formulaic_variables_available__": list(frame.columns)})
    except FormulaicError as error:
        raise FitError(f"The formula cannot be read: {error}") from error
    if not isinstance(getattr(parsed, "rhs", None), formulaic.SimpleFormula) or len(getattr(parsed, "lhs", ())) != 1:
        raise FitError(f"The formula must have the form 'response ~ terms', not {formula!r}.")
    left, right = (_variables(side, frame) for side in (parsed.lhs, parsed.rhs))
    rows = _without_unused_levels(_complete(frame, left | right, present))
    if rows.empty:
        raise FitError("No rows are left: each has a missing value.")
    name = parsed.lhs[0].factors[0].expr
    response = rows[[name]] if name in rows else materialise(parsed.lhs, rows, context)
    matrix = materialise(parsed.rhs, rows.loc[response.index], context)
    if response.shape[1] > 1 and not name.startswith("cbind("):
        raise FitError(f"The response {name} must give one column of labels, or be cbind(successes, failures).")
    encoder, response = Encoder(matrix.model_spec, right, context), response.loc[matrix.index]
    labels = np.asarray(response.iloc[:, 0]) if response.shape[1] == 1 else response.to_numpy(float)
    return encoder, encoder.split(matrix), labels


def named_columns(code: str, frame: pd.DataFrame) -> set[str]:
    """The frame's columns that a factor's code names."""
    if code in frame:
        return {code}
    tokens = re.findall(
        r"""`([^`]*)`|\bQ\(["'](.*?)["']\)|"[^"]*"|'[^']*'|(?<![\w.])([^\W\d]\w*)\b(?!\s*(?:\(|=[^=]))""", code
    )
    return {"".join(groups) for groups in tokens} & set(frame.columns)


def _variables(side: Any, frame: pd.DataFrame) -> set[str]:
    """The frame's columns that a formula names. formulaic's own list misses those in `scale(x)`."""
    names = {name for term in side for factor in term.factors for name in named_columns(factor.expr, frame)}
    return names | ({str(variable) for variable in side.required_variables} & set(frame.columns))
