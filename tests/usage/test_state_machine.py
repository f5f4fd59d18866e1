"""Calls in any order, with good and bad arguments, give what the docs say or an nntrain.Error."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    initialize,
    invariant,
    multiple,
    rule,
    run_state_machine_as_test,
)

import nntrain

INI = (
    b"[Model]\nloss=mse\nbatch_size=2\nthreads=1\n[Optimizer]\ntype=adam\n"
    b"[x]\ntype=input\ninput_shape=2\n[out]\ntype=fully_connected\nunit=1\n"
)
X, Y = np.arange(6.0).reshape(3, 2), np.ones(3)

KINDS = {
    "layer": ["fully_connected", "batch_normalization", "dropout", "input", "mse"],
    "optimizer": ["sgd", "adam"],
    "scheduler": ["constant"],
    "dataset": [(X, Y), (X, Y[:2]), lambda: zip(X, Y), "file"],
}
junk = st.sampled_from([None, 3, "", "nothing", b"\xff", (), [None], {"a": 1}, X, "a\0"])


def mostly(*good):
    """One of these, and now and then junk."""
    return st.integers(0, 4).flatmap(lambda n: junk if n == 4 else st.sampled_from(good))


PROPERTIES = """
    unit=1 unit=2 unit=0 unit=auto name=out name=a name=a? name=model input_shape=2 input_layers=x
    input_layers=a shared_from=out activation=relu trainable=false type=sgd type=dropout
    learning_rate=0.1 learning_rate=0.2|unit=x path=rows.dat path=gone standardize=true epochs=2
    epochs=0 epochs=3|batch_size=0 batch_size=3 loss=cross seed=1 continue_train=true
    save_path=w.bin = |
"""
properties = mostly(*PROPERTIES.split())
files = mostly("w.bin", "m.safetensors", "m.ini", "rows.dat", "rows.dat/a.bin")
arrays = mostly(X, X, X[0], X[:0], X.T, X * np.nan, (X, X), {"x": X})


def is_open(thing):
    try:
        return thing.properties is not None
    except nntrain.StateError:
        return False


def weights(model):
    try:
        return {name: x.tobytes() for name, x in model.weights().items()}
    except nntrain.StateError:
        return None


class Calls(RuleBasedStateMachine):
    models, handles = Bundle("models"), Bundle("handles")

    def __init__(self):
        super().__init__()
        for path in Path().glob("*.*"):
            if path.is_file():
                path.unlink()
        np.ones(6, "<f4").tofile("rows.dat")
        self.things, self.kinds, self.slots, self.closed = [], {}, {}, set()

    def teardown(self):
        for thing in self.things:
            if isinstance(thing, nntrain.Model):
                thing.close()

    def state(self):
        return [
            (thing.properties, isinstance(thing, nntrain.Model) and weights(thing))
            for thing in self.things
            if is_open(thing)
        ]

    def attempt(self, call, *arguments):
        """Whether it worked, and its result. A call that fails must change nothing."""
        before = self.state()
        try:
            return True, call(*arguments)
        except nntrain.Error as error:
            assert str(error)
            assert self.state() == before
            return False, None

    def keep(self, worked, thing):
        self.things += [thing] * worked
        return thing if worked else multiple()

    @initialize(target=models)
    def ready_model(self):
        model = nntrain.Model(INI)
        model.set_dataset((X, Y))
        model.compile()
        model.save("w.bin")
        return self.keep(True, model)

    @initialize(target=models)
    def described_model(self):
        return self.keep(True, nntrain.Model(INI))

    @initialize(target=handles)
    def good_handles(self):
        made = [
            ("layer", nntrain.create_layer("fully_connected", unit=1)),
            ("layer", nntrain.create_layer("dropout", name="a")),
            ("optimizer", nntrain.create_optimizer("sgd")),
            ("optimizer", nntrain.create_optimizer("adam")),
            ("scheduler", nntrain.create_scheduler("constant", learning_rate=0.01)),
            ("scheduler", nntrain.create_scheduler("constant", learning_rate=0.02)),
            ("dataset", nntrain.create_dataset((X, Y))),
            ("dataset", nntrain.create_dataset("file", path="rows.dat")),
        ]
        self.kinds |= {handle: noun for noun, handle in made}
        return multiple(*(self.keep(True, handle) for _, handle in made))

    @rule(target=models, source=st.just(INI) | files)
    def new_model(self, source):
        return self.keep(*self.attempt(nntrain.Model, source))

    @rule(
        target=handles,
        noun=st.sampled_from(sorted(KINDS)),
        data=st.data(),
        texts=st.lists(properties, max_size=1),
    )
    def create(self, noun, data, texts):
        kind = data.draw(st.sampled_from([*KINDS[noun], None, "nothing"]))
        worked, handle = self.attempt(getattr(nntrain, f"create_{noun}"), kind, *texts)
        self.kinds[handle] = noun
        return self.keep(worked, handle)

    @rule(thing=models | handles, text=properties)
    def set_property(self, thing, text):
        worked, _ = self.attempt(thing.set_property, text)
        if worked and "=" in text:
            key, value = text.split("=")
            assert thing.get_property(key) == value

    @rule(thing=models | handles, key=st.sampled_from(["unit", "Epochs", "type", "name"]) | junk)
    def get_property(self, thing, key):
        assert isinstance(self.attempt(thing.get_property, key)[1], str | None)

    @rule(
        model=models,
        handle=handles,
        pick=st.sampled_from([None, None, None, "layer", "optimizer", "dataset"]),
    )
    def give(self, model, handle, pick):
        noun = pick or self.kinds[handle].replace("scheduler", "layer")
        call = {
            "layer": model.add_layer,
            "optimizer": model.set_optimizer,
            "dataset": model.set_dataset,
        }
        if self.attempt(call[noun], handle)[0]:
            self.own(model, handle, noun)
            assert noun != "layer" or model.get_layer(handle.name) is handle

    @rule(optimizer=handles, handle=handles)
    def give_scheduler(self, optimizer, handle):
        if (
            self.kinds[optimizer] == "optimizer"
            and self.attempt(optimizer.set_lr_scheduler, handle)[0]
        ):
            self.own(optimizer, handle, "scheduler")

    def own(self, owner, handle, noun):
        assert self.kinds[handle] == noun
        assert handle not in self.slots.values()
        assert not {owner, handle} & self.closed
        self.slots[owner, handle if noun == "layer" else noun] = handle

    @rule(
        model=models,
        method=st.sampled_from(["add_layer", "set_optimizer", "get_layer", "summary"]),
        argument=junk | st.sampled_from(["out", "tensor"]),
    )
    def anything(self, model, method, argument):
        self.attempt(getattr(model, method), argument)

    @rule(model=models, texts=st.lists(properties, max_size=1))
    def compile(self, model, texts):
        was_compiled = weights(model) is not None
        if self.attempt(model.compile, *texts)[0]:
            assert not was_compiled
            assert model.inputs
            assert model.outputs

    @rule(model=models, texts=st.lists(properties, max_size=1))
    def run(self, model, texts):
        worked, history = self.attempt(model.run, *texts)
        if worked:
            assert len(history.loss) <= int(model.get_property("epochs"))
            assert np.isfinite(history.loss).all()

    @rule(model=models, x=arrays)
    def predict(self, model, x):
        before = weights(model)
        worked, outputs = self.attempt(model.predict, x)
        assert not worked or isinstance(outputs, np.ndarray | tuple)
        assert weights(model) == before

    @rule(model=models, x=arrays, y=mostly(Y), training=st.booleans())
    def step(self, model, x, y, training):
        if (before := weights(model)) is not None:
            worked, session = self.attempt(nntrain.Session, model, training)
            worked, loss = self.attempt(session.step, x, y) if worked else (False, None)
            assert not worked or isinstance(loss, float)
            assert training or weights(model) == before

    @rule(
        model=models,
        path=files,
        format=st.sampled_from([None, None, "ini_with_bin", "x", 3]),
    )
    def save(self, model, path, format):
        worked, _ = self.attempt(model.save, path, format)
        if worked and path == "m.safetensors" and not format:
            assert weights(nntrain.Model(path)) == weights(model)

    @rule(model=models, source=files, format=st.sampled_from([None, None, "bin", "x", 3]))
    def load(self, model, source, format):
        self.attempt(model.load, source, format)

    @rule(thing=models | handles, really=st.integers(0, 3))
    def close(self, thing, really):
        if really == 3:
            worked, _ = self.attempt(thing.close)
            assert worked == (thing in self.closed or thing not in self.slots.values())
            if worked:
                self.mark_closed(thing)

    def mark_closed(self, thing):
        self.closed.add(thing)
        for (owner, _), handle in self.slots.items():
            if owner is thing:
                self.mark_closed(handle)

    @invariant()
    def only_what_was_closed_is_closed(self):
        assert {thing for thing in self.things if not is_open(thing)} == self.closed


@pytest.mark.filterwarnings("ignore::nntrain.Notice")
def test_random_calls():
    # Shrinking a failure would take minutes, and its steps are printed anyway.
    run_state_machine_as_test(
        Calls, settings=settings(max_examples=25, stateful_step_count=40, phases=[Phase.generate])
    )
