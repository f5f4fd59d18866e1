"""Real MPI jobs on this machine, against one process."""

import json
import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from nntrain.runtime.ranks import job

from support import ROOT, thorough

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ.get('PATH')}")
needs_mpi = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="there is no MPI")

# Of 25 training samples, the last batch holds one, so that some ranks get none.
MODEL = """\
[Model]
epochs = 3
batch_size = 8
loss = cross
metrics = f1, auc, top2, r2
clip_grad_by_norm = 1

[Optimizer]
type = sgd
momentum = 0.5
learning_rate = 0.05

[train_set]
type = npz
path = train.npz
shuffle = true
flip = true

[valid_set]
type = npz
path = valid.npz

[test_set]
type = npz
path = valid.npz

[x]
type = input
input_shape = 1:6:6

[conv]
type = conv2d
filters = 4
kernel_size = 3,3

[norm]
type = batch_normalization
activation = tanh
flatten = true

[drop]
type = dropout
dropout_rate = 0.3

[out]
type = fully_connected
unit = 3
activation = softmax
"""
RANK = """\
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
from nntrain import DataError
from nntrain.cli import main
from nntrain.runtime.ranks import job
from nntrain.training import Stepper

def step(self, *arguments, original=Stepper.step, **keywords):
    if job().rank == 1 and self.samples == 25 + 16:
        {mishap}
    return original(self, *arguments, **keywords)

Stepper.step = step
sys.exit(main())
"""
SCRIPT = """\
import nntrain
from nntrain.runtime.ranks import job

class Stop(nntrain.Callback):
    def after_epoch(self, run):
        if run.epoch == 2:
            run.stop()

model = nntrain.Model("model.ini")
model.compile()
history = model.run(ranks=True, output="job", callbacks=[Stop()] if job().rank else [])
assert history.epoch == [1, 2]
if job().rank:  # After the run, each rank is on its own again.
    assert abs(model.evaluate()["loss"] - history.test["test_loss"]) < 1e-5
"""
OTHER_CPU = """\
import sys
from nntrain.backends.c import machine
from nntrain.cli import main
from nntrain.runtime.ranks import job

if job().rank:
    machine.this_machine = lambda: machine.SCALAR
    {mishap}
sys.exit(main())
"""
TRAIN = "train model.ini --json"


@pytest.fixture
def launch(rng):
    """Runs `nntrain` on some ranks. `mishap` befalls rank 1 in the middle of the second epoch."""
    Path("model.ini").write_text(MODEL)
    for name, count in (("train", 25), ("valid", 10)):
        np.savez(name, x=rng.random((count, 1, 6, 6), np.float32), y=np.arange(count) % 3)

    def run(ranks, line, mishap="pass", code=RANK):
        program = [sys.executable, "-c", code.format(mishap=mishap), *line.split()]
        return subprocess.run(
            [MPIEXEC, "-n", str(ranks), *program],
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            timeout=70,
            env={**os.environ, "PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": "60"},
        )

    return run


def records_of(out):
    records = [json.loads(line) for line in out.splitlines() if line.startswith("{")]
    return [pytest.approx(record | {"seconds": 0}, abs=2e-5) for record in records]


def assert_as_one_process(cli, same, result, options, lines=slice(None)):
    assert result.returncode == 0, result.stderr
    alone = cli(f"{TRAIN} {options} --save alone.safetensors")
    ours = [json.loads(line) | {"seconds": 0} for line in result.stdout.splitlines()]
    assert ours == records_of(alone.out)[lines]
    same(load_file("job.safetensors"), load_file("alone.safetensors"), 2e-6)


@needs_mpi
@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (2, "--set Model.virtual_batch=3 --set Model.epochs=50 --set Model.patience=1"),
        (3, "--set Model.batch_size=2 --set Model.average_decay=0.7 --set train_set.mixup=1"),
    ],
)
def test_a_job_gives_the_result_of_one_process(launch, cli, same, ranks, options):
    result = launch(ranks, f"{TRAIN} {options} --save job.safetensors")
    assert result.stderr.count("saved") == 1
    assert_as_one_process(cli, same, result, options)


@needs_mpi
@thorough
def test_ranks_share_each_fold(launch, cli):
    line = "train model.ini --folds 2 --json --set Model.epochs=1"
    result, alone = launch(2, line), cli(f"{line} --no-save")
    assert len(result.stdout.splitlines()) == len(alone.out.splitlines()), result.stderr
    ours, expected = (
        json.loads(out.splitlines()[-1])["mean"] for out in (result.stdout, alone.out)
    )
    assert ours == pytest.approx(expected, abs=2e-5)
    assert [path.name for path in Path("runs").iterdir()] == ["model-folds-1"]


@needs_mpi
@thorough
def test_native_ranks_agree_on_vectors_and_refuse_a_rank_on_numpy(launch, cli, same):
    line = f"{TRAIN} --set Model.backend=native --save job.safetensors"
    mixed = launch(2, line, "sys.argv += ['--set', 'Model.backend=numpy']", OTHER_CPU)
    assert mixed.returncode == 2 and "different back ends" in mixed.stderr
    assert_as_one_process(cli, same, launch(2, line, code=OTHER_CPU), "")


@needs_mpi
def test_python_joins_the_job_when_asked(launch, cli, same):
    result = launch(2, "", code=SCRIPT)
    assert result.returncode == 0, result.stderr
    assert cli(f"{TRAIN} --set Model.epochs=2 --save alone.safetensors").status == 0
    same(load_file("job/model.safetensors"), load_file("alone.safetensors"), 2e-6)
    assert Path("job/report.html").exists()


@needs_mpi
@thorough
def test_a_killed_rank_ends_the_job_and_other_ranks_go_on(launch, cli, same):
    options = "--set Model.virtual_batch=3"
    line = f"{TRAIN} {options} --set Model.checkpoint_steps=1 --resume --save job.safetensors"
    killed = launch(2, line, "os.kill(os.getpid(), signal.SIGKILL)")
    assert killed.returncode and not Path("job.safetensors").exists()
    resumed = launch(3, line)
    assert "epoch 2, after its step" in resumed.stderr
    assert_as_one_process(cli, same, resumed, options, slice(1, None))
    assert [path.name for path in Path("runs").iterdir()] == ["model-1"]


@needs_mpi
def test_a_signal_to_one_rank_saves_and_stops_all(launch, cli, same):
    line = f"{TRAIN} --set Model.checkpoint=c --resume --save job.safetensors"
    result = launch(2, line, f"signal.raise_signal({int(signal.SIGTERM)})")
    assert result.returncode == 130 and result.stderr.count("saved c, after step 7") == 1
    status, out, err = cli(line)
    assert_as_one_process(
        cli, same, subprocess.CompletedProcess([], status, out, err), "", slice(1, None)
    )


@needs_mpi
def test_a_fault_is_told_once_whether_one_rank_meets_it_or_all(launch):
    one = launch(2, f"{TRAIN} --no-save", "raise DataError('a broken sample')")
    assert one.returncode and one.stderr.count("a broken sample\nrank 1 of 2 ends the job") == 1
    every = launch(2, f"{TRAIN} --set out.units=3")
    assert every.returncode == 2 and every.stderr.count("did you mean 'unit'") == 1


def test_without_mpi4py_a_launch_is_an_error(launch, cli, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "4")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    job.cache_clear()
    status, out, err = cli(TRAIN)
    assert (status, out) == (2, "") and "needs the extra 'mpi'" in err
