"""What a notebook shows, as a real kernel sends it."""

import sys

import numpy as np
import pytest

import nntrain

CELLS = [
    "import nntrain; model = nntrain.Model('small.ini'); model",
    "model.compile(); history = model.run()",
    "history",
    "history.plot()",
]


@pytest.fixture
def history(small):
    model = nntrain.Model(small)
    model.compile()
    return model.run()


def test_a_kernel_shows_the_model_the_progress_and_the_curves(small, monkeypatch, tmp_path):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", nntrain.__path__[0].removesuffix("nntrain"))
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbclient.execute(book)
    # Each cell has one output, since the progress changes in place.
    model, progress, history, figure = (only.data for (only,) in (c.outputs for c in book.cells))
    assert "67 parameters" in model["text/html"]
    assert '<progress value="4.000" max="4">' in progress["text/html"]
    assert progress["text/plain"].startswith("epoch 4/4  loss")
    assert "valid_accuracy" in progress["text/plain"]
    assert "data:image/svg+xml" in history["text/html"]
    assert "image/png" in figure


def test_a_script_shows_no_progress(capsys, history):
    assert capsys.readouterr() == ("", "")


def test_a_history_becomes_a_frame_and_a_figure(history, tmp_path):
    assert isinstance(history, nntrain.History)
    frame = history.to_frame()
    assert frame["epoch"].tolist() == [1, 2, 3, 4]
    assert frame["valid_loss"].tolist() == history.valid_loss
    training, validation = history.plot("curves.png").axes[0].lines
    np.testing.assert_array_equal(training.get_ydata(), history.loss)
    np.testing.assert_array_equal(validation.get_ydata(), history.valid_loss)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_what_is_missing_is_named(history, monkeypatch):
    with pytest.raises(nntrain.StateError, match="no epoch"):
        nntrain.History().plot()
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(nntrain.ConfigError, match="the extra 'pandas'"):
        history.to_frame()
