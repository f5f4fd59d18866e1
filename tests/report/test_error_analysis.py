import json

import numpy as np
import pytest

import nntrain
from nntrain.api.model import learner_of
from nntrain.report.error_analysis import ErrorAnalysis

metrics = pytest.importorskip("sklearn.metrics")


def examined(x, y, loss, layer, **data):
    model = nntrain.Model()
    model.add_layer(nntrain.create_layer("input", input_shape=f"1:1:{x.shape[1]}"))
    model.add_layer(nntrain.create_layer("fully_connected", layer))
    model.set_dataset(nntrain.create_dataset((x, y), **data))
    model.compile(loss=loss, batch_size=64)
    return ErrorAnalysis(learner_of(model)).outputs[0], model.predict(x).reshape(len(x), -1)


def assert_metrics(output, labels, predictions):
    wanted = metrics.precision_recall_fscore_support(labels, predictions, zero_division=np.nan)
    found = [
        [row[k] for row in output.class_metrics()] for k in ("precision", "recall", "f1", "samples")
    ]
    np.testing.assert_allclose(np.array(found, float), wanted)


def test_one_class_of_several(rng):
    x, y = rng.standard_normal((300, 4)), rng.integers(5, size=300)
    output, scores = examined(x, y, "cross", "unit=5 | activation=softmax")
    assert_metrics(output, y, scores.argmax(1))
    matrix = [[output.confusion.cells[truth, guess] for guess in range(5)] for truth in range(5)]
    assert matrix == metrics.confusion_matrix(y, scores.argmax(1)).tolist()
    doubted = scores[np.arange(300), y].argsort()[:12]
    assert [mistake.row for mistake in output.worst] == doubted.tolist()
    assert output.worst[0].label == str(y[doubted[0]])


def test_one_unit_goes_by_the_threshold(rng):
    x, y = rng.standard_normal((100, 4)), rng.integers(2, size=100)
    x[:5] = 0  # These give exactly 0.5.
    output, scores = examined(x, y, "cross", "unit=1 | activation=sigmoid")
    assert_metrics(output, y, scores[:, 0] >= 0.5)


def test_several_classes_at_once(rng):
    x, y = rng.standard_normal((100, 4)), rng.integers(2, size=(100, 3))
    output, scores = examined(x, y, "cross", "unit=3 | activation=sigmoid")
    assert_metrics(output, y, scores >= 0.5)


def test_residuals_are_in_the_labels_units_and_bounded_in_number(rng):
    x, y = rng.standard_normal((5000, 4)), 1000 + 50 * rng.standard_normal(5000)
    output, predictions = examined(x, y, "mse", "unit=1", scale_labels=True)
    errors = np.abs(predictions[:, 0] - y)
    assert [mistake.row for mistake in output.worst] == (-errors).argsort()[:12].tolist()
    assert output.pairs.shape == (2, 2000)
    assert output.pairs[0].mean() == pytest.approx(1000, abs=5)


def test_eval_prints_each_class(cli, small, classes):
    cli("train", small, "--save", "m.safetensors")
    printed = json.loads(cli("eval", "m.safetensors", "--json").out)
    assert [row["class"] for row in printed["classes"]] == sorted(classes)
    hits = sum(row["recall"] * row["samples"] for row in printed["classes"])
    assert hits / sum(r["samples"] for r in printed["classes"]) == pytest.approx(
        printed["accuracy"]
    )
    assert "\n<script> " in cli("eval", "m.safetensors").out
