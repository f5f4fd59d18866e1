"""Connects each layer to those that it reads, and sorts the layers into running order."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nntrain.config import Name, Section
from nntrain.data import Port
from nntrain.errors import ConfigError, Problems, suggest
from nntrain.layers import Connection, Layer, Loss, layers
from nntrain.layers.losses import TaskLoss
from nntrain.network.description import check_not_reserved

REFERRING_KEYS = ("input_layers", "shared_from")
"""The keys of a layer that name other layers."""


@dataclass(frozen=True)
class Wired:
    """A layer with its name, its section and the outputs that it reads."""

    name: str
    kind: str
    layer: Layer
    section: Section
    sources: tuple[Connection, ...]
    """This is empty for an input of the model."""

    @property
    def predicts_from(self) -> tuple[Connection, ...]:
        """The sources that its output needs. A loss's second input may only weight the samples."""
        if isinstance(self.layer, TaskLoss):
            return self.sources[: self.layer.needed_inputs]
        return self.sources[:1] if isinstance(self.layer, Loss) else self.sources

    def loss(self, model_loss: str | None) -> Loss | None:
        """The layer itself if it is a loss, or else the loss layer that `[Model]` names."""
        if isinstance(self.layer, Loss):
            return self.layer
        # These two names are not those of layers, and a search for them would import every family.
        if model_loss in (None, "", "cross", "none") or not layers.knows(str(model_loss)):
            return None
        loss = layers[str(model_loss)]
        return loss() if issubclass(loss, Loss) else None

    def as_label(self, port: Port, model_loss: str | None) -> Port:
        """`port`, with what the loss on this layer asks of the data."""
        if not isinstance(loss := self.loss(model_loss), TaskLoss):
            return port
        return replace(port, task=loss.task, quantiles=loss.quantiles)


def wire(
    sections: Sequence[Section], inputs: Collection[str], problems: Problems
) -> dict[str, Wired]:
    """Return the valid layers in running order, and add the errors of the others to `problems`.

    `inputs` are the layers that `[Model]` names as its inputs.
    """
    names = {section.name for section in sections}
    wired: dict[str, Wired] = {}
    for previous, section in zip([None, *sections], sections):
        with problems.gather():
            wired[section.name] = _connect(section, previous, section.name in inputs)
        for key, name in references(section):
            if name not in names:
                hint = suggest(name, names - {section.name})
                message = f"{key} names {name!r}, which is no layer; {hint}"
                problems.add(ConfigError(message, section.origin_of(key)))
    return _sorted(wired)


def references(section: Section) -> Iterator[tuple[str, str]]:
    """Yield each key and the other layer that it names, even if the section is invalid."""
    for key in REFERRING_KEYS:
        for item in section.get(key).strip("[]").split(","):
            try:
                yield key, Connection.parse(item.strip()).layer
            except ValueError:
                continue  # Creating the layer reports this error.


def last_layers(wired: Mapping[str, Wired]) -> set[str]:
    """Return the layers that no other layer reads."""
    return wired.keys() - {source.layer for node in wired.values() for source in node.sources}


def weight_owner(node: Wired, wired: Mapping[str, Wired]) -> Wired:
    """Follow `shared_from` to the layer that owns the weights, which may be the layer itself."""
    chain = {node.name: node}
    while (name := node.layer.shared_from) and name in wired:
        if name in chain:
            if len(chain) == 1:
                break
            message = f"shared_from goes in a cycle: {' -> '.join([*chain, name])}; remove one"
            raise ConfigError(message, node.section.origin_of("shared_from"))
        node = chain[name] = wired[name]
    return node


def _connect(section: Section, previous: Section | None, is_input: bool) -> Wired:
    check_not_reserved(section)
    try:
        Name.parse(section.name)
    except ValueError as rule:
        raise ConfigError(f"a layer's name {rule}; rename it", section.origin) from None
    layer, kind = layers.create(section.without("name")), layers.kind_of(section)
    sources = layer.input_layers
    if not sources and not layer.stands_alone:
        if previous is None or is_input or kind == "input":
            message = (
                "an input of the model needs its shape; add 'input_shape = channel:height:width'"
            )
            raise ConfigError(message, section.origin)
        sources = (Connection(previous.name),)
    return Wired(section.name, kind, layer, section, sources)


def _sorted(wired: Mapping[str, Wired]) -> dict[str, Wired]:
    """Sort topologically as NNTrainer does, since `.bin` and record files follow that order.

    Search depth-first through the readers of each layer in turn, and reverse the order in which the
    layers finish. So of two parallel branches, the one written later comes first.
    """
    readers = readers_of(wired)
    finished: dict[str, Wired] = {}
    for root in wired:
        path = {} if root in finished else {root: iter(readers[root])}
        while path:
            name = next(reversed(path))
            reader = next(path[name], None)
            if reader is None:
                finished[name] = wired[name]
                path.popitem()
            elif reader in path:
                names = list(path)
                cycle = " -> ".join([*names[names.index(reader) :], reader])
                message = f"layers feed each other in a cycle: {cycle}; change an input_layers"
                raise ConfigError(message, wired[reader].section.origin_of("input_layers"))
            elif reader not in finished:
                path[reader] = iter(readers[reader])
    return dict(reversed(finished.items()))


def readers_of(wired: Mapping[str, Wired]) -> dict[str, list[str]]:
    """List the layers that read each layer, in the order in which NNTrainer visits them."""
    position = {name: index for index, name in enumerate(wired)}
    edges = [
        (source, node.name)
        for node in wired.values()
        for source in node.sources
        if source.layer in wired
    ]
    fan_out = Counter(source for source, _ in edges)
    first_read = {source: index for index, source in enumerate(fan_out)}

    def rank(edge: tuple[Connection, str]) -> tuple[int, ...]:
        # Where an output has several readers, NNTrainer inserts a node right after its layer.
        source, reader = edge
        return (
            (position[source.layer], first_read[source], position[reader])
            if fan_out[source] > 1
            else (position[reader],)
        )

    readers: dict[str, list[str]] = {name: [] for name in wired}
    for source, reader in sorted(edges, key=rank):
        readers[source.layer].append(reader)
    return readers
