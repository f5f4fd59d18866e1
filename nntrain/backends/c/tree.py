"""C as a small typed tree. `printer` spells it, in vectors or in plain C99."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Type(NamedTuple):
    element: str
    """Such as `f32` or `u8`; `index` counts and addresses, and `char` is raw memory."""
    kind: Literal["scalar", "vector", "pointer", "const pointer", "table"] = "scalar"
    """A table is an array of pointers."""


INDEX = Type("index")
MASK = Type("i32", "vector")


class Expr:
    """An expression. Arithmetic on indices has Python's operators, and drops what does nothing."""

    __slots__ = ()
    type: Type

    def __add__(self, other: Index) -> Expr:
        return self if other == 0 else Binary("+", self, other, self.type)

    __radd__ = __add__

    def __sub__(self, other: Index) -> Index:
        return 0 if other is self else self if other == 0 else Binary("-", self, other, self.type)

    def __rsub__(self, other: int) -> Expr:
        return Binary("-", other, self, self.type)

    def __mul__(self, other: Index) -> Index:
        return 0 if other == 0 else self if other == 1 else Binary("*", self, other, self.type)

    __rmul__ = __mul__

    def __floordiv__(self, other: Index) -> Expr:
        return self if other == 1 else Binary("/", self, other, self.type)


Index = Expr | int


@dataclass(slots=True, eq=False)
class Name(Expr):
    name: str
    type: Type


@dataclass(slots=True, eq=False)
class Number(Expr):
    value: float
    type: Type


@dataclass(slots=True, eq=False)
class Binary(Expr):
    operator: str
    left: Index
    right: Index
    type: Type


@dataclass(slots=True, eq=False)
class Call(Expr):
    function: str
    arguments: Sequence[Index]
    type: Type = INDEX


@dataclass(slots=True, eq=False)
class Cast(Expr):
    value: Expr
    type: Type


@dataclass(slots=True, eq=False)
class Choose(Expr):
    """For vectors, the condition is a mask."""

    condition: Expr
    chosen: Index
    other: Index
    type: Type


@dataclass(slots=True, eq=False)
class Element(Expr):
    pointer: Expr
    index: Index
    type: Type


class Lanes(NamedTuple):
    """The elements of memory that a vector's first `used` lanes stand for."""

    pointer: Expr
    offset: Index
    stride: int
    used: Index


@dataclass(slots=True, eq=False)
class Load(Expr):
    lanes: Lanes
    type: Type


class Declare(NamedTuple):
    name: Name
    value: Index
    constant: bool


class Assign(NamedTuple):
    target: Name | Element | Lanes
    value: Index


class Loop(NamedTuple):
    """While the counter is below `stop`. Without `start`, it goes on from where it stands."""

    counter: Name
    start: Index | None
    stop: Index
    step: Index
    body: list[Statement]


class If(NamedTuple):
    condition: Expr
    body: list[Statement]


Statement = Declare | Assign | Loop | If | Call


class Function(NamedTuple):
    name: str
    parameters: Sequence[Name]
    body: list[Statement]
    exported: bool = False


_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">=": operator.ge,
}


def compare(left: Index, relation: str, right: Index) -> Index:
    if isinstance(left, int) and isinstance(right, int):
        return int(_COMPARISONS[relation](left, right))
    return Binary(relation, left, right, INDEX)


def either(a: Index, b: Index) -> Index:
    if isinstance(a, int):
        return a or b
    return either(b, a) if isinstance(b, int) else Binary("||", a, b, INDEX)


def least(a: Index, b: Index) -> Index:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else Call("least", [a, b])


def ceil_div(a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return -(-a // b)
    return a if b == 1 else Binary("/", a + (b - 1), b, INDEX)


class Code:
    """A function's body, as it is written from top to bottom.

    Python's `for` over one of its loops runs once, and writes the body of the C loop.
    """

    def __init__(self) -> None:
        self.body: list[Statement] = []
        self._names = 0

    def add(self, statement: Statement) -> None:
        self.body.append(statement)

    def name(self, hint: str, type: Type) -> Name:
        self._names += 1
        return Name(f"{hint}{self._names}", type)

    def variable(self, hint: str, value: Index, *, constant: bool = False) -> Name:
        name = self.name(hint, INDEX if isinstance(value, int) else value.type)
        self.add(Declare(name, value, constant))
        return name

    def let(self, hint: str, value: Expr) -> Expr:
        """Give a value a name, so that it is computed once."""
        return (
            value if isinstance(value, Name | Number) else self.variable(hint, value, constant=True)
        )

    def index(self, hint: str, value: Index) -> Index:
        return value if isinstance(value, int) else self.let(hint, value)

    @contextmanager
    def _inside(self, statement: Loop | If) -> Iterator[None]:
        self.add(statement)
        outer, self.body = self.body, statement.body
        yield
        self.body = outer

    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Index]:
        """One that is known to run once, or never, leaves no loop in the code."""
        match start, stop, step:
            case int(first), int(last), int(stride) if first + stride >= last:
                yield from range(first, last, stride)
                return
        counter = self.name("i", INDEX)
        with self._inside(Loop(counter, start, stop, step, [])):
            yield counter

    def blocks(self, length: int, size: int) -> Iterator[tuple[Index, int]]:
        """A loop over whole blocks, and then the rest as a smaller one: each start and size."""
        whole = length - length % size
        yield from ((start, size) for start in self.loop(0, whole, size))
        if whole < length:
            yield whole, length - whole

    def go_on(self, counter: Name, stop: Index, step: int) -> Iterator[Name]:
        """A loop that takes whole steps from where the counter stands, up to `stop` at the most."""
        with self._inside(Loop(counter, None, stop - (step - 1), step, [])):
            yield counter

    def when(self, condition: Index) -> Iterator[None]:
        if isinstance(condition, Expr):
            with self._inside(If(condition, [])):
                yield
        elif condition:
            yield
