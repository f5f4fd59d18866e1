"""A planned program's phases as C, which calls the kernels with addresses in the arena."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from nntrain.backends.c.formula import Formula
from nntrain.backends.c.fusion import Fused, Sink
from nntrain.backends.c.library import Library, needs_of, pointer_to
from nntrain.backends.c.nest import Operand
from nntrain.backends.c.tree import Cast, Choose, Code, Expr, Index, ceil_div, compare, least
from nntrain.compiler import Buffer, Phase, Program
from nntrain.graph import BATCH, Node, Spec, Value
from nntrain.ops.indexing import Indices

FAULT = Spec.of((1,), np.float64)
"""Where an `Indices` op leaves an index that is out of range. It holds 0 until then."""


class Addresses(Protocol):
    """Where a program's memory is, as C expressions."""

    @property
    def arena(self) -> Expr: ...

    def external(self, base: Value) -> Expr:
        """The start of a value that is not in the arena."""

    def fault(self, node: Node) -> Expr: ...


class _Tile(NamedTuple):
    first: Index
    samples: Index
    usual: int
    adds: Index = 0


class PhaseWriter:
    """It writes what one worker does in a phase. `count` and `worker` may be constants."""

    def __init__(
        self, library: Library, program: Program, addresses: Addresses, number: int, code: Code
    ) -> None:
        self._library, self._addresses, self._code = library, addresses, code
        self._plan, self._phase = program.plan, program.phases[number]
        self._batch, self._blocks = program.target.batch, program.plan.blocks[number]

    def write(
        self, count: Index, worker: Index, after: Callable[[Node], None] = lambda _: None
    ) -> None:
        """`after` is called behind the code of each node."""
        phase, code = self._phase, self._code
        if phase.partition:
            for number, part in enumerate(phase.parts):
                for _ in code.when(compare(worker, "==", number)):
                    self._call(
                        phase.nodes[0],
                        *phase.part_specs(part),
                        _Tile(0, count, self._batch),
                        number,
                    )
            after(phase.nodes[0])
            return
        for tile in self._tiles(count, worker) if phase.tile else [_Tile(0, 0, 1)]:
            for node in phase.nodes:
                self._call(node, node.specs, [y.spec for y in node.outputs], tile, worker)
                after(node)

    def _tiles(self, count: Index, worker: Index) -> Iterator[_Tile]:
        """Workers with samples come first, and their shares are as even as can be."""
        phase, code = self._phase, self._code
        assert phase.tile
        workers = code.index("workers", least(count, phase.workers)) if phase.workers > 1 else 1
        start, stop = (code.index("cut", ceil_div(count * (worker + n), workers)) for n in (0, 1))
        share = -(-self._batch // phase.workers)
        usual = -(-share // -(-share // phase.tile))
        if usual == share:
            yield _Tile(start, code.index("samples", stop - start), usual)
            return
        for first in code.loop(start, stop, usual):
            samples = code.index("samples", least(usual, stop - first))
            yield _Tile(first, samples, usual, compare(first, "!=", start))

    def _call(
        self,
        node: Node,
        inputs: Sequence[Spec],
        results: Sequence[Spec],
        tile: _Tile,
        worker: Index,
    ) -> None:
        reads = [self._operand(x, spec, tile, worker) for x, spec in zip(node.inputs, inputs)]
        writes = [self._result(y, spec, tile, worker) for y, spec in zip(node.outputs, results)]
        for name, spec in needs_of(node.op, inputs, self._library.machine).scratch.items():
            writes.append(self._in_buffer(self._plan.scratch[node, name], spec, tile, worker))
        if isinstance(node.op, Indices):
            writes.append(Operand(self._addresses.fault(node), FAULT))
        self._code.add(
            self._library.call(node.op, reads, writes, tile.samples, tile.usual, tile.adds)
        )

    def _operand(self, x: Value, spec: Spec, tile: _Tile, worker: Index) -> Operand:
        if x.base in self._plan.values:
            return self._in_buffer(self._plan.values[x.base], spec, tile, worker)
        skipped = tile.first * x.base.spec.strides[0] if x.base.spec.per_sample else 0
        return Operand(self._addresses.external(x.base) + skipped, spec)

    def _in_buffer(self, buffer: Buffer, spec: Spec, tile: _Tile, worker: Index) -> Operand:
        first_block, block_size = self._blocks
        offset = (
            worker * block_size + (first_block + buffer.offset) if buffer.local else buffer.offset
        )
        pointer: Expr = Cast(self._addresses.arena + offset, pointer_to(spec))
        if spec.per_sample and not buffer.local:
            pointer += tile.first * spec.strides[0]
        return Operand(pointer, spec)

    def _result(self, y: Value, spec: Spec, tile: _Tile, worker: Index) -> Operand:
        """The first worker's sums are the final ones. Each other has its own, until they merge."""
        final = self._operand(y, spec, tile, worker)
        if y not in self._plan.worker_sums:
            return final
        own = self._in_buffer(self._plan.worker_sums[y], spec, tile, worker)
        is_first = compare(worker, "==", 0)
        assert isinstance(is_first, Expr)
        return Operand(Choose(is_first, final.pointer, own.pointer, own.pointer.type), spec)

    def write_merges(self, count: Index, task: Index) -> None:
        """Add up the workers' sums, in order. Each of `merge_tasks` takes a part of every sum."""
        code, phase, nowhere = self._code, self._phase, _Tile(0, 0, 1)
        tasks = merge_tasks(phase)
        for worker in code.loop(1, least(count, phase.workers)):
            for y in (y for node in phase.nodes for y in node.sums):
                flat, size = Spec.of((BATCH,), y.dtype), -(-y.spec.size // tasks)
                total = self._operand(y, y.spec, nowhere, 0)
                own = self._in_buffer(self._plan.worker_sums[y], y.spec, nowhere, worker)
                start = least(task * size, y.spec.size)
                total, own = (Operand(x.pointer + start, flat) for x in (total, own))
                length = least(size, y.spec.size - start)
                code.add(self._library.call(_merging(y), [total, own], [total], length, 1 << 30))


def _merging(y: Value) -> Fused:
    formula = Formula.trace(lambda a, b: [a.map(y.node.op.merge, b)], y.dtype, y.dtype)
    return Fused((BATCH,), formula, (Sink(Spec.of((BATCH,), y.dtype)),))


def merge_tasks(phase: Phase) -> int:
    """Into how many tasks the merging of a phase's sums divides; 0 if there is nothing to merge."""
    size = sum(y.spec.nbytes for node in phase.nodes for y in node.sums)
    if not (phase.tile and phase.workers > 1 and size):
        return 0
    return phase.workers if size > 1 << 15 else 1
