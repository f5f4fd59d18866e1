"""Where the time of a step goes. It runs the calls that training runs, on the same workers."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from nntrain.data import Batch
from nntrain.graph import Site
from nntrain.report.layers import layer_stats
from nntrain.report.tables import Block, Table, count_text
from nntrain.training import Engine, Mode, Stepper
from nntrain.training.footprint import size_text
from nntrain.training.runner import Runner

Times = defaultdict[Site, float]

_UPDATE, _WHOLE = Site("[update]"), Site("[step]")  # No layer can have such a name.
_LEAST_STEPS = 3


def profile(engine: Engine, mode: Mode, seconds: float) -> dict[str, Any]:
    """The timings of `profile --json`: medians over the steps that fit into `seconds`."""
    runner, size = engine.runner(mode), engine.target.batch
    executable, updater = runner.executable, Stepper(engine).update
    phases = executable.program.phases
    update = partial(updater.apply, 0, 0.0) if mode is Mode.TRAIN else None
    with engine.running():
        _make_up_samples(engine, runner)
        runner.run(Batch(size, size, 0, np.arange(size)), grad_scale=1 / size)
        step = partial(_step, executable.loaded.timed(range(len(phases)), size), update)
        step()  # Pages are touched, and caches filled.
        steps, end = list[Times](), perf_counter() + seconds
        while len(steps) < _LEAST_STEPS or perf_counter() < end:
            steps.append(step())

    def median(site: Site) -> float:
        return statistics.median(times[site] for times in steps)

    in_numpy = {site.layer for site in executable.loaded.fallbacks}
    return {
        "backend": engine.network.settings.backend,
        "training": mode is Mode.TRAIN,
        "batch_size": size,
        "threads": max((phase.workers for phase in phases), default=1),
        "steps": len(steps),
        "step_seconds": median(_WHOLE),
        "update_seconds": median(_UPDATE),
        "update_falls_back": updater.falls_back,
        "layers": [
            row
            | {"forward_seconds": median(Site(row["name"]))}
            | {"backward_seconds": median(Site(row["name"], backward=True))}
            | {"falls_back": row["name"] in in_numpy}
            for row in layer_stats(engine.network)
        ],
    }


def _make_up_samples(engine: Engine, runner: Runner) -> None:
    """Time does not depend on the values, as long as they are ordinary ones."""
    rng = np.random.default_rng(0)
    for port, buffer in zip(engine.network.signature.inputs, runner.inputs):
        indices = rng.integers(port.index_count or 1, size=buffer.shape)
        buffer[...] = indices if port.categorical else rng.random(buffer.shape)
    for buffer in runner.labels:
        buffer[...] = rng.random(buffer.shape) / buffer.shape[-1]


def _step(
    program: Callable[[], Mapping[Site, float]], update: Callable[[], object] | None
) -> Times:
    start = perf_counter()
    times = defaultdict(float, program())
    if update:
        middle = perf_counter()
        update()
        times[_UPDATE] = perf_counter() - middle
    times[_WHOLE] = perf_counter() - start
    return times


def profile_blocks(timings: dict[str, Any]) -> list[Block]:
    whole, size, rows = timings["step_seconds"], timings["batch_size"], timings["layers"]

    def milliseconds(seconds: float) -> str:
        return f"{seconds * 1e3:.3f}" if seconds else "-"

    def costs(row: dict[str, Any]) -> list[str]:
        forward, backward, flops = (row[key] for key in summed[:3])
        return [
            *map(milliseconds, (forward, backward, forward + backward)),
            f"{(forward + backward) / whole:.1%}",
            count_text(flops) if flops else "-",
            f"{flops * size / forward / 1e9:.1f}" if flops and forward else "-",
            *(size_text(row[key]) if row[key] else "-" for key in summed[3:]),
        ]

    def other(name: str, seconds: float) -> list[str]:
        return [name, *[""] * 3, milliseconds(seconds), f"{seconds / whole:.1%}", *[""] * 4]

    summed = ("forward_seconds", "backward_seconds", "operations", "weight_bytes", "output_bytes")
    total = {key: sum(row[key] for row in rows) for key in summed}
    rest = whole - timings["update_seconds"] - sum(total[key] for key in summed[:2])
    header = ["layer", "type", "forward", "backward", "ms", "share", "FLOPs", "GFLOP/s"]
    table = Table(
        [*header, "state", "outputs"],
        [[row["name"], row["type"], *costs(row)] for row in rows],
        range(2, 10),
        [
            ["all layers", "", *costs(total)],
            *[other("optimizer", timings["update_seconds"])] * timings["training"],
            other("waiting", max(rest, 0)),
        ],
    )
    in_numpy = [row["name"] for row in rows if row["falls_back"]]
    in_numpy += ["the optimizer"] * timings["update_falls_back"]
    return [
        table,
        *[f"For lack of a C form, NumPy ran parts of: {', '.join(in_numpy)}"] * bool(in_numpy),
        f"{whole * 1e3:,.3f} ms to {'train on' if timings['training'] else 'predict'} a batch of "
        f"{size:,}, or {size / whole:,.0f} samples a second, on {timings['threads']} thread(s); "
        f"medians of {timings['steps']:,} steps",
    ]
