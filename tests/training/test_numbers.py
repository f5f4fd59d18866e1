"""Large offsets, tiny spreads, dead filters, tiny batches, and values that are not finite."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nntrain
from nntrain.data import files

from harness import Probe, network, single

NORMALIZATIONS = [
    "batch_normalization",
    "batch_normalization | freeze_statistics=true",
    "layer_normalization",
    "rms_normalization",
    "group_normalization | groups=2",
]
LOSSES = ["mse", "mae", "huber", "cross_softmax", "cross_sigmoid", "kld", "cross_logits"]
ROUNDING = np.finfo(np.float32).eps


def powers(low, high):
    return st.integers(low, high).map(lambda n: 10.0**n)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def in_both_precisions(net, x, **target):
    """Each result in float32 with that in float64, from the same inputs and weights."""
    narrow, wide = Probe(net, len(x), np.float32, **target), Probe(net, len(x), np.float64)
    for probe in (narrow, wide):
        probe.point["input x0"] = x.astype(np.float32)
    (outputs, gradients), (exact_outputs, exact_gradients) = narrow.run(), wide.run()
    pairs = {f"output {n}": pair for n, pair in enumerate(zip(outputs, exact_outputs))}
    return pairs | {name: (gradients[name], exact) for name, exact in exact_gradients.items()}


@pytest.mark.parametrize("layer", NORMALIZATIONS)
@settings(max_examples=25)
@given(
    spread=powers(-8, 12),
    ratio=powers(0, 4),
    batch=st.sampled_from([1, 2, 3, 32]),
    dead=st.booleans(),
)
def test_normalizations_lose_no_more_than_their_inputs_rounding(layer, spread, ratio, batch, dead):
    x = (np.random.default_rng(0).standard_normal((batch, 4, 2, 6)) + ratio) * spread
    if dead:
        x[:, 0] = 0
    for name, (actual, exact) in in_both_precisions(single(f"type={layer}", ["4:2:6"]), x).items():
        # Rounding the mean moves each value by this share of the spread.
        tolerance = 30 * ROUNDING * ratio * max(np.abs(exact).max(), name != "input x0")
        np.testing.assert_allclose(actual, exact, 0, tolerance, equal_nan=False, err_msg=name)


@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=15)
@given(spread=powers(-8, 6), offset=st.sampled_from([0, 30, -100, 1e4, -1e6]))
def test_losses_keep_their_precision_at_any_scale(loss, spread, offset):
    x = np.random.default_rng(0).standard_normal((3, 1, 2, 5)) * spread + offset
    for name, (actual, exact) in in_both_precisions(single(f"type={loss}", ["1:2:5"]), x).items():
        tolerance = 30 * ROUNDING * max(np.abs(exact).max(), 1)
        if name == "output 1" and spread > 10 and loss in ("cross_softmax", "kld", "cross_logits"):
            continue  # A reported cross-entropy stops at 46, where a probability is 1e-20.
        np.testing.assert_allclose(actual, exact, 0, tolerance, equal_nan=False, err_msg=name)


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
@settings(max_examples=20)
@given(
    spread=powers(-1, 5),
    ratio=powers(0, 3),
    batch=st.sampled_from([4, 64]),
    norm=st.sampled_from(["activation=none", "activation=tanh"]),
    first=st.sampled_from(["identity", "masking", "rescale | scale=3"]),
)
def test_half_precision_rounds_a_value_after_it_is_centred(half, spread, ratio, batch, norm, first):
    x = (np.random.default_rng(0).standard_normal((batch, 1, 3, 32)) + ratio) * spread
    x[::2, :, -1] *= first != "masking"
    layers = {
        "x0": "type=input | input_shape=1:3:32",
        "first": f"type={first}",
        "dense": "type=fully_connected | unit=16 | disable_bias=true",
        "norm": f"type=batch_normalization | {norm}",
        "out": "type=fully_connected | unit=2",
    }
    net = network(layers, "model_tensor_type=BF16-BF16")
    for name, (actual, exact) in in_both_precisions(net, x, saved_dtype=half).items():
        assert relative_error(actual, exact) < 0.02, name


@pytest.mark.parametrize("half", ["BF16-BF16", "FP16-FP16"])
@pytest.mark.parametrize("frozen", ["", "freeze_statistics=true"])
def test_half_precision_on_wide_inputs_near_100(half, frozen, build, rng):
    x, y = rng.normal(100, 1, (64, 512)), rng.standard_normal((64, 2))

    def gradients(types):
        model = build(
            "512",
            f"loss=mse | batch_size=64 | accumulate_gradients=true | model_tensor_type={types}",
            first="fully_connected | unit=16",
            norm=f"batch_normalization | {frozen}",
            out="fully_connected | unit=2",
        )
        model.set_weights({"norm.moving_mean": model.layer_output("first", x).mean(0).ravel()})
        session = nntrain.Session(model, train_mode=True)
        session.step(x, y)
        return session.gradients()

    actual, exact = gradients(half), gradients("FP32-FP32")
    for name in ("first.weight", "norm.gamma", "out.weight"):
        assert relative_error(actual[name], exact[name]) < 0.01, name


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
def test_the_centred_form_has_the_gradient_of_central_differences(padded, frozen):
    layers = {"x0": "type=input | input_shape=1:3:4", "mask": "type=input | input_shape=3"}
    layers["kept"] = (
        "type=masking | input_layers=x0, mask" if padded else "type=identity | input_layers=x0"
    )
    layers["norm"] = f"type=batch_normalization | freeze_statistics={frozen}"
    probe = Probe(network(layers, "model_tensor_type=BF16-BF16"))
    probe.point["input mask"][::2, ..., -1] = 0
    probe.check_gradients(fixed=["input mask"])


@pytest.mark.parametrize("rows", [128, 129, 130, 133])
@pytest.mark.parametrize("virtual", [1, 2])
def test_leftover_rows_do_not_shrink_the_moving_variance(rows, virtual, build, rng):
    settings = f"loss=mse | batch_size=64 | epochs=40 | virtual_batch={virtual}"
    model, x = (
        build("16", settings, norm="batch_normalization | momentum=0.9"),
        rng.normal(5, 3, (rows, 16)),
    )
    model.set_dataset((x, x))
    model.run()
    assert (model.weights()["norm.moving_variance"] / x.var(0)).mean() == pytest.approx(1, abs=0.04)


def test_one_sample_has_no_variance_to_give(build):
    model = build("1", "loss=mse | batch_size=4", norm="batch_normalization | momentum=0.5")
    nntrain.Session(model, train_mode=True).step([8], [0])
    weights = model.weights()
    assert (weights["norm.moving_mean"], weights["norm.moving_variance"]) == (4, 1)


# What is not finite

HUGE = """\
[Model]
loss = mse
batch_size = 4
[Optimizer]
type = adam
[train_set]
type = csv
path = rows.csv
label = y
standardize = false
[x]
type = input
input_shape = 1
[norm]
type = batch_normalization
"""


@pytest.mark.parametrize("half", ["FP32-FP32", "BF16-BF16"])
def test_a_huge_cell_before_a_normalization_names_the_layer(half, cli):
    Path("rows.csv").write_text("a,y\n1,1\n2,2\n9.96921e36,3\n4,4\n")
    Path("huge.ini").write_text(HUGE)
    status, _, err = cli(
        f"train huge.ini --save m.safetensors --set Model.model_tensor_type={half}"
    )
    assert status and "norm.moving_variance stopped being finite" in err
    assert not list(Path().rglob("*.safetensors"))


@pytest.mark.parametrize(("row", "port"), [("9.96921e36,3", "x"), ("3,-1e20", "norm")])
def test_a_huge_cell_that_standardizing_would_hide_is_named(row, port, cli):
    Path("rows.csv").write_text("a,y\n" + "".join(f"{n},{n}\n" for n in range(99)) + row)
    Path("huge.ini").write_text(HUGE.replace("false", "true\nscale_labels = true"))
    err = cli("train huge.ini --no-save").err
    assert f"'{port}' (1:1:1) gets" in err and "in sample 99" in err


def test_a_session_refuses_a_step_whose_variance_overflows(build):
    model = build("1", "loss=mse | batch_size=2", norm="batch_normalization")
    with pytest.raises(nntrain.TrainingError, match=r"norm\.moving_variance"):
        nntrain.Session(model, train_mode=True).step([[1], [1e30]], [0, 1])
    assert model.weights()["norm.moving_variance"] == 1


def test_a_second_moment_that_overflows_ends_the_run(build):
    model = build("1", "loss=mae", out="fully_connected | unit=1")
    model.set_dataset(([[1e25], [1]], [0, 1]))
    with pytest.raises(nntrain.TrainingError, match=r"optimizer's state for out\.weight"):
        model.run()


@pytest.mark.parametrize("keys", ["", "--set train_set.standardize=true"])
def test_infinity_in_a_large_record_file_names_the_record(keys, cli, line, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES_IN_MEMORY", 0)
    model = line(rows=[(1, 1), (2, 2), (np.inf, 3)])
    status, _, err = cli(f"train {model} --set out.activation=tanh {keys}")
    assert status == 2 and "the input 'x' holds inf in sample 2" in err


@pytest.mark.parametrize("name", ["safetensors", "bin", "onnx", "tflite", "ms", "ini_with_bin"])
@pytest.mark.parametrize("weight", ["out.weight", "norm.moving_variance"])
def test_no_format_saves_what_is_not_finite(name, weight, build):
    model = build(
        "1",
        "loss=mse | batch_size=2 | save_path=w.bin",
        out="fully_connected | unit=1",
        norm="batch_normalization",
    )
    nntrain.api.model.learner_of(model).engine.weights[weight][...] = np.inf
    with pytest.raises(nntrain.FormatError, match=f"{weight} is not finite"):
        model.save("m.ini" if name == "ini_with_bin" else f"m.{name}", name)
    assert not list(Path().iterdir())
