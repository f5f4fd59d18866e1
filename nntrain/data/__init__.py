"""From files, arrays and generators to batches, and what was learned from them on the way."""

from nntrain.data.dataset import Dataset, prepare
from nntrain.data.feed import Batch, Feed
from nntrain.data.ports import Port, Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.source import Source, sources
