"""From a nest to loops around blocks of vectors.

From the outside in, a product has: the axes that both operands have; blocks of columns; chunks of
the reduction, for each of which one operand is packed into panels; rows; panels; and the block in
registers with its loop over the chunk. Other nests have only some of these levels.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nntrain.backends.c.blocking import choose_blocking
from nntrain.backends.c.formula import Formula, widening
from nntrain.backends.c.machine import Machine
from nntrain.backends.c.nest import Axis, Nest, Operand, Position, offset_of
from nntrain.backends.c.registers import Block, Chunk, Range, Registers
from nntrain.backends.c.tree import Call, Code, Index, compare, either, least


def write_nest(code: Code, nest: Nest, machine: Machine, scratch: Operand | None = None) -> None:
    """With `scratch`, the nest is a product whose operands may be packed there."""
    nest = nest.simplified()
    if not (machine.width > 1 and _write_transposition(code, nest)):
        _Writer(code, nest, machine, scratch).write()


def positions(code: Code, axes: Sequence[Axis], outer: Position) -> Iterator[Position]:
    """Loops over whole axes, one inside the other."""
    return _within(code, {axis: Range(0, axis.length, axis.usual) for axis in axes}, outer)


def _within(code: Code, ranges: Mapping[Axis, Range], outer: Position) -> Iterator[Position]:
    if not ranges:
        yield outer
        return
    (axis, (start, stop, _)), *inner = ranges.items()
    for index in code.loop(start, stop):
        yield from _within(code, dict(inner), {**outer, axis: index})


def _write_transposition(code: Code, nest: Nest) -> bool:
    """A copy whose source and target have different innermost axes has a kernel of its own."""
    single = np.dtype(np.float32)
    kernels = {
        Formula.identity(single): "transpose",
        widening(np.dtype(np.uint16), single): "transpose_bfloat16",
    }
    if nest.reduction or nest.formula not in kernels:
        return False
    rows, columns = (next((a for a in nest.axes if a.strides[n] == 1), None) for n in (0, 1))
    if not (rows and columns) or rows is columns or min(rows.usual, columns.usual) < 4:
        return False
    others = (axis for axis in nest.axes if axis not in (rows, columns))
    for at in positions(code, sorted(others, key=lambda axis: -abs(axis.strides[0])), {}):
        source, target = (x.start + offset_of(n, at) for n, x in enumerate(nest.operands))
        strided = target, rows.strides[1], source, columns.strides[0]
        code.add(Call(kernels[nest.formula], [*strided, rows.length, columns.length]))
    return True


class _Writer:
    def __init__(self, code: Code, nest: Nest, machine: Machine, scratch: Operand | None) -> None:
        self.code, self.nest, self.machine, self.scratch = code, nest, machine, scratch
        self.blocking = choose_blocking(nest, machine, scratch.spec.size if scratch else 0)
        self.vector, self.panel = self.blocking.vector, self.blocking.vectors * machine.width
        self.registers = Registers(code, nest, self.blocking, machine.width, scratch)

    def write(self) -> None:
        code, nest, blocking = self.code, self.nest, self.blocking
        parallel = self._ordered(nest.first_target if nest.reduction else blocking.streamed, False)
        outer = [a for a in parallel if a.strides[blocking.streamed] and a is not blocking.row]
        outer = outer if blocking.depth or nest.is_product else []
        inner = [axis for axis in parallel if axis not in outer]
        for at in positions(code, outer, {}):
            for first in (
                code.loop(0, self.vector.length, blocking.columns) if blocking.columns else [0]
            ):
                for chunk in self._chunks(at, first):
                    if blocking.columns:
                        self._pack(chunk)
                    for position, rows in self._rows(inner, chunk.position):
                        self._prefetch(position, rows, chunk)
                        self._write_rows(position, rows, chunk)

    def _ordered(self, operand: int, reduced: bool) -> list[Axis]:
        """The axes of one kind but for the vector's, outermost in this operand's memory first."""
        axes = (a for a in self.nest.axes if a.reduced == reduced and a is not self.vector)
        return sorted(axes, key=lambda axis: -abs(axis.strides[operand]) or -math.inf)

    def _chunks(self, at: Position, first_column: Index) -> Iterator[Chunk]:
        code, reduction, depth = self.code, self.nest.reduction, self.blocking.depth
        inner, outer = self._ordered(self.blocking.streamed, True), list[Axis]()
        while depth and math.prod(axis.usual for axis in inner) > depth:
            outer.append(inner.pop(0))
        whole = {axis: Range(0, axis.length, axis.usual) for axis in inner}
        if not (reduction and depth and outer):
            yield Chunk(at, whole, first_column, reduction.adds if reduction else 0, 0)
            return
        split, most = outer.pop(), depth // math.prod(axis.usual for axis in inner)
        step = math.ceil(split.usual / math.ceil(split.usual / most))
        for position in positions(code, outer, at):
            for start in code.loop(0, split.length, step):
                stop = code.index("stop", least(start + step, split.length))
                resumes = either(reduction.adds, compare(start, "!=", 0))
                continues = compare(stop, "<", split.length)
                for axis in outer:
                    resumes = either(resumes, compare(position[axis], "!=", 0))
                    continues = either(continues, compare(position[axis] + 1, "<", axis.length))
                ranges = {split: Range(start, stop, step), **whole}
                yield Chunk(position, ranges, first_column, resumes, continues)

    def _rows(self, axes: Sequence[Axis], at: Position) -> Iterator[tuple[Position, int]]:
        """Loops over the parallel axes, which go along the row axis in blocks."""
        row, rows = self.blocking.row, self.blocking.rows
        if row is None:
            yield from ((position, 1) for position in positions(self.code, axes, at))
            return
        place = axes.index(row)
        for outer in positions(self.code, axes[:place], at):
            for start, size in self._blocks(row, [rows, row.usual % rows, 1]):
                for position in positions(self.code, axes[place + 1 :], {**outer, row: start}):
                    yield position, size

    def _blocks(self, axis: Axis, sizes: Sequence[int]) -> Iterator[tuple[Index, int]]:
        """Blocks of the first size, and then the rest: in one, or else in the other sizes."""
        length, size = axis.length, sizes[0]
        if isinstance(length, int):
            yield from self.code.blocks(length, size)
            return
        counter = self.code.variable("i", 0)
        for size in filter(None, dict.fromkeys(sizes)):
            yield from ((start, size) for start in self.code.go_on(counter, length, size))

    def _columns(self, chunk: Chunk) -> Iterator[tuple[Index, list[Index]]]:
        """Blocks along the vector axis, each with the number of lanes that its vectors use."""
        code, width, length = self.code, self.machine.width, self.vector.length

        def lanes(size: int) -> list[Index]:
            return [min(width, size - start) for start in range(0, size, width)]

        if self.blocking.columns:
            for first, stop, size in self._panels(chunk):
                yield from ((start, lanes(size)) for start in code.loop(first, stop, size))
        elif isinstance(length, int) or width == 1:
            yield from (
                (at, lanes(size)) for at, size in self._blocks(self.vector, [self.panel, 1])
            )
        else:
            counter = code.variable("i", 0)
            for size in dict.fromkeys([self.panel, width]):
                yield from ((start, lanes(size)) for start in code.go_on(counter, length, size))
            for _ in code.when(compare(counter, "<", length)):
                yield counter, [length - counter]

    def _panels(self, chunk: Chunk) -> Iterator[tuple[Index, Index, int]]:
        """The columns of a block's whole panels and then of a narrower one, with their width."""
        first, length, columns = chunk.first_column, self.vector.usual, self.blocking.columns or 0
        whole = length - length % self.panel
        if whole:
            yield first, least(first + columns, whole), self.panel
        for _ in self.code.when(whole < length and compare(first + columns, ">=", length)):
            yield whole, length, length - whole

    def _pack(self, chunk: Chunk) -> None:
        """Copy the streamed operand's part into panels, each of which a block reads in order."""
        assert self.scratch and self.blocking.columns
        streamed, panel = self.blocking.streamed, self.panel
        source, across = self.nest.loads[streamed], self.vector.strides[streamed]
        strides, most = chunk.packed_strides(panel), self.blocking.columns // panel
        deep = [
            Axis(stop - start, usual, (axis.strides[streamed], strides[axis]))
            for axis, (start, stop, usual) in chunk.ranges.items()
        ]
        corner = {**chunk.position, **{axis: each.start for axis, each in chunk.ranges.items()}}
        for first, stop, size in self._panels(chunk):
            panels = Axis((stop - first) // size, most, (across * panel, chunk.points * panel))
            start = source.pointer + offset_of(streamed, {**corner, self.vector: first})
            target = self.scratch.pointer + (first - chunk.first_column) * chunk.points
            operands = [Operand(start, source.spec)], [Operand(target, self.scratch.spec)]
            axes = [*deep, panels, Axis(size, size, (across, 1))]
            formula = widening(source.dtype, self.scratch.dtype)
            write_nest(self.code, Nest(axes, formula, *operands), self.machine)

    def _prefetch(self, at: Position, rows: int, chunk: Chunk) -> None:
        """Frozen weights come from main memory, so each block of rows fetches some of the next."""
        streamed, row, columns = self.blocking.streamed, self.blocking.row, self.blocking.columns
        if not (row and columns and len(chunk.ranges) == 1):
            return
        source, ((axis, (_, stop, depth)),) = self.nest.loads[streamed], chunk.ranges.items()
        if source.dtype.itemsize != 2:
            return
        down, across = axis.strides[streamed], self.vector.strides[streamed]
        count, stride, length = (depth, down, columns) if across == 1 else (columns, across, depth)
        # After the last chunk of these columns comes the first of the next ones.
        ahead = stop * down + stop // axis.usual * (columns * across - axis.usual * down)
        start = offset_of(streamed, {**chunk.position, self.vector: chunk.first_column}) + ahead
        start += at[row] * count // row.usual * stride
        share = math.ceil(rows * count / row.usual)
        self.code.add(Call("prefetch_u16", [source.start, start, stride, share, length]))

    def _write_rows(self, at: Position, rows: int, chunk: Chunk) -> None:
        code, vector, registers = self.code, self.vector, self.registers
        if vector.reduced:
            totals = registers.new_totals(rows, self.blocking.vectors)
            for position in _within(code, chunk.ranges, at):
                for column, lanes in self._columns(chunk):
                    registers.add(Block({**position, vector: column}, rows, lanes, chunk), totals)
            registers.finish(Block(at, rows, [1], chunk), registers.folded(totals))
            return
        for column, lanes in self._columns(chunk):
            totals = registers.new_totals(rows, len(lanes))
            for position in _within(code, chunk.ranges, {**at, vector: column}):
                registers.add(Block(position, rows, lanes, chunk), totals)
            registers.finish(Block({**at, vector: column}, rows, lanes, chunk), totals)
