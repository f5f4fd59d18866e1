"""References in values, `${name}` and `${section:key}`, and arithmetic on whole numbers."""

import ast
import keyword
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from nntrain.config.values import to_text
from nntrain.errors import ConfigError

MAX_EXPRESSION = 500
MAX_VALUE = 10_000

Lookup = Callable[[str], str]
"""Gives the value of a `name` or a `section:key`, in lower case, or raises a ConfigError."""

_REFERENCE = re.compile(r"\$(?:\$|\{(?P<expression>[^{}]*)(?P<end>\}?))")
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\b(?P<name>(?:\w+:)?[^\W\d]\w*)""")
_KEY_OF_A_SECTION = re.compile(r"[\w\-./]+:\w+")
_TRUTH = {"true": True, "false": False}
_WORDS = {"and", "or", "not", "if", "else", *_TRUTH}


def _divide(a: int, b: int) -> int:
    if a % b:
        raise ConfigError(f"{a} / {b} is no whole number; change one, or round down with //")
    return a // b


_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def interpolate(text: str, lookup: Lookup) -> str:
    """Replace each `${...}` by its value, and `$$` by `$`."""
    size = len(text)

    def value_of(match: re.Match[str]) -> str:
        nonlocal size
        if match[0] == "$$":
            return "$"
        if not match["end"]:
            raise ConfigError(f"{match[0][:60]!r} lacks its '}}'; add it, or write $$ for a $")
        value = _evaluate(match["expression"].strip().lower(), lookup)
        if (size := size + len(value)) > MAX_VALUE:
            raise ConfigError(f"a value with references may have {MAX_VALUE:,} characters at most")
        return value

    return _REFERENCE.sub(value_of, text)


def names_in(text: str) -> Iterator[str]:
    """Yield the names that a value refers to."""
    for reference in _REFERENCE.finditer(text.lower()):
        tokens = _TOKEN.finditer(reference["expression"] or "")
        yield from (x["name"] for x in tokens if x["name"] and x["name"] not in _WORDS)


def _evaluate(expression: str, lookup: Lookup) -> str:
    if _KEY_OF_A_SECTION.fullmatch(expression) or (
        expression.isidentifier() and expression not in _TRUTH
    ):
        return lookup(expression)
    if len(expression) > MAX_EXPRESSION:
        raise ConfigError(f"an expression may have {MAX_EXPRESSION} characters at most; split it")
    names: dict[str, str] = {}

    def identifier(token: re.Match[str]) -> str:
        """Python's parser takes neither `section:key` nor a name such as `class`."""
        name = token["name"]
        if not name or (name in _WORDS and keyword.iskeyword(name)):
            return token[0]
        names[placeholder := f"_{len(names)}"] = name
        return placeholder

    def operand(placeholder: str) -> int | str:
        name = names[placeholder]
        text = name if name in _TRUTH else lookup(name).lower()
        return int(text) if re.fullmatch(r"[-+]?\d{1,18}", text) else _TRUTH.get(text, text)

    try:
        return to_text(_compute(ast.parse(_TOKEN.sub(identifier, expression), "", "eval"), operand))
    except ZeroDivisionError:
        raise ConfigError(f"${{{expression}}} divides by zero") from None
    except RecursionError:
        raise ConfigError("an expression is nested too deeply; split it") from None
    except (SyntaxError, KeyError):
        raise ConfigError(
            f"cannot compute ${{{expression}}}; it may have whole numbers, names, + - * / // %, "
            "comparisons, and, or, not, and 'a if condition else b'"
        ) from None


def _compute(tree: ast.AST, operand: Callable[[str], int | str]) -> int | str:
    def value(node: ast.AST) -> int | str:
        return _compute(node, operand)

    def number(node: ast.AST) -> int:
        if isinstance(found := value(node), str):
            raise ConfigError(f"arithmetic and conditions take whole numbers, got {found!r}")
        if abs(found) >= 2**63:
            raise ConfigError("the numbers in an expression must be less than 2^63")
        return found

    match tree:
        case ast.Expression(body):
            return value(body)
        case ast.Constant(int() | str() as constant):
            return constant
        case ast.Name(name):
            return operand(name)
        case ast.UnaryOp(ast.USub(), x):
            return -number(x)
        case ast.UnaryOp(ast.Not(), x):
            return not number(x)
        case ast.Compare(a, [ast.Eq() | ast.NotEq() as op], [b]):
            return (value(a) == value(b)) == isinstance(op, ast.Eq)
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
            return _OPERATORS[type(op)](number(a), number(b))
        case ast.BoolOp(op, terms):
            return (all if isinstance(op, ast.And) else any)(map(number, terms))
        case ast.IfExp(condition, yes, no):
            return value(yes if number(condition) else no)
    raise SyntaxError
