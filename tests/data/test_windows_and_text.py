from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from nntrain.data import Port, Preprocessing
from nntrain.data.raw_inputs import open_inputs
from nntrain.errors import DataError


def log(count, subject=lambda t: 0, label=lambda t: t % 2):
    rows = (f"{t},{-t},s{subject(t)},c{label(t)}" for t in range(count))
    return "\n".join(["t,u,subject,label", *rows])


def times(epoch):
    return epoch.inputs[0][:, 0, :, 0].astype(int).tolist()


def test_a_window_has_its_last_rows_label(table):
    epoch = table(log(8), window=3, stride=1, ignore="subject").read()
    assert times(epoch) == [[t, t + 1, t + 2] for t in range(6)]
    assert epoch.y.argmax(axis=1).tolist() == [0, 1, 0, 1, 0, 1]


def test_the_input_shape_picks_the_layout(table):
    keys = {"window": 3, "ignore": "subject", "standardize": True}
    steps, channels, flat = (
        table(log(9), shape, 2, stride=1, **keys).read().inputs[0]
        for shape in ((1, 3, 2), (2, 1, 3), (1, 1, 6))
    )
    np.testing.assert_allclose(steps[0, 0, :, 0], (np.arange(3) - 4) / np.arange(9).std(), 1e-6)
    np.testing.assert_array_equal(channels[:, :, 0], steps[:, 0].swapaxes(1, 2))
    np.testing.assert_array_equal(flat.ravel(), steps.ravel())
    with pytest.raises(DataError, match="1:3:2, or 2:1:3 for conv1d"):
        table(log(9), (1, 2, 3), 2, **keys)


def test_no_window_crosses_a_group_even_where_groups_alternate(table):
    epoch = table(log(10, subject=lambda t: t % 2), window=2, group="subject").read()
    assert times(epoch) == [[0, 2], [4, 6], [1, 3], [5, 7]]


def test_no_window_crosses_a_file_and_a_folder_is_its_label(bench, notes):
    for name, count in {"walk/1": 5, "walk/2": 1, "sit/1": 3, ".old/1": 9}.items():
        Path("logs", name).parent.mkdir(parents=True, exist_ok=True)
        Path(f"logs/{name}.csv").write_text("t\n" + "\n".join(map(str, range(count))))
    for path in ("logs", "logs/*/*.csv"):
        made = bench(type="csv", path=path, window=2)
        assert times(made.read()) == [[0, 1], [0, 1], [2, 3]]
        assert made.learned.classes(0) == ("sit", "walk")
    assert "1 files or groups give no window" in notes.text
    feed = open_inputs(Path("logs"), made.signature, made.learned)
    assert feed.captions(np.array([2])) == (["file", "t"], [[str(Path("logs/walk/1.csv")), "3"]])


@pytest.mark.parametrize("window", [None, 4])
def test_a_split_holds_out_whole_groups(table, window):
    text = log(100, subject=lambda t: t // 20, label=lambda t: t // 4 % 2)
    made = table(text, window=window, group="subject", validation_split=0.4)
    train, valid = ({t // 20 for t in np.ravel(times(made.read(s)))} for s in ("train", "valid"))
    assert (len(train), len(valid), len(train | valid)) == (3, 2, 5)


@pytest.mark.parametrize("by", [None, "latest", "random"])
def test_no_row_is_in_both_a_training_and_a_validation_window(table, by):
    made = table(log(400), window=5, stride=1, ignore="subject", validation_split=0.2, split_by=by)
    train, valid = (set(np.ravel(times(made.read(name, 64)))) for name in ("train", "valid"))
    assert not train & valid
    assert len(train) > 280 and len(valid) > 60
    assert (max(train) < min(valid)) == (by != "random")


@pytest.mark.parametrize("window", [None, 2])
def test_new_data_needs_no_column_of_groups(table, window):
    made = table(log(8, label=lambda t: t // 4), window=window, group="subject")
    Path("new.csv").write_text("t,u\n1,2\n3,4")
    feed = open_inputs(Path("new.csv"), made.signature, made.learned)
    assert made.read(feed).x.ravel().tolist() == [1, 2, 3, 4]


def test_a_forecast_takes_a_later_label_and_predicts_past_the_end(table):
    keys = {"label": "t", "window": 2, "stride": 1, "horizon": 2, "scale_labels": False}
    made = table("t / 0 / 1 / 2 / 3 / 4", cross=False, **keys)
    assert (times(made.read()), made.read().y.tolist()) == ([[0, 1], [1, 2]], [[3], [4]])
    assert times(made.read(open_inputs(Path("t.csv"), made.signature, made.learned)))[-1] == [3, 4]


TEXTS = 'review,label / "Good, good film",x / bad film,y / ,x / Bad plot,y'


def test_words_become_padded_numbers_learned_without_validation(table):
    made = table(TEXTS, (1, 1, 3), 2, text="review", validation_split=0.25, split_by="latest")
    film, good, comma, bad = 2, 3, 4, 5
    assert made.read().x.tolist() == [[good, comma, good], [bad, film, 0], [0, 0, 0]]
    assert made.read("valid").x.tolist() == [[bad, 1, 0]]
    saved = Preprocessing.from_json(made.learned.to_json())
    assert saved.inputs(["FILM 好看"], made.signature)[0].ravel().tolist() == [film, 1, 1]


def test_the_vocabulary_fits_the_embedding(table):
    port = Port("x", (1, 1, 4), categorical=True, index_count=4)
    assert table(TEXTS, [port], 2, text="review", standardize=True).read().x.max() == 3


def test_a_tokenizer_file_is_kept_with_the_model(table):
    vocabulary = {"[UNK]": 0, "[PAD]": 1, "bad": 2, "film": 3}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    ports = [Port("attention_mask", (1, 1, 3)), Port("input_ids", (1, 1, 3), categorical=True)]
    made = table(TEXTS, ports, 2, text="review", tokenizer="tokenizer.json", standardize=True)
    Path("tokenizer.json").unlink()
    mask, ids = Preprocessing.from_json(made.learned.to_json()).inputs("bad film", made.signature)
    assert (mask.ravel().tolist(), ids.ravel().tolist()) == ([1, 1, 0], [2, 3, 1])
    assert made.read().inputs[1][0].ravel().tolist() == [0, 0, 0]


def test_a_text_needs_an_input_of_its_own(table):
    with pytest.raises(DataError, match="'t' needs an input of its own"):
        table("t,n,label / a b,1,x / c,2,y", text="t")
