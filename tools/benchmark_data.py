"""Peak memory on large files of records, and the time to read large tables.

    python tools/benchmark_data.py [records] [tables] [--folder FOLDER]

It needs 2 GB of room in FOLDER (by default the temporary one), and a system with `wait4`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MB = 1 << 20
MODEL = """
[Model]
batch_size = 32
loss = cross
[Optimizer]
type = sgd
[LearningRateScheduler]
type = constant
learning_rate = 0.01
[train_set]
type = file
path = records.dat
[x]
type = input
input_shape = 1:1:784
[hidden]
type = fully_connected
unit = 32
activation = relu
[out]
type = fully_connected
unit = 10
activation = softmax
"""
# A child process inherits its parent's peak memory, so a small launcher starts the measured one.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(bool(status))
"""
TIMED = (
    "import time; {setup}; start = time.perf_counter(); {work}; print(time.perf_counter() - start)"
)
OURS = TIMED.format(
    setup="from nntrain.config import Section; from nntrain.data import *",
    work="""prepare(
        {'train': Dataset(Section.of('train_set', type='csv', path='table.csv', standardize=True))},
        Signature((Port('x', (1, 1, 15)),), (Port('out', (1, 1, 3), True),)), 0)""",
)
PEER = TIMED.format(
    setup="import numpy",
    work="numpy.genfromtxt('table.csv', None, delimiter=',', names=True, encoding='utf-8')",
)


def measure(folder: Path, *arguments: str) -> tuple[str, float]:
    """What a fresh Python process prints, and its peak resident memory in MB."""
    command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *arguments]
    result = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
    output, _, peak = result.stdout.rstrip().rpartition("\n")
    return output, int(peak) / (MB if sys.platform == "darwin" else 1024)


def records(folder: Path) -> None:
    rng, peaks = np.random.default_rng(0), []
    block = np.hstack([rng.random((200, 784)), np.eye(10)[rng.integers(0, 10, 200)]]).astype("<f4")
    (folder / "model.ini").write_text(MODEL)
    for size in (200, 2048):
        with (folder / "records.dat").open("ab") as file:
            while file.tell() < size * MB:
                file.write(block)
        start = time.perf_counter()
        _, peak = measure(folder, "-m", "nntrain", "train", "model.ini", "--no-save")
        print(f"{size:5} MB of records: peak {peak:.1f} MB, {time.perf_counter() - start:.1f} s")
        peaks.append(peak)
    print(f"ratio of the peaks: {peaks[1] / peaks[0]:.3f}")


def tables(folder: Path) -> None:
    rng = np.random.default_rng(0)
    block = "".join(
        ",".join([*(f"{x:.4f}" for x in rng.normal(size=10)), f"kind{i % 5}", f"class{i % 3}\n"])
        for i in range(1000)
    )
    for rows in (100_000, 1_000_000):
        with (folder / "table.csv").open("w") as file:
            file.write(",".join([*(f"x{i}" for i in range(10)), "kind", "label\n"]))
            file.writelines([block] * (rows // 1000))
        (ours, our_peak), (peer, peer_peak) = (measure(folder, "-c", code) for code in (OURS, PEER))
        print(
            f"{rows:9,} rows: {float(ours):.2f} s, peak {our_peak:.0f} MB; numpy.genfromtxt "
            f"{float(peer):.2f} s, {peer_peak:.0f} MB; {float(peer) / float(ours):.1f} × our time"
        )


def main() -> None:
    parts = {"records": records, "tables": tables}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
