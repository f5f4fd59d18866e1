"""The estimators, inside scikit-learn's own tools."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import datasets
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nntrain
from nntrain.cli import main
from nntrain.sklearn import Classifier, Regressor

from support import ROOT, thorough

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "repeated rows fall into other batches than weighted ones, and change the validation split"
    )
}
LINEAR = """\
[Model]
loss = {}
epochs = 150
batch_size = 200
[Optimizer]
type = adam
learning_rate = 0.05
[out]
type = fully_connected
input_shape = auto
{}
"""
REGRESSION = LINEAR.format("mse", "unit = auto").encode()
CLASSIFICATIONS = {
    "softmax": LINEAR.format("cross", "unit = auto | activation = softmax").encode(),
    "sigmoid": LINEAR.format("cross", "unit = 1 | activation = sigmoid").encode(),
    "logits": LINEAR.format("cross_logits", "unit = auto").encode(),
    "layer": LINEAR.format("none", "unit = auto\n[loss]\ntype = cross_softmax").encode(),
}

pytestmark = pytest.mark.filterwarnings("ignore::nntrain.Notice")


@parametrize_with_checks(
    [
        Classifier(REGRESSION.replace(b"mse", b"cross_logits"), epochs=12),
        Regressor(REGRESSION, epochs=25),
    ],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learns_checks(estimator, check):
    """On a small model, for time's sake. `tools/check_estimators.py` checks the drafted ones."""
    check(estimator)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_prediction_does_not_depend_on_the_other_rows(rng, backend):
    x = rng.normal(size=(21, 3))
    fitted = Regressor(REGRESSION, epochs=3, overrides=[f"Model.backend={backend}"]).fit(x, x[:, 0])
    for rows in (rng.permutation(len(x))[:count] for count in (21, 21, 17)):
        np.testing.assert_allclose(fitted.predict(x[rows]), fitted.predict(x)[rows], 0, 1e-12)


@pytest.fixture
def mixed(rng):
    size, town = rng.normal(50, 10, 200).round(2), rng.integers(3, size=200)
    x = pd.DataFrame(
        {
            "size, m²": np.where(np.arange(200) % 20, size, np.nan),
            "town": np.array(["Ely", "Rye", "Wem"])[town],
            "zone": pd.Categorical(rng.choice([10, 20], 200)),
            "label": rng.random(200) > 0.5,
            "rooms": pd.array([None, *rng.integers(1, 5, 199)], "Int64"),
        }
    )
    return x, pd.Series(np.where(size + 10 * town > 60, "dear", "cheap"), name="price")


def test_a_draft_is_the_model_that_new_writes(mixed):
    x, y = mixed[0].drop(columns="zone"), mixed[1]
    x.assign(price=y).to_csv("homes.csv", index=False)
    assert main(["new", "homes.csv", "--label=price", "--output=homes.ini"]) == 0
    model = nntrain.Model("homes.ini")
    model.compile(epochs=5)
    model.run()
    for estimator in Classifier(epochs=5), Classifier("homes.ini", epochs=5):
        found = estimator.fit(x, y).predict_proba(x)
        np.testing.assert_allclose(found, model.predict(x).reshape(-1, 2), atol=1e-6)


def test_a_weighted_model_of_a_mixed_frame_serves_elsewhere(mixed, rng):
    x, y = mixed
    fitted = Classifier(epochs=15).fit(x, y, sample_weight=rng.uniform(1, 2, 200))
    predicted = fitted.predict(x)
    assert np.mean(predicted == y) > 0.9
    polars = pl.DataFrame({name: x[name].to_numpy(object, na_value=None).tolist() for name in x})
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(polars), predicted)
    fitted.model_.save("homes.safetensors")
    x.to_csv("new.csv", index=False)
    assert main(["predict", "homes.safetensors", "new.csv", "--output=out.csv"]) == 0
    assert pd.read_csv("out.csv")["prediction"].tolist() == predicted.tolist()


def test_a_pickle_does_not_hold_the_samples(rng):
    x = rng.random((5000, 4))
    assert len(pickle.dumps(Regressor(REGRESSION, epochs=1).fit(x, x.sum(1)))) < x.nbytes / 10


@pytest.mark.parametrize(
    "classes",
    [["a", "A", "NA"], ["", " b", "b"], ['x, "y"', "1", "z # |"], [9, 10, -3], [True, False]],
    ids=str,
)
def test_any_values_are_classes(classes):
    codes = np.arange(30) % len(classes)
    x, y = np.eye(3)[codes], np.array(classes)[codes]
    fitted = Classifier(CLASSIFICATIONS["softmax"], epochs=40).fit(x, y)
    assert fitted.classes_.tolist() == sorted(classes)
    assert fitted.predict(x).tolist() == y.tolist()


def test_a_few_whole_numbers_are_still_regression_targets(rng):
    x = rng.random((100, 2))
    y = np.rint(3 * x[:, 0])
    assert Regressor(epochs=20).fit(x, y).score(x, y) > 0.8


def test_weights_give_weighted_least_squares(rng):
    x, y = rng.standard_normal((200, 2)), rng.standard_normal(200)
    y += np.where(np.arange(200) < 100, x[:, 0], -x[:, 0])
    weights = np.repeat([7, 0, 1], [100, 20, 80])
    found = Regressor(REGRESSION).fit(x, y, weights).predict(x)
    np.testing.assert_allclose(found, LinearRegression().fit(x, y, weights).predict(x), atol=0.01)


@pytest.mark.parametrize("head", CLASSIFICATIONS)
def test_weights_give_weighted_logistic_regression(rng, head):
    x = rng.standard_normal((200, 2))
    y = x[:, 0] + 2 * rng.standard_normal(200) > 0
    weights = np.where(y, 500, 100)
    found = Classifier(CLASSIFICATIONS[head]).fit(x, y, weights).predict_proba(x)
    expected = LogisticRegression(C=np.inf).fit(x, y, weights).predict_proba(x)
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_file_for_other_data_keeps_its_keys_and_writes_nothing(rng):
    x, y = datasets.load_digits(return_X_y=True)
    overrides = ["Model.save_path=weights.bin"]
    estimator = Classifier(ROOT / "models/digits.ini", epochs=3, overrides=overrides)
    assert estimator.fit(x, y, rng.uniform(1, 2, len(y))).score(x, y) > 0.9
    assert "valid_accuracy" in estimator.history_.kept
    assert not list(Path().iterdir())


@thorough
def test_searches_in_other_processes_give_the_same_scores(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    x, y = datasets.load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), Classifier(epochs=4, random_state=1))
    grid = {"classifier__learning_rate": [1e-7, 0.01]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(x, y)
    assert search.best_params_ == {"classifier__learning_rate": 0.01}
    assert search.best_score_ == cross_val_score(search.best_estimator_, x, y, cv=2).mean() > 0.85


def test_all_columns_of_an_array_are_used_even_a_counter(rng):
    x = np.column_stack([np.arange(100), rng.random(100)])
    assert Regressor(epochs=30).fit(x, 2 * x[:, 0]).score(x, 2 * x[:, 0]) > 0.9


def test_an_array_of_truth_values_is_one_of_numbers(rng):
    x = rng.random((40, 2)) > 0.5
    fitted = Regressor(REGRESSION, epochs=1).fit(x, x.sum(1))
    np.testing.assert_array_equal(fitted.predict(x), fitted.predict(x.astype(float)))


def test_columns_that_a_draft_leaves_out_are_named(mixed):
    x, y = mixed
    with pytest.warns(nntrain.Notice, match="leaves out the column 'id'"):
        Classifier(epochs=1).fit(x.assign(id=range(200)), y)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Classifier(REGRESSION), "needs a cross-entropy"),
        (Regressor(CLASSIFICATIONS["softmax"]), "use a Classifier"),
        (Regressor(REGRESSION, overrides=["outt.unit=3"]), "did you mean 'out'"),
        (Regressor(overrides=["train_set.window=3"]), "takes no windows"),
        (Regressor(overrides=["train_set.standardise=true"]), "did you mean 'standardize'"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(rng, estimator, message):
    with pytest.raises(nntrain.ConfigError, match=message):
        estimator.fit(rng.random((20, 2)), np.arange(20) % 2)
