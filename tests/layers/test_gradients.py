"""Every registered layer against central differences. A layer without a sample fails here."""

import pytest

from nntrain.layers import Activation, layers

from harness import Probe, assert_same, single

SAMPLES = {
    "input": [("normalization=true", ["2:3:4"]), ("standardization=true", ["2:3:4"])],
    "fully_connected": [
        ("unit=3", ["1:1:5"]),
        ("unit=1 | disable_bias=true", ["2:3:4"]),
        ("unit=40", ["1:2:1"]),
    ],
    "activation": [(f"activation={name}", ["2:3:4"]) for name in Activation],
    "dropout": [("dropout_rate=0.4", ["1:3:3", "2:1:2"])],
    "conv2d": [
        ("filters=3 | kernel_size=3,2 | padding=same", ["2:5:4"]),
        ("filters=40 | kernel_size=2 | stride=2,3 | dilation=2,1 | padding=1,0,2,1", ["9:6:7"]),
        ("filters=6 | kernel_size=3 | groups=2", ["4:4:5"]),
        ("filters=3 | kernel_size=3 | groups=3 | padding=1 | stride=2", ["3:5:5"]),
        ("filters=1 | kernel_size=1", ["1:3:3"]),
    ],
    "pooling2d": [
        *(
            (f"pooling={kind} | {window}", ["2:5:6"])
            for kind in ("max", "average")
            for window in ("pool_size=2 | stride=2", "pool_size=3,2 | stride=2,1 | padding=same")
        ),
        ("pooling=global_max", ["2:3:4"]),
        ("pooling=global_average", ["2:3:4"]),
    ],
    "batch_normalization": [
        ("", ["3:2:4"]),
        ("", ["1:1:4"]),
        ("axis=2", ["2:3:4"]),
        ("freeze_statistics=true", ["3:2:2"]),
    ],
    "flatten": [("", ["2:3:4"]), ("end_dimension=2", ["2:3:4"])],
    "reshape": [("target_shape=4:2:3", ["2:3:4"]), ("target_shape=-1", ["2:3:4"])],
    "addition": [("", ["2:3:4"]), ("", ["2:3:4", "2:3:4", "2:1:4"])],
    "concat": [("", ["2:3:4", "2:3:1"]), ("axis=2", ["2:1:4", "2:3:4", "2:2:4"])],
    "mse": [("", ["2:3:4"])],
    "cross_sigmoid": [("", ["2:3:4"])],
    "cross_softmax": [("", ["2:3:4"])],
    "constant_derivative": [],  # Its gradient is not that of its loss, on purpose.
}
OURS = sorted(kind for kind, cls in layers.items() if cls.__module__.startswith("nntrain."))


@pytest.mark.parametrize("kind", OURS)
def test_gradient_matches_central_difference(kind):
    for properties, shapes in SAMPLES[kind]:
        Probe(single(f"type={kind} | {properties}", shapes)).check_gradients()


@pytest.mark.parametrize("kind", OURS)
def test_tiles_and_lanes_change_nothing(kind):
    for properties, shapes in SAMPLES[kind]:
        network = single(f"type={kind} | {properties}", shapes)
        whole, divided = Probe(network, 7), Probe(network, 7, threads=2, max_tile=2, eager=True)
        for count in (7, 1):
            assert_same(divided.run(count), whole.run(count))
