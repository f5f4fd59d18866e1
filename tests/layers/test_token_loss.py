"""The loss of language models against PyTorch, over a vocabulary of several chunks."""

import numpy as np
import pytest
import torch

from nntrain.ops.tokens import CHUNK
from nntrain.training.engine import Engine, Mode

from harness import Probe, network

WORDS = 2 * CHUNK + 5
HEADS = {
    "biased": f"type=fully_connected | unit={WORDS}",
    "softmax": f"type=fully_connected | unit={WORDS} | activation=softmax",
    "adapted": f"type=fully_connected | unit={WORDS} | lora_rank=2",
    "tied": "type=tied_embedding | shared_from=table",
}


def language_model(head, model="", steps=4, words=WORDS):
    table = f"type=embedding | input_shape={steps} | in_dim={words} | out_dim=6"
    layers = {"table": table, "hidden": "type=fully_connected | unit=6", "head": head}
    return network(layers, f"loss=cross_tokens | {model}", "type=sgd")


@pytest.mark.parametrize("head", HEADS)
def test_loss_and_gradients_are_pytorch_s(head):
    probe, rng = Probe(language_model(HEADS[head])), np.random.default_rng(0)
    tokens = probe.point["input table"] = rng.integers(WORDS, size=(3, 1, 1, 4))
    labels = np.array([[0, CHUNK - 1, CHUNK, WORDS - 1], [-1, -100, 7, -1], [-1] * 4])
    probe.labels["label head"] = labels[:, None]
    probe.output_gradients = {"dy result 0": 0, "dy result 1": 1}
    (_, losses), gradients = probe.run()

    w = {name: torch.tensor(x, requires_grad=True) for name, x in probe.engine.weights.items()}
    x = w["table.embedding"][tokens.reshape(3, 4)] @ w["hidden.weight"] + w["hidden.bias"]
    logits = x @ w["table.embedding"].T if head == "tied" else x @ w["head.weight"] + w["head.bias"]
    if head == "adapted":
        logits = logits + x @ w["head.lora_a"] @ w["head.lora_b"]
    targets = torch.tensor(np.where(labels < 0, -100, labels))
    expected = torch.stack(list(map(torch.nn.functional.cross_entropy, logits[:2], targets)))
    expected.sum().backward()
    np.testing.assert_allclose(losses, [*expected.detach(), 0], rtol=1e-10)
    for name in probe.engine.store.spans:
        np.testing.assert_allclose(gradients[name], w[name].grad, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("mode", [Mode.TRAIN, Mode.EVALUATE])
@pytest.mark.parametrize("frozen", ["", "lora=hidden"])
def test_not_even_one_sample_s_logits_are_held_whole(mode, frozen):
    steps, words = 128, 20 * CHUNK
    model = language_model(HEADS["tied"], f"batch_size=4 | threads=1 | {frozen}", steps, words)
    assert Engine(model).program(mode).plan.size < 4 * steps * words / 2
