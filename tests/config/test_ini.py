import pytest
from hypothesis import given
from hypothesis import strategies as st

from nntrain.config import Section, parse_ini, render_ini
from nntrain.errors import ConfigError, Notice, Origin


def plain(sections):
    return {s.name: {key: entry.value for key, entry in s.entries.items()} for s in sections}


def read(text, profile=None):
    return plain(parse_ini(text.encode(), Origin("m.ini"), profile))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[A]\n  Key = Value", {"a": {"key": "Value"}}),
        ("[a]\nx=1#c\ny=2;c", {"a": {"x": "1", "y": "2"}}),
        ("[a]\nx = 'p # q' ; c\ny = \"open", {"a": {"x": "p # q", "y": "open"}}),
        ("[a]\nx = 1,\\\n2", {"a": {"x": "1,2"}}),
        ("[a]\nx=1\n[b]\ny=1\n[a]\nx=2", {"a": {"x": "2"}, "b": {"y": "1"}}),
        ("[]\nx=1\n[a]\ny=1\n[]\nz=1", {"": {"x": "1"}, "a": {"y": "1", "z": "1"}}),
        ("[a]\nx = 1 | y = 2", {"a": {"x": "1", "y": "2"}}),
        ('[a]\nx = "p,q", r', {"a": {"x": '"p,q", r'}}),
        ("\ufeff[ a ] # c\r\nx\t=\t1\xa0\r\n", {"a": {"x": "1"}}),
    ],
)
def test_dialect(text, expected):
    assert read(text) == expected


def test_entries_know_their_line():
    (section,) = parse_ini(b"\n[Net]\na = 1,\\\n2\nb = 3", Origin("m.ini"))
    assert [str(e.origin) for e in section.entries.values()] == ["m.ini:3: [Net]", "m.ini:5: [Net]"]


def test_parents_fill_in_from_left_to_right_and_templates_vanish():
    text = "[_g]\nz=g\n[_p:_g]\nx=p\ny=p\n[_q]\ny=q\nz=q\nw=q\n[c:_p:_q]\nx=c"
    assert read(text) == {"c": {"x": "c", "y": "p", "z": "g", "w": "q"}}


@pytest.mark.parametrize(("profile", "x"), [(None, "0"), ("a", "1"), ("a_b", "2"), ("a_c", "1")])
def test_the_longest_profile_wins_but_not_over_an_own_key(profile, x):
    text = "[_p]\ny[a]=parent\n[s:_p]\nx[a_b]=2\nx[a]=1\nx=0\ny=own"
    assert read(text, profile) == {"s": {"x": x, "y": "own"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[a]\nx: 1", r"m.ini:2: \[a\] expected key = value.*'=' in place of ':'"),
        ("[a\nx=1", r"m.ini:1: expected \[section\]"),
        ("a,b\n1,2\n3,4", "^m.ini: it is no INI file[^\n]*$"),
        ("[a:b]\n[b:a]", "a -> b -> a"),
        ("[a:bsae]\n[base]", "did you mean 'base'"),
        ("[a]\npath = d\\\nx = 1", "m.ini:2: the last .* joins line 3"),
        ("[s0]\n" + "".join(f"[s{n + 1}:s{n}]\n" for n in range(70)), "64 sections deep"),
    ],
)
def test_messages(text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


def test_an_unknown_profile_is_refused():
    with pytest.raises(ConfigError, match="did you mean 'quick'"):
        read("[a]\nx[quick]=1", "quik")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_named_as_the_cause(encoding):
    with pytest.raises(ConfigError, match="save the file as UTF-8"):
        parse_ini("[a]\nx = é".encode(encoding), Origin("m.ini"))


@pytest.mark.parametrize("text", ["x=1\n[a]", "[a]\n# c:\\\nx=1"])
def test_what_is_ignored_is_said(text):
    with pytest.warns(Notice):
        assert read(text) == {"a": {}}


names = st.from_regex(r"[a-z][a-z0-9_]{0,5}", fullmatch=True)
values = st.text(st.characters(exclude_characters="'\r\n\0", codec="utf-8"), min_size=1)


@given(st.dictionaries(names, st.dictionaries(names, values, max_size=4), max_size=4))
def test_files_round_trip(content):
    assert read(render_ini(Section.of(name, **keys) for name, keys in content.items())) == content
