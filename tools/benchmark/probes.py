"""Single measurements. Each runs in a process of its own, and prints one JSON object.

usage: probes.py PROBE [ARGUMENT...]
"""

import contextlib
import io
import json
import os
import statistics
import sys
import threading
import time
from itertools import islice
from pathlib import Path


def status_kib(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def median_seconds(function, budget=0.5):
    """The median time of a call, over about `budget` seconds of calls after one to warm up."""
    function()
    times = []
    while sum(times) < budget or len(times) < 3:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def command(*arguments):
    from nntrain.cli import main

    with contextlib.redirect_stdout(io.StringIO()) as output:
        if status := main(arguments):
            raise SystemExit(status)
    return [json.loads(line) for line in output.getvalue().splitlines()]


def train(ini, *options):
    import nntrain.cli  # noqa: F401

    before = status_kib("VmRSS")
    seconds = [epoch["seconds"] for epoch in command("train", ini, "--no-save", "--json", *options)]
    return {"seconds": seconds, "peak_kib": status_kib("VmHWM"), "before_kib": before}


def first_step(ini, *options):
    from nntrain.training import Stepper

    def leave(*arguments, **keywords):
        step(*arguments, **keywords)
        os.write(1, b"{}")
        os._exit(0)

    step, Stepper.step = Stepper.step, leave
    command("train", ini, "--no-save", "--json", *options)


def import_torch():
    import torch  # noqa: F401

    os.write(1, b"{}")
    os._exit(0)


def torch_model(name):
    """Return a workload's model in PyTorch, and its sizes."""
    import extras
    import torch
    import torch_peer
    import workloads

    if name in workloads.WORKLOADS:
        return torch.nn.Sequential(*torch_peer.layers(name)), workloads.WORKLOADS[name]
    model, workload = torch.nn.Sequential(*extras.torch_layers(name)), extras.EXTRAS[name]
    model(torch.zeros(2, *workload.shape))  # Lazy layers learn their sizes.
    return model, workload


def torch_train(name, folder):
    import torch_peer

    seconds = list(islice(torch_peer.epochs(*torch_model(name), f"{folder}/{name}.dat"), 3))
    return {"seconds": seconds, "peak_kib": status_kib("VmHWM")}


def predict(ini, batch):
    import numpy as np

    import nntrain

    model = nntrain.Model(ini)
    model.compile(batch_size=batch)
    x = np.random.default_rng(0).random(model.inputs[0].shape, np.float32)
    return {"seconds": median_seconds(lambda: model.predict(x))}


def peers_predict(name, batch):
    import onnxruntime
    import torch

    model, (shape, _, _) = torch_model(name)
    x, file = torch.rand(int(batch), *shape), io.BytesIO()
    torch.onnx.export(model.eval(), (x,), file, input_names=["x"], dynamo=False)
    options, feed = onnxruntime.SessionOptions(), {"x": x.numpy()}
    options.intra_op_num_threads = torch.get_num_threads()
    if len(shape) == 3:
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    with torch.inference_mode():
        in_torch = median_seconds(lambda: model(x))
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return {"torch": in_torch, "onnxruntime": median_seconds(lambda: session.run(None, feed))}


def peak():
    """Matrix products in FLOP/s: the best of square ones on all cores, each on its own thread."""
    import numpy as np

    from nntrain.backends.numpy.blas import single_threaded_blas
    from nntrain.runtime import usable_cores

    def work():
        a, out = np.ones((768, 768), np.float32), np.empty((768, 768), np.float32)
        for _ in range(8):
            np.matmul(a, a, out)

    best = 0
    with single_threaded_blas():
        for _ in range(8):
            threads = [threading.Thread(target=work) for _ in range(usable_cores())]
            start = time.perf_counter()
            for action in (threading.Thread.start, threading.Thread.join):
                list(map(action, threads))
            best = max(best, len(threads) * 16 * 768**3 / (time.perf_counter() - start))
    return {"flops": best}


def _stepper(ini, *overrides):
    from nntrain.files import read_model
    from nntrain.network import Network
    from nntrain.training import Engine, Stepper

    return Stepper(Engine(Network(read_model(Path(ini), None, overrides).description)))


def step_flops(ini):
    """The operations of a step, with each op done in the plain way."""
    from nntrain.training import Mode

    engine = _stepper(ini).engine
    nodes = [node for node in engine.graph(Mode.TRAIN).nodes if node.per_sample]
    return {"flops": engine.target.batch * sum(node.op.flops(*node.specs) for node in nodes)}


def anatomy(ini, *overrides):
    """The plan, and the workers' time in a step: matrix products, other calls, and the rest."""
    import numpy as np

    from nntrain.data import Batch

    stepper = _stepper(ini, *overrides)
    engine, runner = stepper.engine, stepper.runner
    program, count = runner.executable.program, runner.batch_size
    for array in (*runner.inputs, *runner.labels):
        array[...] = np.random.default_rng(0).random(array.shape)
    batch, loaded = Batch(count, count, 0, np.arange(count)), runner.executable.loaded
    rounds = loaded.rounds(range(len(program.phases)), count)
    calls = [call for lists in rounds for each in lists for _, call in each]
    calls.append(lambda: stepper.update.apply(0, 0))
    shares = []
    with engine.running():
        for _ in range(5):
            whole = engine.target.threads * median_seconds(lambda: stepper.step(batch), 0.05)
            spent = [0, 0]
            for call in calls:
                start = time.perf_counter()
                call()
                spent[getattr(call, "func", None) not in (np.matmul, np.dot)] += (
                    time.perf_counter() - start
                )
            shares.append([part / whole for part in spent])
    (summary,) = command("summary", ini, "--json", *(f"--set={each}" for each in overrides))
    return {
        **step_flops(ini),
        "shares": np.median(shares, 0).tolist(),
        "arena": program.plan.size,
        "live": max(program.plan.live),
        "total": summary["memory"]["total"],
    }


def long_run(folder):
    """The time of step 10,000 over that of step 100: two runs of one model, taken in turns."""
    import gzip

    import numpy as np

    import nntrain

    def idx(name, header):
        return np.frombuffer(
            gzip.decompress(Path(folder, name).read_bytes()), np.uint8, offset=header
        )

    x = idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 60, 784).astype(np.float32) / 255
    y = idx("train-labels-idx1-ubyte.gz", 8).reshape(-1, 60)
    ini = b"""[Model]\nbatch_size = 60 | loss = cross\n[Optimizer]\ntype = adam
        [x]\ntype = input | input_shape = 784
        [hidden]\ntype = fully_connected | unit = 256 | activation = relu
        [classes]\ntype = fully_connected | unit = 10 | activation = softmax"""

    def timed_steps(first):
        session = nntrain.Session(ini, train_mode=True)
        for step in range(first + 100):
            start = time.perf_counter()
            session.step(x[step % len(x)], y[step % len(x)])
            if step >= first:
                yield time.perf_counter() - start

    pairs = zip(timed_steps(9950), timed_steps(50))
    return {"ratio": statistics.median(late / early for late, early in pairs)}


def compile_time(layers):
    import nntrain
    from nntrain.api.model import learner_of
    from nntrain.training import Mode

    body = "".join(
        f"[l{n}]\ntype = fully_connected | unit = 8 | activation = tanh\n"
        for n in range(int(layers))
    )
    head = "[Model]\nbatch_size = 8 | loss = mse\n[Optimizer]\n[x]\ntype = input | input_shape = 8"
    start = time.perf_counter()
    model = nntrain.Model(f"{head}\n{body}".encode())
    model.compile()
    learner_of(model).engine.runner(Mode.TRAIN).executable.calls(8)
    return {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
