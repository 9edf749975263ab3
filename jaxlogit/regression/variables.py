"""The variables behind a formula's columns, which leverage rules measure in place of powers, bases and products."""

import ast
from typing import NamedTuple

import numpy as np

from ..host.cells import floats
from ..inference.wald import combination
from ..numerics.status import FitError
from .encoding import EncodedRows, Encoder
from .libraries import pd
from .syntax import names_in


class Variables(NamedTuple):
    """Up to a shift, variable k is `X @ matrix[:, k]`. Zero columns pad the matrix to (p, p)."""

    names: list[str]
    matrix: np.ndarray


def underlying_variables(encoder: Encoder, rows: EncodedRows) -> Variables | None:
    """Each numeric variable once, in the plainest form that the columns of X span.

    That is `age` for `bs(age)` or `age + I(age**2)`, and `log(dose)` for `poly(log(dose), 2)`. So equivalent
    formulas agree. `None` means that X holds only plain variables and dummies.
    """
    frame, X = encoder.training.frame, rows.X
    table = X.to_numpy()
    derived = table[:, [name not in frame for name in X]]
    if ((derived == 0) | (derived == 1)).all():
        return None
    chosen: dict[str, set[str]] = {}
    matrix = np.zeros((X.shape[1], X.shape[1]))
    for code, sources in _candidates(encoder, frame):
        if sum(other <= sources for other in chosen.values()) >= len(sources) or len(chosen) == len(matrix):
            continue  # Its variables are measured already.
        coefficients = _up_to_a_shift(table, _values(code, encoder, rows))
        if coefficients is not None:
            matrix[:, len(chosen)] = coefficients
            chosen[code] = sources
    return Variables(list(chosen), matrix)


def _candidates(encoder: Encoder, frame: pd.DataFrame) -> list[tuple[str, set[str]]]:
    """What might be measured, plainest first, each with the frame's columns that it is computed from."""
    expressions: dict[str, set[str]] = {}
    columns: dict[str, set[str]] = {}
    for term in encoder.numeric_terms:
        sources: set[str] = set()
        for factor in term.factors:
            names = names_in(factor).intersection(frame)
            expressions |= {name: {name} for name in names}
            expressions |= {ast.unparse(part): names_in(part).intersection(frame) for part in _parts(factor)}
            sources |= names or names_in(factor)  # Otherwise its values come from the context.
        columns |= dict.fromkeys(term.columns, sources)
    plainest = sorted(expressions, key=lambda code: (code not in frame, len(expressions[code]), len(code), code))
    return [(code, expressions[code]) for code in plainest] + sorted(columns.items())


def _parts(factor: ast.AST) -> list[ast.AST]:
    """The calls and the arithmetic in a factor's code. A comparison is no measure of its variable."""
    nodes = [node for node in ast.walk(factor) if isinstance(node, ast.Call | ast.BinOp)]
    return [node for node in nodes if not any(isinstance(child, ast.Compare) for child in ast.walk(node))]


def _values(code: str, encoder: Encoder, rows: EncodedRows) -> np.ndarray | None:
    """The values of some code at the fitted rows, or None if they are not one number for each."""
    if code in rows.X:
        return rows.X[code].to_numpy()
    frame = encoder.training.frame
    try:
        values = frame[[code]] if code in frame else encoder.reader.evaluate(f"0 + I({code})", encoder.training)
        numbers = floats(values.loc[rows.positions], code)
    except FitError, KeyError:  # Text, or a part that has no meaning alone.
        return None
    return numbers[:, 0] if numbers.shape[1] == 1 else None


def _up_to_a_shift(table: np.ndarray, values: np.ndarray | None) -> np.ndarray | None:
    """The coefficients that give `values` from the columns, up to a shift; None if there are none."""
    if values is None:
        return None
    both = np.column_stack([table, values])
    both = both[np.isfinite(both).all(1)]
    both -= np.median(both, axis=0)
    coefficients = combination(np.column_stack([both[:, :-1], np.ones(len(both))]), both[:, -1])
    return None if coefficients is None else coefficients[:-1]
