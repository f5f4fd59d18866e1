"""The memory plan: every buffer of a program, scratch included, at an offset in one arena.

Lifetimes have two levels, because loops repeat and lanes drift apart. A value that leaves its phase
has room for the whole batch, and lives for whole phases. Any other is *local*: it has room for one
tile in each lane's block, and lives from op to op.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from nntrain.compiler.graph import Graph
from nntrain.compiler.packing import Block, aligned, live_bytes, pack
from nntrain.compiler.schedule import Phase, shares
from nntrain.graph import Input, Node, Spec, Value

PART_GRAIN = 16
"""Parts are multiples of this many columns, a cache line."""


class Moment(NamedTuple):
    phase: int
    op: int


@dataclass(eq=False, slots=True)
class Buffer:
    spec: Spec
    first: Moment
    last: Moment
    whole: bool = False
    """It must be outside the lanes' blocks even if it never leaves its phase."""
    offset: int = 0
    """In bytes: in the arena or, for a local buffer, in a lane's block."""

    @property
    def local(self) -> bool:
        return not self.whole and self.first.phase == self.last.phase

    def size(self, samples: int) -> int:
        return aligned(self.spec.nbytes * (samples if self.spec.per_sample else 1))


@dataclass
class Plan:
    values: dict[Value, Buffer] = field(default_factory=dict)
    """By base. Weights, constants and finished gradients are not in the arena."""
    scratch: dict[tuple[Node, str], Buffer] = field(default_factory=dict)
    tile_sums: dict[Value, Buffer] = field(default_factory=dict)
    """For a sum over samples: where each tile but a lane's first puts its own."""
    lane_sums: dict[Value, Buffer] = field(default_factory=dict)
    """For a sum over samples: where each lane but the first adds up its tiles."""
    blocks: list[tuple[int, int]] = field(default_factory=list)
    """For each phase: the offset of its first lane's block, and the size of each."""
    size: int = 0
    live: list[int] = field(default_factory=list)
    """The bytes in use during each phase, at the most."""


def part_specs(node: Node, phase: Phase, part: range) -> list[Spec]:
    """The inputs of a node that runs in parts, as one lane sees them."""
    assert phase.parts
    return [narrow(x, axis, part) for x, axis in zip(node.specs, phase.parts.inputs)]


def parts_of(phase: Phase) -> list[range]:
    assert phase.parts
    extent = phase.nodes[0].outputs[0].shape[phase.parts.output]
    return shares(extent, phase.lanes, PART_GRAIN if extent > PART_GRAIN else 1)


def narrow(spec: Spec, axis: int | None, part: range) -> Spec:
    if axis is None:
        return spec
    shape = (*spec.shape[:axis], len(part), *spec.shape[axis + 1 :])
    return spec.viewed(shape, spec.strides, part.start * spec.strides[axis])


def plan_memory(graph: Graph, phases: list[Phase], batch: int) -> Plan:
    return _Planner(graph, phases, batch).plan()


class _Planner:
    def __init__(self, graph: Graph, phases: list[Phase], batch: int) -> None:
        self.graph, self.phases, self.batch, self.result = graph, phases, batch, Plan()
        self.end = Moment(len(phases), 0)
        self.outside = {gradient.base for gradient in graph.gradients.values()}
        self.last_use: dict[Value, Moment] = {}
        for number, phase in enumerate(phases):
            for index, node in enumerate(phase.nodes):
                self.last_use.update((x.base, Moment(number, index)) for x in node.inputs)
        self.last_use.update((root.base, self.end) for root in graph.roots)

    def plan(self) -> Plan:
        for node in self.graph.nodes:
            if isinstance(node.op, Input):
                self.result.values[node.outputs[0]] = Buffer(
                    node.op.spec, Moment(0, 0), self.end, True
                )
        for number, phase in enumerate(self.phases):
            for index, node in enumerate(phase.nodes):
                self.add_results(node, phase, Moment(number, index))
                self.add_scratch(node, phase, Moment(number, index))
        self.pass_on_whole_buffers()
        self.place()
        return self.result

    def add_results(self, node: Node, phase: Phase, now: Moment) -> None:
        for y in node.outputs:
            summed = phase.tile is not None and not y.spec.per_sample
            if summed and phase.lanes > 1:
                whole_loop = Moment(now.phase, 0), Moment(now.phase, len(phase.nodes))
                self.result.lane_sums[y] = Buffer(y.spec, *whole_loop)
            if summed and phase.tile and phase.tile * phase.lanes < self.batch:
                self.result.tile_sums[y] = Buffer(y.spec, now, now)
            if y not in self.outside:
                buffer = self.spent_input(node, y, now) or Buffer(y.spec, now, now)
                buffer.last = self.last_use.get(y, now)
                buffer.whole |= summed or phase.parts is not None
                self.result.values[y] = buffer

    def spent_input(self, node: Node, y: Value, now: Moment) -> Buffer | None:
        """The buffer of an input that is read for the last time, and that `y` can overwrite."""
        if not node.op.in_place or y is not node.outputs[0]:
            return None
        for x in node.inputs:
            buffer = self.result.values.get(x.base)
            if buffer and buffer.last == now and buffer.spec.nbytes == y.spec.nbytes:
                sharing = [z for z in node.inputs if self.result.values.get(z.base) is buffer]
                if all(z.spec == y.spec for z in sharing):
                    return buffer
        return None

    def add_scratch(self, node: Node, phase: Phase, now: Moment) -> None:
        buffers = node.buffers
        if phase.parts:
            buffers = node.op.buffers(*part_specs(node, phase, max(parts_of(phase), key=len)))
        for name, spec in buffers.items():
            if name not in node.op.results:
                self.result.scratch[node, name] = Buffer(spec, now, now)

    def pass_on_whole_buffers(self) -> None:
        """Within a loop, a tile of a value that is spent can hold that tile of a later one."""
        buffers = [
            b
            for b in dict.fromkeys(self.result.values.values())
            if b.spec.per_sample and not b.local
        ]
        spent: dict[tuple[int, int], list[tuple[int, Buffer]]] = defaultdict(list)
        for buffer in sorted(buffers, key=lambda buffer: buffer.last, reverse=True):
            spent[buffer.last.phase, buffer.spec.nbytes].append((buffer.last.op, buffer))
        heirs: dict[Buffer, Buffer] = {}
        for buffer in buffers:
            waiting = spent[buffer.first.phase, buffer.spec.nbytes]
            if waiting and waiting[-1][0] < buffer.first.op:
                _, donor = waiting.pop()
                heirs[buffer] = heirs.get(donor, donor)
                heirs[buffer].last = buffer.last
        self.result.values = {y: heirs.get(b, b) for y, b in self.result.values.items()}

    def place(self) -> None:
        plan = self.result
        whole: list[Buffer] = []
        local: list[list[Buffer]] = [[] for _ in self.phases]
        for group in (plan.values, plan.scratch, plan.tile_sums, plan.lane_sums):
            for buffer in dict.fromkeys(group.values()):
                (local[buffer.first.phase] if buffer.local else whole).append(buffer)

        blocks = [Block(b.size(self.batch), b.first.phase, b.last.phase) for b in whole]
        plan.live = live_bytes([*blocks, Block(0, 0, self.end.phase)])
        lane_sizes = []
        for number, (phase, buffers) in enumerate(zip(self.phases, local)):
            own = [Block(b.size(phase.tile or self.batch), b.first.op, b.last.op) for b in buffers]
            offsets, size = pack(own)
            for buffer, offset in zip(buffers, offsets):
                buffer.offset = offset
            lane_sizes.append(size)
            blocks.append(Block(size * phase.lanes, number, number))
            plan.live[number] += max(live_bytes(own)) * phase.lanes

        offsets, plan.size = pack(blocks)
        for buffer, offset in zip(whole, offsets):
            buffer.offset = offset
        plan.blocks = list(zip(offsets[len(whole) :], lane_sizes))
