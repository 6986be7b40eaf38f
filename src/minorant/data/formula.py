"""Model formulas, as plain data that can only do arithmetic on columns.

formulaic parses a formula and expands its terms, but never evaluates one: it would hand the text
to Python, and formulas are read from model files.
"""

import ast
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from minorant.params.trees import Array

# ("column", name), ("number", value), or the name of a function and then its arguments.
Expression: TypeAlias = tuple[Any, ...]

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.USub: "negative",
}
_ELEMENTARY = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
_UFUNCS = {name: getattr(np, name) for name in (*_OPERATORS.values(), *_ELEMENTARY)}
_INNER = (*_ELEMENTARY, "I", "center", "scale")
_OUTER = ("C", "offset")  # these must be a whole factor
_QUOTED = re.compile(r"`([^`]*)`")
_CODED = re.compile(r"f(\d+)(?:\[(?:T\.)?(\d+)\])?")  # as formulaic names a design's columns
_MAX_LENGTH, _MAX_EXPANSION = 10_000, 20_000


@dataclass(frozen=True)
class Formula:
    """Each of the `terms` is the product of some factors, by label. The intercept has none."""

    factors: dict[str, Expression]
    terms: tuple[tuple[str, ...], ...]
    response: Expression = ()
    offset: Expression = ("number", 0.0)


def columns_in(*expressions: Expression) -> list[Hashable]:
    found: list[Hashable] = []
    for kind, *arguments in expressions:
        if kind != "number":
            found += arguments if kind == "column" else columns_in(*arguments)
    return list(dict.fromkeys(found))


def evaluate(expression: Expression, cells_of: Callable[[Hashable], Array]) -> Any:
    kind, *arguments = expression
    if kind in ("column", "number"):
        return cells_of(arguments[0]) if kind == "column" else arguments[0]
    if kind not in _UFUNCS:
        raise ValueError(f"{kind}() needs the data of a fit: write its constants into the formula")
    with np.errstate(all="ignore"):
        return _UFUNCS[kind](*(evaluate(argument, cells_of) for argument in arguments))


@lru_cache(maxsize=64)
def parse(text: str) -> Formula:
    """The formula "response ~ terms"."""
    from formulaic.errors import FormulaicError

    try:
        if len(text) > _MAX_LENGTH:
            raise ValueError(f"it has more than {_MAX_LENGTH:,} characters")
        return _parse(text)
    except (FormulaicError, SyntaxError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
    except (RecursionError, MemoryError):  # Python's parser gives either
        cause = "it is nested too deeply"
    raise ValueError(f"the formula {text[:200]!r} cannot be used: {cause}")


def _parse(text: str) -> Formula:
    import formulaic
    from formulaic.parser import DefaultFormulaParser

    # Python would read R's power sign as "exclusive or".
    text = re.sub(r"`[^`]*`|\^", lambda found: "**" if found[0] == "^" else found[0], text)
    tree: Any = DefaultFormulaParser().get_ast(text)
    if getattr(getattr(tree, "operator", None), "symbol", "") != "~" or len(tree.args) != 2:
        raise ValueError("it must have the form 'response ~ predictors'")
    for side in tree.args:
        _checked_size(side)
    parsed: Any = formulaic.Formula(text)
    if [len(term.factors) for term in parsed.lhs] != [1]:
        raise ValueError("it must have one response")
    factors: dict[str, Expression] = {}
    terms, offset = [], Formula.offset
    for term in parsed.rhs:
        own = {factor.expr: _factor(factor) for factor in term.factors if not _is_one(factor)}
        if offsets := [found[1] for found in own.values() if found[0] == "offset"]:
            if len(own) > 1:
                raise ValueError("an offset cannot be part of an interaction")
            offset = ("add", offset, offsets[0])
        else:
            factors |= own
            terms.append(tuple(own))
    response = _factor(parsed.lhs[0].factors[0])
    if not terms:
        raise ValueError("it has no term with a coefficient")
    if response[0] in _OUTER or not columns_in(response):
        raise ValueError("the response must be a column, or arithmetic on columns")
    return Formula(factors, tuple(terms), response, offset)


def _checked_size(node: Any) -> int:
    """A bound on the terms that a node of formulaic's syntax tree expands to."""
    if not hasattr(node, "operator"):
        if node.kind.name == "PYTHON":
            _translate(node.token)
        return 1
    symbol, sizes = node.operator.symbol, [_checked_size(argument) for argument in node.args]
    if symbol in ("~", "|", "."):
        raise ValueError(f"{symbol!r} is not supported here: list the terms, joined by +")
    if symbol == "**":
        if sizes[0] == 1:
            raise ValueError("a power of one term is that term; for a square, write I(x**2)")
        size = sizes[0] ** min(int(str(node.args[1])), 64)
    else:
        size = sum(sizes) * (symbol != ":") + sizes[0] * sizes[-1] * (symbol in ("*", ":"))
    if size > _MAX_EXPANSION:
        raise ValueError("it expands to too many terms")
    return size


def _is_one(factor: Any) -> bool:
    return bool(factor.eval_method.name == "LITERAL" and factor.expr == "1")


def _factor(factor: Any) -> Expression:
    is_name = factor.eval_method.name == "LOOKUP"
    return ("column", factor.expr) if is_name else _translate(factor.expr)


def _translate(code: str) -> Expression:
    """From Python's syntax, of which it refuses all but a little."""
    quoted: dict[str, str] = {}

    def stand_in(found: re.Match[str]) -> str:
        quoted[name := f"_quoted_{len(quoted)}_"] = found[1]
        return name

    def translated(node: ast.expr, functions: tuple[str, ...] = _INNER) -> Expression:
        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
                return "number", float(number)
            case ast.Name() | ast.Attribute() if re.fullmatch(r"[\w.]+", name := ast.unparse(node)):
                return "column", quoted.get(name, name)
            case ast.UnaryOp(op=ast.USub() as op, operand=operand):
                return _OPERATORS[type(op)], translated(operand)
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)], translated(left), translated(right)
            case ast.Call(func=function, args=[argument], keywords=[]):
                if (name := ast.unparse(function).removeprefix("np.")) in functions:
                    return translated(argument) if name == "I" else (name, translated(argument))
        raise ValueError(
            f"{code!r} may hold only columns, numbers, + - * / ** and these functions of one "
            f"argument: {', '.join(_INNER)}, and around a whole factor {' or '.join(_OUTER)}"
        )

    tree = ast.parse(_QUOTED.sub(stand_in, code).strip(), mode="eval")
    return translated(tree.body, (*_INNER, *_OUTER))


@lru_cache(maxsize=64)
def coded_terms(
    terms: tuple[tuple[int, ...], ...], n_levels: tuple[int, ...]
) -> list[list[tuple[int, int | None]]]:
    """The columns of a design, each a product of (factor, its level or None for a number).

    A factor with 0 `n_levels` is numeric. The first level is left out where the others span it.
    """
    import formulaic
    import pandas as pd

    frame = pd.DataFrame(
        {f"f{i}": pd.Categorical([0], range(n)) if n else [1.0] for i, n in enumerate(n_levels)},
        index=[0],
    )
    names = [":".join(f"f{i}" for i in term) or "1" for term in terms]
    return [
        [(int(i), int(level) if level else None) for i, level in _CODED.findall(name)]
        for name in formulaic.model_matrix(" + ".join(["0", *names]), frame, context={}).columns
    ]
