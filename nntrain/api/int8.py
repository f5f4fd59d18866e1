"""Exporting a model in int8, and measuring what that costs."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nntrain import files, formats
from nntrain.api.model import Model, PathLike, Source, as_path, as_source, learner_of
from nntrain.data import Port
from nntrain.errors import DataError, FormatError, Origin, located
from nntrain.graph import Array
from nntrain.interop.metadata import as_taken, pixel_scaling
from nntrain.training.sampling import raw_batches

_FORMATS = ("tflite", "onnx")


class Int8Report(NamedTuple):
    """Two files as their own runtime runs them. Each pair has float32 first, and then int8."""

    sizes: tuple[int, int]
    """In bytes."""
    metric: str
    """`accuracy`; `mae`, in the labels' units; or, without labels, `difference` from float32."""
    scores: tuple[float, float]
    dataset: str
    """What they were measured on: `test`, `valid` or `train`."""
    samples: int


def export_int8(
    model: Model, path: PathLike, format: str | None = None, *, template: Source | None = None
) -> Int8Report:
    """Write a `.tflite` or `.onnx` file with int8 weights and activations.

    It calibrates on the training set, and measures on the set that `evaluate` takes.
    """
    import tempfile  # Slow to import, and this module loads with the package.

    path = as_path(path)
    format = check_format(path, format)
    learner = learner_of(model)
    if "train" not in learner.parts.open_datasets():
        raise DataError(
            "int8 needs training data to calibrate on; add a [train_set] section "
            "(or --set train_set.KEY=VALUE), or call set_dataset"
        )
    formats.check_writable(path)
    network, contents = learner.snapshot(format)
    backend = importlib.import_module(f"nntrain.interop.{format}.quantize")
    original = None if template is None else as_source(template)
    is_written_back = files.original_for(path, contents, format, original) is not None
    outside = pixel_scaling(contents.preprocessing) if is_written_back else None
    with tempfile.TemporaryDirectory() as folder:
        wide = Path(folder, path.name)
        files.write(wide, network, replace(contents, calibration=None), format, template=original)
        before = wide.read_bytes()
    with located(Origin(str(path))):
        after = backend.quantize(before, as_taken(learner.calibration(), outside))
    with formats.replacing(path) as temporary:
        temporary.write_bytes(after)
    role, shapes = learner.evaluation_role(), [y.shape[1:] for y in network.trace.outputs.values()]
    runtimes = [backend.Runtime(content, shapes) for content in (before, after)]
    batches = ((as_taken(x, outside), y) for x, y in raw_batches(learner.feeds()[role]))
    metric, scores, count = _measure(runtimes, batches, network.signature.labels)
    return Int8Report((len(before), len(after)), metric, scores, role, count)


def check_format(path: Path, stated: str | None) -> str:
    if (format := files.format_of(path, stated)) not in _FORMATS:
        message = "int8 is for .tflite and .onnx files; choose one of those extensions"
        raise FormatError(message, Origin(str(path)))
    return format


def _measure(
    runtimes: Sequence[Callable[[Sequence[Array]], list[Array]]],
    batches: Iterable[tuple[list[Array], list[Array]]],
    ports: Sequence[Port],
) -> tuple[str, tuple[float, float], int]:
    """On the first output that has classes, or else on the first."""
    index = next((n for n, port in enumerate(ports) if port.categorical), 0)
    metric = "difference" if not ports else "accuracy" if ports[index].categorical else "mae"
    totals, count = np.zeros(2), 0
    for inputs, labels in batches:
        outputs = [run(inputs)[index] for run in runtimes]
        truth = labels[index] if ports else outputs[0]
        totals += [_score(metric, y, truth) * len(truth) for y in outputs]
        count += len(truth)
    return metric, (float(totals[0] / count), float(totals[1] / count)), count


def _score(metric: str, y: Array, truth: Array) -> float:
    if metric != "accuracy":
        return float(np.abs(y - truth).mean())
    if y.shape[-1] == 1:
        return float(((y >= 0.5) == (truth >= 0.5)).mean())
    return float((y.argmax(-1) == truth.argmax(-1)).mean())
