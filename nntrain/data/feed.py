"""A set that is ready for a model: it fills the model's buffers, one batch after another."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from nntrain.data.augment import Augmentation
from nntrain.data.ports import Array, Rows, Signature
from nntrain.data.prefetch import prefetch, read_while_fast
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import Samples, Selection, checksum
from nntrain.data.sampling import positions
from nntrain.data.scaling import Scaling, write_scaled
from nntrain.errors import DataError, Origin, located


class Batch(NamedTuple):
    """What one process holds of a batch."""

    count: int  # type: ignore[assignment]
    """How many leading rows of the buffers were filled."""
    total: int
    """The size of the whole batch, over all ranks."""
    offset: int
    """Where this rank's share starts in the whole batch."""
    rows: Array
    """The samples' numbers in their source."""


class Feed:
    """The batches of one set."""

    count: int | None = None
    """How many samples an epoch has. A generator does not say."""
    varies: bool = False
    """Whether a sample's inputs can differ between epochs."""

    def __init__(self, signature: Signature, learned: Preprocessing, origin: Origin) -> None:
        self.signature, self.learned, self.origin = signature, learned, origin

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
        """Fill the leading rows of the buffers, whose length is the size of a whole batch."""
        raise NotImplementedError

    def fingerprint(self) -> dict[str, str]:
        """A few facts that change when the data does."""
        raise NotImplementedError

    def verify(self) -> None:
        """Raise the faults that only reading every sample shows. A generator is left alone."""

    def describe(self, row: int) -> str:
        """A sample's file name, or its number."""
        return str(row)

    def captions(self, rows: Array) -> tuple[list[str], list[list[str]]]:
        """What to write beside predictions: a header, and cells for each row."""
        return ["sample"], [[self.describe(row)] for row in rows]

    def _scalings(self, labels: Sequence[Array]) -> list[Scaling | None]:
        codings = [self.learned.input_coding(i) for i in range(len(self.signature.inputs))]
        codings += map(self.learned.label_coding, range(len(labels)))
        return [coding.scaling for coding in codings]


def share_of(rows: Array, rank: int, ranks: int) -> Batch:
    total = len(rows)
    start, stop = -(-total * rank // ranks), -(-total * (rank + 1) // ranks)
    return Batch(stop - start, total, start, rows[start:stop])


def no_full_batch(count: int, size: int) -> DataError:
    return DataError(
        f"drop_last leaves nothing of {count} samples in batches of {size}; "
        "lower batch_size, or set drop_last = false"
    )


@dataclass(frozen=True)
class Randomness:
    """How the epochs of a training set differ."""

    seed: int = 0
    shuffle: bool = False
    augmentation: Augmentation | None = None


class SampleFeed(Feed):
    """Some rows of samples that can be read in any order."""

    def __init__(
        self,
        samples: Samples,
        rows: Selection,
        arrays: Sequence[Rows],
        signature: Signature,
        learned: Preprocessing,
        origin: Origin,
        randomness: Randomness,
        depth: int,
    ) -> None:
        super().__init__(signature, learned, origin)
        self._samples, self._rows, self._arrays = samples, rows, arrays
        self._randomness, self._depth = randomness, depth
        self.count, self.varies = len(rows), bool(randomness.augmentation)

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
        buffers, scalings = [*inputs, *labels], self._scalings(labels)
        order = self.order(len(buffers[0]), epoch, skip, drop_last)
        batches = (share_of(rows, rank, ranks) for rows in order)
        read = partial(self._read, len(buffers), epoch)

        def deliver(batch: Batch, arrays: Sequence[Array]) -> None:
            for array, scaling, buffer in zip(arrays, scalings, buffers):
                write_scaled(array, scaling, buffer[: batch.count])

        with located(self.origin), self._samples.direct_reader(buffers) as fill:
            if fill and not (self.varies or any(scalings)):
                yield from read_while_fast(batches, lambda batch: fill(batch.rows))
            else:
                yield from read_while_fast(batches, lambda batch: deliver(batch, read(batch)))
            for batch, arrays in prefetch(batches, read, self._depth):
                deliver(batch, arrays)
                yield batch

    def _read(self, count: int, epoch: int, batch: Batch) -> list[Array]:
        """The unscaled values of the first `count` inputs and labels."""
        if not batch.count:
            return []
        arrays = [array[batch.rows] for array in self._arrays[:count]]
        if augmentation := self._randomness.augmentation:
            pictures = arrays[0].reshape(-1, *self.signature.inputs[0].shape)
            arrays[0] = augmentation.apply(pictures, batch.rows, self._randomness.seed, epoch)
        return arrays

    def order(self, size: int, epoch: int, skip: int, drop_last: bool) -> Iterator[Array]:
        """The rows of each whole batch of an epoch. Nothing is read."""
        rows, key = self._rows, (self._randomness.seed, epoch) if self._randomness.shuffle else None
        if drop_last and len(rows) < size:
            raise no_full_batch(len(rows), size)
        for places in positions(len(rows), size, skip, key):
            if len(places) == size or not drop_last:
                yield places + rows.start if isinstance(rows, range) else rows[places]

    def fingerprint(self) -> dict[str, str]:
        return {"samples": str(self.count), "content": self._checksum}

    @cached_property
    def _checksum(self) -> str:
        count = len(self.signature.inputs)
        with located(self.origin):
            parts = [
                self._samples.input_checksum(each, self._rows) for each in self._arrays[:count]
            ]
            parts += [checksum(each, self._rows) for each in self._arrays[count:]]
        return f"{zlib.crc32(repr(parts).encode()):08x}"

    def verify(self) -> None:
        with located(self.origin):
            self._samples.verify(self._arrays, self._rows)

    def describe(self, row: int) -> str:
        return self._samples.describe(row)

    def captions(self, rows: Array) -> tuple[list[str], list[list[str]]]:
        return self._samples.captions(rows)
