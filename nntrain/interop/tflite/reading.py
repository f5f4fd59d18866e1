"""Loads a TFLite file and imports its graph, operator by operator."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nntrain.interop.importing import Builder, Tensor, UnsupportedError
from nntrain.interop.importing.node import convert, live_nodes
from nntrain.interop.tflite.dequantize import Ports, dequantize
from nntrain.interop.tflite.integers import Rounding, StoredFile
from nntrain.interop.tflite.node import TfliteNode, layer_name, required_inputs
from nntrain.interop.tflite.operators import OPERATORS, fused_activation
from nntrain.interop.tflite.schema import OUR_DESCRIPTION, Flat, corruption_refused, numbers, text


@dataclass(frozen=True)
class File:
    content: bytes
    flat: Flat
    """The model, with its quantized tensors converted to float32."""
    ends: Ports
    stored: StoredFile


def load(content: bytes, folder: Path | None) -> File:
    flat = Flat.parse(content)
    with corruption_refused():
        return File(content, flat, dequantize(flat), StoredFile(content))


def build(b: Builder, file: File) -> None:
    flat, rounding = file.flat, Rounding(b, file.stored)
    edges = ((required_inputs(flat, each), each.outputs) for each in flat.operators)
    live = {index: flat.operators[index] for index in live_nodes(edges, flat.graph.outputs)}
    b.refuse_unknown(((flat.kind(x), layer_name(flat, x)) for x in live.values()), OPERATORS)
    for number, end in zip(flat.graph.inputs, file.ends.inputs):
        shape = numbers(end.shapeSignature) or flat.shape(number)
        readers = [each for each in flat.operators if number in each.inputs]
        is_nchw = bool(readers) and all(_transposes(flat, each, [0, 2, 3, 1]) for each in readers)
        b.tensors[number] = b.input(text(end.name), shape, channels_last=not is_nchw)
        with b.node(text(end.name), operator="input"):
            rounding.add(number)
    for index, operator in live.items():
        kind, name = flat.kind(operator), layer_name(flat, operator)
        output = flat.name(operator.outputs[0])
        with b.node(name, output, *output.split(";"), operator=kind):
            node = TfliteNode(flat, index, rounding.inputs(operator), rounding.levels(operator))
            if not isinstance(result := convert(b, node, OPERATORS[kind]), Tensor):
                raise UnsupportedError("constants for all inputs")
        with b.node(f"{name}/activation", operator=kind):
            b.tensors[node.outputs[0]] = fused_activation(b, node, result)
        with b.node(name, operator=kind):
            rounding.add(operator.outputs[0])
    for position, (number, end) in enumerate(zip(flat.graph.outputs, file.ends.outputs)):
        with b.node(text(end.name), operator="output"):
            y: Any = rounding.output(position)
        producers = (each for each in flat.operators if number in each.outputs)
        is_nchw = any(_transposes(flat, each, [0, 3, 1, 2]) for each in producers)
        y = y.channels_first() if isinstance(y, Tensor) and y.ndim == 4 and not is_nchw else y
        b.output(text(end.name), y)
    b.metadata = _metadata(flat)


def _transposes(flat: Flat, operator: Any, axes: list[int]) -> bool:
    """Whether it transposes so. Files from PyTorch do, as their images are channels first.

    In our own exports, whose images are always channels last, such an operator is the model's.
    """
    if text(flat.model.description).startswith(OUR_DESCRIPTION):
        return False
    return flat.kind(operator) == "TRANSPOSE" and numbers(flat.data(operator.inputs[1])) == axes


def _metadata(flat: Flat) -> dict[str, str]:
    buffers = flat.model.buffers
    return {
        text(entry.name): bytes(data).decode(errors="replace")
        for entry in flat.model.metadata or []
        if entry.buffer < len(buffers) and (data := buffers[entry.buffer].data) is not None
    }
