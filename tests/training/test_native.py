"""The native back end with the rest of the product. One small model keeps the compiling short."""

import json
import multiprocessing
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import nntrain
from nntrain.api.model import learner_of
from nntrain.backends.c import toolchain
from nntrain.compiler import Target
from nntrain.layers import layers
from nntrain.layers.base import Pointwise
from nntrain.optim import Optimizer, optimizers
from nntrain.training import Engine, hints

MODEL = """\
[Model]
epochs = 2 | batch_size = 8 | loss = cross
[Optimizer]
type = sgd | learning_rate = 0.1
[train_set]
type = npz | path = data.npz | shuffle = true
[x]
type = input | input_shape = 6
[out]
type = fully_connected | unit = 3 | activation = softmax
"""
TRAIN, NATIVE = "train model.ini", "--set Model.backend=native"


@pytest.fixture(autouse=True)
def files(samples, request):
    if request.config.getoption("--native"):
        pytest.skip("these tests choose the back end themselves")
    Path("model.ini").write_text(MODEL)
    np.savez("data.npz", x=samples[0], y=samples[1])


def compiled(backend, text=MODEL):
    model = nntrain.Model(text.encode())
    model.compile(backend=backend)
    return model


def test_a_run_repeats_bit_for_bit_and_agrees_with_numpy(cli, same):
    for name, options in {"a": NATIVE, "b": NATIVE, "numpy": ""}.items():
        assert cli(f"{TRAIN} {options} --save {name}.safetensors").status == 0
    same(load_file("a.safetensors"), load_file("b.safetensors"))
    same(load_file("a.safetensors"), load_file("numpy.safetensors"), 1e-6)


@pytest.mark.parametrize(("first", "then"), [(NATIVE, ""), ("", NATIVE)])
def test_a_checkpoint_resumes_on_the_other_back_end(cli, same, first, then):
    line = f"{TRAIN} --resume --set Model.checkpoint=run.safetensors"
    assert cli(f"{line} {first} --set Model.epochs=1 --no-save").status == 0
    status, _, err = cli(f"{line} {then} --save resumed.safetensors")
    assert status == 0 and "on another back end" in err and "epoch 2" in err
    assert cli(f"{TRAIN} --save whole.safetensors").status == 0
    same(load_file("resumed.safetensors"), load_file("whole.safetensors"), 1e-6)


@pytest.mark.parametrize("name", ["saved.safetensors", "saved.ini"])
def test_a_saved_model_does_not_hold_the_back_end(name):
    compiled("native").save(name)
    assert b"backend" not in Path(name).read_bytes()


def test_the_back_end_can_change_between_runs(same):
    changing, steady = compiled("numpy"), compiled("numpy")
    for backend in ("numpy", "native", "numpy"):
        changing.set_property(backend=backend)
        for model in (changing, steady):
            model.run()
        assert type(learner_of(changing).engine.backend).__name__.lower() == f"{backend}backend"
    same(changing.weights(), steady.weights(), 1e-6)


@pytest.mark.parametrize("index", [-1, 5, np.nan, 1e30])
def test_a_bad_index_raises_the_same_error_and_the_model_goes_on(index):
    text = "[x]\ntype = input | input_shape = 2\n[e]\ntype = embedding | in_dim = 5 | out_dim = 2"
    errors, results = [], []
    for model in (compiled(backend, f"[Model]\n{text}") for backend in ("numpy", "native")):
        with pytest.raises(nntrain.DataError) as caught:
            learner_of(model).engine.predict([np.float32([[[[1, index]]]])])
        errors.append(str(caught.value))
        results.append(model.predict([[1, 4]]))
    assert errors[0] == errors[1] and "takes 0 to 4" in errors[0]
    np.testing.assert_array_equal(*results)


def test_the_floating_point_mode_is_put_back():
    compiled("native").run()
    assert (np.float32([1e-38]) / 4).view(np.int32)[0] > 0


def test_no_text_of_the_user_reaches_the_source(monkeypatch):
    sources, compile_c = [], toolchain.compile_c
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    monkeypatch.setattr(
        toolchain, "compile_c", lambda *args: sources.append(args[0]) or compile_c(*args)
    )
    Path("data.npz").rename("zebra.npz")
    text = MODEL.replace("[x]", "[zebra]").replace("[out]", "[zebra_2]").replace("data.", "zebra.")
    compiled("native", text).run()
    assert len(sources) > 1 and not any("zebra" in source for source in sources)
    sources.clear()
    compiled("native", text.replace("[zebra_2]", "[other]")).run()
    assert not sources


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_start_anew_after_a_fork_and_after_closing(samples):
    engine = Engine(learner_of(compiled("native")).network, target=Target(8, 3, eager=True))
    inputs = [samples[0].reshape(-1, 1, 1, 6)]
    expected = engine.predict(inputs)

    def check():
        np.testing.assert_array_equal(engine.predict(inputs), expected)
        engine.backend.close()

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    check()
    check()


@pytest.mark.filterwarnings("error")
def test_what_has_no_c_form_runs_in_numpy_and_the_profile_says_so(cli, same, monkeypatch):
    for registry in (layers, optimizers):
        monkeypatch.setattr(registry, "_classes", dict(registry))

    @layers.register("bend")
    @dataclass(frozen=True, kw_only=True)
    class Bend(Pointwise):
        def lower(self, scope, x):
            return x + (1 / (x * 1e3).map(np.cosh)).map(np.arctan)  # It overflows, harmlessly.

    @optimizers.register("by_calls")
    @dataclass(frozen=True, kw_only=True)
    class ByCalls(Optimizer):
        def calls(self, w, g, scratch, **named):
            yield lambda: np.subtract(w, 0.1 * g, w)

    text = MODEL.replace("[out]", "[bent]\ntype = bend\n[out]").replace("sgd", "by_calls")
    Path("model.ini").write_text(text)
    ours, theirs = compiled("native", text), compiled("numpy", text)
    for model in (ours, theirs):
        model.run()
    same(ours.weights(), theirs.weights(), 1e-6)
    line = "profile model.ini --seconds=0"
    assert "NumPy ran parts of: bent, the optimizer" in cli(f"{line} {NATIVE}").out
    assert "NumPy" not in cli(line).out
    rows = json.loads(cli(f"{line} {NATIVE} --json").out)["layers"]
    assert [row["name"] for row in rows if row["forward_seconds"]] == ["bent", "out"]


def test_a_long_run_mentions_the_native_back_end_once_unless_one_was_stated(cli, monkeypatch):
    def mentions(options=""):
        return cli(f"{TRAIN} --no-save {options}").err.count("backend = native")

    hints.mention_native.cache_clear()
    assert mentions() == 0
    monkeypatch.setattr(hints, "LONG_SECONDS", 0)
    assert [mentions("--set Model.backend=numpy"), mentions(), mentions()] == [0, 1, 0]
