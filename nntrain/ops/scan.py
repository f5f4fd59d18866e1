"""A loop over the steps of sequences."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from nntrain.graph import BATCH, Function, Op, Spec, Value
from nntrain.ops.routing import concat


def scan(
    body: Callable[..., Iterable[Value]],
    initial: Sequence[Value],
    sequences: Sequence[Value],
    shared: Sequence[Value] = (),
    *,
    reverse: bool = False,
) -> tuple[Value, ...]:
    """Call `body(*carries, *steps, *shared)` for each step of sequences (batch, step, feature).

    It returns any values (batch, feature), and then the new carries. The results are those values
    stacked into sequences, and then the last carries.
    """
    carries = [x.contiguous() for x in initial]
    specs = [x.spec for x in (*carries, *(_step(x, 0) for x in sequences), *shared)]
    op = Scan(Function.trace(body, specs), len(carries), len(sequences), reverse)
    return op.apply(*carries, *sequences, *shared)


def _step(sequence: Value, index: int) -> Value:
    return sequence.slice(1, index, index + 1).reshape(BATCH, sequence.shape[2])


@dataclass(frozen=True)
class Scan(Op):
    """A back end without loops of its own unrolls it."""

    body: Function
    carries: int
    sequences: int
    reverse: bool

    @property
    def stacked(self) -> int:
        return len(self.body.results) - self.carries

    def results(self, *inputs: Spec) -> tuple[Spec, ...]:
        count, stacked = inputs[self.carries].shape[1], self.body.results[: self.stacked]
        sequences = (Spec.of((BATCH, count, y.shape[1]), y.dtype) for y in stacked)
        return *sequences, *(x.like() for x in inputs[: self.carries])

    def decompose(self, *inputs: Value) -> list[Value]:
        carries, rest = list(inputs[: self.carries]), inputs[self.carries :]
        sequences, shared = rest[: self.sequences], rest[self.sequences :]
        direction, rows = -1 if self.reverse else 1, []
        for index in range(sequences[0].shape[1])[::direction]:
            results = self.body(*carries, *(_step(x, index) for x in sequences), *shared)
            carries = [y.contiguous() for y in results[self.stacked :]]
            rows.append([y.reshape(BATCH, 1, y.shape[1]) for y in results[: self.stacked]])
        return [*(concat(column, 1) for column in zip(*rows[::direction])), *carries]

    def flops(self, *inputs: Spec) -> int:
        step = sum(node.op.flops(*node.specs) for node in self.body.nodes)
        return step * inputs[self.carries].shape[1]
