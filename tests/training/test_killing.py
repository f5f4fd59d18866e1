"""Real processes are killed, and their runs go on to the bits of an unbroken one."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from support import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")

MODEL = """\
[Model]
epochs = 10000
batch_size = 8
loss = cross
virtual_batch = 2
metrics = f1, auc
keep_best = true
model_tensor_type = FP16-FP16
dynamic_loss_scale = true
num_of_not_nan_iter_th = 3
checkpoint = run.safetensors
checkpoint_steps = 1

[Optimizer]
type = adam

[LearningRateScheduler]
type = reduce_on_plateau
learning_rate = 0.02
patience = 0
factor = 0.8

[train_set]
type = npz
path = pictures.npz
shuffle = true
flip = true
shift = 1, 1
validation_split = 0.25

[x]
type = input
input_shape = 1:6:6

[conv]
type = conv2d
filters = 4
kernel_size = 3,3

[norm]
type = batch_normalization
activation = relu
flatten = true

[drop]
type = dropout
dropout_rate = 0.3

[out]
type = fully_connected
unit = 3
activation = softmax
"""

# Past the limit on a file's size, the system kills the process in mid-write, unless it ignores the
# signal as Python does; then the write fails as on a full disk.
CAPPED = """\
import resource, signal, sys
from nntrain.cli import main
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))
signal.signal(signal.SIGXFSZ, signal.{action})
sys.exit(main())
"""
COMMAND = "train model.ini --no-save --resume --json"


@pytest.fixture
def start(rng):
    """Starts `nntrain` with the words of a line, and kills what is left when the test ends."""
    Path("model.ini").write_text(MODEL)
    np.savez("pictures.npz", x=rng.random((70, 1, 6, 6), np.float32), y=np.arange(70) % 3)
    started = []

    def popen(line=COMMAND, code="import sys, nntrain.cli; sys.exit(nntrain.cli.main())"):
        # A job in the background inherits an ignored SIGINT.
        code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{code}"
        process = subprocess.Popen(
            [sys.executable, "-B", "-c", code, *line.split()],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": str(ROOT)},
        )
        started.append(process)
        return process

    yield popen
    for process in started:
        with process:
            process.kill()


def facts(path):
    with safe_open(path, "numpy") as file:
        stored = json.loads(file.metadata()["nntrain.training"])
    for record in stored["run"]["records"]:
        del record["seconds"]
    return stored


def assert_ends_as_if_unbroken(cli, same):
    epochs = f"--set Model.epochs={facts('run.safetensors')['stepper']['epochs'] + 2}"
    assert cli(f"{COMMAND} {epochs}").status == 0
    whole = "--set Model.checkpoint=whole.safetensors --set Model.checkpoint_steps=1000"
    assert cli(f"train model.ini --no-save {epochs} {whole}").status == 0
    same(load_file("run.safetensors"), load_file("whole.safetensors"))
    assert facts("run.safetensors") == facts("whole.safetensors")


def test_kills_at_random_moments_and_in_the_middle_of_saves(start, cli, same):
    moments, checkpoint = random.Random(0), Path("run.safetensors")
    for _ in range(3):
        process = start()
        seconds = json.loads(process.stdout.readline())["seconds"]
        time.sleep(moments.uniform(0, min(2 * seconds, 0.1)))
        process.kill()
        assert process.wait() == -signal.SIGKILL

        before = checkpoint.read_bytes()
        size = moments.randrange(1, len(before) // 2)
        assert start(code=CAPPED.format(size=size, action="SIG_DFL")).wait(60) == -signal.SIGXFSZ
        assert checkpoint.read_bytes() == before
        assert len(list(Path().glob(".run.safetensors.*.part"))) == 1
    assert_ends_as_if_unbroken(cli, same)
    assert list(Path().glob(".*")) == []


def test_a_native_run_resumes_to_the_same_bits_after_a_kill(start, cli, same):
    Path("model.ini").write_text(MODEL.replace("[Model]", "[Model]\nbackend = native"))
    process = start()
    process.stdout.readline()
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert_ends_as_if_unbroken(cli, same)


def test_a_full_disk_leaves_the_last_checkpoint(start, cli):
    assert cli(f"{COMMAND} --set Model.epochs=1").status == 0
    before = Path("run.safetensors").read_bytes()
    process = start(code=CAPPED.format(size=1000, action="SIG_IGN"))
    _, err = process.communicate(timeout=60)
    assert process.returncode == 1 and "run.safetensors: cannot write it" in err
    assert Path("run.safetensors").read_bytes() == before and list(Path().glob(".*")) == []


def test_signals_finish_the_step_save_and_say_how_to_go_on(start, cli, same):
    command = f"{COMMAND} --set Model.checkpoint_steps=1000"
    for number in (signal.SIGINT, signal.SIGTERM):
        process = start(command)
        process.stdout.readline()
        process.send_signal(number)
        process.send_signal(number)  # As `timeout` does.
        _, err = process.communicate(timeout=60)
        assert process.returncode == 130 and "--resume" in err and "Traceback" not in err
        assert f"after step {facts('run.safetensors')['run']['steps']:,}\n" in err
    assert_ends_as_if_unbroken(cli, same)


def test_a_second_run_is_kept_from_the_files_of_a_live_one(start, cli):
    start().stdout.readline()
    status, _, err = cli(COMMAND)
    assert status == 2 and "run.safetensors: another run is writing it" in err
