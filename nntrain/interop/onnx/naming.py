"""Names for layers that a PyTorch user knows: `layer1.0.conv1`, whichever exporter wrote it."""

import re
from collections import Counter
from collections.abc import Sequence

from nntrain.interop.onnx.file import ParsedNode

_FILTERING = ("Conv", "ConvTranspose", "Gemm")
_WEIGHTED = (
    *_FILTERING,
    "MatMul",
    "LayerNormalization",
    "BatchNormalization",
    "LSTM",
    "GRU",
    "RNN",
)


def names_of(nodes: Sequence[ParsedNode]) -> list[tuple[str, ...]]:
    """Return, for each node, the name of its layer followed by its aliases."""
    modules = [_module(node) for node in nodes]
    members = Counter(modules)
    weighted = Counter(module for module, n in zip(modules, nodes) if n.operator in _WEIGHTED)
    names: list[tuple[str, ...]] = []
    for node, module in zip(nodes, modules):
        owner = _weight_owner(node)
        leads = members[module] == 1 or (node.operator in _WEIGHTED and weighted[module] == 1)
        if owner or module is None:
            name = owner or node.name or node.output
        else:
            name = module if module and leads else f"{module}/{node.operator}"
        names.append((name, node.name, node.output))
    return names


def _weight_owner(node: ParsedNode) -> str | None:
    """Exporters fold a convolution into its normalization, but may keep its weight's name."""
    weight = node.inputs[1].name if node.operator in _FILTERING and node.inputs[1:] else ""
    return weight.removesuffix(".weight") if weight.endswith(".weight") else None


def _module(node: ParsedNode) -> str | None:
    """The path of the PyTorch module that a node came from, if the file tells."""
    if scopes := re.findall(r"'([^']*)'", node.metadata.get("pkg.torch.onnx.name_scopes", "")):
        return ["", *scopes][-2]
    if not node.name.startswith("/"):
        return None
    # The older exporter writes /layer1/layer1.0/conv1/Conv.
    parts = node.name.split("/")[1:-1]
    return ".".join(x for x, after in zip(parts, [*parts[1:], ""]) if not after.startswith(f"{x}."))
