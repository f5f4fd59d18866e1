"""int8 files, in their own runtimes."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import nntrain
from nntrain.cli import main
from nntrain.interop.tflite.schema import Flat

from support import ROOT


def integer_products(path):
    """For each dense or convolutional operator, whether its input and its weights are int8."""
    if path.endswith(".tflite"):
        flat = Flat.parse(Path(path).read_bytes())
        products = [op for op in flat.operators if flat.kind(op) in ("FULLY_CONNECTED", "CONV_2D")]
        return [all(flat.dtype(x) == np.int8 for x in op.inputs[:2]) for op in products]
    nodes = onnx.load(path).graph.node
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return [dequantized >= set(node.input) for node in nodes if node.op_type in ("Gemm", "Conv")]


@pytest.mark.parametrize("path", ["d.tflite", "d.onnx"])
def test_convert_prints_sizes_and_accuracies(path, capsys):
    model = nntrain.Model(ROOT / "models/digits.ini")
    model.compile()
    model.run(epochs=3)
    model.save("d.safetensors")
    assert main(["convert", "d.safetensors", path, "--int8"]) == 0
    heading, *rows = capsys.readouterr().out.replace(",", "").splitlines()
    (float_size, before), (size, after) = (
        map(float, re.findall(r" ([\d.]+)", row)) for row in rows
    )
    assert heading.endswith("accuracy on 359 validation samples")
    assert size == Path(path).stat().st_size < float_size / 2
    assert before == pytest.approx(100 * model.evaluate()["accuracy"], abs=0.005)
    assert after > before - 1
    assert integer_products(path) == [True, True]


@pytest.mark.parametrize("path", ["m.tflite", "m.onnx"])
def test_columns_and_labels_in_any_units_survive(path, rng):
    values = rng.normal(size=(400, 3))
    x, y = values * [0.001, 5, 1] + [0, 1013, 20], 3e5 + 100 * values.sum(1, keepdims=True)
    np.savez("data.npz", x=x, y=y)
    model = nntrain.Model()
    model.add_layer(nntrain.create_layer("input", name="x", input_shape=3))
    model.add_layer(nntrain.create_layer("fully_connected", name="y", unit=1))
    model.set_optimizer(nntrain.create_optimizer("sgd", learning_rate=0.1))
    model.set_dataset(
        nntrain.create_dataset("npz", path="data.npz", standardize=True, scale_labels=True)
    )
    model.compile(loss="mse", batch_size=16)
    model.run(epochs=3)
    report = nntrain.export_int8(model, path)
    assert (report.metric, report.dataset, report.samples) == ("mae", "train", 400)
    # The labels span about 1,000, so a step of int8 is about 4.
    assert report.scores[0] < 0.1 < report.scores[1] < 4
    assert integer_products(path) == [True]


def test_onnx_weights_cannot_overflow_on_a_cpu_without_vnni():
    """Such a CPU adds two products of a uint8 activation and an int8 weight in 16 bits."""
    model = nntrain.Model()
    model.add_layer(nntrain.create_layer("fully_connected", name="y", input_shape=64, unit=8))
    model.compile(loss="mse")
    model.set_weights({"y.weight": np.ones((64, 8))})
    model.set_dataset((np.ones((4, 64)), np.full((4, 8), 64)))
    assert nntrain.export_int8(model, "m.onnx").scores == pytest.approx((0, 0), abs=0.3)
    constants = map(onnx.numpy_helper.to_array, onnx.load("m.onnx").graph.initializer)
    assert [x.dtype for x in constants if x.shape == (8, 64)] == [np.uint8]


@pytest.mark.parametrize(
    ("output", "message"), [("m.bin", "for .tflite and .onnx"), ("m.tflite", "training data")]
)
def test_a_wrong_format_or_a_missing_training_set_is_refused(output, message, capsys):
    Path("m.ini").write_text("[x]\ntype = input\ninput_shape = 3\n")
    assert main(["convert", "m.ini", output, "--int8"]) == 2
    assert message in capsys.readouterr().err
    assert not Path(output).exists()


@pytest.mark.parametrize("path", ["m.tflite", "m.onnx"])
def test_an_imported_model_is_calibrated_on_pixels_as_its_app_gives_them(path, capsys):
    for name, shade in (("dark", 40), ("light", 220)):
        Path("pictures", name).mkdir(parents=True)
        Image.new("L", (2, 2), shade).save(f"pictures/{name}/1.png")
    model = nntrain.Model()
    model.add_layer(nntrain.create_layer("flatten", name="x", input_shape="1:2:2"))
    model.add_layer(nntrain.create_layer("fully_connected", name="y", unit=2))
    model.compile()
    # It tells light from dark for pixels from 0 to 1. From 0 to 255, all is light.
    model.set_weights({"y.weight": np.tile([-1, 1], (4, 1)), "y.bias": [2, -2]})
    model.save(path)
    data = ["--set", "train_set.type=images", "--set", "train_set.path=pictures"]
    assert main(["convert", path, f"small.{path}", "--int8", "--loss", "cross", *data]) == 0
    assert capsys.readouterr().out.count("100.00%") == 2
