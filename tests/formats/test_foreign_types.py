"""What other programs put into weight files and pictures is read, or refused by name."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file, save_model

import nntrain

LAYERS = """
[a]
type = fully_connected | input_shape = 1:1:2 | unit = 2 | disable_bias = true
[b]
type = fully_connected | unit = 2 | disable_bias = true
"""


def loaded(path):
    Path("m.ini").write_text(f"[Model]\nweights = {path}{LAYERS}")
    model = nntrain.Model("m.ini")
    model.compile()
    return model


def test_both_tied_weights_are_loaded():
    peer = torch.nn.ModuleDict({name: torch.nn.Linear(2, 2, bias=False) for name in "ab"})
    peer.b.weight = peer.a.weight
    save_model(peer, "tied.safetensors")
    expected = peer.b(peer.a(torch.tensor([1.0, 2.0]))).detach()
    np.testing.assert_allclose(
        loaded("tied.safetensors").predict([1, 2]).ravel(), expected, 0, 1e-6
    )


@pytest.mark.parametrize(
    ("dtype", "name"), [(torch.float8_e4m3fn, "F8_E4M3"), (torch.float8_e5m2, "F8_E5M2")]
)
def test_a_type_that_numpy_lacks_is_refused_by_name(dtype, name):
    save_file({"a.weight": torch.ones(2, 2).to(dtype)}, "f8.safetensors")
    with pytest.raises(nntrain.FormatError, match=f"of the type {name}"):
        loaded("f8.safetensors")


def test_a_tiff_of_32_bit_integers_is_refused_by_name():
    Path("pictures/cat").mkdir(parents=True)
    Image.fromarray(np.array([[0, 1], [2**20, 2**30]], np.int32)).save("pictures/cat/1.tif")
    model = nntrain.Model(b"[Optimizer]\n[y]\ntype = flatten | input_shape = 1:2:2")
    model.add_layer(nntrain.create_layer("fully_connected", unit=1))
    model.set_dataset(nntrain.create_dataset("images", path="pictures"))
    with pytest.raises(nntrain.DataError, match=r"1\.tif.*32-bit integers"):
        model.compile(loss="mse")
        model.run()
