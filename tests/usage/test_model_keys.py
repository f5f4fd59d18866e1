"""Keys that reach across layers: shared weights, the order of labels, and clipping."""

import numpy as np
import pytest

import nntrain

TWO_HEADS = (
    "zeros",
    "zeros\n[other]\ntype = fully_connected\nunit = 1\ndisable_bias = true\n"
    "weight_initializer = zeros\ninput_layers = x",
)


def trained(path, *overrides):
    model = nntrain.Model(path, overrides=overrides)
    model.compile()
    model.run()
    return {name.split(".")[0]: x.item() for name, x in model.weights().items()}


def test_a_shared_weight_gets_the_gradients_of_all_its_uses(line):
    again = (
        "ones\n[again]\ntype = fully_connected\nunit = 1\ndisable_bias = true\nshared_from = out"
    )
    # The loss is (w²·x - y)², whose gradient at w = 1 is 4.
    assert trained(line(("zeros", again), rows=[(1, 0)])) == pytest.approx({"out": 0.6})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["other.shared_from=out", "other.unit=2"], "the shared weight is 1:1 here, but 1:2"),
        (["other.shared_from=out", "out.shared_from=other"], "cycle: o.* -> o.* -> o"),
        (["other.shared_from=ou"], "did you mean 'out'"),
        (["Model.label_layers=out"], "must name each of other, out"),
        (["Model.input_layers=y"], "must name each of x"),
    ],
)
def test_references_that_do_not_fit(overrides, message, line):
    with pytest.raises(nntrain.ConfigError, match=message):
        trained(line(TWO_HEADS), *overrides)


def test_sharing_with_another_type_gets_a_warning(line):
    with pytest.warns(nntrain.Notice, match="'x' is of type input"):
        trained(line(), "out.shared_from=x")


@pytest.mark.parametrize("order", ["out, other", "mse0, mse1"])
def test_label_layers_orders_a_record(order, line):
    weights = trained(line(TWO_HEADS, rows=[(1, 1, 2)]), f"Model.label_layers={order}")
    assert weights == pytest.approx({"out": 0.2, "other": 0.4})


def test_without_it_the_later_label_comes_first_and_a_warning_says_so(line):
    with pytest.warns(nntrain.Notice, match="label_layers = other, out"):
        weights = trained(line(TWO_HEADS, rows=[(1, 1, 2)]))
    assert weights == pytest.approx({"out": 0.4, "other": 0.2})


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        ([], [6, 8]),
        (["Model.clip_grad_by_norm=1"], [0.6, 0.8]),
        (["Model.clip_grad_by_norm=1", "out.clip_grad_by_norm=5"], [0.6, 0.8]),
        (["Model.clip_grad_by_norm=11"], [6, 8]),
        (["out.clip_grad_by_norm=1"], [1, 8]),
        (["out.clip_grad_by_norm=1", "other.clip_grad_by_norm=5"], [0.6, 4]),
        (["out.learning_rate_scale=0.5", "other.trainable=false"], [3, 0]),
    ],
)
def test_clipping_takes_one_norm_over_the_layers_that_ask_for_it(overrides, steps, line):
    weights = trained(line(TWO_HEADS, rows=[(1, 3, 4)]), "Model.label_layers=out,other", *overrides)
    np.testing.assert_allclose([weights["out"], weights["other"]], np.multiply(steps, 0.1), 1e-5)


def test_under_adamw_a_layers_decay_counts_only_if_it_clips(line):
    # The loss has a zero gradient at w = 1, so only the decay can move it.
    line(("sgd", "adamw"), ("zeros", "ones\nweight_decay = 0.5"))
    with pytest.warns(nntrain.Notice, match="weight_decay has no effect under adamw"):
        assert trained("line.ini") == {"out": 1}
    assert trained("line.ini", "out.clip_grad_by_norm=9") == pytest.approx({"out": 0.9}, rel=1e-5)


def test_outputs_with_several_readers_are_ordered_by_their_first():
    text = "[x]\ntype = split\ninput_shape = 2\naxis = 3\n" + "".join(
        f"[{name}]\ntype=fully_connected\nunit=1\ndisable_bias=true\ninput_layers=x({output})\n"
        for name, output in zip("abcd", (1, 0, 1, 0))
    )
    model = nntrain.Model(text.encode())
    model.compile()
    assert [name[0] for name in model.weights()] == list("dbca")


def test_nntrainers_runtime_keys_change_nothing(line):
    keys = "fsu = true\nfsu_path = /nowhere\nfsu_lookahead = 2\nmemory_optimization = false"
    assert trained(line(("loss = mse", f"loss = mse\nloss_scale = 4\n{keys}"))) == trained(line())


def test_the_old_place_of_the_optimizer_and_the_data(line):
    sections = "\n[Optimizer]\ntype = sgd\n\n[LearningRateScheduler]\ntype = constant"
    data = ("[train_set]\ntype = file\npath", "[DataSet]\nBufferSize = 9\nTrainData")
    assert trained(line((sections, "optimizer = sgd"), data)) == pytest.approx({"out": 0.2})
