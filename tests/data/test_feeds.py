"""Order, splits, ranks, scaling and augmentation, which are the same for every source."""

import os
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from nntrain.config import Registry, Section
from nntrain.data import Dataset, Port, Source, dataset, files, prefetch, prepare, sampling
from nntrain.data.splitting import Split
from nntrain.errors import ConfigError, DataError, Notice

X = np.arange(23 * 16, dtype=np.float32).reshape(23, 1, 4, 4)
Y = np.arange(23) % 3
ONE_HOT = np.eye(3, dtype=np.float32)[Y]


@pytest.fixture(params=["arrays", "held", "records", "seeking", "npy", "npz", "thread"])
def keys(request, monkeypatch):
    """The same samples, from each way of reading them."""
    kind = request.param
    if kind == "arrays":
        return {"content": (X, Y)}
    if kind != "held":
        monkeypatch.setattr(files, "MAX_BYTES_IN_MEMORY", 0)
    if kind == "seeking":
        monkeypatch.delattr(os, "preadv", raising=False)
    if kind == "thread":
        monkeypatch.setattr(prefetch, "SLOW_SECONDS", -1)
    if kind == "npy":
        np.save("x.npy", X.astype(">f8"))
        np.save("y.npy", Y)
        return {"type": "npy", "path": "x.npy", "labels": "y.npy"}
    if kind == "npz":
        np.savez("d.npz", y=ONE_HOT, x=X)
        return {"type": "npz", "path": "d.npz"}
    np.hstack([X.reshape(23, -1), ONE_HOT]).tofile("d.dat")
    return {"type": "file", "path": "d.dat", "buffer_size": 2}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_epoch_has_each_sample_once_with_its_label(bench, keys, dtype):
    made = bench((1, 4, 4), 3, shuffle=True, **keys)
    first, second = made.read(dtype=dtype), made.read(epoch=1)
    assert sorted(first.rows) == list(range(23))
    assert first.rows.tolist() != second.rows.tolist()
    np.testing.assert_array_equal(first.inputs[0], X[first.rows])
    np.testing.assert_array_equal(first.y, ONE_HOT[first.rows])
    assert len(made.read(drop_last=True).rows) == 20


def test_skipping_and_ranks_leave_augmented_samples_as_they_were(bench, keys):
    made = bench((1, 4, 4), 3, shuffle=True, flip=True, shift=1, crop=0.5, standardize=True, **keys)
    whole = made.read(epoch=3)
    assert made.feeds["train"].varies
    np.testing.assert_array_equal(made.read(epoch=3, skip=2).x, whole.x[8:])
    shares = [made.read(epoch=3, rank=rank, ranks=5) for rank in range(5)]
    rows = np.concatenate([share.rows for share in shares])
    values = np.concatenate([share.inputs[0] for share in shares])
    np.testing.assert_array_equal(values[np.argsort(rows)], whole.inputs[0][np.argsort(whole.rows)])


def test_slow_reads_happen_while_the_consumer_works(monkeypatch):
    next_was_read = threading.Event()
    items = prefetch.prefetch(iter([0, 1]), lambda item: item and next_was_read.set(), 1)
    assert next(items)[0] == 0
    assert next_was_read.wait(10)
    items.close()
    assert not any(thread.name.startswith("nntrain-reader") for thread in threading.enumerate())


@given(st.integers(1, 3000), st.integers(1, 70), st.integers(0, 9))
def test_the_computed_order_is_a_permutation(monkeypatch, count, batch_size, epoch):
    monkeypatch.setattr(sampling, "_MAX_PERMUTATION", 0)
    rows = np.concatenate(list(sampling.positions(count, batch_size, 0, (1, epoch))))
    assert sorted(rows) == list(range(count))


def test_the_computed_order_is_well_mixed():
    rows = np.concatenate(list(sampling.positions(100_000, 32, 0, (1, 0))))
    assert abs(np.corrcoef(rows, np.arange(len(rows)))[0, 1]) < 0.02
    assert abs(np.corrcoef(rows[1:], rows[:-1])[0, 1]) < 0.02


@given(st.lists(st.integers(2, 40), min_size=1, max_size=6), st.floats(0.05, 0.5))
def test_a_split_takes_its_share_of_each_class_but_never_all(sizes, share):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    held = Split(share).stratified(strata)
    counts = np.bincount(strata[held], minlength=len(sizes))
    assert held.sum() == max(1, round(share * len(strata)))
    assert (counts < sizes).all()
    assert (abs(counts - np.array(sizes) * held.mean()) <= 1).all()


def test_standardizing_learns_from_the_training_rows_alone(bench, rng, monkeypatch):
    monkeypatch.setattr("nntrain.data.ports.CHUNK_VALUES", 20)
    x = rng.normal([0, 1e9, -5], [1, 2, 1e-3], (50, 3))
    made = bench(content=(x, np.arange(50) % 2), standardize=True, validation_split=0.2)
    train, valid = made.read(), made.read("valid")
    scaler = StandardScaler().fit(x[train.rows])
    assert sorted([*train.rows, *valid.rows]) == list(range(50))
    assert valid.y.sum(axis=0).tolist() == [5, 5]
    np.testing.assert_allclose(valid.x, scaler.transform(x[valid.rows]), atol=1e-5)
    scaling = made.learned.input_coding(0).scaling
    scaled = (x - scaling.mean) / scaling.deviation
    np.testing.assert_allclose(scaled[0], scaler.transform(x), atol=1e-5)


def test_pictures_are_standardized_by_channel_and_indices_not_at_all(bench, rng):
    content = ({"ids": np.arange(9), "x": rng.random((9, 3, 4, 4))}, np.arange(9) % 2)
    ports = [Port("x", (3, 4, 4)), Port("ids", (1, 1, 1), categorical=True)]
    made = bench(ports, 2, content=content, standardize=True)
    assert made.learned.input_coding(0).scaling.deviation.shape == (3, 1, 1)
    assert made.read().inputs[1].ravel().tolist() == list(range(9))


def test_flips_and_shifts_move_pixels_and_spare_validation(bench):
    x = np.zeros((400, 1, 7, 7))
    x[:, 0, 3, 1] = 1
    made = bench(content=(x, np.zeros(400, int)), flip=True, shift=(1, 0), validation_split=0.1)
    places = {tuple(place) for place in np.argwhere(made.read().inputs[0])[:, 2:].tolist()}
    assert places == {(row, column) for row in (2, 3, 4) for column in (1, 5)}
    np.testing.assert_array_equal(made.read("valid").inputs[0], x[:40])


def test_a_crop_keeps_at_least_its_share_of_the_area(bench):
    ramp = np.broadcast_to(np.arange(32.0), (100, 1, 32, 32))
    x = bench(content=(ramp, np.zeros(100, int)), crop=0.25).read().inputs[0]
    slopes = x[:, 0, 0, 17] - x[:, 0, 0, 16]
    assert 0.5 <= slopes.min() < 0.6 and 0.95 < slopes.max() <= 1


@pytest.mark.parametrize("size", [None, 1, 5, 40])
def test_a_generator_gives_what_the_arrays_do(bench, size):
    def content():
        starts = range(0, 23, size or 1)
        return ((X[i : i + size], Y[i : i + size]) if size else (X[i], Y[i]) for i in starts)

    made, arrays = (bench((1, 4, 4), 3, content=c, standardize=True) for c in (content, (X, Y)))
    for options in ({}, {"skip": 2, "drop_last": True}, {"rank": 1, "ranks": 2}):
        ours, theirs = made.read(**options), arrays.read(**options)
        np.testing.assert_allclose(ours.x, theirs.x, atol=1e-6)
        np.testing.assert_array_equal(ours.y, theirs.y)


def test_a_spent_generator_is_reported(bench):
    once = zip(X, Y)
    made = bench((1, 4, 4), 3, content=lambda: once)
    made.read()
    with pytest.raises(DataError, match="start again"):
        made.read()


def test_a_source_of_ones_own(bench, monkeypatch):
    monkeypatch.setattr(dataset, "sources", Registry("data source", Source))

    @dataset.sources.register("sine")
    @dataclass(frozen=True, kw_only=True)
    class Sine(Source):
        count: int = 100

        def load(self):
            x = np.linspace(0, 3, self.count)
            return x, np.sin(x)

    epoch = bench(type="sine", count=10, cross=False).read()
    np.testing.assert_allclose(epoch.y, np.sin(epoch.x), atol=1e-6)


def test_names_are_classes_in_the_stated_order(bench):
    names = np.array(["b", "a", "b"])
    assert bench(content=(X[:3], names)).learned.classes(0) == ("a", "b")
    made = bench(content=(X[:3], names), classes="c, b, a")
    assert made.read().y.argmax(axis=1).tolist() == [1, 2, 1]


def test_the_fingerprint_follows_the_content(bench):
    def fingerprint(x, y):
        return bench(content=(x, y)).feeds["train"].fingerprint()

    assert fingerprint(X, Y) == fingerprint(X.copy(), Y)
    for row in range(len(X)):
        changed = np.arange(len(X)) == row
        assert fingerprint(X, Y) != fingerprint(X, (Y + changed) % 3)
        assert fingerprint(X, Y) != fingerprint(X + changed.reshape(-1, 1, 1, 1), Y)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((X, Y + 1), r"sample 2 .* label 3, but .* 0 to 2"),
        ((X, Y + 0.5), "label 0.5"),
        ((X, Y[:5]), "23, 5 samples"),
        ((X, ONE_HOT[:, :2]), "labels of shape 2"),
        ((X, ONE_HOT * 2), "takes 0 to 1"),
        ((X[:, :, :3], Y), "input_shape = 1:3:4"),
        ((np.where(X == 40, np.nan, X), Y), "nan in sample 2"),
        (((X, X), Y), "1 input .* has 2"),
        (({"z": X}, Y), "names z"),
        (([[1, 2], [3]], [0, 1]), "not an array"),
        ((X[:0], Y[:0]), "no samples"),
        ((X, None), "no labels"),
        (zip(X, Y), "pass the function"),
        (lambda: [(X[0], 7)], "item 0 of the generator"),
    ],
)
def test_bad_arrays_are_named(bench, content, message):
    with pytest.raises(DataError, match=message):
        bench((1, 4, 4), 3, content=content).read()


def test_channels_last_is_not_misread(bench):
    with pytest.raises(DataError, match="channels first"):
        bench((3, 4, 4), 2, content=(np.zeros((2, 4, 4, 3)), [0, 1]))


def test_records_that_do_not_fit(bench, monkeypatch):
    Path("d.dat").write_bytes(bytes(20))
    with pytest.raises(DataError, match="20 bytes, less than one record of 76"):
        bench((1, 4, 4), 3, type="file", path="d.dat")
    monkeypatch.setattr(files, "MAX_BYTES_IN_MEMORY", 0)
    with pytest.warns(Notice, match="4 spare bytes"):
        made = bench((1, 1, 1), 1, type="file", path="d.dat")
    Path("d.dat").write_bytes(bytes(8))
    with pytest.raises(DataError, match="became shorter"):
        made.read()
    with pytest.raises(DataError, match=r"\[train_set\] cannot read e.dat.*did you mean 'd.dat'"):
        bench((1, 1, 1), 1, type="file", path="e.dat")


def test_a_split_beside_a_validation_set_is_refused(bench):
    made = bench(content=(X, Y), validation_split=0.2)
    valid = Dataset(Section.of("valid_set"), (X, Y))
    with pytest.raises(ConfigError, match="keep one"):
        prepare({"train": made.dataset, "valid": valid}, made.signature, 0)
