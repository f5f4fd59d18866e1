"""Report all that is wrong with a model and its data, without training.

nntrain check model.ini
"""

import argparse

from nntrain.api.model import learner_of
from nntrain.cli.options import add_model_arguments, open_model, read_model
from nntrain.data import Dataset
from nntrain.errors import Problems
from nntrain.training import Mode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)


def run(options: argparse.Namespace) -> None:
    model = read_model(options)
    with Problems() as problems:
        for section in model._parts.describe(model._section).datasets.values():
            with problems.gather():
                Dataset(section).check()
        learner = learner_of(open_model(options, model))
        engine = learner.engine
        with problems.gather():
            engine.program(Mode.TRAIN if engine.network.optimizer else Mode.PREDICT)
        learner.feeds()
    parameters = sum(spec.size for spec in engine.store.specs.values())
    sizes = f"{len(engine.network.layers):,} layers, {parameters:,} parameters"
    print(f"{options.model}: no problems; {sizes}")
