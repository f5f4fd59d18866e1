"""What an app gets: operators that its runtime has, the types that it asked for, and warnings."""

import logging
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from exported import Case, chain, kinds, run_in_micro
from layer_samples import lone

import nntrain
from nntrain.cli import main
from nntrain.interop.ms import container, schema
from nntrain.interop.tflite import export
from nntrain.interop.tflite.quantize import quantize
from nntrain.interop.tflite.runtime import Runtime
from nntrain.interop.tflite.schema import Flat
from nntrain.layers import layers

FORMATS = ["onnx", "tflite", "ms"]


def model_of(shape, *steps, **settings):
    model = nntrain.Model()
    model.add_layer(nntrain.create_layer("input", name="x", input_shape=shape))
    for n, step in enumerate(steps):
        kind, _, properties = step.partition(" | ")
        model.add_layer(nntrain.create_layer(kind, properties, name=f"l{n}"))
    model.set_optimizer(nntrain.create_optimizer("sgd", learning_rate=0.1))
    model.compile(**settings)
    return model


def versions(flat):
    return {
        flat.kind(op): flat.model.operatorCodes[op.opcodeIndex].version for op in flat.operators
    }


@pytest.mark.parametrize(
    ("shape", "step"),
    [
        ("1:11:2", "gru | unit=2 | return_sequences=true"),
        ("1:101:1", "rnn | unit=1 | return_sequences=true"),
        ("2:1:2", "upsample2d | upsample=nearest | kernel_size=11,123"),
        *(("1:1:9", f"pow | exponent={n}") for n in (-2, -0.5, 0.3, 2.5, 4, 7)),
    ],
)
def test_micro_runs_long_concatenations_and_powers(shape, step):
    positive = {0: lambda x: abs(x) + 0.2} if "." in step else {}
    Case(chain(shape, step), domains=positive).in_tflite()


def test_micro_transposes_conditions():
    named = ("permute | direction=2,1,3", "compare | relation=less | input_layers=x,l0")
    Case(chain("3:3:2", *named, "where | input_layers=l1,l0,x")).in_tflite()


def test_what_micro_cannot_run_is_named(monkeypatch, caplog):
    monkeypatch.setattr(layers["erf"], "lower", lambda self, scope, x: abs(x).map(np.power, x))
    caplog.set_level(logging.INFO)
    for properties, shape, named in [
        ("type=erf", "3", "POW"),
        ("type=slice | axis=2 | start_index=1 | end_index=3", "2:3:2:3", "STRIDED_SLICE on 5 axes"),
        ("type=permute | direction=5,4,3,2,1", "2:3:2:3:2", "TRANSPOSE on 6 axes"),
    ]:
        case = Case(lone(properties, [shape]))
        case.in_tflite(micro=False, again=False)
        assert f"TFLite Micro cannot run {named} (in 'it')" in caplog.text
        with pytest.raises(RuntimeError, match="TFLM failed"):
            case.in_tflite(again=False)


def test_what_litert_cannot_run_is_named():
    case = Case(lone("type=pad | padding=1,1", ["2:2:2:2:2:2"]))
    with pytest.warns(nntrain.Notice, match="LiteRT cannot run PAD on 7 axes"):
        export.encode(case.network, case.contents)


def test_operator_versions_follow_types_and_options():
    """The numbers are those of TensorFlow's `op_version.cc`."""
    steps = (
        "conv2d | filters=4 | kernel_size=1 | groups=2",
        "conv2dtranspose | filters=2 | kernel_size=2 | activation=tanh",
        "pad | padding=1,0",
        "fully_connected | unit=2 | activation=sigmoid",
        "reduce_mean | axis=2",
    )
    case = Case(chain("4:3:3", *steps), 8)
    always = {"CONV_2D": 6, "TRANSPOSE_CONV": 3, "FULLY_CONNECTED": 5, "RESHAPE": 1}
    by_type = ("TANH", "PAD", "TRANSPOSE", "LOGISTIC", "MEAN")
    flat = case.in_tflite()
    assert versions(flat) == always | dict.fromkeys(by_type, 1)
    found = versions(Flat.parse(quantize(flat.pack(), case.inputs)))
    assert found == always | dict.fromkeys((*by_type, "DEQUANTIZE"), 2) | {"QUANTIZE": 1}


@pytest.mark.parametrize("activation", ["gelu", "tanh_gelu"])
def test_a_gelu_keeps_its_shape_in_int8(activation):
    model = model_of(1, f"fully_connected | unit=1 | activation={activation}")
    model.set_weights({"l0.weight": [[1]]})
    model.save("m.tflite")
    x = np.linspace(-12, 3, 200, dtype="f").reshape(-1, 1, 1, 1)
    (y,) = run_in_micro(quantize(Path("m.tflite").read_bytes(), [x]), [x], [(1, 1, 1)])
    np.testing.assert_allclose(y, model.predict(x), atol=2 * 15 / 255)  # Two steps of int8.


@pytest.mark.parametrize("format", ["tflite", "onnx"])
@pytest.mark.parametrize(
    "first",
    [
        "conv2d | filters=8 | kernel_size=3",
        "depthwiseconv2d | kernel_size=3",
        "conv2dtranspose | filters=8 | kernel_size=2",
    ],
)
def test_a_nearly_dead_filter_keeps_its_bias_in_int8(first, format, rng):
    model = model_of("8:4:4", first, "batch_normalization")
    gamma, beta = [1, 1e-4, 1e-5, 1e-6, 1e-7, 1e-9, 0, 0], [2, 2, 2, -2, 2, 2, 2, 0]
    model.set_weights({"l1.gamma": gamma, "l1.beta": beta})
    x = rng.random((16, 8, 4, 4), "f")
    model.set_dataset((x, model.predict(x)))
    nntrain.export_int8(model, f"m.{format}")
    content, expected = Path(f"m.{format}").read_bytes(), model.predict(x)
    if format == "onnx":
        results = onnxruntime.InferenceSession(content).run(None, {"x": x})
    else:
        shapes = [expected.shape[1:]]
        results = [*Runtime(content, shapes)([x]), *run_in_micro(content, [x], shapes)]
    for y in results:
        np.testing.assert_allclose(y, expected, atol=0.1)


def test_a_nearly_dead_dense_layer_keeps_its_bias_in_int8(rng):
    model, x = model_of(3, "fully_connected | unit=2"), rng.random((8, 1, 1, 3), "f")
    model.set_weights({"l0.weight": np.full((3, 2), 1e-8), "l0.bias": [2, -1]})
    model.save("m.tflite")
    (y,) = Runtime(quantize(Path("m.tflite").read_bytes(), [x]), [(1, 1, 2)])([x])
    np.testing.assert_allclose(y, model.predict(x), atol=0.02)


@pytest.mark.parametrize("format", FORMATS)
def test_a_frozen_file_trains_its_adapter_and_is_written_with_it_merged(format, rng):
    model_of(4, "fully_connected | unit=3").save(path := f"m.{format}")
    x = rng.normal(size=(64, 4)).astype("f")
    np.savez("data.npz", x=x, y=x[:, :3])
    before = nntrain.Model(path)
    (name,) = {key.rpartition(".")[0] for key in before.weights()}
    keys = [f"{name}.lora_rank=2", f"{name}.lora_alpha=6", "Model.epochs=20"]
    keys += ["train_set.type=npz", "train_set.path=data.npz"]
    options = ["--loss", "mse", "--freeze", "*", "--save", f"t.{format}", "--save", "t.safetensors"]
    assert main(["train", path, *options, *(x for key in keys for x in ("--set", key))]) == 0
    tuned, merged = nntrain.Model("t.safetensors"), nntrain.Model(f"t.{format}")
    for key, weight in before.weights().items():
        np.testing.assert_array_equal(tuned.weights()[key], weight)
    old, new = (np.mean((each.predict(x).squeeze() - x[:, :3]) ** 2) for each in (before, tuned))
    assert new < 0.9 * old
    assert merged.weights().keys() == before.weights().keys()
    np.testing.assert_allclose(merged.predict(x), tuned.predict(x), atol=1e-5)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("column", "mean", "spread"), [("b", 1.7e9, 100), ("b", 52.52, 0.001), ("y", 1.7e9, 100)]
)
def test_a_column_that_float32_cannot_hold_is_named(column, mean, spread, format, rng):
    table = rng.normal(size=(20, 4)) * [5, 1, 0, 1] + [1013, 0, 1e6, 0]
    table[:, "abcy".index(column)] = rng.normal(mean, spread, 20)
    np.savetxt("t.csv", table, delimiter=",", header="a,b,c,y", comments="")
    model_of(3, "fully_connected | unit=1").save(f"plain.{format}")
    models = [model_of(3, "fully_connected | unit=1", loss="mse")]
    if format != "ms":  # Its originals take no standardization.
        models.append(nntrain.import_model(f"plain.{format}", loss="mse"))
    for model in models:
        keys = {"label": "y", "standardize": True, "scale_labels": True}
        model.set_dataset(nntrain.create_dataset("csv", path="t.csv", **keys))
        model.run(epochs=1)
        with pytest.warns(
            nntrain.Notice, match=f"float32 cannot hold the column '{column}'"
        ) as got:
            model.save(f"m.{format}")
        assert len(got) == 1


def test_token_numbers_are_integers_if_asked(rng):
    steps = ("embedding | in_dim=9 | out_dim=4 | padding_index=0", "reduce_mean | axis=2")
    model, x = model_of("1:1:5", *steps), rng.integers(9, size=(3, 1, 1, 5))
    model.save("m.safetensors")
    expected = model.predict(x)
    for format in FORMATS:
        assert main(["convert", "m.safetensors", f"m.{format}", "--integer-inputs"]) == 0
        np.testing.assert_allclose(nntrain.Model(f"m.{format}").predict(x), expected, atol=1e-6)
    (y,) = onnxruntime.InferenceSession("m.onnx").run(None, {"x": x.astype(np.int64)})
    np.testing.assert_allclose(y, expected, atol=1e-6)
    file = container.parse(Path("m.ms").read_bytes())
    assert file.tensors[file.inputs[0]].data_type == schema.INT32
    model.set_dataset((x, expected))
    nntrain.export_int8(model, "small.tflite", integer_inputs=True)
    for path, tolerance in (("m.tflite", 1e-6), ("small.tflite", 0.02)):
        flat = Flat.parse(content := Path(path).read_bytes())
        assert flat.dtype(flat.graph.inputs[0]) == np.int32
        assert kinds(flat).count("CAST") == 1  # That of the mask.
        (y,) = run_in_micro(content, [x], [expected.shape[1:]])
        np.testing.assert_allclose(y, expected, atol=tolerance)


def test_integer_inputs_are_refused_where_they_cannot_be_had():
    index = "slice | axis=3 | start_index=1 | end_index=2"
    steps = (index, "embedding | in_dim=3 | out_dim=2", "add | input_layers=l1,x")
    mixed, tokens = model_of(2, *steps), model_of(2, steps[1])
    tokens.save("floats.onnx")
    for model, path, message in [
        (mixed, "m.onnx", "no input holds only indices"),
        (tokens, "m.safetensors", "is for exports"),
        (nntrain.Model("floats.onnx"), "m.onnx", "keeps the original's types"),
    ]:
        with pytest.raises(nntrain.FormatError, match=message):
            model.save(path, integer_inputs=True)
        assert not Path(path).exists()


@pytest.mark.parametrize("step", ["sign", *(f"round | mode={m}" for m in ("nearest", "trunc"))])
def test_halves_and_zero_are_rounded_alike_everywhere(step):
    edges = [-2.5, -1.5, -0.5, 0, 0.49999997, 0.5, 1.5, 2.5, 2.7]
    case = Case(chain("1:1:9", step), domains={0: lambda x: 0 * x + edges})
    case.in_tflite()
    case.in_ms()
