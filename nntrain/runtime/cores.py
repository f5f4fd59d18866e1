"""How many threads a model may use unless it is told."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The least of the cores this process may run on, its container's limit and OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits = [cores, int(asked) if asked.isdecimal() else 0, *_quotas(root)]
    return min((limit for limit in limits if limit), default=1)


def control_groups(root: Path = Path("/")) -> list[Path]:
    """The folders of the version 2 control groups that hold this process, innermost first."""
    lines = _words(root / "proc/self/cgroup")
    own = Path(next((line[4:] for line in lines if line.startswith("0::/")), ""))
    return [root / "sys/fs/cgroup" / group for group in (own, *own.parents)]


def _quotas(root: Path) -> Iterator[int]:
    old = root / "sys/fs/cgroup/cpu"
    pairs = [_words(group / "cpu.max") for group in control_groups(root)]
    for words in (*pairs, _words(old / "cpu.cfs_quota_us") + _words(old / "cpu.cfs_period_us")):
        if len(words) == 2 and words[0].isdecimal():
            yield math.ceil(int(words[0]) / int(words[1]))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
