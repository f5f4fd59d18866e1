"""From the forward graph of a `.ms` file to layers."""

import re

from nntrain.errors import FormatError
from nntrain.interop.importing import Builder, Tensor
from nntrain.interop.ms import images, maths, routing, training
from nntrain.interop.ms.container import OUR_VERSION
from nntrain.interop.ms.flatbuffer import corrupt
from nntrain.interop.ms.schema import INT8, TO_NHWC
from nntrain.interop.ms.source import Source
from nntrain.interop.ms.steps import Step

OPERATORS = {**images.OPERATORS, **maths.OPERATORS, **routing.OPERATORS}

_MADE_UP = "Default/"
"""MindSpore names a node, and its outputs, by a path through its cells that starts like this."""


def build(b: Builder, source: Source) -> None:
    """`b.tensors` gets each input and each node's outputs, under their places in the file."""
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
    for node in model.nodes:
        step = Step(b, model, node)
        with b.node(*_names(step), operator=node.kind):
            result = OPERATORS[node.kind](step)
            # A batch normalization's or a dropout's other outputs are for the gradient.
            b.tensors.update(zip(node.outputs, result if isinstance(result, list) else [result]))
            if _gives_image(step, nhwc):
                nhwc.update(node.outputs)
    for number, index in enumerate(model.outputs):
        name = model.tensors[index].name
        if not name or name.startswith(_MADE_UP):
            name = _numbered("output", number, model.outputs)
        if not isinstance(y := b.tensors.get(index), Tensor):
            raise corrupt(f"no node computes its output {name!r}")
        is_image = y.ndim == 4 and (index in nhwc or model.version.startswith(OUR_VERSION))
        b.output(name, y.channels_first() if is_image else y)
    b.metadata = model.metadata
    if source.is_for_training:
        b.defaults(
            loss=b.options.loss or training.loss(source.whole),
            batch_size=b.batch,
            optimizer=training.optimizer(source.whole),
            trained=training.trained_tensors(source.whole),
            decay=training.decays(source.whole),
        )


def _numbered(stem: str, number: int, all_of_them: tuple[int, ...]) -> str:
    return f"{stem}{number}" if len(all_of_them) > 1 else stem


def _names(s: Step) -> list[str]:
    """First what a node's layer is called: `fc3`, if its weight is `fc3.weight`. Then aliases."""
    name, cells = s.node.name, []
    for index in s.node.inputs:
        value = s.b.tensors.get(index)  # A weight may have been through a Cast.
        stored = s.model.tensors[getattr(value, "key", None) or index]
        if stored.data and (match := re.fullmatch(r"(.+)\.(weight|gamma|bias)", stored.name)):
            cells += [f"{match[1]}/bias"] * (match[2] == "bias") + [match[1]]
    return [*cells, name.rpartition("/")[2] if name.startswith(_MADE_UP) else name, name]


def _gives_image(s: Step, nhwc: set[int]) -> bool:
    """Whether a node's output, if it has four axes, has its channels last. No field tells."""
    if s.node.kind == "Transpose":
        return tuple(s.integers(1)) == TO_NHWC
    if s.node.kind in images.OPERATORS:
        return True
    return s.node.kind != "Reshape" and any(
        index in nhwc and s.b.tensors[index].ndim == 4 for index in s.node.inputs
    )
