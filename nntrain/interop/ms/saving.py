"""A `.ms` file with trained weights: the original where they fit into it, or else a new one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.errors import note
from nntrain.interop.importing import Tuned
from nntrain.interop.ms import schema
from nntrain.interop.ms.container import (
    OUR_VERSION,
    MsFile,
    Node,
    Tensor,
    name_with,
    parse,
    serialize,
)
from nntrain.interop.ms.source import Source


def write_back(source: Source, tuned: Tuned) -> bytes:
    tensors = source.whole.tensors
    changed = {index: array for index, array in tuned.arrays.items() if index in tuned.changed}
    fits = not tuned.reshaped and all(tensors[i].data_type == schema.FLOAT32 for i in changed)
    name = _name(source.whole, tuned)
    fits &= name == source.whole.name
    is_other_kind = source.is_for_training or source.is_outdated
    if fits and not (tuned.inference and is_other_kind):
        content = bytearray(source.content)
        views = parse(content).tensors
        if all(index < len(views) for index in changed):
            for index, array in changed.items():
                np.frombuffer(views[index].data, "<f4")[:] = array.ravel()
            return bytes(content)
    if is_other_kind and not tuned.inference:
        note("the changes do not fit the original, so the new file is a current inference model")
    return serialize(replace(_for_inference(source, tuned), name=name))


def _name(model: MsFile, tuned: Tuned) -> str:
    """That of one of our exports holds its metadata, which training may have changed."""
    is_ours = model.version.startswith(OUR_VERSION)
    return name_with({**model.metadata, **tuned.metadata}) if is_ours else model.name


def _for_inference(source: Source, tuned: Tuned) -> MsFile:
    model = source.forward
    tensors = [_tensor(index, model, tuned) for index in range(len(model.tensors))]
    # The runtime refuses a Dropout, and a training graph's Casts are there for speed alone.
    skipped = ("Dropout", "Cast") if source.is_for_training else ("Dropout",)
    nodes, instead = [], dict[int, int]()

    def renamed(indices: Iterable[int]) -> tuple[int, ...]:
        return tuple(instead.get(index, index) for index in indices)

    for node in model.nodes:
        node = replace(node, inputs=renamed(node.inputs))
        if node.kind in skipped:
            instead[node.outputs[0]] = node.inputs[0]
        else:
            nodes.append(_node(node, tensors, tuned))
    if source.is_for_training:
        tensors = [x if x.data or x.data_type != schema.FLOAT16 else _float32(x) for x in tensors]
    for index in model.outputs:
        kept = instead.get(index, index)
        tensors[kept] = replace(tensors[kept], name=tensors[index].name)
    return _compacted(
        replace(model, outputs=renamed(model.outputs), nodes=tuple(nodes), tensors=tuple(tensors))
    )


def _float32(tensor: Tensor) -> Tensor:
    return replace(tensor, data_type=schema.FLOAT32)


def _tensor(index: int, model: MsFile, tuned: Tuned) -> Tensor:
    old = model.tensors[index]
    if index in tuned.changed or (old.quantization and index in tuned.arrays):
        return replace(Tensor.constant(old.name, tuned.arrays[index]), layout=old.layout)
    if old.data or index not in tuned.tensors:
        return old
    # The runtime finds its inputs and outputs by name, and old files have none.
    new = replace(old, name=old.name or f"tensor{index}", shape=tuned.tensors[index].shape)
    if index in model.inputs:
        shape = tuple(was if was < 1 else size for was, size in zip(old.shape, new.shape))
        return replace(new, shape=shape, layout=schema.NHWC)
    is_free = any(min(model.tensors[each].shape) < 1 for each in model.inputs)
    return replace(new, shape=() if is_free else new.shape, role=schema.NODE_OUTPUT)


def _node(node: Node, tensors: list[Tensor], tuned: Tuned) -> Node:
    """With the sizes that it now has. Constants that it needs are added to `tensors`."""
    if node.kind in ("Conv2DFusion", "Conv2dTransposeFusion"):
        x, filters, y = node.inputs[0], node.inputs[1], node.outputs[0]
        tensors[filters] = replace(tensors[filters], layout=schema.NHWC)
        return node.with_fields(
            layout=schema.NHWC,
            stride=node.fields.stride[-2:] or (1, 1),
            dilation=node.fields.dilation[-2:] or (1, 1),
            groups=max(node.fields.groups, 1),
            inputs=tuned.tensors[x].shape[-1],
            outputs=tuned.tensors[y].shape[-1],
        )
    if node.kind == "Reshape" and tuned.reshaped and (target := tensors[node.inputs[1]]).data:
        sizes = zip(target.array().ravel(), tuned.tensors[node.outputs[0]].shape)
        tensors.append(
            Tensor.constant(target.name, [new if old > 0 else old for old, new in sizes])
        )
        return replace(node, inputs=(node.inputs[0], len(tensors) - 1))
    if node.kind == "FusedBatchNorm":
        return replace(node, outputs=node.outputs[:1])
    return node


def _compacted(model: MsFile) -> MsFile:
    """Without the tensors that nothing uses."""
    used = [*model.inputs, *(i for node in model.nodes for i in node.inputs + node.outputs)]
    places = {old: new for new, old in enumerate(dict.fromkeys(used))}

    def moved(part: MsFile | Node) -> dict[str, Any]:
        return {
            key: tuple(map(places.__getitem__, vars(part)[key])) for key in ("inputs", "outputs")
        }

    nodes = tuple(replace(node, **moved(node)) for node in model.nodes)
    tensors = tuple(model.tensors[old] for old in places)
    return replace(model, **moved(model), nodes=nodes, tensors=tensors)
