"""What the tests of Bolt and of MindSpore Lite files share."""

import warnings
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import nntrain


def several(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


def samples(tensors, low=-1):
    rng = np.random.default_rng(1)
    return tuple(rng.uniform(low, 1, each.shape).astype(np.float32) for each in tensors)


def same_predictions(model, other):
    x = samples(model.inputs)
    for ours, theirs in zip(several(model.predict(x)), several(other.predict(x)), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-5, atol=1e-5, strict=True)


def fine_tune(model, path):
    """Take a step that changes the outputs, and see that the saved file gives the new ones."""
    x = samples(model.inputs)
    before = several(model.predict(x))[0]
    nntrain.Session(model, train_mode=True).step(x, samples(model.outputs, 0))
    assert np.abs(several(model.predict(x))[0] - before).max() > 1e-4
    model.save(path)
    same_predictions(model, nntrain.import_model(path))


def matches_reference(model, path):
    """A real file gives what its makers' runtime gave, and is saved as it came."""
    reference = np.load(path.with_suffix(".npz"))
    for index, y in enumerate(several(model.predict(reference["input0"]))):
        np.testing.assert_allclose(y, reference[f"output{index}"], rtol=0, atol=1e-4, strict=True)
    model.save(path.name)
    assert Path(path.name).read_bytes() == path.read_bytes()


@st.composite
def altered(draw, content):
    """Replace a few 32-bit words, at or beside nonzero ones, since most of a file is zeros."""
    words = np.frombuffer(content, "<i4", len(content) // 4).copy()
    places = np.flatnonzero((words != 0) & (abs(words) < 2**24)).tolist()
    values = st.sampled_from([-1, -2, 2**31 - 1, -(2**31), 2**16, 10**6]) | st.integers(0, 120)
    for _ in range(draw(st.integers(1, 3))):
        place = draw(st.sampled_from(places)) + draw(st.sampled_from([0, 0, 1, -1]))
        words[place % len(words)] = draw(values)
    return words.tobytes()


def survives(content, path):
    """Check that the content either imports or is refused with a clear error."""
    Path(path).write_bytes(content)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nntrain.Notice)
        try:
            assert nntrain.import_model(path).outputs
        except nntrain.FormatError as error:
            assert path in str(error)
        except nntrain.ConfigError as error:  # A size that became -1 makes a valid .ms file.
            assert path.endswith(".ms") and "has a free size" in str(error)
