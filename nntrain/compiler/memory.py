"""The memory plan: every buffer of a program, scratch included, at an offset in one arena.

Lifetimes have two levels, because loops repeat and workers drift apart. A value that leaves its
phase has room for the whole batch, and lives for whole phases. Any other is *local*: it has room
for one tile in each worker's block, and lives from op to op.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from nntrain.compiler.graph import Graph
from nntrain.compiler.kernels import Kernels, Needs
from nntrain.compiler.packing import Block, aligned, live_bytes, pack
from nntrain.compiler.schedule import Phase
from nntrain.graph import Input, Node, Role, Spec, Value


class Moment(NamedTuple):
    phase: int
    op: int


@dataclass(eq=False, slots=True)
class Buffer:
    spec: Spec
    first: Moment
    last: Moment
    is_global: bool = False
    """It must be outside the workers' blocks even if it never leaves its phase."""
    offset: int = 0
    """In bytes: in the arena or, for a local buffer, in a worker's block."""

    @property
    def local(self) -> bool:
        return not self.is_global and self.first.phase == self.last.phase

    def size(self, samples: int) -> int:
        return aligned(_extent(self.spec) * (samples if self.spec.per_sample else 1))


def _extent(spec: Spec) -> int:
    """The bytes of a result, or of each of its samples, with any gaps that a kernel leaves."""
    return max(spec.nbytes, spec.strides[0] * spec.dtype.itemsize if spec.per_sample else 0)


@dataclass
class Plan:
    values: dict[Value, Buffer] = field(default_factory=dict)
    """By base. Weights, constants, finished gradients and updates are not in the arena."""
    scratch: dict[tuple[Node, str], Buffer] = field(default_factory=dict)
    tile_sums: dict[Value, Buffer] = field(default_factory=dict)
    """For a sum over samples: where each tile but a worker's first puts its own."""
    worker_sums: dict[Value, Buffer] = field(default_factory=dict)
    """For a sum over samples: where each worker but the first adds up its tiles."""
    blocks: list[tuple[int, int]] = field(default_factory=list)
    """For each phase: the offset of its first worker's block, and the size of each."""
    size: int = 0
    live: list[int] = field(default_factory=list)
    """The bytes in use during each phase, at the most."""

    def block(self, phase: int, worker: int) -> int:
        """The offset of a worker's block in the arena."""
        offset, size = self.blocks[phase]
        return offset + worker * size


def plan_memory(graph: Graph, phases: list[Phase], batch: int, kernels: Kernels) -> Plan:
    return _Planner(graph, phases, batch, kernels).plan()


class _Planner:
    def __init__(self, graph: Graph, phases: list[Phase], batch: int, kernels: Kernels) -> None:
        self.graph, self.phases, self.batch, self.result = graph, phases, batch, Plan()
        self.kernels, self.end = kernels, Moment(len(phases), 0)
        self.external = {y.base for y in (*graph.gradients.values(), *graph.updates.values())}
        self.last_use: dict[Value, Moment] = {}
        for number, phase in enumerate(phases):
            for index, node in enumerate(phase.nodes):
                self.last_use.update((x.base, Moment(number, index)) for x in node.inputs)
        self.last_use.update((root.base, self.end) for root in graph.roots)

    def plan(self) -> Plan:
        for node in self.graph.nodes:
            if isinstance(node.op, Input):
                # Samples that the caller does not read back make room after their last use.
                (x,), is_data = node.outputs, node.op.role is Role.DATA
                last = self.last_use.get(x, self.end) if is_data else self.end
                self.result.values[x] = Buffer(x.spec, Moment(0, 0), last, True)
        for number, phase in enumerate(self.phases):
            for index, node in enumerate(phase.nodes):
                specs = (
                    phase.part_specs(max(phase.parts, key=len))[0]
                    if phase.partition
                    else node.specs
                )
                needs, now = self.kernels.needs(node.op, specs), Moment(number, index)
                self.add_results(node, phase, now, needs)
                for name, spec in needs.scratch.items():
                    self.result.scratch[node, name] = Buffer(spec, now, now)
        self.reuse_tile_by_tile()
        self.place()
        return self.result

    def add_results(self, node: Node, phase: Phase, now: Moment, needs: Needs) -> None:
        for y in node.outputs:
            summed = phase.tile is not None and not y.spec.per_sample
            if summed and phase.workers > 1:
                whole_loop = Moment(now.phase, 0), Moment(now.phase, len(phase.nodes))
                self.result.worker_sums[y] = Buffer(y.spec, *whole_loop)
            if summed and not needs.accumulates and (phase.tile or 0) * phase.workers < self.batch:
                self.result.tile_sums[y] = Buffer(y.spec, now, now)
            if y.base is y and y not in self.external:
                dead = self.dead_input(node, now, needs) if y is node.outputs[0] else None
                buffer = dead or Buffer(y.spec, now, now)
                buffer.last = self.last_use.get(y, now)
                buffer.is_global |= summed or phase.partition is not None
                self.result.values[y] = buffer

    def dead_input(self, node: Node, now: Moment, needs: Needs) -> Buffer | None:
        """The buffer of an input that is read for the last time, and that the result can take."""
        spec, buffers = node.outputs[0].spec, [self.result.values.get(x.base) for x in node.inputs]
        for buffer in buffers:
            if buffer and buffer.last == now and _extent(buffer.spec) == _extent(spec):
                sharing = (n for n, each in enumerate(buffers) if each is buffer)
                if all(n in needs.in_place and node.inputs[n].spec == spec for n in sharing):
                    return buffer
        return None

    def reuse_tile_by_tile(self) -> None:
        """Within a loop, a tile of a value that is dead can hold that tile of a later one."""
        buffers = [
            b
            for b in dict.fromkeys(self.result.values.values())
            if b.spec.per_sample and not b.local
        ]
        dying: dict[tuple[int, int], list[tuple[int, Buffer]]] = defaultdict(list)
        for buffer in sorted(buffers, key=lambda buffer: buffer.last, reverse=True):
            dying[buffer.last.phase, _extent(buffer.spec)].append((buffer.last.op, buffer))
        reused: dict[Buffer, Buffer] = {}
        for buffer in buffers:
            waiting = dying[buffer.first.phase, _extent(buffer.spec)]
            if waiting and waiting[-1][0] < buffer.first.op:
                _, earlier = waiting.pop()
                reused[buffer] = reused.get(earlier, earlier)
                reused[buffer].last = buffer.last
        self.result.values = {y: reused.get(b, b) for y, b in self.result.values.items()}

    def place(self) -> None:
        plan = self.result
        whole: list[Buffer] = []
        local: list[list[Buffer]] = [[] for _ in self.phases]
        for group in (plan.values, plan.scratch, plan.tile_sums, plan.worker_sums):
            for buffer in dict.fromkeys(group.values()):
                (local[buffer.first.phase] if buffer.local else whole).append(buffer)

        blocks = [Block(b.size(self.batch), b.first.phase, b.last.phase) for b in whole]
        plan.live = live_bytes([*blocks, Block(0, 0, self.end.phase)])
        worker_sizes = []
        for number, (phase, buffers) in enumerate(zip(self.phases, local)):
            own = [Block(b.size(phase.tile or self.batch), b.first.op, b.last.op) for b in buffers]
            offsets, size = pack(own)
            for buffer, offset in zip(buffers, offsets):
                buffer.offset = offset
            worker_sizes.append(size)
            blocks.append(Block(size * phase.workers, number, number))
            plan.live[number] += max(live_bytes(own)) * phase.workers

        offsets, plan.size = pack(blocks)
        for buffer, offset in zip(whole, offsets):
            buffer.offset = offset
        plan.blocks = list(zip(offsets[len(whole) :], worker_sizes))
