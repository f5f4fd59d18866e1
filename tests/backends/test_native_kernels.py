"""Generated kernels against NumPy's, in an arena full of NaN.

Each case takes the next vector width in turn; `tools/check_native.py` runs all of them at each.
"""

import zlib

import numpy as np
import pytest
from backends.targets import CHOSEN
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from layer_samples import SAMPLES, probe

from nntrain import ConfigError
from nntrain.backends.c import machine
from nntrain.backends.c.backend import NativeBackend
from nntrain.backends.c.hosted import HostedSource, runs_in_c
from nntrain.backends.c.machine import Machine
from nntrain.backends.numpy import NumpyBackend

from harness import Probe, assert_same, network
from support import THOROUGH, one_in

HOST = machine.this_machine()
MACHINES = [HOST, machine.SCALAR, Machine(4, 32), HOST, Machine(16, 32, HOST.flags)]
"""A compiler splits vectors that are wider than the processor's."""
if CHOSEN:
    MACHINES = [CHOSEN.machine] * len(MACHINES)

drawn = settings(max_examples=60 if THOROUGH else 3)
sizes = st.integers(1, 12)
channels = sizes | st.integers(13, 70)
options = st.fixed_dictionaries(
    {
        "machine": st.sampled_from(MACHINES),
        "threads": st.integers(1, 3),
        "max_tile": st.integers(1, 7),
        "eager": st.booleans(),
    }
)


def pair(numbers):
    return st.tuples(numbers, numbers).map("{0[0]},{0[1]}".format)


def machines_for(name):
    return dict.fromkeys(MACHINES) if THOROUGH else [MACHINES[zlib.crc32(name.encode()) % 5]]


def check(layers, machine, batch=7, model="", **target):
    try:
        net = network(layers, model)
    except ConfigError:
        assume(False)
    ours = Probe(net, batch, np.float32, backend=NativeBackend(machine), **target)
    exact = Probe(net, batch, backend=NumpyBackend())
    exact.point = ours.point = {name: x.astype(np.float32) for name, x in ours.point.items()}
    for count in (batch, 1 + batch // 3):
        assert_same(ours.run(count), exact.run(count), 5e-5)
    return ours.program


@pytest.mark.parametrize("kind", sorted(SAMPLES) if CHOSEN else one_in(5, sorted(SAMPLES)))
def test_every_layer(kind):
    for machine_ in machines_for(kind):
        for sample in SAMPLES[kind][: None if THOROUGH else 2]:
            target = {"threads": 2, "max_tile": 2, "eager": True, "dtype": np.float32}
            ours = probe(kind, *sample, 7, backend=NativeBackend(machine_), **target)
            theirs = probe(kind, *sample, 7, dtype=np.float32, backend=NumpyBackend())
            assert all(map(runs_in_c, ours.program.phases))
            for count in (7, 1):
                assert_same(ours.run(count), theirs.run(count), 2e-5)


@pytest.mark.parametrize("kind", ["conv2d", "lstm", "multi_head_attention", "batch_normalization"])
def test_gradients_match_central_differences(kind):
    probe(kind, *SAMPLES[kind][0], backend=NativeBackend()).check_gradients()


@given(st.integers(1, 900), st.integers(1, 400), st.integers(1, 40), options)
@drawn
def test_products_with_epilogues(width, unit, batch, options):
    layers = {
        "x": f"type=input | input_shape={width}",
        "hidden": f"type=fully_connected | unit={unit} | activation=tanh",
        "again": f"type=fully_connected | unit={unit}",
        "sum": "type=addition | input_layers=hidden,again",
    }
    check(layers, batch=batch, **options)


@given(
    st.tuples(channels, sizes, sizes),
    channels,
    st.sampled_from(["conv2d", "conv2d", "grouped", "depthwise"]),
    st.tuples(pair(st.integers(1, 5)), pair(st.integers(1, 3)), pair(st.integers(1, 2))),
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    options,
)
@settings(max_examples=150 if THOROUGH else 6)
def test_convolutions(image, filters, kind, window, padding, options):
    groups = {"conv2d": 1, "grouped": 2, "depthwise": image[0]}[kind]
    count, filters = (image[0] * 2, filters * 2) if kind == "grouped" else (image[0], filters)
    keys = "kernel_size={} | stride={} | dilation={}".format(*window)
    keys += f" | filters={count if kind == 'depthwise' else filters} | groups={groups}"
    x = f"type=input | input_shape={count}:{image[1]}:{image[2]}"
    check({"x": x, "conv": f"type=conv2d | {keys} | padding={padding}"}, **options)


@given(
    st.tuples(channels, sizes, sizes),
    st.sampled_from(["max", "average"]),
    pair(st.integers(1, 5)),
    pair(st.integers(1, 3)),
    options,
)
@drawn
def test_pooling_and_normalization(image, pooling, size, stride, options):
    window = f"pool_size={size} | stride={stride} | padding=same"
    layers = {
        "x": "type=input | input_shape={}:{}:{}".format(*image),
        "pool": f"type=pooling2d | pooling={pooling} | {window}",
        "norm": "type=batch_normalization | epsilon=0.1",
        "rows": "type=layer_normalization | epsilon=0.1",
        "drop": "type=dropout | dropout_rate=0.3 | activation=softmax",
    }
    check(layers, **options)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_half_precision_rounds_only_what_is_saved(half):
    layers = {f"l{n}": "type=fully_connected | unit=21 | activation=tanh" for n in range(2)}
    net = network({"x": "type=input | input_shape=4", **layers})
    full, halved = (
        Probe(net, 8, np.float32, backend=NativeBackend(), saved_dtype=dtype).run()
        for dtype in (None, half)
    )
    assert_same((halved[0], {}), (full[0], {}), 1e-6)
    assert_same(halved, full, 5 * 2.0 ** -(11 if half == "float16" else 8))
    assert not np.array_equal(halved[1]["l1.weight"], full[1]["l1.weight"])


def test_programs_share_a_fingerprint_only_if_they_share_their_source():
    def source(keys):
        net = network({"x": "type=input | input_shape=1:3:4", "y": keys})
        backend = Unloaded()
        return HostedSource(Probe(net, 2, np.float32, backend=backend).program, backend.machine)

    class Unloaded(NativeBackend):
        def load(self, program, memory):
            return None

    layers = [
        *(f"type=pow | exponent={n}" for n in (1.5, 2.5)),
        *(f"type=lstm | unit=2 | return_sequences={x}" for x in ("true", "false")),
        *(f"type=activation | activation={name}" for name in ("tanh", "sigmoid")),
        *(f"type={name}" for name in ("sin", "cos")),
    ]
    sources = [source(keys) for keys in layers * 2]
    fingerprints = [each.fingerprint() for each in sources]
    assert len(set(fingerprints)) == len(layers)
    assert len(set(zip(fingerprints, (each.text() for each in sources)))) == len(layers)
