"""Virtual batches, gradients by name, and half precision."""

import numpy as np
import pytest

import nntrain
from nntrain import Session
from nntrain.optim import optimizers
from nntrain.optim.scaling import LossScale

OPTIMIZERS = [
    *sorted(optimizers),
    "sgd | momentum=0.9 | nesterov=true",
    "adamw | weight_decay=0.1",
]


def trained_weight(name):
    model = nntrain.Model(name)
    model.compile()
    model.run()
    return model.predict([1]).item()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_four_batches_of_8_are_one_of_32(classifier, samples, same, optimizer):
    models = [
        classifier(
            f"epochs=3 | clip_grad_by_norm=0.5 | {keys}", f"{optimizer} | learning_rate=0.02"
        )
        for keys in ("batch_size=8 | virtual_batch=4", "batch_size=32")
    ]
    first = models[0].weights()
    for model in models:
        model.set_dataset(samples)
        model.run()
    same(*(model.weights() for model in models), tolerance=2e-6)
    assert abs(models[0].weights()["out.weight"] - first["out.weight"]).max() > 1e-3


def test_leftovers_make_an_update_and_a_short_batch_counts_by_its_samples(line):
    name = line(("epochs = 1", "virtual_batch = 4"), rows=[(1, 1)] * 5)
    assert trained_weight(name) == pytest.approx(0.36)
    keys = ("batch_size = 1", "batch_size = 2\nvirtual_batch = 2")
    assert trained_weight(line(keys, rows=[(1, 1), (1, 1), (1, 4)])) == pytest.approx(0.4)


def test_turning_it_off_applies_what_was_gathered_and_restores_the_rate(line):
    session = Session(line(), train_mode=True)
    session.setup_virtual_batch(4, learning_rate=0.2)
    session.step([1], [1]), session.step([1], [3])
    session.eval(), session.train()
    assert (session.learning_rate, session.predict([1]).item()) == (0.2, 0)
    assert session.gradients()["out.weight"].item() == -4
    session.setup_virtual_batch(0)
    assert (session.learning_rate, session.predict([1]).item()) == (0.1, pytest.approx(0.8))
    session.step([1], [1])
    assert session.predict([1]).item() == pytest.approx(0.84)


@pytest.mark.parametrize(("momentum", "mean"), [(None, 1.0), (0.5, 10 * (1 - 0.5**4))])
def test_statistics_move_as_far_in_one_update_unless_told(build, momentum, mean):
    model = build("1:1:1", "loss=mse | batch_size=2", norm="batch_normalization | momentum=0.9")
    session = Session(model, train_mode=True)
    session.setup_virtual_batch(4, momentum=momentum)
    for _ in range(4):
        session.step([9, 11], [0, 0])
    assert session.weights()["norm.moving_mean"].item() == pytest.approx(mean, rel=1e-5)


def test_accumulated_gradients_add_up_and_move_nothing_until_applied(line):
    session = Session(line(), train_mode=True, accumulate_gradients=True)
    session.step([1], [1]), session.step([1, 1], [2, 4])
    assert session.gradients()["out.weight"].item() == -2 - 6
    assert session.predict([1]).item() == 0
    session.apply_gradients({"out.weight": [[-3]]})
    assert session.predict([1]).item() == pytest.approx(0.3)
    assert session.gradients()["out.weight"].item() == 0
    with pytest.raises(nntrain.ConfigError, match="turn one of them off"):
        session.setup_virtual_batch(2)


def test_applying_a_steps_gradients_is_that_step(classifier, samples, same):
    plain = Session(classifier(norm=True), True)
    apart = Session(classifier(norm=True), True, accumulate_gradients=True)
    for rows in np.split(np.arange(32), 4):
        for session in (plain, apart):
            session.step(samples[0][rows], samples[1][rows])
        apart.apply_gradients(apart.gradients())
    same(apart.weights(), plain.weights())


def test_bad_gradients_or_weights_change_nothing(classifier, same):
    session = Session(classifier(), True)
    before, good = session.weights(), {n: x + 1 for n, x in session.gradients().items()}
    for change, said in [
        ({"out.bias": [1, 2]}, "needs the shape"),
        ({"out.bias": [1, 2, np.nan]}, "not finite"),
        ({"out.bais": [1, 2, 3]}, "did you mean 'out.bias'"),
    ]:
        for call in (session.apply_gradients, session.set_weights):
            with pytest.raises(nntrain.DataError, match=said):
                call(good | change)
    with pytest.raises(nntrain.DataError, match=r"no gradient for hidden\.weight"):
        session.apply_gradients({"out.bias": [1, 2, 3]})
    same(session.weights(), before)


@pytest.mark.parametrize("types", ["FP32-FP32", "FP16-FP16", "BF16-BF16"])
def test_clipping_comes_after_the_loss_scale_is_taken_out(line, types):
    keys = ("epochs = 1", f"model_tensor_type = {types}\nloss_scale = 128")
    name = line(keys, ("unit = 1", "unit = 1\nclip_grad_by_norm = 1"), rows=[(1, 5)])
    assert trained_weight(name) == pytest.approx(0.1, abs=1e-5)


def test_the_loss_scale_has_no_effect_in_float32(line):
    name = line(("epochs = 1", "loss_scale = 1e38"), rows=[(1, 5)])
    assert trained_weight(name) == 1 and Session(name).loss_scale == 1


@pytest.fixture
def halved(build):
    """An input of 1e6 is more than float16 holds once it has passed `wide`."""
    return lambda keys: Session(
        build(
            "1:1:256",
            f"loss=mse | batch_size=4 | model_tensor_type=FP16-FP16 | {keys}",
            wide="fully_connected | unit=4",
            bent="activation | activation=gelu",
            norm="batch_normalization",
            out="fully_connected | unit=1",
        ),
        train_mode=True,
    )


@pytest.mark.parametrize("steps", [1, 2])
def test_an_overflow_skips_the_update_and_the_scale_falls_and_recovers(halved, rng, same, steps):
    session = halved(f"dynamic_loss_scale=true | num_of_not_nan_iter_th=3 | virtual_batch={steps}")
    x, y, before = rng.standard_normal((4, 256)), rng.standard_normal(4), session.weights()
    scales = []
    for size in (1e6, 1e6, *[1] * 6):
        for _ in range(steps):
            session.step(x * size, y)
        scales.append(session.loss_scale)
        if size > 1:
            same(session.weights(), before)
    assert scales == [64, 32, 32, 32, 64, 64, 64, 128]
    assert (session.weights()["out.weight"] != before["out.weight"]).all()


def test_a_fixed_scale_stays_and_says_that_updates_are_skipped(halved, rng, same):
    session = halved("")
    before = session.weights()
    with pytest.warns(nntrain.Notice, match="updates are skipped"):
        session.step(rng.standard_normal((4, 256)) * 1e6, np.ones(4))
    same(session.weights(), before)
    assert session.loss_scale == 128


def test_the_scale_stays_between_1_and_65536():
    assert LossScale(1).after(True, 1, 128).factor == 1
    assert LossScale(65536).after(False, 1, 128).factor == 65536
