"""From a plan to calls: each op meets its arrays once, for each tile of each lane."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nntrain.compiler import Buffer, Phase, Program
from nntrain.compiler.memory import narrow, part_specs, parts_of
from nntrain.compiler.schedule import shares
from nntrain.graph import Array, Call, Constant, Node, Spec, Value, Weight
from nntrain.runtime.memory import WeightStore, view


class Place(NamedTuple):
    """Who is working, and on which samples."""

    samples: range
    block: int = 0
    """The offset of the lane's block in the arena."""


class Binder:
    def __init__(self, program: Program, arena: Array, weights: WeightStore) -> None:
        self.program, self.plan, self.arena = program, program.plan, arena
        self._outside = {
            gradient.base: weights.gradient[weights.spans[name]]
            for name, gradient in program.graph.gradients.items()
        }
        for node in program.graph.nodes:
            if isinstance(node.op, Weight):
                self._outside[node.outputs[0]] = weights.memory(node.op.name)
            elif isinstance(node.op, Constant):
                self._outside[node.outputs[0]] = node.op.array.flatten()

    def array(self, value: Value, place: Place, spec: Spec | None = None) -> Array:
        """A value's samples at a place; `spec` may pick a part of them."""
        spec = spec or value.spec
        if value.base in self._outside:
            return view(self._outside[value.base], _cut(spec, place.samples))
        return self._in_buffer(self.plan.values[value.base], spec, place)

    def _in_buffer(self, buffer: Buffer, spec: Spec, place: Place) -> Array:
        if buffer.local:
            return view(
                self.arena, _cut(spec, range(len(place.samples))), place.block + buffer.offset
            )
        return view(self.arena, _cut(spec, place.samples), buffer.offset)

    def _scratch(self, node: Node, buffers: dict[str, Spec], place: Place) -> dict[str, Array]:
        return {
            name: self._in_buffer(self.plan.scratch[node, name], spec, place)
            for name, spec in buffers.items()
            if name not in node.op.results
        }

    def lanes(self, number: int, count: int) -> list[list[tuple[Node, Call]]]:
        """For each lane that has work in a phase on `count` samples: its nodes and calls."""
        phase = self.program.phases[number]
        if not count and phase.nodes[0].per_sample:
            return []
        if phase.parts:
            return [
                list(self._part(phase, part, Place(range(count), self._block(number, lane))))
                for lane, part in enumerate(parts_of(phase))
            ]
        ranges = shares(count, phase.lanes) if phase.tile else [range(0)]
        return [list(self._loop(number, lane, samples)) for lane, samples in enumerate(ranges)]

    def _block(self, number: int, lane: int) -> int:
        offset, size = self.plan.blocks[number]
        return offset + lane * size

    def _part(self, phase: Phase, part: range, place: Place) -> Iterator[tuple[Node, Call]]:
        assert phase.parts
        (node,) = phase.nodes
        specs, (y,) = part_specs(node, phase, part), node.outputs
        inputs = [self.array(x, place, spec) for x, spec in zip(node.inputs, specs)]
        out = self.array(y, place, narrow(y.spec, phase.parts.output, part))
        scratch = self._scratch(node, node.op.buffers(*specs), place)
        return ((node, call) for call in node.op.calls(*inputs, out=out, **scratch))

    def _loop(self, number: int, lane: int, samples: range) -> Iterator[tuple[Node, Call]]:
        phase = self.program.phases[number]
        tiles = shares(len(samples), -(-len(samples) // phase.tile)) if phase.tile else [samples]
        for tile in tiles:
            place = Place(samples[tile.start : tile.stop], self._block(number, lane))
            for node in phase.nodes:
                yield from ((node, call) for call in self._tile(node, place, lane, tile.start > 0))

    def _tile(self, node: Node, place: Place, lane: int, adds: bool) -> Iterator[Call]:
        results, additions = {}, []
        for name, y in zip(node.op.results, node.outputs):
            results[name] = total = self._total(y, place, lane)
            if adds and not y.spec.per_sample:
                results[name] = self._in_buffer(self.plan.tile_sums[y], y.spec, place)
                additions.append(partial(node.op.merge, total, results[name], out=total))
        inputs = [self.array(x, place) for x in node.inputs]
        yield from node.op.calls(*inputs, **results, **self._scratch(node, node.buffers, place))
        yield from additions

    def _total(self, y: Value, place: Place, lane: int) -> Array:
        """Where a lane keeps a result. The first lane's sums are the final ones."""
        if lane and not y.spec.per_sample:
            return self._in_buffer(self.plan.lane_sums[y], y.spec, place)
        return self.array(y, place)

    def merges(self, number: int, lanes: int) -> Iterator[tuple[Node, Call]]:
        """The calls that add up the lanes' sums after a loop: in order, so that runs repeat."""
        phase = self.program.phases[number]
        for node in phase.nodes if phase.tile else ():
            for y in node.sums:
                for lane in range(1, lanes):
                    place = Place(range(0), self._block(number, lane))
                    total, own = self._total(y, place, 0), self._total(y, place, lane)
                    yield node, partial(node.op.merge, total, own, out=total)

    def commits(self, weights: WeightStore) -> list[Call]:
        return [
            partial(np.copyto, weights[name], self.array(value, Place(range(0))))
            for name, value in self.program.graph.updates.items()
        ]


def _cut(spec: Spec, samples: range) -> Spec:
    if not spec.per_sample:
        return spec
    skip = samples.start * spec.strides[0]
    return Spec((len(samples), *spec.shape[1:]), spec.dtype, spec.strides, spec.offset + skip)
