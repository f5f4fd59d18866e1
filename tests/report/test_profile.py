import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.api.model import learner_of
from nntrain.backends.numpy import NumpyBackend, binding
from nntrain.compiler import Target
from nntrain.report import profile
from nntrain.training import Engine, Mode


def timed(cli, *arguments):
    figures = json.loads(cli("profile", *arguments, "--seconds=0", "--json").out)
    times = {r["name"]: (r["forward_seconds"], r["backward_seconds"]) for r in figures["layers"]}
    return {name: tuple(map(bool, pair)) for name, pair in times.items()}


def test_time_goes_to_the_layers_that_work(cli, small):
    Path("flowers.csv").unlink()
    assert timed(cli, small) == {"x": (0, 0), "hidden": (1, 1), "out": (1, 1)}
    assert timed(cli, small, "--set=hidden.trainable=false")["hidden"] == (1, 0)
    assert timed(cli, small, "--predict")["out"] == (1, 0)
    assert "samples a second" in cli("profile", small, "--seconds=0").out
    assert "--seconds" in cli("profile", small, "--seconds=nan", status=2).err


def test_a_worker_books_each_call_to_its_layer(small, monkeypatch):
    monkeypatch.setattr(binding, "perf_counter", itertools.count().__next__)
    engine = learner_of(nntrain.Model(small, overrides="Model.threads=1")).engine
    engine.backend = NumpyBackend()
    figures = profile.profile(engine, Mode.PREDICT, 0)
    assert [row["forward_seconds"] for row in figures["layers"]] == pytest.approx([0, 1, 1])


def test_it_runs_the_real_step_on_several_workers_and_keeps_the_weights(small):
    network = learner_of(nntrain.Model(small)).network
    engine, single = (Engine(network, target=Target(16, n, eager=True)) for n in (3, 1))
    before = engine.weights.trained.copy()
    assert profile.profile(engine, Mode.TRAIN, 0)["threads"] == 3
    profile.profile(single, Mode.TRAIN, 0)
    assert single.weights.gradient.any()
    np.testing.assert_allclose(engine.weights.gradient, single.weights.gradient, atol=1e-6)
    np.testing.assert_array_equal(engine.weights.trained, before)
