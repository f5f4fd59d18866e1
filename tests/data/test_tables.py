from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nntrain.config import Section
from nntrain.data import Dataset, Port, Signature, prepare
from nntrain.data.raw_inputs import open_inputs
from nntrain.data.tables import features, grid, storage
from nntrain.data.tables.cells import to_date, to_number
from nntrain.data.tables.paths import TableFiles
from nntrain.errors import DataError, Notice

CLEAN = "size,price,colour,label\n1.5,1200.25,red,yes\n-2,35,café,no\n3.25,4000,red,no\n"
X = [[1.5, 1200.25, 0, 1], [-2, 35, 1, 0], [3.25, 4000, 0, 1]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"')
    .replace("1200.25", '"1200,25"')
    .replace("3.25", '"3,25"'),
    "thousands points": GERMAN.replace("1200", "1.200").replace("4000", "4.000"),
    "thousands spaces": GERMAN.replace("1200", "1\xa0200"),
    "thousands commas": CLEAN.replace("1200.25", '"$1,200.25"').replace("4000", '"4,000"'),
    "brackets": CLEAN.replace("-2", "(2)"),
    "minus sign": CLEAN.replace("-2", "−2"),
    "letter case": CLEAN.replace("label", "LABEL").replace("4000,red", "4000,Red"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "spaces": CLEAN.replace(",", " , ").replace("red", '"red"'),
    "blank rows": CLEAN.replace("\n", "\n  \n\n") + ",,,\n,,,\n",
    "last separator": CLEAN.replace("\n", ",\n"),
    "title": "Sales, 2024\n\n" + CLEAN,
    "padded title": "Sales;;;\nExported;today;;\n;;;\n" + GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "group names": "Numbers,,Words,\n" + CLEAN,
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(table, way):
    made = table(SAVED[way].encode())
    assert made.read().x.tolist() == X
    assert made.read().y.argmax(axis=1).tolist() == [1, 0, 0]
    assert made.learned.classes(0) == ("no", "yes")
    assert made.read(open_inputs(Path("t.csv"), made.signature, made.learned)).x.tolist() == X


def test_titles_are_noted_once_for_many_files(bench, notes):
    for number in range(3):
        Path(f"{number}.csv").write_text(SAVED["title"], encoding="utf-8")
    assert len(bench(type="csv", path="*.csv").read().rows) == 9
    assert notes.messages == [
        "0.csv:3: the table starts here; the text above it is left out (likewise in 2 more files)"
    ]


def test_a_row_of_totals_is_no_sample(table):
    with pytest.warns(Notice, match="t.csv:5: this row of totals"):
        assert table(CLEAN + "Total,5235.25,,\n").read().x.tolist() == X


def test_a_word_for_totals_that_another_row_has_is_a_category(table, monkeypatch):
    monkeypatch.setattr(grid, "_CHUNK_CELLS", (0, 0))
    rows = ["mean,x", *["median,y"] * 600, "mean,x"]
    assert table("\n".join(["method,label", *rows])).feeds["train"].count == len(rows)


@pytest.mark.parametrize(
    ("text", "has_header"),
    [
        ("1,label / 2,x / 3,y", True),
        ("size,7 / 2,3 / 4,5", True),
        ("colour,shape / red,round / red,long", True),
        ("red,round / red,long / red,flat", False),
        ("2022,2023,2024,churn / 5,1,3,yes / 2,2,8,no", True),
        ("1,2,3,yes / 5,1,3,yes / 2,2,8,no", False),
        ("2022,2023,churn / 5,1,yes / 2,2,no", True),
        ("2024,2023,2022 / 5,1,3 / 2,2,8", True),
        ("7,churn" + " / 5,yes / 2,no" * 4, True),
        ("1,2,x / 3,4,y", False),
        ("0,1,2 / 5,1,3 / 2,2,8", True),
        ("1,2,3 / 5,1,3 / 2,2,8", False),
    ],
)
def test_the_rules_that_tell_a_header_from_a_sample(text, has_header):
    Path("t.csv").write_text(text.replace(" / ", "\n"))
    assert TableFiles(Path("t.csv")).open(["label"]).has_header == has_header


def test_one_unambiguous_number_settles_the_decimal_mark(table):
    made = table("a;b;label / 1.250;3;x / 2.000;0,5;y")
    assert made.read().x.tolist() == [[1250, 3], [2000, 0.5]]


def test_another_encoding_is_named_by_its_key(table):
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(DataError, match=r"not UTF-8 text; .* encoding = "):
            table(CLEAN.encode(encoding))
        assert table(CLEAN.encode(encoding), encoding=encoding).read().x.tolist() == X


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,label", "no rows"),
        ("a,b / 1,2", "label = COLUMN.*has a, b"),
        ("a,a,label / 1,2,x", "2 columns named 'a'"),
        ("a,label / 1,x /  / oops,y / 3,x", "t.csv:4: 'oops' in the column 'a' is not a number"),
        ("a,label / 1,x / #DIV/0!,y", "t.csv:3: '#DIV/0!'"),
        ("a,label / 1,x / 1_0,y", "t.csv:3: '1_0'"),
        ("a,label / 1,x / inf,y", "t.csv:3: .*too large"),
        ("a,label / 1,x / 1e39,y", "t.csv:3: .*too large"),
        ("a,label / cm, / 1,x / 2,y", "t.csv:2: 'cm'"),
        ("a,label / 1,x / 2, / 3,y", "t.csv:3: this row has no value in the column 'label'"),
        ("a,b,label / 1,2,x / 3,y", "t.csv:3: this row has 2 cells"),
        ("a,b,label / 1,2,x / 3,4,5,y", "t.csv:3: this row has 4 cells"),
        ('a,label / 1,"x / 2,y / 3,x', "t.csv:2: a cell that starts with a quote"),
        ("a;label / 1,234;x / 2;y", "t.csv:2: '1,234' .* decimal = "),
        ("a;label / 1.234;x / 2;y", "t.csv:2: '1.234' .* decimal = "),
        ("a;label / 1,5;x / 2,5;y / 3.5;x", "t.csv:4: '3.5' .* decimal comma"),
        ("a,label / 01/02/2024,x / 03/04/2024,y", "t.csv:2: .* year first"),
        ("a,label / 1,x / 2,x", "all training rows have the label 'x'"),
        ("a,label / 1,x / 2,y / 3,x / 4,y / 5,yy", "3 classes.*'yy', as in t.csv:6"),
        ("a,label / 1,0 / 2,1 / 3,7", "t.csv:4 has the label '7'"),
    ],
)
def test_a_fault_is_reported_with_its_file_and_row(table, text, message):
    with pytest.raises(DataError, match=message):
        table(text, "auto", 2)


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        *[("1,234", "point", 1234), ("1,234", "comma", 1.234), ("1'234.5", "point", 1234.5)],
        *[("12%", "point", 0.12), ("0,5 €", "comma", 0.5), ("1.5-", "point", -1.5)],
        *[("１２", "point", 12), ("1,5E-1", "comma", 0.15), ("1,23,456", "point", 123456)],
        *[(text, "point", None) for text in ("1,5", "1 2", "1-2", "--1", "(1", ".", "10²", "1½")],
    ],
)
def test_numbers(cell, decimal, value):
    assert to_number(cell, decimal) == value


def test_a_date_equals_its_spreadsheet_serial():
    spellings = ("2024-01-05 12:00", "2024/1/5 12:00", "2024-01-05T13:00+01:00", "45296.5")
    assert {to_date(cell, "point") for cell in spellings} == {45296.5}


def test_a_space_never_separates_and_an_apostrophe_never_quotes(table):
    made = table("item,size,label / kid 's red rain hat,1,head / girls' wool sock 12 pack,2,foot")
    assert made.read().x.tolist() == [[0, 1, 1], [1, 0, 2]]
    assert made.learned.classes(0) == ("foot", "head")


def test_a_constant_column_is_only_centred(table, notes):
    made = table("a,b,label / 1,0.1,x / 2,0.1,y / 3,0.1,x", standardize=True)
    np.testing.assert_allclose(made.read().x[:, 1], 0, atol=1e-12)
    assert "column 'b'" in notes.text
    (x,) = made.learned.inputs({"a": [2], "b": [0.2]}, made.signature)
    np.testing.assert_allclose(x.ravel(), [0, 0.1], atol=1e-6)


def test_missing_cells_are_filled_from_the_training_rows_and_counted(table, notes):
    text = "a,c,label / 1,p,x / NA,q,y / 3,,x / 5,q,y / 100,p,x / ,p,y"
    made = table(text, validation_split=0.34, split_by="latest")
    assert made.read().x.tolist() == [[1, 1, 0], [3, 0, 1], [3, 0, 1], [5, 0, 1]]
    assert made.read("valid").x[:, 0].tolist() == [100, 3]
    assert "filled 3 missing cells" in notes.text and "2 in 'a', 1 in 'c'" in notes.text


def test_a_missing_category_can_be_one_of_its_own(table, notes):
    made = table("c,label / p,x / q,y / ,x / q,y", mark_missing=True)
    assert made.read().x.tolist() == [[1, 0], [0, 1], [0, 0], [0, 1]]
    assert "took 1 missing cell as a category of its own: 1 in 'c'" in notes.text


def test_the_markers_of_missing_cells_can_be_chosen(table):
    made = table("a,c,label / 1,NA,x / -999,EU,y / 3,NA,x", missing="-999")
    assert made.read().x.tolist() == [[1, 0, 1], [2, 1, 0], [3, 0, 1]]


def test_a_category_that_training_never_saw(table):
    with pytest.warns(Notice, match="t.csv:4: training never saw 'r' in the column 'c'"):
        made = table("c,label / p,x / q,y / r,x", validation_split=0.3, split_by="latest")
    assert made.read("valid").x.tolist() == [[0, 0]]


def test_letter_case_can_count(table, notes):
    assert table("c,label / a,x / A,y / b,x").read().x.shape == (3, 2)
    assert "case_sensitive = true" in notes.text
    assert table("c,label / a,x / A,y / b,x", case_sensitive=True).read().x.shape == (3, 3)


def test_standardize_spares_categories_and_the_columns_it_is_told_to(table):
    made = table("a,b,c,label / 1,5,p,x / 3,7,q,y", standardize=True, unscaled="b")
    assert made.read().x.tolist() == [[-1, 5, 1, 0], [1, 7, 0, 1]]


def test_columns_can_be_chosen_and_typed(table):
    made = table("id,zip,n,y / 1,10,5,a / 2,9.0,6,b", label="Y", ignore="id", categories="zip")
    assert made.read().x.tolist() == [[0, 1, 5], [1, 0, 6]]


def test_a_table_without_a_header_loses_no_row(table):
    made = table("5.1,3.5,a / 4.9,3.0,b / 4.7,3.2,a", label=3)
    np.testing.assert_allclose(made.read().x[:, 0], [5.1, 4.9, 4.7])
    assert len(table("ham\ta / spam\tb / ham\tc / ham\td", label=1).read().rows) == 4
    assert table("400,500,600,kind / 1,2,1,a / 3,4,1,b", label="kind").read().x.shape == (2, 3)


@pytest.mark.parametrize(
    ("labels", "units", "keys", "classes", "numbers"),
    [
        ("0 2 2.0", 4, {}, ("0", "1", "2", "3"), [0, 2, 2]),
        ("10 9 -1", "auto", {}, ("-1", "9", "10"), [2, 1, 0]),
        ("b b c", "auto", {"classes": "c, a, b"}, ("c", "a", "b"), [2, 2, 0]),
        ("1 0 1", "auto", {"classes": "no, yes"}, ("no", "yes"), [1, 0, 1]),
    ],
)
def test_classes(table, labels, units, keys, classes, numbers):
    made = table("a,label" + "".join(f" / 1,{y}" for y in labels.split()), "auto", units, **keys)
    assert made.learned.classes(0) == classes
    assert made.read().y.argmax(axis=1).tolist() == numbers


def test_a_label_from_python_names_a_numbered_class(table):
    made = table("a,label / 1,1 / 2,2 / 3,3")
    (y,) = made.learned.labels([1, 3.0], made.signature, 2)
    assert y.reshape(2, 3).tolist() == [[1, 0, 0], [0, 0, 1]]
    with pytest.raises(DataError, match="label '0', which is none"):
        made.learned.labels([0], made.signature, 1)


def test_saved_preprocessing_holds_out_the_same_rows(table):
    made = table(
        "a,label" + "".join(f" / {i},{9 - i % 3}" for i in range(30)), validation_split=0.2
    )
    feeds, _ = prepare({"train": made.dataset}, made.signature, 7, made.learned)
    assert made.read(feeds["valid"]).rows.tolist() == made.read("valid").rows.tolist()
    assert made.learned.inputs("t.csv", made.signature)[0].ravel().tolist() == list(range(30))


def test_one_unit_takes_two_classes(table):
    assert table("a,label / 1,yes / 2,no", "auto", 1).read().y.ravel().tolist() == [1, 0]


def test_regression_targets_are_scaled_for_training_and_come_back(table):
    text = "a,p,q / 1,100,1 / 2,300,5"
    made = table(text, label="p, q", cross=False)
    assert made.read().y.tolist() == [[-1, -1], [1, 1]]
    assert made.learned.outputs(made.read().labels)[0].ravel().tolist() == [100, 1, 300, 5]
    assert table(text, label="p", cross=False, scale_labels=False).read().y.max() == 300
    bounded = [Port("out", (1, 1, 1), bounded=True)]
    with pytest.warns(UserWarning, match="not scaled"):
        assert table(text, (1, 1, 2), bounded, label="p").read().y.max() == 300


def test_columns_are_assigned_to_several_inputs_and_labels(table):
    inputs = [
        Port("w", (1, 1, 1), bounded=True),
        Port("who", (1, 1, 1), True),
        Port("rest", (1, 1, 2)),
    ]
    labels = [Port("cost", (1, 1, 1)), Port("kind", (1, 1, 2), True)]
    text = "user,a,b,w,kind,price / bo,1,2,0.5,x,10 / al,3,6,2,y,20"
    keys = {"label": "kind, price", "standardize": True}
    epoch = table(text, inputs, labels, inputs="a, b, w, who: user", **keys).read()
    assert [x.ravel().tolist() for x in epoch.inputs] == [[0.5, 2], [2, 1], [-1, -1, 1, 1]]
    assert [y.ravel().tolist() for y in epoch.labels] == [[-1, 1], [1, 0, 0, 1]]
    with pytest.raises(DataError, match=r"'who' gets no column.* who: COLUMN"):
        table(text, inputs, labels, **keys)


def test_a_validation_file_is_read_as_the_training_file_was(table):
    made = table(CLEAN, standardize=True)
    Path("v.csv").write_text("Label;colour;extra;price;size\nno;RED;1;4000;3,25\n")
    valid = Dataset(Section.of("valid_set", type="csv", path="v.csv"))
    feeds, _ = prepare({"train": made.dataset, "valid": valid}, made.signature, 0)
    np.testing.assert_array_equal(made.read(feeds["valid"]).x, made.read().x[2:])
    assert made.read(feeds["valid"]).y.tolist() == [[1, 0]]


def test_a_backbone_keeps_its_columns_and_means_under_new_labels(table):
    old = table(CLEAN, standardize=True)
    new = table("kind,colour,price,size / p,red,35,1.5 / q,red,1,2 / r,red,0,3", label="kind")
    signature = Signature(old.signature.inputs, new.signature.labels)
    inherited = replace(old.learned, label_codings=())
    feeds, learned = prepare({"train": new.dataset}, signature, 0, inherited=inherited)
    assert learned.classes(0) == ("p", "q", "r")
    (expected,) = old.learned.inputs([1.5, 35, "red"], signature)
    np.testing.assert_allclose(new.read(feeds["train"]).x[0], expected.ravel(), 1e-6)


@pytest.mark.parametrize(
    "x",
    [
        {"Colour": ["red"], "size": [1.5], "price": np.array([1200.25]), "other": [0]},
        {"colour": "red", "size": 1.5, "price": "1200.25"},
        [{"colour": "red", "size": 1.5, "price": 1200.25}],
        [[1.5, 1200.25, "red"]],
        [1.5, 1200.25, "red"],
        np.array(X[:1]),
        {"x": X[0]},
    ],
)
def test_raw_rows_from_python(table, x):
    made = table(CLEAN, standardize=True)
    np.testing.assert_allclose(
        made.learned.inputs(x, made.signature)[0], made.read().inputs[0][:1], 1e-6
    )


def test_a_table_larger_than_memory_reads_the_same(table, rng, monkeypatch):
    rows = [f"{rng.normal():.4f},{'pqr'[i % 3]},{'' if i < 300 else i},{i % 2}" for i in range(700)]
    text, keys = "\n".join(["a,c,late,label", *rows]), {"standardize": True, "shuffle": True}
    held = table(text, **keys).read(batch_size=64)
    monkeypatch.setattr(storage, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(features, "MAX_CACHED_VALUES", 0)
    monkeypatch.setattr(grid, "_CHUNK_CELLS", (0, 0))
    made = table(text, **keys)
    np.testing.assert_array_equal(made.read(batch_size=64).x, held.x)
    assert made.feeds["train"].describe(699) == "t.csv:701"
    feed = open_inputs(Path("t.csv"), made.signature, made.learned)
    assert feed.captions(np.array([699]))[1] == [rows[699].split(",")]


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.sampled_from([*',,,;"\n\n\n\t 01.-x\0', "label", "NA", "1e", "é"]), max_size=30))
def test_any_text_gives_finite_samples_or_a_data_error(table, pieces):
    with suppress(DataError):
        assert np.isfinite(table("a,label\n" + "".join(pieces), standardize=True).read().x).all()
