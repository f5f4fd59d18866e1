"""A step on the samples that a caller hands in, however many they are."""

from typing import NamedTuple

import numpy as np

from nntrain.data import Batch
from nntrain.errors import DataError, TrainingError
from nntrain.graph import Array, Key, Role
from nntrain.training.engine import Mode
from nntrain.training.learner import Learner
from nntrain.training.runner import Runner
from nntrain.training.stepper import Stepper


class Outcome(NamedTuple):
    loss: float
    losses: dict[str, float]
    """By layer."""
    outputs: list[Array]


def take_step(learner: Learner, x: object, y: object, training: bool) -> Outcome:
    """More samples than a batch holds go through in parts, and still make one step."""
    engine, preprocessing = learner.engine, learner.preprocessing
    signature = learner.network.signature
    runner = engine.runner(Mode.TRAIN if training else Mode.EVALUATE)
    inputs = preprocessing.inputs(x, signature)
    if not (count := len(inputs[0])):
        raise DataError("a step needs at least one sample")
    labels = preprocessing.labels(y, signature, count)
    if training:
        _get_ready(learner.stepper)

    total = runner.executable.outputs[Key(Role.LOSS)]
    parts = runner.named(Role.LOSS) or dict.fromkeys(learner.network.trace.losses, total)
    loss, losses = 0.0, dict.fromkeys(parts, 0.0)
    outputs = [np.empty((count, *each.shape[1:]), each.dtype) for each in runner.outputs]
    with engine.running():
        for batch in runner.fill(inputs, labels):
            if training:
                _learn(learner.stepper, runner, batch, count)
            else:
                runner.run(batch)
            share = batch.count / count
            loss += runner.loss * share
            for name, part in parts.items():
                losses[name] += part.item() * share
            for output, buffer in zip(outputs, runner.outputs):
                output[batch.rows[0] :][: batch.count] = buffer[: batch.count]
    if training:
        learner.trained, learner.data.learned = True, preprocessing
    return Outcome(loss, losses, preprocessing.outputs(outputs))


def _get_ready(stepper: Stepper) -> None:
    """Raise what would keep the step from ending in an update."""
    if not stepper.engine.network.settings.accumulate_gradients:
        stepper.update.require_optimizer()
        if stepper.fixed_rate is None:
            stepper.plan(stepper.span)


def _learn(stepper: Stepper, runner: Runner, batch: Batch, count: int) -> None:
    """From one part of a step's `count` samples."""
    accumulates = stepper.engine.network.settings.accumulate_gradients
    if batch.count == count and not accumulates:
        stepper.step(batch, runner, checked=True)
        return
    weight = batch.count / (count if accumulates else runner.batch_size)
    try:
        stepper.accumulate(batch, runner, weight, checked=True, first=not batch.rows[0])
    except TrainingError:
        if batch.rows[0]:  # The sum holds some of a step that was refused.
            stepper.discard()
        raise
    if batch.rows[-1] == count - 1:
        stepper.keep_accumulated() if accumulates else stepper.end_step()
