"""Optimizers and schedulers, against PyTorch."""

import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim import lr_scheduler

import nntrain
from nntrain.config import Section, parse_properties
from nntrain.errors import Origin
from nntrain.optim import schedulers


def scheduler(text):
    return schedulers.create(Section("s").updated(parse_properties(text, Origin())))


def torch_rates(make, steps, rate=0.1, figures=None):
    optimizer = torch.optim.SGD([torch.zeros(1)], rate)
    theirs, rates = make(optimizer), []
    for step in range(steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if step < steps - 1:
            theirs.step(*figures[step : step + 1] if figures else ())
    return pytest.approx(rates, rel=1e-9, abs=1e-15)


@pytest.mark.parametrize(
    ("kind", "keys", "theirs", "their_keys"),
    [
        ("sgd", "", "SGD", {}),
        ("sgd", "momentum=0.8", "SGD", {"momentum": 0.8}),
        ("sgd", "momentum=0.8 | nesterov=true", "SGD", {"momentum": 0.8, "nesterov": True}),
        ("rmsprop", "", "RMSprop", {}),
        (
            "rmsprop",
            "rho=0.9|momentum=0.5|epsilon=0.1",
            "RMSprop",
            {"alpha": 0.9, "momentum": 0.5, "eps": 0.1},
        ),
        ("adam", "torch_ref=true | epsilon=0.1", "Adam", {"eps": 0.1}),
        (
            "adamw",
            "weight_decay=0.3 | beta1=0.5",
            "AdamW",
            {"weight_decay": 0.3, "betas": (0.5, 0.999)},
        ),
    ],
)
def test_optimizer_matches_pytorch(kind, keys, theirs, their_keys, rng):
    x, y = rng.standard_normal((2, 8, 3), np.float32)
    model = nntrain.Model()
    model.add_layer(
        nntrain.create_layer("fully_connected", "name=f|input_shape=3|unit=3|disable_bias=true")
    )
    model.set_optimizer(nntrain.create_optimizer(kind, keys, learning_rate=0.05))
    model.set_dataset((x, y))
    model.compile("loss=mse | batch_size=8 | epochs=12")
    w = torch.tensor(model.weights()["f.weight"].reshape(3, 3), requires_grad=True)
    optimizer = getattr(torch.optim, theirs)([w], lr=0.05, **their_keys)
    for _ in range(12):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(torch.tensor(x) @ w, torch.tensor(y)).backward()
        optimizer.step()
    model.run()
    np.testing.assert_allclose(model.weights()["f.weight"].reshape(3, 3), w.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            "type=cosine | max_learning_rate=0.1 | min_learning_rate=0.01 | decay_steps=7",
            lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 7, eta_min=0.01),
        ),
        (
            "type=linear | max_learning_rate=0.1 | min_learning_rate=0.01 | decay_steps=7",
            lambda o: lr_scheduler.LinearLR(o, 1, 0.1, 7),
        ),
        (
            "type=step | learning_rate=0.1,0.01,0.001 | iteration=2,5",
            lambda o: lr_scheduler.MultiStepLR(o, [3, 6]),
        ),
        (
            "type=exponential|learning_rate=0.1|decay_rate=0.25|decay_steps=2|warmup_steps=5",
            lambda o: lr_scheduler.ChainedScheduler(
                [lr_scheduler.LinearLR(o, 1 / 5, 1, 4), lr_scheduler.ExponentialLR(o, 0.5)]
            ),
        ),
    ],
)
def test_scheduler_matches_pytorch(ours, theirs):
    assert [scheduler(ours).rate(step) for step in range(20)] == torch_rates(theirs, 20)


@given(st.integers(11, 60), st.floats(0.1, 0.9))
def test_one_cycle_matches_pytorch(steps, share):
    ours = scheduler(f"type=one_cycle | max_learning_rate=0.1 | pct_start={share}").spanning(steps)
    assert [ours.rate(step) for step in range(steps)] == torch_rates(
        lambda o: lr_scheduler.OneCycleLR(o, 0.1, steps, pct_start=share, cycle_momentum=False),
        steps,
    )


@pytest.mark.parametrize("steps", [0, 1, 2, 3])
def test_one_cycle_stays_in_range_in_a_short_run_and_after_it(steps):
    ours = scheduler("type=one_cycle | max_learning_rate=0.1 | pct_start=0.5").spanning(steps)
    assert all(0 < ours.rate(step) <= 0.1 for step in range(6))


@given(
    st.lists(st.floats(0.1, 2) | st.just(math.nan), min_size=1, max_size=20),
    st.integers(0, 3),
    st.booleans(),
)
def test_plateau_matches_pytorch_through_json(figures, patience, rising):
    key = "valid_accuracy" if rising else "valid_loss"
    ours = scheduler(
        f"type=reduce_on_plateau | learning_rate=0.1 | factor=0.5 | patience={patience} | "
        f"min_learning_rate=0.01 | threshold=0.05 | monitor={key}"
    )
    state, rates = {}, []
    for figure in figures:
        rates.append(ours.rate(0, state))
        state = json.loads(json.dumps(ours.after_epoch(state, {key: figure}), allow_nan=False))
    assert rates == torch_rates(
        lambda o: lr_scheduler.ReduceLROnPlateau(
            o, "max" if rising else "min", 0.5, patience, 0.05, min_lr=0.01
        ),
        len(figures),
        figures=figures,
    )
