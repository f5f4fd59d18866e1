"""Report all that is wrong with a model and its data, without training.

nntrain check model.ini
nntrain check model.ini --load weights.bin
"""

import argparse

from nntrain.api.model import learner_of
from nntrain.cli.options import add_model_arguments, open_model, read_model
from nntrain.data import Dataset
from nntrain.errors import Problems, note


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)


def run(options: argparse.Namespace) -> None:
    model = read_model(options)
    datasets = model._parts.describe(model._section).datasets
    with Problems() as problems:
        for section in datasets.values():
            with problems.gather():
                Dataset(section).check()
        learner = learner_of(model)
        with problems.gather():
            open_model(options, model)
        network = learner.network
        learner.engine.check_room()
        if network.optimizer and "train" in datasets:
            learner.get_ready()
        for feed in learner.feeds().values():
            with problems.gather():
                feed.verify()
    needs = {
        "a loss": network.trace.losses,
        "an [Optimizer]": network.optimizer,
        "a [train_set]": "train" in datasets,
    }
    if lacking := [section for section, there in needs.items() if not there]:
        note(f"to be trained, it needs {' and '.join(lacking)}")
    parameters = sum(info.value.spec.size for info in network.trace.weights.values())
    print(
        f"{options.model}: no problems; {len(network.layers):,} layers, {parameters:,} parameters"
    )
