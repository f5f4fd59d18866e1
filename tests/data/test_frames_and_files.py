"""A table is the same as CSV, Parquet, Excel, JSON Lines or a data frame."""

import io
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import nntrain
from nntrain.data.starter import propose_for_frame
from nntrain.data.tables import typed
from nntrain.errors import ConfigError, DataError

INI = b"""
[Model]
loss = mse
epochs = 2
batch_size = 8
[Optimizer]
type = sgd
learning_rate = 0.05
[out]
type = fully_connected
input_shape = auto
unit = 1
"""
KEYS = {"label": "price", "standardize": True, "validation_split": 0.2}
WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.parquet": pd.DataFrame.to_parquet,
    "t.xlsx": lambda frame, path: frame.assign(sold=frame.sold.dt.tz_convert(None)).to_excel(path),
    "t.jsonl": lambda frame, path: frame.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
}
TYPES = {"t.csv": "csv", "t.parquet": "parquet", "t.xlsx": "excel", "t.jsonl": "jsonl"}


@pytest.fixture
def frame(rng, monkeypatch):
    monkeypatch.setattr(typed, "_CHUNK_ROWS", 16)
    columns = {
        "area": rng.uniform(30, 200, 40).round(3),
        "rooms": pd.array(rng.integers(1, 6, 40), "Int64"),
        "city": pd.Categorical(rng.choice(["Rome", "Oslo", "Łódź"], 40)),
        "seller": pd.array(rng.choice(["agent", "owner"], 40), "string"),
        "garden": pd.array(rng.random(40) < 0.5, "boolean"),
        "sold": pd.date_range("2024-03-01", periods=40, freq="37h", tz="Europe/Oslo"),
    }
    frame = pd.DataFrame(columns)
    for at in range(len(columns)):
        frame.iloc[[at, 20], at] = None
    return frame.assign(price=rng.uniform(100, 900, 40).round(2))


def trained(data, ini=INI, **keys):
    model = nntrain.Model(ini)
    model.set_dataset(nntrain.create_dataset(data, **keys))
    model.compile()
    model.run()
    return model


def test_every_form_gives_the_same_model_and_the_same_predictions(frame):
    for name, write in WRITERS.items():
        write(frame, name)
    frames = [frame, frame.set_index("sold").convert_dtypes(), pl.from_pandas(frame)]
    models = [trained(kind, path=name, **KEYS) for name, kind in TYPES.items()]
    models += [trained(frames[0], **KEYS), trained(frames[2], **KEYS)]
    expected = models[0].predict("t.csv")
    assert len(np.unique(expected)) == 40
    for model in models:
        np.testing.assert_array_equal(model.predict("t.csv"), expected)
    for x in [*WRITERS, *frames, frames[2].lazy(), frame.to_dict("records"), frame.iloc[:, ::-1]]:
        np.testing.assert_array_equal(models[0].predict(x), expected)


def test_new_and_predict_take_every_file(frame, run):
    texts, predictions = set(), set()
    for name, write in WRITERS.items():
        write(frame, name)
        run(f"new {name} --output {name}.ini")
        text = Path(f"{name}.ini").read_text()
        texts.add(text.replace(f"type = {TYPES[name]}\npath = {name}", ""))
    run("train t.parquet.ini --save m.safetensors --set Model.epochs=1")
    for name in WRITERS:
        out = run(f"predict m.safetensors {name}").out
        predictions.add(tuple(pd.read_csv(io.StringIO(out)).prediction))
    assert len(texts) == len(predictions) == 1
    text, keys = propose_for_frame(frame, ["price"])
    model = nntrain.Model(text.encode())
    model.set_dataset(nntrain.create_dataset(frame, **keys))
    model.compile()
    model.run(epochs=1)
    np.testing.assert_allclose(model.predict(frame).ravel(), predictions.pop(), 1e-6)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_a_frame_beside_its_labels_has_its_columns_matched_by_name(make, rng):
    x = rng.normal(size=(16, 2))
    frame = make({"a": x[:, 0], "b": x[:, 1]})
    model = trained((frame, frame["a"]), standardize=True)
    expected = trained((x, x[:, 0]), standardize=True).predict(x)
    model.save("m.safetensors")
    for given in (frame, frame[["b", "a"]], x):
        np.testing.assert_allclose(nntrain.Model("m.safetensors").predict(given), expected, 1e-5)
    with pytest.raises(DataError, match="no column 'b'"):
        model.predict(frame[["a"]])


def test_a_mixed_frame_beside_its_labels(frame):
    keys = {"standardize": True, "scale_labels": True, "validation_split": 0.2}
    model = trained((frame.drop(columns="price"), frame.price), **keys)
    np.testing.assert_allclose(model.predict(frame), trained(frame, **KEYS).predict(frame), 1e-5)
    with pytest.raises(DataError, match="missing value"):
        trained((frame[["area"]], frame.city))


def test_categorical_numbers_beside_their_labels_stay_numbers(bench):
    frame = pd.DataFrame({"c": pd.Categorical([7, 3, 7])})
    assert bench(content=(frame, [0.5, 1, 2]), cross=False).read().x.tolist() == [[7], [3], [7]]


def test_a_lazy_frame_is_collected(bench):
    frame = pl.LazyFrame({"c": [7, 3, 7], "label": [0.5, 1, 2]})
    for content in (frame, (frame.drop("label"), [0.5, 1, 2])):
        assert bench(content=content, cross=False).read().x.tolist() == [[7], [3], [7]]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (pd.Categorical([7, 3, None]), [[0, 1], [1, 0], [1, 0]]),
        (pl.Series(["b", "a", None], dtype=pl.Enum(["b", "a"])), [[0, 1], [1, 0], [1, 0]]),
        (pl.Series([1.0, None, np.nan, 3.0]), [1, 2, 2, 3]),
        (pd.Series([1, None, np.nan, pd.NA, pd.NaT, 3.0], dtype=object), [1, 2, 2, 2, 2, 3]),
        (pd.Series([1, None, 3], dtype="int8[pyarrow]"), [1, 2, 3]),
        (pl.Series([Decimal("1.250"), None, Decimal("2.750")]), [1.25, 2, 2.75]),
        (pl.Series([date(1900, 1, 1), None, date(1900, 1, 3)]), [2, 3, 4]),
        (pl.Series([datetime(1900, 1, 1, 12)]).dt.replace_time_zone("Etc/GMT-6"), [2.25]),
        (pl.Series([timedelta(minutes=1), None, timedelta(0)]), [60, 30, 0]),
        (pd.Series([timedelta(minutes=1), None, timedelta(0)]), [60, 30, 0]),
    ],
)
def test_a_columns_own_type_counts(bench, column, values):
    make = pl.DataFrame if isinstance(column, pl.Series) else pd.DataFrame
    frame = make({"c": column, "label": np.arange(len(column)) / 2})
    assert bench(content=frame, cross=False).read().x.tolist() == np.c_[values].tolist()


def test_a_folder_of_parquet_files(bench, frame):
    Path("parts").mkdir()
    frame[:25].to_parquet("parts/1.parquet", row_group_size=10)
    frame[25:].iloc[:, ::-1].to_parquet("parts/2.parquet")
    parts = bench(type="parquet", path="parts", label="price", cross=False)
    assert (
        parts.read().x.tolist()
        == bench(content=frame, label="price", cross=False).read().x.tolist()
    )


def test_a_sheet_is_chosen_and_read_as_people_keep_it(bench, notes):
    book = openpyxl.Workbook()
    for row in (["Sales"], [], ["a", "b", "label"], [1.234, "5", "x"], [], [2, None, "y"]):
        book.active.append(row)
    other = book.create_sheet("Other")
    for row in (["c", "label"], [1, "x"], ["#DIV/0!", "y"], [2, "y"]):
        other.append(row)
    book.create_sheet("Cover", 0).append(["Exported today"])
    book.save("t.xlsx")
    made = bench(type="excel", path="t.xlsx")
    assert made.read(dtype=np.float64).x.tolist() == [[1.234, 5], [2, 5]]
    assert "reading the sheet 'Sheet' of 3" in notes.text
    with pytest.raises(DataError, match=r"t\.xlsx:3: '#DIV/0!'"):
        bench(type="excel", path="t.xlsx", sheet="other")
    with pytest.raises(DataError, match="no sheet 'x'; its sheets are"):
        bench(type="excel", path="t.xlsx", sheet="x")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", b"PK\3\4\xff", "t.xlsx is not an Excel workbook"),
        ("t.xls", b"", "save it as .xlsx"),
        ("t.parquet", b"a,b\n1,2", "t.parquet is not a Parquet file"),
        ("t.jsonl", b'{"a": 1}\n{"a": ', "t.jsonl:2: this line is not a JSON object"),
        ("t.jsonl", b'[{"a": 1}]', "t.jsonl:1: this line is not a JSON object"),
        ("t.jsonl", b"", "t.jsonl is empty"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(run, name, content, message):
    Path(name).write_bytes(content)
    assert message in run(f"new {name}", status=2).err


@pytest.mark.parametrize(("name", "module"), [("t.xlsx", "openpyxl"), ("t.parquet", "pyarrow")])
def test_a_missing_extra_is_named(bench, monkeypatch, name, module):
    Path(name).touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=f"needs the extra '{TYPES[name]}'"):
        bench(type=TYPES[name], path=name)


def test_new_and_predict_take_the_sheet_and_the_order_in_dates(run):
    frame = pd.DataFrame({"day": ["01/02/2024", "03/02/2024"], "a": [1, 2], "label": [*"xy"]})
    with pd.ExcelWriter("t.xlsx") as book:
        frame.to_excel(book, sheet_name="Old", index=False)
        frame.assign(a=[5, 6]).to_excel(book, sheet_name="New", index=False)
    run("new t.xlsx --sheet New --dates day_first")
    assert {"sheet = New", "dates = day_first"} <= {*Path("t.ini").read_text().splitlines()}
    run("train t.ini --save m.safetensors --set Model.epochs=1")
    assert "01/02/2024,5,x" in run("predict m.safetensors t.xlsx --sheet New").out
