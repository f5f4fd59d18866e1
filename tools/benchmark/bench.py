"""What all parts of the benchmark share: running probes in turns, and printing tables."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import extras
import workloads

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.sizes = {**workloads.WORKLOADS, **extras.EXTRAS}
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "ZIG_GLOBAL_CACHE_DIR": str(folder / "cache/zig"),
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache/torch"),
            "JAX_COMPILATION_CACHE_DIR": str(folder / "cache/jax"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        self.environment.pop("OMP_NUM_THREADS", None)  # It would hold back only some contestants.

    def probe(self, *arguments: object, **variables: str) -> dict:
        line = [sys.executable, HERE / "probes.py", *map(str, arguments)]
        start = time.perf_counter()
        result = subprocess.run(
            line, capture_output=True, text=True, env=self.environment | variables
        )
        if result.returncode:
            raise SystemExit(f"{arguments} failed:\n{result.stderr}")
        return {"wall": time.perf_counter() - start, **json.loads(result.stdout)}

    def turns(self, *contestants: tuple) -> list[tuple[dict, ...]]:
        """Run the contestants in turn, for several rounds, and return the results of each."""
        return list(
            zip(*([self.probe(*each) for each in contestants] for _ in range(self.options.rounds)))
        )

    def ini(self, name: str) -> Path:
        return (extras if name in extras.EXTRAS else workloads).prepare(name, self.folder)

    def chosen(self, names) -> list[str]:
        return [name for name in names if not self.options.only or name in self.options.only]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row("---", *["--:"] * (len(titles) - 1))
