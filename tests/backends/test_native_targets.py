"""The quick part of `tools/check_native.py`: one small network, on several workers."""

import platform

import numpy as np
import pytest
from backends import targets

from nntrain.backends.c.backend import NativeBackend
from nntrain.backends.numpy import NumpyBackend

from harness import Probe, assert_same, network

LAYERS = {
    "x": "type=input | input_shape=1:3:11",
    "hidden": "type=fully_connected | unit=13 | activation=tanh",
    "drop": "type=dropout | dropout_rate=0.3",
}


@pytest.mark.skipif(platform.system() != "Linux", reason="the targets are those of Linux")
@pytest.mark.parametrize("name", ["chosen"] if targets.CHOSEN else ["address", "thread"])
def test_a_network_on_several_workers(name, monkeypatch):
    targets.use(targets.CHOSEN or targets.TARGETS[name], monkeypatch)
    ours, theirs = (
        Probe(network(LAYERS), 7, np.float32, backend=backend, threads=4, eager=True)
        for backend in (NativeBackend(), NumpyBackend())
    )
    assert max(phase.workers for phase in ours.program.phases) == 4
    for count in range(1, 8):
        assert_same(ours.run(count), theirs.run(count), 2e-5)
