"""The memory that a model needs, held against what there is."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from nntrain.errors import ConfigError
from nntrain.graph.spec import show
from nntrain.network import Network
from nntrain.runtime.cores import control_groups

_NOUNS = {"optimizer": "optimizer state", "arena": "activations"}


def size_text(size: float, *, round_up: bool = False) -> str:
    """Bytes, in the units of `memory_budget`: an MB is 2²⁰."""
    if size < 1024:
        return f"{size:.0f} B"
    power = min(4, int(math.log2(size)) // 10)
    size /= 1024**power
    return f"{math.ceil(size * 10) / 10 if round_up else size:,.1f} {'KMGT'[power - 1]}B"


def usable_memory(root: Path = Path("/")) -> int | None:
    """The least of the machine's memory, its container's and this process's limits, if known."""
    return min(_ceilings(root), default=None)


def _ceilings(root: Path) -> Iterator[int]:
    with suppress(AttributeError, ValueError):  # Windows has no sysconf, and no `resource`.
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(ImportError):
        import resource

        limits = (
            resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
        )
        yield from (limit for limit in limits if limit != resource.RLIM_INFINITY)
    files = [group / "memory.max" for group in control_groups(root)]
    for file in (*files, root / "sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # Without a limit, it says `max`.
            yield int(file.read_text())


def check_room(network: Network, parts: Mapping[str, int]) -> None:
    """Refuse a need that this process could never meet."""
    if (room := usable_memory()) is not None and sum(parts.values()) > room:
        raise ConfigError(
            f"the model needs {_need(parts)}, but this process can have {size_text(room)}; "
            f"{_remedy(network, parts)}",
            network.description.model.origin,
        )


def over_budget(network: Network, parts: Mapping[str, int], searched: bool) -> ConfigError:
    """`parts` has the smallest arena that the compiler found, with or without a search."""
    doubt = "" if searched else " by a quick plan (a closer budget may find a smaller one)"
    return ConfigError(
        f"the model needs at least {_need(parts)}{doubt}, but memory_budget is "
        f"{network.settings.memory_budget}; raise it, or {_remedy(network, parts)}",
        network.description.model.origin_of("memory_budget"),
    )


def _need(parts: Mapping[str, int]) -> str:
    listed = (f"{_NOUNS.get(part, part)} {size_text(size)}" for part, size in parts.items() if size)
    # It is rounded up, so that a budget of that size is enough.
    return f"{size_text(sum(parts.values()), round_up=True)} ({', '.join(listed)})"


def _remedy(network: Network, parts: Mapping[str, int]) -> str:
    trace, batch = network.trace, network.settings.batch_size
    if 2 * parts.get("arena", 0) > sum(parts.values()) or not trace.weights:
        if batch > 1:
            return f"lower batch_size from {batch:,} (virtual_batch makes up for it in training)"
        name, (y, *_) = max(trace.values.items(), key=lambda item: item[1][0].spec.size)
        return f"shrink the largest output, that of {name!r} ({show(y.shape)})"
    name, weight = max(trace.weights.items(), key=lambda item: item[1].value.spec.size)
    others = ", freeze layers with 'trainable = false', or use sgd" * bool(parts.get("optimizer"))
    return f"shrink the largest weight, {name} ({show(weight.value.shape)}){others}"
