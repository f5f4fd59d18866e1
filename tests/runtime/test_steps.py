"""What holds for every step: no allocation, repeatable bits, steady numbers, a tidy host."""

import threading
import tracemalloc

import numpy as np
import pytest
import threadpoolctl

import nntrain
from nntrain.api.model import learner_of
from nntrain.backends.numpy.blas import single_threaded_blas
from nntrain.backends.numpy.workers import Workers
from nntrain.compiler import Target
from nntrain.data import Batch
from nntrain.runtime import usable_cores
from nntrain.training import Engine, Mode, Stepper

from harness import Probe, network
from support import ROOT

CONVOLUTIONAL = {
    "x": "type=input | input_shape=3:48:48",
    "stem": "type=conv2d | filters=32 | kernel_size=3 | padding=same",
    "norm": "type=batch_normalization | activation=relu",
    "wide": "type=conv2d | filters=32 | kernel_size=3 | padding=same",
    "each": "type=conv2d | filters=32 | kernel_size=3 | groups=32 | activation=gelu",
    "down": "type=conv2d | filters=48 | kernel_size=3 | stride=2",
    "pool": "type=pooling2d | pooling=max | pool_size=3 | stride=2 | padding=same",
    "drop": "type=dropout | dropout_rate=0.1 | flatten=true",
    "out": "type=fully_connected | unit=10 | activation=softmax",
}


def stepper_for(net, batch, threads=2):
    stepper, rng = Stepper(Engine(net, target=Target(batch, threads))), np.random.default_rng(0)
    for array in (*stepper.runner.inputs, *stepper.runner.labels):
        array[...] = rng.random(array.shape)
    return stepper, Batch(batch, batch, 0, np.arange(batch))


def assert_allocates_nothing(net, batch):
    stepper, samples = stepper_for(net, batch, threads=1)
    with stepper.engine.running():
        stepper.step(samples)
        tracemalloc.start()
        stepper.step(samples)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 256 << 10  # NumPy's own buffers for casts and broadcasts stay below this.


def test_a_step_allocates_no_arrays():
    assert_allocates_nothing(network(CONVOLUTIONAL, "loss=cross", "type=adam"), 16)


@pytest.mark.parametrize("name", ["mlp_wide", "convnet", "lstm", "transformer"])
def test_no_benchmark_allocates_arrays(name):
    model = nntrain.Model(ROOT / "tools/benchmark/models" / f"{name}.ini")
    model.compile()
    assert_allocates_nothing(learner_of(model).engine.network, 32)


@pytest.mark.parametrize(
    "name", ["mlp_small", "mlp_wide", "convnet", "resnet18", "lstm", "transformer"]
)
def test_the_arena_is_close_to_the_peak_of_live_bytes(name):
    model = nntrain.Model(ROOT / "tools/benchmark/models" / f"{name}.ini")
    model.compile(threads=2)
    plan = learner_of(model).engine.program(Mode.TRAIN).plan
    assert plan.size <= 1.05 * max(plan.live)


def test_a_run_on_several_workers_repeats_bit_for_bit():
    results = []
    for _ in range(2):
        stepper, batch = stepper_for(
            network(CONVOLUTIONAL, "loss=cross", "type=adam"), 12, threads=3
        )
        assert max(phase.workers for phase in stepper.runner.executable.program.phases) > 1
        with stepper.engine.running():
            results.append(
                [stepper.step(batch) for _ in range(3)] + [stepper.engine.weights.trained.tobytes()]
            )
    assert results[0] == results[1]


def test_batch_statistics_of_a_large_mean_and_a_small_spread(rng):
    net = network(
        {"x": "type=input | input_shape=4:8:8", "norm": "type=batch_normalization | epsilon=1e-9"}
    )
    probe = Probe(net, 32, np.float32, threads=2, max_tile=3, eager=True)
    probe.point |= {"input x": rng.normal(100, 0.1, (32, 4, 8, 8)), "norm.gamma": np.ones(4)}
    (y,), _ = probe.run()
    np.testing.assert_allclose(y.std((0, 2, 3), np.float64), 1, rtol=1e-3)


def test_the_moments_of_a_dead_unit_never_become_subnormal():
    net = network(
        {"x": "type=input | input_shape=4", "y": "type=fully_connected | unit=1"},
        "loss=mse",
        "type=adam",
    )
    engine = Engine(net)
    update = Stepper(engine).update
    engine.weights.gradient.fill(1)
    for step in range(1200):
        update.apply(step, 0.001)
        engine.weights.gradient.fill(0)
        for state in update.state.values():
            assert not ((state != 0) & (abs(state) < np.finfo(np.float32).tiny)).any()


def blas_threads():
    return [
        info["num_threads"]
        for info in threadpoolctl.threadpool_info()
        if "numpy" in info["filepath"]
    ]


def test_blas_is_single_threaded_until_the_last_model_stops_on_any_thread():
    with threadpoolctl.threadpool_limits(3, "blas"):
        before, first, second = blas_threads(), single_threaded_blas(), single_threaded_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == [1] * len(before)
        other = threading.Thread(target=second.__exit__, args=(None, None, None))
        other.start()
        other.join()
        assert blas_threads() == before


def test_an_error_on_a_worker_reaches_the_caller_and_the_workers_go_on():
    workers, done = Workers(), []
    with pytest.raises(ZeroDivisionError):
        workers.run([[], [lambda: 1 / 0]])
    workers.run([[lambda: done.append(0)], [lambda: done.append(1)]])
    assert sorted(done) == [0, 1]


@pytest.mark.parametrize(
    ("files", "variable", "expected"),
    [
        ({}, "", 8),
        ({}, "3,2", 3),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, "many", 8),
        ({"sys/fs/cgroup/cpu.max": "150000 100000"}, "4", 2),
        ({"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "400000 100000"}, "", 4),
        (
            {
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            "",
            1,
        ),
    ],
)
def test_limits_on_cores(tmp_path, monkeypatch, files, variable, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == expected


def test_the_digits_example_reaches_97_percent():
    model = nntrain.Model(ROOT / "models" / "digits.ini")
    model.compile()
    assert model.run().valid_accuracy[-1] >= 0.97
