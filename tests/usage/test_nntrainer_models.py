"""The model files that NNTrainer ships."""

import json
import re
from pathlib import Path

import pytest

import nntrain
from nntrain.api.model import learner_of

from support import SHARED, needs_shared

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore::nntrain.Notice")]

FOLDER = SHARED / "models" / "nntrainer"

PLUG_IN = """
from dataclasses import dataclass
from nntrain.extend import Layer, Loss, layers

@layers.register("custom_pow")
@dataclass(frozen=True, kw_only=True)
class Pow(Layer):
    exponent: float = 1.0

    def lower(self, scope, x):
        return x ** self.exponent

@layers.register("mae_loss")
@dataclass(frozen=True, kw_only=True)
class MAE(Loss):
    def lower(self, scope, x):
        scope.add_loss(abs(x - scope.label(x.shape)).mean((1, 2, 3)))
        return x
"""


def sizes(path):
    """The output's shape and the count of weights, none of which are allocated."""
    model = nntrain.Model(path)
    weights = learner_of(model).network.trace.weights
    ((_, shape, _),) = model.outputs
    return ":".join(map(str, shape[1:])), sum(info.value.spec.size for info in weights.values())


@pytest.mark.parametrize(
    ("name", "shape", "values"),
    [
        ("mnist_lenet", "1:1:10", 3898),
        ("mnist_lenet_valid", "1:1:10", 3898),
        ("mnist", "1:1:10", 3898),
        ("mnist_backbone_inference", "1:1:10", 3898),
        ("vgg16", "1:1:100", 14_872_740),
        ("vgg16_small", "1:1:100", 968_244),
        ("layers_linear", "1:1:300", 45_158_700),
        ("layers_three_linear", "1:1:100", 11_810_916),
        ("layers_conv", "3:112:112", 84),
        ("layers_conv_relu_flatten", "1:1:37632", 84),
        ("logistic_regression", "1:1:1", 3),
        ("product_ratings", "1:1:1", 5629),
        ("deepq_cartpole", "1:1:2", 2902),
        ("transfer_cifar_head", "1:1:10", 627_210),
        ("simple_fc", "1:1:2", 202),
        ("simple_fc_backbone", "1:1:2", 202),
    ],
)
def test_compiles_as_it_is(name, shape, values):
    assert sizes(FOLDER / f"{name}.ini") == (shape, values)


@pytest.mark.parametrize(
    ("name", "patterns"),
    [
        ("resnet18_cifar", [r"\[out0\] type = output .*multiout"]),
        ("transfer_cifar_head", [r"\[DataSet\] .*trainingSet\.dat"]),
        ("transfer_cifar_tflite", [r"\[mobilenetv2\] backbone = mobilenetv2\.tflite"]),
        ("transfer_cifar_stale", [r"\[inputlayer\] type = InputLayer"]),
        (
            "transfer_draw_tflite",
            [r"\[MobilenetV2Backbone\] backbone = ssd_mobilenet_v2_coco_feature\.tflite"],
        ),
        ("custom_layer_client", [r"\[powlayer\] type = custom_pow .*register"]),
    ],
)
def test_is_refused_with_the_cause(name, patterns, cli):
    status, _, err = cli("train --no-save", FOLDER / f"{name}.ini")
    assert status == 2
    assert [pattern for pattern in patterns if not re.search(pattern, err)] == []


def test_the_stale_resnet_compiles_once_mended():
    text = (FOLDER / "resnet18_cifar.ini").read_text()
    Path("m.ini").write_text(re.sub(r"(?i)type\s*=\s*output", "type = multiout", text))
    assert sizes("m.ini") == ("1:1:20", 12_558_986)


@pytest.mark.usefixtures("own_registries")
def test_custom_layers_come_from_a_plug_in(cli):
    Path("custom.py").write_text(PLUG_IN)
    assert cli("check --plugin custom.py", FOLDER / "custom_layer_client.ini").status == 0
    assert sizes(FOLDER / "custom_layer_client.ini") == ("1:1:10", 1010)


def test_trained_weights_score_as_they_did(cli):
    data = f"test_set.path={FOLDER / 'mnist_trainingSet.dat'}"
    options = ["--load", FOLDER / "mnist_trained.bin", "--set", "test_set.type=file", "--set", data]
    assert json.loads(cli("eval --json", FOLDER / "mnist.ini", *options).out)["accuracy"] > 0.985


@pytest.mark.parametrize("name", ["logistic_regression", "layers_three_linear"])
def test_the_rate_is_the_default_of_sgd(name):
    assert learner_of(nntrain.Model(FOLDER / f"{name}.ini")).stepper.learning_rate == 1e-4


def test_parallel_branches_are_stored_last_first():
    model = nntrain.Model(FOLDER / "product_ratings.ini")
    model.compile()
    assert [name.split(".")[0] for name in model.weights()][:2] == ["product_embed", "user_embed"]
