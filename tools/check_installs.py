"""Install the committed project in fresh environments, in each way that users do, and train.

wheel   only the required dependencies, on an .npz file
source  a source archive with the extra `digits`, on the first example
git     a git URL, on an .npz file
oldest  every required dependency at its lower bound, on both, and on a table
"""

import configparser
import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

MAKE_DATA = """
import numpy as np
x = np.random.default_rng(0).standard_normal((600, 1, 6, 6))
y = (x.sum((1, 2, 3)) > 0).astype(int)
np.savez("data.npz", x=x, y=y)
rows = [f"{a:.3f};{b:.3f};{'up' if a > b else 'down'}" for a, b in x[:, 0, 0, :2]]
open("table.csv", "w").write("\\n".join(["a;b;label", *rows]))
"""
MODEL = """
[Model]
epochs = 10 | batch_size = 32 | loss = cross
[Optimizer]
learning_rate = 0.01
[train_set]
type = npz | path = data.npz
[x]
type = conv2d | input_shape = 1:6:6 | filters = 16 | kernel_size = 3 | activation = gelu
[norm]
type = batch_normalization | flatten = true
[y]
type = fully_connected | unit = 2 | activation = softmax
"""


class Environment:
    def __init__(self, folder: Path) -> None:
        venv.create(folder / "venv", with_pip=True)
        self.folder, self.programs = (
            folder,
            folder / "venv" / ("Scripts" if os.name == "nt" else "bin"),
        )

    def run(self, program: str, *arguments: object) -> str:
        variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        line = [self.programs / program, *map(str, arguments)]
        result = subprocess.run(
            line, cwd=self.folder, env=variables, capture_output=True, text=True
        )
        if result.returncode:
            raise SystemExit(f"{program} {arguments} failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    def train(self, ini: str) -> str:
        accuracy = json.loads(self.run("nntrain", "train", ini, "--json").splitlines()[-1])[
            "accuracy"
        ]
        if accuracy < 0.9:
            raise SystemExit(f"{ini} reached only {accuracy:.1%}")
        return f"{ini} {accuracy:.1%}"

    def arrays(self) -> str:
        self.run("python", "-c", MAKE_DATA)
        (self.folder / "arrays.ini").write_text(MODEL)
        return self.train("arrays.ini")

    def table(self) -> str:
        self.run("nntrain", "new", "table.csv", "--label", "label", "--output", "table.ini")
        return self.train("table.ini")

    def example(self) -> str:
        self.run("nntrain", "example")
        return self.train("digits.ini")


def lower_bounds() -> list[str]:
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    return setup["options"]["install_requires"].replace(">=", "==").split()


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
        builder = Environment(folder / "builder")
        builder.run("pip", "install", "build")
        builder.run("python", "-m", "build", "--outdir", folder, folder / "clone")
        (wheel,), (archive,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
        ways = {
            "wheel": ([wheel], ["arrays"]),
            "source": ([f"{archive}[digits]"], ["example"]),
            "git": ([f"git+{(folder / 'clone').as_uri()}"], ["arrays"]),
            "oldest": ([f"{wheel}[digits]", *lower_bounds()], ["arrays", "table", "example"]),
        }
        for name in sys.argv[1:] or ways:
            environment, (requirements, checks) = Environment(folder / name), ways[name]
            environment.run("pip", "install", *requirements)
            results = [getattr(environment, check)() for check in checks]
            print(
                f"{name}: {environment.run('nntrain', '--version').strip()}; {', '.join(results)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
