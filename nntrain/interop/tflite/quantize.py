"""Quantizing a TFLite file with ai-edge-quantizer. Its inputs and outputs keep their types."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stderr
from typing import Any

import numpy as np

from nntrain.errors import require, warn
from nntrain.graph import Array
from nntrain.graph.traversal import reachable
from nntrain.interop.exporting.operators import SCALING
from nntrain.interop.exporting.runtimes import batches, quantizer_errors
from nntrain.interop.tflite.dequantize import Ports, dequantize, quantization_of, restore
from nntrain.interop.tflite.rounding import Ranges, make_room_for_bias
from nntrain.interop.tflite.runtime import Runtime, to_file
from nntrain.interop.tflite.schema import Flat, text, tfl, with_attachments
from nntrain.interop.tflite.versions import raise_versions

__all__ = ["Runtime", "quantize"]

_DISCONTINUOUS = ("DIV", "SELECT_V2")
"""Their results jump when an input is rounded to 0. An int8 `DIV` then even stops the runtime."""

_TO_INTEGERS = ("CAST", "EQUAL", "NOT_EQUAL")

_BOUNDED = ("SOFTMAX", "LOGISTIC", "TANH")
"""Their int8 results have a fixed scale."""

_HUGE = 1e8
"""A larger value is taken to be a mask's stand-in for infinity."""


def quantize(
    content: bytes,
    samples: Sequence[Array],
    new_outputs: bool = False,
    kept: Mapping[str, tuple[float, float]] | None = None,
) -> bytes:
    """Quantize a file, calibrating on `samples`: raw values for each input, in the model's layout.

    With `new_outputs`, quantized outputs get new scales, as the old ones were for another head.
    The tensors that `kept` names get those ranges, and not the measured ones.
    """
    flat = Flat.parse(content)
    ends = dequantize(flat)
    flat.drop_unused()
    # The quantizer knows tensors by their names, and needs a signature.
    signatures = flat.model.signatureDefs
    _make_names_distinct(flat)
    flat.add_signature()
    # The quantizer draws progress bars, even into a log file, and warns about its own settings.
    with quantizer_errors(), warnings.catch_warnings(), redirect_stderr(io.StringIO()):
        warnings.filterwarnings("ignore", ".*preserve_all_tensors")
        ranges = _calibrate(flat, samples)
        clipped = list(_pin_port_ranges(flat, ends, ranges, new_outputs))
        for name, limits in (kept or {}).items():
            if found := ranges.get(name):
                found["min"], found["max"] = (np.full_like(found["min"], n) for n in limits)
        result = Flat.parse(_run_quantizer(flat, ends, ranges))
    for message in clipped:
        warn(message)
    before, after = (each.graph.inputs + each.graph.outputs for each in (flat, result))
    result.model.signatureDefs = signatures
    for entry in result.signature_entries():
        entry.tensorIndex = after[before.index(entry.tensorIndex)]
    for number, end in zip(after, ends.inputs + ends.outputs):
        _restore_scale(result, number, end)
    restore(result, ends)
    result.drop_unused()
    raise_versions(result)
    return with_attachments(result.pack(), content)


def _make_names_distinct(flat: Flat) -> None:
    seen = {""}
    for number, tensor in enumerate(flat.tensors):
        name = text(tensor.name)
        tensor.name = f"{name}/{number}" if name in seen else name
        seen.add(tensor.name)


def _package(name: str) -> Any:
    return require(f"ai_edge_quantizer.{name}", "tflite", "int8 for TFLite")


def _calibrate(flat: Flat, samples: Sequence[Array]) -> Ranges:
    # The default is a moving average of each sample's extremes, which would clip rare values.
    update = _package("utils.qsv_utils").min_max_update
    calibrator = _package("calibrator").Calibrator(flat.pack(), 1, qsv_update_func=update)
    calibrator.calibrate({"serving_default": _feeds(flat, samples)}, _recipe())
    return calibrator.get_model_qsvs()


def _pin_port_ranges(flat: Flat, ends: Ports, ranges: Ranges, new_outputs: bool) -> Iterator[str]:
    """Keep the range of each quantized input and output, and yield a warning if it clips."""
    bounded = {op.outputs[0] for op in flat.operators if flat.kind(op) in _BOUNDED}
    for number, end in zip(flat.graph.inputs + flat.graph.outputs, ends.inputs + ends.outputs):
        if not ((stated := quantization_of(end)) and (found := ranges.get(flat.name(number)))):
            continue
        (_, scale, zero), limits = stated, np.iinfo(Flat.dtype_of(end))
        lowest, highest = min(found["min"].item(), 0), max(found["max"].item(), 0)
        is_free = new_outputs and number in flat.graph.outputs and number not in bounded
        if is_free and lowest < highest:
            scale = (highest - lowest) / (limits.max - limits.min)
            zero = limits.min - round(lowest / scale)
            end.quantization = tfl.QuantizationParametersT(scale=[scale], zeroPoint=[zero])
        low, high = ((limit - zero) * scale for limit in (limits.min, limits.max))
        if max(low - lowest, highest - high) > (high - low) / 10:
            yield (
                f"in the training set, {text(end.name)!r} goes from {lowest:.3g} to {highest:.3g}, "
                f"but the original's integers hold {low:.3g} to {high:.3g}, and the rest is "
                "clipped; train on values as the app has them"
            )
        found["min"], found["max"] = (np.full_like(found["min"], n) for n in (low, high))


def _run_quantizer(flat: Flat, ends: Ports, ranges: Ranges) -> bytes:
    in_float = [flat.name(each.outputs[0]) for each in _float_operators(flat, ranges)]
    for operator in flat.operators:
        if flat.name(operator.outputs[0]) not in in_float:
            make_room_for_bias(flat, operator, ranges)
    sides = {"INPUT": ends.inputs, "OUTPUT": ends.outputs}
    float_sides = [
        name for name, side in sides.items() if in_float or not all(map(quantization_of, side))
    ]
    quantizer = _package("quantizer").Quantizer(
        flat.pack(), _recipe(in_float, float_sides).get_quantization_recipe()
    )
    return bytes(quantizer.quantize(ranges, enable_progress_report=False).quantized_model)


def _recipe(in_float: Sequence[str] = (), sides: Sequence[str] = ()) -> Any:
    """Quantize all but the operators with these outputs, and the sides (`INPUT`, `OUTPUT`)."""
    recipe, qtyping = _package("recipe_manager").RecipeManager(), _package("qtyping")
    kinds = qtyping.TFLOperationName
    recipe.add_static_config(".*", kinds.ALL_SUPPORTED, 8, 8)
    # Older runtimes, microcontrollers' among them, take one scale for a whole matrix.
    recipe.add_static_config(".*", kinds.FULLY_CONNECTED, 8, 8, qtyping.QuantGranularity.TENSORWISE)
    skipped = [(f"^{re.escape(name)};", kinds.ALL_SUPPORTED) for name in in_float]
    for scope, kind in (*skipped, *((".*", kinds[side]) for side in sides)):
        recipe.add_quantization_config(scope, kind, algorithm_key="no_quantize")
    return recipe


def _feeds(flat: Flat, samples: Sequence[Array]) -> list[dict[str, Array]]:
    inputs = flat.graph.inputs
    return [
        {
            flat.name(number): to_file(x, flat.shape(number)).astype(flat.dtype(number))
            for number, x in zip(inputs, batch)
        }
        for batch in batches(samples, flat.shape(inputs[0])[0])
    ]


def _float_operators(flat: Flat, ranges: Ranges) -> Iterator[Any]:
    """The operators that must stay in float32: those on raw values, indices, powers or masks."""

    def has_wide_range(x: int) -> bool:
        if flat.data(x) is not None:
            return SCALING in flat.name(x)
        found = ranges.get(flat.name(x))
        return bool(found and not np.abs([found["min"], found["max"]]).max() < _HUGE)

    producers = {operator.outputs[0]: operator for operator in flat.operators}
    kinds = {y: flat.kind(operator) for y, operator in producers.items()}
    casts = [y for y in kinds if kinds[y] in _TO_INTEGERS and flat.dtype(y).kind in "ib"]
    indices = reachable(casts, lambda y: producers[y].inputs if y in producers else ())
    variances = reachable(
        (y for y in kinds if kinds[y] in ("SQRT", "RSQRT")),
        lambda y: (x for x in producers[y].inputs if kinds.get(x) in ("ADD", "MEAN")),
    )
    polynomials: set[int] = set()  # As in a GELU, whose terms span too wide a range for int8.
    for y, operator in producers.items():
        reads_polynomial = not polynomials.isdisjoint(operator.inputs)
        if kinds[y] == "SQUARE" or (reads_polynomial and kinds[y] in ("MUL", "ADD")):
            polynomials.add(y)
        kind, is_wide = kinds[y], any(map(has_wide_range, (y, *operator.inputs)))
        if y in indices or y in variances or kind in _DISCONTINUOUS or is_wide or reads_polynomial:
            yield operator
        elif kind == "BATCH_MATMUL" and flat.data(operator.inputs[0]) is not None:
            yield operator  # The quantizer gives this constant scales that the runtime ignores.


def _restore_scale(flat: Flat, number: int, end: Any) -> None:
    """Give an input or output exactly its original scale, and so all tensors that share it."""
    actual, wanted = quantization_of(flat.tensors[number]), quantization_of(end)
    if actual and wanted and actual[::2] == wanted[::2] and abs(actual[1] / wanted[1] - 1) < 1e-5:
        for tensor in flat.tensors:
            if quantization_of(tensor) == actual and len(tensor.quantization.scale) == 1:
                tensor.quantization = end.quantization
