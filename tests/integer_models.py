"""Running an int8 model's C form, and LiteRT's reference kernels, on the same integers."""

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from devices import Calls, model_of, random_samples

CONV, OUT = "type=conv2d | padding=same", "type=fully_connected | unit=5"
NETWORKS = {
    "residual": {
        "in": "type=input | input_shape=3:7:6",
        "a": f"{CONV} | filters=6 | kernel_size=3 | disable_bias=true",
        "norm": "type=batch_normalization | activation=relu",
        "b": f"{CONV} | filters=6 | kernel_size=3,2",
        "sum": "type=addition | input_layers=norm,b | activation=relu",
        "mean": "type=pooling2d | pooling=global_average | flatten=true",
        "out": OUT,
    },
    "depthwise": {
        "in": "type=input | input_shape=1:9:7",
        "a": f"{CONV} | filters=8 | kernel_size=4,3 | stride=2 | activation=relu6",
        "b": "type=depthwiseconv2d | kernel_size=3 | padding=same | activation=relu",
        "c": f"{CONV} | filters=8 | kernel_size=1",
        "d": "type=depthwiseconv2d | kernel_size=2 | dilation=2 | padding=2,0,1,1 | stride=1,2",
        "pool": "type=pooling2d | pooling=average | pool_size=2 | padding=same | flatten=true",
        "out": OUT,
    },
    "pooled": {
        "in": "type=input | input_shape=4:8:8",
        "a": f"{CONV} | filters=6 | kernel_size=3 | groups=2",
        "pool": "type=pooling2d | pooling=max | pool_size=3 | stride=2 | padding=1",
        "norm": "type=batch_normalization | activation=relu",
        "b": "type=depthwiseconv2d | filters=12 | kernel_size=2",
    },
    "wide": {
        "in": "type=input | input_shape=1:9:10",
        "a": f"{CONV} | filters=3 | kernel_size=3,4 | activation=relu",
        "whole": "type=conv2d | filters=7 | kernel_size=9,10 | activation=relu6 | flatten=true",
        "out": OUT,
    },
    "sequence": {
        "in": "type=input | input_shape=3:1:12",
        "a": "type=conv1d | filters=5 | kernel_size=3 | padding=causal | activation=relu",
        "turn": "type=permute | direction=2,3,1",
        "rows": "type=fully_connected | unit=7 | activation=relu",
        "drop": "type=dropout | dropout_rate=0.1 | flatten=true",
        "out": OUT,
    },
}


def calibrated(name, settings=""):
    """A model with biases that matter, and the samples of its training set."""
    model, rng = model_of(NETWORKS[name], f"loss=mse | {settings}"), np.random.default_rng(0)
    shifts = {n: w.shape for n, w in model.weights().items() if n.endswith(("bias", "beta"))}
    model.set_weights({name: rng.normal(0, 0.2, shape) for name, shape in shifts.items()})
    (x,), (y,) = random_samples(model, 16)
    model.set_dataset((x := x.astype("f4"), y))
    return model, x


def in_reference_kernels(content, levels):
    """`levels` are int8 samples as the model takes them. The file's ends may be floats."""
    runtime = Interpreter(
        model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    runtime.allocate_tensors()
    (x,), (y,) = runtime.get_input_details(), runtime.get_output_details()
    results = []
    for sample in levels:
        is_channels_first = (
            sample.shape == tuple(x["shape"][1:]) != (*sample.shape[1:], len(sample))
        )
        sample = (sample if is_channels_first else sample.transpose(1, 2, 0)).reshape(x["shape"])
        runtime.set_tensor(x["index"], sample if x["dtype"] == np.int8 else real(sample, "INPUT"))
        runtime.invoke()
        result = runtime.get_tensor(y["index"])
        if y["dtype"] != np.int8:
            scale, zero = grid("OUTPUT")
            result = (np.rint(result / scale) + zero).clip(-128, 127)
        results.append((result.transpose(0, 3, 1, 2) if result.ndim == 4 else result).ravel())
    return np.array(results, int)


def grid(port):
    """The scale and the zero point that `m.h` states."""
    lines = (line.split() for line in Path("m.h").read_text().splitlines())
    macros = {words[1]: words[2] for words in lines if words[:1] == ["#define"] and words[2:]}
    scale, zero = macros[f"M_{port}_SCALE"], macros[f"M_{port}_ZERO_POINT"]
    return np.float32(scale.rstrip("f")), int(zero.strip("()"))


def real(levels, port):
    scale, zero = grid(port)
    return (levels.astype("f4") - zero) * scale


def quantized(x, port="INPUT"):
    scale, zero = grid(port)
    return (np.rint(x / scale) + zero).clip(-128, 127).astype(np.int8)


def in_c(report, levels, size, way):
    """The int8 outputs of `m.c`."""
    calls = Calls(report)
    for sample in levels:
        calls.predict([sample], [size], "i1")
    return np.array(calls.run(way), int)
