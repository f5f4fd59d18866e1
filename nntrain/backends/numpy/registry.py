"""Which kernel runs an op, and which rule may replace the op by faster ones."""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from nntrain.backends.interface import Call
from nntrain.compiler import Graph, Needs, Speeds, Target
from nntrain.graph import Op, Spec, Value

# With several workers, each call hands over the GIL.
SPEEDS = Speeds(call=1.5e-6, contended_call=4e-6, barrier=100e-6)

Calls = TypeVar("Calls", bound=Callable[..., Iterable[Call]])
Rule = TypeVar("Rule", bound=Callable[..., Value | Sequence[Value] | None])


class Kernel(NamedTuple):
    calls: Callable[..., Iterable[Call]]
    """Given `(op, *inputs, *results, **scratch)` as arrays: the calls that fill the results."""
    needs: Callable[..., Needs]
    """Given `(op, *inputs)` as specs."""


class Selection:
    """What a rule knows beside its node."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self._made: dict[Hashable, Value] = {}

    def once(self, make: Callable[..., Value], *arguments: Hashable) -> Value:
        """`make(*arguments)`, shared by all rules that ask for the same."""
        key = (make, *arguments)
        return self._made.get(key) or self._made.setdefault(key, make(*arguments))


_KERNELS: dict[type[Op], Kernel] = {}
_RULES: dict[type[Op], Callable[..., Any]] = {}


def kernel(
    *ops: type[Op],
    scratch: Callable[..., Mapping[str, Spec]] = lambda *_: {},
    in_place: bool = False,
    needs: Callable[..., Needs] | None = None,
) -> Callable[[Calls], Calls]:
    """Register the function that yields an op's calls. `needs` is for more than the other two."""

    def usual(*arguments: object) -> Needs:
        return Needs(scratch(*arguments), range(len(arguments)) if in_place else ())

    def register(calls: Calls) -> Calls:
        _KERNELS.update(dict.fromkeys(ops, Kernel(calls, needs or usual)))
        return calls

    return register


def selects(*ops: type[Op]) -> Callable[[Rule], Rule]:
    """Register a rule: from `(selection, op, results, *inputs)` to new results, or to None."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def kernel_of(op: Op) -> Kernel | None:
    _import_kernels(type(op).__module__)
    return _KERNELS.get(type(op))


def rule_of(op: Op) -> Callable[..., Any] | None:
    _import_kernels(type(op).__module__)
    return _RULES.get(type(op))


@functools.cache
def _import_kernels(module_of_op: str) -> None:
    name = f"{__package__}.kernels.{module_of_op.rpartition('.')[2]}"
    if importlib.util.find_spec(name):
        importlib.import_module(name)
