"""Checks that a model has the layers of the template that its weights are to be written into.

Weights that were trained in another network would give wrong results without any error.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from nntrain.config import unbind
from nntrain.errors import FormatError, Origin
from nntrain.interop.importing.simplify import Drafts
from nntrain.layers import Connection, Loss, layers
from nntrain.network import Network
from nntrain.network.wiring import Wired

ADVICE = "Name the file that it was imported from, or export it without a template"

_NO_EFFECT = (
    *("input", "identity", "dropout", "activation", "reshape", "flatten", "permute", "quantize"),
)
_NOT_STRUCTURAL = (
    *("input_", "activation", "trainable", "freeze_statistics", "momentum", "shared_from"),
    *("clip_grad", "learning_rate", "_initializer", "_regularizer", "_decay", "flatten"),
    *("dropout_rate", "lora_", "quantize", "weight_scale", "weight_levels"),
)
_FOR_A_LOSS = ("softmax", "sigmoid")


def check_same_layers(drafts: Drafts, network: Network) -> None:
    original = {}
    for name, draft in drafts.items():
        section = draft.section(name, Origin())
        original[name] = Wired(name, draft.kind, layers.create(section), section, draft.sources)
    named = {name for name in original if original[name].kind == "input"}
    named = named if named == set(network.trace.inputs) else set()
    theirs, ours = (Counter(_signatures(each, named)) for each in (original, network.layers))
    differences = [f"the model has {signature}" for signature in list(ours - theirs)[:2]]
    differences += [f"the original has {signature}" for signature in list(theirs - ours)[:2]]
    if differences:
        raise FormatError(
            f"the model's layers are not those of the original: {'; '.join(differences)}. {ADVICE}"
        )


def _signatures(wired: Mapping[str, Wired], inputs: set[str]) -> Iterator[str]:
    """Describe each layer's computation and sources. Of the inputs, only `inputs` are named."""
    read = {source.layer for node in wired.values() for source in node.sources}
    for name, node in wired.items():
        if not _is_pass_through(node):
            keys = (
                f"{key}={value}"
                for key, value in unbind(node.layer).items()
                if not any(part in key for part in _NOT_STRUCTURAL)
            )
            sources = ", ".join(" + ".join(_provenance(wired, x, inputs)) for x in node.sources)
            yield f"{name} ({' | '.join([node.kind, *keys])}){sources and f' after {sources}'}"
        if name not in read:
            start, *functions = _provenance(wired, Connection(name), inputs)
            if functions and functions[-1] in _FOR_A_LOSS:
                functions.pop()
            yield f"the output {' + '.join([start, *functions])}"


def _is_pass_through(node: Wired) -> bool:
    return node.kind in _NO_EFFECT or isinstance(node.layer, Loss)


def _provenance(wired: Mapping[str, Wired], source: Connection, inputs: set[str]) -> list[str]:
    """Return the layer that computes a value, followed by the activations applied to it."""
    functions: list[str] = []
    while True:
        node = wired[source.layer]
        if node.layer.activation != "none":
            functions.insert(0, str(node.layer.activation))
        if not _is_pass_through(node):
            return [str(source), *functions]
        if not node.sources:
            return [node.name if node.name in inputs else "an input", *functions]
        source = node.sources[source.output if node.sources[1:] else 0]
