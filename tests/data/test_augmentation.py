from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.io import wavfile

from nntrain.data import Port
from nntrain.errors import ConfigError

PICTURE = {"flip": True, "shift": 1, "crop": 0.5, "rotate": 30, "brightness": 0.3, "contrast": 0.3}
PICTURE |= {"saturation": 0.3, "erase": 0.3, "gain": 0.2, "noise": 0.1, "mixup": 0.4}
SOUND = {"shift": 2, "background": "noise", "gain": 1, "mask_frames": 5, "mask_bands": 5}
RATE = 8000


@pytest.fixture
def sounds(bench, rng):
    """Makes a set of 0.2 s tones. The folder `noise` has a second of white noise."""

    def write(path, wave):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(path, RATE, wave.astype(np.float32))

    for n in range(12):
        write(f"words/{n % 2}/{n}.wav", 0.1 * np.sin(np.arange(1600) * (0.3 + n / 10)))
    write("noise/white.wav", rng.normal(0, 0.1, RATE))
    keys = {"type": "audio", "path": "words", "duration": 0.2, "sample_rate": RATE, "mels": 16}
    return lambda *ports, **more: bench(*ports, **keys | more)


@pytest.fixture
def log(table, rng):
    rows = [
        f"{rng.normal(1000, 5)},{rng.normal()},{'ab'[n % 2]},{'yn'[n // 200]}" for n in range(400)
    ]
    text = " / ".join(["pressure,x,mode,label", *rows])
    return lambda *ports, **keys: table(text, *ports, window=4, standardize=True, **keys)


@pytest.fixture
def pictures(bench, rng):
    samples = rng.random((200, 3, 8, 10), np.float32), np.arange(200) % 4
    return lambda **keys: bench(content=samples, **keys)


@pytest.mark.parametrize(
    ("data", "key"),
    [
        *(("pictures", key) for key in PICTURE),
        *(("sounds", key) for key in SOUND),
        *(("log", key) for key in ("gain", "noise", "mixup")),
    ],
)
def test_a_sample_depends_only_on_the_seed_and_the_epoch(request, data, key):
    make, keys = request.getfixturevalue(data), {key: (PICTURE | SOUND)[key]}
    made, plain = make(validation_split=0.2, **keys), make(validation_split=0.2)
    whole = made.read(epoch=1)
    shares = [made.read(epoch=1, batch_size=6, rank=rank, ranks=2) for rank in range(2)]
    for part in (made.read(epoch=1, skip=1), *shares):
        places = np.searchsorted(whole.rows, part.rows)
        np.testing.assert_array_equal(part.x, whole.x[places])
        np.testing.assert_array_equal(part.y, whole.y[places])
    reseeded = make(validation_split=0.2, seed=1, **keys)
    for other in (made.read(epoch=2), reseeded.read(epoch=1), plain.read()):
        assert not np.allclose(other.x, whole.x)
    np.testing.assert_array_equal(made.read("valid").x, plain.read("valid").x)


@pytest.mark.parametrize("keys", [{"crop": 0.3}, {"rotate": 40}, {"flip": True, "shift": 3}])
@pytest.mark.parametrize("shape", [(24, 24, 3), (1, 576, 3), (3, 24, 24)])
def test_a_mask_moves_with_its_picture_and_is_never_interpolated(bench, rng, keys, shape):
    classes = rng.integers(0, 4, (16, 3, 3)).repeat(8, 1).repeat(8, 2)
    planes = np.float32(classes[:, None] == np.arange(4)[:, None, None])
    last = shape[-1] == 3  # The fourth class is the ignored one, whose label is all zeros.
    label = np.moveaxis(planes[:, :3], 1, -1) if last else planes[:, :3]
    samples = planes, label.reshape(16, *shape)
    read = bench((4, 24, 24), [Port("out", shape, True)], content=samples, **keys).read()
    (x,), (y,) = read.inputs, read.labels
    y = np.moveaxis(y.reshape(16, 24, 24, 3), -1, 1) if last else y
    assert set(np.unique(y)) == {0, 1}
    assert not np.array_equal(x, planes)
    clear = x.max(1) > 0.75
    moved = np.where(y.any(1), y.argmax(1), 3)
    np.testing.assert_array_equal(moved[clear], x.argmax(1)[clear])


def test_colour_erasing_and_noise_leave_a_label_picture_alone(bench, rng):
    x = rng.random((8, 3, 6, 6), np.float32)
    keys = {key: PICTURE[key] for key in ("brightness", "saturation", "erase", "gain", "noise")}
    made = bench((3, 6, 6), [Port("out", (3, 6, 6))], content=(x, x), **keys)
    np.testing.assert_array_equal(made.read().labels[0], x)


def test_rotation_is_that_of_pytorch(bench, rng):
    x = rng.random((40, 3, 9, 9), np.float32)
    x[:, 0] = np.arange(9) - 4  # This channel's slope at the centre tells the angle.
    (turned,) = bench(content=(x, np.arange(40) % 2), rotate=25).read().inputs
    cos, sin = turned[:, 0, 4, 5], turned[:, 0, 5, 4]
    matrices = np.stack([cos, sin, 0 * cos, -sin, cos, 0 * cos], 1).reshape(-1, 2, 3)
    grid = torch.nn.functional.affine_grid(torch.tensor(matrices), x.shape, align_corners=False)
    expected = torch.nn.functional.grid_sample(torch.tensor(x), grid, "bilinear", "border", False)
    np.testing.assert_allclose(turned, expected, atol=1e-5)
    degrees = np.degrees(np.arctan2(sin, cos))
    assert -25 <= degrees.min() < -20 < 20 < degrees.max() <= 25


@pytest.mark.parametrize("key", ["brightness", "contrast", "saturation"])
def test_colour_is_a_blend_with_black_the_mean_or_grey(pictures, key):
    (x,), (varied,) = pictures().read().inputs, pictures(**{key: 0.4}).read().inputs
    grey = np.einsum("nchw,c->nhw", x, [0.299, 0.587, 0.114])[:, None]
    base = {"brightness": 0, "contrast": grey.mean((2, 3), keepdims=True), "saturation": grey}[key]
    factors = (varied - base).std((1, 2, 3), keepdims=True) / (x - base).std(
        (1, 2, 3), keepdims=True
    )
    np.testing.assert_allclose(varied, base + factors * (x - base), atol=1e-5)
    assert 0.6 <= factors.min() < 0.65 < 1.35 < factors.max() <= 1.4


def test_erasing_blanks_one_rectangle_in_half_of_the_pictures(pictures):
    changed = (pictures(erase=0.5).read().inputs[0] != pictures().read().inputs[0]).any(1)
    np.testing.assert_array_equal(changed, changed.any(1)[:, None] & changed.any(2)[:, :, None])
    assert 0.35 < changed.mean((1, 2)).max() <= 0.5
    assert 0.35 < changed.any((1, 2)).mean() < 0.6


def test_mixup_blends_labels_as_it_does_inputs_and_never_takes_a_held_out_sample(bench):
    made = bench(
        content=(np.eye(300), np.eye(300)),
        cross=False,
        mixup=0.7,
        split_by="latest",
        validation_split=0.2,
    )
    read = made.read()
    np.testing.assert_array_equal(read.x, read.y)
    np.testing.assert_allclose(read.y.sum(1), 1, atol=1e-6)
    assert not read.x[:, 240:].any()
    partners_share = 1 - read.y.diagonal()
    assert stats.kstest(partners_share, lambda s: 2 * stats.beta.cdf(s, 0.7, 0.7)).pvalue > 0.01


@pytest.mark.parametrize("shape", [(1, 4, 4), (4, 1, 4), (1, 1, 16)])
def test_noise_and_gain_work_on_standardized_numbers_and_spare_categories(log, shape):
    def columns(**keys):
        x = log(shape, **keys).read().x.reshape(-1, 4, 4)
        return x if shape[0] == 4 else x.swapaxes(1, 2)

    plain, noisy, amplified = columns(), columns(noise=0.3), columns(gain=1)
    for column in range(2):
        assert stats.kstest((noisy - plain)[:, column].ravel() / 0.3, "norm").pvalue > 0.01
    factors = amplified[:, :2].std((1, 2)) / plain[:, :2].std((1, 2))
    np.testing.assert_allclose(amplified[:, :2], plain[:, :2] * factors[:, None, None], atol=1e-3)
    assert 0.5 <= factors.min() < 0.55 < 1.8 < factors.max() <= 2
    np.testing.assert_array_equal([noisy[:, 2:], amplified[:, 2:]], [plain[:, 2:]] * 2)


def test_gain_gives_the_spectrogram_of_the_louder_file(sounds):
    plain, louder = sounds().read().x[0], sounds(gain=3).read().x[0]
    factor = np.exp((louder.max() - plain.max()) / 2)
    wavfile.write("words/0/0.wav", RATE, wavfile.read("words/0/0.wav")[1] * factor)
    np.testing.assert_allclose(louder, sounds().read().x[0], atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 20, 16), (16, 1, 20)])
def test_background_has_the_level_asked_for_and_masks_are_stripes(sounds, shape):
    plain = sounds(shape).read().x
    added = np.exp(sounds(shape, background="noise", snr=10).read().x) - np.exp(plain)
    np.testing.assert_allclose(np.exp(plain).sum(1) / added.sum(1), 10, rtol=1e-3)
    changed = sounds(shape, mask_bands=4).read().x != plain
    changed = changed.reshape(-1, 20, 16) if shape[0] == 1 else changed.reshape(-1, 16, 20).mT
    np.testing.assert_array_equal(changed.all(1), changed.any(1))
    assert changed.all(1).sum(1).max() == 4


def test_a_background_folder_among_the_classes_is_no_class(sounds):
    Path("noise").rename("words/_noise_")
    assert sounds(background="words/_noise_").learned.classes(0) == ("0", "1")


def test_what_cannot_be_varied_is_refused_by_name(bench, table, sounds, log):
    tokens = {"x": [Port("x", (1, 1, 3), True)], "y": 2, "content": (np.ones((4, 3)), [0, 1, 0, 1])}
    for make, message in [
        (lambda: bench(**tokens, mixup=1), "mixup cannot blend the indices"),
        (lambda: bench(**tokens, noise=1), "noise varies numbers"),
        (lambda: bench(**tokens, rotate=5), "rotate needs pictures"),
        (lambda: bench(content=(np.ones((2, 4, 4)), [0, 1]), saturation=1), "needs 3 channels"),
        (lambda: log(gain=1, horizon=1), "gain would scale a forecast"),
        (lambda: sounds(mask_bands=16), "keep it below 16"),
        (lambda: sounds(snr=3), "add 'background = FOLDER'"),
    ]:
        with pytest.raises(ConfigError, match=message):
            make()
