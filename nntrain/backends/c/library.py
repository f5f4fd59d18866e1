"""Kernels as C functions: which writes that of an op, and what it has to write with."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from nntrain.backends.c.formula import Formula, element_of, is_elementwise
from nntrain.backends.c.fusion import Fused
from nntrain.backends.c.loops import positions, write_nest
from nntrain.backends.c.machine import Machine
from nntrain.backends.c.nest import Axis, Nest, Operand, offset_of
from nntrain.backends.c.tree import (
    INDEX,
    Call,
    Code,
    Expr,
    Function,
    Index,
    Name,
    Type,
)
from nntrain.compiler import Needs
from nntrain.graph import (
    BATCH,
    Broadcast,
    Op,
    Shape,
    Spec,
)
from nntrain.ops.in_place import InPlace

SAMPLES, ADDS = Name("samples", INDEX), Name("adds", INDEX)


def pointer_to(spec: Spec, writable: bool = True) -> Type:
    return Type(element_of(spec.dtype), "pointer" if writable else "const pointer")


class Signature(NamedTuple):
    """All that a kernel's code depends on, besides the machine."""

    op: Op
    specs: tuple[Spec, ...]
    inputs: int
    tile: int


class Library:
    """The kernels of some programs. Equal ones are written once, and only when they are needed."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.signatures: dict[str, Signature] = {}
        """Of the kernels that are called, by name."""
        self._names: dict[Signature, str] = {}
        self._functions: dict[str, Function] = {}

    def call(
        self,
        op: Op,
        inputs: Sequence[Operand],
        written: Sequence[Operand],
        samples: Index,
        tile: int,
        adds: Index = 0,
    ) -> Call:
        """`written` are the results and then the scratch. With `adds`, sums over samples go on."""
        operands = [*inputs, *written]
        specs = tuple(x.spec._replace(offset=0) for x in operands)
        key = Signature(op, specs, len(inputs), tile * any(spec.per_sample for spec in specs))
        name = self._names.setdefault(key, f"{_title(op)}_{len(self._names)}")
        self.signatures[name] = key
        return Call(name, [samples, adds, *(x.start for x in operands)])

    def functions(self) -> list[Function]:
        """Write the kernels, each after those that it calls."""
        for name in list(self.signatures):
            self.define(name)
        return list(self._functions.values())

    def define(self, name: str) -> None:
        if name not in self._functions:
            op, specs, inputs, tile = self.signatures[name]
            names = [Name(f"a{n}", pointer_to(x, n >= inputs)) for n, x in enumerate(specs)]
            kernel = Kernel(self, tile)
            _WRITERS[type(op)](kernel, op, *map(Operand, names, specs))
            self._functions[name] = Function(name, [SAMPLES, ADDS, *names], kernel.code.body)


def _title(op: Op) -> str:
    return type((op.product or op) if isinstance(op, Fused) else op).__name__.lower()


def has_kernel(op: Op) -> bool:
    if isinstance(op, InPlace):
        return all(is_elementwise(node) for node in op.formula.nodes if node.computes)
    return type(op) in _WRITERS


def needs_of(op: Op, inputs: Sequence[Spec], machine: Machine) -> Needs:
    return _NEEDS[type(op)](machine, op, *inputs)


class Kernel:
    """A function while it is written."""

    def __init__(self, library: Library, tile: int) -> None:
        self.library, self.tile, self.code = library, tile, Code()

    def axis(self, size: int, strides: Sequence[int], reduced: bool = False) -> Axis:
        length, usual = (
            (SAMPLES if self.tile > 1 else 1, self.tile) if size == BATCH else (size, size)
        )
        return Axis(length, usual, tuple(strides), reduced)

    def axes(
        self, shape: Shape, operands: Sequence[Operand], reduced: Sequence[int] = ()
    ) -> list[Axis]:
        """Those of a shape to which all operands broadcast."""
        strides = [Broadcast(shape).results(x.spec).strides for x in operands]
        return [
            self.axis(size, [each[n] for each in strides], n in reduced)
            for n, size in enumerate(shape)
        ]

    def call(self, op: Op, inputs: Sequence[Operand], written: Sequence[Operand]) -> None:
        """Run another kernel on the same samples."""
        call = self.library.call(op, inputs, written, SAMPLES, self.tile)
        self.library.define(call.function)
        self.code.add(call)

    def write(self, nest: Nest, scratch: Operand | None = None) -> None:
        write_nest(self.code, nest, self.library.machine, scratch)

    def map(self, formula: Formula, loads: Sequence[Operand], stores: Sequence[Operand]) -> None:
        self.write(Nest(self.axes(stores[0].spec.shape, [*loads, *stores]), formula, loads, stores))

    def copy(self, source: Operand, target: Operand) -> None:
        self.map(Formula.identity(source.dtype), [source], [target])

    def fill(self, target: Operand, value: float = 0) -> None:
        self.map(Formula.number(value, target.dtype), [], [target])

    def add(self, source: Operand, target: Operand) -> None:
        formula = Formula.trace(lambda a, b: [a + b], target.dtype, source.dtype)
        self.map(formula, [target, source], [target])

    def each(self, shape: Shape, *operands: Operand) -> Iterator[list[Expr]]:
        """Loops over a shape, with a pointer into each operand, whose first axes are that shape."""
        padded = [(*x.spec.strides, *(0,) * len(shape)) for x in operands]
        axes = [self.axis(size, [each[n] for each in padded]) for n, size in enumerate(shape)]
        for at in positions(self.code, axes, {}):
            yield [x.start + offset_of(n, at) for n, x in enumerate(operands)]


Writer = TypeVar("Writer", bound=Callable[..., None])
_WRITERS: dict[type[Op], Callable[..., None]] = {}
_NEEDS: dict[type[Op], Callable[..., Needs]] = {}


def writes(
    op: type[Op], needs: Callable[..., Needs] = lambda *_: Needs(accumulates=True)
) -> Callable[[Writer], Writer]:
    """Register a function of `(kernel, op, *inputs, *results, *scratch)`.

    `needs` is given `(machine, op, *inputs)`, the inputs as specs.
    """

    def register(writer: Writer) -> Writer:
        _WRITERS[op], _NEEDS[op] = writer, needs
        return writer

    return register
