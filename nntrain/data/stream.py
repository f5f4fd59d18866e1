"""Samples from a generator, which gives them once an epoch and in its own order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nntrain.data.feed import Batch, Feed, Share, no_full_batch
from nntrain.data.ports import Array, Signature
from nntrain.data.preprocessing import Coding, Preprocessing, raw_inputs
from nntrain.data.scaling import write_scaled
from nntrain.errors import DataError


class Stream:
    """A function that yields `(x, y)`, for one sample or for any number at a time."""

    def __init__(self, start: Callable[[], Any], classes: tuple[str, ...]) -> None:
        self._start, self._classes = start, classes

    def fit(self) -> Preprocessing:
        return Preprocessing((), (Coding(classes=self._classes or None),))

    def blocks(self, signature: Signature, learned: Preprocessing) -> Iterator[list[Array]]:
        """Yield each item's unscaled inputs, followed by its unscaled, dense labels."""
        items = self._start()
        if not isinstance(items, Iterable) or isinstance(items, Mapping):
            raise DataError(f"the data's function must yield (x, y), but returned {items!r:.60}")
        empty = True
        for number, item in enumerate(items):
            try:
                if not (isinstance(item, tuple | list) and len(item) == 2):
                    raise DataError(f"expected (x, y), got {item!r:.60}")
                inputs = raw_inputs(item[0], signature)
                labels = learned.raw_labels(item[1], signature, len(inputs[0]))
            except DataError as error:
                raise DataError(f"item {number} of the generator: {error.message}") from None
            if len(inputs[0]):
                empty = False
                yield [*inputs, *labels]
        if empty:
            raise DataError("the generator gave no samples; it must start again at each call")


@dataclass(eq=False, repr=False)
class StreamFeed(Feed):
    stream: Stream

    def _batches(
        self, buffers: Sequence[Array], epoch: int, skip: int, drop_last: bool, share: Share
    ) -> Iterator[Batch]:
        size = len(buffers[0])
        for number, total in enumerate(self._fill(buffers)):
            if drop_last and total < size and not number:
                raise no_full_batch(total, size)
            if number >= skip and (total == size or not drop_last):
                batch = share(np.arange(total) + number * size)
                for buffer in buffers if batch.offset else ():
                    buffer[: batch.count] = buffer[batch.offset : batch.offset + batch.count]
                yield batch

    def _fill(self, buffers: Sequence[Array]) -> Iterator[int]:
        """Regroup the generator's items into batches in `buffers`, and yield the size of each."""
        size, filled, scalings = len(buffers[0]), 0, self._scalings()
        for block in self.stream.blocks(self.signature, self.learned):
            while taken := min(size - filled, len(block[0])):
                for array, scaling, buffer in zip(block, scalings, buffers):
                    write_scaled(array[:taken], scaling, buffer[filled : filled + taken])
                block, filled = [array[taken:] for array in block], (filled + taken) % size
                if not filled:
                    yield size
        if filled:
            yield filled

    def fingerprint(self) -> dict[str, str]:
        return {"samples": "from a generator"}
