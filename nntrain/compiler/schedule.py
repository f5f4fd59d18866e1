"""From nodes in a row to phases: who runs what, and how many samples at a time.

Samples are independent until a sum over them is read. The segment of nodes up to there runs as
loops over tiles of samples, on several workers. Small tiles stay in the cache; large ones make the
most of each call and each weight that is fetched. The cheapest sequence of loops is found as a
shortest path.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nntrain.compiler.cost import Costs, Work
from nntrain.compiler.kernels import Kernels
from nntrain.compiler.target import Target
from nntrain.graph import Array, Node, Partition, Slice, Spec, Value

_LEAST_DIVIDED = 64 << 10
"""Smaller weights stay in their loop, whose tiles need not be kept for them, if it has a sample
for each thread."""
_PART_GRAIN = 16
"""Parts are multiples of this many columns, a cache line."""


@dataclass(frozen=True, eq=False)
class Phase:
    """The work between two barriers."""

    nodes: list[Node]
    workers: int = 1
    tile: int | None = None
    """Samples at a time. Without it the nodes run once: on shared values, or partitioned."""
    partition: Partition | None = None
    """For one node on the whole batch, of which each worker computes a part."""
    seconds: float = 0

    @property
    def parts(self) -> list[range]:
        """Each worker's range along the partition's axis."""
        assert self.partition
        extent = self.nodes[0].outputs[0].shape[self.partition.output]
        return split_evenly(extent, self.workers, _PART_GRAIN if extent > _PART_GRAIN else 1)

    def part_specs(self, part: range) -> tuple[list[Spec], list[Spec]]:
        """The inputs and the results of a partitioned node, as one worker sees them."""
        assert self.partition
        (node,), (axes, output) = self.nodes, self.partition
        inputs = [_narrowed(x, axis, part) for x, axis in zip(node.specs, axes)]
        return inputs, [_narrowed(y.spec, output, part) for y in node.outputs]


def _narrowed(spec: Spec, axis: int | None, part: range) -> Spec:
    return spec if axis is None else Slice(axis, part).results(spec)


def split_evenly(total: int, count: int, grain: int = 1) -> list[range]:
    """Consecutive ranges that cover `total` as evenly as the grain allows. None is empty."""
    grains = -(-total // grain)
    cuts = [min(total, -(-grains * part // count) * grain) for part in range(count + 1)]
    return [range(start, stop) for start, stop in itertools.pairwise(cuts) if stop > start]


def schedule(nodes: list[Node], target: Target, kernels: Kernels) -> list[Phase]:
    return list(_Scheduler([node for node in nodes if node.computes], target, kernels).phases())


class _Scheduler:
    def __init__(self, nodes: list[Node], target: Target, kernels: Kernels) -> None:
        self.nodes, self.target, self.costs = nodes, target, Costs(target, kernels)
        self.needs = {node: kernels.needs(node.op, node.specs) for node in nodes}
        self.work = {node: Work.of(node, self.needs[node]) for node in nodes if node.per_sample}
        self.shared_bytes = sum(work.shared_bytes for work in self.work.values())
        self.last_reader = {x.base: node for node in nodes for x in node.inputs}
        # Tiled values must be read as they were written, so all their nodes get one tiling.
        self.pinned = {node for node in self.work if self.has_tiled_buffers(node)}
        pinned = [self.costs.in_loop(self.work[n]) for n in self.work if n in self.pinned]
        tilings = np.arange(len(self.costs.tilings))
        self.penalty_of_pinned = np.where(tilings == np.argmin(sum(pinned)), 0, 1e9)

    def has_tiled_buffers(self, node: Node) -> bool:
        written = (*(y.spec for y in node.outputs), *self.needs[node].scratch.values())
        return any(spec.tiled for spec in written)

    def phases(self) -> Iterator[Phase]:
        """Shared work goes before a segment where it can, and after it where it must."""
        before: list[Phase] = []
        segment: list[Node] = []
        after: list[Phase] = []
        pending: set[Value] = set()  # What will not be complete until the segment has ended.
        for node in self.nodes:
            waits = any(x.base in pending for x in node.inputs)
            phase = self.partitioned(node)
            if not node.per_sample:
                self.append_shared(after if waits else before, node, phase)
                pending.update(node.outputs if waits else ())
            elif phase:
                after.append(phase)
                pending.update(node.outputs)
            else:
                if waits:
                    yield from before + self.loops(segment)
                    before, segment, after, pending = after, [], [], set()
                segment.append(node)
                pending.update(node.sums)
        yield from before + self.loops(segment) + after

    def append_shared(self, phases: list[Phase], node: Node, own_phase: Phase | None) -> None:
        last = phases[-1] if phases and not phases[-1].partition else None
        if own_phase or not last or any(self.needs[n].runs_alone for n in (node, last.nodes[0])):
            phases.append(own_phase or Phase([node]))
        else:
            last.nodes.append(node)

    def partitioned(self, node: Node) -> Phase | None:
        """A phase of its own for a node whose weights outweigh its samples."""
        partition, needs = node.op.partition(*node.specs), self.needs[node]
        if partition is None or node in self.pinned or not needs.partitions:
            return None
        if self.target.eager:
            return Phase([node], self.target.threads, partition=partition)
        work = self.work.get(node) or Work.of(node, needs)
        idles = node.per_sample and self.target.batch < self.target.threads
        if work.shared_bytes + work.summed_bytes < _LEAST_DIVIDED and not idles:
            return None
        most = min(self.target.threads, needs.max_workers or self.target.threads)
        seconds, workers = self.costs.partitioned(work, node.per_sample, most)
        pays = workers > 1
        if node.per_sample:
            # A per-sample result splits the loop that it would have been in.
            splitting = self.costs.speeds.barrier * node.outputs[0].spec.per_sample
            looped = self.costs.in_loop(work).min() + self.costs.evicted(work, self.shared_bytes)
            pays = seconds + splitting < looped
        return Phase([node], workers, None, partition, seconds) if pays else None

    def loops(self, segment: list[Node]) -> list[Phase]:
        tilings, phases = self.cheapest_tilings(segment) if segment else [], []
        keys = {
            node: (n, self.needs[node].runs_alone and node) for node, n in zip(segment, tilings)
        }
        for (tiling, _), run in itertools.groupby(segment, keys.__getitem__):
            nodes = list(run)
            seconds = sum(self.costs.in_loop(self.work[node])[tiling] for node in nodes)
            workers, tile = self.costs.tilings[tiling]
            phases.append(Phase(nodes, workers, tile, seconds=seconds))
        return phases

    def cheapest_tilings(self, segment: list[Node]) -> list[int]:
        best = self.costs.cut(0)  # The least time so far, if the current loop has each tiling.
        switches: list[tuple[Array, int]] = []
        for node, crossing in zip(segment, self.crossing_bytes(segment)):
            leader = int(best.argmin())
            afresh = best[leader] + self.costs.cut(crossing)
            switches.append((afresh < best, leader))
            best = np.minimum(best, afresh) + self.costs.in_loop(self.work[node])
            if node in self.pinned:
                best += self.penalty_of_pinned
        tilings = [int(best.argmin())]
        for switched, leader in reversed(switches[1:]):
            tilings.append(leader if switched[tilings[-1]] else tilings[-1])
        return tilings[::-1]

    def crossing_bytes(self, segment: list[Node]) -> Iterator[int]:
        """Before each node: the bytes of a sample that would leave the loop if it ended there."""
        place = {node: index for index, node in enumerate(segment)}
        changes = [0] * (len(segment) + 1)
        for index, node in enumerate(segment):
            for y in node.outputs:
                if (reader := self.last_reader.get(y)) in place:
                    changes[index + 1] += y.spec.nbytes
                    changes[place[reader] + 1] -= y.spec.nbytes
        return itertools.accumulate(changes)
