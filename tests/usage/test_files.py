"""Saving and loading: round trips, files that do not fit, and files that are broken."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.api.model import learner_of
from nntrain.config import read_ini

from support import ROOT, SHARED, needs_shared

ADAM = ("type = sgd", "type = adam")
NO_OPTIMIZER = (
    "[Optimizer]\ntype = sgd\n\n[LearningRateScheduler]\ntype = constant\nlearning_rate = 0.1\n",
    "",
)


def compiled(path, *overrides):
    model = nntrain.Model(path, overrides=overrides)
    model.compile()
    return model


def saved(path):
    return {s.name: {key: e.value for key, e in s.entries.items()} for s in read_ini(Path(path))}


@pytest.mark.parametrize(
    ("name", "texts"),
    [("a.bin", ["3 weights", "2 weights"]), ("a.safetensors", ["out", "1:3", "1:2"])],
)
def test_weights_that_do_not_fit_are_refused_and_change_nothing(name, texts, cli, line):
    compiled(line(), "out.unit=3").save(name)
    status, _, err = cli(f"train line.ini --set out.unit=2 --load {name}")
    assert status == 2
    assert [text for text in [name, *texts] if text not in err] == []
    model = compiled("line.ini", "out.unit=2", "out.weight_initializer=ones")
    with pytest.raises(nntrain.FormatError):
        model.load(name)
    assert model.predict([1]).ravel().tolist() == [1, 1]


def test_counters_and_weights_are_not_taken_for_each_other(line):
    trained = compiled(line())
    trained.run()
    trained.save("one.bin")
    np.array([1, 2, 3], "<f4").tofile("three.bin")
    assert Path("one.bin").stat().st_size == Path("three.bin").stat().st_size
    for units, name in ((3, "one.bin"), (1, "three.bin")):
        with pytest.raises(nntrain.FormatError, match=f"{4 - units} weights"):
            compiled("line.ini", f"out.unit={units}").load(name)


@pytest.mark.parametrize("edits", [[NO_OPTIMIZER], []], ids=["no optimizer", "sgd"])
def test_the_state_of_another_optimizer_is_ignored(edits, line):
    trained = compiled(line(ADAM))
    trained.run()
    trained.save("a.bin")
    assert Path("a.bin").read_bytes()[4:8] == b"adam"
    other = compiled(line(*edits))
    other.load("a.bin")
    assert other.predict([1]) == trained.predict([1]) != 0


def test_a_bin_file_continues_a_run(line):
    whole, first, second = (compiled(line(ADAM)) for _ in range(3))
    whole.run("epochs=4")
    first.run("epochs=2")
    first.save("a.bin")
    second.load("a.bin")
    assert second.run("epochs=4 | continue_train=true").epoch == [3, 4]
    assert second.predict([1]) == pytest.approx(whole.predict([1]), rel=1e-6)


def test_a_bin_file_serves_the_same_layers_with_lora(line):
    base = compiled(line(ADAM), "out.unit=4")
    base.set_dataset(([[1]], [[1, 2, 3, 4]]))
    base.run()
    base.save("a.bin")
    adapted = compiled("line.ini", "out.unit=4", "out.lora_rank=2")
    adapted.load("a.bin")
    np.testing.assert_equal(adapted.predict([1]), base.predict([1]))


def test_half_precision_weights_take_two_bytes_as_in_nntrainer(line):
    half = compiled(line(("zeros", "ones")), "Model.model_tensor_type=FP16-FP16")
    half.save("half.bin")
    assert Path("half.bin").read_bytes() == np.float16(1).tobytes() + bytes(8)
    np.array([3], "<f4").tofile("single.bin")
    for name, value in (("single.bin", 3), ("half.bin", 1)):
        half.load(name)
        assert half.predict([1]).item() == value


def test_a_corrupt_model_file_is_refused_or_read_correctly(line, rng):
    model = compiled(line(("zeros", "ones")))
    model.save("good.safetensors")
    good, refused = Path("good.safetensors").read_bytes(), 0
    broken = [good[:size] for size in range(0, len(good), 37)] + [good + b"x"]
    for place in [*range(12), *rng.integers(len(good), size=120), len(good) - 1]:
        broken.append(
            good[:place] + bytes([good[place] ^ 1 << rng.integers(8)]) + good[place + 1 :]
        )
    for content in broken:
        Path("bad.safetensors").write_bytes(content)
        try:
            assert nntrain.Model("bad.safetensors").predict([1]).item() == 1
        except nntrain.Error as error:
            assert str(error).startswith("bad.safetensors")
            refused += 1
    assert refused > 0.9 * len(broken)


@pytest.mark.parametrize("content", [b"", b"abc", np.float32("nan").tobytes(), bytes(5000)])
def test_a_broken_bin_file_is_refused(content, line):
    Path("a.bin").write_bytes(content)
    with pytest.raises(nntrain.FormatError, match=r"^a\.bin: "):
        compiled(line()).load("a.bin")


@pytest.mark.parametrize("name", ["a.bin", "a.safetensors", "a.ini"])
def test_a_save_that_fails_leaves_the_old_file(name, line, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    Path(name).write_text("old")
    model = compiled(line())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(nntrain.FormatError, match="No space left"):
        model.save(name)
    assert Path(name).read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {name, "line.ini", "rows.dat"}


def test_an_ini_file_with_its_bin_is_the_trained_model_wherever_they_move(line):
    model = compiled(line())
    model.run()
    model.save("first/pair.ini", "ini_with_bin")
    Path("first").rename("second")
    again = nntrain.Model()
    again.load("second/pair.ini", "ini_with_bin")
    again.compile()
    assert again.predict([1]).item() == pytest.approx(0.2)


def test_a_saved_ini_file_follows_nntrainers_spelling(cli):
    Path("m.ini").write_text(
        "[Model]\nloss = MSE\nseed = 0\ndrop_last = no\nlabel_layers = b, a\nepochs = 1e1\n"
        "[Optimizer]\ntype = sgd\nmomentum = 0\nlearning_rate = 1e-7\n"
        "[_conv]\ntype = Conv2D\nfilters = 2\nkernel_size = 3\ngroups = 1\ninput_layers = x\n"
        "[x]\ntype = input\ninput_shape = 4:4\n[a:_conv]\ndisable_bias = Yes\n[b:_conv]\n"
    )
    assert "beyond" not in cli("convert m.ini out.ini --format ini_with_bin").err
    conv = {"type": "conv2d", "filters": "2", "kernel_size": "3,3", "input_layers": "x"}
    assert saved("out.ini") == {
        "model": {
            "type": "NeuralNetwork",
            "loss": "mse",
            "epochs": "10",
            "label_layers": "mse1,mse0",
            "save_path": "out.bin",
        },
        "optimizer": {"type": "sgd"},
        "learningratescheduler": {"type": "constant", "learning_rate": "1e-07"},
        "x": {"type": "input", "input_shape": "1:4:4"},
        "a": conv | {"disable_bias": "true"},
        "b": conv,
    }
    assert [each.name for each in compiled("out.ini").outputs] == ["b", "a"]
    err = cli("convert m.ini out.ini --format ini_with_bin --set Optimizer.momentum=0.5").err
    assert "beyond NNTrainer, which does not know: momentum" in err


def check_round_trip(path):
    def meaning(network):
        nodes = [(node.name, node.layer, node.sources) for node in network.layers.values()]
        settings = replace(network.settings, type=None, save_path=None, label_layers=())
        return nodes, settings, network.optimizer, network.scheduler, network.signature

    learner = learner_of(nntrain.Model(path))
    learner.save(Path("saved.ini"), "ini_with_bin")
    assert meaning(learner_of(nntrain.Model("saved.ini")).network) == meaning(learner.network)


def test_the_digits_model_comes_back_from_its_saved_ini():
    check_round_trip(ROOT / "models/digits.ini")


@needs_shared
@pytest.mark.filterwarnings("ignore::nntrain.Notice")
def test_what_nntrainer_has_run_is_saved_in_its_vocabulary_and_comes_back(caplog):
    caplog.set_level("INFO", "nntrain")
    paths = sorted(SHARED.glob("conformance/*/model.ini"))
    for path in paths:
        check_round_trip(path)
    assert paths
    assert "beyond NNTrainer" not in caplog.text
