"""What we export to ONNX runs in ONNX Runtime, opens here again, and predicts the same."""

import numpy as np
import pytest
from layer_samples import DOMAINS, SAMPLES, lone, whole
from onnx_graphs import run

import nntrain
from nntrain.api.model import learner_of
from nntrain.formats import Contents
from nntrain.interop.onnx.export import encode
from nntrain.training import Engine

from harness import network
from support import ROOT


def assert_round_trip(original, path, domains, count=3):
    rng, weights = np.random.default_rng(0), {}
    for name, info in original.trace.weights.items():
        values = rng.normal(0, info.fans[0] ** -0.5, info.value.shape).astype(np.float32)
        weights[name] = abs(values) + 0.5 if name.endswith("variance") else values
    inputs = tuple(
        domains.get(n, np.asarray)(rng.normal(size=(count, *x.shape[1:]))).astype(np.float32)
        for n, x in enumerate(original.trace.inputs.values())
    )
    engine = Engine(original)
    engine.assign(weights)
    engine.target = type(engine.target)(count, 1)
    path.write_bytes(encode(original, Contents(weights=weights)))
    expected, reopened = engine.predict(inputs), nntrain.import_model(path, batch_size=count)
    named = dict(zip(original.trace.inputs, inputs))
    read = {port.name: named[port.name] for port in reopened.inputs}
    for found in (run(path, *inputs), reopened.predict(read)):
        for y, ours in zip(
            [found] if isinstance(found, np.ndarray) else found, expected, strict=True
        ):
            limit = 2e-5 * max(1, np.abs(ours).max())
            np.testing.assert_allclose(y.squeeze(), ours.squeeze(), rtol=0, atol=limit, strict=True)
    return reopened


CASES = [
    pytest.param(kind, properties, shapes, id=f"{kind} {properties}")
    for kind in sorted(SAMPLES.keys() - {"weight"})
    for properties, shapes in SAMPLES[kind]
]


@pytest.mark.parametrize(("kind", "properties", "shapes"), CASES)
def test_every_layer(kind, properties, shapes, tmp_path):
    single = lone(f"type={kind} | {properties}", shapes)
    assert_round_trip(single, tmp_path / "m.onnx", DOMAINS.get(kind, {}))


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.ini")), ids=lambda path: path.stem)
def test_every_example(path, tmp_path):
    example = learner_of(nntrain.Model(path)).network
    counts = [example.trace.indices.get(name) for name in example.trace.inputs]
    domains = {n: whole(count) for n, count in enumerate(counts) if count}
    reopened = assert_round_trip(example, tmp_path / "m.onnx", domains)
    assert learner_of(reopened).network.trace.indices == example.trace.indices


def padded(x):
    """Three sequences of 5 steps: one whole, one of 2 steps, and one that is all padding."""
    return x * (np.arange(5) < np.array([[5], [2], [0]]))[:, None, :, None]


@pytest.mark.parametrize(
    "reader",
    [
        "lstm | unit=3",
        "gru | unit=3 | return_sequences=true | bidirectional=true",
        "rnn | unit=3 | reverse=true",
        "multi_head_attention | num_heads=2 | causal_mask=true",
        "attention | input_layers=mask,mask",
        "reduce_mean | axis=2",
        "reduce_max | axis=2",
        "activation | activation=softmax | axis=2",
    ],
)
def test_padded_sequences(reader, tmp_path):
    layers = {"x": "type=input | input_shape=1:5:4", "mask": "type=masking", "y": f"type={reader}"}
    assert_round_trip(network(layers), tmp_path / "m.onnx", {0: padded})
