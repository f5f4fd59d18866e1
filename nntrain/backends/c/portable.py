"""Programs as strict C99 that needs no library and no compiler flag, for stand-alone source."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nntrain.backends.c.formula import element_of
from nntrain.backends.c.library import Library, pointer_to
from nntrain.backends.c.machine import SCALAR
from nntrain.backends.c.printer import Printer, header, literal
from nntrain.backends.c.program import FAULT, PhaseWriter
from nntrain.backends.c.tree import (
    INDEX,
    Assign,
    Call,
    Code,
    Element,
    Expr,
    Function,
    Index,
    Lanes,
    Name,
    Statement,
    Type,
)
from nntrain.compiler import Program
from nntrain.graph import Array, Constant, Node, Value
from nntrain.graph.traversal import reachable

_HEADERS = ("scalar.h", "portable.h", "maths.h", "random.h")
_DEFINED = re.compile(
    r"#define (\w+)|^(?:INLINE|KERNEL) [^(]*?(\w+)\(|^(?:typedef.*|}) (\w+);", re.M
)
_PRODUCT_AND_SUM = re.compile(r"const float (\w+) = (\w+) \* (\w+);\s+(\w+) = \4 \+ \1;")
_MAY_BE_DEREFERENCED = ("f32", "u8", "char")


class PortablePrinter(Printer):
    """The arena is declared as floats, so C lets only `memcpy` keep other wide types in it."""

    def __init__(self) -> None:
        super().__init__(1)

    def function(self, function: Function) -> str:
        """A product that only joins a total becomes one call, which can be one instruction."""
        text = super().function(function)
        mentions = Counter(re.findall(r"\w+", text))

        def fused(found: re.Match[str]) -> str:
            product, a, b, total = found.groups()
            is_only = mentions[product] == 2
            return f"{total} = add_product({total}, {a}, {b});" if is_only else found[0]

        return _PRODUCT_AND_SUM.sub(fused, text)

    def block(self, statements: Sequence[Statement]) -> str:
        return "\n".join(self._statements(statements, "    "))

    def expression(self, expr: Index, precedence: int = 0) -> str:
        if isinstance(expr, Element) and (name := expr.pointer.type.element) not in (
            _MAY_BE_DEREFERENCED
        ):
            return f"read_{name}({self.expression(expr.pointer + expr.index)})"
        return super().expression(expr, precedence)

    def _statements(self, statements: Sequence[Statement], indent: str) -> Iterator[str]:
        return super()._statements([*map(_without_dereference, statements)], indent)


def _without_dereference(statement: Statement) -> Statement:
    match statement:
        case Assign(Element(pointer, index) | Lanes(pointer, index), value):
            if (name := pointer.type.element) not in _MAY_BE_DEREFERENCED:
                return Call(f"write_{name}", [pointer + index, value])
    return statement


class PortableSource:
    """The kernels and the constants that the programs of one file share.

    A program's code expects `char *arena` in its scope and, if it checks indices, `double fault`.
    """

    def __init__(self, place_of: Callable[[Value], str]) -> None:
        """`place_of` spells a pointer to a value that is neither a constant nor in the arena."""
        self._place_of, self._library, self._printer = place_of, Library(SCALAR), PortablePrinter()
        self._constants: dict[tuple[str, bytes], tuple[str, Array]] = {}
        self.arena = Name("arena", Type("char", "pointer"))

    def external(self, base: Value) -> Expr:
        op = base.node.op
        place = self.constant(op.array) if isinstance(op, Constant) else self._place_of(base)
        return Name(place, pointer_to(base.spec))

    def fault(self, node: Node) -> Expr:
        return Name("&fault", pointer_to(FAULT))

    def constant(self, array: Array) -> str:
        """The name of a flat array in flash with these values."""
        name = f"constant_{len(self._constants)}"
        return self._constants.setdefault((array.dtype.str, array.tobytes()), (name, array))[0]

    @property
    def constant_bytes(self) -> int:
        return sum(array.nbytes for _, array in self._constants.values())

    def code(self, program: Program, count: str | int) -> str:
        """The statements that run a program on so many samples: a number, or a variable."""
        code, samples = Code(), Name(count, INDEX) if isinstance(count, str) else count
        for number in range(len(program.phases)):
            PhaseWriter(self._library, program, self, number, code).write(samples, 0)
        return self._printer.block(code.body)

    def definitions(self, user: str, headers: Sequence[str] = ()) -> str:
        """All that must stand before `user`, the text that holds the programs' code.

        Of the hand-written files and of these `headers`, only the blocks in use are copied.
        """
        kernels = "\n".join(map(self._printer.function, self._library.functions()))
        constants = (self._array(*each) for each in self._constants.values())
        blocks = _blocks_in_use([*map(header, _HEADERS), *headers], kernels + user)
        return "\n\n".join([*blocks, *constants, kernels])

    def _array(self, name: str, array: Array) -> str:
        element = element_of(array.dtype)
        numbers = array.view(np.uint16) if array.dtype == np.float16 else array
        items = [literal(x, element) for x in numbers.ravel().tolist()]
        rows = (", ".join(items[n : n + 6]) for n in range(0, len(items), 6))
        body = textwrap.indent(",\n".join(rows), "    ")
        type = self._printer.type(Type(element))
        return f"static const {type} {name}[{len(items)}] = {{\n{body}\n}};"


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\])*"', "", code, flags=re.S)))


def _blocks_in_use(texts: Sequence[str], user: str) -> list[str]:
    """Blank lines separate blocks. Of two that define a name, the last counts."""
    blocks = [block.strip() for text in texts for block in text.split("\n\n")]
    definers = {"".join(groups): block for block in blocks for groups in _DEFINED.findall(block)}

    def needed_by(code: str) -> list[str]:
        return [definers[word] for word in _words(code) if word in definers]

    used = reachable(needed_by(user), needed_by)
    return [block for block in blocks if block in used]
