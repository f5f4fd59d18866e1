"""From nodes in a row to phases: who runs what, and how many samples at a time.

Samples are independent until a sum over them is read. The stretch up to there runs as loops over
tiles of samples, on several lanes. Small tiles stay in the cache; large ones make the most of each
call and each weight that is fetched. The cheapest sequence of loops is a shortest path.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nntrain.compiler.cost import BARRIER, Costs, Work
from nntrain.compiler.target import Target
from nntrain.graph import Array, Node, Parts, Value

_LEAST_DIVIDED = 64 << 10
"""Smaller weights stay in their loop, whose tiles need not be kept for them."""


@dataclass(frozen=True, eq=False)
class Phase:
    """Work between two meetings of the lanes."""

    nodes: list[Node]
    lanes: int = 1
    tile: int | None = None
    """Samples at a time. Without it the nodes run once: on shared values, or in parts."""
    parts: Parts | None = None
    """For one node on the whole batch, of which each lane computes a part."""
    seconds: float = 0


def shares(total: int, ways: int, grain: int = 1) -> list[range]:
    """Consecutive ranges that cover `total` as evenly as the grain allows. None is empty."""
    grains = -(-total // grain)
    cuts = [min(total, -(-grains * way // ways) * grain) for way in range(ways + 1)]
    return [range(start, stop) for start, stop in itertools.pairwise(cuts) if stop > start]


def schedule(nodes: list[Node], target: Target) -> list[Phase]:
    return list(_Scheduler([node for node in nodes if node.computes], target).phases())


class _Scheduler:
    def __init__(self, nodes: list[Node], target: Target) -> None:
        self.nodes, self.target, self.costs = nodes, target, Costs(target)
        self.work = {node: Work.of(node) for node in nodes if node.per_sample}
        self.last_reader = {x.base: node for node in nodes for x in node.inputs}
        # Tiled values must be read as they were written, so all their nodes go the same way.
        self.pinned = {n for n in self.work if any(spec.tiled for spec in n.buffers.values())}
        pinned = [self.costs.in_loop(self.work[n]) for n in self.work if n in self.pinned]
        ways = np.arange(len(self.costs.ways))
        self.only_that_way = np.where(ways == np.argmin(sum(pinned)), 0, 1e9)

    def phases(self) -> Iterator[Phase]:
        """Shared work goes before a stretch where it can, and after it where it must."""
        before: list[Phase] = []
        stretch: list[Node] = []
        after: list[Phase] = []
        pending: set[Value] = set()  # What will not be whole until the stretch has ended.
        for node in self.nodes:
            waits = any(x.base in pending for x in node.inputs)
            phase = self.in_parts(node)
            if not node.per_sample:
                _append_shared(after if waits else before, node, phase)
                pending.update(node.outputs if waits else ())
            elif phase:
                after.append(phase)
                pending.update(node.outputs)
            else:
                if waits:
                    yield from before + self.loops(stretch)
                    before, stretch, after, pending = after, [], [], set()
                stretch.append(node)
                pending.update(node.sums)
        yield from before + self.loops(stretch) + after

    def in_parts(self, node: Node) -> Phase | None:
        """A phase of its own for a node whose weights outweigh its samples."""
        parts = node.op.parts(*node.specs)
        if parts is None or node in self.pinned:
            return None
        work = self.work.get(node) or Work.of(node)
        if self.target.eager:
            return Phase([node], self.target.threads, parts=parts)
        if work.shared_bytes + work.summed_bytes < _LEAST_DIVIDED:
            return None
        seconds, lanes = self.costs.in_parts(work, node.per_sample)
        if node.per_sample:
            # A per-sample result splits the loop that it would have been in.
            pays = (
                seconds + BARRIER * node.outputs[0].spec.per_sample < self.costs.in_loop(work).min()
            )
        else:
            pays = lanes > 1
        return Phase([node], lanes, None, parts, seconds) if pays else None

    def loops(self, stretch: list[Node]) -> list[Phase]:
        ways, phases = self.cheapest_ways(stretch) if stretch else [], []
        for way, run in itertools.groupby(zip(stretch, ways), lambda pair: pair[1]):
            nodes = [node for node, _ in run]
            seconds = sum(self.costs.in_loop(self.work[node])[way] for node in nodes)
            lanes, tile = self.costs.ways[way]
            phases.append(Phase(nodes, lanes, tile, seconds=seconds))
        return phases

    def cheapest_ways(self, stretch: list[Node]) -> list[int]:
        best = self.costs.cut(0)  # The least time so far, if the current loop goes each way.
        switches: list[tuple[Array, int]] = []
        for node, crossing in zip(stretch, self.crossing_bytes(stretch)):
            leader = int(best.argmin())
            afresh = best[leader] + self.costs.cut(crossing)
            switches.append((afresh < best, leader))
            best = np.minimum(best, afresh) + self.costs.in_loop(self.work[node])
            if node in self.pinned:
                best += self.only_that_way
        ways = [int(best.argmin())]
        for switched, leader in reversed(switches[1:]):
            ways.append(leader if switched[ways[-1]] else ways[-1])
        return ways[::-1]

    def crossing_bytes(self, stretch: list[Node]) -> Iterator[int]:
        """Before each node: the bytes of a sample that would leave the loop if it ended there."""
        place = {node: index for index, node in enumerate(stretch)}
        changes = [0] * (len(stretch) + 1)
        for index, node in enumerate(stretch):
            for y in node.outputs:
                if (reader := self.last_reader.get(y)) in place:
                    changes[index + 1] += y.spec.nbytes
                    changes[place[reader] + 1] -= y.spec.nbytes
        return itertools.accumulate(changes)


def _append_shared(phases: list[Phase], node: Node, own_phase: Phase | None) -> None:
    if own_phase or not phases or phases[-1].parts:
        phases.append(own_phase or Phase([node]))
    else:
        phases[-1].nodes.append(node)
