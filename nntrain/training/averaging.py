"""The exponential moving average of the weights, which `average_decay` asks for."""

from collections.abc import Mapping

from nntrain.backends import view
from nntrain.graph import Array
from nntrain.optim.update import average_name
from nntrain.training.engine import Engine
from nntrain.training.updater import Updater

_CHUNK = 1 << 16


class WeightAverage:
    """The average of all weights that training changes, moving statistics included.

    Programs are bound to the weight store, so the average and the latest weights trade places:
    the store has the latest ones while training steps, and the average for all else.
    """

    def __init__(self, engine: Engine, update: Updater) -> None:
        self._engine, self._update = engine, update
        self._started = self._in_store = False

    def clear(self) -> None:
        """Start anew, from the weights that the store has now."""
        self._started = self._in_store = False

    def add(self) -> None:
        """Take in the weights after an update. The first ones start the average."""
        if not (decay := self._engine.network.settings.average_decay):
            self.clear()
        elif self._started:
            self._update.move_average(1 - decay)
        else:
            for stored, spare in self._pairs():
                spare[...] = stored
            self._started = True

    def use_average(self) -> None:
        if self._started and not self._in_store:
            self._swap()

    def use_latest(self) -> None:
        if self._in_store:
            self._swap()

    def latest(self) -> dict[str, Array]:
        """Put the average in the store, and return views of the latest weights, if they differ."""
        self.use_average()
        if not self._started:
            return {}
        store, array = self._engine.store, self._update.array
        statistics = self._update.statistics.items()
        views = {name: view(array(average_name(name)), spec) for name, spec in statistics}
        return store.views(array(average_name())) | views

    def restore(self, latest: Mapping[str, Array]) -> None:
        """Go on from these weights, and take those in the store as their average."""
        self._started = self._in_store = bool(latest)
        for name, array in self.latest().items():
            array[...] = latest[name]

    def _pairs(self) -> list[tuple[Array, Array]]:
        store, array = self._engine.weights, self._update.array
        pairs = [(store.memory(n), array(average_name(n))) for n in self._update.statistics]
        return [(store.trained, array(average_name())), *pairs]

    def _swap(self) -> None:
        for stored, spare in self._pairs():
            for start in range(0, len(stored), _CHUNK):
                part = slice(start, start + _CHUNK)
                stored[part], spare[part] = spare[part], stored[part].copy()
        self._in_store = not self._in_store
