"""Handing a learner's training over to a device, and taking back what it learned there."""

import copy
import hashlib
import json
from collections.abc import Container

import numpy as np

from nntrain.errors import ConfigError, FormatError
from nntrain.formats import Contents, device_state
from nntrain.formats.contents import check_fit, first_not_finite
from nntrain.formats.device_state import Counters, Manifest, Stored
from nntrain.graph import Array, Shape
from nntrain.interop.c.growth import Growth
from nntrain.interop.c.training import Training
from nntrain.interop.quantization.calibration import quantized
from nntrain.interop.quantization.integers import Product
from nntrain.interop.quantization.losses import integer_graph
from nntrain.network import Network
from nntrain.optim.schedulers import Constant
from nntrain.training import state
from nntrain.training.engine import Mode
from nntrain.training.graphs import build_graph
from nntrain.training.learner import Learner
from nntrain.training.rebuilding import with_more_classes


def hand_over(learner: Learner, max_classes: int | None) -> tuple[Network, Contents, Training]:
    """The device goes on from where the learner stands, as a session would."""
    _check_settings(learner.network)
    learner.engine.graph(Mode.TRAIN)  # It raises if there is no loss.
    large, growth = (learner, None) if max_classes is None else _grown(learner, max_classes)
    engine, stepper, store = large.engine, copy.copy(large.stepper), large.engine.weights
    optimizer = stepper.update.require_optimizer() if store.spans else None
    if stepper.fixed_rate is None:
        stepper.plan(stepper.span)
    else:
        stepper.scheduler = Constant(learning_rate=stepper.fixed_rate)

    # The trained weights come first, in the layout that the stages of an update expect.
    offsets, size = {name: span.start for name, span in store.spans.items()}, store.trained_size
    for name in engine.graph(Mode.TRAIN).updates:
        offsets[name], size = size, size + store.specs[name].size
    size += size % 2
    parts = stepper.update.state if optimizer else {}
    classes = growth.classes if growth else 0
    manifest = Manifest(
        fingerprint(learner, offsets, classes),
        {n: Stored(at, store.specs[n].shape, store.specs[n].strides) for n, at in offsets.items()},
        {part: size + n * store.trained_size for n, part in enumerate(parts)},
        classes,
    )
    values = np.concatenate([np.zeros(size or 2, np.float32), *parts.values()])
    for name, stored in manifest.weights.items():
        # A class that is not in use has weights of 0, so that no decay or penalty sees them.
        used = _corner(learner.engine.store.specs[name].shape)
        stored.view(values)[used] = store[name][used]
    training = Training(
        engine.training_trace,
        engine.graph(Mode.TRAIN),
        engine.network.settings.batch_size,
        engine.stages,
        optimizer,
        stepper.scheduler,
        manifest,
        Counters(stepper.steps, stepper.samples, classes),
        values,
        growth,
    )
    return *large.snapshot("c"), training


def on_int8_backbone(
    network: Network, contents: Contents, training: Training
) -> tuple[Network, Contents, Training]:
    """Quantize the layers whose weights stay as they are."""
    weights = network.trace.weights
    moving = training.manifest.weights.keys() - network.trace.ranges.keys()
    network, contents = quantized(network, contents, {weights[name].layer for name in moving})
    if not any(isinstance(x.op, Product) for x in integer_graph(network, contents).nodes):
        raise ConfigError(
            "with --train, --int8 is for the frozen convolutional and dense layers, and this "
            "model has none; set 'trainable = false' in its first layers, or leave --int8 out"
        )
    trace = network.lower(training=True)
    graph = build_graph(network, trace, Mode.TRAIN)
    return network, contents, training._replace(trace=trace, graph=graph)


def _check_settings(network: Network) -> None:
    settings = network.settings
    if settings.average_decay:
        message = "a device keeps no average of the weights; set average_decay = 0 to train there"
        raise ConfigError(message, network.description.model.origin_of("average_decay"))
    for key, is_set in (
        ("virtual_batch", settings.virtual_batch > 1),
        ("accumulate_gradients", settings.accumulate_gradients),
        ("model_tensor_type", settings.kept_type),
    ):
        if is_set:
            raise ConfigError(
                f"a device trains in float32 with an update for each batch, so {key} has no form "
                "there; remove it. Samples go through one by one, so batch_size can be large",
                network.description.model.origin_of(key),
            )


def _corner(shape: Shape) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


def _classifier(learner: Learner) -> tuple[str, int]:
    """Its name, and the number of its classes."""
    ports = [(x.name, x.shape[-1]) for x in learner.network.signature.labels if x.categorical]
    if len(ports) != 1:
        raise ConfigError("to grow on a device, a model needs exactly one cross-entropy loss")
    return ports[0]


def _grown(learner: Learner, most: int) -> tuple[Learner, Growth]:
    label, classes = _classifier(learner)
    if most <= classes:
        raise ConfigError(f"the model has {classes} classes already; allow more than that")
    large = with_more_classes(learner, most - classes, None)
    axes = {
        name: axis
        for name, spec in large.engine.store.specs.items()
        for axis, size in enumerate(learner.engine.store.specs[name].shape)
        if size != spec.shape[axis]
    }
    growth = Growth(label, classes, most, axes)
    growth.check(large.engine.graph(Mode.TRAIN))
    return large, growth


def fingerprint(learner: Learner, stored: Container[str], classes: int) -> str:
    """A hash of what gives a state its meaning: the layers, the other weights, the preprocessing.

    States hold it, so it must never change. Of the classes' names, only so many count, if not 0.
    """
    layers, learned = learner.network.layers.values(), learner.preprocessing
    codings = [*map(learned.input_coding, range(len(learner.network.signature.inputs)))]
    codings += map(learned.label_coding, range(len(learner.network.trace.outputs)))
    facts = [
        sorted([x.name, x.kind, str(x.layer.activation), *map(str, x.sources)] for x in layers),
        [each.classes and each.classes[: classes or None] for each in codings],
    ]
    arrays = [x for name, x in sorted(learner.engine.weights.items()) if name not in stored]
    arrays += (x for each in codings if (s := each.scaling) for x in (s.mean, s.deviation))
    digest = hashlib.sha256(json.dumps(facts).encode())
    for array in arrays:
        digest.update(array.astype("<f4").tobytes())
    return digest.hexdigest()[:32]


def take_back(learner: Learner, content: bytes) -> Learner:
    """Load a device's state. The result is another learner if the classifier has grown."""
    with state.reading():
        manifest, counters, values = device_state.read(content)
        if manifest.fingerprint != fingerprint(learner, manifest.weights, manifest.classes):
            raise FormatError(
                "this state is of another model: the layers, the frozen weights or the "
                "preprocessing differ; load it into the model that was converted"
            )
        if manifest.classes and (more := counters.classes - _classifier(learner)[1]):
            if more < 0:
                raise FormatError(
                    f"this state has {counters.classes} classes, fewer than the model; "
                    "load it into the model that was converted"
                )
            learner = with_more_classes(learner, more, None)
        store = learner.engine.store

        def arrays(names: Container[str], start: int) -> dict[str, Array]:
            found = {n: x.view(values[start:]) for n, x in manifest.weights.items() if n in names}
            return {
                n: x[_corner(store.specs[n].shape)] if manifest.classes and n in store else x
                for n, x in found.items()
            }

        weights = arrays(manifest.weights, 0)
        check_fit(weights, learner.network, complete=False)
        statistics = learner.engine.training_trace.updates
        trained = [name for name, x in manifest.weights.items() if name not in statistics]
        moments = {
            f"optimizer/{part}/{name}": array
            for part, start in manifest.optimizer.items()
            for name, array in arrays(trained, start).items()
        }
    if bad := first_not_finite(weights | moments):
        raise FormatError(f"{bad} is not finite in this state; use an earlier one")
    learner.data.learned, learner.trained = learner.preprocessing, True
    learner.engine.assign(weights)
    stepper = learner.stepper
    stepper.restart()
    if state.fits(stepper, stored := state.State(state.capture(stepper).facts, moments)):
        state.restore(stepper, stored)
        stepper.steps, stepper.samples = counters.steps, counters.samples
    return learner
