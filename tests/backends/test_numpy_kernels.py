"""Every fast path against its decomposition, on drawn shapes."""

import numpy as np
import pytest
import scipy.special
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nntrain import ConfigError
from nntrain.backends.numpy import calls

from harness import Probe, assert_same, network

sizes = st.integers(1, 9)
targets = st.fixed_dictionaries({"threads": st.integers(1, 3), "max_tile": st.integers(1, 5)})


def pair(numbers):
    return st.tuples(numbers, numbers).map("{0[0]},{0[1]}".format)


def image(channels, sizes=sizes):
    return st.tuples(channels, sizes, sizes).map(
        "type=input | input_shape={0[0]}:{0[1]}:{0[2]}".format
    )


paddings = st.lists(st.integers(0, 3), min_size=4, max_size=4).map(str)


def check(layers, target, uses=None):
    try:
        net = network(layers)
    except ConfigError:
        assume(False)
    plain, fast = Probe(net, 5, plain=True), Probe(net, 5, eager=True, **target)
    assert uses is None or uses in {type(node.op).__name__ for node in fast.program.graph.nodes}
    for count in (5, 2):
        assert_same(fast.run(count), plain.run(count))


@given(image(sizes, st.integers(1, 23)), sizes, pair(st.integers(2, 5)), paddings, targets)
def test_winograd(x, filters, kernel, padding, target):
    conv = f"type=conv2d | filters={filters} | kernel_size={kernel} | padding={padding}"
    check({"x": x, "conv": conv}, target, "PointProduct")


@given(image(st.integers(1, 140)), st.integers(1, 140), pair(st.integers(2, 5)), paddings, targets)
@settings(max_examples=15)
def test_winograd_in_blocks(x, filters, kernel, padding, target):
    conv = f"type=conv2d | filters={filters} | kernel_size={kernel} | padding={padding}"
    check({"x": x, "conv": conv}, {**target, "cache": 1}, "BlockedOuter")


@given(image(sizes), sizes, pair(st.integers(1, 3)), targets)
def test_pointwise(x, filters, stride, target):
    conv = f"type=conv2d | filters={filters} | kernel_size=1 | stride={stride}"
    check({"x": x, "conv": conv}, target, "Outer")


@given(image(st.just(3)), pair(st.integers(1, 5)), pair(st.integers(1, 3)), paddings, targets)
def test_depthwise(x, kernel, stride, padding, target):
    conv = f"type=conv2d | filters=3 | groups=3 | kernel_size={kernel} | stride={stride}"
    check({"x": x, "conv": f"{conv} | padding={padding}"}, target, "DepthwiseTransposed")


@given(
    image(sizes),
    st.integers(1, 40),
    pair(st.integers(1, 3)),
    pair(st.integers(1, 2)),
    pair(st.integers(1, 2)),
    paddings,
    targets,
)
def test_any_convolution(x, filters, kernel, stride, dilation, padding, target):
    window = f"kernel_size={kernel} | stride={stride} | dilation={dilation} | padding={padding}"
    check({"x": x, "conv": f"type=conv2d | filters={filters} | {window}"}, target)


@given(image(sizes), pair(st.integers(1, 3)), pair(st.integers(1, 3)), targets)
def test_pooling_before_bias_and_relu(x, size, stride, target):
    conv = "type=conv2d | filters=3 | kernel_size=1 | activation=relu"
    pool = f"type=pooling2d | pooling=max | pool_size={size} | stride={stride} | padding=same"
    moved = network({"x": x, "conv": conv, "pool": pool})
    hidden = network(
        {"x": x, "conv": conv, "hide": "type=addition | input_layers=conv,conv", "pool": pool}
    )
    plain, fast = Probe(hidden, plain=True), Probe(moved, eager=True, **target)
    plain.output_gradients = {name: dy / 2 for name, dy in plain.output_gradients.items()}
    ([doubled], gradients), actual = plain.run(), fast.run()
    assert_same(actual, ([doubled / 2], gradients))


@given(
    st.integers(400, 450), st.integers(330, 360), st.sampled_from([16, 32, 45]), st.integers(1, 45)
)
@settings(max_examples=10)
def test_transposed_products(monkeypatch, width, unit, batch, count):
    monkeypatch.setattr(calls, "small_product", lambda: 100**3)
    net = network(
        {"x": f"type=input | input_shape={width}", "y": f"type=fully_connected | unit={unit}"}
    )
    plain, fast, count = Probe(net, batch, plain=True), Probe(net, batch), min(count, batch)
    assert any(type(node.op).__name__ == "TransposedMatMul" for node in fast.program.graph.nodes)
    assert_same(fast.run(count), plain.run(count))


@pytest.mark.parametrize("limit", [0, 2000, 50_000])
@given(
    rows=st.integers(1, 14) | st.integers(1, 90),
    depth=st.integers(1, 12),
    width=st.integers(1, 3000),
    transposed=st.booleans(),
)
def test_products_in_blocks(limit, monkeypatch, rows, depth, width, transposed):
    monkeypatch.setattr(calls, "small_product", lambda: limit)
    rng = np.random.default_rng(0)
    a, b = rng.random((2, rows, depth)), rng.random((depth, width))
    b = b.T.copy().T if width % 3 == 0 else b
    a, out = a.mT.copy().mT if transposed else a, np.full((2, rows, width), np.nan)
    for call in calls.product(a, b, out):
        call()
    np.testing.assert_allclose(out, a @ b, rtol=1e-12)


def test_erf_in_float32_is_right_to_its_last_bits():
    x = np.concatenate(
        [np.linspace(-9, 9, 100_001), [-np.inf, -1e30, 1e4, np.inf]], dtype=np.float32
    )
    probe = Probe(network({"x": f"type=erf | input_shape={x.size}"}), 1, np.float32)
    probe.point["input x"] = x
    out = probe.run()[0][0].ravel()
    np.testing.assert_allclose(
        out, scipy.special.erf(x.astype(float)), rtol=0, atol=2 * np.finfo(np.float32).eps
    )
