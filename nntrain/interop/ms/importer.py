"""Imports the forward graph of a `.ms` file, node by node."""

import re
from collections.abc import Sequence
from typing import Any

from nntrain.errors import FormatError
from nntrain.interop.importing import Builder, Const, Tensor
from nntrain.interop.importing.builder import Defaults
from nntrain.interop.importing.errors import corrupt
from nntrain.interop.importing.node import convert
from nntrain.interop.ms import image_operators, math_operators, shape_operators, training
from nntrain.interop.ms.container import OUR_VERSION, MsFile, StoredNode
from nntrain.interop.ms.node import MsNode
from nntrain.interop.ms.schema import INT8, TO_NHWC
from nntrain.interop.ms.source import Source

OPERATORS = {**image_operators.OPERATORS, **math_operators.OPERATORS, **shape_operators.OPERATORS}

_GENERATED_PREFIX = "Default/"
"""MindSpore names a node, and its outputs, by a path through its cells that starts like this."""


def build(b: Builder, source: Source) -> None:
    """Import the file. `b.tensors` holds inputs and results under their indices in the file."""
    model = source.forward
    b.refuse_unknown(((node.kind, node.name) for node in model.nodes), OPERATORS)
    for number, index in enumerate(model.inputs):
        stored = model.tensors[index]
        if stored.data_type == INT8:
            raise FormatError("it computes in int8; use a model that has only its weights in int8")
        name = stored.name or _numbered("input", number, model.inputs)
        if any(size < 1 and size != -1 for size in stored.shape):
            raise corrupt(f"the input {name!r} has the shape {stored.shape}")
        b.tensors[index] = b.input(name, stored.shape, channels_last=True)
    nhwc = set(model.inputs)
    for parsed in model.nodes:
        with b.node(*_names(b, model, parsed), operator=parsed.kind):
            node = MsNode(model, parsed, b.tensors)
            # A batch normalization and a dropout have further outputs, for their gradients.
            convert(b, node, OPERATORS[node.kind], strict=False)
            if _is_channels_last(node, [index in nhwc for index in parsed.inputs]):
                nhwc.update(parsed.outputs)
    for number, index in enumerate(model.outputs):
        name = model.tensors[index].name
        if not name or name.startswith(_GENERATED_PREFIX):
            name = _numbered("output", number, model.outputs)
        if not isinstance(y := b.tensors.get(index), Tensor):
            raise corrupt(f"no node computes its output {name!r}")
        is_image = y.ndim == 4 and (index in nhwc or model.version.startswith(OUR_VERSION))
        b.output(name, y.channels_first() if is_image else y)
    b.metadata = model.metadata
    if source.is_for_training:
        b.stated = Defaults(
            loss=b.options.loss or training.loss(source.whole),
            batch_size=b.batch,
            optimizer=training.optimizer(source.whole),
            trained=training.trained_tensors(source.whole),
            decay=training.decays(source.whole),
        )


def _numbered(stem: str, number: int, siblings: tuple[int, ...]) -> str:
    return f"{stem}{number}" if len(siblings) > 1 else stem


def _names(b: Builder, model: MsFile, node: StoredNode) -> list[str]:
    """Return the name of a node's layer (`fc3` if its weight is `fc3.weight`), then aliases."""
    name, cells = node.name, []
    for index in node.inputs:
        value = b.tensors.get(index)  # A weight may have been through a Cast.
        key: Any = value.key if isinstance(value, Const) else None
        stored = model.tensors[key or index]
        if stored.data and (match := re.fullmatch(r"(.+)\.(weight|gamma|bias)", stored.name)):
            cells += [f"{match[1]}/bias"] * (match[2] == "bias") + [match[1]]
    return [*cells, name.rpartition("/")[2] if name.startswith(_GENERATED_PREFIX) else name, name]


def _is_channels_last(node: MsNode, nhwc_inputs: Sequence[bool]) -> bool:
    """Whether a node's output, if it has four axes, has its channels last. No field tells."""
    if node.kind == "Transpose":
        return tuple(node.integers(1)) == TO_NHWC
    if node.kind in image_operators.OPERATORS:
        return True
    return node.kind != "Reshape" and any(
        is_nhwc and x.ndim == 4 for is_nhwc, x in zip(nhwc_inputs, node.operands)
    )
