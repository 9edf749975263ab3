"""Reading a formula's code: which names it uses and how, and what in it is ambiguous."""

import ast
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

from ..numerics.status import FitError
from .libraries import formulaic

_COMPARISONS = {"isin", "between", "eq", "ne", "lt", "le", "gt", "ge"}
_TESTS_FOR_GAPS = {"isna", "notna", "isnull", "notnull", "isnan"}
_TESTS = _COMPARISONS | _TESTS_FOR_GAPS | {"contains", "startswith", "endswith"}
_LAGS = "lag", "shift"
_FILLS = {"fillna", "ffill", "bfill", "interpolate", "combine_first", "nan_to_num"}
_SUMMARIES = {"mean", "median", "std", "var", "min", "max", "sum", "quantile", "percentile", "rank", "cumsum"}


class _Quotes(ast.NodeTransformer):
    """Turns placeholders and `Q("name")` into names in backticks, which `ast.unparse` prints as they are."""

    def __init__(self, names: dict[str, str]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self.names.get(node.id, node.id), node.ctx)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _called(node) == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            return ast.Name(f"`{node.args[0].value!s}`", ast.Load())
        return self.generic_visit(node)


def tree(factor: Any) -> ast.AST:
    """The syntax tree of one of formulaic's factors."""
    if factor.eval_method.value == "lookup":
        return ast.Name(f"`{factor.expr}`", ast.Load())
    code, names = factor.expr, dict[str, str]()
    for index, name in enumerate(re.findall(r"`[^`]*`", code)):
        names[f"_quoted{index}_"] = name
        code = code.replace(name, f"_quoted{index}_")
    return _Quotes(names).visit(ast.parse(code.strip(), mode="eval").body)


def _called(node: ast.AST) -> str | None:
    """The name of the function or method, if the node is a call."""
    function = node.func if isinstance(node, ast.Call) else None
    return function.id if isinstance(function, ast.Name) else getattr(function, "attr", None)


def _direct(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id.strip("`") for node in nodes if isinstance(node, ast.Name)}


def _operands(node: ast.AST, skipping: tuple[str, ...]) -> Iterator[ast.AST]:
    if _called(node) not in skipping:
        yield node
        for child in ast.iter_child_nodes(node):
            if not (isinstance(child, ast.Name) and child is getattr(node, "func", None)):
                yield from _operands(child, skipping)


def names_in(node: ast.AST, *, skipping: tuple[str, ...] = ()) -> set[str]:
    """The names that some code reads as values, outside the calls that are to be skipped."""
    bound = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
    bound |= {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    return _direct(_operands(node, skipping)) - bound


class Usage(NamedTuple):
    """The names in one side of a formula, by how they are used."""

    names: set[str]
    bare: set[str]  # As a factor of their own.
    arithmetic: set[str]  # Bare, or next to an arithmetic sign.
    levelled: set[str]  # Bare, compared, or in C() without levels=. There a spelling decides a level.
    only_in_c: set[str]
    logical: set[str]  # In a factor that has &, |, ^ or ~.
    own_row: set[str]  # Neither lagged nor filled in, so that a missing value makes its row incomplete.
    lagged: set[str]  # Inside lag() or shift().


def _trees(side: Any) -> list[ast.AST]:
    return [tree(factor) for term in side for factor in term.factors]


def _filled_in(factor: ast.AST) -> set[str]:
    """The names whose missing values a factor fills in, or tests for."""
    calls = (node for node in ast.walk(factor) if _called(node) in _FILLS | _TESTS_FOR_GAPS)
    return {name for call in calls for name in names_in(call)}


def usage(side: Any) -> Usage:
    trees = _trees(side)
    nodes = [node for root in trees for node in ast.walk(root)]

    def among(roots: Iterable[ast.AST], *skipping: str) -> set[str]:
        return {name for root in roots for name in names_in(root, skipping=skipping)}

    def operands(kind: type) -> set[str]:
        return _direct(child for node in nodes if isinstance(node, kind) for child in ast.iter_child_nodes(node))

    factors = [node for node in nodes if isinstance(node, ast.Call) and _called(node) == "C"]
    unlisted = [call for call in factors if all(option.arg != "levels" for option in call.keywords)]
    in_c = [argument for call in factors for argument in call.args[:1]]
    logic = ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert
    bare = _direct(trees)
    return Usage(
        names=among(trees),
        bare=bare,
        arithmetic=bare | operands(ast.BinOp),
        levelled=bare | operands(ast.Compare) | _direct(argument for call in unlisted for argument in call.args[:1]),
        only_in_c=_direct(in_c) - _direct(node for node in nodes if node not in in_c),
        logical=among(root for root in trees if any(isinstance(node, logic) for node in ast.walk(root))),
        own_row={name for root in trees for name in names_in(root, skipping=_LAGS) - _filled_in(root)},
        lagged=among(node for node in nodes if _called(node) in _LAGS),
    )


def _compared(node: Any) -> list[ast.AST]:
    """The operands, if the node is a comparison."""
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    is_method = _called(node) in _COMPARISONS and isinstance(node.func, ast.Attribute)
    return [node.func.value, *node.args] if is_method else []


def compared_lags(side: Any, stateful: set[str]) -> set[str]:
    """The code of what is compared and may be missing for want of a value to lag or fill in, unless that is tested."""

    def calls(node: ast.AST, names: Container[str]) -> list[ast.AST]:
        return [part for part in ast.walk(node) if _called(part) in names]

    found = []
    for root in (root for root in _trees(side) if not calls(root, _TESTS_FOR_GAPS)):
        for operand in (operand for node in ast.walk(root) for operand in _compared(node)):
            if calls(operand, stateful):  # Apart from its term, a transform would lack its state.
                found += calls(operand, _LAGS)
            elif calls(operand, (*_LAGS, "diff", "pct_change", "rolling", *_FILLS)):
                found.append(operand)
    return set(map(ast.unparse, found))


def refuse_ambiguous_operators(side: Any, flags: set[str]) -> None:
    """Python's ^ on numbers and + on truth values are not R's. `flags` are the columns of truth values."""

    def is_logical(node: ast.AST) -> bool:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor | ast.Mult):
            return is_logical(node.left) and is_logical(node.right)
        if isinstance(node, ast.UnaryOp):
            return is_logical(node.operand)
        return isinstance(node, ast.Compare) or _called(node) in _TESTS or bool(_direct([node]) & flags)

    for node in (node for root in _trees(side) for node in ast.walk(root) if isinstance(node, ast.BinOp)):
        logical = is_logical(node.left) and is_logical(node.right)
        if isinstance(node.op, ast.BitXor) and not logical:
            raise FitError(f"In Python, {ast.unparse(node)} is an exclusive or. For a power, write ** in place of ^.")
        if isinstance(node.op, ast.Add) and logical:
            raise FitError(
                f"In Python, {ast.unparse(node)} is a logical or. Write | for that, or 1 * (a) + (b) to add."
            )


def summarises(term: Any, columns: set[str]) -> bool:
    """Whether a term calls a method such as mean() on a whole column."""
    calls = [node for root in _trees([term]) for node in ast.walk(root) if isinstance(node, ast.Call)]
    methods = [call for call in calls if isinstance(call.func, ast.Attribute) and call.func.attr in _SUMMARIES]
    whole = [call for call in methods if all(option.arg != "axis" for option in call.keywords)]
    # A rolling window looks back over its neighbours only, as a lag does.
    return any(names_in(call, skipping=("rolling",)) & columns for call in whole)


def name_tokens(formula: str) -> set[str]:
    """The names outside Python code, and the dot that stands for all other columns."""
    tokens = formulaic.parser.algos.tokenize(formula)
    return {token.token for token in tokens if token.kind.value == "name" or token.token == "."}


def refuse_term_powers(formula: str) -> None:
    """Outside I(), a power expands interactions, and so does nothing to a single term."""
    tokens = list(formulaic.parser.algos.tokenize(formula))
    for index, operator in enumerate(tokens[1:], 1):
        bracketed = index >= 3 and (tokens[index - 3].token, tokens[index - 1].token) == ("(", ")")
        base = tokens[index - 1 - bracketed]
        if operator.token in ("^", "**") and base.kind.value in ("name", "python") and base.token != ".":
            raise FitError(f"In a formula, {base}{operator}2 is just {base}. For a power, write I({base}**2).")
