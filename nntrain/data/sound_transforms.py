"""Transforms of sounds. They work on log-mel spectrograms, so those are computed only once."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nntrain.data.augment import Purpose, Random, gains, per_sample
from nntrain.data.picture_transforms import stripes
from nntrain.data.ports import Array

LOG_OFFSET = 1e-6


def power_of(spectrogram: Array) -> Array:
    return np.maximum(np.exp(spectrogram) - LOG_OFFSET, 0)


class Spectrograms:
    """The first input of a batch, which holds frames of bands or, if `transposed`, the reverse."""

    def __init__(self, frames: int, bands: int, transposed: bool) -> None:
        self._frames, self._bands, self._transposed = frames, bands, transposed

    def _read(self, batch: list[Array]) -> Array:
        if self._transposed:
            return batch[0].reshape(-1, self._bands, self._frames).swapaxes(1, 2)
        return batch[0].reshape(-1, self._frames, self._bands)

    def _write(self, batch: list[Array], x: Array) -> None:
        batch[0] = (x.swapaxes(1, 2) if self._transposed else x).reshape(batch[0].shape)

    def add_background(
        self, powers: Sequence[Array], snr: tuple[float, float], batch: list[Array], random: Random
    ) -> None:
        """Add a stretch of one of the `powers`. The powers of unrelated sounds add up."""
        chosen, start, level = random.uniform(Purpose.BACKGROUND, 3).T
        sources = [powers[int(at)] for at in chosen * len(powers)]
        frames = np.arange(self._frames)
        noise = np.stack(
            [x.take(frames + int(at * len(x)), 0, mode="wrap") for x, at in zip(sources, start)]
        )
        sound, total = power_of(self._read(batch)), partial(np.sum, axis=(1, 2), dtype=np.float64)
        decibels = snr[0] + level * (snr[1] - snr[0])
        factors = total(sound) / np.maximum(total(noise), LOG_OFFSET) / 10 ** (decibels / 10)
        self._write(batch, np.log(sound + noise * per_sample(factors, noise) + LOG_OFFSET))

    def amplify(self, gain: float, batch: list[Array], random: Random) -> None:
        factors = per_sample(gains(gain, random) ** 2, batch[0])
        batch[0] = np.log(power_of(batch[0]) * factors + LOG_OFFSET)

    def mask(self, frames: int, bands: int, batch: list[Array], random: Random) -> None:
        """Fill up to so many consecutive frames and bands with the spectrogram's mean."""
        length, start, width, lowest = random.uniform(Purpose.MASK, 4).T
        in_time = stripes(self._frames, length * (frames + 1), start)[:, :, None]
        in_pitch = stripes(self._bands, width * (bands + 1), lowest)[:, None, :]
        x = self._read(batch)
        self._write(batch, np.where(in_time | in_pitch, x.mean((1, 2), keepdims=True), x))
