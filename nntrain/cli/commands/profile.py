"""Time each layer, forward and backward, beside its operations and memory.

It makes up its samples, so it needs no data, and it saves nothing.

  nntrain profile models/fashion_mnist.ini
  nntrain profile runs/digits-1 --predict --set Model.batch_size=1
"""

import argparse
import json
import math

from nntrain.api.model import learner_of
from nntrain.cli.options import add_model_arguments, open_model
from nntrain.errors import ConfigError
from nntrain.report.profile import profile, profile_blocks
from nntrain.report.tables import as_text
from nntrain.training import Mode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--predict", action="store_true", help="time prediction, not training")
    parser.add_argument(
        "--seconds", type=float, default=1, help="how long to measure (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> None:
    if not 0 <= options.seconds < math.inf:
        raise ConfigError(f"--seconds must be 0 or more, got {options.seconds}")
    engine = learner_of(open_model(options)).engine
    mode = Mode.PREDICT if options.predict else engine.step_mode
    timings = profile(engine, mode, options.seconds)
    print(json.dumps(timings) if options.json else as_text(profile_blocks(timings)))
