"""Permutation importance and calibration, against scikit-learn's."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.inspection import permutation_importance
from sklearn.metrics import accuracy_score, r2_score

import nntrain
from nntrain.metrics import Calibration
from nntrain.report import importance

INI = """\
[Model]
epochs = 6
batch_size = 32
loss = {loss}
[Optimizer]
type = adam
learning_rate = 0.02
[train_set]
type = csv
path = shop.csv
label = y
standardize = true
[test_set]
type = csv
path = shop.csv
[out]
type = fully_connected
input_shape = auto
unit = auto
activation = {activation}
"""
COLUMNS = ["size", "<b>town", "noise"]


def shop(rng, classes):
    """A number with gaps, a category that takes three of the input's values, and noise."""
    size, town = rng.normal(50, 10, 300), rng.integers(3, size=300)
    y = size / 5 + 1.2 * town + rng.normal(0, 0.5, 300)
    size[::17] = np.nan
    columns = [size, np.array(["Ely", "Rye", "Wem"])[town], rng.random(300)]
    frame = pd.DataFrame(dict(zip(COLUMNS, columns)))
    frame["y"] = np.where(y > 11, "yes", "no") if classes else y
    frame.to_csv("shop.csv", index=False)
    head = ("cross", "softmax") if classes else ("mse", "none")
    Path("shop.ini").write_text(INI.format(loss=head[0], activation=head[1]))
    return frame[COLUMNS], frame["y"]


class Fitted:
    def fit(self):
        """scikit-learn asks for the method, and leaves the predictions to the scorer."""


@pytest.mark.parametrize("classes", [True, False])
def test_with_the_same_shuffles_it_is_scikit_learns(cli, rng, monkeypatch, classes):
    x, y = shop(rng, classes)
    cli("train", "shop.ini", "--save=shop.safetensors")
    model, orders = nntrain.Model("shop.safetensors"), []

    def score(_, x, y):
        if (x["row"] != x.index).any():
            orders.append(x["row"].to_numpy().copy())
        outputs = model.predict(x[COLUMNS]).reshape(len(x), -1)
        if classes:
            return accuracy_score(y == "yes", outputs.argmax(1))
        return r2_score(y, outputs)

    # Every column gets the same shuffles there too, and a column of row numbers reveals them.
    expected = permutation_importance(
        Fitted(), x.assign(row=x.index), y, scoring=score, random_state=0
    )
    monkeypatch.setattr(importance, "shuffles", lambda count: orders)
    found = json.loads(cli("eval", "shop.safetensors", "--importance", "--json").out)
    assert ("calibration" in found) == classes
    columns = found["importance"]["columns"]
    assert [each["column"] for each in columns] == COLUMNS
    for key, values in ("mean", expected.importances_mean), ("deviation", expected.importances_std):
        assert [each[key] for each in columns] == pytest.approx(values[:3], abs=1e-5)


def test_the_report_and_the_command_show_both(cli, rng):
    pytest.importorskip("matplotlib")
    shop(rng, classes=True)
    assert "warning" not in cli("train", "shop.ini", "--output=run").err
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert 'alt="Calibration"' in page
    assert 'alt="Permutation importance"' in page
    assert "&lt;b&gt;town" in page
    assert "<b>town" not in page
    text = cli("eval", "run", "--importance", "--plots=figures").out
    assert text.index("\nsize") < text.index("\n<b>town") < text.index("\nnoise")
    assert "probability of 'yes'" in text
    assert "drop in accuracy" in Path("figures/importance.svg").read_text()
    assert "observed frequency" in Path("figures/calibration.svg").read_text()


def test_a_column_of_a_log_is_shuffled_in_whole_windows(cli, rng):
    signal, noise = rng.standard_normal((2, 400))
    pd.DataFrame({"noise": noise, "signal": signal, "y": np.roll(signal, 2)}).to_csv(
        "shop.csv", index=False
    )
    ini = INI.format(loss="mse", activation="none").replace("label", "window=4 | stride=1 | label")
    ini = ini.replace("[out]", "[log]\ntype=input | input_shape=2:1:4 | flatten=true\n[out]")
    Path("log.ini").write_text(ini.replace("input_shape = auto\n", ""))
    cli("train", "log.ini", "--save=log.safetensors", "--set=Model.epochs=25")
    found = json.loads(cli("eval", "log.safetensors", "--importance", "--json").out)["importance"]
    drops = {each["column"]: each["mean"] for each in found["columns"]}
    # Predictions that are right, but for another sample, have an R² of -1.
    assert drops == pytest.approx({"signal": 2, "noise": 0}, abs=0.2)


def test_pictures_have_no_columns(cli, rng):
    np.savez("set.npz", x=rng.random((8, 1, 4, 4)), y=rng.random(8))
    Path("net.ini").write_text(
        "[Model]\nloss=mse\n[Optimizer]\n[train_set]\ntype=npz | path=set.npz\n"
        "[x]\ntype=input | input_shape=1:4:4 | flatten=true\n[y]\ntype=fully_connected | unit=1"
    )
    cli("train", "net.ini", "--save=net.safetensors")
    assert "columns of a table" in cli("eval", "net.safetensors", "--importance", status=2).err


@pytest.mark.parametrize("units", [1, 2, 4])
def test_calibration_is_scikit_learns(rng, units):
    probabilities = rng.dirichlet(np.full(max(units, 2), 0.5), 500)
    labels = rng.multinomial(1, probabilities)
    calibration = Calibration(units)
    for rows in np.array_split(np.arange(500), 7):
        calibration.add(probabilities[rows, -units:], labels[rows, -units:])
    right = labels.argmax(1) == probabilities.argmax(1)
    pair = (right, probabilities.max(1)) if units > 2 else (labels[:, 1], probabilities[:, 1])
    samples, predicted, observed = zip(*calibration.bins())
    assert sum(samples) == 500
    np.testing.assert_allclose((observed, predicted), calibration_curve(*pair, n_bins=10))
