"""The one place where the tree becomes text."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nntrain.backends.c.tree import (
    MASK,
    Assign,
    Binary,
    Call,
    Cast,
    Choose,
    Declare,
    Element,
    Function,
    If,
    Index,
    Lanes,
    Load,
    Loop,
    Name,
    Number,
    Statement,
    Type,
)

_ELEMENTS = {
    "f32": "float",
    "f64": "double",
    "i32": "int32_t",
    "u32": "uint32_t",
    "i64": "int64_t",
    "u16": "uint16_t",
    "u8": "uint8_t",
    "index": "intptr_t",
    "char": "char",
}
_COMPARISONS = {"==", "!=", "<", "<=", ">", ">="}
_PRECEDENCE = {"*": 2, "/": 2, "%": 2, "+": 1, "-": 1}
"""Of the operators that need no brackets among themselves."""


@functools.cache
def header(name: str) -> str:
    """One of the hand-written files."""
    return (Path(__file__).parent / "include" / name).read_text(encoding="utf-8")


def literal(value: float, element: str) -> str:
    if not element.startswith("f"):
        return f"{int(value)}{'u' if element == 'u32' else ''}"
    if math.isfinite(value):
        return f"{np.float32(value)!s}f" if element == "f32" else repr(float(value))
    largest = "3e38f" if element == "f32" else "1e308"
    # Without math.h, C has no name for these.
    return (
        f"({largest} * {largest} * {literal(0 if math.isnan(value) else np.sign(value), element)})"
    )


class Printer:
    def __init__(self, width: int) -> None:
        self._width = width

    def function(self, function: Function) -> str:
        body = "\n".join(self._statements(function.body, "    "))
        words = set(re.findall(r"\w+", body))
        unused = "".join(
            f"    (void){x.name};\n" for x in function.parameters if x.name not in words
        )
        parameters = ", ".join(self._declaration(x) for x in function.parameters)
        linkage = "" if function.exported else "KERNEL "
        return f"{linkage}void {function.name}({parameters}) {{\n{unused}{body}\n}}\n"

    def type(self, type: Type) -> str:
        element = _ELEMENTS[type.element]
        match type.kind:
            case "vector" if self._width > 1:
                return f"{type.element}v"
            case "pointer":
                return f"{element} *"
            case "const pointer":
                return f"const {element} *"
            case "table":
                return f"{element} *const *"
        return element

    def _declaration(self, name: Name) -> str:
        type = self.type(name.type)
        return f"{type}{name.name}" if type.endswith("*") else f"{type} {name.name}"

    def _statements(self, statements: Sequence[Statement], indent: str) -> Iterator[str]:
        text = self.expression
        for statement in statements:
            match statement:
                case Declare(name, value, constant):
                    qualifier = "const " * (constant and name.type.kind in ("scalar", "vector"))
                    yield f"{indent}{qualifier}{self._declaration(name)} = {text(value)};"
                case Assign(Lanes() as lanes, value):
                    yield f"{indent}{self._store(lanes, text(value))};"
                case Assign(Name() | Element() as target, value):
                    yield f"{indent}{text(target)} = {text(value)};"
                case Call():
                    yield f"{indent}{text(statement)};"
                case Loop(counter, start, stop, step, body):
                    first = "" if start is None else f"{self._declaration(counter)} = {text(start)}"
                    then = "++" if step == 1 else f" += {text(step)}"
                    test = f"{counter.name} < {text(stop, 1)}"
                    yield f"{indent}for ({first}; {test}; {counter.name}{then}) {{"
                    yield from self._statements(body, indent + "    ")
                    yield indent + "}"
                case If(condition, body):
                    yield f"{indent}if ({text(condition)}) {{"
                    yield from self._statements(body, indent + "    ")
                    yield indent + "}"

    def expression(self, expr: Index, precedence: int = 0) -> str:
        """`precedence` is the least that an operator needs to go without brackets here."""
        if isinstance(expr, int):
            return str(expr)
        if isinstance(expr, Name):
            return expr.name
        text, is_vector = self.expression, self._width > 1 and expr.type.kind == "vector"
        match expr:
            case Binary(operator, left, right):
                own = _PRECEDENCE.get(operator, 0)
                both = f"{text(left, own or 3)} {operator} {text(right, own + 1 if own else 3)}"
                if is_vector and operator in _COMPARISONS:
                    return f"MASK({both})"
                return both if own >= precedence else f"({both})"
            case Load(lanes, type):
                return self._load(lanes, type)
            case Number(value, type):
                number = literal(value, type.element)
                return f"SPLAT({self.type(type)}, {number})" if is_vector else number
            case Call(function, arguments):
                return f"{function}({', '.join(map(text, arguments))})"
            case Cast(value, type):
                if is_vector:
                    return f"CONVERT({self.type(type)}, {text(value)})"
                via = "(void *)" * (type.kind == "pointer")  # This says that it is aligned.
                return f"(({self.type(type)}){via}{text(value, 3)})"
            case Choose(condition, chosen, other, type):
                if is_vector:
                    assert condition.type == MASK
                    return (
                        f"select_{type.element}({text(condition)}, {text(chosen)}, {text(other)})"
                    )
                return f"({text(condition, 3)} ? {text(chosen, 1)} : {text(other, 1)})"
            case Element(pointer, index):
                return f"{text(pointer, 3)}[{text(index)}]"
        raise TypeError(expr)

    def _load(self, lanes: Lanes, type: Type) -> str:
        (pointer, index, stride, count), text = lanes, self.expression
        element, name = text(Element(pointer, index, type)), pointer.type.element
        if self._width == 1:
            return element
        if stride == 0 or count == 1:
            return f"SPLAT({self.type(type)}, {element})"
        address = text(pointer + index)
        if stride == 1 and count == self._width:
            return f"load_{name}({address})"
        if stride == 1 and name == "f32":
            return f"load_first({address}, {text(count)})"
        return f"gather_{name}({address}, {stride}, {text(count)})"

    def _store(self, lanes: Lanes, value: str) -> str:
        (pointer, index, stride, count), text = lanes, self.expression
        element, name = text(Element(pointer, index, pointer.type)), pointer.type.element
        if self._width == 1:
            return (
                f"{element} = {f'({_ELEMENTS[name]})({value})' if name in ('u8', 'u16') else value}"
            )
        if count == 1:
            return f"{element} = ({value})[0]"
        if stride == 1 and count == self._width:
            return f"store_{name}({text(pointer + index)}, {value})"
        return f"scatter_{name}({text(pointer + index)}, {stride}, {text(count)}, {value})"
