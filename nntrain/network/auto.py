"""Resolves `input_shape = auto`, `unit = auto` and `columns = auto` from the training data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nntrain.config import Dimensions, Section
from nntrain.data import Dataset, Port, Signature
from nntrain.errors import ConfigError, Problems
from nntrain.layers import Loss
from nntrain.network.description import Description
from nntrain.network.wiring import Wired, last_layers, wire

KEYS = ("input_shape", "unit", "columns")


def is_auto(section: Section, key: str) -> bool:
    return section.get(key).lower() == "auto"


def resolve_auto(description: Description, data: Dataset | None) -> Description:
    unresolved = [
        (section, key) for section in description.layers for key in KEYS if is_auto(section, key)
    ]
    if not unresolved:
        return description
    if data is None:
        section, key = unresolved[0]
        message = f"{key} = auto needs training data; add a [train_set], or write the size"
        raise ConfigError(message, section.origin_of(key))
    sizes, resolved = _sizes(description, data), {s.name: s for s in description.layers}
    for section, key in unresolved:
        if (section.name, key) not in sizes:
            message = f"{key} = auto is only for the data's inputs and labels; write the size"
            raise ConfigError(message, section.origin_of(key))
        size = sizes[section.name, key]
        resolved[section.name] = resolved[section.name].with_values(**{key: size})
    return replace(description, layers=tuple(resolved.values()))


def wire_unsized(description: Description) -> dict[str, Wired]:
    """The connections do not depend on the sizes, so 1 can stand in for each `auto`."""
    sized = (s.with_values(**{k: 1 for k in KEYS if is_auto(s, k)}) for s in description.layers)
    with Problems() as problems:
        return wire(list(sized), (), problems)


def _sizes(description: Description, data: Dataset) -> dict[tuple[str, str], object]:
    """Return the sizes that the data implies, by the layer's name and the key."""
    nodes = wire_unsized(description)
    ports = unsized_ports(nodes, description.model)
    shapes, widths = data.infer_shapes(ports)
    inputs = [port.name for port in ports.inputs]
    units = {
        _head(port, nodes): width * max(len(port.quantiles), 1)
        for port, width in zip(ports.labels, widths)
    }
    return {
        **{(name, "input_shape"): Dimensions(*shape[-3:]) for name, shape in zip(inputs, shapes)},
        **{(name, "unit"): unit for name, unit in units.items()},
        **_numeric_columns(description, nodes, data, ports),
    }


def _numeric_columns(
    description: Description, nodes: Mapping[str, Wired], data: Dataset, ports: Signature
) -> dict[tuple[str, str], object]:
    """Return the positions of an input's numbers, for each layer on it that asks for them."""
    found: dict[tuple[str, str], object] = {}
    inputs = [port.name for port in ports.inputs]
    for name in (section.name for section in description.layers if is_auto(section, "columns")):
        source = next((each.layer for each in nodes[name].sources), name)
        if source in inputs:
            found[name, "columns"] = data.numeric_positions(ports)[inputs.index(source)].tolist()
    return found


def unsized_ports(nodes: Mapping[str, Wired], model: Section) -> Signature:
    """List the model's inputs and labels, whose shapes are not yet known."""
    last = last_layers(nodes)
    embeddings = [node for node in nodes.values() if node.kind == "embedding"]
    indices = {name for n in embeddings for name in [s.layer for s in n.sources] or [n.name]}
    fed = [name for name, node in nodes.items() if not node.sources and node.kind != "weight"]
    inputs = [Port(name, (), name in indices) for name in fed]
    losses = {
        name: node.kind if isinstance(node.layer, Loss) else model.get("loss").lower()
        for name, node in nodes.items()
        if isinstance(node.layer, Loss) or name in last
    }
    labels = [
        nodes[name].as_label(Port(name, (), loss.startswith(("cross", "kl"))), loss)
        for name, loss in losses.items()
    ]
    return Signature(
        _ordered(inputs, model.get("input_layers")), _ordered(labels, model.get("label_layers"))
    )


def _ordered(ports: Sequence[Port], stated: str) -> tuple[Port, ...]:
    positions = {name.strip(): at for at, name in enumerate(stated.lower().strip("[]").split(","))}
    return tuple(sorted(ports, key=lambda port: positions.get(port.name, 0)))


def _head(label: Port, nodes: Mapping[str, Wired]) -> str:
    """Find the last layer with a `unit` key on the path that leads to a label."""
    node = nodes[label.name]
    while "unit" not in node.section and node.sources:
        node = nodes[node.sources[0].layer]
    return node.name
