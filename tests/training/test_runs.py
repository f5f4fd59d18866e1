"""Checkpoints, resuming, early stopping, and the files of a run."""

import json
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import nntrain
from nntrain.api.callbacks import Callback
from nntrain.cli.progress import Lines
from nntrain.training import state

VALID = ("[x]", "[valid_set]\ntype = file\npath = valid.dat\n\n[x]")


def w(path):
    return nntrain.Model(path).predict([1]).item()


def records(out):
    return [json.loads(text, parse_constant=pytest.fail) for text in out.splitlines()]


@pytest.fixture
def overfitting(line):
    """The model that learns w = 1 while its validation row wants w = 0."""
    np.array([1, 0], "<f4").tofile("valid.dat")
    return lambda keys: line(VALID, ("epochs = 1", keys))


@pytest.fixture
def ctrl_c_after(monkeypatch):
    """The command gets a SIGINT as it prints this epoch."""
    handler, show = signal.signal(signal.SIGINT, signal.default_int_handler), Lines.epoch_ended

    def arm(epoch):
        def interrupt(self, record):
            show(self, record)
            if record["epoch"] == epoch:
                signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(Lines, "epoch_ended", interrupt)

    yield arm
    signal.signal(signal.SIGINT, handler)


def test_early_stopping_survives_an_interruption(overfitting, cli, ctrl_c_after):
    overfitting("epochs = 20\npatience = 3")
    command = "train line.ini --json"
    ctrl_c_after(3)
    first, second = cli(command), cli(f"{command} --resume")
    assert (first.status, second.status) == (130, 0)
    losses = [record["valid_loss"] for record in records(first.out + second.out)]
    assert losses == pytest.approx([0.04, 0.1296, 0.238144, 0.348572], abs=1e-5)
    assert "stopped early" in second.err
    assert w("runs/line-1") == pytest.approx(0.2) and not Path("runs/line-2").exists()


@pytest.mark.parametrize(("keep", "weight"), [("true", 0.2), ("false", 0.488)])
def test_the_best_is_kept_although_patience_never_ran_out(overfitting, keep, weight):
    model = nntrain.Model(overfitting(f"epochs = 3\npatience = 10\nkeep_best = {keep}"))
    model.compile()
    history = model.run()
    assert model.predict([1]).item() == pytest.approx(weight)
    assert history.kept["epoch"] == (1 if keep == "true" else 3)


def test_resume_takes_a_changed_rate_and_more_epochs(line, cli):
    line(("epochs = 1", "epochs = 2\ncheckpoint = c.safetensors"))
    command = "train line.ini --json"
    assert cli(f"{command} --no-save").status == 0
    changes = "--set Model.epochs=3 --set LearningRateScheduler.learning_rate=0.01"
    status, out, err = cli(f"{command} --resume {changes} --save w.safetensors")
    assert status == 0 and [(r["epoch"], r["learning_rate"]) for r in records(out)] == [(3, 0.01)]
    assert "epochs was 2, is 3" in err and "learning_rate was 0.1, is 0.01" in err
    assert w("w.safetensors") == pytest.approx(0.3728)


def test_one_command_line_serves_a_job_that_restarts(line, cli):
    command = f"train {line()} --resume --save w.safetensors"
    first, second = cli(command), cli(command)
    assert "starts afresh" in first.err and "epoch 1/1" in first.out
    assert second.status == 0 and "no more to train" in second.err and not second.out
    assert w("w.safetensors") == pytest.approx(0.2)


def test_a_run_with_no_checkpoint_makes_one_when_interrupted(line, cli, ctrl_c_after):
    command = f"train {line(('epochs = 1', 'epochs = 3'))} --save w.safetensors"
    ctrl_c_after(1)
    assert cli(command).status == 130
    assert cli("train runs/line-1 --resume").out.startswith("epoch 2/3")
    assert w("runs/line-1") == pytest.approx(0.488)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("--set out.activation=tanh", "[out] activation was none, is tanh"),
        ("--set Optimizer.type=adam", "[Optimizer] type was sgd, is adam"),
        ("--set Model.seed=1", "[Model] seed was 0, is 1"),
        ("--set train_set.path=longer.dat", "[train_set] samples was 1, is 2"),
        ("--set train_set.path=other.dat", "[train_set] content was"),
    ],
)
def test_resume_says_what_differs(line, cli, change, said):
    command = f"train {line()} --no-save --set Model.checkpoint=c --resume"
    np.ones(4, "<f4").tofile("longer.dat")
    np.zeros(2, "<f4").tofile("other.dat")
    assert cli(command).status == 0
    before, (status, _, err) = Path("c").read_bytes(), cli(f"{command} {change}")
    assert status == 2 and said in err and Path("c").read_bytes() == before


def test_moved_data_and_spelled_out_defaults_are_no_change(line, cli):
    line(("epochs = 1", "checkpoint = c\ncheckpoint_steps = 1\nthreads = 1"))
    command = "train line.ini --no-save --resume"
    cli(command)
    Path("rows.dat").rename("moved.dat")
    status, _, err = cli(f"{command} --set train_set.path=moved.dat --set out.trainable=yes")
    assert status == 0 and "changed" not in err


def test_a_checkpoint_that_cannot_be_trusted_is_refused(line, cli, monkeypatch):
    command = f"train {line()} --no-save --set Model.checkpoint=c --resume"
    cli(command)
    whole = Path("c").read_bytes()
    cli("train line.ini --save model.safetensors")
    for content, said in [
        (whole[:-1], "cut short"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (Path("model.safetensors").read_bytes(), "no checkpoint"),
    ]:
        Path("c").write_bytes(content)
        status, _, err = cli(command)
        assert status == 2 and said in err
    Path("c").write_bytes(whole)
    monkeypatch.setattr(state, "VERSION", 0)
    assert "upgrade nntrain" in cli(command).err


def test_nothing_is_overwritten_in_silence(line, cli, ctrl_c_after):
    command = f"train {line(('epochs = 1', 'epochs = 2'))} --save w.bin --set Model.checkpoint=c"
    assert "replaces" not in cli(command).err
    assert cli(command).err.count("replaces the file") == 2
    ctrl_c_after(1)
    assert cli(command).status == 130
    status, _, err = cli(command)
    assert status == 2 and "has not finished; go on with --resume" in err


@pytest.mark.parametrize(
    "option",
    [
        "--output rows.dat/run",
        "--save rows.dat/w.bin",
        "--set Model.checkpoint=rows.dat/c",
        "--set Model.save_best_path=.",
        "--save w.safetensors --set Model.checkpoint=w.safetensors",
    ],
)
def test_a_bad_path_is_found_before_training(line, cli, option):
    status, out, _ = cli(f"train {line()} {option}")
    assert (status, out) == (2, "") and not Path("runs").exists()


def test_save_path_has_the_last_weights_and_save_best_path_the_best(overfitting, cli):
    name = overfitting("epochs = 3\nsave_path = last.bin\nsave_best_path = best.bin")
    assert cli(f"train {name}").status == 0
    weights = [np.fromfile(path, "<f4", 1).item() for path in ("last.bin", "best.bin")]
    assert weights == pytest.approx([0.488, 0.2])


def test_a_run_that_diverges_keeps_its_last_good_checkpoint(line, cli):
    name = line(("epochs = 1", "epochs = 99\ncheckpoint = c.safetensors"), ("0.1", "1e6"))
    status, _, err = cli(f"train {name} --no-save")
    assert status == 1 and "try a learning rate below" in err
    assert np.isfinite(load_file("c.safetensors")["out.weight"]).all()


def test_monitor_must_be_measured(line, cli):
    assert "add a [valid_set]" in cli(f"train {line()} --set Model.monitor=valid_loss").err
    assert "list it in metrics" in cli("train line.ini --set Model.monitor=r2").err
    assert "did you mean 'rmse'" in cli("train line.ini --set Model.metrics=rsme").err


def test_an_undefined_metric_is_null_and_says_why(line, cli):
    status, out, err = cli(f"train {line()} --json --no-save --set Model.metrics=r2,mae")
    assert status == 0 and (records(out)[0]["r2"], records(out)[0]["mae"]) == (None, 1)
    assert "r2 is undefined: the labels are all the same" in err


@pytest.mark.parametrize("hook", ["before_epoch", "before_step", "after_step", "after_epoch"])
def test_a_run_that_a_callback_stops_resumes_to_the_same_bits(classifier, samples, same, hook):
    def stop(self, run):
        if run.epoch == 2 and (run.step == 5 or "epoch" in hook):
            run.stop()

    stopper = type("Stopper", (Callback,), {hook: stop})()
    models = [classifier("epochs=3 | virtual_batch=3", norm=True) for _ in range(3)]
    for model in models:
        model.set_dataset(samples)
    assert len(models[0].run(checkpoint="c", callbacks=[stopper]).records) < 3
    assert models[1].run(checkpoint="c", resume=True).loss == models[2].run().loss
    same(models[1].weights(), models[2].weights())


def test_a_checkpoint_copies_one_weight_at_a_time(build):
    convolutions = {
        f"c{n}": "conv2d | filters=64 | kernel_size=3,3 | padding=same" for n in range(8)
    }
    session = nntrain.Session(build("64:2:2", "loss=mse", **convolutions), train_mode=True)
    session.step(np.ones(256), np.ones(256))
    session.save("warm")
    tracemalloc.start()
    session.save("state")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("state.safetensors").stat().st_size / 6
    assert Path("warm.safetensors").read_bytes() == Path("state.safetensors").read_bytes()


def test_an_interrupted_test_does_not_cost_the_model(line, cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    line(("[x]", "[test_set]\ntype = file\npath = rows.dat\n[x]"))
    monkeypatch.setattr("nntrain.training.fitting.evaluate", interrupt)
    assert cli("train line.ini --save w.safetensors").status == 130
    assert w("w.safetensors") == pytest.approx(0.2)


def test_a_last_save_that_fails_goes_to_a_new_folder(line, cli, monkeypatch):
    monkeypatch.setattr(Lines, "epoch_ended", lambda *_: Path("w.bin").mkdir())
    status, _, err = cli(f"train {line()} --save w.bin")
    assert status == 1 and "model.safetensors instead" in err
    assert w("runs/line-1") == pytest.approx(0.2)
