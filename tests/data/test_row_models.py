"""The encodings of a table's columns, and the models that `new` writes for its rows."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import stats
from sklearn.preprocessing import RobustScaler

import nntrain


def test_robust_scaling_takes_the_quartiles_or_else_the_deviation(bench, rng):
    frame = pd.DataFrame({"a": rng.standard_cauchy(50), "b": [0] * 48 + [4, 9], "label": 1.5})
    x = bench(content=frame, cross=False, standardize=True, robust_scaling=True).read().x
    expected = RobustScaler(unit_variance=True).fit_transform(frame[["a"]])
    np.testing.assert_allclose(x, np.c_[expected, stats.zscore(frame.b)], rtol=1e-4, atol=1e-6)


def test_only_numbers_with_gaps_get_marks(table):
    text = "a,b,c,label / 1,5,x,p / ,6,,q / 3,7,x,p"
    x = table(text, mark_missing=True).read().x
    assert x.tolist() == [[1, 5, 1, 0], [2, 6, 0, 1], [3, 7, 1, 0]]


def test_parts_of_dates_agree_with_pandas(bench, rng):
    hours = pd.to_timedelta(rng.integers(0, 2_000_000, 200), "h")
    when = pd.Timestamp("1850-01-01") + hours
    frame = pd.DataFrame({"when": when, "label": 1.5})
    x = bench(content=frame, cross=False, date_parts=True).read().x
    parts = [
        when.hour / 24,
        when.day_of_week / 7,
        (when.day - 1) / 31,
        (when.day_of_year - 1) / 366,
    ]
    np.testing.assert_allclose(x[:, 1:] / 12**0.5 + 0.5, np.transpose(parts), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*training never saw")
def test_new_learns_from_weekdays_gaps_and_a_large_category(run, rng):
    rows, effects = 1200, rng.normal(size=210)
    shop, gap = rng.integers(210, size=rows), rng.random(rows) < 0.3
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=rows), "D")
    frame = pd.DataFrame(
        {
            "kind": rng.choice(["p", "q"], rows),
            "shop": [f"shop {n}" for n in shop],
            "size": np.where(gap, np.nan, rng.normal(size=rows).round(2)),
            "day": day,
            "label": effects[shop] + 2 * gap + 2 * (day.day_of_week >= 5),
        }
    )
    frame[:1100].to_csv("t.csv", index=False)
    run("new t.csv")
    run("train t.ini --save m.safetensors --set Model.epochs=25")
    model = nntrain.Model("m.safetensors")
    assert model.get_layer("numbers").get_property("columns").replace(" ", "") == "2,3,5,6,7,8"
    errors = model.predict(frame[1100:]).ravel() - frame.label[1100:]
    # Each of the three causes has about a third of the variance.
    assert np.mean(errors**2) < 0.15 * frame.label.var()


@pytest.mark.parametrize("option", ["", "--small"])
def test_either_model_exports_with_its_scaling(run, rng, option):
    x = rng.lognormal(size=(60, 3)).astype("f4")
    pd.DataFrame(x, columns=[*"abc"]).assign(label=x[:, 0] > x[:, 1]).to_csv("t.csv", index=False)
    run(f"new t.csv {option}")
    assert ("ensemble" in Path("t.ini").read_text()) == (not option)
    run("train t.ini --save m.safetensors --save m.onnx --set Model.epochs=3")
    (got,) = onnxruntime.InferenceSession("m.onnx").run(None, {"row": x.reshape(60, 1, 1, 3)})
    np.testing.assert_allclose(got, nntrain.Model("m.safetensors").predict(x), atol=1e-4)
