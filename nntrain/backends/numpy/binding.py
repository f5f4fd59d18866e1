"""From a plan to calls: each kernel meets its arrays once, for each tile of each worker."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from time import perf_counter

from nntrain.backends.interface import Call, run_calls
from nntrain.backends.memory import Memory, Tile
from nntrain.backends.numpy.registry import kernel_of
from nntrain.backends.numpy.workers import Workers
from nntrain.compiler import Phase, Program, split_evenly
from nntrain.graph import Array, Node, Site, Spec, Value

NodeCalls = list[tuple[Node, Call]]


def node_calls(
    node: Node, specs: Sequence[Spec], arrays: Sequence[Array], memory: Memory, tile: Tile
) -> Iterable[Call]:
    """The calls of a node on its inputs and results, with scratch from the plan."""
    kernel = kernel_of(node.op)
    assert kernel, f"NumPy has no kernel for {node}"
    scratch = {
        name: memory.in_buffer(memory.plan.scratch[node, name], spec, tile)
        for name, spec in kernel.needs(node.op, *specs).scratch.items()
    }
    return kernel.calls(node.op, *arrays, **scratch)


class BoundProgram:
    fallbacks: Set[Site] = frozenset()

    def __init__(self, program: Program, memory: Memory, workers: Workers) -> None:
        self._program, self._memory, self._workers = program, memory, workers

    def calls(self, phases: range, count: int) -> list[Call]:
        calls: list[Call] = []
        for lists in self.rounds(phases, count):
            bare = [[call for _, call in each] for each in lists]
            calls += bare[0] if len(bare) == 1 else [partial(self._workers.run, bare)]
        return calls

    def timed(self, phases: range, count: int) -> Callable[[], Mapping[Site, float]]:
        rounds = [list(map(_Stopwatch, lists)) for lists in self.rounds(phases, count)]

        def run() -> Mapping[Site, float]:
            seconds: dict[Site, float] = defaultdict(float)
            for watches in rounds:
                self._workers.run([[watch] for watch in watches])
            for watches in rounds:
                for site, taken in itertools.chain(*(watch.seconds for watch in watches)):
                    seconds[site] += taken / len(watches)
            return seconds

        return run

    def rounds(self, phases: range, count: int) -> Iterator[list[NodeCalls]]:
        """From barrier to barrier, the calls of each worker that has work."""
        for number in phases:
            phase = self._program.phases[number]
            if not count and phase.nodes[0].per_sample:
                continue
            blocks = [self._memory.plan.block(number, worker) for worker in range(phase.workers)]
            if phase.partition:
                tiles = [Tile(range(count), block) for block in blocks]
                yield [list(self._part(phase, *pair)) for pair in zip(phase.parts, tiles)]
                continue
            shares = split_evenly(count, phase.workers) if phase.tile else [range(0)]
            tiles = [Tile(*pair) for pair in zip(shares, blocks)]
            yield [list(self._loop(phase, *pair)) for pair in enumerate(tiles)]
            if merges := list(self._merges(phase, tiles)):
                yield [merges]

    def _part(self, phase: Phase, part: range, tile: Tile) -> Iterator[tuple[Node, Call]]:
        (node,) = phase.nodes
        inputs, results = phase.part_specs(part)
        values = zip((*node.inputs, *node.outputs), (*inputs, *results))
        arrays = [self._memory.array(x, tile, spec) for x, spec in values]
        return ((node, call) for call in node_calls(node, inputs, arrays, self._memory, tile))

    def _loop(self, phase: Phase, worker: int, share: Tile) -> Iterator[tuple[Node, Call]]:
        samples = share.samples
        parts = (
            split_evenly(len(samples), -(-len(samples) // phase.tile)) if phase.tile else [samples]
        )
        for part in parts:
            tile = Tile(samples[part.start : part.stop], share.block)
            for node in phase.nodes:
                yield from ((node, call) for call in self._tile(node, tile, worker, part.start > 0))

    def _tile(self, node: Node, tile: Tile, worker: int, adds: bool) -> Iterator[Call]:
        memory, additions = self._memory, []
        arrays = [memory.array(x, tile) for x in node.inputs]
        for y in node.outputs:
            result = total = self._total(y, tile, worker)
            if adds and not y.spec.per_sample:
                result = memory.in_buffer(memory.plan.tile_sums[y], y.spec, tile)
                additions.append(partial(node.op.merge, total, result, out=total))
            arrays.append(result)
        yield from node_calls(node, node.specs, arrays, memory, tile)
        yield from additions

    def _total(self, y: Value, tile: Tile, worker: int) -> Array:
        """Where a worker keeps a result. The first worker's sums are the final ones."""
        if worker and not y.spec.per_sample:
            return self._memory.in_buffer(self._memory.plan.worker_sums[y], y.spec, tile)
        return self._memory.array(y, tile)

    def _merges(self, phase: Phase, tiles: Sequence[Tile]) -> Iterator[tuple[Node, Call]]:
        """The calls that add up the workers' sums after a loop: in order, so that runs repeat."""
        for node in phase.nodes:
            for y, worker in itertools.product(node.sums, range(1, len(tiles))):
                total, own = (self._total(y, tiles[worker], each) for each in (0, worker))
                yield node, partial(node.op.merge, total, own, out=total)


class _Stopwatch:
    """A worker's calls, with a look at the clock wherever the layer changes."""

    def __init__(self, calls: NodeCalls) -> None:
        by_site = itertools.groupby(calls, lambda pair: pair[0].site)
        self._runs = [(site, [call for _, call in run]) for site, run in by_site]
        self.seconds: list[tuple[Site, float]] = []

    def __call__(self) -> None:
        self.seconds, start = [], perf_counter()
        for site, calls in self._runs:
            run_calls(calls)
            now = perf_counter()
            self.seconds.append((site, now - start))
            start = now
