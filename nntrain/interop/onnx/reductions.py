"""The ONNX operators that reduce or accumulate along axes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nntrain.interop.importing import Builder, Const, Tensor, folding, ops
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.node import Converter
from nntrain.interop.onnx.elementwise import is_infinite, number, truncated
from nntrain.interop.onnx.node import OnnxNode


def _reduce(b: Builder, node: OnnxNode) -> Tensor:
    everything = [] if node.get("noop_with_empty_axes") else range(node.x.ndim)
    axes, kind = node.numbers(1, "axes") or everything, node.kind.removeprefix("Reduce").lower()
    y = _reduced(b, node.x, kind, axes)
    y = y if kind in ("sum", "max", "min") else truncated(b, node, y)
    return y if node.get("keepdims", 1) or not axes else y.squeeze(*axes)


def _reduced(b: Builder, x: Tensor, kind: str, axes: Sequence[int]) -> Tensor:
    match kind:
        case "l1":
            return _reduced(b, ops.unary(b, x, "abs"), "sum", axes)
        case "sumsquare":
            return _reduced(b, ops.power(b, x, 2), "sum", axes)
        case "logsum":
            return ops.unary(b, _reduced(b, x, "sum", axes), "log")
        case "logsumexp":
            largest = _reduced(b, x, "max", axes)
            shift = ops.where(b, is_infinite(b, largest), number(0), largest)
            powers = ops.unary(b, ops.arithmetic(b, "subtract", x, shift), "exp")
            return ops.arithmetic(b, "add", _reduced(b, powers, "logsum", axes), shift)
    return ops.reduce(b, x, kind, axes, True)


def _global_pool(kind: str, b: Builder, node: OnnxNode) -> Tensor:
    return _reduced(b, node.x, kind, range(2, node.x.ndim))


def _index_of(extreme: str, b: Builder, node: OnnxNode) -> Tensor:
    """Number the places that hold the extreme, and take the first or the last of the numbers."""
    x, (axis,) = node.x, node.x.normalize_axes([node.get("axis", 0)])
    holds = ops.compare(b, "equal", x, _reduced(b, x, extreme, [axis]))
    places = np.arange(x.shape[axis], dtype=np.float32).reshape(-1, *[1] * (x.ndim - 1 - axis))
    kind, other = ("max", 0) if node.get("select_last_index") else ("min", x.shape[axis] - 1)
    numbered = ops.where(b, holds, Const(places), number(other))
    return ops.reduce(b, numbered, kind, [axis], bool(node.get("keepdims", 1)))


def _cumsum(b: Builder, node: OnnxNode) -> Tensor:
    """Import CumSum, with which RoBERTa numbers positions, as a triangular matrix product."""
    x, (axis,) = node.x, node.x.normalize_axes(node.numbers(1))
    if x.shape[axis] ** 2 > folding.MAX_FOLDED_SIZE:
        raise UnsupportedError(f"a running sum over {x.shape[axis]} elements")
    lower = np.tri(x.shape[axis], k=-node.get("exclusive", 0), dtype=np.float32)
    swap = list(range(x.ndim))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    y = ops.dense(b, x.transpose(*swap), Const(lower if node.get("reverse") else lower.T))
    return y.transpose(*swap)


_KINDS = ("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")

OPERATORS: dict[str, Converter[OnnxNode]] = {
    **{f"Reduce{kind}": _reduce for kind in _KINDS},
    "GlobalMaxPool": partial(_global_pool, "max"),
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "ArgMax": partial(_index_of, "max"),
    "ArgMin": partial(_index_of, "min"),
    "CumSum": _cumsum,
}
