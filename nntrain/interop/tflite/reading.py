"""A TFLite file's graph, handed to the table of operators."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nntrain.interop.importing import Builder, Tensor
from nntrain.interop.tflite.operators import OPERATORS, Call
from nntrain.interop.tflite.schema import Flat, corruption_refused, numbers, text
from nntrain.interop.tflite.widening import Ends, computes_in_integers, widen

_STATED_SHAPES = {"RESHAPE": 1, "TRANSPOSE_CONV": 0}
"""Inputs that only say again what shape the output has. Converters compute some at run time."""


@dataclass(frozen=True)
class File:
    content: bytes
    flat: Flat
    """Widened to float32."""
    ends: Ends
    is_quantized: bool


def load(content: bytes, folder: Path | None) -> File:
    flat = Flat.parse(content)
    is_quantized = computes_in_integers(flat)
    with corruption_refused():
        return File(content, flat, widen(flat), is_quantized)


def build(b: Builder, file: File) -> None:
    flat = file.flat
    calls = [Call(b, flat, index) for index in sorted(_needed(flat))]
    b.refuse_unknown(((call.kind, call.name) for call in calls), OPERATORS)
    for number, end in zip(flat.graph.inputs, file.ends.inputs):
        shape = numbers(end.shapeSignature) or flat.shape(number)
        readers = [each for each in flat.operators if number in each.inputs]
        is_nchw = all(_transposes(flat, each, [0, 2, 3, 1]) for each in readers)
        b.tensors[number] = b.input(text(end.name), shape, channels_last=not is_nchw)
    for call in calls:
        with b.node(call.name, *call.aliases, operator=call.kind):
            result = OPERATORS[call.kind](call)
        with b.node(f"{call.name}/activation", operator=call.kind):
            results = [call.activated(result)] if isinstance(result, Tensor) else result
            b.tensors.update(zip(call.operator.outputs, results, strict=True))
    for number, end in zip(flat.graph.outputs, file.ends.outputs):
        y: Any = b.tensors.get(number)
        makers = (each for each in flat.operators if number in each.outputs)
        is_nchw = any(_transposes(flat, each, [0, 3, 1, 2]) for each in makers)
        y = y.channels_first() if isinstance(y, Tensor) and y.ndim == 4 and not is_nchw else y
        b.output(text(end.name), y)
    b.metadata = _metadata(flat)


def _transposes(flat: Flat, operator: Any, axes: list[int]) -> bool:
    """A file that came from PyTorch has its images channels-first at the ends, as we do."""
    return flat.kind(operator) == "TRANSPOSE" and numbers(flat.data(operator.inputs[1])) == axes


def _needed(flat: Flat) -> Iterator[int]:
    wanted = set(flat.graph.outputs)
    for index, operator in reversed(list(enumerate(flat.operators))):
        if wanted.intersection(operator.outputs):
            stated = _STATED_SHAPES.get(flat.kind(operator))
            wanted.update(x for place, x in enumerate(operator.inputs) if place != stated)
            yield index


def _metadata(flat: Flat) -> dict[str, str]:
    buffers = flat.model.buffers
    return {
        text(entry.name): bytes(data).decode(errors="replace")
        for entry in flat.model.metadata or []
        if entry.buffer < len(buffers) and (data := buffers[entry.buffer].data) is not None
    }
