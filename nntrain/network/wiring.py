"""Which layer reads which, and the order that they run in."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from nntrain.config import Name, Section
from nntrain.errors import ConfigError, Problems, suggest
from nntrain.layers import Connection, Layer, layers
from nntrain.network.description import check_meant_as_layer


@dataclass(frozen=True)
class Wired:
    """A layer in its place."""

    name: str
    kind: str
    layer: Layer
    section: Section
    sources: tuple[Connection, ...]
    """Empty for an input of the model."""


def wire(sections: Iterable[Section], inputs: Collection[str]) -> list[Wired]:
    """The layers in running order. `inputs` are those that `[Model]` names as its inputs."""
    with Problems() as problems:
        return wire_sound(list(sections), inputs, problems)


def wire_sound(
    sections: Sequence[Section], inputs: Collection[str], problems: Problems
) -> list[Wired]:
    """As `wire`, but a faulty layer is left out, and `problems` hears why."""
    names = {section.name for section in sections}
    wired: dict[str, Wired] = {}
    for before, section in zip([None, *sections], sections):
        with problems.gather():
            wired[section.name] = _connect(section, before, section.name in inputs)
        for key, name in references(section):
            if name not in names:
                hint = suggest(name, names - {section.name})
                message = f"{key} names {name!r}, which is no layer; {hint}"
                problems.add(ConfigError(message, section.origin_of(key)))
    return _sorted(wired)


def references(section: Section) -> Iterator[tuple[str, str]]:
    """Other layers that a section names, even if it is faulty in other ways."""
    for key in ("input_layers", "shared_from"):
        for item in section.get(key).strip("[]").split(","):
            try:
                yield key, Connection.parse(item.strip()).layer
            except ValueError:
                continue  # Binding reports it.


def _connect(section: Section, before: Section | None, is_input: bool) -> Wired:
    check_meant_as_layer(section)
    try:
        Name.parse(section.name)
    except ValueError as rule:
        raise ConfigError(f"a layer's name {rule}; rename it", section.origin) from None
    layer, kind = layers.create(section.without("name")), layers.kind_of(section)
    sources = layer.input_layers
    if not sources and not layer.stands_alone:
        if before is None or is_input or kind == "input":
            message = (
                "an input of the model needs its shape; add 'input_shape = channel:height:width'"
            )
            raise ConfigError(message, section.origin)
        sources = (Connection(before.name),)
    return Wired(section.name, kind, layer, section, sources)


def _sorted(wired: dict[str, Wired]) -> list[Wired]:
    """NNTrainer's order, on which the layout of `.bin` files and of records depends.

    Search depth-first through the readers of each layer in turn, and reverse the order in which the
    layers finish. So of two parallel branches, the one written later comes first.
    """
    readers = _readers(wired)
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
    return list(reversed(finished.values()))


def _readers(wired: dict[str, Wired]) -> dict[str, list[str]]:
    place = {name: index for index, name in enumerate(wired)}
    edges = [
        (source, node.name)
        for node in wired.values()
        for source in node.sources
        if source.layer in wired
    ]
    fan_out = Counter(source for source, _ in edges)
    first_read = {source: index for index, source in enumerate(fan_out)}

    def rank(edge: tuple[Connection, str]) -> tuple[int, ...]:
        # NNTrainer reaches an output's several readers through a node right after the layer.
        source, reader = edge
        return (
            (place[source.layer], first_read[source], place[reader])
            if fan_out[source] > 1
            else (place[reader],)
        )

    readers: dict[str, list[str]] = {name: [] for name in wired}
    for source, reader in sorted(edges, key=rank):
        readers[source.layer].append(reader)
    return readers
