import json
from pathlib import Path

import numpy as np
import pytest
import torch

from nntrain.api.model import learner_of
from nntrain.training.rate_search import range_test


@pytest.mark.parametrize("settings", ["batch_size=64", "batch_size=16 | virtual_batch=4"])
def test_the_curve_is_that_of_pytorch_and_ends_once_it_diverges(build, samples, settings):
    x = samples[0]
    model = build(
        "6",
        f"loss=mse | {settings}",
        "sgd | learning_rate=1",
        out="fully_connected | unit=6 | disable_bias=true",
    )
    model.set_dataset((x, -x))
    w = torch.tensor(model.weights()["out.weight"].squeeze(), requires_grad=True)
    curve = range_test(learner_of(model), np.geomspace(0.01, 1000, 60))
    optimizer, inputs, losses = torch.optim.SGD([w]), torch.tensor(x), []
    for rate in (*curve.rates, 0):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss = (inputs @ w + inputs).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    np.testing.assert_allclose(curve.losses[:25], losses[1:26], rtol=1e-3)
    stable = 6 / np.linalg.eigvalsh(x.T @ x / len(x)).max()
    assert stable / 30 < curve.suggestion < stable < curve.rates[-1] < 1000


def test_the_command_prints_a_rate_and_draws_it_or_says_that_there_is_none(cli, line):
    status, out, _ = cli("find-rate", line(), "--json", "--set", "Model.save_path=w.bin")
    assert status == 0
    assert f"suggested: {json.loads(out)['learning_rate']:g}<" in Path("rates.svg").read_text()
    assert not Path("w.bin").exists()
    status, _, err = cli("find-rate", line(), "--lowest", "1e-12", "--highest", "1e-11")
    assert (status, "did not fall" in err) == (1, True)
