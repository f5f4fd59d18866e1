"""Files that a release wrote open in every later one. A new format version adds a folder.

Each folder in `stored` has an INI file, the model and the checkpoint of its run, and what that
release made of them. None of it is ever written anew.
"""

import json
import shutil

import numpy as np
import pytest

import nntrain

from support import ROOT

FOLDERS = sorted(path.parent for path in ROOT.glob("tests/stored/*/model.ini"))

pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def expected(folder, key):
    return json.loads((folder / "expected.json").read_text())[key]


def test_the_model_predicts_as_it_did(folder):
    y = nntrain.Model(folder / "model.safetensors").predict(np.arange(64) % 17)
    np.testing.assert_allclose(y.ravel(), expected(folder, "prediction"), rtol=1e-4)


def test_the_run_goes_on_as_it_did(folder):
    model = nntrain.Model(folder / "model.ini")
    model.compile(checkpoint=shutil.copy(folder / "checkpoint.safetensors", "."))
    history = model.run(epochs=3, resume=True)
    assert history.loss[:2] == expected(folder, "losses")[:2]
    np.testing.assert_allclose(history.loss, expected(folder, "losses"), rtol=1e-4)
