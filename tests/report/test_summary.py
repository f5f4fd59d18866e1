import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.report.tables import Table
from nntrain.training.footprint import size_text

CONVOLUTIONAL = """\
[Model]
batch_size = 4
loss = mse
[Optimizer]
type = adam
[x]
type = input
input_shape = 3:8:8
[conv]
type = conv2d
filters = 5
kernel_size = 3,3
activation = relu
trainable = false
[norm]
type = batch_normalization
flatten = true
[fc]
type = fully_connected
unit = 7
"""


@pytest.fixture
def convolutional():
    Path("conv.ini").write_text(CONVOLUTIONAL)
    return "conv.ini"


def test_parameters_and_operations_are_pytorchs(cli, convolutional):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    nn = torch.nn
    peer = nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.Flatten(), nn.Linear(180, 7))
    peer[0].requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        peer(torch.zeros(1, 3, 8, 8))
    figures = json.loads(cli("summary", convolutional, "--json").out)
    assert figures["operations"] == counter.get_total_flops()
    assert figures["trained"] == sum(w.numel() for w in peer.parameters() if w.requires_grad)
    assert [row["frozen"] for row in figures["layers"]] == [0, 140, 10, 0]
    assert [row["shape"] for row in figures["layers"]] == ["3:8:8", "5:6:6", "1:1:180", "1:1:7"]
    assert figures["layers"][-1]["weight_bytes"] == 181 * 7 * 4 * 4  # With gradient and moments.
    assert figures["layers"][-1]["output_bytes"] == 4 * 7 * 4
    assert figures["memory"].pop("total") == sum(figures["memory"].values())


def test_each_property_says_who_set_it(cli, convolutional):
    text = cli("summary", convolutional, "--level", "layer", "--set", "fc.unit=9").out
    lines = [line.split() for line in text.splitlines()]
    assert ["filters", "5", "conv.ini:11"] in lines
    assert ["unit", "9", "--set"] in lines
    assert ["disable_bias", "false", "default"] in lines


def test_statistics_are_those_of_the_weights(cli, convolutional):
    model = nntrain.Model(convolutional)
    model.compile()
    model.set_weights({"fc.bias": [0, 0, 1, 2, 3, 4, 4]})
    model.save("m.safetensors")
    figures = json.loads(cli("summary", "m.safetensors", "--level", "tensor", "--json").out)
    bias = figures["layers"][-1]["weights"][1]
    assert (bias["name"], bias["shape"], bias["bytes"]) == ("fc.bias", "7", 28)
    assert list(bias["statistics"].values()) == pytest.approx([2, (18 / 7) ** 0.5, 0, 4, 2 / 7])
    assert "29%" in model.summary("tensor")


@pytest.mark.parametrize("level", ["model", "layer", "tensor"])
def test_a_huge_model_needs_neither_memory_nor_data(cli, small, level):
    Path("flowers.csv").unlink()
    tracemalloc.start()
    text = cli("summary", small, "--level", level, "--set", "hidden.unit=2000000000").out
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "16,000,000,003 parameters" in text
    assert peak < 20 << 20


def test_it_goes_as_far_as_it_can(cli, small):
    faulty = cli("summary", small, "--set", "out.units=3", status=2)
    assert "1:1:8" in faulty.out
    assert "did you mean 'unit'" in faulty.err
    assert not cli("summary", small, "--set", "out.units=3", "--json", status=2).out

    Path("flowers.csv").unlink()
    waiting = cli("summary", small, "--set", "out.unit=auto", "--json")
    assert [row["shape"] for row in json.loads(waiting.out)["layers"]] == ["1:1:4", "1:1:8", None]
    assert "flowers.csv" in waiting.err


@pytest.mark.parametrize("level", ["model", "layer", "tensor"])
def test_a_model_that_is_being_built(level):
    model = nntrain.Model()
    assert "no layers" in model.summary(level)
    model.add_layer(nntrain.create_layer("input", "name=x | input_shape=1:1:5"))
    model.add_layer(nntrain.create_layer("fully_connected", "name=fc"))
    assert "1:1:5" in model.summary(level)
    assert "needs unit" in model.summary(level)


def test_notebooks_get_tables(small):
    model = nntrain.Model(small)
    assert model._repr_html_().count("<tr>") == 5
    model.compile()
    assert model.run(epochs=2)._repr_html_().count("<tr>") == 3


@pytest.mark.parametrize("count", [1, 9])
def test_a_layers_output(convolutional, rng, count):
    from scipy.signal import correlate

    model = nntrain.Model(convolutional)
    model.compile()
    x = rng.standard_normal((count, 3, 8, 8)).astype(np.float32)
    before, (filters, bias) = model.predict(x), model.weights("conv").values()
    wanted = [[correlate(one, f, "valid")[0] + b for f, b in zip(filters, bias)] for one in x]
    np.testing.assert_allclose(model.layer_output("Conv", x), np.maximum(wanted, 0), atol=1e-5)
    np.testing.assert_array_equal(model.layer_output("x", x), x)
    np.testing.assert_allclose(model.layer_output("fc", x), before, atol=1e-5)
    np.testing.assert_array_equal(model.predict(x), before)
    with pytest.raises(nntrain.ConfigError, match="did you mean 'conv'"):
        model.layer_output("cnov", x)


def test_cells_stay_text_and_line_up():
    table = Table(["name", "n"], [["猫", "1"], ["\x1b[2J<b>", "10"]], [1])
    assert table.text().splitlines()[2:] == ["猫           1", "\\x1b[2J<b>  10"]
    assert "<b>" not in table.html()
    assert [size_text(n) for n in (0, 1023, 1536, 3 << 20)] == ["0 B", "1023 B", "1.5 KB", "3.0 MB"]
