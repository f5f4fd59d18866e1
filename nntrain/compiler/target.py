"""What a program is compiled for. Choices follow from this and from shapes, never from timing."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

from nntrain.ops.precision import Half


@functools.cache
def cache_size() -> int:
    """The bytes of one core's second-level cache; 1 MiB where the system does not tell."""
    try:
        text = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(text.strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return 1 << 20


@dataclass(frozen=True)
class Target:
    batch: int
    """The most samples in one run."""
    threads: int = 1
    """A ceiling: work in short calls gets fewer workers."""
    cache: int = field(default_factory=cache_size)
    max_tile: int | None = None
    budget: int | None = None
    """The most bytes for the arena."""
    saved_dtype: Half | None = None
    """The type in which values are saved for the backward pass, if not their own."""
    keep_normalization: bool = True
    """Batch statistics are saved in full precision all the same."""
    eager: bool = False
    """Use every thread and every fast path that applies, whether it pays or not. For tests."""
    plain: bool = False
    """Decompose every op to the primitives, and optimize nothing: the tests' reference."""
