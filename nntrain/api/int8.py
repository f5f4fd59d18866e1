"""Exporting a model in int8, and measuring what that costs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from nntrain import files, formats
from nntrain.api.arguments import PathLike, Source, as_path, as_source
from nntrain.api.model import Model, learner_of
from nntrain.errors import DataError, FormatError, Origin, located
from nntrain.graph import Array, Shape
from nntrain.interop.metadata import pixel_scaling, scaled_by_caller
from nntrain.metrics import METRICS, value_or_nan
from nntrain.network import Network
from nntrain.training.datasets import raw_batches
from nntrain.training.metrics import link_function

_FORMATS = ("tflite", "onnx")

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


class Int8Report(NamedTuple):
    """Compares the float32 and the int8 file, in this order, as their own runtime runs them."""

    sizes: tuple[int, int]
    """In bytes."""
    metric: str
    """`accuracy`; `mae`, in the labels' units; or, without labels, `difference` from float32."""
    scores: tuple[float, float]
    dataset: str
    """What they were measured on: `test`, `valid` or `train`."""
    samples: int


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

    path = as_path(path)
    format = check_format(path, format)
    learner = learner_of(model)
    if not learner.data.has("train"):
        raise DataError(
            "int8 needs training data to calibrate on; add a [train_set] section "
            "(or --set train_set.KEY=VALUE), or call set_dataset"
        )
    formats.check_writable(path)
    network, contents = learner.snapshot(format)
    quantizer = _quantizer(format)
    original = None if template is None else as_source(template)
    is_written_back = files.original_for(path, contents, format, original) is not None
    outside = pixel_scaling(contents.preprocessing) if is_written_back else None

    def as_in_file(inputs: Sequence[Array]) -> list[Array]:
        return scaled_by_caller([inputs[index] for index in network.needed_inputs], outside)

    with tempfile.TemporaryDirectory() as folder:
        unquantized = Path(folder, path.name)
        files.write(
            unquantized,
            network,
            replace(contents, calibration=None, integer_inputs=integer_inputs),
            format,
            template=original,
        )
        before = unquantized.read_bytes()
    with located(Origin(str(path))):
        after = quantizer.quantize(before, as_in_file(learner.data.calibration()))
    with formats.replacing(path) as temporary:
        temporary.write_bytes(after)
    role, feed = learner.data.evaluation_set()
    shapes = [y.shape[1:] for y in network.trace.outputs.values()]
    runtimes = [quantizer.Runtime(content, shapes) for content in (before, after)]
    batches = ((as_in_file(x), y) for x, y in raw_batches(feed))
    metric, scores, count = _measure(runtimes, batches, network)
    return Int8Report((len(before), len(after)), metric, scores, role, count)


def check_format(path: Path, stated: str | None) -> str:
    if (format := files.format_of(path, stated)) not in _FORMATS:
        message = "int8 is for .tflite and .onnx files; choose one of those extensions"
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
    name = "accuracy" if ports and ports[index].categorical else "mae"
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
