"""Exporting a model in int8, and measuring what that costs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from nntrain import files, formats
from nntrain.api.arguments import PathLike, Source, as_path, as_source
from nntrain.api.model import Model, learner_of
from nntrain.errors import DataError, FormatError, Origin, located, warn
from nntrain.files.dispatch import for_prediction
from nntrain.graph import Array, Shape
from nntrain.interop.metadata import pixel_scaling, scaled_by_caller
from nntrain.metrics import METRICS, value_or_nan
from nntrain.network import Network
from nntrain.network.quantizing import has_weight_scale, plan_training
from nntrain.training.datasets import raw_batches
from nntrain.training.metrics import link_function, usual_metric

_FORMATS = ("tflite", "onnx")

_Snapshot = tuple[Network, formats.Contents]
_Runtime = Callable[[Sequence[Array]], list[Array]]


class _Quantizer(Protocol):
    """A format's `quantize` module."""

    def quantize(self, content: bytes, samples: Sequence[Array]) -> bytes: ...

    def Runtime(self, content: bytes, shapes: Sequence[Shape]) -> _Runtime: ...


def _quantizer(format: str) -> _Quantizer:
    if format == "tflite":
        import nntrain.interop.tflite.quantize as tflite

        return tflite
    import nntrain.interop.onnx.quantize as onnx

    return onnx


class _Comparison(NamedTuple):
    sizes: tuple[int, int]
    """In bytes."""
    metric: str
    """`accuracy`; `mae`, in the labels' units; or, without labels, `difference` from float32."""
    scores: tuple[float, float]
    dataset: str
    """What they were measured on: `test`, `valid` or `train`."""
    samples: int


class Int8Report(_Comparison):
    """Compares the float32 and the int8 file, in this order, as their own runtime runs them.

    `layer_errors` and `float_layers` are None where the format's own quantizer wrote the file.
    """

    layer_errors: Mapping[str, float] | None = None
    """By layer, largest first: the outputs' relative RMS error if that layer alone is rounded."""
    float_layers: tuple[str, ...] | None = None
    """The layers that compute in float32, in whole or in part."""


def export_int8(
    model: Model,
    path: PathLike,
    format: str | None = None,
    *,
    template: Source | None = None,
    integer_inputs: bool = False,
) -> Int8Report:
    """Write a `.tflite` or `.onnx` file with int8 weights and activations.

    It calibrates on the training set, and measures on the set that `Model.evaluate` uses. The
    other arguments are those of `Model.save`.
    """
    import tempfile  # It is slow to import, and this module loads with the package.

    from nntrain.interop.quantization import calibration, losses

    path = as_path(path)
    format = check_format(path, format)
    learner = learner_of(model)
    if not learner.data.has("train"):
        raise DataError(calibration.NO_DATA)
    formats.check_writable(path)
    network, contents = learner.snapshot(format)
    quantizer, samples = _quantizer(format), learner.data.calibration()
    original = None if template is None else as_source(template)
    is_written_back = files.original_for(path, contents, format, original) is not None
    outside = pixel_scaling(contents.preprocessing) if is_written_back else None

    def as_in_file(inputs: Sequence[Array]) -> list[Array]:
        return scaled_by_caller([inputs[index] for index in network.needed_inputs], outside)

    def encoded(model: _Snapshot) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            files.write(written := Path(folder, path.name), *model, format, template=original)
            return written.read_bytes()

    contents = replace(contents, calibration=lambda: samples, integer_inputs=integer_inputs)
    predicting = network
    if not is_written_back:
        predicting, contents = for_prediction(network, contents)
        contents = replace(contents, calibration=lambda: as_in_file(samples))
    floats = predicting.rounded(plan_training(predicting.layers, False))
    before = encoded((floats, replace(contents, calibration=None)))
    with located(Origin(str(path))):
        rounded = _rounded(predicting, contents, format, is_written_back)
        after = encoded(rounded) if rounded else quantizer.quantize(before, as_in_file(samples))
    with formats.replacing(path) as temporary:
        temporary.write_bytes(after)
    role, feed = learner.data.evaluation_set()
    shapes = [y.shape[1:] for y in network.trace.outputs.values()]
    runtimes = [quantizer.Runtime(content, shapes) for content in (before, after)]
    batches = ((as_in_file(x), y) for x, y in raw_batches(feed))
    metric, scores, count = _measure(runtimes, batches, network)
    report = Int8Report((len(before), len(after)), metric, scores, role, count)
    if rounded:
        report.layer_errors, report.float_layers = losses.by_layer(*rounded)
    return report


def _rounded(
    network: Network, contents: formats.Contents, format: str, is_written_back: bool
) -> _Snapshot | None:
    """The model with its ranges. None if the format's own quantizer covers more of it."""
    from nntrain.interop.quantization import calibration, conversion, losses

    is_stated = any(node.layer.quantize is not None for node in network.layers.values())
    if is_written_back:
        if any(map(has_weight_scale, network.layers.values())):
            return network, contents
        if network.settings.quantize or is_stated:
            warn(
                "a float original is quantized anew, whatever `quantize` says; to obey that key, "
                "save the model as .safetensors and convert that file"
            )
        return None
    rounded = calibration.quantized(network, contents)
    if is_stated or conversion.is_rounded(network.trace):
        return rounded
    graph = losses.integer_graph(*rounded)
    if losses.has_float_weights(graph):
        return None
    if network.trace.masks:  # The others would let the padding widen their ranges.
        return rounded
    suits_old_runtimes = format != "tflite" or losses.has_one_scale_a_matrix(graph)
    return rounded if losses.is_integer_throughout(graph) and suits_old_runtimes else None


def check_format(path: Path, stated: str | None) -> str:
    if (format := files.format_of(path, stated)) not in _FORMATS:
        message = "int8 is for .tflite and .onnx files, and for C; choose one of those extensions"
        raise FormatError(message, Origin(str(path)))
    return format


def _measure(
    runtimes: Sequence[_Runtime],
    batches: Iterable[tuple[list[Array], list[Array]]],
    network: Network,
) -> tuple[str, tuple[float, float], int]:
    """Score the first output that has classes, or else the first output."""
    ports = network.signature.labels
    index = next((n for n, port in enumerate(ports) if port.categorical), 0)
    name = (usual_metric(ports[index]) if ports else None) or "mae"
    if name == "auc":  # The data may have no anomaly, so the verdicts are compared.
        name = "accuracy"
    kind, formula = METRICS[name]
    units = list(network.trace.outputs.values())[index].shape[-1]
    accumulators, count = [kind(units) for _ in runtimes], 0
    for inputs, labels in batches:
        outputs = [run(inputs)[index] for run in runtimes]
        if ports:
            outputs = list(map(link_function(network, ports[index]), outputs))
        for accumulator, output in zip(accumulators, outputs):
            accumulator.add(output, labels[index] if ports else outputs[0])
        count += len(inputs[0])
    float32, int8 = (value_or_nan(name, partial(formula, each)) for each in accumulators)
    return name if ports else "difference", (float32, int8), count
