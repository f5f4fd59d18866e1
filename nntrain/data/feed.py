"""A feed is a data set prepared for one model. It fills the model's buffers batch by batch."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

from nntrain.data.augment import Augmentation, Random
from nntrain.data.ports import Array, Rows, Signature, as_array
from nntrain.data.prefetch import prefetch, read_while_fast
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import Samples, Selection, checksum
from nntrain.data.sampling import ClassSampler, positions
from nntrain.data.scaling import Scaling, write_scaled
from nntrain.errors import DataError, Origin, located


class Batch(NamedTuple):
    """One rank's share of a batch."""

    count: int  # type: ignore[assignment]
    """How many leading rows of the buffers were filled."""
    total: int
    """The size of the whole batch, over all ranks."""
    offset: int
    """Where this rank's share starts in the whole batch."""
    rows: Array
    """The samples' numbers in their source."""


Share = Callable[[Array], Batch]
"""Takes the rows of a whole batch, and gives this rank's share of them."""


@dataclass(eq=False, repr=False)
class Feed:
    """The batches of one data set."""

    signature: Signature
    learned: Preprocessing
    origin: Origin
    count: int | None = field(default=None, init=False)
    """The number of samples in an epoch. It is unknown for a generator."""
    varies: bool = field(default=True, init=False)
    """Whether a sample's inputs can differ between epochs."""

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
        share = partial(share_of, rank=rank, ranks=ranks)
        with located(self.origin):
            yield from self._batches([*inputs, *labels], epoch, skip, drop_last, share)

    def _batches(
        self, buffers: Sequence[Array], epoch: int, skip: int, drop_last: bool, share: Share
    ) -> Iterator[Batch]:
        raise NotImplementedError

    def fingerprint(self) -> dict[str, str]:
        """A short summary that changes when the data changes."""
        raise NotImplementedError

    def unaugmented(self) -> Self:
        """The same samples as they are, for measuring a model on them."""
        return self

    def verify(self) -> None:
        """Read every sample, and raise the errors that this finds. A generator is not read."""

    def describe(self, row: int) -> str:
        """A sample's file name, or its number."""
        return str(row)

    def captions(self, rows: Array) -> tuple[list[str], list[list[str]]]:
        """The header and the cells that identify each of `rows` in a file of predictions."""
        return ["sample"], [[self.describe(row)] for row in rows]

    def _scalings(self) -> list[Scaling | None]:
        """The scaling of each input, and then of each label."""
        inputs = map(self.learned.input_coding, range(len(self.signature.inputs)))
        labels = map(self.learned.label_coding, range(len(self.signature.labels)))
        return [coding.scaling for coding in (*inputs, *labels)]


def share_of(rows: Array, rank: int, ranks: int) -> Batch:
    total = len(rows)
    start, stop = -(-total * rank // ranks), -(-total * (rank + 1) // ranks)
    return Batch(stop - start, total, start, rows[start:stop])


def no_full_batch(count: int, size: int) -> DataError:
    return DataError(
        f"drop_last leaves nothing of {count} samples in batches of {size}; "
        "lower batch_size, or set drop_last = false"
    )


@dataclass(eq=False, repr=False)
class SampleFeed(Feed):
    """A feed of some rows of `samples`. `arrays` holds each input, and then each label."""

    samples: Samples
    arrays: Sequence[Rows]
    prefetch_depth: int
    rows: Selection
    seed: int = 0
    shuffle: bool = False
    augmentation: Augmentation | None = None
    sampler: ClassSampler | None = None

    def __post_init__(self) -> None:
        self.count, self.varies = len(self.rows), bool(self.augmentation)

    def _batches(
        self, buffers: Sequence[Array], epoch: int, skip: int, drop_last: bool, share: Share
    ) -> Iterator[Batch]:
        scalings = self._scalings()[: len(buffers)]
        batches = map(share, self.order(len(buffers[0]), epoch, skip, drop_last))
        read = partial(self._read, len(buffers), epoch)

        def deliver(batch: Batch, arrays: Sequence[Array]) -> None:
            for array, scaling, buffer in zip(arrays, scalings, buffers):
                write_scaled(array, scaling, buffer[: batch.count])

        with self.samples.direct_reader(buffers) as fill:
            if fill and not (self.varies or any(scalings)):
                yield from read_while_fast(batches, lambda batch: fill(batch.rows))
            else:
                yield from read_while_fast(batches, lambda batch: deliver(batch, read(batch)))
            for batch, arrays in prefetch(batches, read, self.prefetch_depth):
                deliver(batch, arrays)
                yield batch

    def _read(self, count: int, epoch: int, batch: Batch) -> list[Array]:
        """The unscaled values of the first `count` inputs and labels."""
        if not batch.count:
            return []
        if self.augmentation:
            random = Random(self.seed, epoch, batch.rows)
            return self.augmentation.read(self.arrays[:count], random, self.rows)
        return [array[batch.rows] for array in self.arrays[:count]]

    def unaugmented(self) -> Self:
        return replace(self, augmentation=None) if self.augmentation else self

    def order(self, size: int, epoch: int, skip: int, drop_last: bool) -> Iterator[Array]:
        """The row numbers of each whole batch of an epoch, without reading any sample."""
        rows, key = self.rows, (self.seed, epoch) if self.shuffle else None
        if self.sampler:
            rows, key = self.sampler.arranged(as_array(rows), key or (0, 0)), None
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
            parts = [self.samples.input_checksum(each, self.rows) for each in self.arrays[:count]]
            parts += [checksum(each, self.rows) for each in self.arrays[count:]]
        return f"{zlib.crc32(repr(parts).encode()):08x}"

    def verify(self) -> None:
        with located(self.origin):
            self.samples.verify(self.arrays, self.rows)

    def describe(self, row: int) -> str:
        return self.samples.describe(row)

    def captions(self, rows: Array) -> tuple[list[str], list[list[str]]]:
        return self.samples.captions(rows) or super().captions(rows)
