"""The example models learn, as they are."""

import json

import pytest

from nntrain.cli import main

from support import ROOT, thorough


@pytest.mark.parametrize(
    ("name", "metric", "least"),
    [
        ("regression", "valid_r2", 0.9),
        ("residual", "valid_accuracy", 0.97),
        pytest.param("resnet20", "valid_accuracy", 0.95, marks=thorough),
        ("gpt", "valid_accuracy", 0.8),  # The first letter of most words is a matter of chance.
        ("recurrent", "valid_accuracy", 0.95),
        ("transformer", "valid_accuracy", 0.95),  # Counting words gets about 0.6.
        ("recommender", "valid_r2", 0.75),
        ("segmentation", "valid_iou", 0.8),
        ("anomalies", "valid_auc", 0.9),
        ("forecast", "valid_r2", 0.8),
        ("similarity", "valid_knn_accuracy", 0.9),
        ("tags", "valid_f1", 0.9),
    ],
)
def test_it_learns(name, metric, least, capsys):
    assert main(["train", str(ROOT / "models" / f"{name}.ini"), "--json", "--no-save"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])[metric] >= least
