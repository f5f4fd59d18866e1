"""Faults that no single cell or file name shows."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nntrain import DataError, Error
from nntrain.data import Port, files
from nntrain.data.ports import as_samples

PRICES = " / ".join(["area,price", *(f"{n},{1000 + 37 * n}" for n in range(60))])


@pytest.mark.parametrize("held", [files.MAX_BYTES_IN_MEMORY, 0])
@pytest.mark.parametrize(("column", "port"), [(1, "the input 'x'"), (2, "the label of 'out'")])
def test_nan_in_records_is_reported_with_its_row(bench, monkeypatch, held, column, port):
    monkeypatch.setattr(files, "MAX_BYTES_IN_MEMORY", held)
    records = np.ones((9, 3), "<f4")
    records[6, column] = np.nan
    records.tofile("t.dat")
    with pytest.raises(DataError, match=f"t.dat: {port} holds nan in sample 6 "):
        bench((1, 1, 2), 1, type="file", path="t.dat").feeds["train"].verify()


def test_verifying_names_every_broken_picture(bench):
    for name in ("a/1", "a/2", "b/1", "b/2"):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((16, 16), 50).save(f"data/{name}.png")
    Path("data/a/2.png").write_text("no picture")
    Path("data/b/1.png").write_bytes(Path("data/b/1.png").read_bytes()[:100])
    with pytest.raises(Error, match=r"a.2\.png.*\n.*b.1\.png"):
        bench((1, 4, 4), 2, type="images", path="data").feeds["train"].verify()


@pytest.mark.parametrize("units", ["auto", 1, 3])
def test_whole_regression_targets_are_not_taken_for_classes(table, units):
    with pytest.raises(DataError, match="holds regression targets, not classes; set loss = mse"):
        table(PRICES, (1, 1, 1), units, label="price")


def test_regression_targets_behind_a_bounded_activation_warn(table):
    with pytest.warns(UserWarning, match="price reach 3183, and are not scaled"):
        table(PRICES, (1, 1, 1), [Port("out", (1, 1, 1), bounded=True)], label="price")


def test_a_single_picture_with_the_channels_last_is_told_so():
    with pytest.raises(DataError, match=r"shape \(4, 5, 3\); put the channels first"):
        as_samples(np.zeros((4, 5, 3)), Port("x", (3, 4, 5)))


def test_zero_bytes_are_no_text(table):
    with pytest.raises(DataError, match="not UTF-8 text"):
        table("a,label\n1,x\n2,y".encode("utf-16-le"))


def test_an_answer_for_each_row_of_a_window_asks_for_flatten(table):
    with pytest.raises(DataError, match="add a flatten layer"):
        table(
            "a,label / 1,x / 2,x / 3,y / 4,y", (1, 2, 1), [Port("out", (1, 2, 2), True)], window=2
        )
