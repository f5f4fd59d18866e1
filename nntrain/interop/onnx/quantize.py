"""An ONNX file to int8, by ONNX Runtime's quantizer. Its inputs and outputs stay as they are."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from nntrain.errors import FormatError, require
from nntrain.graph import Array, Shape
from nntrain.interop.exporting.feeding import batches, fitted

_QUANTIZED = [
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "Gather", "Relu", "Clip"),
    *("MaxPool", "AveragePool", "GlobalAveragePool"),
]
"""Arithmetic stays in float32: it has the raw values, and masks that span all of that type."""

_BATCH = 16


class Runtime:
    """A file in ONNX Runtime. `shapes` are those of a sample of the model's outputs."""

    def __init__(self, content: bytes, shapes: Sequence[Shape] = ()) -> None:
        module = require("onnxruntime", "onnx", "running an ONNX file")
        options = module.SessionOptions()
        options.log_severity_level = 3  # Errors only: it has remarks on its own quantizer's files.
        self._session, self._shapes = module.InferenceSession(content, options), shapes

    def feeds(self, inputs: Sequence[Array]) -> Iterator[dict[str, Array]]:
        infos = self._session.get_inputs()
        size = stated if isinstance(stated := infos[0].shape[0], int) else _BATCH
        types = [info.type[len("tensor(") : -1] for info in infos]
        for batch in batches(inputs, size):
            yield {
                info.name: x.reshape(size, *_sample(x, len(info.shape) - 1)).astype(
                    np.float32 if type == "float" else type
                )
                for info, type, x in zip(infos, types, batch)
            }

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        results = (self._session.run(None, feed) for feed in self.feeds(inputs))
        outputs = (np.concatenate(parts)[: len(inputs[0])] for parts in zip(*results))
        return [
            # A loss over an imported model's channels has made them its last axis.
            y if y.shape[1:] == shape else fitted(y, (0, 2, 3, 1), (len(y), *shape))
            for y, shape in zip(outputs, self._shapes)
        ]


def _sample(x: Array, rank: int) -> Shape:
    """An imported input of a lower rank has gained axes of size 1 behind the batch."""
    return x.shape[x.ndim - rank :]


def quantize(content: bytes, samples: Sequence[Array]) -> bytes:
    """`samples` are raw values for each input."""
    quantization = require("onnxruntime.quantization", "onnx", "int8 for ONNX")
    feeds = Runtime(content).feeds(samples)
    with tempfile.TemporaryDirectory() as folder:
        given, fused, result = (Path(folder, f"{name}.onnx") for name in ("in", "fused", "out"))
        given.write_bytes(content)
        try:
            quantization.quant_pre_process(given, fused, skip_symbolic_shape=True)
            quantization.quantize_static(
                fused,
                result,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=_QUANTIZED,
                per_channel=True,
                # On x86 CPUs without VNNI, the runtime adds pairs of products in 16 bits, and
                # saturates. With weights from -64 to 64, the largest pair (2 * 255 * 64) fits.
                reduce_range=True,
                nodes_to_exclude=_grouped_transposed(fused),
            )
        except (ValueError, RuntimeError) as error:
            raise FormatError(f"the quantizer refuses it ({error}); save it in float32") from None
        return result.read_bytes()


def _grouped_transposed(path: Path) -> list[str]:
    """The quantizer miscounts their channels."""
    return [
        node.name
        for node in require("onnx", "onnx", "int8 for ONNX").load(path).graph.node
        if node.op_type == "ConvTranspose"
        and any(each.name == "group" and each.i > 1 for each in node.attribute)
    ]
