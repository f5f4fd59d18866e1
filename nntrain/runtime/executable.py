"""A program, ready to run."""

import itertools
from collections.abc import Iterator, Mapping

from nntrain.backends import Backend, Call, Memory, run_calls
from nntrain.backends.memory import Tile
from nntrain.compiler import Graph, Program
from nntrain.graph import Array, Constant, Input, State, Value, Weight
from nntrain.runtime.exchange import Exchange
from nntrain.runtime.ranks import Ranks
from nntrain.runtime.weights import WeightStore

_BINDINGS = 4
"""How many batch sizes stay bound."""


class Executable:
    """Fill `inputs`, `run`, read `outputs`. Other programs may overwrite them afterwards."""

    def __init__(
        self,
        program: Program,
        backend: Backend,
        arena: Array,
        weights: WeightStore,
        *,
        state: Mapping[str, Array] | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        """With `ranks`, sums cover the samples of all; all must make it, and run it, together."""
        self.program, graph = program, program.graph
        memory = Memory(program.plan, arena, dict(_external(graph, weights, state or {})))
        batch = Tile(range(program.target.batch))
        self.inputs = {
            node.op.key: memory.array(node.outputs[0], batch)
            for node in graph.nodes
            if isinstance(node.op, Input)
        }
        self.outputs = {key: memory.array(y, batch) for key, y in graph.outputs.items()}
        self.loaded = backend.load(program, memory)
        self.exchange = Exchange(program, memory, weights, ranks) if ranks else None
        self._bound: dict[int, list[Call]] = {}

    def calls(self, count: int) -> list[Call]:
        """All of a run on the first `count` samples. A smaller batch uses the same offsets."""
        if count not in self._bound:
            if len(self._bound) == _BINDINGS:
                del self._bound[min(self._bound)]
            self._bound[count] = self._bind(count)
        return self._bound[count]

    def _bind(self, count: int) -> list[Call]:
        """The back end runs from one exchange between the ranks to the next."""
        exchanges = self.exchange.calls(count) if self.exchange else {}
        cuts = sorted({0, len(self.program.phases), *(number + 1 for number in exchanges)})
        calls: list[Call] = []
        for start, stop in itertools.pairwise(cuts):
            calls += self.loaded.calls(range(start, stop), count)
            calls += exchanges.get(stop - 1, ())
        return calls

    def run(self, count: int = 0) -> None:
        run_calls(self.calls(count))


def _external(
    graph: Graph, weights: WeightStore, state: Mapping[str, Array]
) -> Iterator[tuple[Value, Array]]:
    """The flat array of each value that is not in the arena."""
    for name, y in graph.gradients.items():
        yield y.base, weights.gradient[weights.spans[name]]
    for name, y in graph.updates.items():
        yield y.base, weights.pending(name)
    for node in graph.nodes:
        match node.op:
            case Weight(name):
                yield node.outputs[0], weights.memory(name)
            case State(name):
                yield node.outputs[0], state[name]
            case Constant():
                yield node.outputs[0], node.op.array.flatten()
