"""No row is merged, dropped or made up, and `predict` reads a file as training read its own."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nntrain
from nntrain.data import Preprocessing
from nntrain.data.raw_inputs import open_inputs
from nntrain.data.tables import grid
from nntrain.data.tables.dates import to_days
from nntrain.errors import DataError, Notice


def read_new(made, text, name="new.csv", **keys):
    """The feed of a file to predict on, with the preprocessing as a saved model has it."""
    Path(name).write_text(text.replace(" / ", "\n"), encoding="utf-8", newline="")
    saved = Preprocessing.from_json(made.learned.to_json())
    return open_inputs(Path(name), made.signature, saved, **keys)


def cells_of(feed):
    return feed.captions(np.arange(feed.count))[1]


def test_large_labels_keep_their_digits(run):
    rows = (f"{i},{1_700_000_000 + i}" for i in range(200))
    Path("t.csv").write_text("\n".join(["x,label", *rows]))
    run("new t.csv")
    run("train t.ini --save m.safetensors --set Model.epochs=10")
    printed = pd.read_csv(io.StringIO(run("predict m.safetensors t.csv").out)).prediction
    assert np.abs(printed - 1_700_000_000 - np.arange(200)).mean() < 8
    returned = nntrain.Model("m.safetensors").predict("t.csv").ravel()
    np.testing.assert_allclose(printed, returned, rtol=0, atol=1e-4)


def test_ordinary_labels_come_back_as_float32(table):
    made = table("x,label / 1,1000.5 / 2,1010 / 3,990", cross=False)
    (restored,) = made.learned.outputs([np.zeros((1, 1, 1, 1), np.float32)])
    assert restored.dtype == np.float32 and restored.item() == pytest.approx(3000.5 / 3)


def test_a_row_of_empty_cells_is_predicted_but_not_trained_on(table, notes):
    made = table("v,w,label / 1,2,x / ,, / 3,6,y")
    assert made.read().x.tolist() == [[1, 2], [3, 6]]
    assert "t.csv:3: rows of empty cells are left out" in notes.text
    assert made.read(read_new(made, "v,w / 1,2 / , / 9,3")).x.tolist() == [[1, 2], [2, 4], [9, 3]]
    assert read_new(made, "v,w / 1,2 / ,").count == read_new(made, "v,w / , / ,").count == 2
    assert read_new(made, "v,w / 1,2 / , / ,").count == 1
    assert "new.csv:3: empty rows at the end are left out" in notes.text


@pytest.mark.parametrize("line", [22, 284])
@pytest.mark.parametrize("text", ['"never again" is what she said', '"never closed', '"'])
def test_a_quote_between_tabs_is_text_on_any_line(table, line, text):
    made = table("text\tlabel / a\tx / b\ty", text="text")
    rows = [["plain words", "x"]] * 300
    rows[line - 2] = [text, "y"]
    content = "\n".join(map("\t".join, [["text", "label"], *rows]))
    assert cells_of(read_new(made, content, "new.tsv")) == rows


def test_quotes_that_happen_to_pair_up_merge_no_rows_in_silence(table, notes):
    made = table("text,label / a,x / b,y", text="text")
    feed = read_new(made, 'n\ttext / 1\t"so it / 2\tgoes / 3\tfor 5" / 4\t"a\nb"')
    assert [text for _, text in cells_of(feed)] == ['"so it', "goes", 'for 5"', "a\nb"]
    assert read_new(made, 'n,text / 1,a / 2," / 3,"').count == 2
    assert "new.csv:3: the 2 lines from here could be as many rows" in notes.text


def test_rows_that_look_like_a_sheets_furniture_are_data(table):
    made = table("text,label / a,x / b,y", text="text")
    texts = ["sep=;", "```", "fine, really", "good", "Average"]
    assert cells_of(read_new(made, " / ".join(["text", *texts]))) == [[each] for each in texts]
    assert table("how,n,label / min,1,x / max,9,y / mean,2,x").feeds["train"].count == 3


def test_years_can_name_columns(table):
    made = table("2022,2023,churn / 5,1,yes / 2,7,no", label="churn")
    assert made.read(read_new(made, "2023,2022 / 1,5")).x.tolist() == [[5, 1]]


@pytest.mark.parametrize("names", [("1", "2"), ("Mazda RX4", "Valiant")])
def test_row_names_without_a_cell_in_the_header(table, notes, names):
    text = '"light","co2","busy" / "{}",400,501,1 / "{}",0,420,0'.format(*names)
    made = table(text, label="busy")
    assert made.read().x.tolist() == made.read(read_new(made, text)).x.tolist()
    assert made.read().x.tolist() == [[400, 501], [0, 420]]
    assert "column 1 has no name" in notes.text


def test_a_missing_category_is_learned(run):
    prices = {"EU": 10.5, "NA": 50.5, "AS": 30.5}
    rows = [f"{region},{prices[region]}" for region in ["EU", "EU", "NA", "AS"] * 15]
    Path("t.csv").write_text("\n".join(["region,price", *rows]))
    run("new t.csv")
    run("train t.ini --save m.safetensors --set Model.epochs=30")
    predicted = nntrain.Model("m.safetensors").predict({"region": list(prices)}).ravel()
    np.testing.assert_allclose(predicted, list(prices.values()), atol=4)


@pytest.mark.parametrize(
    "cell",
    [
        *["31/01/2024 15:30", "31.1.2024, 15:30:00", "31/01/24 3:30 PM", "31-Jan-24 15:30"],
        *["31 January 2024 15:30 UTC", "Jan 31, 2024 3:30pm", "2024-01-31 16:30:00.000+0100"],
    ],
)
def test_spellings_of_a_date(cell):
    assert to_days(cell, "day_first") == pytest.approx(45322 + 15.5 / 24, abs=1e-9)


def test_the_order_in_dates_is_settled_by_any_row_and_holds_in_predict(table, monkeypatch):
    monkeypatch.setattr(grid, "_CHUNK_CELLS", (0, 0))
    made = table("d,label" + " / 01/02/2024,x" * 300 + " / 31/01/2024,y")
    assert made.read().x[[0, -1], 0].tolist() == [45323, 45322]
    assert made.read(read_new(made, "d / 02/01/2024")).x.item() == 45293
    assert made.learned.inputs({"d": "02/01/2024"}, made.signature)[0].item() == 45293
    with pytest.raises(DataError, match=r"new.csv:2: .* does not have the day first"):
        read_new(made, "d / 01/31/2024")
    assert made.read(read_new(made, "d / 01/31/2024", dates="month_first")).x.item() == 45322


def test_the_decimal_mark_and_units_hold_in_predict(table):
    made = table("a;b;label / 0,5;1,5 kg;x / 1.250;2,25 kg;y")
    assert made.read().x.tolist() == [[0.5, 1.5], [1250, 2.25]]
    assert made.read(read_new(made, "a;b / 1.250;1,125 kg")).x.tolist() == [[1250, 1.125]]
    assert made.read(read_new(made, "a,b / 1.250,3")).x.tolist() == [[1.25, 3]]
    with pytest.raises(DataError, match="'3 lb' in the column 'b' is not a number"):
        read_new(made, "a;b / 1;3 lb")


def test_a_long_cell(table):
    made = table("text,label / a,x / b,y", text="text")
    text = "long, " * 30_000
    assert cells_of(read_new(made, f'n,text / 1,"{text}" / 2,b')) == [["1", text], ["2", "b"]]


FORECAST = {"label": "v", "ignore": "day", "window": 2, "horizon": 1, "scale_labels": False}


@pytest.mark.parametrize("days", [(16, 15, 14, 13, 12), (14, 12, 16, 13, 15)])
def test_a_forecast_runs_forward_in_time(table, notes, days):
    text = "day,v" + "".join(f" / {day}/01/2024,{day}" for day in days)
    made = table(text, cross=False, **FORECAST)
    assert (made.read().x.tolist(), made.read().y.tolist()) == ([[12, 13], [14, 15]], [[14], [16]])
    assert "sorted by 'day'" in notes.text
    assert read_new(made, text, mark_forecasts=True).captions(np.arange(2)) == (
        ["day", "v", "is_forecast"],
        [["14/01/2024", "14", "0"], ["16/01/2024", "16", "1"]],
    )


def test_times_of_day_that_pass_midnight_are_not_sorted(table):
    text = "day,v" + "".join(f" / {hour % 24}:00,{hour}" for hour in range(21, 27))
    with pytest.warns(Notice, match="'day' goes back"):
        assert table(text, cross=False, **FORECAST).read().x.tolist() == [[21, 22], [23, 24]]


def test_a_forecast_trains_on_the_windows_that_have_a_label(run):
    levels = ["NA" if day % 100 == 50 else f"{np.sin(day / 3):.3f}" for day in range(300)]
    Path("t.csv").write_text("\n".join(["level", *levels]))
    assert "3 windows are left out" in run("new t.csv --window 8 --horizon 1").err
    assert "keep_best = true" in Path("t.ini").read_text()
    model = nntrain.Model("t.ini")
    model.compile()
    history = model.run(epochs=2)
    assert np.isfinite([*history.loss, *history.valid_loss]).all()


PIECES = [*",;\"' \n\r\t|ab1é", "```", "sep=", "Total", "mean", "NA", "text", "n", "1,5", "\\"]
ROWS = st.lists(
    st.tuples(
        st.none() | st.floats(-1e6, 1e6) | st.integers(-9, 3000),
        st.lists(st.sampled_from(PIECES), max_size=4).map("".join),
    ),
    min_size=1,
    max_size=8,
)


@pytest.mark.filterwarnings("error::nntrain.errors.Notice")
@given(
    ROWS,
    st.sampled_from([["n", "text"], ["text", "n"], ["text"], ["n"]]),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["csv", "pandas", "pandas with its index"]),
)
def test_what_csv_and_pandas_wrote_comes_back_whole(
    table, notes, rows, names, separator, quoting, writer
):
    keys = {"inputs": "n"} if "n" in names else {"inputs": "text", "text": "text"}
    made = table("n,text,label / -1,a,x / 1,b,y", **keys)
    frame = pd.DataFrame(rows, columns=["n", "text"], dtype=object)[names]
    out, options = io.StringIO(), {"quoting": quoting, "lineterminator": "\r\n"}
    if writer == "csv":
        csv.writer(out, delimiter=separator, **options).writerows([names, *frame.to_numpy()])
    else:
        frame.to_csv(out, sep=separator, index=writer != "pandas", **options)
    notes.clear()
    # Three things cannot be told from the file, and each has its message.
    try:
        feed = read_new(made, out.getvalue())
    except Notice as notice:
        assert "row of totals" in str(notice) and rows[-1][0] is None
        return
    except DataError:
        assert "they are read as rows" in notes.text
        return
    if "empty rows at the end" in notes.text or "they are read as rows" in notes.text:
        return
    header, cells = feed.captions(np.arange(feed.count))
    if "text" in names:  # Spaces around a cell mean nothing.
        found = [row[header.index("text")].replace(" ", "").strip() for row in cells]
        assert found == [text.replace(" ", "").strip() for _, text in rows]
    if "n" in names:
        assert made.read(feed, dtype=np.float64).x.ravel().tolist() == [n or 0 for n, _ in rows]
