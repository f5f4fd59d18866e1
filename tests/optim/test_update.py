"""The update as graph: its kernels against the primitives, and optimizers of a user's own."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import nntrain
from nntrain.backends import allocate
from nntrain.backends.numpy.evaluation import evaluate
from nntrain.compiler import Target, decompose_function
from nntrain.extend import Optimizer, optimizers
from nntrain.graph import Spec
from nntrain.ops.in_place import trace_formula
from nntrain.training import Engine, Stepper

from harness import PRIMITIVES, network

LAYERS = {
    "x": "type=input | input_shape=300",
    "wide": "type=fully_connected | unit=500 | weight_decay=0.1 | clip_grad_by_norm=1",
    "out": "type=fully_connected | unit=2 | learning_rate_scale=3 | clip_grad_by_norm=2",
}
BUILT_IN = [
    *sorted(optimizers),
    "sgd | momentum=0.9 | nesterov=true",
    "rmsprop | momentum=0.5",
    "adamw | weight_decay=0.1",
]


def updated(optimizer, steps=3, **target):
    """The engine after some updates from random gradients, and what each update was given."""
    engine = Engine(
        network(LAYERS, "loss=mse", f"type={optimizer}"), np.float64, Target(1, **target)
    )
    update, rng, given = Stepper(engine).update, np.random.default_rng(0), []
    for step in range(steps):
        for array in engine.weights.views(engine.weights.gradient).values():
            array[...] = rng.standard_normal(array.shape)
        given.append((engine.weights.trained.copy(), engine.weights.gradient.copy()))
        update.apply(step, 0.01)
        np.testing.assert_array_equal(engine.weights.gradient, given[-1][1])
    return engine, given


def by_primitives(optimizer, w, g, state, numbers):
    """The optimizer's formula, with each primitive on whole arrays and in new memory."""
    arrays = [w, *state, g, *map(np.array, numbers.values())]

    def formula(w, *values):
        named = dict(zip((*optimizer.state, "g", *numbers), values))
        return optimizer.formula(w, named.pop("g"), **named)

    function = trace_formula(formula, [Spec.of(x.shape, x.dtype) for x in arrays], 1 + len(state))
    function = decompose_function(function, lambda node: False)
    memory = {x: array.flatten() for x, array in zip(function.arguments, arrays)}
    for node in function.nodes:
        assert not node.computes or type(node.op) in PRIMITIVES
        evaluate(node, memory, range(len(w)))
    return [memory[y].view(np.float64) for y in function.results]


@pytest.mark.parametrize("properties", BUILT_IN)
@pytest.mark.parametrize("target", [{}, {"plain": True}, {"threads": 3, "eager": True}])
def test_the_primitives_alone_give_the_same_update(properties, target):
    engine, given = updated(properties, **target)
    optimizer, expected = engine.network.optimizer, given[0][0]
    state = [allocate(len(expected), np.float64) for _ in optimizer.state]
    for step, (_, gradient) in enumerate(given):
        for group, span in engine.stages.groups.items():
            w, own = expected[span], [x[span] for x in state]
            g = gradient[span] * min(1, group.clip / (np.linalg.norm(gradient) + 1e-6))
            numbers = optimizer.numbers(step, 0.01 * group.rate_scale)
            results = by_primitives(optimizer, w, g + group.decay * w, own, numbers)
            for array, result in zip((w, *own), results):
                array[...] = result
    np.testing.assert_allclose(engine.weights.trained, expected, rtol=0, atol=1e-12)


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(optimizers, "_classes", dict(optimizers))
    return lambda cls: optimizers.register("mine")(dataclass(frozen=True, kw_only=True)(cls))


def test_an_optimizer_may_define_numpy_calls(register):
    @register
    class Momentum(Optimizer):
        state = ("velocity",)

        def calls(self, w, g, scratch, *, rate, velocity):
            yield partial(np.multiply, velocity, 0.9, velocity)
            yield partial(np.add, velocity, g, velocity)
            yield partial(np.multiply, velocity, rate, scratch)
            yield partial(np.subtract, w, scratch, w)

    ours, theirs = (updated(kind)[0].weights.trained for kind in ("mine", "sgd | momentum=0.9"))
    np.testing.assert_array_equal(ours, theirs)


def test_numpy_calls_may_build_on_those_of_a_built_in_optimizer(register):
    @register
    class Shrinking(optimizers["adam"]):
        def calls(self, w, g, scratch, **named):
            yield from super().calls(w, g, scratch, **named)
            yield partial(np.multiply, w, 0.5, w)

    ours, theirs = (updated(kind, 1)[0].weights.trained for kind in ("mine", "adam"))
    np.testing.assert_array_equal(2 * ours, theirs)


def test_a_formula_sees_the_old_values_whatever_it_returns(register):
    @register
    class HeavyBall(Optimizer):
        state = ("previous", "last_gradient")

        def formula(self, w, g, *, rate, previous, last_gradient):
            return w - rate * (g + last_gradient) + 0.5 * (w - previous), w, g

    engine, given = updated("mine")
    (previous, _), (w, _) = given[-2:]
    span = next(span for group, span in engine.stages.groups.items() if group.rate_scale == 3)
    last, g = (x * 2 / (np.linalg.norm(x) + 1e-6) for _, x in given[-2:])
    expected = w - 0.03 * (g + last) + 0.5 * (w - previous)
    np.testing.assert_allclose(engine.weights.trained[span], expected[span], atol=1e-12)


def test_a_formula_that_reduces_is_refused(register):
    @register
    class Normalized(Optimizer):
        def formula(self, w, g, *, rate):
            return [w - rate * g / (g**2).sum()]

    with pytest.raises(nntrain.ConfigError, match="element by element"):
        updated("mine")
