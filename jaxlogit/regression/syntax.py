"""Reading a formula's code without running it: which names it uses and how, and what in it is ambiguous.

The words are formulaic's. A formula has two *sides*, a side is a sum of *terms*, and a term is a product of *factors*.
A factor in this sense is a column's name or a piece of Python code such as `log(x)`, and need not be categorical. This
file parses each factor into a Python syntax tree and inspects that. In the trees, a column's name may stand in
backticks, since it need not be a Python identifier.
"""

import ast
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

from ..numerics.status import FitError
from .libraries import formulaic

# The names of functions and methods, mostly of pandas and NumPy, by what they do.
_COMPARISONS = {"isin", "between", "eq", "ne", "lt", "le", "gt", "ge"}
_TESTS_FOR_MISSING = {"isna", "notna", "isnull", "notnull", "isnan"}
_RETURNING_TRUTH_VALUES = _COMPARISONS | _TESTS_FOR_MISSING | {"contains", "startswith", "endswith"}
_LAGS = ("lag", "shift")
_FILLS = {"fillna", "ffill", "bfill", "interpolate", "combine_first", "nan_to_num"}
_NEEDING_OTHER_ROWS = {*_LAGS, "diff", "pct_change", "rolling", *_FILLS}
_SUMMARIES = {"mean", "median", "std", "var", "min", "max", "sum", "quantile", "percentile", "rank", "cumsum"}

_LOGICAL_OPERATORS = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert)


# Syntax trees, and the names in them.


class _BacktickNames(ast.NodeTransformer):
    """Turns placeholders and `Q("name")` into names in backticks, which `ast.unparse` prints as they are."""

    def __init__(self, name_by_placeholder: dict[str, str]) -> None:
        self.name_by_placeholder = name_by_placeholder

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self.name_by_placeholder.get(node.id, node.id), node.ctx)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _called_name(node) == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            return ast.Name(f"`{node.args[0].value!s}`", ast.Load())
        return self.generic_visit(node)


def parse_factor(factor: Any) -> ast.AST:
    """Return the syntax tree of one of formulaic's factors."""
    if factor.eval_method.value == "lookup":  # It is just a column's name.
        return ast.Name(f"`{factor.expr}`", ast.Load())
    # Python cannot parse backticks, so a placeholder stands in for each such name meanwhile.
    code = factor.expr
    name_by_placeholder: dict[str, str] = {}
    for index, name in enumerate(re.findall(r"`[^`]*`", factor.expr)):
        placeholder = f"_quoted{index}_"
        name_by_placeholder[placeholder] = name
        code = code.replace(name, placeholder)
    tree = ast.parse(code.strip(), mode="eval").body
    return _BacktickNames(name_by_placeholder).visit(tree)


def _factor_trees(terms: Any) -> list[ast.AST]:
    return [parse_factor(factor) for term in terms for factor in term.factors]


def _all_nodes(trees: Iterable[ast.AST]) -> list[ast.AST]:
    return [node for tree in trees for node in ast.walk(tree)]


def _called_name(node: ast.AST) -> str | None:
    """Return the name of the function or method if the node is a call, and otherwise None."""
    if not isinstance(node, ast.Call):
        return None
    return node.func.id if isinstance(node.func, ast.Name) else getattr(node.func, "attr", None)


def _calls_to(names: Container[str], tree: ast.AST) -> list[ast.AST]:
    """Return the calls in a tree to any function or method with one of these names."""
    return [node for node in ast.walk(tree) if _called_name(node) in names]


def _has_keyword(call: ast.Call, keyword: str) -> bool:
    return any(option.arg == keyword for option in call.keywords)


def _plain_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names among these very nodes, without backticks. It does not look inside the other nodes."""
    return {node.id.strip("`") for node in nodes if isinstance(node, ast.Name)}


def _value_nodes(node: ast.AST, skipping: tuple[str, ...]) -> Iterator[ast.AST]:
    """Walk a tree, but leave out the names of called functions, and whole calls to those in `skipping`."""
    if _called_name(node) in skipping:
        return
    yield node
    for child in ast.iter_child_nodes(node):
        is_function_name = isinstance(child, ast.Name) and child is getattr(node, "func", None)
        if not is_function_name:
            yield from _value_nodes(child, skipping)


def names_in(tree: ast.AST, *, skipping: tuple[str, ...] = ()) -> set[str]:
    """Return the names that some code reads as values, outside any calls to the functions in `skipping`.

    Names that the code binds itself, in a lambda or a comprehension, do not count.
    """
    nodes = list(ast.walk(tree))
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return _plain_names(_value_nodes(tree, skipping)) - parameters - assigned


# How a formula uses each name.


class Usage(NamedTuple):
    """The names in some terms of a formula, by how they are used. A name can be in several of the sets.

    Attributes:
        names: All names that are read as values.
        bare: Those that are a factor by themselves, as in `y ~ x`.
        arithmetic: Those that are bare, or stand next to a binary operator such as + or *.
        spelling_matters: Those that are bare, compared, or in a `C()` without `levels=`. There another spelling of a
            text makes another level.
        only_in_c: Those that appear only as the first argument of `C()`, and so are categorical whatever they hold.
        logical: Those in a factor that has &, |, ^ or ~.
        needed_in_own_row: Those that some factor uses without lagging them, filling them in or testing for missing
            values. A missing value in such a column makes its row incomplete.
        lagged: Those inside `lag()` or `shift()`.
    """

    names: set[str]
    bare: set[str]
    arithmetic: set[str]
    spelling_matters: set[str]
    only_in_c: set[str]
    logical: set[str]
    needed_in_own_row: set[str]
    lagged: set[str]


def usage(terms: Any) -> Usage:
    """Find how each name is used in one side of a formula, or in any list of its terms."""
    trees = _factor_trees(terms)
    nodes = _all_nodes(trees)

    def operands_of(operation: type) -> set[str]:
        operations = (node for node in nodes if isinstance(node, operation))
        return _plain_names(child for node in operations for child in ast.iter_child_nodes(node))

    c_calls = [node for node in nodes if isinstance(node, ast.Call) and _called_name(node) == "C" and node.args]
    in_c = [call.args[0] for call in c_calls]
    in_c_without_levels = [call.args[0] for call in c_calls if not _has_keyword(call, "levels")]
    outside_c = [node for node in nodes if node not in in_c]
    with_logic = [tree for tree in trees if any(isinstance(node, _LOGICAL_OPERATORS) for node in ast.walk(tree))]
    lag_calls = [node for node in nodes if _called_name(node) in _LAGS]
    bare = _plain_names(trees)
    return Usage(
        names=_names_in_any(trees),
        bare=bare,
        arithmetic=bare | operands_of(ast.BinOp),
        spelling_matters=bare | operands_of(ast.Compare) | _plain_names(in_c_without_levels),
        only_in_c=_plain_names(in_c) - _plain_names(outside_c),
        logical=_names_in_any(with_logic),
        needed_in_own_row={name for tree in trees for name in _needed_in_own_row(tree)},
        lagged=_names_in_any(lag_calls),
    )


def _names_in_any(trees: Iterable[ast.AST]) -> set[str]:
    return {name for tree in trees for name in names_in(tree)}


def _needed_in_own_row(factor: ast.AST) -> set[str]:
    """Return the names that a factor uses outside lags, less those whose missing values it fills in or tests for."""
    handling_missing = _calls_to(_FILLS | _TESTS_FOR_MISSING, factor)
    return names_in(factor, skipping=_LAGS) - _names_in_any(handling_missing)


def compared_lags(side: Any, stateful: set[str]) -> set[str]:
    """Find the expressions in comparisons that may have no value, for want of another row to lag or fill in from.

    In `lag(x) > 0` the first row has no lag, but the comparison is just false there, which hides the missing value. So
    the caller evaluates these expressions by themselves to find such rows. A factor that tests for missing values is
    trusted to handle them.

    Args:
        side: One side of a formula.
        stateful: The names of the transforms that learn from the training data, such as `scale`.

    Returns:
        The code of each such expression.
    """
    trees = [tree for tree in _factor_trees(side) if not _calls_to(_TESTS_FOR_MISSING, tree)]
    operands = [operand for node in _all_nodes(trees) for operand in _comparison_operands(node)]
    found = []
    for operand in operands:
        if _calls_to(stateful, operand):
            # Outside its term, a transform would lack what it has learned. So only the lags inside it are taken.
            found += _calls_to(_LAGS, operand)
        elif _calls_to(_NEEDING_OTHER_ROWS, operand):
            found.append(operand)
    return set(map(ast.unparse, found))


def _comparison_operands(node: Any) -> list[ast.AST]:
    """Return the operands of a comparison such as `a > b` or `a.gt(b)`. Any other node has none."""
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if _called_name(node) in _COMPARISONS and isinstance(node.func, ast.Attribute):
        return [node.func.value, *node.args]
    return []


def summarises_a_column(term: Any, columns: set[str]) -> bool:
    """Return whether a term calls a method such as `mean()` over all rows of one of these columns."""
    for node in _all_nodes(_factor_trees([term])):
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
            continue
        # With axis=, the summary is taken to run along each row.
        is_summary = node.func.attr in _SUMMARIES and not _has_keyword(node, "axis")
        # A rolling window looks back over its neighbours only, as a lag does.
        if is_summary and names_in(node, skipping=("rolling",)) & columns:
            return True
    return False


def name_tokens(formula: str) -> set[str]:
    """Return a formula's names outside Python code, and the dot that stands for all other columns if it has one."""
    tokens = formulaic.parser.algos.tokenize(formula)
    return {token.token for token in tokens if token.kind.value == "name" or token.token == "."}


# Code that runs, but does not do what a user of R would expect.


def refuse_ambiguous_operators(side: Any, flags: set[str]) -> None:
    """Raise for ^ on numbers and for + on truth values, which in Python are not R's power and sum.

    `flags` names the columns that hold truth values.
    """

    def is_logical(node: ast.AST) -> bool:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor | ast.Mult):
            return is_logical(node.left) and is_logical(node.right)
        if isinstance(node, ast.UnaryOp):
            return is_logical(node.operand)
        is_flag = bool(_plain_names([node]) & flags)
        return is_flag or isinstance(node, ast.Compare) or _called_name(node) in _RETURNING_TRUTH_VALUES

    for node in _all_nodes(_factor_trees(side)):
        if not isinstance(node, ast.BinOp):
            continue
        both_logical = is_logical(node.left) and is_logical(node.right)
        if isinstance(node.op, ast.BitXor) and not both_logical:
            raise FitError(f"In Python, {ast.unparse(node)} is an exclusive or. For a power, write ** in place of ^.")
        if isinstance(node.op, ast.Add) and both_logical:
            raise FitError(
                f"In Python, {ast.unparse(node)} is a logical or. Write | for that, or 1 * (a) + (b) to add."
            )


def refuse_term_powers(formula: str) -> None:
    """Raise for `x^2` or `(x)**2` outside `I()`. There a power expands interactions, so it leaves one term as it is."""
    tokens = list(formulaic.parser.algos.tokenize(formula))
    for index, operator in enumerate(tokens[1:], 1):
        one_token_in_brackets = index >= 3 and (tokens[index - 3].token, tokens[index - 1].token) == ("(", ")")
        base = tokens[index - 2] if one_token_in_brackets else tokens[index - 1]
        if operator.token in ("^", "**") and base.kind.value in ("name", "python") and base.token != ".":
            raise FitError(f"In a formula, {base}{operator}2 is just {base}. For a power, write I({base}**2).")
