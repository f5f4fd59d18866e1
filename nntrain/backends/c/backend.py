"""The native back end, as the compiler and the runtime see it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from nntrain.backends.c import selection
from nntrain.backends.c.library import has_kernel, needs_of
from nntrain.backends.c.loading import CompiledProgram, ThreadPool
from nntrain.backends.c.machine import Machine, this_machine
from nntrain.backends.interface import LoadedProgram
from nntrain.backends.memory import Memory
from nntrain.backends.numpy import NumpyBackend
from nntrain.compiler import Graph, Needs, Program, Speeds, Target
from nntrain.graph import Node, Op, Spec

_NO_SETTINGS = nullcontext()


class NativeBackend:
    speeds = Speeds(call=0.03e-6, contended_call=0.03e-6, barrier=1.5e-6)

    def __init__(self, machine: Machine | None = None) -> None:
        self.machine = machine or this_machine()
        self._pool, self._numpy = ThreadPool(), NumpyBackend()

    def supports(self, node: Node) -> bool:
        return selection.supports(node)

    def rewrite(self, graph: Graph, target: Target) -> Graph:
        return selection.rewrite(graph, target, self.machine)

    def needs(self, op: Op, inputs: Sequence[Spec]) -> Needs:
        """An op that has no C form, such as a user's ufunc, runs in NumPy between two calls."""
        if has_kernel(op):
            return needs_of(op, inputs, self.machine)
        return self._numpy.needs(op, inputs)._replace(runs_alone=True)

    def load(self, program: Program, memory: Memory) -> CompiledProgram:
        return CompiledProgram(
            program, memory, self.machine, self._pool, self._numpy.load(program, memory)
        )

    def running(self, only: LoadedProgram | None = None) -> AbstractContextManager[None]:
        """NumPy's settings cost as much as a small prediction, so one in C alone skips them."""
        return _NO_SETTINGS if only and not only.fallbacks else self._numpy.running()

    def close(self) -> None:
        self._pool.close()
        self._numpy.close()
