"""What a model file says to the person who receives it."""

import pytest

import nntrain


def test_its_errors_cite_no_line():
    model = nntrain.Model(
        b"[x]\ntype = input | input_shape = 4\n[y]\ntype = reshape | target_shape = 2:2"
    )
    model.compile()
    model.save("m.safetensors")
    with pytest.raises(nntrain.ConfigError, match=r"^m.safetensors: \[y\] "):
        nntrain.Model("m.safetensors", overrides="x.input_shape=3")
