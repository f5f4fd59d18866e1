"""Sections that stand for the layers of another file."""

from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.api.model import learner_of
from nntrain.api.properties import state_of
from nntrain.files import attaching, read_model

TRAINING = "[Model]\nloss = mse\nbatch_size = 8\n[Optimizer]\ntype = sgd\nlearning_rate = 0.1\n"
BASE = """\
[x]
type = input
input_shape = 1:1:3
[features]
type = fully_connected
unit = 4
[norm]
type = batch_normalization
[drop]
type = dropout
dropout_rate = 0.5
[out]
type = fully_connected
unit = 2
"""
HEAD = "[out]\ntype = fully_connected\nunit = 2\n"
BASE_LAYERS = ["x", "features", "norm", "drop", "out"]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def compiled(text, **options):
    model = nntrain.Model(write("top.ini", text), **options)
    model.compile()
    return model


def names(model):
    return [section.name for section in learner_of(model).network.description.layers]


def assert_predicts_alike(model, base, x):
    model.set_property(batch_size=base.get_property("batch_size"))  # BLAS rounds by the batch.
    np.testing.assert_array_equal(model.predict(x), base.predict(x))


@pytest.fixture
def data(rng):
    return rng.normal(5, 2, (8, 3)), rng.standard_normal((8, 2))


@pytest.fixture
def base(data):
    model = nntrain.Model(write("base.ini", TRAINING + BASE))
    model.set_dataset(data)
    model.compile("seed=1")
    model.run("epochs=3")
    model.save("base.safetensors")
    model.save("base.bin")
    return model


def moved(model, data):
    """The weights that training changes."""
    before = model.weights()
    model.set_dataset(data)
    model.run()
    return {name for name, x in model.weights().items() if not np.array_equal(x, before[name])}


STATISTICS = {"norm.moving_mean", "norm.moving_variance"}
TRAINED = {"features.weight", "norm.gamma", "norm.beta"}


@pytest.mark.parametrize(
    ("keys", "moving"),
    [
        ("backbone = base.ini", STATISTICS | TRAINED),
        ("backbone = base.ini\ntrainable = false", STATISTICS),
        ("backbone = base.ini\ntrainable = false\nfreeze_statistics = true", set()),
        ("backbone = base.ini\nweights = base.bin", STATISTICS | TRAINED),
        ("backbone = base.safetensors", set()),
        ("backbone = base.safetensors\nfreeze_statistics = false", STATISTICS),
        ("backbone = base.safetensors\ntrainable = true", STATISTICS | TRAINED),
    ],
)
def test_what_trains(keys, moving, base, data):
    changed = moved(compiled(f"{TRAINING}[base]\n{keys}\n{HEAD.replace('out', 'head')}"), data)
    assert changed & (STATISTICS | TRAINED) == moving
    assert "head.weight" in changed


@pytest.mark.parametrize(
    "keys",
    ["base.safetensors", "base.ini\nweights = base.bin", "base.ini\nweights = base.safetensors"],
)
def test_it_brings_its_weights(keys, base, data):
    model = compiled(f"[base]\nbackbone = {keys}")
    assert_predicts_alike(model, base, data[0])


def test_a_frozen_model_file_gives_the_same_in_training(base, data):
    session = nntrain.Session(compiled(f"{TRAINING}[b]\nbackbone = base.safetensors\n{HEAD}"))
    in_eval = session.step(*data)
    session.train()
    assert session.step(*data) == pytest.approx(in_eval, rel=1e-6)


def test_it_is_cut_at_a_layer_and_read_by_its_sections_name(base, data):
    cut = "backbone = base.safetensors\noutput_layer = Features\nactivation = relu"
    model = compiled(f"[base]\n{cut}\n[twice]\ntype = addition\ninput_layers = base, base")
    weights = base.weights()
    features = data[0] @ weights["features.weight"] + weights["features.bias"]
    assert names(model) == ["x", "features", "base", "twice"]
    np.testing.assert_allclose(
        model.predict(data[0]).reshape(8, 4), 2 * features.clip(0), atol=1e-5
    )


def test_it_reads_the_layer_before_it_and_names_that_are_taken_get_a_prefix(base, data):
    first = "[x]\ntype = input\ninput_shape = 3\nactivation = tanh\n"
    model = compiled(f"{first}[b]\nbackbone = base.safetensors\n{HEAD}")
    assert names(model) == ["x", "b/x", "features", "norm", "drop", "b/out", "out"]
    np.testing.assert_equal(model.weights()["b/out.weight"], base.weights()["out.weight"])
    assert len(model.inputs) == 1


def test_a_loss_layer_becomes_the_activation_in_it(data):
    classifier = compiled(f"{BASE}[loss]\ntype = cross_softmax")
    classifier.save("c.safetensors")
    model = compiled(f"{TRAINING}[c]\nbackbone = c.safetensors")
    assert len(learner_of(model).network.trace.losses) == 1
    np.testing.assert_allclose(model.predict(data[0]), classifier.predict(data[0]), rtol=1e-6)


def test_the_saved_model_needs_the_backbones_file_no_more(base, data):
    model = compiled(f"{TRAINING}[b]\nbackbone = base.safetensors\n{HEAD}")
    model.save("whole.safetensors")
    Path("base.safetensors").unlink()
    np.testing.assert_equal(
        nntrain.Model("whole.safetensors").predict(data[0]), model.predict(data[0])
    )


def test_overrides_and_profiles_reach_the_section_and_its_layers():
    write("base.ini", BASE.replace("unit = 4", "unit = 4\nunit[wide] = 9"))
    top = "[Model]\nepochs[wide] = 2\n[b]\nbackbone = base.ini"
    model = compiled(top, profile="wide", overrides=["out.unit=7", "b.trainable=false"])
    assert model.weights()["out.weight"].shape == (9, 7)
    assert model.get_layer("out").get_property("trainable") == "false"


def test_as_in_nntrainer_other_keys_are_ignored_and_a_second_name_gets_a_number():
    write("base.ini", BASE)
    with pytest.warns(nntrain.Notice, match=r"top.ini:3: \[b\] input_shape has no effect"):
        model = compiled(f"[b]\nbackbone = base.ini\ninput_shape = 1:1:9\n{HEAD}")
    assert names(model) == [*BASE_LAYERS, "out0"]
    assert model.inputs[0].shape == (1, 1, 1, 3)


BLOCK = """\
[f]
type = rescale
scale = 2
[g]
type = rescale
scale = 3
[o]
type = addition
input_layers = F, g(0)
"""
ONE_NUMBER = "[x]\ntype = input\ninput_shape = 1\n"
TWICE = "[a]\nbackbone = b.ini\n[b]\nbackbone = b.ini\n"


@pytest.mark.parametrize(
    ("layers", "result"),
    [
        (TWICE, 64),
        (f"{TWICE}[sum]\ntype = addition\ninput_layers = a, b", 72),
        ("[f]\ntype = rescale\nscale = 5\n[b]\nbackbone = b.ini", 40),
        ("[c]\nbackbone = twice.ini\n[d]\nbackbone = twice.ini", 64 * 64),
        (f"{TWICE}[c]\nbackbone = whole.ini\noutput_layer = o", 512),
    ],
)
def test_names_inside_a_backbone_mean_its_own_layers(layers, result):
    write("b.ini", BLOCK)
    write("twice.ini", TWICE)
    write("whole.ini", ONE_NUMBER + BLOCK)
    assert compiled(ONE_NUMBER + layers).predict([1]).item() == result


def test_each_use_of_a_file_has_its_own_shared_and_loaded_weights():
    dense = "[d]\ntype = fully_connected\nunit = 1\ndisable_bias = true\n"
    triple = compiled(ONE_NUMBER + dense)
    triple.set_weights({"d.weight": [[3]]})
    triple.save("d.safetensors")
    inner = "[in]\ntype = identity\n[m]\nbackbone = d.safetensors\ntrainable = true\n"
    write("b.ini", f"{inner}{dense.replace('[d]', '[e]')}shared_from = d")
    model = compiled(ONE_NUMBER + TWICE)
    assert [x.item() for x in model.weights().values()] == [3, 3]
    assert model.predict([1]).item() == 81


def test_a_name_that_a_backbone_took_from_the_file_is_pointed_out():
    write("b.ini", BLOCK)
    own = "[g]\ntype = identity\n[sum]\ntype = addition\ninput_layers = g, o"
    with pytest.warns(nntrain.Notice, match="'g' is the backbone's layer here"):
        nntrain.Model(write("top.ini", f"{ONE_NUMBER}[b]\nbackbone = b.ini\n{own}"))


@pytest.mark.parametrize("inner", ["parts/base.ini", "base.ini"])
def test_a_nested_path_starts_at_the_outermost_file_or_else_at_its_own(inner):
    write("m/parts/base.ini", BASE)
    write("m/parts/middle.ini", f"[b]\nbackbone = {inner}")
    assert (
        names(nntrain.Model(write("m/top.ini", "[b]\nbackbone = parts/middle.ini"))) == BASE_LAYERS
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("base.safetensors\noutput_layer = feature", "top.ini:2: .*did you mean 'features'"),
        ("base.safetensors\nunit = 3", "top.ini:3: .*a backbone has no property 'unit'"),
        ("base.safetensors\ninput_shape = 5", r"features.weight is \S*3:4 in the file, but \S*5:4"),
        ("base.bin", "top.ini:2: .*weights but no layers"),
        ("base.ini\nweights = gone.bin", "top.ini:2: .*gone.bin"),
        ("faulty.ini", r"faulty.ini:6: \[features\] unit must"),
        ("empty.ini", "top.ini:2: .*no layers"),
        ("a.ini", "cycle: a.ini -> b.cfg -> a.ini"),
    ],
)
def test_faults_are_named(keys, message, base):
    write("faulty.ini", BASE.replace("unit = 4", "unit = 0"))
    write("empty.ini", TRAINING)
    write("a.ini", "[b]\nbackbone = b.cfg")
    write("b.cfg", "[a]\nbackbone = a.ini")
    with pytest.raises(nntrain.Error, match=message):
        compiled(f"[b]\nbackbone = {keys}")


@pytest.mark.parametrize(
    ("files", "copies", "message"), [(20, 1, "16 files deep"), (10, 50, "100,000 layers")]
)
def test_nesting_and_layers_have_limits(files, copies, message):
    write("0.ini", "[a]\ntype = flatten")
    for level in range(1, files):
        write(
            f"{level}.ini", "".join(f"[b{n}]\nbackbone = {level - 1}.ini\n" for n in range(copies))
        )
    with pytest.raises(nntrain.ConfigError, match=message):
        nntrain.Model(f"{files - 1}.ini")


PICTURES = (
    "[x]\ntype = input\ninput_shape = 2:5:4\n[conv]\ntype = conv2d\nfilters = 3\nkernel_size = 2\n"
    "[norm]\ntype = batch_normalization\nactivation = relu\n"
)


@pytest.mark.parametrize("name", ["b.onnx", "b.tflite"])
def test_a_foreign_file_is_a_frozen_backbone(name, rng):
    original, x = compiled(PICTURES), rng.random((8, 2, 5, 4))
    original.save(name)
    model = compiled(f"{TRAINING}[b]\nbackbone = {name}\nflatten = true\n{HEAD}")
    expected = original.predict(x).reshape(8, 1, 1, -1)
    np.testing.assert_allclose(model.layer_output("b", x), expected, atol=1e-5)
    assert moved(model, (x, rng.random((8, 2)))) == {"out.weight", "out.bias"}


@pytest.mark.parametrize(
    "top",
    [
        "[b]\nbackbone = b.tflite\ninput_shape = 5:4:2",
        "[x]\ntype = input\ninput_shape = 5:4:2\n[b]\nbackbone = b.tflite",
    ],
)
def test_a_tflite_file_takes_pictures_channels_last_as_in_nntrainer(top, rng):
    original, x = compiled(PICTURES), rng.random((8, 2, 5, 4))
    original.save("b.tflite")
    outputs = compiled(top).predict(x.transpose(0, 2, 3, 1))
    np.testing.assert_allclose(outputs, original.predict(x).transpose(0, 2, 3, 1), atol=1e-5)


def test_an_ini_file_that_names_its_weights_brings_them(base, data):
    write("named.ini", f"[Model]\nweights = base.safetensors\n{BASE}")
    model = compiled("[b]\nbackbone = named.ini")
    assert_predicts_alike(model, base, data[0])


def test_its_inputs_keep_their_order():
    inputs = "[a]\ntype = input\ninput_shape = 1\n[b:a]\n"
    compiled(
        f"[Model]\ninput_layers = a, b\n{inputs}[d]\ntype = subtract\ninput_layers = a, b"
    ).save("d.safetensors")
    assert compiled("[base]\nbackbone = d.safetensors").predict(([5], [3])).item() == 2


def test_it_keeps_the_scaling_of_its_inputs(data):
    scaled = nntrain.Model(write("scaled.ini", TRAINING + BASE))
    scaled.set_dataset(nntrain.create_dataset(data, standardize=True))
    scaled.compile()
    scaled.run()
    scaled.save("scaled.safetensors")
    model = compiled(f"{TRAINING}[b]\nbackbone = scaled.safetensors\n{HEAD}")
    moved(model, (data[0] + 9, data[1]))
    np.testing.assert_allclose(model.layer_output("b/out", data[0]), scaled.predict(data[0]), 1e-5)


def test_attach_feeds_a_head_or_gives_both_shapes(base):
    def attached(shape):
        head = read_model(f"{TRAINING}[in]\ntype = input\ninput_shape = {shape}\n{HEAD}".encode())
        model = nntrain.Model()
        state_of(model).adopt(attaching.attach(read_model(Path("base.safetensors")), head))
        return model

    assert names(attached("1:1:2")) == [*BASE_LAYERS[:-1], "backbone/out", "in", "out"]
    with pytest.raises(nntrain.ConfigError, match="gives 1:1:2, but the head takes 1:1:5"):
        attached("1:1:5")
