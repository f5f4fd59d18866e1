"""ONNX files that are cut, altered, or point at other files."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_graphs import assert_agree, classifier, graph

import nntrain


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    return classifier(tmp_path_factory.mktemp("onnx") / "m.onnx", batch=1).read_bytes()


@given(st.data())
def test_a_cut_file_is_refused(content, data):
    Path("cut.onnx").write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(nntrain.FormatError, match=r"cut\.onnx: .*another copy"):
        nntrain.Model("cut.onnx")


@settings(max_examples=300)
@given(st.data())
def test_an_altered_file_opens_or_is_refused(content, data):
    altered = bytearray(content)
    places = st.sampled_from(range(len(content)))
    for place, byte in data.draw(
        st.dictionaries(places, st.integers(0, 255), min_size=1, max_size=3)
    ).items():
        altered[place] = byte
    Path("altered.onnx").write_bytes(altered)
    with suppress(nntrain.FormatError):
        try:
            assert nntrain.Model("altered.onnx").outputs
        except nntrain.ConfigError as error:  # A size of 0 is a free one, which is no fault.
            assert "has a free size" in str(error)


@pytest.mark.parametrize(
    "nodes",
    [
        "c = ConstantOfShape(huge) y = Add(x, c)",
        "c = Expand(one, huge) y = Add(x, c)",
        "c = Tile(one, huge) y = Add(x, c)",
        "c = Range(zero, far, step) y = Add(x, c)",
        "y = Expand(x, deep)",
        "y = Pad(x, pads)",
        'y = Pad<mode="edge">(x, pads)',
        'u = Unsqueeze(x, two) y = Resize<mode="linear", axes=[2]>(u, , , long)',
    ],
)
def test_a_few_bytes_cannot_ask_for_all_memory(nodes):
    numbers = {"huge": [2**20] * 2, "one": [[1.0]], "zero": 0.0, "far": 1e15, "step": 1.0}
    numbers |= {"deep": [1, 2**40], "pads": [0, 0, 0, 2**40], "two": [2], "long": [2**40]}
    with pytest.raises(nntrain.FormatError):
        nntrain.Model(graph(f"(float[N,1] x) => (y) {{ {nodes} }}", **numbers))


def test_a_count_beyond_the_files_size_is_refused():
    model = onnx.load(classifier())
    model.graph.initializer[0].dims[0] = 2**40
    with pytest.raises(nntrain.FormatError, match="corrupt"):
        nntrain.Model(model.SerializeToString())


def with_data_in(location):
    """A model in `inner`, whose weights are in `inner/m.data` and said to be at `location`."""
    Path("inner").mkdir()
    options = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    onnx.save(onnx.load(classifier()), "inner/m.onnx", **options)
    model = onnx.load("inner/m.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    Path("inner/m.onnx").write_bytes(model.SerializeToString())
    return Path("inner/m.onnx")


def test_external_data_is_read_and_saved_into_one_file(rng):
    model = nntrain.Model(with_data_in("m.data"))
    model.save("single.onnx")
    for path in ("m.onnx", "single.onnx"):
        assert_agree(model, path, rng.random((1, 2, 6, 6), np.float32))


@pytest.mark.parametrize("location", ["../outer.data", "{here}/outer.data", "link.data"])
def test_external_data_outside_the_folder_is_not_read(location):
    path = with_data_in(location.format(here=Path.cwd()))
    Path("inner/m.data").rename("outer.data")
    Path("inner/link.data").symlink_to("../outer.data")
    with pytest.raises(nntrain.FormatError, match="outside its folder"):
        nntrain.Model(path)


def test_external_data_that_is_short_or_absent_is_named():
    path = with_data_in("m.data")
    with pytest.raises(nntrain.FormatError, match="give its path, not its bytes"):
        nntrain.Model(path.read_bytes())
    Path("inner/m.data").write_bytes(b"\0" * 100)
    with pytest.raises(nntrain.FormatError, match=r"'m\.data' are cut short"):
        nntrain.Model(path)
    Path("inner/m.data").unlink()
    with pytest.raises(nntrain.FormatError, match=r"'m\.data', which is missing"):
        nntrain.Model(path)
