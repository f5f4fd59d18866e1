"""Each limit gives a clear refusal, in a process that has 1 GB of memory and 30 s of CPU time."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nntrain
from nntrain.training.footprint import usable_memory

from support import ROOT

CAPPED = """\
import contextlib, io, json, resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from nntrain.cli import main
for name in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as err:
        print(json.dumps([main(["train", name + ".ini", "--no-save"]), err.getvalue()[:2000]]))
"""
HEAD = """\
[Model]
loss = mse
batch_size = {batch}
[Optimizer]
type = adam
[train_set]
type = file
path = rows.dat
[x]
type = input
input_shape = 1:1:{width}
"""
SMALL = HEAD.format(batch=1, width=1)
DENSE = "[out]\ntype = fully_connected\nunit = {}\n"
PLAIN = "[{}]\ntype = identity\n"

CASES = {
    "size": ("", "16 MB at most"),
    "layers": (SMALL + "".join(map(PLAIN.format, range(100_001))), "100,000 layers at most"),
    "inheritance": (
        SMALL + "".join(f"[_{n + 1}:_{n}]\n" for n in range(200)) + PLAIN.format("_0") + "[a:_200]",
        "64 sections deep at most",
    ),
    "inheritance_cycle": (SMALL + "[a:b]\n[b:a]\n", "a -> b -> a"),
    "nesting": (SMALL + "[b]\nbackbone = deep0.ini\n", "16 files deep at most"),
    "backbone_cycle": (
        SMALL + "[b]\nbackbone = ring0.ini\n",
        "ring0.ini -> ring1.ini -> ring0.ini",
    ),
    "backbone_bomb": (SMALL + "[b]\nbackbone = wide0.ini\n", "100,000 layers at most"),
    "layer_cycle": (
        SMALL + PLAIN.format("a") + "input_layers = b\n" + PLAIN.format("b"),
        "a -> b -> a",
    ),
    "weights": (
        HEAD.format(batch=1, width=10**6) + DENSE.format(10**6),
        "needs 14.6 TB (weights 3.6 TB, gradients 3.6 TB, optimizer state 7.3 TB",
    ),
    "cap": (
        HEAD.format(batch=1, width=10**4) + DENSE.format(10**4),
        "this process can have 1.0 GB; shrink the largest weight, out.weight (10000:10000)",
    ),
    "batch": (HEAD.format(batch=10**9, width=100) + DENSE.format(1), "lower batch_size"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    pytest.importorskip("resource")
    folder = tmp_path_factory.mktemp("limits")
    files = {name: text for name, (text, _) in CASES.items()}
    files |= {f"deep{n}": f"[b]\nbackbone = deep{n + 1}.ini\n" for n in range(40)}
    files |= {f"ring{n}": f"[b]\nbackbone = ring{1 - n}.ini\n" for n in range(2)}
    for n in range(9):  # 10⁹ layers in all.
        files[f"wide{n}"] = "".join(f"[b{k}]\nbackbone = wide{n + 1}.ini\n" for k in range(10))
    files["wide9"] = PLAIN.format("a")
    for name, text in files.items():
        (folder / f"{name}.ini").write_text(text)
    os.truncate(folder / "size.ini", 4 << 30)
    (folder / "rows.dat").write_bytes(bytes(8))
    result = subprocess.run(
        [sys.executable, "-c", CAPPED, *CASES],
        capture_output=True,
        text=True,
        cwd=folder,
        timeout=80,
        env={**os.environ, "PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"},
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return dict(zip(CASES, map(json.loads, result.stdout.splitlines()), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_limit(refusals, name):
    status, message = refusals[name]
    assert status == 2 and CASES[name][1] in message, message


def test_compile_refuses_what_summary_still_shows(cli):
    Path("huge.ini").write_text(CASES["weights"][0])
    with pytest.raises(nntrain.ConfigError, match=r"needs 14\.6 TB"):
        nntrain.Model("huge.ini").compile()
    assert json.loads(cli("summary huge.ini --json").out)["parameters"] == 10**12 + 10**6


def test_a_budget_is_kept_or_refused_with_the_least_need(cli):
    command = f"summary {ROOT / 'models/fashion_mnist.ini'} --json"
    status, _, err = cli(f"{command} --set Model.memory_budget=1MB")
    assert status == 2 and "memory_budget is 1MB" in err
    least = float(re.search(r"needs at least ([\d.]+) MB", err)[1])
    kept = json.loads(cli(f"{command} --set Model.memory_budget={least}MB").out)["memory"]
    assert (least - 0.1) * 2**20 < kept["total"] <= least * 2**20


def test_a_container_limits_the_memory(tmp_path):
    group = tmp_path / "sys/fs/cgroup"
    group.mkdir(parents=True)
    (group / "memory.max").write_text("max\n")
    assert usable_memory(tmp_path) != 5000
    (group / "memory.max").write_text("5000\n")
    assert usable_memory(tmp_path) == 5000
