import json
import re
import shlex
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import nntrain
from nntrain.report import page


@pytest.fixture
def no_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)


def weights(path):
    return {name: x.tobytes() for name, x in nntrain.Model(path).weights().items()}


def compiled(path, *overrides):
    model = nntrain.Model(path, overrides=overrides)
    model.compile()
    return model


def log(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def test_the_folder_keeps_the_run(cli, small, no_matplotlib):
    output = cli("train", small, "--json", "--set=Model.seed=7", "--set=out.unit=auto")
    assert "warning" not in output.err
    report = Path("runs/small-1/report.html").read_text(encoding="utf-8")
    assert "needs nntrain's extra <code>plot</code>" in report and 'class="matrix"' in report
    assert Path("runs/small-1/metrics.jsonl").read_text() == output.out
    facts = json.loads(Path("runs/small-1/run.json").read_text())
    assert (facts["format"], facts["seed"], facts["versions"]["numpy"]) == (1, 7, np.__version__)
    assert facts["data"]["valid"]["samples"] == "40"
    assert "unit = 3" in Path("runs/small-1/model.ini").read_text()
    small.unlink()
    assert len(cli("predict", "runs/small-1", "flowers.csv").out.splitlines()) == 161


@pytest.mark.parametrize(
    "start",
    [
        ["small.ini"],
        ["before.safetensors"],
        ["small.ini", "--load=before.safetensors"],
        ["small.ini", "--load=before.bin", "--set=Model.continue_train=1", "--set=Model.epochs=6"],
    ],
)
def test_the_folder_repeats_the_run(cli, small, no_matplotlib, start, monkeypatch):
    cli("train", small, "--save=before.safetensors", "--save=before.bin")
    cli("train", *start, "--output=first", "--set=Model.seed=3", "--set=Model.save_path=kept.bin")
    for name in (small, "before.safetensors", "before.bin", "kept.bin"):
        Path(name).unlink()
    Path("first").rename("moved")
    monkeypatch.chdir("moved")
    cli(*shlex.split(json.loads(Path("run.json").read_text())["repeat"])[1:], "--output=again")
    assert weights("again") == weights(".")
    assert not Path("../kept.bin").exists()


def test_python_leaves_the_folder_that_the_command_leaves(cli, small):
    def timeless(folder):
        facts = json.loads(Path(folder, "run.json").read_text())
        checkpoint = load_file(f"{folder}/checkpoint.safetensors")
        return (
            sorted(path.name for path in Path(folder).iterdir()),
            [Path(folder, name).read_bytes() for name in ("model.safetensors", "model.ini")],
            {name: array.tobytes() for name, array in checkpoint.items()},
            [record | {"seconds": 0} for record in log(folder)],
            facts | {"started": 0, "finished": 0},
            re.sub(r"\d{4}-\d\d-\d\dT[\d:+-]+", "", Path(folder, "report.html").read_text("utf-8")),
        )

    cli("train", small, "--output=command/run")
    compiled(small).run(output="python/run")
    assert timeless("python/run") == timeless("command/run")


def test_python_resumes_in_the_newest_folder_and_saves(small, no_matplotlib):
    compiled(small).run(output=True, epochs=2)
    history = compiled(small).run(output=True, resume=True, save="m.safetensors")
    assert [path.name for path in Path("runs").iterdir()] == ["small-1"]
    assert history.loss == compiled(small).run().loss
    assert weights("m.safetensors") == weights("runs/small-1")


def test_the_folder_repeats_a_model_s_second_run(cli, small, no_matplotlib, monkeypatch):
    model = compiled(small, "train_set.shuffle=true")
    model.run()
    model.run(output="second")
    monkeypatch.chdir("second")
    cli(*shlex.split(json.loads(Path("run.json").read_text())["repeat"])[1:], "--output=again")
    assert weights("again") == weights(".")


@pytest.mark.filterwarnings("error")
def test_data_from_python_gets_a_report(small, no_matplotlib, rng):
    x, y = rng.standard_normal((40, 4)), np.arange(40) % 3
    for index, data in enumerate([(x, y), lambda: zip(x, y)]):
        model = compiled(small)
        model.set_dataset(data)
        model.run(output=f"run{index}")
        assert "The worst mistakes" in Path(f"run{index}/report.html").read_text("utf-8")


def test_a_resumed_run_has_one_log(cli, small, no_matplotlib):
    cli("train", small, "--output=whole")
    cli("train", small, "--output=parts", "--set=Model.epochs=2")
    cli("train", small, "--output=parts", "--resume")
    assert [r["loss"] for r in log("parts")] == [r["loss"] for r in log("whole")]
    assert not Path("parts/initial.safetensors").exists()


def test_a_failing_record_never_costs_the_model(cli, small, monkeypatch):
    monkeypatch.setattr(page, "page", lambda *_: 1 / 0)
    Path("run/metrics.jsonl").mkdir(parents=True)
    output = cli("train", small, "--output=run")
    assert "metrics.jsonl is incomplete" in output.err
    assert "the report was skipped" in output.err
    assert cli("predict", "run", "flowers.csv").out


def test_no_save_keeps_and_imports_nothing(cli, small, monkeypatch):
    monkeypatch.setitem(sys.modules, "nntrain.report.record", None)
    cli("train", small, "--no-save", "--set=Model.tensorboard=logs")
    assert sorted(path.name for path in Path().iterdir()) == ["flowers.csv", "small.ini"]


def test_tensorboard(cli, small, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)  # tensorboardX would spend seconds on it.
    Event = pytest.importorskip("tensorboardX.proto.event_pb2").Event
    out = cli("train", small, "--save=m.bin", "--json", "--set=Model.tensorboard=logs").out
    (path,) = Path("logs").iterdir()
    content, events = path.read_bytes(), []
    while content:  # A record is its length, a checksum, the event and a checksum.
        (size,) = struct.unpack_from("<Q", content)
        events.append(Event.FromString(content[12 : 12 + size]))
        content = content[16 + size :]
    found = {
        e.step: v.simple_value for e in events for v in e.summary.value if v.tag == "loss/valid"
    }
    records = map(json.loads, out.splitlines())
    assert found == pytest.approx({record["epoch"]: record["valid_loss"] for record in records})
