"""Changing arrays that outlive a run, such as the weights and an optimizer's state."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from nntrain.graph import BATCH, Copy, Function, Op, Partition, ShapeError, Spec, Value


def in_place(
    formula: Callable[..., Iterable[Value]], targets: Sequence[Value], others: Sequence[Value] = ()
) -> tuple[Value, ...]:
    """Give flat arrays the new values `formula(*targets, *others)`, element by element.

    The others are flat arrays of the same length, or single numbers. The results are the targets
    after the change: whatever is to see the new values must read those.
    """
    inputs = (*targets, *others)
    return InPlace(trace_formula(formula, [x.spec for x in inputs], len(targets))).apply(*inputs)


def trace_formula(
    formula: Callable[..., Iterable[Value]], specs: Sequence[Spec], targets: int
) -> Function:
    def body(*arguments: Value) -> Iterable[Value]:
        results: list[Value] = []
        for old, new in zip(arguments[:targets], formula(*arguments), strict=True):
            # Each result has a node of its own, which says when it is to be computed.
            is_own = new.node.computes and new.spec == old.spec and new not in results
            results.append(new if is_own else Copy((0,), old.dtype)(new.broadcast_to(old.shape)))
        return results

    # To the formula, each element is a sample.
    function = Function.trace(body, [Spec.of((BATCH,) * x.ndim, x.dtype) for x in specs])
    if any(node.sums for node in function.nodes):
        raise ShapeError("an optimizer's formula must work element by element, and reduce no array")
    return function


@dataclass(frozen=True)
class InPlace(Op):
    """A back end runs it a chunk at a time, so its intermediate values need next to no memory."""

    formula: Function

    @property
    def overwrites(self) -> int:
        return len(self.formula.results)

    def results(self, *inputs: Spec) -> tuple[Spec, ...]:
        return inputs[: self.overwrites]

    def partition(self, *inputs: Spec) -> Partition:
        return Partition(tuple(0 if x.ndim else None for x in inputs), 0)


@dataclass(frozen=True)
class HostCalls(Op):
    """A step of a formula that Python code carries out, on the arrays themselves.

    `calls(*arrays, scratch)` is given each chunk once, and returns what to call in each run.
    """

    calls: Callable[..., Iterable[Callable[[], object]]]
    targets: int

    @property
    def overwrites(self) -> int:
        return self.targets

    def results(self, *inputs: Spec) -> tuple[Spec, ...]:
        return inputs[: self.targets]
