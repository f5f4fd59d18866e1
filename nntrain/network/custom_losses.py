"""Losses that the user builds from ordinary layers, and names with `loss_name` in `[Model]`."""

from collections.abc import Iterable, Mapping

from nntrain.errors import ConfigError
from nntrain.graph import Site, building
from nntrain.graph.traversal import reachable
from nntrain.layers import Loss, Scope, Trace
from nntrain.layers.scope import Label
from nntrain.network.wiring import Wired, readers_of


def find_loss_layers(layers: Mapping[str, Wired], fragments: Iterable[str]) -> set[str]:
    """Find the ordinary layers whose names contain a fragment, and all layers after them."""
    named = [
        name
        for fragment in fragments
        for name, node in layers.items()
        if fragment.lower() in name and node.sources and not isinstance(node.layer, Loss)
    ]
    return reachable(named, readers_of(layers).__getitem__) if named else set()


def add_custom_losses(layers: Mapping[str, Wired], in_loss: set[str], trace: Trace) -> None:
    """Turn the last of the layers `in_loss` into losses, and what those read into predictions.

    An input of the model that no other layer reads becomes a label.
    """
    edges = [(source, name) for name, node in layers.items() for source in node.sources]
    read_by_others = {source.layer for source, reader in edges if reader not in in_loss}
    for name in [name for name in trace.outputs if name in in_loss and name not in trace.losses]:
        with building(Site(name)):
            y = trace.outputs.pop(name)
            Scope(trace, name, name, trainable=False).add_loss(y / y.spec.size)
    for source in (s for s, reader in edges if reader in in_loss and s.layer not in in_loss):
        name, value = source.layer, trace.values[source.layer][source.output]
        if name not in trace.inputs or trace.inputs[name] is not value:
            trace.outputs.setdefault(name, value)
    for name in [name for name in trace.inputs if name not in {*read_by_others, *trace.outputs}]:
        trace.labels[name] = Label(trace.inputs.pop(name), categorical=False)
    if not (trace.inputs and trace.outputs):
        first = next(name for name in layers if name in in_loss)
        message = "loss_name marks this layer as a loss, which leaves no prediction; rename it"
        raise ConfigError(message, layers[first].section.origin)
