"""A TFLite file to int8, by the makers' quantizer. Its inputs and outputs stay as they are."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stderr
from typing import Any

import numpy as np

from nntrain.errors import FormatError, require, warn
from nntrain.graph import Array
from nntrain.interop.exporting.feeding import batches
from nntrain.interop.exporting.operators import SCALING
from nntrain.interop.tflite.runtime import Runtime, to_file
from nntrain.interop.tflite.schema import Flat, text, tfl, with_attachments
from nntrain.interop.tflite.widening import Ends, coding, restore, widen

__all__ = ["Runtime", "quantize"]

Ranges = Mapping[str, dict[str, Array]]
"""By tensor, its `min` and `max`."""

_VERSIONS = {
    **dict.fromkeys(("ADD", "AVERAGE_POOL_2D", "MAX_POOL_2D", "SOFTMAX"), 2),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), 3),
    "FULLY_CONNECTED": 4,
}
"""The first version of an operator that takes int8. The quantizer leaves versions as they are."""

_UNSTEADY = ("DIV", "SELECT_V2")
"""Their results leap where an input is rounded to 0. An int8 `DIV` even stops the runtime there."""

_BOUNDED = ("SOFTMAX", "LOGISTIC", "TANH")
"""Their int8 results have a fixed scale."""

_HUGE = 1e8
"""Values beyond it are a mask's stand-in for infinity."""


def quantize(content: bytes, samples: Sequence[Array], new_outputs: bool = False) -> bytes:
    """`samples` are raw values for each input, with the model's axes.

    With `new_outputs`, the outputs' old scales mean nothing, and they get those that suit them.
    """
    flat = Flat.parse(content)
    ends = widen(flat)
    flat.drop_unused()
    # The quantizer knows tensors by their names, and needs a signature.
    signatures = flat.model.signatureDefs
    _make_names_distinct(flat)
    flat.add_signature()
    try:
        # It draws progress bars, even into a log file.
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.filterwarnings("ignore", ".*preserve_all_tensors")  # About its own use of it.
            ranges = _calibrated(flat, samples)
            clipped = list(_hold_ends(flat, ends, ranges, new_outputs))
            result = Flat.parse(_quantized(flat, ends, ranges))
    except (ValueError, RuntimeError, KeyError) as error:
        raise FormatError(f"the quantizer refuses it ({error}); save it in float32") from None
    for message in clipped:
        warn(message)
    before, after = (each.graph.inputs + each.graph.outputs for each in (flat, result))
    result.model.signatureDefs = signatures
    for entry in result.signature_entries():
        entry.tensorIndex = after[before.index(entry.tensorIndex)]
    for number, end in zip(after, ends.inputs + ends.outputs):
        _adopt(result, number, end)
    for operator in result.operators:
        code = result.model.operatorCodes[operator.opcodeIndex]
        code.version = max(code.version, _VERSIONS.get(result.kind(operator), 1))
    restore(result, ends)
    result.drop_unused()
    return with_attachments(result.pack(), content)


def _make_names_distinct(flat: Flat) -> None:
    seen = {""}
    for number, tensor in enumerate(flat.tensors):
        name = text(tensor.name)
        tensor.name = f"{name}/{number}" if name in seen else name
        seen.add(tensor.name)


def _package(name: str) -> Any:
    return require(f"ai_edge_quantizer.{name}", "tflite", "int8 for TFLite")


def _calibrated(flat: Flat, samples: Sequence[Array]) -> Ranges:
    # Its default is a moving average of each sample's extremes, which clips the rarer values.
    update = _package("utils.qsv_utils").min_max_update
    calibrator = _package("calibrator").Calibrator(flat.pack(), 1, qsv_update_func=update)
    calibrator.calibrate({"serving_default": _feeds(flat, samples)}, _recipe())
    return calibrator.get_model_qsvs()


def _hold_ends(flat: Flat, ends: Ends, ranges: Ranges, new_outputs: bool) -> Iterator[str]:
    """Give quantized ends the ranges that their scales state, and tell of those that overflow."""
    bounded = {op.outputs[0] for op in flat.operators if flat.kind(op) in _BOUNDED}
    for number, end in zip(flat.graph.inputs + flat.graph.outputs, ends.inputs + ends.outputs):
        if not ((stated := coding(end)) and (found := ranges.get(flat.name(number)))):
            continue
        (_, scale, zero), limits = stated, np.iinfo(Flat.dtype_of(end))
        least, most = min(found["min"].item(), 0), max(found["max"].item(), 0)
        if new_outputs and number in flat.graph.outputs and number not in bounded and least < most:
            scale = (most - least) / (limits.max - limits.min)
            zero = limits.min - round(least / scale)
            end.quantization = tfl.QuantizationParametersT(scale=[scale], zeroPoint=[zero])
        low, high = ((limit - zero) * scale for limit in (limits.min, limits.max))
        if max(low - least, most - high) > (high - low) / 10:
            yield (
                f"in the training set, {text(end.name)!r} goes from {least:.3g} to {most:.3g}, but "
                f"the original's integers hold {low:.3g} to {high:.3g}, and the rest is clipped; "
                "train on values as the app has them"
            )
        found["min"], found["max"] = (np.full_like(found["min"], n) for n in (low, high))


def _quantized(flat: Flat, ends: Ends, ranges: Ranges) -> bytes:
    exact = [flat.name(each.outputs[0]) for each in _exact_operators(flat, ranges)]
    sides = {"INPUT": ends.inputs, "OUTPUT": ends.outputs}
    wide = [name for name, side in sides.items() if exact or not all(map(coding, side))]
    quantizer = _package("quantizer").Quantizer(
        flat.pack(), _recipe(exact, wide).get_quantization_recipe()
    )
    return bytes(quantizer.quantize(ranges, enable_progress_report=False).quantized_model)


def _recipe(exact: Sequence[str] = (), sides: Sequence[str] = ()) -> Any:
    """All in int8, but for the operators with these outputs, and `INPUT` or `OUTPUT`."""
    recipe, qtyping = _package("recipe_manager").RecipeManager(), _package("qtyping")
    kinds = qtyping.TFLOperationName
    recipe.add_static_config(".*", kinds.ALL_SUPPORTED, 8, 8)
    # Older runtimes, microcontrollers' among them, take one scale for a whole matrix.
    recipe.add_static_config(".*", kinds.FULLY_CONNECTED, 8, 8, qtyping.QuantGranularity.TENSORWISE)
    skipped = [(f"^{re.escape(name)};", kinds.ALL_SUPPORTED) for name in exact]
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


def _exact_operators(flat: Flat, ranges: Ranges) -> Iterator[Any]:
    """Those that 256 levels would ruin: on raw values, indices, variances and masks."""

    def is_exact(x: int) -> bool:
        if flat.data(x) is not None:
            return SCALING in flat.name(x)
        found = ranges.get(flat.name(x))
        return bool(found and not np.abs([found["min"], found["max"]]).max() < _HUGE)

    whole: set[int] = set()
    variances: set[int] = set()
    for operator in reversed(flat.operators):
        kind, (y, *_) = flat.kind(operator), operator.outputs
        if (kind in ("CAST", "EQUAL", "NOT_EQUAL") and flat.dtype(y).kind in "ib") or y in whole:
            whole.update(operator.inputs)
            yield operator
        elif kind in ("SQRT", "RSQRT") or (y in variances and kind in ("ADD", "MEAN")):
            variances.update(operator.inputs)
            yield operator
        elif kind in _UNSTEADY or any(map(is_exact, (y, *operator.inputs))):
            yield operator
        elif kind == "BATCH_MATMUL" and flat.data(operator.inputs[0]) is not None:
            yield operator  # The quantizer gives this constant scales that the runtime ignores.


def _adopt(flat: Flat, number: int, end: Any) -> None:
    """Give an end its own scale to the last bit, with all tensors that must have the same."""
    made, wanted = coding(flat.tensors[number]), coding(end)
    if made and wanted and made[::2] == wanted[::2] and abs(made[1] / wanted[1] - 1) < 1e-5:
        for tensor in flat.tensors:
            if coding(tensor) == made and len(tensor.quantization.scale) == 1:
                tensor.quantization = end.quantization
