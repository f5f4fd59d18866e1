"""Augmentation: a list of transforms, each a function of the seed, the epoch and the sample."""

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nntrain.data.ports import Array, Rows, Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import Selection
from nntrain.data.sampling import splitmix64


class Purpose(enum.IntEnum):
    """Each has random numbers of its own. Resumed runs rely on the values, which never change."""

    MOVE = 1
    ROTATE = 2
    COLOR = 3
    ERASE = 4
    GAIN = 5
    NOISE = 6
    BACKGROUND = 7
    MASK = 8
    MIXUP = 9


class Random(NamedTuple):
    """Random numbers for some samples, which do not depend on the batch that those are in."""

    seed: int
    epoch: int
    rows: Array

    def uniform(self, purpose: Purpose, count: int) -> Array:
        """Numbers from 0 to under 1, of shape (samples, count)."""
        key = np.random.SeedSequence((self.seed, self.epoch, purpose.value))
        rows = splitmix64(self.rows.astype(np.uint64))[:, None]
        return (splitmix64(rows + key.generate_state(count, np.uint64)) >> 11) / 2.0**53


Transform = Callable[[list[Array], Random], None]
"""Replaces items of a list that holds a batch's unscaled inputs, and then perhaps its labels."""


class Subject(NamedTuple):
    """What transforms are made for."""

    signature: Signature
    learned: Preprocessing
    arrays: Sequence[Rows]


class Augmentation(NamedTuple):
    transforms: Sequence[Transform]
    mixup: float = 0

    def read(self, arrays: Sequence[Rows], random: Random, among: Selection) -> list[Array]:
        """Read and transform the samples of `random`. Mixup draws their partners from `among`."""
        own = self._transformed(arrays, random)
        if not self.mixup:
            return own
        from scipy.special import betaincinv

        place, quantile = random.uniform(Purpose.MIXUP, 2).T
        partners = np.array([among[int(at)] for at in place * len(among)])
        others = self._transformed(arrays, random._replace(rows=partners))
        # The partner has the smaller share, so every sample leads one mixture in each epoch.
        share = betaincinv(self.mixup, self.mixup, quantile / 2).astype(np.float32)
        shares = (per_sample(share, x) for x in own)
        return [x * (1 - s) + other * s for x, other, s in zip(own, others, shares)]

    def _transformed(self, arrays: Sequence[Rows], random: Random) -> list[Array]:
        batch = [array[random.rows] for array in arrays]
        for transform in self.transforms:
            transform(batch, random)
        return batch


def per_sample(numbers: Array, x: Array) -> Array:
    """One number for each sample, in a shape that broadcasts against the batch `x`."""
    return numbers.reshape(-1, *[1] * (x.ndim - 1))


def gains(gain: float, random: Random) -> Array:
    """Factors from 1 / (1 + gain) to 1 + gain, evenly spread in decibels."""
    return (1 + gain) ** (2 * random.uniform(Purpose.GAIN, 1)[:, 0] - 1)


class Measurements:
    """The values of the inputs that are quantities, and not categories, tokens or masks."""

    def __init__(self, subject: Subject) -> None:
        self._inputs, learned = [], subject.learned
        for index, port in enumerate(subject.signature.inputs):
            measured = learned.decoder.measured(index, port) if learned.decoder else np.True_
            if measured.any() and not (port.categorical or port.bounded):
                scaling = learned.input_coding(index).scaling
                mean, deviation = (scaling.mean, scaling.deviation) if scaling else (0, 1)
                self._inputs.append((index, port, measured, mean, deviation))

    def __bool__(self) -> bool:
        return bool(self._inputs)

    def amplify(self, gain: float, batch: list[Array], random: Random) -> None:
        for index, port, measured, mean, _ in self._inputs:
            x = batch[index].reshape(-1, *port.shape)
            batch[index] = x + (x - mean) * measured * per_sample(gains(gain, random) - 1, x)

    def add_noise(self, noise: float, batch: list[Array], random: Random) -> None:
        from scipy.special import ndtri

        ends = np.cumsum([port.size for _, port, *_ in self._inputs])
        normal = ndtri(random.uniform(Purpose.NOISE, ends[-1]).clip(2.0**-53))
        for (index, port, measured, _, deviation), end in zip(self._inputs, ends):
            x = batch[index].reshape(-1, *port.shape)
            own = normal[:, end - port.size : end].reshape(x.shape)
            batch[index] = x + own * (noise * deviation * measured)
