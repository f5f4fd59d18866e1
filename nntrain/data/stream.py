"""Samples from a generator, which gives them once an epoch and in its own order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nntrain.data.feed import Batch, Feed, no_full_batch, share_of
from nntrain.data.ports import Array, Signature
from nntrain.data.preprocessing import Coding, Preprocessing, raw_inputs
from nntrain.data.scaling import write_scaled
from nntrain.errors import DataError, Origin, located


class Stream:
    """A function that yields `(x, y)`, for one sample or for any number at a time."""

    def __init__(self, start: Callable[[], Any], classes: tuple[str, ...]) -> None:
        self._start, self._classes = start, classes

    def fit(self) -> Preprocessing:
        return Preprocessing((), (Coding(classes=self._classes or None),))

    def blocks(self, signature: Signature, learned: Preprocessing) -> Iterator[list[Array]]:
        """For each item, its raw inputs and then its raw, dense labels."""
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
            raise DataError("the generator gave no samples; it must start anew at each call")


class StreamFeed(Feed):
    varies = True

    def __init__(
        self, stream: Stream, signature: Signature, learned: Preprocessing, origin: Origin
    ) -> None:
        super().__init__(signature, learned, origin)
        self.stream = stream

    def batches(
        self,
        inputs: Sequence[Array],
        labels: Sequence[Array],
        *,
        epoch: int = 0,
        skip: int = 0,
        drop_last: bool = False,
        rank: int = 0,
        ranks: int = 1,
    ) -> Iterator[Batch]:
        buffers, size = [*inputs, *labels], len(inputs[0])
        with located(self.origin):
            for number, total in enumerate(self._fill(buffers, self._scalings(labels))):
                if drop_last and total < size and not number:
                    raise no_full_batch(total, size)
                if number >= skip and (total == size or not drop_last):
                    batch = share_of(np.arange(total) + number * size, rank, ranks)
                    for buffer in buffers if batch.offset else ():
                        buffer[: batch.count] = buffer[batch.offset : batch.offset + batch.count]
                    yield batch

    def _fill(self, buffers: Sequence[Array], scalings: Sequence[Any]) -> Iterator[int]:
        """Cut and join the items into whole batches, and yield the size of each."""
        size, filled = len(buffers[0]), 0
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
