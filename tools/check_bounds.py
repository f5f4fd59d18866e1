"""Run the tests with every dependency of the product at its lower bound.

python tools/check_bounds.py FOLDER [PYTEST ARGUMENTS]

The old releases are installed into FOLDER, once for each set of bounds, and come first on the path.
The tools of the extra `dev` are those of the environment that runs this. `transformers` needs newer
releases than the product does, so leave out the tests that compare with it. ONNX Runtime 1.23
itself fails on one `Einsum` case, for which it is the reference. To use all cores, add
`-p xdist.plugin -n auto`.
"""

import configparser
import os
import subprocess
import sys
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parent.parent


def pins() -> list[str]:
    """Each requirement but those of `dev`, pinned to its lower bound."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    extras = [text for name, text in setup["options.extras_require"].items() if name != "dev"]
    lines = "\n".join([setup["options"]["install_requires"], *extras]).splitlines()
    found = []
    for requirement in map(Requirement, filter(None, lines)):
        bounds = [each.version for each in requirement.specifier if each.operator == ">="]
        if not bounds:
            raise SystemExit(f"{requirement.name} has no lower bound in setup.cfg")
        found.append(f"{requirement.name}=={bounds[0]}")
    return found


def main() -> int:
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    folder, wanted = Path(sys.argv[1]).resolve(), "\n".join(pins())
    stamp = folder / "bounds.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        install = ["install", "--quiet", "--no-compile", "--upgrade", "--target", folder]
        subprocess.run([sys.executable, "-m", "pip", *install, *wanted.split()], check=True)
        stamp.write_text(wanted)
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (folder, ROOT)))}
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # An old release may lack its plugin.
    return subprocess.call([sys.executable, "-m", "pytest", *sys.argv[2:]], cwd=ROOT, env=variables)


if __name__ == "__main__":
    raise SystemExit(main())
