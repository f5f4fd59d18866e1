"""WAV files, with a folder for each class, as log-mel spectrograms."""

import math
import struct
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from nntrain import forks
from nntrain.config import AtLeast, AtMost, ByteSize, InputPath, PropertyError
from nntrain.data.augment import Subject, Transform
from nntrain.data.decoder import is_channels_first
from nntrain.data.files import reading
from nntrain.data.folders import FileDecoder, FolderSamples, check_group, find_files, only_input
from nntrain.data.ports import Array, Signature
from nntrain.data.preprocessing import Coding, Preprocessing
from nntrain.data.samples import Samples, Selection, Shapes
from nntrain.data.sound_transforms import LOG_OFFSET, Spectrograms, power_of
from nntrain.data.source import sources
from nntrain.data.varied import Movable
from nntrain.errors import DataError, Origin

SUFFIXES = (".wav", ".wave")
_FRAME_SECONDS, _HOP_SECONDS = 0.025, 0.010
_MAX_RATE, _MAX_SECONDS, _MAX_MELS = 384_000, 600, 256
_Decibels = Annotated[float, AtLeast(-100), AtMost(100)]


@sources.register("audio")
@dataclass(frozen=True, kw_only=True)
class Audio(Movable):
    """WAV files in a folder for each class. A sample is 1:frames:mels, with a frame every 10 ms."""

    path: InputPath
    """The folder that holds the classes' folders."""
    group: str | None = None
    """A regular expression that finds the speaker in a file's path. A split keeps each whole."""
    sample_rate: Annotated[int, AtLeast(1000), AtMost(_MAX_RATE)] = 16000
    """The rate that all files are resampled to, in Hz."""
    duration: Annotated[float, AtLeast(_HOP_SECONDS), AtMost(_MAX_SECONDS)] = 1.0
    """The seconds that are used: a longer file is cut at its end, a shorter one padded there."""
    mels: Annotated[int, AtLeast(1), AtMost(_MAX_MELS)] = 40
    """The number of frequency bands."""
    cache: ByteSize = ByteSize(256 << 20)  # noqa: RUF009
    """The most memory for spectrograms; the rest are computed again each epoch."""
    background: InputPath | None = None
    """A folder of WAV files. A random stretch of one is added to each training sound."""
    snr: tuple[_Decibels, _Decibels] = (5.0, 30.0)
    """By how many decibels a sound is louder than its background: the least, the most."""
    mask_frames: Annotated[int, AtLeast(0)] = 0
    """Blank up to this many consecutive frames of each training sound."""
    mask_bands: Annotated[int, AtLeast(0)] = 0
    """Blank up to this many neighbouring bands of each training sound."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_group(self.group, self.split_by)

    def transforms(self, subject: Subject, origin: Origin) -> list[Transform]:
        decoder, transforms = subject.learned.decoder, self._moves(subject, origin)
        assert isinstance(decoder, AudioDecoder)
        for key, size in (("mask_frames", decoder.frames), ("mask_bands", decoder.mels)):
            if getattr(self, key) >= size:
                raise PropertyError(key, f"{key} could blank a whole sound; keep it below {size}")
        sounds = Spectrograms(
            decoder.frames, decoder.mels, decoder.is_transposed(subject.signature)
        )
        if self.background:
            paths = find_files(self.background, SUFFIXES, decoder.noun)
            powers = [power_of(decoder.whole(path)) for path in paths]
            transforms.append(partial(sounds.add_background, powers, self.snr))
        elif self._given("snr"):
            raise PropertyError("snr", "snr needs sounds to add; add 'background = FOLDER'")
        if self.gain:
            transforms.append(partial(sounds.amplify, self.gain))
        if self.mask_frames or self.mask_bands:
            transforms.append(partial(sounds.mask, self.mask_frames, self.mask_bands))
        return transforms

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples:
        return AudioSamples(self, labelled=bool(signature.labels))


@dataclass(frozen=True, kw_only=True)
class AudioDecoder(FileDecoder):
    kind, noun, suffixes = "audio", "sounds", SUFFIXES

    sample_rate: int
    duration: float
    mels: int

    def __post_init__(self) -> None:
        timed = 1000 <= self.sample_rate <= _MAX_RATE and 0 < self.duration <= _MAX_SECONDS
        if not (timed and 0 < self.mels <= _MAX_MELS):
            raise ValueError("the rate, duration or number of bands is out of range")

    @property
    def frames(self) -> int:
        return max(1, round(self.duration / _HOP_SECONDS))

    def is_transposed(self, signature: Signature) -> bool:
        what = f"{self.frames} frames of {self.mels} bands"
        return is_channels_first(only_input(signature, "sounds"), self.frames, self.mels, what)

    def whole(self, path: Path) -> Array:
        """The spectrogram of a file at its own length, up to ten minutes."""
        wave, rate = read_wav(path)
        longer = replace(self, duration=min(len(wave) / rate, _MAX_SECONDS))
        return longer.log_mel(longer.resampled(wave, rate))

    def reader(self, signature: Signature) -> Callable[[Path], Array]:
        transposed, port = self.is_transposed(signature), signature.inputs[0]

        def read(path: Path) -> Array:
            features = self.log_mel(self.resampled(*read_wav(path)))
            return (features.T if transposed else features).reshape(port.shape)

        return read

    def resampled(self, wave: Array, rate: int) -> Array:
        wave = wave[: math.ceil((self.duration + 0.1) * rate)]
        if rate == self.sample_rate:
            return wave
        from scipy.signal import resample_poly

        return resample_poly(wave, self.sample_rate, rate)

    def log_mel(self, wave: Array) -> Array:
        """The logarithm of the power in each frame and band. Frames have a Hann window."""
        window, starts = self.window, self.frame_starts
        padded = np.zeros(starts[-1] + len(window))
        wave = wave[: min(len(padded), self.length)]
        padded[: len(wave)] = wave
        frames = np.lib.stride_tricks.sliding_window_view(padded, len(window))[starts]
        spectrum = np.fft.rfft(frames * window, self.fft_size)
        power = spectrum.real**2 + spectrum.imag**2
        return np.log(self.mel_filters @ power.T + LOG_OFFSET).T.astype(np.float32)

    @property
    def length(self) -> int:
        """The values of a sound that are used."""
        return round(self.duration * self.sample_rate)

    @property
    def frame_starts(self) -> Array:
        return np.rint(np.arange(self.frames) * _HOP_SECONDS * self.sample_rate).astype(int)

    @cached_property
    def window(self) -> Array:
        return np.hanning(round(_FRAME_SECONDS * self.sample_rate) + 1)[:-1]

    @property
    def fft_size(self) -> int:
        return 1 << (len(self.window) - 1).bit_length()

    @cached_property
    def mel_filters(self) -> Any:
        """Triangles, evenly spaced on the mel scale 2595 log10(1 + f / 700), up to half the rate.

        The matrix is sparse so that using it needs no BLAS, whose threads the training step owns.
        """
        from scipy.sparse import csr_array

        edges = 700 * np.expm1(np.linspace(0, np.log1p(self.sample_rate / 1400), self.mels + 2))
        hertz = np.fft.rfftfreq(self.fft_size, 1 / self.sample_rate)
        bands = [np.interp(hertz, edges[i : i + 3], [0, 1, 0]) for i in range(self.mels)]
        return csr_array(np.array(bands))


_WARNING_FILTERS = forks.Lock()


def read_wav(path: Path) -> tuple[Array, int]:
    """Read a file as one channel of values from -1 to 1, and return it with its sample rate."""
    from scipy.io import wavfile

    try:
        # SciPy warns of skipped metadata, and of the unset length in a file from a pipe.
        with reading(path), _WARNING_FILTERS, warnings.catch_warnings():
            warnings.simplefilter("ignore", wavfile.WavFileWarning)
            rate, stored = wavfile.read(path)
        with path.open("rb") as file:
            form, promised = struct.unpack("<4sI", file.read(8))
        if form == b"RIFF" and path.stat().st_size < promised < 0x7FFF0000:
            raise ValueError("it is cut short")
        if not (stored.size and 0 < rate <= _MAX_RATE and np.isfinite(stored).all()):
            raise ValueError("it holds no sound")
    except (ValueError, ArithmeticError, TypeError, UnboundLocalError, struct.error) as error:
        message = f"cannot read the sound {path}: {error}; save it as a PCM WAV file, or remove it"
        raise DataError(message) from None
    wave = stored.reshape(len(stored), -1).mean(axis=1, dtype=np.float64)
    if stored.dtype.kind != "f":
        wave = wave / 2 ** (8 * stored.itemsize - 1) - (stored.dtype.kind == "u")
    return wave, rate


class AudioSamples(FolderSamples):
    decoder_type = AudioDecoder

    def __init__(self, source: Audio, *, labelled: bool) -> None:
        super().__init__(
            source.path, source.classes, source.cache, labelled, source.group, source.background
        )
        self._decoder = AudioDecoder(
            sample_rate=source.sample_rate, duration=source.duration, mels=source.mels
        )

    def infer_shapes(self, rows: Selection, unsized: Signature) -> Shapes:
        return ((1, self._decoder.frames, self._decoder.mels),), (len(self.classes_of(rows) or ()),)

    def fit(self, rows: Selection, signature: Signature) -> Preprocessing:
        return Preprocessing((), (Coding(classes=self.classes_of(rows)),), self._decoder)
