import gzip
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nntrain.data import Port
from nntrain.errors import DataError

PIXELS = np.arange(60, dtype=np.uint8).reshape(5, 3, 4)
LABELS = np.array([0, 2, 1, 1, 0], np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_idx_finds_its_labels(bench, suffix, pack):
    Path(f"a-images-idx3-ubyte{suffix}").write_bytes(pack(idx(PIXELS)))
    with pytest.raises(DataError, match="labels = FILE"):
        bench(type="idx", path=f"a-images-idx3-ubyte{suffix}")
    Path(f"a-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(LABELS)))
    epoch = bench(type="idx", path=f"a-images-idx3-ubyte{suffix}", cross=False).read()
    np.testing.assert_array_equal(epoch.inputs[0], PIXELS[:, None])
    np.testing.assert_array_equal(epoch.y, np.eye(3)[LABELS])


def test_digits(bench):
    made = bench(type="digits", validation_split=0.2)
    assert made.signature.inputs[0].shape == (1, 8, 8)
    assert set(made.read("valid", 100).y.sum(axis=0)) <= {35, 36, 37}


def test_npz_arrays_go_by_the_layers_names(bench):
    np.savez_compressed("d.npz", b=LABELS, a=np.asfortranarray(PIXELS), out=LABELS)
    epoch = bench([Port("a", (1, 3, 4)), Port("b", (1, 1, 1))], 3, type="npz", path="d.npz").read()
    np.testing.assert_array_equal(epoch.inputs[0][:, 0], PIXELS)
    np.testing.assert_array_equal(epoch.inputs[1].ravel(), LABELS)
    with pytest.raises(DataError, match=r"holds the arrays b, a, out; .* 'inputs = \.\.\.'"):
        bench((1, 3, 4), 3, type="npz", path="d.npz")


def test_pickles_are_never_loaded(bench):
    np.savez("d.npz", x=np.array([{}, {}]), y=[0, 1])
    with pytest.raises(DataError, match="Python objects"):
        bench(type="npz", path="d.npz")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["x.idx", "x.idx.gz", "x.npy", "x.npz"])
@given(data=st.data())
def test_a_damaged_file_gives_a_data_error_or_reads(bench, name, data):
    np.save("x.npy", PIXELS)
    np.save("y.npy", LABELS)
    np.savez_compressed("x.npz", x=PIXELS, y=LABELS)
    for path, content in {"x.idx": idx(PIXELS), "y.idx": idx(LABELS)}.items():
        Path(path).write_bytes(content)
    Path("x.idx.gz").write_bytes(gzip.compress(idx(PIXELS)))
    content = bytearray(Path(name).read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    Path(name).write_bytes(content[: len(content) - data.draw(st.sampled_from([0, 0, 0, 1, 30]))])
    kind = name.split(".")[1]
    labels = {} if kind == "npz" else {"labels": f"y.{kind}"}
    with suppress(DataError):
        assert len(bench((1, 3, 4), 3, type=kind, path=name, **labels).read().rows) == 5
