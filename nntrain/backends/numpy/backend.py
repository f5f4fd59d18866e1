"""The NumPy back end, as the compiler and the runtime see it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nntrain.backends.interface import LoadedProgram
from nntrain.backends.memory import Memory
from nntrain.backends.numpy.binding import BoundProgram
from nntrain.backends.numpy.blas import single_threaded_blas
from nntrain.backends.numpy.registry import SPEEDS, Selection, kernel_of, rule_of
from nntrain.backends.numpy.workers import Workers, kernel_settings
from nntrain.compiler import Graph, Needs, Program, Target
from nntrain.graph import Node, Op, Spec, Value


class NumpyBackend:
    speeds = SPEEDS

    def __init__(self) -> None:
        self._workers = Workers()

    def supports(self, node: Node) -> bool:
        return bool(kernel_of(node.op) or rule_of(node.op))

    def rewrite(self, graph: Graph, target: Target) -> Graph:
        selection = Selection(graph, target)

        def select(node: Node, inputs: tuple[Value, ...]) -> Value | Sequence[Value] | None:
            rule = rule_of(node.op) if node.per_sample else None
            return rule and rule(selection, node.op, node.outputs, *inputs)

        return graph.rewrite(select)

    def needs(self, op: Op, inputs: Sequence[Spec]) -> Needs:
        kernel = kernel_of(op)
        return kernel.needs(op, *inputs) if kernel else Needs()

    def load(self, program: Program, memory: Memory) -> BoundProgram:
        return BoundProgram(program, memory, self._workers)

    @contextmanager
    def running(self, only: LoadedProgram | None = None) -> Iterator[None]:
        with single_threaded_blas(), kernel_settings():
            yield

    def close(self) -> None:
        self._workers.close()
