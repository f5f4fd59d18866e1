"""Exporting a network, and checking the file in the real runtimes and after importing it again."""

import os
import runpy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from nntrain import Model
from nntrain.data import Preprocessing
from nntrain.formats import Contents
from nntrain.interop.exporting import simplified
from nntrain.interop.exporting.runtimes import run_in_batches, to_shape
from nntrain.interop.ms import container
from nntrain.interop.ms import export as ms_export
from nntrain.interop.onnx import export as onnx_export
from nntrain.interop.tflite import export as tflite_export
from nntrain.interop.tflite.runtime import Runtime, to_file
from nntrain.interop.tflite.schema import Flat
from nntrain.training import Engine

from harness import network
from support import ROOT


def run_in_micro(content, inputs, shapes):
    """The outputs of TFLite Micro, whose samples have these shapes."""
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=2**23)

    def run(batch):
        for n, x in enumerate(batch):
            info = interpreter.get_input_details(n)
            interpreter.set_input(np.array(to_file(x, info["shape"]), info["dtype"], order="C"), n)
        interpreter.invoke()
        outputs = map(interpreter.get_output, range(len(shapes)))
        return [to_shape(y, (0, 3, 1, 2), (1, *shape)) for y, shape in zip(outputs, shapes)]

    return run_in_batches(run, inputs, 1)


class Case:
    """A network with random weights and inputs, and our outputs for them."""

    def __init__(self, network, count=3, domains=None, preprocessing=None, positive=()):
        rng, self.network = np.random.default_rng(0), network
        weights = {}
        for name, info in network.trace.weights.items():
            values = rng.normal(0, info.fans[0] ** -0.5, info.value.shape).astype(np.float32)
            is_positive = name.endswith(("variance", *positive))
            weights[name] = abs(values) + 0.5 if is_positive else values
        self.contents = Contents(weights=weights, preprocessing=preprocessing)
        self.inputs = [
            (domains or {}).get(n, np.asarray)(rng.normal(size=(count, *x.shape[1:]))).astype("f")
            for n, x in enumerate(network.trace.inputs.values())
        ]
        self.outputs = self.predict(network, self.contents)

    def predict(self, network, contents):
        engine, learned = Engine(network), contents.preprocessing or Preprocessing()
        engine.assign(contents.weights)
        engine.target = type(engine.target)(len(self.inputs[0]), 1)
        inputs = learned.inputs(tuple(self.inputs), network.signature)
        # Labels' units are restored in float64, and a file's outputs are float32.
        return [y.astype(np.float32) for y in learned.outputs(engine.predict(inputs))]

    def check(self, outputs):
        for theirs, ours in zip(outputs, self.outputs, strict=True):
            scale = max(1, np.abs(ours).max())
            np.testing.assert_allclose(theirs, ours, rtol=0, atol=2e-5 * scale, strict=True)

    def in_onnx(self):
        content = onnx_export.encode(self.network, self.contents)
        onnx.checker.check_model(content, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(content, options)
        self.check(session.run(None, dict(zip(self.network.trace.inputs, self.inputs))))
        return onnx.load_from_string(content)

    def in_tflite(self, micro=True, again=True):
        content = tflite_export.encode(self.network, self.contents)
        shapes = [y.shape[1:] for y in self.outputs]
        self.check(Runtime(content, shapes)(self.inputs))
        if again:
            self.imported(content)
        if micro:
            self.check(run_in_micro(content, self.inputs, shapes))
        return Flat.parse(content)

    def in_ms(self):
        """It also runs in the real runtime, if MINDSPORE_LITE_PYTHON names a Python with that."""
        content = ms_export.encode(self.network, self.contents)
        self.imported(content)
        if python := os.environ.get("MINDSPORE_LITE_PYTHON"):
            Path("case.ms").write_bytes(content)
            file = container.parse(content)
            shapes = [file.tensors[index].shape[1:] for index in file.inputs]
            fed = [to_file(x, (len(x), *shape)) for x, shape in zip(self.inputs, shapes)]
            outputs = runpy.run_path(ROOT / "tools/check_ms.py")["run"](python, "case.ms", fed)
            pairs = zip(outputs, self.outputs, strict=True)
            self.check([to_shape(y, (0, 3, 1, 2), ours.shape) for y, ours in pairs])

    def imported(self, content):
        """Check the model that a file opens as. It has only the inputs that an output needs."""
        model, given = Model(content), dict(zip(self.network.trace.inputs, self.inputs))
        inputs = tuple(given[x.name] for x in model.inputs)
        outputs = model.predict(inputs)
        outputs = outputs if isinstance(outputs, tuple) else [outputs]
        # A file's vector does not tell along which of the model's axes it lay.
        assert [y.squeeze().shape for y in outputs] == [y.squeeze().shape for y in self.outputs]
        self.check([y.reshape(ours.shape) for y, ours in zip(outputs, self.outputs)])

    def simplified(self):
        simple, contents = simplified(self.network, self.contents)
        self.check(self.predict(simple, contents))
        return simple


def kinds(flat):
    return " ".join(flat.kind(operator) for operator in flat.operators)


def chain(shape, *steps, model=""):
    named = {f"l{n}": f"type={text}" for n, text in enumerate(steps)}
    return network({"x": f"type=input | input_shape={shape}", **named}, model)
