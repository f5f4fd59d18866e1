"""Measure what quantization costs on Fashion-MNIST, and what training through it wins back.

    python tools/measure_int8.py int8|int4 [--samples N]

Both train on the first N pictures of Debian's dataset-fashion-mnist, and test on all 10,000.

- int8: models/fashion_mnist.ini, in LiteRT and in ONNX Runtime. The status is 1 if int8 loses 0.3
  points of accuracy or more.
- int4: a small depthwise model. After the same first epochs, it goes on in float32 and is then
  rounded, or goes on with `quantize = int4`. The status is 1 if that wins back less than half.
"""

import argparse
import contextlib
import gzip
import sys
import tempfile
from pathlib import Path

import numpy as np

import nntrain

DATA = Path("/usr/share/datasets/fashion-mnist")
CONVOLUTIONAL = Path(__file__).resolve().parent.parent / "models/fashion_mnist.ini"
BLOCKS = [("conv2d", 16, 3, 2), ("depthwiseconv2d", 16, 3, 2), ("conv2d", 32, 1, 1)]
BLOCKS += [("depthwiseconv2d", 32, 3, 1), ("conv2d", 64, 1, 1)]


def pictures(prefix, count=None):
    def read(name, heading):
        content = gzip.decompress((DATA / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=heading)

    x = read("images-idx3", 16).reshape(-1, 1, 28, 28)[:count] / np.float32(255)
    return x, read("labels-idx1", 8)[:count]


def with_data(model, samples):
    model.set_dataset(pictures("train", samples), test=pictures("t10k"))
    return model


def measure_int8(samples):
    model = nntrain.Model(CONVOLUTIONAL, overrides=["model.epochs=3", "model.threads=1"])
    with_data(model, samples).compile()
    model.run()
    print("| File | float32 | int8 | Accuracy, float32 | Accuracy, int8 |\n" + "|---" * 5 + "|")
    losses = []
    for extension in (".tflite", ".onnx"):
        report = nntrain.export_int8(model, f"model{extension}")
        sizes = [f"{size:,} bytes" for size in report.sizes]
        scores = [f"{score:.2%}" for score in report.scores]
        print(f"| `{extension}` | {' | '.join(sizes + scores)} |", flush=True)
        losses.append(report.scores[0] - report.scores[1])
    return max(losses) < 0.003


def depthwise(samples, rate, start=None, **settings):
    model = nntrain.Model()

    def add(kind, name, **keys):
        model.add_layer(nntrain.create_layer(kind, name=name, **keys))

    add("input", "image", input_shape="1:28:28")
    for n, (kind, filters, size, stride) in enumerate(BLOCKS):
        add(kind, f"conv{n}", filters=filters, kernel_size=size, stride=stride, padding="same")
        add("batch_normalization", f"norm{n}", momentum=0.9, activation="relu")
    add("pooling2d", "mean", pooling="global_average", flatten=True)
    add("fully_connected", "garment", unit=10, activation="softmax")
    model.set_optimizer(nntrain.create_optimizer("adam", learning_rate=rate))
    with_data(model, samples).compile(loss="cross", batch_size=32, threads=1, **settings)
    if start:
        model.set_weights(start.weights())
    return model


def measure_int4(samples):
    (first := depthwise(samples, 0.01)).run(epochs=4)
    (floats := depthwise(samples, 0.001, first)).run(epochs=2)
    (aware := depthwise(samples, 0.001, first, quantize="int4")).run(epochs=2)
    plain = depthwise(samples, 0.001, floats, quantize="int4")
    exact, rounded, trained = (each.evaluate()["accuracy"] for each in (floats, plain, aware))
    exported = nntrain.export_int8(aware, "model.tflite").scores[1]
    print("| float32 | Rounded afterwards | Trained through | With int8 activations too |")
    print("|---" * 4 + f"|\n| {exact:.2%} | {rounded:.2%} | {trained:.2%} | {exported:.2%} |")
    return trained - rounded >= (exact - rounded) / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["int8", "int4"])
    parser.add_argument("--samples", type=int, default=10_000)
    options = parser.parse_args()
    measure = measure_int8 if options.kind == "int8" else measure_int4
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return int(not measure(options.samples))


if __name__ == "__main__":
    sys.exit(main())
