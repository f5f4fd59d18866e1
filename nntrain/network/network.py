"""A description that has been checked and wired, and can be lowered to a graph."""

import copy
import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from nntrain.config import PropertyError, bind
from nntrain.data import Port, Signature
from nntrain.errors import ConfigError, Problems, suggest, warn
from nntrain.graph import Site, building
from nntrain.graph.traversal import reachable
from nntrain.layers import Activation, Layer, Loss, Scope, Trace, layers
from nntrain.layers.losses import CrossEntropy
from nntrain.layers.scope import Rounding
from nntrain.network import plugins
from nntrain.network.custom_losses import add_custom_losses, find_loss_layers
from nntrain.network.description import Description, check_layer_count
from nntrain.network.lint import warn_of_likely_mistakes
from nntrain.network.lora import adapted_layers
from nntrain.network.lowering import inputs_of, located_in_layer, lower_layer, lower_model_loss
from nntrain.network.quantizing import plan_training
from nntrain.network.settings import Settings
from nntrain.network.wiring import Wired, last_layers, weight_owner, wire
from nntrain.optim import Optimizer, ParamGroup, Scheduler, optimizers, schedulers

if TYPE_CHECKING:
    from nntrain.layers.cache import KeyValueCache

T = TypeVar("T")

_BOUNDED = {
    Activation.SIGMOID,
    Activation.SOFTMAX,
    Activation.TANH,
    Activation.RELU,
    Activation.RELU6,
}


class Network:
    """The constructor raises all of the description's errors together. It allocates no arrays."""

    def __init__(self, description: Description) -> None:
        check_layer_count(len(description.layers), description.model.origin)
        plugins.load_named(description.model)
        self.description = description
        self.settings = Settings()
        self.optimizer: Optimizer | None = None
        self.scheduler: Scheduler | None = None
        with Problems() as problems:
            with problems.gather():
                plugins.check_permission(description)
            with problems.gather():
                self.settings = self._bind_settings()
            with problems.gather():
                if description.optimizer:
                    self.optimizer = optimizers.create(description.optimizer)
            with problems.gather():
                self.scheduler = self._bind_scheduler()
            if not description.layers:
                message = "the model has no layers; add a section with 'type = input'"
                raise ConfigError(message, description.model.origin)
            sections = adapted_layers(description, self.settings)
            earlier = len(problems.errors)
            self.layers = wire(sections, self.settings.input_layers, problems)
            """The layers by name, in running order."""
            self.rounding: Mapping[str, Rounding] = {}
            if len(problems.errors) > earlier:
                # Check the shapes up to the invalid layers. Which layers are last is unknown.
                self._lower_all(Trace(False, np.dtype(np.float32), 0), last=(), in_loss=())
            else:
                self.rounding = plan_training(self.layers, self.settings.quantize)
                self.trace = self.lower(training=False)
                """The network lowered for inference, which gives every shape and weight."""
        warn_of_likely_mistakes(description, self.settings, self.layers, self.trace, self._decays)

    def _bind_settings(self) -> Settings:
        section = self.description.model
        settings = bind(Settings, section, "the model")
        loss = settings.loss or "none"
        if loss not in ("cross", "none") and not (
            layers.knows(loss) and issubclass(layers[loss], Loss)
        ):
            known = [name for name, cls in layers.items() if issubclass(cls, Loss)]
            message = f"loss cannot be {loss!r}; {suggest(loss, ['cross', 'none', *known])}"
            raise ConfigError(message, section.origin_of("loss"))
        if settings.class_weights and not (
            loss == "cross" or (loss != "none" and issubclass(layers[loss], CrossEntropy))
        ):
            message = "class_weights needs a cross-entropy as [Model] loss, or goes in a loss layer"
            raise ConfigError(message, section.origin_of("class_weights"))
        return settings

    def _bind_scheduler(self) -> Scheduler | None:
        optimizer, section = self.description.optimizer, self.description.scheduler
        if section is None:
            return self.optimizer.scheduler if self.optimizer else None
        if optimizer is None:
            message = "a scheduler has no effect without an [Optimizer] section; add one"
            warn(message, section.origin)
        elif "decay_rate" in optimizer:
            message = "decay_rate cannot stand beside a scheduler; remove one of them"
            raise ConfigError(message, optimizer.origin_of("decay_rate"))
        elif "learning_rate" in optimizer:
            message = "learning_rate has no effect beside a scheduler; set the scheduler's"
            warn(message, optimizer.origin_of("learning_rate"))
        return schedulers.create(section)

    def lower(
        self, training: bool, dtype: DTypeLike = np.float32, cache: "KeyValueCache | None" = None
    ) -> Trace:
        trace = Trace(training, np.dtype(dtype), self.settings.seed, self.settings.batch_size)
        trace.saves_in_half = training and bool(self.settings.kept_type)
        trace.cache, trace.rounding = cache, self.rounding
        in_loss = find_loss_layers(self.layers, self.settings.loss_name)
        self._lower_all(trace, last_layers(self.layers), in_loss)
        trace.inputs = self._ordered("input_layers", trace.inputs)
        trace.outputs = self._ordered("label_layers", trace.outputs)
        trace.labels = {name: trace.labels[name] for name in trace.outputs if name in trace.labels}
        if in_loss:
            add_custom_losses(self.layers, in_loss, trace)
        return trace

    def rounded(self, plan: Mapping[str, Rounding]) -> "Network":
        """The same layers, rounded as this plan says in place of what their keys ask for."""
        network = copy.copy(self)
        network.rounding = plan
        network.trace = network.lower(training=False)
        return network

    def _lower_all(self, trace: Trace, last: Collection[str], in_loss: Collection[str]) -> None:
        with Problems() as problems:
            for node in self.layers.values():
                # A layer after an invalid one has no input shapes, and is skipped.
                if all(source.layer in trace.values for source in node.sources):
                    with problems.gather(), building(Site(node.name)):
                        self._lower(node, trace, node.name in last, node.name in in_loss)

    def _lower(self, node: Wired, trace: Trace, is_last: bool, in_loss: bool) -> None:
        owner, loss = weight_owner(node, self.layers), self.settings.loss or "none"
        scope = Scope(trace, node.name, owner.name, owner.layer.trainable)
        with located_in_layer(node):
            inputs = inputs_of(node, trace)
        if trace.cache and not node.sources:
            inputs = [trace.cache.tokens_like(x) for x in inputs]
        with located_in_layer(node, inputs):
            y, *_ = trace.values[node.name] = lower_layer(node, scope, inputs)
            if is_last and not in_loss and node.name not in trace.labels and loss != "none":
                y = lower_model_loss(loss, scope, y, self.settings.class_weights)
            elif self.settings.class_weights and node.name in trace.labels:
                message = "the class_weights of [Model] do not reach a loss layer; move them here"
                raise PropertyError("class_weights", message)
        if is_last or node.name in trace.labels:
            trace.outputs[node.name] = y

    def _ordered(self, key: str, found: dict[str, T]) -> dict[str, T]:
        stated = getattr(self.settings, key)
        if not stated:
            return found
        names = [self._output_named(n, found) for n in stated] if key == "label_layers" else stated
        if sorted(names) != sorted(found):
            message = f"{key} must name each of {', '.join(found)} once, got {', '.join(stated)}"
            raise ConfigError(message, self.description.model.origin_of(key))
        return {name: found[name] for name in names}

    def _output_named(self, name: str, outputs: Mapping[str, object]) -> str:
        """NNTrainer calls the losses that it adds `mse0`, `mse1`, ..., in the order of the file."""
        match = re.fullmatch(r"(?:mse|cross_softmax|cross_sigmoid)(\d+)", name)
        if name in outputs or not match:
            return name
        last = [s.name for s in self.description.layers if s.name in outputs]
        without_loss = [each for each in last if not isinstance(self.layers[each].layer, Loss)]
        return without_loss[int(match[1])] if int(match[1]) < len(without_loss) else name

    @cached_property
    def signature(self) -> Signature:
        """The inputs and labels that make up one sample."""
        indices, verbatim = self.trace.indices, self.trace.verbatim
        inputs, labels = [], []
        for name, x in self.trace.inputs.items():
            count, bounded = indices.get(name, 0), name in verbatim
            inputs.append(
                Port(name, x.shape[1:], name in indices, bounded=bounded, index_count=count)
            )
        for name, label in self.trace.labels.items():
            bounded = self.layers[name].layer.activation in _BOUNDED or bool(label.tokens)
            shape = label.value.shape[1:]
            port = Port(name, shape, label.categorical, bounded, label.tokens, label.binary)
            labels.append(self.layers[name].as_label(port, self.settings.loss))
        return Signature(tuple(inputs), tuple(labels))

    @cached_property
    def weighting_layers(self) -> set[str]:
        """The layers that serve only to weight the samples in a loss."""
        nodes = self.layers
        weights = [
            s.layer for node in nodes.values() for s in node.sources[len(node.predicts_from) :]
        ]
        if not weights:
            return set()
        ends = [*last_layers(nodes), *self.trace.outputs]
        predicting = reachable(ends, lambda name: (s.layer for s in nodes[name].predicts_from))
        return nodes.keys() - predicting

    @property
    def needed_inputs(self) -> list[int]:
        """The indices of the inputs that a prediction needs."""
        return [n for n, name in enumerate(self.trace.inputs) if name not in self.weighting_layers]

    def _decays(self, layer: Layer) -> bool:
        """Whether a layer's own decay applies. Under NNTrainer's adamw, only with clipping."""
        clips = self.settings.clip_grad_by_norm or layer.clip_grad_by_norm
        return self.optimizer is None or self.optimizer.obeys_layer_decay or bool(clips)

    def param_groups(self) -> dict[str, ParamGroup]:
        """Return each weight's learning rate scale, decay and gradient clipping."""
        param_groups = {}
        for name, weight in self.trace.weights.items():
            layer = self.layers[weight.layer].layer
            clip = self.settings.clip_grad_by_norm or layer.clip_grad_by_norm
            decay = weight.l2 + (weight.decay if self._decays(layer) else 0)
            param_groups[name] = ParamGroup(layer.learning_rate_scale, decay, clip or None)
        return param_groups
