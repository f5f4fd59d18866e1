"""Models that use features together, each beside a plain model that must give the same.

| Feature | Its plain twin |
|---|---|
| A backbone | The layer written out |
| Freezing | A learning rate of 0 |
| LoRA | A branch of two dense layers |
| Augmentation | Inputs that were flipped beforehand, and labels computed from those |
| Padding | Shorter sequences |
| Half precision, ranks, the native back end | float32, one process, NumPy |
| Averaged weights | The same key, on the plain model |
| A virtual batch | A batch of that size |
| Sample weights of 2 | Twice the learning rate |
| An export | `predict` |

Run as a program under an MPI launcher, it checks the cases that it is given as JSON.
"""

import contextlib
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.data import Port, Preprocessing, Signature
from nntrain.data.augment import Random, Subject
from nntrain.data.varied import Augmented
from nntrain.errors import Origin
from nntrain.layers import Loss, layers

LOSSES = [name for name, cls in layers.items() if issubclass(cls, Loss)]
FEATURES = {
    "backbone": ["ini", "safetensors", "onnx", "tflite"],
    "frozen": [True],
    "lora": [True],
    "augmented": [True],
    "padded": [True],
    "half": ["FP16-FP16", "BF16-BF16"],
    "virtual": [True],
    "weighted": [True],
    "ranks": [True],
    "native": [True],
    "averaged": [True],
    # `constant_derivative` is for tests of gradients, and `cross_tokens` for language models.
    "loss": [
        "cross",
        *(name for name in LOSSES if name not in ("constant_derivative", "cross_tokens")),
    ],
    "export": ["safetensors", "ini", "onnx", "tflite", "ms", "int8.onnx", "int8.tflite"],
}
OF_WHOLE_SAMPLES = ("quantile", "triplet")
"""These losses take a sample as one row, so the steps are averaged before them."""
UNWEIGHTED = ("cross_dice", "reconstruction", "triplet")
"""These losses refuse sample weights."""
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ.get('PATH')}")
HAS_MPI = bool(MPIEXEC and find_spec("mpi4py"))

COUNT, STEPS, PADDING, WIDTH = 21, 3, 2, 4
HIDDEN = "type = fully_connected\nunit = 6\n"


def all_pairs():
    for (first, ones), (second, others) in itertools.combinations(FEATURES.items(), 2):
        yield from ({first: a, second: b} for a, b in itertools.product(ones, others))


def drawn(count, seed=0):
    """Cases of many features at once, so that a few hold most pairs."""
    rng = random.Random(seed)
    for _ in range(count):
        yield {name: rng.choice(values) for name, values in FEATURES.items() if rng.random() < 0.6}


def _first_weights():
    """By shape, which tells them apart whatever a file calls them."""
    rng, shapes = np.random.default_rng(0), ((4, 6), (6, 4), (4, 2), (2, 6), (6, 3))
    return {shape: rng.normal(0, 0.4, shape) for shape in shapes}


def _open(text, overrides=(), loaded=()):
    Path("model.ini").write_text(text)
    model = nntrain.Model("model.ini", overrides=overrides)
    model.compile()
    first = {shape: x for shape, x in _first_weights().items() if shape not in loaded}
    model.set_weights({n: first[x.shape] for n, x in model.weights().items() if x.shape in first})
    return model


def _labels(x, loss):
    """Each label depends on the inputs at its own place, so it must move with them."""
    if loss in OF_WHOLE_SAMPLES:
        return (x.mean((2, 3), keepdims=True) > 0).astype(np.float32)
    if loss == "reconstruction":
        return np.zeros((COUNT, 1, 1, 1), np.float32)
    if "sigmoid" in loss:
        return (x > 0).astype(np.float32)
    if loss.startswith(("cross", "kld")):
        return (x == x.max(-1, keepdims=True)).astype(np.float32)
    return np.sin(x)


def _padded(x, value=0):
    return np.pad(x, [(0, 0), (0, 0), (0, PADDING), (0, 0)], constant_values=value)


def _settings(case, rate, **model):
    model["average_decay"] = "averaged" in case and 0.1
    model["metrics"] = case.get("loss") not in ("reconstruction", "triplet") and "mae"
    keys = "".join(f"{key} = {value}\n" for key, value in model.items() if value)
    optimizer = f"[Optimizer]\ntype = sgd\nlearning_rate = {rate}\n"
    return f"[Model]\nepochs = 1\nthreads = 1\n{keys}{optimizer}"


def _head(case, weighted):
    # Batch normalization sees only the real batch, so a virtual one has no plain twin with it.
    norm = "layer" if "virtual" in case else "batch"
    loss = case.get("loss", "mse").replace("cross", "cross_softmax", case.get("loss") == "cross")
    text = f"[norm]\ntype = {norm}_normalization\nactivation = tanh\n"
    text += "[mean]\ntype = reduce_mean\naxis = 2\n" * (loss in OF_WHOLE_SAMPLES)
    text += f"[out]\ntype = fully_connected\nunit = {3 if loss == 'quantile' else WIDTH}\n"
    if weighted:
        text += "[w]\ntype = input\ninput_shape = 1\n"
        return f"{text}[loss]\ntype = {loss}\ninput_layers = out, w\n", None
    loss = case.get("loss", "mse")
    return text + "activation = softmax\n" * (loss == "cross"), loss


def _plain(case, x):
    if "augmented" in case:
        subject = Subject(Signature((Port("x", x.shape[1:]),), ()), Preprocessing(), [x])
        flips = Augmented(flip=True).augmentation(subject, Origin())
        (x,) = flips.read([x], Random(0, 0, np.arange(COUNT)), range(COUNT))
    head, loss = _head(case, weighted=False)
    text = _settings(case, 0.2 if "weighted" in case else 0.1, batch_size=8, loss=loss)
    text += f"[x]\ntype = input\ninput_shape = 1:{STEPS}:{WIDTH}\n[hidden]\n{HIDDEN}"
    still = "learning_rate_scale = 0\n"
    text += still * ("frozen" in case or "lora" in case)
    if "lora" in case:
        adapter = "type = fully_connected\ndisable_bias = true\n"
        text += f"[a]\n{adapter}unit = 2\ninput_layers = x\n[b]\n{adapter}unit = 6\n"
        text += "[sum]\ntype = addition\ninput_layers = hidden, b\n"
    model = _open(text + head)
    model.set_dataset(nntrain.create_dataset((x, _labels(x, loss)), shuffle=False))
    return model


def _hidden(case, first):
    """The section that stands for the hidden layer, and the overrides that go with it."""
    kind, name, frozen = case.get("backbone"), "hidden", "frozen" in case
    if kind is None:
        text = f"[hidden]\n{HIDDEN}" + "trainable = false\n" * (frozen and "lora" not in case)
    else:
        if kind == "ini":
            Path("base.ini").write_text(f"[hidden]\n{HIDDEN}")
        else:
            _open(f"{first}[hidden]\n{HIDDEN}").save(f"base.{kind}")
            weights = nntrain.Model(f"base.{kind}").weights()
            name = next(key for key, x in weights.items() if x.ndim == 2).rpartition(".")[0]
        text = f"[base]\nbackbone = base.{kind}\ntrainable = {not frozen}\n"
    return text, [f"{name}.lora_rank=2"] * ("lora" in case)


def _combined(case, x):
    y, steps = _labels(x, case.get("loss", "mse")), STEPS
    if "padded" in case:
        x, y, steps = _padded(x), _padded(y, 1) if y.shape == x.shape else y, STEPS + PADDING
    head, loss = _head(case, "weighted" in case)
    first = f"[x]\ntype = input\ninput_shape = 1:{steps}:{WIDTH}\n"
    hidden, overrides = _hidden(case, first)
    settings = _settings(
        case,
        0.1,
        loss=loss,
        batch_size=4 if "virtual" in case else 8,
        virtual_batch="virtual" in case and 2,
        model_tensor_type=case.get("half"),
        backend="native" in case and "native",
        input_layers="weighted" in case and "w, x",
    )
    text = settings + first + "[mask]\ntype = masking\n" * ("padded" in case) + hidden + head
    model = _open(text, overrides, loaded=[(4, 6)] * (case.get("backbone", "ini") != "ini"))
    inputs = (np.full(COUNT, 2), x) if "weighted" in case else x
    model.set_dataset(nntrain.create_dataset((inputs, y), shuffle=False, flip="augmented" in case))
    return model, x


def _exported(model, kind, x, shape):
    """The predictions of the file: in its own runtime, where that is at hand."""
    path = Path(f"exported.{kind}")
    nntrain.export_int8(model, path) if kind.startswith("int8") else model.save(path)
    if path.suffix == ".onnx":
        from nntrain.interop.onnx.quantize import Runtime
    elif path.suffix == ".tflite":
        from nntrain.interop.tflite.runtime import Runtime
    else:
        opened = nntrain.Model(path)
        if kind == "ini":
            opened.compile()
            model.save("exported.bin")
            opened.load("exported.bin")
        return opened.predict(x).reshape(shape)
    return Runtime(path.read_bytes(), [shape[1:]])([x])[0]


def check(case):
    """Raise if the features of `case` together do not give what the plain model gives."""
    if case.get("loss") == "triplet":  # It sees only the real batch, as batch normalization does.
        case = {name: value for name, value in case.items() if name != "virtual"}
    x = np.random.default_rng(1).standard_normal((COUNT, 1, STEPS, WIDTH), np.float32)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        warnings.catch_warnings(action="error", category=nntrain.Notice),
    ):
        warnings.filterwarnings("ignore", "the threshold rests on 21")
        if "weighted" in case and case.get("loss") in UNWEIGHTED:
            with pytest.raises(nntrain.ConfigError, match=case["loss"]):
                _combined(case, x)
            return
        plain, (model, inputs) = _plain(case, x), _combined(case, x)
        before = plain.predict(x)
        wanted, record = plain.run().records[0], model.run(ranks="ranks" in case).records[0]
        expected, actual = plain.predict(x), model.predict(inputs)
        # Errors count against what training changed, or a model that learned nothing could pass.
        share = 0.02 if "half" in case else 0.001
        _assert_close(actual[:, :, :STEPS], expected, share * np.abs(expected - before).max())
        wanted["loss"] *= 2 if "weighted" in case else 1
        for key in wanted.keys() & {"loss", "accuracy", "mae"}:
            _assert_close(record[key], wanted[key], share * wanted[key], key)
        if kind := case.get("export"):
            # A .bin file of an FP16 model holds its weights in 16 bits.
            share = 0.15 if "int8" in kind else 0.002 if kind == "ini" and "half" in case else 1e-5
            exported = _exported(model, kind, inputs, actual.shape)[:, :, :STEPS]
            _assert_close(exported, actual[:, :, :STEPS], share * np.abs(actual).max(), kind)


def _assert_close(actual, expected, tolerance, what="predictions"):
    np.testing.assert_allclose(actual, expected, 0, tolerance, equal_nan=False, err_msg=what)


def check_on_ranks(cases):
    """Check cases in one job of two ranks."""
    root = Path(nntrain.__file__).parent.parent
    job = subprocess.run(
        [MPIEXEC, "-n", "2", sys.executable, "-m", "mpi4py", __file__, json.dumps(cases)],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": str(root), "MPIEXEC_TIMEOUT": "300"},
    )
    assert job.returncode == 0, job.stdout[-300:] + job.stderr[-3000:]


if __name__ == "__main__":
    for each in json.loads(sys.argv[1]):
        print(each, flush=True)
        check(each)
