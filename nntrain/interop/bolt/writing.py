"""Writing trained weights, and the sizes of a new input or head, into the original Bolt file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.errors import FormatError
from nntrain.graph import Array, Shape
from nntrain.interop.bolt import recurrent
from nntrain.interop.bolt.container import (
    NAME_BYTES,
    OWN_BUFFER,
    BoltFile,
    Operator,
    Weights,
    serialize,
)
from nntrain.interop.bolt.graph import (
    DEPTHWISE,
    SEPARABLE,
    VECTOR,
    WEIGHT,
    Graph,
    Piece,
    output_groups,
    padded,
)
from nntrain.interop.bolt.schema import PARAMETERS
from nntrain.interop.importing import Tuned
from nntrain.interop.importing.writing import with_free_sizes


def write_back(file: BoltFile, tuned: Tuned) -> bytes:
    if not (tuned.changed or tuned.reshaped):
        return file.content
    graph = Graph(file)
    operators = list(_resized(graph, tuned) if tuned.reshaped else file.operators)
    if not _slots_agree(operators):
        operators = [replace(op, slots=(OWN_BUFFER,) * len(op.slots)) for op in operators]
    trained = dict(_changed_weights(graph, tuned))
    return serialize(
        replace(
            file,
            inputs=tuple(replace(x, shape=tuned.tensors[x].shape) for x in file.inputs),
            # The activations' int8 scales are dropped: they were measured with the old weights.
            operators=tuple(replace(op, scales=()) for op in operators),
            weights=tuple(trained.get(record.name, record) for record in file.weights),
        )
    )


def _changed_weights(graph: Graph, tuned: Tuned) -> Iterator[tuple[str, Weights]]:
    """The changed weights, in float32: rounding them to int8 would undo most of the training."""
    keyed: dict[str, dict[Any, Array]] = defaultdict(dict)
    for key, array in tuned.arrays.items():
        keyed[key.whole][key] = array
    for op in graph.file.operators:
        if tuned.changed.intersection(keyed[op.name]):
            yield op.name, Weights.of(op.name, *_blobs(graph, op, keyed[op.name]))


def _blobs(graph: Graph, op: Operator, arrays: Mapping[Any, Array]) -> tuple[Array, Array]:
    if op.kind == "RNN":
        return recurrent.joined(op, {key.weight: array for key, array in arrays.items()})

    def blob(which: int) -> Array:
        pieces = [arrays[key].ravel() for key in sorted(arrays) if key.blob == which]
        return np.concatenate(pieces) if pieces else graph.arrays(op)[which]

    return blob(WEIGHT), blob(VECTOR)


def _slots_agree(operators: Iterable[Operator]) -> bool:
    """Whether each tensor is read from the buffer that it was written to. Old files break this."""
    written: dict[str, int] = {}
    for op in operators:
        if any(written.setdefault(name, slot) != slot for name, slot in zip(op.inputs, op.slots)):
            return False
        written |= zip(op.outputs, op.slots[len(op.inputs) :])
    return True


def _resized(graph: Graph, tuned: Tuned) -> Iterator[Operator]:
    replaced = set()
    for position, op in enumerate(graph.file.operators):
        if position in replaced:
            continue
        shape: Shape = tuned.tensors[position].shape if position in tuned.tensors else ()
        if op.kind == "Conv" and op.parameters.variant != DEPTHWISE:
            cut = graph.cut_after(position)
            replaced.add(cut)
            yield from _resized_convolution(
                op, None if cut is None else graph.file.operators[cut], shape[1]
            )
        elif op.kind == "FC":
            yield op.with_parameters(outputs=shape[-1], slices=[shape[-1], *[0] * 31])
        elif op.kind == "Deconvolution" and shape[1] != op.parameters.outputs:
            raise FormatError(
                f"the Deconvolution {op.name!r} cannot be saved with a new size; "
                "choose a Conv or FC as the output_layer, or save to another format"
            )
        elif op.kind == "Reshape":
            stated = with_free_sizes(shape, op.parameters.shape)
            yield op.with_parameters(shape=stated + op.parameters.shape[len(stated) :])
        elif op.kind == "SharedWeight" and (key := Piece(op.name, WEIGHT)) in tuned.changed:
            sizes = tuned.arrays[key].shape[::-1]
            yield op.with_parameters(sizes=[*sizes, *op.parameters.sizes[len(sizes) :]])
        else:
            yield op


def _resized_convolution(op: Operator, cut: Operator | None, channels: int) -> list[Operator]:
    """Resize a convolution, and add the ChannelResize that cuts off padded channels if needed."""
    if channels == (cut.parameters.after if cut else op.parameters.outputs):
        return [op, cut] if cut else [op]
    groups, last = output_groups(op), cut or op
    total = padded(channels, groups)
    op = op.with_parameters(outputs=total)
    if op.parameters.variant != SEPARABLE:
        op = op.with_parameters(true_outputs=channels)
    if total == channels:
        return [replace(op, outputs=last.outputs, slots=(*op.slots[:-1], OWN_BUFFER))]
    name = cut.name if cut else f"ChannelResize_{op.name}"[: NAME_BYTES // 2]
    blank = bytes(PARAMETERS["ChannelResize"].itemsize)
    cut = Operator(name, "ChannelResize", (name,), last.outputs, (OWN_BUFFER,) * 2, (), blank)
    return [
        replace(op, outputs=(name,), slots=(*op.slots[:-1], OWN_BUFFER)),
        cut.with_parameters(groups=groups, before=total, after=channels),
    ]
