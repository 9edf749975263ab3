"""From a formula and a frame to arrays, the same way for new data."""

import ast
import builtins
import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..host.cells import listing
from ..host.inputs import require_same_index
from ..numerics.status import FitError
from . import syntax, transforms
from .column_types import ColumnType, decide, is_blank, refuse_numbers_as_text, require_values
from .frames import require_columns
from .libraries import formulaic, pd
from .transforms import Materializer

type Gaps = Mapping[str, np.ndarray]  # For each column outside the terms, by name: the rows in which it is missing.


class TypedFrame(NamedTuple):
    """The columns that a formula uses, in their types and indexed by position."""

    frame: pd.DataFrame
    incomplete: np.ndarray


def _missing_rows(expression: str, frame: pd.DataFrame, context: dict[str, Any]) -> list[int]:
    def is_missing(values: Any) -> np.ndarray:
        return np.zeros(len(frame)) + np.asarray(pd.isna(values))

    materializer = Materializer(frame, context | {"is_missing": is_missing})
    column = materializer.get_model_matrix(f"0 + is_missing({expression})")
    return np.flatnonzero(column).tolist()


class Reader(NamedTuple):
    """How one side of a formula reads a frame."""

    kinds: dict[str, ColumnType]
    own_row: set[str]
    compared_lags: set[str]
    context: dict[str, Any]

    def read(self, frame: pd.DataFrame) -> TypedFrame:
        require_columns(frame, self.kinds)
        columns = {name: kind.conform(frame[name]) for name, kind in self.kinds.items()}
        incomplete = np.zeros(len(frame), bool)
        for name, kind in self.kinds.items():
            if name in self.own_row:
                incomplete |= np.asarray(pd.isna(columns[name]))
            if kind.name == "flag":
                columns[name] = columns[name] == 1 if name in self.own_row else pd.array(columns[name], "boolean")
        return TypedFrame(pd.DataFrame(columns, index=pd.RangeIndex(len(frame))), incomplete)

    def evaluate(self, spec: Any, typed: TypedFrame) -> Any:
        """The model matrix. Every row takes part in the evaluation, and only then do the incomplete ones go."""
        context = transforms.functions({name for name, kind in self.kinds.items() if kind.whole}) | self.context
        dropped = set(np.flatnonzero(typed.incomplete).tolist())
        try:
            with np.errstate(invalid="ignore", divide="ignore"):
                for lag in self.compared_lags:  # A comparison would take a missing value as false.
                    dropped.update(_missing_rows(lag, typed.frame, context))
                return Materializer(typed.frame, context).get_model_matrix(spec, drop_rows=dropped)
        except FitError:
            raise
        except (formulaic.errors.FormulaicError, ValueError) as error:
            raise FitError(f"The formula does not fit the frame: {error}") from error


def _reader(side: Any, frame: pd.DataFrame, context: Mapping[str, Any]) -> Reader:
    used = syntax.usage(side)
    elsewhere = {*transforms.BUILT_IN, *transforms.functions(()), *vars(builtins)} - used.arithmetic | set(context)
    names = [name for name in sorted(used.names) if name in frame or name not in elsewhere]
    require_columns(frame, names)
    kinds = {name: decide(frame[name], used) for name in names}
    syntax.refuse_ambiguous_operators(side, {name for name, kind in kinds.items() if kind.name == "flag"})
    own = {name: _own(context[name], frame, name) for name in used.names.difference(names).intersection(context)}
    return Reader(kinds, used.own_row, syntax.compared_lags(side, transforms.STATEFUL), {**context, **own})


def _own(value: Any, frame: pd.DataFrame, name: str) -> Any:
    """A copy of an array from the context. One that has a value for each row is widened, as a column is."""
    if not hasattr(value, "shape"):
        return value
    require_same_index(data=frame, **{name: value})
    if value.shape[:1] != (len(frame),):
        return copy.deepcopy(value)
    value = value.reset_index(drop=True) if hasattr(value, "iloc") else value
    narrow = getattr(getattr(value, "dtype", None), "kind", "O") in "iuf"
    return value.astype(float) if narrow else copy.deepcopy(value)


def _train(side: Any, reader: Reader, frame: pd.DataFrame, gaps: Gaps) -> tuple[Reader, TypedFrame, Any]:
    """The reader without the levels that only incomplete rows have, what it read, and the model matrix."""
    columns, incomplete = reader.read(frame)
    typed, kinds = TypedFrame(columns, np.any([incomplete, *gaps.values()], 0)), dict(reader.kinds)
    _require_rows(not typed.incomplete.all(), columns, gaps)
    for name, kind in reader.kinds.items():
        if kind.name == "categorical":
            levels = columns[name][~typed.incomplete].cat.remove_unused_categories().cat.categories
            columns[name], kinds[name] = columns[name].cat.set_categories(levels), kind._replace(levels=tuple(levels))
    try:
        matrix = reader.evaluate(side, typed)
    except FitError:
        for name in (name for name, kind in kinds.items() if kind.name == "levels"):
            refuse_numbers_as_text(frame[name])  # The likeliest cause, if it is one.
        raise
    _require_rows(len(matrix) > 0, columns, gaps)
    return reader._replace(kinds=kinds), typed, matrix


def _require_rows(any_left: bool, columns: pd.DataFrame, gaps: Gaps) -> None:
    if not any_left:
        gaps = {**gaps, **columns.isna()}
        counts = [f"{name} in {missing.sum()}" for name, missing in gaps.items() if missing.any()]
        where = f" Values are missing for {listing(counts)}." if counts else ""
        raise FitError(f"No rows are left: each has a missing value, or a term that has no value there.{where}")


class EncodedRows(NamedTuple):
    """The rows of a frame that have no missing value."""

    positions: np.ndarray
    X: pd.DataFrame  # With the intercept's column, and without the offsets'.
    offset: np.ndarray | None


class NumericTerm(NamedTuple):
    factors: list[ast.AST]  # Those that are numbers.
    columns: list[str]


class Encoder(NamedTuple):
    """The right-hand side of a formula, with the types, levels and transforms that the training data set."""

    spec: Any
    reader: Reader
    training: TypedFrame

    @property
    def _structure(self) -> list[Any]:
        def is_offset(term: Any) -> bool:
            return len(term.factors) == 1 and term.factors[0].expr.startswith("offset(")

        return [row for row in self.spec.structure if not is_offset(row.term)]

    @property
    def terms(self) -> dict[str, list[str]]:
        """The columns of each term."""
        return {str(row.term): list(row.columns) for row in self._structure}

    @property
    def numeric_columns(self) -> list[str]:
        """The columns that no factor enters."""
        factors = set(self.spec.factor_contrasts)
        return [name for row in self._structure if not factors & set(row.term.factors) for name in row.columns]

    @property
    def numeric_terms(self) -> list[NumericTerm]:
        """The terms that a number enters."""
        terms = []
        for row in self._structure:
            if numbers := [factor for factor in row.term.factors if factor not in self.spec.factor_contrasts]:
                terms.append(NumericTerm([syntax.tree(factor) for factor in numbers], list(row.columns)))
        return terms

    def split(self, matrix: pd.DataFrame) -> EncodedRows:
        values = pd.DataFrame(matrix.to_numpy(float), columns=matrix.columns)
        names = [name for columns in self.terms.values() for name in columns]
        offset = values.drop(columns=names).sum(axis=1).to_numpy() if len(names) < values.shape[1] else None
        return EncodedRows(matrix.index.to_numpy(), values if offset is None else values[names], offset)

    def encode(self, typed: TypedFrame) -> EncodedRows:
        return self.split(self.reader.evaluate(self.spec, typed))


def _parsed(formula: str, frame: pd.DataFrame) -> Any:
    try:
        parsed = formulaic.Formula(formula, _context={"__formulaic_variables_available__": list(frame.columns)})
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise FitError(f"The formula cannot be read: {error}") from error
    if not isinstance(getattr(parsed, "rhs", None), formulaic.SimpleFormula) or len(getattr(parsed, "lhs", ())) != 1:
        raise FitError(f"The formula must have the form 'response ~ terms', not {formula!r}.")
    syntax.refuse_term_powers(formula)
    if "1" in frame and {".", "1"} & syntax.name_tokens(formula):
        raise FitError("The column name 1 cannot be told from the constant term. Rename the column.")
    if any(str(term) == "Intercept" for term in parsed.rhs):
        raise FitError("The name Intercept is that of the constant term. Rename the column.")
    return parsed


def _response(side: Any, frame: pd.DataFrame, context: Mapping[str, Any]) -> pd.Series | pd.DataFrame:
    """The labels, or the two counts, of the rows that have them, indexed by position."""
    factor = side[0].factors[0]
    if (
        len(side[0].factors) == 1
        and factor.eval_method.value == "lookup"
        and factor.expr not in set(context) - set(frame)
    ):
        require_columns(frame, [factor.expr])
        labels = frame[factor.expr].reset_index(drop=True).dropna()
        labels = labels[~labels.isin([label for label in labels.unique() if is_blank(label)])]
        require_values(labels, len(frame))
        return labels
    matrix = _train(side, _reader(side, frame, context), frame, {})[2]
    if matrix.shape[1] > 1 and not factor.expr.startswith("cbind("):
        raise FitError(f"The response {side[0]} must be a name, one column of numbers, or cbind(successes, failures).")
    return matrix.iloc[:, 0] if matrix.shape[1] == 1 else matrix


def training_rows(
    formula: str, frame: pd.DataFrame, gaps: Gaps, context: Mapping[str, Any]
) -> tuple[Encoder, EncodedRows, Any]:
    """The encoder, the rows that are complete and in none of the `gaps`, and their response: labels, or two counts."""
    parsed = _parsed(formula, frame)
    response = _response(parsed.lhs, frame, context)
    for name, missing in gaps.items():
        require_values(pd.Series(missing[~missing], name=name), len(frame))
    gaps = {**gaps, str(parsed.lhs[0]): ~np.isin(np.arange(len(frame)), response.index)}
    reader, typed, matrix = _train(parsed.rhs, _reader(parsed.rhs, frame, context), frame, gaps)
    encoder, response = Encoder(matrix.model_spec, reader, typed), response.loc[matrix.index]
    return (
        encoder,
        encoder.split(matrix),
        response.reset_index(drop=True) if response.ndim == 1 else response.to_numpy(float),
    )
