"""Exporting a model to ONNX, with its preprocessing inside and a free batch dimension."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.errors import FormatError, require
from nntrain.formats.contents import Contents
from nntrain.graph import BATCH, Array
from nntrain.interop.exporting import Listing, Operator, Tensor, list_operators
from nntrain.interop.exporting.operators import ARITHMETIC, Quantization
from nntrain.network import Network
from nntrain.version import VERSION

# The onnx package defaults to newer versions than ONNX Runtime accepts.
OPSET = 20
IR_VERSION = 10

_DIRECT = {
    **{name: name.capitalize() for name in ("relu", "sigmoid", "tanh", "softplus", "softmax")},
    **{name: name.capitalize() for name in ("elu", "selu", "mish", "gelu", "erf", "exp", "log")},
    **{name: name.capitalize() for name in ("sqrt", "sin", "cos", "tan", "sign", "floor", "ceil")},
    **{name: name.capitalize() for name in ("reciprocal", "equal", "greater", "less")},
    **{name: name.capitalize() for name in ("sinh", "cosh")},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"logical_{name}": name.capitalize() for name in ("and", "or", "not", "xor")},
    **ARITHMETIC,
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "negative": "Neg",
    "absolute": "Abs",
    "rint": "Round",
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "matmul": "MatMul",
    "where": "Where",
    "leaky_relu": "LeakyRelu",
    "hard_swish": "HardSwish",
}
"""Operators that need no attribute."""


def encode(network: Network, contents: Contents) -> bytes:
    kinds = _DIRECT.keys() | _WRITERS.keys()
    listing = list_operators(
        network, contents, "ONNX", kinds, channels_last=False, integer=np.int64
    )
    if sum(x.data.nbytes for x in listing.tensors if x.data is not None) >= 2**31 - 2**24:
        raise FormatError("its weights exceed the 2 GB of an ONNX file; save it as .safetensors")
    return _Writer().model(listing).SerializeToString()


class _Writer:
    def __init__(self) -> None:
        self.onnx = require("onnx", "onnx", "writing an ONNX file")
        self.nodes: list[Any] = []
        self.initializers: dict[str, Any] = {}

    def model(self, listing: Listing) -> Any:
        helper = self.onnx.helper
        for operator in listing.operators:
            self.operator(operator)
        inputs, outputs = (
            [self.value_info(x) for x in side] for side in (listing.inputs, listing.outputs)
        )
        graph = helper.make_graph(self.nodes, "model", inputs, outputs, self.initializers.values())
        model = helper.make_model(
            graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="nntrain",
            producer_version=VERSION,
        )
        helper.set_model_props(model, listing.metadata)
        return model

    def value_info(self, x: Tensor) -> Any:
        shape = ["batch" if size == BATCH else size for size in x.shape]
        return self.onnx.helper.make_tensor_value_info(x.name, self.type_of(x), shape)

    def type_of(self, x: Tensor) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(x.dtype)

    def operator(self, operator: Operator) -> None:
        self.prefix = operator.output.name
        if operator.kind in _DIRECT:
            y = self.node(_DIRECT[operator.kind], operator.inputs)
        else:
            y = _WRITERS[operator.kind](self, operator, *operator.inputs)
        if operator.activation != "none":
            self.node("Relu", [y]) if operator.activation == "relu" else self.clip(y, 0, 6)
        if levels := operator.output.quantization:
            last = y if operator.kind == "quantize" else self.nodes[-1].output[0]
            self.convert("QuantizeLinear", last, levels, operator.output.dtype)
        self.nodes[-1].output[0] = operator.output.name

    def convert(self, kind: str, x: Tensor | str, levels: Quantization, dtype: Any) -> str:
        scales = np.squeeze(np.array(levels.scales, np.float32))
        axis = {"axis": levels.axis} if scales.ndim else {}
        return self.node(kind, [x, scales, np.full(scales.shape, levels.zero, dtype)], **axis)

    def dequantized(self, x: Tensor, levels: Quantization) -> str:
        """Weights become uint8 too: with int8, ONNX Runtime overflows on x86 CPUs without VNNI."""
        stored = replace(x, quantization=None)
        if x.dtype == np.int8:
            stored.data, levels = x.values.view(np.uint8) ^ 128, levels._replace(zero=128)
        return self.convert(
            "DequantizeLinear", stored, levels, "i4" if x.dtype == np.int32 else "u1"
        )

    def node(self, kind: str, inputs: Sequence[Tensor | Array | str], **attributes: Any) -> str:
        """Add a node, and return its output's name. An input that is a string is such a name."""
        name = f"{self.prefix}/{kind}_{len(self.nodes)}"
        names = [self.name_of(x, f"{name}/{position}") for position, x in enumerate(inputs)]
        self.nodes.append(self.onnx.helper.make_node(kind, names, [name], name, **attributes))
        return name

    def name_of(self, x: Tensor | Array | str, default_name: str) -> str:
        if isinstance(x, str):
            return x
        if isinstance(x, Tensor) and x.quantization:
            return self.dequantized(x, x.quantization)
        name, data = (x.name, x.data) if isinstance(x, Tensor) else (default_name, x)
        if data is not None and name not in self.initializers:
            self.initializers[name] = self.onnx.numpy_helper.from_array(data, name)
        return name

    def clip(self, x: Tensor | str, low: float, high: float) -> str:
        limits = [np.array(n, np.float32) if math.isfinite(n) else "" for n in (low, high)]
        return self.node("Clip", [x, *limits])


def _int64(*values: int) -> Array:
    return np.array(values, np.int64)


def _rearranged(x: Tensor, change: Callable[[Array], Array], outputs: int = 0) -> Tensor:
    """`outputs` is the axis that the outputs are on afterwards."""
    levels = x.quantization and x.quantization._replace(axis=outputs)
    return Tensor(x.shape, x.dtype, change(x.values), f"{x.name}/t", levels)


def _window(operator: Operator) -> dict[str, Any]:
    window = operator.window
    (top, bottom), (left, right) = window.padding
    return {
        "kernel_shape": window.size,
        "strides": window.stride,
        "pads": (top, left, bottom, right),
    }


def _convolve(w: _Writer, operator: Operator, x: Tensor, filters: Tensor, bias: Tensor) -> str:
    filters = _rearranged(filters, lambda data: data.transpose(0, 3, 1, 2))
    attributes = {"dilations": operator.window.dilation, "group": operator.groups}
    return w.node("Conv", [x, filters, bias], **_window(operator), **attributes)


def _convolve_transposed(
    w: _Writer, operator: Operator, x: Tensor, filters: Tensor, bias: Tensor
) -> str:
    window, groups = operator.window, operator.groups

    def by_input(data: Array) -> Array:
        grouped = data.reshape(groups, -1, *data.shape[1:]).transpose(0, 4, 1, 2, 3)
        return grouped.reshape(-1, *grouped.shape[2:])

    sides = zip(window.padded(operator.output.shape), window.extent, window.stride)
    return w.node(
        "ConvTranspose",
        [x, _rearranged(filters, by_input), bias],
        **_window(operator),
        dilations=window.dilation,
        group=groups,
        output_padding=[(size - extent) % stride for size, extent, stride in sides],
    )


def _dense(w: _Writer, operator: Operator, x: Tensor, matrix: Tensor, bias: Tensor) -> str:
    if len(x.shape) == 2:
        return w.node("Gemm", [x, matrix, bias], transB=1)
    return w.node("Add", [w.node("MatMul", [x, _rearranged(matrix, np.transpose, 1)]), bias])


def _slice(w: _Writer, operator: Operator, x: Tensor) -> str:
    taken = operator.taken
    # A negative end would count from the back of the axis.
    stop = taken.stop if taken.stop >= 0 else np.iinfo(np.int64).min
    return w.node("Slice", [x, *map(_int64, (taken.start, stop, *operator.axes, taken.step))])


def _pad(w: _Writer, operator: Operator, x: Tensor) -> str:
    before, after = zip(*operator.widths)
    dtype = np.float32 if x.quantization else x.dtype
    return w.node("Pad", [x, _int64(*before, *after), np.array(operator.numbers[0], dtype)])


def _reduce(w: _Writer, operator: Operator, x: Tensor) -> str:
    if operator.kind == "mean" and len(x.shape) == 4 and operator.axes == (2, 3):
        return w.node("GlobalAveragePool", [x])
    return w.node(f"Reduce{operator.kind.capitalize()}", [x, _int64(*operator.axes)])


def _standardize(w: _Writer, operator: Operator, x: Tensor) -> str:
    ones = np.ones(x.shape[-1], x.dtype)
    return w.node("LayerNormalization", [x, ones], epsilon=operator.numbers[0])


_GATES = {
    "rnn": ([0], [0]),
    "gru": ([0, 1, 2], [0, 1, 3]),
    "lstm": ([0, 3, 1, 2], [0, 3, 1, 2]),
}
"""Our weights' column blocks in ONNX's gate order: first for the input, then for the state."""


def _recurrent(w: _Writer, operator: Operator, x: Tensor, *ours: Tensor) -> str:
    kind, unit = operator.kind, operator.output.shape[-1]
    of_state, of_input, bias = (each.values for each in ours)

    def picked(matrix: Array, gates: list[int]) -> Array:
        return matrix.T.reshape(-1, unit, len(matrix))[gates].reshape(1, -1, len(matrix))

    biases = np.concatenate([picked(bias, gates)[..., 0] for gates in _GATES[kind]], 1)
    # ONNX adds both biases, so a block that serves input and state must give its bias only once.
    biases.reshape(2, -1, unit)[1, np.equal(*_GATES[kind])] = 0
    steps = w.node("Transpose", [x], perm=(1, 0, 2))  # ONNX Runtime takes no other layout.
    weights = *map(picked, (of_input, of_state), _GATES[kind]), biases
    options = {"linear_before_reset": 1} if kind == "gru" else {}
    y = w.node(kind.upper(), [steps, *weights], hidden_size=unit, **options)
    if len(operator.output.shape) == 2:
        w.nodes[-1].output[:] = ["", y]
        return w.node("Squeeze", [y, _int64(0)])
    return w.node("Transpose", [w.node("Squeeze", [y, _int64(1)])], perm=(1, 0, 2))


_WRITERS: dict[str, Callable[..., str]] = {
    "convolve": _convolve,
    "convolve_transposed": _convolve_transposed,
    "dense": _dense,
    **dict.fromkeys(("quantize", "dequantize"), lambda w, op, x: w.name_of(x, "")),
    "max_pool": lambda w, op, x: w.node("MaxPool", [x], **_window(op)),
    "average_pool": lambda w, op, x: w.node("AveragePool", [x], **_window(op)),
    "clip": lambda w, op, x: w.clip(x, *op.numbers),
    "relu6": lambda w, op, x: w.clip(x, 0, 6),
    "hard_sigmoid": lambda w, op, x: w.node("HardSigmoid", [x], alpha=1 / 6),
    "tanh_gelu": lambda w, op, x: w.node("Gelu", [x], approximate="tanh"),
    "cast": lambda w, op, x: w.node("Cast", [x], to=w.type_of(op.output)),
    "reshape": lambda w, op, x: w.node("Reshape", [x, _int64(*op.output.shape)]),
    "transpose": lambda w, op, x: w.node("Transpose", [x], perm=op.axes),
    "concat": lambda w, op, *inputs: w.node("Concat", inputs, axis=op.axes[0]),
    "tile": lambda w, op, x: w.node("Expand", [x, _int64(*map(abs, op.output.shape))]),
    "gather": lambda w, op, *inputs: w.node("Gather", inputs, axis=op.axes[0]),
    "gather_elements": lambda w, op, *inputs: w.node("GatherElements", inputs, axis=1),
    "standardize": _standardize,
    **dict.fromkeys(_GATES, _recurrent),
    "slice": _slice,
    "pad": _pad,
    **dict.fromkeys(("sum", "mean", "max", "min"), _reduce),
}
