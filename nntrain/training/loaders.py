"""A set's batches, in the buffers of the program that runs on them."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from nntrain.data import Batch, Feed
from nntrain.data.feed import SampleFeed, share_of
from nntrain.errors import note
from nntrain.graph import Array, Role
from nntrain.network import ROLES
from nntrain.training.engine import Engine, Mode
from nntrain.training.footprint import size_text
from nntrain.training.frozen import Cut
from nntrain.training.runner import Runner


class Loader:
    def __init__(self, engine: Engine, feed: Feed, runner: Runner) -> None:
        self.engine, self.feed, self.runner = engine, feed, runner

    def batches(self, epoch: int = 0, skip: int = 0) -> Iterator[Batch]:
        runner, drop_last = self.runner, self.engine.network.settings.drop_last
        return self.feed.batches(
            runner.inputs, runner.labels, epoch=epoch, skip=skip, drop_last=drop_last
        )


class ShareLoader(Loader):
    """One rank's share of each batch."""

    def batches(self, epoch: int = 0, skip: int = 0) -> Iterator[Batch]:
        runner, ranks, settings = self.runner, self.engine.ranks, self.engine.network.settings
        assert ranks
        # A feed wants room for a whole batch, and the runner has it only for a share.
        inputs, labels = (
            [np.empty((settings.batch_size, *x.shape[1:]), x.dtype) for x in side]
            for side in (runner.inputs, runner.labels)
        )
        share = {"rank": ranks.rank, "ranks": ranks.size}
        for batch in self.feed.batches(
            inputs, labels, epoch=epoch, skip=skip, drop_last=settings.drop_last, **share
        ):
            for buffer, staged in zip(runner.inputs + runner.labels, inputs + labels):
                buffer[: batch.count] = staged[: batch.count]
            yield batch


def plain_loader(engine: Engine, feed: Feed, mode: Mode) -> Loader:
    return (ShareLoader if engine.ranks else Loader)(engine, feed, engine.runner(mode))


class FeatureLoader(Loader):
    """The frozen layers run once on each sample; epochs then read neither them nor the data."""

    feed: SampleFeed

    def __init__(
        self, engine: Engine, feed: SampleFeed, cut: Cut, pause: Callable[[], None]
    ) -> None:
        super().__init__(engine, feed, engine.load(engine.compile(cut.back)))
        self._front, self._pause = cut.front, pause
        self._buffers = _as_stored(self.runner, Role.DATA, Role.LABEL)
        self._cache = [np.empty((feed.count or 0, *x.shape[1:]), x.dtype) for x in self._buffers]
        self._rows = np.sort(np.concatenate(list(feed.order(1 << 16, 0, 0, False))))
        self._version: int | None = None

    def batches(self, epoch: int = 0, skip: int = 0) -> Iterator[Batch]:
        drop_last = self.engine.network.settings.drop_last
        for rows in self.feed.order(self.runner.batch_size, epoch, skip, drop_last):
            if self._version != self.engine.fixed_version:
                self._fill()
            places = np.searchsorted(self._rows, rows)
            for cached, buffer in zip(self._cache, self._buffers):
                np.take(cached, places, 0, buffer[: len(rows)], "clip")
            yield share_of(rows, 0, 1)

    def _fill(self) -> None:
        """Always in the same batches, so that a resumed run gets the same bits."""
        front = self.engine.load(self.engine.compile(self._front))
        results = _as_stored(front, Role.OUTPUT, Role.LABEL)
        for batch in self.feed.batches(front.inputs, front.labels):
            front.run(batch)
            places = np.searchsorted(self._rows, batch.rows)
            for cached, result in zip(self._cache, results):
                cached[places] = result[: batch.count]
            self._pause()
        self._version = self.engine.fixed_version


def _as_stored(runner: Runner, *roles: Role) -> list[Array]:
    """Buffers with their axes in the order of memory, so that a sample is one plain copy."""
    arrays, values = runner.executable.outputs, runner.executable.program.graph.with_role(*roles)
    return [arrays[key].transpose(y.spec.order) for key, y in values.items()]


MODES = {"train": Mode.TRAIN, "valid": Mode.EVALUATE}


def cache_sizes(engine: Engine, feeds: Mapping[str, Feed]) -> dict[str, int]:
    """By role, the bytes that a set's features take, if they are the same in every epoch."""
    return {
        role: cut.sample_bytes * (feed.count or 0)
        for role, mode in MODES.items()
        if isinstance(feed := feeds.get(role), SampleFeed)
        and not feed.varies
        and (cut := engine.cut(mode))
    }


def cached_roles(engine: Engine, sizes: Mapping[str, int]) -> list[str]:
    """The sets whose features there is room for. The training set comes first."""
    roles, room = [], engine.cache_room() if sizes else 0
    for role, size in sizes.items():
        if size <= room:
            roles.append(role)
            room -= size
    return roles


def loaders(
    engine: Engine, feeds: Mapping[str, Feed], pause: Callable[[], None]
) -> dict[str, Loader]:
    """For training and validation. `pause` is called now and then while a cache is filled."""
    sizes, found = cache_sizes(engine, feeds), dict[str, Loader]()
    cached = cached_roles(engine, sizes)
    for role, mode in MODES.items():
        feed, cut = feeds.get(role), role in cached and engine.cut(mode)
        if cut and isinstance(feed, SampleFeed):
            found[role] = FeatureLoader(engine, feed, cut, pause)
        elif feed:
            found[role] = plain_loader(engine, feed, mode)
    for role in sizes.keys() - cached:
        note(
            f"the frozen layers run on {ROLES[role]} in every epoch, as there is no room to keep "
            f"{size_text(sizes[role])} of features; feature_cache and memory_budget set the room"
        )
    return found
