"""From the names of terms, and equations such as "k5 = k618", to a restriction on the coefficients."""

import ast
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ..host.cells import listing
from ..inference.wald import Restriction
from ..numerics.status import FitError


def _linear(node: ast.AST, size: int) -> np.ndarray:
    """An expression's factor on each of `size` coefficients, followed by its constant."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.append(np.zeros(size), number)
        case ast.Subscript(value=ast.Name(id="_"), slice=ast.Constant(value=int() as index)) if index < size:
            return np.eye(size + 1)[index]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _linear(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(op=operator):
            left, right = _linear(node.left, size), _linear(node.right, size)
            if isinstance(operator, ast.Add | ast.Sub):
                return left + right if isinstance(operator, ast.Add) else left - right
            if isinstance(operator, ast.Mult) and not (left[:-1].any() and right[:-1].any()):
                return left * right[-1] if left[:-1].any() else right * left[-1]
            if isinstance(operator, ast.Div) and right[-1] and not right[:-1].any():
                return left / right[-1]
    raise SyntaxError


def _spellings(name: str) -> str:
    """A pattern for a name with any spacing and either kind of quotes. formulaic rewrites both in a formula's code."""
    tokens = re.findall(r"[\w.]+|\S", name)
    return r"\s*".join("['\"]" if token in "'\"" else re.escape(token) for token in tokens)


def _meant(text: str, known: Collection[str]) -> str | None:
    """The known name that a text spells, if any. The factors of an interaction may come in any order."""
    if text in known:
        return text
    for name in known:
        factors, typed = name.split(":"), text.replace("`", "").split(":")
        spelled = [
            any(re.fullmatch(_spellings(own.replace("`", "")), part.strip()) for part in typed) for own in factors
        ]
        if len(factors) == len(typed) and all(spelled):
            return name
    return None


def _equations(text: str, names: list[str]) -> list[np.ndarray]:
    """Each is a `_linear` expression that is zero."""
    longest_first = sorted(names, key=len, reverse=True)
    pattern = rf"(?<![\w.])(`?)({'|'.join(map(_spellings, longest_first))})\1(?![\w.])"

    def placeholder(found: re.Match[str]) -> str:
        return f"_[{names.index(_meant(found[2], names) or found[2])}]"

    code = re.sub(pattern, placeholder, text)
    rows = []
    for equation in code.split(","):
        sides = [_linear(ast.parse(side.strip(), mode="eval").body, len(names)) for side in re.split("==?", equation)]
        if len(sides) == 1:
            raise SyntaxError
        rows += [side - sides[0] for side in sides[1:]]
    return rows


def restriction_of(hypotheses: Sequence[str], names: list[str], terms: Mapping[str, list[str]]) -> Restriction:
    """A hypothesis is an equation, or the name of a term or a coefficient, which is then zero."""
    known, rows = {name: [name] for name in names} | dict(terms), list[np.ndarray]()
    for text in map(str, hypotheses or ["nothing"]):
        try:
            if meant := _meant(text, known):
                rows += [np.eye(len(names) + 1)[names.index(name)] for name in known[meant]]
            else:
                rows += _equations(text, names)
        except SyntaxError:
            choices = listing([name for name in known if name != "1"], most=30)
            raise FitError(
                f"Name one or more of {choices}; or give a linear equation in the coefficients, such as "
                f"'2 * {names[-1]} = 1'; not {text}."
            ) from None
    table = np.array(rows)
    return Restriction(table[:, :-1], -table[:, -1])
