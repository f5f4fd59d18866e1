"""One quantized graph: trained through, written in three forms, and read back."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from devices import model_of, random_samples
from exported import run_in_micro
from integer_models import NETWORKS, calibrated
from onnxruntime import quantization

import nntrain
from nntrain.interop.onnx.quantize import Runtime as OnnxRuntime
from nntrain.interop.tflite.runtime import Runtime
from nntrain.interop.tflite.schema import Flat

from support import SHARED, needs_shared

DENSE = {"in": "type=input | input_shape=6", "out": "type=fully_connected | unit=4"}


def predictions(path, x, like):
    content, shapes = Path(path).read_bytes(), [like.shape[1:]]
    if path.endswith(".onnx"):
        return OnnxRuntime(content, shapes)([x])
    return [*Runtime(content, shapes)([x]), *run_in_micro(content, [x], shapes)]


def trained(layers, settings, epochs=3):
    model = model_of(layers, f"loss=mse | {settings}", "type=adam | learning_rate=0.01")
    (x,), (y,) = random_samples(model, 12)
    model.set_dataset((x := x.astype("f4"), y))
    model.run(epochs=epochs)
    return model, x


def weights_in(path):
    flat = Flat.parse(Path(path).read_bytes())
    kinds = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
    return [flat.data(op.inputs[1]) for op in flat.operators if flat.kind(op) in kinds]


@pytest.mark.parametrize("name", NETWORKS)
def test_both_files_hold_the_same_integer_model(name):
    model, x = calibrated(name)
    expected, results = model.predict(x), []
    for path in ("m.tflite", "m.onnx"):
        report = nntrain.export_int8(model, path)
        assert report.float_layers == ()
        results += predictions(path, x, expected)
    step = np.ptp([0, expected.min(), expected.max()]) / 255
    assert {w.dtype for w in weights_in("m.tflite")} == {np.dtype(np.int8)}
    for y in results:
        np.testing.assert_allclose(y, expected, atol=10 * step)
        np.testing.assert_allclose(y, results[0], atol=3.5 * step)


def test_the_report_names_the_layer_that_loses_most_and_those_in_float():
    layers = DENSE | {"out": "type=fully_connected | unit=6"}
    layers |= {"coarse": "type=fully_connected | unit=6 | quantize=int4"}
    layers |= {"kept": "type=fully_connected | unit=2 | quantize=false"}
    report = nntrain.export_int8(trained(layers, "", epochs=1)[0], "m.tflite")
    assert (list(report.layer_errors), report.float_layers) == (["coarse", "out"], ("kept",))
    assert [w.dtype.name for w in weights_in("m.tflite")] == ["int8", "int8", "float32"]
    assert len(report) == 5  # As many as a program of an earlier release unpacks.


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_step_is_that_of_pytorchs_fake_quantization(backend, rng):
    settings = f"loss=mse | quantize=int8 | backend={backend}"
    model = model_of(DENSE, settings, "type=sgd | learning_rate=1")
    ranges = {"out.input_range": [-1, 1.55], "out.output_range": [-0.55, 2]}
    model.set_weights(ranges)
    x, y = rng.normal(size=(3, 6)).astype("f4"), rng.normal(size=(3, 4)).astype("f4")
    w = torch.tensor(model.weights()["out.weight"], requires_grad=True)
    fake = torch.fake_quantize_per_tensor_affine
    rounded = fake(w, w.abs().max().item() / 127, 0, -127, 127)
    sums = fake(torch.tensor(x), 0.01, 100, 0, 255) @ rounded
    (loss := ((fake(sums, 0.01, 55, 0, 255) - torch.tensor(y)) ** 2).mean()).backward()
    assert nntrain.Session(model, train_mode=True).step(x, y) == pytest.approx(loss.item(), 1e-5)
    weights = model.weights()
    np.testing.assert_allclose(weights["out.weight"], (w - w.grad).detach(), atol=1e-5)
    moved = 0.9 * np.array(ranges["out.input_range"]) + 0.1 * np.array([x.min(), x.max()])
    np.testing.assert_allclose(weights["out.input_range"], moved, rtol=1e-5)


@pytest.mark.parametrize("path", ["m.tflite", "m.onnx"])
def test_an_export_keeps_the_learned_ranges(path):
    model, x = trained(NETWORKS["residual"], "quantize=int8")
    model.save("m.safetensors")
    model = nntrain.Model("m.safetensors")
    expected = model.predict(x)
    model.set_dataset((x * 100, expected))  # Calibration would find other ranges.
    nntrain.export_int8(model, path)
    step = np.ptp(model.weights()["out.output_range"]) / 255
    for y in predictions(path, x, expected):
        np.testing.assert_allclose(y, expected, atol=3.5 * step)
        np.testing.assert_allclose(y / step, np.rint(y / step), atol=1e-3)


def test_training_can_start_from_float_weights():
    model, x = trained(NETWORKS["residual"], "")
    model.save("m.safetensors")
    again = nntrain.Model("m.safetensors", overrides=["model.quantize=int8"])
    expected = model.predict(x)
    np.testing.assert_allclose(again.predict(x), expected, atol=0.05 * np.abs(expected).max())


def test_a_model_keeps_its_rounding_for_inference_and_as_a_backbone():
    model, x = trained(NETWORKS["residual"], "quantize=int8")
    model.save("m.safetensors")
    nntrain.Session(model).export_inference("simple.safetensors")
    outer = model_of({"x": "type=input | input_shape=3:7:6", "b": "backbone=m.safetensors"})
    for same in (outer, nntrain.Model("simple.safetensors")):
        np.testing.assert_array_equal(same.predict(x), model.predict(x))
    floats = nntrain.Model("m.safetensors", overrides=["model.quantize=false"])
    assert len(np.unique(floats.predict(x))) == 12 * 5 > len(np.unique(model.predict(x)))


def test_int4_weights_have_fifteen_levels_in_the_file():
    model, x = trained(NETWORKS["depthwise"], "quantize=int4")
    assert not [name for name in model.weights() if name.endswith("_range")]
    nntrain.export_int8(model, "m.tflite")
    assert {np.abs(w).max() for w in weights_in("m.tflite")} == {7}
    expected = model.predict(x)
    for y in predictions("m.tflite", x, expected):
        np.testing.assert_allclose(y, expected, atol=0.05 * np.abs(expected).max())


def quantized_by_onnx_runtime(model, x, path):
    model.save("float.onnx")
    feeds = iter([{"in": x}])
    reader = type("Reader", (), {"get_next": lambda self: next(feeds, None)})()
    quantization.quantize_static("float.onnx", path, reader, per_channel=True, reduce_range=True)


@pytest.mark.parametrize("path", ["m.tflite", "m.onnx", "theirs.onnx"])
def test_an_int8_file_predicts_as_its_runtime_and_goes_back_as_int8(path):
    model, x = calibrated("residual")
    if path == "theirs.onnx":
        quantized_by_onnx_runtime(model, x, path)
    else:
        nntrain.export_int8(model, path)
    model, back = nntrain.import_model(path, loss="mse", batch_size=4), f"back.{path}"
    before = model.predict(x)
    step = np.diff(np.unique(before)).min()
    np.testing.assert_allclose(predictions(path, x, before)[0], before, atol=2.5 * step)
    model.save(back)
    assert Path(back).read_bytes() == Path(path).read_bytes()

    session = nntrain.Session(model, train_mode=True)
    for _ in range(30):
        session.step(x[:4], np.zeros_like(before[:4]))
    model.save(back)
    after = model.predict(x)
    assert np.abs(after - before).max() > 20 * step
    np.testing.assert_allclose(predictions(back, x, after)[0], after, atol=3.5 * step)
    assert Path(back).stat().st_size < 1.05 * Path(path).stat().st_size


def test_a_new_head_on_a_qdq_file_is_not_held_to_the_old_range():
    model, x = calibrated("residual")
    nntrain.export_int8(model, "m.onnx")
    model = nntrain.import_model("m.onnx", output_size=2)
    bias = [name for name in model.weights() if name.endswith("bias")][-1]
    model.set_weights({bias: [100, -100]})
    model.save("tuned.onnx")
    onnx.checker.check_model("tuned.onnx", full_check=True)
    (y,) = onnxruntime.InferenceSession("tuned.onnx").run(None, {"in": x})
    np.testing.assert_allclose(y, model.predict(x), atol=0.2)
    assert y.max() > 90


@needs_shared
def test_an_imported_file_keeps_its_scales_through_an_ini_file(rng):
    original = SHARED / "models/tflite/kws_ref_model.tflite"
    model, x = nntrain.import_model(original), rng.normal(0, 8, (4, 1, 49, 10))
    model.save("m.ini")
    again = nntrain.Model("m.ini")
    again.compile()
    np.testing.assert_array_equal(again.predict(x), model.predict(x))
    again.save("back.tflite", template=original)
    assert Path("back.tflite").read_bytes() == original.read_bytes()
