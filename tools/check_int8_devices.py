"""Hold int8 C against LiteRT's reference kernels, and measure it on an emulated Cortex-M4.

    python tools/check_int8_devices.py FILE.tflite...

Each file has one int8 input and one int8 output. The status is 1 if an output is more than one step
off, or if a multiply-add takes more than 2.5 instructions.
"""

import argparse
import contextlib
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import nntrain

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from devices import CortexM4
from integer_models import in_c, in_reference_kernels

SAMPLES, ON_THE_CHIP = 100, 2
MOST_BYTES = 8_000_000
"""Of all inputs together, which the program that calls the model holds at once."""


def noise(shape):
    """From white to smooth, since white noise alone gets the same answer every time."""
    rng, samples = np.random.default_rng(0), []
    for n in range(min(SAMPLES, MOST_BYTES // math.prod(shape))):
        x = gaussian_filter(rng.standard_normal(shape), (0, n % 4, n % 4))
        samples.append(x / (x.std() or 1) * rng.uniform(5, 70) + rng.uniform(-60, 90))
    return np.clip(samples, -128, 127).astype(np.int8)


def check(content):
    model = nntrain.import_model(content)
    report = nntrain.export_c(model, "m.c", int8=True)
    levels = noise(model.inputs[0].shape[1:])
    expected = in_reference_kernels(content, levels)
    size = expected.shape[1]
    steps = max(
        np.abs(in_c(report, levels[:count], size, way) - expected[:count]).max()
        for way, count in (("optimized", SAMPLES), ("m4", ON_THE_CHIP))
    )
    chip = CortexM4("m.c")
    places = (chip.place(x) for x in (bytes(report.ram), levels[0].tobytes(), bytes(size)))
    run = chip.call("m_predict", *places, counted=True)
    return steps, run.instructions / report.multiply_adds, report.ram, run.stack, chip.flash


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    print("| File | Steps off | Instructions | RAM | Stack | Flash |\n" + "|---" * 6 + "|")
    failed = False
    for path in parser.parse_args().files:
        content = path.read_bytes()
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            steps, instructions, *sizes = check(content)
        listed = " | ".join(f"{size:,}" for size in sizes)
        print(f"| `{path.stem}` | {steps} | {instructions:.2f} | {listed} |", flush=True)
        failed |= steps > 1 or instructions > 2.5
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
