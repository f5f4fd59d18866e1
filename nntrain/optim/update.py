"""The part of a step that follows the backward pass, as graphs over the flat arrays.

Each graph is one stage. Which stages run depends on the step: on whether the gradient is finite,
and on whether a virtual batch is full.
"""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nntrain.backends import Call
from nntrain.compiler import Graph
from nntrain.graph import Array, Input, Key, Role, Spec, State, Value, Weight
from nntrain.ops.in_place import HostCalls, in_place
from nntrain.ops.statistics import SquaredNorm
from nntrain.optim.optimizers import Optimizer

WEIGHTS, GRADIENT, ACCUMULATED = "weights", "gradient", "accumulated"
"""The names of the flat arrays. Those of the optimizer's state come from `state_name`."""

FINITE = Key(Role.OUTPUT, "finite")

_FLUSH_BELOW = 1e-28


def state_name(part: str) -> str:
    return f"optimizer/{part}"


def pending_name(weight: str) -> str:
    """The name of the array in which a weight's update waits."""
    return f"pending/{weight}"


def average_name(weight: str = "") -> str:
    """The name of the array with a statistic's average, or with that of all trained weights."""
    return f"average/{weight}"


class ParamGroup(NamedTuple):
    """What the weights of a group have in common in an update."""

    rate_scale: float = 1
    decay: float = 0
    """This times the weight joins its gradient, after clipping."""
    clip: float | None = None


@dataclass(frozen=True)
class Stages:
    size: int
    """Of each flat array."""
    dtype: np.dtype[Any]
    groups: Mapping[ParamGroup, slice]
    """Where the weights of each group lie in them."""

    def _flat(self, name: str) -> Value:
        return State(name, Spec.of((self.size,), self.dtype))()

    def _scalar(self, name: str) -> Value:
        return Input(name, Spec.of((), self.dtype), Role.SCALAR)()

    def check(self, unscale: bool) -> Graph:
        """Take the loss scale out of the gradient, and tell whether it is `FINITE`."""
        gradient = self._flat(GRADIENT)
        if unscale:
            (gradient,) = in_place(lambda g, s: [g / s], [gradient], [self._scalar("loss_scale")])
        return Graph({FINITE: SquaredNorm()(gradient) < np.inf})

    def accumulate(self) -> Graph:
        total, gradient = map(self._flat, (ACCUMULATED, GRADIENT))
        return Graph(effects=in_place(lambda total, g: [total + g], [total], [gradient]))

    def average(self) -> Graph:
        """Make the gradient the accumulated sum over its `weight`."""
        others = self._flat(ACCUMULATED), self._scalar("weight")
        effects = in_place(lambda _, total, n: [total / n], [self._flat(GRADIENT)], others)
        return Graph(effects=effects)

    def move_statistics(self, specs: Mapping[str, Spec], scaled: Iterable[str]) -> Graph:
        """Give these weights their pending values. The `scaled` go a share of the way there.

        That share is a scalar with the weight's name.
        """
        effects: list[Value] = []
        for name, spec in specs.items():
            flat = Spec.of((spec.size,), spec.dtype)
            old, new = Weight(name, flat)(), State(pending_name(name), flat)()
            if name in scaled:
                others = new, self._scalar(name)
                effects += in_place(_towards, [old], others)
            else:
                effects += in_place(lambda _, new: [new], [old], [new])
        return Graph(effects=effects)

    def move_average(self, specs: Mapping[str, Spec]) -> Graph:
        """Move the averages of the trained weights and of these by a `share` of their way."""
        pairs = [(self._flat(average_name()), self._flat(WEIGHTS))]
        for name, spec in specs.items():
            flat = Spec.of((spec.size,), spec.dtype)
            pairs.append((State(average_name(name), flat)(), Weight(name, flat)()))
        share = self._scalar("share")
        return Graph(effects=[y for a, b in pairs for y in in_place(_towards, [a], [b, share])])

    def update(self, optimizer: Optimizer) -> Graph:
        """Clip, decay and step. The scalars are those that `numbers` gives."""
        arrays = map(self._flat, (WEIGHTS, *map(state_name, optimizer.state), GRADIENT))
        *targets, gradient = arrays
        clipped = [_part(gradient, span) for group, span in self.groups.items() if group.clip]
        squares = [SquaredNorm()(x) for x in clipped]
        norm = functools.reduce(operator.add, squares) ** 0.5 + 1e-6 if squares else None
        names, effects = list(optimizer.numbers(0, 0)), list[Value]()
        for index, (group, span) in enumerate(self.groups.items()):
            others = [_part(gradient, span), *(self._scalar(f"{index}/{name}") for name in names)]
            if norm and group.clip:
                others.append((group.clip / norm).map(np.minimum, 1).astype(self.dtype))
            formula = partial(_step, optimizer, group, names)
            effects += in_place(formula, [_part(x, span) for x in targets], others)
        return Graph(effects=effects)

    def numbers(self, optimizer: Optimizer, step: Any, rate: Any) -> dict[str, Any]:
        """The scalars of an update, by name."""
        return {
            f"{index}/{name}": number
            for index, group in enumerate(self.groups)
            for name, number in optimizer.numbers(step, rate * group.rate_scale).items()
        }

    def flush_subnormals(self, optimizer: Optimizer) -> Graph:
        """Make zero what is about to become subnormal.

        The moments of a dead unit decay into that range, where arithmetic is 40 times slower, and
        stick there.
        """

        def flushed(x: Value) -> list[Value]:
            return [x * (abs(x) > _FLUSH_BELOW)]

        arrays = map(self._flat, (WEIGHTS, *map(state_name, optimizer.state)))
        return Graph(effects=[y for x in arrays for y in in_place(flushed, [x])])


def _part(x: Value, span: slice) -> Value:
    return x.slice(0, span.start, span.stop)


def _towards(start: Value, end: Value, share: Value) -> list[Value]:
    return [start + (end - start) * share]


def _step(
    optimizer: Optimizer, group: ParamGroup, names: Sequence[str], w: Value, *others: Value
) -> Sequence[Value]:
    count = len(optimizer.state)
    state, (g, *numbers) = others[:count], others[count:]
    if group.clip:
        g *= numbers.pop()
    if group.decay:
        g += w * group.decay
    keys = (*optimizer.state, *names)
    if type(optimizer).calls is Optimizer.calls:
        return optimizer.formula(w, g, **dict(zip(keys, (*state, *numbers))))

    def calls(w: Array, *chunks: Array) -> Iterable[Call]:
        *named, g, scratch = chunks
        return optimizer.calls(w, g, scratch, **dict(zip(keys, named)))

    return HostCalls(calls, 1 + count).apply(w, *state, *numbers, g)
