"""A set that is ready for a model: it fills the model's buffers, one batch after another."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from nntrain.data.order import positions
from nntrain.data.ports import Array, Rows, Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import Samples, Selection, checksum
from nntrain.data.scaling import Scaling, put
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

    def describe(self, row: int) -> str:
        """A sample's file name, or its number."""
        return str(row)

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


class SampleFeed(Feed):
    """Some rows of samples that can be read in any order. With a seed, they are shuffled."""

    def __init__(
        self,
        samples: Samples,
        rows: Selection,
        arrays: Sequence[Rows],
        signature: Signature,
        learned: Preprocessing,
        origin: Origin,
        seed: int | None,
    ) -> None:
        super().__init__(signature, learned, origin)
        self.samples, self.rows, self.arrays, self.seed = samples, rows, arrays, seed
        self.count = len(rows)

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
        scaled = [(each, buffer) for each, buffer in zip(scalings, buffers) if each]
        with located(self.origin), self.samples.direct(buffers) as fill:
            for rows in self._order(len(buffers[0]), epoch, skip, drop_last):
                batch = share_of(rows, rank, ranks)
                if fill:
                    fill(batch.rows)
                    for scaling, buffer in scaled:
                        scaling.apply(buffer[: batch.count], buffer[: batch.count])
                elif batch.count:
                    for array, each, buffer in zip(self.arrays, scalings, buffers):
                        put(array[batch.rows], each, buffer[: batch.count])
                yield batch

    def _order(self, size: int, epoch: int, skip: int, drop_last: bool) -> Iterator[Array]:
        rows, key = self.rows, None if self.seed is None else (self.seed % 2**64, epoch)
        if drop_last and len(rows) < size:
            raise no_full_batch(len(rows), size)
        for places in positions(len(rows), size, skip, key):
            if len(places) == size or not drop_last:
                yield places + rows.start if isinstance(rows, range) else rows[places]

    def fingerprint(self) -> dict[str, str]:
        return {"samples": str(self.count), "content": self._checksum}

    @cached_property
    def _checksum(self) -> str:
        with located(self.origin):
            return checksum(self.arrays, self.rows)

    def describe(self, row: int) -> str:
        return self.samples.describe(row)
