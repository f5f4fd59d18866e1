"""Language models from an INI file: their text, their adapters and what they generate."""

import json
from pathlib import Path

import numpy as np
import pytest

from nntrain import ConfigError, DataError, FormatError, Model, Notice
from nntrain.api.model import learner_of
from nntrain.training.datasets import raw_batches

from support import thorough

INI = """
[Model]
loss = cross_tokens | batch_size = 4
[Optimizer]
type = adam | learning_rate = 0.02
[train_set]
type = text | path = text.txt | shuffle = false
[bytes]
type = embedding | input_shape = 1:1:8 | in_dim = 256 | out_dim = 16
[positions]
type = positional_encoding | max_timestep = 8
[attend]
type = multi_head_attention | num_heads = 2 | causal_mask = true
[sum]
type = addition | input_layers = positions, attend
[mlp.hidden]
type = fully_connected | unit = 32 | activation = relu
[next]
type = fully_connected | unit = 256
"""


def model_of(*overrides, text="abcdefghij", name="text.txt"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    Path("model.ini").write_text(INI)
    model = Model("model.ini", overrides=[f"train_set.path={name}", *overrides])
    model.compile()
    return model


def samples_of(model):
    (((x,), (y,)),) = raw_batches(learner_of(model).feeds()["train"])
    return x.reshape(-1, 8).tolist(), y.reshape(-1, 8).tolist()


def lines(*pairs):
    return "".join(json.dumps({"prompt": p, "answer": a}) + "\r\n\r\n" for p, a in pairs)


def test_plain_text_is_packed_so_that_each_token_is_a_label_once():
    x, y = samples_of(model_of(text="\ufeffabcdefgh\r\ni"))
    assert x == [list(b"abcdefgh"), [*b"\ni", *[0] * 6]]
    assert y == [list(b"bcdefgh\n"), [*b"i\0", *[-1] * 6]]


def test_only_answers_count_and_long_ones_are_reported():
    text = lines(("ab", "c"), ("abcdefg", "hij"), ("abcdefghi", "j"))
    with pytest.warns(Notice, match="2 of 3 .* 1 are cut short, and 1 left out.*= 10"):
        x, y = samples_of(model_of(text=text, name="pairs.jsonl"))
    assert x == [[*b"abc", *[0] * 5], list(b"abcdefgh")]
    assert y == [[-1, *b"c\0", *[-1] * 5], [*[-1] * 6, *b"hi"]]


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (lines(("a", "b")) + "{oops", [], r"pairs.jsonl:3: it is not JSON"),
        ('{"question": "a"}', [], "no field 'prompt', only question"),
        ('{"prompt": "a", "answer": 3}', [], "'answer' is not text"),
        ('{"text": "\\ud800"}', [], "not valid Unicode"),
        ('{"text": "é"}'.encode("latin-1"), [], "not UTF-8"),
        ('{"text": "é"}', ["bytes.in_dim=128"], "token 195, but the model knows only 128"),
        ('{"text": "ab"}', ["Model.loss=cross_softmax"], "loss = cross_tokens"),
        ("", [], "no samples"),
    ],
)
def test_faulty_text_is_named(text, overrides, message):
    with pytest.raises(DataError, match=message):
        model_of(*overrides, text=text, name="pairs.jsonl").run()


def test_a_model_learns_a_text_and_goes_on_beyond_its_positions():
    model, pieces = model_of(text="añb€" * 40), []
    model.run(epochs=8)
    model.save("model.safetensors")
    text = Model("model.safetensors").generate("añ", max_tokens=21, on_text=pieces.append)
    assert text == "b€añ" * 3
    assert pieces == list(text)


def test_the_cache_changes_no_token_and_a_temperature_draws_from_the_softmax():
    model, text = model_of(), [5, 6, 7]
    for _ in range(5):
        logits = model.predict(np.pad(text, (0, 8 - len(text))))[0, 0, len(text) - 1]
        text.append(logits.argmax())
    assert model.generate(text[:3], max_tokens=5) == text[3:]

    bias = np.full(256, -50.0)
    bias[[1, 2]] = 0, np.log(2)
    model.set_weights({"next.weight": np.zeros((32, 256)), "next.bias": bias})
    drawn = model.generate([1], max_tokens=400, temperature=0.5)
    assert drawn.count(2) / 400 == pytest.approx(4 / 5, abs=0.06)


def test_a_model_that_sees_later_tokens_cannot_generate():
    with pytest.raises(ConfigError, match=r"\[attend\] cannot generate"):
        model_of("attend.causal_mask=false").generate("a")


def test_lora_trains_the_adapters_and_what_says_so_itself():
    model = model_of("Model.lora=hidden", "Model.lora_rank=2", "next.trainable=biases")
    before = model.weights()
    model.run(epochs=2)
    changed = {name for name, x in model.weights().items() if (x != before[name]).any()}
    assert changed == {"mlp.hidden.lora_a", "mlp.hidden.lora_b", "next.bias"}
    assert before["mlp.hidden.lora_a"].shape == (16, 2)
    with pytest.raises(FormatError, match=r"also trains next\.bias"):
        model.save("adapter", "peft")


@pytest.mark.parametrize(
    ("override", "message"),
    [("Model.lora=hiden", "did you mean 'hidden'"), ("Model.lora_rank=2", "needs the layers")],
)
def test_lora_that_adapts_nothing_is_refused(override, message):
    with pytest.raises(ConfigError, match=message):
        model_of(override)


def test_the_adapters_of_any_model_are_saved_alone():
    model, x = model_of("Model.lora=hidden, next"), np.arange(8)
    model.save("base.safetensors", merge=True)
    model.run()
    with pytest.warns(Notice, match="only nntrain"):
        model.save("adapter", "peft")
    (base := Model("base.safetensors")).load("adapter")
    np.testing.assert_array_equal(base.predict(x), model.predict(x))


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=thorough)])
@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_weights_in_16_bits_give_what_their_rounded_values_do(backend, kind):
    keys = "Model.lora=hidden", "mlp.hidden.unit=603", "Optimizer.type=sgd"
    half = model_of(*keys, f"Model.frozen_type={kind}", f"Model.backend={backend}", text="abc" * 12)
    whole = model_of(*keys, text="abc" * 12)
    whole.set_weights(half.weights())
    assert half.run(epochs=2).records[-1]["loss"] == pytest.approx(
        whole.run(epochs=2).records[-1]["loss"], rel=1e-5
    )
    half.save("half.safetensors")
    for name, x in Model("half.safetensors").weights().items():
        np.testing.assert_allclose(x, whole.weights()[name], atol=1e-5, err_msg=name)
