"""Copies, forks, launchers, broken outputs, other platforms' paths, and work that must not grow."""

import copy
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.backends.numpy import blas
from nntrain.compiler import program
from nntrain.formats import model_file
from nntrain.formats.atomic import replacing
from nntrain.training import checkpoints

from support import ROOT

posix = pytest.mark.skipif(os.name == "nt", reason="it needs a POSIX system")


def python(*arguments, launcher=(), stdout=subprocess.PIPE, **variables):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [*launcher, sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": path} | variables,
        stdout=stdout,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        timeout=120,
    )


def counted(monkeypatch, module, name):
    """Return the list to which each call of a function adds its arguments."""
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


@pytest.fixture
def classifier(cli):
    rows = [f"{n % 7 - 3},{'żółw' if n % 7 > 3 else 'kot'}" for n in range(40)]
    Path("t.csv").write_text("\n".join(["a,label", *rows]), encoding="utf-8")
    assert cli("new t.csv --label label --output t.ini").status == 0
    assert cli("train t.ini --set Model.epochs=2 --output run").status == 0


def test_the_work_on_records_is_linear_in_the_epochs(cli, line, monkeypatch):
    monkeypatch.setattr(checkpoints, "_RECORDS_PER_STEP", 2)
    saves, costs = (counted(monkeypatch, checkpoints, name) for name in ("save_state", "costs"))
    line(("epochs = 1", "epochs = 60\nsave_best_path = best.bin\ncheckpoint = c.safetensors"))
    assert cli("train line.ini --save m.safetensors").status == 0
    written = [len(state.facts["run"]["records"]) for *_, state in saves]
    assert written[-1] == 60
    assert sum(written) <= 3 * 60
    assert len(costs) <= 2 * 60


def test_a_hopeless_budget_is_refused_without_a_search(cli, line, monkeypatch):
    blocks = "".join(f"[d{n}]\ntype = fully_connected | unit = 16\n" for n in range(40))
    line(("[out]", blocks + "[out]"), ("batch_size = 1", "batch_size = 64"))
    plans = counted(monkeypatch, program, "_planned")
    status, _, message = cli("train line.ini --no-save --set Model.memory_budget=1KB")
    assert status == 2 and "by a quick plan" in message
    assert sum(bool(graph.gradients) for graph, *_ in plans) == 2
    least = "".join(re.search(r"at least (\S+) (\w+)", message).groups())
    assert cli(f"train line.ini --no-save --set Model.memory_budget={least}").status == 0


COPIERS = [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_trains_on_to_the_same_bits_and_shares_nothing(line, copier):
    model = nntrain.Model(line(("sgd", "adam"), ("epochs = 1", "epochs = 2\nthreads = 2")))
    model = copier(model)
    model.compile()
    model.run()
    twin, before = copier(model), model.predict([1])
    twin.run(epochs=4, continue_train=True)
    assert model.predict([1]) == before != twin.predict([1])
    model.run(epochs=4, continue_train=True)
    assert model.predict([1]) == twin.predict([1])


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_keeps_its_preprocessing_and_its_data(classifier, copier):
    model = nntrain.Model("run")
    scores = model.evaluate()
    twin = copier(model)
    np.testing.assert_array_equal(twin.predict([[2]]), model.predict([[2]]))
    assert twin.evaluate() == scores


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_does_not_wait_for_the_locks_of_its_parents_threads(line):
    model = nntrain.Model(line(("zeros", "ones")))
    model.compile()
    held, done = threading.Event(), threading.Event()

    def hold():
        with model._state.lock, blas._lock:
            held.set()
            done.wait()

    threading.Thread(target=hold).start()
    held.wait()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(model.predict([7]).item()))
    )
    child.start()
    done.set()
    child.join(60)
    child.kill()
    assert child.exitcode == 7


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
@pytest.mark.parametrize("command", ["--version", "train line.ini --no-save"])
def test_a_full_standard_output_gets_a_message(line, command):
    line()
    with Path("/dev/full").open("w") as full:
        result = python("-m", "nntrain", *command.split(), stdout=full, PYTHONUNBUFFERED="")
    assert result.returncode == 1
    assert result.stderr == "input or output failed: No space left on device\n"


@pytest.mark.parametrize(
    ("command", "shown"), [("predict run t.csv", "żółw"), ("check żółw.ini", "\\u017c")]
)
def test_what_a_code_page_lacks_is_utf8_in_data_and_escaped_in_text(classifier, command, shown):
    Path("t.ini").rename("żółw.ini")
    result = python("-m", "nntrain", *command.split(), PYTHONIOENCODING="cp1252")
    assert result.returncode == 0
    assert shown in result.stdout


def test_ctrl_c_while_starting_has_no_traceback():
    code = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
runpy.run_module("nntrain", run_name="__main__")
"""
    result = python("-c", code, "--version")
    assert (result.returncode, result.stderr) == (130, "interrupted\n")


@posix
@pytest.mark.parametrize(
    ("ranks", "command", "shown"),
    [(0, "summary", "out"), (0, "train --no-save", "1/1"), (2, "train --no-save", "1/1")],
)
def test_a_shell_inside_a_slurm_step_is_one_process(line, ranks, command, shown):
    line(("batch_size = 1", "batch_size = 2"), rows=[(1, 1)] * 2)
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks)] if ranks else []
    arguments = "-m", "nntrain", *command.split(), "line.ini"
    result = python(*arguments, launcher=launcher, SLURM_STEP_NUM_TASKS="4", SLURM_PROCID="0")
    assert result.returncode == 0, result.stderr
    assert shown in result.stdout
    assert ("trains alone" in result.stderr) == (not ranks and "train" in command)


@posix
@pytest.mark.parametrize("suffix", ["safetensors", "ini", "onnx"])
def test_a_model_with_windows_paths_is_saved_again(cli, classifier, monkeypatch, suffix):
    model, render = nntrain.Model("run"), model_file.render_ini
    with monkeypatch.context() as windows:
        here = str(Path.cwd() / "t.csv")
        windows.setattr(model_file, "render_ini", lambda x: render(x).replace(here, r"C:\d\t.csv"))
        model.save("windows.safetensors")
    nntrain.Model("windows.safetensors").save(f"again.{suffix}")
    assert suffix == "onnx" or b"C:\\" in Path(f"again.{suffix}").read_bytes()


@posix
def test_a_save_clears_what_a_kill_left_but_not_a_save_in_progress():
    Path(".m.bin.0123abcd.part").mkdir()
    Path(".m.bin.0123abcd.part/m.bin").touch()
    with replacing(Path("m.bin")) as slow:
        slow.write_text("slow")
        with replacing(Path("m.bin")) as quick:
            quick.write_text("quick")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("m.bin", "slow")]
