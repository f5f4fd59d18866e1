"""The learning rate and an optimizer's other numbers, as graphs of the step's number.

They are in float64, but for functions, which a device has in float32 only.
"""

import math

import numpy as np

from nntrain.compiler import Graph
from nntrain.errors import ConfigError
from nntrain.graph import Constant, Key, Map, Node, Role, Value, constant
from nntrain.ops.indexing import select
from nntrain.optim import Adam, Optimizer, Scheduler, Stages, annealing
from nntrain.optim.optimizers import AdamW
from nntrain.optim.schedulers import Constant as ConstantRate
from nntrain.optim.schedulers import Exponential, Step

_TRACEABLE = (Optimizer.numbers, Adam.numbers, AdamW.numbers)
"""Another's may branch on the step, which a trace would not see."""


def numbers_of(
    stages: Stages, optimizer: Optimizer, scheduler: Scheduler, step: Value
) -> dict[Key, Value]:
    """The scalars of `stages.update`."""
    kind = type(optimizer)
    if kind.calls is not Optimizer.calls or kind.numbers not in _TRACEABLE:
        raise ConfigError(
            f"the optimizer {kind.__name__} has `calls` or `numbers` of its own, which are Python "
            "and have no form in C; give it a `formula` alone, or use a built-in optimizer"
        )
    rate = _rate(scheduler, step)
    if scheduler.warmup_steps > 1:
        rate *= ((step + 1) / scheduler.warmup_steps).map(np.minimum, 1)
    numbers = {
        Key(Role.SCALAR, name): (x if isinstance(x, Value) else step.full(x)).astype(np.float32)
        for name, x in stages.numbers(optimizer, step, rate).items()
    }
    return dict(Graph(numbers).rewrite(_without_float64_power).outputs)


def _rate(s: Scheduler, step: Value) -> Value:
    # A subclass from outside may have changed the rule, and a device counts no epochs to plateau.
    match s if type(s).__module__.startswith("nntrain.") else None:
        case ConstantRate(learning_rate=rate) | annealing.ReduceOnPlateau(learning_rate=rate):
            return step.full(rate)
        case Exponential() as s:
            return s.learning_rate * s.decay_rate ** (step / s.decay_steps)
        case Step() as s:
            result = step.full(s.learning_rate[-1])
            for last, rate in reversed([*zip(s.iteration, s.learning_rate)]):
                result = select(step <= last, step.full(rate), result)
            return result
        case annealing.Cosine() as s:
            cycles = step / s.decay_steps
            done = cycles - cycles.astype(np.int64).astype(np.float64)
            return _cosine(s.max_learning_rate, s.min_learning_rate, done)
        case annealing.Linear() as s:
            high, low = s.max_learning_rate, s.min_learning_rate
            return (high - (high - low) * step / s.decay_steps).map(np.maximum, low)
        case annealing.OneCycle(total_steps=int(total)) as s:
            first, peak = s.max_learning_rate / s.div_factor, s.pct_start * total - 1
            done = ((step - peak) / (total - 1 - peak)).map(np.minimum, 1)
            fall = _cosine(s.max_learning_rate, first / s.final_div_factor, done)
            return select(step < peak, _cosine(first, s.max_learning_rate, step / peak), fall)
    raise ConfigError(
        f"the scheduler {type(s).__name__} is Python, and has no form in C; use a built-in one"
    )


def _cosine(start: float, end: float, done: Value) -> Value:
    cosine = (done * math.pi).astype(np.float32).map(np.cos).astype(np.float64)
    return end + (start - end) * (1 + cosine) / 2


def _without_float64_power(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """A power near 1 keeps its distance from 1 exact, which Adam's bias correction divides by."""
    if node.op != Map(np.power) or not isinstance(base := inputs[0].node.op, Constant):
        return None
    if not (number := base.array.item()):
        return constant(0, np.float64)
    exponent = (inputs[1] * math.log(number)).astype(np.float32)
    near, far = (exponent.map(each).astype(np.float64) for each in (np.expm1, np.exp))
    return select(exponent > -1, near + 1, far)
