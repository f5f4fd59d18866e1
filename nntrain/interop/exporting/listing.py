"""A whole model as a listing: from raw values to outputs in their original units."""

from collections.abc import Collection, Mapping

import numpy as np

from nntrain.data import Preprocessing
from nntrain.errors import FormatError
from nntrain.formats.contents import Contents
from nntrain.graph import BATCH, Value
from nntrain.interop import metadata
from nntrain.interop.exporting import rules  # noqa: F401, as importing registers them
from nntrain.interop.exporting.fusion import drop_unread, fuse
from nntrain.interop.exporting.layout import TensorView, sizes
from nntrain.interop.exporting.operators import (
    FLOAT,
    SCALING,
    WEIGHTED,
    Boundary,
    Listing,
    Operator,
    Tensor,
)
from nntrain.interop.exporting.translate import Translator
from nntrain.interop.scaling import Steps, input_steps, output_steps
from nntrain.network import Network
from nntrain.ops.activation import Sigmoid, Softmax


def list_operators(
    network: Network,
    contents: Contents,
    format: str,
    kinds: Collection[str],
    *,
    channels_last: bool = True,
    inputs: Mapping[str, Boundary] | None = None,
    outputs: Mapping[str, Boundary] | None = None,
) -> Listing:
    """The model in the operators `kinds`, or an error that names the format and all it lacks.

    `inputs` and `outputs`, by layer, replace the usual boundaries.
    """
    trace, learned = network.lower(training=False), contents.preprocessing or Preprocessing()
    ins, outs = boundaries(network, channels_last)
    ins, outs = {**ins, **(inputs or {})}, {**outs, **(outputs or {})}
    translator, listing = Translator(contents.weights, kinds, channels_last), Listing([], [], [])
    for index, (name, x) in enumerate(trace.inputs.items()):
        translator.layer = name
        listing.inputs.append(Tensor(ins[name].shape, x.dtype, name=ins[name].name))
        held = TensorView.of(listing.inputs[-1], x.shape, ins[name].order)
        translator.values[x] = _scaled(translator, held, input_steps(learned, index))
    for index, (name, y) in enumerate(trace.outputs.items()):
        if outs[name].logits and isinstance(y.node.op, Softmax | Sigmoid):
            y = y.node.inputs[0]
        translator.translate([y])
        translator.layer = name
        _, shape, order, _ = outs[name]
        held = TensorView.of(translator.fetch(translator.view_of(y), order, shape), y.shape, order)
        listing.outputs.append(_scaled(translator, held, output_steps(learned, index)).tensor)
    listing.operators = translator.operators
    drop_unread(listing)
    fuse(listing, kinds, -1 if channels_last else 1)
    _refuse_missing(listing, format, kinds)
    _share_weights(listing)
    _name(listing, [outs[name].name for name in trace.outputs])
    names = [y.name for y in listing.outputs]
    listing.metadata = metadata.describe(learned, names, range(len(names)), takes_raw=True)
    return listing


def boundaries(
    network: Network, channels_last: bool
) -> tuple[dict[str, Boundary], dict[str, Boundary]]:
    """The usual inputs and outputs: as the model has them, or else as vectors and NHWC images."""

    def usual(name: str, x: Value) -> Boundary:
        order = tuple(range(x.ndim))
        if channels_last and x.spec.size in x.shape:
            return Boundary(name, (BATCH, x.spec.size), order)
        if channels_last and x.ndim == 4:
            order = (0, 2, 3, 1)
        return Boundary(name, sizes(x.shape, order), order)

    trace = network.trace
    return (
        {name: usual(name, x) for name, x in trace.inputs.items()},
        {
            name: usual(f"{name}/output" if name in trace.inputs else name, y)
            for name, y in trace.outputs.items()
        },
    )


def _scaled(translator: Translator, x: TensorView, steps: Steps) -> TensorView:
    for kind, constant in steps.items():
        x = translator.elementwise(kind, x, constant.astype(FLOAT), scales=True)
    return x


def _refuse_missing(listing: Listing, format: str, kinds: Collection[str]) -> None:
    missing: dict[str, dict[str, None]] = {}
    for operator in listing.operators:
        if operator.kind not in kinds:
            missing.setdefault(operator.kind, {})[repr(operator.layer)] = None
    if missing:
        listed = "; ".join(f"{kind} (in {', '.join(names)})" for kind, names in missing.items())
        raise FormatError(
            f"nntrain cannot write these operations as {format}: {listed}. "
            "Replace those layers, or save the model as .safetensors"
        )


def _share_weights(listing: Listing) -> None:
    """Store once what several operators read: shared weights, and those of a sequence's steps."""
    seen: dict[object, Tensor] = {}
    for operator in listing.operators:
        if operator.kind in WEIGHTED and (data := operator.inputs[1].data) is not None:
            first = seen.setdefault((data.shape, hash(data.tobytes())), operator.inputs[1])
            if first.data is not None and np.array_equal(first.data, data):
                operator.inputs[1] = first


def _name(listing: Listing, outputs: list[str]) -> None:
    for index, (y, name) in enumerate(zip(listing.outputs, outputs)):
        if y.name or y.data is not None:  # It is an input or another output too.
            listing.outputs[index] = Tensor(y.shape, y.dtype)
            listing.operators.append(Operator("reshape", [y], listing.outputs[index]))
        listing.outputs[index].name = name
    for number, operator in enumerate(listing.operators):
        stem = f"{operator.layer}{SCALING if operator.scales else '/'}{operator.kind}_{number}"
        operator.output.name = operator.output.name or stem
        for place, x in enumerate(operator.inputs):
            x.name = x.name or f"{stem}/{place}"
