"""What a model file says to the person who receives it."""

import csv
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.cli import main


def test_its_errors_cite_no_line():
    model = nntrain.Model(
        b"[x]\ntype = input | input_shape = 4\n[y]\ntype = reshape | target_shape = 2:2"
    )
    model.compile()
    model.save("m.safetensors")
    with pytest.raises(nntrain.ConfigError, match=r"^m.safetensors: \[y\] "):
        nntrain.Model("m.safetensors", overrides="x.input_shape=3")


@pytest.mark.parametrize(("loss", "unit"), [("cross_logits", 2), ("cross_sigmoid_logits", 1)])
def test_predict_writes_probabilities_for_a_model_that_gives_logits(capsys, loss, unit):
    model = nntrain.Model(f"[y]\ntype = fully_connected | input_shape = 1 | unit = {unit}".encode())
    model.compile(loss=loss)
    model.set_weights({"y.weight": [[0, 0.25][-unit:]]})
    model.save("m.safetensors")
    np.save("x.npy", [[1.0]])
    assert main(["predict", "m.safetensors", "x.npy"]) == 0
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert row["prediction"] == "1"
    assert float(row["probability_1"]) == pytest.approx(1 / (1 + np.exp(-0.25)))


def test_check_takes_a_model_without_a_loss_and_says_what_training_needs(capsys):
    Path("m.ini").write_text(
        "[Optimizer]\n[y]\ntype = fully_connected | input_shape = 1 | unit = 1"
    )
    assert main(["check", "m.ini"]) == 0
    assert "it needs a loss and a [train_set]" in capsys.readouterr().err
