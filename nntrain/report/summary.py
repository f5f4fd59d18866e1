"""What a model is, and what it needs: as a whole, layer by layer, and weight by weight."""

import bisect
import itertools
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nntrain.config import Section, properties_of, to_text
from nntrain.errors import ConfigError, Error, suggest
from nntrain.graph import Array
from nntrain.graph.spec import show
from nntrain.layers import layers
from nntrain.network import Description, Network
from nntrain.report.layers import layer_stats
from nntrain.report.tables import Block, Table, as_html, as_text, count_text
from nntrain.training import Engine
from nntrain.training.footprint import size_text

LEVELS = ("block", "model", "layer", "tensor")

Stats = dict[str, Any]

_SUMS = ("parameters", "trained", "frozen", "operations", "weight_bytes", "output_bytes")
_STATISTICS = ("mean", "deviation", "minimum", "maximum", "zeros")


class Summary(NamedTuple):
    stats: Stats
    """What `summary --json` prints. What is not known yet is None."""
    level: str
    problem: Error | None = None
    """Why the statistics are not complete."""

    def text(self) -> str:
        return as_text([*self.blocks(), *self._caveat()])

    def html(self) -> str:
        return as_html([*self.blocks(), *self._caveat()])

    def blocks(self) -> Iterator[Block]:
        """Every level starts with the table of layers, and ends with the totals."""
        yield _layer_table(self.stats)
        if self.level == "layer":
            yield _property_table(self.stats)
        if self.level == "tensor":
            yield from _weight_blocks(self.stats)
        if not self.problem:
            yield _totals(self.stats)

    def _caveat(self) -> list[Block]:
        return [f"The rest cannot be told yet:\n{self.problem}"] if self.problem else []


def summarize(
    engine: Engine,
    level: str,
    memory: Mapping[str, int],
    weights: Mapping[str, Array] | None = None,
) -> Summary:
    """`weights` replace the engine's. Only the level `tensor` reads them."""
    network = engine.network
    rows = layer_stats(network)
    if level == "tensor" and weights is None:
        weights = engine.weights
    _add_details(rows, level, network.description, network, weights or {})
    stats = {
        **{key: sum(row[key] for row in rows) for key in _SUMS[:4]},
        "batch_size": network.settings.batch_size,
        "training": engine.trains,
        "layers": rows,
        "memory": {"total": sum(memory.values()), **memory},
    }
    return Summary(stats, level)


def outline(description: Description, level: str, problem: Error) -> Summary:
    """Summarize a model that does not compile, with sizes for the layers before the fault."""
    model = description.model.without("loss", "input_layers", "label_layers")

    def first(count: int) -> Network | None:
        try:
            with warnings.catch_warnings(action="ignore"):  # They would be about the cut-off model.
                return Network(Description(model, description.layers[:count]))
        except Error:
            return None

    counts = range(1, len(description.layers) + 1)
    network = first(bisect.bisect_left(counts, True, key=lambda count: not first(count)))
    known = {row["name"]: row for row in layer_stats(network)} if network else {}
    unknown = dict.fromkeys(("inputs", "shape", *_SUMS))
    rows = [
        known.get(section.name) or {"name": section.name, "type": section.get("type"), **unknown}
        for section in description.layers
    ]
    _add_details(rows, level, description, network, {})
    return Summary({**dict.fromkeys(_SUMS[:4]), "layers": rows, "memory": None}, level, problem)


def _add_details(
    rows: list[Stats],
    level: str,
    description: Description,
    network: Network | None,
    weights: Mapping[str, Array],
) -> None:
    if not isinstance(level, str) or level not in LEVELS:
        raise ConfigError(f"there is no level {level!r}; {suggest(str(level), LEVELS)}")
    named = {row["name"]: row for row in rows}
    if level == "block":
        rows[:] = _folded(rows)
    if level == "layer":
        for section in description.layers:
            named[section.name]["properties"] = _properties(section)
    if level == "tensor":
        for row in rows:
            row["weights"] = []
        for name, info in network.trace.weights.items() if network else ():
            tensor = {
                "name": name,
                "shape": show(info.value.shape),
                "bytes": info.value.spec.nbytes,
                "trained": info.trained,
                "initializer": to_text(info.initializer),
                "statistics": _statistics(np.asarray(weights[name])) if name in weights else None,
            }
            named[info.layer]["weights"].append(tensor)


def _folded(rows: list[Stats]) -> list[Stats]:
    """Merge each block's layers, `NAME.*`, into the row of its output, `NAME`."""
    ends = {row["name"] for row in rows if row["type"].lower() == "identity"}
    groups: dict[str, list[Stats]] = {}
    for row in rows:
        prefixes = itertools.accumulate(row["name"].split("."), "{}.{}".format)
        groups.setdefault(next((x for x in prefixes if x in ends), row["name"]), []).append(row)
    folded = {row["name"]: row for row in rows if row["name"] in groups}
    for name, group in groups.items():
        if len(group) > 1 and all(row["trained"] is not None for row in group):
            own = {row["name"] for row in group}
            read = (x for row in group for x in row["inputs"] if x.partition("(")[0] not in own)
            folded[name] = folded[name] | {
                **{key: sum(row[key] for row in group) for key in _SUMS},
                "type": f"block of {len(group) - 1} layers",
                "inputs": list(dict.fromkeys(read)),
            }
    return list(folded.values())


def _properties(section: Section) -> dict[str, dict[str, str | None]]:
    """Return each value as it was typed, with its origin, and then the defaults."""
    found: dict[str, dict[str, str | None]] = {
        key: {
            "value": entry.value,
            "origin": str(replace(entry.origin, section=None)).removesuffix(":") or "Python",
        }
        for key, entry in section.entries.items()
    }
    cls: type | None = layers.get(section.get("type").lower())
    for key, known in properties_of(cls).items() if cls else ():
        unset = known.required or known.default in (None, ())
        found.setdefault(key, {"value": None if unset else to_text(known.default), "origin": None})
    return found


def _statistics(array: Array) -> dict[str, float | None]:
    with np.errstate(all="ignore"):
        mean, zeros = array.mean(dtype=np.float64), 1 - np.count_nonzero(array) / array.size
        values = (mean, array.std(dtype=np.float64), array.min(), array.max(), zeros)
    return {key: float(x) if np.isfinite(x) else None for key, x in zip(_STATISTICS, values)}


def _layer_table(stats: Stats) -> Table:
    def cells(row: Stats) -> list[str]:
        if row["trained"] is None:
            return ["?"] * 5
        return [
            *(f"{row[key]:,}" if row[key] else "-" for key in ("trained", "frozen")),
            count_text(row["operations"]) if row["operations"] else "-",
            *(size_text(row[key]) if row[key] else "-" for key in _SUMS[4:]),
        ]

    rows = stats["layers"]
    lines = [[row["name"], row["type"], row["shape"] or "?", *cells(row)] for row in rows]
    header = ["layer", "type", "output", "trained", "frozen", "FLOPs", "state", "outputs"]
    totals = []
    if stats["memory"]:
        totals = [["total", "", "", *cells({key: sum(row[key] for row in rows) for key in _SUMS})]]
    before = [[], *([row["name"]] for row in rows)]
    if any(row["inputs"] and row["inputs"] != plain for row, plain in zip(rows, before)):
        for line, row in zip([header, *lines, *totals], [{"inputs": ["reads"]}, *rows, {}]):
            line.append(", ".join(row.get("inputs") or ()))
    return Table(header, lines, range(3, 8), totals)


def _property_table(stats: Stats) -> Table:
    lines = [
        ["" if index else row["name"], key, entry["value"] or "-", entry["origin"] or "default"]
        for row in stats["layers"]
        for index, (key, entry) in enumerate(row["properties"].items())
    ]
    return Table(["layer", "property", "value", "set by"], lines)


def _weight_blocks(stats: Stats) -> Iterator[Block]:
    def statistics(values: Stats | None) -> list[str]:
        if values is None:
            return ["-"] * len(_STATISTICS)
        return [
            "not finite" if x is None else f"{x:.0%}" if key == "zeros" else f"{x:.3g}"
            for key, x in values.items()
        ]

    tensors = [tensor for row in stats["layers"] for tensor in row["weights"]]
    lines = [
        [
            *(tensor[key] for key in ("name", "shape", "initializer")),
            "yes" if tensor["trained"] else "no",
            f"{tensor['bytes']:,}",
            *statistics(tensor["statistics"]),
        ]
        for tensor in tensors
    ]
    header = ["weight", "shape", "initializer", "trained", "bytes", *_STATISTICS]
    yield Table(header, lines, range(4, len(header)))
    if not all(tensor["statistics"] for tensor in tensors):
        yield "Statistics need values: name a run's folder or a model file, or load weights."


def _totals(stats: Stats) -> str:
    memory = dict(stats["memory"])
    total, task = size_text(memory.pop("total")), "train" if stats["training"] else "predict"
    parts = ", ".join(f"{name} {size_text(size)}" for name, size in memory.items() if size)
    return (
        f"{stats['parameters']:,} parameters; "
        f"{count_text(stats['operations'])} FLOPs to predict one sample\n"
        f"{total} to {task} in batches of {stats['batch_size']:,}: {parts}"
    )
