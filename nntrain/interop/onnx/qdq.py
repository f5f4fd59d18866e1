"""Files in QDQ form, in which `QuantizeLinear` and `DequantizeLinear` stand around float nodes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nntrain.errors import FormatError
from nntrain.graph import Array
from nntrain.interop.importing import Builder, Tensor, UnsupportedError, ops
from nntrain.interop.importing.node import Converter
from nntrain.interop.importing.tensors import Levels, to_levels
from nntrain.interop.onnx.file import File, ParsedNode
from nntrain.interop.onnx.file import load as parse
from nntrain.interop.onnx.node import OnnxNode

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_GIVES_INTEGERS = "is an output"
"""An attribute of our own. Any other `QuantizeLinear` stands for a pair, and gives floats."""


def load(content: bytes, folder: Path | None) -> File:
    """Parse a file, with its constants dequantized and one node for each pair on an activation."""
    file = parse(content, folder)
    try:
        return _without_pairs(file)
    except (ValueError, LookupError) as error:
        raise FormatError(
            f"its scales do not fit its tensors ({error}); use another copy"
        ) from None


def _without_pairs(file: File) -> File:
    constants, dequantized, nodes = dict(file.constants), {}, []
    file, quantizers = replace(file, constants=constants), dict[str, ParsedNode]()
    for node in file.nodes:
        names = [slot.name for slot in node.inputs if slot.name]
        if node.operator in (_QUANTIZE, _DEQUANTIZE) and constants.keys() >= set(names):
            constants[node.output] = _converted(file, node)
            if node.operator == _DEQUANTIZE:
                dequantized[node.output] = node
            continue
        if quantizer := next(filter(None, map(quantizers.get, names)), None):
            if node.operator != _DEQUANTIZE or not _is_inverse(file, quantizer, node):
                raise FormatError(
                    f"{node.operator} {node.name!r} computes on the integers of a {_QUANTIZE}; "
                    "export the model in QDQ form, or in float32"
                )
            node = replace(node, operator="Identity", inputs=node.inputs[:1], attributes={})
        elif node.operator == _QUANTIZE and node.output in file.outputs:
            node = replace(node, attributes={**node.attributes, _GIVES_INTEGERS: True})
        elif node.operator == _QUANTIZE:
            quantizers[node.output] = node
        nodes.append(node)
    return replace(file, nodes=nodes, dequantized=dequantized)


def _is_inverse(file: File, first: ParsedNode, second: ParsedNode) -> bool:
    def parameters(node: ParsedNode) -> list[list[float]]:
        given = [file.constants.get(x.name, np.array(x.name)) for x in node.inputs[1:] if x.name]
        return [*(x.ravel().tolist() for x in given), [0]][:2]

    return parameters(first) == parameters(second)


def _parameters(file: File, node: ParsedNode) -> tuple[Array, Array]:
    """A constant's scales and zero points, in shapes that broadcast against it."""
    x, scales, *rest = (file.constants[slot.name] for slot in node.inputs if slot.name)
    if node.attributes.get("block_size") or node.attributes.get("output_dtype"):
        raise FormatError(
            f"{node.operator} {node.name!r} has blocks or an output_dtype, which nntrain lacks; "
            "export the model with a scale for each tensor or channel"
        )
    shape = [1] * x.ndim
    if scales.size > 1:
        shape[node.attributes.get("axis", 1)] = -1
    zeros = rest[0] if rest else np.zeros(scales.shape, np.uint8)
    return scales.reshape(shape), zeros.reshape(shape)


def _converted(file: File, node: ParsedNode) -> Array:
    x, (scales, zeros) = file.constants[node.inputs[0].name], _parameters(file, node)
    if node.operator == _DEQUANTIZE:
        return ((x.astype(np.float64) - zeros) * scales).astype(scales.dtype)
    limits = np.iinfo(zeros.dtype)
    return (np.rint(x / scales) + zeros).clip(limits.min, limits.max).astype(zeros.dtype)


def levels_of(file: File, constant: str) -> Levels | None:
    if not (node := file.dequantized.get(constant)):
        return None
    return Levels.of(file.constants[node.inputs[0].name], *_parameters(file, node))


def requantized(file: File, node: ParsedNode, array: Array) -> Array | None:
    """What a constant's `DequantizeLinear` must read to give this array, if its scales can."""
    stored = file.constants[node.inputs[0].name]
    if stored.shape != array.shape:
        return None
    return to_levels(array, *_parameters(file, node), stored.dtype)


def _round(b: Builder, node: OnnxNode) -> Tensor:
    stored = node.dtypes[0] if node.kind == _DEQUANTIZE else np.dtype(np.uint8)
    scale, zero = node.array(1), node.array(2) if node.has_input(2) else np.zeros((), stored)
    if scale.size > 1 or zero.dtype not in (np.int8, np.uint8):
        raise UnsupportedError("activations with several scales, or with more than 8 bits")
    node.get("axis")  # With one scale it has no effect.
    x, step, level = node.x, scale.item(), zero.item()
    if node.kind == _DEQUANTIZE:
        x = ops.rescale(b, x, step, -level * step)
    y = b.quantize(x, step, level - 128 * (zero.dtype == np.uint8))
    return ops.rescale(b, y, 1 / step, level) if node.get(_GIVES_INTEGERS) else y


OPERATORS: dict[str, Converter[OnnxNode]] = dict.fromkeys((_QUANTIZE, _DEQUANTIZE), _round)
