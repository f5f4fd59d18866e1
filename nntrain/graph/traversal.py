"""Dead-code removal, for our graphs, lists of layers and the graphs of other runtimes alike."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def reachable(roots: Iterable[T], inputs_of: Callable[[T], Iterable[T]]) -> set[T]:
    """The roots, and all that they depend on. Everything else is dead code."""
    found = set(roots)
    stack = list(found)
    while stack:
        for item in inputs_of(stack.pop()):
            if item not in found:
                found.add(item)
                stack.append(item)
    return found
