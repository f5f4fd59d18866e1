"""Finding all that is wrong with a model and its data, without training it."""

from pathlib import Path

from nntrain.api.model import Model, learner_of
from nntrain.api.properties import state_of
from nntrain.data import Dataset
from nntrain.errors import Problems, note
from nntrain.network import Network
from nntrain.training.fitting import check_ready


def check_model(model: Model, weights: Path | None = None) -> Network:
    """Raise all faults of the model, its data and a file of weights at once."""
    state = state_of(model)
    datasets = state.parts.describe(state.section).datasets
    with Problems() as problems:
        for section in datasets.values():
            with problems.gather():
                Dataset(section).check()
        learner = learner_of(model)
        if weights:
            with problems.gather():
                model.load(weights)
        network = learner.network
        learner.engine.check_room()
        if network.optimizer and "train" in datasets:
            check_ready(learner)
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
    return network
