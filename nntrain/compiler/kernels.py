"""All that the compiler knows of a back end."""

from collections.abc import Container, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

from nntrain.compiler.graph import Graph
from nntrain.compiler.target import Target
from nntrain.graph import Node, Op, Spec


class Needs(NamedTuple):
    """What the kernel of an op asks of the schedule and of the memory plan."""

    scratch: Mapping[str, Spec] = MappingProxyType({})
    """Buffers that live only while it runs. They start with any content."""
    in_place: Container[int] = ()
    """The inputs on which its first result may lie, if they have the same layout."""
    rounds: int = 1
    """How often it goes through its shared inputs for one tile, such as a sequence's steps."""
    max_workers: int | None = None
    """The most workers among which it pays to partition it."""
    partitions: bool = True
    """Whether it may leave its loop to take the whole batch at once, which costs memory."""
    accumulates: bool = False
    """Whether it adds a tile's sums to those of earlier tiles by itself."""
    runs_alone: bool = False
    """Whether it needs a phase to itself, as it does if another back end runs it."""


class Speeds(NamedTuple):
    """The seconds that things take on a core of the 2020s. Only their ratios matter."""

    call: float
    contended_call: float
    """A call while other workers make calls too."""
    barrier: float
    flop: float = 1 / 100e9
    cached_byte: float = 1 / 50e9
    memory_byte: float = 1 / 12e9


class Kernels(Protocol):
    @property
    def speeds(self) -> Speeds: ...

    def supports(self, node: Node) -> bool:
        """Whether it can run the node. One that it cannot is decomposed, if it is no primitive."""

    def rewrite(self, graph: Graph, target: Target) -> Graph:
        """The graph after its own fusions and choices of kernels."""

    def needs(self, op: Op, inputs: Sequence[Spec]) -> Needs: ...
