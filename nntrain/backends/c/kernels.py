"""The C function of each op that is left after fusion."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nntrain.backends.c.blocking import MAX_PACKED
from nntrain.backends.c.formula import Formula, product_formula
from nntrain.backends.c.fusion import Fused, Sink
from nntrain.backends.c.library import (
    ADDS,
    SAMPLES,
    Kernel,
    needs_of,
    writes,
)
from nntrain.backends.c.machine import Machine
from nntrain.backends.c.nest import Nest, Operand, Reduction
from nntrain.backends.c.products import PanelProduct, products_of
from nntrain.backends.c.selection import Draw
from nntrain.backends.c.tree import (
    INDEX,
    Assign,
    Binary,
    Call,
    Cast,
    Choose,
    Element,
    Expr,
    Number,
    Type,
    compare,
)
from nntrain.compiler import Needs
from nntrain.graph import (
    BATCH,
    Broadcast,
    Copy,
    Extreme,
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


def _sliced(x: Operand, axis: int, taken: range) -> Operand:
    return Operand(x.pointer, Slice(axis, taken).results(x.spec))


def _viewed(x: Operand, shape: Sequence[int], strides: Sequence[int]) -> Operand:
    return Operand(x.pointer, x.spec.viewed(shape, strides))


def _parts(x: Operand, axis: int, sizes: Sequence[int]) -> list[Operand]:
    cuts = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_sliced(x, axis, range(*cut)) for cut in cuts]


# Fused ops


def _fused_needs(machine: Machine, op: Fused, *inputs: Spec) -> Needs:
    stores_first = op.sinks[0].op is None
    if op.product is None:
        return Needs(in_place=range(len(inputs) * stores_first), accumulates=True)
    if machine.width == 1:  # Without chunks, nothing is stored before the epilogue has read.
        return Needs(in_place=range(2, len(inputs) * stores_first), accumulates=True)
    if isinstance(op.product, PanelProduct):
        return Needs(accumulates=True)
    sizes = (x.size * (64 if x.per_sample else 2) for x in inputs[:2])
    size = min(MAX_PACKED, max(8 * machine.width, 1 << max(sizes).bit_length()))
    return Needs({"packed": Spec.of((size,), inputs[0].dtype)}, accumulates=True)


@writes(Fused, _fused_needs)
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
        factors = [x.skipped(offset) for x, offset in zip((a, b), product.offsets)]
        shifted = [
            x.skipped(sum(x.spec.strides[n] * i for n, i in product.corner.items())) for x in late
        ]
        adds = (
            ADDS if any(axis.size == BATCH and axis.result is None for axis in product.axes) else 0
        )
        reduction = Reduction(
            np.add, shifted[: len(stores)], epilogue, shifted[len(stores) :], adds
        )
        k.write(Nest(axes, product_formula(a.dtype), factors, [], reduction), scratch)


@writes(InPlace)
def _in_place(k: Kernel, op: InPlace, *operands: Operand) -> None:
    function, count = op.formula, len(op.formula.arguments)
    formula = Formula.of(function.arguments, function.nodes, function.results)
    k.map(formula, operands[:count], operands[count:])


# Copies


@writes(Copy)
def _copy(k: Kernel, op: Copy, x: Operand, out: Operand) -> None:
    """One that the compiler adds after fusion, to give a result a buffer of its own."""
    k.map(Formula.trace(lambda x: [x.astype(op.dtype)], x.dtype), [x], [out])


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


def _scan_needs(machine: Machine, op: Scan, *inputs: Spec) -> Needs:
    """A buffer for each value of the body, and one for all of its products to pack into."""
    nodes = [node for node in op.body.nodes if node.computes]
    values = [y.spec for node in nodes for y in node.outputs]
    packed = [x for node in nodes for x in needs_of(node.op, node.specs, machine).scratch.values()]
    scratch = enumerate([*values, *sorted(packed, key=lambda x: x.size)[-1:]])
    # A step's first result may take the place of a sequence's step that only the nodes read.
    passed_on = {y.base for y in op.body.results}
    sequences = range(op.carries, op.carries + op.sequences) if op.stacked else ()
    in_place = [n for n in sequences if op.body.arguments[n] not in passed_on]
    steps = inputs[op.carries].shape[1]
    return Needs({str(n): spec for n, spec in scratch}, in_place, steps, accumulates=True)


@writes(Scan, _scan_needs)
def _scan(k: Kernel, op: Scan, *operands: Operand) -> None:
    body, carries, machine = op.body, op.carries, k.library.machine
    count, nodes = len(body.arguments), [node for node in body.nodes if node.computes]
    inputs, results = operands[:count], operands[count : count + len(body.results)]
    scratch, steps = operands[count + len(results) :], inputs[carries].spec.shape[1]
    for initial, carry in zip(inputs, results[op.stacked :]):
        k.copy(initial, carry)
    for turn in k.code.loop(0, steps):
        t = steps - 1 - turn if op.reverse else turn
        starts = [x.pointer for x in (*results[op.stacked :], *inputs[carries:])]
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
            packed = scratch[-1:] if needs_of(node.op, node.specs, machine).scratch else ()
            reads, writes = [*map(operand, node.inputs)], [*map(operand, node.outputs), *packed]
            k.call(node.op, reads, writes)
        # The sequences come first, as they may hold the carries from before the step.
        for y, out in zip(body.results, results[: op.stacked]):
            row = Operand(out.pointer + t * out.spec.strides[1], out.spec)
            k.copy(operand(y), _viewed(row, y.shape, out.spec.strides[::2]))
        for y, carry in zip(body.results[op.stacked :], results[op.stacked :]):
            k.copy(operand(y), carry)
