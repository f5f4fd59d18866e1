"""Two one-core ranks against one, and a model of larger jobs: docs/how-to/several-machines.md.

    python tools/benchmark_ranks.py [WORKLOAD...] [--rounds N]

It needs `mpiexec`, two cores, and an otherwise idle machine.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmark import workloads

ROOT = Path(__file__).resolve().parent.parent
MACHINES = (2, 4, 8, 16, 32, 64)
NETWORKS = {"1 Gbit/s, 50 µs": (1e9 / 8, 50e-6), "25 Gbit/s, 10 µs": (25e9 / 8, 10e-6)}
"""Assumed, not measured: bytes a second, and the seconds that a message takes."""

TRAFFIC = """
import sys, nntrain
from nntrain.api.model import learner_of
from nntrain.runtime.ranks import job
from nntrain.training import Mode
engine = learner_of(nntrain.Model(sys.argv[1], overrides="Model.threads=1")).engine
engine.join(job())
exchange = engine.runner(Mode.TRAIN).executable.exchange
if engine.leads:
    print(exchange.bytes, sum(map(len, exchange.after.values())))
"""


def python(ranks: int, *arguments: object) -> str:
    launcher = ["mpiexec", "-n", str(ranks)] if ranks > 1 else []
    return subprocess.check_output(
        [*launcher, sys.executable, *map(str, arguments)],
        text=True,
        timeout=600,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
    )


def epoch_seconds(ini: Path, ranks: int, batch: int) -> float:
    """Time three epochs, and return the faster of the last two."""
    keys = (f"--set=Model.{key}" for key in ("threads=1", "epochs=3", f"batch_size={batch}"))
    out = python(ranks, "-m", "nntrain", "train", ini, "--no-save", "--json", *keys)
    return min(json.loads(line)["seconds"] for line in out.splitlines()[1:])


def exchange_seconds(machines: int, size: int, messages: int, network: str) -> float:
    """Model all-reduces by recursive halving and doubling, with nothing computed meanwhile."""
    speed, latency = NETWORKS[network]
    return 2 * (messages * math.log2(machines) * latency + (1 - 1 / machines) * size / speed)


def measure(ini: Path, batch: int, steps: int, rounds: int) -> None:
    turns = [[epoch_seconds(ini, ranks, batch) / steps for ranks in (1, 2)] for _ in range(rounds)]
    one, two = (1000 * median(each) for each in zip(*turns))
    ratios = sorted(a / b for a, b in turns)
    size, messages = map(int, python(2, "-c", TRAFFIC, ini).split())
    print(f"\n{ini.stem}: a step takes {one:.1f} ms on one rank and {two:.1f} ms on two")
    print(f"speed-up {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    print(f"a step exchanges {size:,} bytes in {messages} all-reduces\n")

    shares = [math.ceil(batch / machines) for machines in MACHINES]
    alone = {n: epoch_seconds(ini, 1, n) * n / (batch * steps) for n in set(shares)}
    row("Machines", *MACHINES)
    row("Measured: a step on one share, ms", *(f"{1000 * alone[n]:.2f}" for n in shares))
    for network in NETWORKS:
        times = (
            alone[n] + exchange_seconds(machines, size, messages, network)
            for machines, n in zip(MACHINES, shares)
        )
        row(f"Modelled speed-up at {network}", *(f"{one / 1000 / time:.1f}" for time in times))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["convnet", "transformer"], metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            workload, ini = workloads.WORKLOADS[name], workloads.prepare(name, Path(folder))
            measure(ini, workload.batch, workload.steps, options.rounds)


if __name__ == "__main__":
    main()
