"""A program, ready to run."""

from functools import partial

from nntrain.compiler import Program
from nntrain.graph import Array, Call, Input
from nntrain.runtime.binding import Binder, Place
from nntrain.runtime.exchange import Exchange
from nntrain.runtime.lanes import Lanes, run_calls
from nntrain.runtime.memory import WeightStore
from nntrain.runtime.ranks import Ranks

_BINDINGS = 4
"""How many batch sizes stay bound."""


class Executable:
    """Fill `inputs`, `run`, read `outputs`. Other programs may overwrite them afterwards."""

    def __init__(
        self,
        program: Program,
        arena: Array,
        weights: WeightStore,
        lanes: Lanes,
        ranks: Ranks | None = None,
    ) -> None:
        """With `ranks`, sums cover the samples of all; all must make it, and run it, together."""
        self.program, self._lanes = program, lanes
        self.binder = Binder(program, arena, weights)
        batch = Place(range(program.target.batch))
        self.inputs = {
            node.op.name: self.binder.array(node.outputs[0], batch)
            for node in program.graph.nodes
            if isinstance(node.op, Input)
        }
        self.outputs = {
            name: self.binder.array(y, batch) for name, y in program.graph.outputs.items()
        }
        self._commits = self.binder.commits(weights)
        self.exchange = Exchange(self.binder, weights, ranks) if ranks else None
        self._bound: dict[int, list[Call]] = {}

    def calls(self, count: int) -> list[Call]:
        """All of a run on the first `count` samples. A smaller batch uses the same offsets."""
        if count not in self._bound:
            if len(self._bound) == _BINDINGS:
                del self._bound[min(self._bound)]
            self._bound[count] = self._bind(count)
        return self._bound[count]

    def _bind(self, count: int) -> list[Call]:
        calls: list[Call] = []
        for number in range(len(self.program.phases)):
            lanes = [[call for _, call in lane] for lane in self.binder.lanes(number, count)]
            calls += lanes[0] if len(lanes) == 1 else [partial(self._lanes.run, lanes)]
            calls += (call for _, call in self.binder.merges(number, len(lanes)))
            if self.exchange:
                calls += [
                    *(() if count else self.exchange.idle[number]),
                    *self.exchange.after[number],
                ]
        return calls

    def run(self, count: int) -> None:
        run_calls(self.calls(count))

    def commit(self) -> None:
        """Keep the last run's new moving statistics."""
        run_calls(self._commits)
