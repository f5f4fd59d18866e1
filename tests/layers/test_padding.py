"""A padded sequence gives what the same sequence gives without its padding."""

import numpy as np
import pytest

from harness import Probe, assert_same, network

MEAN = "type=reduce_mean | axis=2"
CHANNELS_FIRST = "type=permute | direction=3,1,2"
CONVOLUTION = "type=conv1d | filters=2 | kernel_size=3 | padding=same"
# Padding may stand anywhere, unless a layer goes by position.
ANYWHERE = [
    *(
        [f"type={kind} | unit=2 | {keys}", *rest]
        for kind in ("rnn", "lstm", "gru")
        for keys, rest in (
            ("", []),
            ("bidirectional=true", []),
            ("bidirectional=true | full_reverse=true | hidden_state_activation=softplus", []),
            ("bidirectional=true | return_sequences=true", ["type=gru | unit=2 | reverse=true"]),
        )
    ),
    ["type=multi_head_attention | num_heads=2", "type=layer_normalization", MEAN],
    ["type=multi_head_attention | causal_mask=true", "type=reduce_max | axis=2"],
    ["type=attention | input_layers=dense,dense", "type=reduce_sum | axis=2"],
    ["type=batch_normalization", "type=reduce_min | axis=2 | keep_dims=false"],
    [
        "type=addition | input_layers=dense,dense",
        "type=concat | axis=3 | input_layers=l0,dense",
        MEAN,
    ],
    ["type=concat | axis=2 | input_layers=dense,dense", "type=split | axis=3", MEAN],
    ["type=activation | activation=softmax | axis=2", "type=reduce_max | axis=2"],
    ["type=lstm | unit=2 | distribute=true", MEAN],
    ["type=huber"],
    ["type=cross_softmax"],
]
AT_THE_END = [
    ["type=positional_encoding", "type=multi_head_attention", MEAN],
    [CHANNELS_FIRST, CONVOLUTION, CONVOLUTION, "type=pooling2d | pooling=global_average"],
    [CHANNELS_FIRST, "type=batch_normalization", "type=pooling2d | pooling=global_max"],
]


def sequence_model(steps, layers, first="type=masking | mask_value=9", shape="1:{}:3"):
    start = {"x": f"type=input | input_shape={shape.format(steps)}", "first": first}
    rest = {f"l{n}": text for n, text in enumerate(layers)}
    return network(start | {"dense": "type=fully_connected | unit=4 | activation=tanh"} | rest)


@pytest.mark.parametrize(
    ("layers", "real"),
    [(layers, [1, 2, 4]) for layers in ANYWHERE] + [(layers, [0, 1, 2]) for layers in AT_THE_END],
    ids=str,
)
def test_padding_changes_no_result_and_no_gradient(layers, real):
    short = Probe(sequence_model(3, layers))
    long = Probe(sequence_model(6, layers), threads=2, max_tile=1)

    def spread(x, filling):
        wide = np.full((3, 1, 6, x.shape[-1]), float(filling))
        wide[:, :, real] = x
        return wide

    long.point = short.point | {"input x": spread(short.point["input x"], 9)}
    long.labels = {name: spread(label, 5) for name, label in short.labels.items()}
    long.output_gradients = {
        name: dy if dy.shape == long.output_gradients[name].shape else spread(dy, 0)
        for name, dy in short.output_gradients.items()
    }
    outputs, gradients = short.run()
    gradients["input x"] = spread(gradients["input x"], 0)
    found, found_gradients = long.run()
    assert_same((found[-1:], found_gradients), (outputs[-1:], gradients))


@pytest.mark.parametrize("layers", [["type=lstm | unit=2 | bidirectional=true"], *AT_THE_END[:2]])
def test_each_sample_has_its_own_length(layers):
    def probe(steps, batch):
        first = "type=embedding | in_dim=5 | out_dim=3 | padding_index=0"
        return Probe(sequence_model(steps, layers, first, "{}"), batch)

    tokens, together = (
        np.array([[1, 2, 3, 4], [4, 2, 0, 0], [3, 0, 0, 0], [0, 0, 0, 0]]),
        probe(4, 4),
    )
    together.point["input x"] = tokens.reshape(4, 1, 1, 4)
    (outputs,), gradients = together.run()
    for row, output in zip(tokens[:3], outputs):
        alone = probe(np.count_nonzero(row), 1)
        alone.point = together.point | {"input x": row[row > 0]}
        np.testing.assert_allclose(alone.run()[0][0][0], output)
    assert not outputs[3].any()
    assert not gradients["first.embedding"][0].any()
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())


def test_the_models_loss_ignores_padding():
    layers = {"x": "type=masking | input_shape=1:3:2", "y": "type=activation | activation=softmax"}
    probe = Probe(network(layers, "loss=cross"), batch=1)
    probe.point["input x"] = np.array([[1, 1], [2, 2], [0, 0]])
    probe.labels["label y"] = np.array([[1, 0]] * 3)
    assert probe.run()[0][-1] == pytest.approx(2 * np.log(2))


@pytest.mark.parametrize("loss", ["cross_softmax", "kld"])
def test_a_choice_among_steps_is_among_the_real_ones(loss):
    layers = {"x": "type=masking | input_shape=1:3:1", "y": "type=permute | direction=1,3,2"}
    probe = Probe(network(layers, f"loss={loss}"), batch=1)
    probe.point["input x"], probe.labels["label y"] = np.array([[2], [2], [0]]), np.array([1, 0, 0])
    assert probe.run()[0][-1] == pytest.approx(np.log(2))


@pytest.mark.parametrize("training", [False, True])
def test_sequences_that_pass_one_dropout_keep_their_own_padding(training):
    layers = {
        "a": "type=masking | input_shape=1:4:2",
        "b": "type=masking | input_shape=1:4:2",
        "c": "type=input | input_shape=1:4:2",
        "drop": "type=dropout | dropout_rate=0.5 | input_layers=a,b,c",
    }
    trace = network(layers).lower(training)
    wanted = [trace.masks[trace.values[name][0]] for name in "ab"]
    assert [trace.masks.get(y) for y in trace.values["drop"]] == [*wanted, None]
