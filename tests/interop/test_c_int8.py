"""Stand-alone source in int8, against LiteRT's reference kernels on the same model."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from devices import Calls, close, model_of
from integer_models import NETWORKS, calibrated, in_c, in_reference_kernels, quantized, real

import nntrain
from nntrain.cli import main
from nntrain.interop.tflite.quantize import quantize

from support import SHARED, needs_shared, thorough

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is absent")
needs_cortex_m4 = pytest.mark.skipif(
    not all(map(find_spec, ("ziglang", "unicorn", "elftools"))),
    reason="ziglang, unicorn or pyelftools is absent",
)


@pytest.mark.parametrize(
    ("name", "settings", "way"),
    [
        *((name, "", "gcc") for name in NETWORKS),
        *((name, "quantize=int4", "gcc") for name in ("depthwise", "wide")),
        *(
            pytest.param(name, settings, "m4", marks=[needs_cortex_m4, thorough])
            for name in ("depthwise", "wide")
            for settings in ("", "quantize=int4")
        ),
    ],
)
def test_c_gives_the_integers_of_the_reference_kernels(name, settings, way):
    model, x = calibrated(name, settings)
    nntrain.export_int8(model, "m.tflite")
    report = nntrain.export_c(model, "m.c", int8=True)
    levels = quantized(x * 1.3)  # Some of it saturates.
    expected = in_reference_kernels(Path("m.tflite").read_bytes(), levels)
    assert len(np.unique(expected)) > 20
    np.testing.assert_array_equal(in_c(report, levels, expected.shape[1], way), expected)


def test_a_dense_layer_needs_no_copy_of_its_input():
    model, _ = calibrated("wide")
    assert nntrain.export_c(model, "m.c", int8=True).ram < 4 * 3 * 9 * 10 / 2


def test_a_file_of_another_quantizer_needs_no_data():
    layers = NETWORKS["residual"] | {
        "a": "type=conv2d | filters=6 | kernel_size=3 | stride=2 | padding=1,0,2,2"
    }
    model = model_of(layers)
    model.save("float.tflite")
    x = np.random.default_rng(0).normal(size=(16, 3, 7, 6)).astype("f4")
    content = quantize(Path("float.tflite").read_bytes(), [x])
    report = nntrain.export_c(nntrain.import_model(content), "m.c", int8=True)
    assert report.float_layers == ()
    expected = in_reference_kernels(content, quantized(x))
    np.testing.assert_array_equal(in_c(report, quantized(x), 5, "gcc"), expected)


@needs_shared
def test_the_keyword_spotter_matches_in_half_of_micros_arena(rng):
    content = (SHARED / "models/tflite/kws_ref_model.tflite").read_bytes()
    report = nntrain.export_c(nntrain.import_model(content), "m.c", int8=True)
    levels = quantized(rng.normal(0, 6, (4, 1, 49, 10)))
    expected = in_reference_kernels(content, levels)
    np.testing.assert_allclose(in_c(report, levels, 12, "gcc"), expected, atol=1)
    assert report.ram < 24_272 / 2


def test_int4_weights_take_half_the_flash(rng):
    layers = {"in": "type=input | input_shape=256", "out": "type=fully_connected | unit=8"}
    flash = []
    for mode in ("int8", "int4"):
        model = model_of(layers, f"loss=mse | quantize={mode}")
        model.set_dataset((rng.normal(size=(4, 256)), np.zeros((4, 8))))
        flash.append(nntrain.export_c(model, "m.c", int8=True).flash)
    assert flash[0] - flash[1] == 256 * 8 / 2


def test_a_negative_scale_behind_max_pooling_keeps_the_maximum():
    model, x = calibrated("pooled")
    model.set_weights({"norm.gamma": [1, -1, 0.5, -2, 1, 0]})
    report, expected = nntrain.export_c(model, "m.c", int8=True), model.predict(x)
    y = real(in_c(report, quantized(x), expected[0].size, "gcc"), "OUTPUT")
    close(y, expected, 0.05)


def test_a_float_head_learns_on_an_int8_backbone():
    layers = {name: f"{keys} | trainable=false" for name, keys in NETWORKS["depthwise"].items()}
    layers["out"] = "type=fully_connected | unit=3 | activation=softmax"
    model = model_of(layers, "loss=cross", "type=sgd | learning_rate=2")
    x = np.random.default_rng(0).normal(size=(3, 1, 9, 7)).astype("f4") * 3
    model.set_dataset((x, labels := np.eye(3, dtype="f4")))
    in_float = nntrain.export_c(model, "m.c", train=True)
    report = nntrain.export_c(model, "m.c", train=True, int8=True)
    assert (report.float_layers, report.ram < in_float.ram) == (("out",), True)
    calls, session, losses = Calls(report), nntrain.Session(model, train_mode=True), []
    for _ in range(10):
        calls.train([quantized(x), labels], 3)
        losses.append(session.step(x, labels))
    calls.predict([quantized(x[0])], [3], "i1")
    *actual, y = calls.run("gcc")
    assert losses[-1] < 0.9 * losses[0]
    close(actual, losses, 0.02)
    close(real(y, "OUTPUT"), model.predict(x[:1]), 0.03)


def test_columns_in_other_units_stay_float_and_that_is_said(rng, capsys):
    x = rng.normal(size=(40, 2)) * [0.001, 5] + [0, 1013]
    np.savez("data.npz", x=x, y=x[:, :1])
    layers = {"train_set": "type=npz | path=data.npz | standardize=true"}
    layers |= {"in": "type=input | input_shape=2", "out": "type=fully_connected | unit=1"}
    (model := model_of(layers, "loss=mse")).run()
    model.save("m.safetensors")
    assert main(["convert", "m.safetensors", "m.c", "--int8"]) == 0
    assert "the input 'in', so it is float" in capsys.readouterr().err
    assert "const float *input, int8_t *output" in Path("m.h").read_text()


def test_training_without_a_frozen_layer_is_refused():
    with pytest.raises(nntrain.ConfigError, match="trainable = false"):
        nntrain.export_c(calibrated("sequence")[0], "m.c", train=True, int8=True)
