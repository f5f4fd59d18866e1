"""Anomalies, forecasts of many steps, similarity and tags, from `new` to `predict` and exports."""

import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.neighbors import KNeighborsClassifier

import nntrain
from nntrain.data import Port
from nntrain.data.sampling import ClassSampler

from support import ROOT

DATA = ROOT / "models" / "data"


@pytest.fixture
def trained(run):
    """Runs the three commands on a table, and returns the predictions and the metrics on it."""

    def commands(table, options, picture="", test=""):
        table.to_csv("t.csv", index=False)
        run(f"new t.csv {options}")
        run("train t.ini --output run --set Model.epochs=3")
        assert not picture or f'alt="{picture}"' in Path("run/report.html").read_text()
        sets = (f"--set test_set.{key}" for key in ("type=csv", "path=t.csv", *test.split()))
        scores = json.loads(run(f"eval run --json {' '.join(sets)}").out)
        return pd.read_csv(io.StringIO(run("predict run t.csv").out)), scores

    return commands


def exported(x):
    nntrain.Model("run").save("run.onnx")
    session = onnxruntime.InferenceSession("run.onnx")
    (port,) = session.get_inputs()
    x = np.asarray(x, np.float32).reshape(-1, *port.shape[1:])
    return session.run(None, {port.name: x})[0].reshape(len(x), -1)


def test_anomalies_get_a_score_and_a_verdict(trained):
    table = pd.read_csv(DATA / "pump.csv")
    answers, scores = trained(
        table, "--anomaly --label status", "Anomalies", "label=status normal=ok"
    )
    faulty = table.status == "fault"
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(faulty, answers.anomaly_score))
    assert (answers.is_anomaly == (answers.anomaly_score >= 1)).all()
    assert 0 < answers.is_anomaly[~faulty].mean() < 0.04
    np.testing.assert_allclose(exported(table.iloc[:, :-1])[:, 0], answers.anomaly_score, rtol=1e-3)


def test_the_threshold_is_that_of_the_weights_which_a_run_ends_with():
    rng = np.random.default_rng(0)
    train, valid = rng.normal(size=(2, 200, 6))
    overrides = ["Model.epochs=3", "Model.keep_best=true", "Optimizer.type=sgd"]
    model = nntrain.Model(ROOT / "models" / "anomalies.ini", overrides=overrides)
    model.set_dataset((train, None), (valid, None))
    model.compile()
    history = model.run()
    assert np.quantile(model.predict(valid), 0.99) == pytest.approx(1)
    assert "valid_auc" not in history.kept


def test_windows_with_any_anomalous_row_are_only_validated_on(table):
    rows = " / ".join(f"{row},{'bad' if row == 10 else 'ok'}" for row in range(60))
    label = [Port("out", (1, 1, 1), True, task="anomaly")]
    keys = {"label": "state", "normal": "OK", "window": 3, "stride": 1, "validation_split": 0.2}
    data = table(f"x,state / {rows}", (1, 3, 1), label, **keys)
    train, valid = data.read(), data.read("valid")
    assert not (train.x == 10).any() and not train.y.any()
    np.testing.assert_array_equal(valid.y[:, 0], (valid.x == 10).any(1))
    assert valid.y.sum() == 3


def test_a_forecast_has_every_step_of_every_column(table):
    rows = " / ".join(f"{row},{'' if row == 9 else -row}" for row in range(12))
    keys = {"label": "a, b", "window": 2, "stride": 1, "horizon": "2..3", "scale_labels": False}
    epoch = table(f"a,b / {rows}", cross=False, **keys).read()
    assert epoch.y.tolist() == [[n + 2, -n - 2, n + 3, -n - 3] for n in (1, 2, 3, 4, 5, 8)]


def test_a_forecast_stands_beside_the_repeats(trained, run):
    table = pd.read_csv(DATA / "demand.csv")[:400]
    options = "--label power --window 30 --horizon 1..3 --quantiles 0.2,0.5,0.8"
    answers, scores = trained(table, options, "Forecasts")
    marked = pd.read_csv(io.StringIO(run("predict run t.csv --mark-forecasts").out))
    assert marked.is_forecast.tolist() == [0] * 368 + [1] * 3
    spans = np.lib.stride_tricks.sliding_window_view(table.power, 33)
    median = answers.filter(like="q0.5")[:-3]
    assert list(median) == [f"prediction_power+{step}_q0.5" for step in (1, 2, 3)]
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(spans[:, 30:], median), 1e-5)
    assert scores["r2"] == pytest.approx(metrics.r2_score(spans[:, 30:], median), 1e-5)
    text = run("eval run --set test_set.type=csv --set test_set.path=t.csv").out
    assert "season of 24" in text
    repeats = (
        metrics.mean_absolute_error(spans[:, 30:], spans[:, at]) for at in ([29] * 3, [6, 7, 8])
    )
    assert text.splitlines()[-1].split()[2:4] == [f"{mae:.4g}" for mae in repeats]
    np.testing.assert_allclose(
        exported(table[:30])[0], answers.filter(like="prediction").loc[0], 1e-4
    )


@pytest.mark.parametrize(
    ("horizon", "words"),
    [
        ("1..12", "t.csv: a window needs 20 rows"),
        ("3..1", "horizon must be a number of rows, or a range such as 1..12"),
    ],
)
def test_a_bad_horizon_is_named(horizon, words, run):
    pd.read_csv(DATA / "demand.csv")[:15].to_csv("t.csv", index=False)
    assert words in run(f"new t.csv --label power --window 8 --horizon {horizon}", 2).err


def people():
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(100, 130), 6)
    x = rng.normal(size=(130, 4))[ids] + rng.normal(0, 0.5, (len(ids), 4))
    return pd.DataFrame(x, columns=list("abcd")).assign(person=ids)


def test_embeddings_are_judged_by_their_neighbours(trained):
    table = people()
    answers, scores = trained(table, "--similarity --label person", "Embeddings", "label=person")
    x = answers.filter(like="embedding")
    neighbours = KNeighborsClassifier(1).fit(x, table.person)
    assert scores["knn_accuracy"] == pytest.approx(neighbours.score(None, table.person))
    np.testing.assert_allclose(exported(table.iloc[:, :-1]), x, atol=1e-5)


def test_whole_classes_are_held_out_and_a_class_of_one_is_named(table):
    text = people()[:-5].to_csv(index=False).encode()
    label = [Port("out", (1, 1, 1), task="similarity")]
    keys = {"label": "person", "validation_split": 0.2, "split_by": "classes"}
    with pytest.warns(nntrain.Notice, match="t.csv:176 is the only sample of the class '129'"):
        data = table(text, (1, 1, 4), label, **keys)
    train, valid = (set(data.read(role).y.ravel()) for role in ("train", "valid"))
    assert (len(train), len(valid), train & valid) == (24, 6, set())


def test_an_epoch_has_each_sample_once_in_runs_of_its_class():
    classes, rows = np.arange(80) % 5, np.arange(40, 80)
    first, second = (ClassSampler(classes, 4).arranged(rows, (0, epoch)) for epoch in (0, 1))
    assert sorted(first) == list(rows) and list(first) != list(second)
    assert not np.ptp(classes[first].reshape(-1, 4), axis=1).any()


@pytest.mark.parametrize("separator", [";", " | ", ", "])
def test_each_tag_has_an_output(separator, table):
    cells = (f'"{cell}"' for cell in ("red;round", "", "Round", "big;red;red"))
    text = "x,tags / " + " / ".join(f"1,{cell.replace(';', separator)}" for cell in cells)
    label = [Port("out", (1, 1, 3), True, binary=True)]
    data = table(text, (1, 1, 1), label, label="tags", multi_label=True)
    assert data.learned.classes() == ("big", "red", "round")
    assert data.read().y.tolist() == [[0, 1, 1], [0, 0, 0], [0, 0, 1], [1, 1, 0]]


def test_tags_are_found_scored_and_predicted(trained, run):
    table = pd.read_csv(DATA / "fruit.csv")
    answers, scores = trained(table, "--label tags")
    truth, ours = (column.str.get_dummies(";") for column in (table.tags, answers.prediction))
    assert scores["f1"] == pytest.approx(metrics.f1_score(truth, ours, average="macro"))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truth, ours))
    np.testing.assert_allclose(exported(table.iloc[:, :-1]), answers.filter(like="prob"), atol=1e-5)
    assert "'activation = sigmoid'" in run("train t.ini --set output.activation=softmax", 2).err


@pytest.mark.parametrize("name", ["anomalies", "similarity"])
def test_a_run_resumes_in_the_middle_of_an_epoch(name):
    class Crash(nntrain.Callback):
        def after_step(self, run):
            if (run.epoch, run.step) == (2, 8):
                raise ZeroDivisionError

    def compiled(**keys):
        model = nntrain.Model(ROOT / "models" / f"{name}.ini")
        model.compile(epochs=2, **keys)
        return model

    keys = {"checkpoint": "c.safetensors", "checkpoint_steps": 15}
    with pytest.raises(ZeroDivisionError):
        compiled(**keys).run(callbacks=Crash())
    resumed, whole = compiled(**keys), compiled()
    records = resumed.run(resume=True).kept, whole.run().kept
    assert records[0] | {"seconds": 0} == records[1] | {"seconds": 0}
    np.testing.assert_equal(resumed.weights(), whole.weights())
