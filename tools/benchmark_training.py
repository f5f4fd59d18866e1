"""What half precision and the reuse of frozen features bring, for docs/how-to/sessions.md.

    python tools/benchmark_training.py [memory] [features] [accuracy]

`accuracy` trains models/fashion_mnist.ini three times, which takes minutes.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import nntrain  # noqa: E402
from nntrain.api.model import learner_of  # noqa: E402
from nntrain.compiler import saved_bytes  # noqa: E402
from nntrain.training import Mode  # noqa: E402

TYPES = ("FP32-FP32", "FP16-FP16", "BF16-BF16")
HEAD = b"""
[Model]
batch_size = 32
loss = cross
[Optimizer]
type = adam
[features]
type = input
input_shape = 1:1:512
[class]
type = fully_connected
unit = 10
activation = softmax
"""


def memory(resnet: Path) -> None:
    for types in TYPES:
        engine = learner_of(
            nntrain.Model(resnet, overrides=f"Model.model_tensor_type={types}")
        ).engine
        program = engine.program(Mode.TRAIN)
        sizes = saved_bytes(program.graph, 32), program.plan.size, sum(engine.memory().values())
        print(
            types, "kept {:.1f} MB, arena {:.1f} MB, all {:.1f} MB".format(*np.divide(sizes, 2**20))
        )


def features(resnet: Path) -> None:
    rng, backbone = np.random.default_rng(0), nntrain.Model(resnet)
    data = rng.standard_normal((256, 3, 32, 32), np.float32), rng.integers(10, size=256)
    *_, last, _ = learner_of(backbone).network.layers
    weights = []
    for room in ("256MB", "0MB"):
        with nntrain.Session.transfer(
            backbone, HEAD, output_layer=last, feature_cache=room
        ) as session:
            session.model.set_dataset(data)
            first, second = session.run(2).seconds
            weights.append(session.weights("class")["class.weight"])
        print(f"feature_cache = {room}: {first:.3f} s, {second:.4f} s; ratio {first / second:.1f}")
    print(f"the heads' weights differ by {abs(weights[0] - weights[1]).max():.1e} at most")


def accuracy(_: Path) -> None:
    for types in TYPES:
        with nntrain.Model(ROOT / "models/fashion_mnist.ini") as model:
            model.compile(model_tensor_type=types, threads=1)
            print(types, f"{model.run().test['test_accuracy']:.2%}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (memory, features, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART")
    parser.add_argument("--workloads", type=Path, default=ROOT / "tools/benchmark/models")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.workloads / "resnet18.ini")


if __name__ == "__main__":
    main()
