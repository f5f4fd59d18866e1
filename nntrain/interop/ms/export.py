"""Exporting a model as a MindSpore Lite inference file, in the current schema."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.formats.contents import Contents
from nntrain.graph import Shape
from nntrain.graph.spec import broadcast
from nntrain.interop.exporting import Listing, Operator, Tensor, list_operators
from nntrain.interop.exporting.operators import ARITHMETIC, int32
from nntrain.interop.ms import container, schema
from nntrain.interop.ms.node import ACTIVATIONS
from nntrain.interop.ms.schema import Act, Reduce
from nntrain.network import Network
from nntrain.version import VERSION

_TYPES = {"f": schema.FLOAT32, "i": schema.INT32, "u": schema.INT32, "b": schema.BOOL}
_ACT_CODES = {name: act for act, name in ACTIVATIONS.items() if act != Act.LINEAR}

_DIRECT: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: ("Activation", {"act": act}) for name, act in _ACT_CODES.items()},
    "tanh_gelu": ("Activation", {"act": Act.GELU, "approximate": True}),
    "leaky_relu": ("Activation", {"act": Act.LEAKY_RELU, "alpha": 0.01}),
    "elu": ("Activation", {"act": Act.ELU, "alpha": 1}),
    "softmax": ("Softmax", {"axes": (-1,)}),
    "absolute": ("Abs", {}),
    "negative": ("Neg", {}),
    "exp": ("ExpFusion", {}),
    "power": ("PowFusion", {}),
    "matmul": ("MatMulFusion", {}),
    **{
        name: (name.title().replace("_", ""), {})
        for name in (
            *("sqrt", "square", "log", "sin", "cos", "erf", "floor", "ceil", "reciprocal"),
            *("maximum", "minimum", "equal", "not_equal", "less", "less_equal", "greater"),
            *("greater_equal", "logical_and", "logical_or", "logical_not"),
        )
    },
}
"""The operators that map one to one, with their fields."""

_WINDOWED = ("convolve", "convolve_transposed", "max_pool", "average_pool")
_REDUCTIONS = {"sum": Reduce.SUM, "mean": Reduce.MEAN, "min": Reduce.MIN}


def encode(network: Network, contents: Contents) -> bytes:
    kinds = _DIRECT.keys() | _WRITERS.keys()
    listing = list_operators(network, contents, "MindSpore Lite", kinds)
    return container.serialize(_Writer(listing).file())


class _Writer:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        windowed = (op.output for op in listing.operators if op.kind in _WINDOWED)
        self.before_windows = listing.needed_for(windowed)
        self.numbers: dict[Tensor, int] = {}
        self.tensors: list[container.Tensor] = []
        self.nodes: dict[str, container.StoredNode] = {}

    def file(self) -> container.MsFile:
        listing = self.listing
        inputs = tuple(map(self.number, listing.inputs))
        for operator in listing.operators:
            self.write(operator)
        return container.MsFile(
            inputs,
            tuple(map(self.number, listing.outputs)),
            tuple(self.nodes.values()),
            tuple(self.tensors),
            name=container.name_with(listing.metadata),
            version=f"{container.OUR_VERSION} {VERSION}",
        )

    def number(self, x: Tensor) -> int:
        if x not in self.numbers:
            self.numbers[x] = len(self.tensors)
            name = x.name or f"tensor{len(self.tensors)}"
            # With a batch of 1 a file runs as it is, and its caller can still resize it.
            stored = container.Tensor(name, tuple(map(abs, x.shape)), _TYPES[x.dtype.kind])
            self.tensors.append(stored if x.data is None else stored.constant(name, x.data))
        return self.numbers[x]

    def add(
        self, operator: Operator, kind: str, inputs: Sequence[Tensor], /, **fields: Any
    ) -> None:
        name = operator.layer
        if not name or name in self.nodes:
            name = f"{name}:{len(self.nodes)}"
        numbers = tuple(map(self.number, inputs)), (self.number(operator.output),)
        self.nodes[name] = container.StoredNode(name, kind, *numbers, fields)

    def write(self, operator: Operator) -> Tensor:
        if operator.kind in _DIRECT:
            kind, fields = _DIRECT[operator.kind]
            self.add(operator, kind, operator.inputs, **fields)
        else:
            _WRITERS[operator.kind](self, operator, *operator.inputs)
        return operator.output

    def step(
        self, operator: Operator, kind: str, shape: Shape, *inputs: Tensor, **fields: Any
    ) -> Tensor:
        """Write an intermediate step of an operator that takes several, and return its result."""
        layer = f"{operator.layer}/{kind}"
        return self.write(Operator(kind, list(inputs), Tensor(shape), layer, **fields))

    def last_step(self, operator: Operator, kind: str, *inputs: Tensor, **fields: Any) -> None:
        self.write(Operator(kind, list(inputs), operator.output, operator.layer, **fields))


def _window(operator: Operator) -> dict[str, Any]:
    window = operator.window
    return {
        "layout": schema.NHWC,
        "kernel": window.size,
        "stride": window.stride,
        "dilation": window.dilation,
        "pads": (*window.padding[0], *window.padding[1]),
        "act": _ACT_CODES[operator.activation],
    }


def _convolve(w: _Writer, operator: Operator, x: Tensor, filters: Tensor, bias: Tensor) -> None:
    window, groups, (*size, outputs) = operator.window, operator.groups, operator.output.shape
    if any(max(pads) >= extent for pads, extent in zip(window.padding, window.extent)):
        # The runtime computes wrong values where a window lies wholly in the padding.
        shape = (x.shape[0], *window.padded(x.shape[1:3]), x.shape[3])
        widths = ((0, 0), *window.padding, (0, 0))
        x = w.step(operator, "pad", shape, x, widths=widths, numbers=(0,))
        window = replace(window, padding=((0, 0), (0, 0)))
    operator, width = replace(operator, window=window), filters.shape[-1]
    if groups == 1 or groups == x.shape[-1] == outputs:
        sizes = {"groups": groups, "inputs": x.shape[-1], "outputs": outputs}
        w.add(operator, "Conv2DFusion", [x, filters, bias], **_window(operator), **sizes)
    # The runtime's kernel for other groups crashes once its caller has changed the batch size.
    elif width == 1:
        indices = int32(np.arange(outputs) // (outputs // groups))
        x = w.step(operator, "gather", (*x.shape[:3], outputs), x, indices, axes=(3,))
        _convolve(w, replace(operator, groups=outputs), x, filters, bias)
    else:
        parts, fields = [], {"window": window, "activation": operator.activation}
        splits = (np.split(tensor.values, groups) for tensor in (filters, bias))
        for group, weights in enumerate(zip(*splits)):
            taken = range(group * width, (group + 1) * width)
            part = w.step(operator, "slice", (*x.shape[:3], width), x, axes=(3,), taken=taken)
            inputs = part, *map(Tensor.of, weights)
            parts.append(
                w.step(operator, "convolve", (*size, outputs // groups), *inputs, **fields)
            )
        w.last_step(operator, "concat", *parts, axes=(3,))


def _convolve_transposed(
    w: _Writer, operator: Operator, x: Tensor, filters: Tensor, bias: Tensor
) -> None:
    window, groups, shape = operator.window, operator.groups, operator.output.shape
    if not 1 < groups == x.shape[-1] == shape[-1]:
        # The runtime has only depthwise groups, so any others become zeros in the filters.
        whole = Tensor.of(operator.ungrouped_filters().swapaxes(0, 3))
        filters, groups = replace(whole, name=f"{bias.name}/filters"), 1
    pads, extra = [], []
    for axis, (before, _) in enumerate(window.padding):
        full = (x.shape[axis + 1] - 1) * window.stride[axis] + window.extent[axis]
        excess = full - before - shape[axis + 1]
        pads += [before, max(excess, 0)]
        extra.append(max(-excess, 0))
    fields = _window(operator) | {"pads": pads, "output_pads": extra, "groups": groups}
    fields |= {"inputs": x.shape[-1], "outputs": shape[-1]}
    w.add(operator, "Conv2dTransposeFusion", [x, filters, bias], **fields)


def _pool(w: _Writer, operator: Operator, x: Tensor) -> None:
    kind = "MaxPoolFusion" if operator.kind == "max_pool" else "AvgPoolFusion"
    w.add(operator, kind, [x], **_window(operator))


def _dense(w: _Writer, operator: Operator, *inputs: Tensor) -> None:
    w.add(operator, "MatMulFusion", inputs, transpose_b=True, act=_ACT_CODES[operator.activation])


def _arithmetic(w: _Writer, operator: Operator, *inputs: Tensor) -> None:
    if operator.kind == "subtract" and operator.activation != "none":  # The runtime ignores it.
        difference = w.step(operator, "subtract", operator.output.shape, *inputs)
        w.last_step(operator, operator.activation, difference)
        return
    kind = f"{ARITHMETIC[operator.kind]}Fusion"
    w.add(operator, kind, inputs, act=_ACT_CODES[operator.activation])


def _clip(w: _Writer, operator: Operator, x: Tensor) -> None:
    limit = float(np.finfo(np.float32).max)
    low, high = np.clip(operator.numbers, -limit, limit).tolist()
    w.add(operator, "Activation", [x], act=Act.HARD_TANH, low=low, high=high)


def _reduce(w: _Writer, operator: Operator, x: Tensor) -> None:
    shape, axes = operator.output.shape, operator.axes
    if x.dtype == bool:
        numbers = w.step(operator, "cast", x.shape, x)
        reduced = w.step(operator, operator.kind, shape, numbers, axes=axes)
        w.last_step(operator, "greater", reduced, Tensor.of(np.zeros(1, np.float32)))
    elif operator.kind == "max":  # The runtime's maximum of negative numbers can be 0.
        negated = w.step(operator, "negative", x.shape, x)
        w.last_step(operator, "negative", w.step(operator, "min", shape, negated, axes=axes))
    else:
        fields = {"keep": True, "mode": _REDUCTIONS[operator.kind], "coefficient": 1}
        w.add(operator, "ReduceFusion", [x, int32(axes)], **fields)


def _standardize(w: _Writer, operator: Operator, x: Tensor) -> None:
    affine = [Tensor.of(np.full(x.shape[-1], value, np.float32)) for value in (1, 0)]
    fields = {"axis": -1, "weight_axis": -1, "affine": True, "epsilon": operator.numbers[0]}
    w.add(operator, "LayerNormFusion", [x, *affine], **fields)


def _slice(w: _Writer, operator: Operator, x: Tensor) -> None:
    (axis,), taken = operator.axes, operator.taken
    if taken.step != 1:
        w.add(operator, "Gather", [x, int32(taken), int32([axis])])
        return
    starts, sizes = [0] * len(x.shape), [-1] * len(x.shape)
    starts[axis], sizes[axis] = taken.start, len(taken)
    w.add(operator, "SliceFusion", [x, int32(starts), int32(sizes)], axes=range(len(sizes)))


def _tile(w: _Writer, operator: Operator, x: Tensor) -> None:
    w.add(operator, "TileFusion", [x, int32(operator.repeats)], axes=range(len(x.shape)))


def _transpose(w: _Writer, operator: Operator, x: Tensor) -> None:
    axes, shape = operator.axes, operator.output.shape
    if axes in (schema.TO_NCHW, (0, 2, 1)) and operator.output in w.before_windows:
        # After these permutations the runtime assumes NCHW, and refuses to convolve what follows.
        batch, cells, channels = x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1]
        rows = w.step(operator, "reshape", (batch, 1, cells, channels), x)
        planes = w.step(operator, "transpose", (batch, 1, channels, cells), rows, axes=(0, 1, 3, 2))
        w.last_step(operator, "reshape", planes)
    elif all(abs(new) in (abs(old), 1) for old, new in zip(x.shape, shape)):
        # The runtime drops a transposition that leaves the shape alone, if a Reshape comes next.
        transposed = replace(operator, output=Tensor(shape, x.dtype))
        w.add(transposed, "Transpose", [x, int32(axes)])
        w.last_step(operator, "multiply", transposed.output, Tensor.of(np.ones(1, x.dtype)))
    else:
        w.add(operator, "Transpose", [x, int32(axes)])


def _where(w: _Writer, operator: Operator, condition: Tensor, *choices: Tensor) -> None:
    """Select by multiplying with masks, as the runtime's own operator does not broadcast."""
    chosen = w.step(operator, "cast", condition.shape, condition)
    other = w.step(operator, "subtract", chosen.shape, Tensor.of(np.ones(1, np.float32)), chosen)
    terms = []
    for mask, x in zip((chosen, other), choices):
        x = x if x.data is None else Tensor.of(np.nan_to_num(x.data))  # 0 times infinity is NaN.
        terms.append(w.step(operator, "multiply", broadcast(mask.shape, x.shape), mask, x))
    w.last_step(operator, "add", *terms)


def _with_int32_input(kind: str, numbers: Callable[[Operator], Any]) -> Callable[..., None]:
    """The writer for an operator that takes its settings as one more input."""
    return lambda w, operator, *xs: w.add(operator, kind, [*xs, int32(numbers(operator))])


def _pad(w: _Writer, operator: Operator, x: Tensor) -> None:
    w.add(operator, "PadFusion", [x, int32(operator.widths)], value=operator.numbers[0])


_WRITERS: dict[str, Callable[..., None]] = {
    "convolve": _convolve,
    "convolve_transposed": _convolve_transposed,
    "dense": _dense,
    "max_pool": _pool,
    "average_pool": _pool,
    "clip": _clip,
    "standardize": _standardize,
    "slice": _slice,
    "tile": _tile,
    "pad": _pad,
    "concat": lambda w, operator, *xs: w.add(operator, "Concat", xs, axis=operator.axes[0]),
    "gather": _with_int32_input("Gather", lambda operator: operator.axes),
    "transpose": _transpose,
    "where": _where,
    "reshape": _with_int32_input("Reshape", lambda operator: operator.output.shape),
    "cast": _with_int32_input("Cast", lambda operator: [_TYPES[operator.output.dtype.kind]]),
    **dict.fromkeys(ARITHMETIC, _arithmetic),
    **dict.fromkeys((*_REDUCTIONS, "max"), _reduce),
}
