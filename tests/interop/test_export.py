"""Exported models, in their runtimes and imported again, against our own results."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from exported import Case, chain, kinds, run_in_micro
from layer_samples import DOMAINS, SAMPLES, lone, whole

from nntrain import ConfigError, FormatError, Model
from nntrain.api.model import learner_of
from nntrain.data import Preprocessing
from nntrain.data.preprocessing import Coding
from nntrain.data.scaling import Scaling
from nntrain.interop.tflite.quantize import quantize
from nntrain.interop.tflite.runtime import Runtime
from nntrain.layers import Layer, layers

from harness import network
from support import ROOT


@pytest.mark.parametrize("kind", sorted(SAMPLES.keys() - {"weight"}))
def test_every_layer_exports(kind):
    for properties, shapes in SAMPLES[kind]:
        single = lone(f"type={kind} | {properties}", shapes)
        case = Case(single, domains=DOMAINS.get(kind))
        case.in_onnx()
        case.simplified()
        if properties == "normalization=true":
            # It looks at the whole batch. LiteRT gets one sample, and no other layer does that.
            Case(single, 1).in_tflite(again=False)
            continue
        case.in_tflite(micro=not (kind == "pow" and shapes[1:]))  # Micro's lack of POW is named.
        case.in_ms()


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.ini")), ids=lambda path: path.stem)
def test_every_example_exports(path):
    example = learner_of(Model(path)).network
    counts = [example.trace.indices.get(name) for name in example.trace.inputs]
    case = Case(example, domains={n: whole(count) for n, count in enumerate(counts) if count})
    case.in_onnx()
    case.in_tflite()
    case.in_ms()
    case.simplified()


PADDED = {
    "tokens": ("1:1:12", "embedding | in_dim=3 | out_dim=4 | padding_index=0", whole(3)),
    "rows": (
        "1:12:4",
        "masking",
        lambda x: x * (np.arange(12)[:, None] < [[[[5]]], [[[12]]], [[[1]]]]),
    ),
}


@pytest.mark.parametrize("start", PADDED)
@pytest.mark.parametrize(
    "reader",
    [
        "gru | unit=2 | return_sequences=true",
        "lstm | unit=2 | bidirectional=true",
        "multi_head_attention | num_heads=2 | causal_mask=true",
        "reduce_mean | axis=2",
        "reduce_max | axis=2",
    ],
)
def test_padded_sequences_export(start, reader):
    shape, first, domain = PADDED[start]
    case = Case(chain(shape, first, reader), domains={0: domain})
    case.in_onnx()
    flat = case.in_tflite()
    case.in_ms()
    small, shapes = quantize(flat.pack(), case.inputs), [y.shape[1:] for y in case.outputs]
    for (y,) in (Runtime(small, shapes)(case.inputs), run_in_micro(small, case.inputs, shapes)):
        np.testing.assert_allclose(y, case.outputs[0], atol=0.05 * np.ptp(case.outputs[0]))


STEPS = [
    "conv2d | filters=4 | kernel_size=2,1 | padding=1,0,0,1",
    "conv2d | filters=1 | kernel_size=1 | activation=relu6",
    "conv2dtranspose | filters=2 | kernel_size=2 | stride=1,2",
    "pooling2d | pooling=max | pool_size=2 | padding=1",
    "pooling2d | pooling=average | pool_size=2 | padding=same",
    "pooling2d | pooling=global_average",
    "batch_normalization",
    "batch_normalization | axis=3 | activation=relu",
    "fully_connected | unit=6",
    "flatten",
    "flatten | start_dimension=2",
    "permute | direction=3,1,2",
    "permute | direction=2,1,3",
    "channel_shuffle | split_number=2",
    "reshape | target_shape=2:6:4",
    "activation | activation=softmax",
    "activation | activation=hard_swish",
    "reduce_sum | axis=2",
    "pad | padding=1,0",
    "rescale | scale=-2 | offset=1",
    "layer_normalization",
    "dropout | dropout_rate=0.5",
    "add | input_layers={},{}",
    "multiply | input_layers={},{}",
    "concat | axis=1 | input_layers={},{}",
]


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_export(seed):
    rng, steps = np.random.default_rng(seed), []
    while len(steps) < 7:
        names = ["x", *(f"l{n}" for n in range(len(steps)))]
        step = str(rng.choice(STEPS)).format(names[-1], rng.choice(names))
        try:
            chain("4:3:4", *steps, step)
        except ConfigError:
            continue
        steps.append(step)
    case = Case(chain("4:3:4", *steps))
    case.in_onnx()
    case.in_tflite()
    case.in_ms()
    case.simplified()


def test_a_users_own_layer_exports(monkeypatch):
    monkeypatch.setattr(layers, "_classes", dict(layers))

    @layers.register("snake")
    @dataclass(frozen=True, kw_only=True)
    class Snake(Layer):
        def lower(self, scope, x):
            return x + (x * scope.weight("rate", x.shape[-1:])).map(np.sin) ** 2

    case = Case(chain("2:3:4", "snake"))
    case.in_onnx()
    case.in_tflite()


def test_a_loss_made_of_layers_is_left_out():
    named = {
        "x": "type=input | input_shape=3",
        "code": "type=fully_connected | unit=2",
        "y": "type=fully_connected | unit=2",
        "truth": "type=input | input_shape=2",
        "error_loss_fn": "type=subtract | input_layers=y,truth",
        "size_loss_fn": "type=abs | input_layers=code",
    }
    case = Case(network(named))
    assert [each.name for each in case.in_onnx().graph.input] == ["x"]
    assert set(case.simplified().layers) == {"x", "code", "code/output", "y"}


def test_a_constant_for_each_sample_gets_the_batch_size():
    steps = {
        "x": "type=input | input_shape=1:2:3",
        "token": "type=weight | dim=1:1:3",
        "joined": "type=concat | axis=2 | input_layers=token,x",
        "alone": "type=exp | input_layers=token",
    }
    case = Case(network(steps, "label_layers=joined,alone"))
    case.in_onnx()
    case.in_tflite()
    case.in_ms()


def test_a_convolutional_network_is_fused_and_needs_no_transpose():
    steps = (
        "conv2d | filters=4 | kernel_size=3 | padding=same",
        "pooling2d | pooling=max | pool_size=2 | stride=2",
        "batch_normalization | activation=relu",
        "conv2d | filters=4 | kernel_size=3 | groups=4 | disable_bias=true",
        "batch_normalization | activation=relu6 | flatten=true",
        "dropout | dropout_rate=0.5",
        "fully_connected | unit=5",
        "batch_normalization",
    )
    case = Case(chain("3:8:10", *steps, model="loss=cross_softmax"), positive=["gamma"])
    flat, model = case.in_tflite(), case.in_onnx()
    assert kinds(flat) == "CONV_2D MAX_POOL_2D DEPTHWISE_CONV_2D RESHAPE FULLY_CONNECTED SOFTMAX"
    assert [flat.shape(x) for x in flat.graph.inputs + flat.graph.outputs] == [
        (1, 8, 10, 3),
        (1, 5),
    ]
    assert (model.ir_version, model.opset_import[0].version) == (10, 20)
    simple = case.simplified()
    assert not simple.trace.labels
    assert not {"batch_normalization", "dropout"} & {each.kind for each in simple.layers.values()}


def test_a_negative_scale_does_not_pass_a_maximum():
    steps = ("conv2d | filters=8 | kernel_size=1", "pooling2d | pooling=max | pool_size=2")
    case = Case(chain("2:4:4", *steps, "batch_normalization | activation=relu"))
    assert case.contents.weights["l2.gamma"].min() < 0
    assert kinds(case.in_tflite()) == "CONV_2D MAX_POOL_2D MUL ADD"
    assert case.simplified().layers["l2"].kind == "batch_normalization"


def test_one_dimensional_convolutions_need_no_transpose():
    steps = (
        "conv1d | filters=4 | kernel_size=3 | padding=causal | activation=relu",
        "pooling2d | pooling=global_average | flatten=true",
        "fully_connected | unit=2",
    )
    flat = Case(chain("3:1:16", *steps)).in_tflite()
    assert kinds(flat) == "PAD CONV_2D MEAN RESHAPE FULLY_CONNECTED"


def test_scalings_and_class_names_are_inside():
    def scaling(*means):
        return Scaling(
            np.reshape(means, (-1, 1, 1)), np.linspace(0.7, 2, len(means))[:, None, None]
        )

    learned = Preprocessing((Coding(scaling(1e3, -4)),), (Coding(scaling(7.0), ("né", 'a "b"')),))
    steps = ("conv2d | filters=2 | kernel_size=2 | flatten=true", "fully_connected | unit=2")
    raw = {0: lambda x: x + np.reshape([1e3, -4], (2, 1, 1))}
    case = Case(chain("2:3:3", *steps, model="loss=mse"), domains=raw, preprocessing=learned)
    flat, (entry,) = case.in_tflite(), case.in_onnx().metadata_props
    (stored,) = flat.model.metadata
    assert (entry.key, stored.name) == ("classes", b"classes")
    assert json.loads(entry.value) == ["né", 'a "b"']
    assert flat.model.buffers[stored.buffer].data.tobytes().decode() == entry.value
    case.simplified()


def test_all_that_a_format_lacks_is_named_at_once(monkeypatch):
    monkeypatch.setattr(layers["erf"], "lower", lambda self, scope, x: x.map(np.arctan))
    case = Case(chain("1:1:3", "erf", "fully_connected | unit=2", "erf"))
    with pytest.raises(FormatError, match=r"as TFLite: arctan \(in 'l0', 'l2'\)"):
        case.in_tflite()
