"""PyTorch's weights in an INI model."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import nntrain

INI = """
[x]
type = input
input_shape = 4:5:5
[stem/conv]
type = conv2d
filters = 6
kernel_size = 3
[stem_bn]
type = batch_normalization
epsilon = 1e-5
[up]
type = conv2dtranspose
filters = 4
kernel_size = 2
groups = 2
flatten = true
[square]
type = fully_connected
unit = 64
[norm]
type = layer_normalization
axis = 3
epsilon = 1e-5
[fc]
type = fully_connected
unit = 3
"""


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.ModuleDict({"conv": nn.Conv2d(4, 6, 3), "bn": nn.BatchNorm2d(6)})
        self.up, self.square = nn.ConvTranspose2d(6, 4, 2, groups=2), nn.Linear(64, 64)
        self.norm, self.fc = nn.LayerNorm(64), nn.Linear(64, 3)
        for tensor in (*self.stem.bn.state_dict().values(), *self.norm.state_dict().values()):
            if tensor.ndim:
                tensor.uniform_(0.5, 1.5)

    def forward(self, x):
        x = self.up(self.stem.bn(self.stem.conv(x))).flatten(1)
        return self.fc(self.norm(self.square(x)))


@pytest.fixture
def theirs():
    torch.manual_seed(0)
    Path("m.ini").write_text(INI)
    return Network().eval()


def compiled(*overrides):
    model = nntrain.Model("m.ini", overrides=overrides)
    model.compile()
    return model


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("prefix", "dtype"), [("", torch.float32), ("module.", torch.float16), ("", torch.bfloat16)]
)
def test_names_and_layouts_are_pytorchs(theirs, prefix, dtype):
    save_file({prefix + k: x for k, x in theirs.to(dtype).state_dict().items()}, "t.safetensors")
    loaded, x = compiled(), torch.randn(2, 4, 5, 5)
    loaded.load("t.safetensors")
    for model in (loaded, compiled("Model.weights=t.safetensors")):
        ours = model.predict(x.numpy()).reshape(2, 3)
        np.testing.assert_allclose(ours, theirs.float()(x).detach(), atol=1e-5)


def test_the_report_tells_all_that_did_not_match(theirs):
    state = theirs.state_dict()
    state["extra.weight"] = state.pop("up.bias")
    save_file(state, "t.safetensors")
    model = compiled("fc.unit=5")
    before = model.weights()
    with pytest.warns(nntrain.Notice) as caught:
        model.load("t.safetensors")
    assert str(caught[0].message).splitlines() == [
        "t.safetensors: 11 of the model's 14 weights match",
        "  of another shape: fc.weight (64:3 in the file, 64:5 in the model), "
        "fc.bias (3 in the file, 5 in the model)",
        "  not in the file: up.bias",
        "  unused: extra.weight",
    ]
    assert np.array_equal(model.weights()["fc.weight"], before["fc.weight"])
    assert np.array_equal(model.weights()["square.weight"], state["square.weight"].T)


def test_a_file_with_nothing_for_the_model_is_refused(theirs):
    save_file({"other.weight": torch.ones(3)}, "t.safetensors")
    with pytest.raises(
        nntrain.FormatError, match=r"(?s)no weight in it fits.*unused: other\.weight"
    ):
        compiled().load("t.safetensors")


@pytest.mark.parametrize("as_bytes", [False, True])
def test_bfloat16_weights_are_widened(as_bytes):
    weights = {"y.weight": torch.randn(2, 3).bfloat16(), "y.bias": torch.randn(2).half()}
    save_file(weights, "w.safetensors")
    model = nntrain.Model(b"[y]\ntype = fully_connected | input_shape = 3 | unit = 2")
    model.compile()
    model.load(Path("w.safetensors").read_bytes() if as_bytes else "w.safetensors")
    np.testing.assert_array_equal(model.weights()["y.weight"], weights["y.weight"].float().T)
    np.testing.assert_array_equal(model.weights()["y.bias"], weights["y.bias"].float())
