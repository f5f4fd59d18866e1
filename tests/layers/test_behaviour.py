"""What neither PyTorch nor a finite difference can vouch for, and the messages."""

import numpy as np
import pytest
from layer_samples import SAMPLES, lone, probe

import nntrain
from nntrain.config import unbind

from harness import Probe, assert_same, network


def model_of(*layers, keys=""):
    model = nntrain.Model()
    for layer in layers:
        kind, _, properties = layer.partition(" | ")
        model.add_layer(nntrain.create_layer(kind, properties))
    model.set_optimizer(nntrain.create_optimizer("sgd", learning_rate=0.1))
    model.compile(keys)
    return model


def trained(properties, shapes):
    weights = lone(properties, shapes).trace.weights
    return [name.removeprefix("it.") for name, weight in weights.items() if weight.trained]


def test_what_trains():
    assert trained("type=fully_connected | unit=2 | lora_rank=1", ["3"]) == ["lora_a", "lora_b"]
    assert trained("type=conv1d | filters=1 | kernel_size=1 | disable_bias=1", ["1:3"]) == [
        "filter"
    ]
    for properties, biases in {
        "fully_connected | unit=2": ["bias"],
        "gru | unit=2": ["bias_ih", "bias_hh"],
        "batch_normalization": ["beta"],
        "multi_head_attention": ["query_fc_bias", "key_fc_bias", "value_fc_bias", "fc_bias"],
    }.items():
        assert trained(f"type={properties} | trainable=biases", ["1:2:3"]) == biases


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        ("multiply", np.multiply),
        ("subtract", np.subtract),
        ("matmul", np.matmul),
        ("concat | axis=1", lambda x, w: np.concatenate([x, np.broadcast_to(w, x.shape)], 1)),
    ],
)
def test_a_weight_layer_serves_every_sample(kind, function):
    layers = {"x": "type=input | shape=3:3", "w": "type=weight | shape=3:3"}
    ours = Probe(
        network(layers | {"y": f"type={kind} | input_layers=x,w"}), 5, threads=2, max_tile=2
    )
    assert list(ours.point) == ["input x", "w.weight"]
    np.testing.assert_allclose(ours.run()[0][0], function(*ours.point.values()))
    ours.check_gradients()


def test_distribute_takes_each_row_as_a_sample():
    keys = "filters=1 | kernel_size=2,3 | padding=same | activation=softmax"
    rows, alone = (
        probe("conv2d", f"{keys} | distribute=true", ["1:4:5"]),
        probe("conv2d", keys, ["1:1:5"], 12),
    )
    alone.point = rows.point | {"input x0": rows.point["input x0"].reshape(12, 1, 1, 5)}
    np.testing.assert_allclose(rows.run()[0][0].ravel(), alone.run()[0][0].ravel())
    rows.check_gradients()


def test_cross_finds_the_softmax_of_a_distributed_layer():
    layer = "type=gru | input_shape=4:2 | unit=3 | distribute=true | activation=softmax"
    ours = Probe(network({"a": layer}, "loss=cross"))
    (probabilities, losses), _ = ours.run()
    wanted = -(ours.labels["label a"] * np.log(probabilities)).sum((1, 2, 3))
    np.testing.assert_allclose(losses, wanted)


def test_a_softmax_never_runs_over_the_batch():
    with pytest.raises(nntrain.ConfigError, match="needs an input with an axis"):
        lone("type=activation | activation=softmax", ["scalar"])


@pytest.mark.parametrize(
    ("properties", "shape"),
    [
        ("pad | padding=0,900000000 | mode=reflect", "1:2:3"),
        ("pad | padding=1,1 | mode=edge", "900000000"),
        ("split | axis=1", "900000000"),
        ("upsample2d | upsample=bilinear | kernel_size=900000000", "1:2:3"),
        ("preprocess_translate | random_translate=0.1", "1:2:900000"),
        ("positional_encoding", "900000:900000"),
        ("multi_head_attention | causal_mask=true", "900000:2"),
        ("gru | unit=1 | reset_after=false", "900000:2"),
        ("rnn | unit=1 | distribute=true", "900000:2"),
        ("pooling2d | pooling=max | pool_size=900000000 | padding=same", "1:2:3"),
        ("lstm | unit=900000000", "3:2"),
        ("conv2d | filters=1 | kernel_size=1 | padding=900000000", "1:2:3"),
        ("centroid_knn | num_class=900000000", "2"),
    ],
)
def test_absurd_sizes_are_refused_before_anything_is_built(properties, shape):
    with pytest.raises(nntrain.ConfigError, match=r"\[it\].*(use fewer|use smaller sizes)"):
        lone(f"type={properties}", [shape])


def test_shared_weights_add_up_their_gradients():
    layers = {"a": "type=lstm | unit=3 | return_sequences=true | input_shape=1:4:3"}
    Probe(network(layers | {"b": "type=lstm | unit=3 | shared_from=a"})).check_gradients()


def test_each_user_of_shared_statistics_moves_them(rng):
    norm = "batch_normalization | momentum=0.5 | epsilon=1e-9"
    model = model_of(
        f"{norm} | name=a | input_shape=3", "rescale | offset=4", f"{norm} | shared_from=a", "mse"
    )
    x = rng.normal(2, 3, (8, 3))
    model.set_dataset((x, x))
    model.run(batch_size=8)
    np.testing.assert_allclose(model.weights()["a.moving_mean"], x.mean(0) / 4 + 2, rtol=1e-5)


def test_each_user_of_a_shared_weight_reports_its_norm():
    dense = "type=fully_connected | unit=2 | weight_regularizer=l2norm | distribute=true"
    layers = {"a": f"{dense} | input_shape=3:2", "b": f"{dense} | shared_from=a"}
    trace = network(layers).trace
    assert (trace.weights["a.weight"].l2, trace.reported_l2("a.weight")) == (1, 2)


def test_distribute_gives_each_row_its_own_statistics_and_the_first_position():
    ours = probe("batch_normalization", "distribute=true", ["1:4:3"], 5)
    x, gamma, beta = ours.point.values()
    wanted = (x - x.mean(0)) / np.sqrt(x.var(0) + 0.001) * gamma + beta
    np.testing.assert_allclose(ours.run()[0][0], wanted)
    ours = probe("positional_encoding", "distribute=true", ["1:4:3"])
    np.testing.assert_allclose(ours.run()[0][0], np.add(ours.point["input x0"], [0, 1, 0]))


def test_a_layer_may_run_before_the_one_whose_weights_it_shares():
    dense = "type=fully_connected | disable_bias=true | unit=2"
    layers = {"a": f"{dense} | input_shape=2 | shared_from=c", "b": dense}
    weights = network(layers | {"c": f"{dense} | weight_decay=0.5"}).trace.weights
    assert [(name, w.decay) for name, w in weights.items()] == [("b.weight", 0), ("c.weight", 0.5)]
    with pytest.raises(nntrain.ConfigError, match="2:3 here, but 2:2 in 'a'"):
        network(layers | {"c": f"{dense} | unit=3"})


def test_multiout_answers_to_any_index():
    layers = {"x": "type=multiout | input_shape=3", "y": "type=addition | input_layers=x(0),x(2)"}
    ours = Probe(network(layers))
    np.testing.assert_allclose(ours.run()[0][0], 2 * ours.point["input x"])


def test_where_passes_over_infinities():
    ours = probe("where", "", ["2", "2", "1"], 1)
    ours.point = dict(zip(ours.point, ([0, 2], [np.inf, 5], [7])))
    assert ours.run()[0][0].tolist() == [[7, 5]]


def test_cast_rounds():
    ours = probe("cast", "tensor_dtype=FP16", ["9"])
    assert_same(
        ours.run(),
        ([ours.point["input x0"].astype("f2")], {"input x0": ours.output_gradients["dy result 0"]}),
    )


def test_flips_are_random_and_only_for_training():
    ours = probe("preprocess_flip", "flip_direction=horizontal", ["2:3:4"], 200)
    x, y = ours.point["input x0"], ours.run()[0][0]
    flipped, same = ((y == each).all((1, 2, 3)) for each in (x[..., ::-1], x))
    assert (flipped ^ same).all()
    assert 70 < flipped.sum() < 130
    for kind, keys in (("preprocess_flip", ""), ("preprocess_translate", "random_translate=0.3")):
        ours = probe(kind, keys, ["2:3:4"], training=False)
        np.testing.assert_array_equal(ours.run()[0][0], ours.point["input x0"])


def test_translation_matches_scipy():
    from scipy import ndimage

    ours = probe("preprocess_translate", "random_translate=0.25", ["3:8:12"], 50)
    x = ours.point["input x0"]
    x[:, :2] = np.mgrid[:8, :12]  # In the middle, these two channels tell the shift.
    y = ours.run()[0][0]
    shifts = (x - y)[:, :2, 4, 6]
    assert (abs(shifts).max(0) <= [2, 3]).all()
    assert (np.ptp(shifts, axis=0) > [3, 4.5]).all()
    for image, moved, shift in zip(x[:, 2], y[:, 2], shifts):
        np.testing.assert_allclose(moved, ndimage.shift(image, shift, order=1, mode="reflect"))


def test_zoneout_keeps_old_values_at_its_rates():
    keys = "unit=50 | hidden_state_zoneout_rate=0.2 | cell_state_zoneout_rate=1"
    ours = probe("zoneout_lstmcell", keys, ["2", "50", "50"], 40)
    hidden, cell = ours.run()[0]
    assert (hidden == ours.point["input x1"]).mean() == pytest.approx(0.2, abs=0.03)
    assert (cell == ours.point["input x2"]).all()


def test_zoneout_takes_stored_masks_by_step_and_sample(rng):
    keys = "type=zoneout_lstmcell | unit=3 | max_timestep=2 | timestep=1 | input_layers=x,h,h"
    layers = {"x": "type=input | input_shape=2", "h": "type=input | input_shape=3"}
    plain, stored = (
        Probe(network(layers | {"it": f"{keys} | test={test}"}, "batch_size=4"), 4, max_tile=3)
        for test in (False, True)
    )
    masks = rng.integers(2, size=(2, 8, 3))
    for state, mask in zip(("hidden", "cell"), masks):
        stored.engine.weights[f"it.{state}_state_zoneout_mask"][...] = mask
    for ours, new, mask in zip(stored.run()[0], plain.run()[0], masks, strict=True):
        np.testing.assert_allclose(
            ours, np.where(mask[4:, None, None], new, plain.point["input h"])
        )
    stored.check_gradients()


def test_stored_masks_fix_the_batch_size():
    cell = "zoneout_lstmcell | unit=3 | test=true | input_layers=x,x,x"
    model = model_of("input | name=x | input_shape=3", cell, keys="batch_size=4")
    with pytest.raises(nntrain.StateError, match="batch_size is fixed"):
        model.set_property(batch_size=8)


def test_mol_attention_ignores_values_beyond_the_length():
    ours = probe("mol_attention", "unit=3 | mol_k=2", ["1:1:4", "1:5:4", "1:1:2", "1:1:1"])
    ours.point["input x3"] = np.full((3, 1, 1, 1), 2)
    gradients = ours.run()[1]["input x1"]
    assert gradients[:, :, :2].all()
    assert not gradients[:, :, 2:].any()


def test_centroids_are_the_class_means(rng):
    x, y = rng.normal(size=(23, 4)), np.arange(23) % 2
    model = model_of("centroid_knn | input_shape=4 | num_class=3", keys="batch_size=5")
    model.set_dataset((x, y))
    assert model.run().loss == [0]
    scores = model.predict(x).reshape(23, 3)
    for label in (0, 1):
        distances = np.linalg.norm(x - x[y == label].mean(0), axis=1)
        np.testing.assert_allclose(scores[:, label], -distances, rtol=1e-5)
    assert (scores.argmin(1) == 2).all()


def test_one_output_has_a_weight_for_each_of_two_classes():
    ours = probe("cross_sigmoid", "class_weights=2,5", ["1"], 2)
    ours.point["input x0"], ours.labels["label it"] = np.zeros((2, 1)), np.array([[0], [1]])
    np.testing.assert_allclose(ours.run()[0][-1], np.log(2) * np.array([2, 5]))


@pytest.mark.parametrize("index", [5, -1])
def test_an_index_out_of_range_names_the_layer(index):
    model = model_of("embedding | name=words | input_shape=2 | in_dim=5 | out_dim=3")
    with pytest.raises(
        nntrain.DataError, match=rf"\[words\] got the index {index}, but takes 0 to 4"
    ):
        model.predict([[4, index]])


def test_inputs_that_must_not_be_scaled_are_found_through_views():
    trace = network(
        {
            "ids": "type=split | input_shape=2 | axis=3",
            "user": "type=embedding | input_layers=ids(1) | in_dim=7 | out_dim=1",
            "weight": "type=input | input_shape=1",
            "loss": "type=mse | input_layers=user,weight",
        }
    ).trace
    assert (trace.indices, trace.verbatim) == ({"ids": 7}, {"weight"})


@pytest.mark.parametrize(
    ("properties", "shapes", "message"),
    [
        ("output", ["3"], "write 'type = multiout'"),
        ("custom_pow", ["3"], r"C\+\+ plug-in .* 'type = pow'"),
        ("relu", ["3"], "'activation = relu'"),
        ("fully_connected | HiddenSize=3", ["3"], "write 'unit'"),
        ("softmax | axis=1", ["3"], "type = activation"),
        ("activation | activation=relu | alpha=1", ["3"], "alpha is only for leaky_relu and elu"),
        ("reduce_sum | axis=0", ["2:3"], "axis cannot be 0: 2:3 has the axes 1 to 2"),
        ("permute | direction=1,1", ["2:3"], "each of the input's axes"),
        ("slice | axis=1 | start_index=2 | end_index=6", ["4"], "end_index = 5"),
        ("split | axis=1 | split_number=3", ["4"], "must divide 4"),
        ("addition", ["3:1", "1:3"], "needs equal shapes"),
        ("add", ["3", "4"], "'x0' gives 3, 'x1' gives 4"),
        ("conv1d | filters=2 | kernel_size=2", ["1:5:3"], "direction = 3,1,2"),
        ("conv2dtranspose | filters=1 | kernel_size=1 | padding=2", ["1:2:2"], "trims the whole"),
        ("lstm | unit=2", ["3:4:5"], "1:steps:features"),
        ("lstmcell | unit=2", ["3", "2", "3"], "states as wide as unit = 2"),
        ("multi_head_attention | num_heads=3", ["1:2:4"], "num_heads must divide"),
        ("attention | causal_mask=true", ["2:3", "4:3"], "as many queries as keys"),
        ("cross_softmax | class_weights=1,2", ["3"], "needs 3 numbers"),
        ("mse", ["3", "2"], "one weight a sample"),
        ("weight | dim=3", ["3"], "takes 0 input"),
    ],
)
def test_messages(properties, shapes, message):
    with pytest.raises(nntrain.ConfigError, match=message):
        lone(f"type={properties}", shapes)


def test_any_shapes_give_a_layer_or_a_message():
    odd = ["scalar", "1", "6", "2:3", "1:1:1", "2:3:4", "2:1:2:3"]
    for kind, samples in SAMPLES.items():
        for properties, shapes in samples[:3]:
            for at in range(len(shapes)):
                for shape in odd:
                    for tried in {(*shapes[:at], shape, *shapes[at + 1 :]), (shape,) * len(shapes)}:
                        try:
                            found = lone(f"type={kind} | {properties}", tried).lower(training=True)
                        except nntrain.ConfigError as error:
                            assert "[it]" in str(error)
                        else:
                            assert found.values["it"][0].spec.per_sample, (kind, tried)


@pytest.mark.parametrize(("text", "shape"), [("scalar", ()), ("2:3:2:2", (2, 3, 2, 2))])
def test_any_rank_trains_and_is_saved(text, shape, rng):
    layers = (
        f"input | shape={text}",
        "flatten",
        "fully_connected | unit=1",
        "reshape | shape=scalar",
    )
    model, x = model_of(*layers, keys="loss=mse | batch_size=4"), rng.random((9, *shape))
    model.set_dataset((x, rng.random(9)))
    model.run()
    model.save("model.safetensors")
    np.testing.assert_array_equal(nntrain.Model("model.safetensors").predict(x), model.predict(x))
    assert (
        unbind(lone("type=reshape | shape=scalar", ["1"]).layers["it"].layer)["shape"] == "scalar"
    )


def test_lora_starts_from_a_model_without_it(rng):
    x, layer = rng.random((8, 3)), "fully_connected | name=dense | input_shape=3 | unit=2"
    base, tuned = model_of(layer), model_of(f"{layer} | lora_rank=1", keys="loss=mse")
    base.save("base.safetensors")
    tuned.set_dataset((x, rng.random((8, 2))))
    tuned.run()
    tuned.load("base.safetensors")
    np.testing.assert_allclose(tuned.predict(x), base.predict(x), rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "twin"),
    [
        ("cross_logits", "cross_softmax"),
        ("cross_sigmoid_logits", "cross_sigmoid"),
        ("kld_logits", "kld"),
    ],
)
def test_losses_that_output_logits(kind, twin):
    ours = probe(kind, "", ["2:3"])
    output, loss = ours.run()[0]
    np.testing.assert_array_equal(output, ours.point["input x0"])
    np.testing.assert_array_equal(loss, probe(twin, "", ["2:3"]).run()[0][1])
