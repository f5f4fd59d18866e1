"""Made-up data for masks, anomalies, forecasts, similarity and tags, written as users have it."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.io import wavfile

Rng = np.random.Generator
Rows = Iterator[list[object]]


def write_table(path: Path, rows: Iterable[list[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def write_picture(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)


def shapes(rng: Rng, side: int, noise: float = 12) -> tuple[np.ndarray, np.ndarray]:
    """Discs (1) and squares (2) of any light colour, so that a pixel alone does not tell which."""
    picture = Image.new("RGB", (side, side), tuple(rng.integers(0, 100, 3)))
    mask = Image.new("L", (side, side))
    for number, left in zip(rng.permutation([1, 2]), (0, side // 2)):
        size = rng.integers(side // 4, side // 2)
        x, y = left + rng.integers(side // 2 - size), rng.integers(side - size)
        for image, fill in ((picture, tuple(rng.integers(110, 256, 3))), (mask, int(number))):
            draw = ImageDraw.Draw(image)
            (draw.ellipse if number == 1 else draw.rectangle)([x, y, x + size, y + size], fill)
    return np.asarray(picture) + rng.normal(0, noise, (side, side, 3)), np.asarray(mask)


def pump(rng: Rng, count: int = 1500) -> Rows:
    """Readings that all follow two causes. In a fault, one is that of another moment."""
    yield ["flow", "pressure", "current", "vibration", "heat", "noise", "status"]
    speed, load = rng.uniform(-1, 1, (2, count))
    causes = [speed, load, speed * load, np.cos(3 * speed), np.sin(3 * load), (speed + load) ** 2]
    readings = np.transpose(causes) + rng.normal(0, 0.03, (count, 6))
    for row in readings:
        if faulty := rng.random() < 0.08:
            column = rng.integers(6)
            row = row.copy()
            row[column] = rng.choice(readings[abs(readings[:, column] - row[column]) > 0.3, column])
        yield [*row.round(2), "fault" if faulty else "ok"]


def shaft(rng: Rng, count: int) -> Rows:
    """Two vibrations of a shaft whose speed drifts. In a fault, the second one lags."""
    yield ["x", "y", "status"]
    angles = np.cumsum(0.5 + 0.3 * np.sin(np.arange(count) / 130))
    for row, angle in enumerate(angles):
        faulty = row % 1000 >= 940
        x, y = np.sin([angle, angle + 1 + 0.35 * faulty]) + rng.normal(0, 0.05, 2)
        yield [round(x, 3), round(y, 3), "fault" if faulty else "ok"]


def write_hum(path: Path, rng: Rng, faulty: bool) -> None:
    """A motor at any speed, with its harmonics. A fault adds a whine that is none of them."""
    time, pitch = np.arange(8000) / 16000, rng.uniform(150, 400)
    tones = [(pitch * n, 0.2 / n) for n in range(1, 7)]
    tones += [(pitch * rng.uniform(1.3, 5.7), 0.03)] * faulty
    wave = sum(loudness * np.sin(2 * np.pi * hertz * time) for hertz, loudness in tones)
    path.parent.mkdir(parents=True, exist_ok=True)
    wavfile.write(path, 16000, ((wave + rng.normal(0, 0.005, 8000)) * 30000).astype(np.int16))


def washer(rng: Rng, faulty: bool) -> np.ndarray:
    """A ring near the middle of the picture. A faulty one has a notch."""
    y, x = np.mgrid[-16:16, -16:16] + rng.uniform(-4, 4, (2, 1, 1))
    ring = (3.5 - abs(np.hypot(x, y) - 8)).clip(0, 1)
    if faulty:
        angle = rng.uniform(0, 2 * np.pi)
        ring *= np.hypot(x - 8 * np.cos(angle), y - 8 * np.sin(angle)) > 2.2
    return 40 + 170 * ring + rng.normal(0, 6, ring.shape)


def demand(rng: Rng, count: int = 2000) -> Rows:
    """Hourly power, which follows the day and rises in both cold and heat."""
    yield ["temperature", "power"]
    weather = 0.0
    for hour in range(count):
        weather, day = 0.97 * weather + rng.normal(0, 1), 2 * np.pi * hour / 24
        temperature = 15 + weather + 5 * np.sin(day)
        power = 50 + 15 * np.sin(day - 1) + 6 * np.sin(2 * day) + 2 * abs(temperature - 15)
        yield [round(temperature, 1), round(power + rng.normal(0, 1), 1)]


def glyph(rng: Rng, points: np.ndarray) -> np.ndarray:
    """A stroke through `points`, in a shaky hand and anywhere on the page."""
    image, moved = Image.new("L", (28, 28)), points + rng.normal(0, 0.6, points.shape)
    ImageDraw.Draw(image).line((moved + rng.uniform(1, 11, 2)).ravel().tolist(), 255, 2)
    return np.asarray(image)


def fruit(rng: Rng, count: int = 1000) -> Rows:
    yield ["hue", "width", "height", "firmness", "tags"]
    for hue, width, height, firmness in rng.uniform([0, 4, 4, 0], [1, 9, 9, 1], (count, 4)).round(
        2
    ):
        facts = {
            "red": hue < 0.3,
            "round": abs(width - height) < 1,
            "large": width * height > 50,
            "ripe": hue + firmness < 0.8,
        }
        yield [hue, width, height, firmness, ";".join(tag for tag in facts if facts[tag])]
