"""The layers for tables, against their formulas in PyTorch."""

import numpy as np
import pytest
import torch

import nntrain


def compiled(tmp_path, keys, rng, width=4):
    """A model of one layer with random weights, and those weights by their short names."""
    path = tmp_path / "layer.ini"
    head = "[Model]\nloss = mse\nbatch_size = 64\n[Optimizer]\ntype = sgd\nlearning_rate = 0\n"
    path.write_text(f"{head}[layer]\ninput_shape = 1:1:{width}\n{keys}\n")
    model = nntrain.Model(path)
    model.compile()
    weights = {n: rng.normal(size=w.shape).astype("f4") for n, w in model.weights().items()}
    model.set_weights(weights)
    return model, {name.partition(".")[2]: torch.tensor(w) for name, w in weights.items()}


def test_periodic_embedding_follows_the_clipped_row_with_waves(tmp_path, rng):
    keys = "type = periodic_embedding\ncolumns = 0, 3\nfrequencies = 3\nmax_frequency = 4"
    model, w = compiled(tmp_path, keys, rng)
    x = rng.normal(size=(6, 4)).astype("f4")
    x[0] = 1e30, -1e30, 0, 50
    row = torch.tensor(x).double()
    row = row / torch.sqrt(1 + (row / 3) ** 2)
    frequency = torch.tensor([1, 1, 2, 2, 4, 4]) * (1 + w["frequency"] / 2)
    waves = torch.sin(row[:, [0, 3] * 3] * frequency + 3 * w["phase"])
    expected = torch.cat([row, waves], 1) * (torch.tensor([1] * 4 + [0.1] * 6) + 3 * w["scale"])
    np.testing.assert_allclose(model.predict(x).reshape(6, -1), expected, atol=1e-4)


def test_ensemble_trains_one_member_a_sample_and_predicts_their_mean(tmp_path, rng):
    model, w = compiled(tmp_path, "type = ensemble\nunit = 16\nmembers = 3", rng)
    x = np.tile(rng.normal(size=4).astype("f4"), (64, 1))
    hidden = torch.tensor(x[0]) * torch.sign(w["input_sign"] + 0.5) * w["input_scale"]
    hidden = torch.relu(hidden @ w["weight1"] + w["bias1"] + 0.3 * w["shift"])
    hidden = torch.relu(hidden @ w["weight2"] + w["bias2"])
    members = (hidden * w["output_scale"]).numpy()
    np.testing.assert_allclose(model.predict(x[:1]).ravel(), members.mean(0), atol=1e-4)

    seen = []

    class Outputs(nntrain.Callback):
        def after_step(self, state):
            seen.append(state.predictions.reshape(64, 1, 16).copy())

    model.set_dataset((x, np.zeros((64, 16), "f4")))
    model.run(callbacks=Outputs())
    matches = np.isclose(seen[0], members, atol=1e-4).all(axis=2)
    assert (matches.sum(axis=1) == 1).all()
    assert matches.sum(axis=0).min() > 10


def test_columns_beyond_the_row_are_refused(tmp_path, rng):
    with pytest.raises(nntrain.ConfigError, match="columns count from 0 to 3"):
        compiled(tmp_path, "type = periodic_embedding\ncolumns = 4", rng)
