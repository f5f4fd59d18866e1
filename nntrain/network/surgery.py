"""Cuts layers out of one model and adapts them to another, as a backbone needs."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from nntrain.config import Dimensions, Section
from nntrain.errors import ConfigError, Origin, suggest
from nntrain.graph import Array, Shape
from nntrain.graph.traversal import reachable
from nntrain.layers import Connection, Loss
from nntrain.network.network import Network
from nntrain.network.wiring import REFERRING_KEYS, Wired

_FUSED_ACTIVATIONS = {"cross_softmax": "softmax", "cross_sigmoid": "sigmoid"}
_TOKEN_MASKS = ("attention_mask", "input_mask")
"""What text encoders call their input that is 1 for a token and 0 for padding."""
_NAME = re.compile(r"[^\s,()\[\]]++(?!\s*\))")  # What a parenthesis closes is an output's number.


@dataclass(frozen=True)
class Piece:
    """Layers with their weights. Each has explicit `input_layers`, so they can be put anywhere."""

    sections: Mapping[str, Section]
    weights: Mapping[str, Array]
    inputs: Mapping[str, Shape]
    """This and `outputs` map a layer's name to the shape of one sample."""
    outputs: Mapping[str, Shape]
    kept_inputs: Sequence[int]
    """The indices that its inputs had among those of the whole model."""

    @classmethod
    def cut(
        cls,
        network: Network,
        weights: Mapping[str, Array],
        last: str | None = None,
        taken: Collection[str] = (),
        prefix: str = "",
    ) -> Self:
        """Take the layers that the network's outputs need, or that the layer `last` needs.

        A loss is replaced by its activation. A name that is in `taken` gets the prefix.
        """
        trace = network.trace
        if last and last not in network.layers:
            raise ConfigError(
                f"it has no layer {last!r}; {suggest(last, network.layers, 'it has')}"
            )
        ends = [last] if last else list(trace.outputs)
        needed = reachable(ends, lambda name: (s.layer for s in network.layers[name].predicts_from))
        # The outputs go last, because a layer without input_layers reads the previous one.
        kept = [s.name for s in network.description.layers if s.name in needed - set(ends)] + ends
        names = {name: prefix + name if name in taken else name for name in kept}
        piece = cls(
            {names[name]: _standalone(network.layers[name], names) for name in kept},
            {
                names[info.layer] + name.removeprefix(info.layer): weights[name]
                for name, info in trace.weights.items()
                if info.layer in names and name in weights
            },
            {names[name]: x.shape[1:] for name, x in trace.inputs.items() if name in names},
            {names[name]: trace.values[name][0].shape[1:] for name in ends},
            [index for index, name in enumerate(trace.inputs) if name in names],
        )
        return piece._masked(
            [names[end] for end in ends if trace.values[end][0] not in trace.masks]
        )

    def _masked(self, outputs: Collection[str]) -> Self:
        """Return a copy that tells later layers which rows a text encoder gives for padding."""
        mask = next((name for name in self.inputs if name.endswith(_TOKEN_MASKS)), None)
        if mask is None:
            return self
        tokens, sections, shapes = math.prod(self.inputs[mask]), dict(self.sections), {}
        for name, shape in self.outputs.items():
            end = (
                f"{name}/masked"
                if name in outputs and shape[:-1] in ((tokens,), (1, tokens))
                else name
            )
            if end != name:
                origin = sections[name].origin
                sections[end] = Section.of(end, origin, type="masking", input_layers=[name, mask])
            shapes[end] = shape
        return replace(self, sections=sections, outputs=shapes)

    def reading(self, sources: Sequence[Connection]) -> Self:
        """Return a copy whose inputs read these outputs of other layers."""
        return self._with_inputs("input_layers", sources)

    def resized(self, shapes: Sequence[Dimensions]) -> Self:
        return self._with_inputs("input_shape", shapes)

    def channels_last(self, prefix: str) -> Self:
        """Return a copy whose one input and whose image outputs are height:width:channel."""
        sections, inputs, outputs = dict(self.sections), {}, {}

        def permute(name: str, origin: Origin, **keys: object) -> str:
            sections[prefix + name] = Section.of(prefix + name, origin, type="permute", **keys)
            return prefix + name

        for name, (channel, *plane) in self.inputs.items():
            shape, first = Dimensions(*plane, channel), sections[name]  # type: ignore[call-arg]
            source = permute("channels_first", first.origin, direction="3,1,2", input_shape=shape)
            sections[name], inputs[source] = first.with_values(input_layers=source), shape
        for name, (channel, *plane) in self.outputs.items():
            if channel > 1 and len(plane) == 2:
                last = permute(
                    f"{name}/channels_last",
                    sections[name].origin,
                    direction="2,3,1",
                    input_layers=name,
                )
                outputs[last] = (*plane, channel)
            else:
                outputs[name] = (channel, *plane)
        order = [*inputs, *(name for name in sections if name not in {*inputs, *outputs}), *outputs]
        ordered = {name: sections[name] for name in order}
        return replace(self, sections=ordered, inputs=inputs, outputs=outputs)

    def _with_inputs(self, key: str, values: Sequence[object]) -> Self:
        if len(values) != len(self.inputs):
            inputs = ", ".join(self.inputs)
            raise ConfigError(f"{key} needs one item for each of its inputs, which are {inputs}")
        changed = {
            name: self.sections[name].with_values(**{key: value})
            for name, value in zip(self.inputs, values)
        }
        return replace(self, sections={**self.sections, **changed})


def renamed(section: Section, names: Mapping[str, str]) -> Section:
    """Replace these names of layers: the section's own, and those that its keys refer to."""

    def new(match: re.Match[str]) -> str:
        return names.get(match[0].lower(), match[0])

    entries = (section.entries[key] for key in REFERRING_KEYS if key in section)
    section = section.updated(replace(each, value=_NAME.sub(new, each.value)) for each in entries)
    return replace(section, name=names.get(section.name, section.name))


def _standalone(node: Wired, names: Mapping[str, str]) -> Section:
    section, owner = node.section, node.layer.shared_from
    if owner and owner not in names:
        raise ConfigError(f"{node.name!r} has the weights of {owner!r}, which the cut leaves out")
    if isinstance(node.layer, Loss):
        activation = _FUSED_ACTIVATIONS.get(node.kind, "none")
        section = Section.of(node.name, section.origin, type="activation", activation=activation)
    return renamed(section.with_values(input_layers=node.predicts_from or None), names)


def unweighted(network: Network) -> Network:
    """The same network without the weights of samples, which no output depends on."""
    description, unneeded = network.description, network.weighting_layers
    sections = (
        section.with_values(input_layers=network.layers[section.name].predicts_from or None)
        for section in description.layers
        if section.name not in unneeded
    )
    model = description.model.with_values(
        input_layers=[name for name in network.trace.inputs if name not in unneeded],
        label_layers=list(network.trace.outputs),
    )
    return Network(replace(description, model=model, layers=tuple(sections)))
