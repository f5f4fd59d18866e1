"""Run ONNX's own node tests through `import_model` and `predict`, and count how they end.

    python tools/check_onnx_nodes.py [--list OUTCOME] [PATTERN]

A node test gives weights, shapes and axes as inputs of its graph, where a model has constants. So
each is tried as it is, and then with all inputs but the first as constants. It is *wrong* or
*blamed* (called corrupt, or ended by a traceback) if either try is; else it has *passed* if either
gives the expected outputs; else it is *refused*.
"""

import argparse
import logging
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import nntrain

OUTCOMES = ("wrong", "blamed", "passed", "refused")
"""The first of these that one of a test's tries has is the test's outcome."""


Arrays = dict[str, Any]


class Result(NamedTuple):
    outcome: str
    detail: str


def results(pattern: str = "") -> Iterator[tuple[str, Result]]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".*training_mode")  # Such a test expects random results.
        for case in collect_testcases():
            if re.search(pattern, case.name):
                tries = list(_tries(case, Path(folder, "node.onnx")))[::-1]
                yield case.name, min(tries, key=lambda each: OUTCOMES.index(each.outcome))


def _tries(case: Any, path: Path) -> Iterator[Result]:
    inputs, expected = (
        {declared.name: _array(x) for declared, x in zip(side, values)}
        for side, values in zip(
            (case.model.graph.input, case.model.graph.output), case.data_sets[0]
        )
    )
    if fixed := [name for name in list(inputs)[1:] if isinstance(inputs[name], np.ndarray)]:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(inputs[n], n) for n in fixed)
        onnx.save(model, path)
        yield _attempt(case, path, inputs, expected, "with constants")
    onnx.save(case.model, path)
    yield _attempt(case, path, inputs, expected, "as it is")


def _array(x: Any) -> Any:
    if isinstance(x, onnx.TensorProto):
        return onnx.numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic | int | float) else x


class _MovedBatches(logging.Handler):
    """Collects what the import tells its user: the ports whose batch is not first in the file."""

    def __init__(self) -> None:
        super().__init__()
        self.axes: dict[str, int] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.match(r"'(.+)' has the batch first here, and as axis (\d)", record.msg):
            self.axes[found[1]] = int(found[2])

    def batch_first(self, name: str, x: np.ndarray) -> np.ndarray:
        return np.moveaxis(x, self.axes[name], 0) if name in self.axes else x


@contextmanager
def _listening() -> Iterator[_MovedBatches]:
    log, handler = logging.getLogger("nntrain"), _MovedBatches()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield handler
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _attempt(case: Any, path: Path, inputs: Arrays, expected: Arrays, form: str) -> Result:
    try:
        with _listening() as moved:
            model = nntrain.import_model(path)
        given = {name.lower(): moved.batch_first(name, x) for name, x in inputs.items()}
        found = model.predict(tuple(given[port.name] for port in model.inputs))
    except (nntrain.Error, nntrain.Notice) as error:
        message = str(error).removeprefix(f"{path}: ")
        return Result("blamed" if "corrupt" in message else "refused", message)
    except Exception as error:
        return Result("blamed", repr(error))
    for ours, name in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        # A model's outputs have at least four axes, so the values are compared in their order.
        theirs = moved.batch_first(name, expected[name]).ravel()
        ours = ours.ravel().astype(theirs.dtype if theirs.dtype == np.float16 else float)
        theirs = theirs.astype(float)
        if ours.size != theirs.size:
            return Result("wrong", f"{ours.size} values for {theirs.size}, {form}")
        if not np.allclose(ours, theirs, case.rtol, case.atol, equal_nan=True):
            return Result("wrong", f"off by up to {np.abs(ours - theirs).max():g}, {form}")
    return Result("passed", form)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--list", choices=OUTCOMES, nargs="+", default=OUTCOMES[:2])
    arguments, counts = parser.parse_args(), Counter[str]()
    for name, result in results(arguments.pattern):
        counts[result.outcome] += 1
        if result.outcome in arguments.list:
            print(f"{result.outcome} {name}: {result.detail}")
    listed = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES)
    print(f"{counts.total()} node tests of ONNX {onnx.__version__}: {listed}")


if __name__ == "__main__":
    main()
