"""Adds the output layers of an imported model, and chooses the form of the loss that suits them."""

from collections.abc import Iterable
from dataclasses import replace

from nntrain.errors import FormatError, note
from nntrain.interop.importing import layout
from nntrain.interop.importing.builder import Builder, valid_name
from nntrain.interop.importing.options import OptionError
from nntrain.interop.importing.tensors import Tensor
from nntrain.layers import Connection

_BOLT_LOSSES = {
    "opsoftmaxcrossentropyloss": "cross",
    "opcrossentropyloss": "cross",
    "opnllloss": "cross",  # Log-probabilities are logits too.
    "opbinarycrossentropyloss": "cross_sigmoid",
    "opkldivloss": "kld",
    "opmseloss": "mse",
    "opl1loss": "mae",
}
_OVER_CLASSES = ("cross", "cross_softmax", "cross_logits", "kld", "kld_logits")
_VIEWS = ("reshape", "flatten", "permute", "identity")


def add_outputs(b: Builder, loss: str) -> tuple[list[str], str]:
    """Add the output layers. Return their names, and the `[Model] loss` that implements `loss`."""
    if not b.outputs:
        raise FormatError("it has no outputs; use another copy")
    loss = _BOLT_LOSSES.get(loss.lower(), loss.lower())
    names: list[str] = []
    for name, x in b.outputs:
        with b.node(name or "output", operator="output"):
            x = _with_exact_probabilities(b, x)
            is_image = (
                x.ndim == 4 and x.shape[1] > 1 and (x.axes[1] == (1,) or x.shape[2:] == (1, 1))
            )
            if loss in _OVER_CLASSES and is_image:
                x = _with_classes_last(name, x)
            names.append(_output_layer(b, name, _in_output_layout(b, x), names))
    return names, _loss_variant(loss, {_final_activation(b, name, loss) for name in names})


def _with_exact_probabilities(b: Builder, x: Tensor) -> Tensor:
    """Leave out the rounding of final probabilities, so that a loss can reach their logits."""
    chain = [x.source.layer]
    while b.drafts[chain[-1]].kind in (*_VIEWS, "quantize"):
        chain.append(b.drafts[chain[-1]].sources[0].layer)
    if b.drafts[chain[-1]].properties.get("activation") not in ("softmax", "sigmoid"):
        return x
    for name, reader in zip(chain, [None, *chain]):
        if (draft := b.drafts[name]).kind == "quantize":
            draft.kind, draft.properties = "identity", {}
            is_read = any(Connection(name) in each.sources for each in b.drafts.values())
            if not (reader or is_read or len(b.outputs) > 1):
                x = replace(x, source=b.drafts.pop(name).sources[0])
    return x


def _with_classes_last(name: str, x: Tensor) -> Tensor:
    if x.shape[2:] != (1, 1):
        note(f"the loss takes the channels of {name!r} for classes, so they are its last axis")
    return x.channels_last()


def _in_output_layout(b: Builder, x: Tensor) -> Tensor:
    last = b.drafts[x.source.layer]
    if last.properties.get("activation") in ("sigmoid", "softmax"):
        # The function goes behind the change of layout, where a cross-entropy can see it.
        along = last.properties.get("axis", len(x.stored) - 1)
        before = layout.plain(b, replace(x, source=last.sources[0]))
        if before.source == last.sources[0]:
            return x
        if last.properties["activation"] == "sigmoid" or x.axes[-1] == (along,):
            return b.layer("activation", [before], activation=last.properties["activation"])
    return layout.plain(b, x)


def _output_layer(b: Builder, name: str, x: Tensor, earlier: Iterable[str]) -> str:
    """Return a layer that nothing reads and that has the file's name for the output."""
    layer = x.source.layer
    is_read = any(x.source in draft.sources for draft in b.drafts.values())
    if layer == valid_name(name) and not is_read and layer not in (*b.inputs, *earlier):
        return layer
    return b.layer("identity", [x]).source.layer


def _final_activation(b: Builder, name: str, loss: str) -> str:
    """Return `softmax` or `sigmoid` if an output holds probabilities, and otherwise ""."""
    draft = b.drafts[name]
    direct = True
    while draft.kind in _VIEWS:
        direct &= draft.kind == "identity"
        draft = b.drafts[draft.sources[0].layer]
    function = draft.properties.get("activation")
    if function not in ("softmax", "sigmoid"):
        return ""
    if loss.startswith("cross") and (not direct or "axis" in draft.properties):
        raise OptionError(
            f"loss = {loss} needs the {function} of {name!r} to be along its last axis, with "
            "nothing after it; choose another loss"
        )
    return str(function)


def _loss_variant(loss: str, functions: set[str]) -> str:
    """Choose the variant of a loss that leaves the outputs as they are: probabilities or logits."""
    if loss in ("cross", "cross_softmax", "cross_logits"):
        if len(functions) > 1 and "" in functions:
            raise OptionError(
                f"loss = {loss} needs all outputs to be probabilities, or all to be logits; "
                "convert the model to an INI file, and give each output a loss layer"
            )
        return "cross_logits" if "" in functions else "cross"
    if loss == "cross_sigmoid" and functions == {"sigmoid"}:
        return "cross"
    if loss in ("cross_sigmoid", "kld"):
        if any(functions):
            raise OptionError(f"loss = {loss} takes logits, not probabilities; try loss = cross")
        return f"{loss}_logits"
    return loss
