"""`input_shape = auto` and `unit = auto`: sizes that the training data gives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nntrain.config import Dimensions, Section
from nntrain.data import Dataset, Port, Signature
from nntrain.errors import ConfigError
from nntrain.layers import Loss
from nntrain.network.description import Description
from nntrain.network.wiring import Wired, wire

KEYS = ("input_shape", "unit")


def is_auto(section: Section, key: str) -> bool:
    return section.get(key).lower() == "auto"


def resolve_auto(description: Description, data: Dataset | None) -> Description:
    asking = [
        (section, key) for section in description.layers for key in KEYS if is_auto(section, key)
    ]
    if not asking:
        return description
    if data is None:
        section, key = asking[0]
        message = f"{key} = auto needs training data; add a [train_set], or write the size"
        raise ConfigError(message, section.origin_of(key))
    sizes, resolved = _sizes(description, data), {s.name: s for s in description.layers}
    for section, key in asking:
        if (section.name, key) not in sizes:
            message = f"{key} = auto is only for the data's inputs and labels; write the size"
            raise ConfigError(message, section.origin_of(key))
        size = sizes[section.name, key]
        resolved[section.name] = resolved[section.name].with_values(**{key: size})
    return replace(description, layers=tuple(resolved.values()))


def _sizes(description: Description, data: Dataset) -> dict[tuple[str, str], object]:
    """What the data says, by layer and key."""
    # The wiring does not depend on the sizes, so any will do to find it.
    sized = (s.with_values(**{k: 1 for k in KEYS if is_auto(s, k)}) for s in description.layers)
    nodes = {node.name: node for node in wire(sized, ())}
    outline = _outline(nodes, description.model)
    shapes, widths = data.natural_shapes(outline)
    inputs, heads = (
        (port.name for port in outline.inputs),
        (_head(p, nodes) for p in outline.labels),
    )
    return {
        **{(name, "input_shape"): Dimensions(*shape[-3:]) for name, shape in zip(inputs, shapes)},
        **{(name, "unit"): width for name, width in zip(heads, widths)},
    }


def _outline(nodes: Mapping[str, Wired], model: Section) -> Signature:
    """The model's ports without their shapes."""
    read = {source.layer for node in nodes.values() for source in node.sources}
    embeddings = [node for node in nodes.values() if node.kind == "embedding"]
    indices = {name for n in embeddings for name in [s.layer for s in n.sources] or [n.name]}
    fed = [name for name, node in nodes.items() if not node.sources and node.kind != "weight"]
    inputs = [Port(name, (), name in indices) for name in fed]
    losses = {
        name: node.kind if isinstance(node.layer, Loss) else model.get("loss").lower()
        for name, node in nodes.items()
        if isinstance(node.layer, Loss) or name not in read
    }
    labels = [Port(name, (), loss.startswith(("cross", "kl"))) for name, loss in losses.items()]
    return Signature(
        _ordered(inputs, model.get("input_layers")), _ordered(labels, model.get("label_layers"))
    )


def _ordered(ports: Sequence[Port], stated: str) -> tuple[Port, ...]:
    places = {name.strip(): at for at, name in enumerate(stated.lower().strip("[]").split(","))}
    return tuple(sorted(ports, key=lambda port: places.get(port.name, 0)))


def _head(label: Port, nodes: Mapping[str, Wired]) -> str:
    """The last layer with units on the way to a label."""
    node = nodes[label.name]
    while "unit" not in node.section and node.sources:
        node = nodes[node.sources[0].layer]
    return node.name
