"""Types of a user's own."""

import json
import sys
from pathlib import Path

import pytest

import nntrain
from nntrain.config import plugins

pytestmark = pytest.mark.usefixtures("own_registries")

MINE = '''
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from nntrain.extend import *

Path("imported").touch()

@layers.register("times")
@dataclass(frozen=True, kw_only=True)
class Times(Layer):
    """Multiplies by a constant."""

    factor: Positive = 1.0
    """The constant."""

    def lower(self, scope, x):
        return x * self.factor

@optimizers.register("sign")
@dataclass(frozen=True, kw_only=True)
class Sign(Optimizer):
    def calls(self, w, g, scratch, *, rate):
        yield partial(np.sign, g, scratch)
        yield partial(np.multiply, scratch, rate, scratch)
        yield partial(np.subtract, w, scratch, w)

@schedulers.register("inverse")
@dataclass(frozen=True, kw_only=True)
class Inverse(Scheduler):
    learning_rate: Positive

    def __call__(self, step):
        return self.learning_rate / (step + 1)

@sources.register("ones")
@dataclass(frozen=True, kw_only=True)
class Ones(Source):
    def load(self):
        return np.ones((1, 1)), np.ones((1, 1))
'''
TIMES = ("zeros", "zeros\n[twice]\ntype = times\nfactor = 2")
NAMED = ("loss = mse", "loss = mse\nplugins = mine.py")


@pytest.fixture(autouse=True)
def mine(working_directory):
    Path("mine.py").write_text(MINE, encoding="utf-8")


@pytest.mark.parametrize("name", ["mine.py", "mine"])
def test_all_four_kinds_train_and_save(name, cli, line):
    line(TIMES, ("sgd", "sign"), ("constant", "inverse"), ("file\npath = rows.dat", "ones"))
    _, out, _ = cli(
        f"train line.ini --plugin {name} --set Model.epochs=2 --json --save a.safetensors"
    )
    assert [json.loads(each)["learning_rate"] for each in out.splitlines()] == [0.1, 0.05]
    assert nntrain.Model("a.safetensors").predict([1]).item() == pytest.approx(2 * 0.15)


def test_they_are_validated_and_described_like_ours(cli, line):
    status, _, err = cli(f"check {line(TIMES)} --plugin mine.py --set twice.factor=0")
    assert (status, err) == (2, "--set: [twice] factor must be above 0, got '0'\n")
    assert "Multiplies by a constant." in cli("describe --plugin mine.py").out
    assert "factor = 1.0\n      The constant." in cli("describe times --plugin mine.py").out


def test_a_file_imports_code_only_when_that_is_allowed(cli, line):
    status, _, err = cli(f"check {line(TIMES, NAMED)}")
    assert status == 2
    assert "line.ini:5: [Model] plugins = mine.py" in err
    assert "--allow-plugins" in err
    with pytest.raises(nntrain.ConfigError, match="allow_plugins=True"):
        nntrain.Model("line.ini").compile()
    assert not Path("imported").exists()
    assert cli("check line.ini --allow-plugins").status == 0


def test_a_caller_can_allow_it(line):
    nntrain.Model(line(TIMES, NAMED), allow_plugins=True).compile()
    assert Path("imported").exists()


def test_a_model_file_names_its_plug_in_from_anywhere(cli, line, monkeypatch):
    assert cli(f"train {line(TIMES, NAMED)} --allow-plugins --save out/a.safetensors").status == 0
    monkeypatch.delitem(nntrain.layers.layers._classes, "times")
    for name in [name for name in sys.modules if name.startswith("mine_")]:
        del sys.modules[name]
    monkeypatch.chdir("out")
    assert "--allow-plugins" in cli("check a.safetensors").err
    assert cli("check a.safetensors --allow-plugins").status == 0


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("gone.py", "", "No such file"),
        ("gone.module", "", "install it"),
        ("a/b", "", "a .py file or the name of a module"),
        ("bad.py", "\n1 / 0", "bad.py:2: ZeroDivisionError"),
        ("bad.py", MINE.replace("factor: Positive", "factor: dict"), "cannot have the type"),
        ("bad.py", "def", "bad.py, line 1"),
        ("bad.py", MINE.replace('"times"', '"dropout"'), "'dropout' exists"),
        ("bad.py", MINE.replace("@dataclass(frozen=True, kw_only=True)", ""), "@dataclass"),
    ],
)
def test_a_faulty_plug_in_is_named(name, code, message, cli):
    Path("bad.py").write_text(code, encoding="utf-8")
    status, _, err = cli(f"describe --plugin {name}")
    assert status == 2
    assert message in err


def test_installed_plug_ins_are_searched_only_for_an_unknown_type(cli, line, monkeypatch):
    folder = Path("mine-1.0.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text("[nntrain.plugins]\nbroken = gone\nmine = mine\n")
    monkeypatch.syspath_prepend(Path.cwd())
    plugins.load_installed.cache_clear()
    assert cli(f"check {line()}").status == 0
    assert not Path("imported").exists()
    status, _, err = cli(f"check {line(TIMES)}")
    del sys.modules["mine"]
    assert status == 0
    assert "the installed plug-in 'broken' is broken" in err
