import numpy as np
import pytest
from usage.conftest import cli, line  # noqa: F401

import nntrain


@pytest.fixture
def build():
    """Makes a compiled model of an input `x`, and layers as `out="fully_connected | unit=3"`."""

    def make(shape, settings, optimizer="adam | learning_rate=0.01", **layers):
        model = nntrain.Model()
        model.add_layer(nntrain.create_layer("input", name="x", input_shape=shape))
        for name, text in layers.items():
            kind, _, properties = text.partition(" | ")
            model.add_layer(nntrain.create_layer(kind, properties, name=name))
        if optimizer:
            kind, _, properties = optimizer.partition(" | ")
            model.set_optimizer(nntrain.create_optimizer(kind, properties))
        model.compile(settings)
        return model

    return make


@pytest.fixture
def classifier(build):
    """Makes a model of 6 inputs and 3 classes, with dropout, and batch normalization if asked."""

    def make(settings="", optimizer="adam | learning_rate=0.01", norm=False):
        return build(
            "1:1:6",
            f"loss=cross | batch_size=8 | {settings}",
            optimizer,
            hidden="fully_connected | unit=16 | activation=tanh",
            **({"norm": "batch_normalization | momentum=0.9"} if norm else {}),
            drop="dropout | dropout_rate=0.25",
            out="fully_connected | unit=3 | activation=softmax",
        )

    return make


@pytest.fixture
def samples(rng):
    x = rng.standard_normal((64, 6), np.float32)
    return x, x[:, :3].argmax(1)


@pytest.fixture
def same():
    """Asserts that two dicts of arrays agree: bit for bit, or else to a tolerance."""

    def check(actual, expected, tolerance=0):
        assert actual.keys() == expected.keys()
        for name, array in expected.items():
            np.testing.assert_allclose(
                actual[name], array, rtol=0, atol=tolerance, err_msg=name, equal_nan=False
            )

    return check
