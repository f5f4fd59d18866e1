import csv
import io
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nntrain.data import Port, Preprocessing, Signature
from nntrain.data.predictions import PredictionWriter
from nntrain.data.raw_inputs import open_inputs
from nntrain.errors import DataError, Error, FormatError

from support import ROOT

LINE = Signature((Port("x", (1, 1, 1)),), (Port("out", (1, 1, 1)),))
TABLE = Signature((Port("x", (1, 1, 3)),), (Port("out", (1, 1, 2), True),))
VERSION_1 = """{"version": 1, "inputs": [{"mean": [2, 0, 0], "deviation": [4, 1, 1]}],
"labels": [{"classes": ["no", "=yes"]}], "decoder": {"kind": "csv", "inputs": [[
{"name": "a", "fill": 6}, {"name": "c", "kind": "category", "form": "one_hot", "fill": 1,
"values": ["p", "q"]}]], "labels": [[{"name": "y", "kind": "category"}]], "window": 0}}"""


def test_version_1_keeps_its_meaning():
    saved = Preprocessing.from_json(Preprocessing.from_json(VERSION_1).to_json())
    (x,) = saved.inputs([[10, "p"], [None, ""]], TABLE)
    assert x.reshape(2, 3).tolist() == [[2, 1, 0], [1, 0, 1]]
    assert saved.classes(0) == ("no", "=yes")


def test_the_reader_of_tables_is_imported_when_a_model_needs_it_and_no_sooner():
    code = (
        "import sys; from nntrain.data import Preprocessing, sources; sources['file']\n"
        "assert 'nntrain.data.tables' not in sys.modules\n"
        "assert Preprocessing.from_json(sys.argv[1]).decoder.kind == 'csv'"
    )
    subprocess.run([sys.executable, "-c", code, VERSION_1], check=True, cwd=ROOT)


def test_a_later_version_asks_for_an_upgrade():
    with pytest.raises(FormatError, match="upgrade nntrain"):
        Preprocessing.from_json('{"version": 3}')


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("junk", [None, -1, 10**30, 1e9, "", "text", [], [[]], {}, True, np.nan])
def test_any_damage_gives_our_error_or_finite_inputs(junk):
    stored = json.loads(VERSION_1)
    for node, key in list(places(stored)):
        valid, node[key] = node[key], junk
        with suppress(Error):
            saved = Preprocessing.from_json(json.dumps(stored))
            assert np.isfinite(saved.inputs({"a": [1], "c": [""]}, TABLE)[0]).all()
        node[key] = valid


@given(st.integers(0, len(VERSION_1) - 1))
def test_a_cut_text_is_a_format_error(length):
    with pytest.raises(FormatError):
        Preprocessing.from_json(VERSION_1[:length])


@pytest.mark.parametrize(
    ("shape", "count"), [((6,), 1), ((2, 3), 1), ((1, 2, 3), 1), ((5, 6), 5), ((5, 1, 2, 3), 5)]
)
def test_samples_come_shaped_or_flat_and_one_or_many(shape, count):
    signature = Signature((Port("x", (1, 2, 3)),), ())
    assert Preprocessing().inputs(np.zeros(shape), signature)[0].shape == (count, 1, 2, 3)


def test_labels_are_never_broadcast():
    assert Preprocessing().labels([1, 2, 3], LINE, 3)[0].shape == (3, 1, 1, 1)
    assert Preprocessing().labels(1, TABLE, 1)[0].ravel().tolist() == [0, 1]
    for labels in (1, [1], [1, 2], np.ones((3, 3))):
        with pytest.raises(DataError):
            Preprocessing().labels(labels, LINE, 3)


def test_predictions_stand_beside_their_rows_and_text_stays_text():
    Path("new.csv").write_text('c;prediction;a\np;=1+1;-2,5\nq;"@x\ry";3\n', newline="")
    saved, out = Preprocessing.from_json(VERSION_1), io.StringIO(newline="")
    captions = open_inputs(Path("new.csv"), TABLE, saved).captions(np.arange(2))
    PredictionWriter(out, TABLE, saved).add(captions, [np.array([[0.25, 0.75], [1, 0]])])
    assert list(csv.reader(io.StringIO(out.getvalue(), newline=""))) == [
        ["c", "input_prediction", "a", "prediction", "probability_no", "probability_=yes"],
        ["p", "'=1+1", "-2,5", "'=yes", "0.25", "0.75"],
        ["q", "'@x\ry", "3", "no", "1.0", "0.0"],
    ]
