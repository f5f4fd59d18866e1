"""From files, arrays and generators to batches, and what was learned from them on the way.

Importing a source's module registers it.
"""

from nntrain.data import digits, idx, numpy_files, pictures, records, sound  # noqa: F401
from nntrain.data.dataset import Dataset, prepare
from nntrain.data.feed import Batch, Feed
from nntrain.data.ports import Port, Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.source import Source, sources
from nntrain.data.tables import source as _tables  # noqa: F401

__all__ = [
    "Batch",
    "Dataset",
    "Feed",
    "Port",
    "Preprocessing",
    "Signature",
    "Source",
    "prepare",
    "sources",
]
