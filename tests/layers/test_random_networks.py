"""Seeded networks of mixed layers: whatever the compiler picks, the numbers are the plain ones."""

import random
from contextlib import suppress

import numpy as np
import pytest

from nntrain import ConfigError
from nntrain.backends.c.backend import NativeBackend
from nntrain.backends.numpy import NumpyBackend
from nntrain.compiler import BudgetError

from harness import Probe, assert_same, network
from support import THOROUGH

LAYERS = [
    "fully_connected | unit={n}",
    "conv2d | filters={n} | kernel_size={k},3 | padding=same",
    "depthwiseconv2d | kernel_size={k} | stride=2",
    "conv2dtranspose | filters={n} | kernel_size={k}",
    "pooling2d | pooling=average | pool_size={k} | padding=same",
    "pooling2d | pooling=global_max",
    "batch_normalization",
    "layer_normalization",
    "dropout | dropout_rate=0.3",
    "lstm | unit={n} | return_sequences=true",
    "gru | unit={n} | bidirectional=true",
    "rnn | unit={n} | return_sequences=true | trainable=false",
    "multi_head_attention | num_heads={k} | projected_key_dim={n} | causal_mask=true",
    "permute | direction=1,3,2",
    "slice | axis=3 | start_index=2 | end_index=4",
    "concat | axis=3 | input_layers={last},{any}",
    "multiply | input_layers={last},{any}",
]


def draw(seed):
    rng = random.Random(seed)
    shape = f"{rng.choice([1, 1, 3])}:{rng.randint(2, 9)}:{rng.randint(1, 9)}"
    layers = {"x": f"type=input | input_shape={shape}"}
    while len(layers) < 6:
        names = list(layers)
        keys = rng.choice(LAYERS).format(
            n=rng.choice([1, 3, 5, 17]), k=rng.randint(1, 3), last=names[-1], any=rng.choice(names)
        )
        activation = rng.choice(["none", "tanh", "swish", "log_softmax"])
        longer = layers | {f"l{len(names)}": f"type={keys} | activation={activation}"}
        with suppress(ConfigError):
            network(longer)
            layers = longer
    return network(layers, "loss=mse"), rng


@pytest.mark.parametrize("seed", range(8))
def test_threads_budgets_and_short_batches_change_nothing(seed):
    net, rng = draw(seed)
    batch, threads = rng.randint(2, 15), rng.randint(1, 4)
    with pytest.raises(BudgetError) as refusal:
        Probe(net, batch, threads=threads, budget=0)
    plain = Probe(net, batch, plain=True)
    for budget in (None, refusal.value.least):
        ours = Probe(net, batch, threads=threads, budget=budget)
        for count in (batch, rng.randrange(1, batch)):
            assert_same(ours.run(count), plain.run(count))


@pytest.mark.parametrize("seed", range(40 if THOROUGH else 1))
def test_both_back_ends_agree(seed):
    net, rng = draw(seed)
    batch, threads = rng.randint(2, 15), rng.randint(1, 4)
    ours = Probe(net, batch, np.float32, backend=NativeBackend(), threads=threads)
    theirs = Probe(net, batch, np.float32, backend=NumpyBackend())
    for count in (batch, rng.randrange(2, batch + 1)):
        assert_same(ours.run(count), theirs.run(count), 1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_half_precision_keeps_the_outputs_and_finite_gradients(seed):
    net, _ = draw(seed)
    outputs, gradients = Probe(net, 8, np.float32, saved_dtype="bfloat16").run()
    assert_same((outputs, {}), (Probe(net, 8, np.float32).run()[0], {}), 1e-5)
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
