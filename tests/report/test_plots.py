import itertools
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nntrain
from nntrain.api.model import learner_of
from nntrain.report import plots
from nntrain.report.plots.layout import arrange, columns
from nntrain.report.plots.memory import RESERVED, extents
from nntrain.training import Mode

from support import ROOT

Figure = pytest.importorskip("matplotlib.figure").Figure


def texts(path):
    return [element.text for element in ElementTree.parse(path).iterfind(".//{*}text")]


def test_the_graph_names_every_layer_with_its_shape(cli, deep):
    cli("plot", "graph", deep)
    names = list(learner_of(nntrain.Model(deep)).network.layers)
    assert len(names) == 100
    assert {*names, "fully_connected, softmax → 1:1:3"} <= set(texts("graph.svg"))


@given(st.lists(st.lists(st.integers(0, 99), max_size=3), min_size=1, max_size=20))
def test_layout_keeps_every_connection_and_nothing_overlaps(picks):
    sources = {str(n): [str(p % n) for p in pick if n] for n, pick in enumerate(picks)}
    rows = arrange(sources)
    spots = [spot for row in rows for spot in row]
    assert {s.layer: [x.layer for x in s.sources] for s in spots if not s.is_wire} == sources
    for above, row in zip([[], *rows], rows):
        assert all(source in above for spot in row for source in spot.sources)
        for left, right in itertools.pairwise(row):
            assert right.x - left.x > (left.width + right.width) / 2 - 1e-9
    assert all(len(piece[-1]) == 1 for piece in columns(rows, 2)[:-1])


def test_the_memory_plot_shows_a_sound_plan(cli):
    path = ROOT / "models/fashion_mnist.ini"
    program = learner_of(nntrain.Model(path, overrides="Model.threads=2")).engine.program(
        Mode.TRAIN
    )
    boxes = [box for box in extents(program) if box.kind != RESERVED]
    assert 0.9 * program.plan.size < max(b.offset + b.size for b in boxes) <= program.plan.size
    for a, b in itertools.combinations(boxes, 2):
        shared_ops = min(a.stop, b.stop) - max(a.start, b.start)
        if a.offset < b.offset + b.size and b.offset < a.offset + a.size:
            assert shared_ops <= (a.offset == b.offset)  # One op may work in place.
    cli("plot", "memory", path, "--output", "pictures/memory.PNG")
    assert Path("pictures/memory.PNG").read_bytes().startswith(b"\x89PNG")


def test_the_schedule_is_what_training_then_uses(cli, small, monkeypatch):
    settings = ["Model.virtual_batch=3", "Optimizer.decay_rate=0.5", "Optimizer.decay_steps=4"]
    figure = Figure()
    monkeypatch.setattr(plots, "save", lambda draw, path: draw(figure))
    cli("plot", "schedule", small, *(f"--set={setting}" for setting in settings))
    model = nntrain.Model(small, overrides=settings)
    model.compile()
    assert list(figure.axes[0].lines[0].get_ydata()[:-1:3]) == model.run().learning_rate


def test_a_schedule_without_the_data(cli, small):
    Path("flowers.csv").unlink()
    assert "--updates" in cli("plot", "schedule", small, status=2).err
    cli("plot", "schedule", small, "--updates", 10**9)
    assert "Learning rate: 0.01 at first, 0.01 at last" in texts("schedule.svg")


def test_curves_of_several_runs(cli, small):
    Path("_$a$<b>.jsonl").write_text(cli("train", small, "--no-save", "--json").out)
    Path("cut").write_bytes(b'\xef\xbb\xbf{"epoch": 1, "loss": null}\r\n\r\n{"epoch": 2, "lo')
    cli("plot", "curves", "_$a$<b>.jsonl", "cut")
    assert {"_$a$<b>.jsonl, validation", "cut, training", "accuracy"} <= set(texts("curves.svg"))


def test_bad_input(cli, small, monkeypatch):
    assert ".svg or .png" in cli("plot", "graph", small, "--output=a.pdf", status=2).err
    assert cli("plot", "curves", small, status=2).err.startswith("small.ini:1: ")
    assert "run's folder" in cli("plot", "curves", ".", status=2).err
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    assert "[plot]" in cli("plot", "graph", small, status=2).err
