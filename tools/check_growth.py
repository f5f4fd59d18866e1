"""Time the commands at a size and at ten times that size, to show that time is linear in it.

python tools/check_growth.py [--profile] [SIZE ...]

Each size is timed in this process, after a small run that imports what it needs. The status is 1
if ten times the size takes more than 15 times as long.
"""

import argparse
import contextlib
import cProfile
import io
import pstats
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nntrain.cli import main as nntrain

LIMIT = 15
Commands = list[list[str]]


def model(settings: str, blocks: int = 0) -> None:
    """Write a model with two layers for each block, and one batch of samples."""
    block = "[d{0}]\ntype = fully_connected | unit = 16\n"
    block += "[n{0}]\ntype = batch_normalization\n"
    x = np.random.default_rng(0).standard_normal((64, 16))
    np.savez("data.npz", x=x, y=x[:, :1])
    Path("model.ini").write_text(
        f"[Model]\nloss = mse | batch_size = 64 | {settings}\n[Optimizer]\ntype = adam\n"
        "[train_set]\ntype = npz | path = data.npz\n[x]\ntype = input | input_shape = 1:1:16\n"
        + "".join(map(block.format, range(blocks)))
        + "[out]\ntype = fully_connected | unit = 1\n"
    )


def table(rows: int = 200, columns: int = 8, classes: int = 3) -> Commands:
    """Write a table of numbers and categories. The commands take it from `new` to `predict`."""
    rng = np.random.default_rng(0)
    cells = rng.standard_normal((rows, columns)).round(3).astype(str)
    cells[:, ::4] = rng.choice(["red", "green", "blue"], cells[:, ::4].shape)
    labels = rng.permutation(rows) % classes
    lines = [",".join([*(f"c{n}" for n in range(columns)), "label"])]
    lines += [f"{','.join(row)},kind{label}" for row, label in zip(cells, labels)]
    Path("table.csv").write_text("\n".join(lines))
    return [
        ["new", "table.csv", "--label", "label", "--output", "table.ini"],
        ["train", "table.ini", "--set", "Model.epochs=1", "--output", "run"],
        ["eval", "run"],
        ["predict", "run", "table.csv"],
    ]


def epochs(count: int) -> Commands:
    model(f"epochs = {count} | save_best_path = best.bin")
    return [["train", "model.ini", "--output", "run"]]


def layers(count: int) -> Commands:
    model("epochs = 1", count // 2)
    return [["summary", "model.ini"], ["train", "model.ini", "--output", "run"]]


def budget(count: int) -> Commands:
    model("memory_budget = 1KB", count // 2)
    return [["check", "model.ini"]]


SIZES: dict[str, tuple[Callable[[int], Commands], int]] = {
    "epochs": (epochs, 200),
    "rows": (lambda count: table(rows=count), 5000),
    "columns": (lambda count: table(columns=count), 100),
    "classes": (lambda count: table(rows=6000, classes=count), 100),
    "layers": (layers, 30),
    "budget": (budget, 30),
}
"""For each size: what prepares its commands, and the smaller of its two values."""


def seconds(name: str, size: int) -> float:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        commands, errors = SIZES[name][0](size), io.StringIO()
        start = time.perf_counter()
        for command in commands:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors):
                status = nntrain(command)
            if status != (2 if name == "budget" else 0):
                raise SystemExit(f"{command} ended with {status}:\n{errors.getvalue()}")
        return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", help=f"some of: {', '.join(SIZES)}")
    parser.add_argument(
        "--profile", action="store_true", help="show where the larger run's time goes"
    )
    options, status = parser.parse_args(), 0
    for name in options.sizes or SIZES:
        size = SIZES[name][1]
        seconds(name, size // 10)
        if options.profile:
            with cProfile.Profile() as profile:
                seconds(name, 10 * size)
            pstats.Stats(profile).sort_stats("cumulative").print_stats("nntrain", 40)
            continue
        small, large = seconds(name, size), seconds(name, 10 * size)
        print(
            f"{name:8} {size:6,}: {small:5.2f} s  {10 * size:7,}: {large:5.2f} s  "
            f"{large / small:4.1f} times",
            flush=True,
        )
        status |= large / small > LIMIT
    return status


if __name__ == "__main__":
    raise SystemExit(main())
