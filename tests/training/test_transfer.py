"""Heads on frozen backbones, and the reuse of their features."""

import json

import numpy as np
import pytest

import nntrain
from nntrain import Session
from nntrain.api.callbacks import Callback
from nntrain.api.model import learner_of
from nntrain.data.feed import SampleFeed


@pytest.fixture
def backbone(build):
    return build(
        "2:6:6",
        "",
        None,
        conv="conv2d | filters=4 | kernel_size=3,3",
        norm="batch_normalization | activation=relu",
    )


@pytest.fixture
def head(build):
    return lambda shape="4:4:4": build(
        shape,
        "loss=cross | batch_size=8",
        drop="dropout | dropout_rate=0.2 | flatten=true",
        out="fully_connected | unit=3 | activation=softmax",
    )


@pytest.fixture
def pictures(rng):
    return rng.standard_normal((45, 2, 6, 6), np.float32), np.arange(45) % 3


@pytest.fixture
def reads(monkeypatch):
    """A list that grows with each pass over a set."""
    passes, batches = [], SampleFeed.batches
    monkeypatch.setattr(
        SampleFeed, "batches", lambda *a, **k: passes.append(a[0].count) or batches(*a, **k)
    )
    return passes


def test_a_frozen_backbone_keeps_its_bits(backbone, head, pictures, same):
    session = Session.transfer(backbone, head(), train_mode=True)
    x, y, first = pictures[0][:8] + 100, pictures[1][:8], session.weights()
    for _ in range(10):
        session.step(x, y)
    same({name: session.weights()[name] for name in backbone.weights()}, backbone.weights())
    assert session.gradients().keys() == {"out.weight", "out.bias"}
    assert (session.weights()["out.bias"] != first["out.bias"]).all()


def test_the_backbone_gives_the_same_in_both_modes(backbone, build, pictures):
    bare = build("4:4:4", "loss=mse | batch_size=8", out="identity")
    session, x = Session.transfer(backbone, bare), pictures[0][:8] + 100
    for mode in (session.train, session.eval):
        mode()
        session.step(x, np.zeros((8, 4, 4, 4)))
        np.testing.assert_allclose(session.predictions, backbone.predict(x), atol=1e-4)


def test_from_paths_and_bytes_and_out_as_one(backbone, head, pictures, tmp_path):
    backbone.save("backbone.safetensors"), head().save("head.ini")
    session = Session.transfer((tmp_path / "backbone.safetensors").read_bytes(), "head.ini", True)
    session.step(*pictures)
    session.export_inference("both")
    exported = nntrain.Model("both.safetensors").predict(pictures[0])
    np.testing.assert_allclose(exported, session.predict(pictures[0]), atol=1e-5)


def test_shapes_that_do_not_meet(backbone, head):
    with pytest.raises(nntrain.ConfigError, match=r"gives 4:4:4, but the head takes 1:1:9"):
        Session.transfer(backbone, head("1:1:9"))


def fitted(backbone, head, data, keys="", **run):
    model = Session.transfer(backbone, head()).model
    model.set_dataset(data)
    return model, model.run(f"epochs=3 | {keys}", **run)


def test_features_are_computed_once_to_the_same_weights(backbone, head, pictures, reads, same):
    def data():
        return nntrain.create_dataset(pictures, validation_split=0.2, shuffle=True)

    cached, history = fitted(backbone, head, data())
    assert reads == [36, 9]
    plain, expected = fitted(backbone, head, data(), "feature_cache=0MB")
    assert reads == [36, 9] * 4
    same(cached.weights(), plain.weights(), 1e-6)
    assert history.valid_loss == pytest.approx(expected.valid_loss)
    assert [learner_of(m).memory()["caches"] for m in (cached, plain)] == [45 * (64 + 3) * 4, 0]


@pytest.mark.parametrize(("keys", "flip"), [("feature_cache=10KB", False), ("", True)])
def test_no_reuse_past_the_bound_or_of_changing_pictures(
    backbone, head, pictures, reads, keys, flip
):
    np.savez("pictures.npz", x=pictures[0], y=pictures[1])
    data = nntrain.create_dataset("npz", path="pictures.npz", flip=flip)
    model, _ = fitted(backbone, head, data, keys)
    assert reads == [45] * 3 and learner_of(model).memory()["caches"] == 0


def test_statistics_that_move_are_not_cached(build, pictures, same):
    def train(keys):
        model = build(
            "2:6:6",
            f"loss=cross | batch_size=8 | epochs=3 | {keys}",
            conv="conv2d | filters=4 | kernel_size=3,3 | trainable=false",
            norm="batch_normalization | trainable=false | flatten=true | momentum=0.5",
            out="fully_connected | unit=3 | activation=softmax",
        )
        model.set_dataset(pictures, valid=pictures)
        return model.run().valid_loss, model.weights()

    (losses, weights), (expected_losses, expected) = train(""), train("feature_cache=0MB")
    assert losses == pytest.approx(expected_losses)
    same(weights, expected, 1e-5)


def test_a_replaced_backbone_weight_renews_the_features(backbone, head, pictures, same):
    def train(keys):
        model = Session.transfer(backbone, head()).model
        model.set_dataset(pictures)

        class Meddling(Callback):
            def after_epoch(self, run):
                model.set_weights({"norm.beta": np.full(4, run.epoch)})

        model.run(f"epochs=3 | {keys}", callbacks=[Meddling()])
        return model.weights()

    same(train(""), train("feature_cache=0MB"), 1e-6)


def test_a_cached_run_resumes_to_the_same_bits(backbone, head, pictures, same):
    fitted(backbone, head, pictures, "epochs=1 | checkpoint=c")
    resumed, _ = fitted(backbone, head, pictures, "checkpoint=c", resume=True)
    same(resumed.weights(), fitted(backbone, head, pictures)[0].weights())


def test_summary_counts_the_cache(backbone, head, pictures, cli):
    np.savez("pictures.npz", x=pictures[0], y=pictures[1])
    Session.transfer(backbone, head()).save("both")
    data = "--set train_set.type=npz --set train_set.path=pictures.npz"
    memory = json.loads(cli(f"summary both.safetensors --json {data}").out)["memory"]
    assert memory["caches"] == 45 * (64 + 3) * 4
