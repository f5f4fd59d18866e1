"""Stand-alone C against the model that it came from."""

import functools
import runpy
import shutil
from dataclasses import dataclass
from pathlib import Path

import devices
import numpy as np
import pytest
from devices import NETWORKS, SOFTMAX, STRICT, Calls, check, close, compare, model_of

import nntrain
from nntrain import ConfigError, FormatError, Session, export_c
from nntrain.backends.numpy.evaluation import evaluate
from nntrain.cli import main
from nntrain.graph import ancestors, constant
from nntrain.interop.c.schedules import numbers_of
from nntrain.layers import Layer, layers
from nntrain.optim import Scheduler, schedulers

from support import ROOT, SHARED, needs_shared

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is absent")

INPUT = "type=input | input_shape=1:1:4"
CLASSIFIER = {"in": INPUT, "hidden": "type=fully_connected | unit=5", "out": SOFTMAX}
X = np.random.default_rng(0).standard_normal((3, 4)).astype("f4")
Y = np.eye(3, dtype="f4")


def classifier(**changes):
    return model_of(CLASSIFIER | changes, "loss=cross", "type=adam | learning_rate=0.01")


def test_batch_statistics_dropout_clipping_and_adam():
    devices.check_network("convolutional", "quick")
    rates = "type=cosine | max_learning_rate=0.01 | min_learning_rate=0 | decay_steps=7"
    devices.check_network("dense", "optimized", "type=adamw | weight_decay=0.1", rates)


def test_it_goes_on_from_where_a_session_stands():
    def make():
        Session(model := model_of(NETWORKS["dense"], "loss=cross", "type=adam"), True).step(x, Y)
        return model

    x = np.tile(X, 3)
    compare(make, [x], [Y], "quick", steps=3)


def test_a_batch_size_that_was_set_after_compiling():
    def make():
        (model := model_of(NETWORKS["dense"], "loss=cross")).set_property(batch_size=5)
        return model

    compare(make, *devices.random_samples(make()), "quick", steps=2)


@pytest.mark.parametrize(
    "keys",
    [
        "type=constant | learning_rate=0.1 | warmup_steps=5",
        "type=exponential | learning_rate=0.1 | decay_rate=0.5 | decay_steps=900",
        "type=step | learning_rate=0.3,0.2,0.1 | iteration=3,10",
        "type=cosine | max_learning_rate=0.1 | min_learning_rate=0.01 | decay_steps=10",
        "type=linear | max_learning_rate=0.1 | min_learning_rate=0.01 | decay_steps=12",
        "type=one_cycle | max_learning_rate=0.1 | total_steps=20",
        "type=reduce_on_plateau | learning_rate=0.1",
    ],
)
def test_the_numbers_of_an_update(keys):
    engine = devices.learner_of(model_of(CLASSIFIER, "loss=cross", "type=adamw", keys)).engine
    optimizer, scheduler = engine.network.optimizer, engine.network.scheduler
    for step in (0, 3, 4, 10, 11, 19, 30, 5000):
        numbers, memory = numbers_of(engine.stages, optimizer, scheduler, constant(step, float)), {}
        for node in ancestors(numbers.values()):
            evaluate(node, memory, range(1))
        actual = {key.name: memory[y.base].view("f4")[0] for key, y in numbers.items()}
        expected = engine.stages.numbers(optimizer, step, scheduler.rate(step))
        assert actual == pytest.approx(expected, rel=1e-5)


def test_a_bad_step_changes_nothing():
    embedded = {"in": INPUT, "table": "type=embedding | in_dim=3 | out_dim=2 | flatten=true"}
    calls = Calls(export_c(model_of(embedded | {"out": SOFTMAX}, "loss=cross"), "m.c", train=True))
    good = np.ones((3, 4), "f4")
    calls.save()
    for x, y, count in (
        (good, Y, 0),
        (good, Y, 4),
        (good * 3, Y, 3),
        (-good, Y, 3),
        (good * np.nan, Y, 3),
        (good, Y * np.nan, 3),
        (good, Y * 1e30, 3),
    ):
        calls.train([x, y], count)
    calls.predict([good * 3], [3])
    calls.save()
    before, *results, after = calls.run("gcc")
    assert np.isnan(np.concatenate(results)).all()
    assert before.tobytes() == after.tobytes()


def state_after_a_step(model):
    calls = Calls(export_c(model, "m.c", train=True))
    calls.train([X, Y], 3)
    calls.save()
    return calls.run("quick")[-1].tobytes()


def test_a_state_is_taken_whole_or_not_at_all():
    frozen = {"hidden": CLASSIFIER["hidden"] + " | trainable=false"}
    (other := classifier(**frozen)).set_weights({"hidden.bias": np.ones(5)})
    foreign, state = state_after_a_step(other), state_after_a_step(classifier(**frozen))
    flipped = state[:-9] + bytes([state[-9] ^ 1]) + state[-8:]
    refused = {flipped: 1, state[:-1]: 1, state + b"\0": 1, state[:2]: 1, foreign: 2}
    calls = Calls(export_c(model := classifier(**frozen), "m.c", train=True))
    calls.save()
    for content in refused:
        calls.load(content)
    calls.save()
    calls.load(state)
    calls.train([X, Y], 3)
    calls.predict([X[0]], [3])
    before, *codes, after, code, _, output = calls.run("gcc")
    assert (np.ravel(codes).tolist(), code) == (list(refused.values()), 0)
    assert before.tobytes() == after.tobytes()

    for content, why in ((flipped, "damaged"), (state[:20], "damaged"), (foreign, "another model")):
        with pytest.raises(FormatError, match=why):
            model.load(content)
    Path("state.bin").write_bytes(state)
    model.load("state.bin")
    Session(model, train_mode=True).step(X, Y)  # Adam's moments and the step have come home too.
    close(output, model.predict(X[0]), 1e-5)
    with pytest.raises(FormatError, match="weights but no layers"):
        nntrain.Model("state.bin")


def test_a_stored_state_still_opens():
    stored = ROOT / "tests/stored/device-state-1"
    (model := nntrain.Model(stored / "model.safetensors")).load(stored / "trained.state")
    close(model.predict(X), np.load(stored / "predictions.npy"), 1e-5)


def test_a_classifier_grows_as_in_a_session():
    calls = Calls(export_c(model := classifier(), "m.c", train=True, max_classes=5))
    session, fourth = Session(model, train_mode=True), np.eye(5, dtype="f4")[[3, 0, 3]]
    calls.train([X, fourth], 3)
    calls.train([X, np.eye(5, dtype="f4")[:3]], 3)
    calls.number("m_add_class(&model)")
    calls.train([X, fourth], 3)
    calls.predict([X[0]], [5])
    calls.save()
    for call in ("add_class", "add_class", "class_count"):
        calls.number(f"m_{call}(&model)")
    early, first, added, second, output, state, *counts = calls.run("gcc")
    assert np.isnan(early) and [added, *counts] == [3, 4, -1, 5]
    close(first, session.step(X, Y))
    session.add_classes(1)
    close(second, session.step(X, fourth[:, :4]))
    close(output, [*model.predict(X[0]).ravel(), 0])
    (home := classifier()).load(state.tobytes())
    close(home.predict(X), model.predict(X))
    with pytest.raises(ConfigError, match="fully_connected layer that trains"):
        export_c(classifier(out=SOFTMAX + " | trainable=false"), "m.c", train=True, max_classes=4)


def test_nearest_centroids_learn():
    devices.check_layer("centroid_knn", "num_class=3", ["1:1:4"], "quick")


WIDE = {
    "in": "type=input | input_shape=3:53:20",
    "a": "type=conv2d | filters=8 | kernel_size=3 | padding=same | activation=relu",
    "b": "type=depthwiseconv2d | kernel_size=3 | dilation=2,1 | padding=same",
    "sum": "type=addition | input_layers=a,b",
    "both": "type=concat | axis=1 | input_layers=sum,a",
    "pool": "type=pooling2d | pooling=max | pool_size=3 | stride=2 | padding=same",
    "c": "type=conv2d | filters=4 | kernel_size=2,1 | stride=3,1",
    "mean": "type=pooling2d | pooling=global_average | flatten=true",
}


def test_frozen_convolutions_run_row_by_row():
    frozen = {name: f"{keys} | trainable=false" for name, keys in WIDE.items()}
    make = functools.partial(model_of, frozen | {"out": SOFTMAX}, "loss=cross")
    report = compare(make, *devices.random_samples(make(), 3), "quick", steps=2)
    assert report.ram < 53 * 20 * 16 * 4, "the widest image alone would take that"


def test_the_budget_is_met_or_refused_with_the_least():
    def convert(budget):
        model = model_of(CLASSIFIER, "loss=cross")
        model.save("m.safetensors")
        overrides = [f"Model.memory_budget={budget}B"]
        return export_c(nntrain.Model("m.safetensors", overrides=overrides), "m.c", train=True)

    with pytest.raises(ConfigError, match="at least") as refusal:
        convert(100)
    assert not Path("m.c").exists()
    least = int(str(refusal.value).split("at least ")[1].split()[0].replace(",", ""))
    assert convert(least).ram == least - 1024
    with pytest.raises(ConfigError, match=f"at least {least:,}"):
        convert(least - 1)


@needs_shared
def test_resnet_needs_under_half_of_micros_arena():
    report = export_c(nntrain.Model(SHARED / "models/tflite/pretrainedResnet.tflite"), "m.c")
    assert report.ram + 1024 < 203_376 / 2
    assert report.multiply_adds == 12_501_632  # MLPerf Tiny's ResNet-8 has 12.5 million.


def test_raw_sound():
    devices.check_sound("gcc", rate=11025)


def test_raw_pictures(rng):
    image = pytest.importorskip("PIL.Image")
    pixels = rng.integers(256, size=(6, 5, 7, 3), dtype=np.uint8)
    paths = [Path(f"pictures/{n % 3}/{n}.png") for n in range(6)]
    for path, picture in zip(paths, pixels):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.fromarray(picture).save(path)
    parts = {
        "train_set": "type=images | path=pictures | color=bgr",
        "in": "type=input | input_shape=3:5:7 | flatten=true",
        "out": SOFTMAX,
    }
    make = functools.partial(model_of, parts, "loss=cross")
    compare(make, [paths], [np.tile(Y, (2, 1))], "quick", raw=pixels, steps=2)


@pytest.mark.filterwarnings("ignore::nntrain.Notice")
@pytest.mark.parametrize("marks", [False, True])
def test_raw_rows_and_scaled_labels(marks):
    rows = [
        f"{n},{n * n % 7},{['red', 'green', 'blue'][n % 3]},{n % 5},{100 + 9 * n}"
        for n in range(20)
    ]
    Path("table.csv").write_text("\n".join(["a,b,Hair colour,c,price", *rows, ",1,red,,99"]))
    parts = {
        "train_set": "type=csv | path=table.csv | label=price | standardize=true"
        f" | mark_missing={marks}",
        "in": "type=input | input_shape=auto",
        "out": "type=fully_connected | unit=1",
    }
    given = [[1, 2, "green", 3], [None, 5, "red", 0], [4, 1, "pink", 2], [7, 3, None, None]]
    cells = np.array([[1, 2, 1, 3], [np.nan, 5, 2, 0], [4, 1, -1, 2], [7, 3, np.nan, np.nan]], "f4")
    make = functools.partial(model_of, parts, "loss=mse")
    compare(make, [given], [np.array([[110], [150], [130], [200]])], "quick", raw=cells, steps=3)
    assert "M_HAIR_COLOUR_BLUE,\n    M_HAIR_COLOUR_GREEN,\n" in Path("m.h").read_text()


@pytest.mark.filterwarnings("ignore::nntrain.Notice")
@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is absent")
def test_names_stay_text_and_models_link_together_in_cpp():
    names = sorted(['say "hi"\\', "two\nlines */ ??/", "größe$1"])
    (session := Session(classifier())).add_classes(names)
    export_c(session.model, "first.c", train=True)
    odd = {"a./é": INPUT, "batch": INPUT, "sum": "type=add | input_layers=a./é,batch"}
    export_c(model_of(odd, "input_layers=a./é,batch | loss=mse"), "Second.c", train=True)
    Path("main.cpp").write_text("""#include "first.h"
#include "Second.h"
#include <cstdio>
static Second_model second;
int main() {
    for (int n = 3; n < 6; n++) std::printf("%s|", first_classes[n]);
    return Second_input_a(&second) == Second_input_batch(&second) || SECOND_A_SIZE != 4;
}""")
    check(["gcc", *STRICT, "-c", "first.c", "Second.c"])
    check(["g++", "-Wall", "-Werror", "-pedantic", "main.cpp", "first.o", "Second.o"])
    assert check(["./a.out"]).decode() == "|".join([*names, ""])
    symbols = check(["nm", "first.o"]).decode().splitlines()
    assert {line.split()[-1] for line in symbols if " U " in line} <= {
        *("memcpy", "memmove", "memset", "memcmp", "__stack_chk_fail")
    }
    assert not [line for line in symbols if line.split()[-2] in "bB"]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("my-model.c", {}, "try my_model.c"),
        ("2.c", {}, "try model_2.c"),
        ("string.c", {}, "hide C's own"),
        ("m.h", {}, "must end in .c"),
        ("m.c", {"raw": True}, "takes plain numbers"),
        ("m.c", {"max_classes": 4}, "only a model that trains"),
        ("m.c", {"max_classes": 3, "train": True}, "3 classes already"),
    ],
)
def test_mistakes(path, options, message):
    with pytest.raises(nntrain.Error, match=message):
        export_c(classifier(), path, **options)
    assert not list(Path().iterdir())


def test_what_has_no_c_form_is_refused_by_name(monkeypatch):
    for registry in (layers, schedulers):
        monkeypatch.setattr(registry, "_classes", dict(registry))

    @layers.register("cube_root")
    @dataclass(frozen=True, kw_only=True)
    class CubeRoot(Layer):
        def lower(self, scope, x):
            return x.map(np.cbrt)

    @schedulers.register("mine")
    @dataclass(frozen=True, kw_only=True)
    class Mine(Scheduler):
        def __call__(self, step):
            return 0.1

    with pytest.raises(FormatError, match="the layer 'root' uses the function cbrt"):
        export_c(model_of({"in": INPUT, "root": "type=cube_root"}), "m.c")
    with pytest.raises(ConfigError, match="the scheduler Mine"):
        export_c(model_of(CLASSIFIER, "loss=cross", "type=sgd", "type=mine"), "m.c", train=True)
    with pytest.raises(ConfigError, match="virtual_batch"):
        export_c(model_of(CLASSIFIER, "loss=cross | virtual_batch=2"), "m.c", train=True)


def test_the_example_adapts_saves_and_starts_again(capsys):
    shutil.copytree(ROOT / "examples/gesture", ".", dirs_exist_ok=True)
    runpy.run_path("simulate.py")
    assert main(["train", "gesture.ini", "--save", "gesture.safetensors"]) == 0
    arguments = "convert gesture.safetensors gesture.c --train --raw --freeze features"
    assert main(arguments.split()) == 0
    assert "2,376 in a prediction" in capsys.readouterr().out
    check(["gcc", *STRICT, "wearer.c", "gesture.c", "-o", "wearer"])
    first, again = (check(["./wearer", "wearer.csv"]).split()[::4] for _ in range(2))
    assert int(first[0]) < 12 and int(first[-1]) >= 18 and int(again[0]) >= 18
    (model := nntrain.Model("gesture.safetensors")).load("gesture.state")
    truth = np.loadtxt("wearer.csv", str, delimiter=",", skiprows=1, usecols=3)[::32]
    said = np.unique(truth)[model.predict("wearer.csv").argmax(-1).ravel()]
    assert (said == truth).mean() > 0.9
