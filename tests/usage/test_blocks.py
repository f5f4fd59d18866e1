"""Blocks, references and patterns in INI files."""

from pathlib import Path

import numpy as np
import pytest

from nntrain import ConfigError, Model, files
from nntrain.config.expressions import interpolate

DENSE = """\
[_dense]
activation = relu
[_dense.fc]
type = fully_connected | unit = ${unit} | activation = ${activation}
[x]
type = input | input_shape = 4
"""
RESIDUAL = """\
[_res.body]
block = dense | unit = ${unit}
[_res.shortcut]
if = ${unit != 4} | block = dense | unit = ${unit} | input_layers = input
[_res.sum]
type = addition | input_layers = body, shortcut
"""


def write(text, name="m.ini"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def values(text, key, *overrides, profile=None):
    """The value of a key in each layer that has it."""
    layers = files.read_model(write(text), profile, overrides).description.layers
    return {section.name: section.get(key) for section in layers if key in section}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${a}:${s:b}", "7:Two"),
        ("${ (a + 1) * 3 / 2 - a % 4 }", "9"),
        ("${-a // 2}", "-4"),
        ("${s:b == 'two' and not a < 7}", "true"),
        ("${1 if a > 9 or false else class}", "5"),
        ("$${a} costs 5$", "${a} costs 5$"),
    ],
)
def test_expressions(text, expected):
    assert interpolate(text, {"a": "7", "s:b": "Two", "class": "5"}.__getitem__) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("${a / 2}", "7 / 2 is no whole number"),
        ("${a % 0}", "divides by zero"),
        ("${a * 0.5}", "cannot compute"),
        ("${a ** a}", "cannot compute"),
        ("${abs(a)}", "cannot compute"),
        ("${'x' * a}", "take whole numbers"),
        ("${a", "lacks its '}'"),
        ("${" + "-" * 499 + "a}", "nested too deeply"),
    ],
)
def test_faulty_expressions(text, message):
    with pytest.raises(ConfigError, match=message):
        interpolate(text, lambda name: "7")


@pytest.mark.parametrize(
    ("given", "units"), [("5", "555"), ("5,6,7", "567"), ("[5,6,7]", "567"), ("5, 6, ...", "566")]
)
def test_a_list_gives_each_repeat_its_value(given, units):
    found = values(f"{DENSE}[a]\nblock = dense | repeat = 3 | unit = {given}", "unit")
    assert found == dict(zip(["a.0.fc", "a.1.fc", "a.2.fc"], units))


def test_parentheses_keep_a_list_whole_and_index_counts_the_repeats():
    text = "[_c.c]\ntype=conv2d | kernel_size=${k} | filters=${2 + index}\n"
    text += "[a]\nblock = c | repeat = 2 | k = (3,1)"
    assert values(text, "kernel_size") == {"a.0.c": "(3,1)", "a.1.c": "(3,1)"}
    assert values(text, "filters") == {"a.0.c": "2", "a.1.c": "3"}


def test_nested_blocks_compute_what_their_layers_would():
    model = Model(write(f"{DENSE}{RESIDUAL}[r]\nblock = res | repeat = 2 | unit = 4, 3"))
    model.compile()
    w, x = model.weights(), np.random.default_rng(0).normal(size=(5, 4))
    h = x + (x @ w["r.0.body.fc.weight"]).clip(0)
    y = (h @ w["r.1.body.fc.weight"]).clip(0) + (h @ w["r.1.shortcut.fc.weight"]).clip(0)
    np.testing.assert_allclose(model.predict(x).reshape(5, 3), y, atol=1e-6)
    for name in ("saved.safetensors", "saved.ini"):
        model.save(name)
        assert Model(name).summary() == model.summary()


def test_a_block_reads_several_inputs_and_outer_layers():
    text = f"{DENSE}[_join.sum]\ntype = addition | input_layers = input(1), input, x\n"
    text += "[a]\nblock = dense | unit = 4 | repeat = 2\n[b]\nblock = join | input_layers = a, a.0"
    assert values(text, "input_layers")["b.sum"] == "a.0.fc, a, x"


def test_blocks_come_from_other_files_and_work_in_backbones():
    write(DENSE + RESIDUAL, "lib/blocks.ini")
    write("[x]\ntype=input | input_shape=4\n[r]\nblock=blocks.ini:res | unit=2", "lib/base.ini")
    text = "[base]\nbackbone = lib/base.ini\n[*.body.fc]\nunit = 9"
    assert values(text, "unit") == {"r.body.fc": "9", "r.shortcut.fc": "2"}


def test_overrides_and_profiles_reach_parameters_references_and_inner_layers():
    text = DENSE + "[_size]\nn = 2\nn[big] = 8\n[a]\nblock = dense | unit = ${2 * size:n}"
    assert values(text, "unit", profile="big") == {"a.fc": "16"}
    assert values(text, "unit", "_size.n=3") == {"a.fc": "6"}
    assert values(text, "unit", "a.repeat=2", "a.1.fc.unit=1") == {"a.0.fc": "4", "a.1.fc": "1"}
    assert values(text, "activation", "_dense.activation=tanh") == {"a.fc": "tanh"}


def test_patterns_set_the_layers_that_have_the_key_and_the_last_override_wins():
    text = DENSE + "[a]\nblock=dense | unit=2\n[b]\ntype=fully_connected | unit=2\n[*]\nunit=3"
    assert values(text, "unit") == {"a.fc": "3", "b": "3"}
    assert values(text, "unit", "b.unit=5") == {"a.fc": "3", "b": "5"}
    assert values(text, "unit", "b.unit=5", "*.unit=4") == {"a.fc": "4", "b": "4"}
    assert values(text, "unit", "*.unit=4", "b.unit=5") == {"a.fc": "4", "b": "5"}


def test_summary_folds_blocks_and_freeze_takes_their_names(cli):
    write(DENSE + "[a]\nblock = dense | unit = 4 | repeat = 3\n[b]\nblock = dense | unit = 1")
    rows = cli("summary m.ini --level block --freeze a.1").out.splitlines()
    assert " ".join(rows[3].split()).startswith("a block of 3 layers 1:1:4 40 20 ")
    assert "'c*' matches no layer" in cli("summary m.ini --freeze c*").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[a]\nblock = dens", "m.ini:8: .* no block 'dens'; did you mean 'dense'"),
        ("[a]\nblock = no.ini:dense", "m.ini:8: .* there is no no.ini"),
        ("[a]\nblock = dense", r"m.ini:4: .*\{unit\} has no value.*\n  m.ini:7: \[a\] uses"),
        ("[a]\nblock = dense | units = 1", "no parameter 'units'; did you mean 'unit'"),
        ("[a]\nblock = dense | unit = 1, 2 | repeat = 3", "lists 2 values for 3 repeat"),
        ("[a]\nblock = dense | unit = 0 | repeat = 3", r"^m.ini:4: .* got '0'\n  m.ini:7: .*$"),
        ("[a]\nblock = dense | unit = 1 | repeat = 1e9", "repeat must be .* at most 100000"),
        ("[a]\nblock = dense | unit = ${x:width}", r"\[x\] has no key 'width'"),
        ("[a]\nblock = dense | unit = ${a:unit}", "cycle: a:unit -> a:unit"),
        ("[_b.c]\nblock = b\n[a]\nblock = b", "cycle: b -> b"),
        ("[a]\nblock = dense | unit = 1\n[a.fc]\nunit = 2", "a layer of this name too"),
        ("[z*]\nunit = 1", r"'z\*' matches no layer"),
        ("[*]\nunit = 1", "no layer that matches has 'unit'"),
    ],
)
def test_messages(text, message):
    with pytest.raises(ConfigError, match=message):
        Model(write(DENSE + text)).compile()


def test_values_cannot_grow_without_limit():
    chain = "".join(f"k{n + 1} = ${{k{n}}}${{k{n}}}\n" for n in range(30))
    with pytest.raises(ConfigError, match="10,000 characters at most"):
        values(f"[_v]\nk0 = 1\n{chain}[a]\ntype = fully_connected | unit = ${{v:k30}}", "unit")


def test_a_file_without_blocks_keeps_its_text_and_may_refer_to_numbers(line, cli):
    name = line(
        ("loss = mse", "loss = mse\nsave_path = ${epochs}$$.bin"),
        ("[x]", "[block]"),
        ("[out]", "[repeat]"),
        ("unit = 1", "unit = ${Model:epochs}"),
    )
    assert cli("train", name).status == 0
    assert Path("${epochs}$$.bin").exists()


def test_block_and_repeat_beside_a_type_are_ordinary_keys():
    assert values(DENSE + "[a]\ntype = mine | block = dense | repeat = 2", "repeat") == {"a": "2"}


def test_an_override_of_a_template_that_would_change_nothing_is_refused():
    with pytest.raises(ConfigError, match="did you mean 'activation'"):
        values(DENSE + "[a]\nblock = dense | unit = 1", "unit", "_dense.activaton=tanh")
    with pytest.raises(ConfigError, match="would not change"):
        values("[_t]\ntype = fully_connected | unit = 1\n[a:_t]", "unit", "_t.unit=2")


def test_a_syntax_error_does_not_hide_later_faults(line, cli):
    name = line(("batch_size = 1", "batch_size: 1"), ("disable_bias", "disable_bais"))
    outcome = cli("check", name)
    assert outcome.status == 2
    assert "line.ini:3: [Model] expected key = value" in outcome.err
    assert "line.ini:24: [out] fully_connected has no property 'disable_bais'" in outcome.err
