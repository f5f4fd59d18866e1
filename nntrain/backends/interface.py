"""What the runtime asks of a back end."""

from collections.abc import Callable, Iterable, Mapping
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

    def calls(self, phases: range, count: int) -> list[Call]:
        """What runs these phases on the first `count` samples. The calls allocate no arrays."""

    def timed(self, count: int) -> Callable[[], Mapping[Site, float]]:
        """What runs all phases, and returns each layer's seconds as a mean over the workers."""


class Backend(Kernels, Protocol):
    """The compiler's side of it is `Kernels`. An instance has its own threads."""

    def load(self, program: Program, memory: Memory) -> LoadedProgram: ...

    def running(self) -> AbstractContextManager[None]:
        """The settings under which its calls must be made."""

    def close(self) -> None:
        """End its threads."""
