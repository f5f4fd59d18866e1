"""Imports go down the packages and form no cycle, and starting up imports nothing heavy."""

import ast
import subprocess
import sys

import pytest

from nntrain.graph.traversal import reachable

from support import ROOT

ORDER = """
extend sklearn cli api report training files interop formats network metrics data optim layers
runtime backends compiler ops graph config errors forks version
""".split()  # noqa: SIM905
PACKAGE = ROOT / "nntrain"


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_package_has_a_place():
    assert {
        path.stem for path in PACKAGE.glob("[a-z]*") if path.name not in ("py.typed", "examples")
    } <= set(ORDER)


@pytest.mark.parametrize("package", ORDER)
def test_imports_go_downwards(package):
    allowed = ORDER[ORDER.index(package) :]
    for path in [*PACKAGE.glob(f"{package}/**/*.py"), *PACKAGE.glob(f"{package}.py")]:
        for top, *rest in (name.split(".") for name in imported(path)):
            assert top != "nntrain" or (rest and rest[0] in allowed), f"{path} imports {rest}"


def test_no_files_import_each_other():
    """Imports inside functions and under TYPE_CHECKING count too."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    imports = {
        # `from a.b import c` imports the module a.b.c if there is one, and otherwise a.b.
        module: {n if n in files else n.rpartition(".")[0] for n in imported(path)} & files.keys()
        for module, path in files.items()
    }
    for module, targets in imports.items():  # Entering another package runs its `__init__`.
        targets |= {p for x in targets for p in files if x.startswith(f"{p}.")} - {
            p for p in files if f"{module}.".startswith(f"{p}.")
        }
    needs = {module: reachable(imports[module], imports.get) for module in files}
    cycles = {tuple(sorted(b for b in needs[a] if a in needs[b])) for a in files if a in needs[a]}
    assert not cycles


def test_starting_imports_only_what_every_model_needs():
    code = (
        "import sys; before = set(sys.modules); import nntrain.cli.commands.train\n"
        "new = {name.split('.')[0] for name in set(sys.modules) - before}\n"
        "print(*new - sys.stdlib_module_names)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT
    )
    packages = {name for name in result.stdout.split() if not name.startswith(("_", "cython"))}
    assert packages <= {"nntrain", "numpy", "safetensors", "threadpoolctl"}


def test_a_dense_model_trains_without_loading_other_families():
    code = """
import sys, nntrain
model = nntrain.Model(b'''[Optimizer]
[y]
type = fully_connected | input_shape = 1 | unit = 2 | activation = softmax''')
model.set_dataset(([[0], [1]], [0, 1]))
model.compile(loss="cross")
model.run()
print(*sys.modules)
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT
    )
    assert not {
        "nntrain.layers.convolution",
        "nntrain.backends.numpy.kernels.winograd",
        "scipy",
    } & {*result.stdout.split()}
