"""A forecast of many steps, or with quantiles: a linear model, and a network for what it misses."""

from nntrain.data.starter.draft import Commented, Draft


def propose(draft: Draft, count: int, labels: int) -> None:
    """`labels` is the number of steps times that of the columns."""
    quantiles = draft.goal.quantiles
    rows = quantiles.count(",") + 1
    unit = Commented(labels * rows, "steps × columns" + " × quantiles" * bool(quantiles))
    draft.layer("log", type="input", input_shape="auto", flatten=True)
    draft.layer("hidden", type="fully_connected", unit=128, activation="relu")
    draft.layer("dropout", type="dropout", dropout_rate=0.1)
    draft.layer("correction", type="fully_connected", unit=unit, weight_initializer="zeros")
    draft.layer(
        "linear", type="fully_connected", input_layers="log", unit=unit, weight_initializer="zeros"
    )
    draft.layer(
        "sum" if quantiles else "forecast", type="addition", input_layers="linear, correction"
    )
    if quantiles:
        draft.layer("forecast", type="quantile", quantiles=quantiles)
    loss = None if quantiles else "mse"
    draft.train(count, loss=loss, rate=0.002, decay=0.1, steps=3000, epochs=(8, 60), keep_best=True)
