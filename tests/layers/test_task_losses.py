"""The losses of masks, quantiles and embeddings, against PyTorch and scikit-learn."""

import numpy as np
import pytest
import torch
from layer_samples import probe
from sklearn.metrics import mean_pinball_loss
from torch.nn import functional

from harness import Probe, assert_same, network


def test_cross_dice_ignores_pixels_as_pytorch_does():
    it = probe("cross_dice", "dice_weight=0.5", ["4:5:3"])
    classes = np.random.default_rng(0).integers(-1, 3, (3, 4, 5))
    it.labels["label it"] = label = classes[..., None] == np.arange(3)
    (_, losses), _ = it.run()
    for x, y, one_hot, loss in zip(
        *map(torch.tensor, (it.point["input x0"], classes, label)), losses
    ):
        cross = functional.cross_entropy(x.reshape(-1, 3), y.ravel(), ignore_index=-1)
        p, truth = x.softmax(-1)[y >= 0], one_hot[y >= 0]
        dice = (2 * (p * truth).sum(0) + 1) / (p.sum(0) + truth.sum(0) + 1)
        assert loss == pytest.approx((cross + 0.5 * (1 - dice.mean())).item())
    it.check_gradients()


def test_quantiles_never_cross_and_have_the_pinball_loss():
    quantiles = 0.05, 0.2, 0.5, 0.9
    it = probe("quantile", "quantiles=0.05,0.2,0.5,0.9", ["1:1:12"], batch=9)
    (y, losses), _ = it.run()
    assert (np.diff(y, axis=2) >= 0).all()
    label = it.labels["label it"][:, 0, 0]
    pinball = [mean_pinball_loss(label, y[:, 0, at], alpha=q) for at, q in enumerate(quantiles)]
    assert losses.mean() == pytest.approx(np.mean(pinball))


def triplets(**target):
    layers = {"x0": "type=input | input_shape=5", "it": "type=triplet | margin=0.3"}
    it = Probe(network(layers, "batch_size=7"), 7, **target)
    it.labels["label it"] = np.reshape([0, 0, 0, 4, 4, 9, 0], (7, 1, 1, 1))
    return it


@pytest.mark.parametrize("count", [7, 5, 2])
def test_triplets_are_those_of_the_batch(count):
    it = triplets()
    x, classes = torch.tensor(it.point["input x0"][:count, 0, 0]), it.labels["label it"].ravel()
    (_, losses), _ = it.run(count)

    def distance(a, b):
        return 1 - functional.cosine_similarity(a, b, -1)

    for anchor, loss in enumerate(losses):
        same = classes[:count] == classes[anchor]
        positives, negatives = x[same & (np.arange(count) != anchor)], x[~same]
        expected = 0
        if len(positives) and len(negatives):
            nearest = negatives[distance(x[anchor], negatives).argmin()]
            expected = functional.triplet_margin_with_distance_loss(
                x[anchor][None], positives, nearest[None], distance_function=distance, margin=0.3
            ).item()
        assert loss == pytest.approx(expected)


def test_the_triplets_gradient_crosses_tiles_and_workers():
    triplets().check_gradients()
    assert_same(triplets(threads=2, max_tile=2, eager=True).run(), triplets().run())
