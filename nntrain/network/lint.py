"""Warnings about models that are valid, but probably not what the user meant."""

from collections.abc import Callable, Mapping

from nntrain.config import Section, properties_of
from nntrain.errors import warn
from nntrain.graph.spec import show
from nntrain.layers import Layer, Trace
from nntrain.network.wiring import Wired, weight_owner


def warn_of_likely_mistakes(
    model: Section, layers: Mapping[str, Wired], trace: Trace, decays: Callable[[Layer], bool]
) -> None:
    """`decays` says whether the optimizer applies a layer's own weight decay."""
    for key, found in (("input_layers", trace.inputs), ("label_layers", trace.labels)):
        if len(found) > 1 and key not in model:
            order = ", ".join(found)
            message = f"the order in a record is {order}; to confirm it, add '{key} = {order}'"
            warn(message, model.origin)
    for name, label in trace.labels.items():
        node, shape = layers[name], label.value.shape[1:]
        if node.kind == "fully_connected" and len(shape) == 3 and min(shape[:2]) > 1:
            message = f"the output is {show(shape)}, as fully_connected maps only the width"
            warn(f"{message}; add a flatten layer before it", node.section.origin)
    for node in layers.values():
        _check_sharing(node, weight_owner(node, layers))
        if not decays(node.layer):
            _check_no_decay(node)


def _check_sharing(node: Wired, owner: Wired) -> None:
    # Weights are matched by name, and a recurrent layer and its cell use the same names.
    if node.kind not in owner.kind and owner.kind not in node.kind:
        message = f"{owner.name!r} is of type {owner.kind}, so only weights of one name are shared"
        warn(f"{message}; name a {node.kind}", node.section.origin_of("shared_from"))


def _check_no_decay(node: Wired) -> None:
    cls: type = type(node.layer)
    for key in ("weight_decay", "bias_decay"):
        if key in properties_of(cls) and getattr(node.layer, key):
            message = f"{key} has no effect under adamw; set weight_decay in [Optimizer]"
            warn(message, node.section.origin_of(key))
