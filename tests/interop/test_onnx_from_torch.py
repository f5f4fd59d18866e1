"""Small networks of the usual kinds, from both of PyTorch's exporters."""

import numpy as np
import onnx
import pytest
import torch
from onnx_graphs import assert_agree, run
from torch import nn
from torch_models import Bert, MobileNet, ResNet, calibrated, export

import nntrain

from support import thorough

STAGES = [(1, 8, 1, 1, 3), (2, 12, 1, 2, 5)]
NETWORKS = {
    "resnet": lambda: ResNet((8, 16), depth=1, classes=5),
    "mobilenet_v2": lambda: MobileNet(STAGES, ends=(8, 16), classes=5),
    "mobilenet_v3": lambda: MobileNet(STAGES, nn.Hardswish, nn.Hardsigmoid, (8, 16), 5),
    "efficientnet": lambda: MobileNet(STAGES, nn.SiLU, nn.Sigmoid, (8, 16), 5),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tune(model, path, *inputs):
    """Match the original, train, and match the file that is written back."""
    before = assert_agree(model, path, *inputs)
    session = nntrain.Session(model, train_mode=True)
    losses = [session.step(inputs, np.arange(len(before)) % 3) for _ in range(3)]
    assert losses[-1] < losses[0]
    model.save("tuned.onnx")
    onnx.checker.check_model("tuned.onnx", full_check=True)
    assert not np.allclose(assert_agree(model, "tuned.onnx", *inputs), before, atol=1e-3)


# The newer exporter takes seconds for each network; tools/check_onnx.py runs it on all.
@pytest.mark.parametrize(
    ("kind", "dynamo"),
    [*((x, False) for x in NETWORKS), pytest.param("resnet", True, marks=thorough)],
)
def test_convolutional_classifier(kind, dynamo):
    x = torch.randn(4, 3, 16, 16)
    path = export(calibrated(NETWORKS[kind](), x), {"x": x}, "m.onnx", dynamo)
    model = nntrain.import_model(path, loss="cross", batch_size=4)
    if kind == "resnet":
        assert {"conv1.filter", "layer2.0.downsample.0.filter", "fc.bias"} < set(model.weights())
    tune(model, path, x.numpy())


@pytest.mark.parametrize(
    ("dynamo", "free"), [(False, ()), (False, (0, 1)), pytest.param(True, (0, 1), marks=thorough)]
)
def test_bert(dynamo, free):
    ids, mask = torch.randint(50, (3, 7)), (torch.arange(7) < torch.tensor([[7], [4], [2]])).long()
    path = export(Bert(), {"ids": ids, "mask": mask}, "m.onnx", dynamo, free)
    model = nntrain.import_model(path, loss="cross", batch_size=3, input_shape=[7])
    assert {"words.embedding", "layers.0.query.bias", "layers.1.norm2.gamma"} < set(model.weights())
    tune(model, path, ids.numpy(), mask.numpy())
    if free:  # The positions went back into their table, so every length still works.
        assert run("tuned.onnx", *np.ones((2, 1, 12), np.int64)).shape == (1, 3)


class WithClassToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, 1, 16))
        self.encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

    def forward(self, x):
        return self.encoder(torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1))[:, 0]


@pytest.mark.parametrize(("batch", "free"), [(1, ()), (2, (0,))])
def test_attention_that_folds_its_heads_into_the_batch(batch, free):
    x = torch.randn(batch, 5, 16)
    path = export(WithClassToken(), {"x": x}, "m.onnx", False, free)
    tune(nntrain.import_model(path, loss="cross"), path, x.numpy())


class Sequence(nn.Module):
    def __init__(self, cell, **keys):
        super().__init__()
        self.cell = cell(3, 4, batch_first=True, **keys)
        self.fc = nn.Linear(8 * (1 + self.cell.bidirectional), 3)

    def forward(self, x):
        steps, state = self.cell(x)
        last = (state[0] if isinstance(state, tuple) else state)[-1 - self.cell.bidirectional :]
        return self.fc(torch.cat([steps.mean(1), last.transpose(0, 1).flatten(1)], 1))


@pytest.mark.parametrize(("batch", "free"), [(1, ()), (3, (0,))])
@pytest.mark.parametrize(
    ("cell", "keys"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True}),
        (nn.GRU, {}),
        (nn.RNN, {"bias": False}),
    ],
)
def test_recurrent(cell, keys, batch, free):
    x = torch.randn(batch, 5, 3)
    path = export(Sequence(cell, **keys), {"x": x}, "m.onnx", False, free)
    model = nntrain.import_model(path, loss="cross")
    before = model.weights()
    tune(model, path, x.numpy())
    assert all((before[name] != x).any() for name, x in model.weights().items())


class Function(nn.Module):
    def __init__(self, function, module):
        super().__init__()
        self.function, self.module = function, module

    def forward(self, x):
        return self.function(self.module, x)


@pytest.mark.parametrize(("batch", "free"), [(1, ()), (3, ()), (3, (1,))])
def test_an_lstm_with_its_steps_first_takes_its_batch_first(batch, free):
    network = Function(lambda lstm, x: lstm(x)[0], nn.LSTM(2, 4, 2, bidirectional=True))
    path = export(network, {"x": torch.randn(5, batch, 2)}, "m.onnx", False, free)
    model, x = nntrain.import_model(path, loss="mse", batch_size=4), torch.randn(4, 5, 2)
    expected = network(x.transpose(0, 1)).transpose(0, 1).detach()
    np.testing.assert_allclose(model.predict(x.numpy())[:, 0], expected, atol=1e-5)
    nntrain.Session(model, train_mode=True).step(x.numpy(), np.zeros((4, 5, 8)))
    model.save("tuned.onnx")
    tuned = run("tuned.onnx", x[:batch].numpy().swapaxes(0, 1)).swapaxes(0, 1)
    np.testing.assert_allclose(model.predict(x[:batch].numpy())[:, 0], tuned, atol=1e-5)


@pytest.mark.parametrize(("batch", "free"), [(1, ()), (3, (1,))])
def test_an_lstm_gives_its_cell_state(batch, free):
    def everything(lstm, x):
        steps, (hidden, cell) = lstm(x)
        return torch.cat([steps[0], steps[-1], hidden[0], hidden[1], cell[0], cell[1]], 1)

    network = Function(everything, nn.LSTM(2, 4, bidirectional=True))
    x = torch.randn(5, batch, 2)
    path = export(network, {"x": x}, "m.onnx", False, free)
    model, samples = nntrain.import_model(path, loss="mse", batch_size=batch), x.swapaxes(0, 1)
    before = model.predict(samples.numpy())[:, 0, 0]
    np.testing.assert_allclose(before, network(x).detach(), atol=1e-5)
    nntrain.Session(model, train_mode=True).step(samples.numpy(), np.ones((batch, 32)))
    model.save("tuned.onnx")
    after = run("tuned.onnx", x.numpy())
    np.testing.assert_allclose(model.predict(samples.numpy())[:, 0, 0], after, atol=1e-5)
    assert not np.allclose(before, after, atol=1e-5)


def test_standardization_goes_into_a_file_with_its_steps_first():
    network = Function(lambda gru, x: gru(x)[0][-1], nn.GRU(2, 4))
    path = export(network, {"x": torch.randn(5, 5, 2)}, "m.onnx", False, (1,))
    x = (torch.randn(5, 5, 2) + torch.arange(10).reshape(5, 2)).numpy()
    np.savez("data.npz", x=x, y=np.zeros((5, 4)))
    data = ["train_set.type=npz", "train_set.path=data.npz", "train_set.standardize=true"]
    model = nntrain.import_model(path, loss="mse", overrides=data)
    model.run("epochs=1")
    model.save("tuned.onnx")
    theirs = run("tuned.onnx", x.swapaxes(0, 1))
    np.testing.assert_allclose(model.predict(x).squeeze(), theirs, atol=1e-5)


def attend(norm, x):
    """Attention of four heads of six steps, in which some queries may see no key."""
    y = norm(x).repeat(1, 1, 1, 2)
    visible = (x[..., :1] > 0) & (x[..., 1:2].transpose(2, 3) > 0)
    y = nn.functional.scaled_dot_product_attention(y, y, y, visible)
    return torch.einsum("bhtd,bhtd->bt", y.masked_fill(y.isinf(), 0), y)


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 17), (True, 23)])
def test_group_normalization_and_attention_with_hidden_rows(dynamo, opset):
    network, x = Function(attend, nn.GroupNorm(2, 4)).eval(), torch.randn(3, 4, 6, 2)
    nn.init.normal_(network.module.weight), nn.init.normal_(network.module.bias)
    torch.onnx.export(network, (x,), "m.onnx", dynamo=dynamo, opset_version=opset, verbose=False)
    model = nntrain.import_model("m.onnx", loss="cross", batch_size=3)
    np.testing.assert_allclose(model.predict(x.numpy()).squeeze(), network(x).detach(), atol=1e-4)
    nntrain.Session(model, train_mode=True).step(x.numpy(), np.arange(3))
    assert all(np.isfinite(each).all() for each in model.weights().values())
