"""The variables behind a formula's columns, which leverage rules measure in place of powers, bases and products.

A leverage rule looks for rows that are far from the others. The columns of `age + I(age**2)` lie on a curve, so a
distance in both would make ordinary ages look extreme. The rule measures `age` alone instead. It sees only the design,
so each variable must be a linear combination of the design's columns, and this file finds those combinations.
"""

import ast
from typing import NamedTuple

import numpy as np

from ..host.cells import floats
from ..inference.wald import exact_combination
from ..numerics.status import FitError
from .encoding import EncodedRows, Encoder
from .libraries import pd
from .syntax import names_in


class Variables(NamedTuple):
    """The variables that a leverage rule measures, in terms of a design X with p columns.

    Attributes:
        names: The code of each variable, such as "age" or "log(dose)".
        matrix: Up to a shift, variable j is `X @ matrix[:, j]`. Columns of zeros pad the matrix to (p, p).
    """

    names: list[str]
    matrix: np.ndarray


class _Candidate(NamedTuple):
    """Something that might be measured: its code, and the names of the frame's columns that it is computed from."""

    code: str
    sources: set[str]


def underlying_variables(encoder: Encoder, rows: EncodedRows) -> Variables | None:
    """Find each numeric variable once, in the plainest form that the design's columns span.

    That is `age` for `bs(age)` or `age + I(age**2)`, and `log(dose)` for `poly(log(dose), 2)`. So equivalent
    formulas agree.

    Args:
        encoder: The formula's encoder.
        rows: The fitted rows, without the intercept's column.

    Returns:
        The variables, or None if the design holds only the frame's own columns and dummies, and so can serve as it is.
    """
    frame = encoder.training.frame
    design = rows.X.to_numpy()
    derived_columns = design[:, [name not in frame for name in rows.X]]
    if ((derived_columns == 0) | (derived_columns == 1)).all():
        return None

    width = design.shape[1]
    matrix = np.zeros((width, width))
    chosen: dict[str, set[str]] = {}  # The sources of each variable, by its code.
    for code, sources in _candidates(encoder, frame):
        # Some of the frame's columns give at most as many variables. After x and z, x * z adds none.
        from_same_sources = sum(other <= sources for other in chosen.values())
        if from_same_sources >= len(sources) or len(chosen) == width:
            continue
        values = _evaluate(code, encoder, rows)
        coefficients = None if values is None else _combination_up_to_a_shift(design, values)
        if coefficients is not None:
            matrix[:, len(chosen)] = coefficients
            chosen[code] = sources
    return Variables(list(chosen), matrix)


def _candidates(encoder: Encoder, frame: pd.DataFrame) -> list[_Candidate]:
    """List what might be measured, plainest first.

    The frame's own columns come first. The expressions inside the formula's factors follow, those with the fewest
    sources and the shortest code first. The design's columns are the last resort.
    """
    sources_of_expression: dict[str, set[str]] = {}
    sources_of_design_column: dict[str, set[str]] = {}
    for term in encoder.numeric_terms:
        term_sources: set[str] = set()
        for factor in term.factors:
            names = names_in(factor).intersection(frame)
            for name in names:
                sources_of_expression[name] = {name}
            for expression in _subexpressions(factor):
                sources_of_expression[ast.unparse(expression)] = names_in(expression).intersection(frame)
            term_sources |= names or names_in(factor)  # A factor without a column takes its values from the context.
        sources_of_design_column |= dict.fromkeys(term.columns, term_sources)

    def complexity(candidate: _Candidate) -> tuple[bool, int, int, str]:
        return candidate.code not in frame, len(candidate.sources), len(candidate.code), candidate.code

    expressions = sorted(map(_Candidate._make, sources_of_expression.items()), key=complexity)
    design_columns = sorted(map(_Candidate._make, sources_of_design_column.items()))
    return expressions + design_columns


def _subexpressions(factor: ast.AST) -> list[ast.AST]:
    """Return the calls and the arithmetic in a factor, except any with a comparison, which measures no variable."""
    nodes = [node for node in ast.walk(factor) if isinstance(node, ast.Call | ast.BinOp)]
    return [node for node in nodes if not any(isinstance(child, ast.Compare) for child in ast.walk(node))]


def _evaluate(code: str, encoder: Encoder, rows: EncodedRows) -> np.ndarray | None:
    """Return the values (n,) of some code at the fitted rows, or None if they are not one number for each."""
    if code in rows.X:
        return rows.X[code].to_numpy()
    frame = encoder.training.frame
    try:
        values = frame[[code]] if code in frame else encoder.reader.evaluate(f"0 + I({code})", encoder.training)
        numbers = floats(values.loc[rows.positions], code)
    except FitError, KeyError:  # It gives text, or has no meaning outside its factor.
        return None
    return numbers[:, 0] if numbers.shape[1] == 1 else None


def _combination_up_to_a_shift(design: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return coefficients (p,) for which `design @ coefficients` is `values` plus a constant, or None if none do."""
    table = np.column_stack([design, values])
    table = table[np.isfinite(table).all(1)]
    table -= np.median(table, axis=0)
    design_and_constant = np.column_stack([table[:, :-1], np.ones(len(table))])
    coefficients = exact_combination(design_and_constant, table[:, -1])
    return None if coefficients is None else coefficients[:-1]
