"""The innermost code of a nest: a block of rows and vectors, whose totals stay in registers."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nntrain.backends.c import formula
from nntrain.backends.c.blocking import Blocking
from nntrain.backends.c.formula import DType
from nntrain.backends.c.nest import Axis, Nest, Operand, Position, offset_of
from nntrain.backends.c.tree import (
    MASK,
    Assign,
    Binary,
    Call,
    Choose,
    Code,
    Expr,
    Index,
    Lanes,
    Load,
    Name,
    Number,
    compare,
)

Place = tuple[int, int]
"""In a block: the row, and the number of the vector."""
Totals = Mapping[Place, list[Name]]


class Range(NamedTuple):
    start: Index
    stop: Index
    usual: int


class Chunk(NamedTuple):
    """A part of the reduction: a position on its outer axes, and a range on each of the others."""

    position: Position
    ranges: Mapping[Axis, Range]
    first_column: Index
    """Of the panels that are packed."""
    resumes: Index
    """Whether the targets hold the totals of earlier chunks."""
    continues: Index

    @property
    def points(self) -> int:
        return math.prod(each.usual for each in self.ranges.values())

    def packed_strides(self, panel: int) -> dict[Axis, int]:
        sizes = [each.usual for each in self.ranges.values()]
        return {axis: panel * math.prod(sizes[n + 1 :]) for n, axis in enumerate(self.ranges)}


class Block(NamedTuple):
    at: Position
    rows: int
    lanes: Sequence[Index]
    """For each of its vectors, how many lanes are in use."""
    chunk: Chunk

    @property
    def places(self) -> Iterator[Place]:
        return itertools.product(range(self.rows), range(len(self.lanes)))


class Registers:
    def __init__(
        self, code: Code, nest: Nest, blocking: Blocking, width: int, scratch: Operand | None
    ) -> None:
        self.code, self.nest, self.blocking, self.width, self.scratch = (
            code,
            nest,
            blocking,
            width,
            scratch,
        )
        self._dtypes = [nest.formula.dtype(n) for n in nest.formula.results[len(nest.stores) :]]
        self._ufunc = nest.reduction.ufunc if nest.reduction else np.add

    def _neutral(self, dtype: DType) -> Expr:
        """The number that changes no total."""
        if self._ufunc is np.add or dtype.kind == "b":
            return formula.number_of(self._ufunc is np.minimum, dtype)
        most = np.inf if dtype.kind == "f" else np.iinfo(dtype).max
        return formula.number_of(
            most if self._ufunc is np.minimum else 0 if dtype.kind == "u" else -most, dtype
        )

    def new_totals(self, rows: int, vectors: int) -> Totals:
        return {
            place: [self.code.variable("total", self._neutral(dtype)) for dtype in self._dtypes]
            for place in itertools.product(range(rows), range(vectors))
        }

    def _merge(self, totals: Sequence[Name], values: Sequence[Expr]) -> None:
        for total, dtype, value in zip(totals, self._dtypes, values):
            merged = formula.apply(self._ufunc, dtype, total, self.code.let("t", value))
            self.code.add(Assign(total, merged))

    def add(self, block: Block, totals: Totals) -> None:
        """Evaluate the formula at each place, store what is stored, and add the rest up."""
        nest, memory = self.nest, _Memory(self, block)
        for place in block.places:
            results = {}
            for n, value in nest.formula.evaluate(self.code, partial(memory.load, place)):
                if n < len(nest.stores):
                    memory.store(place, len(nest.loads) + n, value)
                else:
                    results[n] = value
            reduced = [results[n] for n in sorted(results)]
            if self.blocking.vector.reduced and (count := block.lanes[place[1]]) != self.width:
                used, neutrals = (
                    Call("first_lanes", [count], MASK),
                    map(self._neutral, self._dtypes),
                )
                reduced = [Choose(used, x, other, x.type) for x, other in zip(reduced, neutrals)]
            self._merge(totals[place], reduced)

    def folded(self, totals: Totals) -> Totals:
        """Each row's totals over all of its vectors and lanes."""
        for (row, vector), own in totals.items():
            if vector:
                self._merge(totals[row, 0], own)
        firsts = {place: own for place, own in totals.items() if not place[1]}
        for own, step in itertools.product(firsts.values(), range(self.width.bit_length() - 1)):
            self._merge(own, [Call(f"swap_{x.type.element}", [x, 1 << step], x.type) for x in own])
        return firsts

    def finish(self, block: Block, totals: Totals) -> None:
        """Until the last chunk, the first targets hold the totals so far."""
        if not (reduction := self.nest.reduction):
            return
        code, chunk, epilogue = self.code, block.chunk, reduction.epilogue
        targets = range(self.nest.first_target, self.nest.first_target + len(reduction.targets))
        for _ in code.when(chunk.resumes):
            memory = _Memory(self, block)
            for place, own in totals.items():
                self._merge(own, [memory.load(place, target) for target in targets[: len(own)]])
        for _ in code.when(chunk.continues if epilogue else 1):
            memory = _Memory(self, block)
            for place, own in totals.items():
                for target, total in zip(targets, own):
                    memory.store(place, target, total)
        if not epilogue:
            return
        for _ in code.when(compare(chunk.continues, "==", 0)):
            memory = _Memory(self, block)
            for place, own in totals.items():
                argument = partial(memory.epilogue_argument, place, own, targets.stop)
                for n, value in epilogue.evaluate(code, argument):
                    memory.store(place, targets[n], value)


class _Memory:
    """The operands of a block, by their numbers. What its places share is loaded once."""

    def __init__(self, registers: Registers, block: Block) -> None:
        self._registers, self._block, self._code = registers, block, registers.code
        self._blocking, self._operands = registers.blocking, registers.nest.operands
        self._corners: dict[int, Expr] = {}
        self._loaded: dict[tuple[int, Index, int], Expr] = {}

    def _is_packed(self, operand: int) -> bool:
        return bool(self._blocking.columns) and operand == self._blocking.streamed

    def _dtype(self, operand: int) -> DType:
        scratch = self._registers.scratch
        return (scratch if scratch and self._is_packed(operand) else self._operands[operand]).dtype

    def _widened(self, x: Expr, operand: int) -> Expr:
        """A factor of a product may be stored in fewer bits than the formula takes."""
        dtype, wanted = self._dtype(operand), self._registers.nest.formula.arguments
        if operand >= len(wanted) or dtype == wanted[operand]:
            return x
        ((_, wide),) = formula.widening(dtype, wanted[operand]).evaluate(self._code, lambda _: x)
        return wide

    def _corner(self, operand: int) -> Expr:
        at, chunk, scratch = self._block.at, self._block.chunk, self._registers.scratch
        if not (scratch and self._is_packed(operand)):
            return self._operands[operand].start + offset_of(operand, at)
        strides = chunk.packed_strides(self._blocking.vectors * self._registers.width)
        inside = sum((at[axis] - chunk.ranges[axis].start) * strides[axis] for axis in strides)
        return scratch.pointer + (
            (at[self._blocking.vector] - chunk.first_column) * chunk.points + inside
        )

    def _lanes(self, place: Place, operand: int) -> Lanes:
        blocking, (row, vector) = self._blocking, place
        if operand not in self._corners:
            self._corners[operand] = self._code.let("p", self._corner(operand))
        stride = 1 if self._is_packed(operand) else blocking.vector.strides[operand]
        down = row * blocking.row.strides[operand] if blocking.row else 0
        index = down + vector * self._registers.width * stride
        return Lanes(self._corners[operand], index, stride, self._block.lanes[vector])

    def load(self, place: Place, operand: int) -> Expr:
        lanes, dtype = self._lanes(place, operand), self._dtype(operand)
        key = operand, lanes.offset, place[1] * bool(lanes.stride)
        if key not in self._loaded:
            value: Expr = Load(lanes, formula.register_of(dtype))
            value = Binary("!=", value, Number(0, MASK), MASK) if dtype.kind == "b" else value
            self._loaded[key] = self._widened(self._code.let("x", value), operand)
        return self._loaded[key]

    def epilogue_argument(self, place: Place, totals: Sequence[Name], first: int, n: int) -> Expr:
        """The totals, and then the operands from the number `first` on."""
        return totals[n] if n < len(totals) else self.load(place, first + n - len(totals))

    def store(self, place: Place, operand: int, value: Expr) -> None:
        if self._operands[operand].dtype.kind == "b":
            value = Binary("&", value, Number(1, MASK), MASK)
        self._code.add(Assign(self._lanes(place, operand), value))
