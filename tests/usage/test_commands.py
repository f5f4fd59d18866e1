"""The command line on a model of one weight, where every number is known."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nntrain

from support import ROOT


def weight(path, ini=None):
    model = nntrain.Model(ini or path)
    if ini:
        model.compile()
        model.load(path)
    return model.predict([1]).item()


def records(out):
    return [json.loads(line) for line in out.splitlines()]


def test_train_prints_a_plain_line_an_epoch_and_keeps_each_run(cli, line):
    status, out, err = cli(f"train {line()} --set Model.epochs=2")
    assert status == 0
    assert [text.split()[:4] for text in out.splitlines()] == [
        ["epoch", "1/2", "loss", "1"],
        ["epoch", "2/2", "loss", "0.64"],
    ]
    assert "\x1b" not in out + err
    assert str(Path("runs/line-1")) in err
    assert cli("train line.ini").status == 0
    assert [weight("runs/line-1"), weight("runs/line-2")] == pytest.approx([0.36, 0.2])


def test_train_json(cli, line):
    sets = [
        f"--set {role}.{key}"
        for role in ("valid_set", "test_set")
        for key in ("type=file", "path=rows.dat")
    ]
    status, out, _ = cli(f"train {line()} --json --no-save {' '.join(sets)}")
    epoch, test = records(out)
    assert status == 0
    assert epoch.pop("seconds") > 0
    assert epoch == pytest.approx({"epoch": 1, "loss": 1, "learning_rate": 0.1, "valid_loss": 0.64})
    assert test == pytest.approx({"test_loss": 0.64})


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("--no-save", []),
        ("--no-save --set Model.save_path=w.bin", []),
        ("--save a.bin --save b.safetensors", ["a.bin", "b.safetensors"]),
        ("--set Model.save_path=w.bin", ["w.bin"]),
        ("--output here", ["here"]),
    ],
)
def test_train_keeps_what_it_is_told_to(options, kept, cli, line):
    assert cli(f"train {line()} {options}").status == 0
    assert {path.name for path in Path().iterdir()} == {"line.ini", "rows.dat", *kept}
    assert [weight(path, "line.ini") for path in kept] == pytest.approx([0.2] * len(kept))


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("train line.ini --set epochs=2", "SECTION.KEY=VALUE"),
        ("train line.ini --set ouy.unit=2", "did you mean 'out'?"),
        ("train line.ini --set out.units=2", "--set: [out] fully_connected has no property"),
        ("train line.ini --profile big", "no key belongs to the profile"),
        ("train line.ini --save a.txt", "a.txt"),
        ("train line.ini --save rows.dat/a.bin", "cannot write"),
        ("train line.ini --no-save --save a.bin", "leave one out"),
        ("train line.ini --load gone.bin", "gone.bin: cannot read it"),
        ("train gone.ini", "gone.ini: cannot read it"),
        ("train .", "folder"),
        ("train rows.dat", "rows.dat"),
        ("train", "MODEL"),
        ("trian line.ini", "train"),
        ("predict line.ini rows.dat", "untrained"),
    ],
)
def test_bad_arguments_end_before_any_work(arguments, advice, cli, line):
    line()
    status, out, err = cli(arguments)
    assert (status, out) == (2, "")
    assert advice in err
    assert {path.name for path in Path().iterdir()} == {"line.ini", "rows.dat"}


def test_a_loss_that_diverges_fails_the_run_and_says_what_to_try(cli, line):
    status, _, err = cli(f"train {line(('0.1', '1e10'), ('epochs = 1', 'epochs = 9'))} --no-save")
    assert status == 1
    assert all(text in err for text in ("the loss became", "epoch 3", "learning rate"))


def test_an_interrupt_gives_130(cli, line, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("nntrain.files.read_model", interrupt)
    assert cli(f"train {line()}") == (130, "", "interrupted\n")


def test_the_process_ends_with_the_status_and_no_traceback(line):
    path = Path(line(("unit", "units"))).resolve()
    command = [sys.executable, "-m", "nntrain", "check", path]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)


@pytest.mark.parametrize(
    "command", [path.stem.replace("_", "-") for path in ROOT.glob("nntrain/cli/commands/[a-z]*.py")]
)
def test_help_has_an_example(command, cli):
    status, out, _ = cli(f"{command} --help")
    assert status == 0
    assert out.count(f"nntrain {command}") >= 2


def test_a_profile_picks_its_entries(cli, line):
    line(("epochs = 1", "epochs = 1\nepochs[long] = 3"))
    assert len(records(cli("train line.ini --json --no-save --profile long").out)) == 3


def test_eval_and_convert_warn_of_untrained_weights(cli, line):
    for command in (f"eval {line()}", "convert line.ini a.bin"):
        status, _, err = cli(command)
        assert status == 0
        assert "warning: the weights are untrained" in err


@pytest.mark.parametrize("batch", [1, 2, 4, 5, 8])
def test_eval_weighs_all_samples_alike(batch, cli, line):
    line(rows=[(1, 0)] * 4 + [(1, 10)])
    (figures,) = records(cli(f"eval line.ini --json --set Model.batch_size={batch}").out)
    assert figures["loss"] == pytest.approx(20)


def test_a_last_batch_of_one_sample_leaves_batch_normalization_finite(cli, line):
    norm = ("[out]", "[norm]\ntype = batch_normalization\n[out]")
    line(norm, ("batch_size = 1", "batch_size = 4"), rows=[(n, n) for n in range(1, 6)])
    assert cli("train line.ini --save a.safetensors").status == 0
    weights = nntrain.Model("a.safetensors").weights()
    assert len(weights) == 5
    assert all(np.isfinite(array).all() for array in weights.values())


def test_a_later_activation_leaves_the_output_that_a_gradient_needs(cli, line):
    tail = "zeros\nactivation = tanh\n[squash]\ntype = activation\nactivation = sigmoid"
    _, out, _ = cli(f"train {line(('zeros', tail), rows=[(1, 0)])} --json --save a.bin")
    assert records(out)[0]["loss"] == pytest.approx(0.25)
    assert np.fromfile("a.bin", "<f4")[0] == pytest.approx(-0.025)


def test_load_takes_the_weights_but_not_the_counters(cli, line):
    line(("constant", "exponential\ndecay_rate = 0.5\ndecay_steps = 1"))
    first = records(cli("train line.ini --set Model.epochs=3 --save a.bin --json").out)
    second = records(cli("train line.ini --load a.bin --set Model.epochs=2 --json").out)
    assert [each["learning_rate"] for each in second] == pytest.approx([0.1, 0.05])
    assert second[0]["loss"] < first[-1]["loss"]


@pytest.mark.parametrize(
    ("scheduler", "rates"),
    [
        ("constant\nlearning_rate = 0.1\nwarmup_steps = 4", [0.025, 0.05, 0.075, 0.1, 0.1]),
        (
            "one_cycle\nmax_learning_rate = 0.1\npct_start = 0.6\ndiv_factor = 10",
            [0.01, 0.055, 0.1, 0.0500005, 1e-6],
        ),
        (
            "reduce_on_plateau\nlearning_rate = 0.1\npatience = 1\nthreshold = 0.99",
            [0.1, 0.1, 0.1, 0.01, 0.01],
        ),
    ],
)
def test_schedules_know_the_run(scheduler, rates, cli, line):
    line(("constant\nlearning_rate = 0.1", scheduler), ("epochs = 1", "epochs = 5"))
    epochs = records(cli("train line.ini --json --no-save").out)
    assert [each["learning_rate"] for each in epochs] == pytest.approx(rates)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig").replace(b"\n", b"\r\n"),
        lambda text: text.replace("\n", "  # café\n").encode("cp1252"),
        lambda text: text.upper().replace("ROWS.DAT", ".\\rows.dat").encode(),
        lambda text: text.replace(" = ", "\t=\xa0").replace("\n", " \n  ").encode(),
        lambda text: text.replace("rows.dat", '"rows.dat" ; the data').rstrip().encode(),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(save, cli, line):
    path = Path(line())
    path.write_bytes(save(path.read_text()))
    assert cli("train line.ini --save a.safetensors").status == 0
    assert weight("a.safetensors") == pytest.approx(0.2)


@pytest.mark.parametrize(("encoding", "place"), [("utf-16", ""), ("cp1252", ":15")])
def test_a_value_in_another_encoding_is_refused(encoding, place, cli, line):
    path = Path(line())
    path.write_bytes(path.read_text().replace("rows.dat", '"#é.dat"').encode(encoding))
    status, _, err = cli("check line.ini")
    assert (status, err) == (
        2,
        f"line.ini{place}: this is not UTF-8 text; save the file as UTF-8\n",
    )
