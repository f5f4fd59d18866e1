import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, thorough

optuna = pytest.importorskip("optuna")

from nntrain.training.sweep.search import Search  # noqa: E402
from nntrain.training.sweep.space import Space  # noqa: E402

RATE = "optimizer.learning_rate"

# A layer that writes down each trial that reaches it, and holds or ends the process on request.
PLUGIN = """
import multiprocessing, os, time
from dataclasses import dataclass
from pathlib import Path
from nntrain.layers import Layer, layers

@layers.register("spy")
@dataclass(frozen=True, kw_only=True)
class Spy(Layer):
    mark: str = ""

    def lower(self, scope, x):
        if scope.training and multiprocessing.parent_process():
            with open("begun.txt", "a") as file:
                print(self.mark, file=file)
            while Path(f"hold-{self.mark}").exists():
                time.sleep(0.02)
            if self.mark == "crash":
                os._exit(9)
        return x
"""


@pytest.fixture
def spied(small):
    Path("spy.py").write_text(PLUGIN)
    small.write_text(small.read_text().replace("[out]", "[spy]\ntype = spy\n[out]"))
    return [sys.executable, "-m", "nntrain", "sweep", small, "--plugin=spy.py", "--json"]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


@thorough
def test_a_killed_sweep_repeats_nothing_and_its_best_ini_gives_its_score(spied, cli):
    command = [*spied, "--vary=spy.mark=a,b,c", "--vary=hidden.unit=4,9", "--workers=2"]
    Path("hold-c").touch()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        try:
            assert any(line.startswith("trial 4/6") for line in first.stderr)
            assert "another sweep" in subprocess.run(command, capture_output=True, text=True).stderr
        finally:
            first.kill()
        first.stderr.read()  # It ends only when the workers, which share it, have gone too.
    Path("hold-c").unlink()
    Path("begun.txt").unlink()

    second = subprocess.run(command, capture_output=True, text=True, check=True)
    assert set(Path("begun.txt").read_text().split()) == {"c"}
    trials = objects(second.stdout)
    tried = sorted(tuple(trial["settings"].values()) for trial in trials)
    assert tried == [(mark, unit) for mark in "abc" for unit in "49"]
    assert [trial["score"] for trial in trials] == sorted(trial["score"] for trial in trials)

    again = [*spied[:3], *shlex.split(second.stderr.rpartition("with: nntrain")[2])]
    again += ["--plugin=spy.py", "--no-save", "--json"]
    assert objects(subprocess.check_output(again))[-1]["valid_loss"] == trials[0]["score"]


def test_a_trial_that_diverges_or_crashes_fails_alone(spied):
    command = [*spied, "--vary=spy.mark=crash,fine", f"--vary={RATE}=1e38,0.01"]
    trials = objects(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    assert [trial["state"] for trial in trials] == ["complete", "failed", "failed", "failed"]
    assert "status 9" in trials[1]["error"]
    assert "learning rate" in trials[3]["error"]


def test_pruning_from_given_weights_by_accuracy(cli, small):
    cli("train", small, "--save=start.safetensors", "--set=Model.epochs=1")
    command = ["sweep", "start.safetensors", f"--vary={RATE}=0.03,0.04,0.05,0.06,0.07,0"]
    command += ["--prune", "--monitor=valid_accuracy", "--output=a?b%20", "--set=Model.epochs=6"]
    output = cli(*command, "--set=Model.save_path=never.bin", "--json")
    best, *_, last = trials = objects(output.out)
    assert best["score"] == max(trial["score"] for trial in trials)
    assert (last["state"], last["epochs"], last["settings"]) == ("pruned", 2, {RATE: "0"})
    assert not Path("never.bin").exists()
    again = shlex.split(output.err.rpartition("with: nntrain")[2])
    assert objects(cli(*again, "--no-save", "--json").out)[-1]["valid_accuracy"] == best["score"]

    assert cli(*command).out.splitlines()[-1].split()[:3:2] == ["pruned", "0"]
    assert "in the model" in cli(*command, "--set=hidden.activation=tanh", status=2).err
    Path("a?b%20/study.db").write_text("no database")
    assert "study.db: cannot use it" in cli(*command, status=2).err


def searched(kind, varied, stretches, score=lambda params: 0):
    """The trials of a sweep that is started anew for each stretch."""
    space, study = Space.parse(varied), optuna.create_study()
    for count in stretches:
        search = Search(kind, space, study, seed=0)
        for _ in range(count):
            if params := search.propose([]):
                given = {"params": params, "distributions": dict(space.distributions)}
                if (value := score(params)) is None:
                    given["state"] = optuna.trial.TrialState.FAIL
                study.add_trial(optuna.trial.create_trial(value=value, **given))
    return [trial.params for trial in study.trials]


@pytest.mark.parametrize("kind", ["grid", "random", "guided"])
def test_a_restart_goes_the_same_way_and_no_trial_comes_twice(kind):
    varied = ["a.b=x,y,z", "a.c=0..0.45:0.1"]
    whole = searched(kind, varied, [20])
    assert len({Space.parse(varied).assignments(params) for params in whole}) == len(whole) == 15
    assert searched(kind, varied, [3, 9, 8]) == whole


def test_guided_search_shies_from_failures():
    trials = searched(
        "guided", ["a.x=0..1.0"], [50], lambda p: p["a.x"] if p["a.x"] < 0.5 else None
    )
    assert sum(params["a.x"] >= 0.5 for params in trials[20:]) < 8  # Chance would give 15.


def test_guided_search_closes_in():
    def distance(params):
        return abs(params["a.x"] - 0.3)

    guided, random = (
        searched(kind, ["a.x=-5..5.0"], [60], distance) for kind in ("guided", "random")
    )
    assert sum(map(distance, guided[30:])) < sum(map(distance, random[30:])) / 2


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        (" A.b = 1, 2 ,1", ["1", "2"]),
        ("a.b=3,3|5,5", ["3,3", "5,5"]),
        ("a.b=../x.csv,../y.csv", ["../x.csv", "../y.csv"]),
        ("a.b=1..3", ["1", "2", "3"]),
        ("a.b=16 .. 50:16", ["16", "32", "48"]),
        ("a.b=0..0.3:0.1", ["0", "0.1", "0.2", "0.3"]),
    ],
)
def test_values(typed, values):
    space = Space.parse([typed])
    assert [space.assignments(params) for params in space.grid()] == [(f"a.b={v}",) for v in values]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--vary unit=1,2", "expected SECTION.KEY=VALUES"),
        ("--vary hiden.unit=1,2", "did you mean 'hidden'"),
        ("--vary hidden.units=1,2", "did you mean 'unit'"),
        ("--vary hidden.unit=0..4", "at least 1"),
        ("--vary hidden.unit=4..1", "from a lower number"),
        ("--vary hidden.unit=1..4:lin", "a range is"),
        ("--vary hidden.unit=1,,2", "a value is missing"),
        ("--vary hidden.unit=1 --vary Hidden.Unit=2", "twice"),
        (f"--vary {RATE}=0..1:log", "above 0"),
        (f"--vary {RATE}=0.1..1 --search grid", "a grid needs"),
        ("--vary hidden.unit=1 --workers 0", "at least 1"),
        ("--vary hidden.unit=1 --monitor test_loss", "does not measure"),
        ("--vary hidden.unit=1 --set train_set.validation_split=0", "validation_split=0.2"),
    ],
)
def test_bad_input_is_refused_before_any_trial(cli, small, arguments, message):
    assert message in cli("sweep", small, *arguments.split(), status=2).err
    assert not Path("runs").exists()
