"""A model keeps the preprocessing that it was trained with, in every version of that format.

Each folder has a model, a table, and what the code that wrote the model predicted for the table.
"""

import json

import numpy as np
import pytest

import nntrain
from nntrain.data.preprocessing import VERSION

from support import ROOT


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_model_reads_a_table_as_it_did(version):
    folder = ROOT / "tests" / "stored" / f"preprocessing-{version}"
    expected = json.loads((folder / "expected.json").read_text())["prediction"]
    predicted = nntrain.Model(folder / "model.safetensors").predict(folder / "new.csv")
    np.testing.assert_allclose(predicted.ravel(), expected, rtol=1e-5)
