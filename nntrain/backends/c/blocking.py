"""How a nest uses the machine: which axis is in vectors, and what stays in registers and caches."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from nntrain.backends.c.machine import Machine
from nntrain.backends.c.nest import Axis, Nest

MAX_PACKED = 1 << 15
"""The elements of a block of packed panels, which take a quarter of a small second-level cache."""
_MAX_DEPTH = 384
"""Of a panel. The rows of the other operand then stay in the first-level cache."""
_MAX_UNROLLED = 96
"""The instructions of a formula's copies in one block."""
_LATENCY = 4
"""The cycles from one addition to the next into the same register."""


class Blocking(NamedTuple):
    vector: Axis
    vectors: int = 1
    """How many of them a block has along that axis."""
    row: Axis | None = None
    rows: int = 1
    """A block keeps the totals of so many places on the row axis in registers."""
    streamed: int = 0
    """The operand by whose layout the loops are ordered."""
    depth: int | None = None
    """So many points of the reduced axes are done for all results before the next ones."""
    columns: int | None = None
    """If the streamed operand is packed into panels: the width of a block of them."""


def choose_blocking(nest: Nest, machine: Machine, scratch: int) -> Blocking:
    """`scratch` is the number of elements that there are for packing."""
    axes = (axis for axis in reversed(nest.axes) if axis.usual)
    vector = min(axes, key=lambda axis: _vector_cost(nest, axis, machine, scratch))
    varying = [n for n in range(len(nest.loads)) if vector.strides[n]]
    streamed = max(varying, key=lambda n: _reach(nest, n), default=len(nest.loads))
    if not nest.reduction:
        return Blocking(vector, streamed=streamed)
    candidates = _register_blocks(nest, vector, machine)
    _, row, rows, vectors = min(candidates, key=lambda candidate: candidate[0])
    blocking = Blocking(vector, vectors, row, rows, streamed)
    if vector.reduced or machine.width == 1:
        return blocking
    depth, panel = _points(nest, reduced=True), vectors * machine.width
    can_pack = depth and _can_pack(nest, vector, scratch) and not (row and row.strides[streamed])
    if can_pack and _packing_pays(nest, vector, streamed, panel):
        depth = min(depth, _MAX_DEPTH, scratch // panel)
        panels = -(-vector.usual // panel)
        blocks = -(-panels // (scratch // (depth * panel)))
        return blocking._replace(depth=depth, columns=-(-panels // blocks) * panel)
    if vector.usual > panel or depth > 4096:
        # Each block reads a part of every row, so the rows must wait in the cache for the next.
        return blocking._replace(depth=max(32, 4096 // vector.usual))
    return blocking


def _points(nest: Nest, reduced: bool) -> int:
    return math.prod(axis.usual for axis in nest.axes if axis.reduced == reduced)


def _reach(nest: Nest, operand: int) -> int:
    return math.prod(axis.usual for axis in nest.axes if axis.strides[operand])


def _reuse(nest: Nest, operand: int) -> int:
    """For how many results each of an operand's elements is read."""
    return math.prod(a.usual for a in nest.axes if not (a.reduced or a.strides[operand]))


def _can_pack(nest: Nest, vector: Axis, scratch: int) -> bool:
    """Whether it is a product in which one operand, and only one, varies along this axis."""
    is_product = scratch > 0 and sum(map(bool, vector.strides[:2])) == 1
    return is_product and not vector.reduced and isinstance(vector.length, int)


def _packing_pays(nest: Nest, vector: Axis, streamed: int, panel: int) -> bool:
    if vector.strides[streamed] != 1:
        return vector.usual > 1 and _reuse(nest, streamed) > 1
    is_compact = vector.usual <= panel or _points(nest, reduced=True) * vector.usual <= 4096
    # A wide panel has whole cache lines in place too, so it takes more readers to repay a copy.
    return _reuse(nest, streamed) > max(12, min(panel // 2, 32)) and not is_compact


def _vector_cost(nest: Nest, axis: Axis, machine: Machine, scratch: int) -> float:
    """Roughly, the cycles for each point if this axis is the one in vectors."""
    width, inner = machine.width, len(nest.loads) + len(nest.stores)
    if width == 1:  # The innermost loop should walk through adjacent elements.
        return math.inf if axis.reduced else sum(abs(s) > 1 for s in axis.strides) + 1 / axis.usual
    lanes, depth = min(width, axis.usual), max(1, _points(nest, reduced=True))
    accesses = [0.5 if stride in (0, 1) else lanes for stride in axis.strides]
    cost = (nest.formula.cost + 1) / 2 + sum(accesses[:inner])
    if _can_pack(nest, axis, scratch):
        streamed = int(not axis.strides[0])
        transposes = any(a.reduced and a.strides[streamed] == 1 for a in nest.axes)
        packing = 1 if axis.strides[streamed] == 1 else width / 2 if transposes else width
        cost = 0.5 + packing / _reuse(nest, streamed)
        # A factor in 16 bits that is not packed is widened each time that it is read.
        cost += 0.5 * (nest.loads[1 - streamed].dtype.itemsize == 2)
    vectors = -(-axis.usual // width) / axis.usual
    if axis.reduced:
        return cost * vectors + 8 / depth
    return (cost + sum(accesses[inner:]) / depth) * vectors


def _register_blocks(
    nest: Nest, vector: Axis, machine: Machine
) -> Iterator[tuple[float, Axis | None, int, int]]:
    """Each block that fits the registers: its cycles for a point, row axis, rows and vectors."""
    totals, cost = len(nest.formula.results) - len(nest.stores), nest.formula.cost + 1
    count, loads = -(-vector.usual // machine.width), range(len(nest.loads))
    parallel = [axis for axis in nest.axes if not axis.reduced and axis is not vector]
    # Clang spills a total from a block that takes every vector register, which halves its speed.
    registers = machine.registers - (machine.width > 1)
    for row in (None, *parallel):
        most = min(row.usual, 14) if row else 1
        # The operands that all rows share wait in registers.
        held = [n for n in loads if row and not row.strides[n]]

        def cycles(rows: int, vectors: int, held: list[int] = held) -> float:
            reads = sum(
                (1 if n in held else rows) * (vectors if vector.strides[n] else 1) for n in loads
            )
            work = rows * vectors * max(1, cost - 1)
            return max(work / 2, reads / 2, _LATENCY) + reads / 16 + 0.25

        for rows, vectors in itertools.product(range(1, most + 1), range(1, min(count, 8) + 1)):
            waiting = sum(vectors if vector.strides[n] else 1 for n in held) * (rows > 1)
            fits = rows * vectors * totals + waiting + min(cost - 1, 3) <= registers
            if rows * vectors == 1 or (fits and rows * vectors * cost <= _MAX_UNROLLED):
                length = row.usual if row else 1
                blocks = itertools.product(_blocks(length, rows), _blocks(count, vectors))
                total = sum(m * n * cycles(r, v) for (m, r), (n, v) in blocks)
                yield total / length, row, rows, vectors


def _blocks(length: int, size: int) -> list[tuple[int, int]]:
    """How many blocks there are of each size."""
    return [(length // size, size), *([(1, length % size)] if length % size else [])]
