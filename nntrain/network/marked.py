"""Losses that are built from ordinary layers, which `loss_name` marks."""

from collections.abc import Iterable, Mapping

from nntrain.errors import ConfigError
from nntrain.graph import Site, building
from nntrain.layers import Loss, Scope, Trace
from nntrain.layers.scope import Label
from nntrain.network.wiring import Wired


def marked_layers(layers: Mapping[str, Wired], fragments: Iterable[str]) -> set[str]:
    """The layers whose names hold a fragment, and all that follow them. A loss needs no mark."""
    marks, marked = [fragment.lower() for fragment in fragments], set[str]()
    for name, node in layers.items():
        named = any(mark in name for mark in marks) and not isinstance(node.layer, Loss)
        if node.sources and (named or any(source.layer in marked for source in node.sources)):
            marked.add(name)
    return marked


def adopt_marked(layers: Mapping[str, Wired], marked: set[str], trace: Trace) -> None:
    """Their last ones become losses, and what they read the predictions.

    An input that only they read is a label.
    """
    edges = [(source, name) for name, node in layers.items() for source in node.sources]
    read_by_others = {source.layer for source, reader in edges if reader not in marked}
    for name in [name for name in trace.outputs if name in marked and name not in trace.losses]:
        with building(Site(name)):
            y = trace.outputs.pop(name)
            Scope(trace, name, name, trainable=False).add_loss(y / y.spec.size)
    for source in (s for s, reader in edges if reader in marked and s.layer not in marked):
        name, value = source.layer, trace.values[source.layer][source.output]
        if name not in trace.inputs or trace.inputs[name] is not value:
            trace.outputs.setdefault(name, value)
    for name in [name for name in trace.inputs if name not in {*read_by_others, *trace.outputs}]:
        trace.labels[name] = Label(trace.inputs.pop(name), categorical=False)
    if not (trace.inputs and trace.outputs):
        first = next(name for name in layers if name in marked)
        message = "loss_name marks this layer as a loss, which leaves no prediction; rename it"
        raise ConfigError(message, layers[first].section.origin)
