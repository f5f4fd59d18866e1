"""Finding a compiler, running it, and the cache of what it has built."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nntrain import ConfigError, TrainingError
from nntrain.backends.c import toolchain

from support import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it uses POSIX modes and scripts")


def source(number):
    return f"int answer(void) {{ return {number}; }}"


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return toolchain.cache_folder()


@pytest.fixture
def compiler(monkeypatch):
    """Makes a script the compiler."""

    def install(text):
        (path := Path("compiler").absolute()).write_text(text)
        path.chmod(0o700)
        monkeypatch.setenv("CC", str(path))

    return install


def test_a_library_is_built_once_for_each_source_and_flags(monkeypatch):
    first, others = toolchain.build(source(1)), [(source(2), ()), (source(1), ["-DOTHER"])]
    assert len({first, *(toolchain.build(*each) for each in others)}) == 3
    monkeypatch.delattr(toolchain, "compile_c")
    assert toolchain.build(source(1)) == first and toolchain.load(source(2)).answer() == 2


def test_the_cache_is_private(cache):
    assert cache.stat().st_mode & 0o777 == 0o700
    cache.chmod(0o770)
    with pytest.raises(ConfigError, match="another user can write to it"):
        toolchain.build(source(1))


def test_parallel_builds_each_get_a_whole_library(cache):
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(toolchain.build, [source(3)] * 4))
    assert [ctypes.CDLL(path).answer() for path in paths] == [3] * 4
    assert set(cache.iterdir()) == set(paths)


def test_a_damaged_library_is_built_again():
    path = toolchain.build(source(4))
    path.write_bytes(path.read_bytes()[:1000])
    assert toolchain.load(source(4)).answer() == 4


def test_the_cache_keeps_what_was_used_last_and_builds_under_way(cache, monkeypatch):
    used, unused = (toolchain.build(source(n)) for n in (1, 2))
    abandoned, live = cache / "old.build", cache / "new.build"
    for folder in (abandoned, live):
        folder.mkdir()
    for seconds, path in enumerate((used, unused, abandoned)):
        os.utime(path, (seconds, seconds))
    monkeypatch.setattr(toolchain, "CACHE_BYTES", 2.5 * used.stat().st_size)
    toolchain.build(source(1))
    assert {toolchain.build(source(3)), used, live} == set(cache.iterdir())


def test_without_a_compiler_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setenv("CC", "absent-cc -O1")
    with pytest.raises(ConfigError, match="CC names the compiler 'absent-cc'"):
        toolchain.build(source(1))
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[native\]'"):
        toolchain.build(source(1))


@pytest.mark.parametrize(
    ("script", "said"),
    [("#!/bin/sh\necho out of ink >&2; exit 1", "out of ink"), ("no program", "format error")],
)
def test_a_failing_compiler_is_quoted_and_leaves_nothing(compiler, cache, script, said):
    compiler(script)
    with pytest.raises(TrainingError, match=f"(?s)the C compiler failed.*{said}"):
        toolchain.build(source(1))
    assert not list(cache.iterdir())


def test_a_library_that_does_not_load_names_the_causes(compiler):
    compiler('#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done; echo foreign > "$2"')
    with pytest.raises(ConfigError, match="CC must compile for this machine"):
        toolchain.load(source(1))


def test_ctrl_c_ends_the_compiler_and_its_children(compiler, cache):
    os.mkfifo("pipe")
    compiler("#!/bin/sh\n(echo started; sleep 20; echo survived) > pipe & wait")

    def interrupt():
        with Path("pipe").open() as pipe:
            pipe.readline()
            os.kill(os.getpid(), signal.SIGINT)
            return pipe.read()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
            rest = pool.submit(interrupt)
            toolchain.build(source(1))
    finally:
        signal.signal(signal.SIGINT, before)
    assert rest.result() == "" and not list(cache.iterdir())


def test_the_wheel_holds_the_headers():
    """`build_py` gathers the files of a wheel. It runs on a copy, as it writes beside them."""
    pytest.importorskip("setuptools")
    shutil.copytree(ROOT / "nntrain", "nntrain", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    command = [sys.executable, "-c", "import setuptools; setuptools.setup()", "build_py", "-d", "b"]
    subprocess.run(command, check=True, capture_output=True)
    files = [path.relative_to(ROOT) for path in ROOT.glob("nntrain/**/*.[ch]")]
    assert files and not [path for path in files if not Path("b", path).exists()]
