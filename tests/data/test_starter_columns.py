"""`new` finds what would spoil a model by the columns' values, whatever their names."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

import nntrain

ROWS = 120


def plain_table(rng, classes):
    a, b = rng.normal(size=(2, ROWS))
    score = (a + b + rng.normal(size=ROWS)).round(3)
    label = np.where(score > 0, "yes", "no") if classes else score
    columns = {"a": a.round(3), "b": rng.integers(18, 80, ROWS), "c": rng.choice([*"pqr"], ROWS)}
    return pd.DataFrame(columns | {"label": label}), score


def with_code(code, values, rng):
    return np.where(rng.random(ROWS) < 0.1, code, values)


LEFT_OUT = {
    "counter": lambda y, score, rng: np.arange(ROWS),
    "counter in tens, falling": lambda y, score, rng: 5000 - 10 * np.arange(ROWS),
    "shuffled counter": lambda y, score, rng: 1000 + rng.permutation(ROWS),
    "clock": lambda y, score, rng: 1.7e9 + rng.uniform(1, 90, ROWS).cumsum(),
    "clock in ms": lambda y, score, rng: 1_700_000_000_000 + rng.integers(1, 900, ROWS).cumsum(),
    "ambiguous dates": lambda y, score, rng: [f"{n % 12 + 1}/2/{1900 + n}" for n in range(ROWS)],
    "copy": lambda y, score, rng: y,
}
NAMED = {
    "dates": lambda y, score, rng: pd.date_range("2024-01-01", periods=ROWS).strftime("%d.%m.%Y"),
    "counter that restarts": lambda y, score, rng: np.arange(ROWS) % 40,
    "counter with gaps": lambda y, score, rng: rng.integers(1, 9, ROWS).cumsum(),
    "stopwatch": lambda y, score, rng: np.arange(ROWS) / 50,
    "shuffled clock": lambda y, score, rng: rng.integers(1.6e9, 1.7e9, ROWS),
    "other units": lambda y, score, rng: (1.8 * score + 32).round(2),
    "logarithm": lambda y, score, rng: np.exp(score).round(4),
    "-999": lambda y, score, rng: with_code(-999, rng.uniform(0, 5000, ROWS).round(), rng),
    "-1": lambda y, score, rng: with_code(-1, rng.integers(18, 80, ROWS), rng),
    "99": lambda y, score, rng: with_code(99, rng.integers(1, 6, ROWS), rng),
    "0": lambda y, score, rng: with_code(0, rng.uniform(990, 1030, ROWS).round(1), rng),
}
FOR_CLASSES = {
    "recoded": lambda y, score, rng: (y == "yes").astype(int),
    "finer classes": lambda y, score, rng: [f"{each}{rng.integers(3)}" for each in y],
    "filled for one class": lambda y, score, rng: np.where(y == "yes", rng.random(ROWS), np.nan),
}
CASES = [(way, classes) for way in LEFT_OUT | NAMED for classes in (False, True)]


@pytest.mark.parametrize(("way", "classes"), CASES + [(way, True) for way in FOR_CLASSES])
def test_a_planted_column_is_found_and_no_other(run, rng, way, classes):
    frame, score = plain_table(rng, classes)
    column = (LEFT_OUT | NAMED | FOR_CLASSES)[way](frame.label.to_numpy(), score, rng)
    frame.insert(int(rng.integers(4)), "width", column)
    frame.to_csv("t.csv", index=False)
    told = run("new t.csv").err
    assert "'width'" in told and not any(f"'{name}'" in told for name in "abc")
    assert ("ignore = width" in Path("t.ini").read_text()) == (way in LEFT_OUT)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes"])
def test_sound_tables_get_no_warning(run, name):
    getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv("t.csv", index=False)
    told = run("new t.csv --label target").err
    assert "warning" not in told and "leaving out" not in told


@pytest.mark.parametrize("options", ["", "--window 4 --horizon 1"])
def test_hours_and_months_are_no_counters(run, rng, options):
    frame, rows = plain_table(rng, classes=False)[0], np.arange(ROWS)
    frame.assign(hour=rows % 24, month=rows % 12 + 1).to_csv("t.csv", index=False)
    told = run(f"new t.csv {options}").err
    assert "'hour'" not in told and "'month'" not in told


def test_a_code_among_the_labels_and_a_label_that_is_a_sum(run, rng):
    frame, _ = plain_table(rng, classes=False)
    coded = np.where(rng.random(ROWS) < 0.2, -200, rng.uniform(1, 4, ROWS).round(1))
    frame.assign(label=coded).to_csv("coded.csv", index=False)
    assert "'label' often has -200" in run("new coded.csv").err
    frame.assign(a=frame.a * 20, label=frame.a * 20 + frame.b).to_csv("sum.csv", index=False)
    assert "'label' is a sum of 'a', 'b'" in run("new sum.csv").err


def test_a_log_has_its_clock_found_by_value(run, rng):
    columns = {"t": rng.normal(20, 1, ROWS), "when": 1_700_000_000 - 60 * np.arange(ROWS)}
    pd.DataFrame(columns | {"level": rng.normal(size=ROWS)}).to_csv("t.csv", index=False)
    assert "sorted by 'when'" in run("new t.csv --window 4 --horizon 1").err
    assert "ignore = when " in Path("t.ini").read_text()


def test_sentences_without_spaces_are_text_beside_numbers(run, rng):
    texts = ["".join(rng.choice([*"这部电影很好看我不喜欢太长了"], 9)) + "。" for _ in range(ROWS)]
    plain_table(rng, classes=True)[0].assign(review=texts).to_csv("t.csv", index=False)
    run("new t.csv")
    assert "text = review" in Path("t.ini").read_text()


def write_colours(rng, names):
    Path("data").mkdir()
    for at, name in enumerate(names):
        colours = (np.eye(3)[at % 3] + rng.normal(0, 0.1, (20, 3))).round(3)
        frame = pd.DataFrame(colours, columns=["Red", "Green", "Blue"])
        frame.to_csv(f"data/{name}.csv", index=False)


@pytest.mark.parametrize("more", [[], ["apple_2"]])
def test_files_name_the_classes(run, rng, more):
    write_colours(rng, ["apple", "banana", "orange", *more])
    run("new data")
    run("train data.ini --save m.safetensors --set Model.epochs=10")
    assert nntrain.Model("m.safetensors").predict(np.eye(3)).argmax(-1).ravel().tolist() == [
        0,
        1,
        2,
    ]
    header = run("predict m.safetensors data/apple.csv").out.split()[0]
    assert header.endswith("probability_apple,probability_banana,probability_orange")


@pytest.mark.parametrize("names", [["part-1", "part-2"], ["2023", "2024"], ["train", "test"]])
def test_the_parts_of_a_table_are_no_classes(run, rng, names):
    write_colours(rng, names)
    assert "taking the column 'Blue'" in run("new data").err
