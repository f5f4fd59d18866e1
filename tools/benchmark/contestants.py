"""Processes that stay alive between their turns, so that each starts and compiles only once.

A contestant prints one JSON object when it has warmed up, and one more for each line that it reads.

usage: contestants.py train|predict CONTESTANT INI
"""

import contextlib
import io
import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
from extras import EXTRAS
from probes import median_seconds, status_kib, torch_model
from workloads import VOCABULARY, WORKLOADS

BATCHES = (1, 64)
SIZES = WORKLOADS | EXTRAS


def end_turn(**figures):
    print(json.dumps(figures | {"peak_kib": status_kib("VmHWM")}), file=sys.__stdout__, flush=True)
    if not sys.stdin.readline():
        os._exit(0)


def train(contestant, ini):
    """A turn is two epochs. The first may find the caches cold, so the faster one counts."""
    name, records, times = ini.stem, str(ini.with_suffix(".dat")), []

    def epoch_ended(seconds):
        times.append(seconds)
        if len(times) % 2:
            end_turn(seconds=min(times[-2:]) / SIZES[name].steps)

    if contestant in ("native", "numpy"):
        train_by_command(ini, contestant, epoch_ended)
    else:
        for seconds in peer_epochs(contestant, name, records):
            epoch_ended(seconds)


def peer_epochs(contestant, name, records):
    if contestant == "jax":
        import jax_peer

        return jax_peer.epochs(name, records)
    import torch_peer

    return torch_peer.epochs(*torch_model(name), records, compiled=contestant == "compile")


def train_by_command(ini, backend, epoch_ended):
    from nntrain.cli import main

    class Records(io.StringIO):
        def write(self, text):
            if text.strip():
                epoch_ended(json.loads(text)["seconds"])

    settings = [f"--set=Model.backend={backend}", "--set=Model.epochs=10000"]
    with contextlib.redirect_stdout(Records()):
        raise SystemExit(main(["train", str(ini), "--no-save", "--json", *settings]))


def predict(contestant, ini):
    """A turn is the median call at each batch size. The result is the classes' probabilities."""
    rng, calls = np.random.default_rng(0), {}
    for batch in BATCHES:
        shape = (batch, *SIZES[ini.stem].shape)
        is_text = ini.stem == "embedding"
        x = rng.integers(VOCABULARY, size=shape) if is_text else rng.random(shape, np.float32)
        if contestant == "onnxruntime":
            calls[batch] = partial(onnx_session(ini, x).run, None, {"x": x})
        else:
            import nntrain

            model = nntrain.Model(ini)
            model.compile(batch_size=batch, backend=contestant)
            calls[batch] = partial(model.predict, x.reshape(model.inputs[0].shape))
        calls[batch]()
    end_turn()
    while True:
        end_turn(**{str(batch): median_seconds(call, 0.1) for batch, call in calls.items()})


def onnx_session(ini, x):
    """PyTorch exports the model, for this batch size alone."""
    import onnxruntime

    if not (path := ini.with_suffix(f".{len(x)}.onnx")).exists():
        import torch

        model, file = torch_model(ini.stem)[0].append(torch.nn.Softmax(-1)).eval(), io.BytesIO()
        torch.onnx.export(model, (torch.from_numpy(x),), file, input_names=["x"], dynamo=False)
        path.write_bytes(file.getvalue())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return onnxruntime.InferenceSession(path, options)


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
