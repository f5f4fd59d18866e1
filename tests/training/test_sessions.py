import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain import Session, StateError
from nntrain.api.callbacks import Callback


def test_modes_rate_and_predictions(line):
    session = Session(Path(line()).read_bytes())
    assert session.is_eval and session.step([1], [1]) == 1 and session.predict([1]).item() == 0
    session.train()
    session.learning_rate = 0.25
    assert session.step([1], [1]) == 1 and session.losses == {"out": 1}
    assert session.predictions.item() == 0 and session.predict([1]).item() == 0.5
    session.learning_rate = None
    assert session.learning_rate == 0.1
    for rate in (-1, float("nan"), "fast"):
        with pytest.raises(nntrain.ConfigError):
            session.learning_rate = rate


def test_closing(line, classifier):
    with Session(line()) as session:
        pass
    session.close()
    for call in (session.predict, session.model.predict):
        with pytest.raises(StateError, match="closed"):
            call([1])
    Session(model := classifier(optimizer=None)).close()
    assert Session(model).learning_rate == 0


@pytest.mark.parametrize("count", [1, 8, 21])
def test_any_number_of_samples_makes_one_step(classifier, samples, same, count):
    x, y = (array[:count] for array in samples)
    ours, whole = (Session(classifier(f"batch_size={n}", "sgd"), True) for n in (8, count))
    assert ours.step(x, y) == pytest.approx(whole.step(x, y))
    np.testing.assert_allclose(ours.predictions, whole.predictions, atol=1e-6)
    same(ours.gradients(), whole.gradients(), 1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("place", [(0, 0), (0, 2), (1, 2)])
def test_what_is_not_finite_is_refused_before_a_weight_moves(line, bad, place):
    session, rows = Session(line(), train_mode=True), np.ones((2, 3))
    session.step([1], [1])
    rows[place] = bad
    with pytest.raises(nntrain.Error):
        session.step(*rows)
    session.step([1], [1])
    assert session.predict([1]).item() == pytest.approx(0.36)


@pytest.mark.parametrize(
    "keys",
    [
        "threads=1",
        "virtual_batch=4 | model_tensor_type=BF16-BF16 | dynamic_loss_scale=true",
        "accumulate_gradients=true",
    ],
)
def test_saving_and_reopening_go_on_to_the_same_bits(classifier, samples, same, keys):
    session = Session(classifier(f"{keys} | num_of_not_nan_iter_th=2", norm=True), True)
    session.learning_rate = 0.03
    batches = list(zip(*(np.split(array, 8) for array in samples)))
    for batch in batches[:6]:
        session.step(*batch)
    session.save("user")
    reopened = Session(Path("user.safetensors").read_bytes(), True)
    for batch in batches:
        assert reopened.step(*batch) == session.step(*batch)
        assert reopened.loss_scale == session.loss_scale
    same(reopened.weights(), session.weights())
    same(reopened.gradients(), session.gradients())


def test_a_classifier_grows(classifier, samples, same):
    x, y = samples
    model = classifier("epochs=10")
    model.set_dataset(nntrain.create_dataset(samples, classes="a, b, c"))
    model.run()
    session = Session(model, train_mode=True)
    before, said = session.weights(), session.predict(x).argmax(-1)
    session.add_classes(["d"])
    same({n: w[..., : before[n].shape[-1]] for n, w in session.weights().items()}, before)
    assert (session.predict(x).argmax(-1) == said).all() and model.outputs[0].shape[-1] == 4
    names = np.where(x[:, 5] > 0.5, "d", np.array(["a", "b", "c"])[y])
    for _ in range(60):
        session.step(x, names)
    session.save("grown.safetensors")
    said = Session("grown.safetensors").predict(x).argmax(-1).ravel()
    assert (np.array(["a", "b", "c", "d"])[said] == names).mean() > 0.9
    assert len(model.run(epochs=1).loss) == 1
    with pytest.raises(nntrain.ConfigError, match="'d' already"):
        session.add_classes("d")
    session.add_classes(np.int64(2))
    assert session.step(x[:1], ["5"]) > 0 and model.outputs[0].shape[-1] == 6


def test_a_classifier_does_not_outgrow_the_memory(classifier, monkeypatch):
    session = Session(classifier())
    monkeypatch.setattr("nntrain.training.footprint.usable_memory", lambda: 1 << 20)
    with pytest.raises(nntrain.ConfigError, match=r"can have 1\.0 MB"):
        session.add_classes(10**5)
    assert session.model.outputs[0].shape[-1] == 3


@pytest.mark.parametrize(
    ("name", "keys"), [("l2_loss_fn", {}), ("cost", {"loss_name": ["a!", "Cost"]})]
)
def test_a_loss_of_ordinary_layers_is_marked_by_its_name(line, name, keys):
    loss = f"""
[wanted]
type = input
input_shape = 1:1:1
[{name}]
type = subtract
input_layers = out, wanted
[square]
type = pow
exponent = 2
"""
    text = Path(line(("loss = mse", "input_layers = x, wanted"))).read_text() + loss
    model = nntrain.Model(text.encode())
    model.compile()
    session = Session(model, train_mode=True, **keys)
    assert session.step([1], [3]) == 9 and session.losses == {"square": 9}
    assert session.predictions.item() == 0 and session.predict([1]).item() == pytest.approx(0.6)
    session.save("s")
    assert Session("s.safetensors").step([1], [0]) == pytest.approx(0.36)


def test_callbacks_see_each_step_and_may_use_the_session(classifier, samples, same):
    watched, alone = (Session(classifier("batch_size=32", norm=True)) for _ in range(2))
    heard = []

    class Nosy(Callback):
        def before_epoch(self, run):
            heard.append(f"({run.epoch}")

        def before_step(self, run):
            watched.predict(np.ones((32, 6)))
            with pytest.raises(StateError, match="during a run"):
                watched.step(*samples)

        def after_step(self, run):
            assert run.predictions.shape == (32, 1, 1, 3) and run.loss > 0
            heard.append(run.step)

        def after_epoch(self, run):
            heard.append(f"{run.figures['epoch']})")
            if run.epoch == 2:
                run.stop()

    for session in (watched, alone):
        session.model.set_dataset(samples)
        session.learning_rate = 0.05
    assert watched.run(5, callbacks=[Nosy()]).learning_rate == [0.05, 0.05]
    alone.run(), alone.run()
    assert heard == ["(1", 1, 2, "1)", "(2", 1, 2, "2)"]
    same(watched.weights(), alone.weights())


def test_export_for_inference(build, samples):
    model = build(
        "1:1:6",
        "loss=cross | batch_size=8",
        hidden="fully_connected | unit=16",
        norm="batch_normalization | activation=relu | momentum=0.5",
        drop="dropout | dropout_rate=0.25",
        out="fully_connected | unit=3 | activation=softmax",
    )
    session = Session(model, train_mode=True)
    session.step(*samples)
    session.export_inference("slim")
    slim = nntrain.Model("slim.safetensors")
    assert not any(word in slim.summary() for word in ("dropout", "batch_normalization", "cross"))
    assert Session(slim).learning_rate == 0 and session.is_train
    np.testing.assert_allclose(slim.predict(samples[0]), session.predict(samples[0]), atol=1e-6)


def test_models_train_at_once_to_the_bits_that_they_reach_alone(build, rng, same):
    x, y = rng.standard_normal((256, 256), np.float32), rng.standard_normal((256, 256), np.float32)

    def train(seed):
        keys = f"loss=mse | batch_size=128 | epochs=5 | threads=2 | seed={seed}"
        model = build(
            "1:1:256", keys, a="fully_connected | unit=512", b="fully_connected | unit=256"
        )
        model.set_dataset((x, y))
        model.run()
        return model.weights()

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(train, range(3)))
    for seed, weights in enumerate(together):
        same(weights, train(seed))


def test_threads_that_share_a_session_take_turns(classifier, samples, same):
    shared, alone = (Session(classifier(), train_mode=True) for _ in range(2))

    def work(_):
        shared.predict(-samples[0])
        return shared.step(*samples)

    with ThreadPoolExecutor(4) as pool:
        losses = list(pool.map(work, range(40)))
    assert sorted(losses) == sorted(alone.step(*samples) for _ in range(40))
    same(shared.weights(), alone.weights())


def test_a_model_in_a_run_refuses_other_threads(classifier, samples):
    model, inside, asked = classifier(), threading.Event(), threading.Event()
    model.set_dataset(samples)

    class Waiting(Callback):
        def after_epoch(self, run):
            inside.set()
            asked.wait(30)

    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(model.run, callbacks=Waiting())
        assert inside.wait(30)
        with pytest.raises(StateError, match="another thread"):
            model.predict(samples[0])
        asked.set()
    assert len(run.result().loss) == 1
