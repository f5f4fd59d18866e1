"""Writing trained weights into a `.ms` file: in place if they fit, or else as a new file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from nntrain.errors import note
from nntrain.interop.importing import Tuned
from nntrain.interop.importing.writing import with_free_sizes
from nntrain.interop.ms import schema
from nntrain.interop.ms.container import (
    OUR_VERSION,
    MsFile,
    StoredNode,
    Tensor,
    name_with,
    parse,
    serialize,
)
from nntrain.interop.ms.source import Source

Part = TypeVar("Part", MsFile, StoredNode)


def write_back(source: Source, tuned: Tuned) -> bytes:
    tensors = source.whole.tensors
    changed = {index: array for index, array in tuned.arrays.items() if index in tuned.changed}
    fits = not tuned.reshaped and all(tensors[i].data_type == schema.FLOAT32 for i in changed)
    name = _updated_name(source.whole, tuned)
    fits &= name == source.whole.name
    needs_conversion = source.is_for_training or source.is_outdated
    if fits and not (tuned.inference and needs_conversion):
        content = bytearray(source.content)
        views = parse(content).tensors
        if all(index < len(views) for index in changed):
            for index, array in changed.items():
                np.frombuffer(views[index].data, "<f4")[:] = array.ravel()
            return bytes(content)
    if needs_conversion and not tuned.inference:
        note("the changes do not fit the original, so the new file is a current inference model")
    return serialize(replace(_for_inference(source, tuned), name=name))


def _updated_name(model: MsFile, tuned: Tuned) -> str:
    """Our own exports keep their metadata in the model's name, so that must be updated."""
    is_ours = model.version.startswith(OUR_VERSION)
    return name_with({**model.metadata, **tuned.metadata}) if is_ours else model.name


def _for_inference(source: Source, tuned: Tuned) -> MsFile:
    model = source.forward
    tensors = [_updated_tensor(index, model, tuned) for index in range(len(model.tensors))]
    # The runtime refuses a Dropout, and a training graph has Casts only for speed.
    skipped = ("Dropout", "Cast") if source.is_for_training else ("Dropout",)
    nodes, bypassed = [], dict[int, int]()
    for node in model.nodes:
        node = _renumbered(node, bypassed)
        if node.kind in skipped:
            bypassed[node.outputs[0]] = node.inputs[0]
        else:
            nodes.append(_updated_node(node, tensors, tuned))
    if source.is_for_training:
        for index, x in enumerate(tensors):
            if not x.data and x.data_type == schema.FLOAT16:
                tensors[index] = replace(x, data_type=schema.FLOAT32)
    for index in model.outputs:
        kept = bypassed.get(index, index)
        tensors[kept] = replace(tensors[kept], name=tensors[index].name)
    return _compacted(
        replace(_renumbered(model, bypassed), nodes=tuple(nodes), tensors=tuple(tensors))
    )


def _updated_tensor(index: int, model: MsFile, tuned: Tuned) -> Tensor:
    old = model.tensors[index]
    if index in tuned.changed or (old.quantization and index in tuned.arrays):
        return replace(Tensor.constant(old.name, tuned.arrays[index]), layout=old.layout)
    if old.data or index not in tuned.tensors:
        return old
    # The runtime finds its inputs and outputs by name, and old files have none.
    new = replace(old, name=old.name or f"tensor{index}", shape=tuned.tensors[index].shape)
    if index in model.inputs:
        return replace(new, shape=tuple(with_free_sizes(new.shape, old.shape)), layout=schema.NHWC)
    is_free = any(min(model.tensors[each].shape) < 1 for each in model.inputs)
    return replace(new, shape=() if is_free else new.shape, role=schema.NODE_OUTPUT)


def _updated_node(node: StoredNode, tensors: list[Tensor], tuned: Tuned) -> StoredNode:
    """Update a node to the model's sizes. New constants are appended to `tensors`."""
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
        shape = with_free_sizes(tuned.tensors[node.outputs[0]].shape, target.array().ravel())
        tensors.append(Tensor.constant(target.name, shape))
        return replace(node, inputs=(node.inputs[0], len(tensors) - 1))
    if node.kind == "FusedBatchNorm":
        return replace(node, outputs=node.outputs[:1])
    return node


def _compacted(model: MsFile) -> MsFile:
    """Drop the tensors that no node uses, and renumber the others."""
    used = [*model.inputs, *(i for node in model.nodes for i in node.inputs + node.outputs)]
    numbers = {old: new for new, old in enumerate(dict.fromkeys(used))}
    nodes = tuple(_renumbered(node, numbers) for node in model.nodes)
    tensors = tuple(model.tensors[old] for old in numbers)
    return replace(_renumbered(model, numbers), nodes=nodes, tensors=tensors)


def _renumbered(part: Part, numbers: Mapping[int, int]) -> Part:
    inputs, outputs = (tuple(numbers.get(i, i) for i in x) for x in (part.inputs, part.outputs))
    return replace(part, inputs=inputs, outputs=outputs)
