"""What every import offers, shown on ONNX files: options, write-back and the command line."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_graphs import assert_agree, classifier, graph, run, session
from PIL import Image
from scipy.special import log_softmax

import nntrain
from nntrain.cli import main


@pytest.fixture
def x(rng):
    return rng.standard_normal((4, 2, 6, 6), np.float32)


LABELS = np.array([0, 1, 2, 1])


def train(model, x, y=LABELS):
    session = nntrain.Session(model, train_mode=True)
    return [session.step(x, y) for _ in range(3)]


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def ports(path):
    runtime = session(path)
    return [(each.name, each.shape) for each in (*runtime.get_inputs(), *runtime.get_outputs())]


def test_a_file_opens_by_extension_or_content_and_saves_unchanged(x):
    content = Path(classifier()).read_bytes()
    Path("nameless").write_bytes(content)
    for source in ("m.onnx", "nameless", content):
        model = nntrain.Model(source)
        assert_agree(model, "m.onnx", x)
    assert [each.name for each in (*model.inputs, *model.outputs)] == ["image", "scores"]
    model.save("same.onnx")
    assert Path("same.onnx").read_bytes() == content


@pytest.mark.parametrize("ending", ["Identity", "Softmax", "LogSoftmax"])
@pytest.mark.parametrize("loss", ["cross", "OpSoftmaxCrossEntropyLoss"])
def test_cross_takes_logits_and_probabilities_and_keeps_them(ending, loss, x):
    logits = run(classifier("logits.onnx"), x)
    model = nntrain.import_model(classifier(ending=ending), loss=loss, batch_size=4)
    assert_agree(model, "m.onnx", x)
    expected = -log_softmax(logits, 1)[range(4), LABELS].mean()
    assert nntrain.Session(model).step(x, LABELS) == pytest.approx(expected, abs=1e-5)
    losses = train(model, x)
    assert losses[-1] < losses[0]
    Path("m.onnx").rename("moved.onnx")
    model.save("tuned.onnx")
    assert operators("tuned.onnx") == operators("moved.onnx")
    assert_agree(model, "tuned.onnx", x)


@pytest.mark.parametrize("loss", ["cross_sigmoid", "OpKLDivLoss", "OpL1Loss", "mse"])
def test_other_losses_leave_logits_as_they_are(loss, x):
    model = nntrain.import_model(classifier(), loss=loss, batch_size=4)
    losses = train(model, x, np.eye(3)[LABELS])
    assert losses[-1] < losses[0]
    model.save("tuned.onnx")
    assert_agree(model, "tuned.onnx", x)


@pytest.mark.parametrize("ending", ["Flatten(c)", "Identity(c)", "Softmax<axis=1>(c)"])
def test_a_convolution_can_be_the_head(ending, x):
    text = f"(float[N,2,6,6] x) => (y) {{ c = Conv(x, w, b) y = {ending} }}"
    path = graph(text, w=(8, 2, 6, 6), b=(8,))
    model = nntrain.import_model(path, loss="cross", output_size=3, batch_size=4)
    losses = train(model, x)
    assert losses[-1] < losses[0]
    model.save("tuned.onnx")
    assert assert_agree(model, "tuned.onnx", x).shape[1] == 3


@pytest.mark.parametrize(("batch", "size"), [("N", 7), (4, 1), (4, 3)])
def test_a_new_head_and_input_are_written_back(batch, size, rng):
    original = nntrain.Model(classifier(batch=batch)).weights()
    model = nntrain.import_model(
        "m.onnx", loss="mse", input_shape=(2, 9, 8), output_layer="fc", output_size=size
    )
    for name, array in model.weights().items():
        assert np.array_equal(array, original[name]) != name.startswith("fc."), name
    x = rng.standard_normal((4, 2, 9, 8), np.float32)
    train(model, x, np.ones((4, size)))
    model.save("tuned.onnx")
    onnx.checker.check_model("tuned.onnx", full_check=True)
    assert ports("tuned.onnx") == [("image", [batch, 2, 9, 8]), ("scores", [batch, size])]
    assert_agree(model, "tuned.onnx", x)


def test_sizes_in_reshapes_follow_a_new_input(rng):
    nodes = "a = Reshape(x, split) t = Transpose<perm=[0,2,1,3,4]>(a) y = Reshape(t, joined)"
    shapes = {"split": [-1, 2, 3, 4, 4], "joined": [1, 6, 4, 4]}
    path = graph(f"(float[1,6,4,4] x) => (float[1,6,4,4] y) {{ {nodes} }}", **shapes)
    model, x = nntrain.import_model(path, input_shape="6:8:8"), rng.random((1, 6, 8, 8), np.float32)
    model.save("wide.onnx")
    assert np.array_equal(assert_agree(model, "wide.onnx", x), x[:, [0, 3, 1, 4, 2, 5]])


def test_frozen_layers_keep_their_weights_and_statistics(x):
    model = nntrain.import_model(classifier(), loss="cross", batch_size=4, freeze=["C", "b?"])
    before = model.weights()
    train(model, x)
    changed = {name for name, w in model.weights().items() if not np.array_equal(w, before[name])}
    assert changed == {"hidden.weight", "hidden.bias", "fc.weight", "fc.bias"}


def test_a_new_head_trains_although_all_is_frozen(x):
    model = nntrain.import_model(classifier(), loss="cross", freeze="*", output_size=5)
    before = model.weights()
    train(model, x)
    changed = {name for name, w in model.weights().items() if not np.array_equal(w, before[name])}
    assert changed == {"fc.weight", "fc.bias"}


def test_half_precision_trains_and_saves_float32(x):
    model = nntrain.import_model(classifier(), loss="cross", batch_size=4, fp16=True)
    assert model.get_property("model_tensor_type").upper() == "FP16-FP16"
    losses = train(model, x)
    assert losses[-1] < losses[0]
    model.save("tuned.onnx")
    assert_agree(model, "tuned.onnx", x, tolerance=1e-2)  # Half precision has three digits.


def test_tied_weights_stay_tied_and_merely_equal_ones_part(rng):
    nodes = "a = MatMul(x, w) b = MatMul(a, w) c = Gemm(b, u, zero) y = Gemm(c, v, zero)"
    square = dict.fromkeys("wuv", (3, 3))
    path = graph(f"(float[N,3] x) => (y) {{ {nodes} }}", zero=np.zeros(3), **square)
    model, x = nntrain.import_model(path, loss="mse"), rng.random((4, 3), np.float32)
    train(model, x, x)
    model.save("tuned.onnx")
    assert_agree(model, "tuned.onnx", x)
    a, b, c, y = onnx.load("tuned.onnx").graph.node
    assert a.input[1] == b.input[1] and c.input[2] != y.input[2]


def test_the_inputs_normalization_does_not_train(rng):
    nodes = "a = Sub(x, mean) b = Div(a, var) y = MatMul(b, w)"
    path = graph(f"(float[N,3] x) => (y) {{ {nodes} }}", mean=(3,), var=(3,), w=(3, 3))
    model, x = nntrain.import_model(path, loss="mse"), rng.random((4, 3))
    train(model, x, x)
    model.save("tuned.onnx")
    old, new = (onnx.load(each).graph.initializer for each in (path, "tuned.onnx"))
    assert [a == b for a, b in zip(old, new)] == [True, True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_layer": "fx", "output_size": 2}, "no dense or convolutional layer; .* fc"),
        ({"output_layer": "hidden", "output_size": 2}, "'fc' does not take the new size"),
        ({"output_size": 0}, "at least 1"),
        ({"freeze": "hiden"}, "matches no layer; did you mean 'hidden'"),
        ({"freeze": 3}, "names of layers"),
        ({"input_shape": (3, 6, 6)}, "'c' does not take the new size"),
        ({"input_shape": "6:6"}, "'image' is 2:6:6"),
        ({"input_shape": "2x6x6"}, "channel:height:width"),
        ({"input_shape": {"imag": "2:6:6"}}, "did you mean 'image'"),
        ({"loss": "crosss"}, "did you mean 'cross'"),
    ],
)
def test_a_wrong_option_says_what_to_change(options, message):
    with pytest.raises(nntrain.ConfigError, match=message):
        nntrain.import_model(classifier(), **options)


def test_a_free_size_must_be_given(rng):
    path = graph("(float[N,2,H,W] x) => (y) { y = Conv(x, w) }", w=(3, 2, 3, 3))
    with pytest.raises(nntrain.ConfigError, match=r"free size \(2:\?:\?\); give input_shape"):
        nntrain.Model(path)
    nntrain.import_model(path, input_shape=(2, 5, 5)).save("same.onnx")
    assert run("same.onnx", rng.random((1, 2, 7, 9), np.float32)).shape == (1, 3, 5, 7)


def test_an_ini_file_keeps_the_weights_and_goes_back_with_a_template(x):
    assert main(["convert", classifier(), "net/m.ini"]) == 0
    model = nntrain.Model("net/m.ini")
    model.compile()
    assert_agree(model, "m.onnx", x)
    edits = ["fc.unit=4", "fc.activation=softmax", "Model.loss=cross"]
    model = nntrain.Model("net/m.ini", overrides=edits)
    with pytest.warns(nntrain.Notice, match="of another shape: fc.weight"):
        model.compile()
    train(model, x)
    model.save("tuned.onnx", template="m.onnx")
    assert operators("tuned.onnx") == operators("m.onnx")
    probabilities = np.exp(log_softmax(run("tuned.onnx", x), 1))
    np.testing.assert_allclose(model.predict(x).reshape(4, 4), probabilities, atol=1e-5)


def test_a_template_with_other_layers_is_refused():
    model = nntrain.Model(classifier(), overrides=["c.stride=1", "hidden.activation=relu"])
    with pytest.raises(nntrain.FormatError, match=r"not those of the original: .*relu"):
        model.save("tuned.onnx")
    with pytest.raises(nntrain.FormatError, match=r"no template for a \.bolt file"):
        model.save("tuned.bolt", template="m.onnx")
    with pytest.raises(nntrain.FormatError, match="name that file as the template"):
        model.save("tuned.bolt")
    assert not list(Path().glob("*tuned*"))


def test_the_command_line_tunes_a_file_on_a_table_in_its_own_units(rng, capsys):
    path = graph("(float[N,2] x) => (float[N,5] y) { y = Gemm(x, w, b) }", w=(2, 5), b=(5,))
    x = (rng.standard_normal((32, 2)) * 50 + 1000).astype(np.float32)
    rows = (f"{a},{b},{'high' if a > b else 'low'}" for a, b in x)
    Path("rows.csv").write_text("\n".join(["a,b,kind", *rows]))
    data = ["type=csv", "path=rows.csv", "label=kind", "standardize=true"]
    settings = [*(f"train_set.{x}" for x in data), "Model.epochs=20", "Optimizer.learning_rate=0.1"]
    options = ["--loss", "cross", "--batch-size", "8", "--output-size", "2", "--json"]
    options += [word for setting in settings for word in ("--set", setting)]
    assert main(["train", path, *options, "--save", "a.onnx", "--save", "a.safetensors"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["accuracy"] > 0.9
    assert main(["convert", "a.safetensors", "b.onnx", "--template", path]) == 0
    for tuned in ("a.onnx", "b.onnx"):
        assert_agree(nntrain.Model("a.safetensors"), tuned, x, tolerance=1e-4)
        stored = {p.key: p.value for p in onnx.load(tuned).metadata_props}
        assert stored["classes"] == '["high", "low"]'


def test_how_pixels_are_scaled_stays_the_callers_business(rng):
    for number in range(4):
        Path(f"pictures/{number % 2}").mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 256, (4, 4), np.uint8)
        Image.fromarray(pixels).save(f"pictures/{number % 2}/{number}.png")
    text = "(float[N,1,4,4] x) => (y) { f = Flatten(x) y = Gemm(f, w) }"
    model = nntrain.import_model(graph(text, w=(16, 2)), loss="cross")
    model.set_dataset(nntrain.create_dataset("images", path="pictures", mean=0.5))
    model.run()
    model.save("tuned.onnx")
    prepared = (pixels / 255 - 0.5).astype(np.float32)[None, None]
    expected = model.predict("pictures/1/3.png").reshape(1, 2)
    np.testing.assert_allclose(run("tuned.onnx", prepared), expected, atol=1e-5)


def test_options_for_importing_are_refused_on_other_models(capsys):
    Path("m.ini").write_text("[x]\ntype = input\ninput_shape = 1:1:1\n")
    assert main(["summary", "m.ini", "--loss", "mse"]) == 2
    assert "--set" in capsys.readouterr().err


def test_a_detectors_rows_follow_a_new_input(rng):
    nodes = "t = Transpose<perm=[0,2,3,1]>(x) y = Reshape(t, rows)"
    path = graph(f"(float[1,20,2,3] x) => (float[1,12,10] y) {{ {nodes} }}", rows=[1, 12, 10])
    model = nntrain.import_model(path, input_shape="20:5:4")
    model.save("wide.onnx")
    x = rng.random((1, 20, 5, 4), np.float32)
    assert assert_agree(model, "wide.onnx", x).shape == (1, 40, 10)


def test_a_tuned_file_gives_its_weights_to_the_same_layers(x):
    model = nntrain.import_model(classifier(), loss="cross")
    train(model, x)
    model.save("tuned.onnx")
    other = nntrain.Model("m.onnx")
    other.load("tuned.onnx")
    assert_agree(other, "tuned.onnx", x)


def test_a_backbone_with_a_constant_gets_a_head_of_the_datas_size(rng):
    text = "(float[N,2,6,6] x) => (y) { c = Conv(x, w) y = Mul(c, scale) }"
    graph(text, w=(3, 2, 6, 6), scale=(3, 1, 1))
    Path("m.ini").write_text(
        "[Model]\nloss = cross\n[base]\nbackbone = m.onnx\nflatten = true\n"
        "[head]\ntype = fully_connected\nunit = auto\nactivation = softmax\n"
    )
    model = nntrain.Model("m.ini")
    model.set_dataset((rng.random((4, 2, 6, 6)), LABELS))
    model.compile()
    assert [each.shape[1:] for each in (*model.inputs, *model.outputs)] == [(2, 6, 6), (1, 1, 3)]


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        (["d.input_layers=b,a"], r"the model has d \(subtract\) after b, a \+ relu"),
        (["a.activation=none", "b.activation=relu"], r"after a, b \+ relu"),
        (["b.activation=sigmoid"], r"b \+ sigmoid"),
        (["e.activation=tanh"], r"the model has the output e \+ tanh"),
    ],
)
def test_a_template_with_other_wiring_is_refused(changes, difference):
    path = graph(
        """(float[N,3] x) => (float[N,3] y) {
            a = MatMul(x, u)
            r = Relu(a)
            b = MatMul(x, v)
            d = Sub(r, b)
            e = MatMul(d, w)
            y = Identity(e)
        }""",
        **dict.fromkeys("uvw", (3, 3)),
    )
    with pytest.raises(nntrain.FormatError, match=difference):
        nntrain.Model(path, overrides=changes).save("tuned.onnx", template=path)


def test_sizes_can_be_set_as_in_an_ini_file(rng):
    path, changes = classifier(), ["image.input_shape = 2:8:8", "FC.unit=4", "hidden.unit=5"]
    model = nntrain.import_model(path, input_shape="2:7:7", overrides=changes)
    for name, array in nntrain.Model(path).weights().items():
        assert np.array_equal(model.weights()[name], array) != name.startswith("fc.")
    model.save("tuned.onnx")
    x = rng.standard_normal((2, 2, 8, 8), np.float32)
    assert assert_agree(model, "tuned.onnx", x).shape == (2, 4)


def test_a_template_with_other_inputs_is_refused():
    other = graph("(float[N,3] image) => (float[N,3] y) { y = Relu(image) }", "other.onnx")
    with pytest.raises(nntrain.FormatError, match=r"with inputs of 2:6:6\. Name the file"):
        nntrain.Model(classifier()).save("tuned.onnx", template=other)
