"""Stripping a model down to the layers that inference needs."""

from collections import Counter

import numpy as np

from nntrain.config import Section
from nntrain.formats.contents import Contents
from nntrain.graph import Array, Copy, Value
from nntrain.graph.traversal import reachable
from nntrain.layers import Activation, Connection, Loss
from nntrain.layers.normalization import BatchNormalization
from nntrain.layers.pooling import Pooling2D
from nntrain.layers.scope import Rounding
from nntrain.network import Description, Network
from nntrain.network.quantizing import has_weight_scale
from nntrain.network.wiring import Wired
from nntrain.ops.activation import Sigmoid, Softmax

_ONLY_IN_TRAINING = ("dropout", "preprocess_flip", "preprocess_translate")
_SETTINGS = ("batch_size", "loss_name", "plugins", "quantize")


def simplified(network: Network, contents: Contents) -> tuple[Network, Contents]:
    """Remove the losses, dropout, augmentation, optimizer and data, and fold batch normalization.

    The outputs keep their order and meaning: a loss that gave probabilities leaves its activation.
    """
    editor = _Editor(network, dict(contents.weights))
    for node in editor.nodes:
        editor.add(node)
    model = network.description.model
    model = model.without(*model.entries.keys() - set(_SETTINGS)).with_values(
        input_layers=list(network.trace.inputs),
        label_layers=[editor.output_layer(name) for name in network.trace.outputs],
    )
    simple = Network(Description(model, tuple(editor.sections.values())))
    return simple, Contents(
        simple.description,
        {name: editor.weights[name] for name in simple.trace.weights},
        complete=True,
        trained=contents.trained,
        preprocessing=contents.preprocessing,
    )


class _Editor:
    def __init__(self, network: Network, weights: dict[str, Array]) -> None:
        self.network, self.trace, self.weights = network, network.trace, weights
        self.sections: dict[str, Section] = {}
        self.bypassed: dict[Connection, Connection] = {}
        self.nodes = nodes = _needed_layers(network)
        self.readers = Counter([*self.trace.outputs, *(s.layer for n in nodes for s in n.sources)])
        self.sharing = {
            name for n in nodes if n.layer.shared_from for name in (n.name, n.layer.shared_from)
        }

    def add(self, node: Wired) -> None:
        sources = [self.bypassed.get(source, source) for source in node.sources]
        section, activation = node.section.without("dropout_rate"), self._remaining_activation(node)
        if activation is not None:
            plain = activation is Activation.NONE and not node.layer.flatten
            rounds = f"{node.name}.output_range" in self.trace.ranges
            if plain and sources and node.name not in self.trace.outputs and not rounds:
                self.bypassed |= {Connection(node.name, n): s for n, s in enumerate(sources)}
                return
            section = section.without(
                *section.entries.keys() - {"input_shape", "flatten", "quantize"}
            )
            section = section.with_values(type="identity", activation=activation)
            section = self._in_float(section) if isinstance(node.layer, Loss) else section
        self.sections[node.name] = section.with_values(input_layers=sources or None)

    def _remaining_activation(self, node: Wired) -> Activation | None:
        """The activation to keep of a layer that is removed, or None if the layer stays."""
        if node.kind in _ONLY_IN_TRAINING or self._fold_normalization(node):
            return node.layer.activation
        if isinstance(node.layer, Loss) and node.sources:
            return _activation_between(self.trace.values[node.name][0], self._input(node))
        return None

    def _input(self, node: Wired) -> Value:
        return self.trace.values[node.sources[0].layer][node.sources[0].output]

    def output_layer(self, name: str) -> str:
        """Name the layer that gives an output, adding one for what `[Model]`'s loss applied."""
        y, values = self.trace.outputs[name], self.trace.values[name]
        loss = self.network.settings.loss
        if y in values or loss == "cross":
            kind, activation = "identity", Activation.NONE
        elif added := _activation_between(y, values[0]):
            kind, activation = "identity", added
        else:  # A user's loss that transforms its prediction in some other way has to stay.
            kind, activation = str(loss), Activation.NONE
        source = Connection(name, values.index(y) if y in values else 0)
        # A layer that others read does not count as an output, so it needs an identity after it.
        if (kind, activation, source.output, self.readers[name]) == ("identity", "none", 0, 1):
            return name
        end = Section.of(f"{name}/output", type=kind, input_layers=[source], activation=activation)
        self.sections[end.name] = self._in_float(end)
        # The loss's own weights, such as a threshold, were named after the last layer.
        for key in (key for key, weight in self.trace.weights.items() if weight.layer == name):
            self.weights[end.name + key.removeprefix(name)] = self.weights[key]
        return end.name

    def _in_float(self, section: Section) -> Section:
        """A new identity must not take over the rounding of the layer before it."""
        return section.with_values(quantize=False) if self.trace.ranges else section

    def _fold_normalization(self, node: Wired) -> bool:
        """Put a batch normalization into the weights before it, if that changes no result."""
        layer = node.layer
        if type(layer) is not BatchNormalization or not node.sources or node.name in self.sharing:
            return False
        gamma, beta, mean, variance = (
            self.weights[f"{node.name}.{name}"].astype(np.float64)
            for name in ("gamma", "beta", "moving_mean", "moving_variance")
        )
        scale, x = gamma / np.sqrt(variance + layer.epsilon), self._input(node)
        axis = (layer.axis or (1 if x.shape[1] > 1 else -1)) % x.ndim
        source = self._folding_target(node, axis == 1, keeps_maximum=bool(scale.min() >= 0))
        if source is None or source.name in self.sharing:
            return False
        is_rounded = self.network.rounding.get(source.name, Rounding()).weight_bits
        if is_rounded or has_weight_scale(source):
            return False  # Its weights would be rounded to other levels.
        own = {
            key.rpartition(".")[2]
            for key, w in self.trace.weights.items()
            if w.layer == source.name
        }
        if source.kind in ("conv1d", "conv2d", "conv2dtranspose") and axis == 1:
            key, factor = f"{source.name}.filter", scale.reshape(-1, 1, 1, 1)
        elif source.kind == "fully_connected" and axis == x.ndim - 1 and own <= {"weight", "bias"}:
            key, factor = f"{source.name}.weight", scale
        else:
            return False
        bias = self.weights.get(f"{source.name}.bias", 0)
        self.weights[key] = (self.weights[key] * factor).astype(np.float32)
        self.weights[f"{source.name}.bias"] = ((bias - mean) * scale + beta).astype(np.float32)
        self.sections[source.name] = self.sections[source.name].without("disable_bias")
        return True

    def _folding_target(self, node: Wired, by_channel: bool, keeps_maximum: bool) -> Wired | None:
        """The layer that feeds only this one, skipping those that commute with a scale."""
        while node.sources:
            node = self.network.layers[node.sources[0].layer]
            layer = node.layer
            if self.readers[node.name] > 1 or layer.flatten or layer.activation != Activation.NONE:
                return None
            if by_channel and type(layer) is Pooling2D:
                if layer.count_padding:
                    return None
                if "max" in layer.pooling and not keeps_maximum:
                    return None
            elif node.kind != "dropout" or len(node.sources) > 1:
                return node
        return None


def _needed_layers(network: Network) -> list[Wired]:
    """Leave out the layers that `loss_name` marks as losses, and the inputs of their labels."""
    roots = [*network.trace.inputs, *network.trace.outputs]
    needed = reachable(roots, lambda name: (x.layer for x in network.layers[name].sources))
    return [node for node in network.layers.values() if node.name in needed]


def _activation_between(y: Value, x: Value) -> Activation | None:
    """The activation that turns `x` into `y`, if it is one of those that losses apply."""
    if y is x:
        return Activation.NONE
    source = y.node.inputs[0] if y.node.inputs else y
    if source is x or (isinstance(source.node.op, Copy) and source.node.inputs[0] is x):
        if isinstance(op := y.node.op, Softmax) and op.axis == y.ndim - 1:
            return Activation.SOFTMAX
        if isinstance(op, Sigmoid):
            return Activation.SIGMOID
    return None
