"""From a formula and a frame to a design matrix, in the same way for the training data and for new data.

A frame passes through two steps. A `Reader` converts the columns that the formula uses to their types, which gives a
`TypedFrame`. Then formulaic evaluates the terms on it, and the result is split into the design and the offset, which
gives `EncodedRows`. `encode_training_data` does this for the first time, and returns an `Encoder` that remembers the
types, the levels and what transforms such as `scale` have learned.

A row with a missing value is *incomplete*. It takes part in the evaluation, so that `lag(x)` is always the frame's
previous row, and is dropped afterwards. Rows are identified by their *position* in the user's frame, counting from 0.
In formulaic's words, a *side* of a formula is a sum of *terms*, and a term is a product of *factors*, which may be
numeric or categorical. The *context* holds the user's further functions and values.
"""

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
from .column_types import ColumnType, decide_type, is_blank, refuse_numbers_as_text, require_values
from .frames import require_columns
from .libraries import formulaic, pd
from .transforms import Materializer

# For each column outside the terms, such as the response or the weights, by name: whether it is missing in each row.
type MissingByName = Mapping[str, np.ndarray]


class TypedFrame(NamedTuple):
    """The columns that one side of a formula uses, in their types.

    Attributes:
        frame: All rows of those columns, indexed by position.
        incomplete: Whether each row lacks a value that it needs.
    """

    frame: pd.DataFrame
    incomplete: np.ndarray


class EncodedRows(NamedTuple):
    """The design of the n complete rows of a frame.

    Attributes:
        positions: Their positions (n,) in the frame, in increasing order.
        X: Their design (n, k). It has the intercept's column, but none for an offset.
        offset: Their offsets (n,), or None if there are none.
    """

    positions: np.ndarray
    X: pd.DataFrame
    offset: np.ndarray | None


class Reader(NamedTuple):
    """How one side of a formula reads a frame.

    Attributes:
        types: The type of each column that it uses, by name.
        needed_in_own_row: The names of the columns in which a missing value makes its row incomplete.
        compared_lags: The code of expressions whose missing values a comparison would hide; see `syntax.compared_lags`.
        context: The user's further functions and values.
    """

    types: dict[str, ColumnType]
    needed_in_own_row: set[str]
    compared_lags: set[str]
    context: dict[str, Any]

    def read(self, frame: pd.DataFrame) -> TypedFrame:
        """Convert the columns to their types, and find the incomplete rows."""
        require_columns(frame, self.types)
        columns = {name: column_type.convert(frame[name]) for name, column_type in self.types.items()}
        incomplete = np.zeros(len(frame), bool)
        for name, column_type in self.types.items():
            needed = name in self.needed_in_own_row
            if needed:
                incomplete |= np.asarray(pd.isna(columns[name]))
            if column_type.kind == "flag":
                # A flag must keep its missing values only if their rows are not dropped.
                columns[name] = columns[name] == 1 if needed else pd.array(columns[name], "boolean")
        return TypedFrame(pd.DataFrame(columns, index=pd.RangeIndex(len(frame))), incomplete)

    def evaluate(self, spec: Any, typed: TypedFrame) -> Any:
        """Return formulaic's model matrix of the complete rows, indexed by position.

        `spec` is the side of a formula, its code as text, or the specification that formulaic made of it in training.
        """
        integer_columns = {name for name, column_type in self.types.items() if column_type.was_integer}
        context = transforms.formula_functions(integer_columns) | self.context
        dropped = set(np.flatnonzero(typed.incomplete).tolist())
        try:
            with np.errstate(invalid="ignore", divide="ignore"):
                for expression in self.compared_lags:  # A comparison would take a missing value as false.
                    dropped.update(_rows_without_value(expression, typed.frame, context))
                return Materializer(typed.frame, context).get_model_matrix(spec, drop_rows=dropped)
        except FitError:
            raise
        except (formulaic.errors.FormulaicError, ValueError) as error:
            raise FitError(f"The formula does not fit the frame: {error}") from error


def _rows_without_value(expression: str, frame: pd.DataFrame, context: dict[str, Any]) -> list[int]:
    """Return the positions of the rows at which some code gives a missing value."""

    def is_missing(values: Any) -> np.ndarray:
        return np.zeros(len(frame)) + np.asarray(pd.isna(values))

    materializer = Materializer(frame, context | {"is_missing": is_missing})
    column = materializer.get_model_matrix(f"0 + is_missing({expression})")
    return np.flatnonzero(column).tolist()


class NumericTerm(NamedTuple):
    """A term that has at least one numeric factor.

    Attributes:
        factors: The syntax trees of its numeric factors.
        columns: The names of its columns in the design.
    """

    factors: list[ast.AST]
    columns: list[str]


class Encoder(NamedTuple):
    """The right-hand side of a formula, with the types, levels and transforms that the training data set.

    Attributes:
        spec: formulaic's specification of the model matrix, with what its transforms have learned.
        reader: Converts a frame's columns to their types.
        training: The training data in those types.
    """

    spec: Any
    reader: Reader
    training: TypedFrame

    @property
    def _term_records(self) -> list[Any]:
        """formulaic's record of each term that is no offset. It holds the `term` and the names of its `columns`."""

        def is_offset(term: Any) -> bool:
            return len(term.factors) == 1 and term.factors[0].expr.startswith("offset(")

        return [record for record in self.spec.structure if not is_offset(record.term)]

    @property
    def terms(self) -> dict[str, list[str]]:
        """The names of each term's columns, by the term's name. The intercept is the term "1"."""
        return {str(record.term): list(record.columns) for record in self._term_records}

    @property
    def numeric_columns(self) -> list[str]:
        """The names of the design's columns whose terms have no categorical factor."""
        categorical = set(self.spec.factor_contrasts)
        numeric_records = [record for record in self._term_records if categorical.isdisjoint(record.term.factors)]
        return [name for record in numeric_records for name in record.columns]

    @property
    def numeric_terms(self) -> list[NumericTerm]:
        """The terms that have at least one numeric factor."""
        terms = []
        for record in self._term_records:
            numeric = [factor for factor in record.term.factors if factor not in self.spec.factor_contrasts]
            if numeric:
                terms.append(NumericTerm([syntax.parse_factor(factor) for factor in numeric], list(record.columns)))
        return terms

    def encode(self, typed: TypedFrame) -> EncodedRows:
        """Return the design and the offsets of the complete rows."""
        return self.split_off_offset(self.reader.evaluate(self.spec, typed))

    def split_off_offset(self, matrix: pd.DataFrame) -> EncodedRows:
        """Split formulaic's model matrix into the design, and the sum of the columns of any `offset()` terms."""
        positions = matrix.index.to_numpy()
        values = pd.DataFrame(matrix.to_numpy(float), columns=matrix.columns)
        design_names = [name for columns in self.terms.values() for name in columns]
        if len(design_names) >= values.shape[1]:
            return EncodedRows(positions, values, None)
        offset = values.drop(columns=design_names).sum(axis=1).to_numpy()
        return EncodedRows(positions, values[design_names], offset)


def encode_training_data(
    formula: str, frame: pd.DataFrame, missing: MissingByName, context: Mapping[str, Any]
) -> tuple[Encoder, EncodedRows, Any]:
    """Parse a formula and evaluate both its sides on the training data.

    Args:
        formula: The user's formula.
        frame: The training data.
        missing: The rows in which arguments such as the weights are missing. They are left out too.
        context: The user's further functions and values.

    Returns:
        The encoder for new data; the n complete rows; and their response, which is a Series of n labels or, for
        `cbind`, an array with a column for each of its arguments.
    """
    parsed = _parse(formula, frame)
    response = _read_response(parsed.lhs, frame, context)
    for name, is_missing in missing.items():
        require_values(pd.Series(is_missing[~is_missing], name=name), len(frame))
    lacks_response = ~np.isin(np.arange(len(frame)), response.index)
    missing = {**missing, str(parsed.lhs[0]): lacks_response}

    reader, typed, matrix = _train_side(parsed.rhs, frame, missing, context)
    encoder = Encoder(matrix.model_spec, reader, typed)
    response = response.loc[matrix.index]
    rows = encoder.split_off_offset(matrix)
    return encoder, rows, response.reset_index(drop=True) if response.ndim == 1 else response.to_numpy(float)


def _parse(formula: str, frame: pd.DataFrame) -> Any:
    """Return formulaic's form of the formula, with its sides `lhs` and `rhs`. Refuse one that would be misread."""
    try:
        # formulaic needs the columns to expand a dot.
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


def _read_response(side: Any, frame: pd.DataFrame, context: Mapping[str, Any]) -> pd.Series | pd.DataFrame:
    """Return the labels, or the counts in `cbind`, of the rows that have them, indexed by position."""
    term = side[0]
    factor = term.factors[0]
    is_name = len(term.factors) == 1 and factor.eval_method.value == "lookup"
    is_from_context = factor.expr in context and factor.expr not in set(frame)
    if is_name and not is_from_context:
        # The labels are taken as they are, since formulaic would turn text into dummy columns.
        require_columns(frame, [factor.expr])
        labels = frame[factor.expr].reset_index(drop=True).dropna()
        blanks = [label for label in labels.unique() if is_blank(label)]
        labels = labels[~labels.isin(blanks)]
        require_values(labels, len(frame))
        return labels

    _, _, matrix = _train_side(side, frame, {}, context)
    if matrix.shape[1] > 1 and not factor.expr.startswith("cbind("):
        raise FitError(f"The response {term} must be a name, one column of numbers, or cbind(successes, failures).")
    return matrix.iloc[:, 0] if matrix.shape[1] == 1 else matrix


def _train_side(
    side: Any, frame: pd.DataFrame, missing: MissingByName, context: Mapping[str, Any]
) -> tuple[Reader, TypedFrame, Any]:
    """Evaluate one side of a formula on the training data.

    Returns:
        The side's reader, the training data as it read them, and formulaic's model matrix.
    """
    reader = _make_reader(side, frame, context)
    columns, incomplete = reader.read(frame)
    typed = TypedFrame(columns, np.any([incomplete, *missing.values()], 0))
    if typed.incomplete.all():
        raise _no_rows_error(columns, missing)

    # A level that no complete row has would get a column of zeros, so the categoricals forget it.
    types = dict(reader.types)
    for name, column_type in reader.types.items():
        if column_type.kind == "categorical":
            levels = columns[name][~typed.incomplete].cat.remove_unused_categories().cat.categories
            columns[name] = columns[name].cat.set_categories(levels)
            types[name] = column_type._replace(levels=tuple(levels))

    try:
        matrix = reader.evaluate(side, typed)
    except FitError:
        for name, column_type in types.items():
            if column_type.kind == "levels":
                refuse_numbers_as_text(frame[name])  # That is the likeliest cause, and has the better message.
        raise
    if len(matrix) == 0:
        raise _no_rows_error(columns, missing)
    return reader._replace(types=types), typed, matrix


def _no_rows_error(columns: pd.DataFrame, missing: MissingByName) -> FitError:
    """Return the error for data without a complete row. It counts the missing values of each column."""
    everywhere = {**missing, **columns.isna()}
    counts = [f"{name} in {is_missing.sum()}" for name, is_missing in everywhere.items() if is_missing.any()]
    where = f" Values are missing for {listing(counts)}." if counts else ""
    return FitError(f"No rows are left: each has a missing value, or a term that has no value there.{where}")


def _make_reader(side: Any, frame: pd.DataFrame, context: Mapping[str, Any]) -> Reader:
    """Find which names in one side of a formula are columns, and decide their types on the training data."""
    usage = syntax.usage(side)
    function_names = {*transforms.BUILT_IN, *transforms.formula_functions(()), *vars(builtins)}
    # In arithmetic, a name such as `scale` or `type` must mean a column, and it is an error if the frame lacks it.
    defined_elsewhere = (function_names - usage.arithmetic) | set(context)
    column_names = [name for name in sorted(usage.names) if name in frame or name not in defined_elsewhere]
    require_columns(frame, column_names)

    types = {name: decide_type(frame[name], usage) for name in column_names}
    flags = {name for name, column_type in types.items() if column_type.kind == "flag"}
    syntax.refuse_ambiguous_operators(side, flags)

    from_context = usage.names.difference(column_names).intersection(context)
    copies = {name: _copy_of_context_value(context[name], frame, name) for name in from_context}
    compared_lags = syntax.compared_lags(side, transforms.STATEFUL)
    return Reader(types, usage.needed_in_own_row, compared_lags, {**context, **copies})


def _copy_of_context_value(value: Any, frame: pd.DataFrame, name: str) -> Any:
    """Copy an array from the context, so that later changes to it do not reach the fit. Other values stay as they are.

    An array with a value for each row is treated as a column is: it is indexed by position, and numbers become floats.
    """
    if not hasattr(value, "shape"):
        return value
    require_same_index(data=frame, **{name: value})
    if value.shape[:1] != (len(frame),):
        return copy.deepcopy(value)
    if hasattr(value, "iloc"):
        value = value.reset_index(drop=True)
    dtype = getattr(value, "dtype", None)
    holds_numbers = getattr(dtype, "kind", "O") in "iuf"
    return value.astype(float) if holds_numbers else copy.deepcopy(value)
