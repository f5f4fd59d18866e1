"""Lowering a whole model to a listing, from raw inputs to outputs in their original units."""

from collections.abc import Collection
from typing import Any

import numpy as np

from nntrain.data import Preprocessing
from nntrain.errors import FormatError
from nntrain.formats.contents import Contents
from nntrain.graph import BATCH, Map, Shape, Value, ancestors
from nntrain.interop import metadata
from nntrain.interop.exporting import rules  # noqa: F401, as importing registers them
from nntrain.interop.exporting.fusion import fuse
from nntrain.interop.exporting.layout import TensorView, sizes
from nntrain.interop.exporting.operators import FLOAT, SCALING, WEIGHTED, Listing, Operator, Tensor
from nntrain.interop.exporting.translate import Translator
from nntrain.interop.scaling import PortScaling
from nntrain.layers import Trace
from nntrain.network import Network
from nntrain.ops.indexing import Indices


def list_operators(
    network: Network,
    contents: Contents,
    format: str,
    kinds: Collection[str],
    *,
    avoided: Collection[str] = (),
    channels_last: bool = True,
    integer: Any = np.int32,
) -> Listing:
    """Lower a model to operators of the given `kinds`. If it needs others, the error names all.

    The `avoided` kinds are used only where no others can do their work. Indices have the type
    `integer`, and with `contents.integer_inputs` so do the inputs that hold them.
    """
    # The conversion to integers imports this package, for its constants.
    from nntrain.interop.exporting.integers import pass_on_scales
    from nntrain.interop.quantization.conversion import integer_trace

    trace, preprocessing = network.lower(training=False), contents.preprocessing or Preprocessing()
    trace = integer_trace(trace, contents.weights) if "quantize" in kinds else trace
    preferred, listing = {*kinds} - {*avoided}, Listing([], [], [])
    translator = Translator(contents.weights, preferred, channels_last, np.dtype(integer))
    whole = _index_inputs(trace) if contents.integer_inputs else ()
    for index, (name, x) in enumerate(trace.inputs.items()):
        translator.layer = name
        order, shape = _file_layout(x, channels_last)
        listing.inputs.append(
            Tensor(shape, translator.integer if name in whole else x.dtype, name=name)
        )
        view = translator.cast(TensorView.of(listing.inputs[-1], x.shape, order), x.dtype)
        scaling = PortScaling.of(preprocessing, index, name, is_input=True)
        translator.values[x] = _scaled(translator, view, scaling)
    for index, (name, y) in enumerate(trace.outputs.items()):
        translator.translate([y])
        translator.layer = name
        order, shape = _file_layout(y, channels_last)
        view = TensorView.of(translator.fetch(translator.view_of(y), order, shape), y.shape, order)
        scaling = PortScaling.of(preprocessing, index, name, is_input=False)
        listing.outputs.append(_scaled(translator, view, scaling).tensor)
    listing.operators = translator.operators
    live = listing.needed_for(listing.outputs)
    listing.operators = [each for each in listing.operators if each.output in live]
    pass_on_scales(listing)
    fuse(listing, kinds, -1 if channels_last else 1)
    _refuse_missing(listing, format, kinds)
    _share_weights(listing)
    names = [f"{name}/output" if name in trace.inputs else name for name in trace.outputs]
    _name_tensors(listing, names)
    listing.metadata = metadata.describe(preprocessing, names, range(len(names)), takes_raw=True)
    return listing


def _index_inputs(trace: Trace) -> list[str]:
    """The inputs that are only read as indices, or compared for equality, as with padding."""
    readers = {
        node.outputs[0]
        for node in ancestors(trace.outputs.values())
        if isinstance(node.op, Indices) or node.op in (Map(np.equal), Map(np.not_equal))
    }
    others = ancestors(trace.outputs.values(), readers)
    if not (names := [name for name in trace.indices if trace.inputs[name].node not in others]):
        raise FormatError(
            "no input holds only indices, such as an embedding's token numbers; "
            "save it without integer_inputs (--integer-inputs)"
        )
    return names


def _file_layout(x: Value, channels_last: bool) -> tuple[tuple[int, ...], Shape]:
    """The axis order and shape of an input or output: the model's, or else a vector or NHWC."""
    order = tuple(range(x.ndim))
    if channels_last and x.spec.size in x.shape:
        return order, (BATCH, x.spec.size)
    if channels_last and x.ndim == 4:
        order = (0, 2, 3, 1)
    return order, sizes(x.shape, order)


def _scaled(translator: Translator, x: TensorView, scaling: PortScaling | None) -> TensorView:
    for kind, constant in (scaling.steps(FLOAT) if scaling else {}).items():
        x = translator.elementwise(kind, x, constant, scales=True)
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
    """Store equal weights once, such as those of shared layers or of an unrolled recurrence."""
    seen: dict[object, Tensor] = {}
    for operator in listing.operators:
        if operator.kind in WEIGHTED and (data := operator.inputs[1].data) is not None:
            key = (data.shape, hash(data.tobytes()), operator.inputs[1].quantization)
            first = seen.setdefault(key, operator.inputs[1])
            if first.data is not None and np.array_equal(first.data, data):
                operator.inputs[1] = first


def _name_tensors(listing: Listing, outputs: list[str]) -> None:
    for index, (y, name) in enumerate(zip(listing.outputs, outputs)):
        if y.name or y.data is not None:  # It is also an input, a constant or another output.
            listing.outputs[index] = Tensor(y.shape, y.dtype)
            listing.operators.append(Operator("reshape", [y], listing.outputs[index]))
        listing.outputs[index].name = name
    for number, operator in enumerate(listing.operators):
        stem = f"{operator.layer}{SCALING if operator.scales else '/'}{operator.kind}_{number}"
        operator.output.name = operator.output.name or stem
        for position, x in enumerate(operator.inputs):
            x.name = x.name or f"{stem}/{position}"
