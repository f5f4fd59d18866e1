"""The average of the weights, balanced class weights, and augmentation in a model."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.utils.class_weight import compute_class_weight
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import nntrain

NAMES = {"0.weight": "hidden.weight", "0.bias": "hidden.bias", "1.running_mean": "norm.moving_mean"}
NAMES |= {"1.weight": "norm.gamma", "1.bias": "norm.beta", "1.running_var": "norm.moving_variance"}


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_the_average_is_that_of_pytorch(build, samples, same, backend):
    def session(settings):
        settings = f"loss=mse | batch_size=8 | backend={backend} | {settings}"
        layers = {
            "hidden": "fully_connected | unit=6",
            "norm": "batch_normalization | momentum=0.5",
        }
        return nntrain.Session(build("1:1:6", settings, **layers), train_mode=True)

    plain, averaging = session(""), session("average_decay=0.8")
    peer = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.BatchNorm1d(6))
    average = AveragedModel(peer, multi_avg_fn=get_ema_multi_avg_fn(0.8), use_buffers=True)
    for x in np.split(samples[0], 8):
        assert averaging.step(x, -x) == plain.step(x, -x)
        weights = {k: torch.tensor(plain.weights()[n].squeeze()) for k, n in NAMES.items()}
        peer.load_state_dict(weights, strict=False)
        average.update_parameters(peer)
    expected = {name: average.module.state_dict()[key].numpy() for key, name in NAMES.items()}
    same({name: x.squeeze() for name, x in averaging.weights().items()}, expected, 1e-6)


@pytest.fixture
def averaging(classifier, samples):
    def make(settings="", decay=0.6):
        model = classifier(f"average_decay={decay} | epochs=3 | {settings}", norm=True)
        model.set_dataset(samples, samples)
        return model

    return make


@pytest.mark.parametrize("settings", ["", "virtual_batch=2", "keep_best=true"])
def test_the_average_is_validated_and_saved_but_not_trained_on(averaging, same, settings):
    model = averaging(f"save_path=each.safetensors | {settings}")
    history, plain = model.run(output="run"), averaging(settings, decay=0).run()
    assert history.loss == plain.loss
    assert history.valid_loss != plain.valid_loss
    assert model.evaluate()["loss"] == history.kept["valid_loss"]
    for path in ("run", "each.safetensors"):
        same(nntrain.Model(path).weights(), model.weights())


@pytest.mark.parametrize("steps", [3, 8, 13])
def test_a_resumed_average_ends_on_the_same_bits(averaging, same, steps):
    class Crash(nntrain.Callback):
        count = 0

        def before_step(self, run):
            self.count += 1
            if self.count > steps:
                raise InterruptedError

    whole, resumed = averaging(), averaging()
    history = whole.run()
    with pytest.raises(InterruptedError):
        averaging().run(checkpoint="state.safetensors", checkpoint_steps=1, callbacks=Crash())
    assert resumed.run(checkpoint="state.safetensors", resume=True).valid_loss == history.valid_loss
    same(resumed.weights(), whole.weights())


def test_the_average_can_be_turned_off_on_resuming(averaging, same):
    averaging().run(epochs=2, output="run")
    resumed, plain = averaging(decay=0), averaging(decay=0)
    resumed.run(output="run", resume=True), plain.run()
    same(resumed.weights(), plain.weights())


def test_a_session_goes_on_from_the_latest_weights_whatever_happens_between(averaging, samples):
    plain, session = (nntrain.Session(averaging(decay=decay), True) for decay in (0, 0.6))
    for each in (plain, session):
        each.run(2)
        each.set_weights({"out.bias": np.ones_like(each.weights()["out.bias"])})
        each.add_classes(1)
    session.save("state.safetensors")
    assert "@latest/norm.moving_mean" in load_file("state.safetensors")
    copies = "state.safetensors", pickle.loads(pickle.dumps(session.model))
    loss = plain.step(*samples)
    assert [nntrain.Session(each, True).step(*samples) for each in copies] == [loss, loss]


def test_a_device_predicts_with_the_average_but_refuses_to_train_it(averaging):
    (model := averaging()).run(epochs=1)
    nntrain.export_c(model, "m.c")
    with pytest.raises(nntrain.ConfigError, match="set average_decay = 0"):
        nntrain.export_c(model, "m.c", train=True)


def test_an_average_too_slow_for_the_run_gets_a_warning(averaging):
    with pytest.warns(nntrain.Notice, match="after the run's 24 updates, 98% of the average"):
        averaging(decay=0.999).run()


def test_evaluating_on_the_training_set_leaves_augmentation_out(classifier, samples):
    plain, varied = classifier(), classifier()
    plain.set_dataset(samples)
    varied.set_dataset(nntrain.create_dataset(samples, noise=1, mixup=1))
    assert varied.evaluate() == plain.evaluate()


def balanced(labels, units, loss="cross_softmax", **keys):
    model = nntrain.Model()
    model.add_layer(nntrain.create_layer("fully_connected", input_shape=2, unit=units))
    model.add_layer(nntrain.create_layer(loss, name="loss", class_weights="balanced"))
    model.set_dataset(nntrain.create_dataset((np.ones((len(labels), 2)), labels), **keys))
    model.compile()
    model.save("saved.safetensors")
    text = nntrain.Model("saved.safetensors").get_layer("loss").get_property("class_weights")
    return np.array(text.split(",") if isinstance(text, str) else text, float)


@pytest.mark.parametrize(("units", "loss"), [(3, "cross_softmax"), (1, "cross_sigmoid")])
def test_balanced_weights_are_scikit_learns_for_the_training_rows(rng, units, loss):
    labels = rng.choice([0, 0, 0, 0, 0, 1, 1, 2 if units > 1 else 0], 100)
    expected = compute_class_weight("balanced", classes=np.unique(labels), y=labels[:70])
    weights = balanced(labels, units, loss, validation_split=0.3, split_by="latest", mixup=1)
    np.testing.assert_allclose(weights, expected, rtol=1e-5)


def test_balancing_tags_and_classes_without_samples():
    tags = np.array([[1, 0, 1], [0, 0, 1], [0, 0, 1], [0, 0, 0]])
    np.testing.assert_allclose(balanced(tags, 3, "cross_sigmoid"), [3, 1, 1 / 3], rtol=1e-5)
    np.testing.assert_allclose(balanced([0, 0, 0, 2], 3), [2 / 3, 1, 2], rtol=1e-5)


def test_the_models_loss_takes_class_weights_as_a_loss_layer_does(cli, samples):
    np.savez("set.npz", x=samples[0], y=samples[1] // 2)
    start = (
        "[Optimizer]\ntype = adam\nlearning_rate = 0.1\n[train_set]\ntype = npz\npath = set.npz\n"
    )
    start += "[out]\ntype = fully_connected\ninput_shape = 6\nunit = auto\n"
    key = "class_weights = balanced\n"
    Path("a.ini").write_text(f"[Model]\nloss = cross\n{key}{start}activation = softmax")
    Path("b.ini").write_text(f"[Model]\n{start}[loss]\ntype = cross_softmax\n{key}")
    for line in ("a.ini --output a", "b.ini --output b"):
        assert cli(f"train {line}").status == 0
        assert cli(f"train {line} --resume --set Model.epochs=2").status == 0
    assert nntrain.Model("a").evaluate() == nntrain.Model("b").evaluate()
    assert cli("convert a a.c --train").status == cli("convert a a.onnx").status == 0
    assert (
        "needs a cross-entropy"
        in cli("check a.ini --set Model.loss=mse --set Model.class_weights=1,2").err
    )
    assert (
        "move them here" in cli("check b --set Model.loss=cross --set Model.class_weights=1,2").err
    )


def test_balancing_needs_data():
    Path("m.ini").write_text(
        "[Model]\n[x]\ntype = cross_softmax\ninput_shape = 3\nclass_weights = balanced\n"
    )
    with pytest.raises(nntrain.ConfigError, match=r"m.ini:5: .* needs a training set"):
        nntrain.Model("m.ini").compile()
