"""Warnings about models that are valid, but probably not what the user meant."""

from collections.abc import Callable, Mapping

from nntrain.config import properties_of
from nntrain.errors import warn
from nntrain.graph.spec import show
from nntrain.layers import Layer, Loss, Trace
from nntrain.network.description import Description
from nntrain.network.settings import Settings
from nntrain.network.wiring import Wired, weight_owner

_CONVOLUTIONS = ("conv1d", "conv2d", "conv2dtranspose")
_KEEPING_CHANNELS = ("pooling2d", "upsample2d")
_SOFTMAX_LOSSES = ("cross_softmax", "kld", "kld_logits")
_AUGMENTATIONS = ("preprocess_flip", "preprocess_translate")


def warn_of_likely_mistakes(
    description: Description,
    settings: Settings,
    layers: Mapping[str, Wired],
    trace: Trace,
    decays: Callable[[Layer], bool],
) -> None:
    """`decays` says whether the optimizer applies a layer's own weight decay."""
    model = description.model
    # A file without lines is a saved or imported model, which was trained in this order and shape.
    settled = model.origin.source and not any(each.origin.line for each in description.layers)
    for key, found in (("input_layers", trace.inputs), ("label_layers", trace.labels)):
        if len(found) > 1 and key not in model and not settled:
            order = ", ".join(found)
            message = f"the order in a record is {order}; to confirm it, add '{key} = {order}'"
            warn(message, model.origin)
    for name, label in trace.labels.items():
        node, shape = layers[name], label.value.shape[1:]
        if (
            node.kind == "fully_connected"
            and len(shape) == 3
            and min(shape[:2]) > 1
            and not settled
        ):
            message = f"the output is {show(shape)}, as fully_connected maps only the width"
            warn(f"{message}; add a flatten layer before it", node.section.origin)
    for node in layers.values():
        _check_sharing(node, weight_owner(node, layers))
        if not decays(node.layer):
            _check_no_decay(node)
        if not settled:
            _check_softmax(node, layers, trace, settings.loss)
        if node.kind in _AUGMENTATIONS:
            _check_labels_stay(node, trace)
        if node.kind == "batch_normalization" and description.optimizer and trace.losses:
            _check_batch_has_variance(node, trace)


def _check_softmax(
    node: Wired, layers: Mapping[str, Wired], trace: Trace, model_loss: str | None
) -> None:
    """A softmax runs along the width, which may not be where the classes are."""
    y = trace.values[node.name][0]
    loss = node.name in trace.labels and (node.kind if isinstance(node.layer, Loss) else model_loss)
    if node.layer.activation.is_softmax:
        y = y.base if node.layer.flatten and y.base.spec.size == y.spec.size else y
    elif not (loss in _SOFTMAX_LOSSES or (loss == "cross_logits" and y.shape[-1] > 1)):
        return
    if y.ndim == 4 and 1 < y.shape[1] < y.spec.size and _gives_filters(node, layers, trace):
        message = (
            f"softmax runs along the width of {show(y.shape)}, not over the filters; if those are "
            "the classes, put a layer with 'type = permute' and 'direction = 2,3,1' before it"
        )
    elif y.shape[-1] == 1:
        advice = "add a flatten layer before it" if y.spec.size > 1 else "give each class a unit"
        message = (
            f"softmax over a width of 1 is always 1; {advice}, or for a yes or no write "
            "'activation = sigmoid' and 'loss = cross'"
        )
    else:
        return
    warn(message, node.section.origin_of("activation"))


def _gives_filters(node: Wired, layers: Mapping[str, Wired], trace: Trace) -> bool:
    """Whether a layer's channels are still the filters of a convolution."""
    while node.sources and node.kind not in _CONVOLUTIONS:
        source = node.sources[0].layer
        if node.layer.mixes(trace.values[source][0]) and node.kind not in _KEEPING_CHANNELS:
            return False
        node = layers[source]
    return node.kind in _CONVOLUTIONS


def _check_labels_stay(node: Wired, trace: Trace) -> None:
    plane = trace.values[node.name][0].shape[-2:]
    for name, label in trace.labels.items():
        if plane in (label.value.shape[-2:], label.value.shape[1:3]) and plane[0] > 1:
            message = f"{node.kind} moves the pictures, but not the label of {name!r}"
            warn(f"{message}; to move both, use flip or shift in [train_set]", node.section.origin)


def _check_batch_has_variance(node: Wired, trace: Trace) -> None:
    y, frozen = trace.values[node.name][0], getattr(node.layer, "freeze_statistics", False)
    features = trace.weights.get(f"{node.name}.gamma")
    if (
        trace.batch_size == 1
        and features
        and features.value.spec.size == y.spec.size
        and not frozen
    ):
        message = (
            "a batch of one sample has no variance, so the layers before this one learn nothing; "
            "raise batch_size, or use layer_normalization"
        )
        warn(message, node.section.origin)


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
