"""The C function of each op that is left after fusion."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from nntrain.backends.c.blocking import MAX_PACKED
from nntrain.backends.c.formula import Formula, element_of, is_elementwise, product_formula
from nntrain.backends.c.fusion import Fused, Sink
from nntrain.backends.c.loops import positions, write_nest
from nntrain.backends.c.machine import Machine
from nntrain.backends.c.nest import Axis, Nest, Operand, Reduction, offset_of
from nntrain.backends.c.products import products_of
from nntrain.backends.c.selection import Draw
from nntrain.backends.c.tree import (
    INDEX,
    Assign,
    Binary,
    Call,
    Cast,
    Choose,
    Code,
    Element,
    Expr,
    Function,
    Index,
    Name,
    Number,
    Type,
    compare,
)
from nntrain.compiler import Needs
from nntrain.graph import (
    BATCH,
    Broadcast,
    Extreme,
    Op,
    Pad,
    Shape,
    Slice,
    Spec,
    Sum,
    Value,
)
from nntrain.ops.in_place import InPlace
from nntrain.ops.indexing import Gather, Indices, ScatterAdd
from nntrain.ops.routing import Concat
from nntrain.ops.scan import Scan
from nntrain.ops.window import Col2Im, Im2Col, Window

SAMPLES, ADDS = Name("samples", INDEX), Name("adds", INDEX)


def pointer_to(spec: Spec, writable: bool = True) -> Type:
    return Type(element_of(spec.dtype), "pointer" if writable else "const pointer")


class Library:
    """The kernels of some programs. Equal ones are written once."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.functions: list[Function] = []
        self._names: dict[object, str] = {}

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
        key = op, specs, tile * any(spec.per_sample for spec in specs)
        if key not in self._names:
            names = [Name(f"a{n}", pointer_to(x, n >= len(inputs))) for n, x in enumerate(specs)]
            kernel = Kernel(self, tile)
            _WRITERS[type(op)](kernel, op, *map(Operand, names, specs))
            self._names[key] = name = f"{_title(op)}_{len(self.functions)}"
            self.functions.append(Function(name, [SAMPLES, ADDS, *names], kernel.code.body))
        return Call(self._names[key], [samples, adds, *(x.start for x in operands)])


def _title(op: Op) -> str:
    return type((op.product or op) if isinstance(op, Fused) else op).__name__.lower()


def has_kernel(op: Op) -> bool:
    if isinstance(op, InPlace):
        return all(is_elementwise(node) for node in op.formula.nodes if node.computes)
    return type(op) in _WRITERS


def needs_of(op: Op, inputs: Sequence[Spec], machine: Machine) -> Needs:
    if isinstance(op, Scan):
        return Needs(
            _scan_scratch(op, machine), rounds=inputs[op.carries].shape[1], accumulates=True
        )
    if not isinstance(op, Fused):
        return Needs(accumulates=True)
    stores_first = op.sinks[0].op is None
    if op.product is None:
        return Needs(in_place=range(len(inputs) * stores_first), accumulates=True)
    if machine.width == 1:  # Without chunks, nothing is stored before the epilogue has read.
        return Needs(in_place=range(2, len(inputs) * stores_first), accumulates=True)
    sizes = (x.size * (64 if x.per_sample else 2) for x in inputs[:2])
    size = min(MAX_PACKED, max(8 * machine.width, 1 << max(sizes).bit_length()))
    return Needs({"packed": Spec.of((size,), inputs[0].dtype)}, accumulates=True)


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


def writes(op: type[Op]) -> Callable[[Writer], Writer]:
    """Register a function of `(kernel, op, *inputs, *results, *scratch)`."""

    def register(writer: Writer) -> Writer:
        _WRITERS[op] = writer
        return writer

    return register


def _sliced(x: Operand, axis: int, taken: range) -> Operand:
    return Operand(x.pointer, Slice(axis, taken).results(x.spec))


def _viewed(x: Operand, shape: Sequence[int], strides: Sequence[int]) -> Operand:
    return Operand(x.pointer, x.spec.viewed(shape, strides))


def _parts(x: Operand, axis: int, sizes: Sequence[int]) -> list[Operand]:
    cuts = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_sliced(x, axis, range(*cut)) for cut in cuts]


# Fused ops


@writes(Fused)
def _fused(k: Kernel, op: Fused, *operands: Operand) -> None:
    count = len(op.formula.arguments) + bool(op.product)
    inputs, results, scratch = operands[:count], operands[count:], operands[count + len(op.sinks) :]
    shape = op.product.results(inputs[0].spec, inputs[1].spec).shape if op.product else op.shape  # type: ignore[union-attr]
    stores = [x for sink, y in zip(op.sinks, results) for x in _destinations(k, sink, y, shape)]
    if op.product:
        _product(k, op, shape, inputs, stores, *scratch)
        return
    reducing = [sink.op for sink in op.sinks if isinstance(sink.op, Sum | Extreme)]
    if not reducing:
        k.map(op.formula, inputs, stores)
        return
    stores, targets, axes = stores[: -len(reducing)], stores[-len(reducing) :], reducing[0].axes
    reduction = Reduction(op.merge, targets, adds=ADDS if BATCH in (shape[n] for n in axes) else 0)
    k.write(
        Nest(
            k.axes(shape, [*inputs, *stores, *targets], axes), op.formula, inputs, stores, reduction
        )
    )


def _destinations(k: Kernel, sink: Sink, y: Operand, shape: Shape) -> list[Operand]:
    """Where in a result its values go. A padding's border is written at once."""
    if isinstance(sink.op, Concat):
        return _parts(y, sink.op.axis, [shape[sink.op.axis]] * sink.values)
    if not isinstance(sink.op, Pad):
        return [y]
    if is_spread := max(sink.op.steps) > 1:
        k.fill(y, sink.op.value)
    inside = sink.op.inside(shape)
    for axis in (axis for axis in y.spec.order if inside[axis].stop):
        part = inside[axis]
        for border in (range(part.start), range(part.stop, y.spec.shape[axis])):
            if border and not is_spread:
                k.fill(_sliced(y, axis, border), sink.op.value)
        y = _sliced(y, axis, range(part.start, part.stop, part.step))
    return [y]


def _product(
    k: Kernel,
    op: Fused,
    shape: Shape,
    inputs: Sequence[Operand],
    stores: Sequence[Operand],
    scratch: Operand | None = None,
) -> None:
    assert op.product
    a, b, *loads = inputs
    late = [Operand(x.pointer, Broadcast(shape).results(x.spec)) for x in (*stores, *loads)]
    epilogue = None if op.formula == Formula.identity(a.dtype) else op.formula
    for product in products_of(op.product, a.spec, b.spec):
        axes = []
        for size, in_a, in_b, along, step in product.axes:
            others = (0 if along is None else x.spec.strides[along] * step for x in late)
            axes.append(k.axis(size, [in_a, in_b, *others], along is None))
        factors = [_skipped(x, offset) for x, offset in zip((a, b), product.offsets)]
        shifted = [
            _skipped(x, sum(x.spec.strides[n] * i for n, i in product.corner.items())) for x in late
        ]
        adds = (
            ADDS if any(axis.size == BATCH and axis.result is None for axis in product.axes) else 0
        )
        reduction = Reduction(
            np.add, shifted[: len(stores)], epilogue, shifted[len(stores) :], adds
        )
        k.write(Nest(axes, product_formula(a.dtype), factors, [], reduction), scratch)


def _skipped(x: Operand, count: int) -> Operand:
    return Operand(x.pointer, x.spec._replace(offset=x.spec.offset + count))


@writes(InPlace)
def _in_place(k: Kernel, op: InPlace, *operands: Operand) -> None:
    function, count = op.formula, len(op.formula.arguments)
    formula = Formula.of(function.arguments, function.nodes, function.results)
    k.map(formula, operands[:count], operands[count:])


# Copies


@writes(Concat)
def _concat(k: Kernel, op: Concat, *operands: Operand) -> None:
    *inputs, out = operands
    for x, part in zip(inputs, _parts(out, op.axis, [x.spec.shape[op.axis] for x in inputs])):
        k.copy(x, part)


def _windows(window: Window, image: Operand, columns: Operand) -> tuple[Operand, Operand]:
    """A padded image and its columns, both as (batch, *cell, channel, row, column)."""
    batch, cell, *rest = columns.spec.strides
    sample, channel, down, across = image.spec.strides
    shape = (BATCH, *window.size, *columns.spec.shape[2:])
    cells = down * window.dilation[0], across * window.dilation[1]
    steps = down * window.stride[0], across * window.stride[1]
    return (
        _viewed(image, shape, (sample, *cells, channel, *steps)),
        _viewed(columns, shape, (batch, cell * window.size[1], cell, *rest)),
    )


@writes(Im2Col)
def _im2col(k: Kernel, op: Im2Col, image: Operand, columns: Operand) -> None:
    k.copy(*_windows(op.window, image, columns))


@writes(Col2Im)
def _col2im(k: Kernel, op: Col2Im, columns: Operand, image: Operand) -> None:
    patches, cells = _windows(op.window, image, columns)
    if op.window.overlaps or patches.spec.size < image.spec.size:
        k.fill(image)
    if not op.window.overlaps:
        k.copy(cells, patches)
        return
    # Within one cell of the window, no two positions share a pixel.
    for pointers in k.each(patches.spec.shape[:3], cells, patches):
        views = (
            x.spec._replace(shape=x.spec.shape[3:], strides=x.spec.strides[3:])
            for x in (cells, patches)
        )
        k.add(*map(Operand, pointers, views))


# Indices and random numbers


@writes(Indices)
def _indices(k: Kernel, op: Indices, x: Operand, out: Operand, fault: Operand) -> None:
    """A wrong index becomes 0, so that the step stays in its memory, and is left for the caller."""
    for source, target in k.each(x.spec.shape, x, out):
        type = Type(source.type.element)
        value = k.code.let("x", Element(source, 0, type))
        above, below = (
            Binary(">", value, -1, INDEX),
            Binary("<", value, Number(op.count, type), INDEX),
        )
        is_valid = k.code.let("is_valid", Binary("&&", above, below, INDEX))
        index = Choose(is_valid, Cast(Cast(value, INDEX), Type("i64")), 0, Type("i64"))
        k.code.add(Assign(Element(target, 0, Type("i64")), index))
        for _ in k.code.when(compare(is_valid, "==", 0)):
            k.code.add(Assign(Element(fault.pointer, 0, Type("f64")), Cast(value, Type("f64"))))


def _indexed_rows(
    k: Kernel, table: Operand, indices: Operand, rows: Operand
) -> Iterator[tuple[Operand, Operand]]:
    """For each index: its row of the table, and its own row."""
    *tables, down, across = table.spec.strides
    own_table = Operand(table.pointer, table.spec._replace(strides=tuple(tables)))
    width = rows.spec.shape[-1:]
    for start, index, row in k.each(indices.spec.shape, own_table, indices, rows):
        number = Cast(Element(index, 0, Type(index.type.element)), INDEX)
        in_table = k.code.let("p", start + number * down)
        yield (
            Operand(in_table, Spec(width, table.dtype, (across,))),
            Operand(row, Spec(width, rows.dtype, rows.spec.strides[-1:])),
        )


@writes(Gather)
def _gather(k: Kernel, op: Gather, table: Operand, indices: Operand, out: Operand) -> None:
    for source, target in _indexed_rows(k, table, indices, out):
        k.copy(source, target)


@writes(ScatterAdd)
def _scatter_add(k: Kernel, op: ScatterAdd, indices: Operand, rows: Operand, out: Operand) -> None:
    for _ in k.code.when(1 if out.spec.per_sample else compare(ADDS, "==", 0)):
        k.fill(out)
    for target, source in _indexed_rows(k, out, indices, rows):
        k.add(source, target)


@writes(Draw)
def _draw(k: Kernel, op: Draw, position: Operand, seed: Operand, out: Operand) -> None:
    steps, first = op.width // 2, Element(position.pointer, 0, Type("i64"))
    k.code.add(Call("draw_uniform", [out.pointer, SAMPLES * steps, seed.pointer, first * steps]))


# Loops


def _scan_scratch(op: Scan, machine: Machine) -> dict[str, Spec]:
    """A buffer for each value of the body, and one for all of its products to pack into."""
    nodes = [node for node in op.body.nodes if node.computes]
    values = [y.spec for node in nodes for y in node.outputs]
    packed = [x for node in nodes for x in needs_of(node.op, node.specs, machine).scratch.values()]
    return {
        str(n): spec for n, spec in enumerate([*values, *sorted(packed, key=lambda x: x.size)[-1:]])
    }


@writes(Scan)
def _scan(k: Kernel, op: Scan, *operands: Operand) -> None:
    body, carries, library = op.body, op.carries, k.library
    count, nodes = len(body.arguments), [node for node in body.nodes if node.computes]
    inputs, results = operands[:count], operands[count : count + len(body.results)]
    scratch, steps = operands[count + len(results) :], inputs[carries].spec.shape[1]
    for initial, carry in zip(inputs, results[:carries]):
        k.copy(initial, carry)
    for turn in k.code.loop(0, steps):
        t = steps - 1 - turn if op.reverse else turn
        starts = [x.pointer for x in (*results[:carries], *inputs[carries:])]
        for n in range(carries, carries + op.sequences):
            starts[n] += t * inputs[n].spec.strides[1]
        bases: Mapping[Value, Expr] = {
            **dict(zip(body.arguments, starts)),
            **{y: x.pointer for y, x in zip((y for node in nodes for y in node.outputs), scratch)},
        }

        def operand(x: Value, bases: Mapping[Value, Expr] = bases) -> Operand:
            return Operand(
                bases[x.base], x.spec._replace(offset=x.spec.offset - x.base.spec.offset)
            )

        for node in nodes:
            packed = scratch[-1:] if needs_of(node.op, node.specs, library.machine).scratch else ()
            reads, writes = [*map(operand, node.inputs)], [*map(operand, node.outputs), *packed]
            k.code.add(library.call(node.op, reads, writes, SAMPLES, k.tile))
        # The sequences come first, as they may hold the carries from before the step.
        for y, out in zip(body.results[carries:], results[carries:]):
            row = Operand(out.pointer + t * out.spec.strides[1], out.spec)
            k.copy(operand(y), _viewed(row, y.shape, out.spec.strides[::2]))
        for y, carry in zip(body.results, results[:carries]):
            k.copy(operand(y), carry)
