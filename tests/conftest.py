import gc
import os
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--native",
        metavar="MACHINE",
        help="run every model on the native back end: 'host', or a name in backends/c/machine.py",
    )


def pytest_collection_finish():
    gc.freeze()  # Each full collection would walk through all of PyTorch and transformers.


@pytest.fixture(scope="session", autouse=True)
def native_cache(request):
    """Compiled code stays in pytest's cache, and out of the user's."""
    with pytest.MonkeyPatch.context() as patch:
        if shutil.which("cc") and "CC" not in os.environ:
            patch.setenv("CC", "cc")  # It starts sooner than the extra's compiler.
        patch.setenv("XDG_CACHE_HOME", str(request.config.cache.mkdir("native")))
        if name := request.config.getoption("--native"):
            from nntrain.backends.c import backend, machine

            chosen = None if name == "host" else getattr(machine, name)
            patch.setattr(
                "nntrain.training.engine.backend_for", lambda *_: backend.NativeBackend(chosen)
            )
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Every test runs in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)
