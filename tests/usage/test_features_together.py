"""Small cases of features that must work with one another."""

import csv
import io
import warnings
from pathlib import Path

import numpy as np
import onnx_graphs
import pytest

import nntrain

ADAM = "[Optimizer]\ntype = adam\nlearning_rate = 0.05\n"
DENSE = "[x]\ntype = input\ninput_shape = auto\n[hidden]\ntype = fully_connected\nunit = 4\n"
CLASSES = f"{DENSE}[out]\ntype = fully_connected\nunit = auto\nactivation = softmax\n"
NUMBER = f"{DENSE}[out]\ntype = fully_connected\nunit = 1\n"


def compiled(text, name="model.ini"):
    Path(name).write_text(text)
    model = nntrain.Model(name)
    model.compile()
    return model


def trained_on_table(rows, layers, settings, keys=""):
    Path("rows.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    data = f"[train_set]\ntype = csv\npath = rows.csv\nlabel = y\n{keys}\n"
    model = compiled(f"[Model]\nepochs = 30\nbatch_size = 8\n{settings}\n{ADAM}{data}{layers}")
    model.run()
    return model


def classes(names):
    return [("a", "y"), *((n + k / 10, name) for n, name in enumerate(names) for k in range(4))]


def predictions(cli, line):
    status, out, err = cli(f"predict {line}")
    assert status == 0, err
    return [row["prediction"] for row in csv.DictReader(io.StringIO(out))]


# Augmentation


def test_a_label_that_is_a_picture_is_flipped_with_its_input(rng):
    x = rng.random((64, 1, 8, 8), np.float32)
    np.savez("set.npz", x=x, y=x)
    model = compiled(
        "[Model]\nloss = mse\nepochs = 40\nbatch_size = 16\n"
        "[Optimizer]\ntype = sgd\nlearning_rate = 0.5\n"
        "[train_set]\ntype = npz\npath = set.npz\nflip = true\n"
        "[x]\ntype = input\ninput_shape = 1:8:8\n"
        "[conv]\ntype = conv2d\nfilters = 1\nkernel_size = 1\n"
    )
    model.run()
    assert model.weights()["conv.filter"].item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("layer", "label", "crop"),
    [
        ("identity", lambda x: x, 0.5),
        ("flatten", lambda x: x, 0.5),
        ("permute\ndirection = 2,3,1", lambda x: x.transpose(0, 2, 3, 1), 0.5),
        (
            "upsample2d\nupsample = nearest\nkernel_size = 2,2",
            lambda x: x.repeat(2, 2).repeat(2, 3),
            1,
        ),
        ("addition\ninput_layers = x, other", lambda x: 2 * x, 0.5),
    ],
    ids=["planes", "flat", "channels last", "larger", "second input"],
)
def test_all_pictures_of_a_sample_move_alike(layer, label, crop, rng):
    x, two = rng.random((8, 2, 5, 6), np.float32), "other" in layer
    inputs = "[x]\ntype = input\ninput_shape = 2:5:6\n" + "[other:x]\n" * two
    order = "input_layers = x, other\n" * two
    model = compiled(
        f"[Model]\nloss = mse\nbatch_size = 4\n{order}{ADAM}{inputs}[out]\ntype = {layer}"
    )
    samples = (x, x) if two else x, label(x)
    model.set_dataset(nntrain.create_dataset(samples, flip=True, shift=2, crop=crop))
    assert model.run().loss[-1] < 1e-12


def test_a_label_that_cannot_move_with_its_picture_is_named(rng):
    model = compiled(
        f"[Model]\nloss = mse\n{ADAM}[x]\ntype = input\ninput_shape = 1:6:6\n"
        "[out]\ntype = conv2d\nfilters = 1\nkernel_size = 3"
    )
    samples = rng.random((4, 1, 6, 6)), rng.random((4, 1, 4, 4))
    model.set_dataset(nntrain.create_dataset(samples, flip=True))
    with pytest.warns(nntrain.Notice, match=r"but not 'out' \(1:4:4\)"):
        model.run()


# Trained weights in another model


def test_weights_from_a_model_of_other_classes_get_a_new_head(cli):
    trained_on_table(classes("bcd"), CLASSES, "loss = cross").save("old.safetensors")
    with pytest.warns(nntrain.Notice, match="of another shape: out.weight"):
        model = trained_on_table(classes("bc"), CLASSES, "loss = cross\nweights = old.safetensors")
    model.save("new.safetensors")
    assert predictions(cli, "new.safetensors rows.csv") == [*"bbbbcccc"]


def test_weights_keep_their_units_under_new_adapters():
    rows = [("a", "y"), *((n, 1000 + 50 * n) for n in range(8))]
    (old := trained_on_table(rows, NUMBER, "loss = mse")).save("old.safetensors")
    layers = NUMBER.replace("auto", "1") + "lora_rank = 1"
    with pytest.warns(nntrain.Notice, match="not in the file: out.lora_a"):
        new = compiled(f"[Model]\nloss = mse\nweights = old.safetensors\n{layers}")
    assert new.predict([3]) == pytest.approx(old.predict([3]))


@pytest.mark.parametrize(
    ("rows", "layers", "loss"),
    [
        (classes("bcd"), CLASSES, "cross"),
        ([("a", "y"), *((n, 1000 + 50 * n) for n in range(8))], NUMBER, "mse"),
    ],
    ids=["classes", "units"],
)
def test_a_file_that_holds_only_a_trained_backbone_predicts_as_that_does(rows, layers, loss, cli):
    trained_on_table(rows, layers, f"loss = {loss}").save("base.safetensors")
    Path("only.ini").write_text("[Model]\nbatch_size = 8\n[base]\nbackbone = base.safetensors\n")
    assert predictions(cli, "only.ini rows.csv") == predictions(cli, "base.safetensors rows.csv")
    Path("more.ini").write_text(
        f"{Path('only.ini').read_text()}[new]\ntype=fully_connected\nunit=1"
    )
    assert "untrained" in cli("predict more.ini rows.csv").err


@pytest.mark.parametrize(
    ("sections", "overrides", "moving"),
    [
        ("", ["out.lora_rank=1"], {"out.lora_a", "out.lora_b"}),
        ("[o*]\nlora_rank = 1", [], {"out.lora_a", "out.lora_b"}),
        ("", ["out.trainable=false", "out.lora_rank=1"], set()),
    ],
)
def test_a_new_adapter_trains_in_a_frozen_backbone(sections, overrides, moving, rng):
    compiled(UNIT).save("base.safetensors")
    top = f"[Model]\nloss = mse\nepochs = 2\n{ADAM}[base]\nbackbone = base.safetensors\n"
    Path("top.ini").write_text(f"{top}[shift]\ntype = affine\n{sections}")
    model = nntrain.Model("top.ini", overrides=overrides)
    model.compile()
    before = model.weights("out")
    model.set_dataset((rng.random((8, 3)), rng.random(8)))
    model.run()
    assert {name for name, x in model.weights("out").items() if (x != before[name]).any()} == moving


def test_freezing_everything_leaves_adapters_to_train(cli, line):
    options = "--set out.lora_rank=1 --freeze * --save tuned.safetensors"
    assert cli(f"train {line()} {options}").status == 0
    weights = nntrain.Model("tuned.safetensors").weights()
    assert weights["out.weight"] == 0 != weights["out.lora_a"]


def test_a_text_encoders_padding_stays_out_of_the_mean():
    onnx_graphs.graph(
        """(int64[N, T] input_ids, int64[N, T] attention_mask) => (float[N, T, 3] states) {
            rows = Gather(table, input_ids)
            real = Cast<to=1>(attention_mask)
            column = Unsqueeze(real, last)
            states = Add(rows, column)
        }""",
        table=(9, 3),
        last=[2],
    )

    def vector(length):
        mean = "[mean]\ntype = reduce_mean\naxis = 2"
        model = compiled(f"[bert]\nbackbone = m.onnx\ninput_shape = {length}\n{mean}")
        tokens = np.pad([4, 7], (0, length - 2))
        return model.predict({"input_ids": tokens, "attention_mask": tokens > 0}).ravel()

    np.testing.assert_allclose(vector(5), vector(2), rtol=1e-5)
    np.testing.assert_allclose(vector(8), vector(2), rtol=1e-5)


# Outputs and their meaning


@pytest.mark.parametrize(("wrong", "accuracy"), [(0, 1), (2, 0.75)])
def test_several_labels_are_not_one_choice(wrong, accuracy, rng):
    labels = np.array([[n >> 2, n >> 1 & 1, n & 1] for n in range(8)])
    logits = (labels - 0.5) * rng.uniform(1, 9, labels.shape)
    logits[:wrong, 0] *= -1
    model = compiled(
        "[Model]\nloss = cross\n[x]\ntype = input\ninput_shape = 3\nactivation = sigmoid"
    )
    model.set_dataset((logits, labels))
    assert model.evaluate()["accuracy"] == accuracy


PICTURE = "[x]\ntype = input\ninput_shape = 1:4:4\n"
CONV = f"{PICTURE}[conv]\ntype = conv2d\nfilters = 3\nkernel_size = 1\n"
UNIT = "[x]\ntype = input\ninput_shape = 3\n[out]\ntype = fully_connected\nunit = 1\n"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (f"{UNIT}activation = softmax", "activation = sigmoid"),
        (f"[Model]\nloss = cross_softmax\n{UNIT}", "activation = sigmoid"),
        (f"{UNIT}[loss]\ntype = kld", "activation = sigmoid"),
        (f"{CONV}activation = softmax", "direction = 2,3,1"),
        (f"{CONV}activation = softmax\nflatten = true", "direction = 2,3,1"),
        (
            f"{CONV}[n]\ntype = batch_normalization\n[loss]\ntype = cross_logits",
            "direction = 2,3,1",
        ),
        (f"{CONV}[p]\ntype = pooling2d\npooling = global_max\nactivation = softmax", "flatten"),
        (f"{CONV}[p]\ntype = permute\ndirection = 2,3,1\nactivation = softmax", None),
        (f"[Model]\nloss = cross_logits\n{UNIT}", None),
        (
            f"[Model]\nloss = mse\n{PICTURE}[f]\ntype = preprocess_flip",
            r"flip or shift in [train_set]",
        ),
        (
            f"[Model]\nloss = mse\nbatch_size = 1\n{ADAM}{UNIT}[n]\ntype = batch_normalization",
            "raise batch_size",
        ),
    ],
)
def test_what_cannot_be_meant_gets_a_warning_that_says_what_to_write(text, advice):
    with warnings.catch_warnings(record=True, action="always", category=nntrain.Notice) as seen:
        compiled(text)
    assert [advice in str(each.message) for each in seen] == [True] * bool(advice)


# The weights of samples


@pytest.fixture
def weighted():
    rows = [("w", "a", "b", "y"), *((1 + n % 2, n, 7 * n % 5, 100 + n) for n in range(8))]
    loss = "[w]\ntype = input\ninput_shape = 1\n[loss]\ntype = mse\ninput_layers = out, w"
    model = trained_on_table(rows, NUMBER + loss, "input_layers = w, x")
    model.save("weighted.safetensors")
    return model


def test_predictions_do_not_ask_for_the_weights_of_samples(weighted):
    expected = weighted.predict({"w": [1], "a": [3], "b": [1]})
    for x in ({"a": [3], "b": [1]}, [[3, 1]], np.array([[3.0, 1]]), [[5, 3, 1]]):
        np.testing.assert_allclose(weighted.predict(x), expected, rtol=1e-6)
    with pytest.raises(nntrain.DataError, match="lack the column 'b'"):
        weighted.predict({"a": [3]})


def test_files_to_predict_on_need_no_weights_of_samples(weighted, cli):
    Path("new.csv").write_text("b,a\n0,0\n2,1\n")
    np.save("new.npy", [[0.0, 0], [1, 2]])
    expected = list(map(float, predictions(cli, "weighted.safetensors rows.csv")[:2]))
    for name in ("new.csv", "new.npy"):
        actual = map(float, predictions(cli, f"weighted.safetensors {name}"))
        assert list(actual) == pytest.approx(expected)


@pytest.mark.parametrize("suffix", ["onnx", "tflite", "ms", "safetensors"])
def test_exports_have_no_input_for_the_weights_of_samples(suffix, weighted):
    nntrain.Session(weighted).export_inference(f"e.{suffix}")
    exported, x = nntrain.Model(f"e.{suffix}"), np.array([[3.0, 1]])
    assert len(exported.inputs) == 1
    assert exported.predict(x).item() == pytest.approx(weighted.predict(x).item(), rel=1e-5)


def test_a_backbone_leaves_the_weights_of_samples_behind(weighted):
    model, x = compiled("[base]\nbackbone = weighted.safetensors"), {"a": [3], "b": [1]}
    assert model.predict(x).item() == pytest.approx(weighted.predict(x).item())


def test_a_saved_model_settles_the_order_of_its_inputs():
    inputs = "[a]\ntype = input\ninput_shape = 1\n[b:a]\n"
    with pytest.warns(nntrain.Notice, match="the order in a record"):
        model = compiled(f"{inputs}[d]\ntype = subtract\ninput_layers = a, b")
    model.save("two.safetensors")
    with warnings.catch_warnings(action="error"):
        assert nntrain.Model("two.safetensors").predict(([5], [3])) == model.predict(([5], [3]))
