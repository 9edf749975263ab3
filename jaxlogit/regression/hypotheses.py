"""From hypotheses in words, such as "race" or "k5 = k618", to a linear restriction on the coefficients.

A coefficient's name can be any text, such as `C(race)[T.white]`. So to read an equation, each name in it is first
replaced by the placeholder `_[j]`, where j is the coefficient's index, and Python's parser reads what results.

With k coefficients, a linear expression is held as a vector (k + 1,): its multiple of each coefficient, and then its
constant. The helpers raise `SyntaxError` for whatever they cannot read, and `restriction_of` explains it to the user.
"""

import ast
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ..host.cells import listing
from ..inference.wald import Restriction
from ..numerics.status import FitError


def restriction_of(hypotheses: Sequence[str], names: list[str], terms: Mapping[str, list[str]]) -> Restriction:
    """Return the restriction that all the hypotheses hold together.

    Args:
        hypotheses: Each is a linear equation, or the name of a term or a coefficient, which is then zero.
        names: The names of the coefficients, in order.
        terms: The names of each term's coefficients, by the term's name.
    """
    coefficients_by_name = {name: [name] for name in names} | dict(terms)
    expressions: list[np.ndarray] = []  # The hypotheses say that each of these is zero.
    for text in map(str, hypotheses or ["nothing"]):  # With no hypothesis, the message below ends in "not nothing".
        try:
            if meant := _name_meant_by(text, coefficients_by_name):
                expressions += [_coefficient(names.index(name), len(names)) for name in coefficients_by_name[meant]]
            else:
                expressions += _parse_equations(text, names)
        except SyntaxError:
            choices = listing([name for name in coefficients_by_name if name != "1"], most=30)
            raise FitError(
                f"Name one or more of {choices}; or give a linear equation in the coefficients, such as "
                f"'2 * {names[-1]} = 1'; not {text}."
            ) from None
    table = np.array(expressions)
    return Restriction(table[:, :-1], -table[:, -1])


def _pattern_for(name: str) -> str:
    """Return a regular expression for a name with any spacing and either kind of quotes.

    formulaic rewrites both in a formula's code, so a name may differ in them from what the user typed.
    """
    tokens = re.findall(r"[\w.]+|\S", name)
    return r"\s*".join("['\"]" if token in "'\"" else re.escape(token) for token in tokens)


def _name_meant_by(text: str, known: Collection[str]) -> str | None:
    """Return the known name that a text spells, if any. The factors of an interaction may come in any order."""
    if text in known:
        return text
    typed_factors = [part.strip() for part in text.replace("`", "").split(":")]

    def was_typed(factor: str) -> bool:
        return any(re.fullmatch(_pattern_for(factor), typed) for typed in typed_factors)

    for name in known:
        factors = name.replace("`", "").split(":")
        if len(factors) == len(typed_factors) and all(map(was_typed, factors)):
            return name
    return None


def _parse_equations(text: str, names: list[str]) -> list[np.ndarray]:
    """Return the linear expressions that are zero if the text holds. It may be like "a = b = 0, 2 * c = 1"."""
    longest_first = sorted(names, key=len, reverse=True)  # So that `a:b` is not taken for `a`.
    any_name = "|".join(map(_pattern_for, longest_first))
    whole_name = rf"(?<![\w.])(`?)(?P<name>{any_name})\1(?![\w.])"  # It may stand in backticks.

    def placeholder(match: re.Match[str]) -> str:
        name = _name_meant_by(match["name"], names) or match["name"]
        return f"_[{names.index(name)}]"

    code = re.sub(whole_name, placeholder, text)
    expressions = []
    for equation in code.split(","):
        trees = (ast.parse(side.strip(), mode="eval").body for side in re.split("==?", equation))
        first_side, *other_sides = (_linear_expression(tree, len(names)) for tree in trees)
        if not other_sides:
            raise SyntaxError
        expressions += [side - first_side for side in other_sides]
    return expressions


def _coefficient(index: int, count: int) -> np.ndarray:
    """Return the linear expression that is just one of `count` coefficients."""
    return np.eye(count + 1)[index]


def _is_constant(expression: np.ndarray) -> bool:
    return not expression[:-1].any()


def _linear_expression(node: ast.AST, count: int) -> np.ndarray:
    """Evaluate a syntax tree as a linear expression in `count` coefficients, or raise `SyntaxError` if it is none."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.append(np.zeros(count), number)
        case ast.Subscript(value=ast.Name(id="_"), slice=ast.Constant(value=int() as index)) if index < count:
            return _coefficient(index, count)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _linear_expression(operand, count)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_linear_expression(operand, count)
        case ast.BinOp(op=operator):
            left = _linear_expression(node.left, count)
            right = _linear_expression(node.right, count)
            match operator:
                case ast.Add():
                    return left + right
                case ast.Sub():
                    return left - right
                case ast.Mult() if _is_constant(left):
                    return right * left[-1]
                case ast.Mult() if _is_constant(right):
                    return left * right[-1]
                case ast.Div() if _is_constant(right) and right[-1] != 0:
                    return left / right[-1]
    raise SyntaxError
