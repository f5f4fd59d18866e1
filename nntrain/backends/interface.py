"""What the runtime asks of a back end."""

from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import AbstractContextManager
from typing import Protocol

from nntrain.backends.memory import Memory
from nntrain.compiler import Kernels, Program
from nntrain.graph import Site

Call = Callable[[], object]


def run_calls(calls: Iterable[Call]) -> None:
    for call in calls:
        call()


class LoadedProgram(Protocol):
    """A program whose buffers have their addresses."""

    fallbacks: Set[Site]
    """Where it leaves work to NumPy, because its own back end has no kernel."""

    def calls(self, phases: range, count: int) -> list[Call]:
        """What runs these phases on the first `count` samples. The calls allocate no arrays."""

    def timed(self, phases: range, count: int) -> Callable[[], Mapping[Site, float]]:
        """What runs these phases, and returns each layer's seconds as a mean over the workers."""


class Backend(Kernels, Protocol):
    """The compiler's side of it is `Kernels`. An instance has its own threads."""

    def load(self, program: Program, memory: Memory) -> LoadedProgram: ...

    def running(self, only: LoadedProgram | None = None) -> AbstractContextManager[None]:
        """The settings under which its calls must be made, or those of `only` one program."""

    def close(self) -> None:
        """End its threads."""
