"""Cutting layers out of one model, and making them fit into another."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from nntrain.config import Dimensions, Section, properties_of
from nntrain.errors import ConfigError, Origin, suggest
from nntrain.graph import Array, Shape
from nntrain.layers import Connection, Layer, Loss, layers
from nntrain.network.network import Network
from nntrain.network.wiring import Wired

_FUSED_ACTIVATIONS = {"cross_softmax": "softmax", "cross_sigmoid": "sigmoid"}


@dataclass(frozen=True)
class Piece:
    """Layers with their weights. Each names what it reads, so they can stand anywhere."""

    sections: Mapping[str, Section]
    weights: Mapping[str, Array]
    inputs: Mapping[str, Shape]
    """The shape of one sample, by layer, as for the outputs."""
    outputs: Mapping[str, Shape]

    @classmethod
    def cut(
        cls,
        network: Network,
        weights: Mapping[str, Array],
        last: str | None = None,
        taken: Collection[str] = (),
        prefix: str = "",
    ) -> Self:
        """All that a network's outputs need, or the layer `last`, but no loss.

        A layer whose name is `taken` gets the prefix.
        """
        trace = network.trace
        if last and last not in network.layers:
            raise ConfigError(
                f"it has no layer {last!r}; {suggest(last, network.layers, 'it has')}"
            )
        ends = [last] if last else list(trace.outputs)
        needed = _upstream(network, ends)
        # The ends go last, where a layer with no input_layers finds them.
        kept = [s.name for s in network.description.layers if s.name in needed - set(ends)] + ends
        names = {name: prefix + name if name in taken else name for name in kept}
        return cls(
            {names[name]: _moved(network.layers[name], names) for name in kept},
            {
                names[info.layer] + name.removeprefix(info.layer): weights[name]
                for name, info in trace.weights.items()
                if info.layer in names and name in weights
            },
            {names[name]: x.shape[1:] for name, x in trace.inputs.items() if name in names},
            {names[name]: trace.values[name][0].shape[1:] for name in ends},
        )

    def reading(self, sources: Sequence[Connection]) -> Self:
        """With its inputs fed by other layers."""
        return self._with_inputs("input_layers", sources)

    def resized(self, shapes: Sequence[Dimensions]) -> Self:
        return self._with_inputs("input_shape", shapes)

    def channels_last(self, prefix: str) -> Self:
        """For a piece with one input: taking and giving its pictures as height:width:channel."""
        sections, inputs, outputs = dict(self.sections), {}, {}

        def permute(name: str, origin: Origin, **keys: object) -> str:
            sections[prefix + name] = Section.of(prefix + name, origin, type="permute", **keys)
            return prefix + name

        for name, (channel, *plane) in self.inputs.items():
            shape, entrance = Dimensions(*plane, channel), sections[name]  # type: ignore[call-arg]
            source = permute(
                "channels_first", entrance.origin, direction="3,1,2", input_shape=shape
            )
            sections[name], inputs[source] = entrance.with_values(input_layers=source), shape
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
        return type(self)({name: sections[name] for name in order}, self.weights, inputs, outputs)

    def _with_inputs(self, key: str, values: Sequence[object]) -> Self:
        if len(values) != len(self.inputs):
            inputs = ", ".join(self.inputs)
            raise ConfigError(f"{key} needs one item for each of its inputs, which are {inputs}")
        changed = {
            name: self.sections[name].with_values(**{key: value})
            for name, value in zip(self.inputs, values)
        }
        return replace(self, sections={**self.sections, **changed})


def _upstream(network: Network, ends: Iterable[str]) -> set[str]:
    needed = set(ends)
    for node in reversed(network.layers.values()):
        if node.name in needed:
            needed.update(source.layer for source in node.sources)
    return needed


def _moved(node: Wired, names: Mapping[str, str]) -> Section:
    section, owner = node.section, node.layer.shared_from
    if owner and owner not in names:
        raise ConfigError(f"{node.name!r} has the weights of {owner!r}, which the cut leaves out")
    if isinstance(node.layer, Loss):
        activation = _FUSED_ACTIVATIONS.get(node.kind, "none")
        section = Section.of(node.name, section.origin, type="activation", activation=activation)
    sources = [Connection(names[source.layer], source.output) for source in node.sources]
    section = section.with_values(input_layers=sources or None, shared_from=owner and names[owner])
    return replace(section, name=names[node.name])


def frozen(section: Section, *, weights: bool, statistics: bool) -> Section:
    """A layer whose weights or statistics stay. If both do, it runs in training as after it."""
    kind: type = layers.get(section.get("type").lower(), Layer)
    if statistics and "freeze_statistics" in properties_of(kind):
        section = section.with_values(freeze_statistics=True)
    if weights:
        section = section.with_values(trainable=False)
    return section.without("dropout_rate") if weights and statistics else section
