"""Ranks as threads: a step on shares of a batch against one on the whole."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nntrain.backends import allocate
from nntrain.compiler import Target
from nntrain.data import Batch
from nntrain.runtime import Executable, exchange
from nntrain.training import Engine, Mode
from nntrain.training.runner import Runner

from harness import network

LAYERS = {
    "x": "type=input | input_shape=3:6:6 | normalization=true",
    "conv": "type=conv2d | filters=3 | kernel_size=3 | padding=same",
    "norm": "type=batch_normalization | activation=relu",
    "again": "type=conv2d | filters=3 | kernel_size=3 | padding=same | shared_from=conv",
    "drop": "type=dropout | dropout_rate=0.3 | flatten=true",
    "out": "type=fully_connected | unit=4 | activation=softmax",
}


class ThreadRank:
    def __init__(self, rank, table, barrier):
        self.rank, self._table, self._barrier = rank, table, barrier

    def gather(self, value):
        self._table[self.rank] = value
        self._barrier.wait(10)
        values = list(self._table)
        self._barrier.wait(10)
        return values

    def merge(self, array, ufunc=np.add):
        array[...] = functools.reduce(ufunc, self.gather(array.copy()))


def step(rows, ranks):
    rng = np.random.default_rng(0)
    engine = Engine(network(LAYERS, "loss=cross"), np.float64, Target(5, 2, max_tile=2, eager=True))
    program = engine.program(Mode.TRAIN)
    arena = allocate(program.plan.size)
    arena.fill(255)
    runner = Runner(Executable(program, engine.backend, arena, engine.weights, ranks=ranks))
    for buffer in (*runner.inputs, *runner.labels):
        buffer[: len(rows)] = rng.random(buffer.shape)[rows]
    with engine.running():
        runner.run(Batch(len(rows), 5, rows.start, np.array(rows)))
    moved = map(engine.weights.pending, program.graph.updates)
    return np.concatenate([[runner.loss], engine.weights.gradient, *moved])


@pytest.mark.parametrize("bucket", [1, 1 << 20])
def test_every_rank_gets_the_whole_batchs_results(monkeypatch, bucket):
    monkeypatch.setattr(exchange, "_BUCKET", bucket)
    table, barrier = [None] * 3, threading.Barrier(3)
    ranks = [ThreadRank(rank, table, barrier) for rank in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(step, [range(4), range(4, 5), range(5, 5)], ranks))
    np.testing.assert_allclose(results, [step(range(5), None)] * 3, atol=1e-12, equal_nan=False)
