"""The parts that time the native back end."""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import geometric_mean, median

from bench import HERE, Bench, header, row
from contestants import BATCHES
from workloads import WORKLOADS

PEERS = {
    "numpy": "NumPy",
    "torch": "PyTorch",
    "compile": "torch.compile",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
}
_SETTLING_SECONDS = 0.05
"""The threads of the last contestant spin for a while before they sleep."""

Turn = Callable[[], dict]


class NativeParts(Bench):
    def peers(self, *names: str) -> list[str]:
        return [name for name in names if self.options.peers is None or name in self.options.peers]

    def names(self) -> list[str]:
        """The extra workloads run only when they are named."""
        return self.chosen(self.sizes if self.options.only else WORKLOADS)

    @contextmanager
    def contestants(self, task: str, name: str, who: Sequence[str]) -> Iterator[dict[str, Turn]]:
        """Start them all at once, and yield what gives each a turn."""
        with ExitStack() as stack, tempfile.TemporaryFile("w+") as errors:

            def start(contestant: str) -> subprocess.Popen:
                line = [sys.executable, HERE / "contestants.py", task, contestant, ini]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
                process = stack.enter_context(subprocess.Popen(line, env=self.environment, **pipes))
                stack.callback(process.kill)
                return process

            def result(contestant: str) -> dict:
                if not (line := processes[contestant].stdout.readline()):
                    errors.seek(0)
                    raise SystemExit(f"{contestant} failed on {name}:\n{errors.read()}")
                return json.loads(line)

            def turn(contestant: str) -> dict:
                time.sleep(_SETTLING_SECONDS)
                processes[contestant].stdin.write(b"\n")
                processes[contestant].stdin.flush()
                return result(contestant)

            ini = self.ini(name)
            processes = {contestant: start(contestant) for contestant in who}
            for contestant in who:
                result(contestant)
            yield {contestant: partial(turn, contestant) for contestant in who}

    def rounds(self, turns: dict[str, Turn]) -> list[dict[str, dict]]:
        return [{who: turn() for who, turn in turns.items()} for _ in range(self.options.rounds)]

    def native_training(self) -> None:
        """The step time, the speed-up over each peer, the share of the peak, and the memory."""
        peers = self.peers("numpy", "torch", "compile", "jax")
        speedups, weighed = Speedups(), ["native", *self.peers("numpy", "torch")]
        sizes = [f"{PEERS.get(who, 'Native')} MB" for who in weighed]
        header("Workload", "Native ms", *(f"Over {PEERS[x]}" for x in peers), "Of peak", *sizes)
        peak = self.probe("peak")["flops"]
        for name in self.names():
            if name not in WORKLOADS and "jax" in peers:
                raise SystemExit(f"JAX has no model of {name}; leave it out with --peers")
            with self.contestants("train", name, ["native", *peers]) as turns:
                rounds = self.rounds(turns)
            seconds = median(each["native"]["seconds"] for each in rounds)
            row(
                name,
                f"{1000 * seconds:.4g}",
                *(speedups.add(rounds, peer, "seconds") for peer in peers),
                f"{self.probe('step_flops', self.ini(name))['flops'] / seconds / peak:.0%}",
                *(f"{rounds[-1][who]['peak_kib'] / 1024:.0f}" for who in weighed),
            )
        row("Geometric mean", "", *speedups.means(), "", *[""] * len(sizes))
        print(f"\nPeak of matrix products: {peak / 1e9:.0f} GFLOP/s")

    def native_predict(self) -> None:
        peers, speedups = self.peers("numpy", "onnxruntime"), Speedups()
        titles = ["native ms", *(f"over {PEERS[peer]}" for peer in peers)]
        header("Model", *(f"Batch {batch}: {title}" for batch in BATCHES for title in titles))
        for name in self.names():
            with self.contestants("predict", name, ["native", *peers]) as turns:
                rounds, cells = self.rounds(turns), []
            for batch in map(str, BATCHES):
                cells.append(f"{1000 * median(each['native'][batch] for each in rounds):.3g}")
                cells += [speedups.add(rounds, peer, batch) for peer in peers]
            row(name, *cells)
        means = (["", *speedups.means(str(batch))] for batch in BATCHES)
        row("Geometric mean", *(cell for cells in means for cell in cells))

    def native_start(self) -> None:
        """The seconds from the start of a process to the end of its first step."""
        header("Workload", "NumPy s", "More with an empty cache", "More once cached")
        for name in self.names():
            numpy = ("first_step", self.ini(name))
            native = (*numpy, "--set=Model.backend=native")
            with tempfile.TemporaryDirectory() as cache:
                probe = partial(self.probe, XDG_CACHE_HOME=cache)
                cold = probe(*native)["wall"]
                turns = {"numpy": partial(probe, *numpy), "native": partial(probe, *native)}
                rounds = self.rounds(turns)
            start = median(each["numpy"]["wall"] for each in rounds)
            cached = median(each["native"]["wall"] - each["numpy"]["wall"] for each in rounds)
            row(name, f"{start:.2f}", f"{cold - start:.2f}", f"{cached:.2f}")

    def native_busy(self) -> None:
        """How many times as long a step takes beside a process that never sleeps."""
        header("Workload", "Slowdown beside a busy process")
        for name in self.names():
            with self.contestants("train", name, ["native"]) as turns:
                rounds = self.rounds(turns | {"busy": partial(beside_busy, turns["native"])})
            row(name, Speedups().add(rounds, "busy", "seconds"))


def beside_busy(turn: Turn) -> dict:
    line = [sys.executable, "-uc", "print()\nwhile True: pass"]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            return turn()
        finally:
            process.kill()


class Speedups:
    """The peers' times over the native back end's."""

    def __init__(self) -> None:
        self._medians: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, rounds: Sequence[dict[str, dict]], peer: str, figure: str) -> str:
        """Return the table's cell: the median of the rounds, and their range."""
        ratios = [each[peer][figure] / each["native"][figure] for each in rounds]
        self._medians[figure][peer].append(median(ratios))
        return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"

    def means(self, figure: str = "seconds") -> list[str]:
        return [f"{geometric_mean(each):.2f}" for each in self._medians[figure].values()]
