"""Run the `.ms` files that nntrain writes in the real MindSpore Lite runtime, and compare.

    python3.7 -m venv lite && lite/bin/pip install mindspore-lite==2.0.0 numpy
    python tools/check_ms.py --python lite/bin/python [MODEL]...

A MODEL is anything that nntrain opens; by default, all of models/. It is exported with its weights.
A `.ms` file is also trained for a step and exported, as it is and with a new head.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import nntrain
from nntrain.interop.ms import container, schema

TOOLS = Path(__file__).resolve().parent
TOLERANCE = 1e-4


def run(python, path, inputs):
    """The runtime's outputs for inputs in the file's own layout."""
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
        np.savez(given, *inputs)
        command = [python, "-I", TOOLS / "ms_runtime.py", path, given, results]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)
        if done.returncode:
            raise RuntimeError(f"the runtime refused it ({done.returncode}): {done.stderr[-2000:]}")
        with np.load(results) as stored:
            return [stored[f"arr_{index}"] for index in range(len(stored))]


def difference(python, path, model, inputs=None):
    """How far the runtime's outputs for a file are from the model's, relative to their size."""
    file = container.parse(Path(path).read_bytes())
    stored = [file.tensors[index] for index in file.inputs]
    if inputs is None:
        rng = np.random.default_rng(0)
        batch = 3 if file.version.startswith(container.OUR_VERSION) else abs(stored[0].shape[0])
        inputs = [rng.random((batch, *x.shape[1:]), np.float32) * 2 for x in model.inputs]
    fed = []
    for x, tensor in zip(inputs, stored, strict=True):
        is_image = len(tensor.shape) == x.ndim == 4
        x = x.transpose(schema.TO_NHWC) if is_image else x.reshape(-1, *tensor.shape[1:])
        fed.append(x.astype(schema.DATA_TYPES[tensor.data_type]))
    ours = model.predict(tuple(inputs))
    pairs = zip(ours if isinstance(ours, tuple) else [ours], run(python, path, fed), strict=True)
    return max(_distance(*pair) for pair in pairs)


def _distance(ours, theirs):
    if theirs.ndim == ours.ndim == 4 and theirs.transpose(schema.TO_NCHW).shape == ours.shape:
        theirs = theirs.transpose(schema.TO_NCHW)
    gaps = np.nan_to_num(np.abs(theirs.reshape(ours.shape) - ours), nan=np.inf)
    return float(gaps.max() / (np.abs(ours).max() or 1))


def variants(path):
    """Yield each model to export for a file, with a label for the report."""
    if path.suffix != ".ms":
        model = nntrain.Model(path)
        if path.suffix == ".ini":
            model.compile()
        yield "exported", model
        return
    yield "exported", (original := nntrain.import_model(path))
    yield "trained", trained(nntrain.import_model(path, loss="mse"))
    if len(original.outputs) == 1:
        yield "new head", trained(nntrain.import_model(path, loss="mse", output_size=7))


def trained(model):
    rng = np.random.default_rng(0)
    x, y = (
        tuple(rng.random(each.shape, np.float32) for each in tensors)
        for tensors in (model.inputs, model.outputs)
    )
    nntrain.Session(model, train_mode=True).step(x, y)
    return model


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--python", required=True, help="one that has mindspore-lite")
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    arguments, failures = parser.parse_args(), 0
    warnings.simplefilter("ignore", nntrain.Notice)  # Untrained weights serve as well as any.
    with tempfile.TemporaryDirectory() as folder:
        written = Path(folder, "model.ms")
        for path in arguments.models or sorted(TOOLS.parent.glob("models/*.ini")):
            try:
                for label, model in variants(path):
                    nntrain.Session(model).export_inference(written)
                    gap = difference(arguments.python, written, model)
                    failures += gap > TOLERANCE
                    print(f"{path.name}, {label}: {gap:.1e}{' TOO FAR' * (gap > TOLERANCE)}")
            except (nntrain.Error, RuntimeError, subprocess.TimeoutExpired) as error:
                failures += 1
                print(f"{path.name}: {error}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
