"""Every layer predicts and trains in C as it does here.

One layer in sixteen runs, chosen by a hash of the generator's source. `tools/check_devices.py` runs
all samples, with both compilers.
"""

import shutil
import zlib

import pytest
from devices import check_layer
from layer_samples import SAMPLES

from support import ROOT

SOURCES = sorted([*ROOT.glob("nntrain/backends/c/*.py"), *ROOT.glob("nntrain/interop/c/*.py")])
TURN = zlib.crc32(b"".join(path.read_bytes() for path in SOURCES))
KINDS = sorted(kind for kind in SAMPLES if SAMPLES[kind])


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is absent")
@pytest.mark.parametrize("kind", KINDS[TURN % 16 :: 16])
def test_a_layer_predicts_and_trains_as_in_python(kind):
    check_layer(kind, *SAMPLES[kind][TURN % len(SAMPLES[kind])], "gcc")
