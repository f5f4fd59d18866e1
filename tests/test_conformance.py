"""Training runs that were recorded from NNTrainer."""

import json
from pathlib import Path

import numpy as np
import pytest

import nntrain

from support import SHARED, needs_shared, one_in

CASES = sorted(path.parent.name for path in SHARED.glob("conformance/*/expected.json"))
TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}


@needs_shared
@pytest.mark.filterwarnings("ignore::nntrain.Notice")
@pytest.mark.parametrize(
    ("case", "backend"),
    [*((case, "numpy") for case in CASES), *((case, "native") for case in one_in(12, CASES))],
)
def test_case(case, backend):
    folder = SHARED / "conformance" / case
    expected = json.loads((folder / "expected.json").read_text())
    model = nntrain.Model(folder / "model.ini")
    model.compile(backend=backend)
    model.load(folder / "initial.bin")

    sizes = expected["input_sizes"] + expected["label_sizes"]
    records = np.fromfile(folder / "train.dat", "<f4").reshape(-1, sum(sizes))
    inputs = np.split(records, np.cumsum(expected["input_sizes"]), axis=1)[:-1]
    outputs = model.predict(tuple(inputs) if inputs[1:] else inputs[0])
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    for actual, wanted in zip(outputs, expected["outputs"], strict=True):
        np.testing.assert_allclose(actual.ravel(), wanted, **TOLERANCE)

    losses = model.run(epochs=len(expected["loss"])).loss
    np.testing.assert_allclose(losses, expected["loss"], **TOLERANCE)

    if (folder / "trained.bin").exists():
        model.save("trained.bin")
        ours, theirs = Path("trained.bin").read_bytes(), (folder / "trained.bin").read_bytes()
        weights = [np.frombuffer(file, "<f4", expected["weight_floats"]) for file in (ours, theirs)]
        np.testing.assert_allclose(*weights, **TOLERANCE)
        assert ours[-8:] == theirs[-8:]
