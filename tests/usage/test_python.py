"""Models and handles, driven from Python."""

import numpy as np
import pytest

import nntrain
from nntrain import create_dataset, create_layer, create_optimizer, create_scheduler

from support import ROOT

INI = b"""
[Model]
epochs = 3
batch_size = 4
loss = cross
[Optimizer]
type = adam
beta1 = 0.8
[LearningRateScheduler]
type = cosine
max_learning_rate = 0.01
min_learning_rate = 0.001
decay_steps = 5
[x]
type = input
input_shape = 1:4:4
[conv]
type = conv2d
filters = 2
kernel_size = 3,3
flatten = true
[drop]
type = dropout
dropout_rate = 0.25
[out]
type = fully_connected
unit = 3
activation = softmax
"""


def test_a_tour(rng):
    x, y = rng.random((40, 64), np.float32), np.eye(10, dtype="<f4")[np.arange(40) % 10]
    np.hstack([x, y]).tofile("train.dat")

    model = nntrain.Model(ROOT / "models/digits.ini")
    model.set_property("epochs=5 | batch_size=64")
    model.get_layer("hidden").set_property(unit=256)
    model.add_layer(create_layer("fully_connected", "name=out | unit=10 | activation=softmax"))
    scheduler = create_scheduler(
        "exponential", "learning_rate=0.01 | decay_rate=0.5 | decay_steps=1000"
    )
    optimizer = create_optimizer("adam", beta1=0.9)
    optimizer.set_lr_scheduler(scheduler)
    model.set_optimizer(optimizer)
    model.set_dataset(create_dataset("file", path="train.dat"), valid=(x, y))
    model.compile("loss=cross")
    initial = rng.normal(0, 0.1, 65 * 256 + 257 * 10 + 11 * 10).astype("<f4")
    initial.tofile("initial.bin")
    model.load("initial.bin")
    np.testing.assert_equal(model.weights()["out.bias"].ravel(), initial[-10:])

    history = model.run("epochs=2")
    assert [type(loss) for loss in history.loss] == [float, float]
    assert history.loss[1] < history.loss[0]
    assert "hidden" in model.summary("layer")
    assert model.inputs == [("pixels", (64, 1, 1, 64), np.float32)]
    assert model.outputs == [("out", (64, 1, 1, 10), np.float32)]
    model.save("trained.safetensors")
    np.testing.assert_equal(nntrain.Model("trained.safetensors").predict(x), model.predict(x))


def test_code_and_a_file_train_to_the_same_bits(rng):
    data = rng.random((10, 16)), np.arange(10) % 3
    coded, read, loaded = nntrain.Model(), nntrain.Model(INI), nntrain.Model()
    loaded.load(INI)
    coded.add_layer(create_layer("input", input_shape="1:4:4"))
    coded.add_layer(create_layer("conv2d", "filters=2", "flatten=true", kernel_size=(3, 3)))
    coded.add_layer(create_layer("dropout", dropout_rate=0.25))
    coded.add_layer(create_layer("fully_connected", "unit = 3 | activation = softmax"))
    optimizer = create_optimizer("adam", beta1=0.8)
    optimizer.set_lr_scheduler(
        create_scheduler("cosine", max_learning_rate=0.01, min_learning_rate=1e-3, decay_steps=5)
    )
    coded.set_optimizer(optimizer)
    coded.set_property(epochs=3, batch_size=np.int64(4), loss="cross")
    results = []
    for model in (coded, read, loaded):
        model.set_dataset(data)
        model.compile()
        results.append((model.run().loss, [x.tobytes() for x in model.weights().values()]))
    assert results[0] == results[1] == results[2]


def test_flat_labels_are_not_broadcast(line):
    model = nntrain.Model(line(("zeros", "ones"), ("batch_size = 1", "batch_size = 3")))
    x, y = np.array([[1], [2], [3]]), np.array([1, 2, 3])
    model.set_dataset((x, y))
    model.compile()
    assert model.run().loss == [0]
    assert nntrain.Session(model, train_mode=True).step(x, y) == 0
    assert model.predict([1]).item() == 1


@pytest.mark.parametrize("size", [None, 1, 2, 3])
def test_a_generator_of_samples_or_batches_trains_like_arrays(size, line):
    x = np.arange(3.0).reshape(3, 1)

    def generate():
        for start in range(0, 3, size or 1):
            rows = slice(start, start + size) if size else start
            yield x[rows], 2 * x[rows]

    losses = []
    for data in (generate, create_dataset((x, 2 * x), shuffle=False)):
        model = nntrain.Model(line(("batch_size = 1", "batch_size = 2")))
        model.set_dataset(data)
        model.compile()
        losses.append(model.run(epochs=2).loss)
    assert losses[0] == losses[1]


def test_a_handle_has_one_owner_until_it_is_replaced():
    scheduler, optimizer = create_scheduler("constant", learning_rate=1), create_optimizer("sgd")
    optimizer.set_lr_scheduler(scheduler)
    for call in (scheduler.close, lambda: create_optimizer("sgd").set_lr_scheduler(scheduler)):
        with pytest.raises(nntrain.StateError, match="belongs to an optimizer"):
            call()
    optimizer.set_lr_scheduler(successor := create_scheduler("constant", learning_rate=2))
    create_optimizer("sgd").set_lr_scheduler(scheduler)
    with nntrain.Model() as model:
        model.set_optimizer(optimizer)
    model.close()
    with pytest.raises(nntrain.StateError, match="closed"):
        successor.get_property("learning_rate")
    assert scheduler.get_property("learning_rate") == "1"


def test_a_compile_that_failed_can_be_mended():
    model = nntrain.Model(INI.replace(b"unit = 3", b"unit = 0"))
    with pytest.raises(nntrain.ConfigError):
        model.compile("epochs=9")
    model.get_layer("OUT").set_property("unit=3")
    model.compile()
    assert model.get_property("epochs") == "3"


def test_none_puts_a_property_back_to_its_default():
    model = nntrain.Model(INI)
    model.set_property(save_path="a.bin")
    model.set_property(save_path=None, epochs=None)
    assert (model.get_property("save_path"), model.get_property("epochs")) == (None, "1")
    with pytest.raises(nntrain.ConfigError, match="did you mean 'epochs'"):
        model.set_property(epoch=None)
