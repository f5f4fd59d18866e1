"""Time nntrain beside its peers, for the tables of docs/internals/performance.md.

Every contestant has a process of its own. They take turns, and a ratio is the median of those of
the turns, because a shared machine's speed swings from minute to minute. It needs Linux, for the
peak resident size, and an otherwise idle machine. JAX comes with the extra `benchmark`.
"""

import argparse
import compileall
import os
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import extras
import workloads
from bench import ROOT, Bench, header, row
from native import PEERS, NativeParts

MB = 2**20


class NumpyParts(Bench):
    def step_ms(self, name: str, results: tuple[dict, ...]) -> list[float]:
        """The time of a step in each run, in the faster of the two epochs after the first."""
        return [1000 * min(result["seconds"][1:]) / self.sizes[name].steps for result in results]

    def steps(self, names: list[str]) -> None:
        header(
            "Workload",
            "nntrain ms",
            "PyTorch ms",
            "Speed-up (range)",
            "nntrain MB",
            "PyTorch MB",
            "Memory ratio",
        )
        speedups = []
        for name in names:
            results = self.turns(("train", self.ini(name)), ("torch_train", name, self.folder))
            ours, theirs = (self.step_ms(name, each) for each in results)
            ratios = [b / a for a, b in zip(ours, theirs)]
            speedups.append(median(ratios))
            small, large = (median(r["peak_kib"] for r in each) / 1024 for each in results)
            spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            row(
                name,
                f"{median(ours):.4g}",
                f"{median(theirs):.4g}",
                spread,
                f"{small:.0f}",
                f"{large:.0f}",
                f"{small / large:.2f}",
            )
        print(f"\nGeometric mean of the speed-ups: {geometric_mean(speedups or [1]):.2f}")

    def training(self) -> None:
        self.steps(self.chosen(workloads.WORKLOADS))

    def others(self) -> None:
        self.steps(self.chosen(extras.EXTRAS))

    def anatomy(self) -> None:
        header(
            "Workload",
            "Share of peak",
            "Products",
            "Other calls",
            "Waiting",
            "Stated MB",
            "Growth MB",
            "Arena over live bytes",
        )
        peaks = []
        for name in self.chosen(self.sizes):
            peaks.append(self.probe("peak")["flops"])
            run, inside = (self.probe(probe, self.ini(name)) for probe in ("train", "anatomy"))
            (ms,), (products, others) = self.step_ms(name, (run,)), inside["shares"]
            shares = (
                inside["flops"] * 1000 / ms / peaks[-1],
                products,
                others,
                max(0, 1 - products - others),
            )
            growth, slack = (
                (run["peak_kib"] - run["before_kib"]) / 1024,
                inside["arena"] / inside["live"],
            )
            row(
                name,
                *(f"{x:.0%}" for x in shares),
                f"{inside['total'] / MB:.1f}",
                f"{growth:.1f}",
                f"{slack:.3f}",
            )
        print(
            f"\nPeak of matrix products: {min(peaks) / 1e9:.0f} to {max(peaks) / 1e9:.0f} GFLOP/s"
        )

    def budget(self) -> None:
        ini, limit = self.ini("resnet18"), "Model.memory_budget=256MB"
        results = self.turns(("train", ini), ("train", ini, "--set", limit))
        free, tight = (self.step_ms("resnet18", each) for each in results)
        total, peak = (
            self.probe("anatomy", ini, limit)["total"] / MB,
            results[1][0]["peak_kib"] / 1024,
        )
        slowdown = median(b / a for a, b in zip(free, tight))
        print(f"\nresnet18 at 256MB: {total:.0f} MB planned, {peak:.0f} MB resident, ", end="")
        print(f"{slowdown:.2f} times the step")

    def predict(self) -> None:
        header("Model", "Batch", "nntrain ms", "PyTorch ms", "ONNX Runtime ms")
        for name in self.chosen(["mlp_wide", "convnet", "resnet18", "mobile"]):
            for batch in (1, 64):
                ours, peers = self.turns(
                    ("predict", self.ini(name), batch), ("peers_predict", name, batch)
                )
                columns = (ours, "seconds"), (peers, "torch"), (peers, "onnxruntime")
                row(
                    name,
                    batch,
                    *(f"{1000 * median(r[key] for r in each):.3g}" for each, key in columns),
                )

    def start(self) -> None:
        ours, theirs = self.turns(("first_step", self.ini("mlp_small")), ("import_torch",))
        ratio = median(a["wall"] / b["wall"] for a, b in zip(ours, theirs))
        seconds = median(result["wall"] for result in ours)
        print(f"\nFirst step after {seconds:.2f} s: {ratio:.2f} of PyTorch's import")

    def long(self) -> None:
        ratio = self.probe("long_run", self.options.fashion)["ratio"]
        print(f"\nStep 10,000 takes {ratio:.2f} times as long as step 100")

    def compiling(self) -> None:
        header("Layers", "Seconds", "Milliseconds a layer")
        for layers in (1000, 3000, 10_000):
            seconds = self.probe("compile_time", layers)["seconds"]
            row(f"{layers:,}", f"{seconds:.2f}", f"{1000 * seconds / layers:.2f}")


GROUPS = {
    "numpy": ["training", "others", "anatomy", "budget", "predict", "start", "long", "compiling"],
    "native": ["native_training", "native_predict", "native_start", "native_busy"],
}
PARTS = dict.fromkeys(GROUPS["numpy"], NumpyParts) | dict.fromkeys(GROUPS["native"], NativeParts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, *GROUPS], default=GROUPS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="of the native back end")
    parser.add_argument("--folder", type=Path, help="keeps data and compiled code between runs")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    options = parser.parse_args()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), "a CPU"
    )
    print(f"{len(os.sched_getaffinity(0))} cores of {cpu}")
    compileall.compile_dir(ROOT / "nntrain", quiet=1)  # As installing it would.
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.folder or Path(temporary)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        for part in (part for name in options.parts for part in GROUPS.get(name, [name])):
            getattr(PARTS[part](options, folder), part)()


if __name__ == "__main__":
    main()
