"""The ONNX operators that select, repeat and pad the elements of a tensor."""

import math
from collections.abc import Sequence

import numpy as np

from nntrain.interop.importing import Builder, Const, Operand, Tensor, folding, ops
from nntrain.interop.importing.errors import AcrossSamplesError, UnsupportedError
from nntrain.interop.importing.node import Converter
from nntrain.interop.onnx.elementwise import number
from nntrain.interop.onnx.folding import source_indices
from nntrain.interop.onnx.node import OnnxNode


def expanded(b: Builder, x: Tensor, sizes: Sequence[int]) -> Tensor:
    shape = np.broadcast_shapes(x.shape, tuple(sizes))
    x = x.unsqueeze(*range(len(shape) - x.ndim))
    broadcast = [1 if old == new else new for old, new in zip(x.shape, shape)]
    return ops.arithmetic(b, "add", x, Const(np.broadcast_to(np.float32(0), broadcast)))


def _tile(b: Builder, node: OnnxNode) -> Tensor:
    return ops.tile(b, node.x, node.integers(1))


def _trilu(b: Builder, node: OnnxNode) -> Tensor:
    keep = np.triu if node.get("upper", 1) else np.tril
    cells = np.ones(folding.checked_shape(node.x.shape[-2:], ()), bool)
    return ops.where(b, Const(keep(cells, *node.numbers(1, default=[0]))), node.x, number(0))


def _gather(b: Builder, node: OnnxNode) -> Operand:
    data, indices, axis = node.operand(0), node.operand(1), node.get("axis", 0)
    if isinstance(indices, Const) and node.x.normalize_axes([axis]) == (node.x.batch_axis,):
        return _gather_per_sample(b, node)
    return folding.gather(b, data, indices, axis)


def _gather_per_sample(b: Builder, node: OnnxNode) -> Tensor:
    """Gather with constant indices that include the batch, as in `mask[samples, positions]`."""
    rows, taken = ops.reshape(b, node.x, (b.batch, -1)), source_indices(b, node)
    if taken.size % b.batch:
        raise AcrossSamplesError
    own = taken.reshape(b.batch, -1) - np.arange(b.batch)[:, None] * rows.shape[1]
    if (own != own[0]).any():
        raise AcrossSamplesError
    return ops.reshape(b, ops.take(b, rows, own[0], 1), taken.shape)


def _gather_elements(b: Builder, node: OnnxNode) -> Operand:
    data, indices, axis = node.operand(0), node.operand(1), node.get("axis", 0)
    if isinstance(indices, Const):
        return _gather_per_sample(b, node)
    if isinstance(data, Const):
        if data.array.min() != data.array.max():
            raise UnsupportedError("computed indices into anything but the rows of a table")
        # RoBERTa looks each position's token type up in a list of zeros.
        return Const(np.broadcast_to(data.array.max(), indices.shape))
    for other in sorted(set(range(data.ndim)) - {axis % data.ndim}):
        data = ops.slice(b, data, other, 0, indices.shape[other])
    from_end = ops.rescale(b, ops.compare(b, "less", indices, number(0)), data.shape[axis])
    return ops.take_along(b, data, ops.arithmetic(b, "add", indices, from_end), axis)


def _pad(b: Builder, node: OnnxNode) -> Tensor:
    x, pads, mode = node.x, node.numbers(1, "pads"), node.get("mode", "constant")
    if mode == "wrap":
        raise UnsupportedError("padding that wraps around")
    axes, widths = x.normalize_axes(node.numbers(3, default=range(x.ndim))), [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        x = ops.slice(b, x, axis, max(-before, 0), min(after, 0) or None)
        widths[axis] = max(before, 0), max(after, 0)
    (value,) = node.numbers(2, "value") or [0]
    if math.isfinite(value) or mode != "constant":
        return ops.pad(b, x, widths, mode, value if mode == "constant" else 0)
    # A layer's keys take only finite numbers.
    sizes = [size if any(width) else 1 for size, width in zip(x.shape, widths)]
    y = ops.pad(b, x, widths)
    return ops.where(b, Const(np.pad(np.ones(sizes, bool), widths)), y, number(value))


def _depth_to_space(b: Builder, node: OnnxNode) -> Tensor:
    outermost = node.get("mode", "DCR") != "DCR"
    return ops.depth_to_space(b, node.x, node.get("blocksize"), channels_outermost=outermost)


def _space_to_depth(b: Builder, node: OnnxNode) -> Tensor:
    (batch, channels, height, width), block = node.x.shape, node.get("blocksize")
    rows, columns = height // block, width // block
    order = (0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    y = ops.reshape(b, node.x, (batch, channels, rows, block, columns, block)).transpose(*order)
    return ops.reshape(b, y, (batch, channels * block**2, rows, columns))


OPERATORS: dict[str, Converter[OnnxNode]] = {
    "Expand": lambda b, node: expanded(b, node.x, node.integers(1)),
    "Tile": _tile,
    "Trilu": _trilu,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_per_sample,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
