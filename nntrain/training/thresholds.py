"""Sets the threshold of an anomaly score from the normal samples of a data set."""

import numpy as np

from nntrain.errors import DataError, warn
from nntrain.network import Network
from nntrain.training.loaders import Loader


def detects_anomalies(network: Network) -> bool:
    return any(port.task == "anomaly" for port in network.signature.labels)


def set_threshold(loader: Loader, *, final: bool) -> None:
    """Afterwards, the share `false_alarms` of the loader's normal samples score above 1."""
    from nntrain.layers.task_losses import Reconstruction

    engine, runner = loader.engine, loader.runner
    (port,) = engine.network.signature.labels
    loss = engine.network.layers[port.name].loss(engine.network.settings.loss)
    assert isinstance(loss, Reconstruction)
    threshold, errors = engine.weights[f"{port.name}.threshold"], []
    threshold[...] = 1
    for batch in loader.batches():
        runner.run(batch)
        errors.append(runner.scored[0][: batch.count][runner.labels[0][: batch.count] == 0])
    own = np.concatenate(errors)
    normal = np.concatenate(engine.ranks.gather(own)) if engine.ranks else own
    if not len(normal):
        message = "the threshold needs normal samples, and the validation set has none; add some"
        raise DataError(message, loader.feed.origin)
    if final and len(normal) * loss.false_alarms < 1:
        warn(
            f"the threshold rests on {len(normal)} normal samples, too few for false_alarms = "
            f"{loss.false_alarms:g}; expect more alarms, or validate on {1 / loss.false_alarms:.0f}"
        )
    threshold[...] = max(np.quantile(normal, 1 - loss.false_alarms), 1e-12)
