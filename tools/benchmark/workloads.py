"""The workloads whose INI files are in `models`, and seeded random data to train them on."""

import math
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

MODELS = Path(__file__).resolve().parent / "models"
CLASSES = 10
VOCABULARY = 20_000


class Workload(NamedTuple):
    shape: tuple[int, ...]
    batch: int
    steps: int
    """The number of steps in an epoch."""


WORKLOADS = {
    "mlp_small": Workload((784,), 32, 200),
    "mlp_wide": Workload((784,), 128, 50),
    "convnet": Workload((1, 28, 28), 64, 20),
    "resnet18": Workload((3, 32, 32), 32, 2),
    "lstm": Workload((64, 64), 64, 8),
    "transformer": Workload((64, 128), 32, 8),
    "mobile": Workload((3, 64, 64), 32, 4),
    "embedding": Workload((32,), 128, 30),
}


def write_records(path: Path, workload: Workload, indices: int = 0) -> None:
    """Write one epoch of samples: normal random numbers, or whole numbers below `indices`."""
    values = workload.batch * workload.steps * (math.prod(workload.shape) + CLASSES)
    if path.exists() and path.stat().st_size == 4 * values:
        return
    rng, count = np.random.default_rng(0), workload.batch * workload.steps
    size = (count, math.prod(workload.shape))
    inputs = rng.integers(indices, size=size) if indices else rng.standard_normal(size)
    labels = np.eye(CLASSES)[rng.integers(CLASSES, size=count)]
    np.hstack([inputs, labels]).astype(np.float32).tofile(path)


def read_records(path: str, workload: Workload) -> tuple[np.ndarray, np.ndarray]:
    """Return the samples, in their shape, and their class numbers."""
    records = np.fromfile(path, np.float32).reshape(workload.batch * workload.steps, -1)
    return records[:, :-CLASSES].reshape(-1, *workload.shape), records[:, -CLASSES:].argmax(1)


def prepare(name: str, folder: Path) -> Path:
    """Copy the workload's INI into folder, write its records beside it, and return the INI."""
    write_records(folder / f"{name}.dat", WORKLOADS[name], VOCABULARY if name == "embedding" else 0)
    return Path(shutil.copy(MODELS / f"{name}.ini", folder))
