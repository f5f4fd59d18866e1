"""Each metric, added up over batches, against scikit-learn's."""

import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import metrics

import nntrain
from nntrain.metrics import UndefinedError
from nntrain.metrics.classification import Accuracy, ClassCounts, RocCurve, TopK
from nntrain.metrics.regression import RegressionErrors

SCORES = st.integers(0, 8).map(lambda n: n / 8) | st.floats(0, 1, width=32)  # With many ties.
TARGETS = st.integers(-4000, 4000).map(lambda n: n / 8)
SIZES = st.integers(1, 7)


@st.composite
def tables(draw, units, outputs, labels, one_label=False):
    shape = draw(st.integers(2, 24)), draw(units)
    labels = st.integers(0, shape[1] - 1) if one_label else labels
    return (
        draw(arrays(np.float32, shape, elements=outputs, fill=st.nothing())),
        draw(arrays(np.float32, shape[: 2 - one_label], elements=labels, fill=st.nothing())),
    )


def measured(kind, outputs, labels, size):
    accumulator = kind(labels.shape[1])
    for start in range(0, len(labels), size):
        accumulator.add(outputs[start : start + size], labels[start : start + size])
    return accumulator


def agree(ours, theirs, *arguments, **keywords):
    with warnings.catch_warnings(action="ignore"):
        expected = theirs(*arguments, **keywords)
    if np.isfinite(expected):
        assert ours() == pytest.approx(expected, rel=1e-9, abs=1e-12)
    else:
        with pytest.raises(UndefinedError):
            ours()


def agree_on_counts(counts, true, predicted, **keywords):
    agree(counts.precision, metrics.precision_score, true, predicted, **keywords)
    agree(counts.recall, metrics.recall_score, true, predicted, **keywords)
    agree(counts.f1, metrics.f1_score, true, predicted, **keywords)


@given(tables(st.just(1), SCORES, st.integers(0, 1)), SIZES)
def test_one_unit(table, size):
    scores, true = (x[:, 0] for x in table)
    agree(measured(Accuracy, *table, size).accuracy, metrics.accuracy_score, true, scores >= 0.5)
    agree(measured(RocCurve, *table, size).auc, metrics.roc_auc_score, true, scores)
    agree_on_counts(measured(ClassCounts, *table, size), true, scores >= 0.5, zero_division=np.nan)


@given(tables(st.integers(3, 4), SCORES, None, one_label=True), SIZES, st.integers(1, 4))
def test_one_class_of_several(table, size, k):
    scores, true = table[0], table[1].astype(int)
    every = np.arange(scores.shape[1])
    table = scores, np.float32(true[:, None] == every)
    agree(measured(Accuracy, *table, size).accuracy, metrics.accuracy_score, true, scores.argmax(1))
    top = measured(TopK, *table, size)
    agree(lambda: top.accuracy(k), metrics.top_k_accuracy_score, true, scores, k=k, labels=every)
    agree(measured(RocCurve, *table, size).auc, metrics.roc_auc_score, table[1], scores)
    counts = measured(ClassCounts, *table, size)
    agree_on_counts(counts, true, scores.argmax(1), average="macro", zero_division=0)


@given(tables(st.integers(2, 4), SCORES, st.integers(0, 1)), SIZES)
def test_several_classes_at_once(table, size):
    scores, true = table
    scores[0], true[0] = 1, 1
    agree(measured(RocCurve, *table, size).auc, metrics.roc_auc_score, true, scores)
    counts = measured(ClassCounts, *table, size)
    agree_on_counts(counts, true, scores >= 0.5, average="macro", zero_division=0)


@given(tables(st.integers(1, 3), TARGETS, TARGETS), SIZES, st.sampled_from([0, 1e6]))
def test_regression_targets(table, size, mean):
    table = [x + np.float32(mean) for x in table]
    errors, (outputs, labels) = measured(RegressionErrors, *table, size), map(np.float64, table)
    agree(errors.mae, metrics.mean_absolute_error, labels, outputs)
    agree(errors.rmse, metrics.root_mean_squared_error, labels, outputs)
    agree(errors.r2, metrics.r2_score, labels, outputs, force_finite=False)


def test_a_classifier_reports_them(classifier, samples):
    (x, y), model = samples, classifier("batch_size=7 | metrics=f1, auc, top2")
    model.set_dataset(samples, valid=samples)
    record, scores = model.run().records[0], model.predict(x).reshape(-1, 3)
    assert [record[f"valid_{key}"] for key in ("f1", "auc", "top2")] == pytest.approx(
        [
            metrics.f1_score(y, scores.argmax(1), average="macro"),
            metrics.roc_auc_score(y, scores, multi_class="ovr"),
            metrics.top_k_accuracy_score(y, scores, k=2),
        ]
    )


def test_regression_targets_are_in_the_units_of_the_labels(build, samples):
    x, y = samples[0], samples[0][:, 0] * 300 + 1000
    model = build("1:1:6", "loss=mse | batch_size=7 | metrics=mae", out="fully_connected | unit=1")
    model.set_dataset(nntrain.create_dataset((x, y), scale_labels=True))
    model.run()
    expected = metrics.mean_absolute_error(y, model.predict(x).ravel())
    assert model.evaluate()["mae"] == pytest.approx(expected, rel=1e-5)


def test_logits_are_cut_at_zero_and_padding_is_left_out(build):
    model = build("1:1:1", "loss=cross_logits", out="activation | activation=none")
    model.set_dataset(([[0.2], [-0.2]], [1, 0]))
    assert model.evaluate()["accuracy"] == 1
    keys = "loss=cross_sigmoid_logits | metrics=recall"
    model = build("1:1:2", keys, out="activation | activation=none")
    model.set_dataset(([[0.2, 3]], [[1, 1]]))
    assert model.evaluate()["recall"] == 1
    model = build("1:2:2", "loss=cross", out="activation | activation=softmax")
    model.set_dataset(([[[0, 1], [0, 1]]], [[[0, 1], [0, 0]]]))
    assert model.evaluate()["accuracy"] == 1


def test_training_reports_and_int8_share_one_threshold(build, cli):
    pytest.importorskip("onnxruntime")
    logits = np.float32([[-2], [-1], [-0.3], [-0.2], [0.1], [0.2], [0.3], [0.4]])
    np.savez("logits.npz", x=logits, y=np.float32(logits > 0))
    model = build("1:1:1", "loss=cross_logits | metrics=recall", out="fully_connected | unit=1")
    model.set_weights({"out.weight": [1], "out.bias": [0]})
    model.set_dataset(nntrain.create_dataset("npz", path="logits.npz"))
    model.save("model.safetensors")
    found = json.loads(cli("eval model.safetensors --json").out)
    assert found["accuracy"] == found["recall"] == 1
    assert [(row["recall"], row["precision"]) for row in found["classes"]] == [(1, 1), (1, 1)]
    assert nntrain.export_int8(model, "model.onnx").scores == (1, 1)
