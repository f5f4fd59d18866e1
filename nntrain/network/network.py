"""A description that has been checked and wired, and can be lowered to a graph."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from nntrain.config import bind
from nntrain.data import Port, Signature
from nntrain.errors import ConfigError, Problems, suggest, warn
from nntrain.graph import Site, building
from nntrain.graph.spec import show
from nntrain.layers import Activation, Layer, Loss, Scope, Trace, layers
from nntrain.network import plugins
from nntrain.network.description import Description, check_layer_count
from nntrain.network.lowering import blamed, inputs_of, lower_layer, lower_model_loss
from nntrain.network.marked import adopt_marked, marked_layers
from nntrain.network.settings import Settings
from nntrain.network.wiring import Wired, wire_sound
from nntrain.optim import Optimizer, ParamGroup, Scheduler, optimizers, schedulers

T = TypeVar("T")

_BOUNDED = {
    Activation.SIGMOID,
    Activation.SOFTMAX,
    Activation.TANH,
    Activation.RELU,
    Activation.RELU6,
}


class Network:
    """Making one raises all that is wrong with the description, together. It allocates nothing."""

    def __init__(self, description: Description) -> None:
        check_layer_count(len(description.layers), description.model.origin)
        plugins.load_named(description.model)
        self.description = description
        self.settings = Settings()
        self.optimizer: Optimizer | None = None
        self.scheduler: Scheduler | None = None
        with Problems() as problems:
            with problems.gather():
                plugins.check_withheld(description)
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
            earlier = len(problems.errors)
            wired = wire_sound(description.layers, self.settings.input_layers, problems)
            self.layers = {node.name: node for node in wired}
            """In running order."""
            if len(problems.errors) > earlier:
                # The shapes ahead of the faults can be checked, but which layers are last cannot.
                self._lower_all(Trace(False, np.dtype(np.float32), 0), last=(), marked=())
            else:
                self.trace = self.lower(training=False)
                """Lowered for inference, which tells every shape and weight."""
        self._warn_of_unstated_order()
        self._warn_of_missing_flatten()
        self._warn_of_sharing_nothing()
        self._warn_of_skipped_decay()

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
        return settings

    def _bind_scheduler(self) -> Scheduler | None:
        optimizer, section = self.description.optimizer, self.description.scheduler
        if section is None:
            return self.optimizer.scheduler if self.optimizer else None
        if optimizer is None:
            warn(
                "a scheduler has no effect without an [Optimizer] section; add one", section.origin
            )
        elif "decay_rate" in optimizer:
            message = "decay_rate cannot stand beside a scheduler; remove one of them"
            raise ConfigError(message, optimizer.origin_of("decay_rate"))
        elif "learning_rate" in optimizer:
            message = "learning_rate has no effect beside a scheduler; set the scheduler's"
            warn(message, optimizer.origin_of("learning_rate"))
        return schedulers.create(section)

    def lower(self, training: bool, dtype: DTypeLike = np.float32) -> Trace:
        trace = Trace(training, np.dtype(dtype), self.settings.seed, self.settings.batch_size)
        read = {source.layer for node in self.layers.values() for source in node.sources}
        marked = marked_layers(self.layers, self.settings.loss_name)
        self._lower_all(trace, self.layers.keys() - read, marked)
        trace.inputs = self._ordered("input_layers", trace.inputs)
        trace.outputs = self._ordered("label_layers", trace.outputs)
        trace.labels = {name: trace.labels[name] for name in trace.outputs if name in trace.labels}
        if marked:
            adopt_marked(self.layers, marked, trace)
        return trace

    def _lower_all(self, trace: Trace, last: Collection[str], marked: Collection[str]) -> None:
        with Problems() as problems:
            for node in self.layers.values():
                # What follows a faulty layer has no shapes to be checked against.
                if all(source.layer in trace.values for source in node.sources):
                    with problems.gather(), building(Site(node.name)):
                        self._lower(node, trace, node.name in last, node.name in marked)

    def _lower(self, node: Wired, trace: Trace, is_last: bool, is_marked: bool) -> None:
        owner = self._owner(node)
        scope = Scope(trace, node.name, owner.name, owner.layer.trainable)
        with blamed(node):
            inputs = inputs_of(node, trace)
        with blamed(node, inputs):
            y, *_ = trace.values[node.name] = lower_layer(node, scope, inputs)
            if (
                is_last
                and not is_marked
                and node.name not in trace.labels
                and self.settings.loss not in (None, "none")
            ):
                y = lower_model_loss(str(self.settings.loss), scope, y)
        if is_last or node.name in trace.labels:
            trace.outputs[node.name] = y

    def _owner(self, node: Wired) -> Wired:
        """The layer at the end of a chain of `shared_from`."""
        chain = {node.name: node}
        while (name := node.layer.shared_from) and name in self.layers:
            if name in chain:
                if len(chain) == 1:
                    break
                message = f"shared_from goes in a cycle: {' -> '.join([*chain, name])}; remove one"
                raise ConfigError(message, node.section.origin_of("shared_from"))
            node = chain[name] = self.layers[name]
        return node

    def _ordered(self, key: str, found: dict[str, T]) -> dict[str, T]:
        stated = getattr(self.settings, key)
        if not stated:
            return found
        names = [
            self._last_layer(name, found) if key == "label_layers" else name for name in stated
        ]
        if sorted(names) != sorted(found):
            message = f"{key} must name each of {', '.join(found)} once, got {', '.join(stated)}"
            raise ConfigError(message, self.description.model.origin_of(key))
        return {name: found[name] for name in names}

    def _last_layer(self, name: str, outputs: Mapping[str, object]) -> str:
        """NNTrainer calls the losses that it adds `mse0`, `mse1`, ..., in the order of the file."""
        match = re.fullmatch(r"(?:mse|cross_softmax|cross_sigmoid)(\d+)", name)
        if name in outputs or not match:
            return name
        last = [s.name for s in self.description.layers if s.name in outputs]
        bare = [each for each in last if not isinstance(self.layers[each].layer, Loss)]
        return bare[int(match[1])] if int(match[1]) < len(bare) else name

    def _warn_of_unstated_order(self) -> None:
        for key, found in (
            ("input_layers", self.trace.inputs),
            ("label_layers", self.trace.labels),
        ):
            if len(found) > 1 and not getattr(self.settings, key):
                order = ", ".join(found)
                message = f"the order in a record is {order}; to confirm it, add '{key} = {order}'"
                warn(message, self.description.model.origin)

    def _warn_of_missing_flatten(self) -> None:
        for name, label in self.trace.labels.items():
            node, shape = self.layers[name], label.value.shape[1:]
            if node.kind == "fully_connected" and len(shape) == 3 and min(shape[:2]) > 1:
                message = f"the output is {show(shape)}, as fully_connected maps only the width"
                warn(f"{message}; add a flatten layer before it", node.section.origin)

    def _warn_of_sharing_nothing(self) -> None:
        for node in self.layers.values():
            owner = self._owner(node)
            # Weights are matched by name, which a recurrent layer and its cell have in common.
            if node.kind not in owner.kind and owner.kind not in node.kind:
                message = f"{owner.name!r} is of type {owner.kind}, so only weights of one name"
                warn(
                    f"{message} are shared; name a {node.kind}",
                    node.section.origin_of("shared_from"),
                )

    def _warn_of_skipped_decay(self) -> None:
        for node in self.layers.values():
            for key in ("weight_decay", "bias_decay"):
                if getattr(node.layer, key, 0) and not self._decays(node.layer):
                    message = f"{key} has no effect under adamw; set weight_decay in [Optimizer]"
                    warn(message, node.section.origin_of(key))

    @cached_property
    def signature(self) -> Signature:
        """What one sample consists of."""
        indices = self.trace.indices
        return Signature(
            tuple(
                Port(
                    name,
                    x.shape[1:],
                    name in indices,
                    bounded=name in self.trace.verbatim,
                    index_count=indices.get(name, 0),
                )
                for name, x in self.trace.inputs.items()
            ),
            tuple(
                Port(
                    name,
                    label.value.shape[1:],
                    label.categorical,
                    bounded=self.layers[name].layer.activation in _BOUNDED,
                )
                for name, label in self.trace.labels.items()
            ),
        )

    def _decays(self, layer: Layer) -> bool:
        """Whether a layer's own decay counts. Under adamw, NNTrainer heeds it only if it clips."""
        clips = self.settings.clip_grad_by_norm or layer.clip_grad_by_norm
        return self.optimizer is None or self.optimizer.obeys_layer_decay or bool(clips)

    def param_groups(self) -> dict[str, ParamGroup]:
        """How the optimizer is to treat each trained weight."""
        param_groups = {}
        for name, weight in self.trace.weights.items():
            layer = self.layers[weight.layer].layer
            clip = self.settings.clip_grad_by_norm or layer.clip_grad_by_norm
            decay = weight.l2 + (weight.decay if self._decays(layer) else 0)
            param_groups[name] = ParamGroup(layer.learning_rate_scale, decay, clip or None)
        return param_groups
