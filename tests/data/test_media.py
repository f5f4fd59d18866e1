"""Pictures and sounds."""

import wave
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import wavfile

from nntrain.data import Preprocessing
from nntrain.data.audio import AudioDecoder, read_wav
from nntrain.data.raw_inputs import open_inputs
from nntrain.errors import DataError, Notice


def place(name):
    path = Path("data", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def picture(name, pixels=((0, 0), (0, 0)), dtype=np.uint8, **options):
    Image.fromarray(np.array(pixels, dtype)).save(place(name), **options)


@pytest.fixture
def images(bench):
    return lambda *ports, **keys: bench(*ports, type="images", path="data", **keys)


@pytest.mark.filterwarnings("error")
def test_hidden_folders_and_files_are_neither_classes_nor_pictures(images):
    for name in ("cat/1.png", "dog/1.PNG", ".ipynb_checkpoints/1-checkpoint.png"):
        picture(name)
    for name in ("cat/.DS_Store", "cat/Thumbs.db", "__MACOSX/cat/._1.png"):
        place(name).write_bytes(b"\0")
    made = images()
    assert (made.learned.classes(0), made.feeds["train"].count) == (("cat", "dog"), 2)


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_not_clipped(images, channels):
    picture("a/1.png", [[0, 255], [32768, 65535]], np.uint16)
    picture("b/1.png", [[255, 255], [255, 255]])
    deep, plain = images((channels, 2, 2), 2).read().inputs[0]
    for channel in deep:
        np.testing.assert_allclose(channel.ravel(), np.array([0, 255, 32768, 65535]) / 65535, 1e-6)
    assert deep[0, 1, 1] == plain[0, 1, 1] == 1


def test_a_picture_is_turned_as_a_viewer_shows_it(images):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture("a/1.jpg", [[0] * 16 + [255] * 16] * 16, exif=exif)
    made = images("auto", 2, classes="a, b")
    saved = Preprocessing.from_json(made.learned.to_json())
    predicted = made.read(open_inputs(Path("data/a/1.jpg"), made.signature, saved))
    for (x,) in (made.read().inputs, predicted.inputs, saved.inputs("data", made.signature)):
        assert x.shape == (1, 1, 32, 16)
        assert x[0, 0, :14].max() < 0.05 and x[0, 0, 18:].min() > 0.95


def test_crop_keeps_the_middle_and_stretch_keeps_all(images):
    picture("a/1.png", [[255] * 4 + [0] * 16 + [255] * 4] * 8)
    assert images((1, 4, 4), 2, classes="a, b").read().x.max() == 0
    assert images((1, 4, 4), 2, classes="a, b", resize="stretch").read().x.max() > 0.5


def test_channels_are_ordered_scaled_and_normalized(images):
    picture("a/1.png", [[[255, 102, 0]]])
    keys = {"classes": "a, b", "mean": "0.5, 0.4, 0.3", "deviation": 0.1}
    np.testing.assert_allclose(images(**keys).read().x, [[5, 0, -3]], atol=1e-5)
    assert images(classes="a, b", color="bgr", scale=1).read().x.tolist() == [[0, 102, 255]]


def test_transparency_is_white_and_palettes_are_colours(images):
    picture("a/1.png", [[[9, 9, 9, 0]]])
    Image.new("RGB", (1, 1), "red").convert("P").save(place("b/1.gif"))
    assert images((3, 1, 1), 2).read().x.tolist() == [[1, 1, 1], [1, 0, 0]]


def test_classes_fix_the_order_so_that_few_can_tune_a_wide_head(images):
    picture("cat/1.png")
    picture("Dog/deeper/1.png")
    assert images(classes="dog, ant, bee, cat").read().y.argmax(axis=1).tolist() == [3, 0]
    with pytest.raises(DataError, match=r"2 classes \(cat, Dog\), but .* 10 units"):
        images("auto", 10)
    with pytest.raises(DataError, match=r"1.png has the label 'cat'"):
        images(classes="dog, ant")


def test_what_is_left_out_or_broken_is_named(images):
    picture("a/1.png")
    picture("b/1.png", np.arange(4096).reshape(64, 64) % 251)
    place("b/2.heic").touch()
    place("b/1.png").write_bytes(place("b/1.png").read_bytes()[:-60])
    with pytest.warns(Notice, match="2.heic is left out"):
        made = images((1, 2, 2), 2)
    with pytest.raises(DataError, match=r"cannot read the picture data.b.1.png: .*truncated"):
        made.read()


def tone(rate, seconds=0.5, hertz=1000):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def test_log_mel_matches_a_short_time_transform_in_pytorch(rng):
    sound = rng.normal(0, 0.1, 8000)
    # PyTorch centres the window of 400 in its transform of 512, where ours starts the frame.
    padded = torch.from_numpy(np.pad(sound, (56, 296)))
    window = torch.hann_window(400, dtype=torch.float64)
    power = torch.stft(padded, 512, 160, 400, window, center=False, return_complex=True).abs() ** 2
    edges = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 8000 / 700), 42) / 2595) - 1)
    low, middle, high, hertz = edges[:-2], edges[1:-1], edges[2:], np.arange(257)[:, None] * 31.25
    bands = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(0)
    ours = AudioDecoder(sample_rate=16000, duration=0.5, mels=40).log_mel(sound)
    np.testing.assert_allclose(ours, np.log(power.numpy().T @ bands + 1e-6), atol=1e-5)


def test_a_tone_sounds_the_same_at_any_rate_depth_and_length(bench):
    wavfile.write(place("a/1.wav"), 16000, tone(16000).astype(np.float32))
    wavfile.write(place("a/2.WAV"), 44100, (tone(44100, 2)[:, None] * [32767, 32767]).astype("i2"))
    wavfile.write(place("b/1.wav"), 8000, (tone(8000) * 127 + 128).round().astype(np.uint8))
    with wave.open(str(place("b/2.wav")), "wb") as file:
        file.setparams((1, 3, 22050, 0, "NONE", ""))
        file.writeframes((tone(22050) * 2**31).astype("<i4")[:, None].view("u1")[:, 1:].tobytes())
    x = bench(type="audio", path="data").read().inputs[0]
    assert x.shape == (4, 1, 100, 40)
    assert len(set(x[:, 0, 20].argmax(axis=1))) == 1
    np.testing.assert_allclose(x[:, 0, 20].max(axis=1), x[0, 0, 20].max(), atol=0.05)
    np.testing.assert_allclose(x[0, 0, 60:], np.log(1e-6))
    turned = bench((40, 1, 100), 2, type="audio", path="data").read().inputs[0]
    np.testing.assert_array_equal(turned[:, :, 0], x[:, 0].swapaxes(1, 2))


@pytest.mark.parametrize("length", [0, 3, 12, 30, 36, 44, 101, 500])
def test_a_cut_sound_is_named(length):
    wavfile.write("a.wav", 8000, (tone(8000) * 32767).astype(np.int16))
    Path("a.wav").write_bytes(Path("a.wav").read_bytes()[:length])
    with pytest.raises(DataError, match=r"cannot read the sound a\.wav"):
        read_wav(Path("a.wav"))


def test_pillows_images_are_read_as_their_files_are(bench):
    for name in ("a/1.png", "b/1.png"):
        Image.effect_noise((9, 7), 50).save(place(name))
    made = bench((3, 4, 4), 2, type="images", path="data")
    with Image.open("data/b/1.png") as image:
        (pixels,) = made.learned.inputs(image, made.signature)
    np.testing.assert_allclose(pixels, made.read().inputs[0][1:], rtol=1e-6)
