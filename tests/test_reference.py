"""`nntrain describe` and docs/reference/keys/ come from the registries."""

import pytest

from nntrain.cli import main
from nntrain.report import reference

from support import ROOT

TYPES = [(name, cls) for topic in reference.TOPICS for name, cls in topic.types.items()]


def test_pages_are_current():
    stored = {p.name: p.read_text(encoding="utf-8") for p in ROOT.glob("docs/reference/keys/*.md")}
    stale = {name for name, _ in stored.items() ^ reference.pages().items()}
    assert not stale, "run: python tools/reference.py"


def test_every_type_and_key_says_what_it_is():
    assert [name for name, cls in TYPES if cls.__doc__.startswith(f"{cls.__name__}(")] == []
    keys = [(name, key) for name, cls in TYPES for key in reference.keys_of(cls)]
    assert [f"{name}.{key.name}" for name, key in keys if not key.meaning] == []


def test_describe_lists_every_type(capsys):
    assert main(["describe"]) == 0
    assert {name for name, _ in TYPES} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        (
            "Fully_Connected",
            ["unit (required)", "weight_initializer = xavier_uniform", "he_normal"],
        ),
        ("adam", ["beta1 = 0.9", "at least 0 and below 1"]),
        ("[Model]", ["batch_size = 1", "The number of samples in one step."]),
    ],
)
def test_describe_shows_keys(name, texts, capsys):
    assert main(["describe", name]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert [text for text in texts if text not in shown] == []


def test_describe_suggests(capsys):
    assert main(["describe", "batch_normalisation"]) == 2
    assert "did you mean 'batch_normalization'?" in capsys.readouterr().err
