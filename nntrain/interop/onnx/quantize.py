"""Quantizing an ONNX file to int8 with ONNX Runtime. Its inputs and outputs keep their types."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

from nntrain.errors import require
from nntrain.graph import Array, Shape
from nntrain.interop.exporting.runtimes import batches, quantizer_errors, run_in_batches, to_shape

_QUANTIZED = [
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "Gather", "Relu", "Clip"),
    *("MaxPool", "AveragePool", "GlobalAveragePool"),
]
"""Element-wise arithmetic stays in float32, as raw values and masks have too wide a range."""

_BATCH = 16


class Runtime:
    """Runs a file in ONNX Runtime. `shapes` has the shape of one sample for each output."""

    def __init__(self, content: bytes, shapes: Sequence[Shape] = ()) -> None:
        module = require("onnxruntime", "onnx", "running an ONNX file")
        options = module.SessionOptions()
        options.log_severity_level = 3  # Errors only: it warns about its own quantizer's files.
        self._session, self._shapes = module.InferenceSession(content, options), shapes
        stated = self._session.get_inputs()[0].shape[0]
        self.batch_size = stated if isinstance(stated, int) else _BATCH

    def feed(self, batch: Sequence[Array]) -> dict[str, Array]:
        """A batch by input name, in the file's types and ranks. Importing adds axes of size 1."""
        feed = {}
        for info, x in zip(self._session.get_inputs(), batch):
            dtype, rank = info.type[len("tensor(") : -1], len(info.shape)
            sample = x.shape[x.ndim - rank + 1 :]
            feed[info.name] = x.reshape(len(x), *sample).astype("f4" if dtype == "float" else dtype)
        return feed

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = run_in_batches(
            lambda batch: self._session.run(None, self.feed(batch)), inputs, self.batch_size
        )
        return [
            # An imported model whose loss is over its channels has those as its last axis.
            y if y.shape[1:] == shape else to_shape(y, (0, 2, 3, 1), (len(y), *shape))
            for y, shape in zip(outputs, self._shapes)
        ]


def quantize(content: bytes, samples: Sequence[Array]) -> bytes:
    """Quantize a file, calibrating on `samples`, which has raw values for each input."""
    quantization = require("onnxruntime.quantization", "onnx", "int8 for ONNX")
    runtime = Runtime(content)
    feeds = map(runtime.feed, batches(samples, runtime.batch_size))
    with tempfile.TemporaryDirectory() as folder:
        given, fused, result = (Path(folder, f"{name}.onnx") for name in ("in", "fused", "out"))
        given.write_bytes(content)
        with quantizer_errors():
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
        return result.read_bytes()


def _grouped_transposed(path: Path) -> list[str]:
    """The grouped transposed convolutions, whose channels the quantizer miscounts."""
    return [
        node.name
        for node in require("onnx", "onnx", "int8 for ONNX").load(path).graph.node
        if node.op_type == "ConvTranspose"
        and any(each.name == "group" and each.i > 1 for each in node.attribute)
    ]
